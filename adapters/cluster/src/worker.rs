//! The process that does one task. It finds that in its environment, and prints its receipt.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use landfall_core::cluster::serve;
use landfall_core::{Error, Pipeline, Result};
use serde::Serialize;

/// The variables that say how many threads work on rows.
pub(crate) const THREADS: [&str; 2] = ["RAYON_NUM_THREADS", "POLARS_MAX_THREADS"];
/// The variable that has the task.
pub(crate) const TASK: &str = "LANDFALL_TASK";
/// The start of each line that is meant for another process. A program may print others.
pub(crate) const PREFIX: &str = "@landfall ";

/// If this process was started for a task, does that and exits. Otherwise it returns at once.
///
/// Call it as soon as the pipelines are built, and before anything that only the coordinator is to do. After an error,
/// exit with a failure, so that the task is tried again.
pub async fn serve_if_worker(pipelines: &[&Pipeline]) -> Result<()> {
    let Ok(task) = std::env::var(TASK) else { return Ok(()) };
    let (receipt, mut out) = (serve(pipelines, &task).await?, std::io::stdout());
    let written = writeln!(out, "\n{PREFIX}{receipt}").and_then(|()| out.flush());
    written.map_err(|cause| Error::storage("cannot hand in the task's receipt").caused_by(cause))?;
    std::process::exit(0)
}

/// How a worker is started, beside its task.
#[derive(Clone, Serialize)]
pub(crate) struct Launch {
    pub arguments: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

impl std::fmt::Debug for Launch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // Either may hold a secret.
        f.debug_struct("Launch").finish_non_exhaustive()
    }
}

impl Launch {
    /// As this process was.
    pub(crate) fn new() -> Self {
        let arguments = std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
        Self { arguments: arguments.collect(), variables: BTreeMap::new() }
    }
}

pub(crate) fn program() -> Result<PathBuf> {
    // A worker that ran the load itself would start workers without end.
    if std::env::var_os(TASK).is_some() {
        return Err(Error::config("this process is a worker; call `serve_if_worker` before `run_on`"));
    }
    std::env::current_exe().map_err(|cause| Error::config("cannot find the program's own executable").caused_by(cause))
}
