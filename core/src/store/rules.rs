//! What a merge is told of the table.

use hashbrown::HashSet;

use super::schema::Schema;
use crate::Result;
use crate::merge::{Flag, Scoping};
use crate::names::{AS_OF, DELETED_AT, FILE, KEY, LINE, LOAD_ID, SHEET, VERSION, fold, is_reserved};
use crate::{Fetch, Merger, OnDelete, Rules};
use polars::prelude::DataFrame;

impl Schema {
    /// The rules for rows with these data columns. `basis` has those that come from the extracts.
    pub(crate) fn rules(&self, merger: &dyn Merger, mut content: Vec<String>, basis: &Rules) -> Rules {
        let table = self.table();
        let data: Vec<_> =
            self.columns.iter().filter(|column| column.loaded).map(|column| column.def.clone()).collect();
        let kept: HashSet<_> = merger.columns(&data).into_iter().map(|def| def.name).chain(content.clone()).collect();
        let mut missing = table.names();
        missing.retain(|name| !is_reserved(name) && !kept.contains(name) && !table.key.contains(name));
        let flag = self.flag();
        missing.retain(|name| flag.as_ref().is_none_or(|flag| flag.column != *name));
        // Keys that match are equal, however the table spells them.
        content.retain(|name| !table.key.contains(name));
        content.retain(|name| !self.is_stamped(name));
        let ignored = content.extract_if(.., |name| self.shape.ignores(name)).collect();
        Rules {
            key: vec![KEY.into()],
            address: table.key,
            version: Some(VERSION.into()),
            content,
            missing,
            timed: self.shape.is_timed(),
            versions_apart: self.keeps_versions_apart(),
            ignored,
            ignores_version: !self.shape.is_timed() && self.shape.has_unshown_versions(),
            policy: self.shape.policy.clone(),
            flag,
            scope: self.scoping(),
            // A key that has left one scope may be in another's extract of the same time.
            live: basis.live || self.shape.is_scoped(),
            ..basis.clone()
        }
    }

    /// The columns of the stored rows that a merge is given.
    pub(crate) fn fetched(&self, fetch: Fetch, rules: &Rules) -> Vec<String> {
        let unneeded: HashSet<_> = rules.missing.iter().map(String::as_str).chain([LOAD_ID, SHEET, LINE]).collect();
        let identifies = |name: &String| {
            self.folded_key()
                .iter()
                .chain(self.folded_latest_by())
                .chain(self.folded_scope())
                .any(|folded| *folded == fold(name))
        };
        let mut columns = self.table().names();
        columns.retain(|name| fetch == Fetch::Whole || !unneeded.contains(name.as_str()) || identifies(name));
        columns
    }

    /// How the scope of its rows is found, if they have one.
    pub(crate) fn scoping(&self) -> Option<Scoping> {
        let stored = |folded: &String| self.find(folded).map_or(folded, |column| &column.def.name).clone();
        let columns = match self.shape.is_scoped_by_file() {
            // Another file can take the name of one that has moved.
            true => vec![FILE.into(), AS_OF.into()],
            false => self.folded_scope().iter().map(stored).collect(),
        };
        self.shape.is_scoped().then(|| Scoping::new(columns, &self.shape))
    }

    /// The names of the table's columns, less those that Landfall fills.
    pub(crate) fn data_names(&self) -> Vec<String> {
        let is_flag = |name: &str| name == DELETED_AT && self.flag().is_some();
        self.table().names().into_iter().filter(|name| !crate::names::is_reserved(name) && !is_flag(name)).collect()
    }

    /// The rows that are not flagged as deleted.
    pub(crate) fn unflagged(&self, rows: DataFrame) -> Result<DataFrame> {
        self.flag().map_or(Ok(rows.clone()), |flag| flag.live(&rows))
    }

    /// The column that shows a row to be deleted, if such rows stay.
    pub(crate) fn flag(&self) -> Option<Flag> {
        let state = self.abilities.state_column;
        let column =
            self.find(state.unwrap_or(DELETED_AT)).filter(|_| self.shape.policy.on_delete == OnDelete::Flag)?;
        let labels = column.def.labels.iter().filter(|(value, _)| *value == 0).map(|(_, label)| label.clone());
        Some(Flag { column: column.def.name.clone(), active: state.map(|_| labels.chain(["0".into()]).collect()) })
    }
}
