//! Changed rows, before and after.

use std::fmt;

use polars::prelude::DataFrame;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use xxhash_rust::xxh3::xxh3_128;

use crate::frames::{self, NO_ROW};
use crate::merge::{Rows, find_in};
use crate::names::{KEY, VALID_FROM, VALID_TO, is_reserved, printable};
use crate::store::schema::Schema;
use crate::{Change, Part, Preview, Result, Value, Values};

/// What became of a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    /// It is new.
    Insert,
    /// It has other values. In a history, a version has come after it, or its end has moved.
    Update,
    /// It is gone. In a history, it has ended with no version after it.
    Delete,
}

impl Op {
    pub(super) fn of(self, rows: DataFrame) -> Change {
        match self {
            Op::Insert => Change::Insert(rows),
            Op::Update => Change::Update(rows),
            Op::Delete => Change::Delete(rows),
        }
    }
}

/// One changed row. Whole numbers, floats and booleans are such in its JSON values, and all else is text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RowChange {
    /// What became of it.
    pub op: Op,
    /// The columns of the pipeline's key.
    pub key: Map<String, Json>,
    /// The row as it was, unless it is new. In a history it has `_valid_from` and `_valid_to`.
    pub before: Option<Map<String, Json>>,
    /// The row as it is afterwards, unless it is gone.
    pub after: Option<Map<String, Json>>,
    /// The columns whose values differ, in the table's order. In a row that is new or gone, those that are filled.
    pub columns: Vec<String>,
}

fn text(value: &Json) -> String {
    match value {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    }
}

impl RowChange {
    /// Its key as text, such as `id=7`.
    pub fn key_text(&self) -> String {
        self.key.iter().map(|(name, value)| format!("{name}={}", text(value))).collect::<Vec<_>>().join(", ")
    }

    /// Each changed cell outside the key: its column, and its text before and after.
    pub fn cells(&self) -> impl Iterator<Item = [String; 3]> {
        let cell = |row: &Option<Map<_, _>>, name| row.as_ref().and_then(|row| row.get(name)).map(text);
        let names = self.columns.iter().filter(|name| !self.key.contains_key(*name));
        names.map(move |name| {
            [Some(name.clone()), cell(&self.before, name), cell(&self.after, name)].map(Option::unwrap_or_default)
        })
    }
}

impl fmt::Display for RowChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cell = |[name, before, after]: [String; 3]| match self.op {
            Op::Insert => format!("{name} {after:?}"),
            Op::Update => format!("{name} {before:?} → {after:?}"),
            Op::Delete => format!("{name} {before:?}"),
        };
        let (op, key) = (format!("{:?}", self.op).to_lowercase(), self.key_text());
        let line = format!("{op} {key}").trim_end().to_string()
            + ": "
            + &self.cells().map(cell).collect::<Vec<_>>().join(", ");
        f.write_str(&printable(line.trim_end_matches(": ")).replace('\n', "\\n"))
    }
}

fn json(value: Value<'_>) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Boolean(truth) => truth.into(),
        Value::Integer(number) => number.into(),
        Value::Float(number) if number.is_finite() => number.into(),
        other => other.to_string().into(),
    }
}

/// Pairs of a row before and a row after, either of which may be [`NO_ROW`].
fn pairs(schema: &Schema, before: &DataFrame, after: &DataFrame, shown: &[String]) -> Result<Vec<(u32, u32)>> {
    let address = schema.address(Part::Rows);
    let (old, new) = (Rows::of(before, &address)?, Rows::of(after, &address)?);
    let (successors, found) = (find_in(&old, &new), find_in(&new, &old));
    let (old, new) = (Rows::of(before, shown)?, Rows::of(after, shown)?);
    let is_changed = |&(was, is): &(u32, u32)| was == NO_ROW || !old.equals(was as usize, &new, is as usize);
    let mut pairs: Vec<_> = found.iter().copied().zip(0..).filter(is_changed).collect();
    if schema.shape.layout().keeps_history {
        pair_versions(&mut pairs, before, after)?;
    }
    pairs.extend((0..).zip(successors).filter(|(_, successor)| *successor == NO_ROW));
    Ok(pairs)
}

/// Shows a version that was only cut short together with the new one after it, or else as deleted.
fn pair_versions(pairs: &mut Vec<(u32, u32)>, before: &DataFrame, after: &DataFrame) -> Result<()> {
    let is_data = |name: &String| !is_reserved(name);
    let data: Vec<_> = frames::names_of(after).into_iter().filter(is_data).collect();
    let (old, new) = (Rows::of(before, &data)?, Rows::of(after, &data)?);
    let (old_ends, new_ends) = (Rows::of(before, [VALID_TO])?, Rows::of(after, [VALID_TO])?);
    let next = find_in(&Rows::of(after, [KEY, VALID_TO])?, &Rows::of(after, [KEY, VALID_FROM])?);
    let mut unpaired: hashbrown::HashSet<_> = pairs.iter().filter(|pair| pair.0 == NO_ROW).map(|pair| pair.1).collect();
    for (was, is) in pairs.iter_mut().filter(|pair| pair.0 != NO_ROW) {
        let (old_row, row) = (*was as usize, *is as usize);
        let is_cut =
            !new_ends.all_null(row) && (old_ends.all_null(old_row) || new_ends.order(row, &old_ends, old_row).is_lt());
        if is_cut && old.equals(old_row, &new, row) && (next[row] == NO_ROW || unpaired.remove(&next[row])) {
            *is = next[row];
        }
    }
    pairs.retain(|(was, is)| *was != NO_ROW || unpaired.contains(is));
    Ok(())
}

/// The changes between two states of some keys' rows, in order of key. Both have the same columns.
pub(crate) fn between(schema: &Schema, before: &DataFrame, after: &DataFrame) -> Result<Vec<RowChange>> {
    let is_shown = |name: &String| schema.is_loaded(name) || name == VALID_FROM || name == VALID_TO;
    let shown: Vec<_> = schema.table().names().into_iter().filter(is_shown).collect();
    let [before, after] = [before, after].map(|rows| frames::stack([rows], &schema.kept_layout(Part::Rows)));
    let (before, after) = (before?, after?);
    let mut pairs = pairs(schema, &before, &after, &shown)?;
    let order = match schema.shape.layout().is_keyed {
        true => [schema.key_names(), schema.address(Part::Rows)].concat(),
        false => vec![KEY.into()],
    };
    let orders = [Rows::of(&before, &order)?, Rows::of(&after, &order)?];
    let place = |&(was, is): &(u32, u32)| if is == NO_ROW { (&orders[0], was) } else { (&orders[1], is) };
    pairs.sort_by(|a, b| place(a).0.order(place(a).1 as usize, place(b).0, place(b).1 as usize));
    let values = |rows| Values::of_frame(&frames::select(rows, &shown)?);
    let (old, new, key) = (values(&before)?, values(&after)?, schema.key_names());
    let row = |values: &[Values], row: u32| {
        let cells = shown.iter().zip(values).map(|(name, values)| (name.clone(), json(values.get(row as usize))));
        (row != NO_ROW).then(|| cells.collect::<Map<_, _>>())
    };
    let change = |(was, is)| {
        let (before, after) = (row(&old, was), row(&new, is));
        let cell = |row: &Option<Map<_, _>>, name: &str| row.as_ref().map_or(Json::Null, |row| row[name].clone());
        let (op, keyed) = match (&before, &after) {
            (None, _) => (Op::Insert, &after),
            (_, None) => (Op::Delete, &before),
            _ => (Op::Update, &after),
        };
        let key =
            key.iter().filter(|name| shown.contains(name)).map(|name| (name.clone(), cell(keyed, name))).collect();
        let columns = shown.iter().filter(|name| cell(&before, name) != cell(&after, name)).cloned().collect();
        RowChange { op, key, before, after, columns }
    };
    Ok(pairs.into_iter().map(change).collect())
}

/// The changes of a load that is only tried.
#[derive(Debug, Clone, Default)]
pub(crate) struct Listed {
    /// The first [`Preview::MAX_ROWS`].
    pub changes: Vec<RowChange>,
    /// Of them all, in any order. It leaves out the bounds of versions, which can be the time of the load.
    pub digest: u128,
}

impl Listed {
    pub(crate) fn add(&mut self, changes: Vec<RowChange>) {
        for change in &changes {
            let data = [&change.before, &change.after].map(|row| {
                let cells = row.iter().flatten().filter(|(name, value)| !is_reserved(name) && !value.is_null());
                cells.collect::<Vec<_>>()
            });
            self.digest = self.digest.wrapping_add(xxh3_128(serde_json::json!(data).to_string().as_bytes()));
        }
        self.changes.extend(changes.into_iter().take(Preview::MAX_ROWS - self.changes.len()));
    }
}
