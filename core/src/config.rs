//! A pipeline's settings, and what all the stages of one run share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Deserialize;

use crate::cluster::Executor;
use crate::spill::SpillPool;
use crate::stage::digest;
use crate::store::format::{Checkpoint, Shape};
use crate::{Access, Merger, Origin, Sink, Snapshot, Source, Stager, Watermark, Workers};

#[derive(Debug, Clone)]
pub(crate) struct Config {
    pub name: String,
    pub source: Arc<dyn Source>,
    /// If not, `source` is an empty folder.
    pub has_source: bool,
    pub stager: Arc<dyn Stager>,
    pub merger: Arc<dyn Merger>,
    /// With none, the source chooses.
    pub watermark: Option<Arc<dyn Watermark>>,
    pub sink: Arc<dyn Sink>,
    pub shape: Shape,
    pub tuning: Tuning,
    /// Set if the source is one extract that the program has handed over.
    pub delivered: Option<Delivered>,
    /// The number that the load must get, because it was tried out as that one.
    pub proposed_as: Option<i64>,
    /// What runs the tasks of a load. With none they run in place.
    pub executor: Option<Arc<dyn Executor>>,
    /// Deliveries take turns, so that each is later than the one before.
    pub turn: Arc<futures::lock::Mutex<()>>,
}

#[derive(Debug, Clone)]
pub(crate) struct Delivered {
    pub name: String,
    /// Its id in the ledger.
    pub id: String,
    pub is_file: bool,
}

/// The settings that have defaults, and that may change from run to run.
#[derive(Debug, Clone)]
pub(crate) struct Tuning {
    pub deleted_when: Option<String>,
    /// A column, and the values in it that make a delete marker.
    pub deleted_by_value: Option<(String, Vec<String>)>,
    pub accept: Vec<String>,
    pub max_delete_share: f64,
    pub max_reject_share: f64,
    pub expect_every: Option<Duration>,
    pub keep_changes_days: u32,
    pub on_drift: OnDrift,
    pub workers: Workers,
    pub memory: usize,
    pub clock: Callback<dyn Fn() -> DateTime<Utc> + Send + Sync>,
    pub progress: Callback<dyn Fn(Progress) + Send + Sync>,
}

pub(crate) struct Callback<F: ?Sized>(pub Arc<F>);

impl<F: ?Sized> Clone for Callback<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F: ?Sized> fmt::Debug for Callback<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Callback")
    }
}

/// What to do with an extract whose columns differ from the table's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnDrift {
    /// Add and widen columns, and say so in the report.
    #[default]
    Evolve,
    /// Refuse the extract.
    Refuse,
}

/// How far a run has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// It is reading extracts.
    Reading {
        /// Extracts read so far.
        done: u64,
        /// Extracts to read.
        total: u64,
    },
    /// It has decoded some more of the extracts that it is reading.
    Decoding {
        /// Rows so far.
        rows: u64,
        /// Bytes of files so far.
        bytes: u64,
        /// About how many there are. Files that are not open yet are taken to be like the others. For a query, 0.
        total_bytes: u64,
    },
    /// It is typing and checking the rows of the extracts that it merges together.
    Staging {
        /// Rows staged so far.
        done: u64,
        /// Rows to stage.
        total: u64,
    },
    /// It is merging rows.
    Merging {
        /// Rows merged so far.
        done: u64,
        /// Rows read.
        total: u64,
    },
}

/// Whether a rebuild may lose what the source cannot give again, or an undo go ahead where it cannot be exact.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Losses {
    /// Fail with [`ErrorKind::Unconfirmed`](crate::ErrorKind::Unconfirmed) and a list of them, and change nothing.
    Refuse,
    /// Go ahead.
    Accept,
}

/// What a run is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Purpose {
    Load,
    Resync,
    RetryRejects,
    Rebuild(Losses),
    Undo(i64, Losses),
    /// The text of each part of a key.
    Erase(Vec<String>),
}

/// What stays the same through one attempt at a run.
#[derive(Debug, Clone)]
pub(crate) struct Context {
    pub config: Arc<Config>,
    pub pool: Arc<SpillPool>,
    pub started: DateTime<Utc>,
    pub purpose: Purpose,
    /// Whether it commits, or is a preview.
    pub access: Access,
}

impl Context {
    pub(crate) fn is_rebuild(&self) -> bool {
        matches!(self.purpose, Purpose::Rebuild(_))
    }

    /// Whether every file is loaded, even if the ledger has it.
    pub(crate) fn reads_all(&self) -> bool {
        self.is_rebuild() || self.config.shape.snapshot == Some(Snapshot::Folder)
    }

    /// Whether it is tried out to show each row before and after.
    pub(crate) fn lists_changes(&self) -> bool {
        self.access == Access::Preview && (self.config.delivered.is_some() || matches!(self.purpose, Purpose::Undo(..)))
    }

    pub(crate) fn workers(&self) -> &Workers {
        &self.config.tuning.workers
    }
}

impl Config {
    /// Refuses a run that would read a source which is not there.
    pub(crate) fn check_source(&self, purpose: &Purpose) -> crate::Result<()> {
        let reads = matches!(purpose, Purpose::Load | Purpose::Resync | Purpose::Rebuild(_));
        if reads && !self.has_source {
            return Err(crate::Error::config(format!("pipeline {:?} needs a source to run", self.name)));
        }
        Ok(())
    }

    /// The bytes of rows that wait in memory.
    pub(crate) fn pool_bytes(&self) -> usize {
        self.tuning.memory / 16 * 7
    }

    /// The bytes of rows that are merged at once. A merge needs a few times as much, beside what is in the pool.
    /// It is also the size of a shard, and of a split.
    pub(crate) fn partition_bytes(&self) -> usize {
        (self.tuning.memory / 16).max(1)
    }

    /// Text that changes when extracts would be read differently.
    pub(crate) fn settings(&self) -> String {
        let by_value = self.tuning.deleted_by_value.as_ref().map(|marker| format!(" {marker:?}")).unwrap_or_default();
        format!("{} {:?} {}{by_value}", self.stager.settings(), self.tuning.deleted_when, self.source.settings())
    }

    pub(crate) fn settings_digest(&self) -> String {
        digest::of_texts([&*self.settings()])
    }

    /// A digest of the settings that make its keys.
    pub(crate) fn key_settings(&self) -> String {
        let parts: Vec<_> = self.shape.key.iter().map(|part| self.stager.key_settings(part)).collect();
        digest::of_texts(parts.iter().map(String::as_str))
    }

    /// The name of its ledger. Deliveries have one of their own, as no listing shows them.
    pub(crate) fn ledger_name(&self) -> String {
        if self.delivered.is_some() { self.deliveries() } else { self.name.clone() }
    }

    pub(crate) fn deliveries(&self) -> String {
        format!("{} (delivered)", self.name)
    }

    /// What the rejects of its queries are filed under, as a file's are under its id.
    pub(crate) fn query_source(&self) -> String {
        digest::of_texts([self.name.as_str()])
    }

    /// Whether `accept` has a name that has not been used.
    pub(crate) fn accepts(&self, name: &str, checkpoint: &Checkpoint) -> bool {
        let has = |names: &[String]| names.iter().any(|listed| listed == name);
        has(&self.tuning.accept) && !has(&checkpoint.accepted)
    }

    /// Whether a file's as-of time holds for all its rows. A modified time does not, once the file is mended or copied.
    pub(crate) fn trusts_time(&self, origin: &Origin) -> bool {
        origin.is_dated() || self.source.has_true_times()
    }

    /// Whether an edit of this file must be told from the rows that it had.
    pub(crate) fn keeps_prints(&self, origin: &Origin) -> bool {
        let shape = &self.shape;
        let is_versioned = shape.latest_by.is_some() || shape.snapshot == Some(Snapshot::File);
        !shape.is_scoped() && (!shape.layout().is_keyed || !(is_versioned || self.trusts_time(origin)))
    }
}
