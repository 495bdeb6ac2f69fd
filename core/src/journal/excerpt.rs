//! The entries from some load on, for the keys that are wanted, a range of keys at a time.

use std::sync::Arc;

use futures::TryStreamExt;
use hashbrown::HashMap;
use polars::prelude::{Column, DataFrame, DataType};

use super::books::batches;
use super::entry::Decoder;
use super::{Entry, KEPT_BY_KEY, Kind, Op};
use crate::config::Config;
use crate::merge::{distinct, with_keys, without_keys};
use crate::names::{KEY, LOAD_ID, ROW_NO};
use crate::partition::{KeyPartition, Partitioner};
use crate::spill::{Frames, PooledFrame, SpillPool};
use crate::store::schema::Schema;
use crate::store::{Store, key};
use crate::{ColumnBuilder, ColumnDef, Part, Result, Stored, frames};

/// The index of a row's entry.
const ENTRY: &str = "_landfall_entry";
/// A key's stored rows take about this many times the room of its entries, and a replay holds them several times.
const GROWTH: usize = 8;
/// So few keys are held in memory, and only their rows are kept of the entries.
const FEW_KEYS: usize = 1 << 16;

/// Which keys an excerpt is for.
pub(crate) struct Wanted<'a> {
    /// Those of the entries that this accepts.
    pub of_entries: &'a (dyn Fn(&Entry) -> bool + Sync),
    /// And all that the table has.
    pub of_table: bool,
    /// If it is set, only about so many of the table and of each load.
    pub limit: Option<usize>,
}

pub(crate) struct Excerpt {
    pub entries: Arc<[Entry]>,
    schema: Arc<Schema>,
    pool: Arc<SpillPool>,
    /// The wanted keys and the entries' rows, the last range first.
    ranges: Vec<KeyPartition<2>>,
}

/// One range of keys.
pub(crate) struct Range {
    pub keys: DataFrame,
    /// What is stored for them now.
    pub now: Stored,
    /// Each entry's rows for them.
    pub rows: Vec<DataFrame>,
}

/// Gives appended rows a key that sorts as they arrived.
pub(crate) fn with_position(rows: DataFrame) -> Result<DataFrame> {
    let position =
        |(load, row): (Option<i64>, Option<i64>)| format!("{:08x}{:010x}", load.unwrap_or(0), row.unwrap_or(0));
    let positions: Vec<_> = rows[LOAD_ID].i64()?.iter().zip(rows[ROW_NO].i64()?.iter()).map(position).collect();
    frames::with(rows, [Column::new(KEY.into(), positions)])
}

/// Keys with the columns by which their rows are found.
pub(crate) fn key_columns(keys: &DataFrame, schema: &Schema) -> Result<DataFrame> {
    let texts = || frames::column(keys, KEY).and_then(|keys| Ok(keys.str()?.iter().flatten()));
    let columns = if schema.shape.layout().is_keyed {
        let defs = schema.table().select(schema.key_names())?;
        let parts: Vec<_> = texts()?.map(|key| key::decode(key, defs.len())).collect();
        let column = |(at, def): (usize, &ColumnDef)| {
            let parts = parts.iter().map(|key| key.get(at).map(String::as_str).filter(|part| !part.is_empty()).into());
            ColumnBuilder::collect(&def.name, def.ty, parts)
        };
        defs.iter().enumerate().map(column).collect()
    } else {
        let number = |digits: Option<&str>| i64::from_str_radix(digits?, 16).ok();
        let (loads, rows): (Vec<_>, Vec<_>) = texts()?.map(|key| (number(key.get(..8)), number(key.get(8..)))).unzip();
        vec![Column::new(LOAD_ID.into(), loads), Column::new(ROW_NO.into(), rows)]
    };
    frames::with(frames::select(keys, [KEY])?, columns)
}

/// Reads the rows of entries with their keys, and gives them to `take` with the index of each entry.
async fn each_entry(
    store: &mut Store,
    schema: &Schema,
    entries: &[Entry],
    (is_picked, only_keys): (impl Fn(&Entry) -> bool, bool),
    mut take: impl FnMut(usize, DataFrame) -> Result<()>,
) -> Result<()> {
    let decoder = Arc::new(Decoder::new(schema));
    for some in batches(entries.iter().filter(|entry| is_picked(entry))) {
        let (stored, decoder) = (store.entry_rows(some.into_iter()).await?, decoder.clone());
        let decode = move || {
            let decode = |row: &crate::store::records::ChangeRow| {
                let wanted = |name: &str| !only_keys || [KEY, LOAD_ID, ROW_NO].contains(&name);
                let rows = decoder.decode(row.rows.as_deref().unwrap_or_default(), wanted)?;
                let rows = if rows.schema().contains(KEY) { rows } else { with_position(rows)? };
                Ok(((row.load_id, row.piece), rows))
            };
            frames::each(&stored, usize::MAX >> 32, decode)
        };
        for (place, rows) in store.workers().run(decode).await? {
            take(entries.partition_point(|entry| (entry.load_id, entry.piece) < place), rows)?;
        }
    }
    Ok(())
}

impl Wanted<'_> {
    /// The keys, which can repeat.
    pub(crate) async fn keys(
        &self,
        store: &mut Store,
        schema: &Arc<Schema>,
        entries: &[Entry],
        pool: &Arc<SpillPool>,
    ) -> Result<Frames> {
        let mut keys = Frames { frames: Vec::new(), layout: [(KEY.into(), DataType::String)].into() };
        let limit = self.limit.unwrap_or(usize::MAX);
        let mut counts = HashMap::<i64, usize>::new();
        let take = |at: usize, rows: DataFrame| {
            let count = counts.entry(entries[at].load_id).or_default();
            let rows = frames::select(&rows, [KEY])?.head(Some(limit - *count));
            *count += rows.height();
            keys.frames.push(PooledFrame::new(rows, pool)?);
            Ok(())
        };
        each_entry(store, schema, entries, (self.of_entries, true), take).await?;
        let is_keyed = schema.shape.layout().is_keyed;
        let parts = KEPT_BY_KEY.into_iter().filter(|part| self.of_table && (is_keyed || *part == Part::Rows));
        let mut count = 0;
        for part in parts {
            let table = schema.part(part);
            let names = if part == Part::Rows && is_keyed { schema.lookup_names() } else { table.key.clone() };
            let mut pieces = store.pieces(&table, &names, None).await?;
            while count < limit
                && let Some(piece) = pieces.try_next().await?
            {
                let piece = piece.head(Some(limit - count));
                let piece = if part == Part::Rows { with_identity(piece, schema)? } else { piece };
                count += piece.height();
                keys.frames.push(PooledFrame::new(frames::select(&piece, [KEY])?, pool)?);
            }
        }
        Ok(keys)
    }
}

fn with_identity(rows: DataFrame, schema: &Schema) -> Result<DataFrame> {
    match schema.shape.layout().is_keyed {
        _ if rows.height() == 0 => frames::with(rows, [key::empty_part(KEY, 0)]),
        true => key::with_key(rows, schema),
        false => with_position(rows),
    }
}

impl Excerpt {
    /// `entries` reach to the last load. Only those that `is_read` accepts have their rows read.
    pub(crate) async fn read(
        store: &mut Store,
        config: &Config,
        schema: &Arc<Schema>,
        entries: Vec<Entry>,
        wanted: Wanted<'_>,
        is_read: impl Fn(&Entry) -> bool,
    ) -> Result<Self> {
        let pool = SpillPool::new(config.pool_bytes());
        let keys = wanted.keys(store, schema, &entries, &pool).await?;
        let few = (keys.height() <= FEW_KEYS).then(|| keys.stacked(&pool)).transpose()?;
        let mut rows = Frames::default();
        let take = |at: usize, all: DataFrame| {
            let kept = few.as_ref().map_or(Ok(all.clone()), |few| with_keys(&all, few))?;
            let entry = frames::numbered(ENTRY, std::iter::repeat_n(at as u32, kept.height()));
            if kept.height() > 0 {
                rows.frames.push(PooledFrame::new(frames::with(kept, [entry])?, &pool)?);
            }
            Ok(())
        };
        let has_keys = keys.height() > 0;
        each_entry(store, schema, &entries, (|entry: &Entry| has_keys && is_read(entry), false), take).await?;
        let mut partitioner = Partitioner::of(config, &pool, schema);
        partitioner.bytes = partitioner.bytes.div_ceil(GROWTH);
        let mut ranges = store.workers().run(move || partitioner.split([keys, rows])).await?;
        ranges.retain(|[keys, _]| keys.height() > 0);
        ranges.reverse();
        Ok(Self { entries: entries.into(), schema: schema.clone(), pool, ranges })
    }

    /// The range at an index, in order of key.
    pub(crate) async fn range(&self, store: &mut Store, index: usize) -> Result<Option<Range>> {
        let Some([keys, pooled]) = self.ranges.iter().rev().nth(index) else { return Ok(None) };
        let keys = distinct(&keys.stacked(&self.pool)?)?;
        let mut rows = vec![DataFrame::empty(); self.entries.len()];
        for frame in &pooled.frames {
            let (frame, mut start) = (with_keys(&frame.get(&self.pool)?, &keys)?, 0);
            for run in frames::row_numbers(&frame, ENTRY)?.chunk_by(|a, b| a == b) {
                rows[run[0] as usize] = frame.slice(start, run.len()).drop(ENTRY)?;
                start += run.len() as i64;
            }
        }
        let now = match self.schema.shape.layout().is_keyed || self.schema.own {
            true => store.state_of(&self.schema, &keys).await?,
            false => self.as_journalled(&rows)?,
        };
        Ok(Some(Range { keys, now, rows }))
    }

    /// Rows appended to someone else's table cannot be found there, so the journal says which it has.
    fn as_journalled(&self, rows: &[DataFrame]) -> Result<Stored> {
        let layout = self.schema.kept_layout(Part::Rows);
        let mut stored = frames::stack([], &layout)?;
        for (entry, rows) in self.entries.iter().zip(rows).filter(|(_, rows)| rows.height() > 0) {
            stored = without_keys(&stored, rows)?;
            if matches!(entry.header.kind, Kind::Inverse { op: Op::Delete, .. }) {
                stored = frames::stack([&stored, rows], &layout)?;
            }
        }
        Ok(Stored { rows: stored, ..Stored::default() })
    }
}

impl Store {
    /// The whole rows of some keys in each part, with every column and their [`KEY`].
    pub(crate) async fn state_of(&mut self, schema: &Arc<Schema>, keys: &DataFrame) -> Result<Stored> {
        let (table, found_by) = (schema.table(), key_columns(keys, schema)?);
        let mut stored = Stored::default();
        let rows = if schema.shape.layout().is_keyed {
            for part in &KEPT_BY_KEY[1..] {
                let rows = self.fetch(&schema.by_key(*part), keys).await?;
                *stored.part_mut(*part) = frames::stack([&rows], &schema.kept_layout(*part))?;
            }
            self.rows_of(schema, &table.names(), &found_by).await?
        } else {
            self.fetch(&table, &found_by.drop(KEY)?).await?
        };
        let (schema, keys) = (schema.clone(), keys.clone());
        let finish = move || {
            let rows = with_keys(&with_identity(rows, &schema)?, &keys)?;
            Ok(Stored { rows: frames::stack([&rows], &schema.kept_layout(Part::Rows))?, ..stored })
        };
        self.workers().run(finish).await
    }
}
