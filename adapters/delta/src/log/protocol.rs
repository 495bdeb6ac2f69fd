//! A table's protocol and metadata, and the features that Landfall cannot honour.

use std::collections::BTreeMap;

use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::table_features::ColumnMappingMode;
use deltalake_core::arrow::datatypes::Schema;
use deltalake_core::table::state::DeltaTableState;
use landfall_core::chrono::Utc;
use landfall_core::names::{LOAD_ID, same};
use landfall_core::{ColumnDef, Error, Result, Type};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::unreadable;
use crate::feed;
use crate::field::{Field, Layout, Mapping, Role};

/// The one column of a table that has no rows yet, and is only there for its log.
const PLACEHOLDER: &str = "_landfall_empty";
const ZONELESS: &str = "timestampNtz";
const VECTORS: &str = "deletionVectors";
const ENABLE_VECTORS: &str = "delta.enableDeletionVectors";
const LAST_COLUMN_ID: &str = "delta.columnMapping.maxColumnId";
/// The features that a table had by its writer version, before they were listed.
const IMPLIED: [(u32, &str); 7] = [
    (2, "appendOnly"),
    (2, "invariants"),
    (3, "checkConstraints"),
    (4, "changeDataFeed"),
    (4, "generatedColumns"),
    (5, "columnMapping"),
    (6, "identityColumns"),
];
/// The other features that Landfall honours, or that ask nothing until a property or a column puts them to use.
const KNOWN: [&str; 19] = [
    "allowColumnDefaults",
    "checkpointProtection",
    "clustering",
    VECTORS,
    "domainMetadata",
    "icebergCompatV1",
    "icebergCompatV2",
    "icebergCompatV3",
    "inCommitTimestamp",
    "rowTracking",
    ZONELESS,
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantShredding-preview",
    "variantType",
    "variantType-preview",
];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Protocol {
    min_reader_version: u32,
    min_writer_version: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reader_features: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    writer_features: Option<Vec<String>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    schema_string: String,
    partition_columns: Vec<String>,
    configuration: BTreeMap<String, String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Definition {
    protocol: Protocol,
    metadata: Metadata,
    mapping: Option<Mapping>,
    /// The physical names of the columns by which the table is clustered.
    clustering: Vec<String>,
}

pub(super) fn unsupported(feature: &str) -> Error {
    Error::config(format!("the table uses {feature}, which Landfall does not support"))
}

/// That of a table that is yet to be made.
impl Default for Definition {
    fn default() -> Self {
        let rest = [
            ("id", json!(uuid::Uuid::new_v4().to_string())),
            ("format", json!({ "provider": "parquet", "options": {} })),
            ("createdTime", json!(Utc::now().timestamp_millis())),
        ];
        let rest = rest.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let (schema_string, partition_columns, configuration) = Default::default();
        Self {
            protocol: Protocol {
                min_reader_version: 1,
                min_writer_version: 2,
                reader_features: None,
                writer_features: None,
            },
            metadata: Metadata { schema_string, partition_columns, configuration, rest },
            mapping: None,
            clustering: Vec::new(),
        }
    }
}

/// Refuses a column whose values Landfall would have to compute, check or understand.
fn check_field(field: &Field) -> Result<()> {
    let uses = [
        ("delta.invariants", "an invariant"),
        ("delta.generationExpression", "a generated column"),
        ("delta.identity.", "an identity column"),
        ("CURRENT_DEFAULT", "a column's default"),
    ];
    let used = uses.iter().find(|(name, _)| field.metadata.keys().any(|key| key.starts_with(name)));
    // It may be nested as a field's `type`, an `elementType` or a `valueType`.
    let has_variant = json!({ "type": field.kind }).to_string().contains(r#"ype":"variant""#);
    match used.map(|(_, what)| *what).or(has_variant.then_some("a variant")) {
        Some(what) => Err(unsupported(&format!("{what} ({:?})", field.name))),
        None => Ok(()),
    }
}

impl Definition {
    pub(super) fn read(state: &DeltaTableState) -> Result<Self> {
        let protocol: Protocol = serde_json::from_value(json!(state.protocol())).map_err(unreadable)?;
        let metadata: Metadata = serde_json::from_value(json!(state.metadata())).map_err(unreadable)?;
        let is_known = |feature: &str| KNOWN.contains(&feature) || IMPLIED.iter().any(|(_, known)| *known == feature);
        if let Some(feature) = protocol.writer_features.iter().flatten().find(|feature| !is_known(feature)) {
            return Err(unsupported(&format!("the feature {feature}")));
        }
        for (name, value) in &metadata.configuration {
            let feature = match name.as_str() {
                // Other engines would then drop the action that names the bookkeeping.
                "delta.setTransactionRetentionDuration" => "an expiry of transaction ids",
                _ if name.starts_with("delta.enableIcebergCompat") && value.eq_ignore_ascii_case("true") => {
                    "Iceberg compatibility"
                }
                _ if name.starts_with("delta.constraints.") => "a check constraint",
                _ => continue,
            };
            return Err(unsupported(&format!("{feature} ({name})")));
        }
        let mode = state.snapshot().table_configuration().column_mapping_mode();
        let last_id = metadata.configuration.get(LAST_COLUMN_ID).and_then(|id| id.parse().ok()).unwrap_or(0);
        let mapping =
            (mode != ColumnMappingMode::None).then_some(Mapping { is_by_id: mode == ColumnMappingMode::Id, last_id });
        Ok(Self { protocol, metadata, mapping, clustering: Vec::new() })
    }

    /// Takes the configuration of the domain `delta.clustering`.
    pub(super) fn cluster_by(&mut self, configuration: &str) -> Result<()> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Domain {
            clustering_columns: Vec<Vec<String>>,
        }
        let Domain { clustering_columns } = serde_json::from_str(configuration).map_err(unreadable)?;
        self.clustering = clustering_columns.into_iter().filter_map(|path| path.into_iter().next()).collect();
        Ok(())
    }

    pub(crate) fn empty_layout(&self) -> Layout {
        Layout { mapping: self.mapping, ..Layout::default() }
    }

    /// The table's columns, or `None` if it is a placeholder.
    pub(super) fn layout(&self, state: &DeltaTableState) -> Result<Option<Layout>> {
        let Layout { fields, .. } = serde_json::from_str(&self.metadata.schema_string).map_err(unreadable)?;
        let mut layout = Layout { fields, ..self.empty_layout() };
        let physical = state.snapshot().table_configuration().physical_schema();
        let physical: Schema = physical.as_ref().try_into_arrow().map_err(unreadable)?;
        for (field, physical) in layout.fields.iter_mut().zip(physical.fields()) {
            check_field(field)?;
            field.nested = field.kind.is_object().then(|| physical.data_type().clone());
            field.is_mapped = self.mapping.is_some();
            if let Some((mapping, id)) = layout.mapping.as_mut().zip(field.id()) {
                mapping.last_id = mapping.last_id.max(id);
            }
            if self.clustering.iter().any(|name| name == field.physical()) {
                field.role = Role::Clustering;
            }
        }
        for name in &self.metadata.partition_columns {
            let at = layout
                .fields
                .iter()
                .position(|field| field.name == *name && field.ty().is_some_and(|ty| ty != Type::Binary));
            layout.partitions.push(at.ok_or_else(|| unsupported(&format!("a partition by bytes ({name:?})")))?);
        }
        for (name, role) in [("RowId", Role::RowId), ("RowCommitVersion", Role::RowVersion)] {
            let name = self.property(&format!("delta.rowTracking.materialized{name}ColumnName"));
            let name = name.filter(|_| self.is_on("delta.enableRowTracking"));
            layout.fields.extend(name.map(|name| Field::outside_schema(name, Type::Integer, role)));
        }
        Ok(Some(layout).filter(|layout| layout.schema().any(|field| field.name != PLACEHOLDER)))
    }

    pub(crate) fn property(&self, name: &str) -> Option<&str> {
        self.metadata.configuration.get(name).map(String::as_str)
    }

    pub(crate) fn is_on(&self, property: &str) -> bool {
        self.property(property).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub(super) fn lists(&self, feature: &str) -> bool {
        self.protocol.writer_features.iter().flatten().any(|listed| listed == feature)
    }

    pub(crate) fn uses_vectors(&self) -> bool {
        self.lists(VECTORS) && self.is_on(ENABLE_VECTORS)
    }

    /// Lists a feature of readers and writers, beside those that the table's versions implied.
    fn list(&mut self, feature: &str) {
        if self.lists(feature) {
            return;
        }
        let Protocol { min_reader_version, min_writer_version, reader_features, writer_features } = &mut self.protocol;
        let implied = IMPLIED.iter().filter(|(since, _)| since <= min_writer_version).map(|(_, name)| name.to_string());
        let writers = writer_features.get_or_insert_with(|| implied.collect());
        let mapping = writers.iter().filter(|name| *name == "columnMapping").cloned();
        reader_features.get_or_insert_with(|| mapping.collect()).push(feature.into());
        writers.push(feature.into());
        (*min_reader_version, *min_writer_version) = (3, 7);
    }

    /// Refuses columns that the table's features do not allow.
    fn check(&self, layout: &Layout) -> Result<()> {
        let lost = self.clustering.iter().any(|name| layout.schema().all(|field| field.physical() != name));
        if lost || (self.lists("clustering") && !layout.partitions.is_empty()) {
            return Err(Error::config(
                "the table is clustered, so it must keep those columns and cannot be partitioned",
            ));
        }
        let taken = layout.schema().find(|field| feed::COLUMNS.iter().any(|name| same(name, &field.name)));
        if let Some(field) = taken.filter(|_| self.is_on("delta.enableChangeDataFeed")) {
            return Err(Error::config(format!("the change data feed has a column {:?}; rename yours", field.name)));
        }
        // An upgrade can lock out the table's other readers, so it is not made unasked to someone else's.
        let may_list = self.lists(ZONELESS) || layout.schema().any(|field| field.name == LOAD_ID);
        match layout.schema().find(|field| field.ty() == Some(Type::Timestamp) && !may_list) {
            Some(field) => Err(Error::config(format!(
                "column {:?} has times with no zone, and the table lacks the feature {ZONELESS}; enable it, or give the column a `zone`",
                field.header()
            ))),
            None => Ok(()),
        }
    }

    /// The definition that the table needs for these columns.
    pub(crate) fn with(&self, layout: Option<&Layout>, enables_vectors: bool) -> Result<Self> {
        let mut placeholder = self.empty_layout();
        placeholder.push(&ColumnDef::new(PLACEHOLDER, Type::Boolean), None);
        let (layout, mut new) = (layout.unwrap_or(&placeholder), self.clone());
        self.check(layout)?;
        let (metadata, schema) =
            (&mut new.metadata, json!({ "type": "struct", "fields": Vec::from_iter(layout.schema()) }));
        if serde_json::from_str::<Value>(&metadata.schema_string).ok().as_ref() != Some(&schema) {
            metadata.schema_string = schema.to_string();
        }
        metadata.partition_columns = layout.partitions.iter().map(|at| layout.fields[*at].name.clone()).collect();
        metadata
            .configuration
            .extend(layout.mapping.map(|mapping| (LAST_COLUMN_ID.into(), mapping.last_id.to_string())));
        new.mapping = layout.mapping;
        if enables_vectors {
            new.metadata.configuration.insert(ENABLE_VECTORS.into(), "true".into());
            new.list(VECTORS);
        }
        if layout.schema().any(|field| field.ty() == Some(Type::Timestamp)) {
            new.list(ZONELESS);
        }
        Ok(new)
    }

    /// The actions that make this out of `before`.
    pub(super) fn actions(&self, before: Option<&Self>) -> impl Iterator<Item = Value> {
        let protocol =
            before.is_none_or(|before| before.protocol != self.protocol).then(|| json!({ "protocol": self.protocol }));
        protocol.into_iter().chain(
            before.is_none_or(|before| before.metadata != self.metadata).then(|| json!({ "metaData": self.metadata })),
        )
    }
}
