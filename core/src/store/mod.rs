//! The stored format, and typed access to it through a sink's transaction.

pub(crate) mod documents;
mod fork;
pub(crate) mod format;
pub(crate) mod key;
pub(crate) mod records;
pub(crate) mod rejects;
pub(crate) mod rows;
mod rules;
pub(crate) mod schema;
mod scopes;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use hashbrown::HashMap;
use polars::prelude::DataFrame;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::fork::{Chores, Widen};
use self::records::{FileRow, LoadRow, Record, RejectRow, StateRow};
pub(crate) use self::scopes::Among;
use crate::{Access, Change, Error, Part, RefusedRow, Result, Sink, Table, Transaction, Workers, frames};

/// An open transaction. It creates bookkeeping when there is first something to put in it.
pub(crate) struct Store {
    pub transaction: Box<dyn Transaction>,
    exists: HashMap<Part, bool>,
    /// The parts that an earlier format stored with fewer columns, and the names that they have.
    outdated: HashMap<Part, Vec<String>>,
    /// The table as the sink has it, once a rebuild has emptied it.
    emptied: Option<Table>,
    state: Vec<StateRow>,
    workers: Workers,
}

impl Store {
    /// Begins a transaction, unless the table is in a newer format.
    pub(crate) async fn open(sink: &dyn Sink, access: Access, workers: &Workers) -> Result<Self> {
        Self::of(sink.begin(access).await?, workers).await
    }

    /// The same for a transaction that has begun.
    pub(crate) async fn of(transaction: Box<dyn Transaction>, workers: &Workers) -> Result<Self> {
        let mut store = Self::new(transaction, workers);
        // The format comes first, and alone: a newer one may have other columns.
        let formats = store.scan(&StateRow::table(), &["format".into()]).await?;
        frames::column(&formats, "format")?.i64()?.iter().flatten().try_for_each(format::check_format)?;
        store.state = store.all().await?;
        Ok(store)
    }

    fn new(transaction: Box<dyn Transaction>, workers: &Workers) -> Self {
        Self {
            transaction,
            exists: HashMap::new(),
            outdated: HashMap::new(),
            emptied: None,
            state: Vec::new(),
            workers: workers.clone(),
        }
    }

    pub(crate) fn workers(&self) -> &Workers {
        &self.workers
    }

    pub(crate) fn state<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        self.state.iter().find(|row| row.name == name).map_or_else(|| Ok(T::default()), StateRow::decode)
    }

    pub(crate) async fn set_state<T: Serialize + DeserializeOwned + Default + PartialEq>(
        &mut self,
        name: &str,
        value: &T,
    ) -> Result<()> {
        if self.state::<T>(name)? == *value {
            return Ok(());
        }
        let row = StateRow::encode(name, value)?;
        self.state.retain(|stored| stored.name != name);
        self.state.push(row.clone());
        self.put(&[row]).await
    }

    async fn has(&mut self, part: Part) -> Result<bool> {
        if let Some(exists) = self.exists.get(&part) {
            return Ok(*exists);
        }
        let described = self.transaction.describe(part).await?;
        let width = match part {
            Part::Loads => LoadRow::table().columns.len(),
            Part::Files => FileRow::table().columns.len(),
            Part::Rejects => RejectRow::table().columns.len(),
            _ => 0,
        };
        if let Some(columns) = described.as_ref().filter(|columns| columns.len() < width) {
            self.outdated.insert(part, columns.iter().map(|column| column.name.clone()).collect());
        }
        self.exists.insert(part, described.is_some());
        Ok(described.is_some())
    }

    /// The definition that [`Part::Displaced`] has, in a table of format 1 that has not dropped it yet.
    pub(crate) async fn displaced(&mut self) -> Result<Option<Table>> {
        let columns = self.transaction.describe(Part::Displaced).await?;
        Ok(columns.map(|columns| Table { part: Part::Displaced, columns, key: Vec::new() }))
    }

    pub(crate) async fn ensure(&mut self, table: &Table) -> Result<()> {
        if !self.has(table.part).await? {
            self.transaction.create(table).await?;
            self.exists.insert(table.part, true);
        }
        if let Some(names) = self.outdated.remove(&table.part) {
            self.transaction.alter(&Table { columns: table.select(names)?, ..table.clone() }, table).await?;
        }
        Ok(())
    }

    /// Drops everything but the load log. The table is only emptied if it is given, and the sink can do that.
    pub(crate) async fn clear(&mut self, kept: Option<Table>) -> Result<()> {
        if kept.is_some() && self.transaction.empty().await? {
            self.emptied = kept;
        }
        for part in Part::ALL {
            if part != Part::Loads && (part != Part::Rows || self.emptied.is_none()) {
                self.remove(part).await?;
            }
        }
        self.state.clear();
        Ok(())
    }

    pub(crate) async fn remove(&mut self, part: Part) -> Result<()> {
        self.transaction.remove(part).await?;
        self.exists.insert(part, false);
        self.outdated.remove(&part);
        Ok(())
    }

    /// The rows of a part whose key starts as a row of `keys` does.
    pub(crate) async fn fetch(&mut self, table: &Table, keys: &DataFrame) -> Result<DataFrame> {
        if keys.height() == 0 || !self.has(table.part).await? {
            return Ok(DataFrame::empty());
        }
        let Some(stored) = self.outdated.get(&table.part) else {
            return self.transaction.fetch(table, &table.names(), keys).await;
        };
        let rows = self.transaction.fetch(table, stored, keys).await?;
        frames::stack([&rows], &table.layout())
    }

    /// Some columns of a whole part.
    pub(crate) async fn scan(&mut self, table: &Table, columns: &[String]) -> Result<DataFrame> {
        self.scan_where(table, columns, Ok).await
    }

    /// What `keep` leaves of each piece of a part.
    pub(crate) async fn scan_where(
        &mut self,
        table: &Table,
        columns: &[String],
        keep: impl Fn(DataFrame) -> Result<DataFrame> + Clone + Send + 'static,
    ) -> Result<DataFrame> {
        let mut kept = Vec::new();
        let workers = self.workers.clone();
        let mut pieces = self.pieces(table, columns, None).await?;
        while let Some(piece) = pieces.try_next().await? {
            let keep = keep.clone();
            kept.push(workers.run(move || keep(piece)).await?);
        }
        let layout: Vec<_> =
            table.select(columns)?.into_iter().map(|column| (column.name, column.ty.dtype())).collect();
        workers.run(move || frames::stack(&kept, &layout)).await
    }

    /// Some columns of a part as the sink streams them. One that does not exist has no pieces.
    pub(crate) async fn pieces(
        &mut self,
        table: &Table,
        columns: &[String],
        where_null: Option<&str>,
    ) -> Result<BoxStream<'_, Result<DataFrame>>> {
        if self.has(table.part).await? {
            // Whoever gathers the pieces fills the other columns with nulls.
            let stored = self.outdated.get(&table.part);
            let columns: Vec<_> =
                columns.iter().filter(|name| stored.is_none_or(|stored| stored.contains(name))).cloned().collect();
            self.transaction.scan(table, &columns, where_null).await
        } else {
            Ok(stream::empty().boxed())
        }
    }

    pub(crate) async fn all<R: Record>(&mut self) -> Result<Vec<R>> {
        let table = R::table();
        R::from_frame(&self.scan(&table, &table.names()).await?)
    }

    /// Applies changes with only the table's columns, and those in `extra`. Returns the rows that the sink refuses.
    pub(crate) async fn apply(&mut self, table: &Table, changes: &[Change], extra: &[&str]) -> Result<Vec<RefusedRow>> {
        let (mut fitted, mut sources) = (Vec::new(), Vec::new());
        for (index, change) in changes.iter().enumerate() {
            let mut rows = match change {
                Change::Delete(rows) => frames::select(rows, &table.key)?,
                _ => frames::select_present(change.rows(), table.columns.iter().map(|column| &column.name))?,
            };
            let sets_nothing = matches!(change, Change::Update(_)) && rows.width() == table.key.len();
            rows = frames::with(rows, frames::select(change.rows(), extra)?.into_columns())?;
            if rows.height() > 0 && !sets_nothing {
                fitted.push(change.with_rows(rows));
                sources.push(index);
            }
        }
        if !self.has(table.part).await? && fitted.iter().all(|change| matches!(change, Change::Delete(_)))
            || fitted.is_empty()
        {
            return Ok(Vec::new());
        }
        self.ensure(table).await?;
        let refused = self.transaction.apply(table, &fitted).await?;
        Ok(refused.into_iter().map(|row| RefusedRow { change: sources[row.change], ..row }).collect())
    }

    /// Writes bookkeeping, which a sink has no reason to refuse.
    pub(crate) async fn write(&mut self, table: &Table, changes: &[Change]) -> Result<()> {
        match self.apply(table, changes, &[]).await?.first() {
            Some(row) => Err(Error::storage(format!("the sink refused a row of {:?}: {}", table.part, row.reason))),
            None => Ok(()),
        }
    }

    /// Writes rows in place of any with the same keys.
    pub(crate) async fn replace(&mut self, table: &Table, rows: DataFrame) -> Result<()> {
        let old = self.has(table.part).await?.then(|| Change::Delete(rows.clone()));
        self.write(table, &old.into_iter().chain([Change::Insert(rows)]).collect::<Vec<_>>()).await
    }

    pub(crate) async fn put<R: Record>(&mut self, records: &[R]) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        self.replace(&R::table(), R::to_frame(records)?).await
    }

    pub(crate) async fn abandon(self) {
        self.transaction.abandon().await;
    }

    pub(crate) async fn commit(self) -> Result<()> {
        self.transaction.commit().await
    }
}
