//! The `landfall` command: a thin shell over the `landfall` crate.

mod allocator;
mod arguments;
mod bar;
mod changes;
mod run;
mod serve;
#[cfg(feature = "cluster")]
mod spark;

use std::fmt::Display;
use std::io::{Write, stdout};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use landfall::{Error, ErrorKind, Failure, Project, Result};
use serde::Serialize;
use serde_json::json;

use self::arguments::{Arguments, Output, Verb};

/// The exit status when something was rejected, refused or overdue.
const UNCLEAN: u8 = 2;

/// Writes a line to standard output. A reader that has gone, as `head` does, is no failure.
fn say(text: impl Display) -> Result<()> {
    written(writeln!(stdout(), "{text}"))
}

fn written(result: std::io::Result<()>) -> Result<()> {
    match result {
        Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::storage("cannot write to standard output").caused_by(cause))
        }
        _ => Ok(()),
    }
}

fn to_json(data: impl Serialize) -> Result<String> {
    serde_json::to_string(&data).map_err(|cause| Error::internal("cannot write JSON").caused_by(cause))
}

fn status(is_clean: bool) -> ExitCode {
    ExitCode::from(if is_clean { 0 } else { UNCLEAN })
}

/// Shows what a rebuild or an undo would lose, and fails unless the user types yes.
fn confirm(what: &str, losses: &Error) -> Result<()> {
    let mut answer = String::new();
    eprintln!("{losses}\nType yes to {what} all the same:");
    _ = std::io::stdin().read_line(&mut answer);
    if ["yes", "y"].contains(&answer.trim().to_lowercase().as_str()) {
        return Ok(());
    }
    let message = format!("the {what} was not confirmed, and nothing was changed: {losses}");
    Err(Error::new(ErrorKind::Unconfirmed, message))
}

impl Output {
    fn show(self, text: impl Display, data: impl Serialize) -> Result<()> {
        if !self.json {
            return say(text);
        }
        say(to_json(data)?)
    }

    fn fail(self, error: &Error) -> ExitCode {
        if self.json {
            _ = say(json!({ "error": Failure::from(error) }));
        }
        ExitCode::FAILURE
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    // Wrong options must give JSON too, so this cannot wait for them to be parsed.
    let output = Output { json: std::env::args_os().any(|argument| argument == "--json") };
    let verb = match Arguments::try_parse() {
        Ok(arguments) => arguments.verb,
        // Left to itself, clap would exit with 2, which here means rejects.
        Err(usage) if usage.print().is_ok() && !usage.use_stderr() => return ExitCode::SUCCESS,
        Err(usage) => {
            let usage = usage.to_string();
            return output
                .fail(&Error::config(usage.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ")));
        }
    };
    execute(verb).await.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        output.fail(&error)
    })
}

async fn execute(verb: Verb) -> Result<ExitCode> {
    match verb {
        Verb::Run(arguments) => return run::run(&arguments).await,
        Verb::Inspect { path, output } => {
            let inspection = landfall::inspect(path).await?;
            output.show(&inspection, &inspection)?;
        }
        Verb::Log { picked, last, output } => {
            let loads = picked.project()?.log().await?;
            let loads = &loads[last.map_or(0, |last| loads.len().saturating_sub(last))..];
            let lines: Vec<_> = loads.iter().map(ToString::to_string).collect();
            output.show(
                if lines.is_empty() { "no runs yet".into() } else { lines.join("\n") },
                json!({ "loads": loads }),
            )?;
        }
        Verb::Diff { picked, load, output } => {
            changes::diff(&picked.project()?.single()?.build()?, load, output).await?
        }
        Verb::Undo { picked, load, preview, output } => {
            return changes::undo(&picked.project()?.single()?.build()?, load, preview, output).await;
        }
        Verb::Vacuum { picked, output } => {
            let vacuumed = picked.project()?.single()?.build()?.vacuum().await?;
            output.show(vacuumed, vacuumed)?;
        }
        Verb::Export { picked, file, output } => {
            let exported = landfall::export(&picked.project()?.single()?.build()?, &file).await?;
            let guarded = match exported.guarded {
                0 => String::new(),
                cells => {
                    format!("\n  cells that a spreadsheet would run as formulas now start with an apostrophe ({cells})")
                }
            };
            output.show(format!("{}: {} rows{guarded}", file.display(), exported.rows), exported)?;
        }
        Verb::Serve { picked, listen } => serve::serve(&picked.project()?, listen).await?,
        #[cfg(feature = "cluster")]
        Verb::SparkDriver => say(landfall::cluster::Spark::DRIVER.trim_end())?,
        #[cfg(feature = "cluster")]
        Verb::Work { folder, only } => spark::work(&folder, &only).await?,
        Verb::Schema { .. } => say(Project::SCHEMA.trim_end())?,
        Verb::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "landfall", &mut script);
            say(String::from_utf8_lossy(&script).trim_end())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
