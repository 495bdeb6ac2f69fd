//! What the values of an extract show about the type and spelling of each column.

use super::Staging;
use crate::names::trim;
use crate::value::{Certainty, Inferred, number, parse_boolean, temporal};
use crate::{Batch, DateOrder, DecimalMark, Field, Type, Value};

/// What a [`Stager`](super::Stager) has learnt of one extract's columns.
#[derive(Debug, Clone, Default)]
pub struct Survey {
    pub(crate) fields: Vec<Field>,
    pub(crate) sheet: Option<String>,
    pub(super) columns: Vec<ColumnSurvey>,
}

/// A cell to show in a message.
#[derive(Debug, Clone)]
pub(super) struct Example {
    pub line: u64,
    pub text: String,
}

/// Which of two conventions the values follow.
#[derive(Debug, Clone, Default)]
pub(super) struct Evidence {
    /// For each convention, a value that fits only it.
    pub only: [Option<Example>; 2],
    /// A value that fits both, with different meanings.
    pub either: Option<Example>,
}

impl Evidence {
    fn add<T: PartialEq>(&mut self, readings: &[Option<T>; 2], line: u64, text: &str) {
        let slot = match readings {
            [Some(_), None] => &mut self.only[0],
            [None, Some(_)] => &mut self.only[1],
            [a, b] if a != b => &mut self.either,
            _ => return,
        };
        slot.get_or_insert_with(|| Example { line, text: text.into() });
    }
}

/// Kinds of value that widen among themselves without becoming text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    /// Numbers, if the decimal mark is a point.
    PointNumber,
    /// Numbers, if it is a comma.
    CommaNumber,
    Local,
    Zoned,
    Clock,
    Boolean,
    Binary,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Tally {
    pub count: u64,
    pub inferred: Inferred,
}

#[derive(Debug, Clone, Default)]
pub(super) struct ColumnSurvey {
    /// Cells that are neither blank nor errors.
    pub filled: u64,
    pub has_errors: bool,
    tallies: [Tally; 7],
    pub marks: Evidence,
    pub orders: Evidence,
    pub short_year: Option<Example>,
    pub short_years: u64,
    pub finer: bool,
    currency: Option<char>,
    /// Whether some number is written with a percent sign, and whether some is written without.
    percent: [bool; 2],
    /// The spelling of the numbers matters: they are codes, or are in different currencies.
    code_like: bool,
    /// Which truth values there are.
    truths: [bool; 2],
    sure_boolean: bool,
}

impl ColumnSurvey {
    pub(super) fn tally(&self, family: Family) -> Tally {
        self.tallies[family as usize]
    }

    /// Whether every value is of this family, in a spelling that loses nothing by being read so.
    pub(super) fn is_all(&self, family: Family) -> bool {
        let is_number = matches!(family, Family::PointNumber | Family::CommaNumber);
        self.tally(family).count == self.filled && !(is_number && (self.code_like || self.percent == [true; 2]))
    }

    pub(super) fn is_surely_boolean(&self) -> bool {
        self.sure_boolean || self.truths == [true; 2]
    }

    fn count(&mut self, family: Family, inferred: Inferred) {
        let tally = &mut self.tallies[family as usize];
        tally.count += 1;
        if tally.inferred != inferred {
            tally.inferred = tally.inferred.join(inferred);
        }
    }

    fn add_value(&mut self, value: Value<'_>) {
        let family = match value {
            Value::Integer(_) | Value::Float(_) | Value::Decimal(..) => Family::PointNumber,
            Value::Date(_) | Value::Timestamp(_) => Family::Local,
            Value::TimestampUtc(_) => Family::Zoned,
            Value::Time(_) | Value::Duration(_) => Family::Clock,
            Value::Boolean(_) => Family::Boolean,
            _ => Family::Binary,
        };
        let inferred = Inferred::of_cell(value);
        self.sure_boolean |= family == Family::Boolean;
        self.count(family, inferred);
        if family == Family::PointNumber {
            self.count(Family::CommaNumber, inferred);
        }
    }

    fn add_text(&mut self, text: &str, line: u64, order: Option<DateOrder>) {
        if let Some(written) = number::Written::parse(text) {
            let numbers = [DecimalMark::Point, DecimalMark::Comma].map(|mark| written.read(mark));
            if numbers != [None, None] {
                self.marks.add(&numbers, line, text);
                self.percent[usize::from(written.unit == Some('%'))] = true;
                let currency = written.unit.map(|unit| *self.currency.get_or_insert(unit));
                self.code_like |= written.code_like || currency != written.unit;
                for (family, number) in [Family::PointNumber, Family::CommaNumber].into_iter().zip(numbers) {
                    if let Some(number) = number {
                        self.count(family, Inferred::of_number(number, !number.fits_float()));
                    }
                }
                return;
            }
        }
        if let Some(written) = temporal::Written::parse(text) {
            let times = [DateOrder::DayFirst, DateOrder::MonthFirst].map(|order| written.read(Some(order)));
            self.orders.add(&times, line, text);
            self.finer |= written.finer;
            if written.short_year {
                self.short_years += 1;
                self.short_year.get_or_insert_with(|| Example { line, text: text.into() });
            } else if let Some(time) = if order.is_some() { written.read(order) } else { times[0].or(times[1]) } {
                self.add_value(time);
            }
        } else if let Some((truth, certainty @ (Certainty::Sure | Certainty::Paired))) = parse_boolean(text) {
            self.truths[usize::from(truth)] = true;
            self.sure_boolean |= certainty == Certainty::Sure;
            self.count(Family::Boolean, Inferred::of_type(Type::Boolean));
        }
    }
}

impl Survey {
    pub(super) fn add(&mut self, batch: &Batch, staging: &Staging) {
        if self.columns.is_empty() {
            (self.fields, self.sheet) = (batch.fields.clone(), batch.sheet.clone());
            self.columns = vec![ColumnSurvey::default(); self.fields.len()];
        }
        for ((survey, cells), field) in self.columns.iter_mut().zip(&batch.columns).zip(&batch.fields) {
            let rule = staging.rule_for(&field.name);
            let pattern = rule.pattern().ok().flatten().filter(|_| rule.ty != Some(Type::Text));
            for (value, &line) in cells.iter().zip(&batch.lines) {
                match value {
                    Value::Text(text) | Value::Error(text) if staging.is_null(text) => continue,
                    Value::Null => continue,
                    Value::Error(_) => {
                        survey.has_errors = true;
                        continue;
                    }
                    Value::Text(text) => match (trim(text), &pattern) {
                        ("", _) => continue,
                        (text, Some(pattern)) => pattern.read(text).into_iter().for_each(|time| survey.add_value(time)),
                        (text, None) => survey.add_text(text, line, staging.order),
                    },
                    value => survey.add_value(value),
                }
                survey.filled += 1;
            }
        }
    }
}
