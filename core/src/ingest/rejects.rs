//! The rows of a batch that staging has rejected, as they are stored.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_128;

use super::prepare::Preparer;
use super::read::ReadExtract;
use crate::batch::{Line, Malformed};
use crate::names::{self, cell_address};
use crate::spill::PooledFrame;
use crate::stage::digest::{self, hex};
use crate::store::records::{Record, RejectRow};
use crate::store::rejects::{KeptRow, place, row_json, storable};
use crate::{Batch, Code, Fault, Plan, Result, Value};

/// A reject takes many times the room of its row, so only this many are made at a time.
const CHUNK: usize = 4096;

/// Why a row was rejected, and its key if that could be read.
pub(crate) struct Cause {
    pub fault: Fault,
    pub key: Option<String>,
}

/// What stands for the key of a row that has none: its source and its content.
pub(crate) fn content_key(source: &str, content: u128) -> String {
    hex(digest::chain(xxh3_128(source.as_bytes()), content))
}

/// The rejects of a batch, in order of line.
pub(crate) fn of_batch(
    preparer: &Preparer,
    batch: &Batch,
    plan: &Plan,
    read: &ReadExtract,
    causes: &BTreeMap<u32, Cause>,
    digests: &[u128],
) -> Result<Vec<PooledFrame>> {
    let first_position = batch.fields.first().map_or(0, |field| field.position);
    let at = |line, identity: &dyn Fn() -> String| RejectRow {
        source: read.source.clone(),
        place: match read.origin.etag() {
            Some(_) => place(batch.sheet.as_deref(), line),
            None => digest::of_texts([identity().as_str()]),
        },
        pipeline: preparer.config.name.clone(),
        file: read.origin.name.clone(),
        sheet: batch.sheet.clone(),
        line: Line(line).shown(),
        cell: cell_address(first_position, Line(line).shown()),
        load_id: preparer.load_id,
        seen_in: Some(preparer.load_id),
        ..RejectRow::default()
    };
    // A query cannot be asked for a row again, so its cells are kept, and after them whether it is a delete.
    let encode = (read.origin.etag().is_none() && !causes.is_empty()).then(|| {
        let columns = batch.fields.iter().map(|field| (field.name.clone(), field.ty)).collect();
        KeptRow { columns, as_of: read.origin.as_of, is_feed: read.coverage.is_feed() }.encoder()
    });
    let (mut columns, mut next_row): (Vec<_>, _) = (batch.columns.iter().map(|cells| cells.iter()).collect(), 0);
    // What `drop` or `select` leaves out may be private.
    let is_kept: Vec<_> =
        (0..batch.fields.len()).map(|field| plan.columns.iter().any(|column| column.field == field)).collect();
    let leaves_some_out =
        batch.fields.iter().zip(&is_kept).any(|(field, is_kept)| !is_kept && !names::trim(&field.name).is_empty());
    let faulty = causes.iter().map(|(&row, Cause { fault, key })| {
        let cells: Vec<_> =
            columns.iter_mut().map(|cells| cells.nth((row - next_row) as usize).unwrap_or(Value::Null)).collect();
        next_row = row + 1;
        let line = batch.lines[row as usize];
        let field =
            plan.columns.iter().find(|column| names::same(&column.name, &fault.column)).map(|column| column.field);
        let keyed = key.clone().filter(|_| preparer.config.shape.layout().is_keyed);
        let position = field.map_or(first_position, |field| batch.fields[field].position);
        // The two columns that `unpivot` makes share a position, which no other has.
        let is_unpivoted =
            batch.fields.iter().filter(|field| field.position == position).count() == 2 && position != first_position;
        RejectRow {
            cell: cell_address(Line(line).position().filter(|_| is_unpivoted).unwrap_or(position), Line(line).shown()),
            column: Some(storable(&fault.column)),
            value: field.map(|field| storable(&cells[field].to_string())).unwrap_or_default(),
            reason: storable(&fault.reason),
            code: Some(fault.code.name()),
            key: key.clone(),
            cells: encode.as_ref().map(|encode| {
                encode(&mut cells.iter().copied().chain([batch.deletes.binary_search(&row).is_ok().into()]))
            }),
            row: row_json(
                batch
                    .fields
                    .iter()
                    .map(|field| field.name.as_str())
                    .zip(cells)
                    .zip(&is_kept)
                    .filter_map(|(cell, is_kept)| is_kept.then_some(cell)),
            ),
            ..at(line, &|| keyed.clone().unwrap_or_else(|| content_key(&read.source, digests[row as usize])))
        }
    });
    // In a line that cannot be split, there is no telling which text is theirs.
    let text = |row: &Malformed| if leaves_some_out { String::new() } else { row.text.clone() };
    let malformed = batch.malformed.iter().map(|row| RejectRow {
        value: storable(&text(row)),
        reason: storable(&row.reason),
        code: Some(Code::MalformedRow.name()),
        row: serde_json::Value::from(text(row)).to_string(),
        ..at(row.line, &|| row.text.clone())
    });
    let (mut faulty, mut malformed) = (faulty.peekable(), malformed.peekable());
    let mut rejects = std::iter::from_fn(|| {
        let next_faulty = faulty.peek().map_or(u64::MAX, |reject| reject.line);
        malformed.next_if(|reject| reject.line < next_faulty).or_else(|| faulty.next())
    });
    let chunks =
        std::iter::from_fn(|| Some(rejects.by_ref().take(CHUNK).collect::<Vec<_>>()).filter(|some| !some.is_empty()));
    chunks.map(|rejects| PooledFrame::new(RejectRow::to_frame(&rejects)?, &preparer.pool)).collect()
}
