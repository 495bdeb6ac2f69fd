//! Stage 4, merge: the merge rules. They exist only here, and do no I/O: every sink stores what they decide.

mod append;
mod blanks;
mod collisions;
mod compare;
mod dedupe;
mod group;
mod history;
mod layout;
mod plain;
mod policy;
mod scope;
pub(crate) mod task;
mod timeline;
mod upsert;

use std::fmt::{self, Debug};

use chrono::{DateTime, Utc};
use polars::prelude::DataFrame;
use serde::{Deserialize, Serialize};

pub use append::Append;
pub(crate) use collisions::Collisions;
pub(crate) use compare::Rows;
pub(crate) use dedupe::latest;
pub(crate) use group::{distinct, find, find_in, with_keys, without_keys};
pub use history::History;
pub(crate) use history::showing;
pub use layout::Fetch;
pub(crate) use layout::Layout;
pub use plain::{Changes, absent, append, as_of, dedupe, history, upsert};
pub use policy::{Blanks, OnDelete, Only};
pub(crate) use policy::{Flag, Policy};
pub(crate) use scope::{Scoping, Timetable};
pub use upsert::Upsert;

use crate::{Change, ColumnDef, Outcomes, Part, Result, frames};

/// Turns staged rows and stored rows into changes. It does no I/O and reads no clock.
///
/// # Contract
/// - The result depends only on the arguments, and merging the same rows again changes nothing.
/// - Every staged row is counted under one outcome, by [`Merger::dedupe`] or by [`Merger::merge`], except those
///   flagged [`ABSENT`](crate::names::ABSENT).
/// - Staged rows come oldest extract first, and in line order. A call has all of a run's rows for its keys, as far
///   as they have the same columns.
/// - A changed row keeps the [`ROW`](crate::names::ROW) of the staged row that caused it, so that a row which the
///   sink refuses can be traced. Columns that a part does not have are ignored.
///
/// A merger with a layout of its own takes the nearest [`Mode`], and adds a [name](Merger::name) and
/// [columns](Merger::columns). It can leave the decisions to [`Upsert`] or [`History`], and add to their changes.
pub trait Merger: Debug + Send + Sync {
    /// How the table's rows are told apart.
    fn mode(&self) -> Mode;

    /// The name that is stored with the table. A merger with another name needs a rebuild.
    fn name(&self) -> String {
        self.mode().to_string()
    }

    /// The columns that it keeps beside the source's, which are given. They are added and widened as those are.
    fn columns(&self, _data: &[ColumnDef]) -> Vec<ColumnDef> {
        Vec::new()
    }

    /// What it needs of the stored rows.
    fn fetch(&self) -> Fetch {
        if self.mode() == Mode::History { Fetch::Whole } else { Fetch::Compared }
    }

    /// Drops the rows that lose to another staged row.
    fn dedupe(&self, staged: &DataFrame, rules: &Rules) -> Result<(DataFrame, Outcomes)>;

    /// One row for each key whose stored rows it needs, with the key and address columns.
    fn lookup(&self, deduped: &DataFrame, rules: &Rules) -> Result<DataFrame> {
        Ok(latest(&rules.identity(deduped)?, &rules.key, &Rules::default())?.0)
    }

    /// The changes that bring the stored rows up to date.
    fn merge(&self, deduped: &DataFrame, stored: &Stored, rules: &Rules) -> Result<Merged>;
}

/// The shapes of table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// One row for each key.
    Upsert,
    /// Every new row.
    Append,
    /// One row for each key and version, with the time for which it was valid.
    History,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// What the columns mean in one merge.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rules {
    /// The columns by which rows are matched.
    pub key: Vec<String>,
    /// The columns by which the sink addresses a stored row.
    pub address: Vec<String>,
    /// The column with each row's version. With none, a later row is newer.
    pub version: Option<String>,
    /// The data columns that the staged rows have.
    pub content: Vec<String>,
    /// The table's other data columns, which the staged rows leave alone.
    pub missing: Vec<String>,
    /// Whether versions are as-of times, so that an equal row still says something new.
    pub timed: bool,
    /// Whether the table has no place for versions, so that they are kept in [`Part::Sightings`].
    pub versions_apart: bool,
    /// Whether rows are entries of a feed, so that a later row beats a delete.
    pub feed: bool,
    /// Whether no late row can come, so that seeing a row again need not be stored. The edge of a cursor then costs
    /// reads, but no writes.
    pub in_order: bool,
    /// Whether the staged rows exist at the source now, so that one beats a tombstone of its own version.
    pub live: bool,
    /// Set when the staged rows are a snapshot.
    pub snapshots: Option<Snapshots>,
    /// In `append`, the number of the first new row.
    pub first_row_no: i64,
    /// In `append`, rows with a cursor below this will never be read again. With `i64::MAX`, no row will.
    pub reread_from: Option<i64>,
    /// The staged columns that are stored, but not compared. They are not in `content`.
    pub ignored: Vec<String>,
    /// Whether the version is one of those.
    pub(crate) ignores_version: bool,
    pub(crate) policy: Policy,
    pub(crate) flag: Option<Flag>,
    pub(crate) scope: Option<Scoping>,
}

impl Rules {
    /// Whether equal rows in a row are one version of a history.
    fn joins_equals(&self) -> bool {
        self.timed || self.ignores_version
    }

    fn identity(&self, rows: &DataFrame) -> Result<DataFrame> {
        frames::select_present(rows, self.key.iter().chain(self.address.iter().filter(|name| !self.key.contains(name))))
    }
}

/// What a merge needs to know of a table's snapshots.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshots {
    /// The time of the staged snapshot.
    pub time: DateTime<Utc>,
    /// Whether a key that the staged snapshot lacks is known to be absent.
    pub trusted: bool,
    /// Whether the table mirrors a folder, so that an unchanged row must still name the file that has it now.
    pub follows_files: bool,
    /// The time and name of each trusted snapshot after it, oldest first.
    pub later: Vec<(DateTime<Utc>, String)>,
}

/// What the sink holds for the keys of a merge, and perhaps for others. A frame with no rows may lack its columns.
///
/// When the staged rows are the newest snapshot of a history, only the current versions are given.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Stored {
    /// From [`Part::Rows`].
    pub rows: DataFrame,
    /// From [`Part::Tombstones`].
    pub tombstones: DataFrame,
    /// From [`Part::Sightings`].
    pub sightings: DataFrame,
    /// From [`Part::Unobserved`].
    pub unobserved: DataFrame,
    /// From [`Part::Appended`].
    pub appended: DataFrame,
    /// From [`Part::Scopes`], for the scopes of the staged and the stored rows.
    pub(crate) scopes: std::sync::Arc<Timetable>,
}

impl Stored {
    pub(crate) fn part(&self, part: Part) -> &DataFrame {
        match part {
            Part::Tombstones => &self.tombstones,
            Part::Sightings => &self.sightings,
            Part::Unobserved => &self.unobserved,
            Part::Appended => &self.appended,
            _ => &self.rows,
        }
    }

    pub(crate) fn part_mut(&mut self, part: Part) -> &mut DataFrame {
        match part {
            Part::Tombstones => &mut self.tombstones,
            Part::Sightings => &mut self.sightings,
            Part::Unobserved => &mut self.unobserved,
            Part::Appended => &mut self.appended,
            _ => &mut self.rows,
        }
    }

    /// The before-images of a change to [`Part::Rows`]: for each of its rows, the stored one that it updates or
    /// deletes. That of an insert is all null.
    pub fn before(&self, change: &Change, rules: &Rules) -> Result<DataFrame> {
        let rows = match change {
            Change::Insert(rows) => vec![frames::NO_ROW; rows.height()],
            _ => find(&Rows::of(change.rows(), &rules.address)?, &Rows::of(&self.rows, &rules.address)?),
        };
        frames::take(&self.rows, &rows)
    }
}

/// What a merge decided.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Merged {
    /// What became of the staged rows.
    pub outcomes: Outcomes,
    /// What to write, in order.
    pub changes: Vec<(Part, Change)>,
    /// The indices of the staged rows, other than markers, that the table does not show afterwards.
    pub(crate) hidden: Vec<u32>,
    /// In `append`, the rows that have lost their scope already, numbered after those that are written.
    pub(crate) unwritten: Option<DataFrame>,
}

impl Merged {
    /// Adds a change to the given rows, unless there are none.
    fn push(&mut self, part: Part, change: fn(DataFrame) -> Change, from: &DataFrame, rows: &[u32]) -> Result<()> {
        if !rows.is_empty() {
            self.changes.push((part, change(frames::take(from, rows)?)));
        }
        Ok(())
    }

    /// Adds rows to a part, in place of any with the same keys.
    fn put(&mut self, part: Part, from: &DataFrame, rows: &[u32], may_exist: bool) -> Result<()> {
        if may_exist {
            self.push(part, Change::Delete, from, rows)?;
        }
        self.push(part, Change::Insert, from, rows)
    }
}
