//! Puts a pipeline together, and checks that its settings go with each other.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::Pipeline;
use crate::config::{Callback, Config, OnDrift, Progress, Tuning};
use crate::names::{self, same};
use crate::store::format::Shape;
use crate::{
    Append, Blanks, ColumnWatermark, Error, History, KeyCase, Mark, Merger, Mode, OnDelete, Only, Result, Sink,
    Snapshot, Source, Stager, Staging, Upsert, Watermark, Workers,
};

/// Builds a [`Pipeline`]. It needs a mode and a sink; everything else has a safe default.
#[derive(Debug)]
#[must_use]
pub struct PipelineBuilder {
    name: String,
    source: Option<Arc<dyn Source>>,
    stager: Arc<dyn Stager>,
    merger: Option<Arc<dyn Merger>>,
    watermark: Option<Arc<dyn Watermark>>,
    sink: Option<Arc<dyn Sink>>,
    shape: Shape,
    tuning: Tuning,
}

fn strings(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

impl PipelineBuilder {
    pub(super) fn new(name: String) -> Self {
        Self {
            name,
            source: None,
            stager: Arc::new(Staging::new()),
            merger: None,
            watermark: None,
            sink: None,
            shape: Shape {
                mode: Mode::Upsert,
                merger: None,
                key: Vec::new(),
                optional_key: Vec::new(),
                key_case: KeyCase::Exact,
                latest_by: None,
                snapshot: None,
                scope: Vec::new(),
                policy: Default::default(),
            },
            tuning: Tuning {
                deleted_when: None,
                deleted_by_value: None,
                accept: Vec::new(),
                max_delete_share: 0.25,
                max_reject_share: 1.0,
                expect_every: None,
                keep_changes_days: 30,
                on_drift: OnDrift::Evolve,
                workers: Workers::default(),
                memory: 512 << 20,
                clock: Callback(Arc::new(Utc::now)),
                progress: Callback(Arc::new(|_| {})),
            },
        }
    }

    /// Where a run gets its rows. A pipeline that is only [handed them](Pipeline::load) needs none.
    pub fn source(mut self, source: impl Source + 'static) -> Self {
        self.source = Some(Arc::new(source));
        self
    }

    /// Where they go.
    pub fn sink(mut self, sink: impl Sink + 'static) -> Self {
        self.sink = Some(Arc::new(sink));
        self
    }

    /// How columns are named and typed; see [`Staging`].
    pub fn stager(mut self, stager: impl Stager + 'static) -> Self {
        self.stager = Arc::new(stager);
        self
    }

    /// Keeps one row for each key.
    pub fn upsert(self, key: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.merger(Upsert).key(key)
    }

    /// Keeps every version of each key, with `_valid_from` and `_valid_to`.
    pub fn history(self, key: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.merger(History).key(key)
    }

    /// Keeps every new row. It needs no key.
    pub fn append(self) -> Self {
        self.merger(Append)
    }

    /// Sets the mode through its merger.
    pub fn merger(mut self, merger: impl Merger + 'static) -> Self {
        self.shape.mode = merger.mode();
        self.shape.merger = Some(merger.name()).filter(|name| *name != merger.mode().to_string());
        self.merger = Some(Arc::new(merger));
        self
    }

    /// The columns that identify a row. In `append` they must be filled, and let [`Pipeline::explain`] find rows.
    pub fn key(mut self, key: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.shape.key = strings(key);
        self
    }

    /// The column that says which of two rows is newer. Without one, the row from the later extract is.
    pub fn latest_by(mut self, column: impl Into<String>) -> Self {
        self.shape.latest_by = Some(column.into());
        self
    }

    /// The parts of a composite key that may be empty. Empty parts match each other.
    pub fn optional_key(mut self, parts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.shape.optional_key = strings(parts);
        self
    }

    /// Whether letter case tells keys apart. By default it does.
    pub fn key_case(mut self, case: KeyCase) -> Self {
        self.shape.key_case = case;
        self
    }

    /// A column that is true in rows which say that their key was deleted. It is not stored.
    pub fn deleted_when(mut self, column: impl Into<String>) -> Self {
        self.tuning.deleted_when = Some(column.into());
        self
    }

    /// Takes extracts as the whole table, and deletes the keys that they lack.
    pub fn snapshot(mut self, snapshot: Snapshot) -> Self {
        self.shape.snapshot = Some(snapshot);
        self
    }

    /// A column, and the values in it which say that a row's key was deleted, in any letter case. It is stored.
    pub fn deleted_when_is(
        mut self,
        column: impl Into<String>,
        values: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.tuning.deleted_by_value = Some((column.into(), strings(values)));
        self
    }

    /// Takes each extract as the whole of each scope that it names, such as a region or an order. It deletes only there.
    ///
    /// In `append`, the newest extract's rows replace those of its scopes, and `_file` makes an edited file replace its own.
    pub fn scope(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.shape.scope = strings(columns);
        self
    }

    /// Columns that are stored, but in which a change alone is no change.
    pub fn ignore_changes(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.shape.policy.ignore_changes = strings(columns);
        self
    }

    /// Leaves stored rows alone, or unknown keys. Their rows count as `filtered`.
    pub fn only(mut self, only: Only) -> Self {
        self.shape.policy.only = Some(only);
        self
    }

    /// What an empty cell means. By default it clears the stored value.
    pub fn blanks(mut self, blanks: Blanks) -> Self {
        self.shape.policy.blanks = blanks;
        self
    }

    /// What becomes of a deleted key's row in `upsert`. By default it is removed.
    pub fn on_delete(mut self, on_delete: OnDelete) -> Self {
        self.shape.policy.on_delete = on_delete;
        self
    }

    /// Lets each of these extracts through once: a snapshot past the brake, or a file that looks like a stray or a copy,
    /// or has too many rejects.
    /// In a `folder` snapshot, name a file that was changed or removed.
    pub fn accept(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tuning.accept = strings(names);
        self
    }

    /// The share of the live keys that a snapshot may lack, from 0 to 1. It may always lack 10. The default is 0.25.
    pub fn max_delete_share(mut self, share: f64) -> Self {
        self.tuning.max_delete_share = share;
        self
    }

    /// Refuses an extract if more than this share of its rows, from 0 to 1, would be rejected. By default none is.
    pub fn max_reject_share(mut self, share: f64) -> Self {
        self.tuning.max_reject_share = share;
        self
    }

    /// Makes a run unclean when no file and no changed row has come for this long.
    pub fn expect_every(mut self, interval: Duration) -> Self {
        self.tuning.expect_every = Some(interval);
        self
    }

    /// For how many days the journal keeps a load, deleted rows included. The default is 30, and 0 keeps none.
    ///
    /// [`Pipeline::diff`] and [`Pipeline::undo`] need it.
    pub fn keep_changes_days(mut self, days: u32) -> Self {
        self.tuning.keep_changes_days = days;
        self
    }

    /// What to do when an extract's columns differ from the table's.
    pub fn on_drift(mut self, on_drift: OnDrift) -> Self {
        self.tuning.on_drift = on_drift;
        self
    }

    /// Reads only rows whose value in this column of the source is new; see [`ColumnWatermark`].
    pub fn cursor(self, column: impl Into<String>) -> Self {
        self.watermark(ColumnWatermark::new(column))
    }

    /// Where each read of a query resumes.
    pub fn watermark(mut self, watermark: impl Watermark + 'static) -> Self {
        self.watermark = Some(Arc::new(watermark));
        self
    }

    /// The threads that decode and merge. The default is rayon's global pool.
    pub fn workers(mut self, workers: Workers) -> Self {
        self.tuning.workers = workers;
        self
    }

    /// About how many bytes of rows a run keeps in memory; the rest wait in a temporary file. The default is 512 MiB.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.tuning.memory = bytes;
        self
    }

    /// The clock that dates loads and `folder` snapshots.
    pub fn clock(mut self, now: impl Fn() -> DateTime<Utc> + Send + Sync + 'static) -> Self {
        self.tuning.clock = Callback(Arc::new(now));
        self
    }

    /// Is called as a run goes on. It must return quickly.
    pub fn on_progress(mut self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.tuning.progress = Callback(Arc::new(report));
        self
    }

    /// Checks the settings. Nothing is read or written until the pipeline runs.
    pub fn build(self) -> Result<Pipeline> {
        let Self { name, source, stager, merger, watermark, sink, mut shape, tuning } = self;
        if shape.is_scoped() {
            let reads_files = source.as_ref().is_none_or(Source::reads_files);
            shape.snapshot.get_or_insert(if reads_files { Snapshot::File } else { Snapshot::Query });
        }
        let needs = |what| Error::config(format!("pipeline {name:?} needs {what}"));
        let config = Config {
            has_source: source.is_some(),
            source: source.unwrap_or_else(|| Arc::new(crate::MemorySource::files())),
            merger: merger.ok_or_else(|| needs("a mode: upsert, history or append"))?,
            sink: sink.ok_or_else(|| needs("a sink"))?,
            name,
            stager,
            watermark,
            shape,
            tuning,
            delivered: None,
            proposed_as: None,
            executor: None,
            turn: Arc::default(),
        };
        config.stager.check()?;
        match conflict(&config) {
            Some(conflict) => Err(Error::config(conflict)),
            None => Ok(Pipeline(Arc::new(config))),
        }
    }
}

fn conflict(config: &Config) -> Option<String> {
    let (shape, tuning, files) = (&config.shape, &config.tuning, config.source.reads_files());
    let (appends, has_cursor) = (
        !shape.layout().is_keyed,
        config.watermark.as_ref().is_some_and(|watermark| watermark.resume(&Mark::default()).column.is_some()),
    );
    let named: Vec<_> = shape.key.iter().chain(&tuning.deleted_when).collect();
    let is_key = |name: &String| shape.key.iter().any(|part| same(part, name));
    if let Some(part) = shape.optional_key.iter().find(|part| !is_key(part)) {
        let nearest = names::suggestion(part, shape.key.iter().map(String::as_str));
        return Some(format!("`optional_key` names {part:?}, which is not part of the key{nearest}"));
    }
    if let Some(name) = named
        .iter()
        .copied()
        .chain(&shape.latest_by)
        .chain(shape.scope_columns())
        .find(|name| names::is_reserved(&names::fold(name)))
    {
        return Some(format!("{name:?} is a name that Landfall uses; rename the source's column"));
    }
    let offered = config.sink.abilities().modes;
    if !offered.contains(&shape.mode) {
        let offered: Vec<_> = offered.iter().map(|mode| format!("`{mode}`")).collect();
        return Some(format!("the sink does not offer `{}`, only {}", shape.mode, offered.join(" and ")));
    }
    let (policy, has_markers) = (&shape.policy, tuning.deleted_when.is_some() || tuning.deleted_by_value.is_some());
    let conflicts = [
        (config.name.is_empty() || config.name.len() > 200, "a pipeline's name needs 1 to 200 bytes"),
        (!appends && shape.key.is_empty(), "`upsert` and `history` need a `key`"),
        (
            (1..named.len()).any(|at| named[..at].iter().any(|earlier| same(earlier, named[at]))),
            "`key` and `deleted_when` name a column twice",
        ),
        (
            !shape.key.is_empty() && shape.key.iter().all(|part| shape.is_optional(part)),
            "`optional_key` cannot name the whole key",
        ),
        (
            appends && (shape.latest_by.is_some() || (shape.snapshot.is_some() && !shape.is_scoped()) || has_markers),
            "`append` keeps every row, so it takes no `latest_by`, `snapshot` or `deleted_when`",
        ),
        (
            appends && *policy != Default::default(),
            "`append` changes no row, so it takes no `ignore_changes`, `only`, `blanks` or `on_delete`",
        ),
        (
            shape.layout().keeps_history && policy.on_delete == OnDelete::Flag,
            "a history keeps its deleted rows as it is, so it takes no `on_delete`",
        ),
        (
            policy.only == Some(Only::Insert) && shape.snapshot.is_some(),
            "`only = \"insert\"` leaves stored rows alone, so it takes no `snapshot` or `scope`",
        ),
        (
            shape.key.iter().chain(&shape.scope).any(|name| shape.ignores(name)),
            "`ignore_changes` names a column of the key or the scope",
        ),
        (
            shape.is_scoped() && shape.snapshot == Some(Snapshot::Folder),
            "a \"folder\" snapshot is the whole table, so it takes no `scope`",
        ),
        (
            shape.is_scoped_by_file() && (!appends || !files),
            "`scope = \"_file\"` is for `append` from files; for another mode, make a column `from = \"file\"` the scope",
        ),
        (
            (1..shape.scope.len()).any(|at| shape.scope[..at].iter().any(|earlier| same(earlier, &shape.scope[at]))),
            "`scope` names a column twice",
        ),
        (shape.scope.iter().any(|name| shape.is_optional(name)), "a part of the `scope` cannot be in `optional_key`"),
        (
            !config.stager.lookups().is_empty() && config.sink.table_name().is_none(),
            "a column's `lookup` reads another table of the sink's database, so it needs a SQL sink",
        ),
        (
            files && has_cursor,
            "a folder takes no `cursor`: a late file can hold old rows, so files are tracked in a ledger instead",
        ),
        (shape.snapshot.is_some() && has_cursor, "a snapshot is the whole table, so it takes no `cursor`"),
        (
            files && shape.snapshot == Some(Snapshot::Query),
            "for a source of files, `snapshot` is \"file\" or \"folder\"",
        ),
        (
            !files && matches!(shape.snapshot, Some(Snapshot::File | Snapshot::Folder)),
            "for this source, `snapshot` is \"query\"",
        ),
        (!(0.0..=1.0).contains(&tuning.max_delete_share), "`max_delete_share` is a share from 0 to 1"),
        (!(0.0..=1.0).contains(&tuning.max_reject_share), "`max_reject_share` is a share from 0 to 1"),
    ];
    conflicts.into_iter().find(|(applies, _)| *applies).map(|(_, message)| message.into())
}
