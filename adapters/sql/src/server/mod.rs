//! What PostgreSQL and SQL Server share: everything but the wire and the wording of a few statements.
//!
//! Rows are bulk-loaded into a temporary table, and one set-based statement moves them from there.

mod apply;
mod connection;
mod define;
mod name;
mod native;
mod refusals;
mod source;
mod timed;
mod transaction;

use std::fmt::{self, Debug};
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use landfall_core::{Abilities, Access, ColumnDef, Extract, Request, Result, Transaction, Type, Value};

pub(crate) use self::connection::{Blame, Chunk, Connection, Failure, Lent, Login, no_connection};
pub(crate) use self::name::Name;
pub(crate) use self::native::{Catalogued, Grain, Native, widened};
use self::timed::Timed;
pub(crate) use self::transaction::ServerTransaction;
use crate::{Engine, Options, Relation};

/// The statement that ends a transaction. Every other that is executed is part of one.
pub(crate) const COMMIT: &str = "COMMIT";

/// The wording of statements, and the limits, of one kind of server.
pub(crate) trait Dialect: Debug + Send + Sync {
    fn quote(&self, name: &str) -> String;
    /// A name that fits the server's rules for columns and tables.
    fn fit_name(&self, name: &str) -> String;
    fn abilities(&self) -> Abilities;

    fn begin(&self, access: Access, options: &Options) -> String;
    /// The same for a source. With `is_whole`, its statement must miss no row that moves while it runs.
    fn begin_source(&self, is_whole: bool, options: &Options) -> String;
    /// Ends a transaction that the server may have ended already.
    fn roll_back(&self) -> &'static str;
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
    /// What goes before and after a source's column, of a type that Landfall lacks, to read it as text.
    fn as_text(&self, column: &Catalogued) -> (&'static str, &'static str);
    /// A query for the names of the columns of a table's primary key.
    fn primary_key(&self) -> &'static str;
    /// A query for a table's foreign keys to itself: the key's name, a column, and the column that it refers to.
    fn self_references(&self) -> &'static str;
    /// A query for the schema and name of each table that a table has a foreign key to.
    fn parents(&self) -> &'static str;
    /// A query that gives a text if anything can change or hide a table's rows as they are written.
    fn triggers(&self) -> &'static str;
    /// Statements that fail if row security filters a query, which may be all of a table.
    fn check_unfiltered(&self, query: &str, table: Option<&str>) -> Option<String>;
    /// The type of a column that Landfall creates.
    fn column_type(&self, column: &ColumnDef, is_key: bool) -> String;
    /// Whether it holds a type's values as core spells them.
    fn is_spelt(&self, ty: Type) -> bool {
        ty == Type::Text
    }
    fn table_options(&self) -> &'static str {
        ""
    }
    /// The statement for an index of the rows in which a column is null.
    fn index_nulls(&self, _table: &str, _column: &str) -> Option<String> {
        None
    }
    /// The statement for an index of the columns of a scope.
    fn index_scope(&self, table: &str, columns: &str) -> String;
    fn add_column(&self) -> &'static str;
    /// Changes a column's type, with the server's own exact cast or, if given, the values of another column.
    fn retype(&self, table: &Retyped<'_>) -> Vec<String>;

    /// The name of a temporary table, and the statement that creates it with these columns.
    fn temporary(&self, number: usize, columns: &[(String, Type)]) -> (String, String);
    /// Moves staged rows, `s`, into a table, `t`.
    fn update(&self, table: &str, stage: &str, assignments: &str, condition: &str) -> String;
    fn delete(&self, table: &str, stage: &str, condition: &str) -> String;
    fn insert(&self, table: &str, columns: &str, select: &str, sets_identity: bool) -> String;
    /// Lets inserts set a table's identity column, or stops that, where it takes a statement.
    fn allow_identity(&self, _table: &str, _is_allowed: bool) -> Option<String> {
        None
    }
    /// Moves a column's sequence past a value, where the server does not do so by itself.
    fn catch_up(&self, _sequence: &str, _highest: i64) -> Option<String> {
        None
    }
    /// An expression for a staged text as its column would give it back, and any statement that it needs first.
    fn respelt(&self, staged: &str, native: &Native) -> Option<(String, Option<String>)>;
    /// The condition that a stored key value is a staged one, in a form that can use the column's index.
    fn equal(&self, stored: &str, staged: &str, native: &Native) -> String;
    /// A condition on a staged value that holds if its column would store something else, where only the server knows.
    fn would_alter(&self, staged: &str, native: &Native) -> Option<String>;
    /// Why the server cannot take a text or a float at all.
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

    async fn connect(&self, options: &Options) -> Result<Box<dyn Connection>> {
        // A login has its own limit, but a pool may be waiting for another run.
        let connecting = tokio::time::timeout(options.lock_timeout.max(options.reply_timeout), (self.connect)());
        let connection = connecting.await.map_err(no_connection)??;
        Ok(Box::new(Timed { connection, limit: options.reply_timeout }))
    }
}

#[async_trait]
impl Engine for Server {
    async fn begin(&self, tables: &[String], access: Access, options: &Options) -> Result<Box<dyn Transaction>> {
        let names = tables.iter().map(|table| Name::parse(table, self.dialect)).collect::<Result<_>>()?;
        Ok(Box::new(
            ServerTransaction::begin(self.connect(options).await?, self.dialect, names, access, options).await?,
        ))
    }

    async fn read(&self, relation: &Relation, request: &Request, options: &Options) -> Result<Extract> {
        source::extract(self.connect(options).await?, self.dialect, relation, request, options).await
    }

    fn column_name(&self, name: &str) -> String {
        self.dialect.fit_name(name)
    }

    fn abilities(&self) -> Abilities {
        self.dialect.abilities()
    }
}
