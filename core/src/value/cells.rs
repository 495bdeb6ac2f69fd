//! A packed list of values of any types.

use polars_arrow::array::{Utf8ViewArray, View};
use polars_arrow::bitmap::BitmapBuilder;
use polars_arrow::datatypes::ArrowDataType;
use serde::{Deserialize, Serialize};

use super::{Value, Values, Visitor};

#[derive(Debug, Clone, Copy)]
#[repr(u8)]
enum Tag {
    Null,
    False,
    True,
    Integer,
    Float,
    Decimal,
    Text,
    Binary,
    Date,
    Time,
    Timestamp,
    TimestampUtc,
    Duration,
    Error,
}

const TAGS: [Tag; 14] = {
    use Tag::*;
    [Null, False, True, Integer, Float, Decimal, Text, Binary, Date, Time, Timestamp, TimestampUtc, Duration, Error]
};

/// Values in order, as a column of a spreadsheet holds them. Text is kept apart so that it is checked only once.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Cells {
    packed: Vec<u8>,
    text: String,
}

impl Cells {
    /// No values, and room for a few more than `other` has.
    pub(crate) fn sized_like(other: &Self) -> Self {
        let room = |length: usize| length + length / 32;
        Self {
            packed: Vec::with_capacity(room(other.packed.len())),
            text: String::with_capacity(room(other.text.len())),
        }
    }

    #[inline(always)]
    fn tagged<const N: usize>(&mut self, tag: Tag, payload: [u8; N]) {
        let mut bytes = [tag as u8; 17];
        bytes[1..=N].copy_from_slice(&payload);
        self.packed.extend_from_slice(&bytes[..=N]);
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, value: Value<'_>) {
        match value {
            Value::Null => self.tagged(Tag::Null, []),
            Value::Boolean(truth) => self.tagged(if truth { Tag::True } else { Tag::False }, []),
            Value::Integer(number) => self.tagged(Tag::Integer, number.to_le_bytes()),
            Value::Float(number) => self.tagged(Tag::Float, number.to_le_bytes()),
            Value::Decimal(digits, scale) => {
                self.tagged(Tag::Decimal, digits.to_le_bytes());
                self.packed.push(scale);
            }
            Value::Text(text) | Value::Error(text) => {
                let tag = if matches!(value, Value::Text(_)) { Tag::Text } else { Tag::Error };
                self.tagged(tag, (text.len() as u32).to_le_bytes());
                self.text.push_str(text);
            }
            Value::Binary(bytes) => {
                self.tagged(Tag::Binary, (bytes.len() as u32).to_le_bytes());
                self.packed.extend_from_slice(bytes);
            }
            Value::Date(days) => self.tagged(Tag::Date, days.to_le_bytes()),
            Value::Time(micros) => self.tagged(Tag::Time, micros.to_le_bytes()),
            Value::Timestamp(micros) => self.tagged(Tag::Timestamp, micros.to_le_bytes()),
            Value::TimestampUtc(micros) => self.tagged(Tag::TimestampUtc, micros.to_le_bytes()),
            Value::Duration(micros) => self.tagged(Tag::Duration, micros.to_le_bytes()),
        }
    }

    pub(crate) fn iter(&self) -> Iter<'_> {
        Iter { packed: &self.packed, text: &self.text }
    }

    pub(crate) fn of(values: &Values) -> Self {
        let mut cells = Self { packed: Vec::with_capacity(9 * values.iter().len()), text: String::new() };
        values.for_each(&mut cells);
        cells
    }

    /// Its `count` values as an array, if they are all text or empty.
    #[expect(unsafe_code, reason = "checking each view again would cost as much as making it")]
    pub(crate) fn texts(&self, count: usize) -> Option<Utf8ViewArray> {
        let (mut views, mut validity) = (Vec::with_capacity(count), BitmapBuilder::with_capacity(count));
        let (bytes, mut offset) = (self.text.as_bytes(), 0);
        u32::try_from(bytes.len()).ok()?;
        for value in self.iter() {
            let text = match value {
                Value::Text(text) => Some(text.as_bytes()),
                Value::Null => None,
                _ => return None,
            };
            let length = text.map_or(0, <[u8]>::len);
            views.push(match bytes[offset..].first_chunk() {
                // One load and a mask take the place of a copy of unknown length.
                Some(start) if cfg!(target_endian = "little") && length <= View::MAX_INLINE_SIZE as usize => {
                    View::from((u128::from_le_bytes(*start) & ((1 << (8 * length)) - 1)) << 32 | length as u128)
                }
                _ => View::new_from_bytes(text.unwrap_or_default(), 0, offset as u32),
            });
            validity.push(text.is_some());
            offset += length;
        }
        let (buffers, validity) = (vec![bytes.to_vec().into()].into(), validity.into_opt_validity());
        // SAFETY: each view holds or points at one whole `str` of the one buffer, and is padded with zeros.
        Some(unsafe {
            Utf8ViewArray::new_unchecked(ArrowDataType::Utf8View, views.into(), buffers, validity, Some(offset), offset)
        })
    }

    /// The bytes it holds.
    pub(crate) fn size(&self) -> usize {
        self.packed.len() + self.text.len()
    }

    pub(crate) fn shrink(&mut self) {
        self.packed.shrink_to_fit();
        self.text.shrink_to_fit();
    }

    pub(crate) fn parts(&self) -> [&[u8]; 2] {
        [&self.packed, self.text.as_bytes()]
    }

    /// Appends itself in the form that [`Cells::read`] takes.
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        for part in self.parts() {
            out.extend_from_slice(&(part.len() as u64).to_le_bytes());
            out.extend_from_slice(part);
        }
    }

    /// The values that [`Cells::write`] put at the start of `bytes`, which it moves past.
    pub(crate) fn read<'a>(bytes: &mut &'a [u8]) -> Option<Iter<'a>> {
        let mut part = || {
            let length = u64::from_le_bytes(take(bytes)?);
            bytes.split_off(..usize::try_from(length).ok()?)
        };
        Some(Iter { packed: part()?, text: std::str::from_utf8(part()?).ok()? })
    }
}

impl Visitor<'_> for &mut Cells {
    #[inline(always)]
    fn visit(&mut self, value: Value<'_>) {
        self.push(value);
    }
}

impl<'a> FromIterator<Value<'a>> for Cells {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let mut cells = Self::default();
        values.into_iter().for_each(|value| cells.push(value));
        cells
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Iter<'a> {
    packed: &'a [u8],
    text: &'a str,
}

#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

impl<'a> Iter<'a> {
    pub(crate) fn to_cells(&self) -> Cells {
        Cells { packed: self.packed.into(), text: self.text.into() }
    }

    /// Takes the next `count` values.
    pub(crate) fn take_cells(&mut self, count: usize) -> Cells {
        let Self { packed, text } = *self;
        self.by_ref().take(count).for_each(drop);
        Iter { packed: &packed[..packed.len() - self.packed.len()], text: &text[..text.len() - self.text.len()] }
            .to_cells()
    }

    #[inline(always)]
    fn word(&mut self) -> Option<i64> {
        take(&mut self.packed).map(i64::from_le_bytes)
    }

    #[inline(always)]
    fn length(&mut self) -> Option<usize> {
        take(&mut self.packed).map(|bytes| u32::from_le_bytes(bytes) as usize)
    }

    #[inline(always)]
    fn text(&mut self) -> Option<&'a str> {
        let length = self.length()?;
        let (text, rest) = self.text.split_at_checked(length)?;
        self.text = rest;
        Some(text)
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = Value<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Value<'a>> {
        let [tag] = take(&mut self.packed)?;
        Some(match TAGS.get(usize::from(tag))? {
            Tag::Null => Value::Null,
            Tag::False => Value::Boolean(false),
            Tag::True => Value::Boolean(true),
            Tag::Integer => Value::Integer(self.word()?),
            Tag::Float => Value::Float(f64::from_bits(self.word()? as u64)),
            Tag::Decimal => {
                Value::Decimal(i128::from_le_bytes(take(&mut self.packed)?), take::<1>(&mut self.packed)?[0])
            }
            Tag::Text => Value::Text(self.text()?),
            Tag::Error => Value::Error(self.text()?),
            Tag::Binary => {
                let length = self.length()?;
                Value::Binary(self.packed.split_off(..length)?)
            }
            Tag::Date => Value::Date(i32::from_le_bytes(take(&mut self.packed)?)),
            Tag::Time => Value::Time(self.word()?),
            Tag::Timestamp => Value::Timestamp(self.word()?),
            Tag::TimestampUtc => Value::TimestampUtc(self.word()?),
            Tag::Duration => Value::Duration(self.word()?),
        })
    }
}
