//! The environment's tables and rows.

use std::collections::{BTreeMap, HashMap};

use chrono::{SecondsFormat, Utc};
use serde_json::{Value, json};

/// The type of a column.
#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    /// A line of text, with its greatest length.
    Text(u32),
    /// Long text, with its greatest length.
    Memo(u32),
    /// A 32-bit whole number.
    Integer,
    /// A 64-bit whole number.
    BigInt,
    /// An exact number, with its places.
    Decimal(u8),
    /// Money, with its places.
    Money(u8),
    /// A floating-point number.
    Double,
    /// Yes or no.
    Boolean,
    /// A date or time, with its behaviour: `UserLocal`, `DateOnly` or `TimeZoneIndependent`.
    DateTime(&'static str),
    /// A choice of these labels, numbered from 1. It is global if it names its set.
    Choice(&'static [&'static str], Option<&'static str>),
    /// Any number of these labels, numbered from 1.
    Choices(&'static [&'static str]),
    /// Active (0) or inactive (1).
    State,
    /// Active (1) or inactive (2).
    Status,
    /// A GUID.
    Guid,
    /// A reference to a row of one of these tables. Its value is written `table/guid/name`.
    Lookup(&'static [&'static str]),
    /// An image, whose value is a thumbnail.
    Image,
    /// The display name of another column. It cannot be selected.
    NameOf(String),
}

/// A table's definition and rows.
#[derive(Debug, Clone)]
pub struct Table {
    pub(super) name: String,
    pub(super) set: String,
    pub(super) tracked: bool,
    pub(super) columns: Vec<(String, Kind)>,
    /// In the order that the service gives them.
    pub(super) rows: BTreeMap<Place, Row>,
    /// The version at which each deleted id was deleted.
    pub(super) deletes: Vec<(i64, String)>,
    /// Delta links from before this version have expired.
    pub(super) tracked_since: i64,
    pub(super) takes_bulk: bool,
    pub(super) is_read_only: bool,
    /// Members of the table's definition, and of each column's, that take the place of the usual ones.
    pub(super) entity: Value,
    pub(super) attributes: HashMap<String, Value>,
    /// The relationships of its lookups, if they were recorded.
    pub(super) many_to_one: Option<Vec<Value>>,
    pub(super) many_to_many: Vec<Value>,
    /// How many of its first columns come from `activitypointer`.
    pub(super) inherited: usize,
    /// The names of the columns that column security guards.
    pub(super) secured: Vec<String>,
    /// The columns of each alternate key.
    pub(super) keys: Vec<Vec<usize>>,
    /// The row that has each value of each alternate key.
    pub(super) index: HashMap<(usize, Vec<String>), Place>,
}

/// Sets the members of one JSON object in another.
pub(super) fn overlay(object: &mut Value, members: &Value) {
    for (name, value) in members.as_object().into_iter().flatten() {
        object[name] = value.clone();
    }
}

/// A GUID's place in SQL Server's order, which starts at its last group.
pub(super) type Place = [u8; 16];

pub(super) fn place(id: &str) -> Option<Place> {
    let is_guid = id.len() == 36 && [8, 13, 18, 23].iter().all(|at| id.as_bytes()[*at] == b'-');
    let bytes = u128::from_str_radix(&id.replace('-', ""), 16).ok().filter(|_| is_guid)?.to_be_bytes();
    Some([10, 11, 12, 13, 14, 15, 8, 9, 7, 6, 5, 4, 3, 2, 1, 0].map(|at| bytes[at]))
}

#[derive(Debug, Clone, Default)]
pub(super) struct Row {
    pub version: i64,
    /// The text of each column's value. It may be shorter than the columns.
    pub cells: Vec<Option<Box<str>>>,
}

impl Row {
    pub(super) fn get(&self, column: usize) -> Option<&str> {
        self.cells.get(column)?.as_deref()
    }
}

impl Table {
    /// A table with its id, `modifiedon` and `versionnumber`, that tracks changes.
    pub fn new(name: &str, set: &str) -> Self {
        let columns = vec![
            (format!("{name}id"), Kind::Guid),
            ("modifiedon".into(), Kind::DateTime("UserLocal")),
            ("versionnumber".into(), Kind::BigInt),
        ];
        Self {
            name: name.into(),
            set: set.into(),
            tracked: true,
            columns,
            rows: BTreeMap::new(),
            deletes: Vec::new(),
            tracked_since: 0,
            takes_bulk: true,
            is_read_only: false,
            entity: json!({}),
            attributes: HashMap::new(),
            many_to_one: None,
            many_to_many: Vec::new(),
            inherited: 0,
            secured: Vec::new(),
            keys: Vec::new(),
            index: HashMap::new(),
        }
    }

    /// The base of all activities, with `activityid`, `subject` and `ownerid`.
    pub fn activity_pointer() -> Self {
        let mut table = Self::new("activitypointer", "activitypointers");
        table.columns[0].0 = "activityid".into();
        table.is_read_only = true;
        table.column("subject", Kind::Text(200)).column("ownerid", Kind::Lookup(&["systemuser"]))
    }

    /// An activity. Its inherited columns are served, although their `IsValidODataAttribute` is false.
    pub fn activity(name: &str, set: &str) -> Self {
        let base = Self::activity_pointer();
        Self { name: name.into(), set: set.into(), inherited: base.columns.len(), is_read_only: false, ..base }
    }

    /// Adds an alternate key on columns that it has.
    #[must_use]
    pub fn key(mut self, columns: &[&str]) -> Self {
        self.keys.push(columns.iter().map(|name| self.position(name).unwrap()).collect());
        self
    }

    /// Puts a column under column security.
    #[must_use]
    pub fn secured(mut self, column: &str) -> Self {
        self.secured.push(column.into());
        self
    }

    /// Turns the bulk actions off.
    #[must_use]
    pub fn without_bulk(mut self) -> Self {
        self.takes_bulk = false;
        self
    }

    /// Sets members of a column's definition, such as `PrecisionSource`.
    #[must_use]
    pub fn defined(mut self, column: &str, members: Value) -> Self {
        overlay(self.attributes.entry(column.into()).or_insert_with(|| json!({})), &members);
        self
    }

    /// A member of a column's definition, if it was set or recorded.
    pub(super) fn member(&self, column: usize, name: &str) -> &Value {
        self.attributes.get(&self.columns[column].0).map_or(&Value::Null, |attribute| &attribute[name])
    }

    /// The value of each of a column's options, and for a status its state.
    pub(super) fn options(&self, column: usize) -> Vec<(i64, i64)> {
        let number = |value: &Value| value.as_i64().unwrap_or_default();
        match (self.member(column, "OptionSet")["Options"].as_array(), &self.columns[column].1) {
            (Some(options), _) => options.iter().map(|it| (number(&it["Value"]), number(&it["State"]))).collect(),
            (_, Kind::Choice(labels, _) | Kind::Choices(labels)) => {
                (1..).take(labels.len()).map(|it| (it, 0)).collect()
            }
            (_, Kind::State) => vec![(0, 0), (1, 0)],
            (_, Kind::Status) => vec![(1, 0), (2, 1)],
            _ => Vec::new(),
        }
    }

    /// The column that a lookup shows of its rows.
    pub(super) fn primary_name(&self) -> Option<usize> {
        let first_text = || self.columns.iter().position(|(_, kind)| matches!(kind, Kind::Text(_)));
        self.entity["PrimaryNameAttribute"].as_str().map_or_else(first_text, |name| self.position(name))
    }

    /// Whether a column can be set on create, and on update.
    pub(super) fn is_writable(&self, column: usize) -> (bool, bool) {
        if let Some(on_create) = self.member(column, "IsValidForCreate").as_bool() {
            return (on_create, self.member(column, "IsValidForUpdate") == true);
        }
        match (self.columns[column].0.as_str(), &self.columns[column].1) {
            ("modifiedon" | "versionnumber", _) | (_, Kind::NameOf(_)) => (false, false),
            (_, Kind::State) => (false, true),
            (name, _) => (true, column > 0 && name != "overriddencreatedon"),
        }
    }

    /// The navigation name and the target of each way to set a lookup. It is never the column's own name.
    pub(super) fn navigations(&self, column: usize) -> Vec<(String, &'static str)> {
        match &self.columns[column] {
            (name, Kind::Lookup(targets)) if self.many_to_one.is_some() => {
                let navigation = |target: &&'static str| {
                    let mut relationships = self.many_to_one.iter().flatten();
                    let leads_there =
                        |it: &&Value| it["ReferencedEntity"] == *target || it["ReferencedEntity"] == "owner";
                    let found = relationships.find(|it| it["ReferencingAttribute"] == **name && leads_there(it))?;
                    Some((found["ReferencingEntityNavigationPropertyName"].as_str()?.into(), *target))
                };
                targets.iter().filter_map(navigation).collect()
            }
            (name, Kind::Lookup([only])) => vec![(name[..1].to_uppercase() + &name[1..], *only)],
            (name, Kind::Lookup(targets)) => {
                targets.iter().map(|target| (format!("{name}_{target}"), *target)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// A row's entries in the index. Keys ignore case, and one with an empty part is not enforced.
    pub(super) fn entries(&self, row: &Row) -> Vec<(usize, Vec<String>)> {
        let part = |column: &usize| match self.columns[*column].1 {
            Kind::Lookup(_) => row.get(*column)?.split('/').nth(1).map(String::from),
            _ => row.get(*column).map(str::to_lowercase),
        };
        let entry = |(number, key): (usize, &Vec<usize>)| Some((number, key.iter().map(part).collect::<Option<_>>()?));
        self.keys.iter().enumerate().filter_map(entry).collect()
    }

    /// Puts a row in a place, or empties it, and returns the row that was there.
    pub(super) fn store(&mut self, place: Place, row: Option<Row>) -> Option<Row> {
        let old = self.rows.remove(&place);
        for entry in old.iter().flat_map(|old| self.entries(old)).collect::<Vec<_>>() {
            self.index.remove(&entry);
        }
        if let Some(row) = row {
            self.index.extend(self.entries(&row).into_iter().map(|entry| (entry, place)));
            self.rows.insert(place, row);
        }
        old
    }

    /// Turns change tracking off.
    #[must_use]
    pub fn untracked(mut self) -> Self {
        self.tracked = false;
        self
    }

    /// Leaves out `modifiedon` or `versionnumber`.
    #[must_use]
    pub fn without(mut self, column: &str) -> Self {
        self.columns.retain(|(name, _)| name != column);
        self
    }

    /// Adds a column.
    #[must_use]
    pub fn column(mut self, name: &str, kind: Kind) -> Self {
        self.set_column(name, kind);
        self
    }

    pub(super) fn set_column(&mut self, name: &str, kind: Kind) {
        match self.position(name) {
            Some(column) => self.columns[column].1 = kind,
            None => {
                let is_named =
                    matches!(kind, Kind::Lookup(_) | Kind::Choice(..) | Kind::State | Kind::Status | Kind::Boolean);
                self.columns.push((name.into(), kind));
                self.columns.extend(is_named.then(|| (format!("{name}name"), Kind::NameOf(name.into()))));
            }
        }
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|(known, _)| known == name)
    }

    /// The name of a column's property, if it has one.
    pub(super) fn property(&self, column: usize) -> Option<String> {
        match &self.columns[column] {
            (_, Kind::NameOf(_)) => None,
            _ if ["IsValidODataAttribute", "IsValidForRead"].iter().any(|it| self.member(column, it) == false) => None,
            (name, Kind::Lookup(_)) => Some(format!("_{name}_value")),
            (name, _) => Some(name.clone()),
        }
    }

    pub(super) fn by_property(&self, property: &str) -> Option<usize> {
        let name = property.strip_prefix('_').and_then(|rest| rest.strip_suffix("_value")).unwrap_or(property);
        self.position(name).filter(|column| self.property(*column).as_deref() == Some(property))
    }

    /// Sets some cells of a row. An empty text clears one.
    pub(super) fn write(&mut self, id: &str, values: &[(&str, &str)], version: Option<i64>) {
        self.store(place(id).unwrap(), Some(self.written(id, values, version)));
    }

    /// A row as [`Table::write`] would leave it.
    pub(super) fn written(&self, id: &str, values: &[(&str, &str)], version: Option<i64>) -> Row {
        let stamps = version.map(|version| {
            [
                ("modifiedon", Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true)),
                ("versionnumber", version.to_string()),
            ]
        });
        let stamps = stamps.iter().flatten().filter_map(|(name, value)| Some((self.position(name)?, value.as_str())));
        let given = values
            .iter()
            .map(|(name, value)| (self.position(name).unwrap_or_else(|| panic!("no column {name}")), *value));
        let cells: Vec<_> = [(0, id)].into_iter().chain(stamps).chain(given).collect();
        let mut row = self.rows.get(&place(id).unwrap()).cloned().unwrap_or_default();
        row.version = version.unwrap_or(row.version);
        row.cells.resize(self.columns.len(), None);
        for (column, value) in cells {
            if let Kind::Text(limit) | Kind::Memo(limit) = self.columns[column].1 {
                assert!(
                    value.encode_utf16().count() <= limit as usize,
                    "{value:?} is too long for {}",
                    self.columns[column].0
                );
            }
            row.cells[column] = (!value.is_empty()).then(|| value.into());
        }
        row
    }

    /// Appends a row as JSON. Numbers are written digit for digit, and annotations come before their property.
    pub(super) fn render(
        &self,
        row: &Row,
        columns: &[(usize, String)],
        annotated: &dyn Fn(&str) -> bool,
        out: &mut String,
    ) {
        out.push_str(&format!(r#"{{"@odata.etag":"W/\"{}\"""#, row.version));
        let mut member = |name: &str, annotation: &str, value: &str| match annotation {
            "" => out.extend([",\"", name, "\":", value]),
            _ if annotated(annotation) => out.extend([",\"", name, "@", annotation, "\":", value]),
            _ => {}
        };
        for (column, property) in columns {
            match (row.get(*column), &self.columns[*column].1) {
                (None, _) => member(property, "", "null"),
                (Some(value), Kind::Lookup(_)) => {
                    let [table, id, name] = value.splitn(3, '/').collect::<Vec<_>>()[..] else {
                        panic!("{value:?} is not table/guid/name")
                    };
                    member(property, "OData.Community.Display.V1.FormattedValue", &json!(name).to_string());
                    member(property, "Microsoft.Dynamics.CRM.lookuplogicalname", &json!(table).to_string());
                    member(property, "", &json!(id).to_string());
                }
                (
                    Some(value),
                    Kind::Text(_) | Kind::Memo(_) | Kind::DateTime(_) | Kind::Choices(_) | Kind::Guid | Kind::Image,
                ) => member(property, "", &json!(value).to_string()),
                (Some(value), kind) => {
                    if let Kind::Choice(labels, _) = kind {
                        let label = value.parse::<usize>().ok().and_then(|number| labels.get(number.checked_sub(1)?));
                        member(property, "OData.Community.Display.V1.FormattedValue", &json!(label).to_string());
                    }
                    member(property, "", value);
                }
            }
        }
        out.push('}');
    }
}
