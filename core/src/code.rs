//! What went wrong and where, as data that a program can match.

use serde::{Deserialize, Serialize};

/// The cause of a reject, a refusal or an error. In JSON and in the bookkeeping it is in snake case.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// A value does not fit its column's type.
    InvalidValue,
    /// A cell that must be filled is empty.
    MissingValue,
    /// A key is empty, or cannot be stored.
    InvalidKey,
    /// A line cannot be split into the header's columns.
    MalformedRow,
    /// The source tells two rows apart, and the pipeline's key does not.
    KeyCollision,
    /// The sink would not take a row, or would not delete one. Later runs try again.
    SinkRefused,
    /// A value is below its column's `min`.
    BelowMin,
    /// A value is above its column's `max`.
    AboveMax,
    /// A value is not in its column's `one_of`.
    NotListed,
    /// A value does not match its column's `pattern` or `extract`.
    NoMatch,
    /// A column's `lookup` finds no row, or several that differ. Later runs try again.
    NotFound,
    /// A stager's own rule rejected a row.
    FailedCheck,
    /// A file cannot be read, or has no table.
    Unreadable,
    /// Several sheets of a workbook could hold the table.
    SeveralSheets,
    /// A file's first row holds values, not names.
    NoHeader,
    /// A header or a column's values can be read in more than one way.
    Ambiguous,
    /// An extract lacks a column that the pipeline needs.
    MissingColumn,
    /// The table cannot take a column of the extract.
    UnfitColumn,
    /// A file's columns are not those of the pipeline.
    Stray,
    /// A file has the rows of another.
    Copy,
    /// A file has been edited, and its changes cannot be placed in time.
    UnplacedEdit,
    /// A snapshot would delete too much.
    Brake,
    /// More of an extract's rows are rejected than `max_reject_share` allows.
    TooManyRejects,
    /// Something else has emptied the table.
    Emptied,
    /// A transform returned an error, or panicked.
    TransformFailed,
    /// The settings do not go with what is stored.
    SettingsChanged,
    /// A file holds nothing new.
    AlreadyLoaded,
    /// A file is not an extract.
    LeftOut,
    /// Any other cause, and all that release 0.1.0 stored.
    #[default]
    #[serde(other)]
    Other,
}

impl Code {
    pub(crate) fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }

    pub(crate) fn named(name: Option<&str>) -> Self {
        serde_json::from_value(name.into()).unwrap_or_default()
    }
}

/// Where an error is, as far as that is known.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Location {
    /// The file's path within its folder, or the query's name.
    pub file: Option<String>,
    /// The sheet, in a workbook.
    pub sheet: Option<String>,
    /// The line, or the sheet's own row number.
    pub line: Option<u64>,
    /// The column's header.
    pub column: Option<String>,
}
