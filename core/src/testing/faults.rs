//! A sink that fails on purpose.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{BoxFuture, pending};
use futures::lock::Mutex;
use futures::stream::BoxStream;
use polars::prelude::DataFrame;

use crate::{Abilities, Access, Change, ColumnDef, Error, Part, RefusedRow, Result, Sink, Table, Transaction};

/// How a call to a sink goes wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// It fails before it does anything.
    Before,
    /// It does its work, and then its reply is lost.
    ReplyLost,
    /// It starts, and is never polled again. [`Faulty::stalled`] then returns, so that the run can be dropped.
    Stall,
}

/// Wraps a sink, and makes one of the calls to it go wrong. Clones share their count of calls.
#[derive(Debug, Clone)]
pub struct Faulty {
    sink: Arc<dyn Sink>,
    fault: Fault,
    step: usize,
    is_lasting: bool,
    calls: Arc<AtomicUsize>,
    signal: futures::channel::mpsc::UnboundedSender<()>,
    stalls: Arc<Mutex<futures::channel::mpsc::UnboundedReceiver<()>>>,
}

impl Faulty {
    /// The call with this number goes wrong, counting from 0 and over all transactions.
    pub fn at(step: usize, fault: Fault, sink: Arc<dyn Sink>) -> Self {
        let (signal, stalls) = futures::channel::mpsc::unbounded();
        Self {
            sink,
            fault,
            step,
            is_lasting: false,
            calls: Arc::default(),
            signal,
            stalls: Arc::new(Mutex::new(stalls)),
        }
    }

    /// No transaction can begin after the fault, so not even the failure is logged.
    pub(super) fn lasting(self) -> Self {
        Self { is_lasting: true, ..self }
    }

    /// Whether that call has been made.
    pub fn has_struck(&self) -> bool {
        self.calls.load(SeqCst) > self.step
    }

    /// Returns once a call has stalled.
    pub async fn stalled(&self) {
        futures::StreamExt::next(&mut *self.stalls.lock().await).await;
    }

    async fn call<T>(&self, mut call: BoxFuture<'_, Result<T>>) -> Result<T> {
        if self.calls.fetch_add(1, SeqCst) != self.step {
            return call.await;
        }
        match self.fault {
            Fault::Before => {}
            Fault::ReplyLost => drop(call.await),
            Fault::Stall => {
                drop((&mut call).now_or_never());
                self.signal.unbounded_send(()).unwrap();
                pending::<()>().await;
            }
        }
        Err(Error::storage("a fault was injected"))
    }
}

#[async_trait]
impl Sink for Faulty {
    async fn begin(&self, access: Access) -> Result<Box<dyn Transaction>> {
        if self.is_lasting && self.has_struck() {
            return Err(Error::storage("the fault goes on"));
        }
        Ok(Box::new(FaultyTransaction { inner: self.call(self.sink.begin(access)).await?, faulty: self.clone() }))
    }

    fn column_name(&self, name: &str) -> String {
        self.sink.column_name(name)
    }

    fn abilities(&self) -> Abilities {
        self.sink.abilities()
    }
}

struct FaultyTransaction {
    inner: Box<dyn Transaction>,
    faulty: Faulty,
}

#[async_trait]
impl Transaction for FaultyTransaction {
    async fn describe(&mut self, part: Part) -> Result<Option<Vec<ColumnDef>>> {
        self.faulty.call(self.inner.describe(part)).await
    }

    async fn create(&mut self, table: &Table) -> Result<()> {
        self.faulty.call(self.inner.create(table)).await
    }

    async fn alter(&mut self, old: &Table, new: &Table) -> Result<()> {
        self.faulty.call(self.inner.alter(old, new)).await
    }

    async fn remove(&mut self, part: Part) -> Result<()> {
        self.faulty.call(self.inner.remove(part)).await
    }

    async fn fetch(&mut self, table: &Table, columns: &[String], keys: &DataFrame) -> Result<DataFrame> {
        self.faulty.call(self.inner.fetch(table, columns, keys)).await
    }

    async fn scan<'a>(
        &'a mut self,
        table: &Table,
        columns: &[String],
        where_null: Option<&str>,
    ) -> Result<BoxStream<'a, Result<DataFrame>>> {
        self.faulty.call(self.inner.scan(table, columns, where_null)).await
    }

    async fn apply(&mut self, table: &Table, changes: &[Change]) -> Result<Vec<RefusedRow>> {
        self.faulty.call(self.inner.apply(table, changes)).await
    }

    fn has_ended(&self) -> bool {
        self.inner.has_ended()
    }

    async fn has_triggers(&mut self) -> Result<bool> {
        self.inner.has_triggers().await
    }

    async fn respell(&mut self, table: &Table, rows: DataFrame) -> Result<DataFrame> {
        self.inner.respell(table, rows).await
    }

    async fn has_rows(&mut self) -> Result<Option<bool>> {
        self.inner.has_rows().await
    }

    async fn fetch_scopes(
        &mut self,
        table: &Table,
        columns: &[String],
        scopes: &DataFrame,
    ) -> Result<Option<DataFrame>> {
        self.faulty.call(self.inner.fetch_scopes(table, columns, scopes)).await
    }

    async fn empty(&mut self) -> Result<bool> {
        self.faulty.call(self.inner.empty()).await
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.faulty.call(self.inner.commit()).await
    }

    async fn abandon(self: Box<Self>) {
        self.inner.abandon().await;
    }
}
