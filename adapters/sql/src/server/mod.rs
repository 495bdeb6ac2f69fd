//! What PostgreSQL and SQL Server share: everything but the wire and the wording of a few statements.
//!
//! Rows are bulk-loaded into a temporary table, and one set-based statement moves them from there.

mod apply;
mod define;
mod name;
mod native;
mod source;
mod transaction;

use std::fmt::{self, Debug};
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, TryStreamExt};
use landfall_core::{Access, ColumnDef, Error, Extract, Request, Result, Transaction, Type, Value};
use polars::prelude::DataFrame;

pub(crate) use self::name::Name;
pub(crate) use self::native::{Catalogued, Grain, Native, widened};
pub(crate) use self::transaction::ServerTransaction;
use crate::frames::Collector;
use crate::{Engine, Options, Relation, blocking};

/// The statement that ends a transaction. Every other that is executed is part of one.
pub(crate) const COMMIT: &str = "COMMIT";

/// The wording of statements, and the limits, of one kind of server.
pub(crate) trait Dialect: Debug + Send + Sync {
    fn quote(&self, name: &str) -> String;
    /// A name that fits the server's rules for columns and tables.
    fn fit_name(&self, name: &str) -> String;
    fn longest_key(&self) -> usize;

    fn begin(&self, access: Access) -> &'static str;
    /// A query for the schema that an unqualified name, its parameter, is in or would be created in.
    fn schema_of(&self) -> &'static str;
    /// A query that takes a lock until the transaction ends, if it is free, and says whether it did.
    fn try_lock(&self, lock: u64) -> String;
    fn savepoint(&self, name: &str) -> String;
    fn roll_back_to(&self, name: &str) -> String;
    fn release(&self, name: &str) -> Option<String>;

    /// A query for a [`Catalogued`] for each column of the table that its parameter names.
    fn catalogue(&self) -> &'static str;
    fn native(&self, column: Catalogued) -> Native;
    /// The type of a column that Landfall creates.
    fn column_type(&self, column: &ColumnDef, is_key: bool) -> String;
    fn table_options(&self) -> &'static str {
        ""
    }
    fn add_column(&self) -> &'static str;
    /// Changes a column's type, with the server's own exact cast or, if given, the values of another column.
    fn retype(&self, table: &Retyped<'_>) -> Vec<String>;

    /// The name of a temporary table, and the statement that creates it with these columns.
    fn temporary(&self, number: usize, columns: &[(String, Type)]) -> (String, String);
    /// Moves staged rows, `s`, into a table, `t`.
    fn update(&self, table: &str, stage: &str, assignments: &str, condition: &str) -> String;
    fn delete(&self, table: &str, stage: &str, condition: &str) -> String;
    fn insert(&self, table: &str, columns: &str, select: &str, sets_identity: bool) -> String;
    /// The condition that a stored key value is a staged one, in a form that can use the column's index.
    fn equal(&self, stored: &str, staged: &str, native: &Native) -> String;
    /// A condition on a staged value that holds if its column would store something else, where only the server knows.
    fn would_alter(&self, staged: &str, native: &Native) -> Option<String>;
    /// Why the server cannot take a value at all.
    fn cannot_hold(&self, value: Value<'_>) -> Option<&'static str>;

    /// A query's first parameter, as a value of a cursor column.
    fn cursor_parameter(&self, native: &Native) -> &'static str;
    /// An expression for the present instant.
    fn now(&self) -> &'static str;
    /// An expression for the lowest value of such a column that is not committed yet, if the server can tell.
    fn oldest_open(&self, native: &Native) -> Option<&'static str>;
}

/// A column whose type changes. All names are quoted.
pub(crate) struct Retyped<'a> {
    pub table: &'a str,
    pub column: &'a str,
    pub from: Type,
    pub to: &'a ColumnDef,
    /// The table's key, if the column is part of it.
    #[cfg_attr(not(feature = "mssql"), expect(dead_code, reason = "PostgreSQL rebuilds the key by itself"))]
    pub key: Option<&'a str>,
    /// The column that holds the new values.
    pub values: Option<&'a str>,
}

/// Why a statement failed.
#[derive(Debug)]
pub(crate) enum Failure {
    /// One of its rows broke a rule. The transaction can go on from a savepoint.
    Row {
        column: Option<String>,
        reason: String,
    },
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Failure::Other(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Row { reason, .. } => Error::storage(reason),
            Failure::Other(error) => error,
        }
    }
}

/// Some rows of a result, not decoded yet.
pub(crate) trait Chunk: Send {
    /// Gives each row's values, and returns the columns whose times were finer than a microsecond.
    fn decode(&self, row: &mut dyn FnMut(&[Value<'_>]) -> Result<()>) -> Result<Vec<usize>>;
}

/// One connection. Dropping it rolls back what is open.
#[async_trait]
pub(crate) trait Connection: Send {
    async fn execute(&mut self, sql: &str) -> Result<(), Failure>;
    async fn query<'a>(
        &'a mut self,
        sql: &str,
        parameter: Option<Value<'_>>,
    ) -> Result<BoxStream<'a, Result<Box<dyn Chunk>>>>;
    /// The columns that a query would give.
    async fn describe(&mut self, sql: &str) -> Result<Vec<Catalogued>>;
    /// Bulk-loads the given rows of a frame into a temporary table, each after its position.
    async fn stage(&mut self, table: &str, rows: DataFrame, types: Vec<Type>, order: Vec<usize>) -> Result<()>;
    /// Loads rows straight into a table, if the server can do that with no conversion. `None` means it did nothing.
    async fn load(
        &mut self,
        table: &str,
        columns: &str,
        rows: DataFrame,
        natives: Vec<Native>,
        order: Vec<usize>,
    ) -> Option<Result<(), Failure>>;
}

impl dyn Connection {
    /// A query's rows, a piece at a time.
    pub(crate) async fn frames<'a>(
        &'a mut self,
        sql: &str,
        parameter: Option<Value<'_>>,
        columns: Vec<ColumnDef>,
    ) -> Result<BoxStream<'a, Result<DataFrame>>> {
        let decode = move |chunk: Box<dyn Chunk>| {
            let mut collector = Collector::new(columns.clone());
            blocking(move || {
                chunk.decode(&mut |row| collector.add(|index, _| row[index])).and_then(|_| collector.take())
            })
        };
        Ok(Box::pin(self.query(sql, parameter).await?.map_ok(decode).try_buffered(2)))
    }

    /// A query's rows.
    pub(crate) async fn frame(
        &mut self,
        sql: &str,
        parameter: Option<Value<'_>>,
        columns: Vec<ColumnDef>,
    ) -> Result<DataFrame> {
        let mut all = Collector::new(columns.clone()).take()?;
        let mut pieces = self.frames(sql, parameter, columns).await?;
        while let Some(piece) = pieces.try_next().await? {
            all.vstack_mut_owned(piece)?;
        }
        blocking(move || Ok(all.rechunk_mut().clone())).await
    }

    /// What `read` makes of the first value of a query.
    async fn scalar<T>(
        &mut self,
        sql: &str,
        parameter: Option<Value<'_>>,
        ty: Type,
        read: impl FnOnce(Value<'_>) -> T,
    ) -> Result<T> {
        let rows = self.frame(sql, parameter, vec![ColumnDef::new("value", ty)]).await?;
        Ok(read(landfall_core::Values::new(&rows[0])?.iter().next().unwrap_or(Value::Null)))
    }
}

type Connect = dyn Fn() -> BoxFuture<'static, Result<Box<dyn Connection>>> + Send + Sync;

/// A dialect, and a way to connect.
pub(crate) struct Server {
    dialect: &'static dyn Dialect,
    connect: Arc<Connect>,
}

impl Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dialect.fmt(f)
    }
}

impl Server {
    pub(crate) fn new<C, F>(dialect: &'static dyn Dialect, connect: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        C: Connection + 'static,
        F: Future<Output = Result<C>> + Send + 'static,
    {
        Self {
            dialect,
            connect: Arc::new(move || {
                connect().map(|connected| Ok(Box::new(connected?) as Box<dyn Connection>)).boxed()
            }),
        }
    }
}

#[async_trait]
impl Engine for Server {
    async fn begin(&self, table: &str, access: Access, options: &Options) -> Result<Box<dyn Transaction>> {
        let name = Name::parse(table, self.dialect)?;
        Ok(Box::new(ServerTransaction::begin((self.connect)().await?, self.dialect, name, access, options).await?))
    }

    async fn read(&self, relation: &Relation, request: &Request) -> Result<Extract> {
        source::extract((self.connect)().await?, self.dialect, relation, request).await
    }

    fn column_name(&self, name: &str) -> String {
        self.dialect.fit_name(name)
    }

    fn longest_key(&self) -> usize {
        self.dialect.longest_key()
    }
}

/// A connection that the host has lent, and how to get at its client.
pub(crate) struct Lent<T>(Box<dyn Lender<T>>);

trait Lender<T>: Send {
    fn client(&mut self) -> &mut T;
}

impl<L: Send, T> Lender<T> for (L, fn(&mut L) -> &mut T) {
    fn client(&mut self) -> &mut T {
        (self.1)(&mut self.0)
    }
}

impl<T: 'static> Lent<T> {
    pub(crate) fn new<L: Send + 'static>(lease: L, client: fn(&mut L) -> &mut T) -> Self {
        Self(Box::new((lease, client)))
    }

    pub(crate) fn client(&mut self) -> &mut T {
        self.0.client()
    }
}

/// The error for a pool that gave no connection.
pub(crate) fn no_connection(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::new(landfall_core::ErrorKind::Unavailable, "cannot get a connection").caused_by(cause)
}
