//! The spec's small value types. None of them shows a secret.

use std::fmt;
use std::sync::LazyLock;

use landfall_core::{Error, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;
use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};

/// A list of texts, or a single one.
#[derive(Debug, Clone, Default)]
pub(super) struct Names(pub Vec<String>);

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany;

        impl<'de> Visitor<'de> for OneOrMany {
            type Value = Names;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a list of strings")
            }

            fn visit_str<E: de::Error>(self, name: &str) -> Result<Names, E> {
                Ok(Names(vec![name.into()]))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<Names, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(names)).map(Names)
            }
        }
        deserializer.deserialize_any(OneOrMany)
    }
}

/// The values that a cell may have, or a single one.
#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "a value, or a list of values")]
pub(super) enum Cells {
    Text(String),
    Integer(i64),
    Float(f64),
    Boolean(bool),
    Several(Vec<Cells>),
}

impl Cells {
    pub(super) fn texts(&self) -> Vec<String> {
        match self {
            Cells::Text(text) => vec![text.clone()],
            Cells::Integer(number) => vec![number.to_string()],
            Cells::Float(number) => vec![number.to_string()],
            Cells::Boolean(truth) => vec![truth.to_string()],
            Cells::Several(cells) => cells.iter().flat_map(Cells::texts).collect(),
        }
    }
}

/// A URL, path or credential, which may hold a password or `${NAME}`.
#[derive(Clone, Default, Deserialize)]
pub(super) struct Sensitive(String);

impl fmt::Debug for Sensitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sensitive(..)")
    }
}

impl Sensitive {
    /// The text, with its variables replaced. Between `://` and `@` they are escaped, so that a password can hold any
    /// character.
    pub(super) fn expand(&self) -> Result<String> {
        expand(&self.0, |before, value, after| {
            let is_credential = before.contains("://") && !before.contains('@') && after.contains('@');
            if is_credential { utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string() } else { value }
        })
    }
}

/// A text with each `${NAME}` replaced by what `spell` makes of that environment variable and the text around it.
///
/// `$${NAME}` stands for `${NAME}` itself.
pub(super) fn expand(text: &str, spell: fn(&str, String, &str) -> String) -> Result<String> {
    #[expect(clippy::unwrap_used, reason = "the pattern is a constant")]
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$?\$\{[[:alpha:]_][[:word:].-]*\}").unwrap());
    if !text.contains("${") {
        return Ok(text.into());
    }
    let (mut expanded, mut end) = (String::new(), 0);
    for found in VARIABLE.find_iter(text) {
        expanded.push_str(&text[std::mem::replace(&mut end, found.end())..found.start()]);
        let Some(name) = found.as_str().strip_prefix("${").map(|rest| rest.trim_end_matches('}')) else {
            expanded.push_str(&found.as_str()[1..]);
            continue;
        };
        let value =
            std::env::var(name).map_err(|_| Error::config(format!("the environment variable {name} is not set")))?;
        expanded += &spell(&expanded, value, &text[end..]);
    }
    Ok(expanded + &text[end..])
}

/// A URL's scheme in lower case, and the rest. A path, also one with a drive letter, has none.
pub(super) fn scheme(url: &str) -> Option<(String, &str)> {
    let (scheme, rest) = url.split_once(':')?;
    (scheme.len() > 1 && scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+'))
        .then(|| (scheme.to_ascii_lowercase(), rest))
}
