//! Digests of a file's rows as values, by which it is known when it is saved again, sorted, moved or copied.

use std::collections::BTreeSet;
use std::sync::Arc;

use polars::prelude::{Column, DataFrame};
use rayon::prelude::*;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::hash::{self, Hashes};
use super::prints::{Prints, mix};
use super::read::ReadExtract;
use crate::names::{fold, same};
use crate::spill::{PooledBytes, SpillPool};
use crate::stage::ColumnPlan;
use crate::stage::digest::{chain, hex};
use crate::store::format::Shape;
use crate::store::key;
use crate::store::rejects::Places;
use crate::{Batch, Plan, Result, Value, Values};

/// Sums over the rows that can load, so that their order does not show.
#[derive(Debug, Clone, Copy, Default)]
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
#[derive(Debug, Default)]
pub(crate) struct Contents {
    /// A digest of the rows in order, with the spelling of their text.
    pub values: u128,
    pub sums: Sums,
    /// The same sums, less the rows that are stored as rejects.
    pub loaded: Sums,
    /// The folded names of its columns, before any transform.
    pub headers: BTreeSet<String>,
    /// For each batch, if the pipeline keeps them.
    pub prints: Vec<PooledBytes>,
}

pub(crate) struct Digester<'a> {
    pub shape: &'a Shape,
    pub marker: Option<&'a String>,
    pub pool: &'a Arc<SpillPool>,
    pub keeps_prints: bool,
    /// The places of the file's open rejects.
    pub rejected: Places,
}

impl Digester<'_> {
    pub(crate) fn contents(&self, read: &ReadExtract, plans: &[Plan]) -> Result<Contents> {
        // A transform can change any row, unseen by these digests.
        let start = Sums { rows: 0, keys: plans.iter().any(|plan| plan.transformed).into() };
        let mut contents = Contents { sums: start, loaded: start, ..Contents::default() };
        for (section, plan) in read.sections.iter().zip(plans) {
            contents.headers.extend(plan.names().map(|name| fold(name)));
            let batches =
                section.batches.par_iter().with_max_len(1).map(|batch| self.of_batch(&*batch.get(self.pool)?, plan));
            for batch in batches.collect::<Result<Vec<_>>>()? {
                contents.values = chain(contents.values, batch.values);
                contents.sums.add(batch.sums);
                contents.loaded.add(batch.loaded);
                contents.prints.extend(batch.prints);
            }
        }
        Ok(contents)
    }

    /// A hash of each row's key, which is 0 if it has none. `None` if the plan does not give the key.
    fn keys(&self, frame: &DataFrame) -> Result<Option<Vec<u64>>> {
        let mut parts = Vec::new();
        for name in &self.shape.key {
            match frame.columns().iter().find(|column| same(column.name(), name)) {
                Some(column) => parts.push(key::tidied(column)?),
                None if self.shape.is_optional(name) => parts.push(key::empty_part(name, frame.height())),
                None => return Ok(None),
            }
        }
        if parts.is_empty() {
            return Ok(None);
        }
        let keys = key::encode(&parts, self.shape)?;
        Ok(Some(keys.str()?.iter().map(|key| key.map_or(0, |key| xxh3_64(key.as_bytes()))).collect()))
    }

    fn of_batch(&self, batch: &Batch, plan: &Plan) -> Result<Contents> {
        let (frame, faults) = plan.typed(batch)?;
        let (height, width) = (frame.height(), frame.width());
        let keys = self.keys(&frame)?;
        let mut rows: Vec<_> = batch.delete_flags().into_iter().map(RowHashes::new).collect();
        let mut cells = vec![0; if self.keeps_prints { height * width } else { 0 }];
        let (mut headers, mut hashes) = (0_u64, Vec::with_capacity(height));
        for (at, column) in frame.columns().iter().enumerate() {
            headers = headers.wrapping_add(xxh3_64(fold(column.name()).as_bytes()));
            self.add_column(column, plan, &mut rows, &mut hashes)?;
            cells.chunks_exact_mut(width).zip(&hashes).for_each(|(row, hashes)| row[at] = hashes.meant as u32);
        }
        for fault in &faults {
            let row = &mut rows[fault.row as usize];
            row.spelt ^= xxh3_64(fault.reason.as_bytes());
            row.is_sound = false;
        }
        let malformed = batch.malformed.iter().map(|row| xxh3_128(row.text.as_bytes()));
        let mut contents = Contents { values: malformed.fold(headers.into(), chain), ..Contents::default() };
        let mut prints = Prints {
            sheet: batch.sheet.clone().unwrap_or_default(),
            columns: frame.columns().iter().map(|column| fold(column.name())).collect(),
            ..Prints::default()
        };
        let is_keyed = self.shape.layout().is_keyed;
        for (at, (row, line)) in rows.iter().zip(&batch.lines).enumerate() {
            contents.values = chain(contents.values, row.spelt.into());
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
        contents.prints.extend(self.keeps_prints.then(|| PooledBytes::new(prints.encode(), self.pool)).transpose()?);
        Ok(contents)
    }

    /// Adds a column to its rows' hashes, and leaves its own in `hashes`.
    fn add_column(&self, column: &Column, plan: &Plan, rows: &mut [RowHashes], hashes: &mut Vec<Hashes>) -> Result<()> {
        let name = column.name().as_str();
        let seed = xxh3_64(fold(name).as_bytes());
        let is_loose = |planned: &ColumnPlan| planned.name == name && planned.reading.number_cells && !planned.is_key;
        let is_loose = plan.columns.iter().any(is_loose) && !plan.declared.iter().any(|declared| declared == name);
        let is_version = self.shape.latest_by.as_ref().is_some_and(|version| same(version, name));
        let is_marker = self.marker.is_some_and(|marker| same(marker, name));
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
