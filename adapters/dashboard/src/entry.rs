//! One line of the page, which the charts count too.

use landfall_core::chrono::{DateTime, Utc};

/// A load or an import.
pub(crate) struct Entry {
    pub time: DateTime<Utc>,
    pub subject: String,
    pub state: String,
    /// `good`, `bad`, `warn` or `quiet`.
    pub tone: &'static str,
    pub summary: String,
    pub rows: u64,
    pub errors: u64,
    pub notes: Vec<String>,
    /// The place, the value and the reason.
    pub problems: Vec<[String; 3]>,
    /// The row, the column, and its value before and after.
    pub changes: Vec<[String; 4]>,
}

/// A number with its digits in threes.
pub(crate) fn grouped(number: impl ToString) -> String {
    let digits = number.to_string();
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}
