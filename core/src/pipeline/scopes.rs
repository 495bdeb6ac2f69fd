//! Compares an extract with the scopes of which it is the whole.

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use polars::prelude::{DataFrame, DataType};
use serde::{Deserialize, Serialize};

use super::compare::{Compare, Tallies, Tally};
use super::group::share_out;
use super::shuffle::{self, Scan};
use super::write::Work;
use crate::commit::OpenTable;
use crate::commit::snapshot::{Shortfall, WholeTable};
use crate::config::Context;
use crate::ingest::{ReadExtract, StagedExtract, StagedGroup};
use crate::merge::{Scoping, Timetable, latest};
use crate::names::{AS_OF, FILE, KEY, fold, quoted};
use crate::round::{Round, ShardWork, SmallFrame};
use crate::spill::{Layout, Parcel, PooledFrame, layout};
use crate::store::records::ScopeRow;
use crate::store::schema::Schema;
use crate::store::{Among, Store};
use crate::{Code, ColumnBuilder, Outcomes, Result, Rules, Type, Value, frames};

/// What must be stored before the extract's rows are merged.
pub(super) struct Replacement {
    /// There are none if its absences cannot be trusted.
    snapshots: Vec<ScopeRow>,
    /// In `append`, the numbers of the rows that it replaces.
    replaced: Vec<Parcel<PooledFrame>>,
}

impl Replacement {
    pub(super) fn is_doubted(&self) -> bool {
        self.snapshots.is_empty()
    }

    /// Returns how many rows it has removed.
    pub(super) async fn record(self, table: &mut OpenTable) -> Result<u64> {
        table.store.put(&self.snapshots).await?;
        let removed = self.replaced.iter().map(|numbers| numbers.rows as u64).sum();
        table.context.clone().run(RemoveAppended, table, self.replaced).await.map(|_| removed)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct RemoveAppended;

#[async_trait]
impl Round for RemoveAppended {
    const NAME: &str = "remove replaced";
    type Site = OpenTable;
    type Input = Parcel<PooledFrame>;
    type Output = ();

    async fn task(self: Arc<Self>, context: &Context, table: &mut OpenTable, replaced: Self::Input) -> Result<()> {
        for numbers in replaced.open(&context.pool).await? {
            table.remove_appended(&numbers.get(&context.pool)?).await?;
        }
        Ok(())
    }
}

/// Counts the staged rows of each scope, and finds its values.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct NameScopes {
    scoping: Scoping,
    /// Its columns, under their folded names.
    #[serde(with = "layout")]
    layout: Layout,
}

impl NameScopes {
    fn under_stored_names(&self, rows: &DataFrame) -> Result<DataFrame> {
        let mut values = frames::stack([rows], &self.layout)?;
        values.set_column_names(self.scoping.columns())?;
        Ok(values)
    }

    fn distinct(&self, values: &[DataFrame]) -> Result<DataFrame> {
        let layout = frames::layout(&self.under_stored_names(&DataFrame::empty())?);
        distinct_scopes(&self.scoping, frames::stack(values, &layout)?)
    }
}

#[async_trait]
impl ShardWork for NameScopes {
    const NAME: &str = "name scopes";
    type Job = Parcel<PooledFrame>;
    type Done = (Tallies, SmallFrame);

    fn weight(rows: &Self::Job) -> usize {
        rows.bytes
    }

    async fn work(self: Arc<Self>, context: &Context, rows: Self::Job) -> Result<Self::Done> {
        let (rows, pool) = (rows.open(&context.pool).await?, context.pool.clone());
        let find = move || {
            let (mut tallies, mut found) = (Tallies::default(), Vec::new());
            for piece in rows {
                let values = self.under_stored_names(&piece.get(&pool)?)?;
                tallies.count(Some(&self.scoping), &values, |tally| &mut tally.staged)?;
                found.push(distinct_scopes(&self.scoping, values)?);
            }
            Ok((tallies, SmallFrame(self.distinct(&found)?)))
        };
        context.workers().run(find).await
    }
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
async fn named(table: &mut OpenTable, staged: &StagedGroup, scoping: &Scoping) -> Result<(Tallies, Option<DataFrame>)> {
    let StagedExtract { read, rows, outside_scopes, .. } = &staged.extracts[0];
    let (height, bytes) = rows.iter().fold((0, 0), |sum, parcel| (sum.0 + parcel.rows, sum.1 + parcel.bytes));
    let is_by_file = staged.schema.shape.is_scoped_by_file();
    let needs_former = read.before.is_some() && (is_by_file || height == 0);
    let former = if needs_former { table.store.scopes_of(&read.source).await? } else { Vec::new() };
    if is_by_file {
        let editions = || former.iter().map(|row| (&*row.file, row.as_of)).chain([(file_of(read), read.origin.as_of)]);
        let values = frames::of_columns(vec![
            ColumnBuilder::collect(FILE, Type::Text, editions().map(|(file, _)| Value::Text(file))),
            ColumnBuilder::collect(AS_OF, Type::TimestampUtc, editions().map(|(_, time)| time.into())),
        ])?;
        let tally = |scope: &str| (scope.to_string(), Tally { staged: height, ..Tally::default() });
        let tallies = scoping.of(&values)?.str()?.iter().flatten().map(tally).collect();
        return Ok((Tallies(tallies), Some(distinct_scopes(scoping, values)?)));
    }
    let defs = staged.schema.table().select(scoping.columns())?;
    let layout = defs.iter().map(|def| (fold(&def.name), def.ty.dtype())).collect();
    let naming = NameScopes { scoping: scoping.clone(), layout };
    let (mut tallies, mut found) = (Tallies::default(), Vec::new());
    for named in table.context.each(naming.clone(), rows.clone()).await? {
        let (counted, SmallFrame(values)) = named?;
        tallies += counted;
        found.push(values);
    }
    for values in outside_scopes {
        let values = naming.under_stored_names(values)?;
        scoping.of(&values)?.str()?.iter().flatten().for_each(|scope| _ = tallies.0.entry(scope.into()).or_default());
        found.push(values);
    }
    if tallies.0.is_empty() {
        // A file that has been emptied speaks of the scopes that it had.
        return Ok((Tallies(former.into_iter().map(|row| (row.scope, Tally::default())).collect()), None));
    }
    if bytes > table.context.config.partition_bytes() {
        return Ok((tallies, None));
    }
    Ok((tallies, Some(table.context.workers().run(move || naming.distinct(&found)).await?)))
}

/// The name that its rows have in the table.
fn file_of(read: &ReadExtract) -> &str {
    read.loaded_as.as_ref().unwrap_or(&read.origin.name)
}

/// The work of merging an extract and what it replaces, or else why it is refused.
pub(super) async fn compare(
    table: &mut OpenTable,
    staged: &mut StagedGroup,
    whole: &WholeTable,
) -> Result<Result<(Vec<Work>, Replacement), (Code, String)>> {
    let (config, schema) = (table.context.config.clone(), staged.schema.clone());
    let scoping = schema.scoping().ok_or_else(|| crate::Error::internal("the table has no scope"))?;
    let is_keyed = schema.shape.layout().is_keyed;
    let (Tallies(mut tallies), values) = named(table, staged, &scoping).await?;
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
    let among = Among { values: values.transpose()?.map(SmallFrame), scoping, texts: SmallFrame(texts) };
    let mut tallies = Tallies(tallies);
    let (work, replaced) = match is_keyed {
        true => (keyed(table, staged, whole, among, &mut tallies).await?, Vec::new()),
        false => (share_out(table, staged).await?, appended(table, among, &mut tallies).await?),
    };
    let Tallies(tallies) = tallies;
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
    Ok(trial.map_or(Ok((work, Replacement { snapshots, replaced })), Err))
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
    whole: &WholeTable,
    among: Among,
    tallies: &mut Tallies,
) -> Result<Vec<Work>> {
    let old = table.recorded.schema.clone();
    let (mut columns, scoping) = (old.lookup_names(), among.scoping.clone());
    columns.extend(scoping.columns().iter().filter(|name| !columns.contains(name)).cloned().collect::<Vec<_>>());
    let defs = staged.schema.table().select(columns.iter().filter(|name| *name != KEY))?;
    let layout = defs.into_iter().map(|def| (def.name, def.ty.dtype())).chain([(KEY.into(), DataType::String)]);
    let has_rows = !tallies.0.is_empty() && old.exists && old.table().select(&columns).is_ok();
    let scan =
        has_rows.then(|| Scan { schema: old, columns: columns.clone(), time: Some(whole.time), among: Some(among) });
    let ranges = shuffle::by_key(table, staged, scan, layout.collect()).await?;
    let compare = Compare {
        schema: staged.schema.clone(),
        address: columns,
        scoping: Some(scoping),
        is_trusted: whole.doubt.is_none(),
        has_rows: true,
        keeps_scan: false,
    };
    let (work, counted) = compare.run(&table.context, ranges).await?;
    *tallies += counted;
    Ok(work)
}

/// The numbers of the rows that the scopes have now.
async fn appended(table: &mut OpenTable, among: Among, tallies: &mut Tallies) -> Result<Vec<Parcel<PooledFrame>>> {
    let (schema, mut replaced) = (table.recorded.schema.clone(), Vec::new());
    if !schema.exists || tallies.0.is_empty() {
        return Ok(replaced);
    }
    let tasks = vec![(); table.context.tasks_for(usize::MAX).await?];
    for (numbers, counted) in table.context.run(FindAppended { schema, among }, &mut table.store, tasks).await? {
        replaced.extend(Some(numbers).filter(|numbers| numbers.rows > 0));
        *tallies += counted;
    }
    tallies.0.values_mut().for_each(|tally| tally.absent = tally.live.saturating_sub(tally.staged));
    Ok(replaced)
}

#[derive(Serialize, Deserialize)]
pub(super) struct FindAppended {
    schema: Arc<Schema>,
    among: Among,
}

#[async_trait]
impl Round for FindAppended {
    const NAME: &str = "find replaced";
    type Site = Store;
    type Input = ();
    type Output = (Parcel<PooledFrame>, Tallies);

    async fn task(self: Arc<Self>, context: &Context, store: &mut Store, (): ()) -> Result<Self::Output> {
        const AT_ONCE: usize = 1 << 14;
        let (Self { schema, among }, pool) = (&*self, &context.pool);
        let (numbers, mut replaced, mut tallies) = (schema.table().key, Vec::new(), Tallies::default());
        store.keep_share();
        let mut pieces =
            store.rows_among(schema, &[&numbers, among.scoping.columns()].concat(), None, Some(among)).await?;
        while let Some(rows) = pieces.try_next().await? {
            tallies.count(Some(&among.scoping), &rows, |tally| &mut tally.live)?;
            for start in (0..rows.height()).step_by(AT_ONCE) {
                replaced.push(PooledFrame::new(frames::select(&rows.slice(start as i64, AT_ONCE), &numbers)?, pool)?);
            }
        }
        Ok((Parcel::new(replaced, pool).await?, tallies))
    }
}
