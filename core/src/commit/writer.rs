//! Fetches, merges and writes rows, and does so again without any that the sink refuses.

use std::collections::BTreeMap;
use std::sync::Arc;

use polars::prelude::{Column, DataFrame};

use super::journal::all_fitted;
use super::verify::{self, Effects};
use super::{Hints, OpenTable, protocol};
use crate::frames::{self, NO_ROW};
use crate::journal::Piece;
use crate::merge::task::{Decider, Step};
use crate::merge::{Rows, find_in, without_keys};
use crate::names::{KEY, ROW, fold, is_reserved};
use crate::partition::Partitioner;
use crate::spill::{PooledFrame, size_of};
use crate::store::schema::Schema;
use crate::{Access, Error, Merged, Part, Preview, RefusedRow, Report, Result, Rules, Stored};

/// Why a row was not written.
pub(crate) const REASON: &str = "_landfall_reason";
/// The column that is blamed for that.
pub(super) const BLAMED: &str = "_landfall_blamed";

/// How many keys are fetched to learn how deep a history is.
const PROBED_KEYS: usize = 32;

/// Staged rows that the sink refused, by their [`ROW`].
type Refused = BTreeMap<u32, RefusedRow>;

/// A merge of some rows, before it is written.
struct Decision {
    keys: DataFrame,
    /// The rows that were merged.
    given: DataFrame,
    stored: Stored,
    /// The stored rows as the table has them, with all that the journal needs of those that change.
    before: DataFrame,
    merged: Merged,
}

/// Where the stored rows of a merge come from.
#[derive(Clone)]
enum StoredFrom {
    Fetch,
    /// From a scan that has them all.
    Scanned(DataFrame),
    /// From an earlier decision.
    Known(Box<Stored>, DataFrame),
}

/// Writes the rows of one group of extracts, a range of keys at a time.
pub(crate) struct Writer<'a> {
    table: &'a mut OpenTable,
    /// The rules that come from the extracts.
    basis: Rules,
    /// Whether a row that loads resolves the reject that a query has for its key.
    resolves: bool,
    /// The load that gave the rows.
    given_in: i64,
    /// Rows that the sink has refused so far.
    refused: Vec<(PooledFrame, Arc<Rules>)>,
    pub report: Report,
}

/// Rows with [`REASON`] and [`BLAMED`].
pub(crate) fn refusing<'a>(
    rows: DataFrame,
    causes: impl Iterator<Item = (Option<&'a str>, &'a str)>,
) -> Result<DataFrame> {
    let (columns, reasons): (Vec<_>, Vec<_>) = causes.take(rows.height()).unzip();
    frames::with(rows, [Column::new(BLAMED.into(), columns), Column::new(REASON.into(), reasons)])
}

impl<'a> Writer<'a> {
    pub(crate) fn new(table: &'a mut OpenTable, mut basis: Rules) -> Self {
        // After a crash, a sink without transactions is given the same rows again.
        basis.reread_from.take_if(|_| !table.protocol.is_atomic());
        Self {
            given_in: table.recorded.load_id(),
            table,
            basis,
            resolves: false,
            refused: Vec::new(),
            report: Report::default(),
        }
    }

    /// For rows that the sink refused in an earlier load, and that an undo of that load must take back.
    pub(super) fn given_in(self, given_in: i64) -> Self {
        Self { given_in, ..self }
    }

    pub(crate) fn resolving(self, resolves: bool) -> Self {
        Self { resolves, ..self }
    }

    /// Merges and writes the steps of a range of keys. `scanned` has all the stored rows in that range, if it is given.
    pub(crate) async fn write(&mut self, steps: Vec<Step>, scanned: Option<DataFrame>) -> Result<()> {
        // A table that this group creates has nothing to fetch until a step has written these keys.
        let mut schema = self.table.recorded.schema.clone();
        for (index, step) in steps.into_iter().enumerate() {
            // The keys that a snapshot lacks are in no other step, so the scan still holds for them.
            let scanned = scanned.clone().filter(|_| index == 0 || step.content.is_empty());
            let (rows, rules) = self.prepare(&schema, step).await?;
            let ranges = if scanned.is_some() { vec![rows] } else { self.fitting(&schema, rows, &rules).await? };
            for rows in ranges {
                let from = scanned.clone().map_or(StoredFrom::Fetch, StoredFrom::Scanned);
                self.merge(&schema, rows, &rules, from).await?;
            }
            Arc::make_mut(&mut schema).exists = true;
        }
        Ok(())
    }

    /// Counts what [`Writer::write`] would do.
    pub(crate) async fn try_out(&mut self, steps: Vec<Step>) -> Result<()> {
        let schema = self.table.recorded.schema.clone();
        for step in steps {
            let (rows, rules) = self.prepare(&schema, step).await?;
            for rows in self.fitting(&schema, rows, &rules).await? {
                let decision = self.decide(&schema, rows, &rules, StoredFrom::Fetch).await?;
                self.report.outcomes += decision.merged.outcomes;
            }
        }
        Ok(())
    }

    /// Gives the report, and the rows that the sink still refuses when all the others are there.
    pub(crate) async fn finish(mut self) -> Result<(Report, Vec<PooledFrame>)> {
        Arc::make_mut(&mut self.table.recorded.schema).exists = true;
        let schema = self.table.recorded.schema.clone();
        // A row can need one that was written after it, such as its parent. A service is asked again in a later run.
        let mut before = Default::default();
        while self.table.protocol.is_atomic()
            && std::mem::replace(&mut before, self.report.outcomes) != self.report.outcomes
        {
            for (rows, rules) in std::mem::take(&mut self.refused) {
                let rows = rows.get(&self.table.context.pool)?.drop_many([REASON, BLAMED]);
                self.merge(&schema, rows, &rules, StoredFrom::Fetch).await?;
            }
        }
        Ok((self.report, self.refused.into_iter().map(|(rows, _)| rows).collect()))
    }

    async fn prepare(&mut self, schema: &Schema, Step { mut rows, content }: Step) -> Result<(DataFrame, Arc<Rules>)> {
        if !schema.own {
            rows = self.table.store.transaction.respell(&schema.table(), rows).await?;
        }
        Ok((rows, Arc::new(schema.rules(&*self.table.context.config.merger, content, &self.basis))))
    }

    /// Splits rows so that the versions which are stored for their keys fit in memory too.
    async fn fitting(&mut self, schema: &Arc<Schema>, rows: DataFrame, rules: &Rules) -> Result<Vec<DataFrame>> {
        if !schema.shape.layout().keeps_history || !schema.exists || rows.height() <= 2 * PROBED_KEYS {
            return Ok(vec![rows]);
        }
        let spread: Vec<_> = (0..PROBED_KEYS).map(|at| (at * rows.height() / PROBED_KEYS) as u32).collect();
        let context = self.table.context.clone();
        let keys = context.config.merger.lookup(&frames::take(&rows, &spread)?, rules)?;
        let probed = self.fetch_rows(schema, &keys, rules).await?;
        let bytes = size_of(&probed) * rows.height() / keys.height().max(1);
        let partitioner = Partitioner::new(&context, schema);
        match bytes.div_ceil(2 * partitioner.bytes) {
            ..=1 => Ok(vec![rows]),
            ways => context.workers().run(move || partitioner.split_frame(&rows, 2 * ways)).await,
        }
    }

    async fn fetch_rows(&mut self, schema: &Arc<Schema>, keys: &DataFrame, rules: &Rules) -> Result<DataFrame> {
        if !schema.shape.layout().is_keyed {
            return Ok(DataFrame::empty());
        }
        let mut columns = schema.fetched(self.table.context.config.merger.fetch(), rules);
        if self.table.journal.is_some() {
            let is_lineage = |name: &String| is_reserved(name) && !columns.contains(name);
            columns.extend(schema.table().names().into_iter().filter(is_lineage).collect::<Vec<_>>());
        }
        let rows = self.table.store.rows_of(schema, &columns, keys).await?;
        self.table.protocol.as_previewed(rows, schema)
    }

    /// Merges until the sink takes every change, and sets aside the rows that it refused on the way.
    async fn merge(
        &mut self,
        schema: &Arc<Schema>,
        rows: DataFrame,
        rules: &Arc<Rules>,
        mut from: StoredFrom,
    ) -> Result<()> {
        let numbers = frames::numbered(ROW, 0..rows.height() as u32);
        let all = frames::with(rows, [numbers])?;
        let mut refused = self.table.hints.among(&all)?;
        let mut pending = vec![match refused.is_empty() {
            true => all.clone(),
            false => frames::filter_by(&all, |row| !refused.contains_key(&(row as u32)))?,
        }];
        while let Some(rows) = pending.pop() {
            if rows.height() == 0 {
                continue;
            }
            let decision =
                self.decide(schema, rows.clone(), rules, std::mem::replace(&mut from, StoredFrom::Fetch)).await?;
            let newly_refused = self.apply(schema, &decision, rules, &all).await?;
            if newly_refused.is_empty() {
                self.count(schema, decision).await?;
                continue;
            }
            let (all, left_out) = (all.clone(), newly_refused.keys().copied().collect::<Vec<_>>());
            let split = move || split_after_refusal(&rows, &all, &left_out);
            let [successors, others] = self.table.context.workers().run(split).await?;
            refused.extend(newly_refused);
            pending.push(successors);
            if self.table.protocol.is_atomic() {
                pending.push(others);
                continue;
            }
            // The sink has kept the others, so only their bookkeeping and their counts are still to be made.
            protocol::restore(&mut self.table.store, schema, &decision.keys, &decision.stored).await?;
            let kept =
                self.decide(schema, others, rules, StoredFrom::Known(decision.stored.into(), decision.before)).await?;
            self.table.store.write_bookkeeping(schema, &kept.merged.changes).await?;
            let entries = self.entries(schema, &kept, rules).await?.await?;
            self.table.journal_pieces(entries).await?;
            self.count(schema, kept).await?;
        }
        let rows = frames::take(&all, &refused.keys().copied().collect::<Vec<_>>())?;
        if self.resolves {
            let loaded = if refused.is_empty() { all } else { without_keys(&all, &rows)? };
            super::rejects::resolve_keys(self.table, &loaded).await?;
        }
        if !refused.is_empty() {
            let rows = refusing(rows, refused.values().map(|cause| (cause.column.as_deref(), &*cause.reason)))?;
            self.refused.push((PooledFrame::new(rows, &self.table.context.pool)?, rules.clone()));
        }
        Ok(())
    }

    async fn decide(
        &mut self,
        schema: &Arc<Schema>,
        rows: DataFrame,
        rules: &Rules,
        from: StoredFrom,
    ) -> Result<Decision> {
        let OpenTable { context, recorded, .. } = &*self.table;
        let workers = context.workers().clone();
        let decider = Decider {
            merger: context.config.merger.clone(),
            rules: Arc::new(Rules { first_row_no: recorded.state.numbered + 1, ..rules.clone() }),
            load_id: recorded.load_id(),
            now: context.started,
        };
        let for_worker = decider.clone();
        let deduped = workers.run(move || for_worker.dedupe(&rows)).await?;
        let keys = deduped.keys.clone();
        let is_known = matches!(from, StoredFrom::Known(..));
        let (mut stored, mut before) = match from {
            StoredFrom::Known(stored, before) => (*stored, before),
            StoredFrom::Scanned(rows) => (self.table.store.stored(schema, &keys, rows.clone()).await?, rows),
            StoredFrom::Fetch => {
                let rows = self.fetch_rows(schema, &keys, rules).await?;
                (self.table.store.stored(schema, &keys, rows.clone()).await?, rows)
            }
        };
        if let Some(scoping) = rules.scope.clone().filter(|_| !is_known) {
            let rows = [deduped.rows.clone(), stored.rows.clone()];
            let scopes =
                workers.run(move || rows.iter().map(|rows| scoping.of(rows)).collect::<Result<Vec<_>>>()).await?;
            stored.scopes = self.table.store.timetable(scopes).await?.into();
        }
        let merge = move || decider.merge(deduped, &stored).map(|merged| (merged, stored));
        let ((given, merged), mut stored) = workers.run(merge).await?;
        if self.table.journal.is_none() && !self.table.context.lists_changes() {
            before = DataFrame::empty();
        } else if !is_known && before.height() > 0 {
            let fetched = frames::with(before, [frames::column(&stored.rows, KEY)?.clone()])?;
            before = self.table.before_images(schema, &merged.changes, fetched).await?;
        }
        // Only a refusal by a sink without transactions needs these again.
        if self.table.protocol.is_atomic() {
            stored.rows = DataFrame::empty();
        }
        Ok(Decision { keys, given, stored, before, merged })
    }

    /// The work of making a decision's entries for the journal.
    async fn entries(
        &mut self,
        schema: &Arc<Schema>,
        Decision { given, stored, before, merged, .. }: &Decision,
        rules: &Arc<Rules>,
    ) -> Result<impl Future<Output = Result<Vec<Piece>>> + use<>> {
        let recorder = self.table.recorder(schema, self.given_in);
        // Another merger, or a trigger, may store something else than it was given.
        let is_exact =
            recorder.is_some() && schema.shape.merger.is_none() && !self.table.store.transaction.has_triggers().await?;
        let (given, merged, rules) = (given.clone(), merged.clone(), rules.clone());
        let before = Stored { rows: before.clone(), ..stored.clone() };
        let workers = self.table.context.workers().clone();
        Ok(async move {
            let Some(recorder) = recorder else { return Ok(Vec::new()) };
            let make = move || {
                let mut entries = recorder.inverses(&all_fitted(&merged.changes, &recorder.schema)?, &before)?;
                if recorder.schema.shape.layout().is_keyed {
                    entries.extend(recorder.given(&given, &merged, &rules, is_exact)?);
                }
                entries.extend(merged.unwritten.as_ref().map(|rows| recorder.unwritten(rows)).transpose()?);
                recorder.pieces(entries)
            };
            workers.run(make).await
        })
    }

    /// Writes a decision, and returns the rows that the sink refused.
    async fn apply(
        &mut self,
        schema: &Arc<Schema>,
        decision: &Decision,
        rules: &Arc<Rules>,
        staged: &DataFrame,
    ) -> Result<Refused> {
        let Decision { keys, merged, .. } = decision;
        let entries = self.entries(schema, decision, rules).await?;
        let before = verify::watched(&mut self.table.store, schema, keys, merged).await?;
        let mut refused = self.table.write_merged(schema, merged, entries).await?;
        let OpenTable { context, store, hints, .. } = &mut *self.table;
        let mut is_lost = store.transaction.has_ended();
        if let Some(before) = before.filter(|_| refused.is_empty()) {
            let after = verify::watched(store, schema, keys, merged).await?.unwrap_or_default();
            let changes = merged.changes.clone();
            let effects = context.workers().run(move || Effects::of(&changes, &before, &after)).await?;
            note_alterations(schema, &effects, hints, &mut self.report)?;
            refused = effects.ignored;
            is_lost = !refused.is_empty();
        }
        if refused.is_empty() {
            return Ok(Refused::new());
        }
        let refused = traced(merged, refused)?;
        if let Some(error) = refused.values().next().filter(|_| is_lost).map(|cause| Hints::restart(&cause.reason)) {
            hints.add_rows(staged, refused)?;
            return Err(error);
        }
        Ok(refused)
    }

    /// Counts a merge that has been written.
    async fn count(&mut self, schema: &Arc<Schema>, Decision { merged, before, .. }: Decision) -> Result<()> {
        self.report.outcomes += merged.outcomes;
        self.table.list(schema, &merged.changes, &before).await?;
        if self.table.context.access != Access::Preview {
            return Ok(());
        }
        let kept = &mut self.table.previewed;
        for (_, change) in merged.changes.iter().filter(|(part, _)| *part == Part::Rows) {
            let room = Preview::MAX_ROWS - kept.iter().map(|change| change.rows().height()).sum::<usize>();
            if room > 0 {
                let rows = frames::select_present(&change.rows().head(Some(room)), schema.table().names())?;
                kept.push(change.with_rows(rows));
            }
        }
        Ok(())
    }
}

fn note_alterations(schema: &Schema, effects: &Effects, hints: &mut Hints, report: &mut Report) -> Result<()> {
    for name in &effects.altered {
        let is_version = schema.folded_latest_by() == Some(&fold(name)) && !schema.shape.is_timed();
        if is_version && !schema.stamps_versions {
            hints.stamps_versions = true;
            return Err(Hints::restart("a trigger stamps `latest_by`"));
        }
        report.notes.push(format!("a trigger has changed values of column {name:?} as they were written"));
    }
    Ok(())
}

/// The staged rows that caused refused changes.
fn traced(merged: &Merged, refused: Vec<RefusedRow>) -> Result<Refused> {
    let traces: Vec<_> =
        merged.changes.iter().map(|(_, change)| frames::row_numbers(change.rows(), ROW).unwrap_or_default()).collect();
    let trace = |row: RefusedRow| match traces[row.change].get(row.row) {
        Some(&staged) if staged != NO_ROW => Ok((staged, row)),
        _ => Err(Error::storage(format!("the sink refused a stored row that had to move: {}", row.reason))),
    };
    refused.into_iter().map(trace).collect()
}

/// What is left of `rows`: the other rows of the refused keys, which may be refused in their turn, and all the rest.
fn split_after_refusal(rows: &DataFrame, all: &DataFrame, refused: &[u32]) -> Result<[DataFrame; 2]> {
    let troubled = find_in(&Rows::of(rows, [KEY])?, &Rows::of(&frames::take(all, refused)?, [KEY])?);
    let numbers = frames::row_numbers(rows, ROW)?;
    let successors =
        frames::filter_by(rows, |row| troubled[row] != NO_ROW && refused.binary_search(&numbers[row]).is_err())?;
    let others = frames::filter_by(rows, |row| troubled[row] == NO_ROW)?;
    Ok([successors, others])
}
