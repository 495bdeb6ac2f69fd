//! Columns as a Delta schema has them.

use std::sync::Arc;

use deltalake_core::arrow::datatypes::{self, DataType, SchemaRef, TimeUnit};
use deltalake_core::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use landfall_core::names::{fold, is_reserved, same};
use landfall_core::{ColumnDef, Error, Result, Type};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Where a field's metadata keeps the column's name and type, if Delta's own differ.
const NAME: &str = "landfall.name";
const TYPE: &str = "landfall.type";
const MAPPED_ID: &str = "delta.columnMapping.id";
const MAPPED_NAME: &str = "delta.columnMapping.physicalName";

/// What a table feature makes of a column.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Role {
    #[default]
    Plain,
    /// The table is clustered by it, so it needs statistics.
    Clustering,
    /// Files have it, and the schema does not. It keeps the id of a row that has moved to another file.
    RowId,
    /// The same, for the version that last changed the row.
    RowVersion,
}

/// Column mapping: files know a column by a physical name and an id, which outlast its name.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mapping {
    pub is_by_id: bool,
    pub last_id: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Value,
    pub nullable: bool,
    #[serde(default)]
    pub metadata: Map<String, Value>,
    /// The type of an array, a map or a struct. Such a column is carried along, but not read.
    #[serde(skip)]
    pub nested: Option<DataType>,
    #[serde(skip)]
    pub is_mapped: bool,
    #[serde(skip)]
    pub role: Role,
}

impl Field {
    /// Spark takes no name with a space or one of these signs, unless the table maps its columns, which fewer read.
    fn new(def: &ColumnDef, others: &[Field], is_mapped: bool) -> Self {
        let plain = def.name.replace(|sign: char| !is_mapped && (sign.is_control() || " ,;{}()=".contains(sign)), "_");
        let names = [plain.clone()].into_iter().chain((2..).map(|number| format!("{plain}_{number}")));
        let is_taken = |name: &String| {
            others.iter().any(|other| same(&other.name, name)) || (is_reserved(&fold(name)) && *name != def.name)
        };
        // A name that starts as Landfall's own do is reserved with any number.
        let name = names.take(others.len() + 2).find(|name| !is_taken(name)).unwrap_or_else(|| format!("_{plain}"));
        let metadata = (name != def.name).then(|| (NAME.into(), def.name.clone().into())).into_iter().collect();
        Self { nullable: def.nullable, metadata, is_mapped, ..Self::outside_schema(&name, def.ty, Role::Plain) }
            .typed(def.ty)
    }

    /// A column that only files have.
    pub(crate) fn outside_schema(name: &str, ty: Type, role: Role) -> Self {
        let (name, metadata) = (name.into(), Map::new());
        Self { name, kind: Value::Null, nullable: true, metadata, nested: None, is_mapped: false, role }.typed(ty)
    }

    pub(crate) fn is_in_schema(&self) -> bool {
        !matches!(self.role, Role::RowId | Role::RowVersion)
    }

    /// Its name in files, statistics and partition values.
    pub(crate) fn physical(&self) -> &str {
        self.metadata.get(MAPPED_NAME).filter(|_| self.is_mapped).and_then(Value::as_str).unwrap_or(&self.name)
    }

    pub(crate) fn id(&self) -> Option<i64> {
        self.metadata.get(MAPPED_ID).filter(|_| self.is_mapped)?.as_i64()
    }

    pub(crate) fn typed(mut self, ty: Type) -> Self {
        self.metadata.remove(TYPE);
        // No file has an earlier type after this.
        self.metadata.remove("delta.typeChanges");
        self.kind = match ty {
            Type::Text | Type::Empty | Type::Time | Type::Guid => "string".into(),
            Type::Integer | Type::Duration => "long".into(),
            Type::Float => "double".into(),
            Type::Timestamp => "timestamp_ntz".into(),
            Type::TimestampUtc => "timestamp".into(),
            Type::Decimal(..) | Type::Boolean | Type::Date | Type::Binary => ty.to_string().into(),
        };
        if self.ty() != Some(ty) {
            self.metadata.insert(TYPE.into(), ty.to_string().into());
        }
        self
    }

    /// The same as other engines see it. To them a column with no type yet is text, and they may have filled it.
    pub(crate) fn as_stored(&self) -> Self {
        if self.ty() == Some(Type::Empty) { self.clone().typed(Type::Text) } else { self.clone() }
    }

    /// The name that the pipeline knows it by.
    pub(crate) fn header(&self) -> &str {
        self.metadata.get(NAME).and_then(Value::as_str).unwrap_or(&self.name)
    }

    pub(crate) fn ty(&self) -> Option<Type> {
        Some(match self.metadata.get(TYPE).map_or(("", &self.kind), |ty| (TYPE, ty)) {
            ("", kind) if kind == "string" => Type::Text,
            ("", kind) if ["long", "integer", "short", "byte"].iter().any(|name| kind == name) => Type::Integer,
            ("", kind) if kind == "double" => Type::Float,
            ("", kind) if kind == "timestamp" => Type::TimestampUtc,
            ("", kind) if kind == "timestamp_ntz" => Type::Timestamp,
            (_, kind) => kind.as_str()?.parse().ok()?,
        })
    }

    /// The limit of one of Spark's `varchar` columns.
    pub(crate) fn length(&self) -> Option<usize> {
        let declared = self.metadata.get("__CHAR_VARCHAR_TYPE_STRING")?.as_str()?;
        declared.split_once('(')?.1.strip_suffix(')')?.parse().ok()
    }

    pub(crate) fn def(&self) -> ColumnDef {
        let mut def = ColumnDef::new(self.header(), self.ty().unwrap_or_default());
        (def.nullable, def.length) = (self.nullable, self.length());
        def.unsupported = self.ty().is_none().then(|| self.kind.get("type").unwrap_or(&self.kind).to_string());
        def
    }

    pub(crate) fn arrow(&self) -> DataType {
        match (self.kind.as_str().unwrap_or_default(), self.ty()) {
            ("string", _) => DataType::Utf8View,
            ("binary", _) => DataType::BinaryView,
            ("long", _) => DataType::Int64,
            ("integer", _) => DataType::Int32,
            ("short", _) => DataType::Int16,
            ("byte", _) => DataType::Int8,
            ("double", _) => DataType::Float64,
            ("float", _) => DataType::Float32,
            ("boolean", _) => DataType::Boolean,
            ("date", _) => DataType::Date32,
            ("timestamp", _) => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            ("timestamp_ntz", _) => DataType::Timestamp(TimeUnit::Microsecond, None),
            (_, Some(Type::Decimal(precision, scale))) => DataType::Decimal128(precision, scale as i8),
            _ => self.nested.clone().unwrap_or(DataType::Null),
        }
    }
}

/// A part's columns.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub fields: Vec<Field>,
    /// The indices of the columns whose values are in the log, and not in the files.
    #[serde(skip)]
    pub partitions: Vec<usize>,
    #[serde(skip)]
    pub mapping: Option<Mapping>,
}

impl Layout {
    /// Adds a column. In a rebuilt table it takes the place of its `former` self, which features may name.
    pub(crate) fn push(&mut self, def: &ColumnDef, former: Option<&Field>) {
        let mut field = Field::new(def, &self.fields, self.mapping.is_some());
        field.role = former.map_or(Role::Plain, |former| former.role);
        if let Some(mapping) = &mut self.mapping {
            let kept = former.and_then(|former| Some((former.id()?, former.physical().to_string())));
            let (id, name) = kept.unwrap_or_else(|| (mapping.last_id + 1, format!("col-{}", uuid::Uuid::new_v4())));
            mapping.last_id = mapping.last_id.max(id);
            field.metadata.extend([(MAPPED_ID.into(), id.into()), (MAPPED_NAME.into(), name.into())]);
        }
        self.fields.push(field);
    }

    pub(crate) fn schema(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| field.is_in_schema())
    }

    pub(crate) fn all(&self) -> Vec<usize> {
        (0..self.fields.len()).collect()
    }

    pub(crate) fn position(&self, header: &str) -> Result<usize> {
        self.fields
            .iter()
            .position(|field| field.header() == header)
            .ok_or_else(|| Error::internal(format!("the table has no column {header:?}")))
    }

    pub(crate) fn positions<S: AsRef<str>>(&self, headers: impl IntoIterator<Item = S>) -> Result<Vec<usize>> {
        headers.into_iter().map(|header| self.position(header.as_ref())).collect()
    }

    /// The indices of the columns that files have.
    pub(crate) fn written(&self) -> Vec<usize> {
        let is_written = |at: &usize| !self.partitions.contains(at) && self.fields[*at].arrow() != DataType::Null;
        (0..self.fields.len()).filter(is_written).collect()
    }

    /// The indices of the columns whose stored values do not suit a layout that has the same columns first.
    pub(crate) fn widened_in(&self, new: &Layout) -> Vec<usize> {
        (0..self.fields.len())
            .filter(|at| self.fields[*at].as_stored().ty() != new.fields[*at].as_stored().ty())
            .collect()
    }

    pub(crate) fn file_schema(&self) -> SchemaRef {
        let stored = |at: usize| {
            let field = &self.fields[at];
            let id = field.id().map(|id| (PARQUET_FIELD_ID_META_KEY.into(), id.to_string()));
            datatypes::Field::new(field.physical(), field.arrow(), true).with_metadata(id.into_iter().collect())
        };
        Arc::new(datatypes::Schema::new(self.written().into_iter().map(stored).collect::<Vec<_>>()))
    }
}
