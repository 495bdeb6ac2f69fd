//! Asks the source what it holds, and chooses the extracts to read.

use std::sync::Arc;

use super::admit::{self, Familiar};
use super::read::{self, Read, Reader};
use super::rejects::SINK_REFUSED;
use super::run::Run;
use super::{Config, Losses};
use crate::names::fold;
use crate::stage::digest;
use crate::store::format::{Checkpoint, checkpoint_name};
use crate::store::records::{Record, RejectRow};
use crate::{ColumnWatermark, Listing, Mark, Mode, Request, Result, Snapshot};

/// What a `folder` snapshot needs to know of the listing.
pub(super) struct Folder {
    pub digest: String,
    /// The files that are new, changed or gone.
    pub changed: Vec<String>,
}

impl Config {
    pub(super) fn digest_of(&self, listing: &Listing) -> String {
        let mut files: Vec<_> =
            listing.extracts.iter().map(|file| [&*file.origin.name, file.origin.etag().unwrap_or_default()]).collect();
        files.sort_unstable();
        digest::of_texts(files.into_iter().flatten().chain([self.settings().as_str()]))
    }
}

impl Run {
    fn request(&self) -> Request {
        let (config, shape) = (&self.config, &self.config.shape);
        let headers = |name: &String| {
            let aliases = self.schema.find(&fold(name)).into_iter().flat_map(|column| column.def.aliases.clone());
            config.stager.headers_of(name).into_iter().chain(aliases).collect()
        };
        Request {
            resume: self.watermark.resume(&self.checkpoint.mark),
            needed: shape.key.iter().chain(&shape.latest_by).map(headers).collect(),
            marker: config.tuning.deleted_when.iter().flat_map(|name| config.stager.headers_of(name)).collect(),
            versioned: shape.latest_by.is_some(),
            appends: shape.mode == Mode::Append,
            whole: shape.snapshot.is_some(),
            keys_scanned: self.checkpoint.keys_scanned.filter(|_| shape.mode != Mode::Append),
            workers: config.tuning.workers.clone(),
            key_case: shape.key_case,
            refused: Vec::new(),
        }
    }

    pub(super) async fn list(&mut self) -> Result<Listing> {
        let (source, mut request) = (self.config.source.clone(), self.request());
        let settings = digest::of_texts([&*self.config.settings()]);
        let has_new_settings = self.checkpoint.settings.as_ref().is_some_and(|before| *before != settings);
        if !source.reads_files() && (has_new_settings || !self.schema.abilities.atomic) {
            let mut rejects = RejectRow::from_frame(&self.store.unresolved_rejects().await?)?;
            rejects.retain(|reject| {
                reject.pipeline == self.config.name && (has_new_settings || reject.reason.starts_with(SINK_REFUSED))
            });
            request.refused = rejects.into_iter().filter_map(|reject| reject.key).collect();
        }
        source.read(&request).await
    }

    async fn choose_watermark(&mut self) -> Result<()> {
        let (source, request) = (self.config.source.clone(), self.request());
        let scope = source.scope(&request).await?;
        if let Some(column) = scope.cursor.filter(|_| self.config.watermark.is_none() && !request.whole) {
            self.watermark = Arc::new(ColumnWatermark::new(column));
        }
        let fingerprint = scope.fingerprint.map(|text| digest::of_texts([text.as_str()]));
        let before = std::mem::replace(&mut self.checkpoint.fingerprint, fingerprint.clone());
        match self.config.shape.mode {
            _ if before == fingerprint => {}
            // It no longer knows the rows before its mark, and would add them again.
            Mode::Append if before.is_some() && self.checkpoint.mark != Mark::default() => {
                self.note("the source's query has changed, and `append` does not go back before its mark; rebuild to load older rows that now match".into());
            }
            Mode::Append => {}
            _ => self.checkpoint.mark = Mark::default(),
        }
        Ok(())
    }

    /// Whether the source is as the last clean run found it, so that it need not be listed.
    async fn is_unchanged(&mut self) -> Result<bool> {
        let settings = &self.ledger.settings;
        let before = self.checkpoint.revision.take();
        let since = before.as_deref().and_then(|revision| revision.strip_prefix(settings));
        let revision = self.config.source.revision(since).await?;
        self.checkpoint.revision = revision.as_ref().map(|revision| format!("{settings}{}", revision.token));
        Ok(revision.is_some_and(|revision| !revision.has_changed))
    }

    /// Reads the extracts that are to be loaded, oldest first.
    pub(super) async fn read(&mut self, rebuild: Option<Losses>) -> Result<(Vec<Read>, Option<Folder>)> {
        self.choose_watermark().await?;
        if self.is_unchanged().await? {
            return Ok((Vec::new(), None));
        }
        let mut listing = self.list().await?;
        if let Some(former) = self.ledger.inherit(&listing.extracts) {
            self.checkpoint.conventions = self.store.state::<Checkpoint>(&checkpoint_name(&former))?.conventions;
            self.note(format!("pipeline {former:?} has read the same files, so they are not loaded again"));
        }
        self.ledger.see(listing.extracts.iter().map(|extract| extract.origin.name.as_str()));
        self.report.skipped = std::mem::take(&mut listing.skipped);
        let mut folder = None;
        if self.config.shape.snapshot == Some(Snapshot::Folder) {
            let digest = self.config.digest_of(&listing);
            if self.checkpoint.listing.as_ref() == Some(&digest) {
                return Ok((Vec::new(), None));
            }
            let new = listing.extracts.iter().filter(|extract| self.ledger.needs_reading(extract));
            let changed =
                new.map(|extract| extract.origin.name.clone()).chain(self.ledger.gone_since_last_load()).collect();
            folder = Some(Folder { digest, changed });
        }
        self.reads_all = rebuild.is_some() || folder.is_some();
        listing.extracts.retain(|extract| self.reads_all || self.ledger.needs_reading(extract));

        let reader = Reader {
            config: self.config.clone(),
            hold: self.hold.clone(),
            watermark: self.watermark.clone(),
            mark: self.checkpoint.mark.clone(),
        };
        let (mut reads, unreadable) = Arc::new(reader).read_all(listing.extracts).await?;
        for (origin, error) in unreadable {
            self.refuse_unless_loaded(&origin.name, origin.etag(), error.to_string());
        }
        if !self.config.source.reads_files() {
            return Ok((self.admit(reads, Familiar::default()).await?, None));
        }
        self.skip_known(&mut reads);
        let mut familiar = Familiar::default();
        if rebuild.is_none() && !reads.is_empty() {
            self.ledger.files().for_each(|file| familiar.add(&file.header_set()));
            familiar.columns.extend(self.schema.columns.iter().map(|column| fold(&column.def.name)));
        }
        let reads = self.admit(reads, familiar).await?;
        let mut reads = self.recognise(reads, rebuild).await?;
        for read in reads.iter_mut().filter(|_| !self.reads_all) {
            let before = read.before.as_ref().map(|(file, _)| file).filter(|file| file.as_of == read.origin.as_of);
            let loaded_as = before.map(|file| file.loaded_as.as_ref().unwrap_or(&file.path));
            read.loaded_as = loaded_as.filter(|name| **name != read.origin.name).cloned();
        }
        read::sort(&mut reads);
        Ok((reads, folder))
    }

    async fn admit(&mut self, reads: Vec<Read>, familiar: Familiar) -> Result<Vec<Read>> {
        self.conventions.clone_from(&self.checkpoint.conventions);
        let (config, mut target) = (self.config.clone(), self.target());
        let admit = move || Ok((admit::admit(&config, &mut target, familiar, reads), target));
        let ((reads, refused), target) = self.config.tuning.workers.run(admit).await?;
        self.conventions = target.conventions;
        self.spellings = target.spellings;
        self.holds_mark |= !refused.is_empty();
        refused.into_iter().for_each(|(name, error)| self.refuse(&name, error.to_string()));
        Ok(reads)
    }
}
