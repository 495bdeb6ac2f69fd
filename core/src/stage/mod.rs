//! Staging: from the cells that a source found to typed rows, with the bad ones set aside.

mod checks;
mod clean;
mod conventions;
mod derive;
pub(crate) mod digest;
mod fixed;
mod headers;
mod infer;
mod join;
mod plan;
mod profile;
pub(crate) mod reshape;
mod rule;
mod settings;
mod shapes;
mod survey;
mod target;
mod typing;

use std::fmt::Debug;

use polars::prelude::DataFrame;

pub(crate) use conventions::Conventions;
pub(crate) use fixed::FixedColumns;
pub(crate) use headers::Spellings;
pub(crate) use plan::ColumnPlan;
pub use plan::Plan;
pub use reshape::Reshaping;
pub use rule::{Case, ColumnRule, Lookup};
pub use settings::Staging;
pub use survey::Survey;
pub use target::Target;
pub(crate) use target::{Known, learn};

use crate::names::ROW;
use crate::{Batch, Code, Result, frames};

/// Renames, types, cleans and validates rows, and sets rejects aside. It does no I/O.
///
/// How a column is spelt can only be told from all of it, so an extract is first surveyed, then planned, and only
/// then staged. [`Staging`] is the standard stager. Another one can wrap it, or stand alone: it then needs only
/// [`Stager::settings`] and [`Stager::stage`], and the table gets the columns and types of the frames that it gives.
///
/// # Contract
/// - The results depend only on the arguments and [`Stager::settings`].
/// - Each row of a batch is in [`Staged::rows`], or has a fault, or is filtered out. None is given twice.
/// - An error refuses the whole extract.
pub trait Stager: Debug + Send + Sync {
    /// Text that changes when its results may. Files are then read again.
    fn settings(&self) -> String;

    /// Text that changes when this part of the key may get other values. A query's run then stops, as it would store
    /// each row again under a new key.
    fn key_settings(&self, _part: &str) -> String {
        String::new()
    }

    /// Checks the settings before any run.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// The headers that a column may have in the source. There are none if the stager makes it out of no column.
    fn headers_of(&self, column: &str) -> Vec<String> {
        vec![column.into()]
    }

    /// The staged columns whose values are looked up in another table. They are text until then.
    fn lookups(&self) -> Vec<(String, Lookup)> {
        Vec::new()
    }

    /// Adds, drops or changes a batch's rows and columns as it is read, before all else. It gets an extract's batches
    /// in order.
    fn reshape(&self, batch: Batch, _extract: &mut Reshaping) -> Result<Batch> {
        Ok(batch)
    }

    /// Whether a cluster may reshape and survey the [splits](crate::Request::split_bytes) of a file apart. It may if
    /// neither depends on earlier rows, and [`Survey::state`] is not used.
    fn takes_splits(&self) -> bool {
        false
    }

    /// Adds a batch to the survey of its extract, or of its sheet.
    fn survey(&self, _batch: &Batch, _survey: &mut Survey) {}

    /// Decides how to read the surveyed columns.
    fn plan(&self, survey: &Survey, _target: &Target) -> Result<Plan> {
        Ok(Plan::custom(survey))
    }

    /// Stages one of the surveyed batches.
    fn stage(&self, batch: &Batch, plan: &Plan) -> Result<Staged>;
}

/// A staged batch. Both frames have [`ROW`](crate::names::ROW), each row's index in the batch.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Staged {
    /// The rows to load.
    pub rows: DataFrame,
    /// The rows with faults, as far as they could be read. Their keys tell a snapshot what it did not observe.
    pub rejected: DataFrame,
    /// Why rows were rejected. A row that has a fault here is not loaded, even if it is still in `rows`.
    pub faults: Vec<Fault>,
    /// The indices of the rows that are delete markers, beside those that the source or `deleted_when` marks.
    pub deletes: Vec<u32>,
}

impl Staged {
    /// From a frame with one row for each of the batch's, in order.
    pub fn new(rows: DataFrame, faults: Vec<Fault>) -> Result<Self> {
        let numbers = frames::numbered(ROW, 0..rows.height() as u32);
        Ok(Self { rows: frames::with(rows, [numbers])?, faults, ..Self::default() })
    }
}

/// Why a row is rejected.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The row's index in its batch.
    pub row: u32,
    /// The staged column at fault.
    pub column: String,
    /// The kind of fault.
    pub code: Code,
    /// What was expected and what was found.
    pub reason: String,
}

impl Fault {
    /// A fault in one column of a row.
    pub fn new(row: u32, column: impl Into<String>, code: Code, reason: impl Into<String>) -> Self {
        Self { row, column: column.into(), code, reason: reason.into() }
    }
}
