//! Tasks in processes of this machine.

use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use backon::{ConstantBuilder, Retryable};
use futures::{StreamExt, TryStreamExt, stream};
use landfall_core::cluster::Executor;
use landfall_core::{Error, Result};
use tokio::process::Command;

use crate::worker::{Launch, PREFIX, TASK, THREADS, program};

/// As many as Spark makes by default.
const ATTEMPTS: usize = 4;

/// Runs each task in a new process of this program. It stands in for a cluster in tests and examples.
///
/// ```no_run
/// # async fn load(orders: landfall_core::Pipeline) -> landfall_core::Result<()> {
/// landfall_cluster::serve_if_worker(&[&orders]).await?;
/// orders.run_on(&landfall_cluster::Processes::new(4)).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Processes {
    count: usize,
    launch: Launch,
}

impl Processes {
    /// Up to so many at once, each with one thread for its rows.
    pub fn new(count: usize) -> Self {
        Self { count: count.max(1), launch: Launch::new() }
    }

    /// The workers' arguments. The default is those of this process.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.launch.arguments = arguments.into_iter().map(Into::into).collect();
        self
    }

    /// Adds a variable to the workers' environment.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.launch.variables.insert(name.into(), value.into());
        self
    }

    async fn attempt(&self, task: &str) -> Result<String> {
        let mut command = Command::new(program()?);
        command.args(&self.launch.arguments).envs(THREADS.map(|name| (name, "1"))).envs(&self.launch.variables);
        let output = command.env(TASK, task).stdin(Stdio::null()).kill_on_drop(true).output().await;
        let output = output.map_err(|cause| Error::storage("cannot start a worker").caused_by(cause))?;
        let [said, complaint] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let receipt = said.lines().rev().find_map(|line| line.strip_prefix(PREFIX)).map(String::from);
        let reason = || match complaint.trim() {
            "" if output.status.success() => "it never called `serve_if_worker`",
            complaint => complaint,
        };
        receipt.ok_or_else(|| Error::storage(format!("a worker gave no receipt ({}): {}", output.status, reason())))
    }

    async fn receipt(&self, task: String) -> Result<String> {
        let at_once = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(ATTEMPTS - 1);
        (|| self.attempt(&task)).retry(at_once).sleep(tokio::time::sleep).await
    }
}

#[async_trait]
impl Executor for Processes {
    async fn slots(&self) -> Result<usize> {
        Ok(self.count)
    }

    async fn run(&self, tasks: Vec<String>) -> Result<Vec<String>> {
        let receipts: Vec<_> = tasks.into_iter().map(|task| self.receipt(task)).collect();
        stream::iter(receipts).buffered(self.count).try_collect().await
    }
}
