//! What the state part holds. A change to this file, to `records` or to `key` is a change of the stored format.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::merge::{Layout, Policy};
use crate::names::{self, same};
use crate::stage::Conventions;
use crate::value::Inferred;
use crate::{Code, Error, Mark, Mode, Result};

/// The version of the stored format.
pub const FORMAT: i64 = 2;

/// Refuses what a later version has written.
pub fn check_format(format: i64) -> Result<()> {
    if format > FORMAT {
        return Err(Error::config(format!(
            "the table is stored in format {format}, and this version of Landfall reads up to format {FORMAT}; upgrade it"
        )));
    }
    Ok(())
}

/// The name of the state row that holds [`TableState`].
pub(crate) const TABLE_STATE: &str = "table";

/// The name of the state row that holds a pipeline's [`Checkpoint`].
pub(crate) fn checkpoint_name(pipeline: &str) -> String {
    format!("pipeline:{pipeline}")
}

/// How keys compare.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyCase {
    /// `ax1` and `AX1` are two keys.
    #[default]
    Exact,
    /// They are one.
    Ignore,
}

/// What stands for the whole table, so that the keys it lacks are deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Snapshot {
    /// Each file, at its as-of time.
    File,
    /// Each query result, at the start of the query.
    Query,
    /// All the files now in the folder, at the time of the run.
    Folder,
}

/// The settings that give stored rows their meaning, and so cannot change without a rebuild.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub mode: Mode,
    /// The merger's name, unless it is that of its mode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merger: Option<String>,
    pub key: Vec<String>,
    pub optional_key: Vec<String>,
    pub key_case: KeyCase,
    pub latest_by: Option<String>,
    pub snapshot: Option<Snapshot>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scope: Vec<String>,
    /// Of this, only `on_delete` needs a rebuild.
    #[serde(default)]
    pub policy: Policy,
}

impl Shape {
    pub(crate) fn layout(&self) -> Layout {
        self.mode.layout()
    }

    pub(crate) fn is_scoped(&self) -> bool {
        !self.scope.is_empty()
    }

    /// Whether each file is its own scope.
    pub(crate) fn is_scoped_by_file(&self) -> bool {
        self.scope == [crate::names::FILE]
    }

    /// The scope's columns that come from the source.
    pub(crate) fn scope_columns(&self) -> &[String] {
        if self.is_scoped_by_file() { &[] } else { &self.scope }
    }

    /// Whether rows are seen again at versions which the table does not show.
    pub(crate) fn has_unshown_versions(&self) -> bool {
        self.is_timed()
            || (self.layout().keeps_history && self.latest_by.as_ref().is_some_and(|name| self.ignores(name)))
    }

    pub(crate) fn ignores(&self, column: &str) -> bool {
        self.policy.ignore_changes.iter().any(|name| names::loose(name) == names::loose(column))
    }

    /// Whether versions are as-of times.
    pub(crate) fn is_timed(&self) -> bool {
        self.latest_by.is_none() || self.snapshot.is_some()
    }

    pub(crate) fn is_optional(&self, part: &str) -> bool {
        self.optional_key.iter().any(|name| same(name, part))
    }

    pub(crate) fn check_matches(&self, stored: &Shape) -> Result<()> {
        let alike = |a: &[String], b: &[String]| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b));
        let same_optional = self.key.iter().all(|part| self.is_optional(part) == stored.is_optional(part));
        type Show = fn(&Shape) -> serde_json::Value;
        let settings: [(&str, bool, Show); 9] = [
            ("mode", self.mode == stored.mode, |shape| serde_json::json!(shape.mode)),
            ("merger", self.merger == stored.merger, |shape| serde_json::json!(shape.merger)),
            ("`key`", alike(&self.key, &stored.key), |shape| serde_json::json!(shape.key)),
            ("`optional_key`", same_optional, |shape| serde_json::json!(shape.optional_key)),
            ("`key_case`", self.key_case == stored.key_case, |shape| serde_json::json!(shape.key_case)),
            ("`latest_by`", alike(self.latest_by.as_slice(), stored.latest_by.as_slice()), |shape| {
                serde_json::json!(shape.latest_by)
            }),
            ("`scope`", alike(&self.scope, &stored.scope), |shape| serde_json::json!(shape.scope)),
            ("`on_delete`", self.policy.on_delete == stored.policy.on_delete, |shape| {
                serde_json::json!(shape.policy.on_delete)
            }),
            ("`snapshot`", self.snapshot == stored.snapshot, |shape| serde_json::json!(shape.snapshot)),
        ];
        match settings.into_iter().find(|(_, unchanged, _)| !unchanged) {
            None => Ok(()),
            Some((name, _, show)) => Err(Error::config(format!(
                "the table was loaded with {name} {}, but the pipeline has {}; change it back, or rebuild the table",
                show(stored),
                show(self)
            ))
            .coded(Code::SettingsChanged)),
        }
    }
}

/// What the table's state says of its journal.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct JournalState {
    /// The first load that it covers. It covers all from there on.
    pub from: i64,
    /// The load that created the table, while that is covered. The rows that it began with have no entries.
    pub created_in: Option<i64>,
    /// When its oldest entry was made.
    pub oldest: Option<DateTime<Utc>>,
}

/// What belongs to the table, whichever pipelines load it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableState {
    pub last_load: i64,
    /// `None` until an extract has been loaded.
    pub layout: Option<RecordedSchema>,
    /// The pipelines that have loaded an extract.
    pub pipelines: Vec<String>,
    pub last_snapshot: Option<DateTime<Utc>>,
    /// In `append`, the row numbers that the load after `last_load` has used. Only a sink without transactions can
    /// show an unfinished load.
    pub numbered: i64,
    /// The load that last rebuilt the table, or 0.
    pub rebuilt_in: i64,
    /// Whether the last run left rows in the table, as far as the sink can tell.
    #[serde(default)]
    pub had_rows: bool,
    /// Whether something else has removed them all since, and no run has given them back.
    #[serde(default)]
    pub was_emptied: bool,
    /// `None` if no journal is kept.
    #[serde(default)]
    pub journal: Option<JournalState>,
    /// The latest as-of time of the extracts that a program has handed over itself.
    #[serde(default)]
    pub last_delivery: Option<DateTime<Utc>>,
}

impl TableState {
    /// The first load that the journal covers, if it covers this one.
    pub(crate) fn journal_from(&self, load_id: i64) -> Result<i64> {
        let why = match self.journal {
            _ if !(1..=self.last_load).contains(&load_id) => {
                return Err(Error::config(format!("there is no load {load_id}")));
            }
            Some(journal) if journal.from <= load_id => return Ok(journal.from),
            _ if load_id <= self.rebuilt_in => format!("load {} rebuilt the table", self.rebuilt_in),
            Some(journal) => {
                format!("it starts at load {}; `keep_changes_days` says how long it keeps one", journal.from)
            }
            None => "none is kept; see `keep_changes_days`".into(),
        };
        Err(Error::config(format!("load {load_id} is not in the journal: {why}")))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RecordedSchema {
    pub shape: Shape,
    /// Whether Landfall created the table.
    pub own: bool,
    /// Whether someone else's table had keys with spaces around them, which no look-up would find.
    pub has_padded_keys: bool,
    /// Whether a trigger stamps the `latest_by` column, so that the rows' own versions are kept apart.
    #[serde(default)]
    pub stamps_versions: bool,
    /// The columns that Landfall has made or loaded.
    pub columns: Vec<RecordedColumn>,
    /// The type of `latest_by` values.
    pub version: Inferred,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RecordedColumn {
    pub name: String,
    pub typed_by: TypedBy,
    /// Whether an extract has had it.
    pub loaded: bool,
    #[serde(flatten)]
    pub inferred: Inferred,
}

/// Where a column's type came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TypedBy {
    Values,
    Setting,
    /// Someone else made the column.
    Store,
    /// The merger keeps it, beside the source's columns.
    Merger,
}

/// What belongs to one pipeline and table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub mark: Mark,
    /// The as-of time of the last read of a feed.
    pub last_read: Option<DateTime<Utc>>,
    /// A digest of the source's [`Scope::fingerprint`](crate::Scope::fingerprint) when the mark was made.
    pub fingerprint: Option<String>,
    /// A digest of the settings with which it last loaded a query.
    pub settings: Option<String>,
    /// The same of those that made its keys.
    #[serde(default)]
    pub key_settings: Option<String>,
    /// The time of the last scan of keys, or else of the first query.
    pub keys_scanned: Option<DateTime<Utc>>,
    /// In `append` with a cursor, the source's folded headers at its first load. A row that is read again is known by
    /// these columns alone, so a column that the source gains does not make it new.
    pub identifying: Vec<String>,
    /// A digest of the listing and settings of the last whole `folder` snapshot.
    pub listing: Option<String>,
    /// The names in `accept` that have been used.
    pub accepted: Vec<String>,
    /// The types that its transform has been given, by folded name.
    pub before_transform: BTreeMap<String, Inferred>,
    /// How its extracts spell each column, by folded name.
    #[serde(default)]
    pub conventions: BTreeMap<String, Conventions>,
    /// A digest of the settings, and then the source's [`Revision`](crate::Revision), if the last run was clean.
    #[serde(default)]
    pub revision: Option<String>,
    /// It is `None` in format 1, until the rejects have been counted.
    #[serde(default)]
    pub rejects: Option<RejectSummary>,
    /// Rows that the sink refused before this load are only tried again on request.
    #[serde(default)]
    pub retries_from: i64,
    /// With `expect_every`, the start of the last run to which something came, or else of the first.
    #[serde(default)]
    pub last_arrival: Option<DateTime<Utc>>,
}

/// What a run must know of its pipeline's open rejects, so that it need not read them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RejectSummary {
    pub open: u64,
    /// Those that the sink refused, and that are tried again.
    pub awaiting: u64,
    /// The load in which the last of those was first refused.
    pub newest: i64,
    /// When they are all tried next, and how long the wait for that is.
    pub next_retry: DateTime<Utc>,
    pub wait_seconds: i64,
}

impl RejectSummary {
    /// A refused row is tried in each of the next few loads, since its parent is often close behind it.
    const PROMPT_TRIES: i64 = 3;
    const FIRST_WAIT: i64 = 60;
    const LONGEST_WAIT: i64 = 24 * 3600;

    /// The first load whose refused rows are to be tried in this one, if any are.
    pub(crate) fn due_from(&self, load_id: i64, now: DateTime<Utc>) -> Option<i64> {
        let from = if now >= self.next_retry { 0 } else { load_id - Self::PROMPT_TRIES };
        (self.awaiting > 0 && self.newest >= from).then_some(from)
    }

    /// Sets the next retry after a run. The wait doubles each time that it has run out.
    pub(crate) fn schedule(&mut self, before: &Self, now: DateTime<Utc>) {
        let wait = match before {
            _ if self.awaiting == 0 => return,
            _ if before.awaiting == 0 => Self::FIRST_WAIT,
            _ if now >= before.next_retry => (2 * before.wait_seconds).min(Self::LONGEST_WAIT),
            _ if self.newest > before.newest && before.wait_seconds > Self::FIRST_WAIT => Self::FIRST_WAIT,
            _ => {
                self.next_retry = before.next_retry;
                self.wait_seconds = before.wait_seconds;
                return;
            }
        };
        self.next_retry = now + TimeDelta::seconds(wait);
        self.wait_seconds = wait;
    }
}

impl Checkpoint {
    /// Whether it has loaded rows from a query or feed.
    pub(crate) fn has_queried(&self) -> bool {
        self.keys_scanned.is_some()
    }
}
