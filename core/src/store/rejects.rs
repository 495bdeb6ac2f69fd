//! Stored rejects: their places, the rows that are kept for a retry, and scans of those that are open.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use hashbrown::{HashMap, HashSet};
use polars::prelude::DataFrame;
use serde::{Deserialize, Serialize};

use super::Store;
use super::records::{Record, RejectRow};
use crate::stage::digest;
use crate::value::Cells;
use crate::{Code, Error, Reject, Result, Type, Value, frames};

/// The place of a row in a file.
pub(crate) fn place(sheet: Option<&str>, line: u64) -> String {
    digest::of_texts([sheet.unwrap_or_default(), &line.to_string()])
}

/// Text that every sink can store. The row's JSON keeps the character itself.
pub(crate) fn storable(text: &str) -> String {
    text.replace('\0', "␀")
}

pub(crate) fn row_json<'a>(cells: impl Iterator<Item = (&'a str, Value<'a>)>) -> String {
    let text = |text: &str| serde_json::Value::from(text).to_string();
    let filled = cells.filter(|(_, value)| *value != Value::Null);
    let members: Vec<_> = filled.map(|(name, value)| format!("{}:{}", text(name), text(&value.to_string()))).collect();
    format!("{{{}}}", members.join(","))
}

impl RejectRow {
    pub(crate) fn is_sink_refused(&self) -> bool {
        Code::named(self.code.as_deref()) == Code::SinkRefused
    }
}

impl From<&RejectRow> for Reject {
    fn from(row: &RejectRow) -> Self {
        Self {
            file: row.file.clone(),
            sheet: row.sheet.clone(),
            line: row.line,
            cell: row.cell.clone(),
            column: row.column.clone(),
            value: row.value.clone(),
            code: Code::named(row.code.as_deref()),
            reason: row.reason.clone(),
        }
    }
}

/// What is kept with a row's values. They are staged if the sink refused the row, and else as the source gave them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeptRow {
    pub columns: Vec<(String, Option<Type>)>,
    /// The time of its extract.
    pub as_of: DateTime<Utc>,
    /// Whether that was a change feed.
    pub is_feed: bool,
}

impl KeptRow {
    /// Gives the stored form of each row with these columns.
    pub(crate) fn encoder(&self) -> impl Fn(&mut dyn Iterator<Item = Value<'_>>) -> Vec<u8> + use<> {
        let header = serde_json::json!(self).to_string();
        move |values| {
            let (mut cells, mut bytes) = (Cells::default(), Vec::new());
            cells.push(Value::Text(&header));
            values.for_each(|value| cells.push(value));
            cells.write(&mut bytes);
            bytes
        }
    }

    /// Runs of rejects that have the same columns and time, each with the values of its rows.
    pub(crate) fn decode(rejects: &[RejectRow]) -> Result<Vec<(Self, Vec<Vec<Value<'_>>>)>> {
        let damaged = || Error::storage("a row that is kept with its reject is damaged");
        let (mut runs, mut last_header) = (Vec::<(Self, Vec<_>)>::new(), "");
        for reject in rejects {
            let mut values =
                reject.cells.as_deref().and_then(|mut bytes| Cells::read(&mut bytes)).ok_or_else(damaged)?;
            let Some(Value::Text(header)) = values.next() else { return Err(damaged()) };
            match runs.last_mut().filter(|_| header == last_header) {
                Some((_, rows)) => rows.push(values.collect()),
                None => runs.push((serde_json::from_str(header).map_err(|_| damaged())?, vec![values.collect()])),
            }
            last_header = header;
        }
        Ok(runs)
    }
}

/// A set of places, at eight bytes each.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Places(Arc<Vec<u64>>);

fn prefix(place: &str) -> u64 {
    place.get(..16).and_then(|digits| u64::from_str_radix(digits, 16).ok()).unwrap_or_default()
}

impl Places {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains(&self, place: &str) -> bool {
        self.0.binary_search(&prefix(place)).is_ok()
    }

    pub(crate) fn has_line(&self, sheet: Option<&str>, line: u64) -> bool {
        !self.is_empty() && self.contains(&place(sheet, line))
    }
}

impl Store {
    /// Gives `take` some columns of the open rejects, a piece at a time.
    pub(crate) async fn scan_open_rejects(
        &mut self,
        columns: &[impl AsRef<str> + Sync],
        mut take: impl FnMut(DataFrame) -> Result<()> + Send,
    ) -> Result<()> {
        let table = RejectRow::table();
        let layout: Vec<_> =
            table.select(columns)?.into_iter().map(|column| (column.name, column.ty.dtype())).collect();
        let names: Vec<_> = layout.iter().map(|(name, _)| name.clone()).collect();
        let mut pieces = self.pieces(&table, &names, Some("resolved_by")).await?;
        while let Some(piece) = pieces.try_next().await? {
            take(frames::stack([&piece], &layout)?)?;
        }
        Ok(())
    }

    /// The places of the open rejects of some sources, or only of those that one load has rejected.
    pub(crate) async fn open_places(
        &mut self,
        sources: HashSet<&str>,
        seen_in: Option<i64>,
    ) -> Result<HashMap<String, Places>> {
        let mut places = HashMap::<String, Vec<u64>>::new();
        let take = |piece: DataFrame| {
            let (of, at, loads) = (piece["source"].str()?, piece["place"].str()?, piece["seen_in"].i64()?);
            for ((source, place), load) in of.iter().flatten().zip(at.iter().flatten()).zip(loads.iter()) {
                if sources.contains(source) && (seen_in.is_none() || load == seen_in) {
                    places.entry_ref(source).or_default().push(prefix(place));
                }
            }
            Ok(())
        };
        if !sources.is_empty() {
            self.scan_open_rejects(&["source", "place", "seen_in"], take).await?;
        }
        places.values_mut().for_each(|places| places.sort_unstable());
        Ok(places.into_iter().map(|(source, places)| (source, Places(Arc::new(places)))).collect())
    }
}
