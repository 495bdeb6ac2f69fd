//! Reads and writes rows in SQLite. It runs in this process, so a prepared statement for each row is the fast way.

use std::collections::HashMap;

use landfall_core::{Change, ColumnDef, RefusedRow, Result, Table, Type, Values};
use polars::prelude::DataFrame;
use rusqlite::{Connection, ErrorCode, Statement};

use super::values::{self, Quirks};
use super::{failed, list, quote};
use crate::frames::{Collector, index_order, names_of};

/// One table, by its name in the database.
pub(super) struct Target<'a> {
    pub db: &'a Connection,
    pub name: &'a str,
    pub table: &'a Table,
    pub quirks: &'a HashMap<String, Quirks>,
}

/// A frame's columns as the parameters of a statement.
struct Parameters {
    columns: Vec<(Values, ColumnDef, Quirks)>,
    spelling: String,
}

impl Parameters {
    fn bind(&mut self, statement: &mut Statement<'_>, row: usize) -> rusqlite::Result<()> {
        for (index, (values, column, quirks)) in (1..).zip(&self.columns) {
            let value = values::write(values.get(row), column, *quirks, &mut self.spelling);
            statement.raw_bind_parameter(index, value)?;
        }
        Ok(())
    }
}

impl Target<'_> {
    fn parameters(&self, frame: &DataFrame) -> Result<Parameters> {
        let columns = Values::of_frame(frame)?.into_iter().zip(self.table.select(names_of(frame))?);
        let with_quirks = |(values, column): (_, ColumnDef)| {
            (self.quirks.get(&column.name).copied().unwrap_or_default(), values, column)
        };
        let columns = columns.map(with_quirks).map(|(quirks, values, column)| (values, column, quirks)).collect();
        Ok(Parameters { columns, spelling: String::new() })
    }

    pub(super) fn fetch(&self, columns: &[String], keys: &DataFrame) -> Result<DataFrame> {
        let conditions: Vec<_> = names_of(keys).iter().map(|name| format!("{} IS ?", quote(name))).collect();
        let sql = format!("SELECT {} FROM {} WHERE {}", list(columns), quote(self.name), conditions.join(" AND "));
        let (mut statement, mut parameters) = (self.db.prepare(&sql).map_err(failed)?, self.parameters(keys)?);
        let mut collector = Collector::new(self.table.select(columns)?);
        for key in index_order(keys, self.table.key.first())? {
            parameters.bind(&mut statement, key).map_err(failed)?;
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next().map_err(failed)? {
                collector.add(|index, column| values::read(row.get_ref_unwrap(index), column.ty))?;
            }
        }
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
        let (mut statement, mut parameters) =
            (self.db.prepare(&self.statement(change)).map_err(failed)?, self.parameters(change.rows())?);
        for row in index_order(change.rows(), self.table.key.first())? {
            let changed = |(values, column, quirks): &(Values, ColumnDef, Quirks)| {
                let at_risk = quirks.makes_numbers && matches!(column.ty, Type::Decimal(..) | Type::Text);
                Some((at_risk.then(|| quirks.would_change(values.get(row)))??, column.name.clone()))
            };
            if let Some((reason, column)) = parameters.columns.iter().find_map(changed) {
                refuse(row, Some(column), reason);
                continue;
            }
            match parameters.bind(&mut statement, row).and_then(|()| statement.raw_execute()) {
                Ok(_) => {}
                // A trigger can roll the whole transaction back, and nothing may be written after that.
                Err(cause) if is_about_the_row(&cause) && !self.db.is_autocommit() => {
                    let reason = cause.to_string();
                    let named = parameters
                        .columns
                        .iter()
                        .map(|(_, column, _)| &column.name)
                        .find(|name| reason.ends_with(&format!(".{name}")));
                    refuse(row, named.cloned(), reason);
                }
                Err(cause) => return Err(failed(cause)),
            }
        }
        Ok(())
    }
}

fn is_about_the_row(error: &rusqlite::Error) -> bool {
    matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig)
    )
}
