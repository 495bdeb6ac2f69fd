//! Reads the table and its bookkeeping, and explains a key.

use std::fmt;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use polars::prelude::{DataFrame, SortMultipleOptions};
use serde::Serialize;

use super::Pipeline;
use crate::names::{AS_OF, FILE, KEY, LINE, LOAD_ID, SHEET, VALID_FROM, VALID_TO, VERSION, is_reserved};
use crate::store::format::{TABLE_STATE, TableState};
use crate::store::records::{
    ChangeRow, FileRow, LoadRow, PrintRow, Record, RejectRow, ScopeRow, SnapshotRow, StateRow,
};
use crate::store::schema::Schema;
use crate::store::{Store, key};
use crate::{Access, Error, Part, Reject, Result, Value, Values, as_of, frames};

/// What is stored about one key.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// Its row, or in `history` and `append` its rows, oldest first.
    pub rows: Vec<Place>,
    /// Its delete markers.
    pub tombstones: Vec<Place>,
    /// Its rejected rows that are not resolved.
    pub rejects: Vec<Reject>,
}

/// A stored row or delete marker, and where it came from, as far as the table records that.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Place {
    /// The file or query.
    pub file: Option<String>,
    /// The sheet.
    pub sheet: Option<String>,
    /// The line. A key that a snapshot lacked has none.
    pub line: Option<i64>,
    /// The extract's as-of time.
    pub as_of: Option<DateTime<Utc>>,
    /// The load that wrote it.
    pub load_id: Option<i64>,
    /// Its columns that are not empty, with their values as text.
    pub values: Vec<(String, String)>,
}

impl Pipeline {
    pub(super) async fn open(&self) -> Result<(Store, Arc<Schema>)> {
        let config = &self.0;
        let mut store = Store::open(&*config.sink, Access::Read, &config.tuning.workers).await?;
        let layout = store.state::<TableState>(TABLE_STATE)?.layout;
        let shape = layout.as_ref().map_or(&config.shape, |layout| &layout.shape);
        let schema = store.schema(&*config.sink, shape, layout.as_ref()).await?;
        Ok((store, Arc::new(schema)))
    }

    /// All of the table or of one part of its bookkeeping, in order of key. It must fit in memory.
    pub async fn read(&self, part: Part) -> Result<DataFrame> {
        self.read_where(part, Ok).await
    }

    pub(super) async fn read_where(
        &self,
        part: Part,
        keep: impl Fn(DataFrame) -> Result<DataFrame> + Clone + Send + 'static,
    ) -> Result<DataFrame> {
        let (mut store, schema) = self.open().await?;
        let table = match part {
            Part::Rows if !schema.exists => return Ok(DataFrame::empty()),
            Part::Rows => schema.table(),
            Part::Displaced => match store.displaced().await? {
                Some(table) => table,
                None => return Ok(DataFrame::empty()),
            },
            Part::Changes => ChangeRow::table(),
            Part::Scopes => ScopeRow::table(),
            Part::State => StateRow::table(),
            Part::Loads => LoadRow::table(),
            Part::Files => FileRow::table(),
            Part::Prints => PrintRow::table(),
            Part::Rejects => RejectRow::table(),
            Part::Snapshots => SnapshotRow::table(),
            Part::Tombstones | Part::Sightings | Part::Unobserved | Part::Appended => schema.by_key(part),
        };
        let rows = store.scan_where(&table, &table.names(), keep).await?;
        let order = match part {
            Part::Files => vec!["pipeline".into(), "path".into()],
            Part::Rejects => ["file", "sheet", "line"].map(String::from).into(),
            _ => table.key.into_iter().filter(|name| rows.schema().contains(name)).collect(),
        };
        self.0.tuning.workers.run(move || sorted(rows, &order)).await
    }

    /// The table's rows.
    pub async fn rows(&self) -> Result<DataFrame> {
        self.read(Part::Rows).await
    }

    /// The versions in a `history` table that were valid at a time; see [`as_of`].
    pub async fn rows_as_of(&self, time: impl Into<Value<'static>>) -> Result<DataFrame> {
        if !self.0.shape.layout().keeps_history {
            return Err(Error::config("only a `history` table can be read as of a time"));
        }
        let time = time.into();
        self.read_where(Part::Rows, move |rows| as_of(&rows, time)).await
    }

    /// The load log: a row for each run. `error` is null in those that committed.
    pub async fn loads(&self) -> Result<DataFrame> {
        self.read(Part::Loads).await
    }

    /// The ledger: a row for each file.
    pub async fn files(&self) -> Result<DataFrame> {
        self.read(Part::Files).await
    }

    /// The rejected rows. `resolved_by` is null in those that still need mending.
    pub async fn rejects(&self) -> Result<DataFrame> {
        Ok(self.read(Part::Rejects).await?.drop_many(["seen_in", "cells"]))
    }

    /// Says which file and line gave a key's row, and lists its rejects and delete markers.
    ///
    /// `key` has the text of each part, in the order of the pipeline's key.
    ///
    /// ```
    /// # use landfall_core::{MemorySink, MemorySource, Pipeline, chrono::Utc, polars::df};
    /// # futures::executor::block_on(async {
    /// # let files = MemorySource::files();
    /// # let prices = Pipeline::builder("prices").source(files.clone()).upsert(["sku"]).sink(MemorySink::new()).build()?;
    /// # files.put("march", Utc::now(), &df!("sku" => ["bolt"], "price" => [5])?)?;
    /// # let report = prices.run().await?;
    /// assert!(prices.explain(&["bolt"]).await?.to_string().contains("march"));
    /// # Ok::<(), landfall_core::Error>(()) }).unwrap();
    /// ```
    pub async fn explain(&self, key: &[&str]) -> Result<Explanation> {
        let (mut store, schema) = self.open().await?;
        let shape = &schema.shape;
        let keys = key::of_texts(key, &schema)?;
        let Some(wanted) = keys[KEY].str()?.get(0).map(String::from) else { return Ok(Explanation::default()) };
        let encoded = frames::select(&keys, [KEY])?;
        let rows = if !shape.layout().is_keyed && schema.exists {
            store.search(&schema, &keys).await?
        } else {
            store.rows_of(&schema, &schema.table().names(), &keys).await?
        };
        let mut rows = {
            let order = frames::names_of(&frames::select_present(&rows, schema.table().key)?);
            places(rows, &order)?
        };
        if schema.keeps_versions_apart() {
            let sighting = places(store.fetch(&schema.by_key(Part::Sightings), &encoded).await?, &[])?.pop();
            rows = rows
                .into_iter()
                .map(|row| Place { values: row.values, ..sighting.clone().unwrap_or_default() })
                .collect();
        }
        let tombstones = store.fetch(&schema.by_key(Part::Tombstones), &encoded).await?;
        let of_key = move |rejects: DataFrame| {
            let keys = frames::column(&rejects, "key")?.str()?.clone();
            frames::filter(&rejects, keys.iter().map(|key| key == Some(&wanted)).collect())
        };
        let rejects = store.scan_where(&RejectRow::table(), &RejectRow::table().names(), of_key).await?;
        let rejects = RejectRow::from_frame(&sorted(rejects, &["file".into(), "line".into()])?)?;
        Ok(Explanation {
            rows,
            tombstones: places(tombstones, &[VERSION.into()])?,
            rejects: rejects.iter().filter(|reject| reject.resolved_by.is_none()).map(Reject::from).collect(),
        })
    }
}

pub(super) fn sorted(rows: DataFrame, by: &[String]) -> Result<DataFrame> {
    if by.is_empty() || rows.height() < 2 {
        return Ok(rows);
    }
    Ok(rows.sort(by, SortMultipleOptions::default())?)
}

fn places(rows: DataFrame, order: &[String]) -> Result<Vec<Place>> {
    let rows = sorted(rows, order)?;
    let (names, columns) = (frames::names_of(&rows), Values::of_frame(&rows)?);
    let place = |row| {
        let mut place = Place::default();
        for (name, column) in names.iter().zip(&columns) {
            match (name.as_str(), column.get(row)) {
                (KEY, _) | (_, Value::Null) => {}
                (FILE, Value::Text(file)) => place.file = Some(file.into()),
                (SHEET, Value::Text(sheet)) => place.sheet = Some(sheet.into()),
                (LINE, Value::Integer(line)) => place.line = Some(line),
                (LOAD_ID, Value::Integer(load_id)) => place.load_id = Some(load_id),
                (AS_OF, Value::TimestampUtc(micros)) => place.as_of = DateTime::from_timestamp_micros(micros),
                (VERSION, value) => place.values.push(("version".into(), value.to_string())),
                (name, value) if !is_reserved(name) || [VALID_FROM, VALID_TO].contains(&name) => {
                    place.values.push((name.into(), value.to_string()))
                }
                _ => {}
            }
        }
        place
    };
    Ok((0..rows.height()).map(place).collect())
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.file.as_deref().unwrap_or("a source that the table does not record"))?;
        self.sheet.iter().try_for_each(|sheet| write!(f, ", sheet {sheet:?}"))?;
        self.line.iter().try_for_each(|line| write!(f, ", line {line}"))?;
        self.load_id.iter().try_for_each(|load_id| write!(f, ", in load {load_id}"))?;
        self.values.iter().try_for_each(|(name, value)| write!(f, "\n  {name}: {value}"))
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.rows.iter().map(|place| format!("row from {place}"));
        let lines: Vec<_> = rows
            .chain(self.rows.is_empty().then(|| "no row has this key".into()))
            .chain(self.tombstones.iter().map(|place| format!("deleted by {place}")))
            .chain(self.rejects.iter().map(|reject| format!("rejected in {reject}")))
            .collect();
        f.write_str(&crate::names::printable(&lines.join("\n")))
    }
}
