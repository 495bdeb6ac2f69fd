//! Cleans a column's cells, before they are typed.

use hashbrown::HashMap;
use regex::Regex;

use super::rule::{Case, ColumnRule, Replace};
use super::typing::is_listed;
use crate::names::{fold, trim};
use crate::value::{Cells, Reading};
use crate::{Error, Result, Type, Value};

pub(super) fn regex(setting: &str, pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|cause| Error::config(format!("`{setting}` is no regular expression")).caused_by(cause))
}

/// A cell's text as a person sees it. A workbook keeps a date as midnight of that day.
pub(super) fn text_of(cell: Value<'_>) -> String {
    match cell {
        Value::Timestamp(_) => cell.convert(Type::Date).unwrap_or(cell).to_string(),
        _ => cell.to_string(),
    }
}

/// The steps go in the order of the fields.
#[derive(Debug, Default)]
pub(super) struct Cleaner {
    extract: Option<Regex>,
    /// By folded text.
    cells: HashMap<String, String>,
    parts: Vec<(Regex, String)>,
    case: Option<Case>,
    default: Option<String>,
}

impl Cleaner {
    /// `None` if the rule changes no cell.
    pub(super) fn of(rule: &ColumnRule) -> Result<Option<Self>> {
        let extract = rule.extract.as_ref().map(|pattern| regex("extract", pattern)).transpose()?;
        if extract.as_ref().is_some_and(|extract| extract.captures_len() != 2) {
            return Err(Error::config("`extract` needs one group in brackets, around the part to keep"));
        }
        let default = rule.default.clone().map(|default| default.0);
        let mut cleaner = Self { extract, case: rule.case, default, ..Self::default() };
        match &rule.replace {
            Some(Replace::Cells(cells)) => {
                cleaner.cells.extend(cells.iter().map(|(old, new)| (fold(old), new.0.clone())))
            }
            Some(Replace::Parts(parts)) => {
                let part = |[pattern, new]: &[String; 2]| Ok((regex("replace", pattern)?, new.clone()));
                cleaner.parts = parts.iter().map(part).collect::<Result<_>>()?;
            }
            None => {}
        }
        Ok((cleaner.changes_values() || rule.case.is_some()).then_some(cleaner))
    }

    /// Whether a cell can become text that it was not.
    pub(super) fn changes_values(&self) -> bool {
        self.extract.is_some() || !self.cells.is_empty() || !self.parts.is_empty() || self.default.is_some()
    }

    /// A cell that `extract` does not match becomes an error, and so rejects its row.
    pub(super) fn cleaned(&self, cells: &Cells, null_values: &[String]) -> Cells {
        let mut cleaned = Cells::sized_like(cells);
        let empty = self.default.as_deref().into();
        for cell in cells.iter() {
            let seen = text_of(cell);
            if cell.is_blank() || is_listed(&seen, null_values) {
                cleaned.push(if self.default.is_some() { empty } else { cell });
                continue;
            }
            match self.changed(&seen, matches!(cell, Value::Text(_))) {
                None => cleaned.push(Value::Error(&seen)),
                Some(text) if text == seen => cleaned.push(cell),
                Some(text) if trim(&text).is_empty() => cleaned.push(empty),
                Some(text) => cleaned.push(Value::Text(&text)),
            }
        }
        cleaned
    }

    fn changed(&self, text: &str, is_text: bool) -> Option<String> {
        let kept = match &self.extract {
            Some(extract) => extract.captures(text)?.get(1).map_or("", |group| group.as_str()),
            None => text,
        };
        let whole =
            (!self.cells.is_empty()).then(|| self.cells.get(&fold(kept))).flatten().map_or(kept, String::as_str);
        let text = self.parts.iter().fold(whole.to_string(), |text, (old, new)| old.replace_all(&text, new).into());
        Some(match self.case.filter(|_| is_text) {
            Some(Case::Lower) => text.to_lowercase(),
            Some(Case::Upper) => text.to_uppercase(),
            Some(Case::Title) => text.split_inclusive([' ', '-', '/', '(']).map(capitalised).collect(),
            None => text,
        })
    }
}

fn capitalised(word: &str) -> String {
    let mut letters = word.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).collect::<String>() + &letters.as_str().to_lowercase()
}

/// A number to so many places, with halves away from zero. Anything else stays as it is.
pub(super) fn rounded<'a>(cell: Value<'a>, places: u8, reading: &Reading) -> Value<'a> {
    const FINE: u8 = 18;
    let digits = match (reading.convert(cell, Type::Decimal(38, FINE)), reading.convert(cell, Type::Float)) {
        (Ok(Value::Decimal(digits, FINE)), _) => digits,
        (_, Ok(Value::Float(number))) if number.abs() < 1e19 => (number * 1e18) as i128,
        _ => return cell,
    };
    let unit = 10_i128.pow((FINE - places).into());
    Value::Decimal((digits + digits.signum() * (unit / 2)) / unit, places)
}
