//! Tables from definitions that were recorded in a real environment, as the XML of the SDK's `EntityMetadata`.

use std::io;

use quick_xml::events::Event;
use serde_json::{Map, Value, json};

use super::model::{Kind, Table};

/// The elements that are arrays in the Web API.
const LISTS: [&str; 8] = [
    "Attributes",
    "LocalizedLabels",
    "Options",
    "Targets",
    "ManyToOneRelationships",
    "OneToManyRelationships",
    "ManyToManyRelationships",
    "Privileges",
];
/// Those that stay text whatever they look like.
const TEXTS: [&str; 4] = ["Label", "Name", "LogicalName", "SchemaName"];

#[derive(Default)]
struct Element {
    name: String,
    is_nil: bool,
    text: String,
    children: Vec<(String, Value)>,
}

impl Element {
    fn json(self) -> (String, Value) {
        let name = self.name.as_str();
        let value = match self.children {
            _ if self.is_nil => Value::Null,
            items if LISTS.contains(&name) => items.into_iter().map(|(_, item)| item).collect(),
            members if !members.is_empty() => members.into_iter().collect::<Map<_, _>>().into(),
            _ if TEXTS.contains(&name) => self.text.into(),
            _ => self.text.parse().unwrap_or(Value::String(self.text)),
        };
        (self.name, value)
    }
}

/// The definition as the Web API gives it. Element names are those of its members.
fn to_json(xml: &str) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
    let mut reader = quick_xml::Reader::from_str(xml.trim_start_matches('\u{feff}'));
    reader.config_mut().expand_empty_elements = true;
    let mut open = vec![Element::default()];
    loop {
        let innermost = open.last_mut().ok_or("an element is closed twice")?;
        match reader.read_event()? {
            Event::Start(start) => {
                let is_nil = start.attributes().flatten().any(|attribute| attribute.key.local_name().as_ref() == "nil");
                open.push(Element { name: start.local_name().as_ref().into(), is_nil, ..Element::default() });
            }
            Event::Text(text) => innermost.text += &text,
            Event::GeneralRef(name) => innermost.text += &quick_xml::escape::unescape(&format!("&{};", &*name))?,
            Event::End(_) => {
                let closed = open.pop().unwrap_or_default().json();
                open.last_mut().ok_or("an element is closed twice")?.children.push(closed);
            }
            Event::Eof => return Ok(innermost.children.pop().ok_or("there is no element")?.1),
            _ => {}
        }
    }
}

/// Kinds hold their names for good, as those of built-in tables are literals.
fn lasting(text: &Value) -> &'static str {
    String::leak(text.as_str().unwrap_or_default().into())
}

fn kind(attribute: &Value) -> Kind {
    let number = |name: &str| attribute[name].as_u64().unwrap_or_default();
    match attribute["AttributeTypeName"]["Value"].as_str().unwrap_or_default().trim_end_matches("Type") {
        "Image" => Kind::Image,
        _ if attribute["AttributeOf"].is_string() => Kind::NameOf(lasting(&attribute["AttributeOf"]).into()),
        "String" => Kind::Text(number("MaxLength") as u32),
        "Memo" => Kind::Memo(number("MaxLength") as u32),
        "EntityName" => Kind::Text(128),
        "Integer" => Kind::Integer,
        "BigInt" => Kind::BigInt,
        "Decimal" => Kind::Decimal(number("Precision") as u8),
        "Money" => Kind::Money(number("Precision") as u8),
        "Double" => Kind::Double,
        "Boolean" => Kind::Boolean,
        "DateTime" => Kind::DateTime(lasting(&attribute["DateTimeBehavior"]["Value"])),
        "Picklist" => Kind::Choice(&[], None),
        "MultiSelectPicklist" => Kind::Choices(&[]),
        "State" => Kind::State,
        "Status" => Kind::Status,
        "Uniqueidentifier" | "File" => Kind::Guid,
        "Lookup" | "Customer" | "Owner" => {
            Kind::Lookup(Vec::leak(attribute["Targets"].as_array().into_iter().flatten().map(lasting).collect()))
        }
        _ => Kind::NameOf(String::new()),
    }
}

impl Table {
    /// A table with no rows, from the XML of its `EntityMetadata`. The definition is served as it was recorded.
    pub fn recorded(xml: &str) -> io::Result<Self> {
        let mut entity = to_json(xml).map_err(io::Error::other)?;
        let Value::Array(mut attributes) = entity["Attributes"].take() else {
            return Err(io::Error::other("the definition has no attributes"));
        };
        attributes.sort_by_key(|attribute| attribute["LogicalName"] != entity["PrimaryIdAttribute"]);
        let mut table = Table::new(lasting(&entity["LogicalName"]), lasting(&entity["EntitySetName"]));
        table.tracked = entity["ChangeTrackingEnabled"] == true;
        table.is_read_only = table.name == "activitypointer" || entity["IsIntersect"] == true;
        table.columns.clear();
        for attribute in attributes {
            let name = lasting(&attribute["LogicalName"]);
            table.columns.push((name.into(), kind(&attribute)));
            table.secured.extend((attribute["IsSecured"] == true).then(|| name.into()));
            table = table.defined(name, attribute);
        }
        let mut list = |name: &str| serde_json::from_value::<Vec<Value>>(entity[name].take()).unwrap_or_default();
        table.many_to_one = Some(list("ManyToOneRelationships"));
        table.many_to_many = list("ManyToManyRelationships");
        table.entity = json!({
            "DisplayName": entity["DisplayName"],
            "PrimaryNameAttribute": entity["PrimaryNameAttribute"],
            "IsIntersect": entity["IsIntersect"],
        });
        Ok(table)
    }
}
