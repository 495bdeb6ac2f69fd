//! Stages the extracts that are merged together, in types that hold them all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use polars::prelude::DataFrame;
use rayon::prelude::*;
use serde::{Deserialize, Serialize, Serializer};

use super::admit::{self, Refusal, on_sheet};
use super::prepare::Preparer;
use super::read::ReadExtract;
use super::typing::{TypedShard, Typing, TypingJob};
use super::{StagedGroup, Vocabulary};
use crate::config::{Config, Context, OnDrift};
use crate::names::fold;
use crate::plan::{Coverage, Recorded};
use crate::spill::{Parcel, PooledFrame};
use crate::store::schema::{Schema, StagedColumn};
use crate::{Code, Drift, Error, Reject, Result, Target, Watermark};

/// Enough keys for the largest of a hundred ranges to be within a fifth of the mean.
const SAMPLES_PER_TASK: usize = 256;

/// An extract whose rows are ready to merge. A task is only sent what traces a row to its place.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StagedExtract {
    #[serde(serialize_with = "head")]
    pub read: ReadExtract,
    pub sheets: Vec<StagedSheet>,
    /// Its rows, until they are partitioned.
    #[serde(skip)]
    pub rows: Vec<Parcel<PooledFrame>>,
    /// Some of their keys, at even distances.
    #[serde(skip)]
    pub sample: Vec<String>,
    /// The names of Landfall's own columns that some of them have.
    #[serde(skip)]
    pub reserved: BTreeSet<String>,
    #[serde(skip)]
    pub rejects: Vec<Parcel<PooledFrame>>,
    #[serde(skip)]
    pub rejected_keys: Vec<Parcel<PooledFrame>>,
    /// The scopes that it names from outside its rows, as by its name.
    #[serde(skip)]
    pub outside_scopes: Vec<DataFrame>,
    pub rejected: u64,
    /// Whether some rejected row has no readable key.
    pub has_keyless_reject: bool,
    /// Rows that an earlier load of the same file has written.
    pub already_loaded: u64,
}

fn head<S: Serializer>(read: &ReadExtract, serializer: S) -> Result<S::Ok, S::Error> {
    read.head().serialize(serializer)
}

#[derive(Debug, Default, Serialize, Deserialize)]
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
    let rows: u64 = reads.iter().map(|read| read.rows - read.filtered).sum();
    let ranges = context.tasks_for(rows as usize).await?;
    let typing = Typing {
        schema: recorded.schema.clone(),
        cursor,
        mark: checkpoint.mark.high,
        identifying,
        load_id: recorded.load_id(),
        lookups: vocabulary.lookups.clone(),
        sample_every: (ranges > 1).then(|| (rows as usize).div_ceil(ranges * SAMPLES_PER_TASK)),
        progress: Mutex::new((0, rows)),
    };
    let preparer = typing.preparer(context);
    let needs_key_ranges =
        context.config.shape.layout().is_keyed || reads.iter().any(|read| preparer.counts_rows(read));
    let (config, exists, kept) = (context.config.clone(), recorded.schema.exists, pinned.clone());
    let (mut planned, target) =
        context.workers().run(move || Ok(plan_all(&config, reads, target, exists, &kept))).await?;
    let jobs = jobs(planned.iter_mut().flatten());
    let counts: Vec<_> = jobs.iter().map(|sections| sections.iter().map(Vec::len).collect::<Vec<_>>()).collect();
    let mut counts = counts.into_iter();
    let mut typed = context.each(typing, jobs.into_iter().flatten().flatten().collect()).await?.into_iter();
    let pinned = pinned.clone();
    let finish = move || {
        let mut assemble = |read: ReadExtract| {
            let sections = counts.next().into_iter().flatten().map(|count| typed.by_ref().take(count).collect());
            let name = read.origin.name.clone();
            StagedExtract::new(&preparer, read, sections.collect()).map_err(|error| (name, error))
        };
        let staged = planned.into_iter().map(|read| read.and_then(&mut assemble)).collect();
        let refuses_drift = preparer.config.tuning.on_drift == OnDrift::Refuse && !target.keys_only;
        let (mut group, refused) = join(&preparer, staged, refuses_drift, &pinned)?;
        group.before_transform = target.before_transform.into_iter().collect();
        Ok((StagedGroup { needs_key_ranges, ..group }, refused))
    };
    context.workers().run(finish).await
}

/// Gives each extract its plans, in types that hold them all.
fn plan_all(
    config: &Config,
    reads: Vec<ReadExtract>,
    before: Target,
    exists: bool,
    pinned: &BTreeMap<String, String>,
) -> (Vec<Result<ReadExtract, Refusal>>, Target) {
    let mut target = admit::widened(config, &before, &reads, exists);
    // The extracts that need a pinned column changed must not change it for the others.
    target.columns.retain(|name, _| !pinned.contains_key(name));
    target.columns.extend(before.columns.into_iter().filter(|(name, _)| pinned.contains_key(name)));
    let plan = |read: ReadExtract| match admit::plans(config, &read, &target) {
        Ok(plans) => Ok(ReadExtract { plans, ..read }),
        Err(error) => Err((read.origin.name, error)),
    };
    (reads.into_par_iter().map(plan).collect(), target)
}

/// Takes the shards out of each section of each extract.
fn jobs<'a>(reads: impl Iterator<Item = &'a mut ReadExtract>) -> Vec<Vec<Vec<TypingJob>>> {
    let (mut first_batch, mut first_row) = (0, 0);
    let of_extract = |read: &mut ReadExtract| {
        let (head, mut index, mut sections) = (Arc::new(read.head()), 0, Vec::new());
        for (at, plan) in read.plans.iter().enumerate() {
            let mut jobs = Vec::new();
            for shard in std::mem::take(&mut read.sections[at].shards) {
                let (batches, rows) = (shard.batches.count as u32, shard.batches.rows);
                let unedited = read.unedited(index);
                jobs.push(TypingJob {
                    read: head.clone(),
                    plan: plan.clone(),
                    shard,
                    unedited,
                    first_batch,
                    first_row,
                });
                first_batch += batches;
                first_row += rows;
                index += 1;
            }
            sections.push(jobs);
        }
        sections
    };
    reads.map(of_extract).collect()
}

/// Grows the table's columns to hold each staged extract, or else refuses it.
fn join(
    preparer: &Preparer,
    staged: Vec<Result<StagedExtract, Refusal>>,
    refuses_drift: bool,
    pinned: &BTreeMap<String, String>,
) -> Result<(StagedGroup, Vec<Refusal>)> {
    let (mut schema, mut extracts) = (Schema::clone(&preparer.schema), Vec::new());
    let (mut drift, mut refused) = (Vec::new(), Vec::new());
    for extract in staged {
        let extract = match extract {
            Ok(extract) => extract,
            Err(refusal) => {
                refused.push(refusal);
                continue;
            }
        };
        let file = &extract.read.origin.name;
        if let Some(reason) = schema.lacks_room(extract.sheets.iter().flat_map(|sheet| &sheet.columns)) {
            refused.push((file.clone(), Error::input(reason).coded(Code::UnfitColumn)));
            continue;
        }
        let before = (refuses_drift || !pinned.is_empty()).then(|| schema.clone());
        let changes = extract.sheets.iter().flat_map(|sheet| schema.absorb(&sheet.columns));
        let changes: Vec<_> = changes.map(|(column, change)| Drift { file: file.clone(), column, change }).collect();
        if let Some(before) = before {
            let ty = |schema: &Schema, name: &str| schema.find(name).map(|column| column.def.ty);
            let pin = pinned.iter().find(|(name, _)| ty(&before, name) != ty(&schema, name));
            let listed = || changes.iter().map(Drift::to_string).collect::<Vec<_>>().join("; ");
            let drifts =
                (refuses_drift && !changes.is_empty()).then(|| format!("{}, and `on_drift` is \"refuse\"", listed()));
            if let Some(reason) = drifts.or(pin.map(|(_, reason)| reason.clone())) {
                schema = before;
                refused.push((file.clone(), Error::input(reason).coded(Code::UnfitColumn)));
                continue;
            }
        }
        drift.extend(changes);
        extracts.push(extract);
    }
    if !extracts.is_empty() {
        schema.add_columns_of(&*preparer.config.merger)?;
    }
    let group = StagedGroup {
        extracts,
        schema: Arc::new(schema),
        drift,
        before_transform: Vec::new(),
        identifying: preparer.identifying.clone(),
        needs_key_ranges: true,
    };
    Ok((group, refused))
}

/// Refuses an extract with more rejects than `max_reject_share` allows, unless it was let through before.
fn check_rejects(config: &Config, extract: &StagedExtract, first: Reject) -> Result<()> {
    let StagedExtract { read, rejected, .. } = extract;
    let rows = read.rows - read.filtered;
    let is_exempt = read.is_accepted || read.is_unchanged() || read.coverage == Coverage::Replay;
    if is_exempt || *rejected as f64 <= config.tuning.max_reject_share * rows as f64 {
        return Ok(());
    }
    let way_out = if read.origin.etag().is_some() { "name it in `accept`" } else { "raise that" };
    let reason = format!(
        "{rejected} of its {rows} rows would be rejected, which is past `max_reject_share`; mend it, or {way_out}. The first is in cell {}: {}",
        first.cell, first.reason
    );
    Err(Error::input(reason).coded(Code::TooManyRejects).with_line(first.line))
}

impl StagedExtract {
    /// From the shards of each of its sections.
    fn new(preparer: &Preparer, mut read: ReadExtract, typed: Vec<Vec<Result<TypedShard>>>) -> Result<Self> {
        let sections = std::mem::take(&mut read.sections);
        if sections.is_empty() && (read.origin.etag().is_some() || read.coverage.is_whole()) {
            return Err(Error::input("it has no header and no rows").coded(Code::Unreadable));
        }
        read.notes.extend(read.plans.iter().flat_map(|plan| plan.notes.clone()));
        let outsides = sections.iter().zip(&read.plans).filter(|_| preparer.config.shape.is_scoped());
        let outsides = outsides.filter_map(|(section, plan)| preparer.outside_scope(section.outside.as_ref()?, plan));
        let mut extract = Self {
            outside_scopes: outsides.collect(),
            read,
            sheets: Vec::new(),
            rows: Vec::new(),
            sample: Vec::new(),
            reserved: BTreeSet::new(),
            rejects: Vec::new(),
            rejected_keys: Vec::new(),
            rejected: 0,
            has_keyless_reject: false,
            already_loaded: 0,
        };
        let mut first_reject = None;
        for (section, shards) in sections.iter().zip(typed) {
            for shard in shards {
                let mut shard = shard.map_err(|error| on_sheet(error, section))?;
                first_reject = first_reject.or(shard.first_reject.take());
                extract.add(&section.survey.sheet, shard);
            }
        }
        first_reject.map_or(Ok(()), |first| check_rejects(&preparer.config, &extract, first))?;
        extract.sheets.shrink_to_fit();
        extract.rows.shrink_to_fit();
        Ok(extract)
    }

    fn add(&mut self, sheet: &Option<String>, shard: TypedShard) {
        for (first_batch, columns) in shard.columns {
            if self.sheets.last().is_none_or(|last| last.name != *sheet || last.columns != columns) {
                self.sheets.push(StagedSheet { name: sheet.clone(), columns, first_batch });
            }
        }
        self.rows.push(shard.rows);
        self.sample.extend(shard.sample);
        self.reserved.extend(shard.reserved);
        self.rejected += shard.rejects.rows as u64;
        self.rejects.extend(Some(shard.rejects).filter(|rejects| rejects.rows > 0));
        self.rejected_keys.extend(Some(shard.rejected_keys).filter(|keys| keys.rows > 0));
        self.has_keyless_reject |= shard.has_keyless_reject;
        self.already_loaded += shard.already_loaded;
        self.read.filtered += shard.filtered;
        self.read.notes.extend(shard.notes);
    }
}
