//! The one plain spelling of each value. Stored digests depend on it, so it is part of the stored format.

use std::fmt::{self, Write};

use chrono::{Datelike, NaiveDate};

use super::exact::Exact;
use super::{DAY, SECOND, Value};

impl Value<'_> {
    /// Appends the plain spelling: numbers with no exponent or trailing zeros, and times in ISO 8601.
    pub fn spell(&self, out: &mut String) {
        match *self {
            Value::Null => {}
            Value::Boolean(truth) => out.push_str(if truth { "true" } else { "false" }),
            Value::Integer(number) => out.push_str(itoa::Buffer::new().format(number)),
            Value::Float(number) => match Exact::of(*self).and_then(Exact::value) {
                Some(exact @ (Value::Integer(_) | Value::Decimal(..))) => exact.spell(out),
                _ => _ = write!(out, "{number}"),
            },
            Value::Decimal(digits, scale) => {
                decimal(digits, scale, out);
                if scale > 0 {
                    out.truncate(out.trim_end_matches('0').trim_end_matches('.').len());
                }
            }
            Value::Text(text) | Value::Error(text) => out.push_str(text),
            Value::Binary(bytes) => bytes.iter().for_each(|byte| _ = write!(out, "{byte:02x}")),
            Value::Date(..0) | Value::Timestamp(..0) | Value::TimestampUtc(..0) if self.is_infinite() => {
                out.push_str(super::convert::INFINITIES[1].0)
            }
            _ if self.is_infinite() => out.push_str(super::convert::INFINITIES[0].0),
            Value::Date(days) => date(days.into(), out),
            Value::Time(micros) | Value::Duration(micros) => clock(micros, out),
            Value::Timestamp(micros) | Value::TimestampUtc(micros) => {
                date(micros.div_euclid(DAY), out);
                out.push('T');
                clock(micros.rem_euclid(DAY), out);
                // Unlike `Z`, this sorts before a fraction, so the text sorts as the times do.
                if matches!(self, Value::TimestampUtc(_)) {
                    out.push_str("+00:00");
                }
            }
        }
    }

    /// As [`Value::spell`], but a decimal keeps all its places.
    pub fn spell_padded(&self, out: &mut String) {
        match *self {
            Value::Decimal(digits, scale) => decimal(digits, scale, out),
            _ => self.spell(out),
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.spell(&mut text);
        f.write_str(&text)
    }
}

fn decimal(digits: i128, scale: u8, out: &mut String) {
    if digits < 0 {
        out.push('-');
    }
    let mut buffer = itoa::Buffer::new();
    let figures = match u64::try_from(digits.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(digits.unsigned_abs()),
    };
    let (whole, fraction) = figures.split_at(figures.len().saturating_sub(scale.into()));
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        out.push('.');
        out.extend(std::iter::repeat_n('0', usize::from(scale) - fraction.len()));
        out.push_str(fraction);
    }
}

fn padded(number: u64, width: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let figures = buffer.format(number);
    out.extend(std::iter::repeat_n('0', width.saturating_sub(figures.len())));
    out.push_str(figures);
}

/// Appends a number under 100 with two digits.
#[inline]
fn pair(number: u64, out: &mut String) {
    out.push(char::from(b'0' + (number / 10 % 10) as u8));
    out.push(char::from(b'0' + (number % 10) as u8));
}

fn date(days: i64, out: &mut String) {
    match i32::try_from(days).ok().and_then(NaiveDate::from_epoch_days) {
        Some(date) if date.year() >= 0 => {
            padded(date.year() as u64, 4, out);
            out.push('-');
            pair(date.month().into(), out);
            out.push('-');
            pair(date.day().into(), out);
        }
        _ => _ = write!(out, "day {days} from 1970"),
    }
}

fn clock(micros: i64, out: &mut String) {
    if micros < 0 {
        out.push('-');
    }
    let (seconds, fraction) = (micros.unsigned_abs() / SECOND as u64, micros.unsigned_abs() % SECOND as u64);
    match seconds / 3600 {
        hours @ ..100 => pair(hours, out),
        hours => padded(hours, 2, out),
    }
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(':');
        pair(part, out);
    }
    if fraction > 0 {
        out.push('.');
        if fraction % 1000 == 0 { padded(fraction / 1000, 3, out) } else { padded(fraction, 6, out) }
    }
}
