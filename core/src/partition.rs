//! Stage 3, partition: splits rows into ranges of their keys, each of which fits in memory.
//!
//! All the rows of a key meet in one range, in the order that they had. Ranges come in the order of their keys, so a
//! sink fills its index or its files one part after another.

use std::sync::Arc;

use polars::prelude::DataFrame;
use rayon::prelude::*;

use crate::config::{Config, Context};
use crate::names::KEY;
use crate::spill::{Frames, PooledFrame, SpillPool};
use crate::store::schema::Schema;
use crate::{Result, Type, frames};

/// The most ranges that one pass writes. With more, each write would be too small.
const FAN_OUT: usize = 128;
/// The most bytes that a thread distributes at a time.
const CHUNK: usize = 8 << 20;
const SAMPLES_PER_RANGE: usize = 32;

/// How the sink sorts keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyOrder {
    Text,
    /// The first part is a whole number, so `9|a` comes before `10|a`.
    Number,
}

impl KeyOrder {
    /// What a key sorts by: a number that settles most comparisons, and then its text.
    #[inline]
    fn rank(self, key: &str) -> (u128, &str) {
        let mut start = [0; 16];
        let length = key.len().min(15);
        match key.as_bytes().first_chunk::<15>() {
            Some(first) => start[1..].copy_from_slice(first),
            None => start[1..=length].copy_from_slice(key.as_bytes()),
        }
        if self == KeyOrder::Number {
            start[0] = key.bytes().take(255).take_while(|byte| *byte != b'|').count() as u8;
        }
        (u128::from_be_bytes(start), key)
    }
}

/// The rows of each of several tables whose keys are in one range.
pub(crate) type KeyPartition<const N: usize> = [Frames; N];

/// Splits tables that have a [`KEY`] column.
pub(crate) struct Partitioner {
    pub order: KeyOrder,
    /// The size of a partition.
    pub bytes: usize,
    pub pool: Arc<SpillPool>,
}

fn bytes_of(tables: &[Frames]) -> usize {
    tables.iter().map(Frames::bytes).sum()
}

impl Partitioner {
    pub(crate) fn new(context: &Context, schema: &Schema) -> Self {
        Self::of(&context.config, &context.pool, schema)
    }

    pub(crate) fn of(config: &Config, pool: &Arc<SpillPool>, schema: &Schema) -> Self {
        let first = schema.folded_key().first().and_then(|folded| schema.find(folded));
        let order =
            if first.is_some_and(|column| column.def.ty == Type::Integer) { KeyOrder::Number } else { KeyOrder::Text };
        Self { order, bytes: config.partition_bytes(), pool: pool.clone() }
    }

    pub(crate) fn split<const N: usize>(&self, tables: KeyPartition<N>) -> Result<Vec<KeyPartition<N>>> {
        let bytes = bytes_of(&tables);
        let wanted = bytes.div_ceil(self.bytes);
        let ways = if wanted <= FAN_OUT { wanted } else { wanted.div_ceil(FAN_OUT / 2).min(FAN_OUT) };
        let bounds = if ways > 1 { self.bounds(self.sample(&tables, ways)?, ways) } else { Vec::new() };
        if bounds.is_empty() {
            return Ok(vec![tables]);
        }
        let mut partitions = Vec::new();
        for partition in self.distribute(tables, &bounds)? {
            match bytes_of(&partition) {
                0 => {}
                size if size > self.bytes + self.bytes / 2 && size < bytes => partitions.extend(self.split(partition)?),
                _ => partitions.push(partition),
            }
        }
        Ok(partitions)
    }

    /// A range's rows roughly in order of their keys, so that a merge and a sink go through memory from end to end.
    pub(crate) fn sorted(&self, rows: &Frames) -> Result<DataFrame> {
        rows.sorted(|key| self.order.rank(key).0, &self.pool)
    }

    /// Splits rows that are in memory into about `ways` ranges.
    pub(crate) fn split_frame(&self, rows: &DataFrame, ways: usize) -> Result<Vec<DataFrame>> {
        let keys = frames::column(rows, KEY)?.str()?.iter().flatten();
        let sample = keys.step_by((rows.height() / (ways * SAMPLES_PER_RANGE)).max(1)).map(String::from).collect();
        let bounds = self.bounds(sample, ways);
        let (range_of, mut members) = (self.range_of(&bounds), vec![Vec::new(); bounds.len() + 1]);
        for (row, key) in (0..).zip(frames::column(rows, KEY)?.str()?.iter()) {
            members[range_of(key.unwrap_or_default())].push(row);
        }
        members.par_iter().filter(|members| !members.is_empty()).map(|members| frames::take(rows, members)).collect()
    }

    /// Keys at even distances through the tables' bytes.
    fn sample(&self, tables: &[Frames], ways: usize) -> Result<Vec<String>> {
        let distance = (bytes_of(tables) / (ways * SAMPLES_PER_RANGE)).max(1);
        let (mut picks, mut next) = (Vec::new(), distance / 2);
        for frame in tables.iter().flat_map(|table| &table.frames) {
            let places = (next..frame.bytes).step_by(distance);
            let rows: Vec<_> = places.map(|place| place * frame.height / frame.bytes).collect();
            next = next + rows.len() * distance - frame.bytes;
            picks.extend((!rows.is_empty()).then_some((frame, rows)));
        }
        let keys = picks.into_par_iter().map(|(frame, rows)| frame.keys_at(&rows, &self.pool));
        Ok(keys.collect::<Result<Vec<_>>>()?.iter().flatten().flatten().map(String::from).collect())
    }

    /// The first key of each range but the first.
    pub(crate) fn bounds(&self, mut sample: Vec<String>, ways: usize) -> Vec<String> {
        sample.sort_unstable_by(|a, b| self.order.rank(a).cmp(&self.order.rank(b)));
        let mut bounds: Vec<_> = (1..ways).filter_map(|way| sample.get(way * sample.len() / ways)).cloned().collect();
        bounds.dedup();
        bounds.retain(|bound| *bound != sample[0]);
        bounds
    }

    /// Gives the index of the range that a key is in.
    fn range_of<'a>(&self, bounds: &'a [String]) -> impl Fn(&str) -> usize + Sync + use<'a> {
        let order = self.order;
        let bounds: Vec<_> = bounds.iter().map(|bound| order.rank(bound)).collect();
        move |key| {
            let (start, key) = order.rank(key);
            let first = bounds.partition_point(|bound| bound.0 < start);
            match bounds.get(first) {
                Some(bound) if bound.0 == start => bounds.partition_point(|bound| *bound <= (start, key)),
                _ => first,
            }
        }
    }

    /// One partition for each range that the bounds make.
    pub(crate) fn distribute<const N: usize>(
        &self,
        tables: KeyPartition<N>,
        bounds: &[String],
    ) -> Result<Vec<KeyPartition<N>>> {
        let empty = |table: &Frames| Frames { frames: Vec::new(), layout: table.layout.clone() };
        let mut partitions: Vec<_> = (0..=bounds.len()).map(|_| tables.each_ref().map(empty)).collect();
        let range_of = self.range_of(bounds);
        for (index, table) in tables.into_iter().enumerate() {
            let chunks = chunks(table.frames, self.bytes.min(CHUNK), PooledFrame::is_packed_like);
            let scatter = |chunk| PooledFrame::scatter(chunk, bounds.len() + 1, &range_of, &self.pool);
            for ranges in chunks.into_par_iter().with_max_len(1).map(scatter).collect::<Result<Vec<_>>>()? {
                for (partition, rows) in partitions.iter_mut().zip(ranges).filter(|(_, rows)| rows.height > 0) {
                    partition[index].frames.push(rows);
                }
            }
        }
        Ok(partitions)
    }

    /// Splits rows that need not meet any others, and keeps them in order.
    pub(crate) fn slice(&self, table: Frames) -> Vec<Frames> {
        let slices = chunks(table.frames, self.bytes, |_, _| true).into_iter();
        slices.map(|frames| Frames { frames, layout: table.layout.clone() }).collect()
    }
}

/// Frames in order, about `bytes` at a time, with neighbours apart unless they `go_together`.
fn chunks(
    frames: Vec<PooledFrame>,
    bytes: usize,
    go_together: fn(&PooledFrame, &PooledFrame) -> bool,
) -> Vec<Vec<PooledFrame>> {
    let (mut chunks, mut size) = (Vec::<Vec<_>>::new(), 0);
    for frame in frames {
        size += frame.bytes;
        match chunks.last_mut().filter(|chunk| size <= bytes && go_together(&chunk[0], &frame)) {
            Some(chunk) => chunk.push(frame),
            None => {
                size = frame.bytes;
                chunks.push(vec![frame]);
            }
        }
    }
    chunks
}

#[cfg(test)]
mod tests {
    use polars::df;

    use super::*;

    #[test]
    fn ranges_are_in_order_and_keep_the_rows_of_a_key_in_theirs() {
        let partitioner = Partitioner { order: KeyOrder::Number, bytes: 600, pool: SpillPool::new(10_000) };
        let frame = |round: i64| {
            let keys: Vec<_> = (0..1000).map(|row| (row * 7919 % 1000).to_string()).collect();
            df!(KEY => keys, "round" => vec![round; 1000]).unwrap()
        };
        let frames = (0..4).map(|round| PooledFrame::new(frame(round), &partitioner.pool).unwrap()).collect();
        let partitions = partitioner.split([Frames { frames, layout: frames::layout(&frame(0)).into() }]).unwrap();
        assert!(partitions.len() > FAN_OUT && partitions.iter().all(|[table]| table.bytes() <= 900));
        let mut all = Vec::new();
        for [table] in partitions {
            let rows = table.stacked(&partitioner.pool).unwrap();
            let keys = rows.column(KEY).unwrap().str().unwrap().iter().map(|key| key.unwrap().parse::<i64>().unwrap());
            let mut rows: Vec<_> = keys.zip(rows.column("round").unwrap().i64().unwrap().iter().flatten()).collect();
            rows.sort_by_key(|(key, _)| *key);
            all.extend(rows);
        }
        assert!(all.into_iter().eq((0..4000).map(|row| (row / 4, row % 4))));
    }
}
