//! What an extract says of the table.

use serde::{Deserialize, Serialize};

use crate::ExtractKind;
use crate::store::format::Shape;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Coverage {
    /// Some rows.
    Rows,
    /// Rows that were rejected before, as they were then.
    Replay,
    /// Some rows and deletes, of which a later one wins.
    Changes,
    /// All the rows at its time.
    Snapshot,
    /// All the rows, from a change feed that starts again.
    FullFeed,
    /// All the keys, and no rows.
    LiveKeys,
    /// Keys that have been deleted.
    DeletedKeys,
}

impl Coverage {
    pub(crate) fn of(kind: &ExtractKind, shape: &Shape) -> Self {
        match kind {
            ExtractKind::Keys => Coverage::LiveKeys,
            ExtractKind::Gone => Coverage::DeletedKeys,
            ExtractKind::Everything if shape.layout().is_keyed => Coverage::FullFeed,
            ExtractKind::Everything | ExtractKind::Changes => Coverage::Changes,
            _ if shape.snapshot.is_some() => Coverage::Snapshot,
            _ => Coverage::Rows,
        }
    }

    /// Whether a key that it lacks is gone.
    pub(crate) fn is_whole(self) -> bool {
        matches!(self, Coverage::Snapshot | Coverage::FullFeed | Coverage::LiveKeys)
    }

    pub(crate) fn is_feed(self) -> bool {
        matches!(self, Coverage::Changes | Coverage::FullFeed)
    }

    pub(crate) fn has_rows(self) -> bool {
        !matches!(self, Coverage::LiveKeys | Coverage::DeletedKeys)
    }
}
