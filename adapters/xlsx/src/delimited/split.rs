//! Splits text into records. It is stricter than a CSV library about quotes, which could otherwise swallow rows.

use landfall_core::names::cell_address;
use landfall_core::{Error, Result};
use memchr::{memchr, memchr2, memchr3};

use crate::Limits;

/// The cells of one record.
#[derive(Debug, Clone, Default)]
pub(super) struct Record {
    text: String,
    ends: Vec<usize>,
    /// Whether an unquoted cell starts with a space, as after a comma in prose.
    pub has_spaced_cell: bool,
}

impl Record {
    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn cells(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator {
        (0..self.ends.len())
            .map(|at| &self.text[at.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[at]])
    }

    /// The number of cells up to the last filled one.
    pub(super) fn extent(&self) -> usize {
        self.cells().rposition(|cell| !landfall_core::names::trim(cell).is_empty()).map_or(0, |last| last + 1)
    }
}

/// How much of the text a record took.
#[derive(Debug, Clone, Copy)]
pub(super) struct Taken {
    pub bytes: usize,
    pub lines: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Splitter {
    pub delimiter: u8,
    pub limits: Limits,
    /// Whether spaces after a delimiter belong to it.
    pub skips_spaces: bool,
}

enum Quoted {
    /// The cell's content ends here, and what follows it starts there.
    Closed(usize, usize),
    /// Text follows the closing quote on the same line, so the quotes are part of the value.
    Literal,
    Unfinished,
    Unclosed,
}

fn line_breaks(text: &[u8]) -> u64 {
    let is_own_break = |at: &usize| text[*at] == b'\r' || *at == 0 || text[at - 1] != b'\r';
    memchr::memchr2_iter(b'\r', b'\n', text).filter(is_own_break).count() as u64
}

impl Splitter {
    fn quoted(&self, text: &[u8], start: usize, is_all: bool) -> Quoted {
        let mut from = start + 1;
        loop {
            let Some(quote) = memchr(b'"', &text[from..]).map(|at| from + at) else {
                return if is_all { Quoted::Unclosed } else { Quoted::Unfinished };
            };
            if text.get(quote + 1) == Some(&b'"') {
                from = quote + 2;
                continue;
            }
            let padding = text[quote + 1..].iter().take_while(|byte| **byte == b' ' && self.delimiter != b' ').count();
            return match text.get(quote + 1 + padding) {
                None if !is_all => Quoted::Unfinished,
                Some(next) if ![self.delimiter, b'\r', b'\n'].contains(next) => {
                    match memchr2(b'\r', b'\n', &text[start..quote]) {
                        Some(_) => Quoted::Unclosed,
                        None => Quoted::Literal,
                    }
                }
                _ => Quoted::Closed(quote, quote + 1 + padding),
            };
        }
    }

    /// Reads the record at the start of `text`, which begins on `line`. `None` means that more text is needed.
    pub(super) fn split(&self, text: &str, is_all: bool, line: u64, record: &mut Record) -> Result<Option<Taken>> {
        let (bytes, mut at, mut lines) = (text.as_bytes(), 0, 1);
        record.text.clear();
        record.ends.clear();
        record.has_spaced_cell = false;
        loop {
            let place = |cells: usize| format!("cell {}", cell_address(cells as u32, line));
            let start = at;
            match if bytes.get(at) == Some(&b'"') { self.quoted(bytes, at, is_all) } else { Quoted::Literal } {
                Quoted::Closed(end, next) => {
                    let content = &text[at + 1..end];
                    if content.contains('"') {
                        record.text.push_str(&content.replace("\"\"", "\""))
                    } else {
                        record.text.push_str(content)
                    }
                    lines += line_breaks(content.as_bytes());
                    at = next;
                }
                Quoted::Literal => {
                    at = memchr3(self.delimiter, b'\r', b'\n', &bytes[at..]).map_or(bytes.len(), |length| at + length);
                    record.has_spaced_cell |= start > 0 && bytes.get(start) == Some(&b' ');
                    record.text.push_str(&text[start..at]);
                }
                Quoted::Unfinished => {
                    let place = || format!("{}, whose quote may never close", place(record.len()));
                    return self
                        .limits
                        .check_cell(bytes.len() - start)
                        .map(|()| None)
                        .map_err(|error| error.at(place()));
                }
                Quoted::Unclosed => {
                    return Err(Error::input("it opens with a quote that never closes").at(place(record.len())));
                }
            }
            self.limits.check_cell(at - start).map_err(|error| error.at(place(record.len())))?;
            // Excel pads rows with separators up to its 16,384 columns.
            if at > start || record.len() > 1 << 16 {
                self.limits.check_columns(record.len() + 1).map_err(|error| error.at(format!("line {line}")))?;
            }
            record.ends.push(record.text.len());
            let line_end = match bytes[at..] {
                [next, ..] if next == self.delimiter => {
                    at += 1;
                    if self.skips_spaces {
                        at += bytes[at..].iter().take_while(|byte| **byte == b' ').count();
                    }
                    continue;
                }
                [] | [b'\r'] | [b'\r', b'\r'] if !is_all => return Ok(None),
                // Python's csv module writes this on Windows unless told otherwise.
                [b'\r', b'\r', b'\n', ..] => 3,
                [b'\r', b'\n', ..] => 2,
                [] => 0,
                _ => 1,
            };
            return Ok(Some(Taken { bytes: at + line_end, lines }));
        }
    }
}
