//! Typed access to Polars columns, and building them from values.

use polars::prelude::*;
use polars_arrow::array::{
    Array, BinaryViewArray, BooleanArray, MutableArray, MutableBinaryViewArray, MutableBooleanArray,
    MutablePrimitiveArray, PrimitiveArray, Utf8ViewArray,
};

use super::{Type, Value};
use crate::{Error, Result};

/// A column's values as they lie in memory, in one piece.
#[derive(Debug, Clone)]
pub(crate) enum Data {
    Null,
    Boolean(BooleanArray),
    Int(PrimitiveArray<i64>),
    Wide(PrimitiveArray<i128>),
    Float(PrimitiveArray<f64>),
    Text(Utf8ViewArray),
    Binary(BinaryViewArray),
}

fn unsupported(column: &Column) -> Error {
    Error::input(format!("column {:?} has the type {}, which a table cannot hold", column.name(), column.dtype()))
}

impl Data {
    pub(crate) fn of(column: &Column) -> Result<Self> {
        fn array<A: Array + Clone>(series: Series) -> Result<A> {
            let series = series.rechunk();
            let array = series.chunks().first().and_then(|chunk| chunk.as_any().downcast_ref::<A>());
            array.cloned().ok_or_else(|| Error::internal("a column is not laid out as its type says"))
        }
        let series = column.as_materialized_series();
        let physical = |dtype| series.to_physical_repr().cast(&dtype);
        Ok(match Type::of(column.dtype()).ok_or_else(|| unsupported(column))? {
            Type::Empty => Data::Null,
            Type::Boolean => Data::Boolean(array(series.clone())?),
            Type::Text | Type::Guid => Data::Text(array(series.cast(&DataType::String)?)?),
            Type::Binary => Data::Binary(array(series.clone())?),
            Type::Decimal(..) => Data::Wide(array(physical(DataType::Int128)?)?),
            // Through text, so that the 32-bit 0.1 stays 0.1 and gains no digits.
            Type::Float if column.dtype() != &DataType::Float64 => {
                Data::Float(array(series.cast(&DataType::String)?.cast(&DataType::Float64)?)?)
            }
            Type::Float => Data::Float(array(series.clone())?),
            _ => Data::Int(array(physical(DataType::Int64)?)?),
        })
    }

    /// The column that has these values as its type lays them out.
    pub(crate) fn into_column(self, name: &str, ty: Type, height: usize) -> Column {
        let name = PlSmallStr::from_str(name);
        let micros = TimeUnit::Microseconds;
        let series = match self {
            Data::Null => Series::new_null(name, height),
            Data::Boolean(array) => BooleanChunked::with_chunk(name, array).into_series(),
            Data::Float(array) => Float64Chunked::with_chunk(name, array).into_series(),
            Data::Text(array) => StringChunked::with_chunk(name, array).into_series(),
            Data::Binary(array) => BinaryChunked::with_chunk(name, array).into_series(),
            Data::Wide(array) => {
                let (precision, scale) = if let Type::Decimal(p, s) = ty { (p, s) } else { (38, 0) };
                let digits = Int128Chunked::with_chunk(name, array);
                digits.into_decimal_unchecked(precision.into(), scale.into()).into_series()
            }
            Data::Int(array) if ty == Type::Date => {
                let days = PrimitiveArray::from_vec(array.values().iter().map(|days| *days as i32).collect());
                Int32Chunked::with_chunk(name, days.with_validity(array.validity().cloned())).into_date().into_series()
            }
            Data::Int(array) => {
                let numbers = Int64Chunked::with_chunk(name, array);
                match ty {
                    Type::Time => numbers.into_time().into_series(),
                    Type::Timestamp => numbers.into_datetime(micros, None).into_series(),
                    Type::TimestampUtc => numbers.into_datetime(micros, Some(TimeZone::UTC)).into_series(),
                    Type::Duration => numbers.into_duration(micros).into_series(),
                    _ => numbers.into_series(),
                }
            }
        };
        series.into_column()
    }
}

#[inline]
pub(crate) fn valid<T: polars_arrow::types::NativeType>(array: &PrimitiveArray<T>, row: usize) -> Option<T> {
    array.validity().is_none_or(|bits| bits.get_bit(row)).then(|| array.values()[row])
}

/// Takes values one by one. Unlike a closure, its method can be marked to be inlined into each loop that calls it.
pub(crate) trait Visitor<'a> {
    fn visit(&mut self, value: Value<'a>);
}

/// Reads the values of a Polars column one by one, without allocating.
#[derive(Debug, Clone)]
pub struct Values {
    ty: Type,
    data: Data,
    unit: TimeUnit,
    len: usize,
}

impl Values {
    /// Fails for lists, structs and objects.
    pub fn new(column: &Column) -> Result<Self> {
        let unit = match column.dtype() {
            DataType::Datetime(unit, _) | DataType::Duration(unit) => *unit,
            DataType::Time => TimeUnit::Nanoseconds,
            _ => TimeUnit::Microseconds,
        };
        let ty = Type::of(column.dtype()).ok_or_else(|| unsupported(column))?;
        Ok(Self { ty, data: Data::of(column)?, unit, len: column.len() })
    }

    /// A reader for each column of a frame.
    pub fn of_frame(frame: &DataFrame) -> Result<Vec<Self>> {
        frame.columns().iter().map(Self::new).collect()
    }

    /// The column's type.
    pub fn ty(&self) -> Type {
        self.ty
    }

    /// The value in a row. Times are cut to the microsecond.
    ///
    /// # Panics
    /// If the row is past the end.
    #[inline(always)]
    pub fn get(&self, row: usize) -> Value<'_> {
        let value = match &self.data {
            Data::Null => None,
            Data::Boolean(array) => array.get(row).map(Value::Boolean),
            Data::Text(array) => array.get(row).map(Value::Text),
            Data::Binary(array) => array.get(row).map(Value::Binary),
            Data::Float(array) => valid(array, row).map(Value::Float),
            Data::Wide(array) => {
                let scale = if let Type::Decimal(_, scale) = self.ty { scale } else { 0 };
                valid(array, row).map(|digits| Value::Decimal(digits, scale))
            }
            Data::Int(array) => valid(array, row).map(|number| {
                let micros = match self.unit {
                    TimeUnit::Microseconds => number,
                    TimeUnit::Milliseconds => number.saturating_mul(1000),
                    TimeUnit::Nanoseconds => number.div_euclid(1000),
                };
                match self.ty {
                    Type::Date => Value::Date(number as i32),
                    Type::Time => Value::Time(micros),
                    Type::Timestamp => Value::Timestamp(micros),
                    Type::TimestampUtc => Value::TimestampUtc(micros),
                    Type::Duration => Value::Duration(micros),
                    _ => Value::Integer(number),
                }
            }),
        };
        value.unwrap_or(Value::Null)
    }

    /// All the values, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Value<'_>> {
        (0..self.len).map(|row| self.get(row))
    }

    /// Hands over all the values, in order. With a loop for each layout, it is quicker than [`Values::iter`].
    #[inline(always)]
    pub(crate) fn for_each<'a>(&'a self, mut take: impl Visitor<'a>) {
        macro_rules! each {
            ($array:expr, $value:expr) => {
                for native in $array.iter() {
                    take.visit(native.map_or(Value::Null, $value));
                }
            };
        }
        match (&self.data, self.ty, self.unit) {
            (Data::Text(array), ..) => each!(array, Value::Text),
            (Data::Boolean(array), ..) => each!(array, Value::Boolean),
            (Data::Float(array), ..) => each!(array, |number| Value::Float(*number)),
            (Data::Wide(array), Type::Decimal(_, scale), _) => each!(array, |digits| Value::Decimal(*digits, scale)),
            (Data::Int(array), Type::Integer, _) => each!(array, |number| Value::Integer(*number)),
            (Data::Int(array), Type::Date, _) => each!(array, |days| Value::Date(*days as i32)),
            (Data::Int(array), Type::Timestamp, TimeUnit::Microseconds) => each!(array, |time| Value::Timestamp(*time)),
            _ => (0..self.len).for_each(|row| take.visit(self.get(row))),
        }
    }

    /// Whether some time has digits beyond the microsecond.
    pub(crate) fn has_finer_digits(&self) -> bool {
        matches!((&self.data, self.unit), (Data::Int(array), TimeUnit::Nanoseconds)
            if array.non_null_values_iter().any(|nanos| nanos % 1000 != 0))
    }
}

#[derive(Debug)]
pub(super) enum Growing {
    Null(usize),
    Boolean(MutableBooleanArray),
    Int(MutablePrimitiveArray<i64>),
    Wide(MutablePrimitiveArray<i128>),
    Float(MutablePrimitiveArray<f64>),
    Text(MutableBinaryViewArray<str>),
    Binary(MutableBinaryViewArray<[u8]>),
}

/// Builds a Polars column of a given type from values.
#[derive(Debug)]
pub struct ColumnBuilder {
    pub(super) ty: Type,
    pub(super) growing: Growing,
    spelling: String,
}

impl ColumnBuilder {
    /// An empty column with room for `capacity` values.
    pub fn new(ty: Type, capacity: usize) -> Self {
        let growing = match ty {
            Type::Empty => Growing::Null(0),
            Type::Boolean => Growing::Boolean(MutableBooleanArray::with_capacity(capacity)),
            Type::Text | Type::Guid => Growing::Text(MutableBinaryViewArray::with_capacity(capacity)),
            Type::Binary => Growing::Binary(MutableBinaryViewArray::with_capacity(capacity)),
            Type::Decimal(..) => Growing::Wide(MutablePrimitiveArray::with_capacity(capacity)),
            Type::Float => Growing::Float(MutablePrimitiveArray::with_capacity(capacity)),
            _ => Growing::Int(MutablePrimitiveArray::with_capacity(capacity)),
        };
        Self { ty, growing, spelling: String::new() }
    }

    /// Adds a value, converted exactly. If it does not fit, adds a null and returns false.
    #[inline(always)]
    #[must_use]
    pub fn push(&mut self, value: Value<'_>) -> bool {
        let converted = value.convert(self.ty);
        self.push_converted(converted.unwrap_or(Value::Null));
        converted.is_some()
    }

    /// Adds a value that was converted to the column's type.
    #[inline(always)]
    pub(crate) fn push_converted(&mut self, value: Value<'_>) {
        match (&mut self.growing, value) {
            (Growing::Null(len), _) => *len += 1,
            (Growing::Boolean(array), Value::Boolean(truth)) => array.push(Some(truth)),
            (Growing::Boolean(array), _) => array.push(None),
            (Growing::Int(array), value) => array.push(match value {
                Value::Integer(number) | Value::Duration(number) => Some(number),
                Value::Timestamp(micros) | Value::TimestampUtc(micros) => Some(micros),
                Value::Date(days) => Some(days.into()),
                Value::Time(micros) => Some(micros * 1000),
                _ => None,
            }),
            (Growing::Wide(array), Value::Decimal(digits, _)) => array.push(Some(digits)),
            (Growing::Wide(array), _) => array.push(None),
            (Growing::Float(array), Value::Float(number)) => array.push(Some(number)),
            (Growing::Float(array), _) => array.push(None),
            (Growing::Binary(array), Value::Binary(bytes)) => array.push_value(bytes),
            (Growing::Binary(array), _) => array.push_null(),
            (Growing::Text(array), Value::Null) => array.push_null(),
            (Growing::Text(array), Value::Text(text)) if self.ty == Type::Text => array.push_value(text),
            (Growing::Text(array), value) => {
                self.spelling.clear();
                value.spell(&mut self.spelling);
                if self.ty == Type::Guid {
                    self.spelling.make_ascii_lowercase();
                }
                array.push_value(&self.spelling);
            }
        }
    }

    /// How many values it has.
    pub(crate) fn len(&self) -> usize {
        match &self.growing {
            Growing::Null(len) => *len,
            Growing::Boolean(array) => array.len(),
            Growing::Int(array) => array.len(),
            Growing::Wide(array) => array.len(),
            Growing::Float(array) => array.len(),
            Growing::Text(array) => array.len(),
            Growing::Binary(array) => array.len(),
        }
    }

    /// The finished column.
    pub fn finish(self, name: &str) -> Column {
        let height = if let Growing::Null(height) = self.growing { height } else { 0 };
        let data = match self.growing {
            Growing::Null(_) => Data::Null,
            Growing::Boolean(array) => Data::Boolean(array.into()),
            Growing::Int(array) => Data::Int(array.freeze()),
            Growing::Wide(array) => Data::Wide(array.freeze()),
            Growing::Float(array) => Data::Float(array.freeze()),
            Growing::Text(array) => Data::Text(array.freeze()),
            Growing::Binary(array) => Data::Binary(array.freeze()),
        };
        data.into_column(name, self.ty, height)
    }

    /// A column of values. One that does not fit becomes null.
    pub(crate) fn collect<'a>(name: &str, ty: Type, values: impl IntoIterator<Item = Value<'a>>) -> Column {
        let values = values.into_iter();
        let mut builder = Self::new(ty, values.size_hint().0);
        values.for_each(|value| _ = builder.push(value));
        builder.finish(name)
    }
}

/// A column with one value in every row.
pub(crate) fn constant(name: &str, ty: Type, value: Value<'_>, height: usize) -> Column {
    ColumnBuilder::collect(name, ty, [value]).as_materialized_series().new_from_index(0, height).into_column()
}

/// The same values as another type. It fails rather than lose anything, and is how a sink widens a column.
pub fn convert_column(column: &Column, ty: Type) -> Result<Column> {
    if column.dtype() == &ty.dtype() {
        return Ok(column.clone());
    }
    let mut builder = ColumnBuilder::new(ty, column.len());
    match Values::new(column)?.iter().find(|value| !builder.push(*value)) {
        Some(value) => {
            Err(Error::input(format!("column {:?} needs {}, found \"{value}\"", column.name(), ty.in_words())))
        }
        None => Ok(builder.finish(column.name())),
    }
}
