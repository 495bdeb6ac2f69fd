//! Frames in the pool. On disk they are Arrow IPC.

use std::io::Cursor;
use std::ops::Range;
use std::sync::Arc;

use polars::prelude::{
    ArrayRef, ChunkApplyKernel, Column, CompatLevel, DataFrame, DataType, IntoColumn, PlSmallStr, SchemaExt, Series,
};
use polars_arrow::array::{BinaryViewArrayGeneric, ViewType};
use polars_arrow::io::ipc::read::{StreamReader, StreamState, read_stream_metadata};
use polars_arrow::io::ipc::write::{StreamWriter, WriteOptions};

use super::{Reservation, SpillPool, damaged};
use crate::{Result, frames};

/// What a column costs in memory before its first row.
const COLUMN_OVERHEAD: usize = 512;

/// The bytes of a frame's rows. Polars leaves the 16 bytes of each text's view out of its estimate.
pub(crate) fn size_of(frame: &DataFrame) -> usize {
    let texts = frame.columns().iter().filter(|column| column.dtype().is_string()).count();
    frame.estimated_size() + 16 * texts * frame.height()
}

#[derive(Debug)]
pub(crate) struct PooledFrame {
    pub height: usize,
    pub bytes: usize,
    place: Place,
}

#[derive(Debug)]
enum Place {
    InMemory(DataFrame, #[expect(dead_code, reason = "held for its drop")] Reservation),
    OnDisk(Range<u64>),
}

/// Text that was picked from a larger column keeps all of that column's bytes alive, until it is copied.
fn compacted(column: &Column) -> Result<Column> {
    fn compact<T: ViewType + ?Sized>(array: &BinaryViewArrayGeneric<T>) -> BinaryViewArrayGeneric<T> {
        if array.total_buffer_len() > 2 * array.total_bytes_len() { array.clone().gc() } else { array.clone() }
    }
    Ok(match column.dtype() {
        DataType::String => column.str()?.apply_kernel(&|array| Box::new(compact(array))).into_column(),
        DataType::Binary => column.binary()?.apply_kernel(&|array| Box::new(compact(array))).into_column(),
        _ => column.clone(),
    })
}

fn encode(mut frame: DataFrame) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::new(Vec::with_capacity(size_of(&frame)), WriteOptions { compression: None });
    writer.start(&frame.schema().to_arrow(CompatLevel::newest()), None)?;
    frame.rechunk_mut().iter_chunks(CompatLevel::newest(), false).try_for_each(|rows| writer.write(&rows, None))?;
    writer.finish()?;
    Ok(writer.into_inner())
}

fn decode(bytes: Vec<u8>) -> Result<DataFrame> {
    let mut bytes = Cursor::new(bytes);
    let metadata = read_stream_metadata(&mut bytes)?;
    let rows = StreamReader::new(bytes, metadata, None).next().ok_or_else(damaged)??;
    let StreamState::Some(rows) = rows else { return Err(damaged()) };
    let column =
        |(name, array): (&PlSmallStr, &ArrayRef)| Ok(Series::from_arrow(name.clone(), array.clone())?.into_column());
    let columns = rows.schema().iter_names().zip(rows.arrays()).map(column).collect::<Result<_>>()?;
    Ok(DataFrame::new(rows.height(), columns)?)
}

impl PooledFrame {
    pub(crate) fn new(frame: DataFrame, pool: &Arc<SpillPool>) -> Result<Self> {
        let frame = frames::map_columns(&frame, frame.height(), compacted)?;
        let (height, bytes) = (frame.height(), size_of(&frame));
        let place = match pool.reserve(bytes + COLUMN_OVERHEAD * frame.width()) {
            Some(reservation) => Place::InMemory(frame, reservation),
            None => Place::OnDisk(pool.write(&encode(frame)?)?),
        };
        Ok(Self { height, bytes, place })
    }

    pub(crate) fn get(&self, pool: &SpillPool) -> Result<DataFrame> {
        match &self.place {
            Place::InMemory(frame, _) => Ok(frame.clone()),
            Place::OnDisk(span) => decode(pool.read(span.clone())?),
        }
    }
}

/// Pooled frames that are one table when they are stacked in a layout.
#[derive(Debug, Default)]
pub(crate) struct Frames {
    pub frames: Vec<PooledFrame>,
    pub layout: Vec<(String, DataType)>,
}

impl Frames {
    pub(crate) fn height(&self) -> usize {
        self.frames.iter().map(|frame| frame.height).sum()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.frames.iter().map(|frame| frame.bytes).sum()
    }

    pub(crate) fn stacked(&self, pool: &SpillPool) -> Result<DataFrame> {
        stack(&self.frames, &self.layout, pool)
    }

    /// The same with only some columns.
    pub(crate) fn only(&self, wanted: impl Fn(&str) -> bool, pool: &SpillPool) -> Result<DataFrame> {
        stack(&self.frames, &self.layout.iter().filter(|(name, _)| wanted(name)).cloned().collect::<Vec<_>>(), pool)
    }

    /// Their rows in order, about `bytes` at a time. Each frame leaves the pool as it is read.
    pub(crate) fn into_chunks(self, bytes: usize, pool: &SpillPool) -> impl Iterator<Item = Result<DataFrame>> {
        let mut frames = self.frames.into_iter().peekable();
        std::iter::from_fn(move || {
            let mut chunk = vec![frames.next()?];
            let mut size = chunk[0].bytes;
            while let Some(frame) = frames.next_if(|frame| size + frame.bytes <= bytes) {
                size += frame.bytes;
                chunk.push(frame);
            }
            Some(stack(&chunk, &self.layout, pool))
        })
    }
}

/// Small frames are mostly overhead, so only some are read at a time.
fn stack(pooled: &[PooledFrame], layout: &[(String, DataType)], pool: &SpillPool) -> Result<DataFrame> {
    let stack_some = |some: &[PooledFrame]| {
        frames::stack(&some.iter().map(|frame| frame.get(pool)).collect::<Result<Vec<_>>>()?, layout)
    };
    frames::stack(&pooled.chunks(64).map(stack_some).collect::<Result<Vec<_>>>()?, layout)
}
