//! Rows that a folder's mirror loses with their file. The next pipeline may not have read them yet.

use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use polars::prelude::DataFrame;

use crate::frames::{self, NO_ROW};
use crate::merge::{Rows, find_in};
use crate::names::{FILE, LOADED_AT, VERSION};
use crate::plan::Ledger;
use crate::store::Store;
use crate::store::schema::Schema;
use crate::value::constant;
use crate::{Change, Merged, Part, Result, Type};

const KEPT_FOR: TimeDelta = TimeDelta::days(30);

/// Which displaced rows are too old to be passed on.
pub(crate) fn expired(rows: &DataFrame, now: DateTime<Utc>) -> Result<Vec<bool>> {
    let (times, limit) = (frames::column(rows, LOADED_AT)?.datetime()?.physical(), (now - KEPT_FOR).timestamp_micros());
    Ok(times.iter().map(|time| time.is_some_and(|time| time < limit)).collect())
}

/// The stored rows that a merge deletes, or replaces with none newer, and whose files have gone.
pub(super) async fn displaced_by(
    store: &mut Store,
    ledger: &Ledger,
    schema: &Arc<Schema>,
    merged: &Merged,
) -> Result<Vec<DataFrame>> {
    let mut displaced = Vec::new();
    if !schema.is_mirror() || ledger.gone_since_last_load().next().is_none() {
        return Ok(displaced);
    }
    let (table, latest_by) = (schema.table(), schema.folded_latest_by().and_then(|folded| schema.find(folded)));
    for (_, change) in merged.changes.iter().filter(|(part, _)| *part == Part::Rows) {
        let new = match change {
            Change::Delete(rows) => rows,
            Change::Update(rows) if rows.schema().contains(VERSION) => rows,
            _ => continue,
        };
        let old = store.rows_of(schema, &table.names(), new).await?;
        let Ok(files) = old.column(FILE) else { continue };
        let (files, successors) = (files.str()?, find_in(&Rows::of(&old, &table.key)?, &Rows::of(new, &table.key)?));
        let version = latest_by.map(|column| &column.def.name).filter(|name| new.schema().contains(name));
        let (old_versions, new_versions) = (Rows::of(&old, version)?, Rows::of(new, version)?);
        let is_displaced = |row: usize| {
            successors[row] != NO_ROW
                && files.get(row).is_some_and(|file| ledger.has_gone(file))
                && old_versions.order(row, &new_versions, successors[row] as usize).is_ge()
        };
        displaced.push(frames::filter_by(&old, is_displaced)?);
    }
    Ok(displaced)
}

pub(super) async fn keep(
    store: &mut Store,
    schema: &Schema,
    now: DateTime<Utc>,
    displaced: Vec<DataFrame>,
) -> Result<()> {
    for rows in displaced {
        let now = constant(LOADED_AT, Type::TimestampUtc, now.into(), rows.height());
        store.replace(&schema.displaced(), frames::with(rows, [now])?).await?;
    }
    Ok(())
}

pub(super) async fn prune(store: &mut Store, schema: &Schema, now: DateTime<Utc>) -> Result<()> {
    let table = schema.displaced();
    let expired = move |rows: DataFrame| frames::filter(&rows, expired(&rows, now)?.into_iter().collect());
    let expired = store.scan_where(&table, &[&table.key[..], &[LOADED_AT.into()]].concat(), expired).await?;
    store.write(&table, &[Change::Delete(expired)]).await
}
