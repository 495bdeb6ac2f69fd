//! One page of JSON into batches. Numbers are read from their digits, so none passes through a float.

use std::borrow::Cow;
use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use landfall_core::{Batch, Error, Result, Type, Value};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::metadata::Shape;
use crate::query::{Column, Query};

#[derive(Deserialize)]
pub(crate) struct Page<'a> {
    #[serde(borrow)]
    value: Vec<&'a RawValue>,
    #[serde(rename = "@odata.nextLink", alias = "@nextLink")]
    pub next_link: Option<String>,
    #[serde(rename = "@odata.deltaLink", alias = "@deltaLink")]
    pub delta_link: Option<String>,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl std::borrow::Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

#[derive(Deserialize)]
struct Entry<'a>(#[serde(borrow)] HashMap<Text<'a>, &'a RawValue>);

fn invalid(cause: serde_json::Error) -> Error {
    Error::storage("a page is not the JSON of an OData collection").caused_by(cause)
}

/// A string's text, or any other value as it was written. `None` for null.
fn text_of(raw: &RawValue) -> Option<Cow<'_, str>> {
    match raw.get() {
        "null" => None,
        quoted if quoted.starts_with('"') => {
            Some(serde_json::from_str::<Text<'_>>(quoted).map_or(quoted.into(), |text| text.0))
        }
        other => Some(other.into()),
    }
}

impl<'a> Entry<'a> {
    fn text(&self, member: &str) -> Option<Cow<'a, str>> {
        text_of(self.0.get(member)?)
    }

    fn context_ends(&self, ending: &str) -> bool {
        self.text("@odata.context").or_else(|| self.text("@context")).is_some_and(|context| context.ends_with(ending))
    }

    fn is_deleted(&self) -> bool {
        self.context_ends("/$deletedEntity") || self.0.contains_key("@removed") || self.0.contains_key("@odata.removed")
    }

    /// The values of a deleted entity's key. OData 4.0 gives only its URL, and Dataverse only its GUID.
    fn deleted_key(&self, key: &[String]) -> Option<Vec<String>> {
        let is_old_form = self.context_ends("/$deletedEntity") && self.0.contains_key("id");
        let given = key
            .iter()
            .map(|name| self.text(name).map(String::from))
            .collect::<Option<Vec<_>>>()
            .filter(|_| !is_old_form);
        given.or_else(|| key_in_id(&["@odata.id", "@id", "id"].iter().find_map(|member| self.text(member))?, key))
    }
}

/// The key in an id such as `Lines(Order=7,Item='O''Neil')`.
fn key_in_id(id: &str, key: &[String]) -> Option<Vec<String>> {
    let id = percent_decode_str(id).decode_utf8().ok()?;
    // A parent's key can come first, as in `companies(7)/Orders(5)`.
    let is_bare = |(at, _): &(usize, &str)| id[*at..].matches('\'').count() % 2 == 0;
    let start = id.rmatch_indices('(').find(is_bare).map(|(at, _)| at + 1);
    let Some(inner) = start.and_then(|start| id[start..].strip_suffix(')')) else {
        return (key.len() == 1).then(|| vec![id.rsplit('/').next().unwrap_or_default().into()]);
    };
    let (mut parts, mut is_quoted) = (vec![(String::new(), String::new())], false);
    let mut letters = inner.chars().peekable();
    while let Some(letter) = letters.next() {
        let (name, value) = parts.last_mut()?;
        match letter {
            '\'' if is_quoted && letters.next_if_eq(&'\'').is_some() => value.push('\''),
            '\'' if is_quoted => is_quoted = false,
            // What stands before the quote is the name of a type.
            '\'' => (is_quoted, *value) = (true, String::new()),
            '=' if !is_quoted => *name = std::mem::take(value),
            ',' if !is_quoted => parts.push(Default::default()),
            letter => value.push(letter),
        }
    }
    key.iter()
        .map(|wanted| {
            parts
                .iter()
                .find(|(name, _)| name == wanted || (name.is_empty() && key.len() == 1))
                .map(|(_, value)| value.clone())
        })
        .collect()
}

/// A page's rows, and what Dataverse's changes need a second look at.
#[derive(Debug, Default)]
pub(crate) struct Decoded {
    pub batches: Vec<Batch>,
    pub changed: Vec<String>,
    pub deleted: Vec<String>,
    /// Rows with a lookup that came without its annotations.
    pub bare: Vec<String>,
}

impl<'a> Page<'a> {
    pub(crate) fn parse(body: &'a [u8]) -> Result<Self> {
        serde_json::from_slice(body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body)).map_err(invalid)
    }

    pub(crate) fn len(&self) -> usize {
        self.value.len()
    }

    pub(crate) fn last_key(&self, key: &[String]) -> Result<Option<Vec<String>>> {
        let Some(last) = self.value.last() else { return Ok(None) };
        let last: Entry<'_> = serde_json::from_str(last.get()).map_err(invalid)?;
        let values = key.iter().map(|name| last.text(name).map(String::from)).collect::<Option<_>>();
        values.map(Some).ok_or_else(|| Error::storage("an entity came without its key"))
    }

    /// Whether the entities are in the order of a whole-number property.
    pub(crate) fn rises(&self, property: &str) -> Result<bool> {
        let number = |raw: &&RawValue| {
            let entry: Entry<'_> = serde_json::from_str(raw.get()).map_err(invalid)?;
            Ok(entry.text(property).and_then(|text| text.parse::<i64>().ok()))
        };
        Ok(self.value.iter().map(number).collect::<Result<Vec<_>>>()?.into_iter().flatten().is_sorted())
    }

    /// In a delta, an entity may have only the properties that changed. The others must then stay as they are.
    pub(crate) fn decode(&self, query: &Query, tracks: bool, is_delta: bool, first_line: u64) -> Result<Decoded> {
        let (members, fields): (Vec<_>, _) = (query.columns.iter().map(Column::member).collect(), query.fields());
        let mut present = vec![true; members.len()];
        let mut decoded = Decoded::default();
        let mut batch = Batch::new(fields.clone());
        let is_hidden: Vec<_> = query.columns.iter().map(|column| query.hidden.contains(&column.property)).collect();
        for (column, _) in
            query.columns.iter().zip(&is_hidden).filter(|(column, hidden)| **hidden && column.annotation.is_none())
        {
            batch.note(format!("this user may not read the secured column {:?}, so it is left as it is", column.name));
        }
        for (line, raw) in (first_line..).zip(&self.value) {
            let entry: Entry<'_> = serde_json::from_str(raw.get()).map_err(invalid)?;
            if is_delta && (entry.context_ends("/$link") || entry.context_ends("/$deletedLink")) {
                continue;
            }
            if is_delta && entry.is_deleted() {
                let key = entry
                    .deleted_key(&query.key)
                    .ok_or_else(|| Error::storage("a deleted entity came without its key"))?;
                let of = |column: &Column| {
                    query
                        .key
                        .iter()
                        .position(|name| *name == column.property)
                        .map_or(Value::Null, |at| value(&key[at], column, &[]))
                };
                batch.push_delete(
                    line,
                    query.columns.iter().zip(&present).filter(|(_, present)| **present).map(|(column, _)| of(column)),
                );
                decoded.deleted.extend(key.into_iter().take(1));
                continue;
            }
            // A change may name its entity only by its id.
            let id = is_delta.then(|| entry.text("@odata.id").or_else(|| entry.text("@id"))).flatten();
            let key = id.and_then(|id| key_in_id(&id, &query.key));
            let in_id = |member: &String| key.as_ref()?.get(query.key.iter().position(|name| name == member)?);
            let has = |at: usize| match &members[at] {
                _ if is_hidden[at] => entry.text(&query.columns[at].property).is_some(),
                member => {
                    !is_delta || query.is_dataverse || entry.0.contains_key(member.as_str()) || in_id(member).is_some()
                }
            };
            if !(0..members.len()).map(has).eq(present.iter().copied()) {
                present = (0..members.len()).map(has).collect();
                let fields =
                    fields.iter().zip(&present).filter(|(_, present)| **present).map(|(field, _)| field.clone());
                decoded.batches.push(std::mem::replace(&mut batch, Batch::new(fields.collect())));
            }
            let columns = || {
                query
                    .columns
                    .iter()
                    .zip(&members)
                    .zip(&present)
                    .filter(|(_, present)| **present)
                    .map(|(column, _)| column)
            };
            let cells: Vec<_> = columns()
                .map(|(column, member)| {
                    let text = entry.text(member).or_else(|| Some(in_id(member)?.as_str().into()));
                    Some(cell(text.filter(|text| !query.is_empty_time(column, text))?, column))
                })
                .collect();
            for ((column, _), cell) in columns().zip(&cells) {
                if column.ty().is_some_and(|ty| matches!(ty, Type::Time | Type::Timestamp | Type::TimestampUtc))
                    && cell.as_ref().is_some_and(|(text, _)| is_finer(text))
                {
                    batch.note_finer_digits(&column.name);
                }
            }
            batch.push(
                line,
                columns().zip(&cells).map(|((column, _), cell)| {
                    cell.as_ref().map_or(Value::Null, |(text, bytes)| value(text, column, bytes))
                }),
            );
            if tracks && query.is_dataverse {
                let id = query.key.first().and_then(|name| entry.text(name)).unwrap_or_default();
                let lacks = |(column, member): (&Column, &String)| {
                    column.name.ends_with("_entitytype")
                        && entry.text(&column.property).is_some()
                        && entry.text(member).is_none()
                };
                decoded.bare.extend(columns().any(lacks).then(|| id.to_string()));
                decoded.changed.extend(is_delta.then(|| id.into_owned()));
            }
        }
        decoded.batches.push(batch);
        Ok(decoded)
    }
}

fn is_finer(time: &str) -> bool {
    time.split_once('.')
        .is_some_and(|(_, fraction)| fraction.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0'))
}

/// A column's text in an entity and, if it is binary, the bytes that the text stands for.
fn cell<'a>(text: Cow<'a, str>, column: &Column) -> (Cow<'a, str>, Vec<u8>) {
    // The standard says base64url, and many services send plain base64.
    let decode =
        || URL_SAFE_NO_PAD.decode(text.trim_end_matches('=').replace('+', "-").replace('/', "_")).unwrap_or_default();
    let bytes = if column.shape == Shape::Primitive(Type::Binary) { decode() } else { Vec::new() };
    (text, bytes)
}

/// Text that is not of its type stays text, and the stager rejects its row.
fn value<'a>(text: &'a str, column: &Column, bytes: &'a [u8]) -> Value<'a> {
    let typed = match column.shape {
        Shape::Primitive(Type::Binary) => (text.is_empty() || !bytes.is_empty()).then_some(Value::Binary(bytes)),
        Shape::Primitive(Type::Float) => text.parse().ok().map(Value::Float),
        Shape::Primitive(Type::Duration) => Value::of_iso_duration(text),
        // The wall-clock times of Dataverse are marked as UTC too.
        Shape::Primitive(Type::Timestamp) => Value::Text(text.trim_end_matches('Z')).convert(Type::Timestamp),
        Shape::Primitive(ty) => Value::Text(text).convert(ty),
        Shape::Number => Value::of_number(text),
        _ => None,
    };
    typed.unwrap_or(Value::Text(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_read_from_each_form_of_id() {
        let (one, two) = (["id".to_string()], ["Order", "Item"].map(String::from));
        assert_eq!(key_in_id("https://h/s/People('O''Neil%20(a,b=c)')", &one).unwrap(), ["O'Neil (a,b=c)"]);
        assert_eq!(key_in_id("Lines(Item=ns.Kind'Bolt',Order=7)", &two).unwrap(), ["7", "Bolt"]);
        assert_eq!(key_in_id("companies(7)/Orders(5)", &one).unwrap(), ["5"]);
        assert_eq!(key_in_id("0a1b", &one).unwrap(), ["0a1b"]);
        assert_eq!(key_in_id("Lines(7)", &two), None);
    }
}
