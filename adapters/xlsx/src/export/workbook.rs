//! A table as an xlsx workbook. A value that Excel would round or could not show is written as text.

use std::fs::File;

use landfall_core::names::cell_address;
use landfall_core::{DAY, Error, Result, Type, Value, Values};
use polars::prelude::DataFrame;
use rust_xlsxwriter::{Format, Workbook, XlsxError};

use super::{Exported, Output, unwritable};

const ROWS_IN_A_SHEET: u32 = 1 << 20;
/// The days from Excel's day 0 to 1970.
const EPOCH: i64 = 25_569;
/// From 1 March 1900, since Excel counts a 29 February before it, to the end of 9999.
const DAYS: std::ops::Range<i64> = 61 - EPOCH..2_958_466 - EPOCH;

pub(super) struct Sheets {
    file: File,
    workbook: Workbook,
    sheets: usize,
    /// The next row of the last sheet.
    row: u32,
}

enum ExportedCell {
    Number(f64),
    Moment(f64, usize),
    Boolean(bool),
    Text,
}

const MOMENTS: [&str; 4] = ["yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss", "yyyy-mm-dd hh:mm:ss.000", "[hh]:mm:ss"];

fn cell(value: Value<'_>) -> ExportedCell {
    let days = |micros: i64| micros as f64 / DAY as f64;
    match value {
        Value::Boolean(truth) => ExportedCell::Boolean(truth),
        Value::Float(number) if number.is_finite() => ExportedCell::Number(number),
        Value::Integer(_) | Value::Decimal(..) => {
            let spelling = value.to_string();
            let digits = spelling.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
            match value.convert(Type::Float) {
                Some(Value::Float(number)) if digits <= 15 => ExportedCell::Number(number),
                _ => ExportedCell::Text,
            }
        }
        Value::Date(day) if DAYS.contains(&day.into()) => ExportedCell::Moment((i64::from(day) + EPOCH) as f64, 0),
        Value::Timestamp(micros) if DAYS.contains(&micros.div_euclid(DAY)) && micros % 1000 == 0 => {
            ExportedCell::Moment(days(micros + EPOCH * DAY), if micros % 1_000_000 == 0 { 1 } else { 2 })
        }
        Value::Time(micros) | Value::Duration(micros) if micros >= 0 && micros % 1_000_000 == 0 => {
            ExportedCell::Moment(days(micros), 3)
        }
        _ => ExportedCell::Text,
    }
}

impl Sheets {
    pub(super) fn new(file: File) -> Self {
        Self { file, workbook: Workbook::new(), sheets: 0, row: 0 }
    }

    fn start_sheet(&mut self, rows: &DataFrame) -> Result<(), XlsxError> {
        (self.sheets, self.row) = (self.sheets + 1, 1);
        let (sheet, bold) = (self.workbook.add_worksheet_with_constant_memory()?, Format::new().set_bold());
        sheet.set_freeze_panes(1, 0)?;
        for (at, column) in (0..).zip(rows.columns()) {
            let lengths = column.head(Some(100));
            let values = Values::new(&lengths).into_iter();
            let widest =
                values.filter_map(|values| values.iter().map(|value| value.to_string().chars().count()).max()).max();
            let width = widest.unwrap_or(0).max(column.name().chars().count()).clamp(8, 60) + 2;
            sheet.set_column_width(at, width as f64)?.write_string_with_format(0, at, column.name().as_str(), &bold)?;
        }
        Ok(())
    }
}

impl Output for Sheets {
    fn add(&mut self, rows: &DataFrame, _: &mut Exported) -> Result<()> {
        if self.sheets == 0 {
            self.start_sheet(rows).map_err(unwritable)?;
        }
        let (columns, text) = (Values::of_frame(rows)?, Format::new().set_num_format("@"));
        let moments = MOMENTS.map(|pattern| Format::new().set_num_format(pattern));
        for row in 0..rows.height() {
            if self.row == ROWS_IN_A_SHEET {
                self.start_sheet(rows).map_err(unwritable)?;
            }
            let (sheet, line) = (self.workbook.worksheet_from_index(self.sheets - 1).map_err(unwritable)?, self.row);
            let values = (0..).zip(columns.iter().map(|values| values.get(row)));
            for (at, value) in values.filter(|(_, value)| *value != Value::Null) {
                let written = match cell(value) {
                    ExportedCell::Number(number) => sheet.write_number(line, at, number),
                    ExportedCell::Moment(days, format) => {
                        sheet.write_number_with_format(line, at, days, &moments[format])
                    }
                    ExportedCell::Boolean(truth) => sheet.write_boolean(line, at, truth),
                    ExportedCell::Text => sheet.write_string_with_format(line, at, value.to_string(), &text),
                };
                written.map_err(|cause| {
                    let place = cell_address(at.into(), u64::from(line) + 1);
                    Error::input(format!("cell {place} does not fit a workbook, so use CSV or Parquet"))
                        .caused_by(cause)
                })?;
            }
            self.row += 1;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.workbook.save_to_writer(self.file).map_err(unwritable)
    }
}
