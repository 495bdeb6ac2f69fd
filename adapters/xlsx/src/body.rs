//! The rows under a header, as batches, less the totals, rules and footers that people put among them.

use std::collections::VecDeque;

use landfall_core::names::{quoted, trim};
use landfall_core::{Batch, Value};

use crate::header::Needed;
use crate::labels::{is_figure, starts_footer};
use crate::totals::{Position, Totals, Verdict};

/// How many rows may wait to see whether the table ends after them.
const WAITING_ROWS: usize = 100;

/// A line that does not split into the header's cells, and why.
pub(crate) type Malformed = (String, String);

enum OwnedCell {
    Text(String),
    Error(String),
    Other(Value<'static>),
}

impl OwnedCell {
    fn of(value: Value<'_>) -> Self {
        OwnedCell::Other(match value {
            Value::Text(text) => return OwnedCell::Text(text.into()),
            Value::Error(text) => return OwnedCell::Error(text.into()),
            Value::Boolean(truth) => Value::Boolean(truth),
            Value::Float(number) => Value::Float(number),
            Value::Time(micros) => Value::Time(micros),
            Value::Timestamp(micros) => Value::Timestamp(micros),
            Value::TimestampUtc(micros) => Value::TimestampUtc(micros),
            Value::Duration(micros) => Value::Duration(micros),
            Value::Null => Value::Null,
            other => return OwnedCell::Text(other.to_string()),
        })
    }

    fn value(&self) -> Value<'_> {
        match self {
            OwnedCell::Text(text) => Value::Text(text),
            OwnedCell::Error(text) => Value::Error(text),
            OwnedCell::Other(value) => *value,
        }
    }
}

/// A row that may be a total or a footer.
struct Waiting {
    line: u64,
    cells: Vec<OwnedCell>,
    malformed: Option<Malformed>,
    follows_gap: bool,
}

pub(crate) struct Body {
    pub batch: Batch,
    totals: Totals,
    waiting: VecDeque<Waiting>,
    is_first: bool,
    /// The line of the header of another table, once there has been one.
    second_header: Option<u64>,
    /// The first total's line, and how many there are.
    left_out: Option<(u64, u64)>,
}

/// Whether it is the line of dashes that database tools put under a header.
pub(crate) fn is_rule(row: &[Value<'_>]) -> bool {
    let is_dashes =
        |cell: &Value<'_>| matches!(cell, Value::Text(text) if text.bytes().all(|byte| b"-=+ ".contains(&byte)));
    row.iter().all(is_dashes)
        && row.iter().any(|cell| cell.to_string().contains("--") || cell.to_string().contains("=="))
}

#[inline]
pub(crate) fn may_be_footer(row: &[Value<'_>]) -> bool {
    matches!(row.first(), Some(Value::Text(text)) if starts_footer(text))
}

fn text_of(row: &[Value<'_>]) -> String {
    row.iter().map(|cell| trim(&cell.to_string()).to_string()).collect::<Vec<_>>().join(",")
}

impl Body {
    pub(crate) fn new(batch: Batch, needed: &Needed) -> Self {
        Self {
            totals: Totals::new(batch.fields(), needed),
            batch,
            waiting: VecDeque::new(),
            is_first: true,
            second_header: None,
            left_out: None,
        }
    }

    /// `follows_gap` says that the row before it is blank.
    pub(crate) fn push(&mut self, line: u64, row: &[Value<'_>], malformed: Option<Malformed>, follows_gap: bool) {
        if std::mem::take(&mut self.is_first) && is_rule(row) {
            return;
        }
        if self.totals.is_plain(row) && !may_be_footer(row) {
            while !self.waiting.is_empty() {
                self.settle_first(false);
            }
            if follows_gap && self.totals.reads_like_header(row) {
                self.second_header.get_or_insert(line);
            }
            return self.add(line, row, malformed);
        }
        if self.waiting.len() == WAITING_ROWS {
            self.settle_first(false);
        }
        self.waiting.push_back(Waiting {
            line,
            cells: row.iter().copied().map(OwnedCell::of).collect(),
            malformed,
            follows_gap,
        });
    }

    fn add(&mut self, line: u64, row: &[Value<'_>], malformed: Option<Malformed>) {
        self.totals.add_data(row);
        let of_other_table = |header: u64| {
            let row_is =
                if header == line { "looks like".into() } else { format!("is under row {header}, which looks like") };
            (
                text_of(row),
                format!("the row {row_is} the header of another table; give each table a file or sheet of its own"),
            )
        };
        match malformed.or_else(|| self.second_header.map(of_other_table)) {
            Some((text, reason)) => self.batch.push_malformed(line, text, reason),
            None => self.batch.push(line, row.iter().copied()),
        }
    }

    fn settle_first(&mut self, is_closing: bool) {
        let Some(Waiting { line, cells, malformed, follows_gap }) = self.waiting.pop_front() else { return };
        let row: Vec<_> = cells.iter().map(OwnedCell::value).collect();
        let has_last_figures =
            is_closing && !self.waiting.iter().flat_map(|row| &row.cells).any(|cell| is_figure(&cell.value()));
        let text = || text_of(&row);
        match self.totals.judge(&row, Position { is_closing, has_last_figures, follows_gap }) {
            Verdict::Data => self.add(line, &row, malformed),
            Verdict::Footer => {
                self.batch.note(format!("row {line}, {}, is taken as a footer", quoted(text().trim_matches(','))));
            }
            Verdict::Total => {
                self.totals.add_total();
                self.batch.push_filtered();
                self.left_out.get_or_insert((line, 0)).1 += 1;
            }
            Verdict::WrongTotal(reason) => {
                self.totals.add_total();
                self.batch.push_malformed(line, text(), reason);
            }
        }
    }

    /// The last batch.
    pub(crate) fn finish(&mut self) -> Batch {
        while !self.waiting.is_empty() {
            self.settle_first(true);
        }
        match self.left_out.take() {
            Some((line, 1)) => self.batch.note(format!("row {line} is taken as a totals row, and was not loaded")),
            Some((line, count)) => self.batch.note(format!("{count} totals rows, from row {line} on, were not loaded")),
            None => {}
        }
        self.batch.take()
    }
}
