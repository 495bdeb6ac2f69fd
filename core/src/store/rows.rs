//! Reads what a merge needs, hiding how a table that someone else made differs from Landfall's own.

use std::sync::Arc;

use futures::TryStreamExt;
use polars::prelude::{Column, DataFrame};

use super::format::{KeyCase, RecordedSchema, Shape};
use super::key::with_key;
use super::schema::Schema;
use super::{Among, Store, key};
use crate::frames::{self, NO_ROW};
use crate::merge::{Rows, distinct, find_in};
use crate::names::{AS_OF, COUNT, KEY, VALID_FROM, VALID_TO, VERSION, is_reserved, same};
use crate::spill::{PooledFrame, SpillPool};
use crate::value::constant;
use crate::{Change, ColumnDef, Error, Part, Result, Sink, Stored, Table, Type, Value, as_of, convert_column};

impl Store {
    pub(crate) async fn schema(
        &mut self,
        sink: &dyn Sink,
        shape: &Shape,
        layout: Option<&RecordedSchema>,
    ) -> Result<Schema> {
        let described = self.transaction.describe(Part::Rows).await?;
        self.exists.insert(Part::Rows, described.is_some());
        let mut schema = Schema::new(shape, layout, described, sink);
        let is_new_to_us = layout.is_none() && schema.exists && schema.abilities.defines;
        if is_new_to_us && shape.layout().is_keyed && schema.check_has_key().is_ok() {
            schema.has_padded_keys = self.has_padded_keys(&schema).await?;
        }
        Ok(schema)
    }

    async fn has_padded_keys(&mut self, schema: &Schema) -> Result<bool> {
        let (table, names) = (schema.table(), schema.lookup_names());
        if table.select(&names)?.iter().all(|column| column.ty != Type::Text) {
            return Ok(false);
        }
        // A `char(n)` column pads every key, but finds it all the same, so some are looked up.
        let padded = self.scan_where(&table, &names, |keys| Ok(key::padded(&keys)?.head(Some(100)))).await?;
        if padded.height() == 0 {
            return Ok(false);
        }
        let wanted = distinct(&frames::map_columns(&padded, padded.height(), key::tidied)?)?;
        let found = self.transaction.fetch(&table, &names, &wanted).await?;
        Ok(find_in(&Rows::of(&padded, &names)?, &Rows::of(&found, &names)?).contains(&NO_ROW))
    }

    /// Creates the table, or adds and widens its columns.
    pub(crate) async fn define(&mut self, old: &Schema, new: &Schema) -> Result<()> {
        for part in [Part::Rows, Part::Tombstones, Part::Sightings] {
            let (old, new) = (old.part(part), new.part(part));
            match self.emptied.take_if(|_| part == Part::Rows) {
                Some(emptied) => self.refit(emptied, new).await?,
                None if old != new && self.has(part).await? => self.transaction.alter(&old, &new).await?,
                None => {}
            }
        }
        self.ensure(&new.table()).await
    }

    /// Gives an emptied table the columns of a rebuild so far. It keeps its others, which a later extract may have.
    async fn refit(&mut self, old: Table, mut new: Table) -> Result<()> {
        let key = |table: &Table| {
            table.select(&table.key).map(|key| key.into_iter().map(|def| (def.name, def.ty)).collect::<Vec<_>>())
        };
        if key(&old)? != key(&new)? {
            return self.remove(Part::Rows).await;
        }
        let is_other = |def: &&ColumnDef| !new.columns.iter().any(|new| same(&new.name, &def.name));
        new.columns.extend(old.columns.iter().filter(is_other).cloned().collect::<Vec<_>>());
        self.transaction.alter(&old, &new).await?;
        self.emptied = Some(new);
        Ok(())
    }

    /// Drops what an emptied table has beyond its rebuilt definition, or the whole of it if nothing was loaded.
    pub(crate) async fn finish_emptied(&mut self, rebuilt: Option<Table>) -> Result<()> {
        match (self.emptied.take(), rebuilt) {
            (Some(old), Some(new)) if old != new => self.transaction.alter(&old, &new).await,
            (Some(_), None) => self.remove(Part::Rows).await,
            _ => Ok(()),
        }
    }

    /// All that is stored for some keys, as [`Merger::lookup`](crate::Merger::lookup) gave them, given their rows.
    pub(crate) async fn stored(&mut self, schema: &Arc<Schema>, keys: &DataFrame, rows: DataFrame) -> Result<Stored> {
        let encoded = frames::select(keys, [KEY])?;
        let mut stored = Stored::default();
        if !schema.shape.layout().is_keyed {
            stored.appended = self.fetch(&schema.by_key(Part::Appended), &encoded).await?;
            return Ok(stored);
        }
        stored.tombstones = self.fetch(&schema.by_key(Part::Tombstones), &encoded).await?;
        if schema.shape.has_unshown_versions() || schema.keeps_versions_apart() {
            stored.sightings = self.fetch(&schema.by_key(Part::Sightings), &encoded).await?;
        }
        if schema.shape.snapshot.is_some() {
            stored.unobserved = self.fetch(&schema.by_key(Part::Unobserved), &encoded).await?;
        }
        let schema = schema.clone();
        self.workers.run(move || Ok(Stored { rows: comparable(rows, &stored.sightings, &schema)?, ..stored })).await
    }

    /// The table's rows for some keys.
    pub(crate) async fn rows_of(
        &mut self,
        schema: &Arc<Schema>,
        columns: &[String],
        keys: &DataFrame,
    ) -> Result<DataFrame> {
        if !schema.exists || keys.height() == 0 {
            return Ok(DataFrame::empty());
        }
        let (table, names) = (schema.table(), schema.lookup_names());
        let mut wanted = frames::select(keys, &names)?;
        let folds_case = schema.shape.key_case == KeyCase::Ignore && !schema.abilities.fetches_any_case;
        if !schema.own && (folds_case || schema.has_padded_keys) {
            // No index knows how Landfall folds case and trims, so the stored keys are all read to find their spellings.
            let found = self.scan_where(&table, &names, having_keys(schema, keys)?).await?;
            wanted = self.workers.run(move || distinct(&found)).await?;
        } else if !schema.own && table.select(&names)?.iter().any(|column| column.ty == Type::Text) {
            wanted = self.workers.run(move || key::spellings(&wanted)).await?;
        }
        self.transaction.fetch(&table, columns, &wanted).await
    }

    /// The whole rows for some keys, with their [`KEY`].
    pub(crate) async fn keyed_rows(&mut self, schema: &Arc<Schema>, keys: &DataFrame) -> Result<DataFrame> {
        let rows = self.rows_of(schema, &schema.table().names(), keys).await?;
        if rows.height() == 0 { Ok(rows) } else { with_key(rows, schema) }
    }

    /// Those of some keys that have a current row, as [`Store::live_rows`] gives them.
    pub(crate) async fn live_among(&mut self, schema: &Arc<Schema>, keys: &DataFrame) -> Result<DataFrame> {
        let ends = schema.shape.layout().keeps_history.then(|| VALID_TO.into());
        let columns: Vec<_> =
            schema.lookup_names().into_iter().chain(ends).chain(schema.flag().map(|flag| flag.column)).collect();
        let mut rows = schema.unflagged(self.rows_of(schema, &columns, keys).await?)?;
        if let Ok(ends) = rows.column(VALID_TO) {
            rows = frames::filter(&rows, ends.is_null().iter().flatten().collect())?;
        }
        if rows.height() == 0 {
            return Ok(keys.clear());
        }
        with_key(having_keys(schema, keys)?(frames::select(&rows, schema.lookup_names())?)?, schema)
    }

    /// The table's rows for some keys, where the key is not the table's own.
    pub(crate) async fn search(&mut self, schema: &Arc<Schema>, keys: &DataFrame) -> Result<DataFrame> {
        let table = schema.table();
        self.scan_where(&table, &table.names(), having_keys(schema, keys)?).await
    }

    /// The current rows with their [`KEY`], which a row of someone else's may lack.
    pub(crate) async fn current_rows(
        &mut self,
        schema: &Arc<Schema>,
        columns: &[String],
        pool: &Arc<SpillPool>,
    ) -> Result<Vec<PooledFrame>> {
        self.pool_rows(schema, columns, None, None, pool, Ok).await
    }

    /// The rows that keys have now, with their [`KEY`]. In a history, `time` asks for those that they had then.
    ///
    /// With `among` they are those of some scopes, and a history then needs a `time`.
    pub(crate) async fn live_rows(
        &mut self,
        schema: &Arc<Schema>,
        columns: &[String],
        time: Option<Value<'static>>,
        among: Option<&Among>,
        pool: &Arc<SpillPool>,
    ) -> Result<Vec<PooledFrame>> {
        let keyed = |rows: DataFrame| {
            frames::filter(&rows, frames::column(&rows, KEY)?.is_not_null().iter().flatten().collect())
        };
        self.pool_rows(schema, columns, time, among, pool, keyed).await
    }

    async fn pool_rows(
        &mut self,
        schema: &Arc<Schema>,
        columns: &[String],
        time: Option<Value<'static>>,
        among: Option<&Among>,
        pool: &Arc<SpillPool>,
        filter: fn(DataFrame) -> Result<DataFrame>,
    ) -> Result<Vec<PooledFrame>> {
        if !schema.exists {
            return Ok(Vec::new());
        }
        let is_history = schema.shape.layout().keeps_history;
        let time = time.filter(|_| is_history);
        let mut scanned = columns.to_vec();
        scanned.extend(time.iter().flat_map(|_| [VALID_FROM, VALID_TO].map(String::from)));
        scanned.extend(schema.flag().map(|flag| flag.column).filter(|flag| !columns.contains(flag)));
        let current = (is_history && time.is_none()).then_some(VALID_TO);
        let workers = self.workers.clone();
        let pooled = |piece: DataFrame| {
            let (schema, pool, workers) = (schema.clone(), pool.clone(), workers.clone());
            let keyed = move || {
                let piece = schema.unflagged(piece)?;
                let piece = with_key(time.map_or(Ok(piece.clone()), |time| as_of(&piece, time))?, &schema)?;
                PooledFrame::new(filter(piece)?, &pool)
            };
            async move { workers.run(keyed).await }
        };
        let pieces = self.rows_among(schema, &scanned, current, among).await?;
        pieces.map_ok(pooled).try_buffered(2).try_collect().await
    }

    /// Writes the changes of a merge that are not to the table itself.
    pub(crate) async fn write_bookkeeping(&mut self, schema: &Schema, changes: &[(Part, Change)]) -> Result<()> {
        for part in [Part::Tombstones, Part::Sightings, Part::Unobserved, Part::Appended] {
            let changes: Vec<_> =
                changes.iter().filter(|change| change.0 == part).map(|change| change.1.clone()).collect();
            self.write(&schema.by_key(part), &changes).await?;
        }
        Ok(())
    }
}

/// A filter that keeps the stored rows which have one of `keys`.
pub(crate) fn having_keys(
    schema: &Arc<Schema>,
    keys: &DataFrame,
) -> Result<impl Fn(DataFrame) -> Result<DataFrame> + Clone + use<>> {
    let (schema, wanted) = (schema.clone(), Rows::of(keys, [KEY])?);
    Ok(move |piece: DataFrame| {
        let found = find_in(&Rows::of(&with_key(piece.clone(), &schema)?, [KEY])?, &wanted);
        frames::filter_by(&piece, |row| found[row] != NO_ROW)
    })
}

/// Stored rows with the key and version columns that staged rows have.
pub(crate) fn comparable(rows: DataFrame, sightings: &DataFrame, schema: &Schema) -> Result<DataFrame> {
    if rows.height() == 0 {
        return Ok(rows);
    }
    let mut rows = with_key(rows, schema)?;
    if !schema.own {
        // Without lineage, a tie goes to the later load.
        let kept = |name: &String| !is_reserved(name) || [KEY, VALID_FROM, VALID_TO].contains(&name.as_str());
        rows = frames::select(&rows, frames::names_of(&rows).into_iter().filter(kept))?;
    }
    let as_version = |column: &Column| {
        convert_column(column, schema.version_type()).map_err(|error| {
            Error::config(error.to_string()).at("a stored version cannot be compared with the extract's")
        })
    };
    let latest_by = schema.folded_latest_by().and_then(|folded| schema.find(folded));
    let versions = match (schema.shape.layout().keeps_history, latest_by) {
        (true, _) => {
            vec![as_version(frames::column(&rows, VALID_FROM)?)?, as_version(frames::column(&rows, VALID_TO)?)?]
        }
        (_, Some(column)) if !schema.shape.is_timed() => {
            let shown = as_version(frames::column(&rows, &column.def.name)?)?.with_name(VERSION.into());
            match schema.stamps_versions {
                true => vec![
                    sighted(&rows, sightings, schema)
                        .and_then(|seen| Ok(seen.zip_with(&seen.is_not_null(), &shown)?))?,
                ],
                false => vec![shown],
            }
        }
        _ if schema.own => vec![frames::renamed(frames::column(&rows, AS_OF)?, VERSION)],
        _ => vec![sighted(&rows, sightings, schema)?],
    };
    frames::with(rows, versions)
}

/// The version that the bookkeeping has for each row.
fn sighted(rows: &DataFrame, sightings: &DataFrame, schema: &Schema) -> Result<Column> {
    if sightings.height() == 0 {
        return Ok(constant(VERSION, schema.version_type(), Value::Null, rows.height()));
    }
    let found = find_in(&Rows::of(rows, [KEY])?, &Rows::of(sightings, [KEY])?);
    frames::take_column(frames::column(sightings, VERSION)?, &found)
}

/// A change in the exact types of the table's columns.
pub(crate) fn fitted(change: &Change, schema: &Schema) -> Result<Change> {
    let (table, mut rows) = (schema.table(), change.rows().clone());
    if schema.writes_ahead && rows.schema().contains(COUNT) {
        // Equal rows differ only in their count.
        let (keys, counts) = (frames::column(&rows, KEY)?.str()?, frames::column(&rows, COUNT)?.i64()?);
        let identity = |(key, count): (Option<&str>, Option<i64>)| Some(format!("{}-{}", key?, count?));
        let identities: Vec<_> = keys.iter().zip(counts.iter()).map(identity).collect();
        rows.with_column(Column::new(KEY.into(), identities))?;
    }
    let defs: hashbrown::HashMap<_, _> = table.columns.iter().map(|def| (def.name.as_str(), def)).collect();
    let fit_column = |column: &Column| match defs.get(column.name().as_str()) {
        Some(def) if !def.nullable && column.has_nulls() && table.key.contains(&def.name) => {
            key::blank_for_null(column)
        }
        Some(def) => convert_column(column, def.ty),
        None => Ok(column.clone()),
    };
    Ok(change.with_rows(frames::map_columns(&rows, rows.height(), fit_column)?))
}
