//! Delimited text, streamed.

mod sniff;
mod split;

use landfall_core::names::trim;
use landfall_core::{Batch, Error, Field, Result, Value};

use self::sniff::Layout;
use self::split::Record;
use crate::body::{Body, Malformed};
use crate::header::{Needed, REPEATED_HEADER};
use crate::options::is_delimiter;
use crate::text::Text;
use crate::{Batches, Quote, ReadOptions, ShortRows};

/// What Excel writes for an error cell. In text it can only be told by its spelling.
const ERRORS: [&str; 17] = [
    "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#NV", "#WERT!",
    "#BEZUG!", "#ZAHL!", "#VALEUR!", "#NOM?", "#N/D", "#N/B",
];

struct Rows {
    text: Text,
    line: u64,
    layout: Layout,
    /// The cells that a row must have: up to the last one with a header.
    required_cells: usize,
    short_rows: ShortRows,
    /// Whether a cell so far has shown that quotes are meant as such.
    shows_quoting: bool,
    follows_gap: bool,
    body: Body,
}

pub(crate) fn read(mut text: Text, options: ReadOptions, needed: &Needed) -> Result<Batches> {
    let mut line = 1;
    text.read_more(line)?;
    // A few very long cells can fill the first stretch.
    while !text.is_all
        && text.rest().len() < options.limits.longest_line()
        && text.rest().matches(['\r', '\n']).nth(20).is_none()
    {
        text.read_more(line)?;
    }
    let first_line = text.rest().split_inclusive(['\r', '\n']).next().unwrap_or_default();
    if first_line.contains('\0') {
        return Err(Error::input("it is not text; if it is UTF-16 with no byte-order mark, set `encoding`"));
    }
    let announced = announced_delimiter(first_line);
    if announced.is_some() {
        let length = first_line.len();
        text.consume(length + usize::from(text.rest()[length - 1..].starts_with("\r\n")));
        line += 1;
    }
    let declared = options.delimiter.or(announced).map(|delimiter| delimiter as u8);
    let layout = sniff::sniff(text.rest(), text.is_all, line, declared, &options, needed)?;

    let fields = (0..).zip(&layout.names).map(|(position, name)| Field { name: name.clone(), ty: None, position });
    let mut batch = Batch::new(fields.collect());
    if layout.splitter.delimiter == b',' && layout.names.len() > 1 {
        batch = batch.with_decimal_points();
    }
    layout.note.iter().for_each(|note| batch.note(note.clone()));
    if text.encoding() != encoding_rs::UTF_8 {
        batch.note(format!("it was read as {}", text.encoding().name()));
    }
    let required_cells =
        layout.names.iter().rposition(|name| !trim(name).is_empty()).map_or(layout.names.len(), |last| last + 1);
    let mut rows = Some(Rows {
        text,
        line,
        layout,
        required_cells,
        short_rows: options.short_rows,
        shows_quoting: options.quote != Quote::Usual,
        follows_gap: false,
        body: Body::new(batch, needed),
    });
    Ok(Box::new(std::iter::from_fn(move || {
        let batch = rows.as_mut()?.next_batch();
        rows.take_if(|rows| rows.is_done());
        Some(batch)
    })))
}

/// The delimiter in Excel's `sep=;` line.
fn announced_delimiter(line: &str) -> Option<char> {
    let line = line.trim_end_matches(['\r', '\n']).trim_matches('"');
    let mut rest = line.get(..4).filter(|start| start.eq_ignore_ascii_case("sep=")).map(|_| line[4..].chars())?;
    rest.next().filter(|delimiter| is_delimiter(*delimiter) && rest.all(|c| c == *delimiter || c == ' '))
}

#[inline]
fn value(cell: &str) -> Value<'_> {
    match cell.as_bytes().first() {
        None => Value::Null,
        Some(b'#') if ERRORS.contains(&cell) => Value::Error(cell),
        // Exports write ="007" to keep Excel from dropping the zeros.
        Some(b'=') => match cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"')) {
            Some("") => Value::Null,
            Some(text) if !text.contains('"') => Value::Text(text),
            _ => Value::Text(cell),
        },
        Some(_) => Value::Text(cell),
    }
}

impl Rows {
    fn is_done(&self) -> bool {
        // Old DOS tools end a file with Ctrl-Z.
        self.text.is_all && matches!(self.text.rest(), "" | "\u{1a}")
    }

    fn next_batch(&mut self) -> Result<Batch> {
        let (mut record, mut size) = (Record::default(), 0);
        while !self.is_done() && size < Batch::FULL {
            let Some(taken) = self.layout.splitter.split(self.text.rest(), self.text.is_all, self.line, &mut record)?
            else {
                self.text.read_more(self.line)?;
                continue;
            };
            let is_blank = record.extent() == 0;
            self.shows_quoting |= record.shows_quoting;
            if self.line > self.layout.found.line && !is_blank {
                if taken.lines > 1 && !self.shows_quoting {
                    self.check_not_swallowed(taken.bytes)?;
                }
                self.add(&record, taken.bytes);
                size += taken.bytes + 4 * self.layout.names.len() + 8;
            }
            self.follows_gap = is_blank;
            self.text.consume(taken.bytes);
            self.line += taken.lines;
        }
        Ok(if self.is_done() { self.body.finish() } else { self.body.batch.take() })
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

    fn add(&mut self, record: &Record, bytes: usize) {
        let (width, required) = (self.layout.names.len(), self.required_cells);
        let is_header = |(cell, name): (&str, &String)| cell.trim_start_matches('\u{feff}') == name;
        if self.layout.found.line > 0
            && required > 1
            && record.extent() == required
            && record.cells().zip(&self.layout.names).all(is_header)
        {
            return self.body.batch.note(REPEATED_HEADER.into());
        }
        let row: Vec<_> = record.cells().take(width).map(value).collect();
        self.body.push(self.line, &row, self.malformed(record, bytes), self.follows_gap);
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
