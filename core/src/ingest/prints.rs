//! A hash of each cell of a file, by which its rows are known again after an edit. They are part of the stored format.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::names::is_positional;
use crate::value::Cells;
use crate::{Error, Result, Value};

/// The prints of some rows that have the same columns.
#[derive(Debug, Clone, Default)]
pub(crate) struct Prints {
    pub sheet: String,
    /// Folded names.
    pub columns: Vec<String>,
    /// Row by row. An empty cell is 0.
    pub cells: Vec<u32>,
    /// In a keyed table, a hash of each row's key.
    pub keys: Vec<u64>,
    /// In a keyed table, when each row was first seen as it is, in microseconds.
    pub seen: Vec<i64>,
    /// Each row's line. It is not stored.
    pub lines: Vec<u64>,
}

/// The finalizer of SplitMix64.
#[inline]
pub(crate) fn mix(mut hash: u64) -> u64 {
    hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ (hash >> 31)
}

fn numbers<const N: usize, T>(value: Option<Value<'_>>, read: impl Fn([u8; N]) -> T) -> Option<Vec<T>> {
    let Value::Binary(bytes) = value? else { return None };
    Some(bytes.as_chunks().0.iter().copied().map(read).collect())
}

fn bytes<const N: usize, T: Copy>(numbers: &[T], write: impl Fn(T) -> [u8; N]) -> Vec<u8> {
    numbers.iter().copied().map(write).collect::<Vec<_>>().into_flattened()
}

impl Prints {
    pub(crate) fn height(&self) -> usize {
        self.cells.len().checked_div(self.columns.len()).unwrap_or(0)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let numbers = [
            bytes(&self.cells, u32::to_le_bytes),
            bytes(&self.keys, u64::to_le_bytes),
            bytes(&self.seen, i64::to_le_bytes),
            bytes(&self.lines, u64::to_le_bytes),
        ];
        let texts = [&self.sheet].into_iter().chain(&self.columns).map(|text| Value::Text(text));
        let mut bytes = Vec::with_capacity(numbers.iter().map(Vec::len).sum::<usize>() + 32 * (self.columns.len() + 4));
        numbers.iter().map(|bytes| Value::Binary(bytes)).chain(texts).collect::<Cells>().write(&mut bytes);
        bytes
    }

    pub(crate) fn decode(mut bytes: &[u8]) -> Result<Self> {
        let mut decode = || {
            let mut values = Cells::read(&mut bytes)?;
            Some(Self {
                cells: numbers(values.next(), u32::from_le_bytes)?,
                keys: numbers(values.next(), u64::from_le_bytes)?,
                seen: numbers(values.next(), i64::from_le_bytes)?,
                lines: numbers(values.next(), u64::from_le_bytes)?,
                sheet: values.next()?.to_string(),
                columns: values.map(|name| name.to_string()).collect(),
            })
        };
        decode().ok_or_else(|| Error::storage("the stored prints of a file's rows are damaged"))
    }

    /// Keeps the rows of an appended file whose lines `keep` accepts.
    pub(crate) fn retain(&mut self, keep: impl Fn(u64) -> bool) {
        let rows = self.cells.chunks(self.columns.len().max(1)).zip(&self.lines);
        self.cells = rows.filter(|(_, line)| keep(**line)).flat_map(|(row, _)| row).copied().collect();
        self.lines.retain(|line| keep(*line));
    }

    /// Drops the rows of a key, by its hash, and says whether there were any.
    pub(crate) fn forget(&mut self, key: u64) -> bool {
        let (height, width) = (self.keys.len(), self.columns.len());
        while let Some(row) = self.keys.iter().position(|other| *other == key) {
            self.keys.remove(row);
            self.cells.drain(row * width..(row + 1) * width);
            self.seen.drain(row.min(self.seen.len())..(row + 1).min(self.seen.len()));
        }
        self.keys.len() < height
    }

    /// Gives a row's digest, of those of its columns that `others` has.
    fn digester<'a>(&'a self, others: &BTreeSet<&String>) -> impl Fn(usize) -> u64 + use<'a> {
        let shared = self.columns.iter().enumerate().filter(|(_, name)| others.contains(name));
        let seeds: Vec<_> = shared.map(|(at, name)| (at, xxh3_64(name.as_bytes()))).collect();
        move |row| {
            let cells = seeds.iter().map(|(at, seed)| (self.cells[row * self.columns.len() + at], seed));
            cells
                .filter(|(cell, _)| *cell != 0)
                .fold(0, |sum: u64, (cell, seed)| sum.wrapping_add(mix(seed ^ u64::from(cell))))
        }
    }
}

/// The lines of a piece of an edited file whose rows it had before, with the time at which they were first seen.
pub(crate) type Unedited = Arc<HashMap<u64, i64>>;

fn columns_of(pieces: &[Prints]) -> BTreeSet<&String> {
    pieces.iter().flat_map(|piece| &piece.columns).collect()
}

/// In a keyed table: the rows of each key whose rows are as they were, in the columns that both versions have.
pub(crate) fn unedited_keys(old: &[Prints], new: &[Prints]) -> Vec<HashMap<u64, i64>> {
    let by_key = |pieces: &[Prints], others, among: Option<&HashMap<u64, (u64, i64)>>| {
        let count = among.map_or_else(|| pieces.iter().map(Prints::height).sum(), HashMap::len);
        let mut keys = HashMap::<u64, (u64, i64)>::with_capacity(count);
        for piece in pieces {
            let digest = piece.digester(&others);
            let rows = piece.keys.iter().enumerate().take(piece.height());
            for (row, key) in rows.filter(|(_, key)| among.is_none_or(|among| among.contains_key(*key))) {
                let (rows, seen) = keys.entry(*key).or_default();
                *rows = mix(rows.wrapping_add(1)) ^ digest(row);
                *seen = piece.seen.get(row).copied().unwrap_or_default();
            }
        }
        keys
    };
    let before = by_key(old, columns_of(new), None);
    let now = by_key(new, columns_of(old), Some(&before));
    let seen = |key: &u64| before.get(key).filter(|(rows, _)| *rows == now[key].0).map(|(_, seen)| *seen);
    new.iter()
        .map(|piece| piece.lines.iter().zip(&piece.keys).filter_map(|(line, key)| Some((*line, seen(key)?))).collect())
        .collect()
}

/// How an appended file compares with the rows that it has given.
#[derive(Debug, Default)]
pub(crate) struct Comparison {
    pub unedited: Vec<HashMap<u64, i64>>,
    /// How many rows it gave, and no longer has.
    pub gone: usize,
    /// The columns that some rows have gained since they were given.
    pub gained: BTreeSet<String>,
}

/// Rows that have found no match yet, as their piece and row, by sheet and columns.
type Unmatched<'a> = BTreeMap<(&'a String, &'a Vec<String>), Vec<(usize, usize)>>;

fn unmatched(pieces: &[Prints]) -> Unmatched<'_> {
    let mut groups = Unmatched::new();
    for (at, piece) in pieces.iter().enumerate() {
        groups.entry((&piece.sheet, &piece.columns)).or_default().extend((0..piece.height()).map(|row| (at, row)));
    }
    groups
}

/// In `append`: pairs each old row with at most one new row, by the columns that both have. Twins are counted.
pub(crate) fn compare(old: &[Prints], new: &[Prints]) -> Comparison {
    let mut comparison = Comparison { unedited: vec![HashMap::new(); new.len()], ..Comparison::default() };
    let (mut before, mut now) = (unmatched(old), unmatched(new));
    // A column that was empty throughout is one that the file did not have.
    let is_filled =
        |piece: &Prints, at: usize| piece.cells.iter().skip(at).step_by(piece.columns.len()).any(|cell| *cell != 0);
    let filled: BTreeSet<_> = old
        .iter()
        .flat_map(|piece| (0..piece.columns.len()).filter(move |at| is_filled(piece, *at)).map(|at| &piece.columns[at]))
        .collect();
    // A row is looked for on its own sheet first, since another sheet may have its twin.
    for on_own_sheet in [true, false] {
        for ((old_sheet, old_columns), old_rows) in &mut before {
            for ((sheet, columns), rows) in now.iter_mut().filter(|(_, rows)| !rows.is_empty()) {
                if old_rows.is_empty() || on_own_sheet != (sheet == old_sheet) {
                    continue;
                }
                // A column with no header is not there while it is empty.
                let is_shared =
                    |name: &&String| filled.contains(*name) && (columns.contains(name) || is_positional(name));
                let shared: BTreeSet<_> = old_columns.iter().filter(is_shared).collect();
                if shared.is_empty() {
                    continue;
                }
                let mut spare = HashMap::<u64, i64>::new();
                let old_digests = digests(old, old_rows, &shared);
                old_digests.iter().for_each(|digest| *spare.entry(*digest).or_default() += 1);
                let (mut new_digests, count) = (digests(new, rows, &shared).into_iter(), rows.len());
                rows.retain(|(piece, row)| {
                    let is_paired = new_digests.next().is_some_and(|digest| take_one(&mut spare, digest));
                    comparison.unedited[*piece].extend(is_paired.then(|| (new[*piece].lines[*row], 0)));
                    !is_paired
                });
                let mut old_digests = old_digests.into_iter();
                old_rows.retain(|_| old_digests.next().is_some_and(|digest| take_one(&mut spare, digest)));
                if rows.len() < count {
                    let has_values = |name: &String| {
                        new.iter().any(|piece| {
                            piece.columns.iter().position(|own| own == name).is_some_and(|at| is_filled(piece, at))
                        })
                    };
                    comparison
                        .gained
                        .extend(columns.iter().filter(|name| !shared.contains(name) && has_values(name)).cloned());
                }
            }
        }
    }
    comparison.gone = before.values().map(Vec::len).sum();
    comparison
}

fn take_one(counts: &mut HashMap<u64, i64>, digest: u64) -> bool {
    counts.get_mut(&digest).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
}

fn digests(pieces: &[Prints], rows: &[(usize, usize)], columns: &BTreeSet<&String>) -> Vec<u64> {
    let of_piece = |rows: &[(usize, usize)]| {
        let digest = pieces[rows[0].0].digester(columns);
        rows.iter().map(|(_, row)| digest(*row)).collect::<Vec<_>>()
    };
    rows.chunk_by(|a, b| a.0 == b.0).flat_map(of_piece).collect()
}
