//! The replica's metadata tables, as the Data Export Service laid them out, and the definitions read back from them.

use std::collections::{BTreeMap, HashMap};

use landfall_core::polars::prelude::DataFrame;
use landfall_core::{Batch, ColumnDef, Error, Field, Result, Type, Value, Values};
use xxhash_rust::xxh3::xxh3_64;

use crate::Dataverse;
use crate::dataverse::definitions::ChoiceOption;
use crate::dataverse::entity::{Attribute, Entity, Wrapped};

/// A metadata table: its name, its columns of which the first `key` are its key, and its rows.
pub(super) struct Sheet {
    pub name: &'static str,
    pub key: usize,
    pub rows: Batch,
}

const LABEL: [(&str, Type); 3] = [
    ("IsUserLocalizedLabel", Type::Boolean),
    ("LocalizedLabelLanguageCode", Type::Integer),
    ("LocalizedLabel", Type::Text),
];
const ENTITY_NAME: (&str, Type) = ("EntityName", Type::Text);

/// `AttributeType` by its code.
const TYPE_CODES: [&str; 21] = [
    "Boolean",
    "Customer",
    "DateTime",
    "Decimal",
    "Double",
    "Integer",
    "Lookup",
    "Memo",
    "Money",
    "Owner",
    "PartyList",
    "Picklist",
    "State",
    "Status",
    "String",
    "Uniqueidentifier",
    "CalendarRules",
    "Virtual",
    "BigInt",
    "ManagedProperty",
    "EntityName",
];

impl Sheet {
    fn new(name: &'static str, key: usize, columns: &[&[(&str, Type)]]) -> Self {
        let fields = (0..).zip(columns.concat()).map(|(position, (name, ty))| Field {
            name: name.into(),
            ty: Some(ty),
            position,
        });
        Self { name, key, rows: Batch::new(fields.collect()) }
    }

    fn push(&mut self, values: &[&[Value<'_>]]) {
        self.rows.push(self.rows.lines().len() as u64 + 1, values.concat());
    }

    /// A row for each language. Reports ask for either value of `IsUserLocalizedLabel`, so the user's label has both.
    fn push_labels(&mut self, before: &[Value<'_>], option: &ChoiceOption, after: &[Value<'_>]) {
        let labels = option.label.localized_labels.iter().map(|label| (false, label));
        for (is_users, label) in labels.chain(option.label.user_localized_label.iter().map(|label| (true, label))) {
            self.push(&[
                before,
                &[option.value.into(), is_users.into(), label.language_code.into(), Value::Text(&label.label)],
                after,
            ]);
        }
    }

    pub(super) fn columns(&self) -> Vec<ColumnDef> {
        self.rows.fields().iter().map(|field| ColumnDef::new(&field.name, field.ty.unwrap_or(Type::Text))).collect()
    }
}

/// All the metadata tables.
pub(super) struct Catalogue {
    options: Sheet,
    global_options: Sheet,
    /// The set that each column name stands for in `global_options`, whose key has room for only one.
    global_sets: HashMap<String, String>,
    states: Sheet,
    statuses: Sheet,
    targets: Sheet,
    pub attributes: Sheet,
    pub entities: Sheet,
}

impl Catalogue {
    pub(super) fn new() -> Self {
        use Type::{Boolean, Integer, Text};
        let option = [("OptionSetName", Text), ("Option", Integer)];
        let attribute = [
            ("AttributeName", Text),
            ("AttributeType", Text),
            ("AttributeTypeCode", Integer),
            ("Version", Integer),
            ("MetadataId", Text),
            ("Precision", Integer),
            ("AttributeTypeName", Text),
            ("AttributeOf", Text),
            ("MaxLength", Integer),
            ("DateTimeBehavior", Text),
            ("IsValidForRead", Boolean),
            ("IsSecured", Boolean),
        ];
        let entity = [
            ("EntitySetName", Text),
            ("PrimaryIdAttribute", Text),
            ("ChangeTrackingEnabled", Boolean),
            ("MetadataId", Text),
            ("Version", Integer),
            ("Entity1LogicalName", Text),
            ("Entity2LogicalName", Text),
        ];
        Self {
            options: Sheet::new("OptionSetMetadata", 5, &[&[ENTITY_NAME], &option, &LABEL]),
            global_options: Sheet::new(
                "GlobalOptionSetMetadata",
                4,
                &[&option, &LABEL, &[("GlobalOptionSetName", Text)]],
            ),
            global_sets: HashMap::new(),
            states: Sheet::new("StateMetadata", 4, &[&[ENTITY_NAME, ("State", Integer)], &LABEL]),
            statuses: Sheet::new(
                "StatusMetadata",
                5,
                &[&[ENTITY_NAME, ("State", Integer), ("Status", Integer)], &LABEL],
            ),
            targets: Sheet::new(
                "TargetMetadata",
                3,
                &[&[ENTITY_NAME, ("AttributeName", Text), ("ReferencedEntity", Text), ("ReferencedAttribute", Text)]],
            ),
            attributes: Sheet::new("AttributeMetadata", 2, &[&[ENTITY_NAME], &attribute]),
            entities: Sheet::new("EntityMetadata", 1, &[&[ENTITY_NAME], &entity]),
        }
    }

    /// In the order in which they are written: a table counts as synced once `EntityMetadata` has it.
    pub(super) fn into_sheets(self) -> [Sheet; 7] {
        [self.options, self.global_options, self.states, self.statuses, self.targets, self.attributes, self.entities]
    }

    fn claim(&mut self, column: &str, set: &str) -> bool {
        self.global_sets.entry(column.into()).or_insert_with(|| set.into()) == set
    }

    pub(super) async fn add(
        &mut self,
        environment: &Dataverse,
        entity: &Entity,
        joined: Option<[String; 2]>,
        ids: &mut HashMap<String, Option<String>>,
    ) -> Result<()> {
        let name = Value::Text(&entity.logical_name);
        // Rows of columns that have gone are kept. The version tells the present ones from them.
        let names: Vec<_> = entity.attributes.iter().map(|attribute| attribute.logical_name.as_str()).collect();
        let version = Value::Integer((xxh3_64(names.join(",").as_bytes()) >> 1) as i64);
        let tracked = entity.tracks_changes();
        self.entities.push(&[&[
            name,
            Value::Text(&entity.entity_set_name),
            Value::Text(&entity.primary_id_attribute),
            tracked.into(),
            Value::Text(&entity.metadata_id),
            version,
            joined.as_ref().map(|[first, _]| &**first).into(),
            joined.as_ref().map(|[_, second]| &**second).into(),
        ]]);
        for attribute in &entity.attributes {
            let (column, ty) = (Value::Text(&attribute.logical_name), attribute.attribute_type.as_deref());
            let code = TYPE_CODES.iter().position(|known| Some(*known) == ty).map(|code| code as i64);
            let is_readable =
                attribute.is_valid_for_read != Some(false) && attribute.is_valid_odata_attribute != Some(false);
            self.attributes.push(&[
                &[
                    name,
                    column,
                    ty.into(),
                    code.into(),
                    version,
                    Value::Text(&attribute.metadata_id),
                    attribute.precision.into(),
                ],
                &[
                    attribute.type_name().into(),
                    attribute.attribute_of.as_deref().into(),
                    attribute.max_length.into(),
                    attribute.behaviour().into(),
                    is_readable.into(),
                    (attribute.is_secured == Some(true)).into(),
                ],
            ]);
            for target in attribute.targets.iter().flatten() {
                if !ids.contains_key(target) {
                    let id = match environment.find(target).await {
                        Err(error) if error.kind() == landfall_core::ErrorKind::Config => None,
                        found => Some(found?.primary_id_attribute),
                    };
                    ids.insert(target.clone(), id);
                }
                self.targets.push(&[&[name, column, Value::Text(target), ids[target].as_deref().into()]]);
            }
        }
        for kind in ["Picklist", "MultiSelectPicklist", "Boolean", "State", "Status"] {
            for choice in environment.choices(entity, kind).await? {
                let column = Value::Text(&choice.logical_name);
                for (set, option) in
                    choice.option_set.iter().flat_map(|set| set.options().map(move |option| (set, option)))
                {
                    match kind {
                        "State" => self.states.push_labels(&[name], option, &[]),
                        "Status" => self.statuses.push_labels(&[name, option.state.into()], option, &[]),
                        _ if set.is_global && self.claim(&choice.logical_name, &set.name) => {
                            self.global_options.push_labels(&[column], option, &[Value::Text(&set.name)])
                        }
                        _ => self.options.push_labels(&[name, column], option, &[]),
                    }
                }
            }
        }
        Ok(())
    }
}

/// The rows of a metadata table, each as a function from a column's name to its text.
fn rows(table: &DataFrame) -> Result<Vec<impl Fn(&str) -> Option<String> + use<'_>>> {
    let columns = std::sync::Arc::new(Values::of_frame(table)?);
    let row = |row: usize| {
        let columns = columns.clone();
        move |name: &str| {
            Some(columns[table.get_column_index(name)?].get(row))
                .filter(|value| *value != Value::Null)
                .map(|value| value.to_string())
        }
    };
    Ok((0..table.height()).map(row).collect())
}

fn rows_of<'a>(table: &'a DataFrame, entity: &str) -> Result<Vec<impl Fn(&str) -> Option<String> + use<'a>>> {
    let mut rows = rows(table)?;
    rows.retain(|row| row("EntityName").is_some_and(|name| name.eq_ignore_ascii_case(entity)));
    Ok(rows)
}

/// The stored many-to-many tables, each with the two that it joins.
pub(super) fn intersects(entities: &DataFrame) -> Result<BTreeMap<String, [String; 2]>> {
    let rows = rows(entities)?.into_iter();
    Ok(rows
        .filter_map(|row| Some((row("EntityName")?, [row("Entity1LogicalName")?, row("Entity2LogicalName")?])))
        .collect())
}

/// A table's definition as `sync_schema` last stored it.
pub(super) fn stored(name: &str, entities: &DataFrame, attributes: &DataFrame) -> Result<Entity> {
    let unsynced = || Error::config(format!("the replica has no definition of {name:?}; call `sync_schema` first"));
    let entity = rows_of(entities, name)?.pop().ok_or_else(unsynced)?;
    let current = rows_of(attributes, name)?.into_iter().filter(|row| row("Version") == entity("Version"));
    let attribute = |row: &dyn Fn(&str) -> Option<String>| Attribute {
        logical_name: row("AttributeName").unwrap_or_default(),
        attribute_type_name: row("AttributeTypeName").map(|value| Wrapped { value }),
        attribute_of: row("AttributeOf"),
        is_valid_for_read: row("IsValidForRead").map(|truth| truth == "true"),
        metadata_id: row("MetadataId").unwrap_or_default(),
        is_secured: row("IsSecured").map(|truth| truth == "true"),
        precision: row("Precision").and_then(|places| places.parse().ok()),
        date_time_behavior: row("DateTimeBehavior").map(|value| Wrapped { value }),
        ..Attribute::default()
    };
    let mut entity = Entity {
        logical_name: entity("EntityName").unwrap_or_default(),
        entity_set_name: entity("EntitySetName").unwrap_or_default(),
        primary_id_attribute: entity("PrimaryIdAttribute").unwrap_or_default(),
        change_tracking_enabled: entity("ChangeTrackingEnabled").map(|truth| truth == "true"),
        attributes: current.map(|row| attribute(&row)).collect(),
        ..Entity::default()
    };
    entity.attributes.sort_by(|a, b| a.logical_name.cmp(&b.logical_name));
    if entity.attributes.iter().any(|attribute| attribute.logical_name == entity.primary_id_attribute) {
        Ok(entity)
    } else {
        Err(unsynced())
    }
}
