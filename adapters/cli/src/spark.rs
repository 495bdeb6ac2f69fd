//! `landfall run --spark`, and the workers that it starts.

use std::path::Path;

use landfall::cluster::{Spark, serve_if_worker};
use landfall::{Error, Project, ProjectReport, Result};

use crate::arguments::Picked;

/// The variable in which a worker gets the path of its copy of the spec.
const SPEC: &str = "LANDFALL_SPEC";
/// The master that stands for the session of a notebook.
const NOTEBOOK: &str = "notebook";

pub(crate) async fn run(project: &Project, picked: &Picked, master: &str) -> Result<ProjectReport> {
    let unreadable = |cause| Error::config("cannot read the spec").caused_by(cause);
    let path = std::path::absolute(&picked.spec).map_err(unreadable)?;
    let folder = path.parent().unwrap_or(&path).to_string_lossy();
    let spark = if master == NOTEBOOK { Spark::of_notebook() } else { Spark::at(master) };
    let arguments = ["work", "--", &folder].into_iter().chain(project.names());
    project.run_on(&spark.args(arguments).file(SPEC, &path)).await
}

pub(crate) async fn work(folder: &Path, only: &[String]) -> Result<()> {
    let not_a_task = || Error::config("`work` is only for the tasks of `run --spark`");
    let project = Project::from_path(std::env::var_os(SPEC).ok_or_else(not_a_task)?)?.relative_to(folder).only(only)?;
    crate::allocator::suit(&project);
    let pipelines = project.pipelines(|_, _| {})?;
    serve_if_worker(&Vec::from_iter(&pipelines)).await?;
    Err(not_a_task())
}
