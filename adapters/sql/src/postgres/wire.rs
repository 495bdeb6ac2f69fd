//! Values in PostgreSQL's binary format, for COPY and for results.

use bytes::{Buf, BufMut};
use landfall_core::{DAY, Type, Value};
use tokio_postgres::types::Type as PgType;
use uuid::Uuid;

use crate::server::widened;

/// PostgreSQL counts from 2000-01-01.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH: i64 = EPOCH_DAYS as i64 * DAY;

pub(super) const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// A value's bytes, without their length.
#[inline(always)]
pub(super) fn encode(value: Value<'_>, ty: Type, out: &mut Vec<u8>) {
    match value {
        Value::Null | Value::Error(_) => {}
        Value::Boolean(truth) => out.put_u8(truth.into()),
        Value::Integer(number) | Value::Time(number) => out.put_i64(number),
        Value::Float(number) => out.put_f64(number),
        Value::Decimal(digits, scale) => encode_numeric(digits, scale, out),
        Value::Text(text) if ty == Type::Guid => out.put_slice(Uuid::try_parse(text).unwrap_or_default().as_bytes()),
        Value::Text(text) => out.put_slice(text.as_bytes()),
        Value::Binary(bytes) => out.put_slice(bytes),
        Value::Date(days) if value.is_infinite() => out.put_i32(if days < 0 { i32::MIN } else { days }),
        Value::Timestamp(micros) | Value::TimestampUtc(micros) if value.is_infinite() => {
            out.put_i64(if micros < 0 { i64::MIN } else { micros })
        }
        Value::Date(days) => out.put_i32(days - EPOCH_DAYS),
        Value::Timestamp(micros) | Value::TimestampUtc(micros) => out.put_i64(micros - EPOCH),
        Value::Duration(micros) => {
            out.put_i64(micros);
            out.put_i64(0);
        }
    }
}

/// A field of a COPY row.
#[inline(always)]
pub(super) fn encode_field(value: Value<'_>, ty: Type, out: &mut Vec<u8>) {
    let at = out.len();
    out.put_i32(-1);
    if value != Value::Null {
        encode(value, ty, out);
        let length = (out.len() - at - 4) as i32;
        out[at..at + 4].copy_from_slice(&length.to_be_bytes());
    }
}

/// A `numeric` is digits in base 10,000, the power of the first, a sign and the number of places to show.
fn encode_numeric(digits: i128, scale: u8, out: &mut Vec<u8>) {
    // A column with a scale pads the zeros again. In one without, they would show when a row was written.
    let (mut rest, scale) = match Value::Decimal(digits, scale).trimmed() {
        Some(Value::Integer(whole)) => (whole.unsigned_abs().into(), 0),
        Some(Value::Decimal(digits, scale)) => (digits.unsigned_abs(), scale),
        _ => (digits.unsigned_abs(), scale),
    };
    let (mut groups, mut count) = ([0_i16; 12], 0);
    // The lowest group is padded, so that the point falls between two groups.
    let mut unit = 10_u32.pow(u32::from((scale + 3) % 4 + 1));
    while rest > 0 {
        let higher = rest / u128::from(unit);
        groups[count] = ((rest - higher * u128::from(unit)) as u32 * (10_000 / unit)) as i16;
        (rest, unit, count) = (higher, 10_000, count + 1);
    }
    out.put_i16(count as i16);
    out.put_i16(count as i16 - 1 - i16::from(scale.div_ceil(4)));
    out.put_u16(if digits < 0 { 0x4000 } else { 0 });
    out.put_u16(scale.into());
    groups[..count].iter().rev().for_each(|group| out.put_i16(*group));
}

fn decode_numeric(mut bytes: &[u8]) -> Option<Value<'static>> {
    let (count, weight) = (i32::from(bytes.try_get_i16().ok()?), i32::from(bytes.try_get_i16().ok()?));
    let sign = match (bytes.try_get_u16().ok()?, bytes.try_get_u16().ok()?) {
        (0, _) => 1,
        (0x4000, _) => -1,
        (0xd000, _) => return Some(Value::Float(f64::INFINITY)),
        (0xf000, _) => return Some(Value::Float(f64::NEG_INFINITY)),
        _ => return Some(Value::Float(f64::NAN)),
    };
    let (mut digits, mut exponent) = (0_i128, 4 * (weight + 1));
    for index in 1..=count {
        let (mut group, mut places) = (i128::from(bytes.try_get_i16().ok()?), 4);
        while index == count && group % 10 == 0 && places > 0 {
            (group, places) = (group / 10, places - 1);
        }
        digits = digits.checked_mul(10_i128.pow(places))?.checked_add(group)?;
        exponent -= places as i32;
    }
    let digits =
        digits.checked_mul(10_i128.checked_pow(exponent.max(0) as u32)?).filter(|digits| *digits < 10_i128.pow(38))?;
    Some(Value::Decimal(sign * digits, u8::try_from(-exponent.min(0)).ok().filter(|scale| *scale <= 38)?))
}

/// Room for the text of a GUID or an interval.
pub(super) type Spelling = [u8; 64];

fn spelt<'a>(room: &'a mut Spelling, text: std::fmt::Arguments<'_>) -> Option<Value<'a>> {
    let mut cursor = std::io::Cursor::new(&mut room[..]);
    std::io::Write::write_fmt(&mut cursor, text).ok()?;
    let length = cursor.position() as usize;
    std::str::from_utf8(&room[..length]).ok().map(Value::Text)
}

/// A value from its bytes.
#[inline(always)]
pub(super) fn decode<'a>(mut bytes: &'a [u8], ty: &PgType, spelling: &'a mut Spelling) -> Value<'a> {
    let moment = |micros: i64, wrap: fn(i64) -> Value<'static>| match micros {
        i64::MIN | i64::MAX => wrap(micros.max(-i64::MAX)),
        _ => wrap(micros.saturating_add(EPOCH)),
    };
    let decoded = match *ty {
        PgType::BOOL => bytes.try_get_u8().ok().map(|byte| Value::Boolean(byte != 0)),
        PgType::INT2 | PgType::INT4 | PgType::INT8 => bytes.try_get_int(bytes.len().min(8)).ok().map(Value::Integer),
        PgType::FLOAT4 => bytes.try_get_f32().ok().map(|number| Value::Float(widened(number))),
        PgType::FLOAT8 => bytes.try_get_f64().ok().map(Value::Float),
        PgType::NUMERIC => Some(decode_numeric(bytes).unwrap_or(Value::Error("a number of more than 38 digits"))),
        PgType::DATE => bytes.try_get_i32().ok().map(|days| match days {
            i32::MIN | i32::MAX => Value::Date(days.max(-i32::MAX)),
            _ => Value::Date(days.saturating_add(EPOCH_DAYS)),
        }),
        PgType::TIME => bytes.try_get_i64().ok().map(Value::Time),
        PgType::TIMESTAMP => bytes.try_get_i64().ok().map(|micros| moment(micros, Value::Timestamp)),
        PgType::TIMESTAMPTZ => bytes.try_get_i64().ok().map(|micros| moment(micros, Value::TimestampUtc)),
        PgType::INTERVAL => match (bytes.try_get_i64(), bytes.try_get_i32(), bytes.try_get_i32()) {
            (Ok(micros), Ok(days), Ok(0)) => {
                i64::from(days).checked_mul(DAY).and_then(|days| days.checked_add(micros)).map(Value::Duration)
            }
            // A month has no fixed length, so it stays text, in the ISO 8601 that PostgreSQL reads.
            (Ok(micros), Ok(days), Ok(months)) => {
                spelt(spelling, format_args!("P{months}M{days}DT{}S", Value::Decimal(micros.into(), 6)))
            }
            _ => None,
        },
        PgType::UUID => Uuid::from_slice(bytes).ok().map(|guid| Value::Text(guid.hyphenated().encode_lower(spelling))),
        PgType::BYTEA => Some(Value::Binary(bytes)),
        _ => std::str::from_utf8(bytes).ok().map(Value::Text),
    };
    decoded.unwrap_or(Value::Error("a value that cannot be decoded"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_of_every_scale_survive_the_wire() {
        for digits in [0, 1, -12_340, 99_990_000, 10_i128.pow(37), 1 - 10_i128.pow(38)] {
            for scale in 0..=38 {
                let mut bytes = Vec::new();
                encode_numeric(digits, scale, &mut bytes);
                // The server drops groups of zeros at the end.
                while bytes.len() > 8 && bytes.ends_with(&[0, 0]) {
                    bytes.truncate(bytes.len() - 2);
                    bytes[1] -= 1;
                }
                assert_eq!(decode_numeric(&bytes).unwrap().to_string(), Value::Decimal(digits, scale).to_string());
            }
        }
    }
}
