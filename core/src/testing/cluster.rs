//! The [`model`] and the [`policies`](super::policies), with each load shared among the tasks of an executor.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::policies::Trial;
use super::{Rig, model};
use crate::cluster::Executor;
use crate::{Batch, MemorySource, Origin, Pipeline, Request, Result, Sink, Source};

/// The most rows in a file.
const ROWS: u32 = 24;
/// So little that every round has as many tasks as the executor takes.
const MEMORY: usize = 512;

/// How a worker builds the pipeline.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
enum Recipe {
    Model { seed: u64 },
    Policies { seed: u64, is_first: bool },
}

/// Writes the recipe and the folder to a file before each round, for the workers.
#[derive(Debug)]
struct Publishing {
    executor: Arc<dyn Executor>,
    recipe: Recipe,
    source: MemorySource,
    file: PathBuf,
}

#[async_trait]
impl Executor for Publishing {
    async fn slots(&self) -> Result<usize> {
        self.executor.slots().await
    }

    async fn run(&self, tasks: Vec<String>) -> Result<Vec<String>> {
        let mut files = Vec::new();
        for extract in self.source.read(&Request::default()).await?.extracts {
            files.push((extract.origin, extract.batches.try_collect::<Vec<_>>().await?));
        }
        std::fs::write(&self.file, serde_json::to_vec(&(self.recipe, files)).unwrap()).unwrap();
        self.executor.run(tasks).await
    }
}

/// Plays the trial for a seed, and panics if the table differs from the model's. 22 seeds in a row cover all kinds.
///
/// The executor's workers get their pipeline from [`pipeline`], with the same `file` and a sink on the same table.
pub async fn check(seed: u64, sink: Arc<dyn Sink>, executor: Arc<dyn Executor>, file: &Path) {
    let shared = |rig: Rig, recipe| {
        let (executor, source) = (executor.clone(), rig.source.clone());
        Rig { pipeline: rig.pipeline.on(Arc::new(Publishing { executor, recipe, source, file: file.into() })), ..rig }
    };
    let (is_model, seed) = (seed.is_multiple_of(2), seed / 2);
    if is_model {
        let scenario = model::Scenario::random(seed, ROWS);
        let played = scenario.play_on(shared(scenario.rig(sink, MEMORY), Recipe::Model { seed })).await;
        played.unwrap_or_else(|difference| panic!("{difference}"));
    } else {
        let (trial, source) = (Trial::random(seed), MemorySource::files());
        let rig = |is_first| {
            shared(trial.rig(source.clone(), sink.clone(), MEMORY, is_first), Recipe::Policies { seed, is_first })
        };
        trial.check_on(rig(true), rig(false)).await;
    }
}

/// The pipeline that a worker of [`check`] serves.
pub fn pipeline(file: &Path, sink: Arc<dyn Sink>) -> Pipeline {
    let (recipe, files): (_, Vec<(Origin, Vec<Batch>)>) =
        serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let rig = match recipe {
        Recipe::Model { seed } => model::Scenario::random(seed, ROWS).rig(sink, MEMORY),
        Recipe::Policies { seed, is_first } => Trial::random(seed).rig(MemorySource::files(), sink, MEMORY, is_first),
    };
    files.into_iter().for_each(|(origin, batches)| rig.source.put_extract(origin, batches));
    rig.pipeline
}
