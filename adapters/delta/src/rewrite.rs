//! Finds keys in a file, and writes it again with rows changed or taken out.

use std::sync::Arc;

use bytes::Bytes;
use deltalake_core::arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array};
use deltalake_core::arrow::compute::{filter, interleave, take};
use deltalake_core::arrow::row::{RowConverter, Rows, SortField};
use hashbrown::HashTable;
use landfall_core::polars::prelude::DataFrame;
use landfall_core::{Change, Result, Table};
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use crate::convert::{broken, partition_texts, to_arrow};
use crate::field::Layout;
use crate::parquet::{Chunk, Opened, Writer};
use crate::skip::Sieve;

/// A row of a row group, and the index of the key that it has.
pub(crate) type Hit = (u32, u32);

/// Arrays, each with its column's index in the layout.
type Columns = Vec<(usize, ArrayRef)>;

/// Keys to look for. One may be there more than once.
pub(crate) struct Keys {
    pub columns: Vec<usize>,
    pub sieve: Sieve,
    converter: RowConverter,
    rows: Rows,
    index: HashTable<u32>,
}

fn arrays(layout: &Layout, rows: &DataFrame) -> Result<Columns> {
    let convert = |column: &landfall_core::polars::prelude::Column| {
        let at = layout.position(column.name())?;
        Ok((at, to_arrow(column, &layout.fields[at])?))
    };
    rows.columns().par_iter().map(convert).collect()
}

impl Keys {
    pub(crate) fn new(layout: &Layout, keys: &DataFrame) -> Result<Self> {
        let (columns, arrays): (Vec<_>, Vec<_>) = arrays(layout, keys)?.into_iter().unzip();
        let converter =
            RowConverter::new(arrays.iter().map(|array| SortField::new(array.data_type().clone())).collect())
                .map_err(broken)?;
        let (rows, mut index) =
            (converter.convert_columns(&arrays).map_err(broken)?, HashTable::with_capacity(keys.height()));
        let hash = |at: &u32| xxh3_64(rows.row(*at as usize).data());
        (0..keys.height() as u32).for_each(|at| _ = index.insert_unique(hash(&at), at, hash));
        Ok(Self { columns, sieve: Sieve::new(layout, keys, &arrays)?, converter, rows, index })
    }

    /// The rows of some arrays that have one of the keys, in order.
    fn hits(&self, arrays: &[ArrayRef]) -> Result<Vec<Hit>> {
        // In slices, so that the encoded keys stay in the cache.
        const SLICE: usize = 4096;
        let mut hits = Vec::new();
        for start in (0..arrays[0].len()).step_by(SLICE) {
            let slices: Vec<_> =
                arrays.iter().map(|array| array.slice(start, SLICE.min(array.len() - start))).collect();
            for (row, key) in (start as u32..).zip(&self.converter.convert_columns(&slices).map_err(broken)?) {
                let equal = self.index.iter_hash(xxh3_64(key.data())).filter(|at| self.rows.row(**at as usize) == key);
                hits.extend(equal.map(|at| (row, *at)));
            }
        }
        Ok(hits)
    }

    /// The hits in each row group of a file whose key columns are loaded.
    pub(crate) fn find(&self, file: &Opened) -> Result<Vec<Vec<Hit>>> {
        file.groups()
            .map(|group| {
                self.hits(&self.columns.iter().map(|column| file.column(group, *column)).collect::<Result<Vec<_>>>()?)
            })
            .collect()
    }

    /// Whether each of another's keys starts as one of these does.
    pub(crate) fn cover(&self, other: &Keys) -> Result<bool> {
        if !other.columns.starts_with(&self.columns) {
            return Ok(false);
        }
        let arrays = other.converter.convert_rows(&other.rows).map_err(broken)?;
        Ok(self.hits(&arrays[..self.columns.len()])?.chunk_by(|a, b| a.0 == b.0).count() == other.rows.num_rows())
    }
}

/// Deletes and updates that are made in one pass over the files.
pub(crate) struct Edits {
    pub keys: Arc<Keys>,
    /// For each change, the index of its first key and, unless it deletes, the columns that it sets.
    changes: Vec<(u32, Option<Columns>)>,
}

/// A file after its edits.
pub(crate) struct Edited {
    pub file: Option<(Bytes, String)>,
    /// Every column of the rows that now belong in another partition.
    pub moved: Vec<Vec<ArrayRef>>,
}

impl Edits {
    pub(crate) fn new(layout: &Layout, table: &Table, changes: &[Change]) -> Result<Self> {
        let (mut keys, mut edits) = (changes[0].rows().select(&table.key)?.clear(), Vec::new());
        for change in changes {
            let sets =
                matches!(change, Change::Update(_)).then(|| arrays(layout, &change.rows().drop_many(&table.key)));
            edits.push((keys.height() as u32, sets.transpose()?));
            keys.vstack_mut(&change.rows().select(&table.key)?)?;
        }
        Ok(Self { keys: Arc::new(Keys::new(layout, &keys)?), changes: edits })
    }

    /// For each change, the rows that it hits and its own rows that do.
    fn by_change(&self, hits: &[Hit]) -> Vec<(Vec<u32>, Vec<u32>)> {
        let mut split = vec![(Vec::new(), Vec::new()); self.changes.len()];
        for &(row, key) in hits {
            let change = self.changes.partition_point(|(first, _)| *first <= key) - 1;
            split[change].0.push(row);
            split[change].1.push(key - self.changes[change].0);
        }
        split
    }

    /// A column with the updates made, or `None` if they leave it as it is.
    fn patched(
        &self,
        file: &Opened,
        group: usize,
        column: usize,
        split: &[(Vec<u32>, Vec<u32>)],
    ) -> Result<Option<ArrayRef>> {
        let (mut array, mut is_changed) = (None, false);
        for ((_, sets), (rows, own)) in self.changes.iter().zip(split).filter(|(_, (rows, _))| !rows.is_empty()) {
            let Some((_, new)) = sets.iter().flatten().find(|(at, _)| *at == column) else { continue };
            let old = array.take().map_or_else(|| file.column(group, column), Ok)?;
            let picked =
                |array: &ArrayRef, rows: &[u32]| take(array, &UInt32Array::from(rows.to_vec()), None).map_err(broken);
            array = Some(if *picked(&old, rows)? == *picked(new, own)? {
                old
            } else {
                let mut picks: Vec<_> = (0..old.len()).map(|row| (0, row)).collect();
                rows.iter().zip(own).for_each(|(row, own)| picks[*row as usize] = (1, *own as usize));
                is_changed = true;
                interleave(&[&old, new], &picks).map_err(broken)?
            });
        }
        Ok(array.filter(|_| is_changed))
    }

    /// Edits a file that is wholly loaded. Columns that stay as they are, are copied and not encoded again.
    pub(crate) fn apply(&self, layout: &Arc<Layout>, file: &Opened, hits: &[Vec<Hit>]) -> Result<Edited> {
        let (mut writer, mut moved) = (Writer::new(layout.clone())?, Vec::new());
        for (group, hits) in file.groups().zip(hits) {
            let (split, mut stays) = (self.by_change(hits), vec![true; file.rows(group)]);
            let deletes = self.changes.iter().zip(&split).filter(|((_, sets), _)| sets.is_none());
            deletes.flat_map(|(_, (rows, _))| rows).for_each(|row| stays[*row as usize] = false);
            let whole =
                |column| self.patched(file, group, column, &split)?.map_or_else(|| file.column(group, column), Ok);

            let mut moves = vec![false; stays.len()];
            for &column in &layout.partitions {
                let Some(new) = self.patched(file, group, column, &split)? else { continue };
                let here = partition_texts(&file.column(group, column)?.slice(0, 1), &layout.fields[column]).remove(0);
                for (row, value) in partition_texts(&new, &layout.fields[column]).into_iter().enumerate() {
                    moves[row] |= value != here && std::mem::take(&mut stays[row]);
                }
            }
            let (stays, moves) = (BooleanArray::from(stays), BooleanArray::from(moves));
            if moves.true_count() > 0 {
                moved.push(
                    (0..layout.fields.len())
                        .map(|column| filter(&whole(column)?, &moves).map_err(broken))
                        .collect::<Result<_>>()?,
                );
            }
            match stays.true_count() {
                0 => {}
                all if all == stays.len() => writer.add(|column| {
                    Ok(self.patched(file, group, column, &split)?.map_or(Chunk::Same(file, group), Chunk::New))
                })?,
                _ => writer.add(|column| filter(&whole(column)?, &stays).map(Chunk::New).map_err(broken))?,
            }
        }
        Ok(Edited { file: writer.finish()?, moved })
    }
}
