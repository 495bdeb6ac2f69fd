//! A header that merged cells spread over several rows, as `Sales` over `Q1` and `Q2`.

use std::ops::RangeInclusive;

use landfall_core::{Type, Value};

use super::Area;
use super::grid::{Cell, Grid};
use crate::header::{join_names, spread_names};
use crate::labels::is_word;

/// The most rows that are joined without a setting.
const MOST_ROWS: u32 = 4;

pub(super) fn text(value: Value<'_>) -> String {
    match value {
        Value::Timestamp(_) => value.convert(Type::Date).unwrap_or(value).to_string(),
        _ => value.to_string(),
    }
}

fn is_amount(value: Value<'_>) -> bool {
    value.as_figure()[0].is_some_and(|figure| figure.fract() != 0.0 || !(1900.0..2100.0).contains(&figure))
}

struct Heading<'a> {
    grid: &'a Grid,
    columns: RangeInclusive<u32>,
}

impl Heading<'_> {
    fn cells(&self, row: u32) -> Vec<&Cell> {
        let cells = self.grid.rows(Area { rows: row..=row, columns: self.columns.clone() }).flatten();
        cells.filter(|cell| !self.grid.value(cell).is_blank()).collect()
    }

    /// The merged cells that end in a row, and have a name with several cells under it.
    fn groups(&self, row: u32) -> Vec<&Area> {
        let below = self.cells(row.saturating_add(1));
        let is_group = |merge: &&Area| {
            *merge.rows.end() == row
                && self.grid.cell(*merge.rows.start(), *merge.columns.start()).is_some()
                && below.iter().filter(|cell| merge.columns.contains(&cell.column)).nth(1).is_some()
        };
        self.grid.merges.iter().filter(is_group).collect()
    }

    /// Whether the row under a header row is header too, and not the first of the data.
    fn goes_on_below(&self, row: u32) -> bool {
        let groups = self.groups(row);
        if groups.is_empty() {
            return false;
        }
        let single: Vec<_> = self
            .cells(row)
            .into_iter()
            .filter(|cell| !groups.iter().any(|group| group.columns.contains(&cell.column)))
            .collect();
        let spans_down = |cell: &Cell| {
            self.grid.merges.iter().any(|merge| merge.contains(row, cell.column) && *merge.rows.end() > row)
        };
        let all_words = |row| self.cells(row).iter().all(|cell| is_word(&self.grid.value(cell)));
        match single.is_empty() {
            true => all_words(row + 1) && !all_words(row.saturating_add(2)),
            false if single.iter().all(|cell| spans_down(cell)) => true,
            // A first row of data can have gaps too, but figures other than years head no columns.
            false => {
                single.iter().all(|cell| self.grid.cell(row + 1, cell.column).is_none())
                    && !self.cells(row + 1).iter().any(|cell| is_amount(self.grid.value(cell)))
            }
        }
    }

    /// Whether the row over a header row is header too, and not a title.
    fn goes_on_above(&self, row: u32) -> bool {
        let Some(above) = row.checked_sub(1).filter(|above| !self.groups(*above).is_empty()) else { return false };
        let (upper, lower) = (self.cells(above), self.cells(row));
        let is_name = |cell: &&Cell| {
            let name = text(self.grid.value(cell));
            name.len() <= 40 && !name.contains(':')
        };
        let is_title = matches!((&upper[..], lower.first()), ([only], Some(first)) if only.column <= first.column);
        !is_title && upper.iter().all(is_name)
    }
}

/// The rows of the header that has this row.
pub(super) fn rows_around(grid: &Grid, area: &Area, row: u32) -> RangeInclusive<u32> {
    let (heading, mut first, mut last) = (Heading { grid, columns: area.columns.clone() }, row, row);
    while last - first < MOST_ROWS - 1 && last < *area.rows.end() && heading.goes_on_below(last) {
        last += 1;
    }
    while last - first < MOST_ROWS - 1 && first > *area.rows.start() && heading.goes_on_above(first) {
        first -= 1;
    }
    first..=last
}

/// A name for each column, from a header of several rows.
pub(super) fn names(grid: &Grid, rows: RangeInclusive<u32>, columns: RangeInclusive<u32>) -> Vec<String> {
    let last = *rows.end();
    let merges: Vec<_> =
        grid.merges.iter().filter(|merge| rows.contains(merge.rows.start()) && *merge.rows.start() < last).collect();
    let name = |row: u32, column: u32| {
        let group = merges.iter().find(|merge| merge.contains(row, column) && grid.cell(last, column).is_some());
        let cell = group.map_or((row, column), |group| (*group.rows.start(), *group.columns.start()));
        grid.cell(cell.0, cell.1).map(|cell| text(grid.value(cell))).unwrap_or_default()
    };
    let mut texts: Vec<Vec<_>> = rows.map(|row| columns.clone().map(|column| name(row, column)).collect()).collect();
    if merges.is_empty() {
        spread_names(&mut texts);
    }
    join_names(&texts)
}
