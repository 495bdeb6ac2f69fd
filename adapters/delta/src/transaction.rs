//! A transaction: a version's parts, changed in private until the commit.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use deltalake_core::arrow::datatypes::DataType;
use futures::stream::BoxStream;
use landfall_core::names::{same, suggestion};
use landfall_core::polars::prelude::DataFrame;
use landfall_core::{Change, ColumnDef, Error, Part, RefusedRow, Result, Table, Transaction, Type, Value, Values};
use tokio::sync::OwnedMutexGuard;

use crate::DeltaTable;
use crate::convert::misfit;
use crate::field::{Field, Layout};
use crate::files::{BOOKKEEPING, Files};
use crate::log::{Commit, Definition, Version};
use crate::part::{Desk, Stored};

pub(crate) struct DeltaTransaction {
    table: DeltaTable,
    base: Arc<Version>,
    parts: HashMap<Part, Stored>,
    files: Files,
    /// Only a writer has one.
    turn: Option<OwnedMutexGuard<()>>,
}

fn name_of(part: Part) -> String {
    format!("{part:?}").to_lowercase()
}

fn folder_of(part: Part) -> String {
    if part == Part::Rows { String::new() } else { format!("{BOOKKEEPING}/{}/", name_of(part)) }
}

fn existing(parts: &mut HashMap<Part, Stored>, part: Part) -> Result<&mut Stored> {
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
        Self { parts: Part::ALL.into_iter().filter_map(stored).collect(), table, base, files, turn }
    }

    fn check_may_change_rows(&self) -> Result<()> {
        match self.base.definition.as_ref().and_then(|definition| definition.property("delta.appendOnly")) {
            Some(value) if value.eq_ignore_ascii_case("true") => {
                Err(Error::config("the table is append-only (delta.appendOnly), so its rows cannot be changed"))
            }
            _ => Ok(()),
        }
    }

    /// Deletes the files that this transaction has made and since replaced.
    async fn drop_replaced(&self) {
        let live: HashSet<_> =
            self.parts.values().flat_map(|part| &part.files).map(|file| file.path.as_str()).collect();
        self.files.keep_only(|path| live.contains(path)).await;
    }
}

#[async_trait]
impl Transaction for DeltaTransaction {
    async fn describe(&mut self, part: Part) -> Result<Option<Vec<ColumnDef>>> {
        Ok(self.parts.get(&part).map(|stored| stored.layout.fields.iter().map(Field::def).collect()))
    }

    async fn create(&mut self, table: &Table) -> Result<()> {
        let mut layout = Layout::default();
        table.columns.iter().for_each(|def| layout.fields.push(Field::new(def, &layout.fields)));
        for name in self.table.partition_by.iter().filter(|_| table.part == Part::Rows) {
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
                Err(_) => layout.fields.push(Field::new(def, &layout.fields)),
            }
        }
        if new.part == Part::Rows {
            if !existing(&mut self.parts, new.part)?.layout.widened_in(&layout).is_empty() {
                self.check_may_change_rows()?;
            }
            Definition::check(&layout, self.base.definition.as_ref())?;
        }
        existing(&mut self.parts, new.part)?
            .reshape(Desk { files: &self.files, folder: &folder_of(new.part) }, layout)
            .await
    }

    async fn remove(&mut self, part: Part) -> Result<()> {
        if part == Part::Rows {
            self.check_may_change_rows()?;
        }
        self.parts.remove(&part);
        Ok(())
    }

    async fn fetch(&mut self, table: &Table, columns: &[String], keys: &DataFrame) -> Result<DataFrame> {
        existing(&mut self.parts, table.part)?.fetch(Desk { files: &self.files, folder: "" }, columns, keys).await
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
        let is_insert = |change: &Change| matches!(change, Change::Insert(_));
        if table.part == Part::Rows && !changes.iter().all(is_insert) {
            self.check_may_change_rows()?;
        }
        let (stored, folder) = (existing(&mut self.parts, table.part)?, folder_of(table.part));
        let (desk, layout, checked) =
            (Desk { files: &self.files, folder: &folder }, stored.layout.clone(), changes.to_vec());
        let refused = self.files.workers.run(move || refusals(&layout, &checked)).await?;
        if refused.is_empty() {
            for run in changes.chunk_by(|a, b| !is_insert(a) && !is_insert(b)) {
                match run {
                    [Change::Insert(rows)] => stored.insert(desk, rows).await?,
                    edits => stored.edit(desk, table, edits).await?,
                }
            }
            self.drop_replaced().await;
        }
        Ok(refused)
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.turn
            .as_ref()
            .ok_or_else(|| Error::internal("only a transaction that was begun for writing can commit"))?;
        let mut compacted = HashSet::new();
        for (part, stored) in &mut self.parts {
            compacted.extend(stored.compact(Desk { files: &self.files, folder: &folder_of(*part) }).await?);
        }
        self.drop_replaced().await;
        let rows = self.parts.remove(&Part::Rows).map(Stored::at_rest);
        let parts = self.parts.drain().map(|(part, stored)| (name_of(part), stored.at_rest())).collect();
        let version = Commit { rows, parts, compacted }
            .make(&self.base, &self.files)
            .await
            .map_err(|error| error.at(&self.table))?;
        *self.table.shared.known.lock().await = Some(Arc::new(version));
        Ok(())
    }

    async fn abandon(self: Box<Self>) {
        self.files.keep_only(|_| false).await;
    }
}
