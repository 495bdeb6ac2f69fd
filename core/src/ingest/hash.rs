//! Hashes of cells that stay the same as their column widens: 7, 7.0 and "7" have one. They are part of the stored format.

use xxhash_rust::xxh3::xxh3_64;

use super::prints::mix;
use crate::names::trim;
use crate::stage::digest::{bytes_of, only_meaning};
use crate::value::number::Bare;
use crate::value::temporal::parse_iso;
use crate::value::{Certainty, Exact, Reading, Visitor, is_placeholder, is_word, parse_boolean};
use crate::{DAY, Value, Values};

/// Two hashes of a cell. Those of an empty one are 0.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Hashes {
    /// With text as it is spelt.
    pub spelt: u64,
    /// With text by what it means.
    pub meant: u64,
}

struct Hasher<'a> {
    is_loose: bool,
    hashes: &'a mut Vec<Hashes>,
    spelling: String,
}

/// Puts the hashes of a column's cells in `hashes`. Unless it `is_loose`, a text means only its spelling.
pub(crate) fn of_column(values: &Values, is_loose: bool, hashes: &mut Vec<Hashes>) {
    hashes.clear();
    values.for_each(Hasher { is_loose, hashes, spelling: String::new() });
}

impl Visitor<'_> for Hasher<'_> {
    #[inline(always)]
    fn visit(&mut self, value: Value<'_>) {
        let hashes = match value {
            Value::Text(text) if !is_word(text) || trim(text).len() < text.len() => self.of_text(text),
            _ => {
                let hash = of_value(value);
                Hashes { spelt: hash, meant: hash }
            }
        };
        self.hashes.push(hashes);
    }
}

impl Hasher<'_> {
    #[inline(never)]
    fn of_text(&mut self, text: &str) -> Hashes {
        // A code such as `007` is the commonest text that starts as a number does.
        if Bare::parse(text).is_some() && matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]) && !text.contains('.') {
            return Hashes { spelt: xxh3_64(text.as_bytes()), meant: xxh3_64(text.as_bytes()) };
        }
        let spelt = self.of_spelling(text);
        let meant = match self.is_loose.then(|| meaning(text)) {
            Some(Value::Text(meant)) if meant.len() < text.len() => self.of_spelling(meant),
            Some(Value::Text(_)) | None => spelt,
            Some(meant) => of_value(meant),
        };
        Hashes { spelt, meant }
    }

    /// A value's plain spelling has the hash of the value.
    fn of_spelling(&mut self, text: &str) -> u64 {
        let plain = match text.as_bytes() {
            bytes @ [b'-' | b'0'..=b'9', .., b'0'..=b'9'] | bytes @ [b'0'..=b'9'] => {
                parse_iso(bytes).or_else(|| Value::of_number(text)).or_else(|| Reading::default().time(text))
            }
            b"true" | b"false" => Some(Value::Boolean(text == "true")),
            _ => None,
        };
        let plain = plain.filter(|plain| bytes_of(*plain, &mut self.spelling) == Some(text.as_bytes()));
        of_value(plain.unwrap_or(Value::Text(text)))
    }
}

/// What a text counts as, so that its row stays the same when its column widens to text.
fn meaning(text: &str) -> Value<'_> {
    let trimmed = trim(text);
    let word = || parse_boolean(trimmed).filter(|word| word.certainty == Certainty::Sure).map(|word| word.truth.into());
    match trimmed {
        "" => Value::Null,
        _ if is_placeholder(trimmed) => Value::Null,
        _ => only_meaning(trimmed).or_else(word).unwrap_or(Value::Text(trimmed)),
    }
}

#[inline(always)]
fn of_value(value: Value<'_>) -> u64 {
    let of = |kind: u64, word: u64| mix(word ^ mix(kind));
    let of_number = |number: Exact| {
        let (digits, exponent) = number.parts();
        of(1, (digits as u64).wrapping_add(mix((digits >> 64) as u64 ^ u64::from(exponent as u32) << 32)))
    };
    match value {
        Value::Null => 0,
        Value::Text(text) | Value::Error(text) => xxh3_64(text.as_bytes()),
        Value::Binary(bytes) => xxh3_64(bytes),
        Value::Integer(_) | Value::Decimal(..) | Value::Float(_) => match Exact::of(value) {
            Some(number) => of_number(number),
            None => xxh3_64(value.to_string().as_bytes()),
        },
        Value::Boolean(truth) => of(2, truth.into()),
        Value::Date(days) if value.is_infinite() => of(3, (i64::from(days.signum()) * i64::MAX) as u64),
        Value::Date(days) => of(3, i64::from(days).wrapping_mul(DAY) as u64),
        Value::Timestamp(micros) => of(3, micros as u64),
        Value::TimestampUtc(micros) => of(4, micros as u64),
        Value::Time(micros) | Value::Duration(micros) => of(5, micros as u64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ColumnBuilder, Type};

    #[test]
    fn a_cell_keeps_its_hash_as_its_column_widens() {
        let hash = |value: Value<'_>, ty| {
            let mut hashes = Vec::new();
            of_column(&Values::new(&ColumnBuilder::collect("", ty, [value])).unwrap(), false, &mut hashes);
            hashes[0].spelt
        };
        let cases: [(Value<'_>, &[Type]); 5] = [
            (Value::Integer(-700), &[Type::Integer, Type::Decimal(38, 20), Type::Float, Type::Text]),
            (Value::Float(0.1 + 0.2), &[Type::Float, Type::Decimal(38, 17), Type::Text]),
            (Value::Date(20_000), &[Type::Date, Type::Timestamp, Type::Text]),
            (Value::Time(1_500_000), &[Type::Time, Type::Duration, Type::Text]),
            (Value::Boolean(true), &[Type::Boolean, Type::Text]),
        ];
        let mut all = std::collections::BTreeSet::new();
        for (value, types) in cases {
            all.extend(types.iter().map(|ty| hash(value, *ty)));
        }
        all.extend(["-700.0", "-0700", "TRUE"].map(|text| hash(Value::Text(text), Type::Text)));
        assert_eq!(all.len(), cases.len() + 3);
    }
}
