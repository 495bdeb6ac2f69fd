//! Extracts that a program hands over itself, at once or after a person has seen their changes.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use futures::stream::{self, BoxStream, StreamExt};
use serde::Serialize;

use super::Pipeline;
use crate::config::{Config, Delivered, Purpose};
use crate::plan::{self, Ledger, Recorded};
use crate::spill::{PooledBatch, SpillPool};
use crate::stage::digest;
use crate::store::schema::Schema;
use crate::watermark::TokenWatermark;
use crate::{
    Access, Batch, ColumnSummary, Error, ErrorKind, Extract, ExtractKind, Failure, Listing, Origin, Preview, Report,
    Request, Result, RowChange, Snapshot, Source,
};

type Open = dyn Fn(&Request, &dyn Source) -> BoxStream<'static, Result<Batch>> + Send + Sync;

/// One extract for [`Pipeline::load`]. The `landfall` crate's `Input` makes one of bytes, frames or rows.
#[derive(Clone)]
#[non_exhaustive]
pub struct Delivery {
    /// Its name in reports and lineage. Any number of deliveries can share one.
    pub name: String,
    /// With the id of an earlier one, it is that extract again or an edit of it.
    pub id: Option<String>,
    /// The time of its rows, if that is not now.
    pub as_of: Option<DateTime<Utc>>,
    /// Whether it is a file: a key is then text, and an error refuses it rather than failing the load.
    pub is_file: bool,
    /// Whether it passes the brake and the other checks that `accept` lifts.
    pub is_accepted: bool,
    open: Arc<Open>,
}

impl Delivery {
    /// `open` is called once for each pipeline, with its request and its own source, and gives the batches.
    pub fn new(
        name: impl Into<String>,
        open: impl Fn(&Request, &dyn Source) -> BoxStream<'static, Result<Batch>> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), id: None, as_of: None, is_file: false, is_accepted: false, open: Arc::new(open) }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A delivery that has been read to its end, so that each attempt at its load can read it again.
#[derive(Debug)]
struct Spool {
    origin: Origin,
    batches: Arc<[PooledBatch]>,
    pool: Arc<SpillPool>,
    failure: Option<Failure>,
}

#[async_trait]
impl Source for Spool {
    fn reads_files(&self) -> bool {
        true
    }

    fn has_true_times(&self) -> bool {
        true
    }

    async fn read(&self, request: &Request) -> Result<Listing> {
        let (batches, pool, workers) = (self.batches.clone(), self.pool.clone(), request.workers.clone());
        let batch = move |at: usize| {
            let (batches, pool, workers) = (batches.clone(), pool.clone(), workers.clone());
            async move { workers.run(move || batches[at].get(&pool).map(Arc::unwrap_or_clone)).await }
        };
        let failure =
            self.failure.clone().map(|failure| Err(Error::new(failure.kind, failure.message).coded(failure.code)));
        let batches = stream::iter(0..self.batches.len()).then(batch).chain(stream::iter(failure)).boxed();
        Ok(Listing { extracts: vec![Extract { origin: self.origin.clone(), batches }], skipped: Vec::new() })
    }
}

/// What a load would do, for a person to look at. It holds no lock. [`Pipeline::commit`] carries it out.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Proposal {
    /// The report that the load would give.
    #[serde(flatten)]
    pub report: Report,
    /// The columns that the table would then have.
    pub columns: Vec<ColumnSummary>,
    /// Each row before and after, up to [`Preview::MAX_ROWS`]. The report counts them all.
    pub changes: Vec<RowChange>,
    #[serde(skip)]
    proposed: Proposed,
    #[serde(skip)]
    digest: u128,
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 50;
        write!(f, "{}", self.report)?;
        self.changes.iter().take(SHOWN).try_for_each(|change| write!(f, "\n  {change}"))?;
        if self.changes.len() > SHOWN { f.write_str("\n  and more") } else { Ok(()) }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Proposed {
    pub pipeline: Pipeline,
    pub purpose: Purpose,
}

impl Proposed {
    pub(super) async fn try_out(self) -> Result<Proposal> {
        let Preview { report, columns, listed, .. } =
            self.pipeline.execute(self.purpose.clone(), Access::Preview).await?;
        Ok(Proposal { report, columns, changes: listed.changes, digest: listed.digest, proposed: self })
    }
}

impl Pipeline {
    /// Loads one extract that the program has, as of now. Calls from several tasks take turns, and none is lost.
    ///
    /// It is read to its end before the table is locked. As in a run, bad rows and a refusal are in the report.
    pub async fn load(&self, input: impl Into<Delivery>) -> Result<Report> {
        let delivered = self.receive(&input.into()).await?;
        let _turn = self.0.turn.lock().await;
        Ok(delivered.execute(Purpose::Load, Access::Write).await?.report)
    }

    /// Works out what [`Pipeline::load`] would do, with each row before and after.
    pub async fn propose(&self, input: impl Into<Delivery>) -> Result<Proposal> {
        let pipeline = self.receive(&input.into()).await?;
        let _turn = self.0.turn.lock().await;
        Proposed { pipeline, purpose: Purpose::Load }.try_out().await
    }

    /// Carries out a proposal, or fails with [`ErrorKind::Conflict`] if its changes are no longer those that it shows.
    pub async fn commit(&self, proposal: Proposal) -> Result<Report> {
        const ATTEMPTS: usize = 20;
        let Proposal { proposed, digest, .. } = proposal;
        if !Arc::ptr_eq(&proposed.pipeline.0.turn, &self.0.turn) {
            return Err(Error::config("the proposal is another pipeline's"));
        }
        let _turn = self.0.turn.lock().await;
        for _ in 0..ATTEMPTS {
            let again = proposed.clone().try_out().await?;
            if again.digest != digest {
                break;
            }
            let config = Config { proposed_as: Some(again.report.load_id), ..Config::clone(&proposed.pipeline.0) };
            match Pipeline(config.into()).execute(proposed.purpose.clone(), Access::Write).await {
                Err(overtaken) if overtaken.kind() == ErrorKind::Unconfirmed => {}
                ended => return Ok(ended?.report),
            }
        }
        Err(Error::new(ErrorKind::Conflict, "the proposal's rows have changed since it was made; propose it again"))
    }

    /// Reads a delivery, and gives this pipeline with that as its source.
    pub(super) async fn receive(&self, delivery: &Delivery) -> Result<Pipeline> {
        let (mut config, name) = (Config::clone(&self.0), &delivery.name);
        if config.shape.snapshot == Some(Snapshot::Folder) {
            return Err(Error::config(
                "a `folder` snapshot is only what its folder holds, so it takes no other extract",
            ));
        }
        let schema = match delivery.is_file {
            true => self.open().await?.1,
            false => Schema::new(&config.shape, None, None, &*config.sink).into(),
        };
        let recorded =
            Recorded { state: Default::default(), checkpoint: Default::default(), schema, ledger: Ledger::default() };
        let mut read = (delivery.open)(&plan::request(&config, &recorded, &TokenWatermark), &*config.source);
        let pool = SpillPool::new(config.pool_bytes() / 4);
        let (mut batches, mut cells, mut failure) = (Vec::new(), 0, None);
        while let Some(batch) = read.next().await {
            let (batch, pool) = match batch {
                Ok(batch) => (batch, pool.clone()),
                Err(error) if !delivery.is_file => return Err(error.in_file(name)),
                Err(error) => {
                    failure = Some(Failure::from(&error));
                    break;
                }
            };
            let keep = move || {
                Ok((digest::of_title(digest::of_cells(cells, &batch), &batch), PooledBatch::new(batch, &pool)?))
            };
            let (digest, pooled) = config.tuning.workers.run(keep).await?;
            cells = digest;
            batches.push(pooled);
        }
        // With no id it gets one of its own, so that an attempt after a lost reply does not load it twice.
        let id = digest::of_texts([&*config.deliveries(), &delivery.id.clone().unwrap_or_else(digest::random)]);
        let kind = ExtractKind::File { etag: digest::hex(cells), dated: delivery.as_of.is_some() };
        let origin = Origin { name: name.clone(), as_of: delivery.as_of.unwrap_or_default(), kind };
        config.source = Arc::new(Spool { origin, batches: batches.into(), pool, failure });
        (config.has_source, config.watermark) = (true, None);
        config.tuning.accept.retain(|accepted| accepted != name);
        config.tuning.accept.extend(delivery.is_accepted.then(|| name.clone()));
        config.delivered = Some(Delivered { name: name.clone(), id, is_file: delivery.is_file });
        Ok(Pipeline(config.into()))
    }
}
