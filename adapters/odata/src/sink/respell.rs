//! Spells a frame's values as a fetch would show them, so that another spelling of a stored value is no change.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_core::polars::prelude::DataFrame;
use landfall_core::{ColumnBuilder, Result, SECOND, Table, Type, Value, Values};

use super::fetch::{Known, keys_of, shown};
use super::remote::{Coding, EXPORTED, Remote};

const QUARTER_HOUR: i64 = 900 * SECOND;

/// Whether a time in an export, which is in its maker's zone, can be this time in UTC.
fn is_same_moment(local: i64, utc: i64) -> bool {
    let offset = (local - utc + SECOND / 2).div_euclid(SECOND) * SECOND;
    offset % QUARTER_HOUR == 0 && offset.abs() <= 14 * 4 * QUARTER_HOUR
}

impl Remote {
    pub(super) async fn respell(
        self: &Arc<Self>,
        table: &Table,
        mut rows: DataFrame,
        known: &mut Known,
    ) -> Result<DataFrame> {
        self.resolve(&rows, &mut known.referents).await?;
        for field in self.fields.iter().filter(|field| !table.key.contains(&field.def.name)) {
            let is_coded = matches!(field.coding, Coding::Choice(_) | Coding::Choices(_) | Coding::Lookup(_));
            let Some(column) = rows.column(&field.def.name).ok().filter(|_| is_coded) else { continue };
            let encode = |given: &str| {
                let id = |lookup: &_, given: &str| Ok(known.referents.one(lookup, given, None)?.id);
                self.encode(field, Value::Text(given), None, id).ok().flatten()
            };
            let respelt = |given: &str| {
                let encoded = encode(given)?;
                let shown = shown(field, &encoded, known).unwrap_or_else(|| encoded.clone());
                // Two options can have one label.
                (encode(&shown)? == encoded).then_some(shown)
            };
            let (mut builder, mut spellings) = (ColumnBuilder::new(field.def.ty, rows.height()), HashMap::new());
            for given in column.str()?.iter() {
                let respelt =
                    given.and_then(|given| spellings.entry(given).or_insert_with(|| respelt(given)).as_deref());
                _ = builder.push(respelt.or(given).into());
            }
            rows.with_column(builder.finish(&field.def.name))?;
        }
        self.in_utc(table, rows, known).await
    }

    /// Gives the rows that have not changed since their export the `modifiedon` that is stored.
    async fn in_utc(self: &Arc<Self>, table: &Table, mut rows: DataFrame, known: &mut Known) -> Result<DataFrame> {
        let (Ok(exported), Ok(keys)) = (rows.column(EXPORTED), rows.select(&table.key)) else { return Ok(rows) };
        let stored = self.fetch(table, &[table.key.clone(), vec![EXPORTED.into()]].concat(), &keys, known).await?;
        let times = Values::new(stored.column(EXPORTED)?)?;
        let stored: HashMap<_, _> = keys_of(&stored, &table.key)?.into_iter().zip(times.iter()).collect();
        let mut builder = ColumnBuilder::new(Type::Timestamp, rows.height());
        for (key, exported) in keys_of(&keys, &table.key)?.iter().zip(Values::new(exported)?.iter()) {
            _ = builder.push(match (exported, stored.get(key)) {
                (Value::Timestamp(local), Some(&Value::Timestamp(utc))) if is_same_moment(local, utc) => {
                    Value::Timestamp(utc)
                }
                _ => exported,
            });
        }
        rows.with_column(builder.finish(EXPORTED))?;
        Ok(rows)
    }
}
