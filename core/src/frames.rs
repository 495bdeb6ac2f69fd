//! Small frame operations. They work column by column on the caller's threads, not on Polars' own pool.

use polars::prelude::*;
use polars_arrow::array::{BooleanArray, PrimitiveArray};
use polars_arrow::bitmap::Bitmap;
use rayon::prelude::*;

use crate::value::convert_column;
use crate::{Error, Result, Type, names};

/// In a list of row numbers, no row.
pub(crate) const NO_ROW: u32 = u32::MAX;

/// Below this many cells, handing work to other threads costs more than it saves.
const PARALLEL_CELLS: usize = 50_000;

pub(crate) fn column<'a>(frame: &'a DataFrame, name: &str) -> Result<&'a Column> {
    frame.column(name).map_err(|_| {
        let nearest = names::suggestion(name, frame.columns().iter().map(|column| column.name().as_str()));
        Error::input(format!("there is no column {name:?}{nearest}"))
    })
}

pub(crate) fn names_of(frame: &DataFrame) -> Vec<String> {
    frame.columns().iter().map(|column| column.name().to_string()).collect()
}

pub(crate) fn renamed(column: &Column, name: &str) -> Column {
    column.clone().with_name(name.into())
}

/// The named columns, in that order.
pub(crate) fn select<S: AsRef<str>>(frame: &DataFrame, names: impl IntoIterator<Item = S>) -> Result<DataFrame> {
    let columns = names.into_iter().map(|name| column(frame, name.as_ref()).cloned()).collect::<Result<_>>()?;
    Ok(DataFrame::new(frame.height(), columns)?)
}

/// Those of the named columns that the frame has.
pub(crate) fn select_present<S: AsRef<str>>(
    frame: &DataFrame,
    names: impl IntoIterator<Item = S>,
) -> Result<DataFrame> {
    select(frame, names.into_iter().filter(|name| frame.schema().contains(name.as_ref())))
}

/// The frame with columns added, or put in the place of those with the same names.
pub(crate) fn with(mut frame: DataFrame, columns: impl IntoIterator<Item = Column>) -> Result<DataFrame> {
    for column in columns {
        frame.with_column(column)?;
    }
    Ok(frame)
}

/// Does some work for each column, of `height` rows, on several threads if that pays.
pub(crate) fn each<C: Send, T: Send>(
    columns: impl IntoIterator<Item = C>,
    height: usize,
    work: impl Fn(C) -> Result<T> + Send + Sync,
) -> Result<Vec<T>> {
    let columns: Vec<_> = columns.into_iter().collect();
    if columns.len() * height < PARALLEL_CELLS {
        return columns.into_iter().map(work).collect();
    }
    columns.into_par_iter().with_max_len((PARALLEL_CELLS / height).max(1)).map(work).collect()
}

pub(crate) fn map_columns(
    frame: &DataFrame,
    height: usize,
    change: impl Fn(&Column) -> Result<Column> + Send + Sync,
) -> Result<DataFrame> {
    Ok(DataFrame::new(height, each(frame.columns(), frame.height().max(height), change)?)?)
}

pub(crate) fn filter(frame: &DataFrame, keep: Bitmap) -> Result<DataFrame> {
    if keep.unset_bits() == 0 {
        return Ok(frame.clone());
    }
    let height = keep.set_bits();
    let mask = BooleanChunked::with_chunk(PlSmallStr::EMPTY, BooleanArray::from_data_default(keep, None));
    map_columns(frame, height, |column| Ok(column.filter(&mask)?))
}

pub(crate) fn filter_by(frame: &DataFrame, keep: impl Fn(usize) -> bool) -> Result<DataFrame> {
    filter(frame, (0..frame.height()).map(keep).collect())
}

/// The given rows. [`NO_ROW`] gives a row of nulls.
pub(crate) fn take(frame: &DataFrame, rows: &[u32]) -> Result<DataFrame> {
    if rows.iter().all(|row| *row == NO_ROW) {
        return Ok(DataFrame::full_null(frame.schema(), rows.len()));
    }
    if rows.len() == frame.height() && rows.iter().copied().eq(0..rows.len() as u32) {
        return Ok(frame.clone());
    }
    let indices = PrimitiveArray::from_vec(rows.iter().map(|&row| if row == NO_ROW { 0 } else { row }).collect());
    let validity = rows.contains(&NO_ROW).then(|| rows.iter().map(|row| *row != NO_ROW).collect());
    let indices = IdxCa::with_chunk(PlSmallStr::EMPTY, indices.with_validity(validity));
    map_columns(frame, rows.len(), |column| Ok(column.take(&indices)?))
}

pub(crate) fn take_column(column: &Column, rows: &[u32]) -> Result<Column> {
    let taken = take(&column.clone().into_frame(), rows)?;
    taken.into_columns().pop().ok_or_else(|| Error::internal("a column went missing"))
}

/// The frames one under another, as the given columns. A column that a frame lacks is null there.
pub(crate) fn stack<'a>(
    frames: impl IntoIterator<Item = &'a DataFrame>,
    columns: &[(String, DataType)],
) -> Result<DataFrame> {
    let frames: Vec<_> = frames.into_iter().filter(|frame| frame.height() > 0).collect();
    let height = frames.iter().map(|frame| frame.height()).sum();
    let schema = Schema::from_iter(columns.iter().map(|(name, dtype)| (name.into(), dtype.clone())));
    map_columns(&DataFrame::empty_with_schema(&schema), height, |empty| {
        let mut stacked = empty.as_materialized_series().clone();
        for frame in &frames {
            let part = match frame.column(empty.name()) {
                Ok(part) => as_dtype(part, empty.dtype())?,
                Err(_) => Column::full_null(empty.name().clone(), frame.height(), empty.dtype()),
            };
            stacked.append_owned(part.take_materialized_series())?;
        }
        Ok(stacked.rechunk().into_column())
    })
}

/// A column as a Polars type, exactly.
pub(crate) fn as_dtype(column: &Column, dtype: &DataType) -> Result<Column> {
    match Type::of(dtype) {
        _ if column.dtype() == dtype => Ok(column.clone()),
        Some(ty) => Ok(convert_column(column, ty)?.strict_cast(dtype)?),
        None => Ok(column.strict_cast(dtype)?),
    }
}

pub(crate) fn layout(frame: &DataFrame) -> Vec<(String, DataType)> {
    frame.columns().iter().map(|column| (column.name().to_string(), column.dtype().clone())).collect()
}

/// A boolean column as bits, all false if the frame lacks it.
pub(crate) fn flags(frame: &DataFrame, name: &str) -> Result<Bitmap> {
    match frame.column(name) {
        Ok(column) => Ok(column.bool()?.iter().map(|flag| flag == Some(true)).collect()),
        Err(_) => Ok(Bitmap::new_zeroed(frame.height())),
    }
}

/// A column of row numbers.
pub(crate) fn row_numbers(frame: &DataFrame, name: &str) -> Result<Vec<u32>> {
    let numbers = column(frame, name)?.cast(&DataType::UInt32)?;
    let numbers = numbers.u32()?;
    Ok(numbers.cont_slice().map_or_else(|_| numbers.iter().map(|row| row.unwrap_or(NO_ROW)).collect(), Vec::from))
}

pub(crate) fn numbered(name: &str, rows: impl IntoIterator<Item = u32>) -> Column {
    UInt32Chunked::from_vec(name.into(), rows.into_iter().collect()).into_column()
}

pub(crate) fn of_columns(columns: Vec<Column>) -> Result<DataFrame> {
    Ok(DataFrame::new_infer_height(columns)?)
}
