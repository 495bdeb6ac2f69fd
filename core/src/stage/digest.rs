//! Digests of cells and rows. They are part of the stored format.

use std::hash::{BuildHasher, RandomState};

use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};

use super::Plan;
use crate::names::{fold, trim};
use crate::value::number::Written;
use crate::value::{Reading, is_word};
use crate::{Batch, DecimalMark, Type, Value};

/// What a text spells under every decimal mark and date order that it fits, whatever else is in its column.
pub(crate) fn only_meaning(text: &str) -> Option<Value<'static>> {
    let text = trim(text);
    if is_word(text) {
        return None;
    }
    if let Some(truth) = ["false", "true"].iter().position(|word| text.eq_ignore_ascii_case(word)) {
        return Some(Value::Boolean(truth == 1));
    }
    let Some(written) = Written::parse(text).filter(|written| !written.code_like && !written.is_worded) else {
        return Reading::default().time(text);
    };
    match [DecimalMark::Point, DecimalMark::Comma].map(|mark| written.read(mark)) {
        [None, None] => Reading::default().time(text),
        [Some(a), Some(b)] if a != b => None,
        [a, b] => a.or(b)?.value(),
    }
}

/// A value's plain spelling, which stays the same as its column widens. `spelling` is room for it.
#[inline]
pub(crate) fn bytes_of<'a>(value: Value<'a>, spelling: &'a mut String) -> Option<&'a [u8]> {
    Some(match value {
        Value::Null => return None,
        Value::Text(text) => text.as_bytes(),
        Value::Binary(bytes) => bytes,
        value => {
            let is_timestamp = matches!(value, Value::Timestamp(_));
            spelling.clear();
            is_timestamp.then(|| value.convert(Type::Date)).flatten().unwrap_or(value).spell(spelling);
            spelling.as_bytes()
        }
    })
}

/// A digest for each row, of the columns whose folded headers `counts` accepts. It ignores the order and letter case
/// of headers, and empty cells. A cell counts by its [`only_meaning`], except in a key or a declared text.
pub(crate) fn of_rows(batch: &Batch, plan: &Plan, counts: impl Fn(&str) -> bool) -> Vec<u128> {
    let mut digests: Vec<u128> = batch.delete_flags().into_iter().map(u128::from).collect();
    let mut spelling = String::new();
    for column in &plan.columns {
        let field = &batch.fields[column.field];
        let header = fold(&field.name);
        if !counts(&header) {
            continue;
        }
        let seed = xxh3_64(header.as_bytes());
        let is_text = column.ty == Type::Text && plan.declared.contains(&column.name);
        let respelt = field.ty.is_none() && !column.is_key && !is_text;
        for (digest, value) in digests.iter_mut().zip(batch.columns[column.field].iter()) {
            let value = match value {
                Value::Text(text) if respelt => only_meaning(text).unwrap_or(value),
                value => value,
            };
            if let Some(bytes) = bytes_of(value, &mut spelling) {
                *digest = digest.wrapping_add(xxh3_128_with_seed(bytes, seed));
            }
        }
    }
    digests
}

/// Extends the digest of a sequence by one item.
pub(crate) fn chain(sequence: u128, item: u128) -> u128 {
    xxh3_128([sequence.to_le_bytes(), item.to_le_bytes()].as_flattened())
}

/// Extends the digest of an extract by a batch, exactly as it was parsed. No setting changes it.
///
/// Stored ledgers have it, so a reader must go on ending its batches where it does.
pub(crate) fn of_cells(sequence: u128, batch: &Batch) -> u128 {
    let headers = batch.fields.iter().map(|field| field.name.as_bytes());
    let cells = batch.columns.iter().flat_map(|cells| cells.parts());
    headers
        .chain(cells)
        .chain(batch.malformed.iter().map(|row| row.text.as_bytes()))
        .map(xxh3_128)
        .fold(sequence, chain)
}

/// The same of the cells above its header.
pub(crate) fn of_title(sequence: u128, batch: &Batch) -> u128 {
    batch.title.iter().flat_map(|(.., cell)| cell.parts()).map(xxh3_128).fold(sequence, chain)
}

/// A digest of some texts, as text.
pub(crate) fn of_texts<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    hex(texts.into_iter().map(|text| xxh3_128(text.as_bytes())).fold(0, chain))
}

pub(crate) fn hex(digest: u128) -> String {
    format!("{digest:032x}")
}

/// A digest in the form of a GUID.
pub(crate) fn guid(digest: u128) -> String {
    let hex = hex(digest);
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-")
}

/// Text like a digest that no other call gives.
pub(crate) fn random() -> String {
    [0, 1].map(|half: u8| format!("{:016x}", RandomState::new().hash_one(half))).concat()
}
