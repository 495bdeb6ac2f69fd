//! Passes the T-SQL of whole runs through Microsoft's own parser.
//!
//! The conformance suite runs on the in-memory sink, and each call also goes to the real SQL Server adapter, on a
//! connection that only records. So the statements are those of full runs, in every mode.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use landfall_core::testing::sink;
use landfall_core::*;
use polars::prelude::DataFrame;

use super::SqlServer;
use crate::server::{Blame, Catalogued, Chunk, Connection, Dialect, Failure, Name, Native, Server};
use crate::{Engine, Options, Relation};

#[derive(Debug, Default)]
struct Log {
    statements: BTreeSet<String>,
    /// The columns that the catalogue gives for each table.
    tables: HashMap<String, Vec<Catalogued>>,
    /// Statements that start like this are refused for the sake of a row.
    refused: Option<&'static str>,
    /// The rows in the last temporary table.
    staged: u64,
}

#[derive(Debug, Clone, Default)]
struct Recorder(Arc<Mutex<Log>>);

impl Chunk for Vec<Vec<String>> {
    fn decode(&self, take: &mut dyn FnMut(&[Value<'_>]) -> Result<()>) -> Result<Vec<usize>> {
        self.iter().try_for_each(|row| take(&row.iter().map(|cell| Value::Text(cell)).collect::<Vec<_>>()))?;
        Ok(Vec::new())
    }
}

#[async_trait]
impl Connection for Recorder {
    async fn begin(&mut self, sql: &str, _: std::time::Duration) -> Result<bool> {
        self.execute(sql).await?;
        Ok(true)
    }

    async fn execute(&mut self, sql: &str) -> Result<(), Failure> {
        let mut log = self.0.lock().unwrap();
        log.statements.insert(sql.into());
        if log.refused.is_some_and(|start| sql.starts_with(start)) {
            let blame = Blame { column: None, reason: "parent key".into(), is_relative: true };
            return Err(Failure { error: Error::storage("no"), blame: Some(Box::new(blame)) });
        }
        Ok(())
    }

    async fn write(&mut self, sql: &str) -> Result<u64, Failure> {
        self.execute(&format!("{sql}; SELECT ROWCOUNT_BIG()")).await?;
        Ok(self.0.lock().unwrap().staged)
    }

    async fn query<'a>(
        &'a mut self,
        sql: &str,
        parameter: Option<Value<'_>>,
    ) -> Result<BoxStream<'a, Result<Box<dyn Chunk>>>> {
        self.execute(sql).await?;
        let row = |column: &Catalogued| {
            [&column.name, &column.base, &column.detail, "-1", "38", "7", "1", &column.generated.to_string(), "0", ""]
                .map(String::from)
                .into()
        };
        let rows: Vec<Vec<String>> = match sql {
            _ if sql == SqlServer.catalogue() => {
                self.0.lock().unwrap().tables[&parameter.unwrap().to_string()].iter().map(row).collect()
            }
            _ if sql == SqlServer.schema_of() => vec![vec!["dbo".into()]],
            _ if sql == SqlServer.self_references() => {
                vec![["parent key", "a varchar", "a nvarchar"].map(String::from).into()]
            }
            _ if sql.contains("sp_getapplock") => vec![vec!["1".into()]],
            _ => Vec::new(),
        };
        Ok(stream::iter([Ok(Box::new(rows) as Box<dyn Chunk>)]).boxed())
    }

    async fn describe(&mut self, _: &str) -> Result<Vec<Catalogued>> {
        Ok(every_native_type())
    }

    async fn stage(&mut self, _: &str, _: DataFrame, _: Vec<Type>, order: Vec<usize>) -> Result<(), Failure> {
        self.0.lock().unwrap().staged = order.len() as u64;
        Ok(())
    }

    async fn load(
        &mut self,
        _: &str,
        _: &str,
        _: DataFrame,
        _: Vec<Native>,
        _: Vec<usize>,
    ) -> Result<Option<u64>, Failure> {
        Ok(None)
    }
}

const TABLE: &str = "it's [a] table";

impl Recorder {
    fn server(&self) -> Server {
        let recorder = self.clone();
        Server::new(&SqlServer, move || std::future::ready(Ok(recorder.clone())))
    }

    fn set_columns(&self, part: Part, columns: Vec<Catalogued>) {
        let name = Name { schema: Some("dbo".into()), table: part.name(TABLE) }.quoted(&SqlServer);
        self.0.lock().unwrap().tables.insert(name, columns);
    }

    /// Makes the catalogue show a table as the adapter would have created it.
    fn know(&self, table: &Table) {
        let catalogued = |column: &ColumnDef| {
            let declared = SqlServer.column_type(column, table.key.contains(&column.name));
            let detail = declared.split_once("COLLATE ").map(|(_, collation)| collation).unwrap_or_default().into();
            Catalogued {
                name: column.name.clone(),
                base: declared.split('(').next().unwrap().into(),
                detail,
                ..Catalogued::default()
            }
        };
        self.set_columns(table.part, table.columns.iter().map(catalogued).collect());
    }
}

fn every_native_type() -> Vec<Catalogued> {
    let bases = "int nvarchar varchar nchar char ntext text xml timestamp real decimal money datetime smalldatetime datetime2 datetimeoffset image binary";
    let column = |base: &str| Catalogued {
        name: format!("a {base}"),
        base: base.into(),
        detail: if base.contains("char") || base.contains("text") {
            "SQL_Latin1_General_CP1_CI_AS".into()
        } else {
            String::new()
        },
        precision: 38,
        generated: base == "int",
        ..Catalogued::default()
    };
    bases.split(' ').map(column).collect()
}

#[derive(Debug)]
struct Tee(MemorySink, Recorder);

struct TeeTransaction {
    real: Box<dyn Transaction>,
    recorded: Box<dyn Transaction>,
    recorder: Recorder,
}

#[async_trait]
impl Sink for Tee {
    async fn begin(&self, access: Access) -> Result<Box<dyn Transaction>> {
        let (real, recorded) =
            (self.0.begin(access).await?, self.1.server().begin(&[TABLE.into()], access, &Options::default()).await?);
        Ok(Box::new(TeeTransaction { real, recorded, recorder: self.1.clone() }))
    }

    fn column_name(&self, name: &str) -> String {
        SqlServer.fit_name(name)
    }
}

#[async_trait]
impl Transaction for TeeTransaction {
    async fn describe(&mut self, part: Part) -> Result<Option<Vec<ColumnDef>>> {
        self.real.describe(part).await
    }

    async fn create(&mut self, table: &Table) -> Result<()> {
        self.recorded.create(table).await?;
        self.real.create(table).await
    }

    async fn alter(&mut self, old: &Table, new: &Table) -> Result<()> {
        self.recorded.alter(old, new).await?;
        self.real.alter(old, new).await
    }

    async fn remove(&mut self, part: Part) -> Result<()> {
        self.recorded.remove(part).await?;
        self.real.remove(part).await
    }

    async fn fetch(&mut self, table: &Table, columns: &[String], keys: &DataFrame) -> Result<DataFrame> {
        self.recorder.know(table);
        self.recorded.fetch(table, columns, keys).await?;
        self.real.fetch(table, columns, keys).await
    }

    async fn scan<'a>(
        &'a mut self,
        table: &Table,
        columns: &[String],
        where_null: Option<&str>,
    ) -> Result<BoxStream<'a, Result<DataFrame>>> {
        self.recorder.know(table);
        drop(self.recorded.scan(table, columns, where_null).await?);
        self.real.scan(table, columns, where_null).await
    }

    async fn apply(&mut self, table: &Table, changes: &[Change]) -> Result<Vec<RefusedRow>> {
        self.recorder.know(table);
        self.recorded.apply(table, changes).await?;
        self.real.apply(table, changes).await
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.recorded.commit().await?;
        self.real.commit().await
    }
}

/// The statements that only someone else's table, a refused row or a source gives rise to.
async fn record_the_rest(recorder: &Recorder) {
    let natives: Vec<_> = every_native_type().into_iter().map(|column| SqlServer.native(column)).collect();
    let key = ["a int", "a varchar", "a datetime"].map(String::from).into();
    let table = Table { part: Part::Rows, columns: natives.iter().map(Native::def).collect(), key };
    let nulls =
        |column: &ColumnDef| polars::prelude::Column::full_null(column.name.as_str().into(), 2, &column.ty.dtype());
    let rows = DataFrame::new(2, table.columns.iter().map(nulls).collect()).unwrap();
    recorder.set_columns(Part::Rows, every_native_type());
    let mut transaction = recorder.server().begin(&[TABLE.into()], Access::Write, &Options::default()).await.unwrap();
    transaction.fetch(&table, &table.names(), &rows.select(&table.key).unwrap()).await.unwrap();
    transaction.has_triggers().await.unwrap();
    transaction.has_rows().await.unwrap();
    transaction.respell(&table, rows.clone()).await.unwrap();
    for (change, start) in
        [(Change::Insert as fn(_) -> _, "INSERT"), (Change::Update, "UPDATE"), (Change::Delete, "DELETE")]
    {
        recorder.0.lock().unwrap().refused = Some(start);
        assert_eq!(transaction.apply(&table, &[change(rows.clone())]).await.unwrap().len(), 2);
    }
    let typed = |ty| Table { part: Part::Rows, columns: vec![ColumnDef::new("x", ty)], key: Vec::new() };
    transaction.alter(&typed(Type::Empty), &typed(Type::Binary)).await.unwrap();

    for relation in
        [Relation::Table("sales.[a.b]".into(), Part::Rows), Relation::Query("SELECT * FROM t -- all".into())]
    {
        for (column, from) in
            [("a timestamp", Cursor::Number(1)), ("a datetime", Cursor::Local(0)), ("a datetimeoffset", Cursor::Utc(0))]
        {
            let mut request = Request::default();
            request.whole = column == "a datetime";
            (request.resume.column, request.resume.from) = (Some(column.into()), Some(from));
            recorder
                .server()
                .read(&relation, &request, &Options::default())
                .await
                .unwrap()
                .batches
                .try_collect::<Vec<_>>()
                .await
                .unwrap();
        }
    }
    recorder
        .0
        .lock()
        .unwrap()
        .statements
        .extend([SqlServer.roll_back(), super::super::RESET, super::super::DESCRIBE_QUERY].map(String::from));
}

/// What the parser says of each statement that it does not accept.
fn parse(statements: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let parser =
        std::env::var("LANDFALL_TSQL_PARSER").expect("LANDFALL_TSQL_PARSER names a program that `.ci/run` sets up");
    let mut child = Command::new(parser).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let statements: Vec<_> = statements.into_iter().map(|statement| statement.as_ref().to_string()).collect();
    child.stdin.take().unwrap().write_all(statements.join("\0").as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
#[ignore = "needs Microsoft's T-SQL parser"]
async fn microsofts_parser_accepts_every_statement() {
    let recorder = Recorder::default();
    let fresh = || Arc::new(Tee(MemorySink::new(), recorder.clone())) as Arc<dyn Sink>;
    sink::values_come_back_exactly(&fresh).await;
    sink::columns_are_added_and_widened(&fresh).await;
    sink::keys_compare_as_declared(&fresh).await;
    sink::names_stay_names(&fresh).await;
    sink::rejects_are_stored_once_and_resolved(&fresh).await;
    sink::a_rebuild_takes_a_file_back(&fresh).await;
    sink::random_extracts_match_the_model(&fresh).await;
    record_the_rest(&recorder).await;

    let statements = std::mem::take(&mut recorder.0.lock().unwrap().statements);
    for kind in [
        "CREATE TABLE [",
        "ALTER COLUMN",
        "ADD PRIMARY KEY",
        "ROW_NUMBER",
        "ROLLBACK TRANSACTION attempt",
        "MIN_ACTIVE_ROWVERSION",
        "_row_no",
    ] {
        assert!(statements.iter().any(|statement| statement.contains(kind)), "no statement has {kind}");
    }
    assert!(parse(["SELECT 1 FROM t LIMIT 1"]).contains("LIMIT"), "the parser must be able to refuse");
    assert_eq!(parse(&statements), "");
}
