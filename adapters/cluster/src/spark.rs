//! Tasks on Apache Spark, through a Python driver that answers a line of JSON with another.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use async_trait::async_trait;
use landfall_core::cluster::Executor;
use landfall_core::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, Lines};
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::worker::{Launch, PREFIX, TASK, THREADS, program};

/// Runs each task on a Spark executor, which is sent this program's executable. Clones share one session.
///
/// ```no_run
/// # async fn load(orders: landfall_core::Pipeline) -> landfall_core::Result<()> {
/// landfall_cluster::serve_if_worker(&[&orders]).await?;
/// orders.run_on(&landfall_cluster::Spark::at("spark://master:7077")).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Spark {
    /// `None` if a notebook has started this process.
    master: Option<String>,
    launch: Launch,
    files: BTreeMap<String, PathBuf>,
    driver: Arc<Mutex<Option<Driver>>>,
}

struct Driver {
    requests: Box<dyn AsyncWrite + Send + Unpin>,
    replies: Lines<BufReader<Box<dyn AsyncRead + Send + Unpin>>>,
    asked: u64,
}

impl std::fmt::Debug for Driver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}

#[derive(Serialize)]
struct Request<'a> {
    number: u64,
    program: PathBuf,
    #[serde(flatten)]
    launch: &'a Launch,
    files: &'a BTreeMap<String, PathBuf>,
    task_variable: &'a str,
    thread_variables: &'a [&'a str],
    tasks: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    number: u64,
    slots: usize,
    receipts: Vec<String>,
    error: Option<String>,
}

impl Spark {
    /// The Python source of the driver. In a notebook, its `run(spark, command)` runs a program on that session.
    pub const DRIVER: &str = include_str!("driver.py");

    /// Starts a session on this master when there is first a task, and ends it when the last clone is dropped.
    ///
    /// It needs `pyspark` and `pyarrow` in the Python that `PYSPARK_PYTHON` names, or else in `python3`.
    pub fn at(master: impl Into<String>) -> Self {
        Self { master: Some(master.into()), ..Self::of_notebook() }
    }

    /// The session of the notebook that has started this program through the [driver](Self::DRIVER).
    pub fn of_notebook() -> Self {
        Self { master: None, launch: Launch::new(), files: BTreeMap::new(), driver: Arc::default() }
    }

    /// The workers' arguments. The default is those of this process.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.launch.arguments = arguments.into_iter().map(Into::into).collect();
        self
    }

    /// Adds a variable to the environment that the workers get from their executors. It travels in each Spark task, so
    /// give secrets to the executors instead.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.launch.variables.insert(name.into(), value.into());
        self
    }

    /// Sends a file to the executors, as the executable is. A worker finds its path in this variable.
    pub fn file(mut self, variable: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        self.files.insert(variable.into(), path.into());
        self
    }

    fn start(&self) -> Result<Driver> {
        let Some(master) = &self.master else {
            return Ok(Driver::new(Box::new(tokio::io::stdin()), Box::new(tokio::io::stdout())));
        };
        let python = std::env::var_os("PYSPARK_PYTHON").unwrap_or("python3".into());
        let mut command = Command::new(&python);
        // It ends its session when its input ends.
        let child = command.args(["-c", Self::DRIVER, master]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let child =
            child.map_err(|cause| Error::config(format!("cannot start {}", python.display())).caused_by(cause))?;
        let (replies, requests) =
            child.stdout.zip(child.stdin).ok_or_else(|| Error::internal("the driver has no pipes"))?;
        Ok(Driver::new(Box::new(replies), Box::new(requests)))
    }

    async fn ask(&self, tasks: Vec<String>) -> Result<Reply> {
        let (program, mut slot) = (program()?, self.driver.lock().await);
        let driver = match &mut *slot {
            Some(driver) => driver,
            none => none.insert(self.start()?),
        };
        driver.asked += 1;
        let launch = &self.launch;
        let request = Request {
            number: driver.asked,
            program,
            launch,
            files: &self.files,
            task_variable: TASK,
            thread_variables: &THREADS,
            tasks,
        };
        match driver.exchange(&request).await {
            Ok(Reply { error: Some(error), .. }) => Err(Error::storage(format!("Spark could not run a task: {error}"))),
            Ok(reply) => Ok(reply),
            Err(cause) => {
                *slot = None;
                Err(Error::storage("the Spark driver has stopped; its own messages say why").caused_by(cause))
            }
        }
    }
}

impl Driver {
    fn new(replies: Box<dyn AsyncRead + Send + Unpin>, requests: Box<dyn AsyncWrite + Send + Unpin>) -> Self {
        Self { requests, replies: BufReader::new(replies).lines(), asked: 0 }
    }

    async fn exchange(&mut self, request: &Request<'_>) -> std::io::Result<Reply> {
        self.requests.write_all(format!("\n{PREFIX}{}\n", serde_json::to_string(request)?).as_bytes()).await?;
        self.requests.flush().await?;
        while let Some(line) = self.replies.next_line().await? {
            let reply: Option<Reply> = line.strip_prefix(PREFIX).map(serde_json::from_str).transpose()?;
            // A run that was dropped leaves its reply unread.
            if let Some(reply) = reply.filter(|reply| reply.number == request.number) {
                return Ok(reply);
            }
        }
        Err(std::io::ErrorKind::UnexpectedEof.into())
    }
}

#[async_trait]
impl Executor for Spark {
    /// The session's default parallelism, which is its cores unless `spark.default.parallelism` is set.
    async fn slots(&self) -> Result<usize> {
        Ok(self.ask(Vec::new()).await?.slots)
    }

    async fn run(&self, tasks: Vec<String>) -> Result<Vec<String>> {
        Ok(self.ask(tasks).await?.receipts)
    }
}
