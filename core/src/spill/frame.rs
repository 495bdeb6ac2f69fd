//! Frames in the pool. They are packed row by row, so that moving a row to its partition is one copy however wide it is.

use std::ops::Range;
use std::sync::Arc;

use polars::prelude::{DataFrame, DataType};
use polars_arrow::array::{Array, BinaryArray, MutableBinaryValuesArray, Utf8ViewArray};
use polars_arrow::datatypes::ArrowDataType;

use super::exchange::{read_json, write_json};
use super::packing::Packing;
use super::{FrameParcels, Reservation, SpillPool, Wire, damaged, read_bytes, write_bytes};
use crate::{Result, frames};

/// Unpacking goes over the rows once for each column, so it takes only as many as stay in the processor's cache.
const ROWS_IN_CACHE: usize = 2048;

/// About the bytes of a frame's rows. Polars leaves the 16 bytes of each text's view out of its estimate.
pub(crate) fn size_of(frame: &DataFrame) -> usize {
    let texts = frame.columns().iter().filter(|column| column.dtype().is_string()).count();
    frame.estimated_size() + 16 * texts * frame.height()
}

#[derive(Debug, Clone)]
pub(crate) struct PooledFrame {
    pub height: usize,
    pub bytes: usize,
    packing: Arc<Packing>,
    place: Place,
}

#[derive(Debug, Clone)]
enum Place {
    InMemory(BinaryArray<i64>, #[expect(dead_code, reason = "held for its drop")] Arc<Reservation>),
    OnDisk { offsets: Range<u64>, rows: Range<u64> },
}

impl PooledFrame {
    /// Its columns come back as [`Type::dtype`](crate::Type::dtype) has them.
    pub(crate) fn new(frame: DataFrame, pool: &Arc<SpillPool>) -> Result<Self> {
        let (packing, rows) = Packing::pack(&frame)?;
        Self::of_rows(pool.share(packing), rows, pool)
    }

    fn of_rows(packing: Arc<Packing>, rows: BinaryArray<i64>, pool: &Arc<SpillPool>) -> Result<Self> {
        let (height, bytes) = (rows.len(), rows.values().len() + 8 * rows.len());
        let place = match pool.reserve(bytes) {
            Some(reservation) => Place::InMemory(rows, reservation),
            None => Place::OnDisk { offsets: pool.write(&offsets_of(&rows))?, rows: pool.write(rows.values())? },
        };
        Ok(Self { height, bytes, packing, place })
    }

    fn rows(&self, pool: &SpillPool) -> Result<BinaryArray<i64>> {
        match &self.place {
            Place::InMemory(rows, _) => Ok(rows.clone()),
            Place::OnDisk { offsets, rows } => array_of(&pool.read(offsets.clone())?, pool.read(rows.clone())?),
        }
    }

    pub(crate) fn get(&self, pool: &SpillPool) -> Result<DataFrame> {
        self.packing.unpack(self.rows(pool)?.values_iter().collect(), |_| true)
    }

    /// The [`KEY`](crate::names::KEY) of some of its rows.
    pub(crate) fn keys_at(&self, picked: &[usize], pool: &SpillPool) -> Result<Utf8ViewArray> {
        let rows = self.rows(pool)?;
        self.packing.keys(picked.iter().map(|row| rows.value(*row)).collect())
    }

    /// Whether its rows can share a frame with another's.
    pub(crate) fn is_packed_like(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.packing, &other.packing)
    }

    /// Sorts the rows of frames that are packed alike into so many new ones, by their keys. They keep their order.
    pub(crate) fn scatter(
        frames: Vec<Self>,
        ways: usize,
        way_of: impl Fn(&str) -> usize,
        pool: &Arc<SpillPool>,
    ) -> Result<Vec<Self>> {
        let Some(packing) = frames.first().map(|frame| frame.packing.clone()) else { return Ok(Vec::new()) };
        let arrays = frames.into_iter().map(|frame| frame.rows(pool)).collect::<Result<Vec<_>>>()?;
        let rows: Vec<_> = arrays.iter().flat_map(BinaryArray::values_iter).collect();
        let targets: Vec<_> = packing.keys(rows.clone())?.values_iter().map(way_of).collect();
        let mut sizes = vec![(0, 0); ways];
        for (row, way) in rows.iter().zip(&targets) {
            sizes[*way] = (sizes[*way].0 + 1, sizes[*way].1 + row.len());
        }
        let mut outputs: Vec<_> = sizes
            .into_iter()
            .map(|(height, bytes)| MutableBinaryValuesArray::<i64>::with_capacities(height, bytes))
            .collect();
        rows.iter().zip(&targets).for_each(|(row, way)| outputs[*way].push(row));
        outputs.into_iter().map(|rows| Self::of_rows(packing.clone(), rows.into(), pool)).collect()
    }
}

fn offsets_of(rows: &BinaryArray<i64>) -> Vec<u8> {
    rows.offsets().iter().map(|offset| offset.to_le_bytes()).collect::<Vec<_>>().into_flattened()
}

fn array_of(offsets: &[u8], rows: Vec<u8>) -> Result<BinaryArray<i64>> {
    let offsets: Vec<_> = offsets.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect();
    let offsets = offsets.try_into().map_err(|_| damaged())?;
    Ok(BinaryArray::try_new(ArrowDataType::LargeBinary, offsets, rows.into(), None)?)
}

impl Wire for PooledFrame {
    fn size(&self) -> (usize, usize) {
        (self.height, self.bytes)
    }

    fn write(self, out: &mut Vec<u8>, pool: &SpillPool) -> Result<()> {
        let rows = self.rows(pool)?;
        write_json(&self.packing, out)?;
        write_bytes(&offsets_of(&rows), out);
        write_bytes(rows.values(), out);
        Ok(())
    }

    fn read(bytes: &mut &[u8], pool: &Arc<SpillPool>) -> Result<Self> {
        let packing = pool.share(read_json(bytes)?);
        Self::of_rows(packing, array_of(read_bytes(bytes)?, read_bytes(bytes)?.into())?, pool)
    }
}

/// The names and types of some columns.
pub(crate) type Layout = Arc<[(String, DataType)]>;

/// How a [`Layout`] is serialized.
pub(crate) mod layout {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Layout;
    use crate::Type;

    pub(crate) fn serialize<S: Serializer>(layout: &Layout, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(layout.iter().map(|(name, dtype)| (name, Type::of(dtype).unwrap_or_default())))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Layout, D::Error> {
        Ok(Vec::<(String, Type)>::deserialize(deserializer)?.into_iter().map(|(name, ty)| (name, ty.dtype())).collect())
    }
}

impl Wire for Frames {
    fn size(&self) -> (usize, usize) {
        self.frames.size()
    }

    fn write(self, out: &mut Vec<u8>, pool: &SpillPool) -> Result<()> {
        write_json(&FrameParcels { parcels: Vec::new(), layout: self.layout }, out)?;
        self.frames.write(out, pool)
    }

    fn read(bytes: &mut &[u8], pool: &Arc<SpillPool>) -> Result<Self> {
        let FrameParcels { layout, .. } = read_json(bytes)?;
        Ok(Self { frames: Vec::read(bytes, pool)?, layout })
    }
}

/// Pooled frames that are one table when they are stacked in a layout.
#[derive(Debug, Clone, Default)]
pub(crate) struct Frames {
    pub frames: Vec<PooledFrame>,
    pub layout: Layout,
}

impl Frames {
    pub(crate) fn height(&self) -> usize {
        self.frames.iter().map(|frame| frame.height).sum()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.frames.iter().map(|frame| frame.bytes).sum()
    }

    pub(crate) fn stacked(&self, pool: &SpillPool) -> Result<DataFrame> {
        self.only(|_| true, pool)
    }

    /// The same with only some columns.
    pub(crate) fn only(&self, wanted: impl Fn(&str) -> bool, pool: &SpillPool) -> Result<DataFrame> {
        self.unpack(wanted, |_, _| Ok(()), pool)
    }

    /// The same with the rows that are packed alike in order of their keys' ranks. Those of one rank keep their order.
    pub(crate) fn sorted(&self, rank: impl Fn(&str) -> u128, pool: &SpillPool) -> Result<DataFrame> {
        let sort = |packing: &Packing, rows: &mut Vec<&[u8]>| {
            let mut ranked: Vec<_> = packing.keys(rows.clone())?.values_iter().map(&rank).zip(0_usize..).collect();
            ranked.sort_unstable();
            *rows = ranked.into_iter().map(|(_, row)| rows[row]).collect();
            Ok(())
        };
        self.unpack(|_| true, sort, pool)
    }

    fn unpack(
        &self,
        wanted: impl Fn(&str) -> bool,
        arrange: impl Fn(&Packing, &mut Vec<&[u8]>) -> Result<()>,
        pool: &SpillPool,
    ) -> Result<DataFrame> {
        let layout: Vec<_> = self.layout.iter().filter(|(name, _)| wanted(name)).cloned().collect();
        let unpack = |alike: &[PooledFrame]| {
            let arrays = alike.iter().map(|frame| frame.rows(pool)).collect::<Result<Vec<_>>>()?;
            let mut rows = Vec::with_capacity(arrays.iter().map(Array::len).sum());
            arrays.iter().for_each(|array| rows.extend(array.values_iter()));
            let packing = &alike[0].packing;
            arrange(packing, &mut rows)?;
            rows.chunks(ROWS_IN_CACHE).map(|rows| packing.unpack(rows.into(), &wanted)).collect::<Result<Vec<_>>>()
        };
        // Small frames are mostly overhead, so only some are unpacked at a time.
        let stack = |some: &[&[PooledFrame]]| {
            frames::stack(some.iter().copied().map(unpack).collect::<Result<Vec<_>>>()?.iter().flatten(), &layout)
        };
        let runs: Vec<_> = self.frames.chunk_by(PooledFrame::is_packed_like).collect();
        frames::stack(&runs.chunks(64).map(stack).collect::<Result<Vec<_>>>()?, &layout)
    }
}
