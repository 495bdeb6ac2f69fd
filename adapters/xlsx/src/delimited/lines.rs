//! The records under a header, a batch at a time, each checked against the header's cells.

use landfall_core::names::trim;
use landfall_core::{Batch, Error, Result};

use super::sniff::Layout;
use super::split::Record;
use crate::body::Malformed;
use crate::text::Text;
use crate::{Quote, ReadOptions, ShortRows};

pub(super) struct Line {
    pub number: u64,
    /// Whether the line before it is blank.
    pub follows_gap: bool,
    pub malformed: Option<Box<Malformed>>,
    cells: usize,
}

/// The records of one batch.
#[derive(Default)]
pub(super) struct Lines {
    lines: Vec<Line>,
    text: String,
    /// The start and the end of each cell in `text`.
    spans: Vec<[usize; 2]>,
    /// Whether the header stood among them again.
    pub repeat_header: bool,
    pub are_last: bool,
    /// The number of the line after them, and whether the one before that is blank.
    pub next: (u64, bool),
}

impl Lines {
    pub(super) fn iter(&self) -> impl Iterator<Item = (&Line, impl Iterator<Item = &str>)> {
        let mut spans = &self.spans[..];
        self.lines.iter().map(move |line| {
            let own = spans.split_off(..line.cells).unwrap_or_default();
            (line, own.iter().map(|[start, end]| &self.text[*start..*end]))
        })
    }
}

pub(super) struct Scanner {
    text: Text,
    line: u64,
    layout: Layout,
    /// The cells that a row must have: up to the last one with a header.
    required_cells: usize,
    short_rows: ShortRows,
    /// Whether a cell so far has shown that quotes are meant as such.
    shows_quoting: bool,
    follows_gap: bool,
}

impl Layout {
    /// Whether a record starts as the header does.
    pub(super) fn is_header(&self, record: &Record) -> bool {
        record.cells().zip(&self.names).all(|(cell, name)| cell.trim_start_matches('\u{feff}') == name)
    }
}

impl Scanner {
    /// `text` starts on `line`.
    pub(super) fn new(text: Text, line: u64, layout: Layout, options: &ReadOptions) -> Self {
        let last_named = layout.names.iter().rposition(|name| !trim(name).is_empty());
        Self {
            text,
            line,
            required_cells: last_named.map_or(layout.names.len(), |last| last + 1),
            layout,
            short_rows: options.short_rows,
            shows_quoting: options.quote != Quote::Usual,
            follows_gap: false,
        }
    }

    fn is_done(&self) -> bool {
        self.text.is_all && self.text.rest().is_empty()
    }

    /// The next lines, in the room that some earlier ones had.
    pub(super) fn scan(&mut self, mut lines: Lines) -> Result<Lines> {
        lines.lines.clear();
        lines.text.clear();
        lines.spans.clear();
        let (mut record, mut size) = (Record::default(), 0);
        while !self.is_done() && size < Batch::FULL {
            let Some(taken) = self.layout.splitter.split(self.text.rest(), self.text.is_all, self.line, &mut record)?
            else {
                self.text.read_more(self.line)?;
                continue;
            };
            let is_blank = record.cells().all(|cell| trim(cell).is_empty());
            self.shows_quoting |= record.shows_quoting;
            if self.line > self.layout.found.line && !is_blank {
                if taken.lines > 1 && !self.shows_quoting {
                    self.check_not_swallowed(taken.bytes)?;
                }
                self.add(&record, taken.bytes, &mut lines);
                size += taken.bytes + 4 * self.layout.names.len() + 8;
            }
            self.follows_gap = is_blank;
            self.text.consume(taken.bytes);
            self.line += taken.lines;
        }
        lines.are_last = self.is_done();
        lines.next = (self.line, self.follows_gap);
        Ok(lines)
    }

    /// Refuses a record of several lines that would each be a whole row, if its quotes were only text.
    fn check_not_swallowed(&self, bytes: usize) -> Result<()> {
        let (delimiter, width) = (char::from(self.layout.splitter.delimiter), self.layout.names.len());
        let is_prose = |cell: &str| delimiter != '\t' && !self.layout.is_spaced && cell.starts_with(' ');
        let is_row =
            |line: &str| line.split(delimiter).count() == width && !line.split(delimiter).skip(1).any(is_prose);
        let mut lines = self.text.rest()[..bytes].split(['\r', '\n']).filter(|line| !line.is_empty());
        if width > 1 && self.layout.splitter.escape.is_none() && lines.all(is_row) {
            let line = self.line;
            return Err(Error::input(format!(
                r#"the quote on line {line} takes in lines that look like rows; set `quote` to false if they are, or else to '"'"#
            )));
        }
        Ok(())
    }

    fn add(&self, record: &Record, bytes: usize, lines: &mut Lines) {
        let (width, required) = (self.layout.names.len(), self.required_cells);
        if self.layout.found.line > 0 && required > 1 && self.layout.is_header(record) && record.extent() == required {
            lines.repeat_header = true;
            return;
        }
        record.append_to(&mut lines.text, &mut lines.spans, width);
        let malformed = self.malformed(record, bytes).map(Box::new);
        lines.lines.push(Line {
            number: self.line,
            follows_gap: self.follows_gap,
            malformed,
            cells: record.len().min(width),
        });
    }

    fn malformed(&self, record: &Record, bytes: usize) -> Option<Malformed> {
        let (cells, width, required) = (record.len(), self.layout.names.len(), self.required_cells);
        // Extra cells that are all empty are trailing separators, unless a separator in prose has pushed them there.
        let is_shifted =
            cells > width && (record.extent() > required || (record.has_spaced_cell && !self.layout.is_spaced));
        let reason = if is_shifted {
            let delimiter = char::from(self.layout.splitter.delimiter);
            format!(
                "the row has {cells} cells, but the header has {width}; put quotes around a value that holds {delimiter:?}"
            )
        } else if cells < required && self.short_rows == ShortRows::Reject {
            format!(
                "the row has {cells} of the header's {required} cells; if the rest are meant to be empty, set `short_rows = \"pad\"`"
            )
        } else {
            return None;
        };
        Some((self.text.rest()[..bytes].trim_end_matches(['\r', '\n']).into(), reason))
    }
}
