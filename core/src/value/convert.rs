//! Conversion between types. It is exact, or it fails.

use serde::{Deserialize, Serialize};

use super::exact::{Exact, POWERS_OF_TEN};
use super::number;
use super::temporal::{self, DAYS, YEARS_FROM};
use super::{DAY, Pattern, Type, Value, parse_boolean};
use crate::names::trim;

/// The mark between a number's whole part and its fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DecimalMark {
    /// `1,234.5`
    #[serde(rename = ".")]
    Point,
    /// `1.234,5`
    #[serde(rename = ",")]
    Comma,
}

impl DecimalMark {
    pub(crate) fn as_char(self) -> char {
        match self {
            DecimalMark::Point => '.',
            DecimalMark::Comma => ',',
        }
    }
}

/// The order of day and month in a date that ends with its year.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOrder {
    /// `31/12/2025`
    #[serde(rename = "dmy")]
    DayFirst,
    /// `12/31/2025`
    #[serde(rename = "mdy")]
    MonthFirst,
}

/// A value does not fit a type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Misfit;

/// How the cells of one column are spelt.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub mark: Option<DecimalMark>,
    pub order: Option<DateOrder>,
    /// If there are any, dates and times have one of these spellings.
    pub patterns: Vec<Pattern>,
    /// The first of the years that two digits stand for. With none, only formal spellings of dates are read.
    pub years_from: Option<i32>,
    /// The currency or percent sign of the column. A number with another does not fit.
    pub unit: Option<String>,
    /// The cells have no types of their own: floats are a workbook's number cells, and a number can be a date.
    pub number_cells: bool,
}

#[inline]
pub(crate) fn is_guid(text: &str) -> bool {
    let Ok(bytes) = <&[u8; 36]>::try_from(text.as_bytes()) else { return false };
    // Counting has no branch for each byte.
    let is_hex = |byte: &u8| (byte.wrapping_sub(b'0') < 10) | ((byte | 0x20).wrapping_sub(b'a') < 6);
    [8, 13, 18, 23].iter().all(|at| bytes[*at] == b'-')
        && bytes.iter().map(|byte| u8::from(is_hex(byte))).sum::<u8>() == 32
}

/// Whether people write this for "no value" in a column of numbers or dates.
#[inline]
pub(crate) fn is_placeholder(text: &str) -> bool {
    text.len() <= 4
        && (matches!(text, "-" | "–" | "—") || ["n/a", "null"].iter().any(|word| text.eq_ignore_ascii_case(word)))
}

impl Reading {
    #[inline]
    pub(crate) fn number(&self, text: &str) -> Option<Exact> {
        let written = number::Written::parse(text)?;
        let number = written.read(self.mark.unwrap_or(DecimalMark::Point))?;
        let fits = match (self.unit.as_deref(), written.unit) {
            (Some(wanted), Some(unit)) => wanted == unit,
            // Among percentages, a bare 15 could be 15% or 1,500%.
            (Some("%"), None) => !number.is_above_one(),
            _ => true,
        };
        fits.then_some(number)
    }

    pub(crate) fn time(&self, text: &str) -> Option<Value<'static>> {
        let years_from = self.years_from.unwrap_or(YEARS_FROM);
        if !self.patterns.is_empty() {
            return self.patterns.iter().find_map(|pattern| pattern.read_from(text, years_from));
        }
        let written = temporal::Written::parse(text, years_from)?;
        written.read(self.order).filter(|_| !written.is_informal || self.years_from.is_some())
    }

    /// `value` as `ty`. For text the value comes back as it is, to be spelt by the column that takes it.
    #[inline(always)]
    pub(crate) fn convert<'a>(&self, value: Value<'a>, ty: Type) -> Result<Value<'a>, Misfit> {
        if value.is_of(ty) { Ok(value) } else { self.change(value, ty).ok_or(Misfit) }
    }

    fn change<'a>(&self, value: Value<'a>, ty: Type) -> Option<Value<'a>> {
        match (value, ty) {
            (Value::Error(_), _) => None,
            (Value::Text(text), _) => self.parse(trim(text), ty),
            (Value::Float(number), Type::Integer | Type::Decimal(..)) => {
                let exact = Exact::of(value).and_then(|exact| fit_number(exact, ty));
                // Excel shows 15 digits; those beyond are the noise of its arithmetic, as in 0.1 + 0.2.
                let shown = || Exact::rounded(number, 15).filter(|_| self.number_cells && number.abs() < 1e15);
                exact.or_else(|| fit_number(shown()?, ty))
            }
            (Value::Integer(_) | Value::Float(_) | Value::Decimal(..), _) => match ty {
                Type::Date | Type::Timestamp | Type::TimestampUtc | Type::Time => {
                    self.parse_time(&value.to_string(), ty)
                }
                _ => Exact::of(value).and_then(|exact| fit_number(exact, ty)),
            },
            (Value::Boolean(truth), Type::Integer) => Some(Value::Integer(truth.into())),
            _ => fit_time(value, ty),
        }
    }

    fn parse<'a>(&self, text: &'a str, ty: Type) -> Option<Value<'a>> {
        match ty {
            _ if text.is_empty() => Some(Value::Null),
            Type::Integer | Type::Float | Type::Decimal(..) => fit_number(self.number(text)?, ty),
            Type::Boolean => parse_boolean(text).map(|word| Value::Boolean(word.truth)),
            Type::Guid => {
                let bare = text.strip_prefix('{').and_then(|text| text.strip_suffix('}')).unwrap_or(text);
                is_guid(bare).then_some(Value::Text(bare))
            }
            _ => self.parse_time(text, ty),
        }
    }

    fn parse_time(&self, text: &str, ty: Type) -> Option<Value<'static>> {
        // 20250304 is a number anywhere else, but a date in a column that must hold one.
        let compact = || {
            let number: u32 = text.parse().ok().filter(|_| text.len() == 8 && self.patterns.is_empty())?;
            chrono::NaiveDate::from_ymd_opt(number as i32 / 10_000, number / 100 % 100, number % 100).map(Value::from)
        };
        let serial = || {
            let is_bare = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.' || byte == b',');
            let is_serial = self.number_cells && is_bare && text.get(..5)?.parse::<u32>().is_ok();
            temporal::of_serial(text.replace(',', ".").parse().ok().filter(|_| is_serial)?)
        };
        let infinite =
            || INFINITIES.iter().find(|(word, _)| *word == text).map(|(_, sign)| Value::Date(sign * i32::MAX));
        let time = self.time(text).or_else(compact).or_else(serial).or_else(infinite)?;
        if time.is_of(ty) { Some(time) } else { fit_time(time, ty) }
    }
}

/// How PostgreSQL spells the times after and before all others, and their signs.
pub(super) const INFINITIES: [(&str, i32); 2] = [("infinity", 1), ("-infinity", -1)];

#[inline]
fn fit_number(number: Exact, ty: Type) -> Option<Value<'static>> {
    match ty {
        Type::Integer => number.scaled(0)?.try_into().ok().map(Value::Integer),
        Type::Float => number.float().map(Value::Float),
        Type::Decimal(precision, scale) => {
            let fits = number.whole_digits() <= i32::from(precision - scale);
            number.scaled(scale).filter(|_| fits).map(|digits| Value::Decimal(digits, scale))
        }
        Type::Boolean => number.scaled(0).filter(|bit| matches!(bit, 0 | 1)).map(|bit| Value::Boolean(bit == 1)),
        _ => None,
    }
}

fn fit_time(value: Value<'_>, ty: Type) -> Option<Value<'static>> {
    let in_range = |micros: i64| DAYS.contains(&micros.div_euclid(DAY)).then_some(micros);
    match (value, ty) {
        _ if value.is_infinite() => {
            let sign = if matches!(value, Value::Date(..0) | Value::Timestamp(..0) | Value::TimestampUtc(..0)) {
                -1
            } else {
                1
            };
            Value::infinity(sign, ty)
        }
        (Value::Date(days), _) => fit_time(Value::Timestamp(i64::from(days).checked_mul(DAY)?), ty),
        (Value::Timestamp(micros), Type::Date) if micros % DAY == 0 => {
            Some(Value::Date((in_range(micros)? / DAY) as i32))
        }
        (Value::Timestamp(micros), Type::Timestamp) => in_range(micros).map(Value::Timestamp),
        (Value::TimestampUtc(micros), Type::TimestampUtc) => in_range(micros).map(Value::TimestampUtc),
        (Value::Time(micros) | Value::Duration(micros), Type::Time) => {
            (0..DAY).contains(&micros).then_some(Value::Time(micros))
        }
        (Value::Time(micros) | Value::Duration(micros), Type::Duration) => Some(Value::Duration(micros)),
        _ => None,
    }
}

impl<'a> Value<'a> {
    /// The same value as `ty`, or `None` if anything would be lost. Text is read with a decimal point.
    ///
    /// Any value fits [`Type::Text`] and comes back as it is; [`Value::spell`] gives its text.
    #[inline]
    pub fn convert(self, ty: Type) -> Option<Value<'a>> {
        static PLAIN: Reading = Reading {
            mark: None,
            order: None,
            patterns: Vec::new(),
            years_from: None,
            unit: None,
            number_cells: false,
        };
        PLAIN.convert(self, ty).ok()
    }

    /// Whether a column of this type takes it as it is.
    #[inline(always)]
    pub(crate) fn is_of(&self, ty: Type) -> bool {
        const MICROS: std::ops::Range<i64> = *DAYS.start() * DAY..(*DAYS.end() + 1) * DAY;
        match (*self, ty) {
            (Value::Error(_), _) => false,
            (Value::Null, _) | (_, Type::Text) => true,
            (Value::Integer(_), Type::Integer) | (Value::Float(_), Type::Float) => true,
            (Value::Boolean(_), Type::Boolean) | (Value::Binary(_), Type::Binary) => true,
            (Value::Decimal(digits, places), Type::Decimal(precision, scale)) => {
                places == scale && digits.unsigned_abs() < POWERS_OF_TEN[usize::from(precision.min(38))] as u128
            }
            (Value::Date(days), Type::Date) => DAYS.contains(&days.into()),
            (Value::Timestamp(micros), Type::Timestamp) | (Value::TimestampUtc(micros), Type::TimestampUtc) => {
                MICROS.contains(&micros)
            }
            _ => false,
        }
    }
}

impl Value<'_> {
    /// A decimal with no zeros at the end of its places, or as an integer if it has none left.
    #[inline]
    pub fn trimmed(self) -> Option<Value<'static>> {
        Exact::of(self)?.value()
    }

    /// The float that is spelt with the same digits as this number, if there is one.
    #[inline]
    pub fn as_spelt_float(self) -> Option<f64> {
        Exact::of(self)?.spelt_float()
    }

    /// Whether it is a date or timestamp after, or before, all others.
    #[inline]
    pub fn is_infinite(&self) -> bool {
        match *self {
            Value::Date(days) => days.unsigned_abs() == i32::MAX as u32,
            Value::Timestamp(micros) | Value::TimestampUtc(micros) => micros.unsigned_abs() == i64::MAX as u64,
            _ => false,
        }
    }
}

impl Value<'static> {
    /// The date or timestamp after all others, or with a negative `sign` before them.
    pub fn infinity(sign: i32, ty: Type) -> Option<Self> {
        let micros = i64::from(sign.signum()) * i64::MAX;
        match ty {
            Type::Date => Some(Value::Date(sign.signum() * i32::MAX)),
            Type::Timestamp => Some(Value::Timestamp(micros)),
            Type::TimestampUtc => Some(Value::TimestampUtc(micros)),
            _ => None,
        }
    }

    /// The exact number that text such as `-12.50` or `1e-3` spells, as the narrowest value that holds it.
    pub fn of_number(text: &str) -> Option<Self> {
        Reading::default().number(text)?.value()
    }

    /// The length of an ISO 8601 duration in days, hours, minutes and seconds, such as `-P1DT10H0.5S`, cut to the
    /// microsecond.
    pub fn of_iso_duration(text: &str) -> Option<Self> {
        let (sign, text) = text.strip_prefix('-').map_or((1, text), |text| (-1, text));
        let text = text.strip_prefix('P').filter(|text| !text.is_empty())?;
        let (days, clock) = text.split_once('T').unwrap_or((text, ""));
        let micros = |part: &str, units: &[(char, i64)]| {
            let (count, unit) = units.iter().find_map(|(letter, unit)| Some((part.strip_suffix(*letter)?, unit)))?;
            let count = count.split_once('.').and_then(|(whole, _)| count.get(..whole.len() + 7)).unwrap_or(count);
            i64::try_from(Reading::default().number(count)?.scaled(6)?).ok()?.checked_mul(*unit)
        };
        let days = days.split_inclusive('D').map(|part| micros(part, &[('D', 86_400)]));
        let mut parts = days.chain(
            clock.split_inclusive(['H', 'M', 'S']).map(|part| micros(part, &[('H', 3600), ('M', 60), ('S', 1)])),
        );
        parts.try_fold(0_i64, |sum, part| sum.checked_add(part?)).map(|micros| Value::Duration(sign * micros))
    }
}
