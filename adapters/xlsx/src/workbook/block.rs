//! One table on one sheet: where it is, and its rows as batches.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use landfall_core::names::cell_address;
use landfall_core::{Batch, Error, Field, Result, Value};

use super::grid::{Cell, Grid};
use super::tables::ExcelTable;
use super::{Area, heading};
use crate::body::Body;
use crate::header::{self, Candidate, Needed, REPEATED_HEADER, SEARCHED_ROWS};
use crate::totals;
use crate::{Header, Limits};

/// No sheet is wider, whatever a damaged file says.
const WIDEST: u32 = 1 << 15;

#[derive(Debug)]
pub(super) struct Block {
    pub sheet: String,
    pub table: Option<String>,
    /// How many of the needed columns it has.
    pub named: usize,
    pub notes: Vec<String>,
    grid: Arc<Grid>,
    fields: Vec<Field>,
    /// The rows below the header, as wide as the fields.
    data: Area,
}

fn line(cell: &Cell) -> u64 {
    u64::from(cell.row) + 1
}

fn filled<'a>(grid: &'a Grid, row: &'a [Cell]) -> impl Iterator<Item = &'a Cell> {
    row.iter().filter(|cell| !grid.value(cell).is_blank())
}

impl Block {
    /// The table in an area whose header has to be found.
    pub(super) fn find(sheet: &str, grid: &Arc<Grid>, area: Area, setting: Header, needed: &Needed) -> Result<Self> {
        let row_of = |line: u64| u32::try_from(line - 1).unwrap_or(u32::MAX);
        let first = setting.rows().map_or(0, |lines| row_of(*lines.start()));
        let searched = Area { rows: first.max(*area.rows.start())..=*area.rows.end(), ..area.clone() };
        let candidate =
            |row: &[Cell]| Candidate::new(line(&row[0]), row.iter().map(|cell| (cell.column, grid.value(cell))));
        let rows: Vec<_> = grid.rows(searched).take(SEARCHED_ROWS).map(candidate).collect();
        let found = header::find(&rows, setting, needed)?;
        let header_rows = match setting {
            Header::Absent => None,
            Header::Find => {
                let (first, last) = heading::rows_around(grid, &area, row_of(found.line)).into_inner();
                Some(first..=last + u32::from(first == last && header::has_second_row(&rows, found.line)))
            }
            _ => Some(first..=row_of(found.line)),
        };
        let block = Self::under(sheet, grid, &area, header_rows.clone(), &rows, needed)?;
        // What stands over the key is a title, if the key would be lost under it.
        let (mut block, top) = match header_rows {
            Some(_) if setting == Header::Find && block.named < found.named => {
                let row = row_of(found.line);
                (Self::under(sheet, grid, &area, Some(row..=row), &rows, needed)?, found.line)
            }
            header_rows => (block, header_rows.map_or(0, |rows| u64::from(*rows.start()) + 1)),
        };
        block.notes.extend(header::skipped_note(&rows, header::Found { line: top, ..found }, setting));
        Ok(block)
    }

    /// The table under some header rows, if it has any. `rows` are the first filled ones.
    fn under(
        sheet: &str,
        grid: &Arc<Grid>,
        area: &Area,
        header_rows: Option<RangeInclusive<u32>>,
        rows: &[Candidate<'_>],
        needed: &Needed,
    ) -> Result<Self> {
        let first = header_rows.as_ref().map_or(0, |rows| rows.end().saturating_add(1));
        let below = Area { rows: first.max(*area.rows.start())..=*area.rows.end(), ..area.clone() };
        let header: Vec<_> =
            header_rows.iter().flat_map(|rows| grid.rows(Area { rows: rows.clone(), ..area.clone() })).collect();

        // The table spans its headers, and the filled columns that touch them.
        let mut used = BTreeSet::new();
        let named = || header.iter().flat_map(|row| filled(grid, row)).map(|cell| cell.column);
        let mut span = named().min().zip(named().max());
        let is_outside = |cell: &&Cell| span.is_none_or(|(left, right)| !(left..=right).contains(&cell.column));
        for row in grid.rows(below.clone()) {
            used.extend(
                row.iter().filter(is_outside).filter(|cell| !grid.value(cell).is_blank()).map(|cell| cell.column),
            );
        }
        let widest = rows.iter().max_by_key(|row| row.cells.len()).map(|row| row.line as u32 - 1);
        let widest = widest.and_then(|row| grid.rows(Area { rows: row..=row, ..below.clone() }).next());
        span = span.or_else(|| Some((*used.first()?, widest?.last()?.column)));
        let (mut left, mut right) = span.ok_or_else(|| Error::input("it has no header and no rows"))?;
        while left > 0 && used.contains(&(left - 1)) {
            left -= 1;
        }
        while right < u32::MAX && used.contains(&(right + 1)) {
            right += 1;
        }
        let stray = grid
            .rows(below.clone())
            .flat_map(|row| filled(grid, row))
            .filter(|cell| !(left..=right).contains(&cell.column));
        let stray = stray.take(usize::from(!used.is_empty())).map(|cell| {
            format!(
                "cells with no header that stand apart from the table, such as {}, were not read",
                cell_address(cell.column, line(cell))
            )
        });
        let notes = stray.collect();
        let fields = match header_rows.filter(|rows| rows.start() < rows.end()) {
            Some(rows) => fields(
                grid,
                &[],
                &heading::names(grid, rows, left..=right.min(left.saturating_add(WIDEST))),
                left..=right,
            ),
            None => fields(grid, header.first().copied().unwrap_or_default(), &[], left..=right),
        };
        let names: Vec<_> = fields.iter().map(|field| Value::Text(&field.name)).collect();
        Ok(Self {
            sheet: sheet.into(),
            table: None,
            named: needed.named_in(&names),
            notes,
            grid: grid.clone(),
            fields,
            data: Area { columns: left..=right, ..below },
        })
    }

    pub(super) fn of_table(table: &ExcelTable, grid: &Arc<Grid>, needed: &Needed) -> Self {
        let (top, bottom) = table.area.rows.clone().into_inner();
        let header = grid.rows(Area { rows: top..=top, ..table.area.clone() }).next().filter(|_| table.has_header);
        let fields = fields(grid, header.unwrap_or_default(), &table.columns, table.area.columns.clone());
        let names: Vec<_> = fields.iter().map(|field| Value::Text(&field.name)).collect();
        let under =
            Area { rows: bottom.saturating_add(1 + u32::from(table.has_totals))..=u32::MAX, ..table.area.clone() };
        let note = |row: &[Cell]| {
            format!("cells under the Excel table {:?}, from row {} on, were not read", table.name, line(&row[0]))
        };
        Self {
            sheet: table.sheet.clone(),
            table: Some(table.name.clone()),
            named: needed.named_in(&names),
            notes: grid.rows(under).next().map(note).into_iter().collect(),
            grid: grid.clone(),
            data: Area { rows: top.saturating_add(table.has_header.into())..=bottom, ..table.area.clone() },
            fields,
        }
    }

    /// A row that goes straight on from an Excel table and is as full as its last, as when a program has added rows.
    pub(super) fn row_left_out(&self) -> Option<u64> {
        let (grid, last) = (&self.grid, *self.data.rows.end());
        let next = last.checked_add(1).filter(|_| self.table.is_some())?;
        let row = |row| grid.rows(Area { rows: row..=row, ..self.data.clone() }).next();
        let (last, next) = (row(last)?, row(next)?);
        let is_total = totals::is_labelled(&grid.value(&next[0]));
        (!is_total && filled(grid, next).count() >= filled(grid, last).count().max(2)).then(|| line(&next[0]))
    }

    /// A column with a header right beside an Excel table, which is filled in most of its rows.
    pub(super) fn column_left_out(&self) -> Option<String> {
        let (top, columns) = (self.data.rows.start().checked_sub(1)?, &self.data.columns);
        let count = |columns| self.grid.rows(Area { columns, ..self.data.clone() }).count();
        let is_data = |column: &u32| {
            self.grid.cell(top, *column).is_some() && 2 * count(*column..=*column) > count(columns.clone())
        };
        let column =
            [columns.start().checked_sub(1), columns.end().checked_add(1)].into_iter().flatten().find(is_data)?;
        Some(format!("the column under {}", cell_address(column, u64::from(top) + 1)))
    }

    /// Whether more of its sheet's cells stand outside it than in it, so that it may be a list beside the real data.
    pub(super) fn is_outnumbered(&self) -> bool {
        let count = |area: Area| self.grid.rows(area).map(|row| filled(&self.grid, row).count()).sum::<usize>();
        let inside = count(self.data.clone()) + self.fields.len();
        let is_wide =
            |row: &&[Cell]| row.iter().filter(|cell| !self.data.columns.contains(&cell.column)).nth(1).is_some();
        count(Area::ALL) > 2 * inside
            || self.grid.rows(Area::ALL).filter(is_wide).nth(1).is_some_and(|_| self.fields.len() == 1)
    }

    pub(super) fn has_rows(&self) -> bool {
        self.grid.rows(self.data.clone()).next().is_some()
    }

    /// Its rows, a batch at a time. There is always a first.
    ///
    /// A row of only spaces has no key, so it is blank if a key is needed. Otherwise its spaces are its values.
    pub(super) fn batches(self, limits: &Limits, needed: &Needed) -> Result<impl Iterator<Item = Batch> + use<>> {
        limits.check_columns(self.fields.len())?;
        // Each empty cell takes room too, once its row is typed.
        limits.check_unpacked((8 * self.grid.typed_rows(self.data.clone()).count() * self.fields.len()) as u64)?;
        let mut batch = Batch::new(self.fields.clone()).on_sheet(&self.sheet);
        self.notes.iter().for_each(|note| batch.note(note.clone()));
        let above = self.data.rows.start().checked_sub(1).map(|last| Area { rows: 0..=last, ..Area::ALL });
        for cell in above.into_iter().flat_map(|above| self.grid.rows(above)).flatten().take(header::TITLE_CELLS) {
            batch.push_title(line(cell), cell.column, self.grid.value(cell));
        }
        let (mut body, mut rest) = (Body::new(batch, needed), Some(self.data.clone()));
        let mut next_row = *self.data.rows.start();
        Ok(std::iter::from_fn(move || {
            let area = rest.take()?;
            let is_row = |row: &&[Cell]| self.named == 0 || filled(&self.grid, row).next().is_some();
            let (mut rows, mut values) = (self.grid.typed_rows(area.clone()).filter(is_row), Vec::new());
            for (count, row) in rows.by_ref().enumerate() {
                values.clear();
                values.extend(self.values(row));
                self.add(line(&row[0]), &values, row[0].row > next_row, &mut body);
                next_row = row[0].row.saturating_add(1);
                if count % 256 == 255 && body.batch.size() >= Batch::FULL {
                    break;
                }
            }
            rest = rows.next().map(|row| Area { rows: row[0].row..=*area.rows.end(), ..area });
            Some(if rest.is_some() { body.batch.take() } else { body.finish() })
        }))
    }

    fn values<'a>(&'a self, row: &'a [Cell]) -> impl Iterator<Item = Value<'a>> {
        let mut cells = row.iter().peekable();
        let at = move |field: &Field| {
            cells.next_if(|cell| cell.column == field.position).map_or(Value::Null, |cell| self.grid.value(cell))
        };
        self.fields.iter().map(at)
    }

    fn add(&self, line: u64, row: &[Value<'_>], follows_gap: bool, body: &mut Body) {
        let repeats = |(value, field): (&Value<'_>, &Field)| {
            *value == Value::Text(&field.name) || (*value == Value::Null && field.name.is_empty())
        };
        if row.iter().zip(&self.fields).all(repeats) && row.iter().filter(|value| **value != Value::Null).count() > 1 {
            body.batch.note(REPEATED_HEADER.into());
        } else {
            body.push(line, row, None, follows_gap);
        }
    }
}

fn fields(grid: &Grid, header: &[Cell], otherwise: &[String], columns: RangeInclusive<u32>) -> Vec<Field> {
    let field = |(index, position): (usize, u32)| {
        let cell = header.binary_search_by_key(&position, |cell| cell.column).ok();
        let name = cell.map(|at| heading::text(grid.value(&header[at]))).or_else(|| otherwise.get(index).cloned());
        Field { name: name.unwrap_or_default(), ty: None, position }
    };
    columns.take(WIDEST as usize).enumerate().map(field).collect()
}
