//! Digests of rows as values, so that a file which was only saved again is known. They are part of the stored format.

use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};

use super::Plan;
use crate::names::{fold, trim};
use crate::value::Reading;
use crate::value::number::Written;
use crate::{Batch, DecimalMark, Type, Value};

/// Which text cells count by the number or time that they spell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Respelling {
    /// Those in columns that do not load as text, as the plan reads them. No edit that would load goes unseen.
    ByColumn,
    /// Those that can mean only one thing, in any column but a key or a declared text. A row's digest then does not
    /// depend on the rest of its file, or on what the table has become.
    ByCell,
}

/// What a cell spells under every decimal mark and date order that it fits.
fn only_meaning(text: &str) -> Option<Value<'static>> {
    let Some(written) = Written::parse(text).filter(|written| !written.code_like) else {
        return Reading::default().time(text);
    };
    match [DecimalMark::Point, DecimalMark::Comma].map(|mark| written.read(mark)) {
        [None, None] => Reading::default().time(text),
        [Some(a), Some(b)] if a != b => None,
        [a, b] => a.or(b)?.value(),
    }
}

/// A digest for each row, of the columns whose folded headers `counts` accepts. It ignores the order and letter case
/// of headers, and empty cells.
pub(crate) fn of_rows(batch: &Batch, plan: &Plan, respelling: Respelling, counts: impl Fn(&str) -> bool) -> Vec<u128> {
    let mut digests: Vec<u128> = batch.delete_flags().into_iter().map(u128::from).collect();
    let mut spelling = String::new();
    for column in &plan.columns {
        let (field, by_cell) = (&batch.fields[column.field], respelling == Respelling::ByCell);
        let header = fold(&field.name);
        if !counts(&header) {
            continue;
        }
        let seed = xxh3_64(header.as_bytes());
        let is_text = column.ty == Type::Text && (!by_cell || plan.declared.contains(&column.name));
        let respelt = field.ty.is_none() && !column.is_key && !is_text;
        let read = |text: &str| {
            let text = trim(text);
            let truth = || {
                ["false", "true"]
                    .iter()
                    .position(|word| text.eq_ignore_ascii_case(word))
                    .map(|at| Value::Boolean(at == 1))
            };
            match by_cell {
                true => only_meaning(text).or_else(truth),
                false => column
                    .reading
                    .number(text)
                    .and_then(|number| number.value())
                    .or_else(|| column.reading.time(text))
                    .or_else(truth),
            }
        };
        for (digest, value) in digests.iter_mut().zip(batch.columns[column.field].iter()) {
            let value = match value {
                Value::Text(text) if respelt => read(text).unwrap_or(value),
                value => value,
            };
            let bytes = match value {
                Value::Null => continue,
                Value::Text(text) => text.as_bytes(),
                Value::Binary(bytes) => bytes,
                value => {
                    let is_timestamp = matches!(value, Value::Timestamp(_));
                    spelling.clear();
                    is_timestamp.then(|| value.convert(Type::Date)).flatten().unwrap_or(value).spell(&mut spelling);
                    spelling.as_bytes()
                }
            };
            *digest = digest.wrapping_add(xxh3_128_with_seed(bytes, seed));
        }
    }
    digests
}

/// Extends the digest of a sequence by one item.
pub(crate) fn chain(sequence: u128, item: u128) -> u128 {
    xxh3_128([sequence.to_le_bytes(), item.to_le_bytes()].as_flattened())
}

/// Extends the digest of an extract by a batch, as the plan reads it.
pub(crate) fn of_values(sequence: u128, batch: &Batch, plan: &Plan) -> u128 {
    let headers = plan.columns.iter().map(|column| xxh3_128(fold(&batch.fields[column.field].name).as_bytes()));
    let headers = headers.fold(0, u128::wrapping_add);
    let rows = of_rows(batch, plan, Respelling::ByColumn, |_| true).into_iter().map(|row| row.wrapping_add(headers));
    rows.chain(batch.malformed.iter().map(|row| xxh3_128(row.text.as_bytes()))).fold(sequence, chain)
}

/// Extends the digest of an extract by a batch, exactly as it was parsed. No setting changes it.
pub(crate) fn of_cells(sequence: u128, batch: &Batch) -> u128 {
    let headers = batch.fields.iter().map(|field| field.name.as_bytes());
    let cells = batch.columns.iter().flat_map(|cells| cells.parts());
    headers
        .chain(cells)
        .chain(batch.malformed.iter().map(|row| row.text.as_bytes()))
        .map(xxh3_128)
        .fold(sequence, chain)
}

/// A digest of some texts, as text.
pub(crate) fn of_texts<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    hex(texts.into_iter().map(|text| xxh3_128(text.as_bytes())).fold(0, chain))
}

pub(crate) fn hex(digest: u128) -> String {
    format!("{digest:032x}")
}
