//! Reads rows in SQLite. It runs in this process, so a prepared statement for each row is the fast way.

use std::collections::HashMap;
use std::sync::mpsc::sync_channel;

use landfall_core::{ColumnDef, Result, Table, Type, Value, Values};
use polars::prelude::DataFrame;
use rusqlite::{Connection, Statement};

use super::feed::{BLOCKS_AHEAD, Block};
use super::values::{self, Quirks};
use super::{Session, failed, list, quote};
use crate::frames::{Collector, for_each_row, index_order, names_of};

/// One table, by its name in the database.
pub(super) struct Target<'a> {
    pub session: &'a Session,
    pub db: &'a Connection,
    pub name: &'a str,
    pub table: &'a Table,
    pub quirks: &'a HashMap<String, Quirks>,
}

/// How the columns of a frame become the parameters of a statement.
pub(super) struct Parameters {
    pub columns: Vec<(ColumnDef, Quirks)>,
    spelling: String,
}

impl Parameters {
    pub(super) fn bind(&mut self, statement: &mut Statement<'_>, row: &[Value<'_>]) -> rusqlite::Result<()> {
        for (index, (value, (column, quirks))) in (1..).zip(row.iter().zip(&self.columns)) {
            statement.raw_bind_parameter(index, values::write(*value, column, *quirks, &mut self.spelling))?;
        }
        Ok(())
    }

    pub(super) fn push(&mut self, block: &mut Block, row: &[Value<'_>]) {
        for (value, (column, quirks)) in row.iter().zip(&self.columns) {
            block.push(values::write(*value, column, *quirks, &mut self.spelling));
        }
    }

    /// The first column that would not give its value back, and why.
    pub(super) fn would_change(&self, row: &[Value<'_>]) -> Option<(String, String)> {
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
    /// A frame's rows in order of the table's key.
    pub(super) fn in_order(&self, frame: &DataFrame) -> Result<Vec<usize>> {
        index_order(frame, self.table.key.first())
    }

    pub(super) fn parameters(&self, frame: &DataFrame) -> Result<Parameters> {
        let with_quirks = |column: ColumnDef| {
            let quirks = self.quirks.get(&column.name).copied().unwrap_or_default();
            (column, quirks)
        };
        let columns = self.table.select(names_of(frame))?.into_iter().map(with_quirks).collect();
        Ok(Parameters { columns, spelling: String::new() })
    }

    pub(super) fn each_row(
        &self,
        frame: &DataFrame,
        order: &[usize],
        mut take: impl FnMut(usize, &[Value<'_>], &mut Parameters) -> Result<()>,
    ) -> Result<()> {
        let mut parameters = self.parameters(frame)?;
        for_each_row(&Values::of_frame(frame)?, order, |row, values| {
            self.session.patience.check()?;
            take(row, values, &mut parameters)
        })
    }

    pub(super) fn fetch(&self, columns: &[String], keys: &DataFrame) -> Result<DataFrame> {
        let conditions: Vec<_> = names_of(keys).iter().map(|name| format!("{} IS ?", quote(name))).collect();
        let sql = format!("SELECT {} FROM {} WHERE {}", list(columns), quote(self.name), conditions.join(" AND "));
        let (mut statement, mut collector) =
            (self.db.prepare(&sql).map_err(failed)?, Collector::new(self.table.select(columns)?));
        self.each_row(keys, &self.in_order(keys)?, |_, key, parameters| {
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
        mut take: impl FnMut(DataFrame) -> bool + Send,
    ) -> Result<()> {
        let condition = where_null.map(|name| format!(" WHERE {} IS NULL", quote(name))).unwrap_or_default();
        let mut statement = self
            .db
            .prepare(&format!("SELECT {} FROM {}{condition}", list(columns), quote(self.name)))
            .map_err(failed)?;
        let (mut collector, width) = (Collector::new(self.table.select(columns)?), columns.len());
        let (sender, blocks) = sync_channel::<Block>(BLOCKS_AHEAD);
        // Typing the values takes as long as reading them, so it has a thread of its own.
        let collect = move || {
            for block in blocks {
                for first in (0..block.len()).step_by(width) {
                    collector.add(|index, column| values::read(block.get(first + index), column.ty))?;
                }
                if collector.height * width >= crate::CELLS_IN_A_PIECE && !take(collector.take()?) {
                    return Ok(());
                }
            }
            take(collector.take()?);
            Ok(())
        };
        let read = move || {
            let (mut rows, mut block) = (statement.raw_query(), Block::default());
            while let Some(row) = rows.next()? {
                (0..width).for_each(|index| block.push(row.get_ref_unwrap(index)));
                if block.is_full() && sender.send(block.take()).is_err() {
                    break;
                }
            }
            _ = sender.send(block);
            Ok(())
        };
        std::thread::scope(|scope| {
            let (collecting, mut read) = (scope.spawn(collect), read);
            let ended = read().map_err(failed);
            drop(read);
            ended.and(collecting.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }
}
