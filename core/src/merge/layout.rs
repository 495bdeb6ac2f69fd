//! What the rest of a run knows of a table's mode.

use super::Mode;
use crate::names::{LOADED_AT, ROW_NO, VALID_FROM, VALID_TO};
use crate::{ColumnDef, Type};

/// How a table holds its rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Layout {
    /// Whether a row is known by its key. If not, it is known by its source and content, and never changes.
    pub is_keyed: bool,
    /// Whether a key has a row for each version, from [`VALID_FROM`] to [`VALID_TO`].
    pub keeps_history: bool,
}

impl Mode {
    pub(crate) fn layout(self) -> Layout {
        Layout { is_keyed: self != Mode::Append, keeps_history: self == Mode::History }
    }
}

impl Layout {
    /// Whether a key has one row, which a newer one replaces.
    pub(crate) fn keeps_latest(self) -> bool {
        self.is_keyed && !self.keeps_history
    }

    /// The columns that it adds to a table.
    pub(crate) fn columns(self, version: Type) -> Vec<ColumnDef> {
        let bound = |name| ColumnDef { inferred: true, ..ColumnDef::new(name, version) };
        match self {
            Layout { keeps_history: true, .. } => vec![bound(VALID_FROM), bound(VALID_TO)],
            Layout { is_keyed: true, .. } => Vec::new(),
            _ => vec![ColumnDef::new(ROW_NO, Type::Integer), ColumnDef::new(LOADED_AT, Type::TimestampUtc)],
        }
    }
}

/// Which columns of the stored rows a [`Merger`](super::Merger) is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fetch {
    /// The key, the version, the columns that the staged rows have, and the merger's own.
    Compared,
    /// All of them.
    Whole,
}
