//! Digests of a file's rows as values, by which it is known when it is saved again, sorted, moved or copied.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use hashbrown::HashMap;
use polars::prelude::{Column, DataFrame};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::hash::{self, Hashes};
use super::prints::{Prints, mix};
use super::read::{ReadExtract, Shard};
use crate::config::{Config, Context};
use crate::names::{fold, same};
use crate::round::ShardWork;
use crate::spill::{Parcel, PooledBytes, SpillPool};
use crate::stage::ColumnPlan;
use crate::stage::digest::{chain, hex};
use crate::store::key;
use crate::store::rejects::Places;
use crate::{Batch, Plan, Result, Value, Values};

/// Sums over the rows that can load, so that their order does not show.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Sums {
    rows: u128,
    /// Of each row's key, version and delete marker.
    keys: u128,
}

impl Sums {
    fn add(&mut self, other: Self) {
        self.rows = self.rows.wrapping_add(other.rows);
        self.keys = self.keys.wrapping_add(other.keys);
    }

    /// It is empty if there are no rows, so that such files are not taken for each other.
    pub(crate) fn rows(self) -> String {
        if self.rows == 0 { String::new() } else { hex(self.rows) }
    }

    pub(crate) fn keys(self) -> String {
        hex(self.keys)
    }
}

/// What a file holds, as its plans read it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Contents {
    /// A digest of the rows in order, with the spelling of their text.
    pub values: u128,
    pub sums: Sums,
    /// The same sums, less the rows that are stored as rejects.
    pub loaded: Sums,
    /// The folded names of its columns, before any transform.
    pub headers: BTreeSet<String>,
    /// For each shard, those of each batch, if the pipeline keeps them.
    pub prints: Vec<Parcel<PooledBytes>>,
}

/// A hash of rows in order that does not show where their batches or splits end: a polynomial in [`Sequence::BASE`].
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Sequence {
    hash: u128,
    length: u32,
    /// A sum over the lines that are no rows.
    malformed: u128,
}

impl Sequence {
    const BASE: u128 = 0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645;

    fn push(&mut self, row: u64) {
        self.hash = self.hash.wrapping_mul(Self::BASE).wrapping_add(u128::from(row) + 1);
        self.length += 1;
    }

    /// Adds that of a batch or a shard.
    fn extend(&mut self, next: Self) {
        self.hash = self.hash.wrapping_mul(Self::BASE.wrapping_pow(next.length)).wrapping_add(next.hash);
        self.length = self.length.wrapping_add(next.length);
        self.malformed = self.malformed.wrapping_add(next.malformed);
    }
}

/// What one batch holds.
#[derive(Default)]
struct OfBatch {
    values: Sequence,
    sums: Sums,
    loaded: Sums,
    prints: Option<PooledBytes>,
}

/// The work of digesting a shard.
#[derive(Serialize, Deserialize)]
pub(crate) struct Digest {
    /// The places of the open rejects of each file, by its id.
    rejected: HashMap<String, Places>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct DigestJob {
    shard: Shard,
    plan: Arc<Plan>,
    keeps_prints: bool,
    source: String,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Digested {
    values: Sequence,
    sums: Sums,
    loaded: Sums,
    prints: Parcel<PooledBytes>,
}

#[async_trait]
impl ShardWork for Digest {
    const NAME: &str = "digest";
    type Job = DigestJob;
    type Done = Digested;

    fn weight(job: &DigestJob) -> usize {
        job.shard.batches.bytes
    }

    async fn work(self: Arc<Self>, context: &Context, job: DigestJob) -> Result<Digested> {
        let DigestJob { shard, plan, keeps_prints, source } = job;
        let rejected = self.rejected.get(&source).cloned().unwrap_or_default();
        let Context { config, pool, .. } = context.clone();
        let digester = Digester { config, pool, keeps_prints, rejected };
        let (mut digested, mut prints) = (Digested::default(), Vec::new());
        for batch in shard.map(context, move |_, batch| digester.of_batch(batch, &plan)).await? {
            digested.values.extend(batch.values);
            digested.sums.add(batch.sums);
            digested.loaded.add(batch.loaded);
            prints.extend(batch.prints);
        }
        Ok(Digested { prints: Parcel::new(prints, &context.pool).await?, ..digested })
    }
}

/// The contents of files that have their plans. `rejected` has the places of their open rejects.
pub(super) async fn of_files(
    context: &Context,
    reads: &[ReadExtract],
    rejected: &HashMap<String, Places>,
) -> Result<Vec<Result<Contents>>> {
    let mut jobs = Vec::new();
    for read in reads {
        let keeps_prints = context.config.keeps_prints(&read.origin);
        for (section, plan) in read.sections.iter().zip(&read.plans) {
            let job = |shard| DigestJob { shard, plan: plan.clone(), keeps_prints, source: read.source.clone() };
            jobs.extend(section.shards.iter().cloned().map(job));
        }
    }
    let mut digested = context.each(Digest { rejected: rejected.clone() }, jobs).await?.into_iter();
    let contents = |read: &ReadExtract| {
        let shards: Vec<_> = digested.by_ref().take(read.sections.iter().map(|it| it.shards.len()).sum()).collect();
        // A transform can change any row, unseen by these digests.
        let start = Sums { rows: 0, keys: read.plans.iter().any(|plan| plan.transformed).into() };
        let headers = read.plans.iter().flat_map(|plan| plan.names()).map(|name| fold(name)).collect();
        let mut contents = Contents { sums: start, loaded: start, headers, ..Contents::default() };
        let mut values = Sequence::default();
        for shard in shards {
            let shard = shard?;
            values.extend(shard.values);
            contents.sums.add(shard.sums);
            contents.loaded.add(shard.loaded);
            contents.prints.push(shard.prints);
        }
        let headers = contents.headers.iter().map(|name| xxh3_128(name.as_bytes()));
        contents.values = headers.chain([values.hash, values.malformed]).fold(0, chain);
        Ok(contents)
    };
    Ok(reads.iter().map(contents).collect())
}

struct Digester {
    config: Arc<Config>,
    pool: Arc<SpillPool>,
    keeps_prints: bool,
    /// The places of the file's open rejects.
    rejected: Places,
}

impl Digester {
    /// A hash of each row's key, which is 0 if it has none. `None` if the plan does not give the key.
    fn keys(&self, frame: &DataFrame) -> Result<Option<Vec<u64>>> {
        let mut parts = Vec::new();
        for name in &self.config.shape.key {
            match frame.columns().iter().find(|column| same(column.name(), name)) {
                Some(column) => parts.push(key::tidied(column)?),
                None if self.config.shape.is_optional(name) => parts.push(key::empty_part(name, frame.height())),
                None => return Ok(None),
            }
        }
        if parts.is_empty() {
            return Ok(None);
        }
        let keys = key::encode(&parts, &self.config.shape)?;
        Ok(Some(keys.str()?.iter().map(|key| key.map_or(0, |key| xxh3_64(key.as_bytes()))).collect()))
    }

    fn of_batch(&self, batch: &Batch, plan: &Plan) -> Result<OfBatch> {
        let (frame, faults) = plan.typed(batch)?;
        let (height, width) = (frame.height(), frame.width());
        let keys = self.keys(&frame)?;
        let mut rows: Vec<_> = batch.delete_flags().into_iter().map(RowHashes::new).collect();
        let mut cells = vec![0; if self.keeps_prints { height * width } else { 0 }];
        let mut hashes = Vec::with_capacity(height);
        for (at, column) in frame.columns().iter().enumerate() {
            self.add_column(column, plan, &mut rows, &mut hashes)?;
            cells.chunks_exact_mut(width).zip(&hashes).for_each(|(row, hashes)| row[at] = hashes.meant as u32);
        }
        for fault in &faults {
            let row = &mut rows[fault.row as usize];
            row.spelt ^= xxh3_64(fault.reason.as_bytes());
            row.is_sound = false;
        }
        let malformed = batch.malformed.iter().map(|row| xxh3_128(row.text.as_bytes()));
        let mut contents = OfBatch::default();
        contents.values.malformed = malformed.fold(0, u128::wrapping_add);
        let mut prints = Prints {
            sheet: batch.sheet.clone().unwrap_or_default(),
            columns: frame.columns().iter().map(|column| fold(column.name())).collect(),
            ..Prints::default()
        };
        let is_keyed = self.config.shape.layout().is_keyed;
        for (at, (row, line)) in rows.iter().zip(&batch.lines).enumerate() {
            contents.values.push(row.spelt);
            let key = keys.as_ref().map(|keys| keys[at]);
            if !row.is_sound || key == Some(0) {
                continue;
            }
            let sums = Sums {
                rows: xxh3_128(&row.meant.to_le_bytes()),
                keys: if is_keyed { mix(key.unwrap_or(row.meant) ^ row.version).into() } else { 0 },
            };
            contents.sums.add(sums);
            if !self.rejected.has_line(batch.sheet.as_deref(), *line) {
                contents.loaded.add(sums);
            }
            if self.keeps_prints {
                prints.cells.extend(&cells[at * width..][..width]);
                prints.keys.extend(is_keyed.then(|| key.unwrap_or(row.meant)));
                prints.lines.push(*line);
            }
        }
        contents.prints = self.keeps_prints.then(|| PooledBytes::new(prints.encode(), &self.pool)).transpose()?;
        Ok(contents)
    }

    /// Adds a column to its rows' hashes, and leaves its own in `hashes`.
    fn add_column(&self, column: &Column, plan: &Plan, rows: &mut [RowHashes], hashes: &mut Vec<Hashes>) -> Result<()> {
        let name = column.name().as_str();
        let seed = xxh3_64(fold(name).as_bytes());
        let is_loose = |planned: &ColumnPlan| planned.name == name && planned.reading.number_cells && !planned.is_key;
        let is_loose = plan.columns.iter().any(is_loose) && !plan.declared.iter().any(|declared| declared == name);
        let is_version = self.config.shape.latest_by.as_ref().is_some_and(|version| same(version, name));
        let is_marker = self.config.tuning.deleted_when.as_ref().is_some_and(|marker| same(marker, name));
        let values = Values::new(column)?;
        hash::of_column(&values, is_loose, hashes);
        for (row, &Hashes { spelt, meant }) in rows.iter_mut().zip(&*hashes) {
            let mixed = mix(seed ^ spelt);
            row.spelt = row.spelt.wrapping_add(mixed);
            if meant != 0 {
                row.meant = row.meant.wrapping_add(if meant == spelt { mixed } else { mix(seed ^ meant) });
            }
        }
        if is_version || is_marker {
            let counts = |(at, _): &(usize, _)| is_version || values.get(*at) == Value::Boolean(true);
            for (_, (row, hashes)) in rows.iter_mut().zip(&*hashes).enumerate().filter(counts) {
                row.version ^= mix(hashes.meant);
                row.is_sound &= hashes.meant != 0;
            }
        }
        Ok(())
    }
}

/// Hashes of one row.
struct RowHashes {
    /// Of its values, with text as it is spelt.
    spelt: u64,
    /// The same, with text by its [`meaning`].
    meant: u64,
    /// Of its version and delete marker.
    version: u64,
    is_sound: bool,
}

impl RowHashes {
    fn new(is_deleted: bool) -> Self {
        let start = u64::from(is_deleted);
        Self { spelt: start, meant: start, version: start, is_sound: true }
    }
}
