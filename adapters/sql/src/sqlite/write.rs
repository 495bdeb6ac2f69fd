//! Writes changes to SQLite, and finds the rows that it will not take.

use std::collections::BTreeMap;

use landfall_core::{Change, Error, Part, RefusedRow, Result, Value, Values};
use polars::prelude::DataFrame;
use rusqlite::{Connection, ErrorCode, ffi};

use super::feed::{self, Block};
use super::rows::Target;
use super::{BEGIN, failed, list, quote};
use crate::frames::{for_each_row, names_of};

/// From this many rows on, one statement for them all pays for its thread.
const MANY_ROWS: usize = 64;
const BROKEN_KEY: &str = "FOREIGN KEY constraint failed";

/// A row of one change, the column at fault, and why it is refused.
type Refusal = (usize, Option<String>, String);

/// Whether a commit would fail now for a foreign key.
#[expect(unsafe_code, reason = "rusqlite does not wrap this call")]
fn has_broken_keys(db: &Connection) -> bool {
    let (mut current, mut highest) = (0, 0);
    // SAFETY: the handle is open while `db` is borrowed, and the call only writes the two integers.
    unsafe { ffi::sqlite3_db_status(db.handle(), ffi::SQLITE_DBSTATUS_DEFERRED_FKS, &mut current, &mut highest, 0) };
    current != 0
}

fn is_about_the_row(error: &rusqlite::Error) -> bool {
    matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig)
    )
}

impl Target<'_> {
    fn execute(&self, sql: &str) -> Result<()> {
        self.db.execute_batch(sql).map_err(failed)
    }

    pub(super) fn apply(&self, changes: &[Change]) -> Result<Vec<RefusedRow>> {
        self.execute("SAVEPOINT changes")?;
        let mut refused = Vec::new();
        for (index, change) in changes.iter().enumerate() {
            let refusals = self.apply_one(change)?.into_iter();
            refused.extend(refusals.map(|(row, column, reason)| RefusedRow { change: index, row, column, reason }));
            // Later changes can depend on this one, and would be refused for its sake.
            if !refused.is_empty() {
                break;
            }
        }
        match self.session.has_ended.get() {
            true if refused.is_empty() || self.table.part != Part::Rows => {
                return Err(Error::storage("a trigger has rolled the load back"));
            }
            true => {}
            false => self.execute(if refused.is_empty() {
                "RELEASE changes"
            } else {
                "ROLLBACK TO changes; RELEASE changes"
            })?,
        }
        Ok(refused)
    }

    /// `OR ABORT` overrides a table's own conflict clauses, which could drop rows without a word.
    fn statement(&self, change: &Change) -> String {
        let (table, names) = (quote(self.name), names_of(change.rows()));
        let each = |is_key: bool, operator: &str, separator: &str| {
            let columns = (1..).zip(&names).filter(|(_, name)| self.table.key.contains(name) == is_key);
            columns
                .map(|(index, name)| format!("{} {operator} ?{index}", quote(name)))
                .collect::<Vec<_>>()
                .join(separator)
        };
        match change {
            Change::Delete(_) => format!("DELETE FROM {table} WHERE {}", each(true, "IS", " AND ")),
            Change::Update(_) => {
                format!("UPDATE OR ABORT {table} SET {} WHERE {}", each(false, "=", ", "), each(true, "IS", " AND "))
            }
            Change::Insert(_) => format!(
                "INSERT OR ABORT INTO {table} ({}) VALUES ({})",
                list(&names),
                vec!["?"; names.len()].join(", ")
            ),
        }
    }

    fn apply_one(&self, change: &Change) -> Result<Vec<Refusal>> {
        let order = self.in_order(change.rows())?;
        self.execute("SAVEPOINT change")?;
        if let Change::Insert(rows) = change
            && rows.height() >= MANY_ROWS
            && !self.session.has_triggers(self.name)?
        {
            if self.insert_at_once(rows, &order)? {
                return self.execute("RELEASE change").map(|()| Vec::new());
            }
            self.execute("ROLLBACK TO change")?;
        }
        let mut refused = self.write_all(change, order.clone(), false)?;
        if refused.is_empty() && has_broken_keys(self.db) {
            refused = self.orphans(change, &order)?;
            if refused.is_empty() {
                self.execute("ROLLBACK TO change")?;
                refused = self.write_all(change, order, true)?;
            }
        }
        if !self.session.has_ended.get() {
            self.execute("RELEASE change")?;
        }
        Ok(refused)
    }

    /// Inserts rows in one statement, and says whether all went in. If not, only trying each tells which did not.
    fn insert_at_once(&self, rows: &DataFrame, order: &[usize]) -> Result<bool> {
        let (values, mut parameters) = (Values::of_frame(rows)?, self.parameters(rows)?);
        let patience = &self.session.patience;
        let produce = |send: &dyn Fn(Block) -> bool| {
            let mut block = Block::default();
            let stopped = || Error::internal("the rows are not wanted");
            _ = for_each_row(&values, order, |_, row| {
                if parameters.would_change(row).is_some() {
                    return Err(stopped());
                }
                parameters.push(&mut block, row);
                if block.is_full() && !send(block.take()) { Err(stopped()) } else { patience.check() }
            });
            send(block);
        };
        let insert = format!("INSERT OR ABORT INTO {} ({})", quote(self.name), list(&names_of(rows)));
        match feed::insert(self.db, &insert, rows.width(), produce) {
            Ok(inserted) => Ok(inserted == order.len() && !has_broken_keys(self.db)),
            Err(cause) if is_about_the_row(&cause) && !self.db.is_autocommit() => Ok(false),
            Err(cause) => Err(failed(cause)),
        }
    }

    /// Writes rows. Those that are refused may have waited for others, so they are tried again, last first.
    fn write_all(&self, change: &Change, mut order: Vec<usize>, checks_keys: bool) -> Result<Vec<Refusal>> {
        loop {
            let refused = self.write(change, &order, checks_keys)?;
            if refused.is_empty() || refused.len() == order.len() || self.session.has_ended.get() {
                return Ok(refused);
            }
            order = refused.iter().rev().map(|(row, ..)| *row).collect();
        }
    }

    fn write(&self, change: &Change, order: &[usize], checks_keys: bool) -> Result<Vec<Refusal>> {
        let mut statement = self.db.prepare(&self.statement(change)).map_err(failed)?;
        let (mut refused, mut ending) = (Vec::new(), Vec::new());
        self.each_row(change.rows(), order, |row, values, parameters| {
            if let Some((column, reason)) = parameters.would_change(values) {
                refused.push((row, Some(column), reason));
                return Ok(());
            }
            if checks_keys {
                self.execute("SAVEPOINT one")?;
            }
            match parameters.bind(&mut statement, values).and_then(|()| statement.raw_execute()) {
                Ok(0) if self.table.part == Part::Rows => {
                    let reason = "the table spells its key in a way that cannot be matched, or a trigger ignored it";
                    refused.push((row, None, reason.into()));
                }
                Ok(_) if checks_keys && has_broken_keys(self.db) => {
                    refused.push((row, None, BROKEN_KEY.into()));
                    self.execute("ROLLBACK TO one")?;
                }
                Ok(_) => {}
                Err(cause) if !is_about_the_row(&cause) => return Err(failed(cause)),
                Err(cause) if self.db.is_autocommit() => {
                    ending.push((row, None, cause.to_string()));
                    return self.begin_again();
                }
                Err(cause) => {
                    let (reason, mut names) =
                        (cause.to_string(), parameters.columns.iter().map(|(column, _)| &column.name));
                    refused.push((row, names.find(|name| reason.ends_with(&format!(".{name}"))).cloned(), reason));
                }
            }
            if checks_keys { self.execute("RELEASE one") } else { Ok(()) }
        })?;
        Ok(if ending.is_empty() { refused } else { ending })
    }

    /// After a trigger's rollback, starts a transaction that never commits, to find the other rows that end one.
    fn begin_again(&self) -> Result<()> {
        self.session.has_ended.set(true);
        self.execute(BEGIN)?;
        self.session.definitions.borrow().iter().try_for_each(|sql| self.execute(sql))
    }

    /// The written rows that refer to none. Tried one by one, rows that refer to each other would be refused too.
    fn orphans(&self, change: &Change, order: &[usize]) -> Result<Vec<Refusal>> {
        let sql = r#"SELECT id, "table", "from", coalesce("to", (SELECT name FROM pragma_table_info(k."table") WHERE pk = seq + 1), '')
            FROM pragma_foreign_key_list(?) k"#;
        let (mut references, mut statement) =
            (BTreeMap::<(i64, String), Vec<[String; 2]>>::new(), self.db.prepare(sql).map_err(failed)?);
        let rows = statement.query_map([self.name], |row| Ok(((row.get(0)?, row.get(1)?), [row.get(2)?, row.get(3)?])));
        for row in rows.map_err(failed)? {
            let (key, columns) = row.map_err(failed)?;
            references.entry(key).or_default().push(columns);
        }
        let mut orphans = Vec::new();
        for ((_, parent), columns) in references.into_iter().filter(|_| !matches!(change, Change::Delete(_))) {
            let Ok(keys) = change.rows().select(columns.iter().map(|[child, _]| child)) else { continue };
            let equal: Vec<_> = columns.iter().map(|[_, parent]| format!("{} = ?", quote(parent))).collect();
            let mut lookup = self
                .db
                .prepare(&format!("SELECT 1 FROM {} WHERE {}", quote(&parent), equal.join(" AND ")))
                .map_err(failed)?;
            self.each_row(&keys, order, |row, values, parameters| {
                parameters.bind(&mut lookup, values).map_err(failed)?;
                if !values.contains(&Value::Null) && lookup.raw_query().next().map_err(failed)?.is_none() {
                    orphans.push((row, Some(columns[0][0].clone()), BROKEN_KEY.into()));
                }
                Ok(())
            })?;
        }
        Ok(orphans)
    }
}
