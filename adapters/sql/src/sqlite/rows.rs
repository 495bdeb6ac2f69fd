//! Reads and writes rows in SQLite. It runs in this process, so a prepared statement for each row is the fast way.

use std::collections::HashMap;

use landfall_core::names::quoted;
use landfall_core::{Change, ColumnBuilder, ColumnDef, Error, RefusedRow, Result, Table, Value, Values};
use polars::prelude::DataFrame;
use rusqlite::{Connection, ErrorCode, Row, Statement};

use super::values::{self, Quirks};
use super::{failed, list, quote};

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

    /// The rows in order of one column, so that they touch its index from one end to the other.
    fn order_by(&self, name: Option<&String>, height: usize) -> Vec<usize> {
        let Some((values, ..)) = self.columns.iter().find(|(_, column, _)| Some(&column.name) == name) else { return (0..height).collect() };
        let rank = |row| match values.get(row) {
            Value::Integer(number) => u128::from(number.cast_unsigned() ^ (1 << 63)),
            Value::Text(text) => text.bytes().chain(std::iter::repeat(0)).take(16).fold(0, |rank, byte| rank << 8 | u128::from(byte)),
            _ => 0,
        };
        let mut ranked: Vec<_> = (0..height).map(|row| (rank(row), row)).collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, row)| row).collect()
    }
}

/// Query results on their way into a frame.
struct Collector<'a> {
    table: &'a str,
    columns: Vec<(ColumnDef, ColumnBuilder)>,
    height: usize,
}

impl<'a> Collector<'a> {
    fn new(table: &'a str, columns: Vec<ColumnDef>) -> Self {
        Self { table, columns: columns.into_iter().map(|column| (ColumnBuilder::new(column.ty, 0), column)).map(|(a, b)| (b, a)).collect(), height: 0 }
    }

    fn add(&mut self, row: &Row<'_>) -> Result<()> {
        for (index, (column, builder)) in self.columns.iter_mut().enumerate() {
            let value = values::read(row.get_ref(index).map_err(failed)?, column.ty);
            if !builder.push(value) {
                let (table, name, ty, found) = (self.table, &column.name, column.ty, quoted(&value.to_string()));
                return Err(Error::storage(format!("column {name:?} of table {table:?} is {ty}, but holds {found}")));
            }
        }
        self.height += 1;
        Ok(())
    }

    fn take(&mut self) -> Result<DataFrame> {
        let finish = |(column, builder): &mut (ColumnDef, ColumnBuilder)| std::mem::replace(builder, ColumnBuilder::new(column.ty, 0)).finish(&column.name);
        Ok(DataFrame::new(std::mem::take(&mut self.height), self.columns.iter_mut().map(finish).collect())?)
    }
}

fn names(frame: &DataFrame) -> Vec<String> {
    frame.columns().iter().map(|column| column.name().to_string()).collect()
}

impl Target<'_> {
    fn parameters(&self, frame: &DataFrame) -> Result<Parameters> {
        let columns = Values::of_frame(frame)?.into_iter().zip(self.table.select(names(frame))?);
        let with_quirks = |(values, column): (_, ColumnDef)| (self.quirks.get(&column.name).copied().unwrap_or_default(), values, column);
        let columns = columns.map(with_quirks).map(|(quirks, values, column)| (values, column, quirks)).collect();
        Ok(Parameters { columns, spelling: String::new() })
    }

    pub(super) fn fetch(&self, columns: &[String], keys: &DataFrame) -> Result<DataFrame> {
        let conditions: Vec<_> = names(keys).iter().map(|name| format!("{} IS ?", quote(name))).collect();
        let sql = format!("SELECT {} FROM {} WHERE {}", list(columns), quote(self.name), conditions.join(" AND "));
        let (mut statement, mut parameters) = (self.db.prepare(&sql).map_err(failed)?, self.parameters(keys)?);
        let mut collector = Collector::new(self.name, self.table.select(columns)?);
        for key in parameters.order_by(self.table.key.first(), keys.height()) {
            parameters.bind(&mut statement, key).map_err(failed)?;
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next().map_err(failed)? {
                collector.add(row)?;
            }
        }
        collector.take()
    }

    /// Hands over the rows a piece at a time, until `take` says to stop.
    pub(super) fn scan(&self, columns: &[String], where_null: Option<&str>, mut take: impl FnMut(DataFrame) -> bool) -> Result<()> {
        let condition = where_null.map(|name| format!(" WHERE {} IS NULL", quote(name))).unwrap_or_default();
        let mut statement = self.db.prepare(&format!("SELECT {} FROM {}{condition}", list(columns), quote(self.name))).map_err(failed)?;
        let (mut rows, mut collector) = (statement.raw_query(), Collector::new(self.name, self.table.select(columns)?));
        while let Some(row) = rows.next().map_err(failed)? {
            collector.add(row)?;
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
            self.apply_one(change, |row, column, reason| refused.push(RefusedRow { change: index, row, column, reason }))?;
            // Later changes can depend on this one, and would be refused for its sake.
            if !refused.is_empty() {
                break;
            }
        }
        self.db.execute_batch(if refused.is_empty() { "RELEASE changes" } else { "ROLLBACK TO changes; RELEASE changes" }).map_err(failed)?;
        Ok(refused)
    }

    /// `OR ABORT` overrides a table's own conflict clauses, which could drop rows without a word.
    fn statement(&self, change: &Change) -> String {
        let (table, names) = (quote(self.name), names(change.rows()));
        let each = |is_key: bool, operator: &str, separator: &str| {
            let columns = (1..).zip(&names).filter(|(_, name)| self.table.key.contains(name) == is_key);
            columns.map(|(index, name)| format!("{} {operator} ?{index}", quote(name))).collect::<Vec<_>>().join(separator)
        };
        match change {
            Change::Delete(_) => format!("DELETE FROM {table} WHERE {}", each(true, "IS", " AND ")),
            Change::Update(_) => format!("UPDATE OR ABORT {table} SET {} WHERE {}", each(false, "=", ", "), each(true, "IS", " AND ")),
            Change::Insert(_) => format!("INSERT OR ABORT INTO {table} ({}) VALUES ({})", list(&names), vec!["?"; names.len()].join(", ")),
        }
    }

    fn apply_one(&self, change: &Change, mut refuse: impl FnMut(usize, Option<String>, String)) -> Result<()> {
        let (mut statement, mut parameters) = (self.db.prepare(&self.statement(change)).map_err(failed)?, self.parameters(change.rows())?);
        for row in parameters.order_by(self.table.key.first(), change.rows().height()) {
            let changed = |(values, column, quirks): &(Values, ColumnDef, Quirks)| {
                let at_risk = quirks.makes_numbers && matches!(column.ty, landfall_core::Type::Decimal(..) | landfall_core::Type::Text);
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
                    let named = parameters.columns.iter().map(|(_, column, _)| &column.name).find(|name| reason.ends_with(&format!(".{name}")));
                    refuse(row, named.cloned(), reason);
                }
                Err(cause) => return Err(failed(cause)),
            }
        }
        Ok(())
    }
}

fn is_about_the_row(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig))
}
