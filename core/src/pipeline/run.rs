//! One attempt at a run: it passes each stage's result to the next.

use std::sync::Arc;

use futures::TryFutureExt;

use super::{ColumnSummary, Preview, load};
use crate::commit::{Hints, OpenTable, Rebuild, rejects};
use crate::config::{Context, Purpose};
use crate::ingest::{self, Meter, Reader, Reads};
use crate::plan::{self, ReadPlan, Recorded, Retries};
use crate::spill::{Exchange, SpillPool};
use crate::store::Store;
use crate::store::format::{Checkpoint, TABLE_STATE, TableState, checkpoint_name};
use crate::watermark::TokenWatermark;
use crate::{Access, Error, ErrorKind, Report, Result};

/// When a run takes the table's lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Locking {
    /// After the source has been read, so that a slow one keeps nobody waiting.
    Late,
    /// Before that, so that no other run can get in between.
    Early,
}

/// The state that a run has planned from.
#[derive(PartialEq)]
struct Premise {
    state: TableState,
    checkpoint: Checkpoint,
}

/// What a run has when its source has been read.
struct Gathered {
    recorded: Recorded,
    rebuild: Option<Rebuild>,
    retries: Retries,
    plan: ReadPlan,
    reads: Reads,
    /// Whether a `folder` snapshot was the same after it was read.
    has_held_still: bool,
}

#[tracing::instrument(name = "run", skip_all, fields(pipeline = context.config.name))]
pub(super) async fn run(mut context: Context, locking: Locking, hints: &mut Hints) -> Result<Preview> {
    let (sink, access) = (context.config.sink.clone(), context.access);
    let workers = context.workers().clone();
    let open = |access| Store::open(&*sink, access, &workers).map_err(Error::on_opening);
    let (store, done) =
        if context.config.executor.is_some() && context.purpose == Purpose::Load && access == Access::Write {
            // All the tasks work on the version that this transaction has.
            let mut store = open(access).await?;
            let exchange = Exchange::new(sink.clone(), store.forkable()?.distribute());
            context.pool = SpillPool::with_exchange(context.config.pool_bytes(), Some(exchange));
            locked(context.clone(), store, hints).await
        } else if locking == Locking::Early {
            locked(context.clone(), open(access).await?, hints).await
        } else {
            let mut store = open(Access::Read).await?;
            let premise = Premise::of(&context, &store)?;
            let recalled = recall(&context, &mut store).await;
            drop(store);
            let mut gathered = gather(&context, recalled?).await?;
            let mut store = open(access).await?;
            match premise.confirm(&context, &mut store, &mut gathered).await {
                Ok(()) => write(context.clone(), store, gathered, hints).await,
                Err(error) => (store, Err(error)),
            }
        };
    match &done {
        Ok(Preview { report, .. }) if access == Access::Write => {
            store.commit().await?;
            tracing::info!(load_id = report.load_id, outcomes = %report.outcomes, refused = report.refused.len(), "committed");
        }
        _ => store.abandon().await,
    }
    done
}

/// Does all of a run but its commit, in a transaction that has the table's lock.
pub(super) async fn locked(context: Context, mut store: Store, hints: &mut Hints) -> (Store, Result<Preview>) {
    let gathered = match recall(&context, &mut store).await {
        Ok((recorded, _)) if matches!(context.purpose, Purpose::Undo(..) | Purpose::Erase(_)) => {
            return amend(OpenTable::new(context, store, recorded, hints.clone()), hints).await;
        }
        Ok(recalled) => gather(&context, recalled).await,
        Err(error) => Err(error),
    };
    match gathered {
        Ok(gathered) => write(context, store, gathered, hints).await,
        Err(error) => (store, Err(error)),
    }
}

/// A load that reads no source.
async fn amend(mut table: OpenTable, hints: &mut Hints) -> (Store, Result<Preview>) {
    let work = async {
        table.recover().await?;
        let mut report = match table.context.purpose.clone() {
            Purpose::Undo(load_id, losses) => table.undo(load_id, losses).await?,
            Purpose::Erase(key) => table.erase(&key).await?,
            _ => Report::default(),
        };
        report.pipeline.clone_from(&table.context.config.name);
        report.load_id = table.recorded.load_id();
        table.settle(None, &mut report).await?;
        table.close(&TokenWatermark, &mut report).await.map(|()| report)
    };
    let report = work.await;
    finish(table, report, hints)
}

fn finish(table: OpenTable, report: Result<Report>, hints: &mut Hints) -> (Store, Result<Preview>) {
    let OpenTable { store, hints: learnt, previewed, listed, recorded, .. } = table;
    *hints = learnt;
    let columns = ColumnSummary::all(&recorded.schema, &recorded.checkpoint);
    (store, report.map(|report| Preview { report, columns, changes: previewed, listed }))
}

/// Reads the books, and chooses the rejects that are due.
async fn recall(context: &Context, store: &mut Store) -> Result<(Recorded, Retries)> {
    let mut recorded = Recorded::read(&context.config, store).await?;
    if context.config.proposed_as.is_some_and(|load_id| load_id != recorded.load_id()) {
        return Err(Error::new(ErrorKind::Unconfirmed, "another load has come since this one was tried"));
    }
    if !context.is_rebuild() {
        plan::check(&context.config, &recorded.state, &recorded.schema)?;
    }
    let retries = Retries::choose(context, store, &mut recorded).await?;
    Ok((recorded, retries))
}

async fn gather(context: &Context, (mut recorded, retries): (Recorded, Retries)) -> Result<Gathered> {
    let config = &context.config;
    let rebuild = match context.purpose.clone() {
        Purpose::Rebuild(losses) => Some(Rebuild::begin(config, &mut recorded, losses)?),
        _ => None,
    };
    let (plan, extracts) = plan::plan(context, &mut recorded).await?;
    let reads = if context.executor().is_some() {
        let files = extracts.into_iter().map(|extract| extract.origin).collect();
        ingest::read_in_splits(context, plan::request(config, &recorded, &*plan.watermark), files).await?
    } else {
        let reader = Arc::new(Reader {
            config: config.clone(),
            pool: context.pool.clone(),
            watermark: plan.watermark.clone(),
            mark: recorded.checkpoint.mark.clone(),
            meter: Meter::new(extracts.len()),
        });
        reader.read_all(extracts, &retries.replayed).await?
    };
    let has_held_still = match &plan.folder {
        Some(folder) => folder.still_holds(config, &recorded).await?,
        None => true,
    };
    Ok(Gathered { recorded, rebuild, retries, plan, reads, has_held_still })
}

impl Premise {
    fn of(context: &Context, store: &Store) -> Result<Self> {
        Ok(Self { state: store.state(TABLE_STATE)?, checkpoint: store.state(&checkpoint_name(&context.config.name))? })
    }

    /// Checks under the lock that the mark and the ledger still stand, and takes up what other pipelines have done.
    async fn confirm(&self, context: &Context, store: &mut Store, gathered: &mut Gathered) -> Result<()> {
        let config = &context.config;
        let now = Premise::of(context, store)?;
        let overtaken = || Err(Error::new(ErrorKind::Conflict, "another run has loaded the table while this one read"));
        if now.checkpoint != self.checkpoint || now.state.rebuilt_in != self.state.rebuilt_in {
            return overtaken();
        }
        let schema = store.schema(&*config.sink, &config.shape, now.state.layout.as_ref()).await?;
        if context.is_rebuild() {
            return if now == *self { Ok(()) } else { overtaken() };
        }
        plan::check(config, &now.state, &schema)?;
        let recorded = &mut gathered.recorded;
        if now.state != self.state {
            let ledger = plan::Ledger::open(store, &config.name, config.settings_digest()).await?;
            if !recorded.ledger.catch_up(ledger) {
                return overtaken();
            }
        }
        recorded.state = now.state;
        recorded.schema = Arc::new(schema);
        Ok(())
    }
}

async fn write(context: Context, store: Store, gathered: Gathered, hints: &mut Hints) -> (Store, Result<Preview>) {
    let Gathered { recorded, mut rebuild, retries, mut plan, reads, has_held_still } = gathered;
    let mut table = OpenTable::new(context.clone(), store, recorded, hints.clone());
    let work = async {
        let mut report =
            Report { pipeline: context.config.name.clone(), load_id: table.recorded.load_id(), ..Report::default() };
        report.absorb(std::mem::take(&mut plan.report));
        if let Some(former) = &plan.former {
            table.recorded.checkpoint.conventions =
                table.store.state::<Checkpoint>(&checkpoint_name(former))?.conventions;
            table.recorded.checkpoint.rejects = None;
            rejects::inherit(&mut table, former).await?;
            report.notes.push(format!("pipeline {former:?} has read the same files, so they are not loaded again"));
        }
        let mut chosen = ingest::choose(&context, &mut table.store, &mut table.recorded, reads).await?;
        report.absorb(std::mem::take(&mut chosen.report));
        if let Some(rebuild) = &mut rebuild {
            rebuild.clear(&mut table).await?;
            chosen.extracts.iter_mut().for_each(|read| read.stored_pieces = 0);
        }
        table.recover().await?;
        load::load(&mut table, &plan, chosen, has_held_still, &mut report).await?;
        table.settle(retries.due_from, &mut report).await?;
        if let Some(rebuild) = rebuild.take() {
            rebuild.finish(&mut table, &mut report).await?;
        }
        table.close(&*plan.watermark, &mut report).await?;
        Ok(report)
    };
    let report = work.await;
    finish(table, report, hints)
}
