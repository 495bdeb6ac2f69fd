//! A transaction on a server: the lock, reading, and the temporary tables that writing goes through.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::stream::BoxStream;
use landfall_core::{
    Access, Change, ColumnDef, Error, ErrorKind, Part, RefusedRow, Result, Table, Transaction, Type, Value,
};
use polars::prelude::DataFrame;
use xxhash_rust::xxh3::xxh3_64;

use super::{Catalogued, Connection, Dialect, Name, Native};
use crate::frames::{index_order, names_of};
use crate::{Observer, Options, blocking};

pub(crate) struct ServerTransaction {
    pub(super) connection: Box<dyn Connection>,
    pub(super) dialect: &'static dyn Dialect,
    name: Name,
    natives: HashMap<Part, Arc<Vec<Native>>>,
    temporaries: usize,
    on_definition: Observer,
}

/// Rows in a temporary table. Its columns are `n`, each row's position, and then `c0`, `c1` and so on.
pub(super) struct Stage {
    pub name: String,
    /// The table's column for each staged one.
    pub columns: Vec<Native>,
    /// Which staged columns hold a null.
    pub has_nulls: Vec<bool>,
}

impl ServerTransaction {
    pub(crate) async fn begin(
        mut connection: Box<dyn Connection>,
        dialect: &'static dyn Dialect,
        mut name: Name,
        access: Access,
        options: &Options,
    ) -> Result<Self> {
        connection.execute(dialect.begin(access)).await?;
        if name.schema.is_none() {
            let table = dialect.quote(&name.table);
            let schema = connection
                .scalar(dialect.schema_of(), Some(Value::Text(&table)), Type::Text, |schema| schema.to_string())
                .await?;
            name.schema = Some(
                Some(schema)
                    .filter(|schema| !schema.is_empty())
                    .ok_or_else(|| Error::config("the user has no default schema; name one"))?,
            );
        }
        let lock = dialect.try_lock(xxh3_64(format!("landfall {}", name.quoted(dialect).to_lowercase()).as_bytes()));
        let (started, mut pause) = (Instant::now(), Duration::from_millis(5));
        // Asking again and again, rather than waiting on the server, lets a run that is dropped stop at once.
        while access != Access::Read
            && !connection.scalar(&lock, None, Type::Boolean, |taken| taken == Value::Boolean(true)).await?
        {
            if started.elapsed() >= options.lock_timeout {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    format!("another run still holds the table {:?}", name.table),
                ));
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
        Ok(Self {
            connection,
            dialect,
            name,
            natives: HashMap::new(),
            temporaries: 0,
            on_definition: options.on_definition.clone(),
        })
    }

    /// A part's qualified and quoted name.
    pub(super) fn table(&self, part: Part) -> String {
        self.name.of_part(part, self.dialect)
    }

    pub(super) fn list(&self, names: &[String]) -> String {
        names.iter().map(|name| self.dialect.quote(name)).collect::<Vec<_>>().join(", ")
    }

    /// Runs statements that change a part's definition.
    pub(super) async fn redefine(
        &mut self,
        part: Part,
        statements: impl IntoIterator<Item = String, IntoIter: Send>,
    ) -> Result<()> {
        self.natives.remove(&part);
        for statement in statements {
            (self.on_definition)(&statement);
            self.connection.execute(&statement).await?;
        }
        Ok(())
    }

    async fn all_natives(&mut self, part: Part) -> Result<Arc<Vec<Native>>> {
        if let Some(natives) = self.natives.get(&part) {
            return Ok(natives.clone());
        }
        let table = self.table(part);
        let rows =
            self.connection.frame(self.dialect.catalogue(), Some(Value::Text(&table)), Catalogued::columns()).await?;
        let natives: Arc<Vec<_>> =
            Arc::new(Catalogued::all(&rows)?.into_iter().map(|column| self.dialect.native(column)).collect());
        self.natives.insert(part, natives.clone());
        Ok(natives)
    }

    pub(super) async fn natives(&mut self, part: Part, names: &[String]) -> Result<Vec<Native>> {
        let all = self.all_natives(part).await?;
        let by_name: HashMap<_, _> = all.iter().map(|native| (&native.column.name, native)).collect();
        let lacks = |name| Error::storage(format!("the table {} has no column {name:?}", self.table(part)));
        names.iter().map(|name| by_name.get(name).map(|native| (*native).clone()).ok_or_else(|| lacks(name))).collect()
    }

    /// Creates a temporary table with the columns `n`, `c0`, `c1` and so on.
    pub(super) async fn temporary(&mut self, types: &[Type]) -> Result<String> {
        self.temporaries += 1;
        let columns = types.iter().enumerate().map(|(index, ty)| (format!("c{index}"), *ty));
        let (name, create) = self
            .dialect
            .temporary(self.temporaries, &[("n".into(), Type::Integer)].into_iter().chain(columns).collect::<Vec<_>>());
        self.connection.execute(&create).await?;
        Ok(name)
    }

    pub(super) async fn stage(&mut self, table: &Table, rows: &DataFrame, order: Vec<usize>) -> Result<Stage> {
        let names = names_of(rows);
        let types: Vec<_> = table.select(&names)?.into_iter().map(|column| column.ty).collect();
        let name = self.temporary(&types).await?;
        self.connection.stage(&name, rows.clone(), types, order).await?;
        let has_nulls = rows.columns().iter().map(|column| column.null_count() > 0).collect();
        Ok(Stage { name, columns: self.natives(table.part, &names).await?, has_nulls })
    }

    pub(super) async fn drop_temporary(&mut self, name: &str) -> Result<()> {
        Ok(self.connection.execute(&format!("DROP TABLE {name}")).await?)
    }

    /// The condition that joins staged rows, `s`, to the table's, `t`.
    pub(super) fn on_key(&self, table: &Table, stage: &Stage) -> String {
        let equal = |(index, native): (usize, &Native)| {
            let (stored, staged) = (format!("t.{}", self.dialect.quote(&native.column.name)), format!("s.c{index}"));
            let equal = self.dialect.equal(&stored, &staged, native);
            if stage.has_nulls[index] { format!("({equal} OR ({stored} IS NULL AND {staged} IS NULL))") } else { equal }
        };
        let keys = stage.columns.iter().enumerate().filter(|(_, native)| table.key.contains(&native.column.name));
        keys.map(equal).collect::<Vec<_>>().join(" AND ")
    }

    async fn select(&mut self, table: &Table, columns: &[String]) -> Result<String> {
        let (dialect, natives) = (self.dialect, self.natives(table.part, columns).await?);
        let list: Vec<_> =
            natives.iter().map(|native| native.read(&format!("t.{}", dialect.quote(&native.column.name)))).collect();
        Ok(format!("SELECT {} FROM {} t", list.join(", "), self.table(table.part)))
    }
}

#[async_trait]
impl Transaction for ServerTransaction {
    async fn describe(&mut self, part: Part) -> Result<Option<Vec<ColumnDef>>> {
        let natives = self.all_natives(part).await?;
        Ok((!natives.is_empty()).then(|| natives.iter().map(Native::def).collect()))
    }

    async fn create(&mut self, table: &Table) -> Result<()> {
        self.create_table(table).await
    }

    async fn alter(&mut self, old: &Table, new: &Table) -> Result<()> {
        self.alter_table(old, new).await
    }

    async fn remove(&mut self, part: Part) -> Result<()> {
        self.redefine(part, [format!("DROP TABLE IF EXISTS {}", self.table(part))]).await
    }

    async fn fetch(&mut self, table: &Table, columns: &[String], keys: &DataFrame) -> Result<DataFrame> {
        let (rows, first) = (keys.clone(), table.key.first().cloned());
        let stage = self.stage(table, keys, blocking(move || index_order(&rows, first.as_ref())).await?).await?;
        let sql =
            format!("{} JOIN {} s ON {}", self.select(table, columns).await?, stage.name, self.on_key(table, &stage));
        let found = self.connection.frame(&sql, None, table.select(columns)?).await?;
        self.drop_temporary(&stage.name).await?;
        Ok(found)
    }

    async fn scan<'a>(
        &'a mut self,
        table: &Table,
        columns: &[String],
        where_null: Option<&str>,
    ) -> Result<BoxStream<'a, Result<DataFrame>>> {
        let condition =
            where_null.map(|name| format!(" WHERE t.{} IS NULL", self.dialect.quote(name))).unwrap_or_default();
        let sql = self.select(table, columns).await? + &condition;
        self.connection.frames(&sql, None, table.select(columns)?).await
    }

    async fn apply(&mut self, table: &Table, changes: &[Change]) -> Result<Vec<RefusedRow>> {
        self.apply_all(table, changes).await
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        Ok(self.connection.execute(super::COMMIT).await?)
    }
}
