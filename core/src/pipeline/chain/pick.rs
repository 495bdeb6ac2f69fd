//! Which stored rows, and which of their cells, the next pipeline is given.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use hashbrown::HashMap;
use polars::prelude::DataFrame;

use crate::commit::expired;
use crate::names::{FILE, KEY, LOAD_ID, LOADED_AT, fold, is_reserved, same};
use crate::store::key;
use crate::store::records::FileRow;
use crate::store::schema::Schema;
use crate::{ColumnBuilder, ColumnDef, Error, Request, Result, Value, Values, frames};

/// The loads after the first and up to the second.
#[derive(Debug, Clone, Copy)]
pub(super) struct Loads(pub i64, pub i64);

impl Loads {
    pub(super) fn wrote(self, rows: &DataFrame) -> Result<Vec<bool>> {
        let ids = frames::column(rows, LOAD_ID)?.i64()?;
        Ok(ids.iter().map(|id| id.is_some_and(|id| id > self.0 && id <= self.1)).collect())
    }
}

pub(super) fn data_of(rows: &DataFrame) -> Result<DataFrame> {
    frames::select(rows, frames::names_of(rows).into_iter().filter(|name| !is_reserved(name)))
}

/// The headers that each part of the next pipeline's key may have.
pub(super) fn key_parts(request: &Request) -> &[Vec<String>] {
    &request.needed[..request.needed.len().saturating_sub(usize::from(request.versioned))]
}

/// The key columns of tombstones, which hold each key as one text.
pub(super) fn key_columns(tombstones: &DataFrame, schema: &Schema) -> Result<DataFrame> {
    let columns = schema.table().select(schema.key_names())?;
    let keys = frames::column(tombstones, KEY)?.str()?.iter().flatten();
    let keys: Vec<_> = keys.map(|key| key::decode(key, columns.len())).collect();
    let column = |(at, def): (usize, &ColumnDef)| {
        let parts = keys.iter().map(|key| key.get(at).map(String::as_str).filter(|part| !part.is_empty()).into());
        ColumnBuilder::collect(&def.name, def.ty, parts)
    };
    Ok(DataFrame::new(keys.len(), columns.iter().enumerate().map(column).collect())?)
}

struct File {
    first_load_id: i64,
    /// The indices of the data columns that it lacks, and that the next pipeline can do without.
    lacks: Vec<usize>,
}

pub(super) struct Picker {
    loads: Loads,
    files: HashMap<String, File>,
    /// Whether a row that only wins because another's file has gone is no change.
    ignores_tidying: bool,
    now: DateTime<Utc>,
}

impl Picker {
    pub(super) fn new(
        schema: &Schema,
        mut ledger: Vec<FileRow>,
        request: &Request,
        loads: Loads,
        ignores_tidying: bool,
        now: DateTime<Utc>,
    ) -> Result<Self> {
        let names: Vec<_> = schema.table().names().into_iter().filter(|name| !is_reserved(name)).collect();
        let column =
            |headers: &Vec<String>| names.iter().find(|name| headers.iter().any(|header| same(header, name))).cloned();
        let needed: Vec<_> = request.needed.iter().filter_map(column).collect();
        let optional: Vec<_> = names
            .iter()
            .enumerate()
            .filter(|(_, name)| !needed.contains(name))
            .map(|(at, name)| (at, fold(name)))
            .collect();
        let file = |FileRow { path, columns, first_load_id, .. }| {
            let has: std::collections::HashSet<String> = serde_json::from_str(&columns)
                .map_err(|cause| Error::storage("the ledger is damaged").caused_by(cause))?;
            Ok((
                path,
                File {
                    first_load_id,
                    lacks: optional.iter().filter(|(_, name)| !has.contains(name)).map(|(at, _)| *at).collect(),
                },
            ))
        };
        ledger.sort_by_key(|file| (!file.gone, file.load_id));
        let files = ledger.into_iter().map(file).collect::<Result<_>>()?;
        Ok(Self { loads, files, ignores_tidying, now })
    }

    /// The wanted rows, in frames by their columns. A cell that is empty only because its file lacked the column is
    /// left out, or it would clear a value. There is one frame even for no rows.
    pub(super) fn pick(&self, rows: &DataFrame) -> Result<Vec<DataFrame>> {
        let (data, paths) = (data_of(rows)?, frames::column(rows, FILE)?.str()?);
        if rows.height() == 0 {
            return Ok(vec![data]);
        }
        let is_displaced = self.ignores_tidying && rows.schema().contains(LOADED_AT);
        let expired = if is_displaced { expired(rows, self.now)? } else { Vec::new() };
        let (values, mut groups) = (Values::of_frame(&data)?, BTreeMap::<Vec<usize>, Vec<u32>>::new());
        for (row, (written, path)) in self.loads.wrote(rows)?.into_iter().zip(paths.iter()).enumerate() {
            let file = path.and_then(|path| self.files.get(path));
            let has_lost_before = self.ignores_tidying && file.is_some_and(|file| file.first_load_id <= self.loads.0);
            if written && !has_lost_before && expired.get(row) != Some(&true) {
                let unknown = file
                    .iter()
                    .flat_map(|file| &file.lacks)
                    .copied()
                    .filter(|at| values.get(*at).is_some_and(|values| values.get(row) == Value::Null));
                groups.entry(unknown.collect()).or_default().push(row as u32);
            }
        }
        let frame = |(unknown, picked): (Vec<usize>, Vec<u32>)| {
            let known = frames::names_of(&data).into_iter().enumerate().filter(|(at, _)| !unknown.contains(at));
            frames::take(&frames::select(&data, known.map(|(_, name)| name))?, &picked)
        };
        groups.into_iter().map(frame).collect()
    }
}
