//! The bookkeeping parts whose columns are fixed, and their rows as structs.

use chrono::{DateTime, Utc};
use polars::prelude::DataFrame;
use serde::{Deserialize, Serialize};

use crate::{ColumnBuilder, ColumnDef, Error, Part, Result, Table, Type, Value, Values, frames};

/// A row of a bookkeeping part.
pub(crate) trait Record: Sized + Send + Sync {
    fn table() -> Table;
    fn to_frame(records: &[Self]) -> Result<DataFrame>;
    fn from_frame(frame: &DataFrame) -> Result<Vec<Self>>;
}

/// A field of a record.
trait Cell: Sized {
    const TYPE: Type;
    fn value(&self) -> Value<'_>;
    fn read(value: Value<'_>) -> Option<Self>;
}

macro_rules! cell {
    ($rust:ty, $ty:ident, |$this:ident| $value:expr, |$stored:ident| $read:expr) => {
        impl Cell for $rust {
            const TYPE: Type = Type::$ty;

            fn value(&self) -> Value<'_> {
                let $this = self;
                Value::$ty($value)
            }

            fn read(value: Value<'_>) -> Option<Self> {
                if let Value::$ty($stored) = value { $read } else { None }
            }
        }
    };
}

cell!(String, Text, |text| text, |text| Some(text.into()));
cell!(Vec<u8>, Binary, |bytes| bytes, |bytes| Some(bytes.into()));
cell!(i64, Integer, |number| *number, |number| Some(number));
cell!(u64, Integer, |number| *number as i64, |number| number.try_into().ok());
cell!(bool, Boolean, |truth| *truth, |truth| Some(truth));
cell!(DateTime<Utc>, TimestampUtc, |time| time.timestamp_micros(), |micros| DateTime::from_timestamp_micros(micros));

impl<T: Cell> Cell for Option<T> {
    const TYPE: Type = T::TYPE;

    fn value(&self) -> Value<'_> {
        self.as_ref().map_or(Value::Null, T::value)
    }

    fn read(value: Value<'_>) -> Option<Self> {
        if value == Value::Null { Some(None) } else { T::read(value).map(Some) }
    }
}

/// Declares a struct and the part that stores it. The key is its first `$key` fields.
macro_rules! record {
    ($(#[$doc:meta])* $name:ident in $part:ident, key $key:literal { $($(#[$field_doc:meta])* $field:ident: $ty:ty,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        pub(crate) struct $name {
            $($(#[$field_doc])* pub $field: $ty,)*
        }

        impl Record for $name {
            fn table() -> Table {
                let columns = vec![$(ColumnDef::new(stringify!($field), <$ty>::TYPE)),*];
                keyed(Part::$part, columns, $key)
            }

            fn to_frame(records: &[Self]) -> Result<DataFrame> {
                let columns = vec![$(
                    ColumnBuilder::collect(stringify!($field), <$ty>::TYPE, records.iter().map(|record| record.$field.value()))
                ),*];
                Ok(DataFrame::new(records.len(), columns)?)
            }

            fn from_frame(frame: &DataFrame) -> Result<Vec<Self>> {
                if frame.height() == 0 {
                    return Ok(Vec::new());
                }
                $(let $field = Values::new(frames::column(frame, stringify!($field))?)?;)*
                let read = |index| Some(Self { $($field: Cell::read($field.get(index))?),* });
                let damaged = || Error::storage(format!("the bookkeeping part {:?} has a damaged row", Part::$part));
                (0..frame.height()).map(|index| read(index).ok_or_else(damaged)).collect()
            }
        }
    };
}

/// A table whose key is its first `key` columns.
pub(crate) fn keyed(part: Part, mut columns: Vec<ColumnDef>, key: usize) -> Table {
    columns[..key].iter_mut().for_each(|column| column.nullable = false);
    Table { part, key: columns[..key].iter().map(|column| column.name.clone()).collect(), columns }
}

record! {
    StateRow in State, key 1 {
        name: String,
        format: i64,
        /// JSON.
        value: String,
    }
}

record! {
    /// A run, whether it changed anything or not, or failed.
    LoadRow in Loads, key 1 {
        load_id: i64,
        pipeline: String,
        started_at: DateTime<Utc>,
        finished_at: DateTime<Utc>,
        rows_read: u64,
        inserted: u64,
        updated: u64,
        deleted: u64,
        unchanged: u64,
        stale: u64,
        duplicates: u64,
        filtered: u64,
        rejected: u64,
        ties: u64,
        removed: u64,
        files_loaded: u64,
        files_refused: u64,
        /// The report as JSON, less its rejects. For a run that failed, the [`Failure`](crate::Failure).
        report: String,
        /// Why it failed, if it did. Format 1 lacks this column.
        error: Option<String>,
    }
}

record! {
    /// A file in the ledger.
    FileRow in Files, key 2 {
        pipeline: String,
        /// Stays the same when the file is edited or renamed.
        id: String,
        path: String,
        etag: String,
        as_of: DateTime<Utc>,
        cells_digest: String,
        values_digest: String,
        /// A digest of the staging settings that it was loaded with.
        settings: String,
        /// The last load that read it. It is 0 until one has finished.
        load_id: i64,
        /// The first load that read these rows with these settings.
        first_load_id: i64,
        /// The folded names of its staged columns, as JSON.
        columns: String,
        rows_read: u64,
        rejected: u64,
        /// Whether its load is unfinished, as when the sink would not delete the keys that it lacks.
        retry: bool,
        /// Whether the last listing lacked it.
        gone: bool,
        /// Whether it was loaded before with other rows.
        overwritten: bool,
        /// A digest of its rows in any order. This and the columns after it are null in what format 1 stored.
        rows_digest: Option<String>,
        /// The same of their keys and versions.
        keys_digest: Option<String>,
        /// The `rows_digest`s that it had before, between spaces.
        earlier_digests: Option<String>,
        /// The folded names of its columns before any transform, as JSON.
        headers: Option<String>,
        /// The path that its rows have in the table, if it has moved since.
        loaded_as: Option<String>,
        /// The loads of it that were undone, between spaces.
        undone: Option<String>,
    }
}

record! {
    /// A piece of the prints of a file's rows.
    PrintRow in Prints, key 2 {
        /// The file's id in the ledger.
        source: String,
        piece: u64,
        load_id: i64,
        prints: Vec<u8>,
    }
}

record! {
    RejectRow in Rejects, key 2 {
        /// The file's id in the ledger. For queries, a digest of the pipeline's name.
        source: String,
        /// A digest of the sheet and line. For queries, of the key or else the content.
        place: String,
        pipeline: String,
        file: String,
        sheet: Option<String>,
        line: u64,
        cell: String,
        column: Option<String>,
        value: String,
        reason: String,
        /// The key as it is compared, if it could be read.
        key: Option<String>,
        /// The whole row as JSON.
        row: String,
        load_id: i64,
        /// The load in which that place loaded, or was gone.
        resolved_by: Option<i64>,
        /// This and the columns after it are null in what format 1 stored.
        code: Option<String>,
        /// The last load that rejected it.
        seen_in: Option<i64>,
        /// The row as a [`KeptRow`](super::rejects::KeptRow), if it can be tried again without its source.
        cells: Option<Vec<u8>>,
    }
}

record! {
    SnapshotRow in Snapshots, key 1 {
        as_of: DateTime<Utc>,
        file: String,
        /// The file's id in the ledger.
        source: String,
        /// Whether a key that it lacks was absent.
        trusted: bool,
        load_id: i64,
    }
}

record! {
    /// A snapshot of one scope.
    ScopeRow in Scopes, key 3 {
        /// Encoded as a key is.
        scope: String,
        load_id: i64,
        /// The file's id in the ledger.
        source: String,
        as_of: DateTime<Utc>,
        file: String,
        undone: bool,
    }
}

record! {
    /// An entry of the journal.
    ChangeRow in Changes, key 2 {
        load_id: i64,
        piece: u64,
        made_at: DateTime<Utc>,
        /// About the bytes of its rows in memory.
        size: u64,
        /// A [`Header`](crate::journal::Header) as JSON.
        header: String,
        rows: Option<Vec<u8>>,
    }
}
