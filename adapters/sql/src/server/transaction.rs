//! A transaction on a server: the lock, reading, and the temporary tables that writing goes through.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::stream::BoxStream;
use landfall_core::{
    Access, Change, ColumnDef, Error, ErrorKind, Part, RefusedRow, Result, Table, Transaction, Type, Value,
};
use polars::prelude::{Column, DataFrame};
use xxhash_rust::xxh3::xxh3_64;

use super::{Catalogued, Connection, Dialect, Failure, Name, Native};
use crate::frames::{index_order, names_of};
use crate::{Observer, Options, blocking};

pub(crate) struct ServerTransaction {
    pub(super) connection: Box<dyn Connection>,
    pub(super) dialect: &'static dyn Dialect,
    name: Name,
    /// Whether a rebuild has removed the table's rows.
    pub(super) is_emptied: bool,
    natives: HashMap<Part, Arc<Vec<Native>>>,
    temporaries: usize,
    on_definition: Observer,
    /// The statements that began it and changed the table's definition, to begin again with.
    pub(super) beginning: Vec<String>,
    /// Whether a trigger has rolled it back.
    pub(super) has_ended: bool,
    has_triggers: Option<bool>,
    /// The highest value that was inserted into each sequence's column.
    pub(super) highest: BTreeMap<String, i64>,
}

/// Rows in a temporary table. Its columns are `n`, each row's position, and then `c0`, `c1` and so on.
pub(super) struct Stage {
    pub name: String,
    pub height: usize,
    /// The table's column for each staged one.
    pub columns: Vec<Native>,
    /// Which staged columns hold a null.
    pub has_nulls: Vec<bool>,
}

/// A name with its schema.
async fn resolved(connection: &mut (dyn Connection + 'static), dialect: &dyn Dialect, mut name: Name) -> Result<Name> {
    if name.schema.is_none() {
        let table = dialect.quote(&name.table);
        let schema =
            connection.scalar(dialect.schema_of(), Some(Value::Text(&table)), Type::Text, |it| it.to_string()).await?;
        if schema.is_empty() {
            return Err(Error::config("the user has no default schema; name one"));
        }
        name.schema = Some(schema);
    }
    Ok(name)
}

async fn lock(
    connection: &mut (dyn Connection + 'static),
    dialect: &dyn Dialect,
    name: &Name,
    timeout: Duration,
) -> Result<()> {
    let lock = dialect.try_lock(xxh3_64(format!("landfall {}", name.folded(dialect)).as_bytes()));
    let (started, mut pause) = (Instant::now(), Duration::from_millis(5));
    // Asking again and again, rather than waiting on the server, lets a run that is dropped stop at once.
    while !connection.scalar(&lock, None, Type::Boolean, |taken| taken == Value::Boolean(true)).await? {
        if started.elapsed() >= timeout {
            let message = format!("another run still holds the table {:?}", name.table);
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(500));
    }
    Ok(())
}

impl ServerTransaction {
    pub(crate) async fn begin(
        mut connection: Box<dyn Connection>,
        dialect: &'static dyn Dialect,
        tables: Vec<Name>,
        access: Access,
        options: &Options,
    ) -> Result<Self> {
        let begin = dialect.begin(access, options);
        if !connection.begin(&begin, options.reply_timeout).await? {
            return Err(Error::config(
                "the connection that was lent is in a transaction, which a run would end; lend one that is not",
            ));
        }
        let mut names = Vec::new();
        for table in tables {
            names.push(resolved(&mut *connection, dialect, table).await?);
        }
        // Everyone takes locks in one order, so that no two wait for each other.
        let by_lock: BTreeMap<_, _> = names.iter().map(|name| (name.folded(dialect), name)).collect();
        if by_lock.len() < names.len() {
            return Err(Error::config("two of the names are one table's"));
        }
        for name in by_lock.into_values().filter(|_| access != Access::Read) {
            lock(&mut *connection, dialect, name, options.lock_timeout).await?;
        }
        Ok(Self {
            connection,
            dialect,
            name: names.swap_remove(0),
            is_emptied: false,
            natives: HashMap::new(),
            temporaries: 0,
            on_definition: options.on_definition.clone(),
            beginning: vec![begin],
            has_ended: false,
            has_triggers: None,
            highest: BTreeMap::new(),
        })
    }

    async fn named(&mut self, table: &str) -> Result<Name> {
        resolved(&mut *self.connection, self.dialect, Name::parse(table, self.dialect)?).await
    }

    /// Whether the table has a row that meets a `WHERE` clause.
    pub(super) async fn has_any(&mut self, clause: &str) -> Result<bool> {
        let table = self.table(Part::Rows);
        let sql = format!("SELECT CASE WHEN EXISTS (SELECT 1 FROM {table}{clause}) THEN 1 ELSE 0 END");
        self.connection.scalar(&sql, None, Type::Integer, |found| found == Value::Integer(1)).await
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
            self.beginning.extend((part == Part::Rows).then_some(statement));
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

    pub(super) async fn stage(&mut self, table: &Table, rows: &DataFrame, order: Vec<usize>) -> Result<Stage, Failure> {
        let names = names_of(rows);
        let types: Vec<_> = table.select(&names)?.into_iter().map(|column| column.ty).collect();
        let (name, height) = (self.temporary(&types).await?, order.len());
        self.connection.stage(&name, rows.clone(), types, order).await?;
        let has_nulls = rows.columns().iter().map(|column| column.null_count() > 0).collect();
        Ok(Stage { name, height, columns: self.natives(table.part, &names).await?, has_nulls })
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

    async fn fetch_scopes(
        &mut self,
        table: &Table,
        columns: &[String],
        scopes: &DataFrame,
    ) -> Result<Option<DataFrame>> {
        self.fetch(&crate::frames::keyed_by(table, scopes), columns, scopes).await.map(Some)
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

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    async fn has_triggers(&mut self) -> Result<bool> {
        if self.has_triggers.is_none() {
            let table = self.table(Part::Rows);
            self.has_triggers = Some(!self.connection.texts::<1>(self.dialect.triggers(), &table).await?.is_empty());
        }
        Ok(self.has_triggers == Some(true))
    }

    async fn respell(&mut self, table: &Table, mut rows: DataFrame) -> Result<DataFrame> {
        for native in
            self.all_natives(table.part).await?.iter().filter(|native| !table.key.contains(&native.column.name))
        {
            let (name, dialect) = (&native.column.name, self.dialect);
            let texts = rows.column(name).and_then(|column| column.str()).ok().cloned();
            let Some((texts, (respelt, preparation))) = texts.zip(dialect.respelt("s.c0", native)) else { continue };
            let can_stage =
                |text: Option<&str>| text.is_some_and(|text| dialect.cannot_hold(Value::Text(text)).is_none());
            let order: Vec<_> =
                texts.iter().enumerate().filter(|(_, text)| can_stage(*text)).map(|(row, _)| row).collect();
            if let Some(statement) = preparation {
                self.connection.execute(&statement).await?;
            }
            let stage = self.stage(table, &rows.select([name])?, order.clone()).await?;
            let sql = format!("SELECT s.n, {respelt} FROM {} s", stage.name);
            let found = self
                .connection
                .frame(&sql, None, vec![ColumnDef::new("n", Type::Integer), ColumnDef::new("text", Type::Text)])
                .await?;
            self.drop_temporary(&stage.name).await?;
            let mut spellings: Vec<_> = texts.iter().collect();
            for (position, text) in found[0].i64()?.iter().flatten().zip(found[1].str()?.iter()) {
                spellings[order[position as usize]] = text;
            }
            rows.with_column(Column::new(name.into(), spellings))?;
        }
        Ok(rows)
    }

    async fn has_rows(&mut self) -> Result<Option<bool>> {
        if self.all_natives(Part::Rows).await?.is_empty() {
            return Ok(None);
        }
        self.has_any("").await.map(Some)
    }

    async fn empty(&mut self) -> Result<bool> {
        self.redefine(Part::Rows, [format!("TRUNCATE TABLE {}", self.table(Part::Rows))]).await?;
        self.is_emptied = true;
        Ok(true)
    }

    async fn switch_to(&mut self, table: &str) -> Result<()> {
        (self.name, self.has_triggers) = (self.named(table).await?, None);
        self.natives.clear();
        Ok(())
    }

    async fn refers_to(&mut self, table: &str) -> Result<bool> {
        let (parent, child) = (self.named(table).await?.folded(self.dialect), self.table(Part::Rows));
        let parents = self.connection.texts::<2>(self.dialect.parents(), &child).await?;
        Ok(parents
            .into_iter()
            .any(|[schema, table]| Name { schema: Some(schema), table }.folded(self.dialect) == parent))
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        // A sequence is not rolled back, so a preview must not move it.
        for (sequence, highest) in &self.highest {
            if let Some(statement) = self.dialect.catch_up(sequence, *highest) {
                let moved = self.connection.execute(&statement).await;
                moved.map_err(|failure| failure.error.at(format!("cannot move {sequence} past the loaded keys")))?;
            }
        }
        Ok(self.connection.execute(super::COMMIT).await?)
    }
}
