//! Finds the rows that lookups name.

use std::collections::{BTreeSet, HashMap};

use landfall_core::names::{fold, quoted, trim};
use landfall_core::polars::prelude::DataFrame;
use landfall_core::{ErrorKind, Result, Type, Value};

use super::fetch::equals;
use super::remote::{Coding, Lookup, LookupTarget, Remote, text};
use crate::query::Column;

/// A row that a lookup can lead to.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Referent {
    pub id: String,
    /// The index of its table among the lookup's targets.
    pub target: usize,
    /// Its value in the column that names it.
    pub name: Option<String>,
}

/// The rows that have been found, by the lookup's column.
#[derive(Default)]
pub(super) struct Referents {
    /// All the rows that each folded value names.
    named: HashMap<(String, String), Vec<Referent>>,
    by_id: HashMap<(String, String), Referent>,
}

/// A value as the service would spell it in a column, if it is of that column's type.
fn as_in(column: &Column, given: &str) -> Option<String> {
    let typed = text(Value::Text(trim(given)).convert(column.ty()?)?)?;
    Some(if column.ty() == Some(Type::Guid) { typed.to_ascii_lowercase() } else { typed })
}

impl Lookup {
    /// The column of a target that a value is looked for in, and the value as it would be there.
    fn probe<'a>(&self, target: &'a LookupTarget, given: &str) -> Option<(&'a Column, String)> {
        let id = Some(&target.query.columns[0]).filter(|_| !self.by_key);
        id.into_iter().chain(target.name_column()).find_map(|column| Some((column, as_in(column, given)?)))
    }

    /// The row of an id, where no request is needed to tell its table.
    fn only(&self, given: &str) -> Option<Referent> {
        let [target] = &self.targets[..] else { return None };
        let id = as_in(&target.query.columns[0], given).filter(|_| !self.by_key)?;
        Some(Referent { id, target: 0, name: None })
    }

    /// The forms in which a value is matched, one for each target that could have it.
    pub(super) fn spellings<'a>(&'a self, given: &'a str) -> impl Iterator<Item = String> + 'a {
        self.targets.iter().filter_map(|target| Some(fold(&self.probe(target, given)?.1)))
    }
}

impl Referents {
    /// The stored rows that a value can mean. Those that are spelt just so come before others in another letter case.
    pub(super) fn matching(&self, lookup: &Lookup, given: &str) -> Vec<Referent> {
        if let Some(only) = lookup.only(given) {
            return vec![only];
        }
        let spellings: BTreeSet<_> = lookup.spellings(given).collect();
        let named = spellings.into_iter().filter_map(|spelling| self.named.get(&(lookup.column.clone(), spelling)));
        let rows: Vec<_> = named.flatten().cloned().collect();
        let exact: Vec<_> = rows.iter().filter(|row| row.name.as_deref() == Some(trim(given))).cloned().collect();
        if exact.is_empty() { rows } else { exact }
    }

    /// The one row that a value names. Of several, it is the one that the lookup has `now`, if any.
    pub(super) fn one(&self, lookup: &Lookup, given: &str, now: Option<&str>) -> Result<Referent, String> {
        let mut rows = self.matching(lookup, given);
        if let Some(at) = rows.iter().position(|row| Some(&*row.id) == now).or((rows.len() == 1).then_some(0)) {
            return Ok(rows.swap_remove(at));
        }
        let place = |target: &LookupTarget| {
            Some(format!(
                "{} whose {}",
                target.query.name,
                lookup.probe(target, given).or(Some((target.name_column()?, String::new())))?.0.name
            ))
        };
        let places: Vec<_> = lookup.targets.iter().filter_map(place).take(4).collect();
        let (places, given) = (places.join(" or "), quoted(given));
        Err(format!("finds {} {places} is {given}", if rows.is_empty() { "no" } else { "more than one" }))
    }

    /// What names the row with an id.
    pub(super) fn name(&self, lookup: &Lookup, id: &str) -> Option<String> {
        self.by_id.get(&(lookup.column.clone(), id.into()))?.name.clone()
    }
}

impl Remote {
    /// The rows of a lookup's target that have one of some values in a column.
    async fn referents(
        &self,
        lookup: &Lookup,
        at: usize,
        by: &Column,
        values: &BTreeSet<String>,
    ) -> Result<Vec<Referent>> {
        let conditions = values.iter().map(|value| equals(by, Some(value))).collect::<Result<_>>()?;
        let target = &lookup.targets[at];
        let batches = match self.find(target.query.clone(), conditions, 1).await {
            // A lookup such as `regardingobjectid` has many targets, and a user can bind only to those that it may read.
            Err(error) if error.kind() == ErrorKind::Config && lookup.targets.len() > 1 && !lookup.by_key => Vec::new(),
            batches => batches?,
        };
        let mut rows = Vec::new();
        for batch in &batches {
            let names = batch.values(target.query.columns.len() - 1).map(text);
            let row = |(id, name)| Some(Referent { id: text(id)?, target: at, name });
            rows.extend(batch.values(0).zip(names).filter_map(row));
        }
        Ok(rows)
    }

    /// Learns what names the rows with these ids.
    pub(super) async fn learn_names(
        &self,
        lookup: &Lookup,
        mut ids: BTreeSet<String>,
        known: &mut Referents,
    ) -> Result<()> {
        for (at, target) in lookup.targets.iter().enumerate() {
            ids.retain(|id| !known.by_id.contains_key(&(lookup.column.clone(), id.clone())));
            for row in self.referents(lookup, at, &target.query.columns[0], &ids).await? {
                known.by_id.insert((lookup.column.clone(), row.id.clone()), row);
            }
        }
        Ok(())
    }

    /// Finds the rows that the lookups in a frame name.
    pub(super) async fn resolve(&self, rows: &DataFrame, known: &mut Referents) -> Result<()> {
        for field in &self.fields {
            let (Coding::Lookup(lookup), Ok(column)) = (&field.coding, rows.column(&field.def.name)) else { continue };
            let mut given: BTreeSet<_> = column.str()?.iter().flatten().collect();
            given.retain(|given| !trim(given).is_empty() && known.matching(lookup, given).is_empty());
            for (at, target) in lookup.targets.iter().enumerate() {
                for (index, by) in target.query.columns.iter().enumerate() {
                    let probes = given.iter().filter_map(|given| lookup.probe(target, given));
                    let values =
                        probes.filter(|(column, _)| std::ptr::eq(*column, by)).map(|(_, value)| value).collect();
                    for row in self.referents(lookup, at, by, &values).await? {
                        known.add(lookup, if index == 0 { Some(row.id.clone()) } else { row.name.clone() }, row);
                    }
                }
            }
        }
        Ok(())
    }
}

impl Referents {
    /// Adds a row that was found by a value. That also shows which row its id is, but not that no other has its name.
    fn add(&mut self, lookup: &Lookup, found_by: Option<String>, row: Referent) {
        let by_id = Some(row.id.clone()).filter(|_| !lookup.by_key);
        for value in found_by.into_iter().chain(by_id) {
            let rows = self.named.entry((lookup.column.clone(), fold(&value))).or_default();
            rows.extend((!rows.contains(&row)).then(|| row.clone()));
        }
        self.by_id.insert((lookup.column.clone(), row.id.clone()), row);
    }
}
