//! The work on one range of keys that needs no sink: from its rows to steps, and from a step to its changes.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use polars::prelude::DataFrame;

use super::Blanks;
use super::{Layout, Merged, Merger, Rows, Rules, Stored, distinct, find, latest, without_keys};
use crate::batch::Line;
use crate::names::{
    ABSENT, AS_OF, DELETED, FILE, KEY, LINE, LOAD_ID, LOADED_AT, SHEET, VALID_FROM, VERSION, is_reserved,
};
use crate::value::constant;
use crate::{Change, ColumnBuilder, DAY, Error, Outcomes, Result, Type, Value, Values, frames};

/// Rows that have the same columns, and are merged at once.
#[derive(Debug, Clone)]
pub(crate) struct Step {
    pub rows: DataFrame,
    /// The names of their data columns.
    pub content: Vec<String>,
}

impl Step {
    /// Deletes for the keys that the snapshot of this name and time lacks.
    pub(crate) fn of_absent(keys: DataFrame, name: &str, time: DateTime<Utc>) -> Result<Self> {
        let marks = [
            (DELETED, Type::Boolean, true.into()),
            (ABSENT, Type::Boolean, true.into()),
            (VERSION, Type::TimestampUtc, time.into()),
            (AS_OF, Type::TimestampUtc, time.into()),
            (FILE, Type::Text, Value::Text(name)),
            (SHEET, Type::Text, Value::Null),
            (LINE, Type::Integer, Value::Null),
        ];
        let marks = marks.map(|(name, ty, value)| constant(name, ty, value, keys.height()));
        Ok(Self { rows: frames::with(keys, marks)?, content: Vec::new() })
    }
}

/// One row for each key of a snapshot. Its `latest_by`, if it has one, picks among duplicates.
pub(crate) fn dedupe_snapshot(rows: &DataFrame) -> Result<(DataFrame, Outcomes)> {
    let content = frames::names_of(rows).into_iter().filter(|name| !is_reserved(name)).collect();
    let version = rows.schema().contains(VERSION).then(|| VERSION.into());
    latest(rows, &[KEY.into()], &Rules { version, content, ..Rules::default() })
}

/// What a snapshot does not show of the table.
pub(crate) struct Unseen {
    /// The live keys that it lacks.
    pub absent: DataFrame,
    /// The keys that it has only in rejected rows, and so says nothing of.
    pub unobserved: DataFrame,
}

impl Unseen {
    pub(crate) fn of(staged: &DataFrame, rejected: &DataFrame, live: &DataFrame) -> Result<Self> {
        let unobserved = distinct(&without_keys(rejected, staged)?)?;
        let absent = without_keys(&without_keys(live, staged)?, &unobserved)?;
        // Someone else's table can have a key twice.
        Ok(Self { absent: latest(&absent, &[KEY.into()], &Rules::default())?.0, unobserved })
    }
}

/// A step's rows without their duplicates.
pub(crate) struct Deduped {
    pub rows: DataFrame,
    outcomes: Outcomes,
    /// The keys whose stored rows its merge needs.
    pub keys: DataFrame,
}

/// Decides the changes of one load.
#[derive(Debug, Clone)]
pub(crate) struct Decider {
    pub merger: Arc<dyn Merger>,
    pub rules: Arc<Rules>,
    pub load_id: i64,
    pub now: DateTime<Utc>,
}

impl Decider {
    pub(crate) fn dedupe(&self, rows: &DataFrame) -> Result<Deduped> {
        let given = Line::shown_in(rows)?;
        let (rows, outcomes) = self.merger.dedupe(&given, &self.rules)?;
        let keys = self.merger.lookup(&rows, &self.rules)?;
        Ok(match self.rules.policy.blanks {
            Blanks::Clear => Deduped { keys, rows, outcomes },
            // A duplicate may fill the blanks of the row that beats it.
            Blanks::Keep => Deduped { keys, rows: given, outcomes: Outcomes::default() },
        })
    }

    /// Gives the rows as they were merged, and the result.
    pub(crate) fn merge(
        &self,
        Deduped { mut rows, outcomes, .. }: Deduped,
        stored: &Stored,
    ) -> Result<(DataFrame, Merged)> {
        if !self.rules.timed && rows.schema().contains(ABSENT) {
            rows = versioned(rows, &stored.rows, self.merger.mode().layout())?;
        }
        let mut merged = super::policy::merge(&*self.merger, &rows, stored, &self.rules)?;
        merged.outcomes += outcomes;
        merged.changes.iter_mut().try_for_each(|(_, change)| self.stamp(change))?;
        merged.unwritten = merged.unwritten.map(|rows| self.stamped(rows)).transpose()?;
        Ok((rows, merged))
    }

    /// Marks new and changed rows with their load. A row that was only seen again, or ended, keeps its own.
    fn stamp(&self, change: &mut Change) -> Result<()> {
        let rows = change.rows();
        if matches!(change, Change::Insert(_)) || rows.schema().contains(VERSION) {
            *change = change.with_rows(self.stamped(rows.clone())?);
        }
        Ok(())
    }

    fn stamped(&self, rows: DataFrame) -> Result<DataFrame> {
        let stamps = [(LOAD_ID, Type::Integer, self.load_id.into()), (LOADED_AT, Type::TimestampUtc, self.now.into())];
        let stamps = stamps.map(|(name, ty, value)| constant(name, ty, value, rows.height()));
        frames::with(rows, stamps)
    }
}

/// Gives absent keys a version in a table with a `latest_by`, where the time of the scan is none.
///
/// A delete beats the row with its own version, so that will do. A history must keep that row, and ends it just after.
fn versioned(absent: DataFrame, stored: &DataFrame, layout: Layout) -> Result<DataFrame> {
    if stored.height() == 0 {
        return Ok(absent.clear());
    }
    let column = if layout.keeps_history { VALID_FROM } else { VERSION };
    let (newest, _) = latest(stored, &[KEY.into()], &Rules { version: Some(column.into()), ..Rules::default() })?;
    let found = find(&Rows::of(&absent, [KEY])?, &Rows::of(&newest, [KEY])?);
    let versions = Values::new(&frames::take_column(frames::column(&newest, column)?, &found)?)?;
    let scanned = frames::column(&absent, AS_OF)?.datetime()?.physical().iter().flatten().next().unwrap_or_default();
    let of_delete = |version| match version {
        _ if !layout.keeps_history => Ok(version),
        Value::Integer(number) => Ok(Value::Integer(number.saturating_add(1))),
        Value::Date(days) => Ok(Value::Date((days + 1).max((scanned / DAY) as i32))),
        Value::Timestamp(micros) => Ok(Value::Timestamp((micros + 1).max(scanned))),
        Value::TimestampUtc(micros) => Ok(Value::TimestampUtc((micros + 1).max(scanned))),
        _ => Err(Error::config("a scan of keys can only end a history whose `latest_by` is a time or a whole number")),
    };
    let deletes = versions.iter().map(of_delete).collect::<Result<Vec<_>>>()?;
    frames::with(absent, [ColumnBuilder::collect(VERSION, versions.ty(), deletes)])
}
