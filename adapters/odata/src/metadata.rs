//! A service's `$metadata` document.

use std::collections::BTreeMap;

use landfall_core::{Error, Result, Type};
use quick_xml::XmlVersion;
use quick_xml::events::{BytesStart, Event};

/// The entity types and sets of an OData v4 service. Type names are qualified by their namespace, never an alias.
#[derive(Debug, Clone, Default)]
pub(crate) struct Metadata {
    /// Each entity type, with what it inherits.
    pub entity_types: BTreeMap<String, EntityType>,
    /// The name of each entity set's type.
    pub entity_sets: BTreeMap<String, String>,
    /// The underlying type of each type definition, and `None` for each enumeration.
    scalars: BTreeMap<String, Option<String>>,
    /// The value and name of each enumeration's members.
    members: BTreeMap<String, Vec<(i64, String)>>,
}

/// An entity type.
#[derive(Debug, Clone, Default)]
pub(crate) struct EntityType {
    /// The names of its key's properties.
    pub key: Vec<String>,
    /// Its structural properties.
    pub properties: Vec<Property>,
    /// The type that each navigation property leads to.
    navigations: BTreeMap<String, String>,
    base: Option<String>,
}

/// A structural property.
#[derive(Debug, Clone, Default)]
pub(crate) struct Property {
    /// Its name.
    pub name: String,
    /// Its type, such as `Edm.String`.
    pub type_name: String,
    precision: Option<u8>,
    scale: Option<u8>,
}

/// How a property's values are read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Shape {
    Primitive(Type),
    /// A decimal with no fixed scale.
    Number,
    /// A member's name, with the qualified name of the enumeration.
    Enum(String),
    /// A collection, a complex or a geographic value, kept as JSON text.
    Json,
    /// It does not come with its entity.
    Stream,
}

#[derive(Default)]
struct Parser {
    metadata: Metadata,
    namespace: String,
    aliases: BTreeMap<String, String>,
    /// The entity type whose element is open.
    open: Option<String>,
    /// The enumeration that was last opened.
    enumeration: String,
    version: Option<String>,
}

impl Parser {
    fn start(&mut self, element: &BytesStart<'_>) -> Option<()> {
        let attribute = |name: &str| {
            Some(element.try_get_attribute(name).ok()??.normalized_value(XmlVersion::Implicit1_0).ok()?.into_owned())
        };
        let qualified = || Some(format!("{}.{}", self.namespace, attribute("Name")?));
        let open = self.open.as_ref().and_then(|name| self.metadata.entity_types.get_mut(name));
        match (element.local_name().as_ref(), open) {
            ("Edmx", _) => self.version = attribute("Version"),
            ("Schema", _) => {
                self.namespace = attribute("Namespace")?;
                self.aliases.extend(attribute("Alias").map(|alias| (alias, self.namespace.clone())));
            }
            ("EntityType", _) => {
                let name = qualified()?;
                self.metadata
                    .entity_types
                    .insert(name.clone(), EntityType { base: attribute("BaseType"), ..EntityType::default() });
                self.open = Some(name);
            }
            ("ComplexType", _) => self.open = None,
            ("EnumType", _) => {
                self.enumeration = qualified()?;
                self.metadata.scalars.insert(self.enumeration.clone(), None);
            }
            ("Member", _) => {
                let members = self.metadata.members.entry(self.enumeration.clone()).or_default();
                let value = attribute("Value").and_then(|value| value.parse().ok()).unwrap_or(members.len() as i64);
                members.push((value, attribute("Name")?));
            }
            ("TypeDefinition", _) => _ = self.metadata.scalars.insert(qualified()?, Some(attribute("UnderlyingType")?)),
            ("EntitySet", _) => _ = self.metadata.entity_sets.insert(attribute("Name")?, attribute("EntityType")?),
            ("PropertyRef", Some(entity)) => entity.key.push(attribute("Name")?),
            ("NavigationProperty", Some(entity)) => {
                let ty = attribute("Type").unwrap_or_default();
                entity.navigations.insert(attribute("Name")?, ty.trim_start_matches("Collection(").replace(')', ""));
            }
            ("Property", Some(entity)) => entity.properties.push(Property {
                name: attribute("Name")?,
                type_name: attribute("Type")?,
                precision: attribute("Precision").and_then(|digits| digits.parse().ok()),
                scale: attribute("Scale").and_then(|digits| digits.parse().ok()),
            }),
            _ => {}
        }
        Some(())
    }

    fn finish(mut self) -> Metadata {
        let resolve = |name: &mut String| {
            if let Some((namespace, local)) =
                name.rsplit_once('.').and_then(|(alias, local)| Some((self.aliases.get(alias)?, local)))
            {
                *name = format!("{namespace}.{local}");
            }
        };
        self.metadata.entity_sets.values_mut().for_each(resolve);
        for entity in self.metadata.entity_types.values_mut() {
            entity
                .base
                .iter_mut()
                .chain(entity.navigations.values_mut())
                .chain(entity.properties.iter_mut().map(|property| &mut property.type_name))
                .for_each(resolve);
        }
        let declared = self.metadata.entity_types.clone();
        for entity in self.metadata.entity_types.values_mut() {
            let base_of = |entity: &EntityType| declared.get(entity.base.as_ref()?);
            // A document whose types inherit in a circle is wrong, but must not hang.
            for base in std::iter::successors(base_of(entity), |base| base_of(base)).take(32).collect::<Vec<_>>() {
                entity.properties.splice(0..0, base.properties.iter().cloned());
                if entity.key.is_empty() {
                    entity.key = base.key.clone();
                }
            }
        }
        self.metadata
    }
}

impl Metadata {
    /// Parses a CSDL document in XML.
    pub(crate) fn parse(document: &[u8]) -> Result<Self> {
        let (mut xml, mut parser) = (quick_xml::Reader::from_reader(document), Parser::default());
        let invalid = |at: u64| Error::storage(format!("`$metadata` is not valid at byte {at}"));
        loop {
            match xml.read_event().map_err(|cause| invalid(xml.error_position()).caused_by(cause))? {
                Event::Start(element) | Event::Empty(element) => {
                    parser.start(&element).ok_or_else(|| invalid(xml.buffer_position()))?
                }
                Event::End(element) if element.local_name().as_ref() == "EntityType" => parser.open = None,
                Event::Eof if parser.version.as_ref().is_some_and(|version| version.starts_with("4.")) => {
                    return Ok(parser.finish());
                }
                Event::Eof => return Err(Error::config("`$metadata` is not that of an OData v4 service")),
                _ => {}
            }
        }
    }

    /// The name of the type at the end of a path of a set and navigation properties, or else of the set of that name.
    pub(crate) fn type_at(&self, path: &[String]) -> Option<&String> {
        let (first, rest) = path.split_first()?;
        let follow = |from: &String, name: &String| self.entity_types.get(from)?.navigations.get(name);
        let followed = self.entity_sets.get(first).and_then(|start| rest.iter().try_fold(start, follow));
        followed.or_else(|| self.entity_sets.get(path.last()?))
    }

    /// The names of the members of an entity type's enumerations, in the order of their values.
    pub(crate) fn enums(&self, entity: &EntityType) -> crate::finops::Enums {
        let of = |property: &Property| {
            let mut members = self.members.get(&property.type_name)?.clone();
            members.sort();
            Some((property.type_name.clone(), members.into_iter().map(|(_, name)| name).collect()))
        };
        entity.properties.iter().filter_map(of).collect()
    }

    pub(crate) fn shape(&self, property: &Property) -> Shape {
        let name = match self.scalars.get(&property.type_name) {
            Some(None) => return Shape::Enum(property.type_name.clone()),
            Some(Some(underlying)) => underlying,
            None => &property.type_name,
        };
        Shape::Primitive(match name.strip_prefix("Edm.").unwrap_or_default() {
            "String" => Type::Text,
            "Byte" | "SByte" | "Int16" | "Int32" | "Int64" => Type::Integer,
            "Single" | "Double" => Type::Float,
            // The standard's default scale is 0, but many services leave it out and mean any.
            "Decimal" => match (property.precision.unwrap_or(38), property.scale) {
                (precision @ 1..=38, Some(scale)) if scale <= precision => Type::Decimal(precision, scale),
                _ => return Shape::Number,
            },
            "Boolean" => Type::Boolean,
            "Date" => Type::Date,
            "TimeOfDay" => Type::Time,
            "DateTimeOffset" => Type::TimestampUtc,
            "Duration" => Type::Duration,
            "Guid" => Type::Guid,
            "Binary" => Type::Binary,
            "Stream" => return Shape::Stream,
            _ => return Shape::Json,
        })
    }
}
