//! Extracts that are merged together, and how their rows become the steps of a merge.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use hashbrown::HashSet;
use polars::prelude::{DataFrame, DataType};
use serde::{Deserialize, Serialize};

use super::staging::{StagedExtract, StagedSheet};
use crate::merge::task::Step;
use crate::names::{AS_OF, CURSOR, DELETED, FILE, KEY, LINE, SEEN, SHEET, VERSION, fold, is_reserved};
use crate::spill::FrameParcels;
use crate::stage::Known;
use crate::store::schema::Schema;
use crate::{ColumnBuilder, Drift, Result, Type, Value, frames};

/// The number of a staged row's batch within its group, by which it is traced to its extract and sheet.
pub(crate) const BATCH: &str = "_landfall_batch";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StagedGroup {
    pub extracts: Vec<StagedExtract>,
    /// The table as it must be for them.
    pub schema: Arc<Schema>,
    pub drift: Vec<Drift>,
    /// What the transform was given, if there is one.
    pub before_transform: Vec<(String, Known)>,
    /// See [`Checkpoint::identifying`](crate::store::format::Checkpoint::identifying).
    pub identifying: Vec<String>,
    /// Whether rows with one key must meet in one merge. Those of appended files need not.
    pub needs_key_ranges: bool,
}

/// The sheets of a group, in the order of their batches.
pub(crate) struct Sheets<'a>(Vec<(&'a StagedExtract, &'a StagedSheet)>);

impl<'a> Sheets<'a> {
    fn index_of(&self, batch: u32) -> usize {
        self.0.partition_point(|(_, sheet)| sheet.first_batch <= batch).saturating_sub(1)
    }

    pub(crate) fn of(&self, batch: u32) -> (&'a StagedExtract, &'a StagedSheet) {
        self.0[self.index_of(batch)]
    }

    /// The index of each row's sheet.
    fn indices(&self, rows: &DataFrame) -> Result<Vec<u32>> {
        let batches = frames::row_numbers(rows, BATCH)?;
        let of_run = |run: &[u32]| std::iter::repeat_n(self.index_of(run[0]) as u32, run.len());
        Ok(batches.chunk_by(|a, b| a == b).flat_map(of_run).collect())
    }
}

impl StagedGroup {
    pub(crate) fn sheets(&self) -> Sheets<'_> {
        Sheets(
            self.extracts.iter().flat_map(|extract| extract.sheets.iter().map(move |sheet| (extract, sheet))).collect(),
        )
    }

    /// The names that the table has for a sheet's columns, sorted.
    fn content_of(&self, sheet: &StagedSheet) -> Vec<String> {
        let columns = sheet.columns.iter().filter_map(|column| self.schema.find(&fold(&column.name)));
        let mut names: Vec<_> = columns.map(|column| column.def.name.clone()).collect();
        names.sort_unstable();
        names
    }

    /// The names that the table has for the columns of all the sheets, in its order.
    pub(crate) fn content(&self) -> Vec<String> {
        let sheets = self.extracts.iter().flat_map(|extract| &extract.sheets);
        let mut staged: HashSet<_> = sheets.flat_map(|sheet| &sheet.columns).map(|column| fold(&column.name)).collect();
        let names = self.schema.columns.iter().map(|column| &column.def.name);
        names.filter(|name| staged.remove(&fold(name))).cloned().collect()
    }

    /// Takes the rows out, in the table's types and under folded names.
    pub(crate) fn take_rows(&mut self) -> FrameParcels {
        let own = [
            (KEY, Type::Text),
            (LINE, Type::Integer),
            (VERSION, self.schema.latest_by_type()),
            (DELETED, Type::Boolean),
            (CURSOR, Type::Integer),
            (SEEN, Type::TimestampUtc),
        ];
        let is_used = |name: &str| name == KEY || self.extracts.iter().any(|extract| extract.reserved.contains(name));
        let own = own.into_iter().filter(|(name, _)| is_used(name)).map(|(name, ty)| (name.into(), ty.dtype()));
        let data = self.content().into_iter().map(|name| fold(&name));
        let data = data.filter_map(|folded| Some((folded.clone(), self.schema.find(&folded)?.def.ty.dtype())));
        let layout = data.chain(own).chain([(BATCH.into(), DataType::Int64)]).collect();
        FrameParcels {
            parcels: self.extracts.iter_mut().flat_map(|extract| std::mem::take(&mut extract.rows)).collect(),
            layout,
        }
    }

    /// Takes out the keys of the rejected rows.
    pub(crate) fn take_rejected_keys(&mut self) -> FrameParcels {
        let parcels = self.extracts.iter_mut().flat_map(|extract| std::mem::take(&mut extract.rejected_keys)).collect();
        FrameParcels { parcels, layout: [(KEY.into(), DataType::String)].into() }
    }

    /// Rows that were taken out, under the table's names and with their lineage. A snapshot's have its time.
    pub(crate) fn with_lineage(&self, mut rows: DataFrame, snapshot: Option<DateTime<Utc>>) -> Result<DataFrame> {
        let stored = |name: String| self.schema.find(&name).map_or(name, |column| column.def.name.clone());
        rows.set_column_names(&frames::names_of(&rows).into_iter().map(stored).collect::<Vec<_>>())?;
        let sheets = self.sheets();
        let reads = || sheets.0.iter().map(|(extract, _)| &extract.read);
        let times = reads().map(|read| snapshot.unwrap_or(read.origin.as_of).into());
        let files = reads().map(|read| Value::Text(read.loaded_as.as_ref().unwrap_or(&read.origin.name)));
        let lineage = vec![
            ColumnBuilder::collect(AS_OF, Type::TimestampUtc, times),
            ColumnBuilder::collect(FILE, Type::Text, files),
            ColumnBuilder::collect(SHEET, Type::Text, sheets.0.iter().map(|(_, sheet)| sheet.name.as_deref().into())),
        ];
        let indices = sheets.indices(&rows)?;
        let rows =
            frames::with(rows, frames::take(&DataFrame::new(sheets.0.len(), lineage)?, &indices)?.into_columns())?;
        if rows.schema().contains(SEEN) { backdated(&rows, &sheets, &indices, snapshot.is_some()) } else { Ok(rows) }
    }

    /// Splits rows where the columns of their extracts change, so that they act as if loaded one by one.
    pub(crate) fn steps(&self, mut rows: DataFrame) -> Result<Vec<Step>> {
        if self.schema.shape.is_timed() {
            let version = frames::renamed(frames::column(&rows, AS_OF)?, VERSION);
            rows = frames::with(rows, [version])?;
        }
        let sheets = self.sheets();
        let has_same_columns = |a: &u32, b: &u32| {
            let names = |index: &u32| sheets.0[*index as usize].1.columns.iter().map(|column| &column.name);
            let content = |index: &u32| self.content_of(sheets.0[*index as usize].1);
            a == b || names(a).eq(names(b)) || content(a) == content(b)
        };
        let (mut steps, mut start) = (Vec::new(), 0);
        for run in sheets.indices(&rows)?.chunk_by(has_same_columns) {
            let content = self.content_of(sheets.0[run[0] as usize].1);
            let mut kept = frames::names_of(&rows);
            kept.retain(|name| is_reserved(name) || content.binary_search(name).is_ok());
            steps.push(Step { rows: frames::select(&rows.slice(start, run.len()), kept)?, content });
            start += run.len() as i64;
        }
        Ok(steps)
    }
}

/// Puts the rows that an edit left as they were back at the times when they were first seen.
fn backdated(rows: &DataFrame, sheets: &Sheets<'_>, indices: &[u32], is_snapshot: bool) -> Result<DataFrame> {
    let seen = frames::column(rows, SEEN)?.datetime()?.physical().iter();
    let origins = indices.iter().map(|index| &sheets.0[*index as usize].0.read.origin);
    let places: Vec<_> = seen
        .zip(origins)
        .map(|(seen, origin)| (seen.unwrap_or(origin.as_of.timestamp_micros()), &origin.name))
        .collect();
    let mut order: Vec<_> = (0..rows.height() as u32).collect();
    order.sort_by_key(|row| places[*row as usize]);
    let times = places.iter().map(|(time, _)| Value::TimestampUtc(*time));
    let as_of = (!is_snapshot).then(|| ColumnBuilder::collect(AS_OF, Type::TimestampUtc, times));
    frames::take(&frames::with(rows.drop(SEEN)?, as_of)?, &order)
}
