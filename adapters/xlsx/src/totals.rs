//! Tells totals and footers from data, by the rows above them.

use landfall_core::names::trim;
use landfall_core::{Field, Type, Value};

use crate::header::Needed;
use crate::labels::{self, Label, is_figure, is_word};

/// How many earlier totals a total may count from.
const LEVELS: usize = 16;

/// The figures of a column, read with one decimal mark.
#[derive(Debug, Clone, Default)]
struct Figures {
    sum: f64,
    range: Option<(f64, f64)>,
    has_fractions: bool,
    /// The sum at each of the latest totals.
    marks: Vec<f64>,
}

/// What the data rows so far have in one column.
#[derive(Debug, Clone, Default)]
struct Column {
    is_key: bool,
    /// Whether its values name rows, by the key or by its header.
    identifies: bool,
    filled: u64,
    with_figures: u64,
    has_prose: bool,
    /// Its first text, while it has had no other, as a column of currencies may not.
    only_text: Option<String>,
    by_mark: [Figures; 2],
}

/// How a figure stands to those above it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Off,
    /// It could be an average or a rate.
    Within,
    Count,
    Sum,
}

/// What a row is.
#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Data,
    Total,
    Footer,
    /// It is laid out as a total, but does not add up.
    WrongTotal(String),
}

/// Where a row stands in its table.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Position {
    /// Whether no row that is plainly data follows it.
    pub is_closing: bool,
    /// Whether no row with figures does.
    pub has_last_figures: bool,
    pub follows_gap: bool,
}

#[derive(Debug)]
pub(crate) struct Totals {
    headers: Vec<String>,
    columns: Vec<Column>,
    rows: u64,
    rows_at_last_total: Option<u64>,
    /// The text that the last row started with, which may name its group.
    group: String,
}

#[inline]
fn is_filled(cell: &Value<'_>) -> bool {
    !cell.is_blank() && !matches!(cell, Value::Text("-"))
}

#[inline]
fn label(cell: &Value<'_>) -> Option<Label> {
    if let Value::Text(text) = cell { labels::label(text) } else { None }
}

/// Whether a cell speaks of a total, as `Total for March` does, and `Summers` does not.
#[inline]
pub(crate) fn is_labelled(cell: &Value<'_>) -> bool {
    label(cell).is_some()
}

fn doubtful() -> Verdict {
    Verdict::WrongTotal("the row may be a total or may be data; label it as a total, or fill in its other cells".into())
}

fn is_clock(cell: &Value<'_>) -> bool {
    cell.convert(Type::Duration).is_some()
}

impl Column {
    #[inline]
    fn add(&mut self, cell: &Value<'_>) {
        self.filled += 1;
        match cell {
            Value::Text(text) if self.filled == 1 => self.only_text = Some((*text).into()),
            _ => _ = self.only_text.take_if(|only| *cell != Value::Text(only)),
        }
        // Reading every cell of a text column as a number would cost more than the rest of the reader.
        let figure = if self.with_figures == 0 && self.filled > 200 { [None; 2] } else { cell.as_figure() };
        if figure.iter().all(Option::is_none) {
            let has_space = |text: &str| memchr::memchr(b' ', trim(text).as_bytes()).is_some();
            self.has_prose = self.has_prose
                || matches!(cell, Value::Text(text) if has_space(text) && !cell.is_temporal() && !is_figure(cell));
            return;
        }
        self.with_figures += 1;
        for (figures, figure) in self.by_mark.iter_mut().zip(figure) {
            let Some(figure) = figure else { continue };
            figures.sum += figure;
            figures.has_fractions |= figure as i64 as f64 != figure;
            let (low, high) = figures.range.get_or_insert((figure, figure));
            if figure < *low {
                *low = figure;
            } else if figure > *high {
                *high = figure;
            }
        }
    }

    /// Whether a cell says nothing of its row, as every row has it.
    fn always_has(&self, cell: &Value<'_>) -> bool {
        self.filled > 1 && self.only_text.as_deref().is_some_and(|only| *cell == Value::Text(only))
    }

    /// Whether it numbers the rows from 1, and a cell is the next number.
    fn counts_on_to(&self, cell: &Value<'_>) -> bool {
        let last = self.filled as f64;
        self.by_mark[0].range == Some((1.0, last)) && cell.as_figure()[0] == Some(last + 1.0)
    }

    fn fit(&self, cell: &Value<'_>, rows: u64) -> Fit {
        let fit = |(figures, figure): (&Figures, Option<f64>)| {
            let figure = figure?;
            // Each row may have been rounded to the cent after the sum was made.
            let slack =
                if figures.has_fractions { 0.005 * ((rows as f64).sqrt() + 1.0) } else { 0.0 } + 1e-11 * figure.abs();
            let is_sum = [0.0].iter().chain(&figures.marks).any(|from| (figures.sum - from - figure).abs() <= slack);
            Some(match figures.range {
                _ if is_sum => Fit::Sum,
                _ if figure == rows as f64 => Fit::Count,
                Some((low, high)) if !self.identifies && (low..=high).contains(&figure) => Fit::Within,
                _ => Fit::Off,
            })
        };
        self.by_mark.iter().zip(cell.as_figure()).filter_map(fit).max().unwrap_or(Fit::Off)
    }
}

impl Totals {
    pub(crate) fn new(fields: &[Field], needed: &Needed) -> Self {
        let column = |field: &Field| {
            let is_key = needed.named_in(&[Value::Text(&field.name)]) > 0;
            Column { is_key, identifies: is_key || labels::identifies(&field.name), ..Column::default() }
        };
        let headers = fields.iter().map(|field| trim(&field.name).into()).collect();
        Self {
            headers,
            columns: fields.iter().map(column).collect(),
            rows: 0,
            rows_at_last_total: None,
            group: String::new(),
        }
    }

    pub(crate) fn add_data(&mut self, row: &[Value<'_>]) {
        self.rows += 1;
        self.group.clear();
        if let Some(Value::Text(text)) = row.first() {
            self.group.push_str(text);
        }
        self.columns
            .iter_mut()
            .zip(row)
            .filter(|(_, cell)| is_filled(cell))
            .for_each(|(column, cell)| column.add(cell));
    }

    pub(crate) fn add_total(&mut self) {
        self.rows_at_last_total = Some(self.rows);
        for figures in self.columns.iter_mut().flat_map(|column| &mut column.by_mark) {
            if figures.marks.len() == LEVELS {
                figures.marks.remove(0);
            }
            figures.marks.push(figures.sum);
        }
    }

    /// How many columns a row leaves empty that nine in ten of the rows above fill.
    fn lacking(&self, row: &[Value<'_>]) -> usize {
        let is_usual = |column: &Column| column.filled > 0 && 10 * column.filled >= 9 * self.rows;
        (0..).zip(&self.columns).filter(|(at, column)| is_usual(column) && !row.get(*at).is_some_and(is_filled)).count()
    }

    /// Whether a row is data whatever follows it.
    pub(crate) fn is_plain(&self, row: &[Value<'_>]) -> bool {
        let filled = || row.iter().filter(|cell| is_filled(cell));
        let count = filled().count();
        let has_only_figures = || count < self.columns.len() && filled().all(is_figure) && self.lacking(row) > 0;
        let closes_group = || count < self.columns.len() && self.closes_group(row);
        !self.is_sparse(row, count) && !has_only_figures() && !closes_group() && !row.iter().any(is_labelled)
    }

    /// Of a row with so many filled cells.
    #[inline]
    fn is_sparse(&self, row: &[Value<'_>], count: usize) -> bool {
        count <= 2
            && (2 * count <= self.columns.len()
                || matches!(row, [Value::Text(text)] if labels::row_count(text).is_some()))
    }

    /// Whether a row [is plain](Self::is_plain) whatever the rows before the one above it are.
    pub(crate) fn is_plain_anywhere(&self, row: &[Value<'_>], above: &[Value<'_>]) -> bool {
        let count = row.iter().filter(|cell| is_filled(cell)).count();
        let has_word = || row.iter().any(|cell| is_filled(cell) && !is_figure(cell));
        let is_whole = count == self.columns.len();
        !self.is_sparse(row, count)
            && !row.iter().any(is_labelled)
            && (is_whole || (!self.may_close_group(row, above) && has_word()))
    }

    /// Whether a row is data whatever the rows before the one above it are, if a plain row follows.
    pub(crate) fn is_data_anywhere(&self, row: &[Value<'_>], above: &[Value<'_>]) -> bool {
        if self.is_plain_anywhere(row, above) {
            return true;
        }
        let label = row.iter().filter_map(label).max();
        // Beside a label, a word only names the row if the others do not all have it.
        let is_own =
            |at: usize| above.get(at).is_some_and(|above| is_filled(above) && *above != row[at]) && !is_clock(&row[at]);
        let is_name = |(at, cell): (usize, &Value<'_>)| {
            is_filled(cell) && !is_labelled(cell) && !is_figure(cell) && (label.is_none() || is_own(at))
        };
        label <= Some(Label::Partial) && row.iter().enumerate().any(is_name) && !self.may_close_group(row, above)
    }

    /// Whether some rows before the one above it would make it [close a group](Self::closes_group).
    fn may_close_group(&self, row: &[Value<'_>], above: &[Value<'_>]) -> bool {
        let Some(first) = row.first() else { return false };
        // An id that the row above has too is not the sum of the ids.
        let has_id = self.columns[0].identifies && first.as_figure()[0].is_some_and(|id| id > 0.0);
        let is_nameless = !is_filled(first) || (Some(first) == above.first() && !has_id);
        let cells = || row.iter().zip(&self.columns).filter(|(cell, _)| is_filled(cell));
        is_nameless
            && cells().count() < self.columns.len()
            && !cells().skip(1).any(|(_, column)| column.identifies)
            && row.iter().any(is_figure)
    }

    /// Whether a row with no name of its own has the sums of several rows above, as `North,,30` may.
    fn closes_group(&self, row: &[Value<'_>]) -> bool {
        let is_nameless = row.first().is_some_and(|first| !is_filled(first) || *first == Value::Text(&self.group));
        let cells = || row.iter().zip(&self.columns).filter(|(cell, _)| is_filled(cell));
        let amounts = || cells().filter(|(cell, column)| column.with_figures > 0 && is_figure(cell));
        is_nameless
            && self.rows - self.rows_at_last_total.unwrap_or(0) >= 2
            && self.lacking(row) > 0
            && !cells().skip(1).any(|(_, column)| column.identifies)
            && amounts().all(|(cell, column)| column.fit(cell, self.rows) == Fit::Sum)
            && amounts().any(|(cell, _)| !cell.as_figure().contains(&Some(0.0)))
    }

    /// Whether a row has only words, also where all the rows above have figures.
    pub(crate) fn reads_like_header(&self, row: &[Value<'_>]) -> bool {
        let is_numeric = |column: &Column| column.filled >= 2 && column.with_figures == column.filled;
        row.len() == self.columns.len() && row.iter().all(is_word) && self.columns.iter().any(is_numeric)
    }

    pub(crate) fn judge(&self, row: &[Value<'_>], position: Position) -> Verdict {
        let count = row.first().filter(|_| position.is_closing).and_then(|first| labels::row_count(&first.to_string()));
        match self.as_total(row, position) {
            _ if count.is_some_and(|count| count > self.rows) && !row[1..].iter().any(is_filled) => {
                Verdict::WrongTotal(format!("it counts {} rows, but the file has {}", count.unwrap_or(0), self.rows))
            }
            Verdict::Data if position.is_closing && self.is_footer(row, position) => Verdict::Footer,
            Verdict::Data if self.closes_group(row) => doubtful(),
            verdict => verdict,
        }
    }

    fn as_total(&self, row: &[Value<'_>], position: Position) -> Verdict {
        let cells = || (0..).zip(row.iter().zip(&self.columns)).filter(|(_, (cell, _))| is_filled(cell));
        let labelled = cells().filter_map(|(at, (cell, _))| Some((label(cell)?, at))).max();
        let (figures, mut words): (Vec<_>, Vec<_>) =
            cells().filter(|(_, (cell, _))| !is_labelled(cell)).partition(|(_, (cell, _))| is_figure(cell));
        let has_own_id = words.iter().any(|(_, (cell, column))| column.identifies && !column.always_has(cell));
        // Beside a label, a time is a sum of hours.
        words.retain(|(_, (cell, column))| labelled.is_none() || !(column.always_has(cell) || is_clock(cell)));
        let fit = |(_, (cell, column)): &(usize, (&Value<'_>, &Column))| match row.len() < self.columns.len() {
            // In a short line, a figure may stand left of its column.
            true => self
                .columns
                .iter()
                .filter(|other| !other.identifies)
                .chain([*column])
                .map(|column| column.fit(cell, self.rows))
                .max()
                .unwrap_or(Fit::Off),
            false => column.fit(cell, self.rows),
        };
        let fits: Vec<_> = figures.iter().map(fit).collect();
        let enough = if labelled.is_some() { Fit::Count } else { Fit::Sum };
        let adds_up = !fits.contains(&Fit::Off) && fits.iter().any(|fit| *fit >= enough);
        // With few rows and no label, an id is the sum of those above by chance, as 3 is of 1 and 2.
        let may_sum_ids = if labelled.is_some() { self.rows >= 2 } else { self.rows >= 3 && figures.len() >= 2 };
        let is_named = figures.iter().zip(&fits).any(|((at, (cell, column)), fit)| {
            (column.identifies && (*fit < Fit::Count || !may_sum_ids))
                || ((*at == 0 || column.identifies) && column.counts_on_to(cell))
        });
        let is_anonymous = words.is_empty() && !is_named;
        let lacking = self.lacking(row);
        let several_rows = self.rows - self.rows_at_last_total.unwrap_or(0) >= 2;
        let wrong = || {
            let mut off = figures.iter().zip(&fits).filter(|((_, (_, column)), _)| column.with_figures > 0);
            let Some(((at, (cell, column)), _)) = off.by_ref().min_by_key(|(_, fit)| **fit) else {
                return Verdict::Data;
            };
            let figures = &column.by_mark[usize::from(cell.as_figure()[0].is_none())];
            let (sum, header): (_, &String) = ((figures.sum * 1e6).round() / 1e6, &self.headers[*at]);
            Verdict::WrongTotal(format!(
                "the row looks like a total, but its {header:?} is {}, and the rows above add up to {sum}",
                trim(&cell.to_string())
            ))
        };
        let Some((label, at)) = labelled else {
            let starts_blank = !row.first().is_some_and(is_filled);
            return match () {
                _ if !is_anonymous || lacking == 0 => Verdict::Data,
                _ if adds_up && (starts_blank || fits[0] == Fit::Sum) && (position.is_closing || several_rows) => {
                    Verdict::Total
                }
                _ if position.is_closing && position.has_last_figures && starts_blank => wrong(),
                _ => Verdict::Data,
            };
        };
        let could_be_key = self.columns[at].is_key && self.columns[at].with_figures == 0;
        match label {
            Label::Partial if adds_up && is_anonymous && (lacking > 0 || self.rows != 1) => Verdict::Total,
            Label::Partial
                if is_anonymous && lacking > 0 && (position.is_closing || 2 * lacking >= self.columns.len()) =>
            {
                wrong()
            }
            Label::Partial => Verdict::Data,
            Label::Whole if has_own_id || is_named => Verdict::Data,
            Label::Whole
                if is_anonymous && !position.is_closing && self.rows < 2 && !could_be_key && !figures.is_empty() =>
            {
                let is_bare = !row.iter().all(is_filled);
                match (adds_up, is_bare) {
                    (true, true) if self.rows == 1 => Verdict::Total,
                    (false, false) => Verdict::Data,
                    _ => doubtful(),
                }
            }
            _ if adds_up && (is_anonymous || self.rows >= 2 || label == Label::Subtotal) => Verdict::Total,
            _ if !is_anonymous => Verdict::Data,
            _ if figures.is_empty() && lacking > 0 && (position.is_closing || !could_be_key) => Verdict::Total,
            Label::Subtotal if !position.is_closing => Verdict::Total,
            Label::Whole if could_be_key && (lacking == 0 || !position.is_closing) => Verdict::Data,
            _ if lacking > 0 || position.is_closing => wrong(),
            _ => Verdict::Data,
        }
    }

    /// Whether a row at the end is a remark, and not a row with only its name filled in.
    fn is_footer(&self, row: &[Value<'_>], position: Position) -> bool {
        let mut filled = row.iter().enumerate().filter(|(_, cell)| is_filled(cell));
        let Some((at, Value::Text(text))) = filled.next() else { return false };
        let is_sparse = filled.count() < (self.columns.len() / 2).min(2);
        let follows_total = self.rows_at_last_total == Some(self.rows);
        let is_marked = labels::starts_footer(text);
        let is_sentence = text.chars().any(char::is_alphabetic)
            && (text.split_whitespace().nth(if position.follows_gap { 2 } else { 5 }).is_some() || text.contains(": "));
        let stands_out = position.follows_gap
            || (self.rows > 0 && self.columns.get(at).is_some_and(|column| !column.has_prose) && self.lacking(row) > 0)
            || self.lacking(row) > 3;
        let is_remark = !row[at].is_temporal()
            && (is_marked || !row.iter().any(is_figure))
            && [is_marked, is_sentence, stands_out].into_iter().filter(|holds| *holds).count() >= 2;
        let is_stamp = is_marked
            && !text.starts_with(['*', '#'])
            && (self.reads_like_header(row) || (is_sparse && self.lacking(row) > 0));
        labels::row_count(text).is_some()
            || is_stamp
            || (follows_total && (is_marked || (is_sparse && !is_figure(&row[at]))))
            || (is_sparse && is_remark)
    }
}
