//! How types and values are kept in SQLite, which has only integers, floats, text and bytes.

use landfall_core::{ColumnDef, Type, Value};
use rusqlite::types::ValueRef;

/// The declared type of a column. One that holds `BLOB` keeps SQLite from rounding a decimal to a float.
pub(super) fn type_name(ty: Type) -> String {
    match ty {
        Type::Decimal(precision, scale) => return format!("DECIMAL_BLOB({precision},{scale})"),
        Type::Empty => "UNKNOWN",
        Type::Text => "TEXT",
        Type::Integer => "INTEGER",
        Type::Float => "REAL",
        Type::Boolean => "BOOLEAN",
        Type::Date => "DATE",
        Type::Time => "TIME",
        Type::Timestamp => "TIMESTAMP",
        Type::TimestampUtc => "TIMESTAMPTZ",
        Type::Duration => "DURATION",
        Type::Guid => "UUID",
        Type::Binary => "BLOB",
    }
    .into()
}

/// The type that a declared type stands for, or `None` if it says nothing.
pub(super) fn declared_type(declared: &str) -> Option<Type> {
    let declared = declared.to_ascii_uppercase();
    let (name, size) =
        declared.split_once('(').map_or((&*declared, ""), |(name, size)| (name, size.trim_end_matches(')')));
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let (precision, scale) = size.split_once(',').unwrap_or((size, "0"));
    let decimal = format!("decimal({precision},{scale})").parse().ok();
    Some(match name.trim() {
        "UNKNOWN" => Type::Empty,
        "DATE" => Type::Date,
        "TIME" => Type::Time,
        "DURATION" => Type::Duration,
        "TIMESTAMPTZ" | "TIMESTAMP WITH TIME ZONE" | "DATETIMEOFFSET" => Type::TimestampUtc,
        "UUID" | "GUID" | "UNIQUEIDENTIFIER" => Type::Guid,
        "BOOLEAN" | "BOOL" | "BIT" => Type::Boolean,
        _ if has(&["TIMESTAMP", "DATETIME"]) => Type::Timestamp,
        _ if has(&["DECIMAL", "NUMERIC"]) => decimal.unwrap_or(Type::Float),
        _ if has(&["INT"]) => Type::Integer,
        _ if has(&["CHAR", "CLOB", "TEXT", "STRING", "JSON"]) => Type::Text,
        _ if has(&["BLOB", "BINARY"]) => Type::Binary,
        _ if has(&["REAL", "FLOA", "DOUB", "MONEY", "NUMBER"]) => Type::Float,
        _ => return None,
    })
}

/// What a column does to the values written to it, beyond its type.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Quirks {
    /// SQLite turns text that spells a number into that number, and keeps 15 digits of it.
    pub makes_numbers: bool,
    /// SQLite turns numbers into text, as in the decimal columns of format 1.
    pub makes_text: bool,
    /// Its timestamps have a space in place of the `T`, as SQLite's own functions write them.
    pub spaced: bool,
    /// The digits that its timestamps have after the seconds, even when they are zeros.
    pub fraction: usize,
}

impl Quirks {
    pub(super) fn of(declared: &str, sample: Option<&str>) -> Self {
        let declared = declared.to_ascii_uppercase();
        let makes_text = ["CHAR", "CLOB", "TEXT"].iter().any(|word| declared.contains(word));
        let keeps_text = makes_text || declared.is_empty() || declared == "ANY" || declared.contains("BLOB");
        let fraction = sample
            .and_then(|sample| sample.get(19..)?.strip_prefix('.'))
            .filter(|digits| digits.bytes().all(|digit| digit.is_ascii_digit()));
        let spaced = sample.is_some_and(|sample| sample.as_bytes().get(10) == Some(&b' '));
        // Landfall's own timestamps have a `T`, and no more digits than they need.
        Self {
            makes_numbers: !keeps_text,
            makes_text,
            spaced,
            fraction: fraction.filter(|_| spaced).map_or(0, str::len),
        }
    }

    /// Why the column would not give a value back, if it would not.
    #[inline]
    pub(super) fn would_change(self, value: Value<'_>) -> Option<String> {
        let changes = self.makes_numbers
            && match value {
                Value::Decimal(..) => as_number(value).is_none(),
                Value::Text(text) => text
                    .trim()
                    .parse::<f64>()
                    .is_ok_and(|number| number.is_finite() && Value::Float(number).to_string() != text),
                _ => false,
            };
        changes.then(|| format!("the column stores \"{value}\" as a number, which would change it"))
    }
}

/// A decimal as one of SQLite's numbers, if one gives all its digits back.
#[inline(always)]
fn as_number(decimal: Value<'_>) -> Option<ValueRef<'static>> {
    const EXACT_DIGITS: u32 = 15;
    let Value::Decimal(digits, scale) = decimal else { return None };
    if digits.unsigned_abs() < 10_u128.pow(EXACT_DIGITS) && u32::from(scale) <= EXACT_DIGITS {
        // Both numbers are exact as floats, so their quotient is the nearest float.
        let (digits, unit) = (digits as i64, 10_i64.pow(scale.into()));
        return Some(if digits % unit == 0 {
            ValueRef::Integer(digits / unit)
        } else {
            ValueRef::Real(digits as f64 / unit as f64)
        });
    }
    match decimal.trimmed()? {
        Value::Integer(number) => Some(ValueRef::Integer(number)),
        trimmed => trimmed.as_spelt_float().map(ValueRef::Real),
    }
}

/// A value as SQLite takes it. `spelling` is room for its text.
#[inline(always)]
pub(super) fn write<'a>(
    value: Value<'a>,
    column: &ColumnDef,
    quirks: Quirks,
    spelling: &'a mut String,
) -> ValueRef<'a> {
    if let Some(number) = as_number(value).filter(|_| !quirks.makes_text && column.ty != Type::Text) {
        return number;
    }
    spelling.clear();
    match value {
        Value::Null => return ValueRef::Null,
        Value::Boolean(truth) => return ValueRef::Integer(truth.into()),
        Value::Integer(number) if column.ty != Type::Text => return ValueRef::Integer(number),
        // SQLite would store NaN as null, so it goes as text.
        Value::Float(number) if !number.is_nan() && column.ty != Type::Text => return ValueRef::Real(number),
        Value::Text(text) => return ValueRef::Text(text.as_bytes()),
        Value::Binary(bytes) if column.ty != Type::Text => return ValueRef::Blob(bytes),
        // An inferred scale can grow, and the text should not depend on when a row was written.
        Value::Decimal(..) if !column.inferred && column.ty != Type::Text => value.spell_padded(spelling),
        _ => value.spell(spelling),
    }
    if value.is_infinite() {
        return ValueRef::Text(spelling.as_bytes());
    }
    if quirks.spaced && matches!(value, Value::Timestamp(_) | Value::TimestampUtc(_)) {
        spelling.replace_range(10..11, " ");
    }
    if quirks.fraction > 0 && matches!(value, Value::Timestamp(_)) {
        spelling.extend((spelling.len() == 19).then_some('.'));
        spelling.extend(std::iter::repeat_n('0', (20 + quirks.fraction).saturating_sub(spelling.len())));
    }
    ValueRef::Text(spelling.as_bytes())
}

/// A stored value, before it is converted to its column's type.
#[inline(always)]
pub(super) fn read(stored: ValueRef<'_>, ty: Type) -> Value<'_> {
    match stored {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Real(number) => Value::Float(number),
        ValueRef::Text(b"NaN") if ty == Type::Float => Value::Float(f64::NAN),
        ValueRef::Text(text) => std::str::from_utf8(text).map_or(Value::Error("text that is not UTF-8"), Value::Text),
        ValueRef::Blob(bytes) => Value::Binary(bytes),
    }
}

/// The same for a merge, which a stray `n/a` in someone's number column must not stop: it counts as empty, and so is
/// overwritten. A time that does not fit is left to fail, since it may be a version.
pub(super) fn read_to_compare(stored: ValueRef<'_>, ty: Type) -> Value<'_> {
    let value = read(stored, ty);
    if matches!(ty, Type::Date | Type::Timestamp | Type::TimestampUtc) {
        value
    } else {
        value.convert(ty).unwrap_or(Value::Null)
    }
}
