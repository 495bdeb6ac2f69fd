//! The standard stager's settings.

use std::fmt;
use std::sync::Arc;

use polars::prelude::{DataFrame, PolarsResult};

use super::headers::{Header, Spellings, name_headers};
use super::reshape::Unpivot;
use super::{ColumnRule, Lookup, Plan, Reshaping, Staged, Stager, Survey, Target};
use crate::names::{self, same};
use crate::{Batch, DateOrder, DecimalMark, Error, Field, Result, settings_text};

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
    pub(super) skip_when: Vec<(String, Vec<String>)>,
    pub(super) unpivot: Option<Unpivot>,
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

    /// Leaves out the rows in which a column has one of some values, in any letter case. They count as `filtered`.
    #[must_use]
    pub fn skip_when(mut self, column: impl Into<String>, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.skip_when.push((column.into(), values.into_iter().map(Into::into).collect()));
        self
    }

    /// Turns each filled cell of the columns that are not in `keep` into a row, with its header in the column `names`
    /// and its value in `values`. A column that is headed as a total is left out.
    #[must_use]
    pub fn unpivot(
        mut self,
        keep: impl IntoIterator<Item = impl Into<String>>,
        names: impl Into<String>,
        values: impl Into<String>,
    ) -> Self {
        self.unpivot = Some(Unpivot {
            keep: keep.into_iter().map(Into::into).collect(),
            names: names.into(),
            values: values.into(),
        });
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

    /// The names that a column may have before it is staged.
    pub(super) fn spellings_of(&self, column: &str) -> Vec<String> {
        let mut headers = vec![column.to_string()];
        for (name, rule) in &self.rules {
            if same(name, column) || rule.makes(column) {
                headers.extend([name].into_iter().chain(rule.join.iter().flatten()).cloned());
            }
        }
        headers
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
            "skip_when": self.skip_when,
            "unpivot": self.unpivot,
            "transform": !self.transforms.is_empty(),
            "transform_version": self.transform_version,
        }))
    }

    fn key_settings(&self, part: &str) -> String {
        let of_header = |header: &String| {
            let ColumnRule { extract, replace, case, round, zone, from, value, lookup, .. } = self.rule_for(header);
            settings_text(&serde_json::json!({
                "extract": extract, "replace": replace, "case": case, "round": round,
                "zone": zone, "from": from, "value": value, "lookup": lookup,
            }))
        };
        self.spellings_of(part).iter().map(of_header).filter(|text| text != "{}").collect()
    }

    fn check(&self) -> Result<()> {
        ColumnRule { years_from: self.years_from, zone: self.zone.clone(), ..ColumnRule::default() }.check()?;
        if let Some(Unpivot { keep, names, values }) = &self.unpivot
            && (same(names, values)
                || [names, values]
                    .iter()
                    .any(|name| names::trim(name).is_empty() || keep.iter().any(|kept| same(kept, name))))
        {
            return Err(Error::config("`unpivot` needs two new columns, as `names` and `values`"));
        }
        self.rules
            .iter()
            .try_for_each(|(name, rule)| rule.check().map_err(|error| error.at(format!("column {name:?}"))))
    }

    fn headers_of(&self, column: &str) -> Vec<String> {
        let mut headers = self.spellings_of(column);
        let is_unpivoted =
            |name: &String| self.unpivot.as_ref().is_some_and(|it| same(&it.names, name) || same(&it.values, name));
        if headers.iter().any(|name| is_unpivoted(name) || self.rule_for(name).is_outside()) {
            headers.clear();
        }
        headers
    }

    fn lookups(&self) -> Vec<(String, Lookup)> {
        let lookup = |(name, rule): &(String, ColumnRule)| {
            Some((self.rule_for(name).rename.unwrap_or_else(|| name.clone()), rule.lookup.clone()?))
        };
        self.rules.iter().filter_map(lookup).collect()
    }

    fn reshape(&self, batch: Batch, extract: &mut Reshaping) -> Result<Batch> {
        super::reshape::reshape(self, batch, extract)
    }

    fn takes_splits(&self) -> bool {
        self.rules.iter().all(|(_, rule)| !rule.fill_down)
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
