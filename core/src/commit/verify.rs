//! Checks on a table that others have a hand in: what its triggers made of a write, and whether it was emptied.

use std::collections::BTreeSet;
use std::sync::Arc;

use polars::prelude::DataFrame;

use super::OpenTable;
use crate::frames::{self, NO_ROW};
use crate::merge::{Rows, find_in};
use crate::names::{KEY, fold, is_reserved};
use crate::plan::Recorded;
use crate::store::Store;
use crate::store::format::TableState;
use crate::store::schema::Schema;
use crate::{Change, Code, Merged, Part, RefusedRow, Report, Result, Value, Values};

/// The name in `accept` that lets others empty the table.
const EMPTIED: &str = "(emptied)";

/// What a write has really done.
#[derive(Debug, Default)]
pub(super) struct Effects {
    /// The changes that did not take effect.
    pub ignored: Vec<RefusedRow>,
    /// The columns that hold something else than was written.
    pub altered: BTreeSet<String>,
}

/// Whether a trigger that only tidies text could have made one value of the other.
fn is_tidied(a: Value<'_>, b: Value<'_>) -> bool {
    a == b || matches!((a, b), (Value::Text(a), Value::Text(b)) if fold(a) == fold(b))
}

/// For each row, its index among the stored ones.
fn places(rows: &DataFrame, stored: &DataFrame) -> Result<Vec<u32>> {
    Ok(find_in(&Rows::of(rows, [KEY])?, &Rows::of(stored, [KEY])?))
}

impl Effects {
    pub(super) fn of(changes: &[(Part, Change)], before: &DataFrame, after: &DataFrame) -> Result<Self> {
        let mut effects = Self::default();
        for (index, (_, change)) in changes.iter().enumerate().filter(|(_, change)| change.0 == Part::Rows) {
            let rows = change.rows();
            let is_written = |name: &String| {
                !is_reserved(name) && after.schema().contains(name) && !matches!(change, Change::Delete(_))
            };
            let names: Vec<_> = frames::names_of(rows).into_iter().filter(is_written).collect();
            let values = |frame| Values::of_frame(&frames::select_present(frame, &names)?);
            let (sent, old, new) = (values(rows)?, values(before)?, values(after)?);
            for (row, (was, is)) in places(rows, before)?.into_iter().zip(places(rows, after)?).enumerate() {
                let (is_there, was, is) = (is != NO_ROW, (was != NO_ROW).then_some(was as usize), is as usize);
                let is_as_it_was = |was| old.iter().zip(&new).all(|(old, new)| old.get(was) == new.get(is));
                let is_as_sent = || sent.iter().zip(&new).all(|(sent, new)| is_tidied(sent.get(row), new.get(is)));
                let fate = match change {
                    Change::Delete(_) => is_there.then_some("the row was still there after its delete"),
                    _ if !is_there => Some("the row was not there after its write"),
                    _ if was.is_some_and(is_as_it_was) && !is_as_sent() => {
                        Some("the row was as before after its update")
                    }
                    _ => None,
                };
                if let Some(fate) = fate {
                    let reason = format!("{fate}; a trigger or row security has kept it out");
                    effects.ignored.push(RefusedRow { change: index, row, column: None, reason });
                    continue;
                }
                for (name, (sent, new)) in names.iter().zip(sent.iter().zip(&new)) {
                    if sent.get(row) != new.get(is) && !effects.altered.contains(name) {
                        effects.altered.insert(name.clone());
                    }
                }
            }
        }
        Ok(effects)
    }
}

/// The stored rows of a merge's keys, if a write of it has to be read back.
pub(super) async fn watched(
    store: &mut Store,
    schema: &Schema,
    keys: &DataFrame,
    merged: &Merged,
) -> Result<Option<DataFrame>> {
    let writes = merged.changes.iter().any(|(part, _)| *part == Part::Rows);
    if !writes || !schema.shape.layout().keeps_latest() || !store.transaction.has_triggers().await? {
        return Ok(None);
    }
    let mut schema = schema.clone();
    schema.exists = true;
    store.keyed_rows(&Arc::new(schema), keys).await.map(Some)
}

/// Notices that the table has lost all its rows since the last run.
pub(super) async fn check_emptied(store: &mut Store, state: &mut TableState) -> Result<()> {
    if state.had_rows && store.transaction.has_rows().await? == Some(false) {
        state.was_emptied = true;
    }
    Ok(())
}

/// Says so in each run, until the source has given all its rows again.
pub(super) async fn report_emptied(table: &mut OpenTable, report: &mut Report) -> Result<()> {
    let config = &table.context.config;
    let is_only_source = table.recorded.has_one_source(config) && !config.shape.is_scoped();
    let Recorded { state, checkpoint, .. } = &mut table.recorded;
    let has_read_everything = is_only_source
        && match config.source.reads_files() {
            true => config.shape.snapshot.is_some() && report.inserted > 0,
            false => checkpoint.mark == Default::default() && report.refused.is_empty(),
        };
    let reason = "something else has removed all the rows that were loaded";
    state.was_emptied &= !config.tuning.accept.iter().any(|name| name == EMPTIED);
    if state.was_emptied && has_read_everything && config.shape.layout().keeps_latest() {
        report.notes.push(format!("{reason}, and this run has loaded them again"));
        state.was_emptied = false;
    } else if state.was_emptied {
        let way_out = format!("rebuild the table, or to go on without them, put {EMPTIED:?} in `accept`");
        report.refuse(EMPTIED, Code::Emptied, format!("{reason}; {way_out}"));
    }
    state.had_rows = state.layout.is_some() && table.store.transaction.has_rows().await? == Some(true);
    Ok(())
}
