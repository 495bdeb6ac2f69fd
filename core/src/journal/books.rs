//! Stores a load's entries, and drops those that have expired.

use chrono::{DateTime, TimeDelta, Utc};
use polars::prelude::{Column, DataFrame};

use super::entry::{Decoder, encode};
use super::{Entry, Piece, rewind_point};
use crate::store::Store;
use crate::store::format::JournalState;
use crate::store::records::{ChangeRow, Record};
use crate::store::schema::Schema;
use crate::{Change, Result, frames};

/// How long expired entries may wait, so that frequent runs do not each look for them.
const PRUNE_EVERY: TimeDelta = TimeDelta::hours(1);
/// The bytes of entries that are written or read at a time.
pub(super) const AT_A_TIME: usize = 8 << 20;

/// The entries of the load that is being made.
#[derive(Debug)]
pub(crate) struct JournalWriter {
    load_id: i64,
    now: DateTime<Utc>,
    first_piece: u64,
    next_piece: u64,
    waiting: Vec<ChangeRow>,
}

fn by_load(loads: std::ops::RangeInclusive<i64>) -> DataFrame {
    Column::new("load_id".into(), loads.collect::<Vec<_>>()).into_frame()
}

impl JournalWriter {
    pub(crate) fn new(load_id: i64, now: DateTime<Utc>) -> Self {
        Self { load_id, now, first_piece: 0, next_piece: 0, waiting: Vec::new() }
    }

    /// Goes on after the entries of a run that died, which only a sink without transactions keeps.
    pub(crate) async fn resume(&mut self, store: &mut Store) -> Result<()> {
        let entries = store.entries(self.load_id, self.load_id).await?;
        self.next_piece = entries.last().map_or(0, |entry| entry.piece + 1);
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.next_piece == self.first_piece
    }

    /// The number of its next entry.
    pub(crate) fn next_piece(&self) -> u64 {
        self.next_piece
    }

    /// For a task, which leaves the lower numbers to others.
    pub(crate) fn starting_at(self, first_piece: u64) -> Self {
        Self { first_piece, next_piece: first_piece, ..self }
    }

    /// Goes on after the entries that a task has made, up to this number.
    pub(crate) fn follow(&mut self, piece: u64) {
        self.next_piece = self.next_piece.max(piece);
    }

    /// Adds entries, and returns their numbers.
    pub(crate) async fn add(&mut self, store: &mut Store, pieces: Vec<Piece>) -> Result<std::ops::Range<u64>> {
        let first = self.next_piece;
        for Piece { header, size, rows } in pieces {
            let header = serde_json::json!(header).to_string();
            let piece = self.next_piece;
            self.waiting.push(ChangeRow { load_id: self.load_id, piece, made_at: self.now, size, header, rows });
            self.next_piece += 1;
        }
        if self.waiting.iter().flat_map(|row| &row.rows).map(Vec::len).sum::<usize>() > AT_A_TIME {
            self.flush(store).await?;
        }
        Ok(first..self.next_piece)
    }

    pub(crate) async fn flush(&mut self, store: &mut Store) -> Result<()> {
        let rows = ChangeRow::to_frame(&std::mem::take(&mut self.waiting))?;
        store.write(&ChangeRow::table(), &[Change::Insert(rows)]).await
    }

    /// Takes stored entries out again.
    pub(crate) async fn retract(&self, store: &mut Store, pieces: std::ops::Range<u64>) -> Result<()> {
        let rows: Vec<_> =
            pieces.map(|piece| ChangeRow { load_id: self.load_id, piece, ..Default::default() }).collect();
        store.write(&ChangeRow::table(), &[Change::Delete(ChangeRow::to_frame(&rows)?)]).await
    }
}

impl Store {
    /// The entries of some loads, in order.
    pub(crate) async fn entries(&mut self, from: i64, to: i64) -> Result<Vec<Entry>> {
        let rows = self.headers(from, to).await?;
        rows.iter().map(Entry::of).collect()
    }

    async fn headers(&mut self, from: i64, to: i64) -> Result<Vec<ChangeRow>> {
        let mut table = ChangeRow::table();
        table.columns.retain(|def| def.name != "rows");
        let found = self.fetch(&table, &by_load(from..=to)).await?;
        let mut rows = ChangeRow::from_frame(&frames::stack([&found], &ChangeRow::table().layout())?)?;
        rows.sort_by_key(|row| (row.load_id, row.piece));
        Ok(rows)
    }

    /// Some entries as they are stored, in order.
    pub(super) async fn entry_rows(&mut self, entries: impl Iterator<Item = &Entry>) -> Result<Vec<ChangeRow>> {
        let key = |entry: &Entry| ChangeRow { load_id: entry.load_id, piece: entry.piece, ..Default::default() };
        let table = ChangeRow::table();
        let keys = frames::select(&ChangeRow::to_frame(&entries.map(key).collect::<Vec<_>>())?, &table.key)?;
        let mut rows = ChangeRow::from_frame(&self.fetch(&table, &keys).await?)?;
        rows.sort_by_key(|row| (row.load_id, row.piece));
        Ok(rows)
    }

    /// Drops the loads that were made before `limit`, unless an undo that stays goes back to them.
    pub(crate) async fn prune_journal(
        &mut self,
        state: &mut JournalState,
        last_load: i64,
        limit: DateTime<Utc>,
    ) -> Result<()> {
        if state.oldest.is_none_or(|oldest| oldest > limit - PRUNE_EVERY) {
            return Ok(());
        }
        let mut rows = self.headers(state.from, last_load).await?;
        let expired = rows.iter().filter(|row| row.made_at <= limit).map(|row| row.load_id).max();
        let entries = rows.iter().map(Entry::of).collect::<Result<Vec<_>>>()?;
        state.from = rewind_point(&entries, expired.map_or(state.from, |last| last + 1));
        state.created_in.take_if(|load| *load < state.from);
        let gone: Vec<_> = rows.extract_if(.., |row| row.load_id < state.from).collect();
        state.oldest = rows.iter().map(|row| row.made_at.max(limit)).min();
        self.write(&ChangeRow::table(), &[Change::Delete(ChangeRow::to_frame(&gone)?)]).await
    }

    /// Writes each entry again with only the rows that `keep` leaves.
    pub(crate) async fn filter_journal(
        &mut self,
        schema: &Schema,
        entries: &[Entry],
        keep: impl Fn(DataFrame) -> Result<DataFrame> + Clone + Send + 'static,
    ) -> Result<()> {
        for some in batches(entries.iter()) {
            let stored = self.entry_rows(some.into_iter()).await?;
            let (decoder, keep) = (Decoder::new(schema), keep.clone());
            let filter = move || {
                let mut changed = Vec::new();
                for row in stored {
                    let all = decoder.decode(row.rows.as_deref().unwrap_or_default(), |_| true)?;
                    let kept = keep(all.clone())?;
                    if kept.height() < all.height() {
                        changed.push(ChangeRow { rows: Some(encode(&kept)?), ..row });
                    }
                }
                Ok(changed)
            };
            let changed = self.workers().run(filter).await?;
            self.put(&changed).await?;
        }
        Ok(())
    }
}

/// The entries that have rows, in groups that fit in memory.
pub(super) fn batches<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<Vec<&'a Entry>> {
    let (mut batches, mut bytes) = (Vec::<Vec<_>>::new(), 0);
    for entry in entries.filter(|entry| entry.size > 0) {
        bytes += entry.size as usize;
        match batches.last_mut().filter(|_| bytes <= AT_A_TIME) {
            Some(batch) => batch.push(entry),
            None => {
                bytes = entry.size as usize;
                batches.push(vec![entry]);
            }
        }
    }
    batches
}
