//! A spec as TOML, before its tables are read: variables, shared defaults, and errors that show no secret.

use std::ops::Range;
use std::path::{Path, PathBuf};

use landfall_core::names::suggestion;
use landfall_core::{Error, Result};
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::Project;
use super::text::{self, scheme};

pub(super) type Table<'a> = Spanned<DeTable<'a>>;

/// The keys whose texts may be secrets. Their variables are replaced only when they are used.
const LOCATIONS: [&str; 5] = ["url", "state", "graph_url", "auth", "options"];

/// The tables that have such keys. Those of the others can be the user's headers.
const WITH_LOCATIONS: [&str; 4] = ["pipeline", "replica", "source", "sink"];

pub(super) struct Document<'a> {
    text: &'a str,
    top: Table<'a>,
}

/// What `parse` makes of a file, and the file's folder.
pub(super) fn read<T>(path: &Path, parse: fn(&str) -> Result<T>) -> Result<(T, PathBuf)> {
    if path.is_dir() {
        return Err(Error::config("it is a folder, not a spec; `inspect` proposes a spec for it").at(path.display()));
    }
    let text = std::fs::read_to_string(path).map_err(|cause| Error::config("cannot read the spec").caused_by(cause));
    let parsed = text.and_then(|text| parse(&text)).map_err(|error| error.at(path.display()))?;
    Ok((parsed, path.parent().unwrap_or(path).into()))
}

fn at_line(error: Error, text: &str, span: Option<Range<usize>>) -> Error {
    match span.and_then(|span| text.get(..span.start)).map(|before| before.matches('\n').count() as u64 + 1) {
        Some(line) => error.at(format!("line {line}")).with_line(line),
        None => error,
    }
}

/// The end of a message that says which other table has a key.
fn home_of(key: &str) -> Option<String> {
    let schema: serde_json::Value = serde_json::from_str(Project::SCHEMA).ok()?;
    let has = |table: &str| schema["$defs"][table]["properties"].get(key).is_some();
    match ["pipeline", "source", "merge", "sink", "column"].into_iter().filter(|table| has(table)).collect::<Vec<_>>()[..]
    {
        ["pipeline"] => Some("; it belongs beside `name`, above the pipeline's tables".into()),
        ["column"] => Some("; it belongs to a column in [columns]".into()),
        [table, ..] => Some(format!("; it belongs in [{table}]")),
        [] => None,
    }
}

/// TOML's own message quotes the line, which may hold a password, so only the line's number is given.
fn explain(error: &toml::de::Error, text: &str) -> Error {
    let message = error.message();
    let quoted: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    let explained = match &quoted[..] {
        [key, known @ ..] if message.starts_with("unknown field") => {
            format!("unknown key {key:?}{}", home_of(key).unwrap_or_else(|| suggestion(key, known.iter().copied())))
        }
        [value, known @ ..] if message.starts_with("unknown variant") => match suggestion(value, known.iter().copied())
        {
            nearest if nearest.is_empty() => format!("unknown value {value:?}; it is one of {}", known.join(", ")),
            nearest => format!("unknown value {value:?}{nearest}"),
        },
        _ if let Some(found) = message.strip_prefix("invalid type: ") => {
            let kind = found.split(['`', '"', ',']).next().unwrap_or_default().trim();
            let article = if kind.starts_with(['a', 'i']) { "an" } else { "a" };
            format!("{}, found {article} {kind}", found.rfind("expected ").map_or("", |start| &found[start..]))
        }
        _ => message.into(),
    };
    at_line(Error::config(explained), text, error.span())
}

/// Replaces the variables in a value's texts.
fn expand(value: &mut Spanned<DeValue<'_>>, has_locations: bool, text: &str) -> Result<()> {
    let span = value.span();
    match value.get_mut() {
        DeValue::String(string) => {
            let expanded = text::expand(string, |_, value, _| value);
            *string = expanded.map_err(|error| at_line(error, text, Some(span)))?.into();
            Ok(())
        }
        DeValue::Array(items) => items.iter_mut().try_for_each(|item| expand(item, has_locations, text)),
        DeValue::Table(table) => expand_table(table, has_locations, text),
        _ => Ok(()),
    }
}

fn expand_table(table: &mut DeTable<'_>, has_locations: bool, text: &str) -> Result<()> {
    let mut others = table.iter_mut().filter(|(key, _)| !has_locations || !LOCATIONS.contains(&&**key.get_ref()));
    others.try_for_each(|(key, value)| expand(value, has_locations && WITH_LOCATIONS.contains(&&**key.get_ref()), text))
}

/// Whether two tables of one name are for the same kind of source or sink.
fn are_alike(own: &DeTable<'_>, shared: &DeTable<'_>, name: &str) -> bool {
    let kind = |table: &DeTable<'_>| match name {
        "source" => table.get("type")?.get_ref().as_str().map(String::from),
        "sink" => Some(scheme(table.get("url")?.get_ref().as_str()?).unwrap_or_default().0),
        _ => None,
    };
    kind(own).zip(kind(shared)).is_none_or(|(own, shared)| own == shared)
}

/// Whether `shared` has a token or a password for another service than that of `own`.
fn has_foreign_secret(own: &DeTable<'_>, shared: &DeTable<'_>) -> bool {
    let service = |table: &DeTable<'_>| {
        let url = table.get("url")?.get_ref().as_str()?;
        url.split_once("//").map_or(url, |(_, rest)| rest).split(['/', '?']).next().map(str::to_lowercase)
    };
    let has = |key: &str| shared.get("auth").is_some_and(|auth| auth.get_ref().get(key).is_some());
    (has("token") || has("password")) && service(own).zip(service(shared)).is_some_and(|(own, shared)| own != shared)
}

/// Adds what `own` does not say from `shared`: whole keys, and the keys of its tables.
pub(super) fn inherit<'a>(own: &mut DeTable<'a>, shared: &DeTable<'a>) {
    for (key, value) in shared {
        match (own.entry(key.clone()).or_insert_with(|| value.clone()).get_mut(), value.get_ref()) {
            (DeValue::Table(own), DeValue::Table(shared))
                if key.get_ref() != "schedule" && are_alike(own, shared, key.get_ref()) =>
            {
                let keeps_auth_back = has_foreign_secret(own, shared);
                let passed = shared.iter().filter(|(key, _)| !keeps_auth_back || key.get_ref() != "auth");
                passed.for_each(|(key, value)| _ = own.entry(key.clone()).or_insert_with(|| value.clone()));
            }
            _ => {}
        }
    }
}

/// Removes all but some keys.
pub(super) fn keep(table: &mut DeTable<'_>, keys: &[&str]) {
    *table = std::mem::take(table).into_iter().filter(|(key, _)| keys.contains(&&**key.get_ref())).collect();
}

impl<'a> Document<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self> {
        let mut top = DeTable::parse(text).map_err(|error| explain(&error, text))?;
        expand_table(top.get_mut(), true, text)?;
        Ok(Self { text, top })
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.top.get_ref().contains_key(key)
    }

    pub(super) fn top(&self) -> Table<'a> {
        self.top.clone()
    }

    /// Takes out the table or the tables with a name.
    pub(super) fn take(&mut self, name: &str) -> Result<Vec<Table<'a>>> {
        let table = |value: Spanned<DeValue<'a>>| match (value.span(), value.into_inner()) {
            (span, DeValue::Table(table)) => Ok(Spanned::new(span, table)),
            (span, _) => Err(at_line(Error::config(format!("`{name}` is a table")), self.text, Some(span))),
        };
        match self.top.get_mut().remove(name) {
            Some(value) => match value.get_ref() {
                DeValue::Array(tables) => tables.iter().cloned().map(table).collect(),
                _ => Ok(vec![table(value)?]),
            },
            None => Ok(Vec::new()),
        }
    }

    pub(super) fn deserialize<T: DeserializeOwned>(&self, table: Table<'a>) -> Result<T> {
        T::deserialize(Deserializer::from(table)).map_err(|error| explain(&error, self.text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_passed_on_only_for_its_own_service() {
        let shared = DeTable::parse("source = { url = 'https://a.example/x', auth.token = 't' }").unwrap();
        for (url, is_passed) in [("https://a.example/y", true), ("https://b.example/x", false)] {
            let text = format!("source.url = '{url}'");
            let mut own = DeTable::parse(&text).unwrap().into_inner();
            inherit(&mut own, shared.get_ref());
            assert_eq!(own.get("source").unwrap().get_ref().get("auth").is_some(), is_passed);
        }
    }
}
