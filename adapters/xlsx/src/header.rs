//! Finds the header among the first rows of a sheet or text file.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use landfall_core::names::{fold, quoted, trim};
use landfall_core::{Error, Result, Type, Value};

use crate::Header;

/// How many filled rows are searched.
pub(crate) const SEARCHED_ROWS: usize = 100;

/// For each column that the pipeline needs, its possible headers, folded.
#[derive(Debug, Clone, Default)]
pub(crate) struct Needed(Vec<Vec<String>>);

impl Needed {
    pub(crate) fn new(needed: &[Vec<String>]) -> Self {
        Self(needed.iter().map(|headers| headers.iter().map(|header| fold(header)).collect()).collect())
    }

    /// How many of the needed columns a row names.
    pub(crate) fn named_in(&self, cells: &[Value<'_>]) -> usize {
        let names: Vec<_> = cells.iter().map(|cell| fold(&cell.to_string())).collect();
        self.0.iter().filter(|headers| headers.iter().any(|header| names.contains(header))).count()
    }
}

/// A row with at least one filled cell, and those cells.
#[derive(Debug)]
pub(crate) struct Candidate<'a> {
    pub line: u64,
    pub cells: Vec<Value<'a>>,
}

fn is_word(cell: &Value<'_>) -> bool {
    let is_value = |text| {
        [Type::Float, Type::Timestamp, Type::TimestampUtc].iter().any(|ty| Value::Text(text).convert(*ty).is_some())
    };
    matches!(cell, Value::Text(text) if text.chars().any(char::is_alphabetic) && !is_value(text))
}

/// Where the table starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Found {
    /// The header's line, or 0 if there is none.
    pub line: u64,
    /// How many needed columns it names.
    pub named: usize,
}

/// The header among `rows`, which are the first filled rows, or with [`Header::Row`] those from that row on.
pub(crate) fn find(rows: &[Candidate<'_>], setting: Header, needed: &Needed) -> Result<Found> {
    let found = |row: &Candidate<'_>| Found { line: row.line, named: needed.named_in(&row.cells) };
    match setting {
        Header::Absent => return Ok(Found { line: 0, named: 0 }),
        Header::Row(line) => {
            let row = rows.iter().find(|row| row.line == line);
            return row.map(found).ok_or_else(|| Error::input(format!("`header` is row {line}, which is empty")));
        }
        Header::Find => {}
    }
    // A line of the title can name the key too, as in "Account | 4711", but the header names more.
    let mut best: Option<(Found, &Candidate<'_>)> = None;
    for row in rows.iter().take(if needed.0.is_empty() { 0 } else { usize::MAX }) {
        let outranks = |(best, of): (Found, &Candidate<'_>), this: Found| {
            (this.named, row.cells.len()) > (best.named, of.cells.len())
        };
        let this = found(row);
        if this.named > 0
            && best.is_none_or(|best| outranks(best, this) && (this.named > best.0.named || best.1.cells.len() <= 2))
        {
            best = Some((this, row));
        }
        if best.is_some_and(|(best, row)| best.named == needed.0.len() && row.cells.len() > 2) {
            break;
        }
    }
    if let Some((found, _)) = best {
        return Ok(found);
    }
    let row = by_shape(rows).ok_or_else(|| Error::input("it has no header and no rows"))?;
    if !row.cells.iter().any(is_word) {
        let line = row.line;
        return Err(Error::input(format!(
            "row {line} holds values, not names; set `header` to false if there is none, or to its row"
        )));
    }
    Ok(found(row))
}

/// The first row that is about as wide as the table.
fn by_shape<'a, 'b>(rows: &'a [Candidate<'b>]) -> Option<&'a Candidate<'b>> {
    let below_titles = &rows[rows.iter().position(|row| row.cells.len() > 1).unwrap_or(0)..];
    let mut counts = BTreeMap::<usize, usize>::new();
    below_titles.iter().for_each(|row| *counts.entry(row.cells.len()).or_default() += 1);
    let (usual, _) = counts.into_iter().max_by_key(|(_, rows)| *rows)?;
    if usual == 1 {
        return rows.first();
    }
    let is_wide = |row: &&Candidate<'_>| row.cells.len() * 2 > usual;
    let mut wide = rows.iter().filter(is_wide).peekable();
    // "Exported: | 2025-03-01" is wide enough beside three columns, but is narrower than the words below it.
    while let Some(row) = wide.next() {
        let is_preamble = |next: &&Candidate<'_>| {
            let is_label = matches!(row.cells[0], Value::Text(text) if trim(text).ends_with(':'));
            let stands_apart = is_label || next.line > row.line + 1 || !row.cells.iter().all(is_word);
            row.cells.len() < usual
                && stands_apart
                && (next.cells.len() == row.cells.len() || next.cells.iter().all(is_word))
        };
        if !wide.peek().is_some_and(is_preamble) {
            return Some(row);
        }
    }
    None
}

/// A note on the filled rows above a header that was found by its shape alone.
pub(crate) fn skipped_note(rows: &[Candidate<'_>], found: Found, setting: Header) -> Option<String> {
    let first =
        rows.iter().filter(|row| row.line < found.line).min_by_key(|row| (Reverse(row.cells.len()), row.line))?;
    let (line, text) = (found.line, quoted(&first.cells[0].to_string()));
    (setting == Header::Find && found.named == 0)
        .then(|| format!("row {line} is taken as the header, and the rows above it, such as {text}, as its title"))
}

/// The note for a row that only repeats the header, as where pages or files were joined.
pub(crate) const REPEATED_HEADER: &str = "rows that repeat the header were left out";
