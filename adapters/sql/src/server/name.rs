//! Names of tables and columns on a server.

use landfall_core::names::fold;
use landfall_core::{Error, Part, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::Dialect;

/// A table's name, exactly as it is spelt, and its schema if one is given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Name {
    pub schema: Option<String>,
    pub table: String,
}

impl Name {
    pub(crate) fn parse(text: &str, dialect: &dyn Dialect) -> Result<Self> {
        let (mut parts, mut part, mut closer) = (Vec::new(), String::new(), None);
        let mut letters = text.chars().peekable();
        while let Some(letter) = letters.next() {
            match (letter, closer) {
                (letter, Some(end)) if letter == end && letters.next_if_eq(&end).is_none() => closer = None,
                ('"', None) if part.is_empty() => closer = Some('"'),
                ('[', None) if part.is_empty() => closer = Some(']'),
                ('.', None) => parts.push(std::mem::take(&mut part)),
                (letter, _) => part.push(letter),
            }
        }
        let fits = |part: &String| !part.is_empty() && dialect.fit_name(part) == *part;
        if closer.is_some() || parts.len() > 1 || !parts.iter().chain([&part]).all(fits) {
            return Err(Error::config(format!(
                "{text:?} is not a table or schema.table, or is too long for the server"
            )));
        }
        Ok(Self { schema: parts.pop(), table: part })
    }

    pub(crate) fn quoted(&self, dialect: &dyn Dialect) -> String {
        self.schema.iter().chain([&self.table]).map(|part| dialect.quote(part)).collect::<Vec<_>>().join(".")
    }

    /// The same for any two names that may be one table's.
    pub(crate) fn folded(&self, dialect: &dyn Dialect) -> String {
        self.quoted(dialect).to_lowercase()
    }

    /// The qualified and quoted name of a part of this table.
    pub(crate) fn of_part(&self, part: Part, dialect: &dyn Dialect) -> String {
        Self { table: dialect.fit_name(&part.name(&self.table)), ..self.clone() }.quoted(dialect)
    }

    /// A name of at most `limit` units. A longer one is cut, and ends in a digest so that it stays its own.
    pub(crate) fn shortened(name: &str, limit: usize, units: fn(char) -> usize) -> String {
        if name.chars().map(units).sum::<usize>() <= limit {
            return name.into();
        }
        let mut used = 0;
        let start: String = name
            .chars()
            .take_while(|letter| {
                used += units(*letter);
                used <= limit - 13
            })
            .collect();
        format!("{start}_{:012x}", xxh3_64(fold(name).as_bytes()) >> 16)
    }
}
