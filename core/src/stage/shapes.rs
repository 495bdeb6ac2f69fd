//! Counts the cells of a column that have one shape, such as `12.50` and `47.10`, and so show the same of it.
//!
//! A column has few shapes, and only the first cell of each has to be read with care.

use crate::value::Exact;
use crate::value::number::Bare;
use crate::value::temporal::{of_exact_serial, parse_iso};
use crate::{DAY, Type, Value};

const SLOTS: usize = 256;

pub(super) struct Shapes<'a> {
    given: Option<Type>,
    /// Each shape, its first cell and how many more have it.
    seen: Vec<(u64, Value<'a>, u64)>,
    /// By a hash of a shape, its place in `seen`, from 1.
    slots: [u8; SLOTS],
}

fn pack<const N: usize>(facts: [u8; N]) -> u64 {
    facts.into_iter().fold(0, |shape, fact| shape << 8 | u64::from(fact))
}

#[inline(always)]
fn of_number(number: Exact, [kind, length, places]: [u8; 3]) -> u64 {
    let serial = of_exact_serial(number).map_or(0, |time| 1 + u8::from(is_midnight(time)));
    let (digits, exponent) = number.parts();
    let flags = [digits < 0, number.is_above_one(), number.fits_float()]
        .into_iter()
        .fold(serial, |all, flag| all << 1 | u8::from(flag));
    pack([kind, length, places, number.whole_digits() as u8, exponent.min(0) as u8, flags])
}

#[inline(always)]
fn is_midnight(time: Value<'_>) -> bool {
    matches!(time, Value::Timestamp(micros) if micros % DAY == 0)
}

#[inline(always)]
fn of_time(time: Value<'_>, separator: u8) -> u64 {
    pack([3, u8::from(matches!(time, Value::TimestampUtc(_))), is_midnight(time).into(), separator])
}

impl<'a> Shapes<'a> {
    pub(super) fn new(given: Option<Type>) -> Self {
        Self { given, seen: Vec::new(), slots: [0; SLOTS] }
    }

    #[inline(always)]
    fn shape(&self, value: Value<'_>) -> Option<u64> {
        Some(match value {
            Value::Text(text) => match Bare::parse(text) {
                // Where the point may mark thousands, the number is also another, with its own number of digits.
                Some(Bare { places: 3, .. }) if text.len() > 15 => return None,
                Some(bare) => {
                    of_number(bare.exact(), [1 + 8 * u8::from(text.starts_with('-')), text.len() as u8, bare.places])
                }
                None if text == "true" || text == "false" => 4,
                None => of_time(parse_iso(text.as_bytes())?, text.as_bytes().get(10).copied().unwrap_or(1)),
            },
            Value::Integer(_) => of_number(Exact::of(value)?, [2, 0, 0]),
            Value::Float(_) if self.given == Some(Type::Float) => 5,
            Value::Decimal(..) if matches!(self.given, Some(Type::Decimal(..))) => 6,
            Value::Boolean(_) => 7,
            Value::Date(_) => 8,
            Value::Timestamp(_) | Value::TimestampUtc(_) => of_time(value, 0),
            _ => return None,
        })
    }

    /// Counts a cell if one of its shape has come before, and says whether it did.
    #[inline(always)]
    pub(super) fn count(&mut self, value: Value<'a>) -> bool {
        let Some(shape) = self.shape(value) else { return false };
        let mut slot = (shape.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize;
        while let Some((known, _, more)) = self.seen.get_mut(usize::from(self.slots[slot]).wrapping_sub(1)) {
            if *known == shape {
                *more += 1;
                return true;
            }
            slot = (slot + 1) % SLOTS;
        }
        if self.seen.len() < SLOTS / 2 {
            self.seen.push((shape, value, 0));
            self.slots[slot] = self.seen.len() as u8;
        }
        false
    }

    /// The first cell of each shape that came again, and how often it did.
    pub(super) fn repeats(self) -> impl Iterator<Item = (Value<'a>, u64)> {
        self.seen.into_iter().filter(|(.., more)| *more > 0).map(|(_, value, more)| (value, more))
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::super::profile::{CellReader, ColumnProfile};
    use super::*;
    use crate::value::Cells;
    use crate::value::plain::tests::TEXTS;

    #[test]
    fn counting_shapes_shows_what_reading_each_cell_does() {
        let mut random = rand::rngs::StdRng::seed_from_u64(5);
        for round in 0..600 {
            let (pattern, given) = (TEXTS[round % TEXTS.len()], [None, Some(Type::Float)][round % 2]);
            let mut vary = |c: char| {
                if c.is_ascii_digit() && random.random_bool(0.3) { random.random_range('0'..='9') } else { c }
            };
            let texts: Vec<String> = (0..40).map(|_| pattern.chars().map(&mut vary).collect()).collect();
            let as_typed = |text| {
                [Type::Integer, Type::Timestamp, Type::Float].into_iter().find_map(|ty| Value::Text(text).convert(ty))
            };
            let cells: Cells = texts
                .iter()
                .map(|text| as_typed(text).filter(|_| round % 5 == 0).unwrap_or(Value::Text(text)))
                .collect();
            let reader = CellReader { given, null_values: &[], patterns: Vec::new(), years_from: 1950 };
            let (mut counted, mut read, lines) =
                (ColumnProfile::default(), ColumnProfile::default(), Vec::from_iter(0..40));
            reader.add_all(&mut counted, &cells, &lines);
            cells.iter().zip(lines).for_each(|(cell, line)| reader.add(&mut read, cell, line));
            assert_eq!(format!("{counted:?}"), format!("{read:?}"), "{texts:?}");
        }
    }
}
