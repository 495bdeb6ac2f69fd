//! What a run has learnt at the cost of its transaction, and knows when it starts again.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use polars::prelude::DataFrame;

use crate::names::{DELETED, KEY, is_reserved};
use crate::store::rejects::row_json;
use crate::{Error, RefusedRow, Result, Values, frames};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Hints {
    /// The rows that the sink will not take, by key and then by content.
    rows: HashMap<String, HashMap<String, RefusedRow>>,
    /// The columns that it will not add or widen, by folded name, and why.
    pub pinned: BTreeMap<String, String>,
    /// Whether it stamps the `latest_by` column with values of its own.
    pub stamps_versions: bool,
}

/// Gives the content of a staged row. A line will not do, as a query gives other lines when it is read again.
fn contents(rows: &DataFrame) -> Result<impl Fn(usize) -> String + use<>> {
    let names: Vec<_> = frames::names_of(rows).into_iter().filter(|name| !is_reserved(name)).collect();
    let (values, deleted) = (Values::of_frame(&frames::select(rows, &names)?)?, frames::flags(rows, DELETED)?);
    Ok(move |row| match deleted.get_bit(row) {
        true => String::new(),
        false => row_json(names.iter().map(String::as_str).zip(values.iter().map(|values| values.get(row)))),
    })
}

impl Hints {
    /// The error that ends an attempt. It is only seen if the next one would know no more.
    pub(crate) fn restart(reason: &str) -> Error {
        Error::storage(format!("the sink did not keep the load: {reason}"))
    }

    pub(crate) fn add_rows(&mut self, rows: &DataFrame, refused: BTreeMap<u32, RefusedRow>) -> Result<()> {
        let (keys, content) = (frames::column(rows, KEY)?.str()?, contents(rows)?);
        for (row, cause) in refused {
            let key = keys.get(row as usize).unwrap_or_default();
            self.rows.entry_ref(key).or_default().insert(content(row as usize), cause);
        }
        Ok(())
    }

    /// Those of some staged rows that an earlier attempt found refused.
    pub(crate) fn among(&self, rows: &DataFrame) -> Result<BTreeMap<u32, RefusedRow>> {
        if self.rows.is_empty() {
            return Ok(BTreeMap::new());
        }
        let (keys, content) = (frames::column(rows, KEY)?.str()?, contents(rows)?);
        let known =
            |(row, key): (u32, Option<&str>)| Some((row, self.rows.get(key?)?.get(&content(row as usize))?.clone()));
        Ok((0..).zip(keys.iter()).filter_map(known).collect())
    }
}
