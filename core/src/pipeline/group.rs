//! Takes one staged group through partition, merge and commit.

use chrono::{DateTime, Utc};
use hashbrown::HashMap;
use polars::prelude::DataType;

use super::compare::Compare;
use super::scopes;
use super::shuffle::{self, Scan};
use super::write::{Merge, Partition, Work};
use crate::commit::snapshot::{Shortfall, Standing, WholeTable};
use crate::commit::{OpenTable, rejects};
use crate::ingest::StagedGroup;
use crate::journal::Kind;
use crate::merge::distinct;
use crate::names::KEY;
use crate::partition::Partitioner;
use crate::plan::Coverage;
use crate::spill::{Layout, Parcel, PooledFrame};
use crate::{Code, Report, Result, Rules, frames};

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

pub(super) async fn load(table: &mut OpenTable, mut group: Group) -> Result<Report> {
    let coverage = group.staged.extracts.first().map_or(Coverage::Snapshot, |extract| extract.read.coverage);
    let mut report = Report::default();
    let mut basis = basis(table, &group, coverage);
    let (mut standing, mut replacement) = (None, None);
    let work = match &group.whole {
        None => share_out(table, &mut group.staged).await?,
        Some(whole) if group.staged.schema.shape.is_scoped() && coverage.has_rows() => {
            match scopes::compare(table, &mut group.staged, whole).await? {
                Ok((work, of_scopes)) => {
                    report.notes.extend(whole.doubt_note().filter(|_| of_scopes.is_doubted()));
                    replacement = Some(of_scopes);
                    work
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
            let (work, shortfall) = compare(table, &mut group.staged, whole, standing, coverage).await?;
            if let Some(reason) = whole.brake(table, standing, shortfall) {
                report.refuse(&whole.name, Code::Brake, reason);
                return Ok(report);
            }
            report.notes.extend(whole.doubt_note());
            basis.snapshots = whole.for_merge(table, standing);
            work
        }
    };
    let merge = Merge { staged: group.staged.into(), whole: group.whole, basis, is_trial: false, progress: None };
    if !coverage.has_rows() {
        report.absorb(merge.run(table, work).await?.report);
        return Ok(report);
    }
    if let Some((file, code, reason)) = fails_trial(table, &merge, &work).await? {
        report.refuse(&file, code, reason);
        return Ok(report);
    }
    let (staged, whole, is_first) = (merge.staged.clone(), merge.whole.clone(), !table.recorded.schema.exists);
    report.absorb(table.begin_group(&staged).await?);
    if let Some(replacement) = replacement {
        report.outcomes.removed += replacement.record(table).await?;
    }
    let snapshot = whole.zip(standing);
    if let Some((whole, standing)) = &snapshot {
        whole.record(table, standing).await?;
    }
    let progress = Some((group.done + report.total(), group.total));
    let written = Merge { progress, ..merge }.run(table, work).await?;
    if let Some((whole, standing)) = snapshot.filter(|_| !is_first) {
        whole.close(table, standing, staged.content()).await?;
    }
    table.end_group(&staged, &written.unwritten, written.report.refused.is_empty()).await?;
    report.absorb(written.report);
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
    let listed = staged.take_rows().open(&context.pool).await?;
    let partitioner = Partitioner::new(&context, &schema);
    let mut partitions = Vec::new();
    for [listed] in context.workers().run(move || partitioner.split([listed])).await? {
        let listed = listed.stacked(&context.pool)?;
        let mut keys = frames::select(&listed, schema.folded_key().iter().map(String::as_str).chain([KEY]))?;
        keys.set_column_names(&[schema.key_names(), vec![KEY.into()]].concat())?;
        rejects::resolve_keys(table, &keys).await?;
        let absent = table.store.live_among(&schema, &distinct(&keys)?).await?;
        partitions.push(Partition { absent: Some(PooledFrame::new(absent, &context.pool)?), ..Partition::default() });
    }
    let name = staged.extracts.first().map(|extract| extract.read.origin.name.clone()).unwrap_or_default();
    let whole = WholeTable { time, name, source: String::new(), doubt: None, known_as: Vec::new() };
    let work =
        Work::Compared { partitions: Parcel::new(partitions, &context.pool).await?, unobserved: Parcel::default() };
    let merge =
        Merge { staged: staged.into(), whole: Some(whole), basis: Rules::default(), is_trial: false, progress: None };
    Ok(merge.run(table, vec![work]).await?.report)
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

/// Takes a group's rows out, and shares them among tasks. There is at least one.
pub(super) async fn share_out(table: &mut OpenTable, staged: &mut StagedGroup) -> Result<Vec<Work>> {
    if staged.needs_key_ranges {
        let ranges = shuffle::by_key(table, staged, None, Layout::default()).await?;
        return Ok(ranges.into_iter().map(|range| Work::Staged(range.rows)).collect());
    }
    let rows = staged.take_rows();
    match table.context.tasks_for_bytes(rows.bytes()).await? {
        1 => Ok(vec![Work::Staged(rows)]),
        tasks => Ok(shuffle::dealt(rows, tasks).into_iter().map(Work::Staged).collect()),
    }
}

/// Scans the table once, partitions its rows beside a snapshot's, and finds the keys that the snapshot lacks.
async fn compare(
    table: &mut OpenTable,
    staged: &mut StagedGroup,
    whole: &WholeTable,
    standing: &Standing,
    coverage: Coverage,
) -> Result<(Vec<Work>, Shortfall)> {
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
    let scan = old.exists.then(|| Scan {
        schema: old.clone(),
        columns,
        time: standing.is_late.then_some(whole.time),
        among: None,
    });
    let wanted = new.table().select(wanted.iter().filter(|name| *name != KEY))?;
    let layout = wanted.into_iter().map(|def| (def.name, def.ty.dtype())).chain([(KEY.into(), DataType::String)]);
    let ranges = shuffle::by_key(table, staged, scan, layout.collect()).await?;
    let compare = Compare {
        schema: new,
        address,
        scoping: None,
        is_trusted: whole.doubt.is_none(),
        has_rows: coverage.has_rows(),
        keeps_scan: scans_rows,
    };
    let (work, tallies) = compare.run(&context, ranges).await?;
    let tally = tallies.0.into_values().next().unwrap_or_default();
    let has_no_rows = staged.extracts.iter().all(|extract| extract.read.rows == extract.read.filtered);
    Ok((work, Shortfall { live: tally.live, absent: tally.absent, has_no_rows }))
}

/// Counts a snapshot that lost its tie with another.
async fn outranked(table: &mut OpenTable, staged: &StagedGroup, mut report: Report) -> Result<Report> {
    report.outcomes.ties += 1;
    report.outcomes.stale +=
        staged.extracts.iter().flat_map(|extract| &extract.rows).map(|rows| rows.rows as u64).sum::<u64>();
    report.absorb(table.count(staged).await?);
    table.end_group(staged, &HashMap::new(), true).await?;
    Ok(report)
}

/// Merges a file that is on trial without writing it, and gives its name and why it is refused, if it is.
async fn fails_trial(table: &mut OpenTable, merge: &Merge, work: &[Work]) -> Result<Option<(String, Code, String)>> {
    let (schema, [extract]) = (&merge.staged.schema, &merge.staged.extracts[..]) else { return Ok(None) };
    let Some(trial) = &extract.read.trial else { return Ok(None) };
    let layout = schema.shape.layout();
    let outcomes = Merge { is_trial: true, ..merge.clone() }.run(table, work.into()).await?.report.outcomes;
    Ok(trial.refusal(layout, outcomes).map(|(code, reason)| (extract.read.origin.name.clone(), code, reason)))
}
