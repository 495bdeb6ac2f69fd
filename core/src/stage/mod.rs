//! Staging: from the cells that a source found to typed rows, with the bad ones set aside.

mod derive;
pub(crate) mod digest;
mod headers;
mod plan;
mod settings;
mod survey;
mod typing;

use std::fmt::Debug;

use polars::prelude::DataFrame;

pub use plan::Plan;
pub use settings::{ColumnRule, Staging};
pub use survey::Survey;

use crate::value::Inferred;
use crate::{Batch, Result, names};

/// Renames, types, cleans and validates rows, and sets rejects aside. It does no I/O.
///
/// How a column is spelt can only be told from all of it, so an extract is first surveyed, then planned, and only
/// then staged. [`Staging`] is the standard stager; another one wraps it and adds its own rules.
///
/// # Contract
/// - The results depend only on the arguments and [`Stager::settings`].
/// - Each row of a batch is in [`Staged::rows`], or has a fault, or is filtered out. None is given twice.
/// - An error refuses the whole extract.
pub trait Stager: Debug + Send + Sync {
    /// Text that changes when its results may. Files with rejects are then read again.
    fn settings(&self) -> String;

    /// Checks the settings before any run.
    fn check(&self) -> Result<()>;

    /// The headers that a column may have in the source.
    fn headers_of(&self, column: &str) -> Vec<String>;

    /// Adds a batch to the survey of its extract, or of its sheet.
    fn survey(&self, batch: &Batch, survey: &mut Survey);

    /// Decides how to read the surveyed columns.
    fn plan(&self, survey: &Survey, target: &Target) -> Result<Plan>;

    /// Stages one of the surveyed batches.
    fn stage(&self, batch: &Batch, plan: &Plan) -> Result<Staged>;
}

/// What a [`Stager`] is told about the merge and the table.
#[derive(Debug, Clone, Default)]
pub struct Target {
    pub(crate) key: Vec<String>,
    pub(crate) latest_by: Option<String>,
    pub(crate) deleted_when: Option<String>,
    pub(crate) from_files: bool,
    /// Whether the extract is only a scan of keys, which need not have the required columns.
    pub(crate) keys_only: bool,
    /// The table's columns, by folded name.
    pub(crate) columns: hashbrown::HashMap<String, Known>,
    /// The types that a transform has been given so far. The table holds what it made of them.
    pub(crate) before_transform: hashbrown::HashMap<String, Known>,
}

/// The type that a column already has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Known {
    pub inferred: Inferred,
    pub binding: bool,
}

impl Target {
    pub(crate) fn is_key(&self, name: &str) -> bool {
        self.key.iter().any(|part| names::same(part, name))
    }

    pub(crate) fn is_version(&self, name: &str) -> bool {
        self.latest_by.as_ref().is_some_and(|column| names::same(column, name))
    }

    pub(crate) fn is_marker(&self, name: &str) -> bool {
        self.deleted_when.as_ref().is_some_and(|column| names::same(column, name))
    }
}

/// A staged batch. Both frames have [`ROW`](names::ROW), each row's index in the batch.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Staged {
    /// The rows to load.
    pub rows: DataFrame,
    /// The rows with faults, as far as they could be read. Their keys tell a snapshot what it did not observe.
    pub rejected: DataFrame,
    /// Why rows were rejected. A row that has a fault here is not loaded, even if it is still in `rows`.
    pub faults: Vec<Fault>,
}

/// Why a row is rejected.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    /// The row's index in its batch.
    pub row: u32,
    /// The staged column at fault.
    pub column: String,
    /// What was expected and what was found.
    pub reason: String,
}
