//! Finds the delimiter and the header of delimited text, from its start.

use std::collections::BTreeMap;

use landfall_core::{Error, Result, Value};

use super::split::{Record, Splitter};
use crate::header::{self, Candidate, Found, Needed, SEARCHED_ROWS};
use crate::{Header, Quote, ReadOptions};

const DELIMITERS: [u8; 4] = *b",;\t|";

/// How the text reads with one delimiter.
#[derive(Debug)]
pub(super) struct Layout {
    pub splitter: Splitter,
    pub found: Found,
    /// The header's cells. With no header, as many blanks as most rows have cells.
    pub names: Vec<String>,
    /// Whether the header has spaces after its delimiters, so that the rows may too.
    pub is_spaced: bool,
    pub note: Option<String>,
    /// The filled cells above the header, each with its line and position.
    pub title: Vec<(u64, u32, String)>,
    /// How many rows, from the header on, have the header's number of cells.
    fitting: usize,
    /// Whether the delimiter is a comma that only stands between digits, where it may be a decimal mark.
    is_in_numbers: bool,
    /// Why no header was found. If this is the delimiter, that refuses the file.
    failure: Option<Error>,
}

impl Layout {
    fn rank(&self) -> (usize, bool, usize, bool, bool, usize) {
        let is_tab = self.splitter.delimiter == b'\t' && self.names.len() > 1;
        (self.found.named, self.names.len() > 1, self.fitting, is_tab, !self.is_in_numbers, self.names.len())
    }
}

/// `text` starts on `line`, and is enough to hold the header and some rows.
pub(super) fn sniff(
    text: &str,
    is_all: bool,
    line: u64,
    declared: Option<u8>,
    options: &ReadOptions,
    needed: &Needed,
) -> Result<Layout> {
    let delimiters = declared.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let (mut layouts, mut failure) = (Vec::new(), None);
    for &delimiter in delimiters {
        let escape = options.escape.map(|escape| escape as u8).filter(|_| options.escape != options.quote.as_char());
        let splitter =
            Splitter { delimiter, quote: options.quote, escape, limits: options.limits, skips_spaces: false };
        match layout(splitter, text, is_all, line, options.header, needed) {
            Ok(layout) => layouts.push(layout),
            Err(error) => {
                failure = failure
                    .or(Some((delimiter, error)))
                    .filter(|(delimiter, _)| text.as_bytes().contains(delimiter) || layouts.is_empty())
            }
        }
    }
    layouts.reverse();
    layouts.sort_by_key(Layout::rank);
    // One column is what is left when the true delimiter has failed, unless it is the very column that is needed.
    let is_leftover = |best: &Layout| best.names.len() == 1 && best.found.named == 0;
    let mut best = match (layouts.pop(), failure) {
        (None, Some((_, error))) => return Err(error),
        (Some(best), Some((delimiter, error)))
            if is_leftover(&best) && best.names[0].as_bytes().contains(&delimiter) =>
        {
            return Err(error);
        }
        (best, _) => best.ok_or_else(|| Error::internal("no delimiter was tried"))?,
    };
    if let Some(second) = layouts.pop().filter(|second| second.rank() == best.rank() && best.names.len() > 1) {
        let [a, b] = [best, second].map(|layout| char::from(layout.splitter.delimiter));
        return Err(Error::input(format!("both {a:?} and {b:?} could be between its cells; set `delimiter`")));
    }
    let is_quoted = |name: &String| name.len() > 2 && name.starts_with('\'') && name.ends_with('\'');
    if options.quote == Quote::Usual && best.names.iter().all(is_quoted) && !best.names.is_empty() {
        return Err(Error::input(r#"its headers are in single quotes; set `quote` to "'""#));
    }
    best.failure.take().map_or(Ok(best), Err)
}

fn layout(
    splitter: Splitter,
    mut text: &str,
    is_all: bool,
    mut line: u64,
    setting: Header,
    needed: &Needed,
) -> Result<Layout> {
    let (mut records, mut record, start, mut title) = (Vec::new(), Record::default(), text, Vec::new());
    while !text.is_empty() && records.len() < SEARCHED_ROWS {
        let taken = match splitter.split(text, is_all, line, &mut record) {
            Ok(Some(taken)) => taken,
            Err(error) if records.is_empty() => return Err(error),
            // The real read comes to the same fault, if this is the delimiter.
            Ok(None) | Err(_) => break,
        };
        if record.extent() > 0 && setting.rows().is_none_or(|header| line >= *header.start()) {
            records.push((line, record.clone()));
        }
        let cells =
            (0..).zip(record.cells()).filter(|(_, cell)| !cell.is_empty()).take(header::TITLE_CELLS - title.len());
        title.extend(cells.map(|(position, cell)| (line, position, cell.to_string())));
        (text, line) = (&text[taken.bytes..], line + taken.lines);
    }
    let rows: Vec<_> = records.iter().map(|(line, record)| candidate(*line, record)).collect();
    let (found, failure) = match header::find(&rows, setting, needed) {
        Ok(found @ Found { line, .. }) if setting == Header::Find && header::has_second_row(&rows, line) => {
            let rows = [line, line + 1];
            let doubt =
                format!("lines {rows:?} both read like a header; set `header` to those two, or to the one that is");
            (found, Some(Error::input(doubt)))
        }
        Ok(found) => (found, None),
        Err(error) => (Found { line: 0, named: 0 }, Some(error)),
    };

    let table = || records.iter().filter(|(line, _)| *line >= found.line).map(|(_, record)| record);
    let mut counts = BTreeMap::<usize, usize>::new();
    table().for_each(|record| *counts.entry(record.len()).or_default() += 1);
    let usual_cells = counts.into_iter().max_by_key(|(_, rows)| *rows).map_or(0, |(cells, _)| cells);
    let mut names: Vec<_> = match table().next().filter(|_| found.line > 0) {
        Some(header) => header.cells().map(String::from).collect(),
        None => vec![String::new(); usual_cells],
    };
    if let Header::Rows(..) = setting {
        let header = records.iter().filter(|(line, _)| *line <= found.line);
        let mut rows: Vec<Vec<_>> = header.map(|(_, record)| record.cells().map(String::from).collect()).collect();
        header::spread_names(&mut rows);
        names = header::join_names(&rows);
    }
    names.truncate(splitter.limits.columns);
    let fitting =
        table().filter(|record| record.len() >= names.len().min(usual_cells) && record.extent() <= names.len()).count();
    let is_spaced = table().next().is_some_and(|header| header.has_spaced_cell);
    let skips_spaces = is_spaced && names.iter().skip(1).all(|name| name.starts_with(' '));
    if skips_spaces {
        names.iter_mut().skip(1).for_each(|name| *name = name.trim_start_matches(' ').into());
    }
    let searched = &start.as_bytes()[..start.len() - text.len()];
    let is_between_digits =
        |at: usize| [at.wrapping_sub(1), at + 1].iter().all(|at| searched.get(*at).is_some_and(u8::is_ascii_digit));
    title.retain(|(line, ..)| *line < found.line);
    Ok(Layout {
        title,
        is_in_numbers: splitter.delimiter == b','
            && names.len() > 1
            && memchr::memchr_iter(b',', searched).all(is_between_digits),
        failure,
        splitter: Splitter { skips_spaces, ..splitter },
        found,
        is_spaced,
        fitting,
        note: header::skipped_note(&rows, found, setting),
        names,
    })
}

fn candidate(line: u64, record: &Record) -> Candidate<'_> {
    Candidate::new(line, (0..).zip(record.cells().map(Value::Text)))
}
