//! Keeps the journal in step with a run's writes.

use std::ops::Range;
use std::sync::Arc;

use chrono::TimeDelta;
use polars::prelude::DataFrame;

use super::OpenTable;
use crate::journal::{JournalWriter, Kind, Piece, Recorder, Rewind, between};
use crate::merge::{distinct, with_keys};
use crate::names::{KEY, LOAD_ID, ROW_NO};
use crate::store::format::JournalState;
use crate::store::key::with_key;
use crate::store::rows::fitted;
use crate::store::schema::Schema;
use crate::{Access, Change, Part, Result, Stored, frames};

impl OpenTable {
    pub(super) async fn open_journal(&mut self) -> Result<()> {
        let load_id = self.recorded.load_id();
        let state = &mut self.recorded.state.journal;
        if self.context.access != Access::Write {
            return Ok(());
        }
        if self.context.config.tuning.keep_changes_days == 0 {
            return if state.take().is_some() { self.store.remove(Part::Changes).await } else { Ok(()) };
        }
        // What a rebuild has dropped is not kept, so it cannot be taken back.
        let from = load_id + i64::from(self.context.is_rebuild());
        if state.get_or_insert(JournalState { from, ..JournalState::default() }).from > load_id {
            return Ok(());
        }
        let journal = self.journal.insert(JournalWriter::new(load_id, self.context.started));
        if self.protocol.is_atomic() { Ok(()) } else { journal.resume(&mut self.store).await }
    }

    /// Notes that this load creates the table.
    pub(super) fn journal_creation(&mut self) {
        let load_id = self.recorded.load_id();
        if let Some(state) = self.recorded.state.journal.as_mut().filter(|_| self.journal.is_some()) {
            state.created_in = Some(load_id);
        }
    }

    /// What makes entries for rows that were given in a load, unless they need none: a new table shows all it has.
    pub(super) fn recorder(&self, schema: &Arc<Schema>, given_in: i64) -> Option<Recorder> {
        (self.journal.is_some() && schema.exists).then(|| Recorder { schema: schema.clone(), given_in })
    }

    /// Adds entries, and returns their numbers. A sink without transactions gets them ahead of the rows.
    pub(super) async fn journal_pieces(&mut self, pieces: Vec<Piece>) -> Result<Range<u64>> {
        let Some(journal) = &mut self.journal else { return Ok(0..0) };
        let numbers = journal.add(&mut self.store, pieces).await?;
        if !self.protocol.is_atomic() {
            journal.flush(&mut self.store).await?;
        }
        Ok(numbers)
    }

    /// Adds an entry of this load, with these rows if it has any.
    pub(crate) async fn journal(&mut self, kind: Kind, rows: Option<DataFrame>) -> Result<()> {
        let Some(recorder) = self.recorder(&self.recorded.schema, self.recorded.load_id()) else { return Ok(()) };
        let pieces = move || match rows {
            Some(rows) => recorder.pieces(vec![(kind, rows)]),
            None => Ok(vec![recorder.note(kind)]),
        };
        let pieces = self.context.workers().run(pieces).await?;
        self.journal_pieces(pieces).await.map(drop)
    }

    pub(super) async fn retract(&mut self, pieces: Range<u64>) -> Result<()> {
        match &self.journal {
            Some(journal) => journal.retract(&mut self.store, pieces).await,
            None => Ok(()),
        }
    }

    /// Stores the last entries, and drops those that have expired.
    pub(super) async fn close_journal(&mut self) -> Result<()> {
        let Some((journal, state)) = self.journal.as_mut().zip(self.recorded.state.journal.as_mut()) else {
            return Ok(());
        };
        let (now, from) = (self.context.started, state.from);
        journal.flush(&mut self.store).await?;
        if !journal.is_empty() || state.created_in.is_some() {
            state.oldest.get_or_insert(now);
        }
        let kept_for = TimeDelta::days(self.context.config.tuning.keep_changes_days.min(1 << 20).into());
        self.store.prune_journal(state, self.recorded.state.last_load + 1, now - kept_for).await?;
        if state.from > from && self.recorded.schema.is_mirror() {
            self.store.remove(Part::Displaced).await?;
        }
        Ok(())
    }

    /// The stored rows that some changes need for their entries or their listing. `fetched` may have too few columns.
    pub(super) async fn before_images(
        &mut self,
        schema: &Arc<Schema>,
        changes: &[(Part, Change)],
        fetched: DataFrame,
    ) -> Result<DataFrame> {
        let table = schema.table();
        let is_edit = |(part, change): &&(Part, Change)| *part == Part::Rows && !matches!(change, Change::Insert(_));
        let edits: Vec<_> = changes.iter().filter(is_edit).map(|(_, change)| change).collect();
        let is_needed = |name: &String| {
            let needs = |change: &&Change| matches!(change, Change::Delete(_)) || change.rows().schema().contains(name);
            edits.iter().any(needs) || (self.context.lists_changes() && !edits.is_empty() && schema.is_loaded(name))
        };
        if table.names().iter().all(|name| fetched.schema().contains(name) || !is_needed(name)) {
            return Ok(fetched);
        }
        let mut layout = table.layout();
        layout.retain(|(name, _)| schema.lookup_names().contains(name));
        let keys = with_key(distinct(&frames::stack(edits.iter().map(|change| change.rows()), &layout)?)?, schema)?;
        let rows = self.store.rows_of(schema, &table.names(), &keys).await?;
        let rows = self.protocol.as_previewed(rows, schema)?;
        if rows.height() == 0 { Ok(rows) } else { with_key(rows, schema) }
    }

    /// Adds changes that were only tried to the list, if the run keeps one.
    pub(super) async fn list(
        &mut self,
        schema: &Arc<Schema>,
        changes: &[(Part, Change)],
        before: &DataFrame,
    ) -> Result<()> {
        if !self.context.lists_changes() {
            return Ok(());
        }
        let (schema, mut changes, before) = (schema.clone(), changes.to_vec(), before.clone());
        changes.retain(|(part, _)| *part == Part::Rows);
        let list = move || {
            let mut after = Rewind::new(&schema, Stored { rows: before.clone(), ..Stored::default() });
            let mut keys = Vec::new();
            for (part, change) in changes {
                let mut rows = fitted(&change, &schema)?.rows().clone();
                if schema.shape.layout().is_keyed {
                    rows = with_key(rows, &schema)?;
                } else if rows.schema().contains(LOAD_ID) && rows.schema().contains(ROW_NO) {
                    rows = crate::journal::with_position(rows)?;
                }
                after.apply(part, &change.with_rows(rows.clone()))?;
                keys.push(frames::select(&rows, [KEY])?);
            }
            let keys = frames::stack(&keys, &[(KEY.into(), crate::Type::Text.dtype())])?;
            between(&schema, &with_keys(&before, &keys)?, &with_keys(&after.state.rows, &keys)?)
        };
        self.listed.add(self.context.workers().run(list).await?);
        Ok(())
    }
}

/// Changes with those to the table itself in its types.
pub(super) fn all_fitted(changes: &[(Part, Change)], schema: &Schema) -> Result<Vec<(Part, Change)>> {
    let fit = |(part, change): &(Part, Change)| match part {
        Part::Rows => Ok((*part, fitted(change, schema)?)),
        _ => Ok((*part, change.clone())),
    };
    changes.iter().map(fit).collect()
}
