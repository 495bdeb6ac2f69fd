//! The two ends of a run on a cluster.

use std::sync::Arc;

use super::Pipeline;
use super::compare::Compare;
use super::scopes::{FindAppended, NameScopes, RemoveAppended};
use super::shuffle::Shuffle;
use super::write::Merge;
use crate::cluster::Executor;
use crate::commit::rejects::StoreRejects;
use crate::commit::{SavePrints, Settle};
use crate::config::Config;
use crate::ingest::{ComparePrints, Digest, Profile, Typing};
use crate::round::{EachShard, Round, Ticket};
use crate::spill::not_shared;
use crate::store::{Chores, Widen};
use crate::{Error, Report, Result};

impl Pipeline {
    /// [Runs](Pipeline::run) with the work on rows shared among other processes, and gives the same table and report.
    ///
    /// The source is a folder and the sink a Delta table, and every process must reach both. This one only plans, and
    /// makes the one commit. Whatever fails or is killed, the table is as it was or wholly loaded.
    pub async fn run_on(&self, executor: &(impl Executor + Clone + 'static)) -> Result<Report> {
        let store = self.0.sink.shared_store().ok_or_else(not_shared)?;
        if !self.0.source.reads_files() {
            return Err(Error::config("a cluster loads files, and the source is a query"));
        }
        let ran = self.on(Arc::new(executor.clone())).run().await;
        if let Err(error) = store.clean().await {
            tracing::warn!(%error, "temporary files are left for the next run on a cluster, or for a vacuum");
        }
        ran
    }

    /// The same pipeline, whose loads an executor runs.
    pub(crate) fn on(&self, executor: Arc<dyn Executor>) -> Self {
        Self(Config { executor: Some(executor), ..Config::clone(&self.0) }.into())
    }
}

/// Does a task that an [`Executor`] was given for one of these pipelines, and gives its receipt.
///
/// An error is one that another attempt or another worker may not have. Any other is in the receipt.
pub async fn serve(pipelines: &[&Pipeline], task: &str) -> Result<String> {
    let unknown = || Error::config("the task is not one of this build of the program");
    let ticket: Ticket = serde_json::from_str(task).map_err(|cause| unknown().caused_by(cause))?;
    let pipeline = pipelines.iter().find(|pipeline| pipeline.name() == ticket.pipeline);
    let pipeline =
        pipeline.ok_or_else(|| Error::config(format!("the worker has no pipeline {:?}", ticket.pipeline)))?;
    macro_rules! serve_one_of {
        ($($round:ty),+) => {
            $(if ticket.round == <$round>::NAME {
                return Box::pin(ticket.serve::<$round>(pipeline.0.clone())).await;
            })+
        };
    }
    serve_one_of!(Profile, EachShard<Digest>, ComparePrints, EachShard<Typing>, EachShard<NameScopes>, FindAppended);
    serve_one_of!(Shuffle, Compare, Widen, StoreRejects, RemoveAppended, Merge, SavePrints, Settle, Chores);
    Err(unknown())
}
