//! Reads and writes rows in SQLite. It runs in this process, so a prepared statement for each row is the fast way.

use std::collections::HashMap;

use landfall_core::{Change, ColumnDef, Part, RefusedRow, Result, Table, Type, Value, Values};
use polars::prelude::DataFrame;
use rusqlite::{Connection, ErrorCode, Statement};

use super::values::{self, Quirks};
use super::{failed, list, quote};
use crate::frames::{Collector, for_each_row, index_order, names_of};

/// One table, by its name in the database.
pub(super) struct Target<'a> {
    pub db: &'a Connection,
    pub name: &'a str,
    pub table: &'a Table,
    pub quirks: &'a HashMap<String, Quirks>,
}

/// How the columns of a frame become the parameters of a statement.
struct Parameters {
    columns: Vec<(ColumnDef, Quirks)>,
    spelling: String,
}

impl Parameters {
    fn bind(&mut self, statement: &mut Statement<'_>, row: &[Value<'_>]) -> rusqlite::Result<()> {
        for (index, (value, (column, quirks))) in (1..).zip(row.iter().zip(&self.columns)) {
            statement.raw_bind_parameter(index, values::write(*value, column, *quirks, &mut self.spelling))?;
        }
        Ok(())
    }

    /// The first column that would not give its value back, and why.
    fn would_change(&self, row: &[Value<'_>]) -> Option<(String, String)> {
        let changed = |(value, (column, quirks)): (&Value<'_>, &(ColumnDef, Quirks))| {
            quirks.would_change(*value).map(|reason| (column.name.clone(), reason))
        };
        row.iter()
            .zip(&self.columns)
            .filter(|(_, (column, _))| matches!(column.ty, Type::Decimal(..) | Type::Text))
            .find_map(changed)
    }
}

impl Target<'_> {
    /// Goes through a frame's rows in order of the table's key.
    fn each_row(
        &self,
        frame: &DataFrame,
        mut take: impl FnMut(usize, &[Value<'_>], &mut Parameters) -> Result<()>,
    ) -> Result<()> {
        let with_quirks = |column: ColumnDef| {
            let quirks = self.quirks.get(&column.name).copied().unwrap_or_default();
            (column, quirks)
        };
        let columns = self.table.select(names_of(frame))?.into_iter().map(with_quirks).collect();
        let (mut parameters, order) =
            (Parameters { columns, spelling: String::new() }, index_order(frame, self.table.key.first())?);
        for_each_row(&Values::of_frame(frame)?, &order, |row, values| take(row, values, &mut parameters))
    }

    pub(super) fn fetch(&self, columns: &[String], keys: &DataFrame) -> Result<DataFrame> {
        let conditions: Vec<_> = names_of(keys).iter().map(|name| format!("{} IS ?", quote(name))).collect();
        let sql = format!("SELECT {} FROM {} WHERE {}", list(columns), quote(self.name), conditions.join(" AND "));
        let (mut statement, mut collector) =
            (self.db.prepare(&sql).map_err(failed)?, Collector::new(self.table.select(columns)?));
        self.each_row(keys, |_, key, parameters| {
            parameters.bind(&mut statement, key).map_err(failed)?;
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next().map_err(failed)? {
                collector.add(|index, column| values::read_to_compare(row.get_ref_unwrap(index), column.ty))?;
            }
            Ok(())
        })?;
        collector.take()
    }

    /// Hands over the rows a piece at a time, until `take` says to stop.
    pub(super) fn scan(
        &self,
        columns: &[String],
        where_null: Option<&str>,
        mut take: impl FnMut(DataFrame) -> bool,
    ) -> Result<()> {
        let condition = where_null.map(|name| format!(" WHERE {} IS NULL", quote(name))).unwrap_or_default();
        let mut statement = self
            .db
            .prepare(&format!("SELECT {} FROM {}{condition}", list(columns), quote(self.name)))
            .map_err(failed)?;
        let (mut rows, mut collector) = (statement.raw_query(), Collector::new(self.table.select(columns)?));
        while let Some(row) = rows.next().map_err(failed)? {
            collector.add(|index, column| values::read(row.get_ref_unwrap(index), column.ty))?;
            if collector.height * columns.len() >= crate::CELLS_IN_A_PIECE && !take(collector.take()?) {
                return Ok(());
            }
        }
        take(collector.take()?);
        Ok(())
    }

    pub(super) fn apply(&self, changes: &[Change]) -> Result<Vec<RefusedRow>> {
        self.db.execute_batch("SAVEPOINT changes").map_err(failed)?;
        let mut refused = Vec::new();
        for (index, change) in changes.iter().enumerate() {
            self.apply_one(change, |row, column, reason| {
                refused.push(RefusedRow { change: index, row, column, reason })
            })?;
            // Later changes can depend on this one, and would be refused for its sake.
            if !refused.is_empty() {
                break;
            }
        }
        self.db
            .execute_batch(if refused.is_empty() { "RELEASE changes" } else { "ROLLBACK TO changes; RELEASE changes" })
            .map_err(failed)?;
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

    fn apply_one(&self, change: &Change, mut refuse: impl FnMut(usize, Option<String>, String)) -> Result<()> {
        let mut statement = self.db.prepare(&self.statement(change)).map_err(failed)?;
        self.each_row(change.rows(), |row, values, parameters| {
            if let Some((column, reason)) = parameters.would_change(values) {
                refuse(row, Some(column), reason);
                return Ok(());
            }
            match parameters.bind(&mut statement, values).and_then(|()| statement.raw_execute()) {
                Ok(0) if self.table.part == Part::Rows => refuse(
                    row,
                    None,
                    "the table spells its key in a way that cannot be matched, or a trigger ignored it".into(),
                ),
                Ok(_) => {}
                // A trigger can roll the whole transaction back, and nothing may be written after that.
                Err(cause) if is_about_the_row(&cause) && !self.db.is_autocommit() => {
                    let reason = cause.to_string();
                    let named = parameters
                        .columns
                        .iter()
                        .map(|(column, _)| &column.name)
                        .find(|name| reason.ends_with(&format!(".{name}")));
                    refuse(row, named.cloned(), reason);
                }
                Err(cause) => return Err(failed(cause)),
            }
            Ok(())
        })
    }
}

fn is_about_the_row(error: &rusqlite::Error) -> bool {
    matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig)
    )
}
