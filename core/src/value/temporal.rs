//! The ways people write dates, times and durations.

use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{NaiveDate, NaiveTime, Timelike};

use super::{DAY, DateOrder, SECOND, Value};
use crate::{Error, Result};

/// The days from year 1 to year 9999, counted from 1970.
pub(crate) const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Text in the shape of a date or time, before the order of day and month is known.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Written {
    day_first: Option<Value<'static>>,
    month_first: Option<Value<'static>>,
    /// The year has two digits, so only a format can say what it means. Nothing is read.
    pub short_year: bool,
    /// Digits beyond the microsecond were left out.
    pub finer: bool,
}

impl Written {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        if !(4..=60).contains(&text.len()) {
            return None;
        }
        // Most text is told from a date by its first three letters.
        let start = text.as_bytes().first_chunk::<3>()?.map(|letter| letter | 0x20);
        if start[0].is_ascii_alphabetic() && !MONTHS.iter().chain(&WEEKDAYS).any(|name| name.as_bytes()[..3] == start) {
            return None;
        }
        Scanner::new(text).clock_alone().or_else(|| Scanner::new(text).moment())
    }

    /// Its value under an order of day and month. With no order, both must agree, or only one be possible.
    pub(crate) fn read(&self, order: Option<DateOrder>) -> Option<Value<'static>> {
        match (order, self.day_first, self.month_first) {
            (Some(DateOrder::DayFirst), value, _) | (Some(DateOrder::MonthFirst), _, value) => value,
            (None, Some(a), Some(b)) => (a == b).then_some(a),
            (None, a, b) => a.or(b),
        }
    }
}

struct Scanner<'a> {
    rest: &'a str,
    finer: bool,
}

/// A year, and the month and day under each order.
struct Dates {
    year: (i64, usize),
    day_first: (i64, i64),
    month_first: (i64, i64),
}

impl<'a> Scanner<'a> {
    fn new(rest: &'a str) -> Self {
        Self { rest, finer: false }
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

    fn gap(&mut self) -> &'a str {
        self.take(|c| c.is_whitespace() || matches!(c, '-' | '/' | '.' | ','))
    }

    fn ordinal_suffix(&mut self) {
        let _ = ["st", "nd", "rd", "th"].iter().any(|suffix| self.eat(suffix));
    }

    fn dates(&mut self) -> Option<Dates> {
        let plain = |year, month, day| Some(Dates { year, day_first: (month, day), month_first: (month, day) });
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
        self.ordinal_suffix();
        let gap = self.gap();
        if let Some(month) = self.name(&MONTHS) {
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
                Some(Dates { year: self.number(2..=4)?, day_first: (second, first), month_first: (first, second) })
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
            Written { day_first: Some(value), month_first: Some(value), short_year: false, finer: self.finer };
        self.rest.is_empty().then_some(written)
    }

    fn moment(mut self) -> Option<Written> {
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
        let either = |year| value(year, dates.day_first).or(value(year, dates.month_first));
        match dates.year {
            (year, 2) => either(2000 + year).map(|_| Written { short_year: true, ..Written::default() }),
            (year, 4) => either(year).map(|_| Written {
                day_first: value(year, dates.day_first),
                month_first: value(year, dates.month_first),
                short_year: false,
                finer: self.finer,
            }),
            _ => None,
        }
    }
}

/// A checked `strftime` pattern.
#[derive(Debug, Clone)]
pub struct Pattern {
    text: String,
    items: Vec<Item<'static>>,
}

impl Pattern {
    /// Checks a pattern such as `%d/%m/%Y`.
    pub fn new(text: &str) -> Result<Self> {
        let items = StrftimeItems::new(text).parse_to_owned();
        let items = items.map_err(|_| Error::config(format!("{text:?} is not a valid strftime pattern")))?;
        Ok(Self { text: text.into(), items })
    }

    /// The date, time or timestamp that `text` spells. Parts below the largest one given start at their lowest.
    pub fn read(&self, text: &str) -> Option<Value<'static>> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, self.items.iter()).ok()?;
        if parsed.timestamp().is_some() {
            return Some(parsed.to_datetime_with_timezone(&chrono::Utc).ok()?.into());
        }
        let timed = parsed.hour_mod_12().is_some();
        if timed && parsed.minute().is_none() {
            parsed.set_minute(0).ok()?;
        }
        if parsed.month().is_some() && parsed.day().is_none() {
            parsed.set_day(1).ok()?;
        }
        let dated = parsed.month().is_some() || parsed.year().is_some() || parsed.to_naive_date().is_ok();
        let time = if timed { parsed.to_naive_time().ok()? } else { NaiveTime::MIN };
        let micros = i64::from(time.num_seconds_from_midnight()) * SECOND + i64::from(time.nanosecond() / 1000);
        if !dated {
            return timed.then_some(Value::Time(micros));
        }
        let days = parsed.to_naive_date().ok()?.to_epoch_days();
        let local = i64::from(days) * DAY + micros;
        Some(match parsed.offset() {
            Some(offset) => Value::TimestampUtc(local - i64::from(offset) * SECOND),
            None if timed => Value::Timestamp(local),
            None => Value::Date(days),
        })
    }

    /// Spells a date or time, if it has the parts that the pattern asks for.
    pub(crate) fn write(&self, value: Value<'_>, zone: Option<chrono_tz::Tz>) -> Option<String> {
        let at = chrono::DateTime::from_timestamp_micros;
        let items = self.items.iter();
        let formatted = match value {
            Value::Date(days) => at(i64::from(days) * DAY)?.naive_utc().format_with_items(items),
            Value::Time(micros) => at(micros)?.time().format_with_items(items),
            Value::Timestamp(micros) => at(micros)?.naive_utc().format_with_items(items),
            Value::TimestampUtc(micros) => {
                at(micros)?.with_timezone(&zone.unwrap_or(chrono_tz::UTC)).format_with_items(items)
            }
            _ => return None,
        };
        let mut text = String::new();
        formatted.write_to(&mut text).ok().map(|()| text)
    }

    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, order: Option<DateOrder>) -> Option<String> {
        Some(Written::parse(text)?.read(order)?.to_string())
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
            ("9:30", "09:30:00"),
            ("255:10:10", "255:10:10"),
            ("04/04/2025", "2025-04-04"),
        ];
        for (text, expected) in cases {
            assert_eq!(read(text, None).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn nothing_is_guessed() {
        for text in ["03/04/2025", "3/25/25", "2025-02-30", "0000-01-01", "2025-03-04 24:00", "1.2.3", "March 2025"] {
            assert_eq!(read(text, None), None, "{text}");
        }
        assert_eq!(read("03/04/2025", Some(DateOrder::DayFirst)).unwrap(), "2025-04-03");
        assert_eq!(read("03/04/2025", Some(DateOrder::MonthFirst)).unwrap(), "2025-03-04");
        assert_eq!(read("25/04/2025", Some(DateOrder::MonthFirst)), None);
    }
}
