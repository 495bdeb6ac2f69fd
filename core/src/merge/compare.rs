//! Hashing, equality and order of rows, on typed arrays.

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hasher};

use foldhash::quality::RandomState;
use polars::prelude::{Column, DataFrame};
use polars_arrow::array::{Array, PrimitiveArray};
use polars_arrow::bitmap::Bitmap;
use rayon::prelude::*;

use super::group::Keyed;
use crate::names::{AS_OF, FILE};
use crate::value::{Data, valid};
use crate::{Result, frames};

/// Some columns of a frame, compared together and by value. Nulls equal each other, and so do NaNs.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rows {
    columns: Vec<Data>,
    len: usize,
}

/// One bit pattern for each float value, which as a number sorts as the floats do.
fn float_rank(number: f64) -> i64 {
    let bits = if number.is_nan() { f64::NAN } else { number + 0.0 }.to_bits() as i64;
    bits ^ (((bits >> 63) as u64) >> 1) as i64
}

impl Data {
    fn validity(&self) -> Option<&Bitmap> {
        match self {
            Data::Null => None,
            Data::Boolean(array) => array.validity(),
            Data::Int(array) => array.validity(),
            Data::Wide(array) => array.validity(),
            Data::Float(array) => array.validity(),
            Data::Text(array) => array.validity(),
            Data::Binary(array) => array.validity(),
        }
    }

    #[inline]
    fn is_null(&self, row: usize) -> bool {
        matches!(self, Data::Null) || self.validity().is_some_and(|valid| !valid.get_bit(row))
    }

    /// Null is the lowest value. The two columns have the same type, unless one is all null.
    fn order(&self, row: usize, other: &Data, other_row: usize) -> Ordering {
        match (self.is_null(row), other.is_null(other_row)) {
            (false, false) => {}
            (null, other_null) => return other_null.cmp(&null),
        }
        match (self, other) {
            (Data::Boolean(a), Data::Boolean(b)) => a.value(row).cmp(&b.value(other_row)),
            (Data::Int(a), Data::Int(b)) => a.value(row).cmp(&b.value(other_row)),
            (Data::Wide(a), Data::Wide(b)) => a.value(row).cmp(&b.value(other_row)),
            (Data::Float(a), Data::Float(b)) => float_rank(a.value(row)).cmp(&float_rank(b.value(other_row))),
            (Data::Text(a), Data::Text(b)) => a.value(row).cmp(b.value(other_row)),
            (Data::Binary(a), Data::Binary(b)) => a.value(row).cmp(b.value(other_row)),
            _ => Ordering::Less,
        }
    }

    #[inline]
    fn same(&self, row: usize, other: &Data, other_row: usize) -> bool {
        match (self, other) {
            (Data::Text(a), Data::Text(b)) => {
                // A short text is all in its view.
                let (view, other) = (a.views()[row], b.views()[other_row]);
                match view.is_inline() && a.is_valid(row) && b.is_valid(other_row) {
                    true => view.as_u128() == other.as_u128(),
                    false => a.get(row) == b.get(other_row),
                }
            }
            (Data::Wide(a), Data::Wide(b)) => valid(a, row) == valid(b, other_row),
            (Data::Int(a), Data::Int(b)) => valid(a, row) == valid(b, other_row),
            _ => self.order(row, other, other_row).is_eq(),
        }
    }

    /// Something made from the first and last bytes of the rows' values.
    fn touch(&self, rows: impl Iterator<Item = usize> + Clone) -> u64 {
        let xor = |touched, byte| touched ^ byte;
        match self {
            Data::Int(array) => rows.map(|row| array.value(row) as u64).fold(0, xor),
            Data::Float(array) => rows.map(|row| array.value(row).to_bits()).fold(0, xor),
            Data::Text(array) => {
                let lengths = rows.clone().map(|row| array.views()[row].length.into()).fold(0, xor);
                let ends = |text: &[u8]| if let [first, .., last] = text { u64::from(first ^ last) } else { 0 };
                rows.map(|row| ends(array.value(row).as_bytes())).fold(lengths, xor)
            }
            _ => 0,
        }
    }

    /// Mixes the values from `start` on into `hashes`. A null leaves its hash as it is.
    fn hash_into(&self, state: &RandomState, start: usize, hashes: &mut [u64]) {
        #[inline]
        fn mix<H: Hasher>(start: usize, hashes: &mut [u64], valid: Option<&Bitmap>, hasher: impl Fn(usize) -> H) {
            for (row, hash) in (start..).zip(hashes) {
                if valid.is_none_or(|valid| valid.get_bit(row)) {
                    *hash = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ hasher(row).finish();
                }
            }
        }
        let bytes = |bytes: &[u8]| {
            let mut hasher = state.build_hasher();
            hasher.write(bytes);
            hasher
        };
        let number = |number: i128| {
            let mut hasher = state.build_hasher();
            hasher.write_i128(number);
            hasher
        };
        let valid = self.validity();
        match self {
            Data::Null => {}
            Data::Boolean(array) => mix(start, hashes, valid, |row| number(array.value(row).into())),
            Data::Int(array) => mix(start, hashes, valid, |row| number(array.value(row).into())),
            Data::Wide(array) => mix(start, hashes, valid, |row| number(array.value(row))),
            Data::Float(array) => mix(start, hashes, valid, |row| number(float_rank(array.value(row)).into())),
            Data::Text(array) => mix(start, hashes, valid, |row| bytes(array.value(row).as_bytes())),
            Data::Binary(array) => mix(start, hashes, valid, |row| bytes(array.value(row))),
        }
    }
}

impl Rows {
    /// The named columns. A frame with no rows need not have them.
    pub(crate) fn of<S: AsRef<str>>(frame: &DataFrame, names: impl IntoIterator<Item = S>) -> Result<Self> {
        if frame.height() == 0 {
            return Ok(Self::default());
        }
        let columns = names.into_iter().map(|name| Data::of(frames::column(frame, name.as_ref())?));
        Ok(Self { columns: columns.collect::<Result<_>>()?, len: frame.height() })
    }

    /// What settles a tie between extracts: the as-of time, then the path. Rows that lack them come first.
    pub(super) fn precedence(frame: &DataFrame) -> Result<Self> {
        let data = |name| frame.column(name).map_or(Ok(Data::Null), Data::of);
        Ok(Self { columns: vec![data(AS_OF)?, data(FILE)?], len: frame.height() })
    }

    pub(crate) fn order(&self, row: usize, other: &Rows, other_row: usize) -> Ordering {
        let mut orders = self.columns.iter().zip(&other.columns).map(|(a, b)| a.order(row, b, other_row));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    #[inline]
    pub(crate) fn equals(&self, row: usize, other: &Rows, other_row: usize) -> bool {
        self.same(row, other, other_row)
    }

    pub(crate) fn all_null(&self, row: usize) -> bool {
        self.columns.iter().all(|column| column.is_null(row))
    }
}

impl Keyed for Rows {
    fn warm(&self, rows: impl Iterator<Item = usize> + Clone) {
        self.columns.iter().for_each(|column| _ = std::hint::black_box(column.touch(rows.clone())));
    }

    fn len(&self) -> usize {
        self.len
    }

    fn hash_into(&self, state: &RandomState, start: usize, hashes: &mut [u64]) {
        hashes.fill(0);
        self.columns.iter().for_each(|column| column.hash_into(state, start, hashes));
    }

    #[inline]
    fn same(&self, row: usize, other: &Rows, other_row: usize) -> bool {
        self.columns.iter().zip(&other.columns).all(|(a, b)| a.same(row, b, other_row))
    }
}

/// Numbers that sort as the column's values do. A null is `i64::MIN`; whole numbers and times stand for themselves.
pub(super) fn ranks(column: &Column) -> Result<PrimitiveArray<i64>> {
    let or_lowest = |rank: Option<i64>| rank.unwrap_or(i64::MIN);
    Ok(PrimitiveArray::from_vec(match Data::of(column)? {
        Data::Int(array) if array.null_count() == 0 => return Ok(array),
        Data::Int(array) => array.iter().map(|number| or_lowest(number.copied())).collect(),
        Data::Float(array) => array.iter().map(|number| or_lowest(number.copied().map(float_rank))).collect(),
        data => {
            let mut sorted: Vec<usize> = (0..column.len()).filter(|row| !data.is_null(*row)).collect();
            sorted.par_sort_unstable_by(|a, b| data.order(*a, &data, *b));
            let mut ranks = vec![i64::MIN; column.len()];
            for (rank, equal) in (0..).zip(sorted.chunk_by(|a, b| data.same(*a, &data, *b))) {
                equal.iter().for_each(|row| ranks[*row] = rank);
            }
            ranks
        }
    }))
}
