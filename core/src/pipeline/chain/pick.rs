//! Which stored rows, and which of their cells, the next pipeline is given.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use polars::prelude::DataFrame;

use crate::names::{FILE, LOAD_ID, fold, same};
use crate::store::records::FileRow;
use crate::store::schema::Schema;
use crate::{Error, Request, Result, Value, Values, frames};

/// The loads after the first and up to the second.
#[derive(Debug, Clone, Copy)]
pub(super) struct Loads(pub i64, pub i64);

impl Loads {
    pub(super) fn wrote(self, rows: &DataFrame) -> Result<Vec<bool>> {
        let ids = frames::column(rows, LOAD_ID)?.i64()?;
        Ok(ids.iter().map(|id| id.is_some_and(|id| id > self.0 && id <= self.1)).collect())
    }
}

/// The headers that each part of the next pipeline's key may have.
pub(super) fn key_parts(request: &Request) -> &[Vec<String>] {
    &request.needed[..request.needed.len().saturating_sub(usize::from(request.versioned))]
}

struct File {
    first_load_id: i64,
    is_gone: bool,
    /// The indices of the data columns that it lacks, and that the next pipeline can do without.
    lacks: Vec<usize>,
}

pub(super) struct Picker {
    loads: Loads,
    /// The data columns.
    names: Vec<String>,
    files: HashMap<String, File>,
    /// Whether a row that only wins because another's file has gone is no change.
    pub ignores_tidying: bool,
}

impl Picker {
    pub(super) fn new(
        schema: &Schema,
        mut ledger: Vec<FileRow>,
        request: &Request,
        loads: Loads,
        ignores_tidying: bool,
    ) -> Result<Self> {
        let names = schema.data_names();
        // Any other table has merged a row with the one before it, so an empty cell is what the next must have too.
        let keeps_rows_apart = schema.is_mirror() || !schema.shape.layout().is_keyed;
        let column =
            |headers: &Vec<String>| names.iter().find(|name| headers.iter().any(|header| same(header, name))).cloned();
        let needed: Vec<_> = request.needed.iter().filter_map(column).collect();
        let optional: Vec<_> = names
            .iter()
            .enumerate()
            .filter(|(_, name)| keeps_rows_apart && !needed.contains(name))
            .map(|(at, name)| (at, fold(name)))
            .collect();
        let file = |FileRow { path, columns, first_load_id, gone, .. }| {
            let has: std::collections::HashSet<String> = serde_json::from_str(&columns)
                .map_err(|cause| Error::storage("the ledger is damaged").caused_by(cause))?;
            Ok((
                path,
                File {
                    first_load_id,
                    is_gone: gone,
                    lacks: optional.iter().filter(|(_, name)| !has.contains(name)).map(|(at, _)| *at).collect(),
                },
            ))
        };
        ledger.sort_by_key(|file| (!file.gone, file.load_id));
        let files = ledger.into_iter().map(file).collect::<Result<_>>()?;
        Ok(Self { loads, names, files, ignores_tidying })
    }

    /// Those of some earlier rows whose files have gone.
    pub(super) fn orphans(&self, rows: &DataFrame) -> Result<DataFrame> {
        let paths = frames::column(rows, FILE)?.str()?;
        frames::filter_by(rows, |row| {
            paths.get(row).and_then(|path| self.files.get(path)).is_none_or(|file| file.is_gone)
        })
    }

    /// The wanted rows, in frames by their columns. A cell that is empty only because its file lacked the column is
    /// left out, or it would clear a value. There is one frame even for no rows.
    pub(super) fn pick(&self, rows: &DataFrame) -> Result<Vec<DataFrame>> {
        let (data, paths) = (frames::select_present(rows, &self.names)?, frames::column(rows, FILE)?.str()?);
        if rows.height() == 0 {
            return Ok(vec![data]);
        }
        let (values, mut groups) = (Values::of_frame(&data)?, BTreeMap::<Vec<usize>, Vec<u32>>::new());
        for (row, (written, path)) in self.loads.wrote(rows)?.into_iter().zip(paths.iter()).enumerate() {
            let file = path.and_then(|path| self.files.get(path));
            let has_lost_before = self.ignores_tidying && file.is_some_and(|file| file.first_load_id <= self.loads.0);
            if written && !has_lost_before {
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
