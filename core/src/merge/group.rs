//! The two hash kernels: the winner of each key in one frame, and matching keys between two.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use foldhash::quality::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry as Slot;
use polars::prelude::DataFrame;
use polars_arrow::bitmap::{Bitmap, MutableBitmap};
use rayon::prelude::*;

use super::Rows;
use crate::Result;
use crate::frames::{self, NO_ROW};
use crate::names::KEY;

/// Rows that one task hashes at a time.
const CHUNK: usize = 1 << 15;
/// Rows in one part, so that its table stays in the processor's cache.
const PART: usize = 1 << 14;
/// Rows that are warmed and then compared at a time.
pub(super) const BLOCK: usize = 256;
const MAX_PARTS: usize = 1 << 10;

/// Rows with keys.
pub(crate) trait Keyed: Sync {
    fn len(&self) -> usize;
    fn hash_into(&self, state: &RandomState, start: usize, hashes: &mut [u64]);
    fn same(&self, row: usize, other: &Self, other_row: usize) -> bool;

    /// Reads up to [`BLOCK`] rows into the cache. Comparing waits for one far row at a time; this waits for many.
    fn warm(&self, _rows: impl Iterator<Item = usize> + Clone) {}
}

#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Entry {
    hash: u64,
    rank: i64,
    row: u32,
}

/// One chunk's entries, ordered by part and then by row.
struct Scattered {
    entries: Vec<Entry>,
    starts: Vec<u32>,
}

/// For each row, the row that wins its key: the highest `rank`, then one that is `preferred`, then the last.
///
/// Keys that are far apart in memory are slow to compare, so rows are first grouped by hash alone and then checked
/// in row order. If two different keys did share a hash, they are grouped again by value.
pub(super) fn winners(keys: &impl Keyed, ranks: Option<&[i64]>, preferred: Option<&Bitmap>) -> Vec<u32> {
    let parts = (keys.len() / PART).next_power_of_two().min(MAX_PARTS);
    let chunks = scatter(keys, ranks, parts);
    let by_hash = elect(&chunks, keys.len(), preferred, |_, _| true);
    let confirm = |losers: &mut Vec<(usize, usize)>, (block, winners): (usize, &[u32])| {
        losers.clear();
        losers.extend((block * BLOCK..).zip(winners.iter().map(|winner| *winner as usize)));
        losers.retain(|(row, winner)| row != winner);
        keys.warm(losers.iter().map(|(_, winner)| *winner));
        losers.iter().all(|(row, winner)| keys.same(*row, keys, *winner))
    };
    let confirmed =
        by_hash.par_chunks(BLOCK).enumerate().with_min_len(CHUNK / BLOCK).map_init(Vec::new, confirm).all(|same| same);
    if confirmed { by_hash } else { elect(&chunks, keys.len(), preferred, |a, b| keys.same(a, keys, b)) }
}

fn scatter(keys: &impl Keyed, ranks: Option<&[i64]>, parts: usize) -> Vec<Scattered> {
    let state = RandomState::default();
    // The table uses the lowest and highest bits, so the part comes from the middle.
    let part_of = |hash: u64| (hash >> 32) as usize & (parts - 1);
    let scatter_chunk = |hashes: &mut Vec<u64>, chunk: usize| {
        let start = chunk * CHUNK;
        hashes.resize(CHUNK.min(keys.len() - start), 0);
        keys.hash_into(&state, start, hashes);
        let mut starts = vec![0_u32; parts + 1];
        hashes.iter().for_each(|hash| starts[part_of(*hash) + 1] += 1);
        (0..parts).for_each(|part| starts[part + 1] += starts[part]);
        let (mut next, mut entries) = (starts.clone(), vec![Entry::default(); hashes.len()]);
        for (row, &hash) in (start..).zip(hashes.iter()) {
            let at = &mut next[part_of(hash)];
            entries[*at as usize] = Entry { hash, rank: ranks.map_or(0, |ranks| ranks[row]), row: row as u32 };
            *at += 1;
        }
        Scattered { entries, starts }
    };
    (0..keys.len().div_ceil(CHUNK)).into_par_iter().map_init(Vec::new, scatter_chunk).collect()
}

fn elect(
    chunks: &[Scattered],
    len: usize,
    preferred: Option<&Bitmap>,
    same: impl Fn(usize, usize) -> bool + Sync,
) -> Vec<u32> {
    let winners: Vec<_> = (0..len as u32).map(AtomicU32::new).collect();
    let is_preferred = |entry: Entry| preferred.is_some_and(|rows| rows.get_bit(entry.row as usize));
    let parts = chunks.first().map_or(0, |chunk| chunk.starts.len() - 1);
    let buffers = || (HashTable::<u32>::with_capacity(len.min(PART)), Vec::<Entry>::new(), Vec::new());
    (0..parts).into_par_iter().for_each_init(buffers, |(table, leaders, losers), part| {
        table.clear();
        leaders.clear();
        losers.clear();
        for chunk in chunks {
            for &entry in &chunk.entries[chunk.starts[part] as usize..chunk.starts[part + 1] as usize] {
                let leads_key = |key: &u32| {
                    let leader = leaders[*key as usize];
                    leader.hash == entry.hash && same(leader.row as usize, entry.row as usize)
                };
                match table.entry(entry.hash, leads_key, |key| leaders[*key as usize].hash) {
                    Slot::Vacant(slot) => {
                        slot.insert(leaders.len() as u32);
                        leaders.push(entry);
                    }
                    Slot::Occupied(slot) => {
                        let leader = &mut leaders[*slot.get() as usize];
                        let wins = (entry.rank, is_preferred(entry)) >= (leader.rank, is_preferred(*leader));
                        let (winner, loser) = std::hint::select_unpredictable(wins, (entry, *leader), (*leader, entry));
                        *leader = winner;
                        losers.push((loser.row, *slot.get()));
                    }
                }
            }
        }
        for &(row, key) in losers.iter() {
            winners[row as usize].store(leaders[key as usize].row, Relaxed);
        }
    });
    winners.into_iter().map(AtomicU32::into_inner).collect()
}

/// The rows that won their own key.
pub(super) fn winning(winners: &[u32]) -> Bitmap {
    let byte = |(at, rows): (usize, &[u32])| {
        (0..).zip(rows).fold(0, |byte, (bit, winner)| byte | u8::from(*winner == at as u32 * 8 + bit) << bit)
    };
    MutableBitmap::from_vec(winners.chunks(8).enumerate().map(byte).collect(), winners.len()).freeze()
}

/// One of each row.
pub(crate) fn distinct(frame: &DataFrame) -> Result<DataFrame> {
    frames::filter(frame, winning(&winners(&Rows::of(frame, frames::names_of(frame))?, None, None)))
}

/// Each row of `probe` whose key is in `known`, with the first such row of `known`, in the order of `probe`.
///
/// Only `known` is put in a table, so it should be the smaller.
pub(super) fn matches<K: Keyed>(known: &K, probe: &K) -> Vec<(u32, u32)> {
    if known.len() == 0 || probe.len() == 0 {
        return Vec::new();
    }
    let state = RandomState::default();
    let mut hashes = vec![0; known.len()];
    hashes.par_chunks_mut(CHUNK).enumerate().for_each(|(chunk, out)| known.hash_into(&state, chunk * CHUNK, out));
    let build_table = || {
        let mut table = HashTable::<u32>::with_capacity(known.len());
        for (row, &hash) in hashes.iter().enumerate() {
            let is_same = |first: &u32| hashes[*first as usize] == hash && known.same(*first as usize, known, row);
            table.entry(hash, is_same, |first| hashes[*first as usize]).or_insert(row as u32);
        }
        table
    };
    // Most stored rows are not in a batch. The sieve drops them without waiting for the table.
    let sift_all = || {
        let sieve = Sieve::new(&hashes);
        let sift = |probe_hashes: &mut Vec<u64>, chunk: usize| {
            probe_hashes.resize(CHUNK.min(probe.len() - chunk * CHUNK), 0);
            probe.hash_into(&state, chunk * CHUNK, probe_hashes);
            sieve.sift(chunk * CHUNK, probe_hashes)
        };
        (0..probe.len().div_ceil(CHUNK)).into_par_iter().map_init(Vec::new, sift).collect::<Vec<_>>()
    };
    let (table, sifted) = rayon::join(build_table, sift_all);

    let confirm = |sifted: Vec<(u32, u64)>| {
        let by_hash =
            |&(row, hash): &(u32, u64)| Some((row, hash, *table.find(hash, |first| hashes[*first as usize] == hash)?));
        let candidates: Vec<_> = sifted.iter().filter_map(by_hash).collect();
        let by_value = |(row, hash, first): (u32, u64, u32)| {
            let is_same = |first: &u32| known.same(*first as usize, probe, row as usize);
            Some((row, if is_same(&first) { first } else { *table.find(hash, is_same)? }))
        };
        let warm = |block: &&[(u32, u64, u32)]| {
            known.warm(block.iter().map(|(.., first)| *first as usize));
            probe.warm(block.iter().map(|(row, ..)| *row as usize));
        };
        candidates.chunks(BLOCK).inspect(warm).flatten().copied().filter_map(by_value).collect::<Vec<_>>()
    };
    sifted.into_par_iter().map(confirm).collect::<Vec<_>>().concat()
}

/// A Bloom filter with both bits of a hash in one word.
struct Sieve(Vec<u64>);

impl Sieve {
    fn new(hashes: &[u64]) -> Self {
        let mut sieve = Self(vec![0; (hashes.len() / 8).next_power_of_two()]);
        for &hash in hashes {
            let (word, bits) = sieve.place(hash);
            sieve.0[word] |= bits;
        }
        sieve
    }

    #[inline]
    fn place(&self, hash: u64) -> (usize, u64) {
        (hash as usize & (self.0.len() - 1), 1 << (hash >> 58) | 1 << (hash >> 52 & 63))
    }

    /// The rows, numbered from `start`, whose hashes may have been put in.
    fn sift(&self, start: usize, hashes: &[u64]) -> Vec<(u32, u64)> {
        let (mut kept, mut block) = (Vec::new(), [(0, 0); 256]);
        for (first, hashes) in (start..).step_by(block.len()).zip(hashes.chunks(block.len())) {
            // Always writing, and only sometimes counting, leaves no branch to mispredict.
            let mut count = 0;
            for (row, &hash) in (first..).zip(hashes) {
                let (word, bits) = self.place(hash);
                block[count] = (row as u32, hash);
                count += usize::from(self.0[word] & bits == bits);
            }
            kept.extend_from_slice(&block[..count]);
        }
        kept
    }
}

/// For each row of `wanted`, whose keys are distinct, a row of `stored` with its key, or [`NO_ROW`].
pub(crate) fn find(wanted: &Rows, stored: &Rows) -> Vec<u32> {
    let mut found = vec![NO_ROW; wanted.len()];
    matches(wanted, stored).into_iter().for_each(|(stored, wanted)| found[wanted as usize] = stored);
    found
}

/// For each row of `probe`, the first row of `known` with its key, or [`NO_ROW`].
pub(crate) fn find_in(probe: &Rows, known: &Rows) -> Vec<u32> {
    let mut found = vec![NO_ROW; probe.len()];
    matches(known, probe).into_iter().for_each(|(probe, known)| found[probe as usize] = known);
    found
}

/// The rows of `frame` whose [`KEY`] is in `others`.
pub(crate) fn with_keys(frame: &DataFrame, others: &DataFrame) -> Result<DataFrame> {
    let found = find_in(&Rows::of(frame, [KEY])?, &Rows::of(others, [KEY])?);
    frames::filter_by(frame, |row| found[row] != NO_ROW)
}

/// The rows of `frame` whose [`KEY`] is filled, and is not in `others`.
pub(crate) fn without_keys(frame: &DataFrame, others: &DataFrame) -> Result<DataFrame> {
    if frame.height() == 0 {
        return Ok(frame.clone());
    }
    let found = find_in(&Rows::of(frame, [KEY])?, &Rows::of(others, [KEY])?);
    let keys = frames::column(frame, KEY)?.str()?;
    frames::filter(frame, keys.iter().zip(found).map(|(key, found)| key.is_some() && found == NO_ROW).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keys that all have one hash.
    struct Colliding(Vec<u8>);

    impl Keyed for Colliding {
        fn len(&self) -> usize {
            self.0.len()
        }

        fn hash_into(&self, _: &RandomState, _: usize, hashes: &mut [u64]) {
            hashes.fill(7);
        }

        fn same(&self, row: usize, other: &Self, other_row: usize) -> bool {
            self.0[row] == other.0[other_row]
        }
    }

    #[test]
    fn keys_that_share_a_hash_stay_apart() {
        let keys = Colliding(vec![1, 2, 1, 3, 2]);
        assert_eq!(winners(&keys, Some(&[9, 1, 2, 5, 1]), None), [0, 4, 0, 3, 4]);
        assert_eq!(matches(&keys, &Colliding(vec![3, 4, 2])), [(0, 3), (2, 1)]);
    }
}
