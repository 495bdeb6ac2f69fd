//! Fetches the definitions of chosen tables. Those of a whole environment take too long.

use futures::future::try_join_all;
use landfall_core::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Dataverse;
use super::entity::{Attribute, Entity};
use crate::service::{literal, with_options};

/// The table that every activity, such as `task` or `email`, derives from.
const ACTIVITY: &str = "activitypointer";

#[derive(Deserialize)]
pub(super) struct Collection<T> {
    pub value: Vec<T>,
}

/// A choice, state, status or yes-no column.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Choice {
    pub logical_name: String,
    pub option_set: Option<OptionSet>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct OptionSet {
    pub name: String,
    #[serde(default)]
    pub is_global: bool,
    #[serde(default)]
    options: Vec<ChoiceOption>,
    false_option: Option<ChoiceOption>,
    true_option: Option<ChoiceOption>,
}

impl OptionSet {
    pub(crate) fn options(&self) -> impl Iterator<Item = &ChoiceOption> {
        self.options.iter().chain(&self.false_option).chain(&self.true_option)
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct ChoiceOption {
    pub value: i64,
    /// For a status, its state.
    pub state: Option<i64>,
    pub label: Labels,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Labels {
    pub localized_labels: Vec<Label>,
    pub user_localized_label: Option<Label>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Label {
    pub label: String,
    pub language_code: i64,
}

impl Labels {
    /// The text in each language, the user's first.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &String> {
        self.user_localized_label.iter().chain(&self.localized_labels).map(|label| &label.label)
    }
}

/// A many-to-many relationship.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct ManyToMany {
    pub intersect_entity_name: String,
    pub entity1_logical_name: String,
    pub entity2_logical_name: String,
}

const ENTITY: &str =
    "LogicalName,EntitySetName,PrimaryIdAttribute,PrimaryNameAttribute,DisplayName,ChangeTrackingEnabled,IsIntersect";

/// Each subtype with properties that are needed, the types that it covers, and those properties.
const DETAILS: [(&str, &[&str], &str); 7] = [
    ("String", &["StringType"], "MaxLength"),
    ("Memo", &["MemoType"], "MaxLength"),
    ("Decimal", &["DecimalType"], "Precision"),
    ("Double", &["DoubleType"], "Precision"),
    ("Money", &["MoneyType"], "Precision,PrecisionSource"),
    ("DateTime", &["DateTimeType"], "DateTimeBehavior"),
    ("Lookup", &["LookupType", "CustomerType", "OwnerType"], "Targets"),
];

impl Dataverse {
    pub(super) async fn definitions<T: DeserializeOwned>(
        &self,
        path: &str,
        options: &[(&str, String)],
    ) -> Result<Vec<T>> {
        let url =
            self.root.join(path).map_err(|cause| Error::config("the table's name is not valid").caused_by(cause))?;
        // Without this, a column that was just added can be missing for half a minute.
        let found: Collection<T> =
            self.service.json(&with_options(&url, options), &[("consistency", "Strong".into())]).await?;
        Ok(found.value)
    }

    async fn attributes<T: DeserializeOwned>(
        &self,
        entity: &Entity,
        subtype: Option<&str>,
        options: &[(&str, String)],
    ) -> Result<Vec<T>> {
        let cast =
            subtype.map(|subtype| format!("/Microsoft.Dynamics.CRM.{subtype}AttributeMetadata")).unwrap_or_default();
        self.definitions(
            &format!("EntityDefinitions(LogicalName={})/Attributes{cast}", literal(&entity.logical_name)),
            options,
        )
        .await
    }

    /// A table without its columns, by its logical name or that of its entity set.
    pub(crate) async fn find(&self, name: &str) -> Result<Entity> {
        let select = ENTITY.into();
        let filter = format!("LogicalName eq {} or EntitySetName eq {}", literal(&name.to_lowercase()), literal(name));
        let mut found: Vec<Entity> =
            self.definitions("EntityDefinitions", &[("$select", select), ("$filter", filter)]).await?;
        found.sort_by_key(|entity| entity.logical_name.eq_ignore_ascii_case(name));
        found.pop().ok_or_else(|| Error::config(format!("the environment has no table with the logical name {name:?}")))
    }

    /// Those of some tables that exist, without their columns.
    pub(crate) async fn find_all(&self, names: &[&String]) -> Result<Vec<Entity>> {
        let mut found = Vec::new();
        for names in names.chunks(20) {
            let tests: Vec<_> = names.iter().map(|name| format!("LogicalName eq {}", literal(name))).collect();
            let options = [("$select", ENTITY.into()), ("$filter", tests.join(" or "))];
            found.extend(self.definitions::<Entity>("EntityDefinitions", &options).await?);
        }
        Ok(found)
    }

    /// A table's keys or relationships of one kind.
    pub(crate) async fn related<T: DeserializeOwned>(
        &self,
        entity: &Entity,
        what: &str,
        select: &str,
    ) -> Result<Vec<T>> {
        let path = format!("EntityDefinitions(LogicalName={})/{what}", literal(&entity.logical_name));
        self.definitions(&path, &[("$select", select.into())]).await
    }

    pub(crate) async fn many_to_many(&self, entity: &Entity) -> Result<Vec<ManyToMany>> {
        self.related(entity, "ManyToManyRelationships", "IntersectEntityName,Entity1LogicalName,Entity2LogicalName")
            .await
    }

    /// A table with its columns, the id first.
    pub(crate) async fn describe(&self, name: &str) -> Result<Entity> {
        let mut entity = self.find(name).await?;
        let select =
            "LogicalName,AttributeType,AttributeTypeName,AttributeOf,IsValidForRead,IsValidForCreate,IsValidForUpdate,IsValidODataAttribute,IsSecured,DisplayName".into();
        let mut attributes: Vec<Attribute> = self.attributes(&entity, None, &[("$select", select)]).await?;
        if entity.primary_id_attribute == "activityid" && entity.logical_name != ACTIVITY {
            self.admit_inherited(&mut attributes).await?;
        }
        let needed = DETAILS
            .iter()
            .filter(|(_, types, _)| attributes.iter().any(|attribute| types.contains(&attribute.type_name())));
        let fetch = async |subtype, property| {
            self.attributes::<Attribute>(&entity, Some(subtype), &[("$select", format!("LogicalName,{property}"))])
                .await
        };
        let fetches: Vec<_> = needed.map(|(subtype, _, property)| fetch(*subtype, *property)).collect();
        for detail in try_join_all(fetches).await?.into_iter().flatten() {
            if let Some(attribute) =
                attributes.iter_mut().find(|attribute| attribute.logical_name == detail.logical_name)
            {
                let Attribute { max_length, precision, precision_source, date_time_behavior, targets, .. } = detail;
                *attribute = Attribute {
                    max_length,
                    precision,
                    precision_source,
                    date_time_behavior,
                    targets,
                    ..attribute.clone()
                };
            }
        }
        attributes.sort_by_key(|attribute| {
            (attribute.logical_name != entity.primary_id_attribute, attribute.logical_name.clone())
        });
        entity.attributes = attributes;
        Ok(entity)
    }

    /// An activity's definition denies the Web API the columns that it inherits, but they are served.
    async fn admit_inherited(&self, attributes: &mut [Attribute]) -> Result<()> {
        let base = Entity { logical_name: ACTIVITY.into(), ..Entity::default() };
        let select = [("$select", "LogicalName,IsValidODataAttribute".into())];
        let mut inherited: Vec<Attribute> = self.attributes(&base, None, &select).await?;
        inherited.retain(|attribute| attribute.is_valid_odata_attribute == Some(true));
        for attribute in attributes {
            if inherited.iter().any(|base| base.logical_name == attribute.logical_name) {
                attribute.is_valid_odata_attribute = Some(true);
            }
        }
        Ok(())
    }

    /// A table's columns of one kind of choice, such as `Picklist`, with their options. The service wants them apart.
    pub(crate) async fn choices(&self, entity: &Entity, subtype: &str) -> Result<Vec<Choice>> {
        if !entity.attributes.iter().any(|attribute| attribute.type_name().strip_suffix("Type") == Some(subtype)) {
            return Ok(Vec::new());
        }
        self.attributes(entity, Some(subtype), &[("$select", "LogicalName".into()), ("$expand", "OptionSet".into())])
            .await
    }
}
