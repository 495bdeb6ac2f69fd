//! The form in which keys are compared.

use std::borrow::Cow;

use polars::prelude::{Column, DataFrame};
use unicode_normalization::UnicodeNormalization;

use super::format::{KeyCase, Shape};
use super::schema::Schema;
use crate::merge::distinct;
use crate::names::{KEY, fold_case, normalize, trim};
use crate::value::{Data, is_guid};
use crate::{ColumnBuilder, Error, Result, Type, Value, Values, frames};

/// A key part without surrounding spaces or Unicode variants. A GUID is in lower case, without braces.
#[inline]
fn tidy(text: &str) -> Cow<'_, str> {
    let text = trim(text);
    let bare = text.strip_prefix('{').and_then(|text| text.strip_suffix('}')).unwrap_or(text);
    let has_capitals = |guid: &[u8; 36]| guid.iter().fold(false, |found, byte| found | byte.is_ascii_uppercase());
    if bare.as_bytes().try_into().is_ok_and(|guid| has_capitals(guid) || bare.len() != text.len()) && is_guid(bare) {
        return bare.to_ascii_lowercase().into();
    }
    if text.is_ascii() { text.into() } else { normalize(text).into() }
}

/// A key column as it is stored: tidy, and null where it is blank.
pub(crate) fn tidied(column: &Column) -> Result<Column> {
    let is_tidy = |text: &str| match tidy(text) {
        Cow::Borrowed(part) => !text.is_empty() && part.len() == text.len(),
        Cow::Owned(tidy) => tidy == text,
    };
    if !matches!(Data::of(column)?, Data::Text(texts) if !texts.non_null_values_iter().all(is_tidy)) {
        return Ok(column.clone());
    }
    respelt(column, |text| Some(tidy(text?).into_owned()).filter(|text| !text.is_empty()))
}

/// An optional key column that an extract lacks.
pub(crate) fn empty_part(name: &str, height: usize) -> Column {
    Column::full_null(name.into(), height, &Type::Text.dtype())
}

/// The stored keys that have spaces around a part.
pub(crate) fn padded(keys: &DataFrame) -> Result<DataFrame> {
    let texts: Vec<_> = keys.columns().iter().filter_map(|column| column.str().ok()).collect();
    frames::filter_by(keys, |row| texts.iter().filter_map(|texts| texts.get(row)).any(|text| trim(text) != text))
}

fn respelt(column: &Column, change: impl Fn(Option<&str>) -> Option<String>) -> Result<Column> {
    let Ok(texts) = column.str() else { return Ok(column.clone()) };
    let mut builder = ColumnBuilder::new(Type::Text, column.len());
    texts.iter().for_each(|text| builder.push_converted(change(text).as_deref().into()));
    Ok(builder.finish(column.name()))
}

/// Each row's whole key as one text, from its [`tidied`] parts. It is null if a part that is needed is empty.
///
/// Parts are joined by `|`, and a `|` or `\` inside a part is escaped, so different keys never give the same text.
pub(crate) fn encode(parts: &[Column], shape: &Shape) -> Result<Column> {
    let case = shape.key_case;
    let optional: Vec<_> = shape.key.iter().map(|part| shape.is_optional(part)).collect();
    if let ([only], KeyCase::Exact) = (parts, case)
        && only.str().is_ok()
    {
        return Ok(frames::renamed(only, KEY));
    }
    let height = parts.first().map_or(0, Column::len);
    let parts = parts.iter().map(Values::new).collect::<Result<Vec<_>>>()?;
    let mut builder = ColumnBuilder::new(Type::Text, height);
    let mut key = String::new();
    for row in 0..height {
        key.clear();
        let mut complete = true;
        for (index, part) in parts.iter().enumerate() {
            key.extend((index > 0).then_some('|'));
            let start = key.len();
            part.get(row).spell(&mut key);
            complete &= key.len() > start || optional[index];
            if case == KeyCase::Ignore && key[start..].is_ascii() {
                key[start..].make_ascii_lowercase();
            } else if case == KeyCase::Ignore {
                key.replace_range(start.., &fold_case(&key[start..]));
            }
            if parts.len() > 1 && key[start..].bytes().any(|byte| matches!(byte, b'|' | b'\\')) {
                key.replace_range(start.., &key[start..].replace('\\', r"\\").replace('|', r"\|"));
            }
        }
        builder.push_converted(if complete { Value::Text(&key) } else { Value::Null });
    }
    Ok(builder.finish(KEY))
}

/// The spelling of each part of an encoded key.
pub(crate) fn decode(key: &str, parts: usize) -> Vec<String> {
    if parts == 1 {
        return vec![key.into()];
    }
    let (mut decoded, mut part, mut letters) = (Vec::new(), String::new(), key.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => part.extend(letters.next()),
            '|' => decoded.push(std::mem::take(&mut part)),
            letter => part.push(letter),
        }
    }
    decoded.push(part);
    decoded
}

/// The key of stored rows, from the named columns.
pub(crate) fn of_stored(rows: &DataFrame, names: &[String], shape: &Shape) -> Result<Column> {
    let parts = names.iter().map(|name| tidied(frames::column(rows, name)?));
    encode(&parts.collect::<Result<Vec<_>>>()?, shape)
}

/// The keys, and the other ways in which a table that someone else fills commonly spells them.
pub(crate) fn spellings(keys: &DataFrame) -> Result<DataFrame> {
    fn guid(text: Option<&str>, spell: fn(&str) -> String) -> Option<String> {
        text.map(|text| if is_guid(text) { spell(text) } else { text.into() })
    }
    type Respell = fn(Option<&str>) -> Option<String>;
    let ways: [Respell; 5] = [
        |text| guid(text, str::to_ascii_uppercase),
        |text| guid(text, |guid| format!("{{{guid}}}")),
        |text| guid(text, |guid| format!("{{{}}}", guid.to_ascii_uppercase())),
        |text| text.map(|text| text.nfd().collect()),
        |text| Some(text.unwrap_or_default().into()),
    ];
    let respell = |way| frames::map_columns(keys, keys.height(), |column| respelt(column, way));
    let others = ways.into_iter().map(respell).collect::<Result<Vec<_>>>()?;
    distinct(&frames::stack([keys].into_iter().chain(&others), &frames::layout(keys))?)
}

/// A key column for a store that takes no nulls there.
pub(crate) fn blank_for_null(column: &Column) -> Result<Column> {
    respelt(column, |text| Some(text.unwrap_or_default().into()))
}

/// Stored rows with their [`KEY`].
pub(crate) fn with_key(rows: DataFrame, schema: &Schema) -> Result<DataFrame> {
    if schema.own && rows.schema().contains(KEY) {
        return Ok(rows);
    }
    let key = of_stored(&rows, &schema.key_names(), &schema.shape)?;
    frames::with(rows, [key])
}

/// A key from the text of each part: its columns, and its [`KEY`], which is null if a part that is needed is empty.
pub(crate) fn of_texts(key: &[impl AsRef<str>], schema: &Schema) -> Result<DataFrame> {
    let shape = &schema.shape;
    if key.len() != shape.key.len() || key.is_empty() {
        return Err(Error::config(format!("the key is {:?}, but {} values were given", shape.key, key.len())));
    }
    let mut parts = Vec::new();
    for (text, folded) in key.iter().map(AsRef::as_ref).zip(schema.folded_key()) {
        let (name, ty) = schema.find(folded).map_or((folded, Type::Text), |column| (&column.def.name, column.def.ty));
        let mut part = ColumnBuilder::new(ty, 1);
        if !part.push(Value::Text(text)) && ty != Type::Empty {
            return Err(Error::input(format!("key column {name:?} holds {}, which {text:?} is not", ty.in_words())));
        }
        parts.push(tidied(&part.finish(name))?);
    }
    parts.push(encode(&parts, shape)?);
    frames::of_columns(parts)
}
