//! The ways people write dates, times and durations.

use chrono::NaiveDate;

use super::months::{self, MONTHS};
use super::{DAY, DateOrder, Exact, SECOND, Value, is_guid};

/// The days from year 1 to year 9999, counted from 1970.
pub(crate) const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

/// The first of the hundred years that two digits stand for, unless a setting says otherwise.
pub(crate) const YEARS_FROM: i32 = 1950;

/// Excel's numbers for the days from 1950 to 2099.
const SERIALS: std::ops::Range<f64> = 18_264.0..73_051.0;

pub(super) const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

pub(super) fn full_year(short: i64, years_from: i32) -> i64 {
    i64::from(years_from) + (short - i64::from(years_from)).rem_euclid(100)
}

/// The date or time for which Excel shows this number once its cell has lost its format.
pub(crate) fn of_serial(number: f64) -> Option<Value<'static>> {
    // Text keeps five places of a day, which is about a second.
    let seconds = SERIALS.contains(&number).then(|| ((number - 25_569.0) * 86_400.0).round() as i64)?;
    Some(Value::Timestamp(seconds * SECOND))
}

#[inline]
pub(crate) fn of_exact_serial(number: Exact) -> Option<Value<'static>> {
    (number.whole_digits() == 5).then(|| of_serial(number.approximate()))?
}

/// Text in the shape of a date or time, before the order of day and month is known.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Written {
    day_first: Option<Value<'static>>,
    month_first: Option<Value<'static>>,
    /// The year, if it was written with two digits.
    pub short_year: Option<i64>,
    /// The day that `25-03-04` is if it starts with its year.
    pub year_first: Option<i32>,
    /// Whether it has a two-digit year or is not in English. Only a file's cells are read so.
    pub is_informal: bool,
    /// Digits beyond the microsecond were left out.
    pub finer: bool,
}

impl Written {
    #[inline]
    pub(crate) fn parse(text: &str, years_from: i32) -> Option<Self> {
        match parse_iso(text.as_bytes()) {
            Some(time) => Some(Self { day_first: Some(time), month_first: Some(time), ..Self::default() }),
            None => Self::parse_any(text, years_from),
        }
    }

    fn parse_any(text: &str, years_from: i32) -> Option<Self> {
        if !(4..=60).contains(&text.len()) || is_guid(text) {
            return None;
        }
        // Most text is told from a date by its first three letters.
        let start = text.as_bytes().first_chunk::<3>()?.map(|letter| letter | 0x20);
        if start[0].is_ascii_alphabetic() && !MONTHS.iter().chain(&WEEKDAYS).any(|name| name.as_bytes()[..3] == start) {
            return None;
        }
        Scanner::new(text).clock_alone().or_else(|| Scanner::new(text).moment(years_from))
    }

    /// Its value under an order of day and month. With no order, both must agree, or only one be possible.
    #[inline]
    pub(crate) fn read(&self, order: Option<DateOrder>) -> Option<Value<'static>> {
        match (order, self.day_first, self.month_first) {
            (Some(DateOrder::DayFirst), value, _) | (Some(DateOrder::MonthFirst), _, value) => value,
            (None, Some(a), Some(b)) => (a == b).then_some(a),
            (None, a, b) => a.or(b),
        }
    }
}

#[inline(always)]
fn digits(bytes: &[u8]) -> Option<u32> {
    bytes.iter().try_fold(0, |number, byte| byte.is_ascii_digit().then(|| number * 10 + u32::from(byte - b'0')))
}

/// Dates and times as programs write them, such as `2025-03-04T05:06:07.250Z`, whose parts have fixed places.
#[inline(always)]
pub(crate) fn parse_iso(text: &[u8]) -> Option<Value<'static>> {
    let (date @ [_, _, _, _, b'-', _, _, b'-', _, _], rest) = text.split_first_chunk()? else { return None };
    let year = digits(&date[..4]).filter(|year| *year > 0)?;
    let days = NaiveDate::from_ymd_opt(year as i32, digits(&date[5..7])?, digits(&date[8..])?)?.to_epoch_days();
    if rest.is_empty() {
        return Some(Value::Date(days));
    }
    let (clock @ [b'T' | b' ', _, _, b':', _, _, b':', _, _], rest) = rest.split_first_chunk()? else { return None };
    let (hours @ ..24, minutes @ ..60, seconds @ ..60) =
        (digits(&clock[1..3])?, digits(&clock[4..6])?, digits(&clock[7..])?)
    else {
        return None;
    };
    let local = rest.strip_suffix(b"Z").or_else(|| rest.strip_suffix(b"+00:00"));
    let fraction = match local.unwrap_or(rest) {
        [] => 0,
        [b'.', places @ ..] if (1..=6).contains(&places.len()) => {
            digits(places)? * [100_000, 10_000, 1000, 100, 10, 1][places.len() - 1]
        }
        _ => return None,
    };
    let seconds = i64::from((hours * 60 + minutes) * 60 + seconds);
    let micros = i64::from(days) * DAY + seconds * SECOND + i64::from(fraction);
    Some(if local.is_some() { Value::TimestampUtc(micros) } else { Value::Timestamp(micros) })
}

struct Scanner<'a> {
    rest: &'a str,
    finer: bool,
    is_foreign: bool,
}

/// A year, and the month and day under each order.
struct Dates {
    year: (i64, usize),
    day_first: (i64, i64),
    month_first: (i64, i64),
    /// The three numbers as they were written, where the month is one of them.
    numbers: Option<[i64; 3]>,
}

impl<'a> Scanner<'a> {
    fn new(rest: &'a str) -> Self {
        Self { rest, finer: false, is_foreign: false }
    }

    fn take(&mut self, accepts: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !accepts(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn eat(&mut self, word: &str) -> bool {
        let found = self.rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        if found {
            self.rest = &self.rest[word.len()..];
        }
        found
    }

    /// A number and its count of digits.
    fn number(&mut self, digits: std::ops::RangeInclusive<usize>) -> Option<(i64, usize)> {
        let taken = self.take(|c| c.is_ascii_digit());
        digits.contains(&taken.len()).then(|| Some((taken.parse().ok()?, taken.len())))?
    }

    /// The one-based position of the next word among `names`, which may be cut to three letters or more.
    fn name(&mut self, names: &[&str]) -> Option<i64> {
        let before = self.rest;
        let word = self.take(|c| c.is_ascii_alphabetic());
        if word.len() < 3 {
            self.rest = before;
            return None;
        }
        let starts = |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        let found = names.iter().position(starts);
        if found.is_none() {
            self.rest = before;
        }
        found.map(|index| index as i64 + 1)
    }

    /// A month's name in another language, as in `4. März 2025` or `4 de marzo de 2025`.
    fn foreign_month(&mut self) -> Option<i64> {
        let before = self.rest;
        self.eat("de ");
        let Some(month) = months::in_any_language(self.take(char::is_alphabetic)) else {
            self.rest = before;
            return None;
        };
        self.eat(" de ");
        self.is_foreign = true;
        Some(month)
    }

    /// The month and day of `2025年3月4日`, after its year.
    fn east_asian(&mut self) -> Option<(i64, i64)> {
        let month = self.number(1..=2)?.0;
        let day = self.eat("月").then(|| self.number(1..=2))??.0;
        self.is_foreign = true;
        self.eat("日").then_some((month, day))
    }

    fn gap(&mut self) -> &'a str {
        self.take(|c| c.is_whitespace() || matches!(c, '-' | '/' | '.' | ','))
    }

    fn ordinal_suffix(&mut self) {
        let _ = ["st", "nd", "rd", "th"].iter().any(|suffix| self.eat(suffix));
    }

    fn dates(&mut self) -> Option<Dates> {
        let plain =
            |year, month, day| Some(Dates { year, day_first: (month, day), month_first: (month, day), numbers: None });
        if self.name(&WEEKDAYS).is_some() {
            self.gap();
        }
        if let Some(month) = self.name(&MONTHS) {
            self.gap();
            let day = self.number(1..=2)?.0;
            self.ordinal_suffix();
            self.gap();
            return plain(self.number(2..=4)?, month, day);
        }
        let first = self.number(1..=4)?;
        if first.1 == 4 && self.eat("年") {
            return self.east_asian().and_then(|(month, day)| plain(first, month, day));
        }
        self.ordinal_suffix();
        let gap = self.gap();
        if let Some(month) = self.name(&MONTHS).or_else(|| self.foreign_month()) {
            self.gap();
            let last = self.number(1..=4)?;
            return if first.1 == 4 { plain(first, month, last.0) } else { plain(last, month, first.0) };
        }
        let second = self.number(1..=2)?.0;
        if !matches!(gap, "-" | "/" | "." | ". ") || self.gap() != gap {
            return None;
        }
        match first {
            (_, 4) => plain(first, second, self.number(1..=2)?.0),
            (first, 1 | 2) => {
                let year = self.number(2..=4)?;
                let numbers = Some([first, second, year.0]);
                Some(Dates { year, day_first: (second, first), month_first: (first, second), numbers })
            }
            _ => None,
        }
    }

    /// Hours, minutes and perhaps seconds, in microseconds. The hours may pass 24.
    fn clock(&mut self) -> Option<i64> {
        let mut hours = self.number(1..=9)?.0;
        let minutes = self.eat(":").then(|| self.number(2..=2))??.0;
        let (mut seconds, mut micros) = (0, 0);
        if self.eat(":") {
            seconds = self.number(2..=2)?.0;
            if self.eat(".") || self.eat(",") {
                let digits = self.take(|c| c.is_ascii_digit());
                let (kept, finer) = digits.split_at(digits.len().min(6));
                micros = kept.parse::<i64>().ok()? * 10_i64.pow(6 - kept.len() as u32);
                self.finer = finer.bytes().any(|digit| digit != b'0');
            }
        }
        self.take(char::is_whitespace);
        let afternoon = self.eat("pm") || self.eat("p.m.");
        if afternoon || self.eat("am") || self.eat("a.m.") {
            hours = (hours <= 12).then_some(hours % 12 + 12 * i64::from(afternoon))?;
        }
        (minutes < 60 && seconds < 60).then_some(((hours * 60 + minutes) * 60 + seconds) * SECOND + micros)
    }

    /// The offset from UTC in microseconds, if one is written.
    fn zone(&mut self) -> Option<Option<i64>> {
        self.take(char::is_whitespace);
        let named = self.eat("z") || self.eat("utc") || self.eat("gmt");
        let sign = if self.eat("+") { 1 } else { -i64::from(self.eat("-")) };
        if sign == 0 {
            return Some(named.then_some(0));
        }
        let (hours, minutes) = match self.number(1..=4)? {
            (both, 4) => (both / 100, both % 100),
            (hours, _) => (hours, if self.eat(":") { self.number(2..=2)?.0 } else { 0 }),
        };
        (hours < 24 && minutes < 60).then_some(Some(sign * (hours * 60 + minutes) * 60 * SECOND))
    }

    fn clock_alone(mut self) -> Option<Written> {
        let negative = self.eat("-");
        let value = match self.clock()? {
            micros if negative => Value::Duration(-micros),
            micros if micros >= DAY => Value::Duration(micros),
            micros => Value::Time(micros),
        };
        let written =
            Written { day_first: Some(value), month_first: Some(value), finer: self.finer, ..Written::default() };
        self.rest.is_empty().then_some(written)
    }

    fn moment(mut self, years_from: i32) -> Option<Written> {
        let dates = self.dates()?;
        let mut time = None;
        if !self.rest.is_empty() {
            if !self.eat("t") && self.take(|c| c.is_whitespace() || c == ',').is_empty() {
                return None;
            }
            time = Some((self.clock().filter(|micros| *micros < DAY)?, self.zone()?));
        }
        if !self.rest.is_empty() {
            return None;
        }
        let value = |year: i64, (month, day): (i64, i64)| {
            let days = NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32)?.to_epoch_days();
            let midnight = i64::from(days) * DAY;
            (year > 0).then_some(match time {
                None => Value::Date(days),
                Some((micros, None)) => Value::Timestamp(midnight + micros),
                Some((micros, Some(offset))) => Value::TimestampUtc(midnight + micros - offset),
            })
        };
        let (year, short_year) = match dates.year {
            (year, 4) => (year, None),
            (year, 2) => (full_year(year, years_from), Some(full_year(year, years_from))),
            _ => return None,
        };
        let year_first = dates.numbers.filter(|_| short_year.is_some()).and_then(|[year, month, day]| {
            NaiveDate::from_ymd_opt(full_year(year, years_from) as i32, month as u32, day as u32)
        });
        let written = Written {
            day_first: value(year, dates.day_first),
            month_first: value(year, dates.month_first),
            short_year,
            year_first: year_first.map(|date| date.to_epoch_days()),
            is_informal: short_year.is_some() || self.is_foreign,
            finer: self.finer,
        };
        written.day_first.or(written.month_first).map(|_| written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, order: Option<DateOrder>) -> Option<String> {
        Some(Written::parse(text, YEARS_FROM)?.read(order)?.to_string())
    }

    #[test]
    fn usual_spellings_need_no_setting() {
        let cases = [
            ("2025-03-04", "2025-03-04"),
            ("2025/3/4 5:06", "2025-03-04T05:06:00"),
            ("25.03.2025 17:06:07,5", "2025-03-25T17:06:07.500"),
            ("3/25/2025 12:06 AM", "2025-03-25T00:06:00"),
            ("4-Mar-2025", "2025-03-04"),
            ("Tuesday, March 4th, 2025 5:06\u{202f}PM", "2025-03-04T17:06:00"),
            ("2025-03-04T05:06:07.1234567+01:00", "2025-03-04T04:06:07.123456+00:00"),
            ("Tue, 04 Mar 2025 05:06:07 GMT", "2025-03-04T05:06:07+00:00"),
            ("0001-01-01", "0001-01-01"),
            ("9999-12-31 23:59:59.999999", "9999-12-31T23:59:59.999999"),
            ("07-May-10", "2010-05-07"),
            ("3/25/65", "1965-03-25"),
            ("4. März 2025", "2025-03-04"),
            ("4 janv. 2025", "2025-01-04"),
            ("4 de marzo de 2025", "2025-03-04"),
            ("2025年3月4日", "2025-03-04"),
            ("9:30", "09:30:00"),
            ("255:10:10", "255:10:10"),
            ("04/04/2025", "2025-04-04"),
        ];
        for (text, expected) in cases {
            assert_eq!(read(text, None).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn the_short_way_reads_as_the_long_way_does() {
        let dates = ["0000-01-01", "0001-01-01", "1969-12-31", "2024-02-29", "2025-02-29", "2025-13-01", "9999-12-31"];
        let clocks =
            ["", "T00:00:00", " 23:59:59", "T24:00:00", "T05:60:00", "T05:06:60", "T05:06:07.5", "T05:06:07.000250"];
        for text in dates
            .iter()
            .flat_map(|date| clocks.map(|clock| ["", "Z", "+00:00"].map(|zone| [*date, clock, zone].concat())))
            .flatten()
        {
            let long = Written::parse_any(&text, YEARS_FROM).and_then(|written| written.read(None));
            assert_eq!(parse_iso(text.as_bytes()), long, "{text}");
        }
    }

    #[test]
    fn nothing_is_guessed() {
        for text in ["03/04/2025", "2025-02-30", "0000-01-01", "2025-03-04 24:00", "1.2.3", "March 2025"] {
            assert_eq!(read(text, None), None, "{text}");
        }
        assert_eq!(read("03/04/2025", Some(DateOrder::DayFirst)).unwrap(), "2025-04-03");
        assert_eq!(read("03/04/2025", Some(DateOrder::MonthFirst)).unwrap(), "2025-03-04");
        assert_eq!(read("25/04/2025", Some(DateOrder::MonthFirst)), None);
    }
}
