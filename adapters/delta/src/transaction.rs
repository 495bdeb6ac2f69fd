//! A transaction: a version's parts, changed in private until the commit.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use deltalake_core::arrow::datatypes::DataType;
use futures::stream::BoxStream;
use landfall_core::cluster::Forkable;
use landfall_core::names::{is_reserved, same, suggestion};
use landfall_core::polars::prelude::DataFrame;
use landfall_core::{Change, ColumnDef, Error, Part, RefusedRow, Result, Table, Transaction, Type, Value, Values};
use tokio::sync::OwnedMutexGuard;

use crate::DeltaTable;
use crate::convert::misfit;
use crate::desk::Desk;
use crate::feed::Feed;
use crate::field::{Field, Layout};
use crate::files::{BOOKKEEPING, File, Files};
use crate::fork::ForkRole;
use crate::log::{Commit, Version};
use crate::part::{Method, Stored};

pub(crate) struct DeltaTransaction {
    pub table: DeltaTable,
    pub base: Arc<Version>,
    pub parts: HashMap<Part, Stored>,
    pub files: Files,
    /// Only a writer has one.
    turn: Option<OwnedMutexGuard<()>>,
    /// The columns by which rows have been changed. There are none in a table with no key.
    pub key: Option<Vec<usize>>,
    /// Without it, readers of the change data feed take the changes from the files that came and went.
    pub feed: Option<Feed>,
    /// Whether every file of the rows has been replaced.
    pub is_overwritten: bool,
    /// The files that only went or came because they were compacted.
    pub compacted: HashSet<String>,
    pub role: ForkRole,
}

fn name_of(part: Part) -> String {
    format!("{part:?}").to_lowercase()
}

pub(crate) fn folder_of(part: Part) -> String {
    if part == Part::Rows { String::new() } else { format!("{BOOKKEEPING}/{}/", name_of(part)) }
}

pub(crate) fn existing(parts: &mut HashMap<Part, Stored>, part: Part) -> Result<&mut Stored> {
    parts.get_mut(&part).ok_or_else(|| Error::internal(format!("there is no part {part:?}")))
}

/// The rows that the table's definition does not allow.
fn refusals(layout: &Layout, changes: &[Change]) -> Result<Vec<RefusedRow>> {
    let mut refused = Vec::new();
    for (change, written) in changes.iter().enumerate().filter(|(_, change)| !matches!(change, Change::Delete(_))) {
        for (at, field) in layout.fields.iter().enumerate() {
            let (is_partition, length, ty, column) = (
                layout.partitions.contains(&at),
                field.length(),
                field.arrow(),
                written.rows().column(field.header()).ok(),
            );
            let is_narrow = matches!(ty, DataType::Int32 | DataType::Int16 | DataType::Int8 | DataType::Float32);
            let lacks_values = column.map_or(matches!(written, Change::Insert(_)), |column| column.has_nulls());
            if !((!field.nullable && lacks_values)
                || (column.is_some() && (is_partition || is_narrow || length.is_some())))
            {
                continue;
            }
            let values = column.map(Values::new).transpose()?;
            refused.extend((0..written.rows().height()).filter_map(|row| {
                let reason = misfit(
                    field,
                    is_partition,
                    length,
                    &ty,
                    values.as_ref().map_or(Value::Null, |values| values.get(row)),
                )?;
                Some(RefusedRow { change, row, column: Some(field.header().into()), reason })
            }));
        }
    }
    refused.sort_by_key(|row| (row.change, row.row));
    refused.dedup_by_key(|row| (row.change, row.row));
    Ok(refused)
}

impl DeltaTransaction {
    pub(crate) fn new(table: DeltaTable, base: Arc<Version>, files: Files, turn: Option<OwnedMutexGuard<()>>) -> Self {
        let stored = |part| {
            Some((
                part,
                if part == Part::Rows { base.rows.as_ref() } else { base.manifest.parts.get(&name_of(part)) }?.clone(),
            ))
        };
        let parts = Part::ALL.into_iter().filter_map(stored).collect();
        let feed = base.definition.is_on("delta.enableChangeDataFeed").then(Feed::default);
        Self {
            parts,
            table,
            base,
            files,
            turn,
            key: None,
            feed,
            is_overwritten: false,
            compacted: HashSet::new(),
            role: ForkRole::Alone,
        }
    }

    pub(crate) fn uses_vectors(&self, part: Part) -> bool {
        part == Part::Rows && (self.table.deletion_vectors || self.base.definition.uses_vectors())
    }

    fn overwrite(&mut self) -> Result<()> {
        (self.key, self.feed, self.is_overwritten) = (None, None, true);
        self.check_may_change_rows()
    }

    fn check_may_change_rows(&self) -> Result<()> {
        match self.base.definition.is_on("delta.appendOnly") {
            true => Err(Error::config("the table is append-only (delta.appendOnly), so its rows cannot be changed")),
            false => Ok(()),
        }
    }

    /// Deletes the files that this transaction has made and since replaced.
    pub(crate) async fn drop_replaced(&self, others: &[File]) {
        let files = self.parts.values().flat_map(|part| &part.files).chain(others);
        let live: HashSet<_> = files.flat_map(File::paths).collect();
        self.files.keep_only(|path| live.contains(path)).await;
    }

    /// Makes changes that the table allows.
    async fn write(&mut self, table: &Table, changes: &[Change]) -> Result<()> {
        let (uses_vectors, defers) = (self.uses_vectors(table.part), self.role.defers(table.part));
        let (stored, folder) = (existing(&mut self.parts, table.part)?, folder_of(table.part));
        let (desk, is_rows) = (Desk { files: &self.files, folder: &folder }, table.part == Part::Rows);
        let key = if is_rows { stored.layout.positions(&table.key).unwrap_or_default() } else { Vec::new() };
        // The feed follows a row by its key.
        if is_rows && (key.is_empty() || self.key.replace(key.clone()).is_some_and(|former| former != key)) {
            self.feed = None;
        }
        let mut feed = self.feed.as_mut().filter(|_| is_rows);
        let method = Method { uses_vectors, defers, keeps_preimages: feed.is_some() };
        for run in changes.chunk_by(|a, b| !is_insert(a) && !is_insert(b)) {
            if let [Change::Insert(rows)] = run {
                stored.insert(desk, rows).await?;
                feed.as_mut().map(|feed| feed.insert(&stored.layout, &key, rows)).transpose()?;
                continue;
            }
            let preimages = stored.edit(desk, table, run, method).await?;
            if let Some(feed) = &mut feed {
                feed.edit(&self.files, (&stored.layout, &key), preimages).await?;
            }
        }
        self.drop_replaced(self.feed.as_ref().map_or(&[], |feed| &feed.preimages)).await;
        Ok(())
    }
}

fn is_insert(change: &Change) -> bool {
    matches!(change, Change::Insert(_))
}

#[async_trait]
impl Transaction for DeltaTransaction {
    async fn describe(&mut self, part: Part) -> Result<Option<Vec<ColumnDef>>> {
        Ok(self.parts.get(&part).map(|stored| stored.layout.schema().map(Field::def).collect()))
    }

    async fn create(&mut self, table: &Table) -> Result<()> {
        let is_rows = table.part == Part::Rows;
        let mut layout = if is_rows { self.base.definition.empty_layout() } else { Layout::default() };
        let former = self.base.rows.iter().filter(|_| is_rows).flat_map(|rows| &rows.layout.fields);
        let unread = former.clone().filter(|field| field.ty().is_none() || !field.is_in_schema());
        let former: HashMap<_, _> = former.map(|field| (field.header(), field)).collect();
        table.columns.iter().for_each(|def| layout.push(def, former.get(&*def.name).copied()));
        // A rebuild keeps the columns that the pipeline does not see.
        let unread = unread.filter(|field| table.columns.iter().all(|def| !same(&def.name, &field.name)));
        layout.fields.extend(unread.cloned());
        for name in self.table.partition_by.iter().filter(|_| is_rows) {
            let at = table.columns.iter().position(|def| same(&def.name, name) && def.ty != Type::Binary);
            let nearest = || suggestion(name, table.columns.iter().map(|def| def.name.as_str()));
            let at =
                at.ok_or_else(|| Error::config(format!("there is no column {name:?} to partition by{}", nearest())))?;
            if layout.partitions.contains(&at) {
                return Err(Error::config(format!("`partition_by` names {name:?} twice")));
            }
            layout.partitions.push(at);
        }
        self.parts.insert(table.part, Stored::new(layout, Vec::new()));
        Ok(())
    }

    async fn alter(&mut self, _: &Table, new: &Table) -> Result<()> {
        let mut layout = Layout::clone(&existing(&mut self.parts, new.part)?.layout);
        for def in &new.columns {
            match layout.position(&def.name) {
                Ok(at) if layout.fields[at].ty() == Some(def.ty) => {}
                Ok(at) => layout.fields[at] = layout.fields[at].clone().typed(def.ty),
                Err(_) => layout.push(def, None),
            }
        }
        if new.part == Part::Rows {
            if !existing(&mut self.parts, new.part)?.layout.widened_in(&layout).is_empty() {
                self.overwrite()?;
            }
            self.base.definition.with(Some(&layout), false)?;
        }
        existing(&mut self.parts, new.part)?
            .reshape(Desk { files: &self.files, folder: &folder_of(new.part) }, layout)
            .await
    }

    async fn remove(&mut self, part: Part) -> Result<()> {
        if part == Part::Rows {
            self.overwrite()?;
        }
        self.parts.remove(&part);
        Ok(())
    }

    async fn fetch(&mut self, table: &Table, columns: &[String], keys: &DataFrame) -> Result<DataFrame> {
        existing(&mut self.parts, table.part)?.fetch(Desk { files: &self.files, folder: "" }, columns, keys).await
    }

    async fn fetch_scopes(
        &mut self,
        table: &Table,
        columns: &[String],
        scopes: &DataFrame,
    ) -> Result<Option<DataFrame>> {
        self.fetch(table, columns, scopes).await.map(Some)
    }

    async fn scan<'a>(
        &'a mut self,
        table: &Table,
        columns: &[String],
        where_null: Option<&str>,
    ) -> Result<BoxStream<'a, Result<DataFrame>>> {
        existing(&mut self.parts, table.part)?.scan(&self.files, columns, where_null)
    }

    async fn apply(&mut self, table: &Table, changes: &[Change]) -> Result<Vec<RefusedRow>> {
        if table.part == Part::Rows && !changes.iter().all(is_insert) {
            self.check_may_change_rows()?;
        }
        let (layout, checked) = (existing(&mut self.parts, table.part)?.layout.clone(), changes.to_vec());
        let refused = self.files.workers.run(move || refusals(&layout, &checked)).await?;
        if refused.is_empty() {
            self.write(table, changes).await?;
        }
        Ok(refused)
    }

    fn notes(&self) -> Vec<String> {
        let zoneless = |rows: Option<&Stored>| -> Vec<String> {
            let fields = rows.into_iter().flat_map(|rows| rows.layout.schema());
            fields.filter(|field| field.ty() == Some(Type::Timestamp)).map(|field| field.header().into()).collect()
        };
        let (known, mut new) = (zoneless(self.base.rows.as_ref()), zoneless(self.parts.get(&Part::Rows)));
        new.retain(|name| !known.contains(name) && !is_reserved(name));
        let note = format!(
            "the times in {new:?} have no zone, so they are stored as timestamp_ntz, which Fabric's SQL endpoint \
             hides; to store them in UTC, give the source a `zone` and rebuild"
        );
        Vec::from_iter(Some(note).filter(|_| !new.is_empty()))
    }

    fn forkable(&mut self) -> Option<&mut dyn Forkable> {
        Some(self)
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.turn
            .as_ref()
            .ok_or_else(|| Error::internal("only a transaction that was begun for writing can commit"))?;
        let key = self.key.take().unwrap_or_default();
        let feed = match self.feed.take().zip(self.parts.get(&Part::Rows)) {
            Some((feed, rows)) => feed.finish(&self.files, rows, &key).await?,
            None => Vec::new(),
        };
        for part in Part::ALL {
            let (uses_vectors, desk) = (self.uses_vectors(part), Desk { files: &self.files, folder: &folder_of(part) });
            let Some(stored) = self.parts.get_mut(&part) else { continue };
            for chore in stored.chores(desk.files, uses_vectors) {
                self.compacted.extend(stored.rewrite(desk, &chore).await?);
            }
        }
        self.drop_replaced(&feed).await;
        let rows = self.parts.remove(&Part::Rows);
        let commit = Commit {
            definition: self
                .base
                .definition
                .with(rows.as_ref().map(|rows| &*rows.layout), self.table.deletion_vectors)?,
            rows,
            parts: self.parts.drain().map(|(part, stored)| (name_of(part), stored.at_rest())).collect(),
            compacted: std::mem::take(&mut self.compacted),
            feed,
            key,
            is_overwritten: self.is_overwritten,
        };
        let version = commit.make(&self.base, &self.files).await.map_err(|error| error.at(&self.table))?;
        *self.table.shared.known.lock().await = Some(Arc::new(version));
        Ok(())
    }

    async fn abandon(self: Box<Self>) {
        self.files.keep_only(|_| false).await;
    }
}
