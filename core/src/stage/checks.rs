//! What a column's typed values must meet. An empty cell passes, unless the column is `required`.

use std::cmp::Ordering;

use polars::prelude::DataFrame;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::Fault;
use super::clean::regex;
use super::rule::{ColumnRule, Literal};
use crate::names::{quoted, trim};
use crate::{Code, Error, Result, Type, Value, Values};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Checks {
    column: String,
    min: Option<String>,
    max: Option<String>,
    one_of: Vec<String>,
    pattern: Option<WholePattern>,
}

/// A regular expression as it was written, and for the whole of a value.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct WholePattern(String, Regex);

impl TryFrom<String> for WholePattern {
    type Error = Error;

    fn try_from(pattern: String) -> Result<Self> {
        regex("pattern", &pattern)?;
        regex("pattern", &format!("^(?:{pattern})$")).map(|whole| Self(pattern, whole))
    }
}

impl From<WholePattern> for String {
    fn from(pattern: WholePattern) -> Self {
        pattern.0
    }
}

/// The types in which a value and a setting are compared. The first that takes both counts.
const ORDERED: [Type; 7] = [
    Type::Integer,
    Type::Decimal(38, 18),
    Type::Float,
    Type::Timestamp,
    Type::TimestampUtc,
    Type::Time,
    Type::Duration,
];

fn order(value: Value<'_>, setting: &str) -> Option<Ordering> {
    let setting = Value::Text(setting);
    // A setting with no zone is in UTC, as the value is.
    let value = match (value, setting.convert(Type::Timestamp)) {
        (Value::TimestampUtc(micros), Some(_)) => Value::Timestamp(micros),
        _ => value,
    };
    ORDERED.into_iter().find_map(|ty| match (setting.convert(ty)?, value.convert(ty)?) {
        (Value::Decimal(b, _), Value::Decimal(a, _)) => Some(a.cmp(&b)),
        (Value::Float(b), Value::Float(a)) => a.partial_cmp(&b),
        (Value::Integer(b), Value::Integer(a))
        | (Value::Timestamp(b), Value::Timestamp(a))
        | (Value::TimestampUtc(b), Value::TimestampUtc(a))
        | (Value::Time(b), Value::Time(a))
        | (Value::Duration(b), Value::Duration(a)) => Some(a.cmp(&b)),
        _ => None,
    })
}

impl Checks {
    /// `None` if the rule has none.
    pub(super) fn of(column: &str, rule: &ColumnRule) -> Result<Option<Self>> {
        let [min, max] = [&rule.min, &rule.max].map(|bound| bound.clone().map(|Literal(bound)| bound));
        if min.iter().chain(&max).any(|bound| order(Value::Text(bound), bound).is_none()) {
            return Err(Error::config("`min` and `max` are numbers, or dates or times such as \"2025-01-31\""));
        }
        let (pattern, one_of) = (rule.pattern.clone().map(WholePattern::try_from).transpose()?, &rule.one_of);
        let has_any = min.is_some() || max.is_some() || pattern.is_some() || !one_of.is_empty();
        let one_of = one_of.iter().map(|Literal(value)| value.clone()).collect();
        Ok(has_any.then(|| Self { column: column.into(), min, max, one_of, pattern }))
    }

    pub(super) fn apply(&self, frame: &DataFrame, faults: &mut Vec<Fault>) -> Result<()> {
        let Ok(column) = frame.column(&self.column) else { return Ok(()) };
        for (row, value) in (0..).zip(Values::new(column)?.iter()).filter(|(_, value)| !value.is_blank()) {
            if let Some((code, needed)) = self.failed(value) {
                let reason = format!("column {:?} needs {needed}, found {}", self.column, quoted(&value.to_string()));
                faults.push(Fault::new(row, &self.column, code, reason));
            }
        }
        Ok(())
    }

    fn failed(&self, value: Value<'_>) -> Option<(Code, String)> {
        if let Some(min) = self.min.as_ref().filter(|min| order(value, min).is_none_or(Ordering::is_lt)) {
            return Some((Code::BelowMin, format!("at least {min}")));
        }
        if let Some(max) = self.max.as_ref().filter(|max| order(value, max).is_none_or(Ordering::is_gt)) {
            return Some((Code::AboveMax, format!("at most {max}")));
        }
        let is_value = |listed: &String| match value {
            Value::Text(text) => trim(text) == listed,
            Value::Boolean(_) => Value::Text(listed).convert(Type::Boolean) == Some(value),
            _ => order(value, listed).map_or_else(|| value.to_string() == *listed, Ordering::is_eq),
        };
        if !self.one_of.is_empty() && !self.one_of.iter().any(is_value) {
            let listed: Vec<_> = self.one_of.iter().take(10).map(|value| quoted(value)).collect();
            let more = if self.one_of.len() > listed.len() { " and others" } else { "" };
            return Some((Code::NotListed, format!("one of {}{more}", listed.join(", "))));
        }
        let WholePattern(pattern, _) =
            self.pattern.as_ref().filter(|whole| !whole.1.is_match(trim(&value.to_string())))?;
        Some((Code::NoMatch, format!("a value like {pattern}")))
    }
}
