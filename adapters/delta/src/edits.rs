//! Changes the rows of one file: by writing it again, or by hiding them and writing their new selves elsewhere.

use std::sync::Arc;

use deltalake_core::arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array, new_empty_array, new_null_array};
use deltalake_core::arrow::compute::{filter, interleave, take};
use landfall_core::{Change, Result, Table};
use rayon::prelude::*;
use roaring::RoaringTreemap;

use crate::convert::{broken, detached, partition_texts};
use crate::field::{Layout, Role};
use crate::keys::{Columns, Hit, Hits, Keys, arrays};
use crate::parquet::{Chunk, Opened, Writer, Written};

/// Deletes and updates that are made in one pass over the files.
pub(crate) struct Edits {
    layout: Arc<Layout>,
    pub keys: Arc<Keys>,
    /// For each change, the index of its first key and, unless it deletes, the columns that it sets.
    changes: Vec<(u32, Option<Columns>)>,
}

/// Rows, as an array for each column.
pub(crate) type Piece = Vec<ArrayRef>;

/// The rows of a row group that the edits hit.
struct Touched<'a> {
    edits: &'a Edits,
    file: &'a Opened,
    group: usize,
    deleted: Vec<u32>,
    updated: UInt32Array,
    /// Each update: the index of its row in `updated`, its change and its key.
    updates: Vec<(usize, usize, u32)>,
}

impl Edits {
    pub(crate) fn new(layout: Arc<Layout>, table: &Table, changes: &[Change]) -> Result<Self> {
        let (mut keys, mut edits) = (changes[0].rows().select(&table.key)?.clear(), Vec::new());
        let version = layout.fields.iter().position(|field| field.role == Role::RowVersion);
        for change in changes {
            let mut sets = None;
            if let Change::Update(rows) = change {
                // With no version of its own, a row has that of the commit.
                let unversioned = version.map(|at| (at, new_null_array(&layout.fields[at].arrow(), rows.height())));
                sets = Some(arrays(&layout, &rows.drop_many(&table.key))?.into_iter().chain(unversioned).collect());
            }
            edits.push((keys.height() as u32, sets));
            keys.vstack_mut(&change.rows().select(&table.key)?)?;
        }
        Ok(Self { keys: Arc::new(Keys::new(&layout, &keys)?), layout, changes: edits })
    }

    pub(crate) fn only_delete(&self) -> bool {
        self.changes.iter().all(|(_, sets)| sets.is_none())
    }

    fn set_by(&self, change: usize, column: usize) -> Option<&ArrayRef> {
        self.changes[change].1.as_ref()?.iter().find(|(at, _)| *at == column).map(|(_, array)| array)
    }

    /// The columns that [`hide`](Self::hide) reads, since some update leaves them as they are.
    pub(crate) fn carried(&self) -> Vec<usize> {
        let updates = || (0..self.changes.len()).filter(|change| self.changes[*change].1.is_some());
        let is_carried = |column: &usize| {
            !self.keys.columns.contains(column) && updates().any(|change| self.set_by(change, *column).is_none())
        };
        self.layout.all().into_iter().filter(is_carried).collect()
    }

    fn touched<'a>(&'a self, file: &'a Opened, group: usize, hits: &[Hit]) -> Touched<'a> {
        let change_of = |key: u32| self.changes.partition_point(|(first, _)| *first <= key) - 1;
        let (mut deleted, mut updated, mut updates) = (Vec::new(), Vec::new(), Vec::new());
        for hits in hits.chunk_by(|a, b| a.0 == b.0) {
            if hits.iter().any(|(_, key)| self.changes[change_of(*key)].1.is_none()) {
                deleted.push(hits[0].0);
            } else {
                updates.extend(hits.iter().map(|(_, key)| (updated.len(), change_of(*key), *key)));
                updated.push(hits[0].0);
            }
        }
        Touched { edits: self, file, group, deleted, updated: updated.into(), updates }
    }

    /// The rows that are hit, as they are before the edits. The file is wholly loaded.
    pub(crate) fn preimages(&self, file: &Opened, hits: &Hits) -> Result<Vec<Piece>> {
        let of_group = |(group, hits): (usize, &Vec<Hit>)| {
            let rows: UInt32Array = hits.chunk_by(|a, b| a.0 == b.0).map(|hits| hits[0].0).collect();
            let column = |at| take(&file.column(group, at)?, &rows, None).map(detached).map_err(broken);
            self.layout.all().into_par_iter().map(column).collect()
        };
        hits.iter().enumerate().filter(|(_, hits)| !hits.is_empty()).map(of_group).collect()
    }

    /// The places of the rows that a vector is to hide, and the updated rows, each piece with whether it leaves the
    /// file's partition.
    pub(crate) fn hide(&self, file: &Opened, hits: &Hits) -> Result<(RoaringTreemap, Vec<(bool, Piece)>)> {
        let (mut hidden, mut pieces) = (RoaringTreemap::new(), Vec::new());
        for (group, hits) in hits.iter().enumerate().filter(|(_, hits)| !hits.is_empty()) {
            let (touched, places) = (self.touched(file, group, hits), file.places(group));
            hidden.extend(hits.iter().map(|(row, _)| places[*row as usize]));
            let moves = touched.moves()?;
            for is_moved in [false, true].into_iter().filter(|is_moved| moves.contains(is_moved)) {
                pieces.push((is_moved, touched.piece(&moves.iter().map(|moves| Some(*moves == is_moved)).collect())?));
            }
        }
        Ok((hidden, pieces))
    }

    /// A file that is wholly loaded as it is after the edits, and the rows that leave its partition.
    ///
    /// Columns that stay as they are, are copied and not encoded again.
    pub(crate) fn rewrite(&self, file: &Opened, hits: &Hits) -> Result<(Option<Written>, Vec<Piece>)> {
        let (mut writer, mut moved) = (Writer::new(self.layout.clone())?, Vec::new());
        for (group, hits) in hits.iter().enumerate() {
            let (touched, mut stays) = (self.touched(file, group, hits), vec![true; file.rows(group)]);
            let moves = touched.moves()?;
            let leaving = touched.updated.values().iter().zip(&moves).filter(|(_, moves)| **moves).map(|(row, _)| row);
            leaving.chain(&touched.deleted).for_each(|row| stays[*row as usize] = false);
            if moves.contains(&true) {
                moved.push(touched.piece(&moves.into())?);
            }
            let stays = BooleanArray::from(stays);
            match stays.true_count() {
                0 => {}
                all if all == stays.len() => {
                    writer.add(|column| Ok(touched.patched(column)?.map_or(Chunk::Same(file, group), Chunk::New)))?
                }
                _ => writer.add(|column| {
                    let whole = touched.patched(column)?.map_or_else(|| file.column(group, column), Ok)?;
                    filter(&whole, &stays).map(Chunk::New).map_err(broken)
                })?,
            }
        }
        Ok((writer.finish()?, moved))
    }
}

impl Touched<'_> {
    fn is_set(&self, column: usize) -> bool {
        self.updates.iter().any(|(_, change, _)| self.edits.set_by(*change, column).is_some())
    }

    /// A column of the updated rows. `stored` gives that of the row group, and is only called if some row keeps it.
    fn after(&self, column: usize, stored: impl FnOnce() -> Result<ArrayRef>) -> Result<ArrayRef> {
        let Edits { layout, keys, changes } = self.edits;
        if let Some(at) = keys.columns.iter().position(|key| *key == column) {
            let of_rows: UInt32Array = self.updates.chunk_by(|a, b| a.0 == b.0).map(|updates| updates[0].2).collect();
            return take(&keys.arrays[at], &of_rows, None).map_err(broken);
        }
        let sets: Vec<_> = (0..changes.len()).map(|change| self.edits.set_by(change, column)).collect();
        let mut picks: Vec<_> = self.updated.values().iter().map(|row| (0, *row as usize)).collect();
        for &(at, change, key) in self.updates.iter().filter(|(_, change, _)| sets[*change].is_some()) {
            picks[at] = picks[at].max((change + 1, (key - changes[change].0) as usize));
        }
        let unused = new_empty_array(&layout.fields[column].arrow());
        let stored = if picks.iter().any(|(from, _)| *from == 0) { stored()? } else { unused.clone() };
        let sources: Vec<_> = [Some(&stored)].into_iter().chain(sets).map(|set| &**set.unwrap_or(&unused)).collect();
        interleave(&sources, &picks).map_err(broken)
    }

    /// Some of the updated rows.
    fn piece(&self, chosen: &BooleanArray) -> Result<Piece> {
        let column =
            |at| filter(&self.after(at, || self.file.column(self.group, at))?, chosen).map(detached).map_err(broken);
        self.edits.layout.all().into_par_iter().with_max_len(1).map(column).collect()
    }

    /// Whether each updated row now belongs in another partition.
    fn moves(&self) -> Result<Vec<bool>> {
        let (layout, mut moves) = (&self.edits.layout, vec![false; self.updated.len()]);
        for &column in layout.partitions.iter().filter(|column| self.is_set(**column)) {
            let (stored, field) = (self.file.column(self.group, column)?, &layout.fields[column]);
            let here = partition_texts(&stored.slice(0, 1), field).remove(0);
            let values = partition_texts(&self.after(column, || Ok(stored))?, field);
            moves.iter_mut().zip(values).for_each(|(moves, value)| *moves |= value != here);
        }
        Ok(moves)
    }

    /// A column of the row group with the updates made, or `None` if they leave it as it is.
    fn patched(&self, column: usize) -> Result<Option<ArrayRef>> {
        if !self.is_set(column) {
            return Ok(None);
        }
        let stored = self.file.column(self.group, column)?;
        let after = self.after(column, || Ok(stored.clone()))?;
        if *take(&stored, &self.updated, None).map_err(broken)? == *after {
            return Ok(None);
        }
        let mut picks: Vec<_> = (0..stored.len()).map(|row| (0, row)).collect();
        self.updated.values().iter().enumerate().for_each(|(at, row)| picks[*row as usize] = (1, at));
        interleave(&[&stored, &after], &picks).map(Some).map_err(broken)
    }
}
