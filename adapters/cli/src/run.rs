//! `landfall run`.

use std::process::ExitCode;

use indicatif::ProgressBar;
use landfall::{Action, Error, ErrorKind, Losses, Project, ProjectReport, Result};
use serde_json::json;

use crate::arguments::Run;
use crate::{bar, confirm, status};

pub(crate) async fn run(arguments: &Run) -> Result<ExitCode> {
    let (project, output) = (arguments.picked.project()?, arguments.output);
    if arguments.rebuild || arguments.rejects.is_some() {
        project.single()?;
    }
    if arguments
        .rejects
        .as_ref()
        .is_some_and(|path| !path.extension().is_some_and(|end| end.eq_ignore_ascii_case("xlsx")))
    {
        return Err(Error::config("`--rejects` writes a workbook, so its name ends in .xlsx"));
    }
    if !arguments.explain.is_empty() {
        let pipeline = project.single()?.build()?;
        let key: Vec<_> = match &arguments.explain[..] {
            [whole] => whole.splitn(pipeline.key().len().max(1), ',').collect(),
            parts => parts.iter().map(String::as_str).collect(),
        };
        let explanation = pipeline.explain(&key).await?;
        return output.show(&explanation, &explanation).map(|()| ExitCode::SUCCESS);
    }
    if arguments.preview {
        return preview(&project, arguments).await;
    }
    let bar = bar::new();
    let loaded = load(&project, arguments, &bar).await;
    bar.finish_and_clear();
    let mut loaded = loaded?;
    let code = if loaded.has_failed() { ExitCode::FAILURE } else { status(loaded.is_clean()) };
    let plain = loaded.runs.pop_if(|_| project.is_plain()).map(|(_, run)| run).transpose()?;
    if let Some(path) = &arguments.rejects {
        let workbook = landfall::rejects_workbook(&project.single()?.build()?.rejects().await?)?;
        let unwritable = |cause| {
            Error::storage(format!("the run is done, but {} cannot be written", path.display())).caused_by(cause)
        };
        std::fs::write(path, workbook).map_err(unwritable)?;
    }
    match plain {
        Some(report) => output.show(&report, &report)?,
        None => output.show(&loaded, &loaded)?,
    }
    Ok(code)
}

async fn preview(project: &Project, arguments: &Run) -> Result<ExitCode> {
    let (bar, mut previews) = (bar::new(), Vec::new());
    for pipeline in project.pipelines(bar::showing(&bar))? {
        let preview = if arguments.rebuild { pipeline.preview_rebuild().await } else { pipeline.preview().await };
        previews.push(preview.inspect_err(|_| bar.finish_and_clear())?);
    }
    bar.finish_and_clear();
    let text = previews.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n\n");
    match &previews[..] {
        [] => return Err(Error::config("a replica has no preview")),
        [preview] if project.is_plain() => arguments.output.show(text, preview)?,
        _ => arguments.output.show(text, json!({ "pipelines": previews }))?,
    }
    Ok(status(previews.iter().all(|preview| preview.report.is_clean())))
}

async fn load(project: &Project, arguments: &Run, bar: &ProgressBar) -> Result<ProjectReport> {
    #[cfg(feature = "cluster")]
    if let Some(master) = &arguments.spark {
        return crate::spark::run(project, &arguments.picked, master).await;
    }
    let action = match () {
        _ if arguments.rebuild => Action::Rebuild(Losses::Refuse),
        _ if arguments.resync => Action::Resync,
        _ if arguments.retry_rejects => Action::RetryRejects,
        _ => Action::Load,
    };
    let loaded = project.run(action, bar::showing(bar)).await?;
    let mut errors = loaded.runs.iter().filter_map(|(_, run)| run.as_ref().err());
    let Some(losses) = errors.find(|error| error.kind() == ErrorKind::Unconfirmed) else { return Ok(loaded) };
    bar.suspend(|| confirm("rebuild", losses))?;
    project.run(Action::Rebuild(Losses::Accept), bar::showing(bar)).await
}
