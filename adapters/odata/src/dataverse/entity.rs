//! A Dataverse table's definition, and the columns that it gives.

use landfall_core::Type;
use landfall_http::Url;
use serde::Deserialize;

use super::definitions::Labels;
use crate::Paging;
use crate::metadata::Shape;
use crate::query::{Column, Query};

const TARGET: &str = "Microsoft.Dynamics.CRM.lookuplogicalname";
const DISPLAY_NAME: &str = "OData.Community.Display.V1.FormattedValue";

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Entity {
    pub logical_name: String,
    pub entity_set_name: String,
    pub primary_id_attribute: String,
    pub metadata_id: String,
    pub primary_name_attribute: Option<String>,
    pub display_name: Option<Labels>,
    pub change_tracking_enabled: Option<bool>,
    pub is_intersect: Option<bool>,
    #[serde(skip)]
    pub attributes: Vec<Attribute>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Wrapped {
    pub value: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Attribute {
    pub logical_name: String,
    pub metadata_id: String,
    pub attribute_type: Option<String>,
    /// This, and not `attribute_type`, tells a multi-select choice from an image.
    pub attribute_type_name: Option<Wrapped>,
    pub attribute_of: Option<String>,
    pub is_valid_for_read: Option<bool>,
    pub is_valid_for_create: Option<bool>,
    pub is_valid_for_update: Option<bool>,
    #[serde(rename = "IsValidODataAttribute")]
    pub is_valid_odata_attribute: Option<bool>,
    pub is_secured: Option<bool>,
    pub max_length: Option<i64>,
    pub precision: Option<i64>,
    /// For money, whose places count: 0 its own, 1 the organisation's for prices, 2 those of the row's currency.
    pub precision_source: Option<i64>,
    pub display_name: Option<Labels>,
    pub date_time_behavior: Option<Wrapped>,
    pub targets: Option<Vec<String>>,
}

impl Attribute {
    pub(crate) fn type_name(&self) -> &str {
        self.attribute_type_name.as_ref().map_or("", |name| &name.value)
    }

    pub(crate) fn behaviour(&self) -> Option<&str> {
        self.date_time_behavior.as_ref().map(|behaviour| behaviour.value.as_str())
    }

    pub(crate) fn is_lookup(&self) -> bool {
        matches!(self.type_name(), "LookupType" | "CustomerType" | "OwnerType")
    }

    /// The type of its values, if it can be selected. `zoned` is false where UTC times are kept without their zone.
    fn ty(&self, zoned: bool) -> Option<Type> {
        if self.attribute_of.is_some()
            || self.is_valid_for_read == Some(false)
            || self.is_valid_odata_attribute == Some(false)
        {
            return None;
        }
        // Makers can choose up to 10 places, but the standard `exchangerate` has 12.
        let places = self.precision.unwrap_or(12).clamp(0, 20) as u8;
        Some(match (self.type_name(), self.behaviour()) {
            ("StringType" | "MemoType" | "EntityNameType" | "MultiSelectPicklistType" | "ManagedPropertyType", _) => {
                Type::Text
            }
            ("IntegerType" | "BigIntType" | "PicklistType" | "StateType" | "StatusType", _) => Type::Integer,
            ("DecimalType", _) => Type::Decimal(38, places),
            // Its own precision may give way to that of a currency, which can have ten places.
            ("MoneyType", _) => Type::Decimal(38, 10),
            ("DoubleType", _) => Type::Float,
            ("BooleanType", _) => Type::Boolean,
            ("DateTimeType", Some("DateOnly")) => Type::Date,
            ("DateTimeType", Some("TimeZoneIndependent")) => Type::Timestamp,
            ("DateTimeType", _) if zoned => Type::TimestampUtc,
            ("DateTimeType", _) => Type::Timestamp,
            ("UniqueidentifierType" | "FileType", _) => Type::Guid,
            _ if self.is_lookup() => Type::Guid,
            _ => return None,
        })
    }
}

impl Entity {
    /// Whether changes can be asked for. Those of a many-to-many table also depend on both the tables that it joins.
    pub(crate) fn tracks_changes(&self) -> bool {
        self.change_tracking_enabled == Some(true) && self.is_intersect != Some(true)
    }

    /// A query for all that can be read of it. A lookup `x` also gives `x_entitytype`, and `xname` if it has one.
    pub(crate) fn query(&self, root: &Url, zoned: bool) -> Query {
        let mut columns = Vec::new();
        for (attribute, ty) in self.attributes.iter().filter_map(|attribute| Some((attribute, attribute.ty(zoned)?))) {
            let name = &attribute.logical_name;
            let property = if attribute.is_lookup() { format!("_{name}_value") } else { name.clone() };
            let column = |name, annotation, ty| Column {
                name,
                property: property.clone(),
                annotation,
                shape: Shape::Primitive(ty),
            };
            columns.push(column(name.clone(), None, ty));
            if attribute.is_lookup() {
                columns.push(column(format!("{name}_entitytype"), Some(TARGET), Type::Text));
                let is_display_name = |other: &&Attribute| {
                    other.attribute_of.as_ref() == Some(name) && other.logical_name == format!("{name}name")
                };
                columns.extend(
                    self.attributes
                        .iter()
                        .find(is_display_name)
                        .map(|other| column(other.logical_name.clone(), Some(DISPLAY_NAME), Type::Text)),
                );
            }
        }
        let mut url = root.clone();
        url.path_segments_mut().into_iter().for_each(|mut path| _ = path.pop_if_empty().push(&self.entity_set_name));
        let key = vec![self.primary_id_attribute.clone()];
        // Its next links resume after the last key, so they lose nothing.
        Query {
            name: self.logical_name.clone(),
            url,
            root: root.clone(),
            takes_or: true,
            columns,
            key,
            filter: None,
            selects: true,
            paging: Paging::Links,
            is_dataverse: true,
            hidden: Vec::new(),
            finops: None,
        }
    }
}
