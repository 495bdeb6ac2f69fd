//! What the values of one column show about its type and spelling.

use chrono::{DateTime, Datelike};
use serde::{Deserialize, Serialize};

use super::shapes::Shapes;
use super::typing::is_listed;
use crate::names::trim;
use crate::value::{Cells, Certainty, Exact, Inferred, is_placeholder, is_word, number, parse_boolean, temporal};
use crate::{DAY, DateOrder, DecimalMark, Pattern, Type, Value};

/// A cell to show in a message.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Example {
    pub line: u64,
    pub text: String,
}

impl Example {
    /// In a box, since most columns have none and a run can hold the surveys of many files.
    fn of(line: u64, text: &str) -> Box<Self> {
        Box::new(Self { line, text: text.into() })
    }
}

/// Which of two conventions the values follow.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Evidence {
    /// For each convention, how many values fit only it, and the first.
    pub only: [(u64, Option<Box<Example>>); 2],
    /// A value that fits both, with different meanings.
    pub either: Option<Box<Example>>,
}

impl Evidence {
    #[inline]
    fn add<T: PartialEq>(&mut self, readings: &[Option<T>; 2], line: u64, text: &str) {
        let slot = match readings {
            [Some(_), None] | [None, Some(_)] => {
                let (count, first) = &mut self.only[usize::from(readings[0].is_none())];
                *count += 1;
                first
            }
            [a, b] if a != b => &mut self.either,
            _ => return,
        };
        slot.get_or_insert_with(|| Example::of(line, text));
    }
}

/// Some values, and the narrowest type that holds them.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    pub count: u64,
    pub inferred: Inferred,
}

impl Tally {
    #[inline]
    pub(super) fn add(&mut self, count: u64, inferred: Inferred) {
        self.count += count;
        if !self.inferred.holds(inferred) {
            self.inferred = self.inferred.join(inferred);
        }
    }
}

/// The values that are numbers.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Numbers {
    /// Those that fit a decimal point, and those that fit a decimal comma.
    pub by_mark: [Tally; 2],
    /// How many fit either, not counting codes such as `007`.
    pub count: u64,
    /// How many of those are not plain whole numbers.
    pub formatted: u64,
    /// How many are nothing but digits, codes included.
    pub digits_only: u64,
    pub marks: Evidence,
    /// Which marks are shown by an amount beyond doubt.
    pub unmistakable: [bool; 2],
    /// Whether one is like `5.255`.
    pub has_bare_point: bool,
    /// The first few currency and percent signs, with their counts.
    pub units: Vec<(String, u64)>,
    /// How many with no unit are too large to be a share.
    pub above_one: u64,
    /// How many are like `7.70012E+11`, and whether others are in scientific notation too.
    pub abbreviated: u64,
    pub has_scientific: bool,
    /// How many end in `.0`.
    pub point_zero: u64,
    /// Those that could be Excel's numbers for dates.
    pub serials: Tally,
    /// The lengths of those that are nothing but digits.
    pub lengths: Span,
}

impl Numbers {
    #[inline]
    fn add_exact(&mut self, number: Exact, inferred: Inferred) {
        self.by_mark.iter_mut().for_each(|tally| tally.add(1, inferred));
        self.add_serial(number);
    }

    fn add_serial(&mut self, number: Exact) {
        if let Some(time) = temporal::of_exact_serial(number) {
            self.serials.add(1, Inferred::of_cell(time));
        }
    }

    /// `given` is the type that the source gives the column.
    #[inline]
    fn add_cell(&mut self, value: Value<'_>, given: Option<Type>) {
        // The digits of each float or decimal would say nothing that its column's type does not.
        let (number, inferred) = match (given, value) {
            (Some(ty @ Type::Float), Value::Float(_)) | (Some(ty @ Type::Decimal(..)), Value::Decimal(..)) => {
                (None, Inferred::of_type(ty))
            }
            _ => Exact::of(value).map_or((None, Inferred::of_type(Type::Float)), |number| {
                (Some(number), Inferred::of_number(number, !matches!(value, Value::Float(_)) && !number.fits_float()))
            }),
        };
        self.count += 1;
        self.formatted += u64::from(inferred.is_strict());
        self.digits_only += u64::from(!inferred.is_strict());
        if !inferred.is_strict() {
            self.lengths.add(inferred.whole_digits.into());
        }
        self.by_mark.iter_mut().for_each(|tally| tally.add(1, inferred));
        number.into_iter().for_each(|number| self.add_serial(number));
    }

    /// Returns whether the text is a number.
    fn add_text(&mut self, text: &str, line: u64) -> bool {
        let Some(written) = number::Written::parse(text).filter(|written| !written.is_address()) else { return false };
        let point = written.read(DecimalMark::Point);
        let mut readings = [point, if written.is_plain { point } else { written.read(DecimalMark::Comma) }];
        let Some(any) = readings[0].or(readings[1]) else { return false };
        self.count += u64::from(!written.code_like);
        self.above_one += u64::from(written.unit.is_none() && any.is_above_one());
        if written.is_plain {
            self.digits_only += 1;
            self.lengths.add(text.len() as i64);
            self.add_exact(any, Inferred::of_number(any, !any.fits_float()));
            return true;
        }
        if readings[0].is_some() && readings[0] != readings[1] && written.implies_point() {
            readings[1] = None;
        }
        let is_abbreviated = written.is_scientific && number::is_abbreviated(text);
        let formatted = !written.code_like && !is_abbreviated;
        self.formatted += u64::from(formatted);
        self.abbreviated += u64::from(is_abbreviated);
        self.has_scientific |= written.is_scientific && formatted;
        self.point_zero += u64::from(text.ends_with(".0"));
        self.marks.add(&readings, line, text);
        if readings[0].is_some() != readings[1].is_some() {
            let shown = &mut self.unmistakable[usize::from(readings[0].is_none())];
            *shown = *shown || written.is_unmistakable();
        } else if readings[0] != readings[1] {
            self.has_bare_point |= text.contains('.');
        }
        for ((tally, mark), number) in
            self.by_mark.iter_mut().zip([DecimalMark::Point, DecimalMark::Comma]).zip(readings)
        {
            if let Some(number) = number {
                let inferred = Inferred::of_number(number, !number.fits_float()).with_places(written.places(mark));
                tally.add(1, Inferred { formatted: formatted && inferred.ty.is_number(), ..inferred });
            }
        }
        match written.unit {
            Some(unit) => self.add_unit(unit, 1),
            None if text.bytes().take(5).all(|byte| byte.is_ascii_digit()) => self.add_serial(any),
            None => {}
        }
        true
    }

    pub(super) fn add_unit(&mut self, unit: &str, more: u64) {
        match self.units.iter_mut().find(|(known, _)| known == unit) {
            Some((_, count)) => *count += more,
            None => self.units.push((unit.into(), more)),
        }
    }
}

/// The least and the greatest of some numbers.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Span(pub Option<(i64, i64)>);

impl Span {
    pub(super) fn add(&mut self, number: i64) {
        self.0 = Some(self.0.map_or((number, number), |(least, most)| (least.min(number), most.max(number))));
    }

    pub(super) fn join(&mut self, other: Self) {
        other.0.into_iter().flat_map(<[i64; 2]>::from).for_each(|end| self.add(end));
    }

    pub(super) fn width(self) -> i64 {
        self.0.map_or(0, |(least, most)| most - least)
    }
}

/// The values that are dates or times.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Times {
    pub local: Tally,
    pub zoned: Tally,
    pub clock: Tally,
    pub orders: Evidence,
    pub finer: bool,
    /// The latest year that was written with two digits.
    pub latest_short_year: Option<(i64, Box<Example>)>,
    /// How many could also start with their year, as `25-03-04`, and the first.
    pub year_first: (u64, Option<Box<Example>>),
    /// The days that those span, if they end with their year and if they start with it.
    pub spans: [Span; 2],
    /// The first that is text in another spelling than a date cell has, and whether any has that one.
    pub respelt: Option<Box<Example>>,
    pub has_plain: bool,
}

fn day_of(time: Value<'_>) -> Option<i64> {
    match time {
        Value::Date(days) => Some(days.into()),
        Value::Timestamp(micros) | Value::TimestampUtc(micros) => Some(micros.div_euclid(DAY)),
        _ => None,
    }
}

impl Times {
    #[inline]
    fn add_cell(&mut self, time: Value<'_>) {
        let tally = match time {
            Value::Date(_) | Value::Timestamp(_) => &mut self.local,
            Value::TimestampUtc(_) => &mut self.zoned,
            _ => &mut self.clock,
        };
        tally.add(1, Inferred::of_cell(time));
    }

    pub(super) fn add_short_year(&mut self, year: i64, line: u64, text: &str) {
        if self.latest_short_year.as_ref().is_none_or(|(latest, _)| year > *latest) {
            self.latest_short_year = Some((year, Example::of(line, text)));
        }
    }

    fn add_formatted(&mut self, text: &str, line: u64, patterns: &[Pattern], years_from: i32) {
        let read = patterns.iter().find_map(|pattern| Some((pattern, pattern.read_from(text, years_from)?)));
        let Some((pattern, time)) = read else { return };
        self.add_cell(time);
        let midnight = day_of(time).filter(|_| pattern.has_short_year()).map(|day| day * DAY);
        if let Some(date) = midnight.and_then(DateTime::from_timestamp_micros) {
            self.add_short_year(date.year().into(), line, text);
        }
    }

    /// Returns whether the text is a date or time.
    fn add_text(&mut self, text: &str, line: u64, years_from: i32) -> bool {
        let Some(written) = temporal::Written::parse(text, years_from) else { return false };
        let readings = [DateOrder::DayFirst, DateOrder::MonthFirst].map(|order| written.read(Some(order)));
        let Some(time) = readings[0].or(readings[1]) else { return false };
        self.add_cell(time);
        self.orders.add(&readings, line, text);
        self.finer |= written.finer;
        if let Some(year) = written.short_year {
            self.add_short_year(year, line, text);
        }
        if let Some((year_last, year_first)) = day_of(time).zip(written.year_first) {
            self.year_first.0 += 1;
            self.year_first.1.get_or_insert_with(|| Example::of(line, text));
            self.spans[0].add(year_last);
            self.spans[1].add(year_first.into());
        }
        match text.as_bytes() {
            [_, _, _, _, b'-', _, _, b'-', _, _] | [_, _, _, _, b'-', _, _, b'-', _, _, b'T', ..] => {
                self.has_plain = true
            }
            _ => _ = self.respelt.get_or_insert_with(|| Example::of(line, text)),
        }
        true
    }
}

/// The values that are true or false.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Booleans {
    pub count: u64,
    /// Whether there is a false, and whether there is a true. A word that means little else stands for both.
    pub truths: [bool; 2],
    /// A bit for each pair of words that could be codes.
    pub pairs: u16,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct ColumnProfile {
    /// Cells that are neither blank, nor errors, nor placeholders.
    pub filled: u64,
    pub placeholders: u64,
    pub has_errors: bool,
    pub numbers: Numbers,
    pub times: Times,
    pub booleans: Booleans,
    pub binaries: u64,
}

impl ColumnProfile {
    /// Counts so many more cells like the one that `one` has. All else that they show, it has from the first of them.
    fn add_counts(&mut self, one: &Self, more: u64) {
        let (numbers, times) = (&mut self.numbers, &mut self.times);
        let [by_point, by_comma] = &mut numbers.by_mark;
        let [(only_point, _), (only_comma, _)] = &mut numbers.marks.only;
        let counts = [
            (&mut self.filled, one.filled),
            (&mut self.booleans.count, one.booleans.count),
            (&mut by_point.count, one.numbers.by_mark[0].count),
            (&mut by_comma.count, one.numbers.by_mark[1].count),
            (only_point, one.numbers.marks.only[0].0),
            (only_comma, one.numbers.marks.only[1].0),
            (&mut numbers.count, one.numbers.count),
            (&mut numbers.formatted, one.numbers.formatted),
            (&mut numbers.digits_only, one.numbers.digits_only),
            (&mut numbers.above_one, one.numbers.above_one),
            (&mut numbers.point_zero, one.numbers.point_zero),
            (&mut numbers.serials.count, one.numbers.serials.count),
            (&mut times.local.count, one.times.local.count),
            (&mut times.zoned.count, one.times.zoned.count),
        ];
        counts.into_iter().for_each(|(count, each)| *count += each * more);
    }

    #[inline]
    fn add_cell(&mut self, value: Value<'_>, given: Option<Type>) {
        match value {
            Value::Integer(_) | Value::Float(_) | Value::Decimal(..) => self.numbers.add_cell(value, given),
            Value::Boolean(_) => {
                self.booleans = Booleans { count: self.booleans.count + 1, truths: [true; 2], ..self.booleans }
            }
            Value::Binary(_) => self.binaries += 1,
            time => {
                self.times.add_cell(time);
                self.times.has_plain = true;
            }
        }
    }

    fn add_text(&mut self, text: &str, line: u64, years_from: i32) {
        if self.numbers.add_text(text, line) || self.times.add_text(text, line, years_from) {
            return;
        }
        let booleans = &mut self.booleans;
        match parse_boolean(text) {
            Some(word) if word.certainty == Certainty::Sure => booleans.truths = [true; 2],
            Some(word) if word.certainty == Certainty::Paired => {
                booleans.truths[usize::from(word.truth)] = true;
                booleans.pairs |= word.pair;
            }
            _ => return,
        }
        booleans.count += 1;
    }
}

/// Adds the cells of one column to its profile.
pub(super) struct CellReader<'a> {
    /// The type that the source gives it.
    pub given: Option<Type>,
    pub null_values: &'a [String],
    pub patterns: Vec<Pattern>,
    pub years_from: i32,
}

impl CellReader<'_> {
    pub(super) fn add_all(&self, profile: &mut ColumnProfile, cells: &Cells, lines: &[u64]) {
        let (mut shapes, mut words) = (Shapes::new(self.given), 0);
        for (value, &line) in cells.iter().zip(lines) {
            match value {
                Value::Null => {}
                Value::Text(text) if !self.patterns.is_empty() || is_listed(text, self.null_values) => {
                    self.add(profile, Value::Text(text), line);
                }
                Value::Text(text) if is_word(text) => words += 1,
                _ if shapes.count(value) => {}
                _ => self.add(profile, value, line),
            }
        }
        profile.filled += words;
        for (value, more) in shapes.repeats() {
            let mut one = ColumnProfile::default();
            self.add(&mut one, value, 0);
            profile.add_counts(&one, more);
        }
    }

    #[inline(never)]
    pub(super) fn add(&self, profile: &mut ColumnProfile, value: Value<'_>, line: u64) {
        match value {
            Value::Text(text) | Value::Error(text) if is_listed(text, self.null_values) => {}
            Value::Null => {}
            Value::Error(_) => profile.has_errors = true,
            Value::Text(text) => match trim(text) {
                "" => {}
                text if is_placeholder(text) => profile.placeholders += 1,
                text => {
                    profile.filled += 1;
                    if self.patterns.is_empty() {
                        profile.add_text(text, line, self.years_from);
                    } else {
                        profile.times.add_formatted(text, line, &self.patterns, self.years_from);
                    }
                }
            },
            value => {
                profile.filled += 1;
                profile.add_cell(value, self.given);
            }
        }
    }
}
