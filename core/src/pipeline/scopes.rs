//! Compares an extract with the scopes of which it is the whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryStreamExt;
use polars::prelude::{DataFrame, DataType};

use super::group::Task;
use crate::commit::OpenTable;
use crate::commit::snapshot::{Shortfall, WholeTable};
use crate::ingest::{ReadExtract, StagedGroup};
use crate::merge::task::Unseen;
use crate::merge::{Scoping, Timetable, latest};
use crate::names::{AS_OF, FILE, KEY, fold, quoted};
use crate::partition::Partitioner;
use crate::spill::{Frames, PooledFrame};
use crate::store::Among;
use crate::store::records::ScopeRow;
use crate::{Code, ColumnBuilder, Outcomes, Result, Rules, Type, Value, frames};

/// What an extract's scopes have, by their texts.
type Tallies = BTreeMap<String, Tally>;

#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    staged: usize,
    live: usize,
    absent: usize,
}

/// What must be stored before the extract's rows are merged.
pub(super) struct Replacement {
    /// There are none if its absences cannot be trusted.
    snapshots: Vec<ScopeRow>,
    /// In `append`, the numbers of the rows that it replaces.
    replaced: Vec<PooledFrame>,
}

impl Replacement {
    pub(super) fn is_doubted(&self) -> bool {
        self.snapshots.is_empty()
    }

    /// Returns how many rows it has removed.
    pub(super) async fn record(self, table: &mut OpenTable) -> Result<u64> {
        table.store.put(&self.snapshots).await?;
        for numbers in &self.replaced {
            table.remove_appended(&numbers.get(&table.context.pool)?).await?;
        }
        Ok(self.replaced.iter().map(|numbers| numbers.height as u64).sum())
    }
}

fn count(
    tallies: &mut Tallies,
    scoping: &Scoping,
    rows: &DataFrame,
    field: fn(&mut Tally) -> &mut usize,
) -> Result<()> {
    for scope in scoping.of(rows)?.str()?.iter().flatten() {
        match tallies.get_mut(scope) {
            Some(tally) => *field(tally) += 1,
            None => *field(tallies.entry(scope.into()).or_default()) += 1,
        }
    }
    Ok(())
}

fn texts_of<'a>(scopes: impl Iterator<Item = &'a String>) -> DataFrame {
    ColumnBuilder::collect(KEY, Type::Text, scopes.map(|scope| Value::Text(scope))).into_frame()
}

/// One row for each scope.
fn distinct_scopes(scoping: &Scoping, values: DataFrame) -> Result<DataFrame> {
    let texts = scoping.of(&values)?;
    let values =
        frames::filter(&frames::with(values, [texts.clone()])?, texts.is_not_null().iter().flatten().collect())?;
    Ok(latest(&values, &[KEY.into()], &Rules::default())?.0.drop(KEY)?)
}

/// The scopes that an extract names, by its rows or from outside them.
async fn named(
    table: &mut OpenTable,
    staged: &StagedGroup,
    rows: &Arc<Frames>,
    scoping: &Scoping,
) -> Result<(Tallies, Option<DataFrame>)> {
    let (read, pool) = (&staged.extracts[0].read, table.context.pool.clone());
    let is_by_file = staged.schema.shape.is_scoped_by_file();
    let needs_former = read.before.is_some() && (is_by_file || rows.height() == 0);
    let former = if needs_former { table.store.scopes_of(&read.source).await? } else { Vec::new() };
    if is_by_file {
        let editions = || former.iter().map(|row| (&*row.file, row.as_of)).chain([(file_of(read), read.origin.as_of)]);
        let values = frames::of_columns(vec![
            ColumnBuilder::collect(FILE, Type::Text, editions().map(|(file, _)| Value::Text(file))),
            ColumnBuilder::collect(AS_OF, Type::TimestampUtc, editions().map(|(_, time)| time.into())),
        ])?;
        let tally = |scope: &str| (scope.to_string(), Tally { staged: rows.height(), ..Tally::default() });
        let tallies = scoping.of(&values)?.str()?.iter().flatten().map(tally).collect();
        return Ok((tallies, Some(distinct_scopes(scoping, values)?)));
    }
    let defs = staged.schema.table().select(scoping.columns())?;
    let layout: Vec<_> = defs.iter().map(|def| (fold(&def.name), def.ty.dtype())).collect();
    let (pieces, outside, scoping) = (rows.clone(), staged.extracts[0].outside_scopes.clone(), scoping.clone());
    let find = move || {
        let under_stored_names = |rows: &DataFrame| {
            let mut values = frames::stack([rows], &layout)?;
            values.set_column_names(scoping.columns())?;
            Ok::<_, crate::Error>(values)
        };
        let (mut tallies, mut found) = (Tallies::new(), Vec::new());
        for piece in &pieces.frames {
            let values = under_stored_names(&piece.get(&pool)?)?;
            count(&mut tallies, &scoping, &values, |tally| &mut tally.staged)?;
            found.push(distinct_scopes(&scoping, values)?);
        }
        for values in &outside {
            let values = under_stored_names(values)?;
            scoping.of(&values)?.str()?.iter().flatten().for_each(|scope| _ = tallies.entry(scope.into()).or_default());
            found.push(values);
        }
        drop(pieces);
        let layout = frames::layout(&under_stored_names(&DataFrame::empty())?);
        Ok((tallies, distinct_scopes(&scoping, frames::stack(&found, &layout)?)?))
    };
    let (tallies, values) = table.context.workers().run(find).await?;
    if tallies.is_empty() {
        // A file that has been emptied speaks of the scopes that it had.
        return Ok((former.into_iter().map(|row| (row.scope, Tally::default())).collect(), None));
    }
    Ok((tallies, Some(values).filter(|_| rows.bytes() <= table.context.config.partition_bytes())))
}

/// The name that its rows have in the table.
fn file_of(read: &ReadExtract) -> &str {
    read.loaded_as.as_ref().unwrap_or(&read.origin.name)
}

/// The tasks of an extract and what it replaces, or else why it is refused.
pub(super) async fn compare(
    table: &mut OpenTable,
    staged: &mut StagedGroup,
    whole: &WholeTable,
) -> Result<Result<(Vec<Task>, Replacement), (Code, String)>> {
    let (config, schema) = (table.context.config.clone(), staged.schema.clone());
    let scoping = schema.scoping().ok_or_else(|| crate::Error::internal("the table has no scope"))?;
    let (rows, is_keyed) = (Arc::new(staged.take_rows()), schema.shape.layout().is_keyed);
    let (mut tallies, values) = named(table, staged, &rows, &scoping).await?;
    let rows = Arc::into_inner(rows).ok_or_else(|| crate::Error::internal("the staged rows are still in use"))?;
    let timetable = table.store.timetable(texts_of(tallies.keys()).into_columns()).await?;
    let file = file_of(&staged.extracts[0].read).to_string();
    if let Some(reason) = unplaced_edit(&config, &staged.extracts[0].read, &timetable) {
        return Ok(Err((Code::UnplacedEdit, reason)));
    }

    let is_by_file = schema.shape.is_scoped_by_file();
    let snapshot = |scope: &String| {
        // A file's editions replace each other in the order of their loads, whatever times they were saved with.
        let edition = timetable.newest(Some(scope)).filter(|_| is_by_file);
        ScopeRow {
            scope: scope.clone(),
            load_id: table.recorded.load_id(),
            source: whole.source.clone(),
            as_of: edition.map_or(whole.time, |edition| edition.as_of),
            file: edition.map_or(&file, |edition| &edition.file).clone(),
            undone: false,
        }
    };
    // Appended rows have no key that a reject could hide.
    let is_trusted = whole.doubt.is_none() || !is_keyed;
    let snapshots: Vec<_> = tallies.keys().filter(|_| is_trusted).map(snapshot).collect();
    // Where a newer extract has the scope, only a history still knows what was live at this one's time.
    let is_late = |scope: &String| !is_by_file && timetable.is_replaced(Some(scope), whole.time, &file);
    let is_outranked = |scope: &String| {
        let mut others = timetable.since(Some(scope), whole.time.timestamp_micros()).map(|at| &timetable.rows[at]);
        others.any(|other| other.as_of == whole.time && other.file > file)
    };
    tallies.retain(|scope, _| if schema.shape.layout().keeps_history { !is_outranked(scope) } else { !is_late(scope) });
    let texts = texts_of(tallies.keys());
    let values = values.map(|values| {
        let keyed = frames::with(values.clone(), [scoping.of(&values)?])?;
        Ok::<_, crate::Error>(crate::merge::with_keys(&keyed, &texts)?.drop(KEY)?)
    });
    let among = Among { values: values.transpose()?, scoping, texts };

    let (tasks, replaced) = match is_keyed {
        true => (keyed(table, staged, rows, whole, &among, &mut tallies).await?, Vec::new()),
        false => {
            let tasks = Partitioner::new(&table.context, &schema).slice(rows).into_iter();
            (tasks.map(|rows| Task { rows, ..Task::default() }).collect(), appended(table, &among, &mut tallies).await?)
        }
    };
    let shortfall =
        |tally: &Tally| Shortfall { live: tally.live, absent: tally.absent, has_no_rows: tally.staged == 0 };
    let excess = tallies.iter().find_map(|(scope, tally)| Some((scope, shortfall(tally).excess(&config)?)));
    if let Some((scope, excess)) = excess {
        let subject = match is_by_file {
            true => "the edited file".into(),
            false => format!("for the scope {}, the snapshot", quoted(scope)),
        };
        if let Some(reason) = whole.refusal(table, &subject, excess) {
            return Ok(Err((Code::Brake, reason)));
        }
    }
    // A trial merge does not see these deletes, as its snapshots are not stored.
    let removed = Outcomes { removed: tallies.values().map(|tally| tally.absent as u64).sum(), ..Outcomes::default() };
    let trial = staged.extracts[0].read.trial.as_ref().and_then(|trial| trial.refusal(schema.shape.layout(), removed));
    Ok(trial.map_or(Ok((tasks, Replacement { snapshots, replaced })), Err))
}

/// A file's modified time must not put its old rows over a scope's newer ones, only because it was mended.
fn unplaced_edit(config: &crate::config::Config, read: &ReadExtract, timetable: &Timetable) -> Option<String> {
    let (before, _) = read.before.as_ref().filter(|_| !config.trusts_time(&read.origin) && !read.is_accepted)?;
    let is_between = |other: &&ScopeRow| {
        other.source != read.source && before.as_of < other.as_of && other.as_of < read.origin.as_of
    };
    let ScopeRow { scope, file, .. } = timetable.rows.iter().find(is_between)?;
    Some(format!(
        "it was edited after {file} had replaced it in the scope {}, so its modified time is no longer its time; set `as_of`, or to mend it at the time that it had, name it in `accept`",
        quoted(scope)
    ))
}

/// Partitions the keys that are live in the scopes beside the extract's rows, and finds those that it lacks.
async fn keyed(
    table: &mut OpenTable,
    staged: &mut StagedGroup,
    rows: Frames,
    whole: &WholeTable,
    among: &Among,
    tallies: &mut Tallies,
) -> Result<Vec<Task>> {
    let (old, context) = (table.recorded.schema.clone(), table.context.clone());
    let (mut columns, scoping) = (old.lookup_names(), among.scoping.clone());
    columns.extend(scoping.columns().iter().filter(|name| !columns.contains(name)).cloned().collect::<Vec<_>>());
    let mut live = Frames::default();
    if !tallies.is_empty() && old.exists && old.table().select(&columns).is_ok() {
        live.frames =
            table.store.live_rows_among(&old, &columns, Some(whole.time.into()), Some(among), &context.pool).await?;
    }
    let defs = staged.schema.table().select(columns.iter().filter(|name| *name != KEY))?;
    live.layout =
        defs.into_iter().map(|def| (def.name, def.ty.dtype())).chain([(KEY.into(), DataType::String)]).collect();

    let (tables, partitioner) = ([rows, staged.take_rejected_keys(), live], Partitioner::new(&context, &staged.schema));
    let (mut counted, is_trusted) = (std::mem::take(tallies), whole.doubt.is_none());
    let compare = move || {
        let (pool, mut tasks) = (&partitioner.pool, Vec::new());
        let pooled = |keys: DataFrame| (keys.height() > 0).then(|| PooledFrame::new(keys, pool)).transpose();
        for [rows, rejected, live] in partitioner.split(tables)? {
            let live = live.stacked(pool)?;
            let Unseen { absent, unobserved } =
                Unseen::of(&rows.only(|name| name == KEY, pool)?, &rejected.stacked(pool)?, &live)?;
            count(&mut counted, &scoping, &live, |tally| &mut tally.live)?;
            count(&mut counted, &scoping, &absent, |tally| &mut tally.absent)?;
            let absent = if is_trusted { pooled(absent)? } else { None };
            tasks.push(Task { rows, scanned: None, absent, unobserved: pooled(unobserved)? });
        }
        Ok((tasks, counted))
    };
    let tasks;
    (tasks, *tallies) = context.workers().run(compare).await?;
    Ok(tasks)
}

/// The numbers of the rows that the scopes have now.
async fn appended(table: &mut OpenTable, among: &Among, tallies: &mut Tallies) -> Result<Vec<PooledFrame>> {
    const AT_ONCE: usize = 1 << 14;
    let (schema, pool): (Arc<_>, _) = (table.recorded.schema.clone(), table.context.pool.clone());
    let (numbers, mut replaced) = (schema.table().key, Vec::new());
    if !schema.exists || tallies.is_empty() {
        return Ok(replaced);
    }
    let mut pieces =
        table.store.rows_among(&schema, &[&numbers, among.scoping.columns()].concat(), None, Some(among)).await?;
    while let Some(rows) = pieces.try_next().await? {
        count(tallies, &among.scoping, &rows, |tally| &mut tally.live)?;
        for start in (0..rows.height()).step_by(AT_ONCE) {
            replaced.push(PooledFrame::new(frames::select(&rows.slice(start as i64, AT_ONCE), &numbers)?, &pool)?);
        }
    }
    tallies.values_mut().for_each(|tally| tally.absent = tally.live.saturating_sub(tally.staged));
    Ok(replaced)
}
