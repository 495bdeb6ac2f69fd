//! One run, from taking the table's lock to the commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use hashbrown::HashSet;
use polars::prelude::DataFrame;

use super::hold::Hold;
use super::ledger::Ledger;
use super::listing::Folder;
use super::pile::Share;
use super::read::Read;
use super::rejects::OpenRejects;
use super::setbacks::Setbacks;
use super::snapshot::{Verdict, Whole};
use super::staging::Group;
use super::{Config, Losses, Preview};
use crate::names::CURSOR;
use crate::stage::{Conventions, Spellings, digest, learn};
use crate::store::Store;
use crate::store::format::{Checkpoint, TABLE_STATE, TableState, checkpoint_name};
use crate::store::records::{LoadRow, Record, RejectRow};
use crate::store::schema::Schema;
use crate::watermark::TokenWatermark;
use crate::{
    Access, Change, Cursor, Error, ErrorKind, ExtractKind, FileNote, Mode, Part, Reject, Report, Result, Snapshot,
    Watermark, frames,
};

/// The name of a `folder` snapshot in reports and bookkeeping.
const FOLDER: &str = "(folder)";

#[derive(Debug, Clone, Copy)]
pub(super) struct Intent {
    pub commit: bool,
    pub rebuild: Option<Losses>,
    pub resync: bool,
}

pub(super) struct Run {
    pub config: Arc<Config>,
    pub started: DateTime<Utc>,
    pub store: Store,
    pub hold: Arc<Hold>,
    pub watermark: Arc<dyn Watermark>,
    pub state: TableState,
    pub checkpoint: Checkpoint,
    /// The table as the sink has it now. `exists` is false while it is known to hold nothing.
    pub schema: Arc<Schema>,
    pub ledger: Ledger,
    pub rejects: OpenRejects,
    pub report: Report,
    pub setbacks: Setbacks,
    pub rows_to_merge: u64,
    /// In a preview, the changes so far.
    pub previewed: Option<Vec<Change>>,
    /// Whether every file is loaded again, as in a rebuild or a `folder` snapshot.
    pub reads_all: bool,
    /// What the pipeline's extracts have shown of its columns, this run's included.
    pub conventions: BTreeMap<String, Conventions>,
    pub spellings: Spellings,
    noted: HashSet<String>,
    /// Whether an extract was refused, and must be read again, so that the mark may not pass it.
    pub holds_mark: bool,
    /// The first extract that lacked the key or `latest_by`.
    lacking_column: Option<Error>,
}

impl Config {
    /// The bytes of staged rows that are merged at once. A merge needs a few times as much, beside what is held.
    pub(super) fn share_room(&self) -> usize {
        self.tuning.memory / 8
    }

    pub(super) fn settings(&self) -> String {
        format!("{} {:?} {}", self.stager.settings(), self.tuning.deleted_when, self.source.settings())
    }
}

#[tracing::instrument(name = "run", skip_all, fields(pipeline = config.name))]
pub(super) async fn run(config: &Arc<Config>, intent: Intent, setbacks: &mut Setbacks) -> Result<Preview> {
    let access = if intent.commit { Access::Write } else { Access::Preview };
    let mut store = Store::open(&*config.sink, access, &config.tuning.workers).await?;
    let (store, done) = match Beginning::read(config, &mut store, intent).await {
        Err(error) => (store, Err(error)),
        Ok(beginning) => {
            let mut run = Run::new(config, store, beginning, intent);
            Arc::make_mut(&mut run.schema).stamps_versions |= setbacks.stamps_versions;
            run.setbacks = std::mem::take(setbacks);
            let done = run.work(intent).await;
            *setbacks = run.setbacks;
            (run.store, done.map(|()| Preview { report: run.report, changes: run.previewed.unwrap_or_default() }))
        }
    };
    match &done {
        Ok(Preview { report, .. }) if intent.commit => {
            store.commit().await?;
            tracing::info!(load_id = report.load_id, outcomes = %report.outcomes, refused = report.refused.len(), "committed");
        }
        _ => store.abandon().await,
    }
    done
}

/// What is stored when a run begins.
struct Beginning {
    state: TableState,
    checkpoint: Checkpoint,
    schema: Schema,
    ledger: Ledger,
}

impl Beginning {
    async fn read(config: &Config, store: &mut Store, intent: Intent) -> Result<Self> {
        let state: TableState = store.state(TABLE_STATE)?;
        let schema = store.schema(&*config.sink, &config.shape, state.layout.as_ref()).await?;
        if intent.rebuild.is_none() {
            check(config, &state, &schema)?;
        }
        let ledger = Ledger::open(store, &config.name, &config.settings()).await?;
        Ok(Self { checkpoint: store.state(&checkpoint_name(&config.name))?, state, schema, ledger })
    }
}

impl Run {
    async fn work(&mut self, intent: Intent) -> Result<()> {
        let rebuilding = intent.rebuild.map(|losses| self.begin_rebuild(losses)).transpose()?;
        if intent.resync {
            self.forget_mark()?;
        }
        let (reads, folder) = self.read(intent.rebuild).await?;
        let (reads, before) = match &rebuilding {
            Some(_) => self.clear(reads).await?,
            None => (reads, Vec::new()),
        };
        self.store.take_back_refused(&self.schema).await?;
        self.check_emptied().await?;
        self.load(reads, folder).await?;
        self.report_emptied().await?;
        if let Some(rebuilding) = rebuilding {
            self.finish_rebuild(rebuilding, before)?;
        }
        self.finish(intent).await
    }

    fn new(
        config: &Arc<Config>,
        store: Store,
        Beginning { state, checkpoint, schema, ledger }: Beginning,
        intent: Intent,
    ) -> Self {
        Self {
            config: config.clone(),
            started: (config.tuning.clock.0)().trunc_subsecs(6),
            hold: Hold::new(config.tuning.memory / 2),
            watermark: config.watermark.clone().unwrap_or_else(|| Arc::new(TokenWatermark)),
            holds_mark: false,
            checkpoint,
            schema: Arc::new(schema),
            ledger,
            rejects: OpenRejects::default(),
            report: Report { pipeline: config.name.clone(), load_id: state.last_load + 1, ..Report::default() },
            setbacks: Setbacks::default(),
            rows_to_merge: 0,
            previewed: (!intent.commit).then(Vec::new),
            reads_all: false,
            conventions: BTreeMap::new(),
            spellings: Spellings::default(),
            noted: HashSet::new(),
            lacking_column: None,
            store,
            state,
        }
    }

    fn forget_mark(&mut self) -> Result<()> {
        if self.config.shape.mode == Mode::Append && !self.config.source.reads_files() {
            return Err(Error::config("`append` would add its rows again in a resync; rebuild it instead"));
        }
        self.checkpoint.mark = Default::default();
        self.checkpoint.revision = None;
        self.checkpoint.keys_scanned = self.checkpoint.keys_scanned.map(|_| DateTime::UNIX_EPOCH);
        Ok(())
    }

    pub(super) fn note(&mut self, note: String) {
        if self.noted.insert(note.clone()) {
            self.report.notes.push(note);
        }
    }

    pub(super) fn refuse(&mut self, file: &str, reason: String) {
        self.report.refused.push(FileNote { file: file.into(), reason });
    }

    /// Whether `accept` has a name that has not been used.
    pub(super) fn is_accepted(&self, name: &str) -> bool {
        let has = |names: &[String]| names.iter().any(|listed| listed == name);
        has(&self.config.tuning.accept) && !has(&self.checkpoint.accepted)
    }

    pub(super) fn list_rejects(&mut self, rejects: impl Iterator<Item = Reject>) {
        self.report.rejects.extend(rejects.take(Report::MAX_REJECTS - self.report.rejects.len()));
    }

    async fn load(&mut self, mut reads: Vec<Read>, folder: Option<Folder>) -> Result<()> {
        self.rows_to_merge = reads.iter().filter(|read| !read.origin.is_keys_only()).map(|read| read.rows).sum();
        self.rejects = OpenRejects::load(&mut self.store, reads.iter().collect()).await?;
        if folder.is_some() || (self.config.source.reads_files() && self.config.shape.snapshot.is_none()) {
            // A file on trial is tried against the table that the others leave.
            let on_trial: Vec<_> = reads.extract_if(.., |read| read.trial.is_some()).collect();
            self.load_group(reads, folder, true).await?;
            for read in on_trial {
                self.load_group(vec![read], None, true).await?;
            }
        } else {
            reads.reverse();
            while let Some(mut read) = reads.pop() {
                if read.origin.is_feed() {
                    self.date_feed(&mut read)?;
                }
                if read.origin.is_keys_only() {
                    self.sweep(read).await?;
                    continue;
                }
                let refused = self.report.refused.len();
                self.load_group(vec![read], None, reads.is_empty()).await?;
                self.holds_mark |= self.report.refused.len() > refused;
            }
        }
        // Until a file has had the key, its absence from all of them is more likely a fault of the settings.
        match self.lacking_column.take() {
            Some(error) if self.state.layout.is_none() || !self.config.source.reads_files() => Err(error),
            _ => Ok(()),
        }
    }

    /// A feed's deletes carry no version, so its reads are the versions, and must not go back even if the clock does.
    fn date_feed(&mut self, read: &mut Read) -> Result<()> {
        if self.config.shape.latest_by.is_some() || self.config.shape.snapshot.is_some() {
            return Err(Error::config("a change feed is in order already, so it takes no `latest_by` or `snapshot`"));
        }
        read.origin.as_of = after(self.checkpoint.last_read, read.origin.as_of);
        Ok(())
    }

    async fn load_group(&mut self, reads: Vec<Read>, folder: Option<Folder>, is_last: bool) -> Result<()> {
        let (group, refusals) = self.stage(reads).await?;
        for (file, error) in refusals {
            self.refuse(&file, error.to_string());
            if error.kind() == ErrorKind::Config {
                self.lacking_column.get_or_insert(error.at(file));
            }
        }
        if folder.is_some() && !self.report.refused.is_empty() {
            self.lacking_column.take_if(|_| !group.extracts.is_empty());
            self.note("nothing was loaded, because a `folder` snapshot needs every file".into());
            return Ok(());
        }
        if group.extracts.is_empty() && (folder.is_none() || !self.schema.exists) {
            return Ok(());
        }
        let group = Arc::new(group);
        let mut compared = None;
        if let Some(whole) = self.as_whole(&group, folder).await? {
            let name = whole.name.clone();
            match self.compare(&group, whole).await? {
                Verdict::Load(loadable) => compared = Some(Arc::new(loadable)),
                Verdict::Stale(tie) => return self.outranked(&group, tie).await,
                Verdict::Refuse(reason) => {
                    self.checkpoint.listing = None;
                    self.refuse(&name, reason);
                    return Ok(());
                }
            }
        }
        if let [extract] = &group.extracts[..]
            && let Some(trial) = &extract.read.trial
            && let Some(reason) = trial.refusal(self.config.shape.mode, self.try_merge(&group, compared.clone()).await?)
        {
            self.refuse(&extract.read.origin.name, reason);
            return Ok(());
        }
        self.store.define(&self.schema, &group.schema).await?;
        self.schema = group.schema.clone();
        self.take_in(&group).await?;
        if let Some(compared) = &compared {
            self.record_snapshot(compared).await?;
        }
        let atomic = self.schema.abilities.atomic;
        if !atomic {
            // Bookkeeping that outlasts a crash can only be read with its types.
            self.store.set_state(TABLE_STATE, &self.state).await?;
            if self.config.shape.mode == Mode::Append && self.config.source.reads_files() {
                group.extracts.iter().for_each(|extract| self.ledger.reserve(extract));
                self.ledger.save(&mut self.store).await?;
            }
        }
        let reread_from = match self.config.source.reads_files() {
            true => Some(i64::MAX),
            false => self.watermark.resume(&self.checkpoint.mark).from.filter(|_| is_last).map(Cursor::position),
        };
        let refused = self.merge(&group, compared.clone(), reread_from.filter(|_| atomic)).await?;
        self.record(&group, compared.is_some(), |source| refused.get(source).copied().unwrap_or(0)).await
    }

    /// Says whether a group is the whole table, and as of when.
    pub(super) async fn as_whole(&mut self, group: &Group, folder: Option<Folder>) -> Result<Option<Whole>> {
        let keyless = group.extracts.iter().any(|extract| extract.has_keyless_reject);
        let is_shared = self.state.pipelines.iter().any(|name| *name != self.config.name);
        let doubt = keyless
            .then_some("a rejected row has no readable key")
            .or(is_shared.then_some("other pipelines load this table too"));
        let config = self.config.clone();
        if let Some(Folder { digest, changed }) = folder {
            let agrees = config.digest_of(&self.list().await?) == digest;
            self.checkpoint.listing = agrees.then_some(digest);
            return Ok(Some(Whole {
                time: after(self.state.last_snapshot, self.started),
                name: FOLDER.into(),
                source: String::new(),
                doubt: doubt.or((!agrees).then_some("the folder changed while it was read")),
                known_as: changed.into_iter().chain([FOLDER.into()]).collect(),
            }));
        }
        let is_whole = |kind: &ExtractKind| {
            config.shape.snapshot.is_some()
                || (matches!(kind, ExtractKind::Everything | ExtractKind::Keys) && config.shape.mode != Mode::Append)
        };
        let read = group.extracts.first().map(|extract| &extract.read).filter(|read| is_whole(&read.origin.kind));
        Ok(read.map(|Read { origin, source, .. }| Whole {
            time: origin.as_of,
            name: origin.name.clone(),
            source: source.clone(),
            doubt,
            known_as: vec![origin.name.clone()],
        }))
    }

    /// Counts a snapshot that lost its tie with another.
    async fn outranked(&mut self, group: &Group, tie: String) -> Result<()> {
        self.note(tie);
        self.report.outcomes.ties += 1;
        self.report.outcomes.stale +=
            group.extracts.iter().flat_map(|extract| extract.pieces()).map(|piece| piece.height as u64).sum::<u64>();
        self.count(group).await?;
        self.record(group, true, |_| 0).await
    }

    /// Takes up all that a group brings beside its rows, now that it will be loaded.
    async fn take_in(&mut self, group: &Group) -> Result<()> {
        self.state.layout = Some(group.schema.layout());
        if !self.state.pipelines.contains(&self.config.name) {
            self.state.pipelines.push(self.config.name.clone());
        }
        self.checkpoint
            .before_transform
            .extend(group.before_transform.iter().map(|(name, known)| (name.clone(), known.inferred)));
        self.store_conventions(group);
        for drift in &group.drift {
            if !self.report.drift.iter().any(|listed| (&listed.column, listed.change) == (&drift.column, drift.change))
            {
                self.report.drift.push(drift.clone());
            }
        }
        for Read { origin, completed, .. } in group.extracts.iter().map(|extract| &extract.read) {
            let shape = &self.config.shape;
            if origin.etag().is_none() {
                self.checkpoint.last_read = origin.is_feed().then_some(origin.as_of).or(self.checkpoint.last_read);
                self.checkpoint.settings = Some(digest::of_texts([&*self.config.settings()]));
                self.checkpoint.keys_scanned.get_or_insert(origin.as_of);
                if !self.holds_mark {
                    self.checkpoint.mark = self.watermark.advance(&self.checkpoint.mark, completed);
                }
            } else if !self.config.trusts_time(origin)
                && shape.mode != Mode::Append
                && (shape.latest_by.is_none() || shape.snapshot == Some(Snapshot::File))
            {
                self.note("versions came from the files' modified times; `latest_by` or `as_of` makes them independent of when a file was saved".into());
            }
        }
        self.count(group).await
    }

    fn store_conventions(&mut self, group: &Group) {
        let before = self.checkpoint.conventions.clone();
        learn(&mut self.checkpoint.conventions, group.extracts.iter().flat_map(|extract| &extract.read.plans));
        for (name, before) in before {
            if let Some(what) =
                self.checkpoint.conventions[&name].contradiction().filter(|_| before.contradiction().is_none())
            {
                self.note(format!("the extracts now disagree on {what} in column {name:?}; check the rows of those that did not show it"));
            }
        }
    }

    /// Counts the rows that staging settled, and stores the rejects.
    async fn count(&mut self, group: &Group) -> Result<()> {
        for extract in &group.extracts {
            let read = &extract.read;
            self.report.rows_read += read.rows;
            self.report.files_loaded += u64::from(read.origin.etag().is_some());
            self.report.outcomes.filtered += read.filtered;
            self.report.placeholders += read.plans.iter().map(|plan| plan.placeholders).sum::<u64>();
            self.report.outcomes.unchanged += extract.already_loaded;
            self.report.outcomes.rejected += extract.rejected;
            self.list_rejects(extract.listed.iter().cloned());
            read.notes.iter().for_each(|note| self.note(format!("{}: {note}", read.origin.name)));
            for piece in &extract.rejects {
                let rejects = RejectRow::from_frame(&piece.get(&Share::ALL, &self.hold)?)?;
                self.rejects.store(&mut self.store, rejects).await?;
            }
        }
        Ok(())
    }

    /// Enters a merged group's files in the ledger, and resolves the rejects that it no longer has.
    async fn record(&mut self, group: &Group, is_whole: bool, refused: impl Fn(&str) -> u64) -> Result<()> {
        for extract in &group.extracts {
            let (read, load_id) = (&extract.read, self.report.load_id);
            if read.origin.etag().is_some() || is_whole {
                self.rejects.resolve_rest(&mut self.store, &read.source, load_id).await?;
            }
            if read.origin.etag().is_some() {
                let retries = !self.schema.abilities.atomic && !is_whole && refused(&read.source) > 0;
                let rejected = extract.rejected + refused(&read.source);
                self.ledger.record(extract, load_id, rejected, retries);
                self.save_prints(read, rejected > 0).await?;
                if read.is_accepted && self.is_accepted(&read.origin.name) && self.config.tuning.max_delete_share < 1.0
                {
                    self.checkpoint.accepted.push(read.origin.name.clone());
                }
            }
        }
        Ok(())
    }

    /// Forgets the appended rows that no read will give again.
    async fn prune_appended(&mut self) -> Result<()> {
        let before: Checkpoint = self.store.state(&checkpoint_name(&self.config.name))?;
        let from = |checkpoint: &Checkpoint| self.watermark.resume(&checkpoint.mark).from;
        // Another pipeline's cursor values mean nothing to this one.
        let Some(now) =
            from(&self.checkpoint).filter(|now| Some(*now) != from(&before) && self.state.pipelines.len() == 1)
        else {
            return Ok(());
        };
        let passed = move |rows: DataFrame| {
            let cursors = frames::column(&rows, CURSOR)?.i64()?.clone();
            frames::filter(
                &rows,
                cursors.iter().map(|cursor| cursor.is_some_and(|cursor| cursor < now.position())).collect(),
            )
        };
        let table = self.schema.by_key(Part::Appended);
        let passed = self.store.scan_where(&table, &table.names(), passed).await?;
        self.store.write(&table, &[Change::Delete(passed)]).await
    }

    async fn finish(&mut self, intent: Intent) -> Result<()> {
        self.report.refused.sort_by(|a, b| a.file.cmp(&b.file));
        self.report.skipped.sort_by(|a, b| a.file.cmp(&b.file));
        if self.report.total() != self.report.rows_read {
            return Err(Error::internal(format!(
                "{} rows were read, but the outcomes are {}",
                self.report.rows_read, self.report.outcomes
            )));
        }
        if intent.commit {
            if self.config.shape.mode == Mode::Append {
                self.prune_appended().await?;
            }
            if self.schema.is_mirror() && self.report.files_loaded > 0 {
                self.prune_displaced().await?;
            }
            self.checkpoint.revision.take_if(|_| !self.report.is_clean());
            self.checkpoint.accepted.retain(|name| self.config.tuning.accept.contains(name));
            (self.state.last_load, self.state.numbered) = (self.report.load_id, 0);
            self.ledger.save(&mut self.store).await?;
            self.store.put(&[load_row(&self.report, self.started, (self.config.tuning.clock.0)())]).await?;
            self.store.set_state(&checkpoint_name(&self.config.name), &self.checkpoint).await?;
            self.store.set_state(TABLE_STATE, &self.state).await?;
        }
        Ok(())
    }
}

/// `time`, or just after `last` if that is no earlier.
pub(super) fn after(last: Option<DateTime<Utc>>, time: DateTime<Utc>) -> DateTime<Utc> {
    last.map_or(time, |last| time.max(last + TimeDelta::microseconds(1)))
}

/// Refuses a pipeline that does not go with what is stored.
pub(super) fn check(config: &Config, state: &TableState, schema: &Schema) -> Result<()> {
    if let Some(layout) = &state.layout {
        config.shape.check_matches(&layout.shape)?;
        if !schema.exists {
            return Err(Error::config("the table is gone, but its bookkeeping says that it was loaded; rebuild it"));
        }
    }
    if let Some(other) = state.pipelines.iter().find(|name| **name != config.name && config.shape.snapshot.is_some()) {
        return Err(Error::config(format!("a snapshot table has one pipeline, and this one is loaded by {other:?}")));
    }
    schema.check_fits()
}

fn load_row(report: &Report, started_at: DateTime<Utc>, finished_at: DateTime<Utc>) -> LoadRow {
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
        report: serde_json::json!(Report { rejects: Vec::new(), ..report.clone() }).to_string(),
    }
}
