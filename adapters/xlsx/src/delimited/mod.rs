//! Delimited text, streamed.

mod sniff;
mod split;
mod text;

use std::io::{Read, Seek};

use landfall_core::names::trim;
use landfall_core::{Batch, Error, Field, Result, Value};

use self::sniff::Layout;
use self::split::Record;
use self::text::Text;
use crate::header::{Needed, REPEATED_HEADER};
use crate::options::is_delimiter;
use crate::{Batches, ReadOptions, ShortRows, totals};

/// What Excel writes for an error cell. In text it can only be told by its spelling.
const ERRORS: [&str; 17] = [
    "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#NV", "#WERT!",
    "#BEZUG!", "#ZAHL!", "#VALEUR!", "#NOM?", "#N/D", "#N/B",
];

struct Rows<R> {
    text: Text<R>,
    line: u64,
    layout: Layout,
    /// The cells that a row must have: up to the last one with a header.
    required_cells: usize,
    short_rows: ShortRows,
    above: Record,
    batch: Batch,
}

pub(crate) fn read(file: impl Read + Seek + Send + 'static, options: ReadOptions, needed: &Needed) -> Result<Batches> {
    let (mut text, mut line) = (Text::open(file, options.named_encoding()?)?, 1);
    text.read_more(line)?;
    // A few very long cells can fill the first stretch.
    while !text.is_all
        && text.rest().len() < 8 * options.limits.cell_length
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
        above: Record::default(),
        batch,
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

impl<R: Read + Seek> Rows<R> {
    fn is_done(&self) -> bool {
        // Old DOS tools end a file with Ctrl-Z.
        self.text.is_all && matches!(self.text.rest(), "" | "\u{1a}")
    }

    /// Whether only empty rows follow the next `bytes`.
    fn ends_after(&mut self, bytes: usize) -> Result<bool> {
        let filler = [self.layout.splitter.delimiter, b' ', b'\r', b'\n', 0x1a];
        while self.text.rest().as_bytes()[bytes..].iter().all(|byte| filler.contains(byte)) {
            if self.text.is_all {
                return Ok(true);
            }
            self.text.read_more(self.line)?;
        }
        Ok(false)
    }

    fn next_batch(&mut self) -> Result<Batch> {
        let (mut record, mut size) = (Record::default(), 0);
        while !self.is_done() && size < Batch::FULL {
            let Some(taken) = self.layout.splitter.split(self.text.rest(), self.text.is_all, self.line, &mut record)?
            else {
                self.text.read_more(self.line)?;
                continue;
            };
            if self.line > self.layout.found.line && record.extent() > 0 {
                if totals::is_totals(record.cells().map(value), self.above.cells().map(value))
                    && self.ends_after(taken.bytes)?
                {
                    self.batch.note(totals::note(self.line));
                } else {
                    self.add(&record, taken.bytes);
                }
                std::mem::swap(&mut record, &mut self.above);
                size += taken.bytes + 4 * self.layout.names.len() + 8;
            }
            self.text.consume(taken.bytes);
            self.line += taken.lines;
        }
        Ok(self.batch.take())
    }

    fn add(&mut self, record: &Record, bytes: usize) {
        let (cells, width, required) = (record.len(), self.layout.names.len(), self.required_cells);
        let is_header = |(cell, name): (&str, &String)| cell.trim_start_matches('\u{feff}') == name;
        if self.layout.found.line > 0
            && required > 1
            && record.extent() == required
            && record.cells().zip(&self.layout.names).all(is_header)
        {
            return self.batch.note(REPEATED_HEADER.into());
        }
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
            return self.batch.push(self.line, record.cells().map(value));
        };
        self.batch.push_malformed(self.line, self.text.rest()[..bytes].trim_end_matches(['\r', '\n']).into(), reason);
    }
}
