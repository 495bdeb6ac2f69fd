//! A source and a sink that hold frames in memory, for tests and for small jobs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use futures::lock::OwnedMutexGuard;
use futures::stream::{self, BoxStream, StreamExt};
use hashbrown::HashMap;
use polars::prelude::DataFrame;

use crate::frames::{self, NO_ROW};
use crate::merge::{Rows, distinct, find_in};
use crate::{
    Access, Batch, Change, ColumnDef, Error, Extract, Listing, Origin, Part, RefusedRow, Request, Result, Sink, Source,
    Table, Transaction, Workers,
};

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Named frames that act as files in a folder, or as the results of a query. Clones share them.
#[derive(Debug, Clone)]
pub struct MemorySource {
    files: bool,
    held: Arc<Mutex<Held>>,
}

#[derive(Debug, Default)]
struct Held {
    extracts: Vec<(Origin, Vec<Batch>)>,
    puts: u64,
}

impl MemorySource {
    /// Frames that act as files: each is loaded once, and again if it changes.
    pub fn files() -> Self {
        Self { files: true, held: Arc::default() }
    }

    /// Frames that act as query results: each run reads them again.
    pub fn queries() -> Self {
        Self { files: false, held: Arc::default() }
    }

    /// Adds a frame, in place of any with the same name. Its first row is line 2, as if under a header.
    pub fn put(&self, name: &str, as_of: DateTime<Utc>, frame: &DataFrame) -> Result<()> {
        let etag = locked(&self.held).puts.to_string();
        let origin =
            if self.files { Origin::file(name, as_of, format!("{as_of} {etag}")) } else { Origin::query(name, as_of) };
        self.put_extract(origin, vec![Batch::from_frame(frame, 2)?]);
        Ok(())
    }

    /// Adds an extract of any kind, in place of any with the same name.
    pub fn put_extract(&self, origin: Origin, batches: Vec<Batch>) {
        self.remove(&origin.name);
        let mut held = locked(&self.held);
        held.extracts.push((origin, batches));
        held.puts += 1;
    }

    /// Removes the extract with this name, if there is one.
    pub fn remove(&self, name: &str) {
        locked(&self.held).extracts.retain(|(origin, _)| origin.name != name);
    }
}

#[async_trait]
impl Source for MemorySource {
    fn reads_files(&self) -> bool {
        self.files
    }

    async fn read(&self, _: &Request) -> Result<Listing> {
        let extracts = locked(&self.held).extracts.clone().into_iter();
        let extracts =
            extracts.map(|(origin, batches)| Extract { origin, batches: stream::iter(batches).map(Ok).boxed() });
        Ok(Listing { extracts: extracts.collect(), skipped: Vec::new() })
    }
}

type Parts = HashMap<Part, (Table, DataFrame)>;

/// One table and its bookkeeping, as frames. Clones share them. Each write costs as much as the table is long.
#[derive(Debug, Clone, Default)]
pub struct MemorySink {
    committed: Arc<Mutex<Parts>>,
    writer: Arc<futures::lock::Mutex<()>>,
}

impl MemorySink {
    /// A sink with no table yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The table's committed rows.
    pub fn rows(&self) -> DataFrame {
        locked(&self.committed).get(&Part::Rows).map(|(_, rows)| rows.clone()).unwrap_or_default()
    }
}

#[async_trait]
impl Sink for MemorySink {
    async fn begin(&self, access: Access) -> Result<Box<dyn Transaction>> {
        let lock = if access == Access::Write { Some(self.writer.clone().lock_owned().await) } else { None };
        let parts = locked(&self.committed).clone();
        Ok(Box::new(MemoryTransaction { parts, committed: self.committed.clone(), lock }))
    }
}

struct MemoryTransaction {
    parts: Parts,
    committed: Arc<Mutex<Parts>>,
    lock: Option<OwnedMutexGuard<()>>,
}

impl MemoryTransaction {
    fn rows(&self, table: &Table) -> Result<DataFrame> {
        let part =
            self.parts.get(&table.part).ok_or_else(|| Error::storage(format!("there is no part {:?}", table.part)))?;
        Ok(part.1.clone())
    }

    fn reshape(&mut self, table: &Table, rows: DataFrame) -> Result<()> {
        self.parts.insert(table.part, (table.clone(), frames::stack([&rows], &table.layout())?));
        Ok(())
    }
}

#[async_trait]
impl Transaction for MemoryTransaction {
    async fn describe(&mut self, part: Part) -> Result<Option<Vec<ColumnDef>>> {
        Ok(self.parts.get(&part).map(|(table, _)| table.columns.clone()))
    }

    async fn create(&mut self, table: &Table) -> Result<()> {
        self.reshape(table, DataFrame::empty())
    }

    async fn alter(&mut self, old: &Table, new: &Table) -> Result<()> {
        self.reshape(new, self.rows(old)?)
    }

    async fn remove(&mut self, part: Part) -> Result<()> {
        self.parts.remove(&part);
        Ok(())
    }

    async fn fetch(&mut self, table: &Table, columns: &[String], keys: &DataFrame) -> Result<DataFrame> {
        let (rows, columns, keys) = (self.rows(table)?, columns.to_vec(), keys.clone());
        let fetch = move || {
            let names = frames::names_of(&keys);
            let found = find_in(&Rows::of(&rows, &names)?, &Rows::of(&keys, &names)?);
            frames::filter_by(&frames::select(&rows, columns)?, |row| found[row] != NO_ROW)
        };
        Workers::default().run(fetch).await
    }

    async fn scan<'a>(
        &'a mut self,
        table: &Table,
        columns: &[String],
        where_null: Option<&str>,
    ) -> Result<BoxStream<'a, Result<DataFrame>>> {
        let mut rows = self.rows(table)?;
        if let Some(name) = where_null {
            rows = frames::filter(&rows, frames::column(&rows, name)?.is_null().iter().flatten().collect())?;
        }
        Ok(stream::iter([frames::select(&rows, columns)]).boxed())
    }

    async fn apply(&mut self, table: &Table, changes: &[Change]) -> Result<Vec<RefusedRow>> {
        let (rows, key, changes) = (self.rows(table)?, table.key.clone(), changes.to_vec());
        let is_table = table.part == Part::Rows;
        let apply = move || {
            let apply = |rows: DataFrame, change: &Change| match change {
                Change::Update(updates)
                    if is_table && find_in(&Rows::of(updates, &key)?, &Rows::of(&rows, &key)?).contains(&NO_ROW) =>
                {
                    Err(Error::storage("a row to update is not in the table"))
                }
                _ => change.applied_to(&rows, &key),
            };
            let rows = changes.iter().try_fold(rows, apply)?;
            if !key.is_empty() && distinct(&frames::select(&rows, &key)?)?.height() < rows.height() {
                return Err(Error::storage("a key would be in the table twice"));
            }
            Ok(rows)
        };
        let rows = Workers::default().run(apply).await?;
        self.parts.entry(table.part).and_modify(|part| part.1 = rows);
        Ok(Vec::new())
    }

    async fn empty(&mut self) -> Result<bool> {
        Ok(self.parts.get_mut(&Part::Rows).map(|(_, rows)| *rows = rows.clear()).is_some())
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.lock
            .as_ref()
            .ok_or_else(|| Error::internal("only a transaction that was begun for writing can commit"))?;
        *locked(&self.committed) = self.parts;
        Ok(())
    }
}
