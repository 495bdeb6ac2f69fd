//! The verbs and their options.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueHint};
use landfall::{Project, Result};

/// Turns extracts that come late, twice and out of order into correct tables.
#[derive(Parser)]
#[command(
    name = "landfall",
    version,
    after_help = "\
Examples:
  landfall inspect exports > exports.toml   Propose a spec for a folder
  landfall run exports.toml --preview       See what it would load
  landfall run exports.toml                 Load what is new
  landfall export exports.toml table.xlsx   Write the table to a workbook

Exit status:
  0  All went well.
  2  Something was rejected, refused or overdue. The rest was loaded.
  1  It failed, or the options were wrong."
)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub verb: Verb,
}

#[derive(Subcommand)]
pub(crate) enum Verb {
    /// Propose a spec for a file or folder, with what was found as comments
    #[command(after_help = "Examples:\n  landfall inspect stock.xlsx\n  landfall inspect exports > exports.toml")]
    Inspect {
        /// A file or a folder
        #[arg(value_hint = ValueHint::AnyPath)]
        path: PathBuf,
        #[command(flatten)]
        output: Output,
    },
    /// Load what is new, in each pipeline of a spec
    #[command(after_help = "\
Examples:
  landfall run loads.toml
  landfall run loads.toml --only orders --preview
  landfall run contacts.toml --rejects to-mend.xlsx
  landfall run lake.toml --spark spark://master:7077
  landfall run orders.toml --explain PO4,56")]
    Run(Run),
    /// List the runs, with those that failed
    #[command(
        after_help = "Examples:\n  landfall log loads.toml\n  landfall log loads.toml --only orders --last 5 --json"
    )]
    Log {
        #[command(flatten)]
        picked: Picked,
        /// List only so many of the latest
        #[arg(long, value_name = "COUNT")]
        last: Option<usize>,
        #[command(flatten)]
        output: Output,
    },
    /// Show the rows that a load changed, before and after
    #[command(
        after_help = "Examples:\n  landfall diff prices.toml\n  landfall diff loads.toml --only orders 12 --json"
    )]
    Diff {
        #[command(flatten)]
        picked: Picked,
        /// The load's number, as `log` lists it. The default is the last load that changed a row
        #[arg(value_parser = load_number)]
        load: Option<i64>,
        #[command(flatten)]
        output: Output,
    },
    /// Take a load back, and keep all the others. Asks first if anything would be lost
    #[command(after_help = "Examples:\n  landfall undo prices.toml 12 --preview\n  landfall undo prices.toml 12")]
    Undo {
        #[command(flatten)]
        picked: Picked,
        /// The load's number, as `log` lists it
        #[arg(value_parser = load_number)]
        load: i64,
        /// Show the rows that would change, but write nothing
        #[arg(long)]
        preview: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Delete the files of a Delta table that are past its retention, which is 7 days unless the table sets another
    #[command(after_help = "Examples:\n  landfall vacuum lake.toml\n  landfall vacuum loads.toml --only orders")]
    Vacuum {
        #[command(flatten)]
        picked: Picked,
        #[command(flatten)]
        output: Output,
    },
    /// Write a table's current rows as xlsx, CSV or Parquet
    #[command(
        after_help = "Examples:\n  landfall export contacts.toml contacts.xlsx\n  landfall export loads.toml --only orders orders.parquet"
    )]
    Export {
        #[command(flatten)]
        picked: Picked,
        /// The file to write, which ends in .xlsx, .csv or .parquet
        #[arg(value_hint = ValueHint::FilePath)]
        file: PathBuf,
        #[command(flatten)]
        output: Output,
    },
    /// Run the pipelines on their schedules, with a dashboard and /health
    #[command(after_help = "\
If LANDFALL_SECRET is set, the dashboard asks for it as a password. Beyond loopback it must be set.

Examples:
  landfall serve loads.toml
  LANDFALL_SECRET=... landfall serve loads.toml --listen 0.0.0.0:8080")]
    Serve {
        #[command(flatten)]
        picked: Picked,
        /// The address of the dashboard
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
        listen: SocketAddr,
    },
    /// Print the Python with which a notebook lends its Spark session to `run --spark notebook`
    #[cfg(feature = "cluster")]
    #[command(after_help = "Example:\n  landfall spark-driver > landfall_spark.py")]
    SparkDriver,
    /// Do one task of `run --spark`
    #[cfg(feature = "cluster")]
    #[command(hide = true)]
    Work { folder: PathBuf, only: Vec<String> },
    /// Print the JSON Schema of specs, for an editor
    #[command(after_help = "Example:\n  landfall schema > spec.schema.json")]
    Schema {
        #[command(flatten)]
        output: Output,
    },
    /// Print a script that completes the command in a shell
    #[command(after_help = "Example:\n  source <(landfall completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// `log` writes a `#` before it.
fn load_number(text: &str) -> Result<i64, std::num::ParseIntError> {
    text.trim_start_matches('#').parse()
}

#[derive(Args)]
pub(crate) struct Run {
    #[command(flatten)]
    pub picked: Picked,
    /// Show the report, the columns and some rows, but write nothing
    #[arg(long)]
    pub preview: bool,
    /// Replace the table by what the source holds now. Asks first if anything would be lost
    #[arg(long)]
    pub rebuild: bool,
    /// Read every row of the source again, as after it was restored from a backup
    #[arg(long, conflicts_with_all = ["preview", "rebuild", "explain"])]
    pub resync: bool,
    /// Try all the open rejects again now
    #[arg(long, conflicts_with_all = ["preview", "rebuild", "explain", "resync"])]
    pub retry_rejects: bool,
    /// Say where a key's row came from. Give a composite key as "PO4,56", or repeat the option for each part
    #[arg(long, value_name = "KEY", conflicts_with_all = ["preview", "rebuild", "rejects"], allow_hyphen_values = true)]
    pub explain: Vec<String>,
    /// Share the load among the executors of this Spark master, or with "notebook" of the session that has started it
    #[cfg(feature = "cluster")]
    #[arg(long, value_name = "MASTER", conflicts_with_all = ["preview", "rebuild", "explain", "resync", "retry_rejects"])]
    pub spark: Option<String>,
    /// After the run, write the unresolved rejects to this xlsx file
    #[arg(long, value_name = "FILE", conflicts_with = "preview", value_hint = ValueHint::FilePath)]
    pub rejects: Option<PathBuf>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub(crate) struct Picked {
    /// The spec, in TOML
    #[arg(value_hint = ValueHint::FilePath)]
    pub spec: PathBuf,
    /// Take only this pipeline of the spec. It can be given more than once
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
}

impl Picked {
    pub(crate) fn project(&self) -> Result<Project> {
        Project::from_path(&self.spec)?.only(&self.only).inspect(crate::allocator::suit)
    }
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Output {
    /// Print the result, or the error, as one JSON object
    #[arg(long)]
    pub json: bool,
}
