//! The filled cells of one sheet. It is sparse, so a stray cell far away costs no more than any other.

use std::collections::HashMap;

use calamine::{DataRef, ExcelDateTime};
use landfall_core::names::cell_address;
use landfall_core::{DAY, Error, Result, Type, Value};

use super::Area;
use crate::Limits;

/// A sheet that has been read.
pub(super) struct Sheet {
    pub name: String,
    pub is_visible: bool,
    pub grid: Grid,
}

#[derive(Debug, Clone, Copy)]
enum Content {
    Text { start: u32, length: u32 },
    Error { start: u32, length: u32 },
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

/// The bytes that a cell takes, beside its text.
pub(super) const CELL_SIZE: u64 = size_of::<Cell>() as u64;

/// What stands in a cell whose formula has never been calculated.
pub(super) const NO_RESULT: &str = "a formula with no saved result";

#[derive(Debug)]
pub(super) struct Grid {
    cells: Vec<Cell>,
    text: String,
    /// The place in `text` of each long shared string, by its address, since it can stand in any number of cells.
    shared: HashMap<(usize, usize), u32>,
    pub merges: Vec<Area>,
    /// The bytes that the workbook has unfolded to so far, with this sheet.
    pub spent: u64,
    from_1904: bool,
    limits: Limits,
}

const MILLISECONDS_IN_A_DAY: f64 = 86_400_000.0;

fn to_millisecond(micros: i64) -> i64 {
    (micros + 500).div_euclid(1000) * 1000
}

impl Grid {
    pub(super) fn new(from_1904: bool, spent: u64, limits: Limits) -> Self {
        Self {
            cells: Vec::new(),
            text: String::new(),
            shared: HashMap::new(),
            merges: Vec::new(),
            spent,
            from_1904,
            limits,
        }
    }

    fn spend(&mut self, bytes: u64) -> Result<()> {
        self.spent += bytes;
        self.limits.check_memory(self.spent)
    }

    fn keep(&mut self, text: &str, is_shared: bool) -> Result<(u32, u32)> {
        self.limits.check_cell(text.len())?;
        self.spend(text.len() as u64)?;
        let end = u32::try_from(self.text.len() + text.len()).map_err(|_| Error::input("its text is past 4 GiB"))?;
        let (next, length) = (end - text.len() as u32, text.len() as u32);
        let start = match is_shared && length > 256 {
            true => *self.shared.entry((text.as_ptr().addr(), text.len())).or_insert(next),
            false => next,
        };
        if start as usize == self.text.len() {
            self.text.push_str(text);
        }
        Ok((start, length))
    }

    fn text(&mut self, text: &str, is_shared: bool) -> Result<Content> {
        self.keep(text, is_shared).map(|(start, length)| Content::Text { start, length })
    }

    fn error(&mut self, text: &str) -> Result<Content> {
        self.keep(text, false).map(|(start, length)| Content::Error { start, length })
    }

    fn add(&mut self, (row, column): (u32, u32), content: Result<Content>) -> Result<()> {
        let content =
            content.map_err(|error| error.at(format!("cell {}", cell_address(column, u64::from(row) + 1))))?;
        self.spend(CELL_SIZE)?;
        self.cells.push(Cell { row, column, content });
        Ok(())
    }

    pub(super) fn push(&mut self, position: (u32, u32), value: &DataRef<'_>) -> Result<()> {
        let content = match value {
            DataRef::Empty | DataRef::SharedString("") => return Ok(()),
            DataRef::String(text) if text.is_empty() => return Ok(()),
            DataRef::SharedString(text) => self.text(text, true),
            DataRef::String(text) => self.text(text, false),
            DataRef::Int(number) => Ok(Content::Number(*number as f64)),
            DataRef::Float(number) => Ok(Content::Number(*number)),
            DataRef::Bool(truth) => Ok(Content::Boolean(*truth)),
            DataRef::Error(error) => self.error(&error.to_string()),
            DataRef::DateTime(serial) => {
                of_serial(serial, self.from_1904).map_or_else(|| self.error(&format!("#DATE! {}", serial.as_f64())), Ok)
            }
            DataRef::DateTimeIso(text) => of_iso_time(text).map_or_else(|| self.text(text, false), Ok),
            DataRef::DurationIso(text) => of_iso_duration(text).map_or_else(|| self.text(text, false), Ok),
        };
        self.add(position, content)
    }

    pub(super) fn push_error(&mut self, position: (u32, u32), error: &str) -> Result<()> {
        let content = self.error(error);
        self.add(position, content)
    }

    /// Notes a merged cell that starts at a position, and has so many more rows and columns.
    pub(super) fn merge(&mut self, (row, column): (u32, u32), (down, across): (u32, u32)) -> Result<()> {
        if (down, across) != (0, 0) {
            self.spend(size_of::<Area>() as u64)?;
            self.merges
                .push(Area { rows: row..=row.saturating_add(down), columns: column..=column.saturating_add(across) });
        }
        Ok(())
    }

    /// Puts the cells in reading order, in which nearly every file has them already. Of two in one place, the later stays.
    fn sort(&mut self) {
        if !self.cells.is_sorted_by(|a, b| (a.row, a.column) < (b.row, b.column)) {
            self.cells.reverse();
            self.cells.sort_by_key(|cell| (cell.row, cell.column));
            self.cells.dedup_by_key(|cell| (cell.row, cell.column));
        }
    }

    /// Gives the value of each merged cell to the rows that it spans. A row with nothing of its own is no row.
    pub(super) fn finish(mut self) -> Result<Self> {
        self.sort();
        let (mut copies, mut copied) = (Vec::new(), 0);
        for merge in self.merges.iter().filter(|merge| merge.rows.start() < merge.rows.end()) {
            let Some(&first) = self.cell(*merge.rows.start(), *merge.columns.start()) else { continue };
            let below = Area { rows: first.row + 1..=*merge.rows.end(), ..Area::ALL };
            let before = copies.len();
            copies.extend(self.rows(below).map(|row| Cell { row: row[0].row, ..first }));
            let length = if let Content::Text { length, .. } = first.content { length.into() } else { 0 };
            copied += (2 * CELL_SIZE + length) * (copies.len() - before) as u64;
            self.limits.check_memory(self.spent + copied)?;
        }
        self.spend(copied)?;
        self.cells.append(&mut copies);
        self.sort();
        Ok(self)
    }

    pub(super) fn cell(&self, row: u32, column: u32) -> Option<&Cell> {
        let at = self.cells.binary_search_by_key(&(row, column), |cell| (cell.row, cell.column)).ok()?;
        Some(&self.cells[at]).filter(|cell| !self.value(cell).is_blank())
    }

    pub(super) fn value(&self, cell: &Cell) -> Value<'_> {
        let text = |start: u32, length: u32| &self.text[start as usize..][..length as usize];
        match cell.content {
            Content::Text { start, length } => Value::Text(text(start, length)),
            Content::Error { start, length } => Value::Error(text(start, length)),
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
