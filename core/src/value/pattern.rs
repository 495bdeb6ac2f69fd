//! Dates and times in a spelling that a setting gives.

use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{NaiveTime, Timelike};
use serde::{Deserialize, Serialize};

use super::temporal::{YEARS_FROM, full_year};
use super::{DAY, SECOND, Value};
use crate::{Error, Result};

/// A checked `strftime` pattern.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    items: Vec<Item<'static>>,
}

impl TryFrom<String> for Pattern {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::new(&text)
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

impl Pattern {
    /// Checks a pattern such as `%d/%m/%Y`.
    pub fn new(text: &str) -> Result<Self> {
        let items = StrftimeItems::new(text).parse_to_owned();
        let items = items.map_err(|_| Error::config(format!("{text:?} is not a valid strftime pattern")))?;
        Ok(Self { text: text.into(), items })
    }

    /// The date, time or timestamp that `text` spells. Parts below the largest one given start at their lowest.
    ///
    /// `%Y` takes four digits, and `%y` is a year from 1950 to 2049.
    pub fn read(&self, text: &str) -> Option<Value<'static>> {
        self.read_from(text, YEARS_FROM)
    }

    /// Whether it reads a year of two digits.
    pub(crate) fn has_short_year(&self) -> bool {
        self.items.iter().any(|item| matches!(item, Item::Numeric(chrono::format::Numeric::YearMod100, _)))
    }

    /// The same, with two-digit years in the hundred from `years_from`.
    pub(crate) fn read_from(&self, text: &str, years_from: i32) -> Option<Value<'static>> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, self.items.iter()).ok()?;
        Self::value(parsed, text, years_from)
    }

    /// Reads a text that has some patterns in turn, with anything between them. It must give only one value.
    pub fn read_apart(patterns: &[Pattern], text: &str) -> Option<Value<'static>> {
        fn readings(patterns: &[Pattern], text: &str, mut parsed: Parsed, found: &mut Vec<Parsed>) {
            let Some((first, others)) = patterns.split_first() else { return };
            let Ok(rest) = chrono::format::parse_and_remainder(&mut parsed, text, first.items.iter()) else { return };
            found.extend((others.is_empty() && rest.is_empty()).then_some(parsed.clone()));
            let is_digit = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
            let splits_number = |at: usize| at > 0 && is_digit(at - 1) && is_digit(at);
            let end = text.len() - rest.len();
            for at in
                (end..=text.len()).filter(|at| text.is_char_boundary(*at) && !splits_number(*at) && !splits_number(end))
            {
                readings(others, &text[at..], parsed.clone(), found);
            }
        }
        let mut found = Vec::new();
        readings(patterns, text, Parsed::new(), &mut found);
        let mut values = found.into_iter().filter_map(|parsed| Self::value(parsed, text, YEARS_FROM));
        values.next().filter(|first| values.all(|other| other == *first))
    }

    fn value(mut parsed: Parsed, text: &str, years_from: i32) -> Option<Value<'static>> {
        match (parsed.year(), parsed.year_div_100(), parsed.year_mod_100()) {
            (Some(year), ..) if year < 1000 && !text.contains(&format!("{year:04}")) => return None,
            (None, None, Some(short)) => parsed.set_year(full_year(short.into(), years_from)).ok()?,
            _ => {}
        }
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
