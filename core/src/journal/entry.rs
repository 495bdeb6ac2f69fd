//! One entry of the journal. A change to this file is a change of the stored format.

use chrono::{DateTime, Utc};
use polars::prelude::{Column, DataFrame};
use serde::{Deserialize, Serialize};

use crate::names::{ABSENT, DELETED, KEY, VERSION};
use crate::store::records::{ChangeRow, SnapshotRow};
use crate::store::schema::Schema;
use crate::value::Cells;
use crate::{ColumnBuilder, Error, Part, Result, Type, Value, Values, frames};

use super::Op;

/// A hash of the values that a change wrote, which shows whether something else has changed them since.
pub(super) const HASH: &str = "_landfall_hash";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Kind {
    /// What takes a change back: the rows to delete, to insert again, or to update with their old values.
    Inverse {
        part: Part,
        op: Op,
        /// The columns that [`HASH`] covers.
        hashed: Vec<String>,
    },
    /// Staged rows, after the entries for their changes. Those that the table shows have only their key and lineage.
    Given { is_shown: bool, content: Vec<String>, basis: Basis },
    /// The keys whose rows the snapshot of this time rejected.
    Unobserved { time: DateTime<Utc> },
    /// The end of a snapshot. If it is trusted, it saw each key that has no entry of its own as the table then shows it.
    Snapshot { row: SnapshotRow, content: Vec<String>, follows_files: bool, replaced: Option<SnapshotRow> },
    /// A snapshot that lost to another of its time, and whose rows were not kept.
    Outranked { time: DateTime<Utc>, name: String },
    /// The end of an undo, with the snapshots that it took off the list.
    Undo { target: i64, removed: Vec<SnapshotRow> },
}

/// The rules of a merge that came from its extracts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Basis {
    pub feed: bool,
    pub in_order: bool,
    pub live: bool,
    pub snapshot: Option<SnapshotFacts>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct SnapshotFacts {
    pub time: DateTime<Utc>,
    pub trusted: bool,
    pub follows_files: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Header {
    #[serde(flatten)]
    pub kind: Kind,
    /// The load that gave its rows. That is an earlier one where the sink had refused them.
    pub given_in: i64,
}

/// An entry without its rows.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub load_id: i64,
    pub piece: u64,
    /// The bytes of its rows in memory.
    pub size: u64,
    pub header: Header,
}

fn damaged() -> Error {
    Error::storage("an entry of the journal is damaged")
}

impl Entry {
    pub(super) fn of(row: &ChangeRow) -> Result<Self> {
        let header = serde_json::from_str(&row.header).map_err(|cause| damaged().caused_by(cause))?;
        Ok(Self { load_id: row.load_id, piece: row.piece, size: row.size, header })
    }

    /// Whether its change only said where rows were last seen.
    pub(crate) fn is_touch(&self) -> bool {
        matches!(&self.header.kind, Kind::Inverse { op: Op::Update, hashed, .. } if hashed.is_empty())
    }

    /// Whether it takes back a change to this part.
    pub(crate) fn changes(&self, wanted: Part) -> bool {
        matches!(self.header.kind, Kind::Inverse { part, .. } if part == wanted)
    }
}

/// A frame as it is stored: its names, and then each column as cells, compressed.
pub(super) fn encode(rows: &DataFrame) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    rows.columns().iter().map(|column| Value::Text(column.name())).collect::<Cells>().write(&mut bytes);
    Values::of_frame(rows)?.iter().for_each(|values| Cells::of(values).write(&mut bytes));
    zstd::bulk::compress(&bytes, 1).map_err(|cause| Error::internal("cannot compress an entry").caused_by(cause))
}

/// Reads stored frames in the types that the table has now.
pub(super) struct Decoder(hashbrown::HashMap<String, Type>);

impl Decoder {
    pub(super) fn new(schema: &Schema) -> Self {
        let own = [
            (KEY, Type::Text),
            (VERSION, schema.version_type()),
            (DELETED, Type::Boolean),
            (ABSENT, Type::Boolean),
            (HASH, Type::Integer),
        ];
        let stored = [schema.by_key(Part::Sightings), schema.table()].into_iter().flat_map(|table| table.columns);
        let own = own.map(|(name, ty)| (name.to_string(), ty));
        Self(own.into_iter().chain(stored.map(|def| (def.name, def.ty))).collect())
    }

    /// A column that the table no longer has is left out.
    pub(super) fn decode(&self, stored: &[u8], wanted: impl Fn(&str) -> bool) -> Result<DataFrame> {
        let bytes = zstd::decode_all(stored).map_err(|cause| damaged().caused_by(cause))?;
        let mut bytes = &bytes[..];
        let mut columns: Vec<Column> = Vec::new();
        for name in Cells::read(&mut bytes).ok_or_else(damaged)?.map(|name| name.to_string()) {
            let mut cells = Cells::read(&mut bytes).ok_or_else(damaged)?;
            let Some(&ty) = self.0.get(&name).filter(|_| wanted(&name)) else { continue };
            let mut builder = ColumnBuilder::new(ty, columns.first().map_or(0, Column::len));
            if !cells.all(|value| builder.push(value)) {
                return Err(Error::storage(format!("the journal has values that column {name:?} no longer takes")));
            }
            columns.push(builder.finish(&name));
        }
        frames::of_columns(columns).map_err(|_| damaged())
    }
}
