//! Finds the rows that some loads changed: by the journal, or by a scan where that does not cover them.

use std::sync::Arc;

use futures::channel::mpsc;
use futures::stream::{self, BoxStream};
use futures::{SinkExt, StreamExt, TryStreamExt};
use polars::prelude::DataFrame;

use super::pick::{Loads, Picker};
use crate::journal::{Entry, Excerpt, Range, Rewind, Wanted, key_columns};
use crate::merge::{with_keys, without_keys};
use crate::names::KEY;
use crate::pipeline::Pipeline;
use crate::store::Store;
use crate::store::format::{TABLE_STATE, TableState};
use crate::store::schema::Schema;
use crate::{Batch, Part, Result, Table, frames};

/// What an extract of a chain holds.
#[derive(Clone)]
pub(super) enum Holding {
    Rows(Arc<Picker>),
    DeletedKeys,
}

struct Feed {
    upstream: Pipeline,
    loads: Loads,
    holding: Holding,
    notes: Vec<String>,
    line: u64,
    sender: mpsc::Sender<Result<Batch>>,
}

/// The batches, which are read in one transaction. There is at least one.
pub(super) fn batches(
    upstream: &Pipeline,
    loads: Loads,
    holding: Holding,
    notes: Vec<String>,
) -> BoxStream<'static, Result<Batch>> {
    let (sender, receiver) = mpsc::channel(1);
    let feed = Feed { upstream: upstream.clone(), loads, holding, notes, line: 1, sender };
    stream::select(receiver, stream::once(feed.run()).filter_map(|end| async { end.err().map(Err) })).boxed()
}

impl Feed {
    async fn run(mut self) -> Result<()> {
        let (mut store, schema) = self.upstream.open().await?;
        let TableState { journal, last_load, .. } = store.state(TABLE_STATE)?;
        let first = self.loads.0 + 1;
        let is_covered = journal.is_some_and(|it| it.from <= first && it.created_in.is_none_or(|load| load < first));
        let (part, follows_files) = match &self.holding {
            Holding::Rows(picker) => (Part::Rows, picker.ignores_tidying),
            Holding::DeletedKeys => (Part::Tombstones, false),
        };
        self.send(frames::stack([], &schema.part(part).layout())?, &schema).await?;
        if let Some(displaced) = store.displaced().await?.filter(|_| follows_files) {
            self.scan(&mut store, &schema, &displaced).await?;
        }
        if let Some(journal) = journal.filter(|_| is_covered || follows_files || part == Part::Tombstones) {
            let mut entries = store.entries(first.max(journal.from), last_load).await?;
            entries.retain(|entry| entry.changes(Part::Rows) || entry.changes(part));
            let last = self.loads.1;
            let of_entries = |entry: &Entry| entry.load_id <= last && !entry.is_touch();
            let wanted = Wanted { of_entries: &of_entries, of_table: false, limit: None };
            let excerpt =
                Excerpt::read(&mut store, &self.upstream.0, &schema, entries, wanted, |_| follows_files).await?;
            for index in 0.. {
                let Some(range) = excerpt.range(&mut store, index).await? else { break };
                if part == Part::Tombstones {
                    let deleted = without_keys(&range.keys, &schema.unflagged(range.now.rows.clone())?)?;
                    self.send_picked(vec![key_columns(&deleted, &schema)?.drop(KEY)?]).await?;
                    continue;
                }
                let rows = range.now.rows.clone();
                for earlier in self.gone_with_their_files(&schema, &excerpt.entries, range).await? {
                    self.send(earlier, &schema).await?;
                }
                if is_covered {
                    self.send(rows, &schema).await?;
                }
            }
        }
        if is_covered { Ok(()) } else { self.scan(&mut store, &schema, &schema.part(part)).await }
    }

    /// The rows that a mirror has had since, and lost with their files. The next pipeline has not read them yet.
    async fn gone_with_their_files(
        &self,
        schema: &Arc<Schema>,
        entries: &Arc<[Entry]>,
        range: Range,
    ) -> Result<Vec<DataFrame>> {
        let Holding::Rows(picker) = self.holding.clone() else { return Ok(Vec::new()) };
        let (schema, entries) = (schema.clone(), entries.clone());
        let rewind = move || {
            let (mut rewind, mut earlier) = (Rewind::new(&schema, range.now), Vec::new());
            for (entry, rows) in entries.iter().zip(&range.rows).rev().filter(|(_, rows)| rows.height() > 0) {
                rewind.back(&entry.header.kind, rows)?;
                if !entry.is_touch() {
                    earlier.insert(0, picker.orphans(&with_keys(&rewind.state.rows, rows)?)?);
                }
            }
            Ok(earlier)
        };
        self.upstream.0.tuning.workers.run(rewind).await
    }

    async fn scan(&mut self, store: &mut Store, schema: &Arc<Schema>, table: &Table) -> Result<()> {
        let mut pieces = store.pieces(table, &table.names(), None).await?;
        while let Some(piece) = pieces.try_next().await? {
            self.send(
                frames::stack(
                    [&piece],
                    &schema.part(if table.part == Part::Displaced { Part::Rows } else { table.part }).layout(),
                )?,
                schema,
            )
            .await?;
        }
        Ok(())
    }

    /// Sends what the next pipeline needs of some rows of the table, or of its tombstones.
    async fn send(&mut self, rows: DataFrame, schema: &Arc<Schema>) -> Result<()> {
        let (holding, loads, schema) = (self.holding.clone(), self.loads, schema.clone());
        let pick = move || match holding {
            Holding::Rows(picker) => picker.pick(&schema.unflagged(rows)?),
            Holding::DeletedKeys => {
                let written = frames::filter(&rows, loads.wrote(&rows)?.into_iter().collect())?;
                Ok(vec![key_columns(&written, &schema)?.drop(KEY)?])
            }
        };
        let picked = self.upstream.0.tuning.workers.run(pick).await?;
        self.send_picked(picked).await
    }

    async fn send_picked(&mut self, picked: Vec<DataFrame>) -> Result<()> {
        for rows in picked {
            let line = self.line;
            let batch = self.upstream.0.tuning.workers.run(move || Batch::from_frame(&rows, line)).await?;
            self.line += batch.lines.len() as u64;
            let (occasion, token) = (self.loads.0.to_string(), Some(self.loads.1.to_string()));
            // If the reader has gone, this future is about to be dropped.
            _ = self.sender.send(Ok(Batch { occasion, token, notes: std::mem::take(&mut self.notes), ..batch })).await;
        }
        Ok(())
    }
}
