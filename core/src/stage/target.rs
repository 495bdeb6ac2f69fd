//! What a stager is told about the merge, the table and the pipeline's other extracts.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::Plan;
use super::conventions::Conventions;
use super::fixed::FixedColumns;
use super::headers::Spellings;
use super::infer::{Shown, decide};
use crate::Type;
use crate::names::{self, fold};
use crate::value::Inferred;

/// What a [`Stager`](super::Stager) is told about the merge and the table.
#[derive(Debug, Clone, Default)]
pub struct Target {
    pub(crate) key: Vec<String>,
    /// Its columns are read as those of the key are.
    pub(crate) scope: Vec<String>,
    pub(crate) latest_by: Option<String>,
    pub(crate) deleted_when: Option<String>,
    pub(crate) from_files: bool,
    /// Whether the extract is only a scan of keys, which need not have the required columns.
    pub(crate) keys_only: bool,
    /// The table's columns, by folded name.
    pub(crate) columns: HashMap<String, Known>,
    /// The types that a transform has been given so far. The table holds what it made of them.
    pub(crate) before_transform: HashMap<String, Known>,
    /// What the pipeline's extracts have shown of each column, by folded name.
    pub(crate) conventions: BTreeMap<String, Conventions>,
    pub(crate) spellings: Spellings,
    pub(crate) fixed: Arc<FixedColumns>,
    pub(crate) this_year: i32,
    /// Whether the plan is only asked what the extract shows, so that an open question is no error.
    pub(crate) is_probe: bool,
}

/// The type that a column already has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Known {
    pub inferred: Inferred,
    pub binding: bool,
}

impl Target {
    /// The columns of the pipeline's key.
    pub fn key(&self) -> &[String] {
        &self.key
    }

    /// The pipeline's `latest_by` column.
    pub fn latest_by(&self) -> Option<&str> {
        self.latest_by.as_deref()
    }

    /// The type that the table has for a column.
    pub fn type_of(&self, column: &str) -> Option<Type> {
        self.columns.get(&fold(column)).map(|known| known.inferred.ty)
    }

    pub(crate) fn is_key(&self, name: &str) -> bool {
        self.key.iter().chain(&self.scope).any(|part| names::same(part, name))
    }

    pub(crate) fn is_version(&self, name: &str) -> bool {
        self.latest_by.as_ref().is_some_and(|column| names::same(column, name))
    }

    pub(crate) fn is_marker(&self, name: &str) -> bool {
        self.deleted_when.as_ref().is_some_and(|column| names::same(column, name))
    }

    /// Whether the merge needs a column of this name.
    pub(crate) fn names(&self, name: &str) -> bool {
        self.is_key(name) || self.is_version(name) || self.is_marker(name)
    }

    pub(crate) fn probe(&self) -> Self {
        Self { is_probe: true, ..self.clone() }
    }

    /// Widens the known types to take these extracts, so that all are read as the same.
    pub(crate) fn widen<'a>(&mut self, plans: impl IntoIterator<Item = &'a Arc<Plan>>) {
        let mut undeclared: BTreeMap<(bool, String), Vec<&Shown>> = BTreeMap::new();
        for plan in plans {
            for column in &plan.columns {
                let is_version = self.is_version(&column.name);
                let known = self.known_mut(plan.transformed, fold(&column.name));
                let joined = known.inferred.join(column.found);
                match &column.shown {
                    Some(shown) => undeclared.entry((plan.transformed, fold(&column.name))).or_default().push(shown),
                    None if known.binding || (is_version && joined.ty == Type::Text) => {}
                    None => known.inferred = joined,
                }
            }
        }
        for ((transformed, name), shown) in undeclared {
            let known = self.known_mut(transformed, name);
            known.inferred = decide(known.inferred, &shown);
        }
    }

    fn known_mut(&mut self, transformed: bool, folded: String) -> &mut Known {
        if transformed { &mut self.before_transform } else { &mut self.columns }.entry(folded).or_default()
    }
}

/// Adds what some extracts show to a pipeline's conventions.
pub(crate) fn learn<'a>(
    conventions: &mut BTreeMap<String, Conventions>,
    plans: impl Iterator<Item = &'a Arc<Plan>> + Clone,
) {
    let columns = || plans.clone().flat_map(|plan| &plan.columns);
    columns().for_each(|column| conventions.entry(fold(&column.name)).or_default().add(&column.conventions));
    columns().for_each(|column| conventions.entry(fold(&column.name)).or_default().fill(&column.used));
}
