//! The ledger, the checkpoint and the load log.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use hashbrown::HashMap;
use polars::prelude::DataFrame;
use serde::{Deserialize, Serialize};

use super::{OpenTable, rejects, retry, verify};
use crate::config::Context;
use crate::ingest::{ReadExtract, StagedGroup, identity};
use crate::names::CURSOR;
use crate::plan::Recorded;
use crate::report::by_file;
use crate::round::Round;
use crate::stage::learn;
use crate::store::format::{Checkpoint, TABLE_STATE, checkpoint_name};
use crate::store::records::LoadRow;
use crate::store::{Chores, Widen};
use crate::{Access, Change, Code, Error, Part, Report, Result, Snapshot, Watermark, frames};

/// The most files or notes of a kind that the load log keeps for one run.
const LOGGED: usize = 100;
/// The same for the files that are left out, which an idle run would list each time.
const LOGGED_LEFT_OUT: usize = 5;

/// Resolves the rejects that a run has not seen again, and tries those that were refused in load `due_from` or later.
#[derive(Serialize, Deserialize)]
pub(crate) struct Settle {
    seen: rejects::Seen,
    due_from: Option<i64>,
}

#[async_trait]
impl Round for Settle {
    const NAME: &str = "settle rejects";
    type Site = OpenTable;
    type Input = ();
    type Output = Report;

    async fn task(self: Arc<Self>, _: &Context, table: &mut OpenTable, (): ()) -> Result<Report> {
        rejects::resolve_rest(table, &self.seen).await?;
        match self.due_from {
            Some(from) => retry::retry(table, from).await,
            None => Ok(Report::default()),
        }
    }
}

impl OpenTable {
    /// Makes the table and the books ready for a group that will be loaded, and takes up all but its rows.
    pub(crate) async fn begin_group(&mut self, group: &StagedGroup) -> Result<Report> {
        if self.recorded.state.layout.is_none() && !self.recorded.schema.exists {
            self.journal_creation();
        }
        Widen::run(&self.context, &mut self.store, &self.recorded.schema, &group.schema).await?;
        self.store.define(&self.recorded.schema, &group.schema).await?;
        let config = self.context.config.clone();
        let Recorded { state, checkpoint, schema, ledger } = &mut self.recorded;
        *schema = group.schema.clone();
        state.layout = Some(schema.recorded());
        if !state.pipelines.contains(&config.name) {
            state.pipelines.push(config.name.clone());
        }
        checkpoint.identifying.clone_from(&group.identifying);
        checkpoint
            .before_transform
            .extend(group.before_transform.iter().map(|(name, known)| (name.clone(), known.inferred)));
        let mut report =
            Report { drift: group.drift.clone(), notes: learn_conventions(checkpoint, group), ..Report::default() };
        let shape = &config.shape;
        let is_timed = shape.layout().is_keyed && (shape.latest_by.is_none() || shape.snapshot == Some(Snapshot::File));
        for ReadExtract { origin, coverage, .. } in group.extracts.iter().map(|extract| &extract.read) {
            if origin.etag().is_none() {
                checkpoint.last_read = coverage.is_feed().then_some(origin.as_of).or(checkpoint.last_read);
                checkpoint.settings = Some(ledger.settings.clone());
                checkpoint.key_settings = Some(config.key_settings());
                checkpoint.keys_scanned.get_or_insert(origin.as_of);
            } else if is_timed && !config.trusts_time(origin) {
                report.notes.push("versions came from the files' modified times; `latest_by` or `as_of` makes them independent of when a file was saved".into());
            }
        }
        if !self.protocol.is_atomic() {
            // Bookkeeping that outlasts a crash can only be read with its types.
            self.store.set_state(TABLE_STATE, state).await?;
            if !shape.layout().is_keyed && config.source.reads_files() {
                group.extracts.iter().for_each(|extract| identity::reserve(ledger, extract));
                ledger.save(&mut self.store).await?;
            }
        }
        report.absorb(self.count(group).await?);
        Ok(report)
    }

    /// Counts the rows that staging settled, and stores its rejects.
    pub(crate) async fn count(&mut self, group: &StagedGroup) -> Result<Report> {
        let reads = group.extracts.iter().map(|extract| &extract.read);
        let notes = reads.flat_map(|read| read.notes.iter().map(|note| (&*read.origin.name, note.clone())));
        let mut report = Report { notes: by_file(notes), ..Report::default() };
        for extract in &group.extracts {
            let read = &extract.read;
            report.rows_read += read.rows;
            if read.origin.etag().is_some() {
                report.files_loaded += 1;
                report.list_files([read.origin.name.clone()]);
            }
            report.outcomes.filtered += read.filtered;
            report.placeholders += read.plans.iter().map(|plan| plan.placeholders).sum::<u64>();
            report.outcomes.unchanged += extract.already_loaded;
        }
        let rejects = group.extracts.iter().flat_map(|extract| extract.rejects.clone()).collect();
        report.absorb(rejects::StoreRejects::run(self, rejects).await?);
        Ok(report)
    }

    /// Enters a merged group's files in the ledger. `unwritten` counts the rows that each has lost since staging.
    pub(crate) async fn end_group(
        &mut self,
        group: &StagedGroup,
        unwritten: &HashMap<String, u64>,
        is_finished: bool,
    ) -> Result<()> {
        let config = self.context.config.clone();
        let load_id = self.recorded.load_id();
        let mut files = Vec::new();
        for extract in &group.extracts {
            let read = &extract.read;
            if read.origin.etag().is_some() || read.coverage.is_whole() {
                rejects::note_whole(self, &read.source);
            }
            if read.origin.etag().is_none() {
                continue;
            }
            let rejected = extract.rejected + unwritten.get(&read.source).unwrap_or(&0);
            identity::record(&mut self.recorded.ledger, extract, load_id, rejected, !is_finished);
            let checkpoint = &mut self.recorded.checkpoint;
            if read.is_accepted && config.accepts(&read.origin.name, checkpoint) && config.tuning.max_delete_share < 1.0
            {
                checkpoint.accepted.push(read.origin.name.clone());
            }
            files.push(read);
        }
        self.save_prints(&files, Some(load_id)).await
    }

    /// Settles the rejects, tries those again that were refused in load `due_from` or later, and completes the report.
    pub(crate) async fn settle(&mut self, due_from: Option<i64>, report: &mut Report) -> Result<()> {
        let seen = std::mem::take(&mut self.rejects.seen);
        if self.recorded.has_open_rejects() && (due_from.is_some() || !seen.is_empty()) {
            let retried = self.context.clone().run(Settle { seen, due_from }, self, vec![()]).await?;
            retried.into_iter().for_each(|retried| report.absorb(retried));
        }
        let summary = rejects::summarise(self).await?;
        report.open_rejects = summary.open;
        report.awaiting_retry = summary.awaiting;
        verify::report_emptied(self, report).await
    }

    /// Writes the last of the books. After this the transaction can commit.
    pub(crate) async fn close(&mut self, watermark: &dyn Watermark, report: &mut Report) -> Result<()> {
        report.notes.extend(self.store.transaction.notes());
        report.tidy();
        if report.undoes.is_none() {
            self.watch_arrivals(report);
        }
        if report.total() != report.rows_read {
            let (read, outcomes) = (report.rows_read, report.outcomes);
            return Err(Error::internal(format!("{read} rows were read, but the outcomes are {outcomes}")));
        }
        if self.context.access != Access::Write {
            return Ok(());
        }
        let config = self.context.config.clone();
        if !config.shape.layout().is_keyed {
            self.prune_appended(watermark).await?;
        }
        self.close_journal().await?;
        let Recorded { state, checkpoint, ledger, .. } = &mut self.recorded;
        checkpoint.revision.take_if(|_| !report.is_clean());
        let is_delivered = |name: &String| config.delivered.as_ref().is_some_and(|delivered| delivered.name == *name);
        checkpoint.accepted.retain(|name| config.tuning.accept.contains(name) && !is_delivered(name));
        state.last_load = report.load_id;
        state.numbered = 0;
        ledger.save(&mut self.store).await?;
        self.store.put(&[load_row(report, self.context.started, (config.tuning.clock.0)())]).await?;
        self.store.set_state(&checkpoint_name(&config.name), checkpoint).await?;
        self.store.set_state(TABLE_STATE, state).await?;
        Chores::run(&self.context, &mut self.store).await
    }

    /// Says in the report if nothing has come for longer than `expect_every`.
    fn watch_arrivals(&mut self, report: &mut Report) {
        let (now, last) = (self.context.started, &mut self.recorded.checkpoint.last_arrival);
        let Some(interval) = self.context.config.tuning.expect_every else { return *last = None };
        let has_news = report.files_loaded + report.changed() > 0;
        let since = *last.insert(last.filter(|_| !has_news).unwrap_or(now));
        report.quiet_since = (now - since).to_std().is_ok_and(|quiet| quiet > interval).then_some(since);
    }

    /// Forgets the appended rows that no read will give again.
    async fn prune_appended(&mut self, watermark: &dyn Watermark) -> Result<()> {
        let before: Checkpoint = self.store.state(&checkpoint_name(&self.context.config.name))?;
        let from = |checkpoint: &Checkpoint| watermark.resume(&checkpoint.mark).from;
        // Another pipeline's cursor values mean nothing to this one.
        let is_alone = self.recorded.state.pipelines.len() == 1;
        let Some(now) = from(&self.recorded.checkpoint).filter(|now| Some(*now) != from(&before) && is_alone) else {
            return Ok(());
        };
        let passed = move |rows: DataFrame| {
            let cursors = frames::column(&rows, CURSOR)?.i64()?.clone();
            frames::filter(&rows, cursors.iter().map(|cursor| cursor.is_some_and(|at| at < now.position())).collect())
        };
        let part = self.recorded.schema.by_key(Part::Appended);
        let passed = self.store.scan_where(&part, &part.names(), passed).await?;
        self.store.write(&part, &[Change::Delete(passed)]).await
    }
}

/// Stores how a group spells its values, and says where that contradicts the earlier extracts.
fn learn_conventions(checkpoint: &mut Checkpoint, group: &StagedGroup) -> Vec<String> {
    let before = checkpoint.conventions.clone();
    learn(&mut checkpoint.conventions, group.extracts.iter().flat_map(|extract| &extract.read.plans));
    let agreed = before.into_iter().filter(|(_, before)| before.contradiction().is_none());
    let note = |(name, _): (String, _)| {
        let what = checkpoint.conventions[&name].contradiction()?;
        Some(format!(
            "the extracts now disagree on {what} in column {name:?}; check the rows of those that did not show it"
        ))
    };
    agreed.filter_map(note).collect()
}

fn load_row(report: &Report, started_at: DateTime<Utc>, finished_at: DateTime<Utc>) -> LoadRow {
    let mut logged = Report { rejects: Vec::new(), ..report.clone() };
    let mut left_out = 0;
    logged.skipped.retain(|note| {
        left_out += usize::from(note.code == Code::LeftOut);
        note.code != Code::LeftOut || left_out <= LOGGED_LEFT_OUT
    });
    logged.skipped.truncate(LOGGED);
    logged.refused.truncate(LOGGED);
    logged.notes.truncate(LOGGED);
    LoadRow {
        load_id: report.load_id,
        pipeline: report.pipeline.clone(),
        started_at,
        finished_at,
        rows_read: report.rows_read,
        inserted: report.inserted,
        updated: report.updated,
        deleted: report.deleted,
        unchanged: report.unchanged,
        stale: report.stale,
        duplicates: report.duplicates,
        filtered: report.filtered,
        rejected: report.rejected,
        ties: report.ties,
        removed: report.removed,
        files_loaded: report.files_loaded,
        files_refused: report.refused.len() as u64,
        report: serde_json::json!(logged).to_string(),
        error: None,
    }
}
