//! What a run did.

use std::fmt;
use std::ops::AddAssign;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::names::printable;
use crate::{Code, Error, Type};

/// What a run did, or what a preview would do. Every row read is counted under exactly one outcome.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The pipeline's name.
    pub pipeline: String,
    /// The run's number in the table's load log.
    pub load_id: i64,
    /// The load that it took back, if it is an undo. Its outcomes then count the rows that it wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<i64>,
    /// The rows of the extracts that were loaded. It equals [`Outcomes::total`].
    pub rows_read: u64,
    /// What became of them. A report also derefs to this.
    #[serde(flatten)]
    pub outcomes: Outcomes,
    /// Cells such as `n/a` that were taken as empty, in columns of numbers or dates.
    #[serde(default)]
    pub placeholders: u64,
    /// How many files were loaded.
    pub files_loaded: u64,
    /// The names of the first [`Report::MAX_FILES`] of those.
    #[serde(default)]
    pub files: Vec<String>,
    /// Extracts that were not loaded, and will be tried again.
    pub refused: Vec<FileNote>,
    /// Files that are not extracts, or that held nothing new.
    pub skipped: Vec<FileNote>,
    /// The first [`Report::MAX_REJECTS`] rejected rows. The sink stores them all.
    pub rejects: Vec<Reject>,
    /// The pipeline's rejects that are not resolved, those of earlier runs included.
    #[serde(default)]
    pub open_rejects: u64,
    /// How many of those the sink has refused. They are kept whole, and later runs try them again.
    #[serde(default)]
    pub awaiting_retry: u64,
    /// When something last came, if that is longer ago than the pipeline's `expect_every`.
    #[serde(default)]
    pub quiet_since: Option<DateTime<Utc>>,
    /// Columns that were added, widened or missing.
    pub drift: Vec<Drift>,
    /// Other things worth knowing, such as a file's encoding.
    pub notes: Vec<String>,
}

impl Report {
    /// The most rejects that a report lists.
    pub const MAX_REJECTS: usize = 1000;

    /// The most loaded files that a report names.
    pub const MAX_FILES: usize = 100;

    /// Whether this run rejected and refused nothing, no row awaits a retry, and the source is not overdue.
    pub fn is_clean(&self) -> bool {
        !self.has_faults() && self.quiet_since.is_none()
    }

    /// Whether this run rejected or refused something, or a row awaits a retry.
    pub fn has_faults(&self) -> bool {
        self.rejected > 0 || !self.rejects.is_empty() || !self.refused.is_empty() || self.awaiting_retry > 0
    }

    /// Its outcomes in words, and which load it undid if it did.
    pub fn summary(&self) -> String {
        match self.undoes {
            Some(load_id) if self.total() == 0 => format!("undo of load {load_id}, no row differs"),
            Some(load_id) => format!("undo of load {load_id}, {}", self.outcomes),
            None => self.outcomes.to_string(),
        }
    }

    pub(crate) fn list_files(&mut self, names: impl IntoIterator<Item = String>) {
        self.files.extend(names.into_iter().take(Self::MAX_FILES - self.files.len()));
    }

    pub(crate) fn refuse(&mut self, file: &str, code: Code, reason: impl Into<String>) {
        self.refused.push(FileNote::new(file, code, reason));
    }

    pub(crate) fn list_rejects(&mut self, rejects: impl Iterator<Item = Reject>) {
        self.rejects.extend(rejects.take(Self::MAX_REJECTS - self.rejects.len()));
    }

    /// Adds what one stage of the run has found.
    pub(crate) fn absorb(&mut self, other: Report) {
        self.rows_read += other.rows_read;
        self.outcomes += other.outcomes;
        self.placeholders += other.placeholders;
        self.files_loaded += other.files_loaded;
        self.list_files(other.files);
        self.refused.extend(other.refused);
        self.skipped.extend(other.skipped);
        self.list_rejects(other.rejects.into_iter());
        self.drift.extend(other.drift);
        self.notes.extend(other.notes);
    }

    /// Sorts the files, and leaves out what is said twice.
    pub(crate) fn tidy(&mut self) {
        self.refused.sort_by(|a, b| a.file.cmp(&b.file));
        self.skipped.sort_by(|a, b| a.file.cmp(&b.file));
        let mut said = hashbrown::HashSet::new();
        self.notes.retain(|note| said.insert(note.clone()));
        self.drift.retain(|drift| said.insert(drift.to_string()));
    }
}

impl std::ops::Deref for Report {
    type Target = Outcomes;

    fn deref(&self) -> &Outcomes {
        &self.outcomes
    }
}

/// A line for each thing that is said of a file. What is said of more than two is one line for them all.
pub(crate) fn by_file<'a>(said: impl Iterator<Item = (&'a str, String)>) -> Vec<String> {
    let (mut places, mut groups) = (hashbrown::HashMap::new(), Vec::<(String, Vec<&str>)>::new());
    for (file, text) in said {
        let place = *places.entry(text.clone()).or_insert(groups.len());
        groups.extend((place == groups.len()).then(|| (text, Vec::new())));
        if groups[place].1.last() != Some(&file) {
            groups[place].1.push(file);
        }
    }
    let lines = |(text, files): (String, Vec<&str>)| match files[..] {
        [first, _, _, ..] => vec![format!("{first} and {} other files: {text}", files.len() - 1)],
        _ => files.iter().map(|file| format!("{file}: {text}")).collect(),
    };
    groups.into_iter().flat_map(lines).collect()
}

/// Rows by outcome.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcomes {
    /// Rows for a key that had none. In `append`, all new rows.
    pub inserted: u64,
    /// Rows that replaced another, or followed it in a history.
    pub updated: u64,
    /// Delete markers that took effect.
    pub deleted: u64,
    /// Rows that were already stored.
    pub unchanged: u64,
    /// Rows older than what is stored.
    pub stale: u64,
    /// Rows that lost to another row of the same run.
    pub duplicates: u64,
    /// Totals rows, and rows before the watermark or dropped by the transform.
    pub filtered: u64,
    /// Rows that could not be loaded.
    pub rejected: u64,
    /// Beside the outcomes: times that two different rows had the same key and version.
    pub ties: u64,
    /// Beside the outcomes: keys deleted because a snapshot lacks them.
    pub removed: u64,
}

impl Outcomes {
    pub(crate) fn named(&self) -> [(u64, &'static str); 8] {
        [
            (self.inserted, "inserted"),
            (self.updated, "updated"),
            (self.deleted, "deleted"),
            (self.unchanged, "unchanged"),
            (self.stale, "stale"),
            (self.duplicates, "duplicates"),
            (self.filtered, "filtered"),
            (self.rejected, "rejected"),
        ]
    }

    /// The sum of the eight outcomes.
    pub fn total(&self) -> u64 {
        self.named().iter().map(|(count, _)| count).sum()
    }

    /// How many rows of the table were inserted, updated, deleted or removed.
    pub fn changed(&self) -> u64 {
        self.inserted + self.updated + self.deleted + self.removed
    }
}

impl AddAssign for Outcomes {
    fn add_assign(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.unchanged += other.unchanged;
        self.stale += other.stale;
        self.duplicates += other.duplicates;
        self.filtered += other.filtered;
        self.rejected += other.rejected;
        self.ties += other.ties;
        self.removed += other.removed;
    }
}

/// A file, and why it was not loaded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileNote {
    /// The file's path within its folder, or the query's name.
    pub file: String,
    /// Why, for programs.
    #[serde(default)]
    pub code: Code,
    /// Why, for people.
    pub reason: String,
    /// The sheet at fault, if one is.
    pub sheet: Option<String>,
    /// The line at fault, if one is.
    pub line: Option<u64>,
    /// The column at fault, if one is.
    pub column: Option<String>,
}

impl FileNote {
    /// A note on a whole file.
    pub fn new(file: impl Into<String>, code: Code, reason: impl Into<String>) -> Self {
        Self { file: file.into(), code, reason: reason.into(), sheet: None, line: None, column: None }
    }

    pub(crate) fn of_error(file: &str, error: &Error) -> Self {
        let crate::Location { sheet, line, column, .. } = error.location().clone();
        Self { sheet, line, column, ..Self::new(file, error.code(), error.to_string()) }
    }
}

/// A row that could not be loaded.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reject {
    /// The file's path within its folder, or the query's name.
    pub file: String,
    /// The sheet, in a workbook.
    pub sheet: Option<String>,
    /// The line, or the sheet's own row number.
    pub line: u64,
    /// The cell at fault, as `B2`. If the whole row is, its first cell.
    pub cell: String,
    /// The column at fault, if one is.
    pub column: Option<String>,
    /// What the cell or line holds.
    pub value: String,
    /// Why it was rejected, for programs.
    #[serde(default)]
    pub code: Code,
    /// Why it was rejected, for people.
    pub reason: String,
}

/// A difference between an extract's columns and the table's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Drift {
    /// The first file that showed it.
    pub file: String,
    /// The column.
    pub column: String,
    /// What differs.
    #[serde(flatten)]
    pub change: DriftKind,
}

/// The ways a column can drift.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
#[non_exhaustive]
pub enum DriftKind {
    /// The table did not have it.
    Added,
    /// Its values did not fit its type.
    Widened {
        /// The old type.
        from: Type,
        /// The new type.
        to: Type,
    },
    /// The extract does not have it.
    Missing,
}

impl fmt::Display for Outcomes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = self.named().into_iter().chain([(self.removed, "removed"), (self.ties, "ties")]);
        let counts: Vec<_> = counts.filter(|(count, _)| *count > 0).map(|(n, name)| format!("{n} {name}")).collect();
        if counts.is_empty() { f.write_str("nothing new") } else { f.write_str(&counts.join(", ")) }
    }
}

impl fmt::Display for Reject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sheet = self.sheet.as_ref().map(|sheet| format!(", sheet {sheet:?}")).unwrap_or_default();
        write!(f, "{}{sheet}, cell {}: {}", printable(&self.file), self.cell, printable(&self.reason))
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "column {:?} ", self.column)?;
        match self.change {
            DriftKind::Added => f.write_str("is new"),
            DriftKind::Widened { from, to } => write!(f, "widens from {from} to {to}"),
            DriftKind::Missing => f.write_str("is missing"),
        }
    }
}

/// A file, and one line for columns that have drifted alike in it.
fn drifted(alike: &[Drift]) -> (&str, String) {
    let names = || alike.iter().map(|drift| format!("{:?}", drift.column)).collect::<Vec<_>>().join(", ");
    let line = match (alike, alike[0].change) {
        ([drift], _) => drift.to_string(),
        (_, DriftKind::Added) => format!("columns {} are new", names()),
        (_, DriftKind::Widened { from, to }) => format!("columns {} widen from {from} to {to}", names()),
        (_, DriftKind::Missing) => format!("columns {} are missing", names()),
    };
    (&alike[0].file, line)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_REJECTS: usize = 20;
        write!(f, "{}: {}", self.pipeline, self.summary())?;
        if self.files_loaded > 0 {
            let counted = |count: u64, thing: &str| format!("{count} {thing}{}", if count == 1 { "" } else { "s" });
            write!(f, " ({} from {})", counted(self.rows_read, "row"), counted(self.files_loaded, "file"))?;
        }
        let more = self.rejected.checked_sub(SHOWN_REJECTS as u64).filter(|more| *more > 0);
        let open = (self.open_rejects > self.rejected).then(|| match self.awaiting_retry {
            0 => format!("open rejects: {}", self.open_rejects),
            awaiting => format!("open rejects: {}, of which {awaiting} will be tried again", self.open_rejects),
        });
        let listed = |verb: &'static str, notes: &[FileNote]| {
            let lines = by_file(notes.iter().map(|note| (&*note.file, note.reason.clone())));
            lines.into_iter().map(move |line| format!("{verb} {line}"))
        };
        let quiet =
            self.quiet_since.map(|since| format!("overdue: nothing has come since {}", since.format("%F %R UTC")));
        let mut lines = quiet
            .into_iter()
            .chain(listed("refused", &self.refused))
            .chain(self.rejects.iter().take(SHOWN_REJECTS).map(|reject| format!("rejected {reject}")))
            .chain(more.map(|more| format!("and {more} more rejects")))
            .chain(open)
            .chain(listed("skipped", &self.skipped))
            .chain(by_file(self.drift.chunk_by(|a, b| (&a.file, a.change) == (&b.file, b.change)).map(drifted)))
            .chain(self.notes.iter().map(|note| format!("note: {note}")));
        lines.try_for_each(|line| write!(f, "\n  {}", printable(&line)))
    }
}
