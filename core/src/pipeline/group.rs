//! Takes one staged group through partition, merge and commit.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use hashbrown::HashMap;
use polars::prelude::{DataFrame, DataType};
use rayon::prelude::*;

use super::scopes;
use crate::commit::snapshot::{Shortfall, Standing, WholeTable};
use crate::commit::{OpenTable, REASON, Writer, refusing, rejects};
use crate::config::{Context, Progress};
use crate::ingest::StagedGroup;
use crate::journal::Kind;
use crate::merge::task::{Step, Unseen, dedupe_snapshot};
use crate::merge::{Collisions, distinct};
use crate::names::{ABSENT, KEY};
use crate::partition::Partitioner;
use crate::plan::Coverage;
use crate::spill::{Frames, PooledFrame};
use crate::{Code, Outcomes, Report, Result, Rules, frames};

/// How many ranges of keys are in memory at once.
const READ_AHEAD: usize = 2;

/// Extracts that are merged together.
pub(super) struct Group {
    pub staged: StagedGroup,
    /// Set if they are the whole table.
    pub whole: Option<WholeTable>,
    /// See [`Rules::reread_from`].
    pub reread_from: Option<i64>,
    /// Whether the source is read by a cursor.
    pub has_cursor: bool,
    /// The run's rows that were merged before, and all of them.
    pub done: u64,
    pub total: u64,
}

/// The inputs of the merge of one range of keys.
#[derive(Default)]
pub(super) struct Task {
    pub rows: Frames,
    /// All the stored rows in that range, if they have been scanned.
    pub scanned: Option<Frames>,
    /// The live keys that a snapshot lacks.
    pub absent: Option<PooledFrame>,
    /// The keys that it has only rejected.
    pub unobserved: Option<PooledFrame>,
}

/// A task's rows, ready to merge.
struct Loaded {
    steps: Vec<Step>,
    scanned: Option<DataFrame>,
    /// The duplicates that a snapshot had.
    outcomes: Outcomes,
    /// Rows that share a key by mistake, with that reason.
    colliding: Option<DataFrame>,
}

/// What turns tasks into steps, on any thread.
struct TaskReader {
    context: Context,
    staged: StagedGroup,
    whole: Option<WholeTable>,
    collisions: Option<Collisions>,
    /// What sorts each task's rows. Those that are few enough for one task keep their order.
    sorter: Option<Partitioner>,
}

pub(super) async fn load(table: &mut OpenTable, mut group: Group) -> Result<Report> {
    let coverage = group.staged.extracts.first().map_or(Coverage::Snapshot, |extract| extract.read.coverage);
    let mut report = Report::default();
    let mut basis = basis(table, &group, coverage);
    let (mut standing, mut replacement) = (None, None);
    let tasks = match &group.whole {
        None => partition(&table.context, &mut group.staged).await?,
        Some(whole) if group.staged.schema.shape.is_scoped() && coverage.has_rows() => {
            match scopes::compare(table, &mut group.staged, whole).await? {
                Ok((tasks, of_scopes)) => {
                    report.notes.extend(whole.doubt_note().filter(|_| of_scopes.is_doubted()));
                    replacement = Some(of_scopes);
                    tasks
                }
                Err((code, reason)) => {
                    report.refuse(&whole.name, code, reason);
                    return Ok(report);
                }
            }
        }
        Some(whole) => {
            let standing = standing.insert(whole.standing(table).await?);
            if let Some(rival) = standing.rival.as_ref().filter(|rival| rival.source != whole.source) {
                let (name, other) = (&whole.name, &rival.file);
                report.notes.push(format!("{name} and {other} are snapshots of the same time, so the later name wins"));
                if other > name {
                    table.journal(Kind::Outranked { time: whole.time, name: name.clone() }, None).await?;
                    return outranked(table, &group.staged, report).await;
                }
            }
            let (tasks, shortfall) = compare(table, &mut group.staged, whole, standing, coverage).await?;
            if let Some(reason) = whole.brake(table, standing, shortfall) {
                report.refuse(&whole.name, Code::Brake, reason);
                return Ok(report);
            }
            report.notes.extend(whole.doubt_note());
            basis.snapshots = whole.for_merge(table, standing);
            tasks
        }
    };
    let reader = Arc::new(TaskReader::new(table, group.staged, group.whole, tasks.len()));
    if !coverage.has_rows() {
        report.absorb(write(table, &reader, tasks, basis, None).await?.0);
        return Ok(report);
    }
    let tasks: Vec<_> = tasks.into_iter().map(Arc::new).collect();
    if let Some((file, code, reason)) = fails_trial(table, &reader, &tasks, &basis).await? {
        report.refuse(&file, code, reason);
        return Ok(report);
    }
    let is_first = !table.recorded.schema.exists;
    report.absorb(table.begin_group(&reader.staged).await?);
    if let Some(replacement) = replacement {
        report.outcomes.removed += replacement.record(table).await?;
    }
    if let Some(whole) = &reader.whole {
        if let Some(standing) = &standing {
            whole.record(table, standing).await?;
        }
        for keys in tasks.iter().filter_map(|task| task.unobserved.as_ref()) {
            whole.record_unobserved(table, keys.get(&reader.context.pool)?).await?;
        }
    }
    let (written, unwritten) =
        write(table, &reader, tasks, basis, Some((group.done + report.total(), group.total))).await?;
    if let Some((whole, standing)) = reader.whole.as_ref().zip(standing).filter(|_| !is_first) {
        whole.close(table, standing, reader.staged.content()).await?;
    }
    table.end_group(&reader.staged, &unwritten, written.refused.is_empty()).await?;
    report.absorb(written);
    Ok(report)
}

/// Deletes the stored rows whose keys a group lists.
pub(super) async fn delete_listed(
    table: &mut OpenTable,
    mut staged: StagedGroup,
    time: DateTime<Utc>,
) -> Result<Report> {
    let schema = table.recorded.schema.clone();
    let context = table.context.clone();
    let listed = staged.take_rows();
    let partitioner = Partitioner::new(&context, &schema);
    let mut tasks = Vec::new();
    for [listed] in context.workers().run(move || partitioner.split([listed])).await? {
        let listed = listed.stacked(&context.pool)?;
        let mut keys = frames::select(&listed, schema.folded_key().iter().map(String::as_str).chain([KEY]))?;
        keys.set_column_names(&[schema.key_names(), vec![KEY.into()]].concat())?;
        rejects::resolve_keys(table, &keys).await?;
        let absent = table.store.live_among(&schema, &distinct(&keys)?).await?;
        tasks.push(Task { absent: Some(PooledFrame::new(absent, &context.pool)?), ..Task::default() });
    }
    let name = staged.extracts.first().map(|extract| extract.read.origin.name.clone()).unwrap_or_default();
    let whole = WholeTable { time, name, source: String::new(), doubt: None, known_as: Vec::new() };
    let reader = Arc::new(TaskReader::new(table, staged, Some(whole), tasks.len()));
    Ok(write(table, &reader, tasks, Rules::default(), None).await?.0)
}

/// The rules that come from the extracts.
fn basis(table: &OpenTable, group: &Group, coverage: Coverage) -> Rules {
    let config = &table.context.config;
    let is_current =
        table.recorded.has_one_source(config) && !config.source.reads_files() && coverage != Coverage::Replay;
    Rules {
        feed: coverage.is_feed(),
        in_order: is_current && group.has_cursor,
        live: is_current && config.tuning.deleted_when.is_none() && config.tuning.deleted_by_value.is_none(),
        reread_from: group.reread_from,
        ..Rules::default()
    }
}

async fn partition(context: &Context, staged: &mut StagedGroup) -> Result<Vec<Task>> {
    let partitioner = Partitioner::new(context, &staged.schema);
    let (rows, needs_key_ranges) = (staged.take_rows(), staged.needs_key_ranges);
    let split = move || match needs_key_ranges {
        true => Ok(partitioner.split([rows])?.into_iter().flatten().collect()),
        false => Ok(partitioner.slice(rows)),
    };
    Ok(context.workers().run(split).await?.into_iter().map(|rows| Task { rows, ..Task::default() }).collect())
}

/// Scans the table once, partitions its rows beside a snapshot's, and finds the keys that the snapshot lacks.
async fn compare(
    table: &mut OpenTable,
    staged: &mut StagedGroup,
    whole: &WholeTable,
    standing: &Standing,
    coverage: Coverage,
) -> Result<(Vec<Task>, Shortfall)> {
    let context = table.context.clone();
    let (old, new) = (table.recorded.schema.clone(), staged.schema.clone());
    let shape = &old.shape;
    // The newest snapshot of a history changes only the current versions, so the scan gives all that its merge needs.
    let is_enough = !shape.layout().keeps_history || (shape.snapshot.is_some() && !standing.is_late);
    let scans_rows = old.own && old.flag().is_none() && coverage.has_rows() && is_enough;
    let merger = &*context.config.merger;
    let address = old.lookup_names();
    let wanted = match scans_rows {
        true => new.fetched(merger.fetch(), &new.rules(merger, staged.content(), &Rules::default())),
        false => address.clone(),
    };
    let stored = old.table();
    let columns: Vec<_> = wanted.iter().filter(|name| stored.find(name).is_some()).cloned().collect();
    let time = standing.is_late.then(|| whole.time.into());
    let frames = table.store.live_rows(&old, &columns, time, &context.pool).await?;
    let wanted = new.table().select(wanted.iter().filter(|name| *name != KEY))?;
    let layout = wanted.into_iter().map(|def| (def.name, def.ty.dtype())).chain([(KEY.into(), DataType::String)]);
    let live = Frames { frames, layout: layout.collect() };

    let has_no_rows = staged.extracts.iter().all(|extract| extract.read.rows == extract.read.filtered);
    let mut shortfall = Shortfall { live: live.height(), absent: 0, has_no_rows };
    let tables = [staged.take_rows(), staged.take_rejected_keys(), live];
    let partitioner = Partitioner::new(&context, &new);
    let is_trusted = whole.doubt.is_none();
    let compare = move || {
        let pool = &partitioner.pool;
        let pooled = |keys: DataFrame| (keys.height() > 0).then(|| PooledFrame::new(keys, pool)).transpose();
        let compare = |[rows, rejected, live]: [Frames; 3]| {
            let is_key = |name: &str| name == KEY;
            let addresses = live.only(|name| is_key(name) || address.iter().any(|part| part == name), pool)?;
            let Unseen { absent, unobserved } =
                Unseen::of(&rows.only(is_key, pool)?, &rejected.stacked(pool)?, &addresses)?;
            let count = absent.height();
            let task = Task {
                rows: if coverage.has_rows() { rows } else { Frames::default() },
                scanned: scans_rows.then_some(live),
                absent: if is_trusted { pooled(absent)? } else { None },
                unobserved: pooled(unobserved)?,
            };
            Ok((task, count))
        };
        let (mut ranges, mut tasks) = (partitioner.split(tables)?.into_iter().peekable(), Vec::new());
        // Only as many at once as are read ahead for a merge, so that memory does not grow with the threads.
        while ranges.peek().is_some() {
            let some: Vec<_> = ranges.by_ref().take(READ_AHEAD).collect();
            for (task, absent) in some.into_par_iter().map(compare).collect::<Result<Vec<_>>>()? {
                shortfall.absent += absent;
                tasks.push(task);
            }
        }
        Ok((tasks, shortfall))
    };
    context.workers().run(compare).await
}

/// Counts a snapshot that lost its tie with another.
async fn outranked(table: &mut OpenTable, staged: &StagedGroup, mut report: Report) -> Result<Report> {
    report.outcomes.ties += 1;
    report.outcomes.stale +=
        staged.extracts.iter().flat_map(|extract| &extract.rows).map(|rows| rows.height as u64).sum::<u64>();
    report.absorb(table.count(staged).await?);
    table.end_group(staged, &HashMap::new(), true).await?;
    Ok(report)
}

/// Merges a file that is on trial without writing it, and gives its name and why it is refused, if it is.
async fn fails_trial(
    table: &mut OpenTable,
    reader: &Arc<TaskReader>,
    tasks: &[Arc<Task>],
    basis: &Rules,
) -> Result<Option<(String, Code, String)>> {
    let [extract] = &reader.staged.extracts[..] else { return Ok(None) };
    let Some(trial) = &extract.read.trial else { return Ok(None) };
    let layout = reader.staged.schema.shape.layout();
    let outcomes = if layout.is_keyed && reader.staged.schema.table() != table.recorded.schema.table() {
        // Rows that need other columns than the table has are not its rows.
        Outcomes { updated: 1, ..Outcomes::default() }
    } else {
        let mut writer = Writer::new(table, Rules { reread_from: None, ..basis.clone() });
        let mut loading = reader.read_ahead(tasks.to_vec());
        while let Some(loaded) = loading.try_next().await? {
            writer.try_out(loaded.steps).await?;
        }
        writer.report.outcomes
    };
    Ok(trial.refusal(layout, outcomes).map(|(code, reason)| (extract.read.origin.name.clone(), code, reason)))
}

/// Merges and writes tasks. Also counts the rows of each source that were not written.
async fn write(
    table: &mut OpenTable,
    reader: &Arc<TaskReader>,
    tasks: Vec<impl Into<Arc<Task>>>,
    basis: Rules,
    progress: Option<(u64, u64)>,
) -> Result<(Report, HashMap<String, u64>)> {
    let TaskReader { context, staged, whole, .. } = &**reader;
    let mut writer =
        Writer::new(table, basis).resolving(!context.config.source.reads_files() || context.config.delivered.is_some());
    let mut loading = reader.read_ahead(tasks.into_iter().map(Into::into).collect());
    let mut colliding = Vec::new();
    while let Some(loaded) = loading.try_next().await? {
        writer.report.outcomes += loaded.outcomes;
        colliding.extend(loaded.colliding.map(|rows| PooledFrame::new(rows, &context.pool)).transpose()?);
        writer.write(loaded.steps, loaded.scanned).await?;
        if let Some((done, total)) = progress {
            (context.config.tuning.progress.0)(Progress::Merging { done: done + writer.report.total(), total });
        }
    }
    let (mut report, refused) = writer.finish().await?;
    let (mut counts, mut undeleted) = (HashMap::new(), Undeleted::default());
    let colliding = colliding.into_iter().map(|rows| (rows, Code::KeyCollision));
    for (rows, code) in colliding.chain(refused.into_iter().map(|rows| (rows, Code::SinkRefused))) {
        let rows = rows.get(&context.pool)?;
        if rows.schema().contains(ABSENT) {
            undeleted.add(&rows)?;
            continue;
        }
        rejects::store_unwritten(table, staged, &rows, code, &mut counts, &mut report).await?;
        if let Some(whole) = whole {
            whole.record_unobserved(table, distinct(&frames::select(&rows, [KEY])?)?).await?;
        }
    }
    if let Some((whole, reason)) = whole.as_ref().zip(undeleted.first_reason) {
        let reason = format!("the sink would not delete {} absent keys: {reason}", undeleted.count);
        report.refuse(&whole.name, Code::SinkRefused, reason);
    }
    Ok((report, counts))
}

/// The absent keys that the sink has kept.
#[derive(Default)]
struct Undeleted {
    count: usize,
    first_reason: Option<String>,
}

impl Undeleted {
    fn add(&mut self, rows: &DataFrame) -> Result<()> {
        self.count += rows.height();
        self.first_reason = self.first_reason.take().or(rows[REASON].str()?.get(0).map(String::from));
        Ok(())
    }
}

impl TaskReader {
    fn new(table: &OpenTable, staged: StagedGroup, whole: Option<WholeTable>, tasks: usize) -> Self {
        let config = &table.context.config;
        let headers: Vec<_> = config.shape.key.iter().flat_map(|part| config.stager.headers_of(part)).collect();
        let keyed = staged.extracts.first().filter(|_| config.shape.layout().is_keyed);
        let collisions = keyed.and_then(|extract| Collisions::of(&extract.read.primary_key, &headers));
        let sorter = keyed.filter(|_| tasks > 1).map(|_| Partitioner::new(&table.context, &staged.schema));
        Self { context: table.context.clone(), staged, whole, collisions, sorter }
    }

    /// Reads each task while the one before it is written.
    fn read_ahead(self: &Arc<Self>, tasks: Vec<Arc<Task>>) -> BoxStream<'static, Result<Loaded>> {
        let reader = self.clone();
        let read = move |task: Arc<Task>| {
            let reader = reader.clone();
            async move { reader.context.workers().clone().run(move || reader.read(&task)).await }
        };
        stream::iter(tasks).map(read).buffered(READ_AHEAD).boxed()
    }

    fn read(&self, task: &Task) -> Result<Loaded> {
        let pool = &self.context.pool;
        let unpack = |rows: &Frames| self.sorter.as_ref().map_or_else(|| rows.stacked(pool), |it| it.sorted(rows));
        let scanned = task.scanned.as_ref().map(unpack).transpose()?;
        let mut loaded = Loaded { steps: Vec::new(), scanned, outcomes: Outcomes::default(), colliding: None };
        if task.rows.height() > 0 {
            let mut rows =
                self.staged.with_lineage(unpack(&task.rows)?, self.whole.as_ref().map(|whole| whole.time))?;
            if let Some(collisions) = &self.collisions {
                let [apart, together] = collisions.split(rows)?;
                rows = apart;
                let causes = std::iter::repeat((None, &*collisions.reason));
                loaded.colliding = (together.height() > 0).then(|| refusing(together, causes)).transpose()?;
            }
            let shape = &self.staged.schema.shape;
            if shape.snapshot.is_some() && shape.layout().is_keyed {
                (rows, loaded.outcomes) = dedupe_snapshot(&rows)?;
            }
            loaded.steps = self.staged.steps(rows)?;
        }
        if let Some((keys, whole)) = task.absent.as_ref().zip(self.whole.as_ref()) {
            loaded.steps.push(Step::of_absent(keys.get(pool)?, &whole.name, whole.time)?);
        }
        Ok(loaded)
    }
}
