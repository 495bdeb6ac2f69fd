//! Finds keys in a file.

use deltalake_core::arrow::array::{Array, ArrayRef};
use deltalake_core::arrow::row::{RowConverter, Rows, SortField};
use hashbrown::HashTable;
use landfall_core::Result;
use landfall_core::polars::prelude::{Column, DataFrame};
use rayon::prelude::*;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::convert::{broken, to_arrow};
use crate::field::Layout;
use crate::parquet::Opened;
use crate::skip::Sieve;

/// A row of a row group, and the index of the key that it has.
pub(crate) type Hit = (u32, u32);

/// The hits in each row group of a file, in the order of their rows.
pub(crate) type Hits = Vec<Vec<Hit>>;

/// Arrays, each with its column's index in the layout.
pub(crate) type Columns = Vec<(usize, ArrayRef)>;

fn converter(arrays: &[ArrayRef]) -> Result<RowConverter> {
    RowConverter::new(arrays.iter().map(|array| SortField::new(array.data_type().clone())).collect()).map_err(broken)
}

/// A hash of each row's key, which is long enough to stand for it.
pub(crate) fn digests(key: &[ArrayRef]) -> Result<Vec<u128>> {
    Ok(converter(key)?.convert_columns(key).map_err(broken)?.iter().map(|key| xxh3_128(key.data())).collect())
}

/// Keys to look for. One may be there more than once.
pub(crate) struct Keys {
    pub columns: Vec<usize>,
    pub sieve: Sieve,
    converter: RowConverter,
    /// An array for each of `columns`.
    pub arrays: Vec<ArrayRef>,
    rows: Rows,
    index: HashTable<u32>,
}

pub(crate) fn arrays(layout: &Layout, rows: &DataFrame) -> Result<Columns> {
    let convert = |column: &Column| {
        let at = layout.position(column.name())?;
        Ok((at, to_arrow(column, &layout.fields[at])?))
    };
    rows.columns().par_iter().map(convert).collect()
}

impl Keys {
    pub(crate) fn new(layout: &Layout, keys: &DataFrame) -> Result<Self> {
        let (columns, arrays): (Vec<_>, Vec<_>) = arrays(layout, keys)?.into_iter().unzip();
        let converter = converter(&arrays)?;
        let (rows, mut index) =
            (converter.convert_columns(&arrays).map_err(broken)?, HashTable::with_capacity(keys.height()));
        let hash = |at: &u32| xxh3_64(rows.row(*at as usize).data());
        (0..keys.height() as u32).for_each(|at| _ = index.insert_unique(hash(&at), at, hash));
        Ok(Self { columns, sieve: Sieve::new(layout, keys, &arrays)?, converter, arrays, rows, index })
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
    pub(crate) fn find(&self, file: &Opened) -> Result<Hits> {
        file.groups()
            .map(|group| {
                self.hits(&self.columns.iter().map(|column| file.column(group, *column)).collect::<Result<Vec<_>>>()?)
            })
            .collect()
    }

    /// For each of these keys, the keys of another that start with it. `None` if some key of the other has no such start.
    pub(crate) fn starts_of(&self, other: &Keys) -> Result<Option<Starts>> {
        if !other.columns.starts_with(&self.columns) {
            return Ok(None);
        }
        let pairs = self.hits(&other.arrays[..self.columns.len()])?;
        if pairs.chunk_by(|a, b| a.0 == b.0).count() < other.rows.num_rows() {
            return Ok(None);
        }
        let (mut first, mut next) = (vec![None; self.rows.num_rows()], vec![None; other.rows.num_rows()]);
        for (theirs, own) in pairs {
            next[theirs as usize] = first[own as usize].replace(theirs);
        }
        Ok(Some(Starts { first, next }))
    }
}

/// Lists of one set's keys, linked by their indices, for each key of a set whose keys are distinct.
pub(crate) struct Starts {
    first: Vec<Option<u32>>,
    next: Vec<Option<u32>>,
}

impl Starts {
    /// The hits of the longer keys, if they have no further columns, and otherwise those that they may have.
    pub(crate) fn narrow(&self, hits: &Hits) -> Hits {
        let keys = |own: u32| std::iter::successors(self.first[own as usize], |key| self.next[*key as usize]);
        let of_group =
            |hits: &Vec<Hit>| hits.iter().flat_map(|&(row, own)| keys(own).map(move |key| (row, key))).collect();
        hits.iter().map(of_group).collect()
    }
}
