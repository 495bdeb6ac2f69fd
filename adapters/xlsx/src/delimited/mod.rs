//! Delimited text, streamed.

mod cut;
mod lines;
mod sniff;
mod split;

use landfall_core::{Batch, Error, Field, Result, Value};

pub(crate) use self::cut::read_split;
use self::lines::{Lines, Scanner};
use self::sniff::Layout;
use crate::body::Body;
use crate::header::{Needed, REPEATED_HEADER};
use crate::options::is_delimiter;
use crate::text::Text;
use crate::{Batches, ReadOptions};

/// What Excel writes for an error cell. In text it can only be told by its spelling.
const ERRORS: [&str; 17] = [
    "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#NV", "#WERT!",
    "#BEZUG!", "#ZAHL!", "#VALEUR!", "#NOM?", "#N/D", "#N/B",
];

/// What the start of a file says of all of it.
struct Head {
    layout: Layout,
    /// The first batch, with no rows yet.
    batch: Batch,
    /// The bytes and the lines of a `sep=` line.
    skipped: (usize, u64),
}

/// Leaves `text` after any `sep=` line.
fn head(text: &mut Text, options: &ReadOptions, needed: &Needed) -> Result<Head> {
    let (mut line, mut length) = (1, 0);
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
        length = first_line.len() + usize::from(text.rest()[first_line.len() - 1..].starts_with("\r\n"));
        text.consume(length);
        line += 1;
    }
    let declared = options.delimiter.or(announced).map(|delimiter| delimiter as u8);
    let layout = sniff::sniff(text.rest(), text.is_all, line, declared, options, needed)?;

    let fields = (0..).zip(&layout.names).map(|(position, name)| Field { name: name.clone(), ty: None, position });
    let mut batch = Batch::new(fields.collect());
    if layout.splitter.delimiter == b',' && layout.names.len() > 1 {
        batch = batch.with_decimal_points();
    }
    layout.title.iter().for_each(|(line, position, cell)| batch.push_title(*line, *position, value(cell)));
    layout.note.iter().for_each(|note| batch.note(note.clone()));
    if text.encoding() != encoding_rs::UTF_8 {
        batch.note(format!("it was read as {}", text.encoding().name()));
    }
    Ok(Head { layout, batch, skipped: (length, line - 1) })
}

pub(crate) fn read(mut text: Text, options: ReadOptions, needed: &Needed) -> Result<Batches> {
    let Head { layout, batch, skipped } = head(&mut text, &options, needed)?;
    let mut body = Body::new(batch, needed);
    Ok(batches(Scanner::new(text, 1 + skipped.1, layout, &options), move |lines| Ok(fill(&mut body, lines))))
}

fn batches(mut scanner: Scanner, mut fill: impl FnMut(&Lines) -> Result<Batch> + Send + 'static) -> Batches {
    let (mut next, mut spare) = (Some(scanner.scan(Lines::default())), Lines::default());
    Box::new(std::iter::from_fn(move || {
        let lines = match next.take()? {
            Ok(lines) => lines,
            Err(error) => return Some(Err(error)),
        };
        // The lines of the next batch are split while this one is filled.
        let scan = || (!lines.are_last).then(|| scanner.scan(std::mem::take(&mut spare)));
        let batch;
        (batch, next) = rayon::join(|| fill(&lines), scan);
        spare = lines;
        Some(batch)
    }))
}

fn fill(body: &mut Body, lines: &Lines) -> Batch {
    if lines.repeat_header {
        body.batch.note(REPEATED_HEADER.into());
    }
    let mut row = Vec::new();
    for (line, cells) in lines.iter() {
        row.clear();
        row.extend(cells.map(value));
        body.push(line.number, &row, line.malformed.as_deref().cloned(), line.follows_gap);
    }
    if lines.are_last { body.finish() } else { body.batch.take() }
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
