//! SQLite, PostgreSQL and SQL Server as Landfall sinks and sources. Each is a feature; `sqlite` is on by default.
//!
//! ```
//! use landfall_sql::Database;
//!
//! let database = Database::sqlite("shop.db");
//! let sink = database.table("orders");
//! let source = database.query("SELECT id, total FROM orders WHERE total > 0");
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(not(any(feature = "sqlite", feature = "postgres", feature = "mssql")), allow(dead_code))]

mod frames;
#[cfg(feature = "mssql")]
mod mssql;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(any(feature = "postgres", feature = "mssql"))]
mod server;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::fmt::Debug;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use landfall_core::{
    Abilities, Access, Error, Extract, Listing, Part, Request, Result, Scope, Sink, Source, TableName, Transaction,
};
#[cfg(feature = "postgres")]
pub use tokio_postgres;
#[cfg(feature = "mssql")]
pub use {mssql::MssqlClient, tiberius};

/// How many cells a read hands over at a time.
const CELLS_IN_A_PIECE: usize = 1 << 17;

/// A database. Nothing is opened until a pipeline runs, and then a connection for each transaction or read.
#[derive(Debug, Clone)]
pub struct Database {
    engine: Arc<dyn Engine>,
    options: Options,
    /// The same for two that were opened alike.
    id: u64,
}

/// Is told each statement that changes a definition.
type Observer = Arc<dyn Fn(&str) + Send + Sync>;

/// How transactions behave.
#[derive(Clone)]
struct Options {
    lock_timeout: Duration,
    busy_timeout: Duration,
    reply_timeout: Duration,
    on_definition: Observer,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            lock_timeout: Duration::from_secs(3600),
            busy_timeout: Duration::from_secs(60),
            reply_timeout: Duration::from_secs(300),
            on_definition: Arc::new(|sql| tracing::debug!(sql, "changing a definition")),
        }
    }
}

impl Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Options").field("lock_timeout", &self.lock_timeout).finish_non_exhaustive()
    }
}

/// What each kind of database does. Its `Debug` shows no secret.
#[async_trait]
trait Engine: Debug + Send + Sync {
    /// Starts a transaction on the first table, with the locks of them all.
    async fn begin(&self, tables: &[String], access: Access, options: &Options) -> Result<Box<dyn Transaction>>;
    async fn read(&self, relation: &Relation, request: &Request, options: &Options) -> Result<Extract>;
    fn column_name(&self, name: &str) -> String;
    fn abilities(&self) -> Abilities;
}

/// What a source reads.
#[derive(Debug, Clone)]
enum Relation {
    Table(String, Part),
    Query(String),
}

impl Relation {
    /// The name in reports and lineage. A query's text can hold anything, so it is not used.
    fn name(&self) -> &str {
        match self {
            Relation::Table(name, _) => name,
            Relation::Query(_) => "query",
        }
    }
}

impl Database {
    fn of(engine: impl Engine + 'static) -> Self {
        let engine = Arc::new(engine);
        Self { id: Arc::as_ptr(&engine).addr() as u64, engine, options: Options::default() }
    }

    /// The hash has a random key, since an address can hold a password.
    fn at(self, address: impl Hash) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self { id: HASHER.hash_one(address), ..self }
    }

    /// How long a run waits for another on the same table. The default is an hour.
    #[must_use]
    pub fn lock_timeout(mut self, timeout: Duration) -> Self {
        self.options.lock_timeout = timeout;
        self
    }

    /// How long a statement waits for a lock that another program holds. The default is a minute.
    #[must_use]
    pub fn busy_timeout(mut self, timeout: Duration) -> Self {
        self.options.busy_timeout = timeout;
        self
    }

    /// How long a server may be silent, in a slow statement or a stalled network. The default is five minutes.
    #[must_use]
    pub fn reply_timeout(mut self, timeout: Duration) -> Self {
        self.options.reply_timeout = timeout;
        self
    }

    /// Calls `observe` with each statement that creates, alters or drops a table, just before it runs.
    #[must_use]
    pub fn on_definition(mut self, observe: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.options.on_definition = Arc::new(observe);
        self
    }

    /// A table, which is a [`Sink`] and a [`Source`].
    ///
    /// On a server the name may be `schema.table`, with quotes or brackets around a part that holds a dot.
    pub fn table(&self, name: impl Into<String>) -> SqlTable {
        SqlTable { database: self.clone(), name: name.into() }
    }

    /// A `SELECT` statement, which is a [`Source`].
    pub fn query(&self, sql: impl Into<String>) -> SqlQuery {
        SqlQuery { database: self.clone(), relation: Relation::Query(sql.into().trim().trim_end_matches(';').into()) }
    }

    async fn read(&self, relation: Relation, request: &Request) -> Result<Listing> {
        let extract =
            self.engine.read(&relation, request, &self.options).await.map_err(|error| error.at(relation.name()))?;
        Ok(Listing { extracts: vec![extract], skipped: Vec::new() })
    }
}

/// A table in a [`Database`]. As a sink it is created by the first load, unless it exists.
#[derive(Debug, Clone)]
pub struct SqlTable {
    database: Database,
    name: String,
}

impl SqlTable {
    /// A part of its bookkeeping, as a source.
    pub fn bookkeeping(&self, part: Part) -> SqlQuery {
        SqlQuery { database: self.database.clone(), relation: Relation::Table(self.name.clone(), part) }
    }
}

#[async_trait]
impl Sink for SqlTable {
    async fn begin(&self, access: Access) -> Result<Box<dyn Transaction>> {
        self.begin_together(std::slice::from_ref(&self.name), access).await
    }

    async fn begin_together(&self, tables: &[String], access: Access) -> Result<Box<dyn Transaction>> {
        let is_bad = |name: &&String| {
            name.trim().is_empty() || name.contains('\0') || name.to_lowercase().contains("_landfall_")
        };
        if let Some(name) = tables.first().map_or(Some(&String::new()), |_| tables.iter().find(is_bad)) {
            return Err(Error::config(format!("{name:?} cannot be the name of a table")));
        }
        self.database.engine.begin(tables, access, &self.database.options).await
    }

    fn table_name(&self) -> Option<TableName> {
        Some(TableName { database: self.database.id, table: self.name.clone() })
    }

    fn column_name(&self, name: &str) -> String {
        self.database.engine.column_name(&name.replace('\0', ""))
    }

    fn abilities(&self) -> Abilities {
        self.database.engine.abilities()
    }
}

#[async_trait]
impl Source for SqlTable {
    fn reads_files(&self) -> bool {
        false
    }

    async fn read(&self, request: &Request) -> Result<Listing> {
        self.database.read(Relation::Table(self.name.clone(), Part::Rows), request).await
    }
}

/// A query on a [`Database`].
#[derive(Debug, Clone)]
pub struct SqlQuery {
    database: Database,
    relation: Relation,
}

#[async_trait]
impl Source for SqlQuery {
    fn reads_files(&self) -> bool {
        false
    }

    async fn scope(&self, _: &Request) -> Result<Scope> {
        let Relation::Query(sql) = &self.relation else { return Ok(Scope::default()) };
        Ok(Scope { fingerprint: Some(sql.split_whitespace().collect::<Vec<_>>().join(" ")), ..Scope::default() })
    }

    async fn read(&self, request: &Request) -> Result<Listing> {
        self.database.read(self.relation.clone(), request).await
    }
}

/// Runs work that computes or waits on a thread of its own.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    joined(tokio::task::spawn_blocking(work)).await
}

async fn joined<T>(task: tokio::task::JoinHandle<Result<T>>) -> Result<T> {
    task.await.map_err(|cause| Error::internal("a database thread stopped").caused_by(cause))?
}
