//! Types and single values: how they are read from text, converted without loss and put into columns.

mod boolean;
mod cells;
mod column;
mod convert;
mod currency;
mod exact;
mod months;
pub(crate) mod number;
mod pattern;
pub(crate) mod plain;
mod spell;
pub(crate) mod temporal;
mod types;

pub(crate) use boolean::{Certainty, parse_boolean};
pub(crate) use cells::Cells;
pub use column::{ColumnBuilder, Values, convert_column};
pub(crate) use column::{Data, Visitor, constant, valid};
pub use convert::{DateOrder, DecimalMark};
pub(crate) use convert::{Misfit, Reading, is_guid, is_placeholder};
pub(crate) use exact::Exact;
pub use pattern::Pattern;
pub(crate) use plain::is_word;
pub(crate) use types::Inferred;
pub use types::Type;

/// Microseconds in a second, which is the unit of every time.
pub const SECOND: i64 = 1_000_000;
/// Microseconds in a day.
pub const DAY: i64 = 86_400 * SECOND;

/// One cell. Its `Display` is the plain spelling that a text column would hold.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    /// An empty cell.
    Null,
    /// True or false.
    Boolean(bool),
    /// A whole number.
    Integer(i64),
    /// A floating-point number, or a workbook's number cell.
    Float(f64),
    /// The digits of a decimal number, and how many of them follow the point.
    Decimal(i128, u8),
    /// Text, or a GUID.
    Text(&'a str),
    /// Bytes.
    Binary(&'a [u8]),
    /// Days since 1970-01-01.
    Date(i32),
    /// Microseconds since midnight.
    Time(i64),
    /// Microseconds since 1970-01-01 on a clock whose zone is not known.
    Timestamp(i64),
    /// Microseconds since 1970-01-01 UTC.
    TimestampUtc(i64),
    /// A length of time in microseconds.
    Duration(i64),
    /// A cell that holds a fault, such as `#N/A`. It fits no type, so it rejects its row.
    Error(&'a str),
}

impl Value<'_> {
    /// Whether the cell is empty, or holds only spaces.
    #[inline]
    pub fn is_blank(&self) -> bool {
        match self {
            Value::Null => true,
            Value::Text(text) => crate::names::trim(text).is_empty(),
            _ => false,
        }
    }

    /// About the number that a cell shows, with a decimal point and with a decimal comma.
    #[inline]
    pub fn as_figure(&self) -> [Option<f64>; 2] {
        let bare = match self {
            Value::Float(number) => return [Some(*number); 2],
            Value::Text(text) => number::Bare::parse(text).and_then(number::Bare::figures),
            _ => None,
        };
        bare.unwrap_or_else(|| self.as_any_figure())
    }

    fn as_any_figure(&self) -> [Option<f64>; 2] {
        let exact = match self {
            Value::Text(text) => match number::Written::parse(crate::names::trim(text)) {
                Some(written) if written.is_plain => [written.read(DecimalMark::Point); 2],
                Some(written) => [DecimalMark::Point, DecimalMark::Comma].map(|mark| written.read(mark)),
                None => [None; 2],
            },
            _ => [Exact::of(*self); 2],
        };
        exact.map(|number| number.map(Exact::approximate))
    }

    /// Whether a cell is a date or a time, in any spelling.
    pub fn is_temporal(&self) -> bool {
        match self {
            Value::Text(text) => temporal::Written::parse(crate::names::trim(text), temporal::YEARS_FROM).is_some(),
            Value::Date(_) | Value::Time(_) | Value::Timestamp(_) | Value::TimestampUtc(_) | Value::Duration(_) => true,
            _ => false,
        }
    }
}

impl From<chrono::DateTime<chrono::Utc>> for Value<'_> {
    fn from(time: chrono::DateTime<chrono::Utc>) -> Self {
        Value::TimestampUtc(time.timestamp_micros())
    }
}

impl From<chrono::NaiveDateTime> for Value<'_> {
    fn from(time: chrono::NaiveDateTime) -> Self {
        Value::Timestamp(time.and_utc().timestamp_micros())
    }
}

impl From<chrono::NaiveDate> for Value<'_> {
    fn from(date: chrono::NaiveDate) -> Self {
        Value::Date(date.to_epoch_days())
    }
}

impl From<i64> for Value<'_> {
    fn from(number: i64) -> Self {
        Value::Integer(number)
    }
}

impl From<bool> for Value<'_> {
    fn from(truth: bool) -> Self {
        Value::Boolean(truth)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Value::Text(text)
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Value::Null, Into::into)
    }
}
