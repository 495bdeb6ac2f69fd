//! Merges a staged group into the table, a share of its keys at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use hashbrown::HashSet;
use polars::prelude::{DataFrame, DataType};
use rayon::prelude::*;

use super::hold::Hold;
use super::pile::{Piece, Share};
use super::rejects::{place, row_json, storable};
use super::run::Run;
use super::snapshot::Compared;
use super::staging::{Group, StagedExtract, StagedSheet};
use super::{Preview, Progress};
use crate::frames::{self, NO_ROW};
use crate::merge::{distinct, latest};
use crate::names::*;
use crate::stage::digest;
use crate::store::records::RejectRow;
use crate::store::schema::Schema;
use crate::value::constant;
use crate::{Change, ColumnBuilder, Error, Merged, Outcomes, Part, RefusedRow, Result, Rules, Type, Value, Values};

/// The index of a staged row's sheet among all the sheets of its group.
const SHEET_INDEX: &str = "_landfall_sheet";

/// Rows that have the same columns, and are merged in one step.
struct Step {
    rows: DataFrame,
    content: Vec<String>,
}

impl Group {
    fn sheets(&self) -> impl Iterator<Item = (&StagedExtract, &StagedSheet)> {
        self.extracts.iter().flat_map(|extract| extract.sheets.iter().map(move |sheet| (extract, sheet)))
    }

    /// The group's rows in one share, in the table's names and types, with their lineage.
    fn rows(&self, share: &Share, hold: &Hold, snapshot: Option<DateTime<Utc>>) -> Result<DataFrame> {
        let sheets: Vec<_> = self.sheets().collect();
        let pieces: Vec<_> = (0..)
            .zip(&sheets)
            .flat_map(|(index, (_, sheet))| sheet.pieces.iter().map(move |piece| (index, piece)))
            .collect();
        let frames = pieces.par_iter().map(|(_, piece)| piece.get(share, hold)).collect::<Result<Vec<_>>>()?;

        let schema = &self.schema;
        let staged: HashSet<_> =
            frames.iter().flat_map(|frame| frame.columns()).map(|column| column.name().as_str()).collect();
        let data =
            schema.columns.iter().map(|column| (fold(&column.def.name), column.def.name.as_str(), column.def.ty));
        let added = [
            (KEY, Type::Text),
            (LINE, Type::Integer),
            (VERSION, schema.latest_by_type()),
            (DELETED, Type::Boolean),
            (CURSOR, Type::Integer),
        ];
        let mut columns: Vec<_> = data.chain(added.map(|(name, ty)| (name.to_string(), name, ty))).collect();
        let mut unused = staged.clone();
        columns.retain(|(folded, ..)| unused.remove(folded.as_str()));
        let layout: Vec<(String, DataType)> =
            columns.iter().map(|(folded, _, ty)| (folded.clone(), ty.dtype())).collect();
        let mut rows = frames::stack(&frames, &layout)?;
        rows.set_column_names(&columns.iter().map(|(_, name, _)| *name).collect::<Vec<_>>())?;

        let lineage = DataFrame::new(
            sheets.len(),
            vec![
                ColumnBuilder::collect(
                    AS_OF,
                    Type::TimestampUtc,
                    sheets.iter().map(|(extract, _)| snapshot.unwrap_or(extract.read.origin.as_of).into()),
                ),
                ColumnBuilder::collect(
                    FILE,
                    Type::Text,
                    sheets.iter().map(|(extract, _)| Value::Text(&extract.read.origin.name)),
                ),
                ColumnBuilder::collect(SHEET, Type::Text, sheets.iter().map(|(_, sheet)| sheet.name.as_deref().into())),
            ],
        )?;
        let indices: Vec<_> = pieces
            .iter()
            .zip(&frames)
            .flat_map(|((index, _), frame)| std::iter::repeat_n(*index, frame.height()))
            .collect();
        let lineage = frames::take(&lineage, &indices)?.into_columns();
        frames::with(rows, lineage.into_iter().chain([frames::numbered(SHEET_INDEX, indices)]))
    }

    /// Splits rows where the columns of their extracts change, so that they act as if loaded one by one.
    fn steps(&self, rows: &DataFrame) -> Result<Vec<Step>> {
        let names = |sheet: &StagedSheet| {
            let columns = sheet.columns.iter().filter_map(|column| self.schema.find(&fold(&column.name)));
            let mut names: Vec<_> = columns.map(|column| column.def.name.clone()).collect();
            names.sort_unstable();
            names
        };
        let contents: Vec<_> = self.sheets().map(|(_, sheet)| names(sheet)).collect();
        let indices = frames::row_numbers(rows, SHEET_INDEX)?;
        let (mut steps, mut start) = (Vec::new(), 0);
        for run in indices.chunk_by(|a, b| a == b || contents[*a as usize] == contents[*b as usize]) {
            let content = contents[run[0] as usize].clone();
            let kept = frames::names_of(rows)
                .into_iter()
                .filter(|name| is_reserved(name) || content.binary_search(name).is_ok());
            steps.push(Step { rows: frames::select(&rows.slice(start, run.len()), kept)?, content });
            start += run.len() as i64;
        }
        Ok(steps)
    }
}

/// A share's steps. In a snapshot, `latest_by` first picks among duplicates, and then its time is every row's version.
fn steps(group: &Group, share: &Share, hold: &Hold, compared: Option<&Compared>) -> Result<(Vec<Step>, Outcomes)> {
    let (schema, mut outcomes) = (&group.schema, Outcomes::default());
    let mut rows = group.rows(share, hold, compared.map(|compared| compared.whole.time))?;
    if schema.shape.snapshot.is_some() && rows.height() > 0 {
        let content = frames::names_of(&rows).into_iter().filter(|name| !is_reserved(name)).collect();
        let version = schema.shape.latest_by.as_ref().map(|_| VERSION.into());
        (rows, outcomes) = latest(&rows, &[KEY.into()], &Rules { version, content, ..Rules::default() })?;
    }
    if schema.shape.is_timed() {
        let version = frames::renamed(frames::column(&rows, AS_OF)?, VERSION);
        rows = frames::with(rows, [version])?;
    }
    let mut steps = group.steps(&rows)?;
    if let Some((compared, absent)) = compared.map(|compared| (compared, &compared.absent)) {
        let absent = absent.iter().map(|piece: &Piece| piece.get(share, hold)).collect::<Result<Vec<_>>>()?;
        if let Some(first) = absent.iter().find(|keys| keys.height() > 0) {
            let keys = frames::stack(&absent, &frames::layout(first))?;
            let (time, name) = (compared.whole.time.into(), Value::Text(&compared.whole.name));
            let marks = [
                (DELETED, Type::Boolean, true.into()),
                (ABSENT, Type::Boolean, true.into()),
                (VERSION, Type::TimestampUtc, time),
                (AS_OF, Type::TimestampUtc, time),
                (FILE, Type::Text, name),
                (SHEET, Type::Text, Value::Null),
                (LINE, Type::Integer, Value::Null),
            ];
            let marks = marks.map(|(name, ty, value)| constant(name, ty, value, keys.height()));
            steps.push(Step { rows: frames::with(keys, marks)?, content: Vec::new() });
        }
    }
    Ok((steps, outcomes))
}

impl Run {
    /// Returns how many rows of each extract the sink refused, by source.
    pub(super) async fn merge(
        &mut self,
        group: &Arc<Group>,
        compared: Option<Arc<Compared>>,
        reread_from: Option<i64>,
    ) -> Result<BTreeMap<String, u64>> {
        let staged = group.extracts.iter().flat_map(StagedExtract::pieces);
        let shares =
            Share::split(staged.chain(compared.iter().flat_map(|compared| &compared.absent)), self.config.share_room());
        let mut refused = BTreeMap::new();
        for share in shares {
            let (staged, hold, snapshot) = (group.clone(), self.hold.clone(), compared.clone());
            let (steps, outcomes) =
                self.config.tuning.workers.run(move || steps(&staged, &share, &hold, snapshot.as_deref())).await?;
            self.report.outcomes += outcomes;
            // A table that this group creates has nothing to fetch until a step has written these keys.
            let mut schema = self.schema.clone();
            for step in steps {
                let rules = Rules {
                    feed: group.extracts.iter().any(|extract| extract.read.origin.is_feed()),
                    snapshots: compared.as_ref().and_then(|compared| compared.snapshots.clone()),
                    reread_from,
                    ..rules(&schema, step.content)
                };
                for reject in self.merge_step(group, &schema, step.rows, rules, compared.as_deref()).await? {
                    *refused.entry(reject).or_default() += 1;
                }
                Arc::make_mut(&mut schema).exists = true;
            }
            (self.config.tuning.progress.0)(Progress::Merging { done: self.report.total(), total: self.rows_to_merge });
        }
        Ok(refused)
    }

    /// Merges until the sink takes every change. Returns the source of each row that it refused on the way.
    async fn merge_step(
        &mut self,
        group: &Group,
        schema: &Arc<Schema>,
        rows: DataFrame,
        rules: Rules,
        compared: Option<&Compared>,
    ) -> Result<Vec<String>> {
        let (workers, load_id, now) = (self.config.tuning.workers.clone(), self.report.load_id, self.started);
        let rules = Arc::new(Rules { first_row_no: self.report.inserted as i64 + 1, ..rules });
        let all = frames::with(rows.clone(), [frames::numbered(ROW, 0..rows.height() as u32)])?;
        let (mut refused, mut sources) = (BTreeMap::<u32, RefusedRow>::new(), Vec::new());
        let (loaded, merged) = loop {
            let (merger, rules_now, rows) = (self.config.merger.clone(), rules.clone(), all.clone());
            let left_out: HashSet<_> = refused.keys().copied().collect();
            let dedupe = move || {
                let rows = if left_out.is_empty() {
                    rows
                } else {
                    frames::filter_by(&rows, |row| !left_out.contains(&(row as u32)))?
                };
                let (deduped, outcomes) = merger.dedupe(&rows, &rules_now)?;
                Ok((merger.lookup(&deduped, &rules_now)?, deduped, outcomes))
            };
            let (keys, deduped, outcomes) = workers.run(dedupe).await?;
            let stored = self.store.stored(schema, &keys, &rules).await?;
            let (merger, rules_now) = (self.config.merger.clone(), rules.clone());
            let mut merged =
                workers.run(move || stamped(merger.merge(&deduped, &stored, &rules_now)?, load_id, now)).await?;
            merged.outcomes += outcomes;
            let newly_refused = self.store.write_merged(schema, &merged.changes).await?;
            if newly_refused.is_empty() {
                break (keys, merged);
            }
            let traces =
                merged.changes.iter().map(|(_, change)| frames::row_numbers(change.rows(), ROW).unwrap_or_default());
            let traces: Vec<_> = traces.collect();
            for row in newly_refused {
                match traces[row.change]
                    .get(row.row)
                    .filter(|staged| **staged != NO_ROW && !refused.contains_key(*staged))
                {
                    Some(staged) => _ = refused.insert(*staged, row),
                    None if traces[row.change].get(row.row).is_some_and(|staged| *staged != NO_ROW) => {}
                    None => {
                        return Err(Error::storage(format!(
                            "the sink refused a stored row that had to move: {}",
                            row.reason
                        )));
                    }
                }
            }
        };
        self.report.outcomes += merged.outcomes;
        self.keep_for_preview(&merged, schema)?;
        if !refused.is_empty() {
            let rows = frames::take(&all, &refused.keys().copied().collect::<Vec<_>>())?;
            if rows.schema().contains(ABSENT) {
                let (count, reason) =
                    (refused.len(), refused.values().next().map(|row| row.reason.as_str()).unwrap_or_default());
                self.refuse(
                    compared.map_or("", |compared| &compared.whole.name),
                    format!("the sink would not delete {count} absent keys: {reason}"),
                );
                return Ok(sources);
            }
            let rejects = self.sink_rejects(group, &rows, refused.values())?;
            sources.extend(rejects.iter().map(|reject| reject.source.clone()));
            self.report.outcomes.rejected += rejects.len() as u64;
            self.list_rejects(rejects.iter().map(Into::into));
            self.rejects.store(&mut self.store, rejects).await?;
            if let Some(compared) = compared.filter(|compared| compared.snapshots.is_some()) {
                self.record_unobserved(distinct(&frames::select(&rows, [KEY])?)?, compared.whole.time).await?;
            }
        }
        if let Some(extract) = group.extracts.first().filter(|extract| extract.read.origin.etag().is_none()) {
            self.rejects.resolve_loaded(&mut self.store, &extract.read.source, &loaded, load_id).await?;
        }
        Ok(sources)
    }

    fn sink_rejects<'a>(
        &self,
        group: &Group,
        rows: &DataFrame,
        causes: impl Iterator<Item = &'a RefusedRow>,
    ) -> Result<Vec<RejectRow>> {
        let (sheets, indices): (Vec<_>, _) = (group.sheets().collect(), frames::row_numbers(rows, SHEET_INDEX)?);
        let (names, values) = (frames::names_of(rows), Values::of_frame(rows)?);
        let (lines, keys) = (frames::column(rows, LINE)?.i64()?, frames::column(rows, KEY)?.str()?);
        let reject = |(row, cause): (usize, &RefusedRow)| {
            let ((extract, sheet), line) = (sheets[indices[row] as usize], lines.get(row).unwrap_or_default() as u64);
            let (read, key) = (&extract.read, keys.get(row).unwrap_or_default());
            let cells = || {
                names
                    .iter()
                    .zip(&values)
                    .filter(|(name, _)| !is_reserved(name))
                    .map(|(name, values)| (name.as_str(), values.get(row)))
            };
            let is_blamed = |name: &str| cause.column.as_ref().is_some_and(|column| same(column, name));
            let position =
                sheet.columns.iter().find(|column| is_blamed(&column.name)).and_then(|column| column.position);
            RejectRow {
                source: read.source.clone(),
                place: if read.origin.etag().is_some() {
                    place(sheet.name.as_deref(), line)
                } else {
                    digest::of_texts([key])
                },
                pipeline: self.config.name.clone(),
                file: read.origin.name.clone(),
                sheet: sheet.name.clone(),
                line,
                cell: cell_address(position.unwrap_or(0), line),
                column: cause.column.clone(),
                value: cells()
                    .find(|(name, _)| is_blamed(name))
                    .map(|(_, value)| storable(&value.to_string()))
                    .unwrap_or_default(),
                reason: storable(&format!("the sink refused the row: {}", cause.reason)),
                key: Some(key.into()),
                row: row_json(cells()),
                load_id: self.report.load_id,
                resolved_by: None,
            }
        };
        Ok(causes.enumerate().map(reject).collect())
    }

    fn keep_for_preview(&mut self, merged: &Merged, schema: &Schema) -> Result<()> {
        let Some(kept) = &mut self.previewed else { return Ok(()) };
        for (_, change) in merged.changes.iter().filter(|(part, _)| *part == Part::Rows) {
            let room = Preview::MAX_ROWS - kept.iter().map(|change| change.rows().height()).sum::<usize>();
            if room > 0 {
                kept.push(
                    change.with_rows(frames::select_present(&change.rows().head(Some(room)), schema.table().names())?),
                );
            }
        }
        Ok(())
    }
}

fn rules(schema: &Schema, mut content: Vec<String>) -> Rules {
    let (table, staged): (_, HashSet<_>) = (schema.table(), content.iter().cloned().collect());
    let missing = table
        .names()
        .into_iter()
        .filter(|name| !is_reserved(name) && !staged.contains(name) && !table.key.contains(name));
    let missing = missing.collect();
    // Keys that match are equal, however the table spells them.
    content.retain(|name| !table.key.contains(name));
    Rules {
        key: vec![KEY.into()],
        address: table.key,
        version: Some(VERSION.into()),
        content,
        missing,
        timed: schema.shape.is_timed(),
        ..Rules::default()
    }
}

/// Marks new and changed rows with their load. A row that was only seen again, or ended, keeps its own.
fn stamped(mut merged: Merged, load_id: i64, now: DateTime<Utc>) -> Result<Merged> {
    for (_, change) in &mut merged.changes {
        let rows = change.rows();
        if matches!(change, Change::Insert(_)) || rows.schema().contains(VERSION) {
            let stamps = [(LOAD_ID, Type::Integer, load_id.into()), (LOADED_AT, Type::TimestampUtc, now.into())];
            *change = change.with_rows(frames::with(
                rows.clone(),
                stamps.map(|(name, ty, value)| constant(name, ty, value, rows.height())),
            )?);
        }
    }
    Ok(merged)
}
