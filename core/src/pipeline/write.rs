//! Merges a group's rows into the table, a partition at a time.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use hashbrown::HashMap;
use polars::prelude::DataFrame;
use serde::{Deserialize, Serialize};

use crate::commit::snapshot::WholeTable;
use crate::commit::{OpenTable, REASON, Writer, refusing, rejects};
use crate::config::{Context, Progress};
use crate::ingest::StagedGroup;
use crate::merge::task::{Step, dedupe_snapshot};
use crate::merge::{Collisions, distinct};
use crate::names::{ABSENT, KEY};
use crate::partition::Partitioner;
use crate::round::Round;
use crate::spill::{FrameParcels, Frames, Parcel, PooledFrame, SpillPool, Wire};
use crate::{Code, Outcomes, Report, Result, Rules, frames};

/// How many partitions are in memory at once.
pub(super) const READ_AHEAD: usize = 2;

/// The inputs of the merge of as many keys as fit in memory.
#[derive(Clone, Default)]
pub(super) struct Partition {
    pub rows: Frames,
    /// All the stored rows in its range, if they have been scanned.
    pub scanned: Option<Frames>,
    /// The live keys that a snapshot lacks.
    pub absent: Option<PooledFrame>,
}

impl Wire for Partition {
    fn size(&self) -> (usize, usize) {
        self.rows.size()
    }

    fn write(self, out: &mut Vec<u8>, pool: &SpillPool) -> Result<()> {
        self.rows.write(out, pool)?;
        self.scanned.write(out, pool)?;
        self.absent.write(out, pool)
    }

    fn read(bytes: &mut &[u8], pool: &Arc<SpillPool>) -> Result<Self> {
        Ok(Self { rows: Wire::read(bytes, pool)?, scanned: Wire::read(bytes, pool)?, absent: Wire::read(bytes, pool)? })
    }
}

/// What one task merges.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Work {
    /// Rows that it has yet to partition.
    Staged(FrameParcels),
    Compared {
        partitions: Parcel<Partition>,
        /// The keys that the snapshot has only rejected.
        unobserved: Parcel<PooledFrame>,
    },
}

impl Work {
    fn height(&self) -> usize {
        match self {
            Work::Staged(rows) => rows.height(),
            Work::Compared { partitions, .. } => partitions.rows,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Merge {
    pub staged: Arc<StagedGroup>,
    /// Set if the rows are the whole table.
    pub whole: Option<WholeTable>,
    /// The rules that come from the extracts.
    pub basis: Rules,
    /// Whether the outcomes are only counted.
    pub is_trial: bool,
    /// The run's rows that were merged before, and all of them. `None` if the extracts have only keys.
    pub progress: Option<(u64, u64)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct MergeInput {
    work: Work,
    /// The row numbers that are left to the tasks before it.
    reserved: usize,
    is_alone: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Written {
    pub report: Report,
    /// The rows of each source that were not written.
    pub unwritten: HashMap<String, u64>,
    /// How many absent keys the sink has kept, and why it kept the first.
    undeleted: usize,
    first_reason: Option<String>,
}

impl Merge {
    pub(super) async fn run(self, table: &mut OpenTable, work: Vec<Work>) -> Result<Written> {
        let (is_alone, mut rows) = (work.len() == 1, 0);
        let is_numbered = !self.staged.schema.shape.layout().is_keyed;
        let input = |work: Work| {
            let reserved = if is_numbered { rows } else { 0 };
            rows += work.height();
            MergeInput { work, reserved, is_alone }
        };
        let (inputs, name) = (work.into_iter().map(input).collect(), self.whole.as_ref().map(|it| it.name.clone()));
        let mut all = Written::default();
        for written in table.context.clone().run(self, table, inputs).await? {
            all.report.absorb(written.report);
            written
                .unwritten
                .into_iter()
                .for_each(|(source, count)| *all.unwritten.entry(source).or_default() += count);
            all.undeleted += written.undeleted;
            all.first_reason = all.first_reason.or(written.first_reason);
        }
        if let Some((name, reason)) = name.zip(all.first_reason.as_ref()) {
            let reason = format!("the sink would not delete {} absent keys: {reason}", all.undeleted);
            all.report.refuse(&name, Code::SinkRefused, reason);
        }
        Ok(all)
    }

    async fn partitions(&self, context: &Context, rows: FrameParcels) -> Result<Vec<Partition>> {
        let rows = rows.open(&context.pool).await?;
        let (partitioner, by_key) = (Partitioner::new(context, &self.staged.schema), self.staged.needs_key_ranges);
        let split = move || match by_key {
            true => Ok(partitioner.split([rows])?.into_iter().flatten().collect()),
            false => Ok(partitioner.slice(rows)),
        };
        Ok(context
            .workers()
            .run(split)
            .await?
            .into_iter()
            .map(|rows| Partition { rows, ..Partition::default() })
            .collect())
    }

    async fn try_out(&self, table: &mut OpenTable, mut loading: BoxStream<'_, Result<Loaded>>) -> Result<Written> {
        let schema = &self.staged.schema;
        // Rows that need other columns than the table has can only be matched by key, and are taken to differ.
        let is_by_key = schema.shape.layout().is_keyed && schema.table() != table.recorded.schema.table();
        let mut writer = Writer::new(table, Rules { reread_from: None, ..self.basis.clone() });
        while let Some(mut loaded) = loading.try_next().await? {
            if is_by_key {
                loaded.steps.iter_mut().for_each(|step| step.content.clear());
            }
            writer.try_out(loaded.steps).await?;
        }
        if is_by_key {
            let outcomes = &mut writer.report.outcomes;
            outcomes.updated += std::mem::take(&mut outcomes.unchanged);
        }
        Ok(Written { report: writer.report, ..Written::default() })
    }

    async fn write(&self, table: &mut OpenTable, mut loading: BoxStream<'_, Result<Loaded>>) -> Result<Written> {
        let Context { config, pool, .. } = table.context.clone();
        let mut writer = Writer::new(table, self.basis.clone())
            .resolving(!config.source.reads_files() || config.delivered.is_some());
        let mut colliding = Vec::new();
        while let Some(loaded) = loading.try_next().await? {
            writer.report.outcomes += loaded.outcomes;
            colliding.extend(loaded.colliding.map(|rows| PooledFrame::new(rows, &pool)).transpose()?);
            writer.write(loaded.steps, loaded.scanned).await?;
            if let Some((done, total)) = self.progress {
                (config.tuning.progress.0)(Progress::Merging { done: done + writer.report.total(), total });
            }
        }
        let (report, refused) = writer.finish().await?;
        let mut written = Written { report, ..Written::default() };
        let colliding = colliding.into_iter().map(|rows| (rows, Code::KeyCollision));
        for (rows, code) in colliding.chain(refused.into_iter().map(|rows| (rows, Code::SinkRefused))) {
            let rows = rows.get(&pool)?;
            if rows.schema().contains(ABSENT) {
                written.undeleted += rows.height();
                written.first_reason = written.first_reason.or(rows[REASON].str()?.get(0).map(String::from));
                continue;
            }
            rejects::store_unwritten(table, &self.staged, &rows, code, &mut written.unwritten, &mut written.report)
                .await?;
            if let Some(whole) = &self.whole {
                whole.record_unobserved(table, distinct(&frames::select(&rows, [KEY])?)?).await?;
            }
        }
        Ok(written)
    }
}

#[async_trait]
impl Round for Merge {
    const NAME: &str = "merge";
    type Site = OpenTable;
    type Input = MergeInput;
    type Output = Written;

    async fn task(self: Arc<Self>, context: &Context, table: &mut OpenTable, input: MergeInput) -> Result<Written> {
        let pool = &context.pool;
        let (count, partitions, unobserved) = match input.work {
            Work::Compared { partitions, unobserved } => (partitions.count, partitions.items(pool), unobserved),
            Work::Staged(rows) => {
                let partitions = self.partitions(context, rows).await?;
                (partitions.len(), stream::iter(partitions).map(Ok).boxed(), Parcel::default())
            }
        };
        let loading =
            Arc::new(PartitionReader::new(context, self.clone(), input.is_alone && count <= 1)).read_ahead(partitions);
        if self.is_trial {
            return self.try_out(table, loading).await;
        }
        if let Some(whole) = self.whole.as_ref().filter(|_| self.progress.is_some()) {
            for keys in unobserved.open(pool).await? {
                whole.record_unobserved(table, keys.get(pool)?).await?;
            }
        }
        table.recorded.state.numbered += input.reserved as i64;
        self.write(table, loading).await
    }
}

/// A partition's rows, ready to merge.
struct Loaded {
    steps: Vec<Step>,
    scanned: Option<DataFrame>,
    /// The duplicates that a snapshot had.
    outcomes: Outcomes,
    /// Rows that share a key by mistake, with that reason.
    colliding: Option<DataFrame>,
}

/// What turns partitions into steps, on any thread.
struct PartitionReader {
    context: Context,
    merge: Arc<Merge>,
    collisions: Option<Collisions>,
    sorter: Option<Partitioner>,
}

impl PartitionReader {
    /// Rows that are few enough for one partition keep their order.
    fn new(context: &Context, merge: Arc<Merge>, keeps_order: bool) -> Self {
        let (config, staged) = (&context.config, &merge.staged);
        let headers: Vec<_> = config.shape.key.iter().flat_map(|part| config.stager.headers_of(part)).collect();
        let keyed = staged.extracts.first().filter(|_| config.shape.layout().is_keyed);
        let collisions = keyed.and_then(|extract| Collisions::of(&extract.read.primary_key, &headers));
        let sorter = keyed.filter(|_| !keeps_order).map(|_| Partitioner::new(context, &staged.schema));
        Self { context: context.clone(), merge, collisions, sorter }
    }

    /// Reads each partition while the one before it is written.
    fn read_ahead(self: Arc<Self>, partitions: BoxStream<'_, Result<Partition>>) -> BoxStream<'_, Result<Loaded>> {
        let read = move |partition: Partition| {
            let reader = self.clone();
            async move { reader.context.workers().clone().run(move || reader.read(&partition)).await }
        };
        partitions.map_ok(read).try_buffered(READ_AHEAD).boxed()
    }

    fn read(&self, partition: &Partition) -> Result<Loaded> {
        let (pool, Merge { staged, whole, .. }) = (&self.context.pool, &*self.merge);
        let unpack = |rows: &Frames| self.sorter.as_ref().map_or_else(|| rows.stacked(pool), |it| it.sorted(rows));
        let scanned = partition.scanned.as_ref().map(unpack).transpose()?;
        let mut loaded = Loaded { steps: Vec::new(), scanned, outcomes: Outcomes::default(), colliding: None };
        if partition.rows.height() > 0 {
            let mut rows = staged.with_lineage(unpack(&partition.rows)?, whole.as_ref().map(|whole| whole.time))?;
            if let Some(collisions) = &self.collisions {
                let [apart, together] = collisions.split(rows)?;
                rows = apart;
                let causes = std::iter::repeat((None, &*collisions.reason));
                loaded.colliding = (together.height() > 0).then(|| refusing(together, causes)).transpose()?;
            }
            let shape = &staged.schema.shape;
            if shape.snapshot.is_some() && shape.layout().is_keyed {
                (rows, loaded.outcomes) = dedupe_snapshot(&rows)?;
            }
            loaded.steps = staged.steps(rows)?;
        }
        if let Some((keys, whole)) = partition.absent.as_ref().zip(whole.as_ref()) {
            loaded.steps.push(Step::of_absent(keys.get(pool)?, &whole.name, whole.time)?);
        }
        Ok(loaded)
    }
}
