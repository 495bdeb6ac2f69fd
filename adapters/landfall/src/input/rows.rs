//! Serialized rows as batches.

use std::borrow::Cow;

use indexmap::IndexMap;
use landfall_core::chrono::{DateTime, NaiveDate, NaiveDateTime};
use landfall_core::{Batch, Error, Field, Result, Type, Value};
use serde_json::value::RawValue;

/// A value as JSON wrote it, and its text if it is a string.
struct Cell<'a>(&'a str, Option<Cow<'a, str>>);

impl<'a> Cell<'a> {
    fn new(raw: &'a RawValue) -> Self {
        let plain = raw.get().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let text = plain.map(|plain| match plain.contains('\\') {
            true => serde_json::from_str::<String>(raw.get()).map_or(plain.into(), Cow::Owned),
            false => plain.into(),
        });
        Self(raw.get(), text)
    }

    fn value(&self) -> Value<'_> {
        match self {
            Cell(_, Some(text)) => Value::Text(text),
            Cell("null", _) => Value::Null,
            Cell(truth @ ("true" | "false"), _) => Value::Boolean(*truth == "true"),
            Cell(nested, _) if nested.starts_with(['[', '{']) => Value::Text(nested),
            Cell(float, _) if float.contains(['.', 'e', 'E']) => float.parse().map_or(Value::Text(float), Value::Float),
            Cell(number, _) => number
                .parse()
                .map(Value::Integer)
                .ok()
                .or_else(|| Value::of_number(number))
                .unwrap_or(Value::Text(number)),
        }
    }

    /// `None` if the stager is to find it.
    fn ty(&self) -> Option<Type> {
        let is_dated = |text: &str| {
            text.parse::<NaiveDate>().is_ok_and(|date| date.to_string() == text)
                || text.parse::<NaiveDateTime>().is_ok()
                || DateTime::parse_from_rfc3339(text).is_ok()
        };
        match self.value() {
            Value::Null => Some(Type::Empty),
            Value::Text(text) => Some(Type::Text).filter(|_| !is_dated(text)),
            Value::Boolean(_) => Some(Type::Boolean),
            Value::Integer(_) => Some(Type::Integer),
            Value::Float(_) => Some(Type::Float),
            _ => None,
        }
    }
}

fn join(a: Option<Type>, b: Option<Type>) -> Option<Type> {
    match (a, b) {
        (Some(Type::Empty), other) | (other, Some(Type::Empty)) => other,
        (Some(Type::Text), _) | (_, Some(Type::Text)) => Some(Type::Text),
        _ => a.filter(|_| a == b),
    }
}

/// The batches of a JSON array of objects. With no rows there are none.
pub(super) fn batches(json: &str, first_line: u64) -> Result<Vec<Batch>> {
    let rows: Vec<&RawValue> =
        serde_json::from_str(json).map_err(|cause| Error::input("the rows cannot be read").caused_by(cause))?;
    let members = |row| {
        serde_json::from_str::<IndexMap<String, &RawValue>>(RawValue::get(row))
            .map_err(|_| Error::input("a row must be a struct or a map"))
    };
    let mut types = IndexMap::new();
    for row in &rows {
        for (name, raw) in members(row)? {
            let ty = types.entry(name).or_insert(Some(Type::Empty));
            *ty = join(*ty, Cell::new(raw).ty());
        }
    }
    let field = |(position, (name, ty)): (u32, (&String, &Option<Type>))| Field {
        name: name.clone(),
        ty: ty.filter(|ty| *ty != Type::Empty),
        position,
    };
    let (mut batch, mut batches) =
        (Batch::new((0..).zip(&types).map(field).collect()).with_decimal_points(), Vec::new());
    for (line, row) in (first_line..).zip(&rows) {
        let members = members(row)?;
        let cells: Vec<_> = types.keys().map(|name| members.get(name).map(|raw| Cell::new(raw))).collect();
        batch.push(line, cells.iter().map(|cell| cell.as_ref().map_or(Value::Null, Cell::value)));
        batches.extend((batch.size() >= Batch::FULL).then(|| batch.take()));
    }
    batches.extend((!batch.lines().is_empty()).then_some(batch));
    Ok(batches)
}
