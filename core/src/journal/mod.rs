//! The journal: what each load changed and was given, as far as the table no longer shows it.
//!
//! A load leaves a sequence of entries (`entry`), which `record` makes and `books` stores and prunes. An `excerpt` reads
//! them by range of keys. From the table as it is, `rewind` goes back through them, which is all that `diff` needs. To
//! undo a load, `replay` then merges the other loads' rows again.

mod books;
mod diff;
mod entry;
mod excerpt;
mod record;
mod replay;
mod rewind;

pub(crate) use self::books::JournalWriter;
pub(crate) use self::diff::{Listed, between};
pub use self::diff::{Op, RowChange};
pub(crate) use self::entry::{Entry, Header, Kind, SnapshotFacts};
pub(crate) use self::excerpt::{Excerpt, Range, Wanted, key_columns, with_position};
pub(crate) use self::record::{Piece, Recorder};
pub(crate) use self::replay::{Replay, Undone, rewind_point};
pub(crate) use self::rewind::{KEPT_BY_KEY, Rewind, reconcile};
