//! What a table does beside its mode's own rules. Each policy changes the rows that a merger is given, or its changes.

use polars::prelude::DataFrame;
use serde::{Deserialize, Serialize};

use super::{Merged, Merger, Rows, Rules, Stored, find_in, scope};
use crate::frames::{self, NO_ROW};
use crate::names::{ABSENT, AS_OF, KEY, ROW};
use crate::value::constant;
use crate::{Change, Part, Result, Type, Value, Values};

/// The one kind of write that a pipeline makes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Only {
    /// Keys that the table has are left alone.
    Insert,
    /// Keys that it does not have are left out.
    Update,
}

/// What an empty cell means.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blanks {
    /// It clears the stored value.
    #[default]
    Clear,
    /// It leaves the stored value.
    Keep,
}

/// What becomes of a row whose key is deleted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnDelete {
    /// It leaves the table.
    #[default]
    Remove,
    /// It stays, with the time in [`DELETED_AT`](crate::names::DELETED_AT). In Dataverse it is deactivated.
    Flag,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Policy {
    pub ignore_changes: Vec<String>,
    pub only: Option<Only>,
    pub blanks: Blanks,
    pub on_delete: OnDelete,
}

/// The column that shows a row to be deleted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Flag {
    pub column: String,
    /// If it holds a state and not a time, the spellings of the active one.
    pub active: Option<Vec<String>>,
}

impl Flag {
    /// The rows that are not flagged.
    pub(crate) fn live(&self, rows: &DataFrame) -> Result<DataFrame> {
        let Ok(flags) = rows.column(&self.column) else { return Ok(rows.clone()) };
        let flags = Values::new(flags)?;
        let is_active = |flag: Value<'_>| self.active.as_ref().is_some_and(|active| active.contains(&flag.to_string()));
        frames::filter_by(rows, |row| flags.get(row) == Value::Null || is_active(flags.get(row)))
    }

    /// Turns deletes into updates, and so too the inserts of rows that are there but `flagged`.
    fn translate(&self, change: Change, flagged: &DataFrame, rules: &Rules) -> Result<Vec<Change>> {
        let state = |state: i64, rows: &DataFrame| constant(&self.column, Type::Integer, state.into(), rows.height());
        Ok(match change {
            Change::Delete(rows) => {
                let time = frames::renamed(frames::column(&rows, AS_OF)?, &self.column);
                let flag = if self.active.is_some() { state(1, &rows) } else { time };
                let kept = |name: &String| rules.address.contains(name) || name == KEY || name == ROW;
                let address = frames::select(&rows, frames::names_of(&rows).into_iter().filter(kept))?;
                vec![Change::Update(frames::with(address, [flag])?)]
            }
            Change::Insert(rows) => {
                let found = find_in(&Rows::of(&rows, [KEY])?, &Rows::of(flagged, [KEY])?);
                let (returned, at): (Vec<_>, Vec<_>) = (0..).zip(&found).filter(|(_, at)| **at != NO_ROW).unzip();
                if returned.is_empty() {
                    return Ok(vec![Change::Insert(rows)]);
                }
                let address = frames::take(&frames::select(flagged, &rules.address)?, &at)?;
                let back = frames::with(frames::take(&rows, &returned)?, address.into_columns())?;
                let cleared = match self.active {
                    Some(_) => (!back.schema().contains(&self.column)).then(|| state(0, &back)),
                    None => Some(constant(&self.column, Type::TimestampUtc, Value::Null, back.height())),
                };
                let new = frames::filter_by(&rows, |row| found[row] == NO_ROW)?;
                vec![Change::Update(frames::with(back, cleared)?), Change::Insert(new)]
            }
            update => vec![update],
        })
    }
}

/// A merge, under the policies of the rules.
pub(super) fn merge(merger: &dyn Merger, rows: &DataFrame, stored: &Stored, rules: &Rules) -> Result<Merged> {
    let Some(flag) = &rules.flag else { return restricted(merger, rows, stored, rules) };
    // A flagged row has a tombstone, as a removed one has, so the merger need not see it.
    let buried = find_in(&Rows::of(&stored.rows, [KEY])?, &Rows::of(&stored.tombstones, [KEY])?);
    let flagged = frames::filter_by(&stored.rows, |row| buried[row] != NO_ROW)?;
    let live = Stored { rows: frames::filter_by(&stored.rows, |row| buried[row] == NO_ROW)?, ..stored.clone() };
    let mut merged = restricted(merger, rows, &live, rules)?;
    for (part, change) in std::mem::take(&mut merged.changes) {
        let changes = if part == Part::Rows { flag.translate(change, &flagged, rules)? } else { vec![change] };
        merged.changes.extend(changes.into_iter().filter(|it| it.rows().height() > 0).map(|change| (part, change)));
    }
    Ok(merged)
}

fn restricted(merger: &dyn Merger, rows: &DataFrame, stored: &Stored, rules: &Rules) -> Result<Merged> {
    let merge = |rows: &DataFrame| {
        let placed = |rows: &DataFrame| match &rules.scope {
            Some(scope) => scope::merge(merger, rows, stored, rules, scope),
            None => merger.merge(rows, stored, rules),
        };
        if rules.policy.blanks == Blanks::Clear {
            return placed(rows);
        }
        let (filled, outcomes) = merger.dedupe(&super::blanks::filled(rows, stored, rules)?, rules)?;
        let mut merged = placed(&filled)?;
        merged.outcomes += outcomes;
        // The table shows the rows as they were filled, and not as they were given.
        merged.hidden = (0..rows.height() as u32).collect();
        Ok(merged)
    };
    let Some(only) = rules.policy.only else { return merge(rows) };
    let found = find_in(&Rows::of(rows, [KEY])?, &Rows::of(&stored.rows, [KEY])?);
    let is_kept: Vec<_> = found.iter().map(|at| (*at == NO_ROW) == (only == Only::Insert)).collect();
    let (mut merged, left_out) = merge_some(rows, &is_kept, merge)?;
    merged.outcomes.filtered += left_out;
    Ok(merged)
}

/// Merges only some rows. It also counts the others, unless they stand for absent keys.
pub(super) fn merge_some(
    rows: &DataFrame,
    is_kept: &[bool],
    merge: impl FnOnce(&DataFrame) -> Result<Merged>,
) -> Result<(Merged, u64)> {
    let (kept, others): (Vec<u32>, Vec<u32>) = (0..rows.height() as u32).partition(|row| is_kept[*row as usize]);
    let mut merged = if kept.is_empty() { Merged::default() } else { merge(&frames::take(rows, &kept)?)? };
    let absent = frames::flags(rows, ABSENT)?;
    let count = others.iter().filter(|row| !absent.get_bit(**row as usize)).count();
    merged.hidden = merged.hidden.iter().map(|row| kept[*row as usize]).chain(others).collect();
    Ok((merged, count as u64))
}
