//! Splits text into records. It is stricter than a CSV library about quotes, which could otherwise swallow rows.

use std::ops::Range;

use landfall_core::names::cell_address;
use landfall_core::{Error, Result};
use memchr::{memchr, memchr2, memchr3};

use crate::{Limits, Quote};

/// The cells of one record.
#[derive(Debug, Clone, Default)]
pub(super) struct Record {
    /// The record as it was written, and the cells that had escapes.
    texts: [String; 2],
    /// Each cell, as an index of `texts` and a range there.
    spans: Vec<(usize, Range<usize>)>,
    /// Whether an unquoted cell starts with a space, as after a comma in prose.
    pub has_spaced_cell: bool,
    /// Whether a cell needed its quotes on one line, which shows that the file has them for that.
    pub shows_quoting: bool,
}

impl Record {
    pub(super) fn len(&self) -> usize {
        self.spans.len()
    }

    pub(super) fn cells(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator {
        self.spans.iter().map(|(text, range)| &self.texts[*text][range.clone()])
    }

    /// Appends its text, and the place there of its first `count` cells.
    pub(super) fn append_to(&self, text: &mut String, spans: &mut Vec<[usize; 2]>, count: usize) {
        let starts = [text.len(), text.len() + self.texts[0].len()];
        text.extend(self.texts.iter().map(String::as_str));
        spans.extend(
            self.spans.iter().take(count).map(|(at, range)| [starts[*at] + range.start, starts[*at] + range.end]),
        );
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
    pub quote: Quote,
    pub escape: Option<u8>,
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
    /// The first of some bytes from `from` on that is not escaped.
    #[inline]
    fn find(&self, text: &[u8], mut from: usize, search: impl Fn(&[u8]) -> Option<usize>) -> Option<usize> {
        loop {
            let found = from + search(text.get(from..)?)?;
            if self.escape.is_none() {
                return Some(found);
            }
            let escapes = text[from..found].iter().rev().take_while(|byte| Some(**byte) == self.escape).count();
            if escapes % 2 == 0 {
                return Some(found);
            }
            from = found + 1;
        }
    }

    /// The span of a cell's content, which is copied to `out` if it has escapes.
    #[inline(always)]
    fn unescaped(
        &self,
        text: &str,
        content: Range<usize>,
        quote: Option<u8>,
        out: &mut String,
    ) -> (usize, Range<usize>) {
        let bytes = &text.as_bytes()[content.clone()];
        if !quote.into_iter().chain(self.escape).any(|special| memchr(special, bytes).is_some()) {
            return (0, content);
        }
        let start = out.len();
        self.push_unescaped(&text[content], quote, out);
        (1, start..out.len())
    }

    fn push_unescaped(&self, content: &str, quote: Option<u8>, out: &mut String) {
        let is_special = |byte: u8| Some(byte) == quote || Some(byte) == self.escape;
        let mut letters = content.chars().peekable();
        while let Some(letter) = letters.next() {
            let is_escaped = |next: &char| match u8::try_from(*next) {
                Ok(next) if self.escape.map(char::from) == Some(letter) => {
                    is_special(next)
                        || [self.delimiter, b'\n'].contains(&next)
                        || self.quote.as_char() == Some(next.into())
                }
                Ok(next) => Some(next) == quote && char::from(next) == letter,
                Err(_) => false,
            };
            out.push(letters.next_if(is_escaped).unwrap_or(letter));
        }
    }

    /// Refuses a cell whose quotes only make sense with backslashes before those inside it.
    fn check_backslashes(&self, cell: &[u8]) -> Result<()> {
        match self.quote == Quote::Usual && self.escape.is_none() && memchr::memmem::find(cell, b"\\\"").is_some() {
            true => Err(Error::input(
                r#"it seems to have backslashes before its quotes; set `escape` to '\', or `quote` to '"'"#,
            )),
            false => Ok(()),
        }
    }

    fn quoted(&self, text: &[u8], start: usize, is_all: bool) -> Quoted {
        let mut from = start + 1;
        loop {
            let Some(quote) = self.find(text, from, |rest| memchr(text[start], rest)) else {
                return if is_all { Quoted::Unclosed } else { Quoted::Unfinished };
            };
            if text.get(quote + 1) == Some(&text[start]) {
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
        record.texts.iter_mut().for_each(String::clear);
        record.spans.clear();
        record.has_spaced_cell = false;
        record.shows_quoting = false;
        let quote = self.quote.as_char().map(|quote| quote as u8);
        loop {
            let place = |cells: usize| format!("cell {}", cell_address(cells as u32, line));
            let start = at;
            let opens = quote.is_some() && bytes.get(at).copied() == quote;
            let line_end = || memchr2(b'\r', b'\n', &bytes[start..]).map_or(bytes.len(), |length| start + length);
            let check_backslashes =
                |end| self.check_backslashes(&bytes[start..end]).map_err(|error| error.at(place(record.spans.len())));
            let span = match if opens { self.quoted(bytes, at, is_all) } else { Quoted::Literal } {
                Quoted::Closed(end, next) => {
                    let content = &text[at + 1..end];
                    let breaks = line_breaks(content.as_bytes());
                    if breaks > 0 && content.split(['\r', '\n']).next().is_some_and(|first| first.contains("\\\"\"")) {
                        check_backslashes(end)?;
                    }
                    record.shows_quoting |= breaks == 0;
                    lines += breaks;
                    at = next;
                    self.unescaped(text, start + 1..end, quote, &mut record.texts[1])
                }
                Quoted::Literal => {
                    let end = self.find(bytes, at, |rest| memchr3(self.delimiter, b'\r', b'\n', rest));
                    at = end.unwrap_or(bytes.len());
                    if opens {
                        check_backslashes(at)?;
                    }
                    record.has_spaced_cell |= start > 0 && bytes.get(start) == Some(&b' ');
                    if self.escape.is_some() {
                        lines += line_breaks(&bytes[start..at]);
                    }
                    self.unescaped(text, start..at, None, &mut record.texts[1])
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
                    check_backslashes(line_end())?;
                    let unclosed =
                        "it opens with a quote that never closes; if quotes are only text here, set `quote` to false";
                    return Err(Error::input(unclosed).at(place(record.len())));
                }
            };
            self.limits.check_cell(at - start).map_err(|error| error.at(place(record.len())))?;
            self.limits.check_line(at).map_err(|error| error.at(format!("line {line}")).with_line(line))?;
            // Excel pads rows with separators up to its 16,384 columns.
            if at > start || record.len() > 1 << 16 {
                self.limits
                    .check_columns(record.len() + 1)
                    .map_err(|error| error.at(format!("line {line}")).with_line(line))?;
            }
            record.spans.push(span);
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
            record.texts[0].push_str(&text[..at]);
            return Ok(Some(Taken { bytes: at + line_end, lines }));
        }
    }
}
