//! The pipeline: it moves rows from a source through the stager and merger into a sink, in one transaction.
//!
//! A run reads and surveys every new extract (`read`), refuses strays (`admit`), asks the ledger which are really new
//! (`recognise`, `reread`), stages them (`staging`, `prepare`) and merges them a share of the keys at a time
//! (`merging`, `step`). What does not fit in memory waits in a temporary file (`hold`, `pile`).

mod admit;
mod builder;
mod chain;
mod collisions;
mod contents;
mod define;
mod displaced;
mod hold;
mod inspect;
mod ledger;
mod listing;
mod log;
mod merging;
mod namesakes;
mod pile;
mod prepare;
mod prints;
mod read;
mod rebuild;
mod recognise;
mod rejects;
mod reread;
mod run;
mod setbacks;
mod snapshot;
mod staging;
mod step;
mod sweep;
mod verify;

use std::fmt;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::Deserialize;

pub use builder::PipelineBuilder;
pub use chain::Chained;
pub use inspect::{Explanation, Place};
pub use log::Load;
use run::Intent;

use crate::error::Remedy;
use crate::names::fold;
use crate::store::format::Shape;
use crate::{Change, ErrorKind, Merger, Report, Result, Sink, Source, Stager, Watermark, Workers};

/// Loads one table from one source. Clones share their settings, and a pipeline keeps nothing between runs.
///
/// Its futures are `Send`, and may be dropped at any point: a run that has not committed leaves nothing behind.
#[derive(Debug, Clone)]
pub struct Pipeline(Arc<Config>);

#[derive(Debug)]
struct Config {
    name: String,
    source: Arc<dyn Source>,
    stager: Arc<dyn Stager>,
    merger: Arc<dyn Merger>,
    /// With none, the source chooses.
    watermark: Option<Arc<dyn Watermark>>,
    sink: Arc<dyn Sink>,
    shape: Shape,
    tuning: Tuning,
}

/// The settings that have defaults, and that may change from run to run.
#[derive(Debug, Clone)]
struct Tuning {
    deleted_when: Option<String>,
    accept: Vec<String>,
    max_delete_share: f64,
    on_drift: OnDrift,
    workers: Workers,
    memory: usize,
    clock: Callback<dyn Fn() -> DateTime<Utc> + Send + Sync>,
    progress: Callback<dyn Fn(Progress) + Send + Sync>,
}

struct Callback<F: ?Sized>(Arc<F>);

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
pub enum OnDrift {
    /// Add and widen columns, and say so in the report.
    #[default]
    Evolve,
    /// Refuse the extract.
    Refuse,
}

/// How far a run has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// It is reading extracts.
    Reading {
        /// Extracts read so far.
        done: u64,
        /// Extracts to read.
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

/// What a run would do.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Preview {
    /// The report that the run would give.
    pub report: Report,
    /// Its changes to the table, in order, up to [`Preview::MAX_ROWS`] rows.
    pub changes: Vec<Change>,
}

impl Preview {
    /// The most changed rows that a preview keeps. Its report counts them all.
    pub const MAX_ROWS: usize = 100_000;
}

/// Whether a rebuild may lose what the source cannot give again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Losses {
    /// Fail with [`ErrorKind::Unconfirmed`] and a list of them, and change nothing.
    Refuse,
    /// Go ahead.
    Accept,
}

impl Pipeline {
    /// Starts a pipeline. Its marks and ledger are stored under this name, so keep it the same.
    pub fn builder(name: impl Into<String>) -> PipelineBuilder {
        PipelineBuilder::new(name.into())
    }

    /// The pipeline's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The columns of its key.
    pub fn key(&self) -> &[String] {
        &self.0.shape.key
    }

    /// Loads what is new.
    ///
    /// Bad rows and unreadable files do not fail the run: the report lists them. After an error, either everything
    /// was committed or nothing was, and running again is always safe.
    pub async fn run(&self) -> Result<Report> {
        Ok(self.execute(Intent { commit: true, rebuild: None, resync: false }).await?.report)
    }

    /// Runs as if nothing had been read yet: it asks the source for every row, and scans its keys where it can.
    ///
    /// This is for a source that has been restored from a backup. The table is kept, and the merge rules apply.
    pub async fn resync(&self) -> Result<Report> {
        Ok(self.execute(Intent { commit: true, rebuild: None, resync: true }).await?.report)
    }

    /// Works out what [`Pipeline::run`] would do, in a transaction that it never commits.
    pub async fn preview(&self) -> Result<Preview> {
        self.execute(Intent { commit: false, rebuild: None, resync: false }).await
    }

    /// Replaces the table and its bookkeeping by what the source holds now, atomically. The load log is kept.
    ///
    /// This is how a bad file is taken back, and how the key, mode or `latest_by` is changed.
    pub async fn rebuild(&self, losses: Losses) -> Result<Report> {
        Ok(self.execute(Intent { commit: true, rebuild: Some(losses), resync: false }).await?.report)
    }

    /// Works out what [`Pipeline::rebuild`] would do. The report's notes list what would be lost.
    pub async fn preview_rebuild(&self) -> Result<Preview> {
        self.execute(Intent { commit: false, rebuild: Some(Losses::Accept), resync: false }).await
    }

    async fn execute(&self, intent: Intent) -> Result<Preview> {
        // Each conflict means that another run got through, so this many writers can race.
        const ATTEMPTS: usize = 20;
        const REPEATS: usize = 2;
        let (mut setbacks, mut conflicts, mut repeats) = (setbacks::Setbacks::default(), 0, 0);
        loop {
            let known = setbacks.clone();
            let error = match run::run(&self.0, intent, &mut setbacks).await {
                Ok(done) => return Ok(done),
                Err(error) => error,
            };
            match &error.remedy {
                Some(Remedy::Pin(column)) => _ = setbacks.pinned.insert(fold(column), error.to_string()),
                Some(Remedy::Repeat) => repeats += 1,
                None => conflicts += usize::from(error.kind() == ErrorKind::Conflict),
            }
            let may_pass = if error.is_transient() {
                repeats <= REPEATS
            } else {
                error.kind() == ErrorKind::Conflict && conflicts < ATTEMPTS
            };
            if !may_pass && setbacks == known {
                return Err(error);
            }
            tracing::debug!(kind = ?error.kind(), "starting again");
        }
    }
}
