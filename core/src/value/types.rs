//! Column types, and the order in which inferred ones widen.

use std::fmt;
use std::str::FromStr;

use polars::prelude::{DataType, TimeUnit, TimeZone};
use serde::{Deserialize, Serialize};

use super::exact::{Exact, MAX_DIGITS};
use super::{DAY, Value};
use crate::{Error, names};

/// The type of a column.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Type {
    /// No type yet, because the column has held no value.
    #[default]
    Empty,
    /// Text of any length.
    Text,
    /// A 64-bit whole number.
    Integer,
    /// A 64-bit floating-point number.
    Float,
    /// An exact number with this many digits in all, and this many after the point.
    Decimal(u8, u8),
    /// True or false.
    Boolean,
    /// A day.
    Date,
    /// A time of day.
    Time,
    /// A date and time with no zone.
    Timestamp,
    /// An instant, kept in UTC.
    TimestampUtc,
    /// A length of time.
    Duration,
    /// A GUID, held in frames as lower-case text.
    Guid,
    /// Bytes.
    Binary,
}

const NAMED: [(&str, Type); 12] = [
    ("text", Type::Text),
    ("integer", Type::Integer),
    ("float", Type::Float),
    ("boolean", Type::Boolean),
    ("date", Type::Date),
    ("time", Type::Time),
    ("timestamp", Type::Timestamp),
    ("timestamp_utc", Type::TimestampUtc),
    ("duration", Type::Duration),
    ("guid", Type::Guid),
    ("binary", Type::Binary),
    ("empty", Type::Empty),
];

impl Type {
    /// The Polars type of such a column.
    pub fn dtype(self) -> DataType {
        match self {
            Type::Empty => DataType::Null,
            Type::Text | Type::Guid => DataType::String,
            Type::Integer => DataType::Int64,
            Type::Float => DataType::Float64,
            Type::Decimal(precision, scale) => DataType::Decimal(precision.into(), scale.into()),
            Type::Boolean => DataType::Boolean,
            Type::Date => DataType::Date,
            Type::Time => DataType::Time,
            Type::Timestamp => DataType::Datetime(TimeUnit::Microseconds, None),
            Type::TimestampUtc => DataType::Datetime(TimeUnit::Microseconds, Some(TimeZone::UTC)),
            Type::Duration => DataType::Duration(TimeUnit::Microseconds),
            Type::Binary => DataType::Binary,
        }
    }

    /// The type that holds a Polars type's values. Lists, structs and objects have none.
    pub fn of(dtype: &DataType) -> Option<Type> {
        Some(match dtype {
            DataType::Null => Type::Empty,
            DataType::String | DataType::Categorical(..) | DataType::Enum(..) => Type::Text,
            DataType::UInt64 => Type::Decimal(20, 0),
            DataType::Int128 => Type::Decimal(MAX_DIGITS, 0),
            DataType::Decimal(precision, scale) => Type::Decimal(*precision as u8, *scale as u8),
            DataType::Boolean => Type::Boolean,
            DataType::Date => Type::Date,
            DataType::Time => Type::Time,
            DataType::Datetime(_, None) => Type::Timestamp,
            DataType::Datetime(_, Some(_)) => Type::TimestampUtc,
            DataType::Duration(_) => Type::Duration,
            DataType::Binary => Type::Binary,
            dtype if dtype.is_integer() => Type::Integer,
            dtype if dtype.is_float() => Type::Float,
            _ => return None,
        })
    }

    pub(crate) fn is_number(self) -> bool {
        matches!(self, Type::Integer | Type::Float | Type::Decimal(..))
    }

    pub(crate) fn has_date(self) -> bool {
        matches!(self, Type::Date | Type::Timestamp | Type::TimestampUtc)
    }

    pub(crate) fn is_temporal(self) -> bool {
        self.has_date() || matches!(self, Type::Time | Type::Duration)
    }

    /// The type in the words of a message to the person who made the file.
    pub(crate) fn in_words(self) -> String {
        match self {
            Type::Empty => "no value".into(),
            Type::Text => "text".into(),
            Type::Integer => "a whole number".into(),
            Type::Float => "a number".into(),
            Type::Decimal(precision, scale) => {
                format!("a number with at most {} digits before the point and {scale} after it", precision - scale)
            }
            Type::Boolean => "true or false".into(),
            Type::Date => "a date".into(),
            Type::Time => "a time of day".into(),
            Type::Timestamp => "a date and time with no zone".into(),
            Type::TimestampUtc => "a date and time with a zone".into(),
            Type::Duration => "a duration".into(),
            Type::Guid => "a GUID".into(),
            Type::Binary => "bytes".into(),
        }
    }

    pub(crate) fn check(self) -> Result<Self, Error> {
        match self {
            Type::Decimal(precision, scale) if precision == 0 || precision > MAX_DIGITS || scale > precision => {
                Err(Error::config(format!("{self} needs a precision from 1 to 38, and a scale no greater than that")))
            }
            _ => Ok(self),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Decimal(precision, scale) => write!(f, "decimal({precision},{scale})"),
            _ => f.write_str(NAMED.iter().find(|(_, ty)| ty == self).map_or("", |(name, _)| name)),
        }
    }
}

impl FromStr for Type {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = names::fold(text);
        let decimal = || {
            let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            Some(Type::Decimal(precision.trim().parse().ok()?, scale.trim().parse().ok()?))
        };
        let found = NAMED.iter().find(|(known, _)| *known == name).map(|(_, ty)| *ty).or_else(decimal);
        let known = NAMED.iter().map(|(name, _)| *name).chain(["decimal(p,s)"]);
        found.ok_or_else(|| Error::config(format!("unknown type {text:?}{}", names::suggestion(text, known))))?.check()
    }
}

impl TryFrom<String> for Type {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl From<Type> for String {
    fn from(ty: Type) -> Self {
        ty.to_string()
    }
}

/// The narrowest type for the values seen so far, with what it takes to widen it further.
///
/// [`Inferred::join`] is commutative and associative, so the order of values and files cannot show in the type.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Inferred {
    #[serde(rename = "type")]
    pub ty: Type,
    /// The most digits before the point.
    pub whole_digits: u8,
    /// Whether some number would lose digits as a float.
    pub beyond_float: bool,
    /// Whether some number was written as an amount, such as `$1,200`, so that whole ones are no codes.
    #[serde(default)]
    pub formatted: bool,
}

impl Inferred {
    /// For any value that `ty` can hold.
    #[inline]
    pub(crate) fn of_type(ty: Type) -> Self {
        let (whole_digits, beyond_float) = match ty {
            Type::Integer => (19, true),
            Type::Decimal(precision, scale) => (precision - scale, precision > 15),
            _ => (0, false),
        };
        Self { ty, whole_digits, beyond_float, formatted: false }
    }

    /// Whether a value that does not fit is rejected. Other columns may hold codes, and widen to text.
    #[inline]
    pub(crate) fn is_strict(self) -> bool {
        self.formatted || self.ty.is_temporal() || matches!(self.ty, Type::Float | Type::Decimal(_, 1..))
    }

    /// The same with room for as many places as were written, so that `10.00` is a decimal.
    #[inline]
    pub(crate) fn with_places(self, places: usize) -> Self {
        // Some exports pad to 18 places, which would leave less room for the digits that matter.
        let padded = Self { ty: Type::Decimal(MAX_DIGITS, places.min(6) as u8), ..self };
        if places > 0 && self.whole_digits <= MAX_DIGITS - 6 && self.ty.is_number() { self.join(padded) } else { self }
    }

    #[inline]
    pub(crate) fn of_number(number: Exact, beyond_float: bool) -> Self {
        let ty = match number.value() {
            Some(Value::Integer(_)) => Type::Integer,
            Some(Value::Decimal(_, scale)) => Type::Decimal(MAX_DIGITS, scale),
            Some(_) => return Self::of_type(Type::Float),
            None => return Self::of_type(Type::Text),
        };
        Self { ty, whole_digits: number.whole_digits() as u8, beyond_float, formatted: false }
    }

    /// For a cell of a file, whose type is only what its value shows.
    #[inline]
    pub(crate) fn of_cell(value: Value<'_>) -> Self {
        Self::of_type(match value {
            Value::Null | Value::Error(_) => Type::Empty,
            Value::Integer(_) | Value::Float(_) | Value::Decimal(..) => match Exact::of(value) {
                Some(number) => {
                    return Self::of_number(number, !matches!(value, Value::Float(_)) && !number.fits_float());
                }
                None => Type::Float,
            },
            Value::Boolean(_) => Type::Boolean,
            Value::Text(_) => Type::Text,
            Value::Binary(_) => Type::Binary,
            Value::Date(_) => Type::Date,
            Value::Timestamp(micros) if micros % DAY == 0 => Type::Date,
            Value::Timestamp(_) => Type::Timestamp,
            Value::TimestampUtc(_) => Type::TimestampUtc,
            Value::Time(_) => Type::Time,
            Value::Duration(_) => Type::Duration,
        })
    }

    /// Whether it is plain that a [`join`](Self::join) would change nothing.
    #[inline]
    pub(crate) fn holds(self, other: Self) -> bool {
        let has_room = match (self.ty, other.ty) {
            (Type::Decimal(MAX_DIGITS, scale), Type::Decimal(_, places)) => {
                places <= scale && self.whole_digits + scale < MAX_DIGITS
            }
            (Type::Decimal(MAX_DIGITS, scale), Type::Integer) => self.whole_digits + scale < MAX_DIGITS,
            (Type::Decimal(..), _) => self == other,
            (Type::Float, Type::Float) => !self.beyond_float,
            (ty, other) => ty == other,
        };
        has_room
            && self.whole_digits >= other.whole_digits
            && self.beyond_float >= other.beyond_float
            && self.formatted >= other.formatted
    }

    pub(crate) fn join(self, other: Self) -> Self {
        // A declared `decimal(38,4)` has as many digits as fit, and so gives way to a `decimal(38,10)`.
        let is_widest = |of: Self| matches!(of.ty, Type::Decimal(_, scale) if of.whole_digits + scale == MAX_DIGITS);
        let whole_digits = match is_widest(self) && is_widest(other) {
            true => self.whole_digits.min(other.whole_digits),
            false => self.whole_digits.max(other.whole_digits),
        };
        let beyond_float = self.beyond_float || other.beyond_float;
        let float = if beyond_float { Type::Text } else { Type::Float };
        let scale = |ty| if let Type::Decimal(_, scale) = ty { scale } else { 0 };
        let ty = match (self.ty, other.ty) {
            (Type::Empty, ty) | (ty, Type::Empty) => ty,
            (Type::Date, Type::Timestamp) | (Type::Timestamp, Type::Date) => Type::Timestamp,
            (Type::Time, Type::Duration) | (Type::Duration, Type::Time) => Type::Duration,
            (Type::Float, ty) | (ty, Type::Float) if ty.is_number() => float,
            (Type::Decimal(..), ty) | (ty, Type::Decimal(..)) if ty.is_number() => {
                let scale = scale(self.ty).max(scale(other.ty));
                match whole_digits + scale {
                    digits if digits > MAX_DIGITS => float,
                    _ if self.ty == other.ty => self.ty,
                    _ => Type::Decimal(MAX_DIGITS, scale),
                }
            }
            (a, b) if a == b => a,
            _ => Type::Text,
        };
        let formatted = self.formatted || other.formatted;
        if ty.is_number() { Self { ty, whole_digits, beyond_float, formatted } } else { Self::of_type(ty) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widening_does_not_depend_on_order() {
        let cells = [
            Value::Null,
            Value::Integer(7),
            Value::Integer(i64::MAX),
            Value::Decimal(15, 1),
            Value::Decimal(1, 30),
            Value::Float(1e300),
            Value::Float(1e12),
            Value::Date(3),
            Value::Timestamp(5),
            Value::TimestampUtc(5),
            Value::Time(1),
            Value::Duration(1),
            Value::Boolean(true),
        ]
        .map(Inferred::of_cell);
        for a in cells {
            for b in cells {
                assert_eq!(a.join(b), b.join(a));
                assert!(!a.holds(b) || a.join(b) == a, "{a:?} {b:?}");
                for c in cells {
                    assert_eq!(a.join(b).join(c), a.join(b.join(c)), "{a:?} {b:?} {c:?}");
                }
            }
        }
    }

    #[test]
    fn a_misspelt_type_names_the_nearest() {
        assert_eq!("Decimal(18, 2)".parse::<Type>().unwrap(), Type::Decimal(18, 2));
        assert_eq!(
            "intger".parse::<Type>().unwrap_err().to_string(),
            r#"unknown type "intger"; the nearest is "integer""#
        );
        assert!("decimal(40,2)".parse::<Type>().is_err());
    }
}
