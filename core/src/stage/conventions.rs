//! How a column is spelt: its decimal mark, its order of day and month, and its currency. Nothing is guessed.

use serde::{Deserialize, Serialize};

use super::infer::is_most;
use super::profile::{ColumnProfile, Evidence, Example};
use crate::names::{cell_address, quoted};
use crate::{DateOrder, DecimalMark, Field, Type};

pub(super) const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];
pub(super) const ORDERS: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

/// Which of two conventions have been seen. Both, if files have contradicted each other.
pub(super) type Seen = [bool; 2];

fn union(a: Seen, b: Seen) -> Seen {
    [a[0] || b[0], a[1] || b[1]]
}

fn only(seen: Seen) -> Option<usize> {
    (seen[0] != seen[1]).then_some(usize::from(seen[1]))
}

/// What a pipeline's extracts have shown of one column. It is part of the stored format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Conventions {
    /// A decimal point, and a decimal comma.
    pub(super) marks: Seen,
    /// The day first, and the month first.
    pub(super) orders: Seen,
    /// The first currency or percent sign.
    pub unit: Option<String>,
    /// A bit for each pair of words, such as `Y` and `N`, that has stood for true and false.
    pub(super) boolean_pairs: u16,
    /// In a key, the shape of the first dates, such as `9/9/9999`.
    pub(super) key_dates: Option<String>,
    /// In a key of digits, how long they are.
    pub(super) key_digits: KeyDigits,
}

/// The lengths of keys that are nothing but digits. A spreadsheet that saves `0580` again makes it `580`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct KeyDigits {
    /// The length to which an extract has filled all its keys with zeros.
    padded: Option<i64>,
    /// That of the shortest key of the extracts that have no such zeros.
    shortest: Option<i64>,
    /// Whether an extract has had such zeros among keys of several lengths, and so tells them apart.
    is_mixed: bool,
}

impl KeyDigits {
    /// Both together, unless they may spell one key in two ways.
    fn join(self, other: Self) -> Option<Self> {
        let shortest = self.shortest.into_iter().chain(other.shortest).min();
        let padded = self.padded.or(other.padded);
        let is_mixed = self.is_mixed || other.is_mixed;
        let agree = is_mixed || shortest.zip(padded).is_none_or(|(shortest, padded)| shortest >= padded);
        agree.then_some(Self { padded, shortest, is_mixed })
    }
}

impl Conventions {
    pub(crate) fn mark(&self) -> Option<DecimalMark> {
        only(self.marks).map(|mark| MARKS[mark])
    }

    pub(crate) fn order(&self) -> Option<DateOrder> {
        only(self.orders).map(|order| ORDERS[order])
    }

    /// Adds what another extract shows.
    pub(crate) fn add(&mut self, shown: &Self) {
        self.marks = union(self.marks, shown.marks);
        self.orders = union(self.orders, shown.orders);
        self.unit = self.unit.take().or_else(|| shown.unit.clone());
        self.boolean_pairs |= shown.boolean_pairs;
        self.key_dates = self.key_dates.take().or_else(|| shown.key_dates.clone());
        self.key_digits = self.key_digits.join(shown.key_digits).unwrap_or(self.key_digits);
    }

    /// Takes the mark and the order that an extract was read with, where the column itself has shown none.
    pub(crate) fn fill(&mut self, used: &Self) {
        for (own, used) in [(&mut self.marks, used.marks), (&mut self.orders, used.orders)] {
            *own = if *own == [false; 2] { used } else { *own };
        }
    }

    /// What the extracts disagree on, if they do.
    pub(crate) fn contradiction(&self) -> Option<&'static str> {
        let contradictions = [(self.orders, "the order of day and month"), (self.marks, "the decimal mark")];
        contradictions.into_iter().find(|(seen, _)| *seen == [true; 2]).map(|(_, what)| what)
    }
}

/// What the unmistakable columns of an extract show of one kind of convention.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Neighbours {
    seen: Seen,
    /// Whether one of them shows another convention than it has in other extracts.
    has_changed: bool,
}

impl Neighbours {
    pub(super) fn add(&mut self, shown: Seen, learnt: Seen) {
        self.seen = union(self.seen, shown);
        self.has_changed |= only(shown).is_some_and(|shown| learnt[1 - shown]);
    }
}

impl Evidence {
    /// The convention of nine in ten of the values that show one. The others are typing errors.
    pub(super) fn shown(&self) -> Seen {
        let [(first, _), (second, _)] = self.only;
        [first > 0 && !is_most(second, first + second), second > 0 && !is_most(first, first + second)]
    }
}

/// The state of a choice between two conventions.
#[derive(Debug)]
pub(super) enum Choice<'a> {
    /// The index of the convention, if any value depends on it.
    Settled(Option<usize>),
    Open(&'a Example),
    Mixed(&'a Example, &'a Example),
}

impl<'a> Choice<'a> {
    /// Goes by the setting, the column's own values, its values in other extracts, and then the other columns.
    fn new(setting: Option<usize>, evidence: &'a Evidence, own: Seen, learnt: Seen, others: Neighbours) -> Self {
        if let Some(choice) = setting.or(only(own)) {
            return Choice::Settled(Some(choice));
        }
        if let ([true, true], [(_, Some(a)), (_, Some(b))]) = (own, &evidence.only) {
            return Choice::Mixed(a, b);
        }
        let Some(ambiguous) = &evidence.either else { return Choice::Settled(None) };
        match (only(learnt), only(others.seen)) {
            // The file comes from another locale than those before it, and may have done so in this column too.
            (Some(learnt), Some(shown)) if learnt != shown && others.has_changed => Choice::Open(ambiguous),
            (Some(choice), _) | (None, Some(choice)) => Choice::Settled(Some(choice)),
            (None, None) => Choice::Open(ambiguous),
        }
    }

    pub(super) fn settled(&self) -> Option<usize> {
        if let Choice::Settled(choice) = self { *choice } else { None }
    }

    fn seen(&self) -> Seen {
        [0, 1].map(|index| self.settled() == Some(index))
    }
}

/// What settles the conventions of a column, beside its values.
pub(super) struct Context<'a> {
    pub mark: Option<DecimalMark>,
    pub order: Option<DateOrder>,
    pub has_years_from: bool,
    pub has_decimal_points: bool,
    pub this_year: i32,
    pub learnt: &'a Conventions,
    pub other_marks: Neighbours,
    pub other_orders: Neighbours,
}

/// One column's survey, read in the light of the settings, the rest of its extract and the pipeline's other extracts.
pub(super) struct Findings<'a> {
    pub field: &'a Field,
    pub survey: &'a ColumnProfile,
    pub mark: Choice<'a>,
    pub order: Choice<'a>,
    /// Its currency or percent sign.
    pub unit: Option<String>,
    /// What its own values show.
    pub shown: Conventions,
    pub context: Context<'a>,
}

impl<'a> Findings<'a> {
    pub(super) fn new(field: &'a Field, survey: &'a ColumnProfile, context: Context<'a>) -> Self {
        let (numbers, times, learnt) = (&survey.numbers, &survey.times, context.learnt);
        let mut marks = numbers.marks.shown();
        if marks == [false; 2] && numbers.has_bare_point && context.has_decimal_points {
            marks[0] = !context.other_marks.seen[1];
        }
        let orders = times.orders.shown();
        let mark = context.mark.map(|mark| usize::from(mark == MARKS[1]));
        let order = context.order.map(|order| usize::from(order == ORDERS[1]));
        let commonest = numbers.units.iter().rev().max_by_key(|(_, count)| *count).map(|(unit, _)| unit.clone());
        let is_half = |count: u64| 2 * count >= survey.filled;
        let shown = Conventions {
            marks: if is_half(numbers.count) { marks } else { Seen::default() },
            orders: if is_half(times.local.count + times.zoned.count + numbers.serials.count) {
                orders
            } else {
                Seen::default()
            },
            unit: commonest.clone().filter(|_| is_half(numbers.count)),
            boolean_pairs: if survey.booleans.count == survey.filled { survey.booleans.pairs } else { 0 },
            ..Conventions::default()
        };
        Self {
            field,
            survey,
            mark: Choice::new(mark, &numbers.marks, marks, learnt.marks, context.other_marks),
            order: Choice::new(order, &times.orders, orders, learnt.orders, context.other_orders),
            unit: learnt.unit.clone().or(commonest),
            shown,
            context,
        }
    }

    /// The mark and order that the values were settled on, without a setting.
    pub(super) fn used(&self) -> Conventions {
        let unless = |is_set: bool, choice: &Choice<'_>| if is_set { Seen::default() } else { choice.seen() };
        Conventions {
            marks: unless(self.context.mark.is_some(), &self.mark),
            orders: unless(self.context.order.is_some(), &self.order),
            ..Conventions::default()
        }
    }

    fn cell(&self, example: &Example) -> String {
        format!("{} in cell {}", quoted(&example.text), cell_address(self.field.position, example.line))
    }

    fn undecided(&self, choice: &Choice<'_>, what: &str, setting: &str) -> Option<String> {
        match choice {
            Choice::Settled(_) => None,
            Choice::Open(example) => Some(format!("{} does not show {what}; set {setting}", self.cell(example))),
            Choice::Mixed(a, b) => {
                Some(format!("{} and {} disagree on {what}; set {setting}", self.cell(a), self.cell(b)))
            }
        }
    }

    /// Why its cells cannot be read as `ty` without a guess.
    pub(super) fn doubt(&self, ty: Type) -> Option<String> {
        if ty.is_number() {
            let setting = r#"`decimal_mark` to "." or ",", or the column's `type` to "text""#;
            return self.undecided(&self.mark, "which mark is the decimal one", setting);
        }
        let setting = r#"`date_order` to "dmy" or "mdy", or the column's `format`"#;
        let order = || self.undecided(&self.order, "the order of day and month", setting);
        ty.has_date().then(|| self.year_first().or_else(order).or_else(|| self.century())).flatten()
    }

    fn century(&self) -> Option<String> {
        let (year, example) = self.survey.times.latest_short_year.as_ref()?;
        (!self.context.has_years_from && *year > i64::from(self.context.this_year) + 10).then(|| {
            format!("{} would be in {year}; set `years_from` to the earliest year that it can hold", self.cell(example))
        })
    }

    /// `25-03-04` to `25-03-28` are more likely days of one month than the same day of 25 years.
    fn year_first(&self) -> Option<String> {
        let times = &self.survey.times;
        let [year_last, year_first] = times.spans.map(|span| span.width());
        let (count, example) = (times.year_first.0, times.year_first.1.as_ref()?);
        let is_likelier =
            count == times.local.count + times.zoned.count && year_last > 360 && year_last > 4 * year_first;
        (is_likelier && self.context.order.is_none()).then(|| {
            format!("{} may start with its year; set the column's `format`, or `date_order`", self.cell(example))
        })
    }

    /// The shape of a key's dates. As a key is text, one day in two shapes would be two keys.
    pub(super) fn key_dates(&self) -> Option<String> {
        let times = &self.survey.times;
        let shape = |example: &Example| {
            let runs: Vec<_> = example
                .text
                .chars()
                .map(|c| {
                    if c.is_alphabetic() {
                        'a'
                    } else if c.is_ascii_digit() {
                        '9'
                    } else {
                        c
                    }
                })
                .collect();
            let run = |run: &[char]| if run == ['9'; 4] { "9999".into() } else { run[0].to_string() };
            runs.chunk_by(|a, b| a == b).map(run).collect()
        };
        is_most(times.local.count, self.survey.filled).then(|| times.respelt.as_deref().map_or_else(String::new, shape))
    }

    pub(super) fn key_digits(&self) -> KeyDigits {
        let numbers = &self.survey.numbers;
        let lengths = numbers.lengths.0.filter(|_| numbers.digits_only == self.survey.filled);
        let has_zeros = numbers.count < numbers.digits_only;
        KeyDigits {
            padded: lengths.filter(|(least, most)| has_zeros && least == most).map(|(least, _)| least),
            shortest: lengths.filter(|_| !has_zeros).map(|(least, _)| least),
            is_mixed: has_zeros && lengths.is_some_and(|(least, most)| least < most),
        }
    }

    /// Why its cells could be other spellings of keys that the table has.
    pub(super) fn key_doubt(&self) -> Option<String> {
        let (survey, times) = (self.survey, &self.survey.times);
        if survey.numbers.point_zero > 0 && survey.numbers.point_zero + survey.numbers.digits_only == survey.filled {
            return Some(
                r#"its whole numbers end in ".0"; set its `type` to "integer" to drop that, or to "text""#.into(),
            );
        }
        if self.context.learnt.key_digits.join(self.key_digits()).is_none() {
            return Some(
                r#"its numbers have leading zeros in only some files, so one could be two keys; set its `type` to "integer" to drop the zeros, or to "text""#.into(),
            );
        }
        let shape = self.key_dates()?;
        let is_mixed = times.has_plain && times.respelt.is_some();
        (is_mixed || self.context.learnt.key_dates.as_ref().is_some_and(|learnt| *learnt != shape)).then(|| {
            r#"its dates are not all spelt as the first were, so one day could be two keys; set its `type` to "date""#.into()
        })
    }
}
