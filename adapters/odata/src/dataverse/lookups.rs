//! The tables that a sink's lookups lead to, and the columns by which their rows are named.

use landfall_core::names::{same, suggestion};
use landfall_core::{Error, Result, Type};
use serde::Deserialize;

use super::Dataverse;
use super::entity::{Attribute, Entity, Wrapped};
use crate::query::Query;
use crate::sink::remote::{Coding, Field, Lookup, LookupTarget};

/// A `lookup` setting.
#[derive(Debug, Clone)]
pub(super) struct Setting {
    pub column: String,
    pub table: String,
    pub key: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Relationship {
    referencing_attribute: String,
    referenced_entity: String,
    referencing_entity_navigation_property_name: Option<String>,
}

fn navigation(relationships: &[Relationship], attribute: &Attribute, table: &str) -> Option<String> {
    let is_target = attribute.targets.iter().flatten().any(|target| same(target, table));
    // The owner has one relationship, to an abstract table, for both users and teams.
    let leads_there = |relationship: &&Relationship| {
        relationship.referencing_attribute == attribute.logical_name
            && (same(&relationship.referenced_entity, table)
                || (relationship.referenced_entity == "owner" && is_target))
    };
    relationships.iter().find(leads_there)?.referencing_entity_navigation_property_name.clone()
}

impl Dataverse {
    /// The query for a table's id and primary name.
    fn names_of(&self, table: &Entity) -> Query {
        let attribute = |name: &String, ty: &str| Attribute {
            logical_name: name.clone(),
            attribute_type_name: Some(Wrapped { value: ty.into() }),
            ..Attribute::default()
        };
        let name = table.primary_name_attribute.iter().map(|name| attribute(name, "StringType"));
        let attributes = [attribute(&table.primary_id_attribute, "UniqueidentifierType")].into_iter().chain(name);
        Entity { attributes: attributes.collect(), ..table.clone() }.query(&self.root, true)
    }

    /// The query for a table's id and the column that a setting names.
    async fn keys_of(&self, own: &Query, setting: &Setting) -> Result<Query> {
        let mut query = match same(&setting.table, &own.name) {
            true => own.clone(),
            false => self.describe(&setting.table).await?.query(&self.root, true),
        };
        let columns = query.key.iter().chain([&setting.key]).map(|name| query.column(name).cloned());
        query.columns = columns.collect::<Result<_>>()?;
        Ok(query)
    }

    /// Sets the coding of each lookup that can be written. One in a key is compared as it is given, so takes no names.
    pub(super) async fn add_lookups(
        &self,
        entity: &Entity,
        settings: &[Setting],
        keys: &[Vec<String>],
        fields: &mut [Field],
    ) -> Result<()> {
        let lookups: Vec<_> = entity.attributes.iter().filter(|attribute| attribute.is_lookup()).collect();
        let names = || lookups.iter().map(|attribute| attribute.logical_name.as_str());
        if let Some(Setting { column, .. }) = settings.iter().find(|it| !names().any(|known| same(known, &it.column))) {
            let table = &entity.logical_name;
            return Err(Error::config(format!("{table} has no lookup {column:?}{}", suggestion(column, names()))));
        }
        let select = "ReferencingAttribute,ReferencedEntity,ReferencingEntityNavigationPropertyName";
        let relationships: Vec<Relationship> = self.related(entity, "ManyToOneRelationships", select).await?;
        let mut tables: Vec<_> = lookups.iter().flat_map(|attribute| attribute.targets.iter().flatten()).collect();
        tables.sort();
        tables.dedup();
        let tables = self.find_all(&tables).await?;
        let own = entity.query(&self.root, true);
        for attribute in lookups {
            let name = &attribute.logical_name;
            let Some(field) = fields.iter_mut().find(|field| field.def.name == *name && !field.def.generated) else {
                continue;
            };
            let mut targets = Vec::new();
            for setting in settings.iter().filter(|setting| same(&setting.column, name)) {
                let navigation = navigation(&relationships, attribute, &setting.table).ok_or_else(|| {
                    let targets = attribute.targets.as_deref().unwrap_or_default().join(" or ");
                    Error::config(format!("the lookup {name:?} leads to {targets}, not to {:?}", setting.table))
                })?;
                targets.push(LookupTarget { navigation, query: self.keys_of(&own, setting).await? });
            }
            let by_key = !targets.is_empty();
            for table in tables.iter().filter(|_| !by_key) {
                let navigation = navigation(&relationships, attribute, &table.logical_name);
                targets.extend(navigation.map(|navigation| LookupTarget { navigation, query: self.names_of(table) }));
            }
            if targets.is_empty() {
                field.def.unsupported = Some("lookup that the Web API cannot set".into());
                continue;
            }
            let is_by_id = |target: &LookupTarget| target.name_column() == Some(&target.query.columns[0]);
            let only_ids =
                if by_key { targets.iter().all(is_by_id) } else { keys.iter().any(|key| key.contains(name)) };
            field.def.ty = if only_ids { Type::Guid } else { Type::Text };
            field.coding = Coding::Lookup(Lookup { column: name.clone(), targets, by_key: by_key && !only_ids });
        }
        Ok(())
    }
}
