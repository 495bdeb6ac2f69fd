//! The filled cells of one sheet. It is sparse, so a stray cell far away costs no more than any other.

use calamine::{DataRef, ExcelDateTime};
use landfall_core::names::cell_address;
use landfall_core::{DAY, Result, Type, Value};

use super::Area;
use crate::Limits;

#[derive(Debug, Clone, Copy)]
enum Content {
    Text { start: usize, length: u32 },
    Error { start: usize, length: u32 },
    Number(f64),
    Boolean(bool),
    Time(i64),
    Timestamp(i64),
    TimestampUtc(i64),
    Duration(i64),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Cell {
    pub row: u32,
    pub column: u32,
    content: Content,
}

#[derive(Debug)]
pub(super) struct Grid {
    cells: Vec<Cell>,
    text: String,
    from_1904: bool,
    limits: Limits,
}

const MILLISECONDS_IN_A_DAY: f64 = 86_400_000.0;

fn to_millisecond(micros: i64) -> i64 {
    (micros + 500).div_euclid(1000) * 1000
}

impl Grid {
    pub(super) fn new(from_1904: bool, limits: Limits) -> Self {
        Self { cells: Vec::new(), text: String::new(), from_1904, limits }
    }

    pub(super) fn push(&mut self, (row, column): (u32, u32), value: &DataRef<'_>) -> Result<()> {
        let mut keep = |text: &str, is_error: bool| {
            let (start, length) = (self.text.len(), text.len() as u32);
            self.limits
                .check_cell(text.len())
                .map_err(|error| error.at(format!("cell {}", cell_address(column, u64::from(row) + 1))))?;
            // One shared string can stand in any number of cells.
            self.limits.check_unpacked((start + text.len()) as u64)?;
            self.text.push_str(text);
            Ok::<_, landfall_core::Error>(if is_error {
                Content::Error { start, length }
            } else {
                Content::Text { start, length }
            })
        };
        let content = match value {
            DataRef::Empty | DataRef::SharedString("") => return Ok(()),
            DataRef::String(text) if text.is_empty() => return Ok(()),
            DataRef::SharedString(text) => keep(text, false)?,
            DataRef::String(text) => keep(text, false)?,
            DataRef::Int(number) => Content::Number(*number as f64),
            DataRef::Float(number) => Content::Number(*number),
            DataRef::Bool(truth) => Content::Boolean(*truth),
            DataRef::Error(error) => keep(&error.to_string(), true)?,
            DataRef::DateTime(serial) => of_serial(serial, self.from_1904)
                .map_or_else(|| keep(&format!("#DATE! {}", serial.as_f64()), true), Ok)?,
            DataRef::DateTimeIso(text) => of_iso_time(text).map_or_else(|| keep(text, false), Ok)?,
            DataRef::DurationIso(text) => of_iso_duration(text).map_or_else(|| keep(text, false), Ok)?,
        };
        self.cells.push(Cell { row, column, content });
        Ok(())
    }

    /// Puts the cells in reading order, in which nearly every file has them already.
    pub(super) fn finish(mut self) -> Self {
        if !self.cells.is_sorted_by(|a, b| (a.row, a.column) < (b.row, b.column)) {
            self.cells.reverse();
            self.cells.sort_by_key(|cell| (cell.row, cell.column));
            self.cells.dedup_by_key(|cell| (cell.row, cell.column));
        }
        self
    }

    pub(super) fn value(&self, cell: &Cell) -> Value<'_> {
        match cell.content {
            Content::Text { start, length } => Value::Text(&self.text[start..start + length as usize]),
            Content::Error { start, length } => Value::Error(&self.text[start..start + length as usize]),
            Content::Number(number) => Value::Float(number),
            Content::Boolean(truth) => Value::Boolean(truth),
            Content::Time(micros) => Value::Time(micros),
            Content::Timestamp(micros) => Value::Timestamp(micros),
            Content::TimestampUtc(micros) => Value::TimestampUtc(micros),
            Content::Duration(micros) => Value::Duration(micros),
        }
    }

    /// The cells of each row within an area, for the rows that hold more than spaces there.
    pub(super) fn rows(&self, area: Area) -> impl Iterator<Item = &[Cell]> {
        self.typed_rows(area).filter(|row| row.iter().any(|cell| !self.value(cell).is_blank()))
    }

    /// The same, with the rows where only spaces were typed.
    pub(super) fn typed_rows(&self, area: Area) -> impl Iterator<Item = &[Cell]> {
        let (rows, columns) = (area.rows, area.columns);
        let from = self.cells.partition_point(|cell| cell.row < *rows.start());
        let to = self.cells.partition_point(|cell| cell.row <= *rows.end()).max(from);
        let within = self.cells[from..to].chunk_by(|a, b| a.row == b.row).map(move |row| {
            let from = row.partition_point(|cell| cell.column < *columns.start());
            &row[from..row.partition_point(|cell| cell.column <= *columns.end()).max(from)]
        });
        within.filter(|row| !row.is_empty())
    }
}

/// A number that is formatted as a date, time or duration. `None` if Excel itself could not show it.
fn of_serial(serial: &ExcelDateTime, from_1904: bool) -> Option<Content> {
    let days = Some(serial.as_f64()).filter(|days| days.abs() < 3e6)?;
    let micros = (days * MILLISECONDS_IN_A_DAY).round() as i64 * 1000;
    // The 1900 system counts a 29 February 1900, which never was.
    let days_to_1970 = match micros.div_euclid(DAY) {
        _ if serial.is_duration() => return Some(Content::Duration(micros)),
        0 => return Some(Content::Time(micros)),
        _ if from_1904 => 24_107,
        1..60 => 25_568,
        60 => return None,
        _ => 25_569,
    };
    let micros = micros - days_to_1970 * DAY;
    Value::Timestamp(micros).convert(Type::Timestamp).map(|_| Content::Timestamp(micros))
}

fn of_iso_time(text: &str) -> Option<Content> {
    let types = [Type::Timestamp, Type::Time, Type::TimestampUtc];
    match types.into_iter().find_map(|ty| Value::Text(text).convert(ty))? {
        Value::Timestamp(micros) => Some(Content::Timestamp(to_millisecond(micros))),
        Value::TimestampUtc(micros) => Some(Content::TimestampUtc(to_millisecond(micros))),
        Value::Time(micros) => Some(of_clock(micros)),
        _ => None,
    }
}

fn of_clock(micros: i64) -> Content {
    match to_millisecond(micros) {
        micros @ 0..DAY => Content::Time(micros),
        micros => Content::Duration(micros),
    }
}

/// OpenDocument writes times of day and durations alike, as `PT10H10M10.5S`.
fn of_iso_duration(text: &str) -> Option<Content> {
    match Value::of_iso_duration(text)? {
        Value::Duration(micros) if micros.unsigned_abs() < 1 << 60 => Some(of_clock(micros)),
        _ => None,
    }
}
