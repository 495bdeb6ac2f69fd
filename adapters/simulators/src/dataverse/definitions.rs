//! `EntityDefinitions`.

use serde_json::{Value, json};

use super::Clearance;
use super::model::{Kind, Table, overlay};
use super::serve::{Call, Refusal};
use crate::filter::{Filter, Operand};

const NAMESPACE: &str = "Microsoft.Dynamics.CRM.";

fn metadata_id(name: &str) -> String {
    super::guid(name.bytes().fold(7, |id: u64, byte| id.wrapping_mul(31).wrapping_add(byte.into())))
}

/// A text in English, and a made-up French one.
pub(super) fn labels(label: &str) -> Value {
    let english = json!({ "Label": label, "LanguageCode": 1033 });
    let french = json!({ "Label": format!("{label} (fr)"), "LanguageCode": 1036 });
    json!({ "LocalizedLabels": [english, french], "UserLocalizedLabel": english })
}

fn option(value: usize, label: &str) -> Value {
    json!({ "Value": value, "Label": labels(label) })
}

/// A column's subtype, the properties that every attribute has, and those of the subtype.
fn attribute(table: &Table, name: &str, kind: &Kind) -> (&'static str, Value, Value) {
    let local = format!("{}_{name}", table.name);
    let set = |global: Option<&str>, options: Vec<Value>| json!({ "OptionSet": { "Name": global.unwrap_or(&local), "IsGlobal": global.is_some(), "Options": options } });
    let numbered = |labels: &[&str]| (1..).zip(labels).map(|(value, label)| option(value, label)).collect();
    let status = |state: usize, label| {
        let mut option = option(state + 1, label);
        option["State"] = state.into();
        option
    };
    let (subtype, type_name, mut own) = match kind {
        Kind::Text(length) => ("String", "String", json!({ "MaxLength": length })),
        Kind::Memo(length) => ("Memo", "Memo", json!({ "MaxLength": length })),
        Kind::Integer => ("Integer", "Integer", json!({})),
        Kind::BigInt => ("BigInt", "BigInt", json!({})),
        Kind::Decimal(places) => ("Decimal", "Decimal", json!({ "Precision": places })),
        Kind::Money(places) => ("Money", "Money", json!({ "Precision": places, "PrecisionSource": 2 })),
        Kind::Double => ("Double", "Double", json!({ "Precision": 5 })),
        Kind::Boolean => (
            "Boolean",
            "Boolean",
            json!({ "OptionSet": { "Name": local, "IsGlobal": false, "FalseOption": option(0, "No"), "TrueOption": option(1, "Yes") } }),
        ),
        Kind::DateTime(behaviour) => ("DateTime", "DateTime", json!({ "DateTimeBehavior": { "Value": behaviour } })),
        Kind::Choice(labels, global) => ("Picklist", "Picklist", set(*global, numbered(labels))),
        Kind::Choices(labels) => ("MultiSelectPicklist", "MultiSelectPicklist", set(None, numbered(labels))),
        Kind::State => ("State", "State", set(None, vec![option(0, "Active"), option(1, "Inactive")])),
        Kind::Status => ("Status", "Status", set(None, vec![status(0, "Active"), status(1, "Inactive")])),
        Kind::Guid => ("", "Uniqueidentifier", json!({})),
        Kind::Lookup(targets) => {
            ("Lookup", if targets.len() > 1 { "Customer" } else { "Lookup" }, json!({ "Targets": targets }))
        }
        Kind::Image => ("Image", "Image", json!({})),
        Kind::NameOf(_) => ("", "Virtual", json!({})),
    };
    let mut common = json!({
        "DisplayName": null,
        "MetadataId": metadata_id(&local),
        "LogicalName": name,
        "SchemaName": name,
        "AttributeType": if matches!(kind, Kind::Choices(_) | Kind::Image) { "Virtual" } else { type_name },
        "AttributeTypeName": { "Value": format!("{type_name}Type") },
        "AttributeOf": if let Kind::NameOf(other) = kind { Some(other) } else { None },
        "IsPrimaryId": name == table.columns[0].0,
        "IsValidForRead": true,
        "IsSecured": table.secured.iter().any(|secured| secured == name),
        "IsValidForCreate": table.is_writable(table.position(name).unwrap()).0,
        "IsValidForUpdate": table.is_writable(table.position(name).unwrap()).1,
        "IsValidODataAttribute": !matches!(kind, Kind::NameOf(_)) && table.position(name).unwrap() >= table.inherited,
    });
    for (member, value) in table.attributes.get(name).and_then(Value::as_object).into_iter().flatten() {
        for known in [&mut common, &mut own].into_iter().filter_map(|members| members.get_mut(member)) {
            *known = value.clone();
        }
    }
    (subtype, common, own)
}

fn entity(table: &Table) -> Value {
    let mut entity = json!({
        "DisplayName": labels(&(table.name[..1].to_uppercase() + &table.name[1..])),
        "IsIntersect": false,
        "MetadataId": metadata_id(&table.name),
        "LogicalName": table.name,
        "SchemaName": table.name,
        "EntitySetName": table.set,
        "PrimaryIdAttribute": table.columns[0].0,
        "PrimaryNameAttribute": table.primary_name().map(|column| &table.columns[column].0),
        "ChangeTrackingEnabled": table.tracked,
    });
    overlay(&mut entity, &table.entity);
    entity
}

/// Applies `$filter`, `$select` and `$expand`. An option set comes only when it is expanded.
fn shaped(mut items: Vec<Value>, call: &Call) -> Result<Vec<Value>, Refusal> {
    let Some(first) = items.first().cloned() else { return Ok(items) };
    let pointer = |path: &str| Some(format!("/{path}")).filter(|pointer| first.pointer(pointer).is_some());
    if let Some(filter) = call.option("$filter") {
        let filter = Filter::parse(filter, &pointer).map_err(Refusal::bad_query)?;
        let operand = |value: &Value| match value {
            Value::Null => Operand::Null,
            Value::String(text) => Operand::Text(text.to_lowercase()),
            other => Operand::of(&other.to_string()),
        };
        items.retain(|item| filter.holds(&|pointer| operand(item.pointer(pointer).unwrap_or(&Value::Null))));
    }
    let select: Option<Vec<_>> = call.option("$select").map(|names| names.split(',').collect());
    let expand = call.option("$expand").and_then(|expand| expand.split('(').next());
    if let Some(unknown) = select.iter().flatten().chain(&expand).find(|name| pointer(name).is_none()) {
        return Err(Refusal::bad_query(format!("Could not find a property named '{unknown}'")));
    }
    let is_shown = |name: &str| match name {
        "OptionSet" => expand == Some(name),
        _ => name == "MetadataId" || select.as_ref().is_none_or(|select| select.contains(&name)),
    };
    items.iter_mut().filter_map(Value::as_object_mut).for_each(|item| item.retain(|name, _| is_shown(name)));
    Ok(items)
}

/// `path` is what follows `EntityDefinitions`.
pub(super) fn answer(tables: &[Table], path: &str, call: &Call) -> Result<Value, Refusal> {
    if path.is_empty() {
        return Ok(json!({ "value": shaped(tables.iter().map(entity).collect(), call)? }));
    }
    let (key, rest) =
        path.strip_prefix('(').and_then(|path| path.split_once(')')).ok_or_else(|| Refusal::unknown_segment(path))?;
    let table =
        tables.iter().find(|table| key == format!("LogicalName='{}'", table.name) || key == metadata_id(&table.name));
    let table =
        table.ok_or_else(|| Refusal(404, "0x80060888", format!("EntityMetadata With Id = {key} does not exist.")))?;
    let attributes = table.columns.iter().map(|(name, kind)| attribute(table, name, kind));
    let cast = rest
        .strip_prefix("/Attributes/")
        .and_then(|cast| cast.strip_prefix(NAMESPACE)?.strip_suffix("AttributeMetadata"));
    let items = match (rest, cast) {
        ("", _) => return Ok(shaped(vec![entity(table)], call)?.pop().unwrap_or_default()),
        ("/Attributes", _) => attributes.map(|(_, common, _)| common).collect(),
        ("/Keys", _) => {
            let names = |key: &Vec<usize>| key.iter().map(|column| &table.columns[*column].0).collect::<Vec<_>>();
            let key = |key| json!({ "LogicalName": format!("{}_key", table.name), "KeyAttributes": names(key), "EntityKeyIndexStatus": "Active" });
            table.keys.iter().map(key).collect()
        }
        ("/ManyToManyRelationships", _) => {
            let joins =
                |it: &&Value| it["Entity1LogicalName"] == *table.name || it["Entity2LogicalName"] == *table.name;
            tables.iter().flat_map(|table| &table.many_to_many).filter(joins).cloned().collect()
        }
        ("/ManyToOneRelationships", _) if table.many_to_one.is_some() => table.many_to_one.clone().unwrap_or_default(),
        ("/ManyToOneRelationships", _) => {
            let of = |column: usize| {
                table.navigations(column).into_iter().map(move |(navigation, target)| {
                    json!({
                        "ReferencingAttribute": table.columns[column].0,
                        "ReferencedEntity": target,
                        "ReferencingEntityNavigationPropertyName": navigation,
                    })
                })
            };
            (0..table.columns.len()).flat_map(of).collect()
        }
        (_, Some("Enum")) => return Err(Refusal::bad_query("A cast to EnumAttributeMetadata is not supported".into())),
        (_, Some(cast)) => {
            let whole = |(_, mut common, own): (_, Value, Value)| {
                common.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
                common
            };
            attributes.filter(|(subtype, ..)| *subtype == cast).map(whole).collect()
        }
        _ => return Err(Refusal::unknown_segment(rest)),
    };
    Ok(json!({ "value": shaped(items, call)? }))
}

/// `sdkmessagefilters`, which says which tables take the bulk actions.
pub(super) fn messages(tables: &[Table], call: &Call) -> Result<Value, Refusal> {
    let of = |table: &Table| {
        let names = if table.takes_bulk { &["Create", "CreateMultiple", "UpdateMultiple"][..] } else { &["Create"] };
        let message = |name| json!({ "sdkmessagefilterid": metadata_id(name), "sdkmessageid": { "name": name }, "primaryobjecttypecode": table.name });
        names.iter().copied().map(message).collect::<Vec<_>>()
    };
    Ok(json!({ "value": shaped(tables.iter().flat_map(of).collect(), call)? }))
}

/// What follows `systemusers(id)/`: the user's roles, or rights to secured columns. One with no right is not listed.
pub(super) fn rights(tables: &[Table], clearance: Clearance, path: &str, call: &Call) -> Result<Value, Refusal> {
    match path {
        "systemuserroles_association" => {
            let name = if clearance == Clearance::Administrator { "System Administrator" } else { "Basic User" };
            Ok(json!({ "value": shaped(vec![json!({ "name": name })], call)? }))
        }
        "Microsoft.Dynamics.CRM.RetrievePrincipalAttributePrivileges()" => {
            let granted = tables.iter().filter(|_| clearance == Clearance::Profile);
            let id = |table: &Table, name: &String| {
                attribute(table, name, &table.columns[table.position(name).unwrap()].1).1["MetadataId"].take()
            };
            let ids = granted.flat_map(|table| table.secured.iter().map(move |name| id(table, name)));
            let privilege = |id| json!({ "AttributeId": id, "CanCreate": 4, "CanRead": 4, "CanUpdate": 4 });
            Ok(json!({ "AttributePrivileges": ids.map(privilege).collect::<Vec<_>>() }))
        }
        _ => Err(Refusal::unknown_segment(path)),
    }
}
