//! Between a frame's columns and its rows in Polars' row encoding.

use polars::prelude::{Column, DataFrame};
use polars_arrow::array::{Array, BinaryArray, PrimitiveArray, Utf8ViewArray};
use polars_arrow::datatypes::ArrowDataType;
use polars_arrow::types::NativeType;
use polars_row::{ArrayRef, RowEncodingOptions};
use serde::{Deserialize, Serialize};

use super::damaged;
use crate::names::KEY;
use crate::value::Data;
use crate::{Error, Result, Type, convert_column};

/// How the rows of a frame are packed.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Packing {
    /// Each column's name and type, and the slot that has its values. Those of a column of no type are in none.
    columns: Vec<(String, Type, Option<usize>)>,
    /// The values in each row. The [`KEY`] is first if there is one, and also stands for any column that equals it.
    slots: Vec<Slot>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Slot {
    Boolean,
    Int,
    Wide,
    Float,
    Text,
    Binary,
}

impl Slot {
    fn dtype(self) -> ArrowDataType {
        match self {
            Slot::Boolean => ArrowDataType::Boolean,
            Slot::Int => ArrowDataType::Int64,
            Slot::Wide => ArrowDataType::Int128,
            Slot::Float => ArrowDataType::UInt64,
            Slot::Text => ArrowDataType::Utf8View,
            Slot::Binary => ArrowDataType::BinaryView,
        }
    }
}

/// The encoding would change a negative zero, so floats go through it as their bits.
fn recast<A: NativeType, B: NativeType>(array: &PrimitiveArray<A>, cast: fn(A) -> B) -> PrimitiveArray<B> {
    PrimitiveArray::from_vec(array.values().iter().copied().map(cast).collect())
        .with_validity(array.validity().cloned())
}

fn to_slot(data: Data) -> Option<(Slot, ArrayRef)> {
    Some(match data {
        Data::Null => return None,
        Data::Boolean(array) => (Slot::Boolean, array.boxed()),
        Data::Int(array) => (Slot::Int, array.to(Slot::Int.dtype()).boxed()),
        Data::Wide(array) => (Slot::Wide, array.to(Slot::Wide.dtype()).boxed()),
        Data::Float(array) => (Slot::Float, recast(&array, f64::to_bits).boxed()),
        Data::Text(array) => (Slot::Text, array.boxed()),
        Data::Binary(array) => (Slot::Binary, array.boxed()),
    })
}

fn of_slot(slot: Slot, array: &dyn Array) -> Option<Data> {
    let array = array.as_any();
    Some(match slot {
        Slot::Boolean => Data::Boolean(array.downcast_ref().cloned()?),
        Slot::Int => Data::Int(array.downcast_ref().cloned()?),
        Slot::Wide => Data::Wide(array.downcast_ref().cloned()?),
        Slot::Float => Data::Float(recast(array.downcast_ref()?, f64::from_bits)),
        Slot::Text => Data::Text(array.downcast_ref().cloned()?),
        Slot::Binary => Data::Binary(array.downcast_ref().cloned()?),
    })
}

impl Packing {
    pub(super) fn pack(frame: &DataFrame) -> Result<(Self, BinaryArray<i64>)> {
        let keys = frame.column(KEY).ok().map(Data::of).transpose()?;
        let is_key = |texts: &Utf8ViewArray| match &keys {
            Some(Data::Text(keys)) => keys.views().as_ptr() == texts.views().as_ptr() || keys.iter().eq(texts.iter()),
            _ => false,
        };
        let mut slots: Vec<_> = keys.clone().and_then(to_slot).into_iter().collect();
        let mut columns = Vec::with_capacity(frame.width());
        for column in frame.columns() {
            let ty = Type::of(column.dtype()).unwrap_or_default();
            let slot = match Data::of(&convert_column(&widened(column, ty)?, ty)?)? {
                Data::Text(texts) if is_key(&texts) => Some(0),
                data => to_slot(data).map(|array| {
                    slots.push(array);
                    slots.len() - 1
                }),
            };
            columns.push((column.name().to_string(), ty, slot));
        }
        let (options, contexts) = (vec![RowEncodingOptions::NO_ORDER; slots.len()], vec![None; slots.len()]);
        let (slots, arrays): (Vec<_>, Vec<_>) = slots.into_iter().unzip();
        let rows = polars_row::convert_columns(frame.height(), &arrays, &options, &contexts).into_array();
        Ok((Self { columns, slots }, rows))
    }

    /// The first `count` slots of some rows.
    #[expect(unsafe_code, reason = "the decoder trusts its input")]
    fn decode(&self, mut rows: Vec<&[u8]>, count: usize) -> Vec<ArrayRef> {
        let (options, contexts) = (vec![RowEncodingOptions::NO_ORDER; count], vec![None; count]);
        let dtypes: Vec<_> = self.slots[..count].iter().map(|slot| slot.dtype()).collect();
        // SAFETY: a pooled frame only gives rows that `pack` encoded with these slots and options. They have been in
        // memory since, in a file that has no name, or in a record of the exchange whose checksum has held.
        unsafe { polars_row::decode::decode_rows(&mut rows, &options, &contexts, &dtypes) }
    }

    pub(super) fn unpack(&self, rows: Vec<&[u8]>, wanted: impl Fn(&str) -> bool) -> Result<DataFrame> {
        let (height, columns) = (rows.len(), || self.columns.iter().filter(|(name, ..)| wanted(name)));
        let slots = self.decode(rows, columns().filter_map(|(.., slot)| *slot).max().map_or(0, |last| last + 1));
        let column = |(name, ty, slot): &(String, Type, Option<usize>)| {
            let data =
                slot.map_or(Some(Data::Null), |slot| of_slot(self.slots[slot], &*slots[slot])).ok_or_else(damaged)?;
            Ok(data.into_column(name, *ty, height))
        };
        Ok(DataFrame::new(height, columns().map(column).collect::<Result<_>>()?)?)
    }

    pub(super) fn keys(&self, rows: Vec<&[u8]>) -> Result<Utf8ViewArray> {
        match Data::of(self.unpack(rows, |name| name == KEY)?.column(KEY)?)? {
            Data::Text(keys) => Ok(keys),
            _ => Err(Error::internal("the keys are not text")),
        }
    }
}

/// Row numbers have 32 bits, and need no check for each value.
fn widened(column: &Column, ty: Type) -> Result<Column> {
    Ok(if ty == Type::Integer { column.cast(&ty.dtype())? } else { column.clone() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ColumnBuilder, Value, Values};

    #[test]
    fn every_value_comes_back_as_it_was() {
        let long = "é".repeat(300);
        let values = [
            (Type::Empty, Value::Null),
            (Type::Text, Value::Text(&long)),
            (Type::Text, Value::Text("")),
            (Type::Float, Value::Float(-0.0)),
            (Type::Integer, Value::Integer(i64::MIN)),
            (Type::Decimal(38, 3), Value::Decimal(1 - 10_i128.pow(38), 3)),
            (Type::Boolean, Value::Boolean(false)),
            (Type::Date, Value::Date(-i32::MAX)),
            (Type::Time, Value::Time(1)),
            (Type::Timestamp, Value::Timestamp(-1)),
            (Type::TimestampUtc, Value::TimestampUtc(i64::MAX)),
            (Type::Duration, Value::Duration(-5)),
            (Type::Binary, Value::Binary(&[0, 255])),
        ];
        let column = |(at, (ty, value)): (usize, (Type, Value<'_>))| {
            ColumnBuilder::collect(&at.to_string(), ty, [value, Value::Null])
        };
        let keys = ColumnBuilder::collect(KEY, Type::Text, [Value::Text(&long), Value::Null]);
        let frame = DataFrame::new(2, values.into_iter().enumerate().map(column).chain([keys]).collect()).unwrap();
        let (packing, rows) = Packing::pack(&frame).unwrap();
        assert!(rows.value(0).len() < 2 * long.len(), "the key is stored once");
        let back = packing.unpack(rows.values_iter().collect(), |_| true).unwrap();
        assert_eq!(back.schema(), frame.schema());
        for (values_back, (_, value)) in Values::of_frame(&back).unwrap().iter().zip(values) {
            assert_eq!(
                format!("{:?}", [values_back.get(0), values_back.get(1)]),
                format!("{:?}", [value, Value::Null])
            );
        }
    }
}
