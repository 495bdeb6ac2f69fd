//! Finds rows by key.
//!
//! Keys go in filters and never in paths, where Dataverse refuses characters such as `/`, `#` and `+`.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use landfall_core::polars::prelude::DataFrame;
use landfall_core::{Batch, ColumnBuilder, Error, Result, Table, Value, Values, Workers};
use percent_encoding::utf8_percent_encode;

use super::lookup::Referents;
use super::remote::{CURRENCY, Coding, Field, Remote, text};
use crate::query::{Column, Query};
use crate::read::Reader;
use crate::service::ESCAPED;

/// What has been learnt of the service's rows since the last write.
#[derive(Default)]
pub(super) struct Known {
    /// By the values of the table's key, as the pipeline was given them.
    pub rows: HashMap<Vec<String>, Found>,
    pub referents: Referents,
}

pub(super) struct Found {
    /// What stands in the parentheses after the entity set.
    pub address: String,
    /// Each fetched column as the service spells it.
    pub cells: Vec<(Arc<str>, Option<String>)>,
}

pub(super) fn equals(column: &Column, text: Option<&str>) -> Result<String> {
    Ok(format!("{} eq {}", column.property, text.map_or(Ok("null".into()), |text| column.literal(text))?))
}

impl Query {
    /// What stands in the parentheses after the entity set, for these values of its key.
    pub(super) fn address(&self, values: &[Option<String>]) -> Result<String> {
        let part = |(name, value): (&String, &Option<String>)| {
            let value = value.as_ref().ok_or_else(|| Error::storage("an entity has no key"))?;
            let literal =
                utf8_percent_encode(&self.column(name)?.literal(value)?, ESCAPED).to_string().replace("%27", "'");
            Ok(if self.key.len() == 1 { literal } else { format!("{name}={literal}") })
        };
        Ok(self.key.iter().zip(values).map(part).collect::<Result<Vec<_>>>()?.join(","))
    }
}

impl Remote {
    fn reader(&self, query: Query) -> Reader {
        Reader { service: self.service.clone(), query: Arc::new(query), workers: Workers::default() }
    }

    /// The rows that meet any of some conditions, each of which has `tests` comparisons.
    pub(super) async fn find(&self, query: Query, conditions: BTreeSet<String>, tests: usize) -> Result<Vec<Batch>> {
        // Dataverse takes 500 comparisons and 32,768 characters. Others commonly stop at 100 nodes and 2,048.
        let (most_tests, longest) = if query.is_dataverse { (450, 30_000_usize) } else { (16, 1900) };
        let most_tests = if query.takes_or || tests == 1 { most_tests } else { tests };
        let room = longest.saturating_sub(query.url(&[], true).as_str().len());
        let mut filters: Vec<(String, usize, usize)> = Vec::new();
        for condition in conditions {
            let length = utf8_percent_encode(&condition, ESCAPED).map(str::len).sum::<usize>() + "%20or%20".len();
            match filters.last_mut().filter(|(_, count, used)| count + tests <= most_tests && used + length <= room) {
                Some((filter, count, used)) => {
                    filter.extend([" or ", &condition]);
                    (*count, *used) = (*count + tests, *used + length);
                }
                None => filters.push((condition, tests, length)),
            }
        }
        let reader = self.reader(query);
        let reads = stream::iter(filters).map(move |(filter, ..)| reader.matching(Some(filter)));
        reads.flatten_unordered(self.parallel).try_collect().await
    }

    /// A query for these columns and then the entity's key.
    fn select(&self, columns: &[String]) -> Result<Query> {
        let named = columns.iter().map(|name| Ok(self.field(name)?.column.clone()));
        let key =
            self.partitioned.as_ref().unwrap_or(&self.query).key.iter().map(|name| self.query.column(name).cloned());
        Ok(Query { columns: named.chain(key).collect::<Result<_>>()?, selects: true, ..self.query.clone() })
    }

    /// The batches of [`Remote::select`] as a frame, which has each row once. They are added to what is known.
    async fn frame(
        self: &Arc<Self>,
        key: &[String],
        columns: &[String],
        batches: Vec<Batch>,
        known: &mut Known,
    ) -> Result<DataFrame> {
        for (at, name) in columns.iter().enumerate() {
            if let Coding::Lookup(lookup) = &self.field(name)?.coding
                && lookup.by_key
            {
                let ids = batches.iter().flat_map(|batch| batch.values(at)).filter_map(text).collect();
                self.learn_names(lookup, ids, &mut known.referents).await?;
            }
        }
        let (remote, key, columns, mut taken) = (self.clone(), key.to_vec(), columns.to_vec(), std::mem::take(known));
        let decode = move || Ok((remote.decode(&key, &columns, &batches, &mut taken)?, taken));
        let (frame, taken) = Workers::default().run(decode).await?;
        *known = taken;
        Ok(frame)
    }

    fn decode(&self, key: &[String], columns: &[String], batches: &[Batch], known: &mut Known) -> Result<DataFrame> {
        let fields = columns.iter().map(|name| self.field(name)).collect::<Result<Vec<_>>>()?;
        let names: Vec<Arc<str>> = columns.iter().map(|name| name.as_str().into()).collect();
        let mut builders: Vec<_> = fields.iter().map(|field| ColumnBuilder::new(field.def.ty, 0)).collect();
        let (mut seen, mut found) = (HashSet::new(), Vec::new());
        for batch in batches {
            let mut cells: Vec<_> = (0..batch.fields().len()).map(|at| batch.values(at)).collect();
            for _ in batch.lines() {
                let values: Vec<_> = cells.iter_mut().map(|cells| cells.next().unwrap_or(Value::Null)).collect();
                let mut texts: Vec<_> = values.iter().copied().map(text).collect();
                let key = texts.split_off(fields.len());
                let partitioned = self.partitioned.as_ref().filter(|_| key.iter().all(Option::is_some));
                let address = partitioned.unwrap_or(&self.query).address(&key)?;
                if !seen.insert(address.clone()) {
                    continue;
                }
                for (((field, builder), value), text) in fields.iter().zip(&mut builders).zip(values).zip(&texts) {
                    let shown = text.as_ref().and_then(|text| shown(field, text, known));
                    // A stored value that does not fit shows as empty, and is still compared before a write.
                    _ = builder.push(shown.as_deref().map_or(value, Value::Text));
                }
                found.push(Found { address, cells: names.iter().cloned().zip(texts).collect() });
            }
        }
        let columns = builders.into_iter().zip(columns).map(|(builder, name)| builder.finish(name));
        let frame = DataFrame::new(found.len(), columns.collect())?;
        if !key.is_empty() {
            known.rows.extend(keys_of(&frame, key)?.into_iter().zip(found));
        }
        Ok(frame)
    }

    pub(super) async fn fetch(
        self: &Arc<Self>,
        table: &Table,
        columns: &[String],
        keys: &DataFrame,
        known: &mut Known,
    ) -> Result<DataFrame> {
        self.resolve(keys, &mut known.referents).await?;
        let fields = keys.columns().iter().map(|column| self.field(column.name())).collect::<Result<Vec<_>>>()?;
        let values = Values::of_frame(keys)?;
        // A key that the service cannot hold has no row.
        let condition = |row| {
            let test = |(field, values): (&&Field, &Values)| {
                let id = |lookup: &_, given: &str| Ok(known.referents.one(lookup, given, None)?.id);
                let text = self.encode(field, values.get(row), None, id).ok()?;
                equals(&field.column, text.as_deref()).ok()
            };
            Some(fields.iter().zip(&values).map(test).collect::<Option<Vec<_>>>()?.join(" and "))
        };
        let conditions = (0..keys.height()).filter_map(condition).collect();
        // A write of money must know the row's currency.
        let is_money = |name: &String| self.field(name).is_ok_and(|field| matches!(field.coding, Coding::Money(_)));
        let mut fetched = columns.to_vec();
        fetched.extend(
            (columns.iter().any(is_money) && columns.iter().all(|name| name != CURRENCY)).then(|| CURRENCY.into()),
        );
        let batches = self.find(self.select(&fetched)?, conditions, fields.len()).await?;
        Ok(self.frame(&table.key, &fetched, batches, known).await?.select(columns)?)
    }

    pub(super) fn scan(self: Arc<Self>, columns: Vec<String>) -> Result<BoxStream<'static, Result<DataFrame>>> {
        let batches = self.reader(self.select(&columns)?).matching(None);
        let frame = move |batch| {
            let (remote, columns) = (self.clone(), columns.clone());
            async move { remote.frame(&[], &columns, vec![batch], &mut Known::default()).await }
        };
        Ok(batches.and_then(frame).boxed())
    }
}

/// What the pipeline sees in place of a coded value.
pub(super) fn shown(field: &Field, text: &str, known: &Known) -> Option<String> {
    match &field.coding {
        Coding::Choice(options) => Some(options.label(text).into()),
        Coding::Choices(options) => {
            Some(text.split(',').map(|value| options.label(value)).collect::<Vec<_>>().join("; "))
        }
        Coding::Lookup(lookup) if lookup.by_key => known.referents.name(lookup, text),
        _ => None,
    }
}

/// The spelling of each row's key.
pub(super) fn keys_of(rows: &DataFrame, key: &[String]) -> Result<Vec<Vec<String>>> {
    let parts = Values::of_frame(&rows.select(key)?)?;
    Ok((0..rows.height()).map(|row| parts.iter().map(|part| part.get(row).to_string()).collect()).collect())
}
