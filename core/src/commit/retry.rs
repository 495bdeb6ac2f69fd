//! Tries the rows again that the sink has refused. They are kept whole, so their source is not needed.

use chrono::{DateTime, Utc};
use polars::prelude::DataFrame;

use super::rejects::{self, CHUNK, sink_reason};
use super::writer::{BLAMED, REASON};
use super::{OpenTable, Writer, snapshot};
use crate::merge::task::Step;
use crate::names::{KEY, VERSION, fold, is_reserved};
use crate::partition::Partitioner;
use crate::spill::{Frames, PooledFrame};
use crate::store::records::{Record, RejectRow};
use crate::store::rejects::KeptRow;
use crate::store::schema::Schema;
use crate::{ColumnBuilder, Report, Result, Rules, Snapshots, Value, frames};

/// A retried row's index among the rejects that it is tried with.
const REJECT: &str = "_landfall_reject";

/// Tries the rows that were first refused in load `from` or later, unless this run has had them already.
pub(super) async fn retry(table: &mut OpenTable, from: i64) -> Result<Report> {
    let mut report = Report::default();
    if !table.recorded.has_open_rejects() || !table.recorded.schema.exists {
        return Ok(report);
    }
    let context = table.context.clone();
    let load_id = table.recorded.load_id();
    let mut due = Frames::default();
    let take = |piece: DataFrame| {
        let mut rejects = RejectRow::from_frame(&piece)?;
        rejects.retain(|reject| {
            let is_due = reject.load_id >= from && reject.seen_in != Some(load_id);
            is_due && reject.pipeline == context.config.name && reject.is_sink_refused()
        });
        let rejects = RejectRow::to_frame(&rejects)?;
        let key = frames::renamed(&rejects["key"], KEY);
        let rejects = frames::with(rejects, [key])?;
        due.layout = frames::layout(&rejects).into();
        due.frames.push(PooledFrame::new(rejects, &context.pool)?);
        Ok(())
    };
    table.store.scan_open_rejects(&RejectRow::table().names(), take).await?;
    let partitioner = Partitioner::new(&context, &table.recorded.schema);
    for [rejects] in context.workers().run(move || partitioner.split([due])).await? {
        let mut rejects = RejectRow::from_frame(&rejects.stacked(&context.pool)?)?;
        rejects.sort_by(|a, b| (a.load_id, &a.file, &a.sheet, a.line).cmp(&(b.load_id, &b.file, &b.sheet, b.line)));
        for rejects in rejects.chunk_by(|a, b| a.load_id == b.load_id) {
            let mut rest = rejects;
            for (kept, rows) in KeptRow::decode(rejects)? {
                let tried = rest.split_off(..rows.len()).unwrap_or_default();
                if let Some(step) = step_of(&kept, &rows, &table.recorded.schema)? {
                    let snapshots = snapshots_after(table, kept.as_of).await?;
                    let basis = Rules { feed: kept.is_feed, snapshots, ..Rules::default() };
                    retry_step(table, step, basis, tried, &mut report).await?;
                }
            }
        }
    }
    Ok(report)
}

async fn snapshots_after(table: &mut OpenTable, time: DateTime<Utc>) -> Result<Option<Snapshots>> {
    let shape = &table.recorded.schema.shape;
    if shape.snapshot.is_none() || shape.is_scoped() {
        return Ok(None);
    }
    let later = snapshot::trusted_after(&snapshot::since(table, time).await?, time);
    Ok(Some(Snapshots { time, later, ..Snapshots::default() }))
}

/// Kept rows in the types that the table has now, less those that it can no longer hold.
fn step_of(kept: &KeptRow, rows: &[Vec<Value<'_>>], schema: &Schema) -> Result<Option<Step>> {
    let mut fits = vec![true; rows.len()];
    let mut columns = vec![frames::numbered(REJECT, 0..rows.len() as u32)];
    for (at, (name, ty)) in kept.columns.iter().enumerate() {
        let ty = match schema.find(&fold(name)) {
            _ if name == VERSION => schema.version_type(),
            _ if is_reserved(name) => ty.unwrap_or_default(),
            Some(column) => column.def.ty,
            None => return Ok(None),
        };
        let mut builder = ColumnBuilder::new(ty, rows.len());
        for (row, fits) in rows.iter().zip(&mut fits) {
            *fits &= builder.push(row.get(at).copied().unwrap_or(Value::Null));
        }
        columns.push(builder.finish(name));
    }
    let rows = frames::filter_by(&DataFrame::new(rows.len(), columns)?, |row| fits[row])?;
    let content = frames::names_of(&rows).into_iter().filter(|name| !is_reserved(name)).collect();
    Ok(Some(Step { rows, content }))
}

async fn retry_step(
    table: &mut OpenTable,
    step: Step,
    basis: Rules,
    tried: &[RejectRow],
    report: &mut Report,
) -> Result<()> {
    let mut has_loaded = vec![false; tried.len()];
    frames::row_numbers(&step.rows, REJECT)?.into_iter().for_each(|index| has_loaded[index as usize] = true);
    report.rows_read += step.rows.height() as u64;
    let given_in = tried.first().map_or(0, |reject| reject.load_id);
    let mut writer = Writer::new(table, basis).given_in(given_in);
    writer.write(vec![step], None).await?;
    let (written, refused) = writer.finish().await?;
    report.absorb(written);
    let mut again = Vec::new();
    for rows in refused {
        let rows = rows.get(&table.context.pool)?;
        let causes = rows[REASON].str()?.iter().zip(rows[BLAMED].str()?.iter());
        for (index, (reason, blamed)) in frames::row_numbers(&rows, REJECT)?.into_iter().zip(causes) {
            has_loaded[index as usize] = false;
            again.push(RejectRow {
                reason: sink_reason(reason.unwrap_or_default()),
                column: blamed.map(String::from),
                seen_in: Some(table.recorded.load_id()),
                ..tried[index as usize].clone()
            });
        }
    }
    for rejects in again.chunks(CHUNK) {
        rejects::store(table, rejects.to_vec(), report).await?;
    }
    rejects::resolve(table, &frames::filter_by(&RejectRow::to_frame(tried)?, |row| has_loaded[row])?).await
}
