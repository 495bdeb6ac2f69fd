//! The work of a run on its rows, as rounds of tasks.
//!
//! A stage describes its work as a [`Round`], deals its input out, and joins the outputs. On one machine there is one
//! task, which runs in place on all the threads. With an executor, `remote` sends each to another process.

mod remote;
mod small;

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::remote::Ticket;
pub(crate) use self::small::SmallFrame;
use crate::cluster::{Executor, Share};
use crate::config::Context;
use crate::error::SentError;
use crate::{ErrorKind, Result};

/// What can go from one process to another.
pub(crate) trait Message: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Message for T {}

/// What the tasks of a round have in common, and what each does.
#[async_trait]
pub(crate) trait Round: Message {
    /// It names the round to the executor's processes, and in their logs.
    const NAME: &str;
    type Site: Site;
    type Input: Message;
    type Output: Message;

    async fn task(
        self: Arc<Self>,
        context: &Context,
        site: &mut Self::Site,
        input: Self::Input,
    ) -> Result<Self::Output>;
}

/// What a task works on beside its input. In another process it has a fork, whose receipt is then joined.
#[async_trait]
pub(crate) trait Site: Sized + Send {
    type Fork: Message;
    type Receipt: Message;

    async fn fork(&mut self) -> Result<Self::Fork>;
    async fn resume(context: &Context, fork: Self::Fork, share: Share) -> Result<Self>;
    async fn detach(self) -> Result<Self::Receipt>;
    async fn join(&mut self, receipt: Self::Receipt, share: Share) -> Result<()>;
}

#[async_trait]
impl Site for () {
    type Fork = ();
    type Receipt = ();

    async fn fork(&mut self) -> Result<()> {
        Ok(())
    }

    async fn resume(_: &Context, (): (), _: Share) -> Result<()> {
        Ok(())
    }

    async fn detach(self) -> Result<()> {
        Ok(())
    }

    async fn join(&mut self, (): (), _: Share) -> Result<()> {
        Ok(())
    }
}

/// Work on one shard of an extract, whose error refuses only that extract.
#[async_trait]
pub(crate) trait ShardWork: Message {
    const NAME: &str;
    type Job: Message;
    type Done: Message;

    /// About the bytes of a job's rows.
    fn weight(job: &Self::Job) -> usize;

    async fn work(self: Arc<Self>, context: &Context, job: Self::Job) -> Result<Self::Done>;
}

/// The round in which each task does some such work.
#[derive(Serialize, Deserialize)]
pub(crate) struct EachShard<W>(Arc<W>);

#[async_trait]
impl<W: ShardWork> Round for EachShard<W> {
    const NAME: &str = W::NAME;
    type Site = ();
    type Input = Vec<W::Job>;
    type Output = Vec<Result<W::Done, SentError>>;

    async fn task(self: Arc<Self>, context: &Context, (): &mut (), jobs: Vec<W::Job>) -> Result<Self::Output> {
        let work = async |job| match self.0.clone().work(context, job).await {
            Err(error) if error.kind() == ErrorKind::Storage => Err(error),
            done => Ok(done.map_err(SentError)),
        };
        let work: Vec<_> = jobs.into_iter().map(work).collect();
        stream::iter(work).buffered(2 * context.workers().threads()).try_collect().await
    }
}

/// Items in order, in at most so many lists of about the same weight. None is empty.
pub(crate) fn deal<T>(items: Vec<T>, lists: usize, weight: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    let weight = |item: &T| weight(item) as u128 + 1;
    let total: u128 = items.iter().map(weight).sum();
    let (mut dealt, mut before): (Vec<Vec<T>>, _) = ((0..lists).map(|_| Vec::new()).collect(), 0);
    for item in items {
        let middle = before + weight(&item) / 2;
        before += weight(&item);
        dealt[(middle * lists as u128 / total) as usize].push(item);
    }
    dealt.retain(|list| !list.is_empty());
    dealt
}

impl Context {
    pub(crate) fn executor(&self) -> Option<&dyn Executor> {
        self.config.executor.as_deref().filter(|_| self.pool.exchange.is_some())
    }

    /// Among how many tasks so many pieces of work are shared.
    pub(crate) async fn tasks_for(&self, pieces: usize) -> Result<usize> {
        match self.executor() {
            Some(executor) if pieces > 1 => Ok(executor.slots().await?.clamp(1, pieces)),
            _ => Ok(1),
        }
    }

    /// The same for so many bytes of rows.
    pub(crate) async fn tasks_for_bytes(&self, bytes: usize) -> Result<usize> {
        self.tasks_for(bytes.div_ceil(self.config.partition_bytes())).await
    }

    /// Shares items with rows among tasks.
    pub(crate) async fn deal<T>(&self, items: Vec<T>, bytes: impl Fn(&T) -> usize) -> Result<Vec<Vec<T>>> {
        let tasks = self.tasks_for_bytes(items.iter().map(&bytes).sum()).await?;
        Ok(deal(items, tasks, bytes))
    }

    /// Runs a task for each input, and gives their outputs in order.
    pub(crate) async fn run<R: Round>(
        &self,
        round: R,
        site: &mut R::Site,
        inputs: Vec<R::Input>,
    ) -> Result<Vec<R::Output>> {
        if let Some(executor) = self.executor().filter(|_| !inputs.is_empty()) {
            return remote::run(self, executor, round, site, inputs).await;
        }
        let (round, mut outputs) = (Arc::new(round), Vec::new());
        for input in inputs {
            outputs.push(round.clone().task(self, site, input).await?);
        }
        Ok(outputs)
    }

    /// The same for tasks that each take some of the items. Their outputs are lists too.
    pub(crate) async fn run_over<R: Round<Input = Vec<T>, Output = Vec<O>>, T, O>(
        &self,
        round: R,
        site: &mut R::Site,
        items: Vec<T>,
        bytes: impl Fn(&T) -> usize,
    ) -> Result<Vec<O>> {
        let inputs = self.deal(items, bytes).await?;
        Ok(self.run(round, site, inputs).await?.into_iter().flatten().collect())
    }

    /// Does each job, and gives what came of them in order.
    pub(crate) async fn each<W: ShardWork>(&self, work: W, jobs: Vec<W::Job>) -> Result<Vec<Result<W::Done>>> {
        let done = self.run_over(EachShard(work.into()), &mut (), jobs, W::weight).await?;
        Ok(done.into_iter().map(|done| done.map_err(|SentError(error)| error)).collect())
    }
}
