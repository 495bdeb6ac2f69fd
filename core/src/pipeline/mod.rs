//! The pipeline: its public calls, and the run that passes values through the five stages.
//!
//! `run` makes one attempt, `load` sorts its extracts into groups, and `group` merges each.

mod builder;
mod chain;
mod cluster;
mod columns;
mod compare;
mod current;
mod define;
mod deliver;
mod deserialize;
mod diff;
mod group;
mod inspect;
mod load;
mod log;
mod measure;
mod run;
mod scopes;
mod shuffle;
mod together;
mod undo;
mod write;

use std::sync::Arc;
use std::time::Instant;

pub use builder::PipelineBuilder;
pub use chain::Chained;
use chrono::{DateTime, SubsecRound, Utc};
pub use cluster::serve;
pub use columns::ColumnSummary;
pub use current::Current;
pub use deliver::{Delivery, Proposal};
use futures::FutureExt;
pub use inspect::{Explanation, Place};
pub use log::Load;
use run::Locking;
pub use together::Together;

use crate::commit::Hints;
use crate::config::{Config, Context, Losses, Purpose};
use crate::error::Remedy;
use crate::names::fold;
use crate::spill::SpillPool;
use crate::{Access, Error, ErrorKind, Preview, Report, Result};

/// Loads one table, from a source or with what it is [handed](Pipeline::load). Clones share their settings, and a pipeline keeps nothing between runs.
///
/// Its futures are `Send`, and may be dropped at any point: a run that has not committed leaves nothing behind.
#[derive(Debug, Clone)]
pub struct Pipeline(Arc<Config>);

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

    /// Whether a file at this path would be one of its source's extracts.
    pub fn would_read(&self, path: &std::path::Path) -> bool {
        self.0.source.would_read(path)
    }

    /// Loads what is new.
    ///
    /// Bad rows and unreadable files do not fail the run: the report lists them. After an error, either everything
    /// was committed or nothing was, and running again is always safe. The [log](Pipeline::log) has the error, if the
    /// sink could be reached.
    ///
    /// ```
    /// # use landfall_core::{MemorySink, MemorySource, Pipeline, chrono::Utc, polars::df};
    /// # futures::executor::block_on(async {
    /// # let files = MemorySource::files();
    /// # let prices = Pipeline::builder("prices").source(files.clone()).upsert(["sku"]).sink(MemorySink::new()).build()?;
    /// files.put("march", Utc::now(), &df!("sku" => ["bolt"], "price" => [5])?)?;
    /// let report = prices.run().await?;
    /// assert!(report.is_clean() && report.inserted == 1);
    /// assert_eq!(prices.run().await?.rows_read, 0);
    /// # Ok::<(), landfall_core::Error>(()) }).unwrap();
    /// ```
    pub async fn run(&self) -> Result<Report> {
        Ok(self.execute(Purpose::Load, Access::Write).await?.report)
    }

    /// Runs, and tries all the open rejects again at once, whatever their schedule.
    pub async fn retry_rejects(&self) -> Result<Report> {
        Ok(self.execute(Purpose::RetryRejects, Access::Write).await?.report)
    }

    /// Runs as if nothing had been read yet: it asks the source for every row, and scans its keys where it can.
    ///
    /// This is for a source that has been restored from a backup. The table is kept, and the merge rules apply.
    pub async fn resync(&self) -> Result<Report> {
        Ok(self.execute(Purpose::Resync, Access::Write).await?.report)
    }

    /// Works out what [`Pipeline::run`] would do, in a transaction that it never commits.
    ///
    /// ```
    /// # use landfall_core::{MemorySink, MemorySource, Pipeline, chrono::Utc, polars::df};
    /// # futures::executor::block_on(async {
    /// # let files = MemorySource::files();
    /// # let prices = Pipeline::builder("prices").source(files.clone()).upsert(["sku"]).sink(MemorySink::new()).build()?;
    /// files.put("march", Utc::now(), &df!("sku" => ["bolt"], "price" => [5])?)?;
    /// assert_eq!(prices.preview().await?.report.inserted, 1);
    /// assert_eq!(prices.rows().await?.height(), 0);
    /// # Ok::<(), landfall_core::Error>(()) }).unwrap();
    /// ```
    pub async fn preview(&self) -> Result<Preview> {
        self.execute(Purpose::Load, Access::Preview).await
    }

    /// Replaces the table and its bookkeeping by what the source holds now, atomically. The load log is kept.
    ///
    /// This is how the key, mode or `latest_by` is changed. One bad load is taken back by [`Pipeline::undo`].
    ///
    /// ```
    /// # use landfall_core::{MemorySink, MemorySource, Pipeline, chrono::Utc, polars::df};
    /// # use landfall_core::Losses;
    /// # futures::executor::block_on(async {
    /// # let files = MemorySource::files();
    /// # let prices = Pipeline::builder("prices").source(files.clone()).upsert(["sku"]).sink(MemorySink::new()).build()?;
    /// # files.put("march", Utc::now(), &df!("sku" => ["bolt"], "price" => [5])?)?;
    /// # let report = prices.run().await?;
    /// files.remove("march");
    /// let losses = prices.rebuild(Losses::Refuse).await.unwrap_err();
    /// assert!(losses.to_string().ends_with("the rows of march, which is gone"));
    /// # Ok::<(), landfall_core::Error>(()) }).unwrap();
    /// ```
    pub async fn rebuild(&self, losses: Losses) -> Result<Report> {
        Ok(self.execute(Purpose::Rebuild(losses), Access::Write).await?.report)
    }

    /// Works out what [`Pipeline::rebuild`] would do. The report's notes list what would be lost.
    pub async fn preview_rebuild(&self) -> Result<Preview> {
        self.execute(Purpose::Rebuild(Losses::Accept), Access::Preview).await
    }

    async fn execute(&self, purpose: Purpose, access: Access) -> Result<Preview> {
        self.0.check_source(&purpose)?;
        let (began, started_at) = (Instant::now(), (self.0.tuning.clock.0)());
        // Boxed, so that a caller's future is small however many runs it awaits.
        let ended = self.attempt(purpose, access).boxed().await;
        if access == Access::Write {
            self.record(ended.as_ref().map(|done| &done.report), began, started_at).await;
        }
        ended
    }

    /// Measures a run that was to be committed, and logs it if it failed. One that only asked a question is no run.
    async fn record(&self, ended: Result<&Report, &Error>, began: Instant, started_at: DateTime<Utc>) {
        if ended.is_err_and(|error| error.kind() == ErrorKind::Unconfirmed) {
            return;
        }
        measure::record(self.name(), ended, began.elapsed());
        if let Err(error) = ended {
            self.log_failure(error, started_at).boxed().await;
        }
    }

    fn context(&self, purpose: Purpose, access: Access) -> Context {
        let started = (self.0.tuning.clock.0)().trunc_subsecs(6);
        Context { config: self.0.clone(), pool: SpillPool::new(self.0.pool_bytes()), started, purpose, access }
    }

    /// Runs, and starts again for as long as that can help.
    async fn attempt(&self, purpose: Purpose, access: Access) -> Result<Preview> {
        let (mut hints, mut attempts) = (Hints::default(), Attempts::default());
        let has_source = self.0.delivered.is_none() && !matches!(purpose, Purpose::Undo(..) | Purpose::Erase(_));
        loop {
            let locking = if has_source && attempts.conflicts == 0 { Locking::Late } else { Locking::Early };
            let known = hints.clone();
            match run::run(self.context(purpose.clone(), access), locking, &mut hints).await {
                Ok(done) => return Ok(done),
                Err(error) => attempts.after(error, &mut hints, &known)?,
            }
        }
    }
}

/// The attempts at a run that have failed.
#[derive(Default)]
struct Attempts {
    conflicts: usize,
    repeats: usize,
}

impl Attempts {
    /// Each conflict means that another run got through, so this many writers can race.
    const MOST_CONFLICTS: usize = 20;
    const MOST_REPEATS: usize = 2;

    /// Gives the error back, unless another attempt may pass or knows more than this one did.
    fn after(&mut self, error: Error, hints: &mut Hints, known: &Hints) -> Result<()> {
        match &error.remedy {
            Some(Remedy::Pin(column)) => _ = hints.pinned.insert(fold(column), error.to_string()),
            Some(Remedy::Repeat) => self.repeats += 1,
            None => self.conflicts += usize::from(error.kind() == ErrorKind::Conflict),
        }
        let may_pass = match error.is_transient() {
            true => self.repeats <= Self::MOST_REPEATS,
            false => error.kind() == ErrorKind::Conflict && self.conflicts < Self::MOST_CONFLICTS,
        };
        if !may_pass && hints == known {
            return Err(error);
        }
        tracing::debug!(kind = ?error.kind(), "starting again");
        Ok(())
    }
}
