//! What a service says of a table, and how each column's values are written to it.

use std::collections::HashMap;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use landfall_core::names::{KEY, fold, quoted, suggestion};
use landfall_core::{ColumnDef, Error, Result, SECOND, Table, Type, Value};

use crate::metadata::Shape;
use crate::query::{Column, Query};
use crate::service::Service;

/// The lookup that gives all the money in a Dataverse row its currency.
pub(crate) const CURRENCY: &str = "transactioncurrencyid";
/// The column for the `modifiedon` that a row had when it was exported to Excel.
pub(crate) const EXPORTED: &str = "modifiedon_when_exported";

#[async_trait]
pub(crate) trait Describe: Send + Sync {
    async fn describe(&self) -> Result<Remote>;
}

pub(crate) struct Remote {
    pub service: Service,
    pub query: Query,
    pub fields: Vec<Field>,
    /// The columns of each key that rows can be found by.
    pub keys: Vec<Vec<String>>,
    /// The entity type, if it takes Dataverse's bulk actions.
    pub bulk: Option<String>,
    /// What is sent with each write.
    pub headers: Vec<(&'static str, String)>,
    pub currencies: Currencies,
    /// The state that each of Dataverse's statuses belongs to.
    pub states: Vec<(i64, i64)>,
    /// For an elastic table, the query with the partition as the last part of its key.
    pub partitioned: Option<Query>,
    /// How many requests the service would like at once.
    pub parallel: usize,
}

#[derive(Default)]
pub(crate) struct Currencies {
    /// The decimal places of each, by id.
    pub places: HashMap<String, usize>,
    /// The one for a row that names none.
    pub base: Option<String>,
}

pub(crate) struct Field {
    /// The column as the pipeline sees it.
    pub def: ColumnDef,
    pub column: Column,
    pub coding: Coding,
    pub on_create: bool,
    pub on_update: bool,
    /// Whether the service always has a value here, so that an empty cell leaves it as it is.
    pub ignores_empty: bool,
}

/// How the pipeline's values differ from the service's, or are limited by it.
pub(crate) enum Coding {
    Plain,
    /// The service would round a number with more places than this.
    Places(usize),
    /// The same with the places of the row's currency, or with these if it is not known.
    Money(usize),
    /// It is never written. A row is only changed if this is still its `modifiedon`.
    Exported,
    /// The service would cut off a fraction of a second.
    WholeSeconds,
    Choice(Options),
    /// Several labels, with semicolons between them.
    Choices(Options),
    Lookup(Lookup),
}

/// The value and a label of each option. Where an option is listed in several languages, the user's comes first.
pub(crate) struct Options(pub Vec<(i64, String)>);

pub(crate) struct Lookup {
    pub column: String,
    pub targets: Vec<LookupTarget>,
    /// Whether rows are named, and shown, only by a column that a setting names. Otherwise an id names one too.
    pub by_key: bool,
}

pub(crate) struct LookupTarget {
    /// The name that is bound.
    pub navigation: String,
    /// The table's id, and then any column that names its rows.
    pub query: Query,
}

impl LookupTarget {
    pub(crate) fn name_column(&self) -> Option<&Column> {
        self.query.columns.get(1)
    }
}

impl Options {
    pub(super) fn label<'a>(&'a self, value: &'a str) -> &'a str {
        self.0.iter().find(|(known, _)| value.parse() == Ok(*known)).map_or(value, |(_, label)| label)
    }

    /// The option with this label in any language, or else with this value.
    pub(super) fn value(&self, text: &str) -> Result<i64, String> {
        let wanted = fold(text);
        let mut labelled = self.0.iter().filter(|(_, label)| fold(label) == wanted).map(|(value, _)| *value);
        match labelled.next() {
            Some(first) if labelled.all(|other| other == first) => Ok(first),
            Some(_) => Err(format!("has several options called {}; give the option's number", quoted(text))),
            None => {
                self.0.iter().map(|(value, _)| *value).find(|value| wanted.parse() == Ok(*value)).ok_or_else(|| {
                    format!(
                        "has no option {}{}",
                        quoted(text),
                        suggestion(text, self.0.iter().map(|(_, label)| &**label))
                    )
                })
            }
        }
    }
}

impl Field {
    pub(crate) fn new(column: &Column) -> Self {
        let def = ColumnDef::new(&column.name, column.ty().unwrap_or(Type::Decimal(38, 18)));
        Self {
            def,
            column: column.clone(),
            coding: Coding::Plain,
            on_create: true,
            on_update: true,
            ignores_empty: false,
        }
    }
}

/// A value as the service spells it, less any quotes.
pub(super) fn text(value: Value<'_>) -> Option<String> {
    Some(match value {
        Value::Null => return None,
        Value::Timestamp(micros) | Value::TimestampUtc(micros) => format!("{}Z", Value::Timestamp(micros)),
        Value::Duration(micros) => {
            format!("{}PT{}S", if micros < 0 { "-" } else { "" }, Value::Decimal(micros.unsigned_abs().into(), 6))
        }
        Value::Binary(bytes) => URL_SAFE.encode(bytes),
        Value::Float(number) if number.is_infinite() => if number < 0.0 { "-INF" } else { "INF" }.into(),
        value => value.to_string(),
    })
}

impl Remote {
    pub(super) fn field(&self, name: &str) -> Result<&Field> {
        let found = self.fields.iter().find(|field| field.def.name == name);
        found.ok_or_else(|| Error::config(format!("{} has no column {name:?}", self.query.name)))
    }

    pub(super) fn check_key(&self, table: &Table) -> Result<()> {
        let is_it = |key: &Vec<String>| key.len() == table.key.len() && key.iter().all(|name| table.key.contains(name));
        if table.key == [KEY] || self.keys.iter().any(is_it) {
            return Ok(());
        }
        let keys: Vec<_> = self.keys.iter().map(|key| format!("{key:?}")).collect();
        Err(Error::config(format!(
            "{:?} is not an active key of {}, which has {}",
            table.key,
            self.query.name,
            keys.join(" and ")
        )))
    }

    /// A value as the service will hold it, or why it cannot. `id` finds the row that a lookup names.
    pub(super) fn encode(
        &self,
        field: &Field,
        value: Value<'_>,
        currency: Option<&str>,
        id: impl FnOnce(&Lookup, &str) -> Result<String, String>,
    ) -> Result<Option<String>, String> {
        let is_coded = matches!(field.coding, Coding::Choice(_) | Coding::Choices(_) | Coding::Lookup(_));
        // Dataverse has no empty text.
        let is_empty = (self.query.is_dataverse && value == Value::Text("")) || (is_coded && value.is_blank());
        let Some(text) = text(value).filter(|_| !is_empty) else { return Ok(None) };
        let currency = currency.or(self.currencies.base.as_deref()).and_then(|id| self.currencies.places.get(id));
        let (most, whose) = match (&field.coding, currency) {
            (Coding::Money(_), Some(places)) => (*places, " in this row's currency"),
            (Coding::Money(places) | Coding::Places(places), _) => (*places, ""),
            _ => (usize::MAX, ""),
        };
        if text.split_once('.').is_some_and(|(_, places)| places.len() > most) {
            return Err(format!("keeps {most} decimal places{whose}, and would round {text}"));
        }
        Ok(Some(match (&field.coding, value) {
            (Coding::WholeSeconds, Value::Timestamp(micros) | Value::TimestampUtc(micros)) if micros % SECOND != 0 => {
                return Err(format!("keeps whole seconds, and would cut {value}"));
            }
            (Coding::Choice(options), _) => options.value(&text)?.to_string(),
            (Coding::Choices(options), _) => {
                // The service itself gives the options' numbers with commas. A label can have commas too.
                let is_numbers = text.split(',').all(|part| part.trim().parse::<i64>().is_ok());
                let separator = if is_numbers && options.value(&text).is_err() { ',' } else { ';' };
                let labels = text.split(separator).filter(|label| !label.trim().is_empty());
                let value = |label: &str| match label.trim().parse() {
                    Ok(number) if separator == ',' && options.0.iter().any(|(known, _)| *known == number) => Ok(number),
                    _ => options.value(label),
                };
                let values = labels.map(value).collect::<Result<std::collections::BTreeSet<_>, _>>()?;
                values.iter().map(i64::to_string).collect::<Vec<_>>().join(",")
            }
            (Coding::Lookup(lookup), _) => id(lookup, &text)?,
            _ if field.column.shape == Shape::Json && serde_json::from_str::<serde::de::IgnoredAny>(&text).is_err() => {
                return Err("needs JSON".into());
            }
            _ => text,
        }))
    }
}

impl Field {
    /// The member of an entity's JSON that sets this column to an encoded value, which a lookup has in `target`.
    pub(super) fn member(&self, text: Option<&str>, target: usize) -> String {
        let json = |text: &str| serde_json::Value::from(text).to_string();
        let (name, value) = match (&self.coding, &self.column.shape) {
            (Coding::Lookup(lookup), _) => {
                let LookupTarget { navigation, query } = &lookup.targets[target];
                (format!("{navigation}@odata.bind"), text.map(|id| json(&format!("/{}({id})", query.set()))))
            }
            (_, shape) => {
                let is_bare = matches!(
                    shape,
                    Shape::Json
                        | Shape::Number
                        | Shape::Primitive(Type::Integer | Type::Decimal(..) | Type::Float | Type::Boolean)
                );
                let spell = |text: &str| {
                    if is_bare && !["NaN", "INF", "-INF"].contains(&text) { text.into() } else { json(text) }
                };
                (self.column.name.clone(), text.map(spell))
            }
        };
        format!("{}:{}", json(&name), value.as_deref().unwrap_or("null"))
    }
}
