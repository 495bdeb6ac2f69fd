//! Stages the extracts that are merged together, in types that hold them all.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::Datelike;
use hashbrown::HashSet;
use rayon::prelude::*;

use super::OnDrift;
use super::admit::{self, Refusal, on_sheet};
use super::pile::Piece;
use super::prepare::{Prepared, Preparer};
use super::read::Read;
use super::run::Run;
use crate::names::fold;
use crate::stage::{FixedColumns, Known};
use crate::store::schema::{Schema, StagedColumn};
use crate::value::Inferred;
use crate::{Drift, Error, ErrorKind, Mode, Plan, Reject, Report, Result, Target};

/// An extract whose rows are ready to merge.
#[derive(Debug)]
pub(super) struct StagedExtract {
    pub read: Read,
    pub sheets: Vec<StagedSheet>,
    pub rejects: Vec<Piece>,
    /// The first rejects, for the report.
    pub listed: Vec<Reject>,
    pub rejected: u64,
    /// Whether some rejected row has no readable key.
    pub has_keyless_reject: bool,
    /// Rows that an earlier load of the same file has written.
    pub already_loaded: u64,
}

#[derive(Debug, Default)]
pub(super) struct StagedSheet {
    pub name: Option<String>,
    pub columns: Vec<StagedColumn>,
    pub pieces: Vec<Piece>,
}

/// Extracts that are merged together, and the table as it must be for them.
#[derive(Debug)]
pub(super) struct Group {
    pub extracts: Vec<StagedExtract>,
    pub schema: Arc<Schema>,
    pub drift: Vec<Drift>,
    /// What the transform was given, if there is one.
    pub before_transform: Vec<(String, Known)>,
}

impl Run {
    pub(super) fn target(&self) -> Target {
        let known =
            |(name, inferred): (&String, &Inferred)| (name.clone(), Known { inferred: *inferred, binding: false });
        let mut spellings = self.spellings.clone();
        let (shape, mut columns) = (&self.config.shape, self.schema.all_known());
        let named = shape.key.iter().chain(&shape.latest_by).chain(&self.config.tuning.deleted_when);
        self.schema.columns.iter().map(|column| &column.def.name).chain(named).for_each(|name| spellings.add(name));
        // A sink may store a column under another name, such as a shorter one.
        for name in self.conventions.keys() {
            columns.extend(
                self.schema.known(&fold(&self.config.sink.column_name(name))).map(|known| (name.clone(), known)),
            );
        }
        Target {
            key: self.config.shape.key.clone(),
            latest_by: self.config.shape.latest_by.clone(),
            deleted_when: self.config.tuning.deleted_when.clone(),
            keys_only: false,
            from_files: self.config.source.reads_files(),
            columns,
            conventions: self.conventions.clone(),
            spellings,
            fixed: Arc::new(FixedColumns::new(
                self.schema.columns.iter().map(|column| &column.def).filter(|_| !self.schema.abilities.defines),
            )),
            this_year: self.started.year(),
            is_probe: false,
            before_transform: self.checkpoint.before_transform.iter().map(known).collect(),
        }
    }

    pub(super) async fn stage(&mut self, reads: Vec<Read>) -> Result<(Group, Vec<Refusal>)> {
        let (target, cursor) = (self.target(), self.watermark.resume(&self.checkpoint.mark).column);
        let target = Target { keys_only: reads.iter().any(|read| read.origin.is_keys_only()), ..target };
        if self.config.shape.mode == Mode::Append && cursor.is_some() && !self.checkpoint.has_queried() {
            let fields =
                reads.iter().flat_map(|read| &read.sections).take(1).flat_map(|section| &section.survey.fields);
            self.checkpoint.identifying = fields.map(|field| fold(&field.name)).collect();
        }
        let retried = reads.iter().map(|read| read.only_rejects.then(|| self.rejects.places(&read.source))).collect();
        let preparer = Preparer {
            config: self.config.clone(),
            schema: self.schema.clone(),
            hold: self.hold.clone(),
            cursor,
            mark: self.checkpoint.mark.high,
            identifying: self.checkpoint.identifying.clone(),
            load_id: self.report.load_id,
        };
        let pinned = self.setbacks.pinned.clone();
        self.config.tuning.workers.run(move || stage_all(&preparer, reads, retried, target, &pinned)).await
    }
}

fn stage_all(
    preparer: &Preparer,
    reads: Vec<Read>,
    retried: Vec<Option<HashSet<String>>>,
    before: Target,
    pinned: &BTreeMap<String, String>,
) -> Result<(Group, Vec<Refusal>)> {
    let (config, refuses_drift) =
        (&preparer.config, preparer.config.tuning.on_drift == OnDrift::Refuse && !before.keys_only);
    let mut target = admit::widened(config, &before, &reads, preparer.schema.exists);
    // The extracts that need a pinned column changed must not change it for the others.
    target.columns.retain(|name, _| !pinned.contains_key(name));
    target.columns.extend(before.columns.into_iter().filter(|(name, _)| pinned.contains_key(name)));
    let stage = |(read, only): (Read, _)| {
        let name = read.origin.name.clone();
        let staged = admit::plans(config, &read, &target).and_then(|plans| stage_extract(preparer, read, plans, only));
        staged.map_err(|error| (name, error))
    };
    let staged: Vec<_> = reads.into_par_iter().zip(retried).with_max_len(1).map(stage).collect();

    let (mut schema, mut extracts, mut drift, mut refused) =
        ((*preparer.schema).clone(), Vec::new(), Vec::new(), Vec::new());
    for extract in staged {
        match extract {
            Err((_, error)) if error.kind() == ErrorKind::Storage => return Err(error),
            Err(refusal) => refused.push(refusal),
            Ok(extract) => {
                let file = &extract.read.origin.name;
                if let Some(reason) = schema.lacks_room(extract.sheets.iter().flat_map(|sheet| &sheet.columns)) {
                    refused.push((file.clone(), Error::input(reason)));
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
                        refused.push((file.clone(), Error::input(reason)));
                        continue;
                    }
                }
                drift.extend(changes);
                extracts.push(extract);
            }
        }
    }
    let before_transform = target.before_transform.into_iter().collect();
    Ok((Group { extracts, schema: Arc::new(schema), drift, before_transform }, refused))
}

fn stage_extract(
    preparer: &Preparer,
    mut read: Read,
    plans: Vec<Plan>,
    only: Option<HashSet<String>>,
) -> Result<StagedExtract> {
    let sections = std::mem::take(&mut read.sections);
    if sections.is_empty() {
        return Err(Error::input("it has no header and no rows"));
    }
    let (mut prepared, mut first) = (Vec::new(), 0);
    for (mut section, plan) in sections.into_iter().zip(&plans) {
        let batches = std::mem::take(&mut section.batches).into_par_iter().enumerate().with_max_len(1);
        let batches = batches.map(|(index, batch)| {
            preparer.prepare(&*batch.get(&preparer.hold)?, plan, &read, only.as_ref(), read.unedited(first + index))
        });
        let batches: Vec<Prepared> = batches.collect::<Result<_>>().map_err(|error| on_sheet(error, &section))?;
        first += batches.len();
        prepared.push((section.survey.sheet, batches));
    }
    read.notes.extend(plans.iter().flat_map(|plan| plan.notes.clone()));
    read.plans = plans;
    let mut extract = StagedExtract {
        read,
        sheets: Vec::new(),
        rejects: Vec::new(),
        listed: Vec::new(),
        rejected: 0,
        has_keyless_reject: false,
        already_loaded: 0,
    };
    for (name, batches) in prepared {
        for batch in batches {
            extract.add(&name, batch);
        }
    }
    Ok(extract)
}

impl StagedExtract {
    fn add(&mut self, sheet: &Option<String>, batch: Prepared) {
        let continues = |last: &mut StagedSheet| last.name == *sheet && last.columns == batch.columns;
        let fresh = || StagedSheet { name: sheet.clone(), columns: batch.columns.clone(), pieces: Vec::new() };
        let mut sheet = self.sheets.pop_if(continues).unwrap_or_else(fresh);
        sheet.pieces.push(batch.rows);
        self.sheets.push(sheet);
        if let Some(rejects) = batch.rejects {
            self.rejected += rejects.height as u64;
            self.rejects.push(rejects);
        }
        self.listed.extend(batch.listed.into_iter().take(Report::MAX_REJECTS - self.listed.len()));
        self.has_keyless_reject |= batch.has_keyless_reject;
        self.already_loaded += batch.already_loaded;
        self.read.filtered += batch.filtered;
        self.read.notes.extend(batch.note);
    }

    pub(super) fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.sheets.iter().flat_map(|sheet| &sheet.pieces)
    }
}
