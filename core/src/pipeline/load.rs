//! Takes a run's extracts through staging and into the table, in the groups that are merged together.

use super::group::{self, Group};
use crate::commit::snapshot::WholeTable;
use crate::commit::{OpenTable, rejects};
use crate::ingest::{self, Chosen, ReadExtract, StagedGroup, Vocabulary};
use crate::plan::{Coverage, FolderListing, ReadPlan, after};
use crate::{Cursor, Error, ErrorKind, FileNote, Report, Result};

/// The name of a `folder` snapshot in reports and bookkeeping.
const FOLDER: &str = "(folder)";

struct Loader<'a> {
    table: &'a mut OpenTable,
    plan: &'a ReadPlan,
    vocabulary: Vocabulary,
    /// The rows of all the run's extracts.
    total: u64,
    report: &'a mut Report,
    /// The first error of an extract that is more likely a fault of the settings, such as a missing key.
    misconfigured: Option<Error>,
}

pub(super) async fn load(
    table: &mut OpenTable,
    plan: &ReadPlan,
    chosen: Chosen,
    has_held_still: bool,
    report: &mut Report,
) -> Result<()> {
    let Chosen { mut extracts, reprinted, vocabulary, .. } = chosen;
    table.save_prints(&reprinted.iter().collect::<Vec<_>>(), None).await?;
    drop(reprinted);
    let config = table.context.config.clone();
    let total = extracts.iter().filter(|read| read.coverage.has_rows()).map(|read| read.rows).sum();
    let mut loader = Loader { table, plan, vocabulary, total, report, misconfigured: None };
    if !config.source.reads_files() {
        loader.load_queries(extracts).await?;
    } else {
        // A file on trial is tried against the table that the others leave. So is each snapshot.
        let is_alone =
            |read: &mut ReadExtract| read.trial.is_some() || (read.coverage.is_whole() && plan.folder.is_none());
        let alone: Vec<_> = extracts.extract_if(.., is_alone).collect();
        match &plan.folder {
            Some(folder) => loader.load_folder(extracts, folder, has_held_still).await?,
            None => loader.load_files(extracts).await?,
        }
        for read in alone {
            loader.load_files(vec![read]).await?;
        }
    }
    // Until a file has had the key, its absence from all of them is more likely a fault of the settings.
    match loader.misconfigured {
        Some(error) if loader.table.recorded.state.layout.is_none() || !config.source.reads_files() => Err(error),
        _ => Ok(()),
    }
}

impl Loader<'_> {
    async fn stage(&mut self, reads: Vec<ReadExtract>) -> Result<StagedGroup> {
        let is_keys = reads.iter().any(|read| !read.coverage.has_rows());
        let OpenTable { context, recorded, hints, .. } = &*self.table;
        let staging = ingest::stage(context, recorded, &self.vocabulary, &*self.plan.watermark, &hints.pinned, reads);
        let (group, refusals) = staging.await?;
        for (file, mut error) in refusals {
            if is_keys {
                error = error.at("its deletes cannot be found");
            }
            self.report.refused.push(FileNote::of_error(&file, &error));
            if error.kind() == ErrorKind::Config && !is_keys {
                self.misconfigured.get_or_insert(error.in_file(&file));
            }
        }
        Ok(group)
    }

    /// Why a group's absences cannot be trusted, if they cannot.
    fn doubt(&self, group: &StagedGroup) -> Option<&'static str> {
        let is_shared = !self.table.recorded.has_one_source(&self.table.context.config);
        let has_keyless = group.extracts.iter().any(|extract| extract.has_keyless_reject);
        has_keyless
            .then_some("a rejected row has no readable key")
            .or(is_shared.then_some("the table has rows from elsewhere too"))
    }

    /// A group of one extract as the whole table, if it is that.
    fn as_whole(&self, group: &StagedGroup) -> Option<WholeTable> {
        let ReadExtract { origin, source, coverage, .. } = &group.extracts.first()?.read;
        coverage.is_whole().then(|| WholeTable {
            time: origin.as_of,
            name: origin.name.clone(),
            source: source.clone(),
            doubt: self.doubt(group).map(String::from),
            known_as: vec![origin.name.clone()],
        })
    }

    /// Merges a group, and says whether all of it is done.
    async fn merge(
        &mut self,
        staged: StagedGroup,
        whole: Option<WholeTable>,
        reread_from: Option<i64>,
    ) -> Result<bool> {
        let has_cursor = self.plan.watermark.resume(&self.table.recorded.checkpoint.mark).column.is_some();
        let group = Group { staged, whole, reread_from, has_cursor, done: self.report.total(), total: self.total };
        let report = group::load(self.table, group).await?;
        let is_done = report.refused.is_empty();
        self.report.absorb(report);
        Ok(is_done)
    }

    async fn load_files(&mut self, reads: Vec<ReadExtract>) -> Result<()> {
        if reads.is_empty() {
            return Ok(());
        }
        let staged = self.stage(reads).await?;
        if !staged.extracts.is_empty() {
            let whole = self.as_whole(&staged).filter(|_| self.plan.folder.is_none());
            self.merge(staged, whole, Some(i64::MAX)).await?;
        }
        Ok(())
    }

    async fn load_folder(
        &mut self,
        reads: Vec<ReadExtract>,
        folder: &FolderListing,
        has_held_still: bool,
    ) -> Result<()> {
        let staged = self.stage(reads).await?;
        if !self.report.refused.is_empty() {
            self.misconfigured.take_if(|_| !staged.extracts.is_empty());
            self.report.notes.push("nothing was loaded, because a `folder` snapshot needs every file".into());
            return Ok(());
        }
        if staged.extracts.is_empty() && !self.table.recorded.schema.exists {
            return Ok(());
        }
        let whole = WholeTable {
            time: after(self.table.recorded.state.last_snapshot, self.table.context.started),
            name: FOLDER.into(),
            source: String::new(),
            doubt: self
                .doubt(&staged)
                .or((!has_held_still).then_some("the folder changed while it was read"))
                .map(String::from),
            known_as: folder.changed.iter().cloned().chain([FOLDER.into()]).collect(),
        };
        let is_done = self.merge(staged, Some(whole), Some(i64::MAX)).await?;
        self.table.recorded.checkpoint.listing = (is_done && has_held_still).then(|| folder.digest.clone());
        Ok(())
    }

    /// Loads extracts one by one. The mark moves past one only when it and all before it are done.
    async fn load_queries(&mut self, reads: Vec<ReadExtract>) -> Result<()> {
        let watermark = &*self.plan.watermark;
        let mut holds_mark = !self.report.refused.is_empty();
        let mut has_replayed = !holds_mark && reads.iter().any(|read| read.coverage == Coverage::Replay);
        let count = reads.len();
        for (index, mut read) in reads.into_iter().enumerate() {
            self.date_feed(&mut read)?;
            let (coverage, as_of) = (read.coverage, read.origin.as_of);
            let mut mark = self.table.recorded.checkpoint.mark.clone();
            if !holds_mark && coverage.has_rows() && coverage != Coverage::Replay {
                mark = watermark.advance(&mark, &read.completed);
            }
            let reread_from = watermark.resume(&mark).from.filter(|_| index + 1 == count).map(Cursor::position);
            let staged = self.stage(vec![read]).await?;
            let has_nothing = |extract: &ingest::StagedExtract| {
                extract.sheets.is_empty() || (!coverage.has_rows() && !self.table.recorded.schema.exists)
            };
            let is_done = match staged.extracts.first() {
                None => false,
                Some(extract) if has_nothing(extract) => true,
                Some(_) if coverage == Coverage::DeletedKeys => {
                    let time = after(self.table.recorded.checkpoint.last_read, as_of);
                    let report = group::delete_listed(self.table, staged, time).await?;
                    let is_done = report.refused.is_empty();
                    self.report.absorb(report);
                    is_done
                }
                Some(_) => {
                    let whole = self.as_whole(&staged);
                    self.merge(staged, whole, reread_from).await?
                }
            };
            let checkpoint = &mut self.table.recorded.checkpoint;
            match coverage {
                Coverage::LiveKeys if is_done => checkpoint.keys_scanned = Some(as_of),
                Coverage::LiveKeys => {}
                Coverage::Replay => has_replayed &= is_done,
                _ if is_done => checkpoint.mark = mark,
                _ => holds_mark = true,
            }
        }
        if has_replayed {
            rejects::note_replayed(self.table);
        }
        Ok(())
    }

    /// A feed's deletes carry no version, so its reads are the versions, and must not go back even if the clock does.
    fn date_feed(&self, read: &mut ReadExtract) -> Result<()> {
        let shape = &self.table.context.config.shape;
        if !read.coverage.is_feed() {
            return Ok(());
        }
        if shape.latest_by.is_some() || shape.snapshot.is_some() {
            return Err(Error::config("a change feed is in order already, so it takes no `latest_by` or `snapshot`"));
        }
        read.origin.as_of = after(self.table.recorded.checkpoint.last_read, read.origin.as_of);
        Ok(())
    }
}
