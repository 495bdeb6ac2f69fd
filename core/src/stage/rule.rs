//! The settings of one column.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use super::checks::Checks;
use super::clean::Cleaner;
use super::reshape::Outside;
use crate::names::{self, same};
use crate::{Error, Pattern, Result, Type};

/// The letter case that a column's text is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Case {
    /// `north east`.
    Lower,
    /// `NORTH EAST`.
    Upper,
    /// `North East`.
    Title,
}

/// Where a column's values are looked up.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Lookup {
    /// A table of the sink's database.
    pub table: String,
    /// Its column that has the extract's values.
    pub by: String,
    /// Its column whose values are stored in their place.
    pub take: String,
}

/// A value in the settings, as a cell would have it in text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(super) struct Literal(pub String);

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde_json::Value as Json;
        match Json::deserialize(deserializer)? {
            Json::String(text) => Ok(Self(text)),
            value @ (Json::Number(_) | Json::Bool(_)) => Ok(Self(value.to_string())),
            _ => Err(serde::de::Error::custom("expected a text, a number, true or false; put a date in quotes")),
        }
    }
}

fn literal(value: impl ToString) -> Option<Literal> {
    Some(Literal(value.to_string()))
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = r#"`replace` is { "old" = "new" }, or [["pattern", "new"]] for parts of a cell"#)]
pub(super) enum Replace {
    Cells(BTreeMap<String, Literal>),
    Parts(Vec<[String; 2]>),
}

/// What to do with one column. With no rule, a column keeps its header and its type is inferred.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ColumnRule {
    pub(super) rename: Option<String>,
    #[serde(rename = "type")]
    pub(super) ty: Option<Type>,
    #[serde(deserialize_with = "one_or_many")]
    pub(super) format: Vec<String>,
    pub(super) years_from: Option<i32>,
    pub(super) zone: Option<String>,
    pub(super) required: bool,
    pub(super) split: Option<[String; 2]>,
    pub(super) join: Option<[String; 2]>,
    pub(super) from: Option<String>,
    pub(super) value: Option<Literal>,
    pub(super) fill_down: bool,
    pub(super) extract: Option<String>,
    pub(super) replace: Option<Replace>,
    pub(super) case: Option<Case>,
    pub(super) default: Option<Literal>,
    pub(super) round: Option<u8>,
    pub(super) drop: bool,
    pub(super) min: Option<Literal>,
    pub(super) max: Option<Literal>,
    pub(super) one_of: Vec<Literal>,
    pub(super) pattern: Option<String>,
    pub(super) lookup: Option<Lookup>,
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a pattern, or a list of patterns")]
    enum Patterns {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Patterns::deserialize(deserializer)? {
        Patterns::One(pattern) => vec![pattern],
        Patterns::Many(patterns) => patterns,
    })
}

impl ColumnRule {
    /// A rule that changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the column another name.
    #[must_use]
    pub fn rename(mut self, name: impl Into<String>) -> Self {
        self.rename = Some(name.into());
        self
    }

    /// Declares its type. A value that does not fit rejects its row.
    #[must_use]
    pub fn typed(mut self, ty: Type) -> Self {
        self.ty = Some(ty);
        self
    }

    /// The `strftime` pattern in which dates and times are read. For a text column, the one they are written in.
    #[must_use]
    pub fn format(mut self, pattern: impl Into<String>) -> Self {
        self.format = vec![pattern.into()];
        self
    }

    /// Several patterns, for a column that mixes spellings. The first that fits a value reads it.
    #[must_use]
    pub fn formats(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.format = patterns.into_iter().map(Into::into).collect();
        self
    }

    /// As [`Staging::years_from`](crate::Staging::years_from), for this column alone.
    #[must_use]
    pub fn years_from(mut self, year: i32) -> Self {
        self.years_from = Some(year);
        self
    }

    /// The zone of its local times, such as `Europe/Berlin`. They are stored in UTC. One that the clocks skipped or
    /// repeated rejects its row.
    #[must_use]
    pub fn zone(mut self, zone: impl Into<String>) -> Self {
        self.zone = Some(zone.into());
        self
    }

    /// Refuses an extract that lacks the column, and rejects a row where it is empty.
    #[must_use]
    pub fn required(mut self) -> Self {
        self.required = true;
        self
    }

    /// Replaces a timestamp by a date column and a time column.
    #[must_use]
    pub fn split(mut self, date: impl Into<String>, time: impl Into<String>) -> Self {
        self.split = Some([date.into(), time.into()]);
        self
    }

    /// Makes this column a timestamp, in place of a date column and a time column.
    #[must_use]
    pub fn join(mut self, date: impl Into<String>, time: impl Into<String>) -> Self {
        self.join = Some([date.into(), time.into()]);
        self
    }

    /// Makes the column out of `"file"`, the file's path in its folder, `"sheet"`, or a cell above the header such as `"B2"`.
    #[must_use]
    pub fn from(mut self, place: impl Into<String>) -> Self {
        self.from = Some(place.into());
        self
    }

    /// Makes the column, with this value in every row.
    #[must_use]
    pub fn value(mut self, value: impl ToString) -> Self {
        self.value = literal(value);
        self
    }

    /// Gives an empty cell the value above it.
    #[must_use]
    pub fn fill_down(mut self) -> Self {
        self.fill_down = true;
        self
    }

    /// Keeps what the one group of a regular expression matches. A cell that it does not match rejects its row.
    #[must_use]
    pub fn extract(mut self, pattern: impl Into<String>) -> Self {
        self.extract = Some(pattern.into());
        self
    }

    /// Replaces whole cells, each `(old, new)`, in any letter case.
    #[must_use]
    pub fn replace(mut self, cells: impl IntoIterator<Item = (impl Into<String>, impl ToString)>) -> Self {
        let cells = cells.into_iter().map(|(old, new)| (old.into(), Literal(new.to_string())));
        self.replace = Some(Replace::Cells(cells.collect()));
        self
    }

    /// Replaces parts of cells instead, each `(regular expression, new)`, in order. `$1` in `new` is the first group.
    #[must_use]
    pub fn replace_parts(mut self, parts: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.replace = Some(Replace::Parts(parts.into_iter().map(|(old, new)| [old.into(), new.into()]).collect()));
        self
    }

    /// Changes the letter case of its text.
    #[must_use]
    pub fn case(mut self, case: Case) -> Self {
        self.case = Some(case);
        self
    }

    /// The value of an empty cell.
    #[must_use]
    pub fn default_value(mut self, value: impl ToString) -> Self {
        self.default = literal(value);
        self
    }

    /// Rounds its numbers to so many places, with halves away from zero.
    #[must_use]
    pub fn round(mut self, places: u8) -> Self {
        self.round = Some(places);
        self
    }

    /// Leaves the column out of the table.
    #[must_use]
    pub fn drop(mut self) -> Self {
        self.drop = true;
        self
    }

    /// Rejects a row with a lower number, or an earlier date or time.
    #[must_use]
    pub fn min(mut self, least: impl ToString) -> Self {
        self.min = literal(least);
        self
    }

    /// Rejects a row with a higher number, or a later date or time.
    #[must_use]
    pub fn max(mut self, most: impl ToString) -> Self {
        self.max = literal(most);
        self
    }

    /// Rejects a row with any other value.
    #[must_use]
    pub fn one_of(mut self, values: impl IntoIterator<Item = impl ToString>) -> Self {
        self.one_of = values.into_iter().filter_map(literal).collect();
        self
    }

    /// Rejects a row unless a regular expression matches the whole value.
    #[must_use]
    pub fn pattern(mut self, pattern: impl Into<String>) -> Self {
        self.pattern = Some(pattern.into());
        self
    }

    /// Stores, in place of each value, the `take` of the row of another table that has it as its `by`.
    /// A row with no match is rejected, and later runs try it again.
    #[must_use]
    pub fn lookup(mut self, table: impl Into<String>, by: impl Into<String>, take: impl Into<String>) -> Self {
        self.lookup = Some(Lookup { table: table.into(), by: by.into(), take: take.into() });
        self
    }

    /// Whether the column comes from outside the rows.
    pub(super) fn is_outside(&self) -> bool {
        self.from.is_some() || self.value.is_some()
    }

    /// The type that its cells are read as, if its settings say.
    pub(super) fn read_as(&self) -> Option<Type> {
        let rounded = |places| if places == 0 { Type::Integer } else { Type::Decimal(18 + places, places) };
        self.lookup.as_ref().map(|_| Type::Text).or(self.ty).or(self.round.map(rounded))
    }

    /// Whether it makes a column of this name out of others, or gives that name to one.
    pub fn makes(&self, column: &str) -> bool {
        self.rename.iter().chain(self.split.iter().flatten()).any(|new| same(new, column))
    }

    /// The source's columns that this rule reads, when it is the rule of `header`.
    pub fn reads(&self, header: &str) -> Vec<String> {
        self.join.clone().map_or_else(|| Vec::from_iter((!self.is_outside()).then(|| header.into())), Vec::from)
    }

    /// Whether its values are read as times, and then changed.
    pub(super) fn converts(&self) -> bool {
        self.zone.is_some() || self.split.is_some() || !self.format.is_empty()
    }

    /// The patterns that its cells are read by. For a text column, `format` is how it is written instead.
    pub(super) fn input_patterns(&self) -> Result<Vec<Pattern>> {
        if self.ty == Some(Type::Text) { Ok(Vec::new()) } else { self.patterns() }
    }

    pub(super) fn patterns(&self) -> Result<Vec<Pattern>> {
        self.format.iter().map(|pattern| Pattern::new(pattern)).collect()
    }

    pub(super) fn time_zone(&self) -> Result<Option<chrono_tz::Tz>> {
        let unknown = |zone: &str| {
            let nearest = names::suggestion(zone, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()));
            Error::config(format!("unknown time zone {zone:?}{nearest}"))
        };
        self.zone.as_deref().map(|zone| zone.parse().map_err(|_| unknown(zone))).transpose()
    }

    /// This rule, with what it leaves open taken from another.
    pub(super) fn or(self, other: &Self) -> Self {
        let other = other.clone();
        Self {
            rename: self.rename.or(other.rename),
            ty: self.ty.or(other.ty),
            format: if self.format.is_empty() { other.format } else { self.format },
            years_from: self.years_from.or(other.years_from),
            zone: self.zone.or(other.zone),
            required: self.required || other.required,
            split: self.split.or(other.split),
            join: self.join.or(other.join),
            from: self.from.or(other.from),
            value: self.value.or(other.value),
            extract: self.extract.or(other.extract),
            replace: self.replace.or(other.replace),
            case: self.case.or(other.case),
            default: self.default.or(other.default),
            round: self.round.or(other.round),
            min: self.min.or(other.min),
            max: self.max.or(other.max),
            pattern: self.pattern.or(other.pattern),
            lookup: self.lookup.or(other.lookup),
            fill_down: self.fill_down || other.fill_down,
            drop: self.drop || other.drop,
            one_of: if self.one_of.is_empty() { other.one_of } else { self.one_of },
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.ty.map(Type::check).transpose()?;
        self.patterns()?;
        check_years_from(self.years_from)?;
        self.time_zone()?;
        Outside::of(self)?;
        Cleaner::of(self)?;
        Checks::of("", self)?;
        let stamped = self.ty.is_none_or(|ty| matches!(ty, Type::Timestamp | Type::TimestampUtc | Type::Text));
        let is_formatted = stamped || matches!(self.ty, Some(Type::Date | Type::Time));
        let mut given = self.rename.iter().chain(self.split.iter().flatten());
        Err(Error::config(if !self.format.is_empty() && !is_formatted {
            "`format` is for dates and times, and for text made from them"
        } else if self.format.len() > 1 && self.ty == Some(Type::Text) {
            "text is written in one `format`"
        } else if !stamped && (self.zone.is_some() || self.split.is_some() || self.join.is_some()) {
            "`zone`, `split` and `join` are for timestamps"
        } else if self.split.is_some() && (self.join.is_some() || self.ty == Some(Type::Text)) {
            "`split` cannot go with `join` or with type text"
        } else if self.round.is_some_and(|places| places > 15 || self.ty.is_some_and(|ty| !ty.is_number())) {
            "`round` is for numbers, and takes up to 15 places"
        } else if self.lookup.is_some() && (self.ty.is_some() || self.round.is_some() || self.converts()) {
            "a column with a `lookup` has the type of what it takes"
        } else if given.any(|name| names::trim(name).is_empty() || names::is_reserved(&names::fold(name))) {
            "its new name is blank, or is one that Landfall uses"
        } else {
            return Ok(());
        }))
    }
}

fn check_years_from(year: Option<i32>) -> Result<()> {
    match year {
        Some(..1000 | 9901..) => Err(Error::config("`years_from` is a year of four digits, such as 1930")),
        _ => Ok(()),
    }
}

impl From<Type> for ColumnRule {
    fn from(ty: Type) -> Self {
        Self::new().typed(ty)
    }
}
