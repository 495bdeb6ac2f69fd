//! Snapshots of a part of the table.
//!
//! Their rows are merged as any others of their time, so each key's last sighting is stored. A key is then gone from
//! the first snapshot of its scope after that, whichever of the two came first.

use std::ops::Range;

use chrono::{DateTime, Utc};
use hashbrown::HashMap;
use polars::prelude::{Column, DataFrame};
use serde::{Deserialize, Serialize};

use super::compare::ranks;
use super::policy::merge_some;
use super::timeline::NextSnapshot;
use super::{Merged, Merger, Mode, Rows, Rules, Stored, find_in};
use crate::frames::{self, NO_ROW};
use crate::names::{ABSENT, AS_OF, DELETED, FILE, KEY, LOAD_ID, ROW_NO, VERSION};
use crate::store::format::Shape;
use crate::store::key;
use crate::store::records::ScopeRow;
use crate::{ColumnBuilder, Result, Type, Value};

/// How a row's scope is found. It is spelt as a key of the scope's columns would be.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Scoping(Shape);

impl Scoping {
    pub(crate) fn new(columns: Vec<String>, shape: &Shape) -> Self {
        Self(Shape { key: columns, optional_key: Vec::new(), ..shape.clone() })
    }

    pub(crate) fn columns(&self) -> &[String] {
        &self.0.key
    }

    /// Each row's scope, under the name [`KEY`]. It is null where a part is empty or missing.
    pub(crate) fn of(&self, rows: &DataFrame) -> Result<Column> {
        match self.columns().iter().all(|name| rows.schema().contains(name)) {
            true => key::of_stored(rows, self.columns(), &self.0),
            false => Ok(key::empty_part(KEY, rows.height())),
        }
    }
}

/// The snapshots of some scopes.
#[derive(Debug, Default)]
pub(crate) struct Timetable {
    /// By scope, and then oldest first.
    pub rows: Vec<ScopeRow>,
    by_scope: HashMap<String, Range<usize>>,
}

impl ScopeRow {
    pub(crate) fn time(&self) -> i64 {
        self.as_of.timestamp_micros()
    }
}

impl Timetable {
    pub(crate) fn new(mut rows: Vec<ScopeRow>) -> Self {
        rows.retain(|row| !row.undone);
        rows.sort_by(|a, b| (&a.scope, a.as_of, &a.file, a.load_id).cmp(&(&b.scope, b.as_of, &b.file, b.load_id)));
        let mut by_scope = HashMap::<String, Range<usize>>::new();
        for (at, row) in rows.iter().enumerate() {
            by_scope.entry_ref(&row.scope).or_insert(at..at).end = at + 1;
        }
        Self { rows, by_scope }
    }

    /// The indices of a scope's snapshots from a time on.
    pub(crate) fn since(&self, scope: Option<&str>, time: i64) -> Range<usize> {
        let all = scope.and_then(|scope| self.by_scope.get(scope)).cloned().unwrap_or_default();
        all.start + self.rows[all.clone()].partition_point(|row| row.time() < time)..all.end
    }

    /// A scope's snapshots of this very time.
    pub(super) fn at(&self, scope: Option<&str>, time: i64) -> impl Iterator<Item = &ScopeRow> {
        self.rows[self.since(scope, time)].iter().take_while(move |row| row.time() == time)
    }

    pub(crate) fn newest(&self, scope: Option<&str>) -> Option<&ScopeRow> {
        self.rows[self.since(scope, i64::MIN)].last()
    }

    /// Whether a snapshot of this time and name has lost a scope to a later one, or to a later name.
    pub(crate) fn is_replaced(&self, scope: Option<&str>, time: DateTime<Utc>, file: &str) -> bool {
        self.newest(scope).is_some_and(|newest| (newest.as_of, &*newest.file) > (time, file))
    }

    /// The first of a scope's snapshots after a time that did not reject a key.
    pub(super) fn next(&self, scope: Option<&str>, time: i64, key: usize, rejects: &NextSnapshot<'_>) -> Option<usize> {
        self.since(scope, time.saturating_add(1)).find(|at| !rejects.is_unobserved(key, self.rows[*at].time()))
    }

    /// Of all the appended rows that a table has had, those of each scope's newest extract.
    pub(crate) fn newest_rows(&self, rows: &DataFrame, scoping: &Scoping) -> Result<DataFrame> {
        let (places, loads) = (Places::of(rows, scoping)?, frames::column(rows, LOAD_ID)?.i64()?);
        let is_newest = |row: usize| {
            let (scope, time, file) = places.get(row);
            let is_of = |it: &ScopeRow| (it.time(), &*it.file) == (time, file) && loads.get(row) >= Some(it.load_id);
            self.newest(scope).is_none_or(is_of)
        };
        frames::filter_by(rows, is_newest)
    }
}

/// The scope of some rows, and the time and name of their extracts.
struct Places {
    scopes: polars::prelude::StringChunked,
    times: polars_arrow::array::PrimitiveArray<i64>,
    files: polars::prelude::StringChunked,
}

impl Places {
    fn of(rows: &DataFrame, scoping: &Scoping) -> Result<Self> {
        let (times, files) = (ranks(frames::column(rows, AS_OF)?)?, frames::column(rows, FILE)?.str()?.clone());
        Ok(Self { scopes: scoping.of(rows)?.str()?.clone(), times, files })
    }

    fn get(&self, row: usize) -> (Option<&str>, i64, &str) {
        (self.scopes.get(row), self.times.value(row), self.files.get(row).unwrap_or_default())
    }
}

pub(super) fn merge(
    merger: &dyn Merger,
    rows: &DataFrame,
    stored: &Stored,
    rules: &Rules,
    scoping: &Scoping,
) -> Result<Merged> {
    let (places, absent, mode) = (Places::of(rows, scoping)?, frames::flags(rows, ABSENT)?, merger.mode());
    // Of two snapshots of one time the later name wins. An appended row also loses to any later one.
    let stands = |row: usize| {
        let (scope, time, file) = places.get(row);
        let beats = |other: &ScopeRow| (other.time(), &*other.file) > (time, file);
        match mode {
            Mode::Append => !stored.scopes.newest(scope).is_some_and(beats),
            _ => absent.get_bit(row) || !stored.scopes.at(scope, time).any(beats),
        }
    };
    let is_kept: Vec<_> = (0..rows.height()).map(stands).collect();
    let merge = |rows: &DataFrame| match mode {
        Mode::Upsert => upsert(merger, rows, stored, rules, scoping),
        _ => merger.merge(rows, stored, rules),
    };
    let (mut merged, stale) = merge_some(rows, &is_kept, merge)?;
    merged.outcomes.stale += stale;
    if mode == Mode::Append && stale > 0 {
        let numbers: Vec<_> = (rules.first_row_no + merged.outcomes.inserted as i64..).take(stale as usize).collect();
        let lost = frames::filter_by(rows, |row| !is_kept[row])?;
        merged.unwritten = Some(frames::with(lost, [Column::new(ROW_NO.into(), numbers)])?);
    }
    Ok(merged)
}

/// A key that has left its scope is deleted at the version at which it was last seen. Any row after that, in any
/// scope, then brings it back.
fn upsert(merger: &dyn Merger, rows: &DataFrame, stored: &Stored, rules: &Rules, scoping: &Scoping) -> Result<Merged> {
    let (keys, timetable) = (Rows::of(rows, [KEY])?, &stored.scopes);
    let (places, rejects) = (Places::of(rows, scoping)?, NextSnapshot::new(&keys, stored, rules)?);
    let (absent, deleted) = (frames::flags(rows, ABSENT)?, frames::flags(rows, DELETED)?);
    let (found, stored_scopes) = (find_in(&keys, &Rows::of(&stored.rows, [KEY])?), scoping.of(&stored.rows)?);
    let (stored_scopes, versions) = (stored_scopes.str()?, stored.rows.column(VERSION).ok().map(ranks).transpose()?);

    let (mut is_kept, mut is_gone) = (vec![true; rows.height()], vec![false; rows.height()]);
    let (mut times, mut superseded, mut removed) = (places.times.values().as_slice().to_vec(), Vec::new(), 0);
    for row in 0..rows.height() {
        let (scope, time, file) = places.get(row);
        let at = Some(found[row]).filter(|at| *at != NO_ROW).map(|at| at as usize);
        let seen = at.zip(versions.as_ref()).map(|(at, versions)| (stored_scopes.get(at), versions.value(at)));
        if absent.get_bit(row) {
            let has_left = |&(scope, seen): &(Option<&str>, i64)| {
                let was_taken_out = seen == time && timetable.at(scope, time).any(|snapshot| snapshot.file == file);
                was_taken_out || timetable.next(scope, seen, row, &rejects).is_some()
            };
            is_kept[row] = seen.as_ref().is_some_and(has_left);
            times[row] = seen.map(|(_, seen)| seen).filter(|seen| *seen != i64::MIN).unwrap_or(time);
            removed += u64::from(is_kept[row]);
        } else if !deleted.get_bit(row) && timetable.next(scope, time, row, &rejects).is_some() {
            is_gone[row] = true;
            superseded.push(row as u32);
            removed += u64::from(seen.is_some_and(|(_, seen)| seen <= time));
        }
    }
    let or_gone = |name: &str, flags: &polars_arrow::bitmap::Bitmap| {
        Column::new(name.into(), flags.iter().zip(&is_gone).map(|(flag, gone)| flag | gone).collect::<Vec<_>>())
    };
    let versions = ColumnBuilder::collect(VERSION, Type::TimestampUtc, times.into_iter().map(Value::TimestampUtc));
    let placed = frames::with(rows.clone(), [or_gone(DELETED, &deleted), or_gone(ABSENT, &absent), versions])?;
    let (mut merged, _) = merge_some(&placed, &is_kept, |rows| merger.merge(rows, stored, rules))?;
    merged.outcomes.removed = removed;
    merged.outcomes.stale += superseded.len() as u64;
    merged.hidden.extend(superseded);
    Ok(merged)
}
