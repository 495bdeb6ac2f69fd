//! What a run needs to be shared among processes: an [`Executor`] for its tasks, and a sink that they all reach.
//!
//! A run is a sequence of rounds. On one machine each round is one task, which runs in place. On a cluster the
//! coordinator deals the same work out to several tasks, which [`serve`] does in other processes. Rows go from one
//! round to the next through the sink's [`SharedStore`], and each task writes to its own fork of the transaction.

use std::fmt::Debug;
use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use crate::pipeline::serve;
use crate::{Result, Transaction};

/// Runs the tasks of [`Pipeline::run_on`](crate::Pipeline::run_on) in other processes.
///
/// # Contract
/// - Each task goes to [`serve`], in a process of the same executable that has built the same pipeline.
/// - A task may be run any number of times, also at once, and may be killed at any point.
/// - Tasks and receipts are single lines of a few hundred bytes. They hold no rows and no secrets.
#[async_trait]
pub trait Executor: Debug + Send + Sync {
    /// How many tasks a round is divided into, at most.
    async fn slots(&self) -> Result<usize>;

    /// One receipt for each task, in order. It fails if some task has given none, however often it was tried.
    async fn run(&self, tasks: Vec<String>) -> Result<Vec<String>>;
}

/// A task's place in its round.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    /// Its number, from 0.
    pub index: usize,
    /// How many tasks the round has.
    pub count: usize,
}

impl Share {
    /// Whether it has the item at this index, when items are dealt out in turn.
    pub fn has(self, item: usize) -> bool {
        item % self.count == self.index
    }
}

/// The store of a [`Sink`](crate::Sink) that all the processes of a run reach.
#[async_trait]
pub trait SharedStore: Send + Sync {
    /// Stores a temporary object of a run, as [`Forkable::distribute`] has named it. No name is used twice.
    async fn put(&self, run: &str, name: &str, bytes: Bytes) -> Result<()>;

    /// Part of such an object. One that has been cleaned up gives [`ErrorKind::Conflict`](crate::ErrorKind::Conflict).
    async fn get(&self, run: &str, name: &str, range: Range<u64>) -> Result<Bytes>;

    /// Goes on with a transaction from its [fork](Forkable::fork). The result is only [detached](Forkable::detach).
    async fn resume(&self, fork: &str, share: Share) -> Result<Box<dyn Transaction>>;

    /// Deletes all that runs have left which have committed or no longer can.
    async fn clean(&self) -> Result<()>;
}

/// A [`Transaction`] that tasks can go on with, each in a fork of its own.
///
/// # Contract
/// - The forks of a round change different rows. They may create the same part, or alter it alike.
/// - What a fork writes has no effect unless its receipt is joined, and never takes the place of what another wrote.
/// - After the forks have widened a column, the transaction itself is asked to do so too.
#[async_trait]
pub trait Forkable: Send {
    /// Says that it will be forked, and gives a name for its run. From then on it leaves work on rows to its chores.
    fn distribute(&mut self) -> String;

    /// All that it takes to [resume](SharedStore::resume) it as it is now.
    async fn fork(&mut self) -> Result<String>;

    /// Makes a fork see only its share of the rows, so that the forks of a round together see each row once.
    fn keep_share(&mut self);

    /// Makes a fork's changes durable, and gives its receipt.
    async fn detach(&mut self) -> Result<String>;

    /// Takes in the changes of a fork. Those of a round come in order, and it is only used again after the last.
    async fn join(&mut self, receipt: &str, share: Share) -> Result<()>;

    /// How many pieces of work on rows its commit would have to do, such as files to write again.
    fn chores(&self) -> usize;

    /// Does a fork's share of them.
    async fn do_chores(&mut self) -> Result<()>;
}
