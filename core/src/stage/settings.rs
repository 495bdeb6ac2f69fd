//! The standard stager's settings.

use std::fmt;
use std::sync::Arc;

use polars::prelude::{DataFrame, PolarsResult};
use serde::{Deserialize, Deserializer, Serialize};

use super::headers::{Header, Spellings, name_headers};
use super::{Plan, Staged, Stager, Survey, Target};
use crate::names::{self, same};
use crate::{Batch, DateOrder, DecimalMark, Error, Field, Pattern, Result, Type, settings_text};

/// What to do with one column. With no rule, a column keeps its header and its type is inferred.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ColumnRule {
    pub(super) rename: Option<String>,
    #[serde(rename = "type")]
    pub(super) ty: Option<Type>,
    #[serde(deserialize_with = "one_or_many")]
    pub(super) format: Vec<String>,
    years_from: Option<i32>,
    pub(super) zone: Option<String>,
    pub(super) required: bool,
    pub(super) split: Option<[String; 2]>,
    pub(super) join: Option<[String; 2]>,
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

    /// As [`Staging::years_from`], for this column alone.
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

    /// Whether it makes a column of this name out of others, or gives that name to one.
    pub fn makes(&self, column: &str) -> bool {
        self.rename.iter().chain(self.split.iter().flatten()).any(|new| same(new, column))
    }

    /// The source's columns that this rule reads, when it is the rule of `header`.
    pub fn reads(&self, header: &str) -> Vec<String> {
        self.join.clone().map_or_else(|| vec![header.into()], Vec::from)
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
    fn or(self, other: &Self) -> Self {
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
        }
    }

    fn check(&self) -> Result<()> {
        self.ty.map(Type::check).transpose()?;
        self.patterns()?;
        check_years_from(self.years_from)?;
        self.time_zone()?;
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

#[derive(Clone)]
pub(super) struct Transform(pub Arc<dyn Fn(DataFrame) -> PolarsResult<DataFrame> + Send + Sync>);

impl fmt::Debug for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Transform")
    }
}

/// The standard [`Stager`]: it selects, renames and types columns, and applies the user's transform.
///
/// ```
/// # use landfall_core::{ColumnRule, Staging, Type};
/// let staging = Staging::new()
///     .column("Contact Id", ColumnRule::new().rename("id"))
///     .column("revenue", Type::Decimal(18, 2))
///     .null_values(["#N/A", "-"]);
/// ```
#[derive(Debug, Clone, Default)]
pub struct Staging {
    pub(super) rules: Vec<(String, ColumnRule)>,
    pub(super) select: Option<Vec<String>>,
    pub(super) null_values: Vec<String>,
    pub(super) mark: Option<DecimalMark>,
    pub(super) order: Option<DateOrder>,
    years_from: Option<i32>,
    pub(super) zone: Option<String>,
    pub(super) transforms: Vec<Transform>,
    transform_version: Option<u32>,
}

impl Staging {
    /// Keeps every column, and infers its type.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the rule for a column, named by its header or by its new name.
    #[must_use]
    pub fn column(mut self, name: impl Into<String>, rule: impl Into<ColumnRule>) -> Self {
        self.rules.push((name.into(), rule.into()));
        self
    }

    /// Loads only these columns, and those that the merge needs.
    #[must_use]
    pub fn select(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.select = Some(columns.into_iter().map(Into::into).collect());
        self
    }

    /// Texts and error cells that stand for an empty cell.
    #[must_use]
    pub fn null_values(mut self, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.null_values = values.into_iter().map(Into::into).collect();
        self
    }

    /// The decimal mark, for files whose values do not settle it.
    #[must_use]
    pub fn decimal_mark(mut self, mark: DecimalMark) -> Self {
        self.mark = Some(mark);
        self
    }

    /// The order of day and month, for files whose values do not settle it.
    #[must_use]
    pub fn date_order(mut self, order: DateOrder) -> Self {
        self.order = Some(order);
        self
    }

    /// The first of the hundred years that two digits stand for. By default they are 1950 to 2049, and a file is
    /// refused if that puts a date more than ten years ahead.
    #[must_use]
    pub fn years_from(mut self, year: i32) -> Self {
        self.years_from = Some(year);
        self
    }

    /// As [`ColumnRule::zone`], for all local timestamps but those of a column that the table keeps without a zone.
    #[must_use]
    pub fn zone(mut self, zone: impl Into<String>) -> Self {
        self.zone = Some(zone.into());
        self
    }

    /// Changes the typed rows, a piece of an extract at a time, before keys are checked.
    ///
    /// It may add, change and drop columns, and drop rows, which count as `filtered`. If it drops or reorders rows,
    /// it must keep the column [`ROW`](names::ROW). An error or panic refuses the extract. Several transforms run in
    /// the order in which they were added.
    ///
    /// It cannot drop a delete marker, or fail on one. Markers are put through it apart from the rows, only so that
    /// their keys change as the rows' do.
    #[must_use]
    pub fn transform(mut self, change: impl Fn(DataFrame) -> PolarsResult<DataFrame> + Send + Sync + 'static) -> Self {
        self.transforms.push(Transform(Arc::new(change)));
        self
    }

    /// A number to raise when a transform has been mended. The rows that are stored as rejects are then tried again.
    #[must_use]
    pub fn transform_version(mut self, version: u32) -> Self {
        self.transform_version = Some(version);
        self
    }

    pub(super) fn years_from_for(&self, rule: &ColumnRule) -> Option<i32> {
        rule.years_from.or(self.years_from)
    }

    /// The names of some columns, spelt as the settings spell them.
    pub(super) fn headers(&self, fields: &[Field]) -> Vec<Header> {
        let mut spellings = Spellings::default();
        let in_rules = self.rules.iter().flat_map(|(name, rule)| [name].into_iter().chain(rule.join.iter().flatten()));
        in_rules.chain(self.select.iter().flatten()).for_each(|name| spellings.add(name));
        let mut headers = name_headers(fields);
        for header in &mut headers {
            if let Some(name) = spellings.of(header) {
                header.name.clone_from(name);
            }
        }
        headers
    }

    /// Everything that the rules say of a header, whether they call it that or by its new name.
    pub(super) fn rule_for(&self, header: &str) -> ColumnRule {
        let for_name = |rule: ColumnRule, name: &str| {
            let applies = |(known, rule): &&(String, ColumnRule)| {
                same(known, name) || rule.rename.as_ref().is_some_and(|new| same(new, name) && self.keeps_name(name))
            };
            self.rules.iter().filter(applies).fold(rule, |rule, (_, other)| rule.or(other))
        };
        let rule = for_name(ColumnRule::default(), header);
        match rule.rename.clone() {
            Some(name) if self.keeps_name(&name) => for_name(rule, &name),
            _ => rule,
        }
    }

    /// False for a header that is renamed, whose name another column may then take.
    fn keeps_name(&self, name: &str) -> bool {
        !self
            .rules
            .iter()
            .any(|(known, rule)| same(known, name) && rule.rename.as_ref().is_some_and(|new| !same(new, name)))
    }
}

impl Stager for Staging {
    fn settings(&self) -> String {
        let rules: std::collections::BTreeMap<_, _> =
            self.rules.iter().map(|(name, _)| (name, self.rule_for(name))).collect();
        settings_text(&serde_json::json!({
            "columns": rules,
            "select": self.select,
            "null_values": self.null_values,
            "decimal_mark": self.mark,
            "date_order": self.order,
            "years_from": self.years_from,
            "zone": self.zone,
            "transform": !self.transforms.is_empty(),
            "transform_version": self.transform_version,
        }))
    }

    fn check(&self) -> Result<()> {
        ColumnRule { years_from: self.years_from, zone: self.zone.clone(), ..ColumnRule::default() }.check()?;
        self.rules
            .iter()
            .try_for_each(|(name, rule)| rule.check().map_err(|error| error.at(format!("column {name:?}"))))
    }

    fn headers_of(&self, column: &str) -> Vec<String> {
        let mut headers = vec![column.to_string()];
        for (name, rule) in &self.rules {
            if same(name, column) || rule.makes(column) {
                headers.extend([name].into_iter().chain(rule.join.iter().flatten()).cloned());
            }
        }
        headers
    }

    fn survey(&self, batch: &Batch, survey: &mut Survey) {
        survey.add(batch, self);
    }

    fn plan(&self, survey: &Survey, target: &Target) -> Result<Plan> {
        Plan::new(self, survey, target)
    }

    fn stage(&self, batch: &Batch, plan: &Plan) -> Result<Staged> {
        super::typing::stage(self, batch, plan)
    }
}
