//! Parquet files, a row group at a time.

use std::io::Cursor;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use landfall_core::{Batch, Error, Result};
use polars::prelude::{DataFrame, ParallelStrategy, ParquetReader, PolarsError, SerReader};
use rayon::prelude::*;

use crate::split::{Fetch, Split};
use crate::{Batches, Limits};

/// About the bytes that a row takes while it is merged, and that a cell takes once it is decoded.
const ROW_SIZE: u64 = 64;
const CELL_SIZE: usize = 16;
/// How many tasks the columns of a row group are shared among.
const TASKS: usize = 16;

fn damaged(cause: PolarsError) -> Error {
    Error::input("it is damaged, or is still being written").caused_by(cause)
}

/// The row groups that start in a split, from only their bytes and the footer.
pub(crate) fn read_split(split: &Split, mut fetch: Fetch, limits: &Limits) -> Result<Batches> {
    const TAIL: u64 = 8;
    limits.check_file_size(split.size)?;
    // The pages that are never written take no memory.
    let mut bytes = vec![0; split.size as usize];
    let mut fill = |bytes: &mut [u8], range: Range<u64>| {
        let place =
            bytes.get_mut(range.start as usize..range.end as usize).ok_or_else(|| Error::input("it is damaged"))?;
        fetch(range).map(|fetched| place.copy_from_slice(&fetched))
    };
    let tail = split.size.saturating_sub(TAIL);
    fill(&mut bytes, tail..split.size)?;
    let length = bytes[tail as usize..].first_chunk().copied().map_or(0, u32::from_le_bytes);
    fill(&mut bytes, tail.saturating_sub(length.into())..tail)?;
    let metadata = ParquetReader::new(Cursor::new(&bytes[..])).get_metadata().map_err(damaged)?.clone();
    let own = split.bytes.clone();
    let is_own = move |group: &Range<u64>| own.contains(&group.start);
    let groups = metadata.row_groups.iter().map(|group| group.full_byte_range()).filter(&is_own);
    if let Some(range) = groups.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) {
        fill(&mut bytes, range)?;
    }
    read(bytes.into(), limits, is_own)
}

/// Reads the row groups whose bytes are wanted.
pub(crate) fn read(bytes: Bytes, limits: &Limits, is_wanted: impl Fn(&Range<u64>) -> bool) -> Result<Batches> {
    let limits = *limits;
    let open = move || ParquetReader::new(Cursor::new(bytes.clone())).read_parallel(ParallelStrategy::None);
    let mut metadata = open().get_metadata().map_err(damaged)?.clone();
    let columns = metadata.schema().columns().len();
    limits.check_columns(columns)?;
    // Runs of equal values take no room in the file, so the cells are counted too.
    let sizes =
        metadata.row_groups.iter().map(|group| group.total_byte_size().max(group.num_rows().saturating_mul(columns)));
    limits.check_unpacked(sizes.fold(0, usize::saturating_add) as u64)?;

    let tallest = metadata.row_groups.iter().map(|group| group.num_rows() as u64).max().unwrap_or(0);
    limits
        .check_memory(tallest.saturating_mul(ROW_SIZE))
        .map_err(|error| error.at(format!("a group of {tallest} rows")))?;

    let (mut slices, mut first) = (Vec::new(), 0);
    for (at, group) in metadata.row_groups.iter().enumerate() {
        // A group that would take more than a quarter of the memory is read in slices.
        let size = group.total_byte_size().saturating_add(group.num_rows().saturating_mul(columns * CELL_SIZE));
        let step = group.num_rows().div_ceil(size.div_ceil((limits.memory as usize / 4).max(1)).max(1)).max(1);
        let chunks = group.parquet_columns().iter().map(|column| column.uncompressed_size().max(0) as u64);
        limits.check_memory(chunks.max().unwrap_or(0))?;
        let starts = (0..group.num_rows()).step_by(step).filter(|_| is_wanted(&group.full_byte_range()));
        slices.extend(starts.map(|start| (Some(at), first, (start, step.min(group.num_rows() - start)))));
        first += group.num_rows();
    }
    slices.extend(slices.is_empty().then_some((None, 0, (0, 0))));
    let fields: Vec<_> = (0..metadata.schema().fields().len()).collect();
    // A split has its share of the limit. If that is too little, the file is read whole.
    let bytes_of = |is_counted: &dyn Fn(&Range<u64>) -> bool| {
        let ranges = metadata.row_groups.iter().map(|group| group.full_byte_range()).filter(is_counted);
        ranges.map(|range| range.end - range.start).fold(1, u64::saturating_add) as f64
    };
    let (mut unpacked, scale) = (0, bytes_of(&|_| true) / bytes_of(&is_wanted));
    let row_groups = std::mem::take(&mut Arc::make_mut(&mut metadata).row_groups);
    let groups = slices.into_iter().flat_map(move |(group, first, (start, height))| {
        // Told of the groups after it, the reader would open those too.
        let mut metadata = metadata.clone();
        Arc::make_mut(&mut metadata).row_groups.extend(group.map(|at| row_groups[at].clone()));
        let decode = |fields: &[usize]| {
            let mut reader = open().with_slice(Some((start, height))).with_projection(Some(fields.into()));
            reader.set_metadata(metadata.clone());
            let columns = reader.finish().map_err(damaged)?;
            check_cells(&columns, &limits).map(|()| columns.into_columns())
        };
        let decoded: Result<Vec<_>> = fields.par_chunks(fields.len().div_ceil(TASKS).max(1)).map(decode).collect();
        let checked = decoded.and_then(|columns| {
            let group = DataFrame::new(height, columns.concat()).map_err(damaged)?;
            unpacked += group.estimated_size() as u64;
            limits.check_unpacked((unpacked as f64 * scale) as u64).map(|()| group)
        });
        batches(checked, first + start)
    });
    Ok(Box::new(groups))
}

fn check_cells(group: &DataFrame, limits: &Limits) -> Result<()> {
    group.columns().iter().try_for_each(|column| {
        let texts = column.str().into_iter().flat_map(|texts| texts.iter().flatten().map(str::len));
        let bytes = column.binary().into_iter().flat_map(|bytes| bytes.iter().flatten().map(<[u8]>::len));
        limits
            .check_cell(texts.chain(bytes).max().unwrap_or(0))
            .map_err(|error| error.at(format!("column {:?}", column.name())))
    })
}

fn batches(group: Result<DataFrame>, first: usize) -> Batches {
    let group = match group {
        Ok(group) => group,
        Err(error) => return Box::new(std::iter::once(Err(error))),
    };
    let row_size = group.estimated_size() / group.height().max(1) + 8 * group.width() + 8;
    let step = (Batch::FULL / row_size).max(1);
    let starts = (0..group.height().max(1)).step_by(step);
    Box::new(starts.map(move |start| Batch::from_frame(&group.slice(start as i64, step), (first + start + 1) as u64)))
}
