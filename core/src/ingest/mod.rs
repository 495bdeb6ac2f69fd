//! Stage 2, ingest: from extracts to typed rows with keys.
//!
//! [`read`] profiles each extract to its end, and needs no lock. [`choose`] refuses strays, and tells new files from
//! those that were moved, copied or mended. [`stage`] then types those that are merged together.

mod admit;
mod contents;
mod edits;
mod group;
pub(crate) mod hash;
pub(crate) mod identity;
mod lookups;
mod meter;
mod namesakes;
mod prepare;
pub(crate) mod prints;
mod read;
mod recognise;
mod rejects;
mod reread;
mod series;
mod splits;
mod staging;
mod typing;

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::Datelike;

use self::admit::KnownColumns;
pub(crate) use self::contents::Digest;
pub(crate) use self::edits::ComparePrints;
pub(crate) use self::group::{BATCH, StagedGroup};
pub(crate) use self::lookups::Lookups;
pub(crate) use self::meter::Meter;
pub(crate) use self::read::{ReadExtract, Reader, Reads};
use self::recognise::Recogniser;
pub(crate) use self::splits::{Profile, read_in_splits};
pub(crate) use self::staging::{StagedExtract, stage};
pub(crate) use self::typing::Typing;
use crate::config::Context;
use crate::names::fold;
use crate::plan::Recorded;
use crate::stage::{Conventions, FixedColumns, Known, Spellings};
use crate::store::Store;
use crate::value::Inferred;
use crate::{FileNote, Report, Result, Target};

/// How the pipeline's extracts, this run's included, spell their headers and values.
#[derive(Debug, Clone, Default)]
pub(crate) struct Vocabulary {
    conventions: BTreeMap<String, Conventions>,
    spellings: Spellings,
    lookups: Arc<Lookups>,
}

/// The extracts of a run that have something to store.
#[derive(Debug, Default)]
pub(crate) struct Chosen {
    /// Those with rows to merge, oldest first.
    pub extracts: Vec<ReadExtract>,
    /// Files whose rows are in the table, and whose prints are new.
    pub reprinted: Vec<ReadExtract>,
    pub vocabulary: Vocabulary,
    pub report: Report,
}

/// What the stager is told.
fn target(context: &Context, Recorded { schema, checkpoint, .. }: &Recorded, vocabulary: &Vocabulary) -> Target {
    let config = &context.config;
    let mut spellings = vocabulary.spellings.clone();
    let named = config
        .shape
        .key
        .iter()
        .chain(config.shape.scope_columns())
        .chain(&config.shape.latest_by)
        .chain(&config.tuning.deleted_when);
    schema.columns.iter().map(|column| &column.def.name).chain(named).for_each(|name| spellings.add(name));
    let mut columns = schema.all_known();
    // A sink may store a column under another name, such as a shorter one.
    for name in vocabulary.conventions.keys() {
        columns.extend(schema.known(&fold(&config.sink.column_name(name))).map(|known| (name.clone(), known)));
    }
    let fixed = schema.columns.iter().map(|column| &column.def).filter(|_| !schema.abilities.defines);
    let known = |(name, inferred): (&String, &Inferred)| (name.clone(), Known { inferred: *inferred, binding: false });
    Target {
        key: config.shape.key.clone(),
        scope: config.shape.scope_columns().into(),
        latest_by: config.shape.latest_by.clone(),
        deleted_when: config.tuning.deleted_when.clone(),
        keys_only: false,
        from_files: config.delivered.as_ref().map_or(config.source.reads_files(), |delivered| delivered.is_file),
        columns,
        conventions: vocabulary.conventions.clone(),
        spellings,
        fixed: Arc::new(FixedColumns::new(fixed)),
        this_year: context.started.year(),
        is_probe: false,
        before_transform: checkpoint.before_transform.iter().map(known).collect(),
    }
}

async fn admit(context: &Context, recorded: &Recorded, reads: Vec<ReadExtract>, known: KnownColumns) -> Result<Chosen> {
    let vocabulary = Vocabulary { conventions: recorded.checkpoint.conventions.clone(), ..Vocabulary::default() };
    let config = context.config.clone();
    let mut target = target(context, recorded, &vocabulary);
    let admit = move || {
        let (extracts, refused) = admit::admit(&config, &mut target, known, reads);
        let refused = refused.iter().map(|(name, error)| FileNote::of_error(name, error)).collect();
        let vocabulary =
            Vocabulary { conventions: target.conventions, spellings: target.spellings, lookups: Arc::default() };
        Ok(Chosen { extracts, vocabulary, report: Report { refused, ..Report::default() }, ..Chosen::default() })
    };
    context.workers().run(admit).await
}

/// Decides which of the extracts that were read are loaded. It reads the store, and writes only to `recorded`.
pub(crate) async fn choose(
    context: &Context,
    store: &mut Store,
    recorded: &mut Recorded,
    reads: Reads,
) -> Result<Chosen> {
    let mut chosen = pick(context, store, recorded, reads).await?;
    if !chosen.extracts.is_empty() {
        chosen.vocabulary.lookups = Lookups::read(&context.config, store).await?.into();
    }
    Ok(chosen)
}

async fn pick(context: &Context, store: &mut Store, recorded: &mut Recorded, reads: Reads) -> Result<Chosen> {
    let Reads { mut extracts, unreadable } = reads;
    if !context.config.source.reads_files() {
        return admit(context, recorded, extracts, KnownColumns::default()).await;
    }
    let mut recogniser = Recogniser::new(context, store, recorded);
    unreadable.iter().for_each(|(origin, error)| recogniser.refuse_unless_loaded(origin, error));
    recogniser.skip_known(&mut extracts);
    let mut known = KnownColumns::default();
    if !context.is_rebuild() && !extracts.is_empty() {
        recogniser.recorded.ledger.files().for_each(|file| known.add(&file.header_set()));
        known.columns.extend(recogniser.recorded.schema.columns.iter().map(|column| fold(&column.def.name)));
    }
    let mut chosen = admit(context, recogniser.recorded, extracts, known).await?;
    let target = target(context, recogniser.recorded, &chosen.vocabulary);
    chosen.extracts = recogniser.recognise(chosen.extracts, target).await?;
    chosen.reprinted = recogniser.reprinted;
    chosen.report.absorb(recogniser.report);
    for read in chosen.extracts.iter_mut().filter(|_| !context.reads_all()) {
        let before = read.before.as_ref().map(|(file, _)| file).filter(|file| file.as_of == read.origin.as_of);
        let loaded_as = before.map(|file| file.loaded_as.as_ref().unwrap_or(&file.path));
        read.loaded_as = loaded_as.filter(|name| **name != read.origin.name).cloned();
    }
    read::sort(&mut chosen.extracts);
    Ok(chosen)
}
