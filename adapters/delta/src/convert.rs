//! Between Polars' columns and Arrow's arrays, and partition values.

use std::sync::Arc;

use bytes::Bytes;
use deltalake_core::arrow::array::*;
use deltalake_core::arrow::buffer::Buffer;
use deltalake_core::arrow::compute::{cast, concat};
use deltalake_core::arrow::datatypes::*;
use landfall_core::polars::prelude::{ChunkedArray, Column, DataFrame, PolarsNumericType};
use landfall_core::{ColumnBuilder, Error, Result, Type, Value, Values, convert_column};
use rayon::prelude::*;

use crate::field::{Field, Layout};

pub(crate) fn broken(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::storage("a Parquet file cannot be read or written").caused_by(cause)
}

/// A 32-bit float as the 64-bit one with the same digits, so that 0.1 stays 0.1.
fn widened(number: f32) -> f64 {
    number.to_string().parse().unwrap_or(f64::NAN)
}

fn whole(value: Value<'_>) -> Option<i64> {
    match value {
        Value::Integer(number) | Value::Duration(number) | Value::Timestamp(number) | Value::TimestampUtc(number) => {
            Some(number)
        }
        Value::Date(days) => Some(days.into()),
        _ => None,
    }
}

/// Why a column that another engine has defined cannot take a value.
pub(crate) fn misfit(
    field: &Field,
    is_partition: bool,
    length: Option<usize>,
    ty: &DataType,
    value: Value<'_>,
) -> Option<String> {
    let why = match (value, ty) {
        (Value::Null, _) if !field.nullable => "cannot be empty".into(),
        (Value::Text(""), _) if is_partition => "partitions the table, and would turn empty text into no value".into(),
        (Value::Text(text), _) if length.is_some_and(|length| text.chars().count() > length) => {
            format!("takes {} characters", length?)
        }
        (Value::Integer(number), DataType::Int32) if i32::try_from(number).is_err() => "takes 32 bits".into(),
        (Value::Integer(number), DataType::Int16) if i16::try_from(number).is_err() => "takes 16 bits".into(),
        (Value::Integer(number), DataType::Int8) if i8::try_from(number).is_err() => "takes 8 bits".into(),
        (Value::Float(number), DataType::Float32) if number.is_finite() && widened(number as f32) != number => {
            "would round it to 32 bits".to_string()
        }
        _ => return None,
    };
    Some(format!("column {:?} {why}", field.header()))
}

/// Both libraries lay text out as Arrow's views, so its bytes are not copied.
#[expect(unsafe_code, reason = "checking each view again would cost as much as copying its text")]
fn shared_texts(column: &Column) -> Result<StringViewArray> {
    let texts = column.str()?.rechunk();
    let texts = texts.downcast_as_array();
    let views: Vec<u128> = texts.views().iter().map(|view| view.as_u128()).collect();
    let buffers: Vec<_> =
        texts.data_buffers().iter().map(|bytes| Buffer::from(Bytes::from_owner(bytes.clone()))).collect();
    let nulls = column.has_nulls().then(|| texts.iter().map(|text| text.is_some()).collect());
    // SAFETY: these are the views and buffers of a valid array of the same Arrow type.
    Ok(unsafe { StringViewArray::new_unchecked(views.into(), buffers, nulls) })
}

/// A column's numbers, which lie in memory as the array's do.
fn copied<P: PolarsNumericType, T: ArrowPrimitiveType<Native = P::Native>>(
    numbers: &ChunkedArray<P>,
) -> PrimitiveArray<T>
where
    P::Native: ArrowNativeType,
{
    let numbers = numbers.rechunk();
    let array = numbers.downcast_as_array();
    let nulls = numbers.has_nulls().then(|| array.iter().map(|number| number.is_some()).collect());
    PrimitiveArray::new(array.values().as_slice().to_vec().into(), nulls)
}

pub(crate) fn to_arrow(column: &Column, field: &Field) -> Result<ArrayRef> {
    let (values, ty) = (Values::new(column)?, field.arrow());
    let array: ArrayRef = match &ty {
        DataType::Utf8View if values.ty() == Type::Text => Arc::new(shared_texts(column)?),
        DataType::Utf8View => Arc::new(
            values.iter().map(|value| (value != Value::Null).then(|| value.to_string())).collect::<StringViewArray>(),
        ),
        DataType::BinaryView => Arc::new(
            values
                .iter()
                .map(|value| if let Value::Binary(bytes) = value { Some(bytes) } else { None })
                .collect::<BinaryViewArray>(),
        ),
        DataType::Boolean => Arc::new(
            values
                .iter()
                .map(|value| (value != Value::Null).then_some(value == Value::Boolean(true)))
                .collect::<BooleanArray>(),
        ),
        DataType::Int64 if column.dtype() == &Type::Integer.dtype() => Arc::new(copied::<_, Int64Type>(column.i64()?)),
        DataType::Float64 if column.dtype() == &Type::Float.dtype() => {
            Arc::new(copied::<_, Float64Type>(column.f64()?))
        }
        DataType::Timestamp(..) if values.ty().dtype() == *column.dtype() && column.datetime().is_ok() => {
            Arc::new(copied::<_, TimestampMicrosecondType>(column.datetime()?.physical()).with_data_type(ty.clone()))
        }
        DataType::Float64 | DataType::Float32 => Arc::new(
            values
                .iter()
                .map(|value| if let Value::Float(number) = value { Some(number) } else { None })
                .collect::<Float64Array>(),
        ),
        DataType::Decimal128(..) => {
            let digits =
                values.iter().map(|value| if let Value::Decimal(digits, _) = value { Some(digits) } else { None });
            Arc::new(digits.collect::<Decimal128Array>().with_data_type(ty.clone()))
        }
        DataType::Date32 => Arc::new(values.iter().map(|value| Some(whole(value)? as i32)).collect::<Date32Array>()),
        DataType::Timestamp(..) => {
            Arc::new(values.iter().map(whole).collect::<TimestampMicrosecondArray>().with_data_type(ty.clone()))
        }
        _ => Arc::new(values.iter().map(whole).collect::<Int64Array>()),
    };
    cast(&array, &ty).map_err(broken)
}

/// Some columns of a layout, from a frame. Those that it lacks are null.
pub(crate) fn to_arrays(rows: &DataFrame, layout: &Layout, columns: &[usize]) -> Result<Vec<ArrayRef>> {
    let array = |field: &Field| match rows.column(field.header()) {
        Ok(column) => to_arrow(column, field),
        Err(_) => Ok(new_null_array(&field.arrow(), rows.height())),
    };
    columns.par_iter().map(|at| array(&layout.fields[*at])).collect()
}

/// A few values of a large array, without the text of all the others.
pub(crate) fn detached(array: ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        _ => array,
    }
}

/// Pieces of rows, each with an array for each column, as one.
pub(crate) fn joined(pieces: &[Vec<ArrayRef>]) -> Result<Vec<ArrayRef>> {
    let column = |at: usize| concat(&pieces.iter().map(|piece| &*piece[at]).collect::<Vec<_>>()).map_err(broken);
    (0..pieces.first().map_or(0, Vec::len)).into_par_iter().map(column).collect()
}

/// The values of an array that has its field's type.
fn values<'a>(array: &'a ArrayRef, field: &Field) -> Box<dyn Iterator<Item = Value<'a>> + 'a> {
    fn each<'a, T: ArrowPrimitiveType>(
        array: &'a ArrayRef,
        value: impl Fn(T::Native) -> Value<'a> + 'a,
    ) -> Box<dyn Iterator<Item = Value<'a>> + 'a> {
        Box::new(array.as_primitive::<T>().iter().map(move |native| native.map_or(Value::Null, &value)))
    }
    match *array.data_type() {
        // What another engine has put in a column with no type yet is only carried along.
        _ if field.ty() == Some(Type::Empty) => Box::new(std::iter::repeat_n(Value::Null, array.len())),
        DataType::Utf8View => Box::new(array.as_string_view().iter().map(Value::from)),
        DataType::BinaryView => {
            Box::new(array.as_binary_view().iter().map(|bytes| bytes.map_or(Value::Null, Value::Binary)))
        }
        DataType::Boolean => Box::new(array.as_boolean().iter().map(Value::from)),
        DataType::Int64 if field.ty() == Some(Type::Duration) => each::<Int64Type>(array, Value::Duration),
        DataType::Int64 => each::<Int64Type>(array, Value::Integer),
        DataType::Int32 => each::<Int32Type>(array, |number| Value::Integer(number.into())),
        DataType::Int16 => each::<Int16Type>(array, |number| Value::Integer(number.into())),
        DataType::Int8 => each::<Int8Type>(array, |number| Value::Integer(number.into())),
        DataType::Float64 => each::<Float64Type>(array, Value::Float),
        DataType::Float32 => each::<Float32Type>(array, |number| Value::Float(widened(number))),
        DataType::Decimal128(_, scale) => {
            each::<Decimal128Type>(array, move |digits| Value::Decimal(digits, scale as u8))
        }
        DataType::Date32 => each::<Date32Type>(array, Value::Date),
        DataType::Timestamp(_, None) => each::<TimestampMicrosecondType>(array, Value::Timestamp),
        DataType::Timestamp(..) => each::<TimestampMicrosecondType>(array, Value::TimestampUtc),
        _ => Box::new(std::iter::repeat_n(Value::Null, array.len())),
    }
}

fn collect<'a>(field: &Field, values: impl Iterator<Item = Value<'a>>, capacity: usize) -> Result<Column> {
    let mut column = ColumnBuilder::new(field.ty().unwrap_or_default(), capacity);
    for value in values {
        if !column.push(value) {
            return Err(Error::storage(format!(
                "column {:?} holds \"{value}\", which Landfall cannot read as its type",
                field.name
            )));
        }
    }
    Ok(column.finish(field.header()))
}

pub(crate) fn to_polars(array: &ArrayRef, field: &Field) -> Result<Column> {
    collect(field, values(array, field), array.len())
}

/// A stored column in a wider type. Text that another engine put in it while it had none must keep its spelling.
pub(crate) fn retyped(array: &ArrayRef, old: &Field, new: &Field) -> Result<ArrayRef> {
    let (stored, ty) = (to_polars(array, &old.as_stored())?, new.as_stored().ty().unwrap_or_default());
    let keeps_spelling =
        |value: Value<'_>| value.convert(ty).is_some_and(|typed| typed.to_string() == value.to_string());
    if old.ty() == Some(Type::Empty)
        && let Some(text) = Values::new(&stored)?.iter().find(|value| !keeps_spelling(*value))
    {
        return Err(Error::input(format!(
            "something else has written \"{text}\" in the table's column {:?}, so it cannot become {ty}; set its `type` to \"text\"",
            old.header()
        )));
    }
    to_arrow(&convert_column(&stored, ty)?, new)
}

/// Each value as the log spells a partition's.
pub(crate) fn partition_texts(array: &ArrayRef, field: &Field) -> Vec<Option<String>> {
    let text = |value| {
        let mut text = String::new();
        match value {
            Value::Null => return None,
            Value::Timestamp(_) => text = value.to_string().replace('T', " "),
            Value::TimestampUtc(micros) => text = format!("{}Z", Value::Timestamp(micros)),
            Value::Duration(micros) => text = micros.to_string(),
            _ => value.spell_padded(&mut text),
        }
        Some(text)
    };
    values(array, field).map(text).collect()
}

/// A partition's value as an array of one.
pub(crate) fn partition_value(text: Option<&str>, field: &Field) -> Result<ArrayRef> {
    let value = match (text.filter(|text| !text.is_empty()), field.ty()) {
        (Some(text), Some(Type::Duration)) => text.parse().map_or(Value::Text(text), Value::Duration),
        // Spark leaves out the zone, and means its session's. Like other readers, this takes that to be UTC.
        (Some(text), Some(Type::TimestampUtc)) => match Value::Text(text).convert(Type::Timestamp) {
            Some(Value::Timestamp(micros)) => Value::TimestampUtc(micros),
            _ => Value::Text(text),
        },
        (text, _) => text.into(),
    };
    to_arrow(&collect(field, [value].into_iter(), 1)?, field)
}
