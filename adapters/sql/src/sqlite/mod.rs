//! SQLite.

mod define;
mod feed;
mod patience;
mod rows;
mod source;
mod values;
mod write;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt};
use landfall_core::{
    Abilities, Access, Change, ColumnDef, Error, ErrorKind, Extract, Part, RefusedRow, Request, Result, Table,
    Transaction,
};
use polars::prelude::DataFrame;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use self::patience::{Leash, Patience};
use self::rows::Target;
use self::values::Quirks;
use crate::{Database, Engine, Observer, Options, Relation, blocking, joined};

/// Foreign keys are checked after each set of changes, so that a row may come before its parent.
const BEGIN: &str = "BEGIN IMMEDIATE; PRAGMA defer_foreign_keys = ON";

#[derive(Debug)]
struct Sqlite {
    path: PathBuf,
}

impl Database {
    /// The SQLite file at `path`. The first load into it creates it.
    pub fn sqlite(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let address = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
        Self::of(Sqlite { path }).at(address)
    }
}

fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn list(names: &[String]) -> String {
    names.iter().map(|name| quote(name)).collect::<Vec<_>>().join(", ")
}

fn failed(cause: rusqlite::Error) -> Error {
    match cause.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            Error::new(ErrorKind::Unavailable, "SQLite is in use").caused_by(cause)
        }
        _ => Error::storage("SQLite failed").caused_by(cause),
    }
}

/// Runs `produce` on a thread of its own, a piece ahead of the reader. It is told when the reader has gone.
fn streamed<T: Send + 'static>(
    produce: impl FnOnce(&(dyn Fn(T) -> bool + Sync)) -> Result<()> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let start = async move {
        let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
        let produced = tokio::task::spawn_blocking(move || produce(&|piece| sender.blocking_send(piece).is_ok()));
        let end = stream::once(joined(produced)).filter_map(|end| async { end.err().map(Err) });
        stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(end)
    };
    stream::once(start).flatten().boxed()
}

fn open(path: &Path, access: Access) -> Result<Connection> {
    if path.as_os_str().is_empty() || path == Path::new(":memory:") {
        return Err(Error::config(
            "SQLite needs a file, which must outlast the run; for a table in memory use `MemorySink`",
        ));
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    // Only a run that writes may create the file.
    let opened = if access == Access::Write || path.exists() {
        Connection::open_with_flags(path, flags)
    } else {
        Connection::open_in_memory()
    };
    opened.map_err(failed)
}

fn begin(path: &Path, access: Access) -> Result<Connection> {
    let db = open(path, access)?;
    let start = || {
        db.busy_timeout(Duration::from_millis(200))?;
        db.pragma_update(None, "foreign_keys", true)?;
        db.pragma_update(None, "cache_size", -16 * 1024)?;
        db.execute_batch(if access == Access::Read {
            "BEGIN; SELECT 1 FROM sqlite_schema WHERE 0 = random()"
        } else {
            BEGIN
        })
    };
    start().map_err(failed)?;
    Ok(db)
}

#[async_trait]
impl Engine for Sqlite {
    async fn begin(&self, tables: &[String], access: Access, options: &Options) -> Result<Box<dyn Transaction>> {
        let started = Instant::now();
        loop {
            // Short waits, so that a run which is dropped stops waiting.
            let path = self.path.clone();
            match blocking(move || begin(&path, access)).await {
                Err(error) if error.kind() == ErrorKind::Unavailable && started.elapsed() < options.lock_timeout => {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                Err(error) => return Err(error.at(self.path.display())),
                Ok(mut db) => {
                    let leash = Leash::default();
                    patience::attach(&leash.0, &mut db, options.busy_timeout)?;
                    let session = Session {
                        patience: leash.0.clone(),
                        is_new: std::fs::metadata(&self.path).is_ok_and(|file| file.len() == 0),
                        db,
                        on_definition: options.on_definition.clone(),
                        definitions: RefCell::default(),
                        has_ended: Cell::new(false),
                        quirks: HashMap::new(),
                        needs_index: access != Access::Read,
                    };
                    let session = Arc::new(Mutex::new(session));
                    return Ok(Box::new(SqliteTransaction {
                        table: tables[0].clone(),
                        session,
                        has_ended: false,
                        _leash: leash,
                    }));
                }
            }
        }
    }

    async fn read(&self, relation: &Relation, request: &Request, options: &Options) -> Result<Extract> {
        Ok(source::extract(self.path.clone(), relation.clone(), request.resume.clone(), options.busy_timeout))
    }

    fn column_name(&self, name: &str) -> String {
        name.into()
    }

    fn abilities(&self) -> Abilities {
        let mut abilities = Abilities::default();
        (abilities.most_columns, abilities.holds_infinity) = (2000, true);
        abilities
    }
}

/// Closing the connection rolls back whatever is not committed.
struct Session {
    db: Connection,
    /// Those of each part that has been described.
    quirks: HashMap<Part, HashMap<String, Quirks>>,
    needs_index: bool,
    /// Whether the file had nothing in it.
    is_new: bool,
    on_definition: Observer,
    patience: Arc<Patience>,
    /// The statements that have changed definitions, to begin again with.
    definitions: RefCell<Vec<String>>,
    /// Whether a trigger has rolled the transaction back.
    has_ended: Cell<bool>,
}

impl Session {
    /// Runs a statement that changes a definition.
    fn define(&self, sql: &str) -> rusqlite::Result<()> {
        (self.on_definition)(sql);
        self.definitions.borrow_mut().push(sql.into());
        self.db.execute_batch(sql)
    }

    /// Takes all the rows out of a table for a rebuild, which must not cascade into the user's other tables.
    fn clear(&self, sql: &str) -> rusqlite::Result<()> {
        // Unlike the pragma, this works inside a transaction.
        self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, false)?;
        self.define(sql)?;
        self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, true).map(drop)
    }

    fn target<'a>(&'a self, name: &'a str, table: &'a Table) -> Target<'a> {
        static NONE: std::sync::LazyLock<HashMap<String, Quirks>> = std::sync::LazyLock::new(HashMap::new);
        Target { session: self, db: &self.db, name, table, quirks: self.quirks.get(&table.part).unwrap_or(&NONE) }
    }

    /// A new file then gets a write-ahead log, with which readers and the writer do not wait for each other. With it
    /// from the start, the first load would write every page twice.
    fn commit(&self) -> rusqlite::Result<()> {
        if !self.is_new {
            return self.db.execute_batch("COMMIT");
        }
        // The lock is kept, so that nobody can come in between.
        self.db.execute_batch("PRAGMA locking_mode = EXCLUSIVE; COMMIT")?;
        if let Err(error) = self.db.pragma_update(None, "journal_mode", "wal") {
            tracing::warn!(%error, "the new SQLite file has no write-ahead log");
        }
        Ok(())
    }

    fn has_triggers(&self, name: &str) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE)";
        self.db.query_row(sql, [name], |row| row.get(0)).map_err(failed)
    }

    fn describe(&mut self, name: &str, part: Part) -> Result<Option<Vec<ColumnDef>>> {
        let (columns, quirks) = define::describe(&self.db, name).map_err(failed)?;
        self.quirks.insert(part, quirks);
        Ok((!columns.is_empty()).then_some(columns))
    }
}

struct SqliteTransaction {
    table: String,
    session: Arc<Mutex<Session>>,
    has_ended: bool,
    _leash: Leash,
}

impl SqliteTransaction {
    /// Runs `work` off the executor, with the name of a part.
    async fn with<T: Send + 'static>(
        &self,
        part: Part,
        work: impl FnOnce(&mut Session, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (session, name) = (self.session.clone(), part.name(&self.table));
        let work = move || {
            let mut session = session.lock().unwrap_or_else(PoisonError::into_inner);
            session.patience.check()?;
            work(&mut session, &name)
        };
        blocking(work).await
    }
}

#[async_trait]
impl Transaction for SqliteTransaction {
    async fn describe(&mut self, part: Part) -> Result<Option<Vec<ColumnDef>>> {
        self.with(part, move |session, name| session.describe(name, part)).await
    }

    async fn create(&mut self, table: &Table) -> Result<()> {
        let table = table.clone();
        self.with(table.part, move |session, name| define::create(session, name, &table).map_err(failed)).await
    }

    async fn alter(&mut self, old: &Table, new: &Table) -> Result<()> {
        let (part, old, new) = (new.part, old.clone(), new.clone());
        let alter = move |session: &mut Session, name: &str| {
            define::alter(session, name, &old, &new)?;
            session.describe(name, new.part).map(drop)
        };
        self.with(part, alter).await
    }

    async fn remove(&mut self, part: Part) -> Result<()> {
        let remove = move |session: &mut Session, name: &str| {
            session.clear(&format!("DROP TABLE IF EXISTS {}", quote(name))).map_err(failed)?;
            session.describe(name, part).map(drop)
        };
        self.with(part, remove).await
    }

    async fn fetch(&mut self, table: &Table, columns: &[String], keys: &DataFrame) -> Result<DataFrame> {
        let (part, table, columns, keys) = (table.part, table.clone(), columns.to_vec(), keys.clone());
        let fetch = move |session: &mut Session, name: &str| {
            if part == Part::Rows && std::mem::take(&mut session.needs_index) {
                define::index_key(session, name, &table.key[..keys.width()]).map_err(failed)?;
            }
            session.target(name, &table).fetch(&columns, &keys)
        };
        self.with(part, fetch).await
    }

    async fn fetch_scopes(
        &mut self,
        table: &Table,
        columns: &[String],
        scopes: &DataFrame,
    ) -> Result<Option<DataFrame>> {
        let (table, columns, scopes) = (crate::frames::keyed_by(table, scopes), columns.to_vec(), scopes.clone());
        self.with(Part::Rows, move |session, name| session.target(name, &table).fetch(&columns, &scopes))
            .await
            .map(Some)
    }

    async fn scan<'a>(
        &'a mut self,
        table: &Table,
        columns: &[String],
        where_null: Option<&str>,
    ) -> Result<BoxStream<'a, Result<DataFrame>>> {
        let (session, name) = (self.session.clone(), table.part.name(&self.table));
        let (table, columns, where_null) = (table.clone(), columns.to_vec(), where_null.map(String::from));
        Ok(streamed(move |send| {
            let session = session.lock().unwrap_or_else(PoisonError::into_inner);
            session.target(&name, &table).scan(&columns, where_null.as_deref(), send)
        }))
    }

    async fn apply(&mut self, table: &Table, changes: &[Change]) -> Result<Vec<RefusedRow>> {
        let (table, changes) = (table.clone(), changes.to_vec());
        let part = table.part;
        let apply = move |session: &mut Session, name: &str| {
            Ok((session.target(name, &table).apply(&changes)?, session.has_ended.get()))
        };
        let refused;
        (refused, self.has_ended) = self.with(part, apply).await?;
        Ok(refused)
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    async fn has_triggers(&mut self) -> Result<bool> {
        self.with(Part::Rows, |session, name| session.has_triggers(name)).await
    }

    async fn has_rows(&mut self) -> Result<Option<bool>> {
        let has_rows = |session: &mut Session, name: &str| {
            let (db, sql) = (&session.db, format!("SELECT EXISTS (SELECT 1 FROM {})", quote(name)));
            db.table_exists(None, name)
                .and_then(|exists| exists.then(|| db.query_row(&sql, [], |row| row.get(0))).transpose())
                .map_err(failed)
        };
        self.with(Part::Rows, has_rows).await
    }

    async fn empty(&mut self) -> Result<bool> {
        let empty =
            |session: &mut Session, name: &str| session.clear(&format!("DELETE FROM {}", quote(name))).map_err(failed);
        self.with(Part::Rows, empty).await.map(|()| true)
    }

    async fn switch_to(&mut self, table: &str) -> Result<()> {
        self.table = table.into();
        let forget = |session: &mut Session, _: &str| {
            session.quirks.clear();
            session.needs_index = true;
            Ok(())
        };
        self.with(Part::Rows, forget).await
    }

    async fn refers_to(&mut self, table: &str) -> Result<bool> {
        let sql = r#"SELECT EXISTS (SELECT 1 FROM pragma_foreign_key_list(?) WHERE "table" = ? COLLATE NOCASE)"#;
        let parent = table.to_string();
        self.with(Part::Rows, move |session, name| {
            session.db.query_row(sql, [name, &parent], |row| row.get(0)).map_err(failed)
        })
        .await
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.with(Part::Rows, |session, _| session.commit().map_err(failed)).await
    }
}
