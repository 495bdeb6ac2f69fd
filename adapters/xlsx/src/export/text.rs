//! A table as CSV, in UTF-8 and with plain spellings.

use std::fs::File;

use landfall_core::{Result, Value, Values};
use polars::prelude::DataFrame;

use super::{Exported, Output, unwritable};

pub(super) struct Csv {
    writer: csv::Writer<File>,
    has_header: bool,
    spelling: String,
}

/// Whether a spreadsheet could run a text as a formula. A signed figure such as `+44 20 7946` can call nothing.
fn is_formula(text: &str) -> bool {
    let text = text.trim_start();
    let is_figure = || text.chars().all(|c| c.is_ascii_digit() || " +-.,/()".contains(c));
    text.starts_with(['=', '@']) || (text.starts_with(['+', '-']) && !is_figure())
}

impl Csv {
    pub(super) fn new(file: File) -> Self {
        Self { writer: csv::Writer::from_writer(file), has_header: false, spelling: String::new() }
    }

    fn write_row<'a>(&mut self, row: impl Iterator<Item = Value<'a>>, exported: &mut Exported) -> csv::Result<()> {
        for value in row {
            self.spelling.clear();
            if matches!(value, Value::Text(text) if is_formula(text)) {
                self.spelling.push('\'');
                exported.guarded += 1;
            }
            value.spell_padded(&mut self.spelling);
            self.writer.write_field(&self.spelling)?;
        }
        self.writer.write_record(None::<&[u8]>)
    }
}

impl Output for Csv {
    fn add(&mut self, rows: &DataFrame, exported: &mut Exported) -> Result<()> {
        if !std::mem::replace(&mut self.has_header, true) {
            let names = rows.columns().iter().map(|column| Value::Text(column.name()));
            self.write_row(names, exported).map_err(unwritable)?;
        }
        let columns = Values::of_frame(rows)?;
        let write = |row| self.write_row(columns.iter().map(|values| values.get(row)), exported);
        (0..rows.height()).try_for_each(write).map_err(unwritable)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.writer.flush().map_err(unwritable)
    }
}
