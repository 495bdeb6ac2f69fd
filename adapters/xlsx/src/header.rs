//! Finds the header among the first rows of a sheet or text file.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use landfall_core::names::{loose, quoted, trim};
use landfall_core::{Error, Result, Value};

use crate::Header;
use crate::labels::{is_figure, is_word};

/// How many cells above a header are kept, for columns that take their value from one.
pub(crate) const TITLE_CELLS: usize = 1000;

/// How many filled rows are searched.
pub(crate) const SEARCHED_ROWS: usize = 100;

/// For each column that the pipeline needs, its possible headers, in [`loose`] form.
#[derive(Debug, Clone, Default)]
pub(crate) struct Needed(Vec<Vec<String>>);

impl Needed {
    pub(crate) fn new(needed: &[Vec<String>]) -> Self {
        Self(needed.iter().map(|headers| headers.iter().map(|header| loose(header)).collect()).collect())
    }

    /// How many of the needed columns a row names.
    pub(crate) fn named_in(&self, cells: &[Value<'_>]) -> usize {
        let names: Vec<_> = cells.iter().map(|cell| loose(&cell.to_string())).collect();
        self.0.iter().filter(|headers| headers.iter().any(|header| names.contains(header))).count()
    }
}

/// A row with at least one filled cell, and those cells.
#[derive(Debug, Clone)]
pub(crate) struct Candidate<'a> {
    pub line: u64,
    pub cells: Vec<Value<'a>>,
    /// The column of each.
    pub columns: Vec<u32>,
}

impl<'a> Candidate<'a> {
    pub(crate) fn new(line: u64, cells: impl Iterator<Item = (u32, Value<'a>)>) -> Self {
        let (columns, cells) = cells.filter(|(_, cell)| !cell.is_blank()).unzip();
        Self { line, cells, columns }
    }

    fn at(&self, column: u32) -> Option<&Value<'a>> {
        self.columns.binary_search(&column).ok().map(|at| &self.cells[at])
    }

    fn is_comment(&self) -> bool {
        matches!(self.cells[0], Value::Text(text) if ["#", "//", "-- "].iter().any(|mark| text.starts_with(mark) && text.len() > mark.len()))
    }
}

/// The kinds of cell that tell a header from its data. Years often head columns of other numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Word,
    Year,
    Number,
    Time,
}

fn kind(cell: &Value<'_>) -> Kind {
    match cell.as_figure() {
        [Some(year), _] if year.fract() == 0.0 && (1900.0..2100.0).contains(&year) => Kind::Year,
        [None, None] if cell.is_temporal() => Kind::Time,
        [None, None] => Kind::Word,
        _ => Kind::Number,
    }
}

/// What an address or a code such as `A001` has in common with others of its kind.
fn code_shape(cell: &Value<'_>) -> Option<String> {
    let Value::Text(text) = cell else { return None };
    let class = |c: char| {
        if c.is_ascii_digit() {
            '9'
        } else if c.is_alphabetic() {
            'a'
        } else {
            c
        }
    };
    match text.split_once('@') {
        Some((_, domain)) => domain.contains('.').then(|| "@".into()),
        None => (text.bytes().filter(u8::is_ascii_digit).count() > 2).then(|| text.chars().map(class).collect()),
    }
}

/// Whether more of a row's cells are like the data below them than stand out from it.
fn reads_like_data(row: &Candidate<'_>, rows: &[Candidate<'_>]) -> bool {
    let is_below = |other: &&Candidate<'_>| other.line > row.line && other.cells != row.cells;
    let below: Vec<_> = rows.iter().filter(is_below).take(20).collect();
    let (mut alike, mut repeated, mut unlike) = (0, 0, 0);
    for (cell, column) in row.cells.iter().zip(&row.columns) {
        let data: Vec<_> = below.iter().filter_map(|other| other.at(*column)).collect();
        let is_usual =
            |holds: &dyn Fn(Kind) -> bool| 2 * data.iter().filter(|cell| holds(kind(cell))).count() > data.len();
        let has_shape =
            |shape: &String| !data.is_empty() && data.iter().all(|cell| code_shape(cell).as_ref() == Some(shape));
        match kind(cell) {
            Kind::Number | Kind::Time if below.is_empty() => alike += 1,
            Kind::Word if code_shape(cell).as_ref().is_some_and(has_shape) => alike += 1,
            Kind::Word if is_usual(&|kind| kind != Kind::Word) => unlike += 1,
            Kind::Word => repeated += usize::from(data.contains(&cell)),
            Kind::Number if is_usual(&|kind| matches!(kind, Kind::Number | Kind::Year)) => alike += 1,
            own if is_usual(&|kind| kind == own) => alike += 1,
            _ => unlike += 1,
        }
    }
    alike > unlike || (unlike == 0 && repeated > 0 && 2 * repeated >= row.cells.len())
}

/// Whether the row under a header's line is header too: it has only words, where the header has gaps and the data figures.
pub(crate) fn has_second_row(rows: &[Candidate<'_>], line: u64) -> bool {
    let mut rows = rows.iter().skip_while(|row| row.line < line);
    let (Some(upper), Some(lower)) = (rows.next(), rows.next().filter(|row| row.line == line + 1)) else {
        return false;
    };
    let data: Vec<_> = rows.take(20).collect();
    let heads_figures = |column: &&u32| {
        let kinds: Vec<_> = data.iter().filter_map(|row| row.at(**column)).map(kind).collect();
        2 * kinds.iter().filter(|kind| **kind != Kind::Word).count() > kinds.len()
    };
    let mut names = lower.cells.clone();
    names.dedup();
    // `n/a` twice over figures is a row of data.
    let over_figures: BTreeSet<_> = lower
        .columns
        .iter()
        .filter(heads_figures)
        .filter_map(|column| lower.at(*column))
        .map(Value::to_string)
        .collect();
    lower.cells.iter().all(|cell| kind(cell) == Kind::Word)
        && names.len() > 1
        && lower.columns.iter().any(|column| upper.at(*column).is_none())
        && over_figures.len() >= 2
}

/// Joins the cells of several header rows, top down, into one name for each column.
pub(crate) fn join_names(rows: &[Vec<String>]) -> Vec<String> {
    let name = |column: usize| {
        let mut parts: Vec<_> = rows.iter().filter_map(|row| row.get(column)).map(|part| trim(part)).collect();
        parts.retain(|part| !part.is_empty());
        parts.dedup();
        parts.join(" ")
    };
    (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(name).collect()
}

/// Without merged cells, a name in an upper header row runs on over the blank cells that have a name below them.
pub(crate) fn spread_names(rows: &mut [Vec<String>]) {
    let width = rows.iter().map(Vec::len).max().unwrap_or(0);
    rows.iter_mut().for_each(|row| row.resize(width, String::new()));
    for upper in (0..rows.len().saturating_sub(1)).rev() {
        for column in 1..width {
            let is_named_below = |column: usize| !trim(&rows[upper + 1][column]).is_empty();
            if trim(&rows[upper][column]).is_empty() && is_named_below(column) && is_named_below(column - 1) {
                rows[upper][column] = rows[upper][column - 1].clone();
            }
        }
    }
}

/// Where the table starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Found {
    /// The header's last line, or 0 if there is none.
    pub line: u64,
    /// How many needed columns it names.
    pub named: usize,
}

/// The header among `rows`, which are the first filled rows, or with [`Header::Row`] those from that row on.
pub(crate) fn find(rows: &[Candidate<'_>], setting: Header, needed: &Needed) -> Result<Found> {
    let found = |row: &Candidate<'_>| Found { line: row.line, named: needed.named_in(&row.cells) };
    match setting {
        Header::Absent => return Ok(Found { line: 0, named: 0 }),
        Header::Row(line) | Header::Rows(_, line) => {
            let row = rows.iter().find(|row| row.line == line);
            return row.map(found).ok_or_else(|| Error::input(format!("`header` is row {line}, which is empty")));
        }
        Header::Find => {}
    }
    let rows = &rows[comments(rows, needed)..];
    // A line of the title can name the key too, as in "Account | 4711", but the header names more.
    let mut best: Option<(Found, &Candidate<'_>)> = None;
    for row in rows.iter().take(if needed.0.is_empty() { 0 } else { usize::MAX }) {
        let outranks = |(best, of): (Found, &Candidate<'_>), this: Found| {
            (this.named, row.cells.len()) > (best.named, of.cells.len())
        };
        let this = found(row);
        if this.named > 0
            && best.is_none_or(|best| {
                outranks(best, this)
                    && (this.named > best.0.named
                        || (best.1.cells.len() <= 2 && !row.cells.first().is_some_and(is_figure)))
            })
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
    let rows = &rows[preamble(rows)..];
    let row = by_shape(rows).ok_or_else(|| Error::input("it has no header and no rows"))?;
    if !row.cells.iter().any(is_word) || reads_like_data(row, rows) {
        let line = row.line;
        return Err(Error::input(format!(
            "row {line} holds values, not names; set `header` to false if there is none, or to its row"
        ))
        .coded(landfall_core::Code::NoHeader)
        .with_line(line));
    }
    Ok(found(row))
}

/// How many lines such as `# Exported by Ada, 2025` come first. A header can start with such a mark too.
fn comments(rows: &[Candidate<'_>], needed: &Needed) -> usize {
    let count = rows.iter().take_while(|row| row.is_comment()).count();
    let is_header = |row: &Candidate<'_>| row.cells.iter().all(is_word) || needed.named_in(&row.cells) > 0;
    match (count.checked_sub(1).map(|last| &rows[last]), rows.get(count)) {
        (Some(last), Some(next)) if last.cells.len() != next.cells.len() => count,
        (Some(last), Some(next))
            if is_header(next) && last.cells[0].to_string().split_whitespace().nth(2).is_some() =>
        {
            count
        }
        _ => count.saturating_sub(1),
    }
}

/// How many lines of labels and values, such as `Account,12345`, stand before a gap and a row of names.
fn preamble(rows: &[Candidate<'_>]) -> usize {
    let is_entry = |row: &Candidate<'_>| {
        let is_label = matches!(row.cells[0], Value::Text(text) if trim(text).ends_with(':'));
        row.cells.len() <= 2 && is_word(&row.cells[0]) && (is_label || !row.cells.iter().all(is_word))
    };
    let is_pair = |row: &Candidate<'_>| row.cells.len() <= 2 && is_word(&row.cells[0]);
    let starts_table = |at: &usize| {
        let (row, before) = (&rows[*at], &rows[..*at]);
        row.line > rows[at - 1].line + 1
            && row.cells.len() > 1
            && row.cells.iter().all(is_word)
            && before.iter().all(is_pair)
            && before.iter().find(|row| row.cells.len() == 2).is_some_and(is_entry)
    };
    (1..rows.len().saturating_sub(1)).rfind(starts_table).unwrap_or(0)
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
