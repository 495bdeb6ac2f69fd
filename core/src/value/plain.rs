//! Cells as programs write them, which need no search among conventions.
//!
//! Each type has a loop of its own, as one that is told its type for each cell is several times slower.

use std::sync::LazyLock;

use polars_arrow::array::{MutableArray, MutablePrimitiveArray};
use polars_arrow::types::NativeType;

use super::cells::Iter;
use super::column::Growing;
use super::exact::shifted;
use super::months::MONTHS;
use super::number::Bare;
use super::temporal::{WEEKDAYS, parse_iso};
use super::{ColumnBuilder, DAY, Type, Value, boolean, currency, is_guid, parse_boolean};

/// For each letter, a bit for each byte that follows it at the start of a word which stands for a value.
static STARTS: LazyLock<[u32; 32]> = LazyLock::new(|| {
    let mut starts = [0; 32];
    let words = boolean::words().chain(currency::words()).chain(MONTHS).chain(WEEKDAYS).chain(["n/a", "null"]);
    for [first, second] in words.filter_map(|word| word.as_bytes().first_chunk()) {
        starts[usize::from(first & 31)] |= 1 << (second & 31);
    }
    starts
});

/// Whether a glance shows that a text is only text: no number, time, truth value or placeholder.
#[inline]
pub(crate) fn is_word(text: &str) -> bool {
    match text.as_bytes() {
        [first, second, _, ..] if first.is_ascii_alphabetic() && second.is_ascii_graphic() => {
            STARTS[usize::from(first & 31)] & 1 << (second & 31) == 0 || is_guid(text)
        }
        _ => is_guid(text),
    }
}

#[inline(always)]
fn fill<'a, T: NativeType>(
    array: &mut MutablePrimitiveArray<T>,
    cells: &mut Iter<'a>,
    read: impl Fn(Value<'a>) -> Option<T>,
) -> Option<Value<'a>> {
    // A local copy stays in registers.
    let mut rest = cells.clone();
    loop {
        *cells = rest.clone();
        match rest.next()? {
            Value::Null => array.push_null(),
            value => match read(value) {
                Some(native) => array.push_value(native),
                None => return cells.next(),
            },
        }
    }
}

impl ColumnBuilder {
    /// Adds cells for as long as they are of its type or, if it `reads_text`, spell a value of it plainly. Gives the
    /// first that does not.
    pub(crate) fn extend_plainly<'a>(&mut self, cells: &mut Iter<'a>, reads_text: bool) -> Option<Value<'a>> {
        let bare = |value| if let Value::Text(text) = value { Bare::parse(text).filter(|_| reads_text) } else { None };
        match (&mut self.growing, self.ty) {
            (Growing::Int(array), Type::Integer) => fill(array, cells, |value| match value {
                Value::Integer(number) => Some(number),
                _ => bare(value).filter(|bare| bare.places == 0).map(|bare| bare.digits),
            }),
            (Growing::Float(array), _) => fill(array, cells, |value| match value {
                Value::Float(number) => Some(number),
                _ => bare(value)?.exact().float(),
            }),
            (Growing::Wide(array), ty @ Type::Decimal(_, scale)) => fill(array, cells, |value| {
                let digits = match value {
                    Value::Decimal(digits, places) if places == scale => digits,
                    _ => bare(value)
                        .and_then(|bare| shifted(bare.digits.into(), scale.checked_sub(bare.places)?.into()))?,
                };
                Value::Decimal(digits, scale).is_of(ty).then_some(digits)
            }),
            (Growing::Int(array), ty @ (Type::Date | Type::Timestamp | Type::TimestampUtc)) => {
                fill(array, cells, |value| {
                    let time = match value {
                        Value::Text(text) if reads_text => parse_iso(text.as_bytes())?,
                        time => time,
                    };
                    match time {
                        Value::Date(days) if time.is_of(Type::Date) && ty != Type::TimestampUtc => {
                            Some(i64::from(days) * if ty == Type::Date { 1 } else { DAY })
                        }
                        Value::Timestamp(micros) | Value::TimestampUtc(micros) if time.is_of(ty) => Some(micros),
                        _ => None,
                    }
                })
            }
            (Growing::Boolean(array), _) => cells.find(|value| {
                let truth = match *value {
                    Value::Boolean(truth) => Some(truth),
                    Value::Text(text) if reads_text && !text.is_empty() => parse_boolean(text).map(|word| word.truth),
                    _ => None,
                };
                truth.inspect(|truth| array.push_value(*truth)).is_none()
            }),
            _ => cells.next(),
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::value::{Cells, Values, is_placeholder, number, temporal};

    pub(crate) const TEXTS: [&str; 44] = [
        "0",
        "-0",
        "1",
        "7",
        "007",
        "-12",
        "1.0",
        "1.5",
        "0.50",
        "-0.001",
        "1.234",
        "12.345",
        "0.125",
        "40519",
        "40519.5",
        "99999",
        "040519",
        "-40519",
        "4711.389999999999",
        "0.30000000000000004",
        "0.10000000000000001",
        "9007199254740993",
        "123456789012345678",
        "1e3",
        "2025-03-04",
        "2025-03-04T00:00:00",
        "2025-03-04 05:06:07.25",
        "2025-03-04T05:06:07Z",
        "04/03/2025",
        "true",
        "No",
        "y",
        "ja",
        "n/a",
        "NULL",
        "-",
        "kr 5",
        "R$5",
        "May 4, 2025",
        "Tue, 4 Mar 2025",
        "Leeds",
        "person@example.org",
        "0a1b2c3d-0000-4000-8000-00000000000e",
        " 5",
    ];

    #[test]
    fn a_plain_cell_becomes_what_any_cell_would() {
        let typed = [
            Value::Null,
            Value::Integer(1),
            Value::Float(0.5),
            Value::Decimal(1250, 2),
            Value::Date(i32::MAX),
            Value::Timestamp(DAY),
        ];
        let cells: Cells = TEXTS.map(Value::Text).into_iter().chain(typed).collect();
        let numbers = [Type::Integer, Type::Float, Type::Decimal(3, 2), Type::Decimal(38, 17), Type::Boolean];
        for ty in numbers.into_iter().chain([Type::Date, Type::Timestamp, Type::TimestampUtc]) {
            let (mut builder, mut rest) = (ColumnBuilder::new(ty, 0), cells.iter());
            while let Some(other) = builder.extend_plainly(&mut rest, true) {
                _ = builder.push(other);
            }
            let values = Values::new(&builder.finish("")).unwrap();
            let expected: Vec<_> = cells.iter().map(|cell| cell.convert(ty).unwrap_or(Value::Null)).collect();
            assert_eq!(values.iter().collect::<Vec<_>>(), expected, "{ty}");
        }
    }

    #[test]
    fn a_word_is_no_other_value() {
        let words: Vec<_> = TEXTS.into_iter().filter(|text| is_word(text)).collect();
        assert_eq!(words.len(), 2);
        for text in words {
            assert!(number::Written::parse(text).is_none() && temporal::Written::parse(text, 1950).is_none());
            assert!(parse_boolean(text).is_none() && !is_placeholder(text));
        }
    }
}
