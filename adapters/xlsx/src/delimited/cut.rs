//! Reads one split of delimited text.
//!
//! Where a record starts can only be known from the start of the file, so each cut is a guess that both its splits
//! make alike. A wrong one is inside quotes, and the split before it then ends in an error. So does a split with a row
//! that only the rows above could tell from a total.

use landfall_core::{Batch, Error, Result, Value};

use super::lines::{Lines, Scanner};
use super::sniff::Layout;
use super::split::Record;
use super::{Head, batches, head, value};
use crate::body::{is_rule, may_be_footer};
use crate::header::{Needed, REPEATED_HEADER};
use crate::signature::is_delimited;
use crate::split::{Fetch, Split};
use crate::text::Text;
use crate::totals::Totals;
use crate::{Batches, ReadOptions};

/// The bytes in which the header is looked for, and those in which a cut is.
const HEAD: u64 = 1 << 20;
const WINDOW: u64 = 1 << 16;
/// How many records must be alike after a line break for it to be taken as the end of one.
const WITNESSES: usize = 8;

pub(crate) fn read_split(split: &Split, mut fetch: Fetch, options: ReadOptions, needed: &Needed) -> Result<Batches> {
    let start = fetch(0..HEAD.min(split.size))?;
    let is_wide = options.named_encoding()?.is_some_and(|named| !named.is_ascii_compatible());
    if is_wide || options.escape.is_some() || !is_delimited(&start) {
        return Err(Error::input("it is not delimited text in UTF-8 with no `escape`"));
    }
    let mut text = Text::of_utf8(start, true);
    let Head { layout, batch, skipped } = head(&mut text, &options, needed)?;
    if text.is_all && split.size >= HEAD {
        return Err(Error::input("its first lines are too long"));
    }
    let totals = Totals::new(batch.fields(), needed);
    let mut bytes = fetch(split.bytes.start..(split.bytes.end + WINDOW).min(split.size))?;
    let cut_after = |offset: u64| {
        let at = (offset - split.bytes.start) as usize;
        let window = bytes.get(at..).unwrap_or_default();
        let (window, is_all) = (&window[..window.len().min(WINDOW as usize)], offset + WINDOW >= split.size);
        if offset == 0 { Some(0) } else { cut(window, is_all, &layout, &totals).map(|cut| at + cut) }
    };
    let own = cut_after(split.bytes.start).zip(cut_after(split.bytes.end)).filter(|(start, end)| start <= end);
    let (start, end) = own.ok_or_else(|| Error::input("no line is surely the start of a row"))?;
    let (is_first, is_last) = (split.bytes.start == 0, split.bytes.start + end as u64 == split.size);
    bytes.truncate(end);
    bytes.drain(..start);
    let mut text = Text::of_utf8(bytes, is_first);
    // The lines up to the header's are passed over, and only the first split has those.
    let (mut first_line, mut line) = (layout.found.line + 1, layout.found.line + 1);
    if is_first {
        (first_line, line) = (1, 1 + skipped.1);
        text.read_more(line)?;
        text.consume(
            Some(skipped.0)
                .filter(|bytes| *bytes <= text.rest().len())
                .ok_or_else(|| Error::input("it is too small"))?,
        );
    }
    let mut rows = Rows { batch, totals, above: Vec::new(), first_line, is_first, is_last };
    Ok(batches(Scanner::new(text, line, layout, &options), move |lines| rows.fill(lines)))
}

/// Where a row starts in some bytes that is data whatever came before it. `is_all` says that they end the file.
fn cut(window: &[u8], is_all: bool, layout: &Layout, totals: &Totals) -> Option<usize> {
    let after_break = |from: usize| memchr::memchr(b'\n', &window[from..]).map(|at| from + at + 1);
    let Some(first) = after_break(0) else { return is_all.then_some(window.len()) };
    let text = window[first..].utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let second_row = |start: usize| {
        let (mut at, mut records) = (start - first, Vec::new());
        while records.len() < WITNESSES {
            let mut record = Record::default();
            at += layout.splitter.split(text.get(at..)?, false, 1, &mut record).ok()??.bytes;
            records.push((record, first + at));
        }
        let [above, row] =
            [0, 1].map(|at| records[at].0.cells().take(layout.names.len()).map(value).collect::<Vec<_>>());
        let are_alike = records.iter().all(|(record, _)| record.len() == records[0].0.len());
        let is_plain = is_plain_anywhere(totals, &row, &above);
        let repeats_header = records.iter().take(2).any(|(record, _)| layout.is_header(record));
        (are_alike && records[0].0.len() >= layout.names.len() && is_plain && !repeats_header).then_some(records[0].1)
    };
    let mut starts = std::iter::successors(Some(first), |start| after_break(*start));
    starts.find_map(second_row).or(is_all.then_some(window.len()))
}

/// Whether a row is data even at the end of the file, and shows that the rows above it are not the last.
fn is_plain_anywhere(totals: &Totals, row: &[Value<'_>], above: &[Value<'_>]) -> bool {
    totals.is_plain_anywhere(row, above) && !may_be_footer(row)
}

/// The rows of a split, as batches.
struct Rows {
    batch: Batch,
    totals: Totals,
    /// The cells of the last row so far.
    above: Vec<String>,
    first_line: u64,
    is_first: bool,
    is_last: bool,
}

impl Rows {
    fn fill(&mut self, lines: &Lines) -> Result<Batch> {
        let doubtful = || Error::input("it has a row that may be a total or a footer, or a blank line");
        if lines.repeat_header {
            self.batch.note(REPEATED_HEADER.into());
        }
        let kept = std::mem::take(&mut self.above);
        let (mut above, mut row): (Vec<_>, _) = (kept.iter().map(|cell| value(cell)).collect(), Vec::new());
        let mut rest = lines.iter().peekable();
        while let Some((line, cells)) = rest.next() {
            row.clear();
            row.extend(cells.map(value));
            let is_data = match () {
                _ if above.is_empty() && self.is_first && is_rule(&row) => false,
                // Its cut has seen the row above it.
                _ if above.is_empty() && !self.is_first => true,
                _ if self.is_last && rest.peek().is_none() => is_plain_anywhere(&self.totals, &row, &above),
                _ => self.totals.is_data_anywhere(&row, &above),
            };
            if !is_data || (line.follows_gap && !(self.is_first && above.is_empty())) {
                return Err(doubtful());
            }
            match line.malformed.as_deref().cloned() {
                Some((text, reason)) => self.batch.push_malformed(line.number, text, reason),
                None => self.batch.push(line.number, row.iter().copied()),
            }
            std::mem::swap(&mut above, &mut row);
        }
        self.above = above.iter().map(Value::to_string).collect();
        match (lines.are_last, lines.next) {
            (false, _) => Ok(self.batch.take()),
            (true, (_, true)) if !self.is_last => Err(doubtful()),
            (true, (next, _)) => Ok(self.batch.take().ending_split(self.first_line..next)),
        }
    }
}
