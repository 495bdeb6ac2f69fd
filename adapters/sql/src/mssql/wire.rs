//! Values as tiberius takes and gives them.

use landfall_core::{DAY, SECOND, Type, Value};
use tiberius::ColumnData;
use tiberius::numeric::Numeric;
use tiberius::time::{Date, DateTime2, DateTimeOffset, Time};
use uuid::Uuid;

use crate::server::widened;

/// The days from 0001-01-01, and from 1900-01-01, to 1970.
const FROM_YEAR_1: i64 = 719_162;
const FROM_1900: i64 = 25_567;

fn time(micros: i64) -> Time {
    Time::new(micros.rem_euclid(DAY) as u64 * 10, 7)
}

fn date(days: i64) -> Date {
    Date::new((days + FROM_YEAR_1) as u32)
}

fn timestamp(micros: i64) -> DateTime2 {
    DateTime2::new(date(micros.div_euclid(DAY)), time(micros))
}

/// A value of a type. A null must have its column's type too.
pub(super) fn encode(value: Value<'_>, ty: Type) -> ColumnData<'_> {
    match (value, ty) {
        (Value::Boolean(truth), _) => ColumnData::Bit(Some(truth)),
        (Value::Integer(number), _) => ColumnData::I64(Some(number)),
        (Value::Float(number), _) => ColumnData::F64(Some(number)),
        (Value::Decimal(digits, scale), _) => ColumnData::Numeric(Some(Numeric::new_with_scale(digits, scale))),
        (Value::Text(text), Type::Guid) => ColumnData::Guid(Uuid::try_parse(text).ok()),
        (Value::Text(text), _) => ColumnData::String(Some(text.into())),
        (Value::Binary(bytes), _) => ColumnData::Binary(Some(bytes.into())),
        (Value::Date(days), _) => ColumnData::Date(Some(date(days.into()))),
        (Value::Time(micros), _) => ColumnData::Time(Some(time(micros))),
        (Value::Timestamp(micros), _) => ColumnData::DateTime2(Some(timestamp(micros))),
        (Value::TimestampUtc(micros), _) => ColumnData::DateTimeOffset(Some(DateTimeOffset::new(timestamp(micros), 0))),
        (Value::Duration(_), _) => ColumnData::String(Some(value.to_string().into())),
        (_, Type::Boolean) => ColumnData::Bit(None),
        (_, Type::Integer) => ColumnData::I64(None),
        (_, Type::Float) => ColumnData::F64(None),
        (_, Type::Decimal(..)) => ColumnData::Numeric(None),
        (_, Type::Guid) => ColumnData::Guid(None),
        (_, Type::Binary) => ColumnData::Binary(None),
        (_, Type::Date) => ColumnData::Date(None),
        (_, Type::Time) => ColumnData::Time(None),
        (_, Type::Timestamp) => ColumnData::DateTime2(None),
        (_, Type::TimestampUtc) => ColumnData::DateTimeOffset(None),
        (_, Type::Empty | Type::Text | Type::Duration) => ColumnData::String(None),
    }
}

/// A value. `spelling` is room for the text of a GUID, and `finer` is set if a time had to be cut.
pub(super) fn decode<'a>(data: &'a ColumnData<'_>, spelling: &'a mut [u8; 36], finer: &mut bool) -> Value<'a> {
    let mut micros = |time: Time| {
        let ticks = time.increments() as i64 * 10_i64.pow(7_u32.saturating_sub(time.scale().into()));
        *finer |= ticks % 10 != 0;
        ticks / 10
    };
    let days = |date: Date| i64::from(date.days()) - FROM_YEAR_1;
    let value = match data {
        ColumnData::U8(number) => number.map(|number| Value::Integer(number.into())),
        ColumnData::I16(number) => number.map(|number| Value::Integer(number.into())),
        ColumnData::I32(number) => number.map(|number| Value::Integer(number.into())),
        ColumnData::I64(number) => number.map(Value::Integer),
        ColumnData::F32(number) => number.map(|number| Value::Float(widened(number))),
        ColumnData::F64(number) => number.map(Value::Float),
        ColumnData::Bit(truth) => truth.map(Value::Boolean),
        ColumnData::String(text) => text.as_deref().map(Value::Text),
        ColumnData::Xml(xml) => xml.as_deref().map(|xml| Value::Text(xml.as_ref())),
        ColumnData::Guid(guid) => guid.map(|guid| Value::Text(guid.hyphenated().encode_lower(spelling))),
        ColumnData::Binary(bytes) => bytes.as_deref().map(Value::Binary),
        ColumnData::Numeric(number) => number.map(|number| Value::Decimal(number.value(), number.scale())),
        // It counts 300ths of a second, which the server shows to the nearest millisecond.
        ColumnData::DateTime(at) => at.map(|at| {
            Value::Timestamp(
                (i64::from(at.days()) - FROM_1900) * DAY + (i64::from(at.seconds_fragments()) * 10 + 1) / 3 * 1000,
            )
        }),
        // Whatever its name says, this field counts minutes.
        ColumnData::SmallDateTime(at) => at.map(|at| {
            Value::Timestamp((i64::from(at.days()) - FROM_1900) * DAY + i64::from(at.seconds_fragments()) * 60 * SECOND)
        }),
        ColumnData::Date(date) => date.map(|date| Value::Date(days(date) as i32)),
        ColumnData::Time(time) => time.map(|time| Value::Time(micros(time))),
        ColumnData::DateTime2(at) => at.map(|at| Value::Timestamp(days(at.date()) * DAY + micros(at.time()))),
        // On the wire its date and time are in UTC already.
        ColumnData::DateTimeOffset(at) => {
            at.map(|at| at.datetime2()).map(|at| Value::TimestampUtc(days(at.date()) * DAY + micros(at.time())))
        }
    };
    value.unwrap_or(Value::Null)
}
