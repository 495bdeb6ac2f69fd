//! The spec's `schedule`, and its lengths of time.

use std::time::Duration;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::text::Names;

/// A length of time such as `15m` or `1day 12h`.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Interval(pub Duration);

impl TryFrom<String> for Interval {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let interval = humantime::parse_duration(&text).ok().filter(|interval| !interval.is_zero());
        interval.map(Self).ok_or_else(|| format!(r#"{text:?} is no length of time, as "15m" and "1day 12h" are"#))
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Times {
    pub every: Option<Interval>,
    pub cron: Option<String>,
    pub zone: Option<String>,
    #[serde(default)]
    pub after: Names,
}

/// An interval, a cron expression in UTC, or a table.
#[derive(Debug, Clone, Default)]
pub(super) struct ScheduleSpec(pub Times);

impl<'de> Deserialize<'de> for ScheduleSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrTable;

        impl<'de> Visitor<'de> for TextOrTable {
            type Value = Times;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(r#"an interval such as "15m", a cron expression, or a table"#)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Times, E> {
                if text.starts_with('@') || text.contains('*') || text.split_whitespace().count() >= 5 {
                    return Ok(Times { cron: Some(text.into()), ..Times::default() });
                }
                let every = text.trim_start_matches("every ").to_string().try_into().map_err(E::custom)?;
                Ok(Times { every: Some(every), ..Times::default() })
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Times, A::Error> {
                match Times::deserialize(MapAccessDeserializer::new(map))? {
                    Times { every: Some(_), cron: Some(_), .. } => {
                        Err(de::Error::custom("give `every` or `cron`, not both"))
                    }
                    Times { zone: Some(_), cron: None, .. } => Err(de::Error::custom("`zone` needs `cron`")),
                    times => Ok(times),
                }
            }
        }
        deserializer.deserialize_any(TextOrTable).map(Self)
    }
}
