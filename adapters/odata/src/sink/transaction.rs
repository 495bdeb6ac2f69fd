//! Joins a service's rows and a state store's bookkeeping, as a sink without transactions must.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt};
use landfall_core::names::{KEY, REFUSED};
use landfall_core::polars::prelude::DataFrame;
use landfall_core::{Access, Change, ColumnDef, Error, Journal, Part, RefusedRow, Result, Table, Transaction, Workers};

use super::fetch::Known;
use super::lease::{Lease, StateStore, check_unused};
use super::plan::{Plan, Write};
use super::remote::{Describe, Remote};

/// The name under which writes, and their rows' keys, are stored until they have been sent.
const UNSENT: &str = "unsent";

pub(crate) struct RemoteTransaction {
    describer: Box<dyn Describe>,
    remote: Option<Arc<Remote>>,
    known: Known,
    store: StateStore,
    /// When writing, it is open only from a change to the bookkeeping until the next call to the service.
    open: Option<Box<dyn Transaction>>,
    lease: Option<Lease>,
}

fn fixed() -> Error {
    Error::config("Landfall does not change the definition of a service's table")
}

impl RemoteTransaction {
    pub(crate) async fn begin(
        describer: Box<dyn Describe>,
        store: &StateStore,
        access: Access,
    ) -> Result<Box<dyn Transaction>> {
        let (open, lease) = match access {
            Access::Write => (None, Some(Lease::take(store).await?)),
            _ => {
                let mut open = store.sink.begin(access).await?;
                check_unused(&mut *open).await?;
                (Some(open), None)
            }
        };
        let mut this = Self { describer, remote: None, known: Known::default(), store: store.clone(), open, lease };
        if access == Access::Write {
            let unsent =
                Journal(&mut *store.sink.begin(Access::Read).await?).get::<(Vec<Write>, Vec<String>)>(UNSENT).await?;
            let (writes, keys) = unsent.unwrap_or_default();
            let reasons = this.send(&writes).await?;
            let mut refused: Vec<_> =
                keys.into_iter().zip(reasons).filter_map(|(key, reason)| reason.map(|_| key)).collect();
            if !refused.is_empty() {
                let mut journal = Journal(this.writing().await?);
                refused.extend(journal.get::<Vec<String>>(REFUSED).await?.unwrap_or_default());
                journal.put(REFUSED, &refused).await?;
            }
            this.flush().await?;
        }
        Ok(Box::new(this))
    }

    async fn remote(&mut self) -> Result<Arc<Remote>> {
        if let Some(remote) = &self.remote {
            return Ok(remote.clone());
        }
        Ok(self.remote.insert(Arc::new(self.describer.describe().await?)).clone())
    }

    async fn writing(&mut self) -> Result<&mut dyn Transaction> {
        if let (None, Some(lease)) = (&self.open, &self.lease) {
            self.open = Some(lease.begin().await?);
        }
        Ok(&mut **self.open.as_mut().ok_or_else(|| Error::internal("the state store is closed"))?)
    }

    async fn flush(&mut self) -> Result<()> {
        match self.lease.as_ref().and_then(|lease| Some((lease, self.open.take()?))) {
            Some((lease, transaction)) => lease.commit(transaction).await,
            None => Ok(()),
        }
    }

    /// Sends stored writes, and says why each was refused, if it was.
    async fn send(&mut self, writes: &[Write]) -> Result<Vec<Option<String>>> {
        if writes.is_empty() {
            return Ok(Vec::new());
        }
        let remote = self.remote().await?;
        let lease = self.lease.as_mut().ok_or_else(|| Error::internal("only a run with the lease can write"))?;
        let reasons = lease.guard(remote.send(writes)).await?;
        Journal(self.writing().await?).put(UNSENT, &[[(); 0]; 2]).await?;
        Ok(reasons)
    }

    async fn write_rows(&mut self, table: &Table, changes: &[Change]) -> Result<Vec<RefusedRow>> {
        let remote = self.remote().await?;
        remote.check_key(table)?;
        for change in changes {
            remote.resolve(change.rows(), &mut self.known.referents).await?;
        }
        let (known, table, planned) = (std::mem::take(&mut self.known), table.clone(), changes.to_vec());
        let previews = self.lease.is_none();
        let Plan { writes, rows, mut refused } =
            Workers::default().run(move || Plan::new(&remote, &known, &table, &planned, previews)).await?;
        if !previews && !writes.is_empty() {
            let keys = rows.iter().map(|(change, row)| Ok(changes[*change].rows().column(KEY)?.str()?.get(*row)));
            let keys = keys.collect::<Result<Vec<_>>>()?;
            Journal(self.writing().await?).put(UNSENT, &(&writes, keys)).await?;
            self.flush().await?;
            let reasons = self.send(&writes).await?.into_iter().zip(rows);
            refused.extend(
                reasons.filter_map(|(reason, (change, row))| {
                    Some(RefusedRow { change, row, column: None, reason: reason? })
                }),
            );
        }
        Ok(refused)
    }
}

#[async_trait]
impl Transaction for RemoteTransaction {
    async fn describe(&mut self, part: Part) -> Result<Option<Vec<ColumnDef>>> {
        match (part, &mut self.open) {
            (Part::Rows, _) => Ok(Some(self.remote().await?.fields.iter().map(|field| field.def.clone()).collect())),
            (_, Some(open)) => open.describe(part).await,
            (_, None) => self.store.sink.begin(Access::Read).await?.describe(part).await,
        }
    }

    async fn create(&mut self, table: &Table) -> Result<()> {
        if table.part == Part::Rows { Err(fixed()) } else { self.writing().await?.create(table).await }
    }

    async fn alter(&mut self, old: &Table, new: &Table) -> Result<()> {
        if new.part == Part::Rows { Err(fixed()) } else { self.writing().await?.alter(old, new).await }
    }

    async fn remove(&mut self, part: Part) -> Result<()> {
        if part == Part::Rows { Err(fixed()) } else { self.writing().await?.remove(part).await }
    }

    async fn fetch(&mut self, table: &Table, columns: &[String], keys: &DataFrame) -> Result<DataFrame> {
        match (table.part, &mut self.open) {
            (Part::Rows, _) => {
                let remote = self.remote().await?;
                // A key that cannot be used must not be recorded as the table's.
                remote.check_key(table)?;
                self.flush().await?;
                remote.fetch(table, columns, keys, &mut self.known).await
            }
            (_, Some(open)) => open.fetch(table, columns, keys).await,
            (_, None) => self.store.sink.begin(Access::Read).await?.fetch(table, columns, keys).await,
        }
    }

    async fn respell(&mut self, table: &Table, rows: DataFrame) -> Result<DataFrame> {
        let remote = self.remote().await?;
        remote.check_key(table)?;
        self.flush().await?;
        remote.respell(table, rows, &mut self.known).await
    }

    async fn scan<'a>(
        &'a mut self,
        table: &Table,
        columns: &[String],
        where_null: Option<&str>,
    ) -> Result<BoxStream<'a, Result<DataFrame>>> {
        if table.part == Part::Rows {
            self.flush().await?;
            return self.remote().await?.scan(columns.to_vec());
        }
        if let Some(open) = &mut self.open {
            return open.scan(table, columns, where_null).await;
        }
        let mut brief = self.store.sink.begin(Access::Read).await?;
        let pieces: Vec<_> = brief.scan(table, columns, where_null).await?.collect().await;
        Ok(stream::iter(pieces).boxed())
    }

    async fn apply(&mut self, table: &Table, changes: &[Change]) -> Result<Vec<RefusedRow>> {
        match table.part {
            Part::Rows => self.write_rows(table, changes).await,
            _ => self.writing().await?.apply(table, changes).await,
        }
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.writing().await?;
        match self.lease.take().zip(self.open.take()) {
            Some((lease, transaction)) => lease.release(transaction).await,
            None => Err(Error::internal("only a transaction that was begun for writing can commit")),
        }
    }

    async fn abandon(mut self: Box<Self>) {
        self.open = None;
        if let Some(lease) = self.lease.take() {
            lease.give_up().await;
        }
    }
}
