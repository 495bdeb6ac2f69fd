//! Tells new files from those that people have touched, mended, moved or copied, so that no row is doubled or rolled back.

use chrono::{DateTime, Utc};
use hashbrown::HashMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::edits::{ComparePrints, PrintsJob};
use super::identity::{identify, refresh};
use super::read::{Likeness, ReadExtract};
use super::{admit, contents};
use crate::config::{Config, Context};
use crate::merge::Layout;
use crate::plan::{Original, Recorded};
use crate::stage::digest::hex;
use crate::store::Store;
use crate::store::records::FileRow;
use crate::store::rejects::Places;
use crate::{Code, Error, FileNote, Origin, Outcomes, Report, Result, Snapshot, Target};

/// Why a file is merged on trial, and refused if that shows that it would do harm.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Trial {
    /// It has the rows of this file.
    Copy(String),
    /// It has changed, and there are no prints of the rows that it had, of which so many were loaded.
    UnknownEdit(u64),
    /// Its path and its modified time disagree on whether it is newer than `other`.
    OutOfOrder {
        other: String,
        /// Whether a row that it inserts may be one that a newer file has deleted.
        can_delete: bool,
    },
}

impl Trial {
    /// Why the file is refused, if a merge of it would have these outcomes.
    pub(crate) fn refusal(&self, layout: Layout, outcomes: Outcomes) -> Option<(Code, String)> {
        let changes = outcomes.changed() > 0;
        match self {
            Trial::Copy(original) => changes.then(|| (Code::Copy, copy_of(original, "put them over newer ones"))),
            Trial::OutOfOrder { other, can_delete } => {
                let contested = outcomes.updated + outcomes.deleted + outcomes.removed + outcomes.stale;
                (contested > 0 || (changes && *can_delete)).then(|| {
                    let reason = format!(
                        r#"its path and its modified time disagree on whether it is newer than {other}; set `as_of` to "modified", or else rebuild with `latest_by` or an `as_of` such as "*%Y-%m-%d""#
                    );
                    (Code::Ambiguous, reason)
                })
            }
            Trial::UnknownEdit(loaded) if !layout.is_keyed && outcomes.unchanged >= *loaded => None,
            Trial::UnknownEdit(_) => changes.then(|| {
                (Code::UnplacedEdit, "it has changed, and no record tells which of its rows are as they were; to load those that differ from the table's, name it in `accept`, or else rebuild".into())
            }),
        }
    }
}

fn copy_of(original: &str, harm: &str) -> String {
    format!(
        "it has the same rows as {original}, and loading it would {harm}; remove it, or if it is no copy, name it in `accept`"
    )
}

/// Compares files with the ledger.
pub(super) struct Recogniser<'a> {
    pub context: &'a Context,
    pub store: &'a mut Store,
    pub recorded: &'a mut Recorded,
    /// The places of the open rejects of each file that is read again.
    pub rejected: HashMap<String, Places>,
    pub reprinted: Vec<ReadExtract>,
    pub report: Report,
}

impl<'a> Recogniser<'a> {
    pub(super) fn new(context: &'a Context, store: &'a mut Store, recorded: &'a mut Recorded) -> Self {
        Self { context, store, recorded, rejected: HashMap::new(), reprinted: Vec::new(), report: Report::default() }
    }
}

impl Recogniser<'_> {
    /// Leaves out the files whose very cells are loaded, and finds what the ledger has of the others.
    pub(crate) fn skip_known(&mut self, reads: &mut Vec<ReadExtract>) {
        reads.retain_mut(|read| {
            identify(&mut self.recorded.ledger, read, self.context.config.trusts_time(&read.origin));
            read.is_accepted = self.context.config.accepts(&read.origin.name, &self.recorded.checkpoint);
            !self.skips(read)
        });
    }

    fn skips(&mut self, read: &ReadExtract) -> bool {
        let Some((before, Likeness::Same)) =
            read.before.as_ref().filter(|(file, _)| !self.recorded.ledger.is_outdated(file))
        else {
            return false;
        };
        if self.context.reads_all() && !before.is_undone() {
            return false;
        }
        let reason = match before.path == read.origin.name {
            _ if before.is_undone() => format!("its load, {}, was undone", before.first_load_id),
            true => "it has the same rows as when it was loaded".to_string(),
            false => format!("it was loaded as {}", before.path),
        };
        self.report.skipped.push(FileNote::new(&read.origin.name, Code::AlreadyLoaded, reason));
        refresh(&mut self.recorded.ledger, read);
        true
    }

    /// Gives each file its plans and contents.
    async fn digest(&mut self, reads: Vec<ReadExtract>, target: Target) -> Result<Vec<ReadExtract>> {
        let again = reads.iter().filter(|read| read.before.as_ref().is_some_and(|(file, _)| file.rejected > 0));
        self.rejected = self.store.open_places(again.map(|read| &*read.source).collect(), None).await?;
        let (config, exists) = (self.context.config.clone(), self.recorded.schema.exists);
        let plan = move || {
            let target = admit::widened(&config, &target, &reads, exists);
            let plan = |read: ReadExtract| (admit::plans(&config, &read, &target), read);
            Ok(reads.into_par_iter().map(plan).collect::<Vec<_>>())
        };
        let mut planned = Vec::new();
        for (plans, read) in self.context.workers().run(plan).await? {
            match plans {
                Ok(plans) => planned.push(ReadExtract { plans, ..read }),
                Err(error) => self.refuse_unless_loaded(&read.origin, &error),
            }
        }
        let mut digested = Vec::new();
        for (contents, read) in
            contents::of_files(self.context, &planned, &self.rejected).await?.into_iter().zip(planned)
        {
            match contents {
                Ok(contents) => digested.push(ReadExtract { contents: Some(contents), ..read }),
                Err(error) => self.refuse_unless_loaded(&read.origin, &error),
            }
        }
        Ok(digested)
    }

    /// A file that release 0.1.0 loaded is only read again for its digests, so it stays loaded if that fails.
    pub(crate) fn refuse_unless_loaded(&mut self, origin: &Origin, error: &Error) {
        let name = &origin.name;
        match self.recorded.ledger.in_format_1(name, origin.etag()).filter(|_| !self.context.reads_all()).cloned() {
            Some(file) => {
                self.report.notes.push(format!("{name} stays loaded, but would now be refused: {error}"));
                self.recorded.ledger.carry_over(&file);
            }
            None => self.report.refused.push(FileNote::of_error(name, error)),
        }
    }

    /// Of files that were admitted, those to load, each with what is known of its rows.
    pub(crate) async fn recognise(&mut self, reads: Vec<ReadExtract>, target: Target) -> Result<Vec<ReadExtract>> {
        let mut reads = self.digest(reads, target).await?;
        reads.retain_mut(|read| {
            if !read.is_unchanged() {
                identify(&mut self.recorded.ledger, read, self.context.config.trusts_time(&read.origin));
            }
            !self.skips(read)
        });
        self.compare_prints(&mut reads).await?;
        if !self.context.is_rebuild() {
            reads = self.reread(reads)?;
        }
        // Of two files with the same time, as after a copy on Windows, the shorter name is the original.
        reads.sort_by(|a, b| {
            (a.origin.as_of, a.origin.name.len(), &a.origin.name).cmp(&(
                b.origin.as_of,
                b.origin.name.len(),
                &b.origin.name,
            ))
        });
        if reads.iter().any(|read| !read.is_unchanged()) {
            self.find_copies(&mut reads);
            self.place_edits(&mut reads);
            self.doubt_times(&mut reads);
        }
        self.refuse_namesakes(reads).await
    }

    /// The job of comparing a file's prints with those of the file with this id.
    pub(super) fn prints_job(&self, read: &ReadExtract, id: &str) -> PrintsJob {
        // Rows that an undo has taken out of an appended table are new to it again.
        let appends = !self.context.config.shape.layout().is_keyed;
        let undone = self.recorded.ledger.get(id).filter(|_| appends).into_iter().flat_map(FileRow::undone_loads);
        let new = read.contents.iter().flat_map(|contents| contents.prints.clone());
        PrintsJob { stored: id.into(), undone: undone.collect(), new: new.collect() }
    }

    /// Finds the rows that each file had before.
    async fn compare_prints(&mut self, reads: &mut [ReadExtract]) -> Result<()> {
        let (config, is_rebuild) = (&self.context.config, self.context.is_rebuild());
        let by_key = config.shape.layout().is_keyed;
        let mut compared = Vec::new();
        for read in reads {
            let Some((before, likeness)) = read.before.as_ref().filter(|_| config.keeps_prints(&read.origin)) else {
                continue;
            };
            let has_one_time = *likeness == Likeness::Same
                && before.earlier_digests.is_none()
                && !self.recorded.ledger.is_outdated(before);
            let is_needless = if by_key { has_one_time } else { is_rebuild };
            if is_needless { read.has_stored_prints = !is_rebuild } else { compared.push(read) }
        }
        let jobs = compared.iter().map(|read| self.prints_job(read, &read.source)).collect();
        for (read, edit) in
            compared.into_iter().zip(ComparePrints { by_key }.run(self.context, self.store, jobs).await?)
        {
            read.stored_pieces = edit.as_ref().map_or(0, |edit| edit.stored_pieces);
            read.comparison = edit;
        }
        Ok(())
    }

    fn find_copies(&mut self, reads: &mut Vec<ReadExtract>) {
        let config = self.context.config.clone();
        if config.source.has_true_times() {
            return;
        }
        let mut originals = self.recorded.ledger.originals();
        let mut times: Vec<(DateTime<Utc>, String)> = self
            .recorded
            .ledger
            .files()
            .filter(|file| !file.gone)
            .map(|file| (file.as_of, file.rows_digest.clone().unwrap_or_default()))
            .collect();
        reads.retain_mut(|read| {
            if read.rows == 0 || read.before.as_ref().is_some_and(|(_, likeness)| *likeness != Likeness::Edited) {
                return true;
            }
            let digests = read.digests();
            // An older file rolls nothing back, but an appended one doubles rows whatever its time.
            let could_be_original = |time| match read.origin.is_dated() {
                true => time == read.origin.as_of,
                false => time <= read.origin.as_of || !config.shape.layout().is_keyed,
            };
            let is_other = |file: &&Original| file.id != read.source && could_be_original(file.as_of);
            let original = digests.iter().filter_map(|digest| originals.get(digest)).flatten().filter(is_other);
            let harm = match original.max_by_key(|file| file.as_of).filter(|_| !read.is_accepted).cloned() {
                Some(original) => {
                    judge_copy(&config, read, &original, &times).map(|harm| copy_of(&original.path, harm))
                }
                None => None,
            };
            if let Some(reason) = harm {
                self.report.refuse(&read.origin.name, Code::Copy, reason);
                return false;
            }
            if read.trial.is_none() {
                let original =
                    Original { id: read.source.clone(), path: read.origin.name.clone(), as_of: read.origin.as_of };
                digests.into_iter().for_each(|digest| originals.entry(digest).or_default().push(original.clone()));
                times.extend(read.contents.iter().map(|contents| (read.origin.as_of, contents.sums.rows())));
            }
            true
        });
    }

    /// Decides what time an edit has, and refuses one that has no place in time.
    fn place_edits(&mut self, reads: &mut Vec<ReadExtract>) {
        let config = self.context.config.clone();
        let mut times: HashMap<_, _> = self.recorded.ledger.files().map(|file| (file.id.clone(), file.as_of)).collect();
        let new = reads.iter().filter(|read| read.before.is_none() && read.trial.is_none());
        times.extend(new.map(|read| (read.source.clone(), read.origin.as_of)));
        let mut newest_first: Vec<_> = times.into_iter().collect();
        newest_first.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
        reads.retain_mut(|read| {
            let Some((before, Likeness::Edited)) = &read.before else { return true };
            let is_newest = newest_first.iter().take(2).all(|(id, time)| *id == before.id || *time <= before.as_of);
            // Whether a scope has had a newer file only shows once the edit is staged.
            let is_whole = config.shape.snapshot == Some(Snapshot::File) && (!config.shape.is_scoped() || read.is_accepted);
            if is_whole && !config.shape.is_scoped_by_file() && !config.trusts_time(&read.origin) && !is_newest {
                read.origin.as_of = before.as_of;
                if !read.is_accepted {
                    let reason = "it is an older snapshot that was edited, so its modified time is no longer its time; set `as_of`, or to mend it at the time that it had, name it in `accept`";
                    self.report.refuse(&read.origin.name, Code::UnplacedEdit, reason);
                }
                return read.is_accepted;
            }
            let appends = !config.shape.layout().is_keyed;
            let can_harm = appends || (!is_newest && config.shape.snapshot.is_none());
            if config.keeps_prints(&read.origin) && read.comparison.is_none() && can_harm && !read.is_accepted && !self.context.reads_all() {
                read.trial.get_or_insert(Trial::UnknownEdit(before.rows_read.saturating_sub(before.rejected)));
            }
            if let Some(comparison) = read.comparison.as_ref() {
                let gone = (comparison.gone > 0).then(|| match comparison.gone {
                    1 => "a row that it gave before has gone from the file, and stays in the table".to_string(),
                    gone => format!("{gone} rows that it gave before have gone from the file, and stay in the table"),
                });
                let gained = comparison.gained.iter().map(|name| format!("the rows that it gave before stay without column {name:?}"));
                read.notes.extend(gone.into_iter().chain(gained));
            }
            true
        });
    }
}

/// The harm that loading a copy would do, if that is known without a merge. `times` has each file's time and rows.
fn judge_copy(
    config: &Config,
    read: &mut ReadExtract,
    original: &Original,
    times: &[(DateTime<Utc>, String)],
) -> Option<&'static str> {
    let shape = &config.shape;
    if !shape.layout().is_keyed {
        return Some("add them twice");
    }
    if shape.latest_by.is_some() && shape.snapshot != Some(Snapshot::File) {
        // Its time only settles ties, which it must not win where the original lost them.
        read.origin.as_of = original.as_of;
    } else if shape.snapshot == Some(Snapshot::Folder) {
        let digests = read.digests();
        let is_between = |(time, rows): &(DateTime<Utc>, String)| {
            *time > original.as_of && *time <= read.origin.as_of && !digests.contains(rows)
        };
        return times.iter().any(is_between).then_some("put them over newer ones");
    } else if read.origin.as_of != original.as_of {
        read.trial = Some(Trial::Copy(original.path.clone()));
    }
    None
}

impl ReadExtract {
    /// The digests by which the ledger may know it.
    pub(crate) fn digests(&self) -> Vec<String> {
        let of_contents = self.contents.iter().flat_map(|contents| [hex(contents.values), contents.sums.rows()]);
        of_contents.chain([hex(self.cells_digest)]).filter(|digest| !digest.is_empty()).collect()
    }
}
