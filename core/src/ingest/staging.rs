//! Stages the extracts that are merged together, in types that hold them all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use rayon::prelude::*;

use super::admit::{self, Refusal, on_sheet};
use super::prepare::{Prepared, Preparer};
use super::read::ReadExtract;
use super::{StagedGroup, Vocabulary};
use crate::config::{Context, OnDrift, Progress};
use crate::names::fold;
use crate::plan::{Coverage, Recorded};
use crate::spill::PooledFrame;
use crate::store::records::{Record, RejectRow};
use crate::store::schema::{Schema, StagedColumn};
use crate::{Code, Drift, Error, ErrorKind, Plan, Result, Target, Watermark};

/// An extract whose rows are ready to merge.
#[derive(Debug)]
pub(crate) struct StagedExtract {
    pub read: ReadExtract,
    pub sheets: Vec<StagedSheet>,
    /// Its rows, until they are partitioned.
    pub rows: Vec<PooledFrame>,
    /// The names of Landfall's own columns that some of them have.
    pub reserved: BTreeSet<String>,
    pub rejects: Vec<PooledFrame>,
    pub rejected_keys: Vec<PooledFrame>,
    /// The scopes that it names from outside its rows, as by its name.
    pub outside_scopes: Vec<polars::prelude::DataFrame>,
    pub rejected: u64,
    /// Whether some rejected row has no readable key.
    pub has_keyless_reject: bool,
    /// Rows that an earlier load of the same file has written.
    pub already_loaded: u64,
}

#[derive(Debug, Default)]
pub(crate) struct StagedSheet {
    pub name: Option<String>,
    pub columns: Vec<StagedColumn>,
    /// The [`BATCH`](super::BATCH) of its first rows.
    pub first_batch: u32,
}

/// Stages extracts, and gives those that are refused. The sink will not change the `pinned` columns, for those reasons.
pub(crate) async fn stage(
    context: &Context,
    recorded: &Recorded,
    vocabulary: &Vocabulary,
    watermark: &dyn Watermark,
    pinned: &BTreeMap<String, String>,
    mut reads: Vec<ReadExtract>,
) -> Result<(StagedGroup, Vec<Refusal>)> {
    // Plans take room, and these will be made again.
    reads.iter_mut().for_each(|read| read.plans = Vec::new());
    let checkpoint = &recorded.checkpoint;
    let keys_only = reads.iter().any(|read| !read.coverage.has_rows());
    let target = Target { keys_only, ..super::target(context, recorded, vocabulary) };
    let cursor = watermark.resume(&checkpoint.mark).column;
    let mut identifying = checkpoint.identifying.clone();
    if !context.config.shape.layout().is_keyed && cursor.is_some() && !checkpoint.has_queried() {
        let fields = reads.iter().flat_map(|read| &read.sections).take(1).flat_map(|section| &section.survey.fields);
        identifying = fields.map(|field| fold(&field.name)).collect();
    }
    let preparer = Preparer {
        config: context.config.clone(),
        schema: recorded.schema.clone(),
        pool: context.pool.clone(),
        cursor,
        mark: checkpoint.mark.high,
        identifying,
        lookups: vocabulary.lookups.clone(),
        load_id: recorded.load_id(),
        progress: Mutex::new((0, reads.iter().map(|read| read.rows - read.filtered).sum())),
    };
    let pinned = pinned.clone();
    context.workers().run(move || stage_all(&preparer, reads, target, &pinned)).await
}

fn stage_all(
    preparer: &Preparer,
    reads: Vec<ReadExtract>,
    before: Target,
    pinned: &BTreeMap<String, String>,
) -> Result<(StagedGroup, Vec<Refusal>)> {
    let (config, refuses_drift) =
        (&preparer.config, preparer.config.tuning.on_drift == OnDrift::Refuse && !before.keys_only);
    let mut target = admit::widened(config, &before, &reads, preparer.schema.exists);
    // The extracts that need a pinned column changed must not change it for the others.
    target.columns.retain(|name, _| !pinned.contains_key(name));
    target.columns.extend(before.columns.into_iter().filter(|(name, _)| pinned.contains_key(name)));
    let stage = |(read, first_batch): (ReadExtract, u32)| {
        let name = read.origin.name.clone();
        let staged =
            admit::plans(config, &read, &target).and_then(|plans| stage_extract(preparer, read, plans, first_batch));
        staged.map_err(|error| (name, error))
    };
    let number = |next: &mut u32, read: &ReadExtract| {
        let batches: usize = read.sections.iter().map(|section| section.batches.len()).sum();
        Some(std::mem::replace(next, *next + batches as u32))
    };
    let first_batches: Vec<_> = reads.iter().scan(0, number).collect();
    let is_counted = reads.iter().any(|read| preparer.counts_rows(read));
    let staged: Vec<_> = reads.into_par_iter().zip(first_batches).with_max_len(1).map(stage).collect();

    let (mut schema, mut extracts, mut drift, mut refused) =
        ((*preparer.schema).clone(), Vec::new(), Vec::new(), Vec::new());
    for extract in staged {
        match extract {
            Err((_, error)) if error.kind() == ErrorKind::Storage => return Err(error),
            Err(refusal) => refused.push(refusal),
            Ok(extract) => {
                let file = &extract.read.origin.name;
                if let Some(reason) = schema.lacks_room(extract.sheets.iter().flat_map(|sheet| &sheet.columns)) {
                    refused.push((file.clone(), Error::input(reason).coded(Code::UnfitColumn)));
                    continue;
                }
                let before = (refuses_drift || !pinned.is_empty()).then(|| schema.clone());
                let changes = extract.sheets.iter().flat_map(|sheet| schema.absorb(&sheet.columns));
                let changes: Vec<_> =
                    changes.map(|(column, change)| Drift { file: file.clone(), column, change }).collect();
                if let Some(before) = before {
                    let ty = |schema: &Schema, name: &str| schema.find(name).map(|column| column.def.ty);
                    let pin = pinned.iter().find(|(name, _)| ty(&before, name) != ty(&schema, name));
                    let listed = || changes.iter().map(Drift::to_string).collect::<Vec<_>>().join("; ");
                    let drifts = (refuses_drift && !changes.is_empty())
                        .then(|| format!("{}, and `on_drift` is \"refuse\"", listed()));
                    if let Some(reason) = drifts.or(pin.map(|(_, reason)| reason.clone())) {
                        schema = before;
                        refused.push((file.clone(), Error::input(reason).coded(Code::UnfitColumn)));
                        continue;
                    }
                }
                drift.extend(changes);
                extracts.push(extract);
            }
        }
    }
    if !extracts.is_empty() {
        schema.add_columns_of(&*config.merger)?;
    }
    let group = StagedGroup {
        extracts,
        schema: Arc::new(schema),
        drift,
        before_transform: target.before_transform.into_iter().collect(),
        identifying: preparer.identifying.clone(),
        needs_key_ranges: is_counted || config.shape.layout().is_keyed,
    };
    Ok((group, refused))
}

fn stage_extract(
    preparer: &Preparer,
    mut read: ReadExtract,
    plans: Vec<Plan>,
    first_batch: u32,
) -> Result<StagedExtract> {
    let sections = std::mem::take(&mut read.sections);
    if sections.is_empty() && (read.origin.etag().is_some() || read.coverage.is_whole()) {
        return Err(Error::input("it has no header and no rows").coded(Code::Unreadable));
    }
    let (mut prepared, mut first, mut outside_scopes) = (Vec::new(), 0, Vec::new());
    for (mut section, plan) in sections.into_iter().zip(&plans) {
        let batches = std::mem::take(&mut section.batches).into_par_iter().enumerate().with_max_len(1);
        let batches = batches.map(|(index, batch)| {
            let number = first_batch + (first + index) as u32;
            let batch = batch.get(&preparer.pool)?;
            let prepared = preparer.prepare(&batch, plan, &read, number, read.unedited(first + index))?;
            let (done, total) = &mut *preparer.progress.lock().unwrap_or_else(PoisonError::into_inner);
            *done += (batch.lines.len() + batch.malformed.len()) as u64;
            (preparer.config.tuning.progress.0)(Progress::Staging { done: *done, total: *total });
            Ok(prepared)
        });
        let batches: Vec<Prepared> = batches.collect::<Result<_>>().map_err(|error| on_sheet(error, &section))?;
        let outside = section.outside.as_ref().filter(|_| preparer.config.shape.is_scoped());
        outside_scopes.extend(outside.and_then(|outside| preparer.outside_scope(outside, plan)));
        first += batches.len();
        prepared.push((section.survey.sheet, batches));
    }
    read.notes.extend(plans.iter().flat_map(|plan| plan.notes.clone()));
    read.plans = plans;
    let mut extract = StagedExtract {
        read,
        sheets: Vec::new(),
        rejects: Vec::new(),
        rows: Vec::new(),
        reserved: BTreeSet::new(),
        rejected_keys: Vec::new(),
        outside_scopes,
        rejected: 0,
        has_keyless_reject: false,
        already_loaded: 0,
    };
    for (name, batches) in prepared {
        for batch in batches {
            extract.add(&name, first_batch + extract.rows.len() as u32, batch);
        }
    }
    check_rejects(preparer, &extract)?;
    extract.sheets.shrink_to_fit();
    extract.rows.shrink_to_fit();
    Ok(extract)
}

/// Refuses an extract with more rejects than `max_reject_share` allows, unless it was let through before.
fn check_rejects(preparer: &Preparer, extract: &StagedExtract) -> Result<()> {
    let StagedExtract { read, rejected, rejects, .. } = extract;
    let rows = read.rows - read.filtered;
    let is_exempt = read.is_accepted || read.is_unchanged() || read.coverage == Coverage::Replay;
    if is_exempt || *rejected as f64 <= preparer.config.tuning.max_reject_share * rows as f64 {
        return Ok(());
    }
    let first = RejectRow::from_frame(&rejects[0].get(&preparer.pool)?.head(Some(1)))?.remove(0);
    let way_out = if read.origin.etag().is_some() { "name it in `accept`" } else { "raise that" };
    let reason = format!(
        "{rejected} of its {rows} rows would be rejected, which is past `max_reject_share`; mend it, or {way_out}. The first is in cell {}: {}",
        first.cell, first.reason
    );
    Err(Error::input(reason).coded(Code::TooManyRejects).with_line(first.line))
}

impl StagedExtract {
    fn add(&mut self, sheet: &Option<String>, number: u32, batch: Prepared) {
        if self.sheets.last().is_none_or(|last| last.name != *sheet || last.columns != batch.columns) {
            self.sheets.push(StagedSheet { name: sheet.clone(), columns: batch.columns, first_batch: number });
        }
        self.rows.push(batch.rows);
        self.reserved.extend(batch.reserved);
        self.rejected_keys.extend(batch.rejected_keys);
        self.rejected += batch.rejects.iter().map(|rejects| rejects.height as u64).sum::<u64>();
        self.rejects.extend(batch.rejects);
        self.has_keyless_reject |= batch.has_keyless_reject;
        self.already_loaded += batch.already_loaded;
        self.read.filtered += batch.filtered;
        self.read.notes.extend(batch.note);
    }
}
