//! Replaces a column's values by those that another table has for them.

use futures::TryStreamExt;
use hashbrown::HashMap;
use polars::prelude::Column;

use crate::config::Config;
use crate::frames::{self, NO_ROW};
use crate::merge::Rows;
use crate::names::{self, VALID_TO, fold, quoted};
use crate::store::{Store, key};
use crate::{ColumnDef, Error, Lookup, Part, Result, Table, Type, Value, Values};

/// Stands for a value that several rows have, which differ.
const AMBIGUOUS: u32 = NO_ROW - 1;

/// The tables of a pipeline's lookups, by the folded name of the staged column.
#[derive(Debug, Default)]
pub(crate) struct Lookups(HashMap<String, Index>);

#[derive(Debug)]
pub(super) struct Index {
    lookup: Lookup,
    by: ColumnDef,
    /// By the plain spelling of their `by`.
    rows: HashMap<String, u32>,
    taken: Column,
}

impl Lookups {
    /// They are read in the run's own transaction, so they have what was loaded together with it.
    pub(super) async fn read(config: &Config, store: &mut Store) -> Result<Self> {
        let (mut lookups, Some(own)) = (Self::default(), config.sink.table_name()) else { return Ok(Self::default()) };
        for (name, lookup) in config.stager.lookups() {
            store.transaction.switch_to(&lookup.table).await?;
            let index = Index::read(store, lookup).await;
            store.transaction.switch_to(&own.table).await?;
            // The sink has forgotten what it knew of its own table.
            store.transaction.describe(Part::Rows).await?;
            lookups.0.insert(fold(&name), index.map_err(|error| error.at(format!("the `lookup` of column {name:?}")))?);
        }
        Ok(lookups)
    }

    pub(super) fn of(&self, column: &str) -> Option<&Index> {
        (!self.0.is_empty()).then(|| self.0.get(&fold(column))).flatten()
    }
}

impl Index {
    async fn read(store: &mut Store, lookup: Lookup) -> Result<Self> {
        let columns = store.transaction.describe(Part::Rows).await?;
        let columns = columns.ok_or_else(|| Error::config(format!("there is no table {:?}", lookup.table)))?;
        let find = |name: &str| {
            columns.iter().find(|def| names::same(&def.name, name) && def.unsupported.is_none()).cloned().ok_or_else(
                || {
                    let nearest = names::suggestion(name, columns.iter().map(|def| def.name.as_str()));
                    Error::config(format!("the table {:?} has no column {name:?}{nearest}", lookup.table))
                },
            )
        };
        let (by, take) = (find(&lookup.by)?, find(&lookup.take)?);
        let mut wanted = vec![by.clone(), take.clone()];
        wanted.dedup();
        // Of a history, only the current versions count.
        let current = find(VALID_TO).is_ok().then_some(VALID_TO);
        let table = Table { part: Part::Rows, columns: wanted, key: Vec::new() };
        let pieces: Vec<_> = store.transaction.scan(&table, &table.names(), current).await?.try_collect().await?;
        let index = move || {
            let all = frames::stack(&pieces, &table.layout())?;
            let (keys, taken) = (Values::new(&key::tidied(&all[&*by.name])?)?, Rows::of(&all, [&take.name])?);
            let mut index = Self { lookup, by, rows: HashMap::new(), taken: all[&*take.name].clone() };
            for (row, key) in keys.iter().enumerate().filter(|(_, key)| *key != Value::Null) {
                let first = index.rows.entry(spelt(key, &index.by)).or_insert(row as u32);
                if *first != AMBIGUOUS && !taken.equals(*first as usize, &taken, row) {
                    *first = AMBIGUOUS;
                }
            }
            Ok(index)
        };
        store.workers().run(index).await
    }

    /// What the table has for each value, and the rows for which it has nothing, with the reason.
    pub(super) fn taken(&self, column: &Column) -> Result<(Column, Vec<(usize, String)>)> {
        let (values, mut missing) = (Values::new(&key::tidied(column)?)?, Vec::new());
        let Lookup { table, by, .. } = &self.lookup;
        let find = |(row, value): (usize, Value<'_>)| {
            let typed = if self.by.ty == Type::Text { Some(value) } else { value.convert(self.by.ty) };
            let rows = match typed.and_then(|value| self.rows.get(&spelt(value, &self.by))) {
                _ if value == Value::Null => return NO_ROW,
                None => "no row",
                Some(&AMBIGUOUS) => "several rows",
                Some(found) => return *found,
            };
            let (name, value) = (column.name(), quoted(&value.to_string()));
            missing.push((
                row,
                format!("column {name:?} has {value}, and the table {table:?} has {rows} with that {by:?}"),
            ));
            NO_ROW
        };
        let rows: Vec<_> = values.iter().enumerate().map(find).collect();
        Ok((frames::renamed(&frames::take_column(&self.taken, &rows)?, column.name()), missing))
    }
}

fn spelt(value: Value<'_>, column: &ColumnDef) -> String {
    if column.ignores_case { fold(&value.to_string()) } else { value.to_string() }
}
