//! Stage 1, plan: from what the sink records and the source lists, to the extracts that must be read.

mod coverage;
mod ledger;
mod recorded;
mod retries;
mod settings;

use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};

pub(crate) use self::coverage::Coverage;
pub(crate) use self::ledger::{Headers, Ledger, Original};
pub(crate) use self::recorded::{Recorded, check};
pub(crate) use self::retries::{REFUSED_ROWS, Retries};
pub(crate) use self::settings::accept_settings;
use crate::config::{Config, Context, Delivered, Purpose};
use crate::names::{fold, same};
use crate::stage::digest;
use crate::watermark::TokenWatermark;
use crate::{ColumnWatermark, Error, Extract, Mark, Origin, Report, Request, Result, Snapshot, Watermark};

/// What a run must know beside the extracts that it reads.
#[derive(Debug)]
pub(crate) struct ReadPlan {
    pub watermark: Arc<dyn Watermark>,
    /// Set if the extracts together are a `folder` snapshot.
    pub folder: Option<FolderListing>,
    /// The pipeline whose ledger this one has taken over.
    pub former: Option<String>,
    pub report: Report,
}

/// The listing of a `folder` snapshot.
#[derive(Debug, Clone)]
pub(crate) struct FolderListing {
    pub digest: String,
    /// The files that are new, changed or gone.
    pub changed: Vec<String>,
}

fn digest_of(config: &Config, extracts: &[Extract]) -> String {
    let mut files: Vec<_> =
        extracts.iter().map(|file| [&*file.origin.name, file.origin.etag().unwrap_or_default()]).collect();
    files.sort_unstable();
    digest::of_texts(files.into_iter().flatten().chain([config.settings().as_str()]))
}

impl FolderListing {
    /// Whether the folder is still as it was listed.
    pub(crate) async fn still_holds(&self, config: &Config, recorded: &Recorded) -> Result<bool> {
        let listing = config.source.read(&request(config, recorded, &TokenWatermark)).await?;
        Ok(digest_of(config, &listing.extracts) == self.digest)
    }
}

pub(crate) fn request(config: &Config, recorded: &Recorded, watermark: &dyn Watermark) -> Request {
    let shape = &config.shape;
    let headers = |name: &String| {
        let aliases = recorded.schema.find(&fold(name)).into_iter().flat_map(|column| column.def.aliases.clone());
        config.stager.headers_of(name).into_iter().chain(aliases).collect()
    };
    let scope = shape.scope_columns().iter().filter(|name| shape.key.iter().all(|part| !same(part, name)));
    let needed = shape.key.iter().chain(&shape.latest_by).chain(scope);
    let markers = config.tuning.deleted_when.iter().chain(config.tuning.deleted_by_value.iter().map(|(name, _)| name));
    Request {
        pipeline: config.name.clone(),
        resume: watermark.resume(&recorded.checkpoint.mark),
        needed: needed.map(headers).filter(|headers: &Vec<_>| !headers.is_empty()).collect(),
        marker: markers.flat_map(|name| config.stager.headers_of(name)).collect(),
        versioned: shape.latest_by.is_some(),
        appends: !shape.layout().is_keyed,
        whole: shape.snapshot.is_some(),
        keys_scanned: recorded.checkpoint.keys_scanned.filter(|_| shape.layout().is_keyed && !shape.is_scoped()),
        split_bytes: None,
        workers: config.tuning.workers.clone(),
        key_case: shape.key_case,
    }
}

/// Asks the source what it holds. What that changes in the checkpoint and the ledger is left in `recorded`.
pub(crate) async fn plan(context: &Context, recorded: &mut Recorded) -> Result<(ReadPlan, Vec<Extract>)> {
    let config = &*context.config;
    if let Some(delivered) = &config.delivered {
        return deliver(context, delivered, recorded).await;
    }
    if context.purpose == Purpose::Resync {
        forget_mark(config, recorded)?;
    }
    let mut report = Report::default();
    let watermark = choose_watermark(config, recorded, &mut report).await?;
    let mut plan = ReadPlan { watermark, folder: None, former: None, report };
    if is_unchanged(config, recorded).await? {
        return Ok((plan, Vec::new()));
    }
    let listing = config.source.read(&request(config, recorded, &*plan.watermark)).await?;
    let listed: Vec<Origin> = listing.extracts.iter().map(|extract| extract.origin.clone()).collect();
    let ledger = &mut recorded.ledger;
    plan.former = ledger.inherit(&listed);
    plan.report.skipped = listing.skipped;
    ledger.see(listed.iter().map(|origin| origin.name.as_str()));
    if config.shape.snapshot == Some(Snapshot::Folder) {
        let digest = digest_of(config, &listing.extracts);
        if recorded.checkpoint.listing.as_ref() == Some(&digest) {
            return Ok((plan, Vec::new()));
        }
        let new = listed.into_iter().filter(|origin| ledger.needs_reading(origin)).map(|origin| origin.name);
        plan.folder = Some(FolderListing { digest, changed: new.chain(ledger.gone_since_last_load()).collect() });
    }
    let mut extracts = listing.extracts;
    extracts.retain(|extract| context.reads_all() || ledger.needs_reading(&extract.origin));
    Ok((plan, extracts))
}

/// A delivery leaves the mark and the listed files alone. Unless it has a time, it is later than those before it.
async fn deliver(
    context: &Context,
    delivered: &Delivered,
    recorded: &mut Recorded,
) -> Result<(ReadPlan, Vec<Extract>)> {
    let config = &context.config;
    recorded.ledger.only(&delivered.name, &delivered.id);
    let mut extracts = config.source.read(&request(config, recorded, &TokenWatermark)).await?.extracts;
    let last = &mut recorded.state.last_delivery;
    for origin in extracts.iter_mut().map(|extract| &mut extract.origin) {
        if !origin.is_dated() {
            origin.as_of = after(*last, context.started);
        }
        *last = Some(origin.as_of.min(after(*last, context.started))).max(*last);
    }
    Ok((
        ReadPlan { watermark: Arc::new(TokenWatermark), folder: None, former: None, report: Report::default() },
        extracts,
    ))
}

/// `time`, or just after `last` if that is no earlier.
pub(crate) fn after(last: Option<DateTime<Utc>>, time: DateTime<Utc>) -> DateTime<Utc> {
    last.map_or(time, |last| time.max(last + TimeDelta::microseconds(1)))
}

fn forget_mark(config: &Config, Recorded { checkpoint, .. }: &mut Recorded) -> Result<()> {
    if !config.shape.layout().is_keyed && !config.source.reads_files() {
        return Err(Error::config("`append` would add its rows again in a resync; rebuild it instead"));
    }
    checkpoint.mark = Mark::default();
    checkpoint.revision = None;
    checkpoint.keys_scanned = checkpoint.keys_scanned.map(|_| DateTime::UNIX_EPOCH);
    Ok(())
}

/// The pipeline's own, or else the one that the source is best read by. A change of the query or
/// the settings starts from the beginning.
async fn choose_watermark(config: &Config, recorded: &mut Recorded, report: &mut Report) -> Result<Arc<dyn Watermark>> {
    let mut watermark = config.watermark.clone().unwrap_or_else(|| Arc::new(TokenWatermark));
    let scope = config.source.scope(&request(config, recorded, &*watermark)).await?;
    if let Some(column) = scope.cursor.filter(|_| config.watermark.is_none() && config.shape.snapshot.is_none()) {
        watermark = Arc::new(ColumnWatermark::new(column));
    }
    let has_new_settings = settings::call_for_rereading(config, recorded)?;
    let checkpoint = &mut recorded.checkpoint;
    let fingerprint = scope.fingerprint.map(|text| digest::of_texts([text.as_str()]));
    let before = std::mem::replace(&mut checkpoint.fingerprint, fingerprint);
    if before == checkpoint.fingerprint && !has_new_settings {
        return Ok(watermark);
    }
    if config.shape.layout().is_keyed {
        checkpoint.mark = Mark::default();
    } else if (before.is_some() || has_new_settings) && checkpoint.mark != Mark::default() {
        // It no longer knows the rows before its mark, and would add them again.
        report.notes.push("the source's query or the settings have changed, and `append` does not go back before its mark; rebuild to load older rows that now match".into());
    }
    Ok(watermark)
}

/// Whether the source is as the last clean run found it, so that it need not be listed.
async fn is_unchanged(config: &Config, recorded: &mut Recorded) -> Result<bool> {
    let settings = &recorded.ledger.settings;
    let before = recorded.checkpoint.revision.take();
    let since = before.as_deref().and_then(|revision| revision.strip_prefix(settings));
    let revision = config.source.revision(since).await?;
    recorded.checkpoint.revision = revision.as_ref().map(|revision| format!("{settings}{}", revision.token));
    Ok(revision.is_some_and(|revision| !revision.has_changed))
}
