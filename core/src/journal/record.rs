//! Makes the entries for one merge.

use std::sync::Arc;

use polars::prelude::{Column, DataFrame};
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::entry::{Basis, HASH, encode};
use super::{Header, Kind, Op, SnapshotFacts};
use crate::frames::{self, NO_ROW};
use crate::ingest::hash;
use crate::ingest::prints::mix;
use crate::merge::{Rows, find, find_in};
use crate::names::{ABSENT, DELETED, KEY, LINEAGE, LOAD_ID, ROW_NO, VALID_TO, VERSION, is_reserved};
use crate::spill::size_of;
use crate::store::schema::Schema;
use crate::{Change, Merged, Part, Result, Rules, Stored, Table, Values};

/// The most bytes of rows in one entry.
const PIECE: usize = 2 << 20;

/// An entry that has no number yet.
#[derive(Debug)]
pub(crate) struct Piece {
    pub header: Header,
    pub size: u64,
    pub rows: Option<Vec<u8>>,
}

/// Makes entries for rows that were given in one load.
#[derive(Debug, Clone)]
pub(crate) struct Recorder {
    pub schema: Arc<Schema>,
    pub given_in: i64,
}

/// A hash of some columns of each row. It stays the same when they widen.
pub(super) fn hashes(rows: &DataFrame, names: &[String]) -> Result<Column> {
    let (mut sums, mut cells) = (vec![0_u64; rows.height()], Vec::new());
    for column in frames::select_present(rows, names)?.columns() {
        let seed = xxh3_64(column.name().as_bytes());
        hash::of_column(&Values::new(column)?, false, &mut cells);
        sums.iter_mut().zip(&cells).for_each(|(sum, cell)| *sum = sum.wrapping_add(mix(seed ^ cell.spelt)));
    }
    Ok(Column::new(HASH.into(), sums.into_iter().map(|sum| i64::from(sum as u32)).collect::<Vec<_>>()))
}

impl Recorder {
    /// An entry with no rows.
    pub(crate) fn note(&self, kind: Kind) -> Piece {
        Piece { header: Header { kind, given_in: self.given_in }, size: 0, rows: None }
    }

    pub(crate) fn pieces(&self, frames: Vec<(Kind, DataFrame)>) -> Result<Vec<Piece>> {
        let split = |(kind, rows): (Kind, DataFrame)| {
            let step = rows.height().div_ceil(size_of(&rows).div_ceil(PIECE).max(1)).max(1);
            let size = (size_of(&rows) * step / rows.height().max(1)).max(1) as u64;
            (0..rows.height()).step_by(step).map(move |start| (kind.clone(), rows.slice(start as i64, step), size))
        };
        let piece = |(kind, rows, size)| Ok(Piece { size, rows: Some(encode(&rows)?), ..self.note(kind) });
        frames.into_iter().flat_map(split).collect::<Vec<_>>().into_par_iter().with_max_len(1).map(piece).collect()
    }

    /// The inverse of each change, which is in its table's types. `before` has the rows that they change.
    pub(crate) fn inverses(&self, changes: &[(Part, Change)], before: &Stored) -> Result<Vec<(Kind, DataFrame)>> {
        let inverse = |(part, change): &(Part, Change)| {
            let table = self.schema.part(*part);
            let is_data = |name: &String| (!is_reserved(name) || name == VALID_TO) && !table.key.contains(name);
            let mut hashed = frames::names_of(change.rows());
            hashed.retain(|name| is_data(name) && table.find(name).is_some() && !self.schema.is_stamped(name));
            hashed.retain(|name| !self.schema.is_precondition(name));
            let (op, rows) = match self.schema.shape.layout().is_keyed {
                true => keyed_inverse(change, before.part(*part), &table, &hashed)?,
                false => self.appended_inverse(change, &table)?,
            };
            hashed.retain(|_| rows.schema().contains(HASH));
            Ok((Kind::Inverse { part: *part, op, hashed }, rows))
        };
        changes.par_iter().filter(|(part, _)| *part != Part::Appended).map(inverse).collect()
    }

    /// An appended row is found by its numbers. Someone else's table lacks them, so there it is kept whole.
    fn appended_inverse(&self, change: &Change, table: &Table) -> Result<(Op, DataFrame)> {
        let op = if matches!(change, Change::Insert(_)) { Op::Delete } else { Op::Insert };
        let mut rows = change.rows().clone();
        let names = match (self.schema.own, op) {
            (true, Op::Delete) => table.key.clone(),
            (true, _) => table.names(),
            (false, _) => [table.names(), vec![KEY.into()]].concat(),
        };
        if table.key.is_empty() && rows.schema().contains(LOAD_ID) && rows.schema().contains(ROW_NO) {
            rows = super::with_position(rows)?;
        }
        Ok((op, frames::select_present(&rows, names)?))
    }

    /// Rows that would have been appended, had their scope no newer extract.
    pub(crate) fn unwritten(&self, rows: &DataFrame) -> Result<(Kind, DataFrame)> {
        let kind = Kind::Given { is_shown: false, content: Vec::new(), basis: Basis::default() };
        Ok((kind, frames::select_present(rows, self.schema.table().names())?))
    }

    /// The deduped rows of a merge. With `is_exact`, the table shows those that the merge says it does.
    pub(crate) fn given(
        &self,
        rows: &DataFrame,
        merged: &Merged,
        rules: &Rules,
        is_exact: bool,
    ) -> Result<Vec<(Kind, DataFrame)>> {
        let deleted = frames::flags(rows, DELETED)?;
        let mut is_hidden: Vec<_> = deleted.iter().map(|is_marker| is_marker || !is_exact).collect();
        merged.hidden.iter().for_each(|row| is_hidden[*row as usize] = true);
        let snapshot = rules.snapshots.as_ref().map(|snapshots| SnapshotFacts {
            time: snapshots.time,
            trusted: snapshots.trusted,
            follows_files: snapshots.follows_files,
        });
        let basis = Basis { feed: rules.feed, in_order: rules.in_order, live: rules.live, snapshot };
        let kind = |is_shown| Kind::Given {
            is_shown,
            content: [&rules.content[..], &rules.ignored].concat(),
            basis: basis.clone(),
        };
        let slim = || [KEY, VERSION].into_iter().chain(LINEAGE).map(String::from);
        let data = frames::names_of(rows).into_iter().filter(|name| !is_reserved(name));
        let whole = frames::select_present(rows, data.chain(slim()).chain([DELETED, ABSENT].map(String::from)))?;
        let mut given = vec![(kind(false), frames::filter_by(&whole, |row| is_hidden[row])?)];
        if snapshot.is_none_or(|snapshot| !snapshot.trusted) {
            let shown = frames::filter_by(&frames::select_present(rows, slim())?, |row| !is_hidden[row])?;
            given.push((kind(true), shown));
        }
        Ok(given)
    }
}

fn keyed_inverse(change: &Change, before: &DataFrame, table: &Table, hashed: &[String]) -> Result<(Op, DataFrame)> {
    let rows = change.rows();
    let address = || table.key.iter().cloned().chain((!table.key.iter().any(|name| name == KEY)).then(|| KEY.into()));
    let hash = || (!hashed.is_empty()).then(|| hashes(rows, hashed)).transpose();
    let addresses = |rows| Rows::of(rows, &table.key);
    Ok(match change {
        Change::Insert(_) => (Op::Delete, frames::with(frames::select(rows, address())?, hash()?)?),
        Change::Delete(_) => {
            let found = find_in(&addresses(before)?, &addresses(rows)?);
            let names = table.names().into_iter().filter(|name| name != KEY).chain([KEY.into()]);
            (Op::Insert, frames::filter_by(&frames::select_present(before, names)?, |row| found[row] != NO_ROW)?)
        }
        Change::Update(_) => {
            let found = find(&addresses(rows)?, &addresses(before)?);
            let is_set = |name: &String| rows.schema().contains(name) && !table.key.contains(name) && name != KEY;
            let set: Vec<_> = table.names().into_iter().filter(is_set).collect();
            let old = frames::take(&frames::select_present(before, address().chain(set.clone()))?, &found)?;
            let mut names: Vec<_> = address().collect();
            for name in set.into_iter().filter(|name| old.schema().contains(name)) {
                let (old, new) = (Rows::of(&old, [&name])?, Rows::of(rows, [&name])?);
                names.extend((0..rows.height()).any(|row| !old.equals(row, &new, row)).then_some(name));
            }
            let old = frames::with(frames::select_present(&old, names)?, hash()?)?;
            (Op::Update, frames::filter_by(&old, |row| found[row] != NO_ROW)?)
        }
    })
}
