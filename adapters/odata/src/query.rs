//! What to read from one entity set, and the URLs that ask for it.

use landfall_core::names::{same, suggestion};
use landfall_core::{Cursor, DAY, Error, Field, Request, Result, Type, Value};
use landfall_http::Url;
use serde::Deserialize;

use crate::finops::{EMPTY_DAY, Enums};
use crate::metadata::Shape;
use crate::service::{literal, with_options};

/// How the next page is asked for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Paging {
    /// By sorting on the key and asking for the keys after the last one. No change between pages can lose a row.
    #[default]
    Keys,
    /// By the service's next links. If they count rows, a delete between two pages makes a read miss one.
    Links,
}

/// A column of the extract, and where its values are in an entity's JSON.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Column {
    pub name: String,
    /// The property to `$select` for it.
    pub property: String,
    /// The annotation of that property that holds its value, if the property itself does not.
    pub annotation: Option<&'static str>,
    pub shape: Shape,
}

impl Column {
    pub(crate) fn member(&self) -> String {
        self.annotation.map_or_else(|| self.property.clone(), |annotation| format!("{}@{annotation}", self.property))
    }

    pub(crate) fn ty(&self) -> Option<Type> {
        match self.shape {
            Shape::Primitive(ty) => Some(ty),
            Shape::Number => None,
            _ => Some(Type::Text),
        }
    }

    /// A key value, as the service gave it, as a literal. Text that is not of its type cannot change the filter.
    pub(crate) fn literal(&self, text: &str) -> Result<String> {
        Ok(match &self.shape {
            Shape::Primitive(Type::Text) => literal(text),
            Shape::Primitive(Type::Duration) => format!("duration{}", literal(text)),
            Shape::Primitive(Type::Binary) => format!("binary{}", literal(text)),
            Shape::Enum(name) => format!("{name}{}", literal(text)),
            _ if !text.is_empty()
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.:".contains(&byte)) =>
            {
                text.into()
            }
            _ => return Err(Error::storage(format!("the key {:?} has a value that is not of its type", self.name))),
        })
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Query {
    /// The name in reports and lineage.
    pub name: String,
    pub url: Url,
    /// The service's root, which ends in a slash.
    pub root: Url,
    pub columns: Vec<Column>,
    /// The names of the key's properties.
    pub key: Vec<String>,
    pub filter: Option<String>,
    /// Whether to name the properties. Otherwise the service gives all that it has.
    pub selects: bool,
    pub paging: Paging,
    /// Whether Dataverse's ways apply: changed rows come whole, and their annotations may need a second read.
    pub is_dataverse: bool,
    /// The properties that the caller may not read. A null in one is no value, but a row can be shared with its own.
    pub hidden: Vec<String>,
    /// Whether one filter can have `or` between different properties. Business Central's cannot.
    pub takes_or: bool,
    /// Set where the ways of Finance & Operations apply.
    pub finops: Option<Enums>,
}

impl Query {
    /// The entity set's path from the root, such as `companies(7)/customers`.
    pub(crate) fn set(&self) -> &str {
        self.url.path().strip_prefix(self.root.path()).unwrap_or_default()
    }

    pub(crate) fn column(&self, name: &str) -> Result<&Column> {
        self.columns
            .iter()
            .find(|column| same(&column.name, name) || (column.annotation.is_none() && same(&column.property, name)))
            .ok_or_else(|| {
                let nearest = suggestion(name, self.columns.iter().map(|column| column.name.as_str()));
                Error::config(format!("{} has no column {name:?}{nearest}", self.name))
            })
    }

    /// Keeps the key, the columns that the pipeline needs, and the properties of those that are named.
    pub(crate) fn select(&mut self, named: &[String], needed: &[&String]) -> Result<()> {
        let mut properties =
            named.iter().map(|name| Ok(self.column(name)?.property.clone())).collect::<Result<Vec<_>>>()?;
        properties
            .extend(needed.iter().filter_map(|name| self.column(name).ok()).map(|column| column.property.clone()));
        self.columns.retain(|column| properties.contains(&column.property) || self.key.contains(&column.property));
        self.selects = true;
        Ok(())
    }

    /// Leaves out the properties of these columns.
    pub(crate) fn without(&mut self, names: &[String]) -> Result<()> {
        let properties =
            names.iter().map(|name| Ok(self.column(name)?.property.clone())).collect::<Result<Vec<_>>>()?;
        if let Some(key) = self.key.iter().find(|part| properties.contains(part)) {
            return Err(Error::config(format!("{key:?} is the key of {}, and cannot be left out", self.name)));
        }
        self.columns.retain(|column| !properties.contains(&column.property));
        Ok(())
    }

    /// Keeps the named columns, and those that a run cannot do without.
    pub(crate) fn select_for(&mut self, request: &Request, named: &[String], cursor: Option<&String>) -> Result<()> {
        self.select(named, &request.needed.iter().flatten().chain(&request.marker).chain(cursor).collect::<Vec<_>>())
    }

    pub(crate) fn fields(&self) -> Vec<Field> {
        (0..)
            .zip(&self.columns)
            .map(|(position, column)| Field { name: column.name.clone(), ty: column.ty(), position })
            .collect()
    }

    /// Text that changes when rows that were read before have to be read again.
    pub(crate) fn fingerprint(&self) -> String {
        let columns: Vec<_> =
            self.columns.iter().map(|column| (column.member(), column.ty().map(|ty| ty.to_string()))).collect();
        let hidden: String = self.hidden.iter().flat_map(|property| [" -", property]).collect();
        format!("{} {columns:?} {:?}{hidden}", self.url, self.filter)
    }

    pub(crate) fn headers(&self, tracks: bool, page_rows: usize) -> Vec<(&'static str, String)> {
        let mut annotations: Vec<_> = self.columns.iter().filter_map(|column| column.annotation).collect();
        annotations.sort_unstable();
        annotations.dedup();
        let preferences = [
            tracks.then(|| "odata.track-changes".to_string()),
            Some(format!("odata.maxpagesize={page_rows}")),
            (!annotations.is_empty()).then(|| format!("odata.include-annotations=\"{}\"", annotations.join(","))),
        ];
        vec![("prefer", preferences.into_iter().flatten().collect::<Vec<_>>().join(","))]
    }

    /// The URL of a first page. Dataverse takes no order when it tracks changes, and orders by key anyway.
    pub(crate) fn url(&self, conditions: &[String], ordered: bool) -> Url {
        let mut properties = Vec::new();
        for column in self.columns.iter().filter(|_| self.selects) {
            properties.extend((!properties.contains(&&*column.property)).then_some(&*column.property));
        }
        let conditions: Vec<_> = self.filter.iter().chain(conditions).collect();
        let filter = match &conditions[..] {
            [only] => only.to_string(),
            several => several.iter().map(|condition| format!("({condition})")).collect::<Vec<_>>().join(" and "),
        };
        let order = if ordered { self.key.join(",") } else { String::new() };
        let mut options = vec![("$select", properties.join(",")), ("$filter", filter), ("$orderby", order)];
        options.retain(|(_, value)| !value.is_empty());
        with_options(&self.url, &options)
    }

    /// The condition for the rows at or after a cursor, or with none. It may let more through.
    pub(crate) fn from(&self, column: &Column, from: Cursor) -> Option<String> {
        let literal = match (from, column.ty()) {
            (Cursor::Number(number), Some(Type::Integer | Type::Decimal(..)) | None) => number.to_string(),
            (Cursor::Local(micros), Some(Type::Date)) => {
                Value::Date(micros.div_euclid(DAY) as i32).convert(Type::Date)?.to_string()
            }
            // Whole seconds, since services differ in the digits that they take.
            (Cursor::Local(micros) | Cursor::Utc(micros), Some(Type::Timestamp | Type::TimestampUtc)) => {
                format!(
                    "{}Z",
                    Value::Timestamp(micros - micros.rem_euclid(landfall_core::SECOND)).convert(Type::Timestamp)?
                )
            }
            _ => return None,
        };
        let is_empty = match column.ty().filter(|_| self.finops.is_some()) {
            Some(Type::TimestampUtc) => format!("le {EMPTY_DAY}T23:59:59Z"),
            Some(Type::Date) => format!("le {EMPTY_DAY}"),
            _ => "eq null".into(),
        };
        Some(format!("{0} ge {literal} or {0} {is_empty}", column.property))
    }

    /// The condition for the values of a column that sort after this one, if there are any.
    fn above(&self, column: &Column, text: &str) -> Result<Option<String>> {
        let test = |operator, text: &str| Ok(format!("{} {operator} {}", column.property, column.literal(text)?));
        let members = if let Shape::Enum(name) = &column.shape {
            self.finops.as_ref().and_then(|enums| enums.get(name))
        } else {
            None
        };
        let Some(members) = members else { return test("gt", text).map(Some) };
        let at = members.iter().position(|member| member == text);
        let at =
            at.ok_or_else(|| Error::storage(format!("the key {:?} has a value that `$metadata` lacks", column.name)))?;
        let later = members[at + 1..].iter().map(|member| test("eq", member)).collect::<Result<Vec<_>>>()?;
        Ok((!later.is_empty()).then(|| format!("({})", later.join(" or "))))
    }

    /// The condition for the rows whose keys sort after these values. It is empty if there can be none.
    pub(crate) fn after(&self, values: &[String]) -> Result<String> {
        let (mut equal, mut ways) = (String::new(), Vec::new());
        for (name, text) in self.key.iter().zip(values) {
            let column = self.column(name)?;
            ways.extend(self.above(column, text)?.map(|above| format!("{equal}{above}")));
            equal += &format!("{name} eq {} and ", column.literal(text)?);
        }
        Ok(ways.join(" or "))
    }
}
