//! A piece of an extract, as the source found it.

use std::ops::Range;

use polars::prelude::{ChunkAgg, Column, DataFrame};
use serde::{Deserialize, Serialize};

use crate::names::LINE;
use crate::value::Cells;
use crate::{Result, Type, Value, Values, frames};

/// A column of a [`Batch`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    /// The header as it was written. It may be blank or repeated.
    pub name: String,
    /// The type that the source gives it. With `None`, as in a spreadsheet, it is inferred from the cells.
    pub ty: Option<Type>,
    /// Its zero-based place in the sheet or line, for cell addresses.
    pub position: u32,
}

/// A row that could not be split into the batch's fields.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Malformed {
    pub line: u64,
    pub text: String,
    pub reason: String,
}

/// Some rows of an extract, before staging.
///
/// A frame becomes a batch with [`Batch::from_frame`]. A spreadsheet's column can mix numbers, text and dates, which
/// no frame can hold, so a batch can also be filled row by row.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Batch {
    pub(crate) fields: Vec<Field>,
    pub(crate) columns: Vec<Cells>,
    pub(crate) lines: Vec<u64>,
    /// The rows that are the source's own delete markers, in order.
    pub(crate) deletes: Vec<u32>,
    pub(crate) malformed: Vec<Malformed>,
    pub(crate) sheet: Option<String>,
    pub(crate) notes: Vec<String>,
    pub(crate) token: Option<String>,
    /// In `append`, a row is new even if an equal one came on another occasion.
    pub(crate) occasion: String,
    /// Rows that were read, but are no data.
    pub(crate) filtered: u64,
    pub(crate) has_decimal_points: bool,
    pub(crate) primary_key: Vec<String>,
    /// The bytes of its file that have been read with it, and all of them.
    pub(crate) position: Option<(u64, u64)>,
    /// In the last batch of a split, the lines that the split takes up, as it has counted them.
    pub(crate) split_lines: Option<Range<u64>>,
    /// The cells above its header, each with its line and position.
    pub(crate) title: Vec<(u64, u32, Cells)>,
    /// A row with only the columns that come from outside the rows, if there are any.
    pub(crate) outside: Option<Box<Batch>>,
}

/// A row's line. The rows that `unpivot` makes of one line also have the position of their cell, so that each has a
/// number of its own.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Line(pub u64);

impl Line {
    const BITS: u32 = 44;

    pub(crate) fn at(self, position: u32) -> u64 {
        self.0 | (u64::from(position) + 1) << Self::BITS
    }

    /// As its file counts it.
    pub(crate) fn shown(self) -> u64 {
        self.0 & ((1 << Self::BITS) - 1)
    }

    pub(crate) fn position(self) -> Option<u32> {
        ((self.0 >> Self::BITS) as u32).checked_sub(1)
    }

    /// Staged rows with their lines as their files count them.
    pub(crate) fn shown_in(rows: &DataFrame) -> Result<DataFrame> {
        let lines = rows.column(LINE).ok().map(Column::i64).transpose()?;
        let is_made = |line: i64| Line(line as u64).position().is_some();
        let Some(lines) = lines.filter(|lines| lines.max().is_some_and(is_made)) else { return Ok(rows.clone()) };
        let shown: Vec<_> = lines.iter().map(|line| Some(Line(line? as u64).shown() as i64)).collect();
        frames::with(rows.clone(), [Column::new(LINE.into(), shown)])
    }
}

impl Batch {
    /// The size in bytes at which a source should send a batch and start the next.
    pub const FULL: usize = 4 << 20;

    /// A batch with no rows yet.
    pub fn new(fields: Vec<Field>) -> Self {
        Self { columns: vec![Cells::default(); fields.len()], fields, ..Self::default() }
    }

    /// A frame's rows, numbered from `first_line`. The columns keep their types.
    pub fn from_frame(frame: &DataFrame, first_line: u64) -> Result<Self> {
        let mut batch = Self { lines: (first_line..).take(frame.height()).collect(), ..Self::default() };
        let pack = |column: &Column| Values::new(column).map(|values| (Cells::of(&values), values));
        let packed = frames::each(frame.columns(), frame.height(), pack)?;
        for ((position, column), (cells, values)) in (0..).zip(frame.columns()).zip(packed) {
            if values.has_finer_digits() {
                batch.note_finer_digits(column.name());
            }
            batch.fields.push(Field { name: column.name().to_string(), ty: Some(values.ty()), position });
            batch.columns.push(cells);
        }
        Ok(batch)
    }

    /// Names the sheet that the rows are on.
    #[must_use]
    pub fn on_sheet(mut self, sheet: impl Into<String>) -> Self {
        self.sheet = Some(sheet.into());
        self
    }

    /// Says that a bare `5.255` has a decimal point here, as it has between commas.
    #[must_use]
    pub fn with_decimal_points(mut self) -> Self {
        self.has_decimal_points = true;
        self
    }

    /// Names the fields that tell the source's rows apart. Rows that the pipeline's key would mix up are rejected.
    #[must_use]
    pub fn with_primary_key(mut self, fields: Vec<String>) -> Self {
        self.primary_key = fields;
        self
    }

    /// Says how many of its file's bytes have been read with it, for a progress bar.
    #[must_use]
    pub fn at_byte(mut self, read: u64, size: u64) -> Self {
        self.position = Some((read.min(size), size));
        self
    }

    /// Says which lines its [split](crate::Request::split_bytes) takes up, as that has counted them from any start.
    /// They are then moved to follow those of the split before. Without this they are taken as they are.
    #[must_use]
    pub fn ending_split(mut self, lines: Range<u64>) -> Self {
        self.split_lines = Some(lines);
        self
    }

    /// Adds a cell from above the header, which a column can take its value [from](crate::ColumnRule::from). The first
    /// batch of a sheet has them. `position` counts from 0.
    pub fn push_title(&mut self, line: u64, position: u32, value: Value<'_>) {
        self.title.push((line, position, [value].into_iter().collect()));
    }

    /// Counts a row that is no data, such as a total, as filtered.
    pub fn push_filtered(&mut self) {
        self.filtered += 1;
    }

    /// Adds a row with one value for each field, in order. Fields past the last value are empty.
    #[inline]
    pub fn push<'a>(&mut self, line: u64, values: impl IntoIterator<Item = Value<'a>>) {
        let mut values = values.into_iter();
        for column in &mut self.columns {
            column.push(values.next().unwrap_or(Value::Null));
        }
        self.lines.push(line);
    }

    /// Adds a row that says its key was deleted.
    pub fn push_delete<'a>(&mut self, line: u64, values: impl IntoIterator<Item = Value<'a>>) {
        self.deletes.push(self.lines.len() as u32);
        self.push(line, values);
    }

    /// Adds a row that cannot be split into the fields. It is rejected, and stored with its text.
    pub fn push_malformed(&mut self, line: u64, text: String, reason: String) {
        self.malformed.push(Malformed { line, text, reason });
    }

    /// Adds a remark about the extract to the report.
    pub fn note(&mut self, message: String) {
        if !self.notes.contains(&message) {
            self.notes.push(message);
        }
    }

    /// Says in the report that a column's times were cut to the microsecond.
    pub fn note_finer_digits(&mut self, column: &str) {
        self.note(finer_digits(column));
    }

    /// Gives the token from which the next read resumes. It is saved only if the whole run commits.
    pub fn resume_from(&mut self, token: impl Into<String>) {
        self.token = Some(token.into());
    }

    /// The columns.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// The values of the field at an index.
    pub fn values(&self, field: usize) -> impl Iterator<Item = Value<'_>> {
        self.columns[field].iter()
    }

    /// Each row's line.
    pub fn lines(&self) -> &[u64] {
        &self.lines
    }

    /// Its rows, the malformed ones included.
    pub(crate) fn height(&self) -> usize {
        self.lines.len() + self.malformed.len()
    }

    /// Moves its rows down by some lines.
    pub(crate) fn shift(&mut self, lines: u64) {
        self.lines.iter_mut().chain(self.malformed.iter_mut().map(|row| &mut row.line)).for_each(|line| *line += lines);
    }

    /// About how many bytes it holds.
    pub fn size(&self) -> usize {
        let malformed = self.malformed.iter().map(|row| row.text.len() + row.reason.len() + 64);
        self.columns.iter().map(Cells::size).chain(malformed).sum::<usize>() + self.lines.len() * 8
    }

    /// Takes the rows out, leaving a batch with the same fields and sheet to fill again.
    #[must_use]
    pub fn take(&mut self) -> Self {
        let next = Self {
            sheet: self.sheet.clone(),
            has_decimal_points: self.has_decimal_points,
            fields: self.fields.clone(),
            columns: self.columns.iter().map(Cells::sized_like).collect(),
            ..Self::default()
        };
        std::mem::replace(self, next)
    }

    /// Its rows in several batches, if they are so many that a fault in each would take much more room than they do.
    pub(crate) fn into_parts(mut self) -> Vec<Self> {
        const ROWS: usize = 1 << 15;
        if self.lines.len() <= 2 * ROWS {
            return vec![self];
        }
        let (lines, columns) = (std::mem::take(&mut self.lines), std::mem::take(&mut self.columns));
        let (deletes, malformed) = (std::mem::take(&mut self.deletes), std::mem::take(&mut self.malformed));
        let mut columns: Vec<_> = columns.iter().map(Cells::iter).collect();
        let mut malformed = malformed.into_iter().peekable();
        let part = |(first, own): (usize, &[u64])| {
            let next_line = lines.get(first + ROWS);
            let own_deletes = deletes.iter().filter_map(|row| row.checked_sub(first as u32));
            Self {
                columns: columns.iter_mut().map(|cells| cells.take_cells(own.len())).collect(),
                lines: own.into(),
                deletes: own_deletes.take_while(|row| (*row as usize) < ROWS).collect(),
                malformed: std::iter::from_fn(|| {
                    malformed.next_if(|row| next_line.is_none_or(|next| row.line < *next))
                })
                .collect(),
                ..self.clone()
            }
        };
        (0..).step_by(ROWS).zip(lines.chunks(ROWS)).map(part).collect()
    }

    pub(crate) fn retain(&mut self, keep: &[bool]) {
        fn kept<T>(items: impl Iterator<Item = T>, keep: &[bool]) -> impl Iterator<Item = T> {
            items.zip(keep).filter_map(|(item, keep)| keep.then_some(item))
        }
        for column in &mut self.columns {
            *column = kept(column.iter(), keep).collect();
        }
        let deleted = kept(self.delete_flags().into_iter(), keep);
        self.deletes = (0..).zip(deleted).filter_map(|(row, deleted)| deleted.then_some(row)).collect();
        self.lines = kept(self.lines.iter().copied(), keep).collect();
    }

    pub(crate) fn delete_flags(&self) -> Vec<bool> {
        let mut flags = vec![false; self.lines.len()];
        self.deletes.iter().for_each(|row| flags[*row as usize] = true);
        flags
    }
}

pub(crate) fn finer_digits(column: &str) -> String {
    format!("column {column:?} has times finer than a microsecond, which were cut to it")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_long_batch_have_its_rows_deletes_and_malformed_lines() {
        let mut batch = Batch::new(vec![Field { name: "n".into(), ty: None, position: 0 }]);
        for line in 0..100_000_u64 {
            let text = line.to_string();
            match line % 10 {
                0 => batch.push_malformed(line, text, String::new()),
                1 => batch.push_delete(line, [Value::Text(&text)]),
                _ => batch.push(line, [Value::Text(&text)]),
            }
        }
        let parts = batch.into_parts();
        assert_eq!(parts.iter().map(|part| part.lines.len()).collect::<Vec<_>>(), [32_768, 32_768, 24_464]);
        assert!(parts.iter().flat_map(|part| &part.malformed).map(|row| row.line).eq((0..100_000).step_by(10)));
        for part in parts {
            assert!(part.columns[0].iter().map(|cell| cell.to_string()).eq(part.lines.iter().map(u64::to_string)));
            assert!(part.delete_flags().into_iter().eq(part.lines.iter().map(|line| line % 10 == 1)));
        }
    }
}
