//! `landfall diff` and `landfall undo`.

use std::io::{BufWriter, Write, stdout};
use std::process::ExitCode;

use landfall::adapter::futures::TryStreamExt;
use landfall::{Error, ErrorKind, Load, Losses, Pipeline, Result};

use crate::arguments::Output;
use crate::{confirm, status, to_json, written};

async fn last_change(pipeline: &Pipeline) -> Result<i64> {
    let has_changed = |Load { report, error, .. }: &&Load| error.is_none() && report.changed() > 0;
    let last = pipeline.log().await?.iter().rfind(has_changed).map(|load| load.report.load_id);
    last.ok_or_else(|| Error::config("no load has changed a row yet"))
}

/// The changes are printed as they come, since a load can have more than fit in memory.
pub(crate) async fn diff(pipeline: &Pipeline, load: Option<i64>, output: Output) -> Result<()> {
    let load = match load {
        Some(load) => load,
        None => last_change(pipeline).await?,
    };
    let (mut changes, mut out) = (pipeline.diff(load), BufWriter::new(stdout()));
    // Nothing is printed until the load is known to be in the journal.
    let mut next = changes.try_next().await?;
    match (output.json, &next) {
        (true, _) => written(write!(out, r#"{{"load_id":{load},"changes":["#))?,
        (false, None) => written(writeln!(out, "load {load} changed no row"))?,
        (false, Some(_)) => {}
    }
    while let Some(change) = next {
        next = changes.try_next().await?;
        written(match output.json {
            true => write!(out, "{}{}", to_json(change)?, if next.is_some() { "," } else { "" }),
            false => writeln!(out, "{change}"),
        })?;
    }
    written(write!(out, "{}", if output.json { "]}\n" } else { "" }).and_then(|()| out.flush()))
}

pub(crate) async fn undo(pipeline: &Pipeline, load: i64, preview: bool, output: Output) -> Result<ExitCode> {
    if preview {
        let proposal = pipeline.preview_undo(load).await?;
        return output.show(&proposal, &proposal).map(|()| status(proposal.report.is_clean()));
    }
    let report = match pipeline.undo(load, Losses::Refuse).await {
        Err(losses) if losses.kind() == ErrorKind::Unconfirmed => {
            confirm("undo", &losses)?;
            pipeline.undo(load, Losses::Accept).await?
        }
        undone => undone?,
    };
    output.show(&report, &report).map(|()| status(report.is_clean()))
}
