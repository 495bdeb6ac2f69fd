//! The table's columns: what the sink has, what Landfall has recorded, and how extracts make them grow.

use hashbrown::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::format::{KeyCase, RecordedColumn, RecordedSchema, Shape, Snapshot, TypedBy};
use super::records::keyed;
use crate::names::*;
use crate::stage::Known;
use crate::value::Inferred;
use crate::{Abilities, ColumnDef, DriftKind, Error, Merger, Mode, OnDelete, Part, Result, Sink, Table, Type};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct DataColumn {
    pub def: ColumnDef,
    pub inferred: Inferred,
    pub typed_by: TypedBy,
    /// Whether an extract has had it. Only then can it be missing from another.
    pub loaded: bool,
}

/// A column of a staged extract.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StagedColumn {
    pub name: String,
    pub inferred: Inferred,
    pub declared: bool,
    /// Its place in the sheet or line, if it came straight from there.
    pub position: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Schema {
    pub shape: Shape,
    pub own: bool,
    pub has_padded_keys: bool,
    pub stamps_versions: bool,
    pub exists: bool,
    pub columns: Vec<DataColumn>,
    by_folded_name: HashMap<String, usize>,
    /// The stored names of the key's columns and of `latest_by`, folded.
    key: Vec<String>,
    latest_by: Option<String>,
    /// The same of the scope's.
    scope: Vec<String>,
    /// Those of Landfall's own columns that someone else's table has.
    reserved: Vec<ColumnDef>,
    pub version: Inferred,
    /// Whether `latest_by` is only compared, because the table has no column that would keep it as it was written.
    version_apart: bool,
    #[serde(with = "SentAbilities")]
    pub abilities: Abilities,
    /// Whether the bookkeeping has what a sink without transactions needs, to finish or take back a write.
    pub writes_ahead: bool,
}

/// What a task needs of a sink's abilities.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Abilities")]
struct SentAbilities {
    #[serde(skip)]
    modes: &'static [Mode],
    longest_key: usize,
    most_columns: usize,
    holds_infinity: bool,
    defines: bool,
    atomic: bool,
    fetches_any_case: bool,
    #[serde(skip)]
    state_column: Option<&'static str>,
}

impl Schema {
    pub(crate) fn new(
        shape: &Shape,
        layout: Option<&RecordedSchema>,
        described: Option<Vec<ColumnDef>>,
        sink: &dyn Sink,
    ) -> Self {
        let (exists, abilities) = (described.is_some(), sink.abilities());
        let (reserved, mut data): (Vec<_>, Vec<_>) =
            described.into_iter().flatten().partition(|def| is_reserved(&def.name));
        let key: Vec<_> = shape.key.iter().map(|name| fold(&sink.column_name(name))).collect();
        let latest_by = shape.latest_by.as_ref().map(|name| fold(&sink.column_name(name)));
        let apart = latest_by.as_ref().filter(|folded| {
            let column = data.iter().find(|def| fold(&def.name) == **folded);
            shape.layout().keeps_latest()
                && !key.contains(folded)
                && column.map_or(!abilities.defines, |def| def.generated)
        });
        data.retain(|def| apart != Some(&fold(&def.name)));
        let recorded: HashMap<_, _> =
            layout.iter().flat_map(|layout| &layout.columns).map(|column| (&column.name, column)).collect();
        let column = |def: ColumnDef| match recorded.get(&def.name) {
            Some(&&RecordedColumn { typed_by, inferred, loaded, .. }) if typed_by != TypedBy::Store => {
                let def = ColumnDef { ty: inferred.ty, inferred: typed_by == TypedBy::Values, ..def };
                DataColumn { def, inferred, typed_by, loaded }
            }
            recorded => DataColumn {
                inferred: Inferred::of_type(def.ty),
                def,
                typed_by: TypedBy::Store,
                loaded: recorded.is_some(),
            },
        };
        let columns: Vec<_> = data.into_iter().map(column).collect();
        Self {
            shape: shape.clone(),
            own: layout.map_or(!exists, |layout| layout.own),
            has_padded_keys: layout.is_some_and(|layout| layout.has_padded_keys),
            stamps_versions: layout.is_some_and(|layout| layout.stamps_versions),
            exists,
            by_folded_name: columns
                .iter()
                .enumerate()
                .rev()
                .map(|(index, column)| (fold(&column.def.name), index))
                .collect(),
            columns,
            version_apart: apart.is_some(),
            writes_ahead: !abilities.atomic,
            abilities,
            key,
            latest_by,
            scope: shape.scope_columns().iter().map(|name| fold(&sink.column_name(name))).collect(),
            reserved,
            version: layout.map(|layout| layout.version).unwrap_or_default(),
        }
    }

    /// The same table, with its rows known by the key of another shape.
    pub(crate) fn with_key_of(&self, other: &Shape, sink: &dyn Sink) -> Self {
        let Shape { key, optional_key, key_case, .. } = other.clone();
        Self {
            key: key.iter().map(|name| fold(&sink.column_name(name))).collect(),
            shape: Shape { key, optional_key, key_case, ..self.shape.clone() },
            ..self.clone()
        }
    }

    pub(crate) fn check_has_key(&self) -> Result<()> {
        let Some((name, _)) = self.shape.key.iter().zip(&self.key).find(|(_, folded)| self.find(folded).is_none())
        else {
            return Ok(());
        };
        let nearest = suggestion(name, self.columns.iter().map(|column| column.def.name.as_str()));
        Err(Error::config(format!("the table has no key column {name:?}{nearest}")))
    }

    /// Refuses a table of someone else's that cannot keep the pipeline's promises.
    pub(crate) fn check_fits(&self) -> Result<()> {
        if self.own {
            return Ok(());
        }
        self.check_has_key()?;
        if self.shape.is_scoped() && !self.shape.layout().is_keyed {
            return Err(Error::config(
                "`append` with a `scope` must find its rows again, so it needs a table that Landfall creates",
            ));
        }
        if let Some(state) = self.abilities.state_column.filter(|_| self.shape.policy.on_delete == OnDelete::Flag) {
            self.flag()
                .ok_or_else(|| Error::config(format!("`on_delete` is \"flag\", but the table has no {state:?}")))?;
        }
        for column in self.key.iter().filter_map(|folded| self.find(folded)) {
            let name = &column.def.name;
            if column.def.ignores_case && self.shape.key_case == KeyCase::Exact && self.shape.layout().is_keyed {
                return Err(Error::config(format!(
                    "the table compares its column {name:?} without regard to case, so it cannot keep keys such as ax1 and AX1 apart; set `key_case` to \"ignore\""
                )));
            }
        }
        if self.shape.layout().keeps_history
            && ![VALID_FROM, VALID_TO].iter().all(|name| self.reserved.iter().any(|def| def.name == *name))
        {
            return Err(Error::config(format!(
                "the table exists, but has no {VALID_FROM} and {VALID_TO} to keep a history in"
            )));
        }
        match self.unread().next().filter(|_| self.shape.layout().keeps_history) {
            Some(ColumnDef { name, .. }) => Err(Error::config(format!(
                "Landfall cannot read the table's column {name:?}, so a row's next version would lack it; keep the history in another table"
            ))),
            None => Ok(()),
        }
    }

    /// The columns whose values only the store has, and would not give a new row.
    pub(crate) fn unread(&self) -> impl Iterator<Item = &ColumnDef> {
        self.columns.iter().map(|column| &column.def).filter(|def| def.unsupported.is_some() && !def.generated)
    }

    pub(crate) fn find(&self, folded: &str) -> Option<&DataColumn> {
        self.by_folded_name.get(folded).map(|index| &self.columns[*index])
    }

    pub(crate) fn folded_key(&self) -> &[String] {
        &self.key
    }

    pub(crate) fn folded_scope(&self) -> &[String] {
        &self.scope
    }

    pub(crate) fn folded_latest_by(&self) -> Option<&String> {
        self.latest_by.as_ref()
    }

    /// The key's columns, as the table spells them.
    pub(crate) fn key_names(&self) -> Vec<String> {
        self.key.iter().filter_map(|folded| self.find(folded)).map(|column| column.def.name.clone()).collect()
    }

    /// Whether `latest_by` is a text column of someone else's, whose values must be read before they are compared.
    fn spells_versions(&self, folded: &str) -> bool {
        self.latest_by.as_deref() == Some(folded)
            && self.find(folded).is_some_and(|column| column.typed_by == TypedBy::Store && column.def.ty == Type::Text)
    }

    /// Whether this is a `latest_by` that the table does not store.
    pub(crate) fn is_only_compared(&self, folded: &str) -> bool {
        self.version_apart && self.latest_by.as_deref() == Some(folded)
    }

    /// The type that a column has, and whether values must fit it.
    pub(crate) fn known(&self, folded: &str) -> Option<Known> {
        if self.spells_versions(folded) || self.is_only_compared(folded) {
            return Some(Known { inferred: self.version, binding: false });
        }
        let column = self.find(folded)?;
        let binding = column.typed_by != TypedBy::Values || self.key.iter().any(|part| part == folded);
        Some(Known { inferred: column.inferred, binding: binding && column.def.ty != Type::Empty })
    }

    pub(crate) fn all_known(&self) -> HashMap<String, Known> {
        self.by_folded_name
            .keys()
            .chain(&self.latest_by)
            .filter_map(|folded| Some((folded.clone(), self.known(folded)?)))
            .collect()
    }

    /// The type that staged values must be converted to, if the column cannot widen to take them.
    pub(crate) fn binding_type(&self, folded: &str, staged: &StagedColumn) -> Option<Type> {
        let (typed_by, known) = (self.find(folded).map(|column| column.typed_by), self.known(folded)?);
        let is_key = self.key.iter().any(|part| part == folded);
        let redeclared = staged.declared && typed_by == Some(TypedBy::Setting) && !is_key;
        let is_version = self.latest_by.as_deref() == Some(folded) && known.inferred.ty != Type::Empty;
        let keeps_kind = is_version || (known.inferred.is_strict() && !staged.declared);
        let would_decay = keeps_kind && known.inferred.join(staged.inferred).ty == Type::Text;
        (known.binding && !redeclared || would_decay).then_some(known.inferred.ty)
    }

    /// Grows to hold an extract's columns, and says how they differ from the table's.
    pub(crate) fn absorb(&mut self, staged: &[StagedColumn]) -> Vec<(String, DriftKind)> {
        let (mut drift, is_first) = (Vec::new(), !self.exists && self.columns.iter().all(|column| !column.loaded));
        let mut present = HashSet::new();
        for new in staged {
            let folded = fold(&new.name);
            if self.latest_by.as_ref() == Some(&folded) {
                self.version = self.version.join(new.inferred);
            }
            if self.is_only_compared(&folded) {
                continue;
            }
            let typed_by = if new.declared { TypedBy::Setting } else { TypedBy::Values };
            let index = *self.by_folded_name.entry(folded).or_insert_with(|| {
                let def = ColumnDef { inferred: !new.declared, ..ColumnDef::new(&new.name, Type::Empty) };
                self.columns.push(DataColumn { def, inferred: Inferred::default(), typed_by, loaded: true });
                drift.extend((!is_first).then(|| (new.name.clone(), DriftKind::Added)));
                self.columns.len() - 1
            });
            present.insert(index);
            let column = &mut self.columns[index];
            column.loaded = true;
            if column.typed_by != TypedBy::Store {
                column.inferred = column.inferred.join(new.inferred);
                let (from, to) = (std::mem::replace(&mut column.def.ty, column.inferred.ty), column.inferred.ty);
                if from != to && from != Type::Empty {
                    drift.push((column.def.name.clone(), DriftKind::Widened { from, to }));
                }
            }
        }
        let missing =
            self.columns.iter().enumerate().filter(|(index, column)| column.loaded && !present.contains(index));
        drift.extend(missing.map(|(_, column)| (column.def.name.clone(), DriftKind::Missing)));
        drift
    }

    /// Grows to hold the columns that a merger keeps beside the source's.
    pub(crate) fn add_columns_of(&mut self, merger: &dyn Merger) -> Result<()> {
        let data = self.columns.iter().filter(|column| column.loaded).map(|column| column.def.clone());
        let has_flag = self.shape.policy.on_delete == OnDelete::Flag && self.abilities.state_column.is_none();
        let flag = has_flag.then(|| ColumnDef::new(DELETED_AT, Type::TimestampUtc));
        for def in merger.columns(&data.collect::<Vec<_>>()).into_iter().chain(flag) {
            let column =
                DataColumn { inferred: Inferred::of_type(def.ty), def, typed_by: TypedBy::Merger, loaded: false };
            let (name, folded) = (&column.def.name, fold(&column.def.name));
            match self.by_folded_name.get(&folded).map(|index| &mut self.columns[*index]) {
                Some(known) if known.loaded => {
                    return Err(Error::config(format!(
                        "the merger keeps a column {name:?}, and the source has one too"
                    )));
                }
                Some(known) if known.typed_by == TypedBy::Store => {}
                Some(known) => *known = column,
                None if !self.abilities.defines => {
                    return Err(Error::config(format!("the table has no column {name:?}, which the merger keeps")));
                }
                None => {
                    self.by_folded_name.insert(folded, self.columns.len());
                    self.columns.push(column);
                }
            }
        }
        Ok(())
    }

    /// Grows to hold declared columns before any extract has them. Here a column of someone else's widens too.
    pub(crate) fn declare(&mut self, declared: &[ColumnDef]) {
        let loaded: Vec<_> = self.columns.iter().map(|column| column.loaded).collect();
        let staged = |def: &ColumnDef| StagedColumn {
            name: def.name.clone(),
            inferred: Inferred::of_type(def.ty),
            declared: true,
            position: None,
        };
        let room = |def: &ColumnDef| match (self.find(&fold(&def.name)).map(|column| column.def.ty), def.ty) {
            // The server has the last word on whether stored values fit with fewer digits before the point.
            (Some(Type::Decimal(precision, scale)), Type::Decimal(wanted, places)) => {
                Type::Decimal(precision.max(wanted), scale.max(places))
            }
            (stored, ty) => stored.unwrap_or(ty),
        };
        let (types, staged): (Vec<_>, Vec<_>) =
            (declared.iter().map(room).collect(), declared.iter().map(staged).collect());
        self.absorb(&staged);
        for (wanted, ty) in declared.iter().zip(types) {
            let index = self.by_folded_name[&fold(&wanted.name)];
            let column = &mut self.columns[index];
            column.loaded = loaded.get(index).is_some_and(|loaded| *loaded);
            column.def.length.take_if(|length| wanted.length.is_some_and(|wanted| wanted > *length));
            if matches!(ty, Type::Decimal(..)) {
                (column.def.ty, column.inferred) = (ty, Inferred::of_type(ty));
            }
        }
    }

    pub(crate) fn recorded(&self) -> RecordedSchema {
        let record = |column: &DataColumn| RecordedColumn {
            name: column.def.name.clone(),
            typed_by: column.typed_by,
            loaded: column.loaded,
            inferred: column.inferred,
        };
        let columns = self
            .columns
            .iter()
            .filter(|column| column.loaded || column.typed_by != TypedBy::Store)
            .map(record)
            .collect();
        let Self { own, has_padded_keys, stamps_versions, .. } = *self;
        RecordedSchema {
            shape: self.shape.clone(),
            own,
            has_padded_keys,
            stamps_versions,
            columns,
            version: self.version,
        }
    }

    /// The type in which `latest_by` values are compared.
    pub(crate) fn latest_by_type(&self) -> Type {
        match (self.latest_by.as_ref(), self.version.ty) {
            (Some(folded), Type::Date) if self.spells_versions(folded) => Type::Timestamp,
            (Some(folded), ty) if !self.spells_versions(folded) => self.find(folded).map_or(ty, |column| column.def.ty),
            (_, ty) => ty,
        }
    }

    pub(crate) fn version_type(&self) -> Type {
        if self.shape.is_timed() { Type::TimestampUtc } else { self.latest_by_type() }
    }

    /// Whether rows are addressed by [`KEY`], because the sink could not compare the key's own columns as declared.
    fn has_hidden_key(&self) -> bool {
        self.own
            && self.shape.layout().is_keyed
            && (self.shape.key_case == KeyCase::Ignore || !self.shape.optional_key.is_empty())
    }

    /// The columns by which the sink finds a key's rows.
    pub(crate) fn lookup_names(&self) -> Vec<String> {
        if self.has_hidden_key() { vec![KEY.into()] } else { self.key_names() }
    }

    /// Those, and [`KEY`].
    pub(crate) fn identity_names(&self) -> Vec<String> {
        let mut names = self.lookup_names();
        names.extend((!self.has_hidden_key()).then(|| KEY.into()));
        names
    }

    /// Whether loads write a column of this name, other than Landfall's own.
    pub(crate) fn is_loaded(&self, name: &str) -> bool {
        self.find(&fold(name)).is_some_and(|column| column.loaded || column.typed_by == TypedBy::Merger)
    }

    pub(crate) fn is_precondition(&self, name: &str) -> bool {
        self.find(&fold(name)).is_some_and(|column| column.def.is_precondition)
    }

    /// Whether a trigger puts values of its own in a column.
    pub(crate) fn is_stamped(&self, name: &str) -> bool {
        self.stamps_versions && self.latest_by == Some(fold(name))
    }

    /// Whether the rows' versions are kept in [`Part::Sightings`], because the table has no place for them.
    pub(crate) fn keeps_versions_apart(&self) -> bool {
        self.stamps_versions
            || (self.shape.layout().keeps_latest() && (self.shape.is_timed() || self.version_apart) && !self.own)
    }

    /// Why the table cannot take an extract's new columns, if it cannot.
    pub(crate) fn lacks_room<'a>(&self, staged: impl Iterator<Item = &'a StagedColumn>) -> Option<String> {
        let new: HashSet<_> =
            staged.map(|column| fold(&column.name)).filter(|name| self.find(name).is_none()).collect();
        let own = if self.own { self.own_columns().len() } else { self.reserved.len() };
        let (count, most) = (self.columns.len() + new.len() + own, self.abilities.most_columns);
        (count > most && !new.is_empty()).then(|| {
            format!("the table would have {count} columns, and the sink takes {most}; leave some out with `select`")
        })
    }

    fn own_columns(&self) -> Vec<ColumnDef> {
        let mut columns = self.shape.layout().columns(self.version_type());
        columns.extend(lineage());
        columns.extend(self.has_hidden_key().then(|| ColumnDef::new(KEY, Type::Text)));
        columns
    }

    /// The definition of [`Part::Rows`].
    pub(crate) fn table(&self) -> Table {
        let mut key = self.lookup_names();
        let usable = |def: &ColumnDef| def.unsupported.is_none() && (!def.generated || key.contains(&def.name));
        let mut columns: Vec<_> = self.columns.iter().map(|column| column.def.clone()).filter(usable).collect();
        columns.extend(if self.own { self.own_columns() } else { self.reserved.clone() });
        let layout = self.shape.layout();
        key.extend(layout.keeps_history.then(|| VALID_FROM.into()));
        if !layout.is_keyed {
            let given: &[&str] = if self.own { &[LOAD_ID, ROW_NO] } else { &[] };
            key = (if self.writes_ahead { &[KEY] } else { given }).iter().map(|name| name.to_string()).collect();
        }
        columns.iter_mut().filter(|def| self.own && key.contains(&def.name)).for_each(|def| def.nullable = false);
        let scope = self.scoping().filter(|_| self.own);
        for def in &mut columns {
            def.is_scope = scope.as_ref().is_some_and(|scope| scope.columns().contains(&def.name));
        }
        Table { part: Part::Rows, columns, key }
    }

    /// The definition of the table, or of a part that is kept by key.
    pub(crate) fn part(&self, part: Part) -> Table {
        if part == Part::Rows { self.table() } else { self.by_key(part) }
    }

    /// The columns of such a part, and [`KEY`].
    pub(crate) fn kept_layout(&self, part: Part) -> Vec<(String, polars::prelude::DataType)> {
        let mut layout = self.part(part).layout();
        layout.retain(|(name, _)| name != KEY);
        layout.push((KEY.into(), Type::Text.dtype()));
        layout
    }

    /// Whether the table is an upserted mirror of a folder, whose changes another pipeline can follow.
    pub(crate) fn is_mirror(&self) -> bool {
        self.own && self.shape.layout().keeps_latest() && self.shape.snapshot == Some(Snapshot::Folder)
    }

    /// The definition of a part that is kept by key.
    pub(crate) fn by_key(&self, part: Part) -> Table {
        let mut columns = vec![ColumnDef::new(KEY, Type::Text)];
        if part == Part::Appended {
            columns.extend([COUNT, CURSOR].map(|name| ColumnDef::new(name, Type::Integer)));
            return keyed(part, columns, 1);
        }
        columns.push(ColumnDef { inferred: true, ..ColumnDef::new(VERSION, self.version_type()) });
        if part == Part::Unobserved {
            return keyed(part, columns, 2);
        }
        columns.extend(lineage());
        if part == Part::Sightings && self.writes_ahead {
            columns.push(ColumnDef { name: BEFORE.into(), ..columns[1].clone() });
        }
        keyed(part, columns, if self.shape.layout().keeps_history { 2 } else { 1 })
    }
}

fn lineage() -> [ColumnDef; 5] {
    [
        (AS_OF, Type::TimestampUtc),
        (LOAD_ID, Type::Integer),
        (FILE, Type::Text),
        (SHEET, Type::Text),
        (LINE, Type::Integer),
    ]
    .map(|(name, ty)| ColumnDef::new(name, ty))
}
