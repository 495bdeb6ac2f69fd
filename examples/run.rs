//! Runs the pipeline in a spec.
//!
//! ```text
//! cargo run --example run -- pipeline.toml [--json] [--preview] [--rebuild] [--resync] [--explain KEY] [--rejects FILE]
//! ```
//!
//! The exit status is 0 for a clean run, 2 if anything was rejected or refused, and 1 if the run failed.

use std::error::Error;
use std::io::{Write, stdin, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use landfall::{ErrorKind, Losses, Pipeline, Progress, Report, Spec};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the Landfall pipeline in a spec.
#[derive(Parser)]
struct Arguments {
    /// The spec, in TOML.
    spec: PathBuf,
    /// Print the result as one JSON object.
    #[arg(long)]
    json: bool,
    /// Work out the report, but write nothing.
    #[arg(long)]
    preview: bool,
    /// Replace the table by what the source holds now. Asks first if anything would be lost.
    #[arg(long)]
    rebuild: bool,
    /// Read every row of the source again, as after it was restored from a backup.
    #[arg(long, conflicts_with_all = ["preview", "rebuild", "explain"])]
    resync: bool,
    /// Say where a key's row came from. Give a composite key as "PO4,56", or repeat the option for each part.
    #[arg(long, value_name = "KEY", conflicts_with_all = ["preview", "rebuild", "rejects"], allow_hyphen_values = true)]
    explain: Vec<String>,
    /// After the run, write the unresolved rejects to this xlsx file.
    #[arg(long, value_name = "FILE", conflicts_with = "preview")]
    rejects: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> ExitCode {
    // Left to itself, clap would exit with 2, which here means rejects.
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(usage) => return ExitCode::from(u8::from(usage.print().is_err() || usage.use_stderr())),
    };
    run(&arguments).await.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

async fn run(arguments: &Arguments) -> Result<ExitCode, Box<dyn Error>> {
    // The bar goes to standard error, and only if that is a terminal.
    let bar =
        ProgressBar::new(0).with_style(ProgressStyle::with_template("{msg:14} {wide_bar} {human_pos}/{human_len}")?);
    let pipeline = Spec::from_path(&arguments.spec)?.builder()?.on_progress(show_on(bar.clone())).build()?;
    let print = |text: String, json: String| writeln!(stdout(), "{}", if arguments.json { json } else { text });

    if !arguments.explain.is_empty() {
        let key: Vec<_> = match &arguments.explain[..] {
            [whole] => whole.splitn(pipeline.key().len().max(1), ',').collect(),
            parts => parts.iter().map(String::as_str).collect(),
        };
        let explanation = pipeline.explain(&key).await?;
        print(explanation.to_string(), serde_json::to_string(&explanation)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let report = load(&pipeline, arguments, &bar).await;
    bar.finish_and_clear();
    let report = report?;
    print(report.to_string(), serde_json::to_string(&report)?)?;
    if let Some(path) = &arguments.rejects {
        std::fs::write(path, landfall::rejects_workbook(&pipeline.rejects().await?)?)?;
    }
    Ok(ExitCode::from(if report.is_clean() { 0 } else { 2 }))
}

async fn load(pipeline: &Pipeline, arguments: &Arguments, bar: &ProgressBar) -> Result<Report, Box<dyn Error>> {
    Ok(match (arguments.rebuild, arguments.preview) {
        _ if arguments.resync => pipeline.resync().await?,
        (false, false) => pipeline.run().await?,
        (false, true) => pipeline.preview().await?.report,
        (true, true) => pipeline.preview_rebuild().await?.report,
        (true, false) => match pipeline.rebuild(Losses::Refuse).await {
            Err(losses) if losses.kind() == ErrorKind::Unconfirmed => {
                let mut answer = String::new();
                bar.suspend(|| {
                    eprintln!("{losses}\nType yes to rebuild all the same:");
                    stdin().read_line(&mut answer)
                })?;
                if !["yes", "y"].contains(&answer.trim().to_lowercase().as_str()) {
                    return Err("the rebuild was not confirmed, and nothing was changed".into());
                }
                pipeline.rebuild(Losses::Accept).await?
            }
            done => done?,
        },
    })
}

fn show_on(bar: ProgressBar) -> impl Fn(Progress) + Send + Sync {
    move |progress| {
        let (doing, done, total) = match progress {
            Progress::Reading { done, total } => ("reading", done, total),
            Progress::Merging { done, total } => ("merging rows", done, total),
            _ => return,
        };
        bar.set_message(doing);
        bar.set_length(total);
        bar.set_position(done);
    }
}
