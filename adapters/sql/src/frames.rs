//! Between frames and the rows of a database.

use landfall_core::names::quoted;
use landfall_core::{ColumnBuilder, ColumnDef, Error, Result, Value, Values};
use polars::prelude::DataFrame;

pub(crate) fn names_of(frame: &DataFrame) -> Vec<String> {
    frame.columns().iter().map(|column| column.name().to_string()).collect()
}

/// A frame's rows roughly in order of one column, so that they touch its index from one end to the other.
pub(crate) fn index_order(frame: &DataFrame, column: Option<&String>) -> Result<Vec<usize>> {
    let Some(column) = column.and_then(|name| frame.column(name).ok()) else {
        return Ok((0..frame.height()).collect());
    };
    let rank = |value| match value {
        Value::Integer(number) => u128::from(number.cast_unsigned() ^ (1 << 63)),
        Value::Text(text) => {
            let (mut start, length) = ([0; 16], text.len().min(16));
            start[..length].copy_from_slice(&text.as_bytes()[..length]);
            u128::from_be_bytes(start)
        }
        _ => 0,
    };
    let mut ranked: Vec<_> = Values::new(column)?.iter().map(rank).zip(0..).collect();
    ranked.sort_unstable();
    Ok(ranked.into_iter().map(|(_, row)| row).collect())
}

/// Stored rows on their way into a frame.
pub(crate) struct Collector {
    columns: Vec<ColumnDef>,
    builders: Vec<ColumnBuilder>,
    pub height: usize,
}

impl Collector {
    pub(crate) fn new(columns: Vec<ColumnDef>) -> Self {
        Self { builders: columns.iter().map(|column| ColumnBuilder::new(column.ty, 0)).collect(), columns, height: 0 }
    }

    /// Adds a row, whose value for each column `cell` gives.
    #[inline]
    pub(crate) fn add<'a>(&mut self, mut cell: impl FnMut(usize, &ColumnDef) -> Value<'a>) -> Result<()> {
        for (index, (column, builder)) in self.columns.iter().zip(&mut self.builders).enumerate() {
            let value = cell(index, column);
            if !builder.push(value) {
                let (name, ty, found) = (&column.name, column.ty, quoted(&value.to_string()));
                return Err(Error::storage(format!("the table's column {name:?} is {ty}, but holds {found}")));
            }
        }
        self.height += 1;
        Ok(())
    }

    /// The rows so far. It then starts again.
    pub(crate) fn take(&mut self) -> Result<DataFrame> {
        let done = std::mem::replace(self, Self::new(self.columns.clone()));
        let columns = done.builders.into_iter().zip(done.columns).map(|(builder, column)| builder.finish(&column.name));
        Ok(DataFrame::new(done.height, columns.collect())?)
    }
}

/// Gives the values of some rows, one row at a time.
///
/// Rows in key order lie far apart in memory. Gathering a block of each column first lets the processor wait for
/// many of them at once.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) fn for_each_row<'a>(
    columns: &'a [Values],
    rows: &[usize],
    mut take: impl FnMut(usize, &[Value<'a>]) -> Result<()>,
) -> Result<()> {
    let (width, block_rows) = (columns.len(), 128);
    let mut block = vec![Value::Null; width * block_rows];
    for rows in rows.chunks(block_rows) {
        for (column, values) in columns.iter().enumerate() {
            rows.iter().enumerate().for_each(|(at, row)| block[at * width + column] = values.get(*row));
        }
        let first_byte =
            |value: &Value<'_>| if let Value::Text(text) = value { text.bytes().next().unwrap_or(0) } else { 0 };
        std::hint::black_box(block.iter().fold(0, |touched, value| touched ^ first_byte(value)));
        rows.iter().zip(block.chunks(width)).try_for_each(|(row, values)| take(*row, values))?;
    }
    Ok(())
}

/// A table as if its key were the columns of a frame.
pub(crate) fn keyed_by(table: &landfall_core::Table, rows: &DataFrame) -> landfall_core::Table {
    landfall_core::Table { key: names_of(rows), ..table.clone() }
}
