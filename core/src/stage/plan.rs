//! Decides the name, type and spelling of each column of an extract. Nothing is guessed.

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use super::checks::Checks;
use super::conventions::{Context, Conventions, Findings, MARKS, Neighbours, ORDERS};
use super::derive::Step;
use super::headers::{Header, name_headers};
use super::infer::{Shown, decide, is_most};
use super::profile::ColumnProfile;
use super::{ColumnRule, Known, Staging, Survey, Target};
use crate::batch::finer_digits;
use crate::names::{self, fold, same};
use crate::value::temporal::YEARS_FROM;
use crate::value::{Inferred, Reading};
use crate::{Code, ColumnDef, Error, Field, Result, Type};

/// How a [`Stager`](super::Stager) reads the columns of one extract.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    pub(crate) columns: Vec<ColumnPlan>,
    pub(super) steps: Vec<Step>,
    pub(super) required: Vec<String>,
    pub(super) checks: Vec<Checks>,
    pub(super) null_values: Vec<String>,
    pub(super) marker: Option<String>,
    /// The columns that a delete marker needs. Faults in its other cells do not matter.
    pub(super) identifying: Vec<String>,
    /// The staged columns whose types are declared.
    pub(crate) declared: Vec<String>,
    pub(crate) notes: Vec<String>,
    /// The headers that are left out because the store fills their columns.
    read_only: Vec<String>,
    /// How many cells such as `n/a` are taken as empty.
    pub(crate) placeholders: u64,
    /// Whether a transform runs, after which the planned types say nothing of the table's.
    pub(crate) transformed: bool,
    /// What a stager of one's own has decided.
    pub state: serde_json::Value,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct ColumnPlan {
    /// The index of its field in the batch.
    pub field: usize,
    pub name: String,
    /// The type that its cells are read as.
    pub ty: Type,
    /// What its own values show. It is empty where they leave the type open.
    pub found: Inferred,
    /// What they show, if its type is inferred from them.
    pub shown: Option<Shown>,
    /// The conventions that they show, and those that they are read with.
    pub conventions: Conventions,
    pub used: Conventions,
    pub reading: Reading,
    pub is_key: bool,
    /// Whether a value such as `7.70012E+11` is a long number that Excel has cut.
    pub rejects_abbreviated: bool,
    /// Whether a row with no value here is new, and gets an id made from its cells.
    pub makes_ids: bool,
    /// The table's [labels](crate::ColumnDef::labels) that stand for one value each, folded if the column is boolean.
    pub labels: Vec<(i64, String)>,
    /// The places that its numbers are rounded to.
    pub round: Option<u8>,
    /// Its `extract`, which has made an error of each cell that it does not match.
    pub extract: Option<String>,
}

struct Planner<'a> {
    staging: &'a Staging,
    target: &'a Target,
    has_decimal_points: bool,
    marks: Neighbours,
    orders: Neighbours,
    plan: Plan,
}

impl Plan {
    /// The plan of a stager that types the cells itself. Files are then recognised by their cells as they are spelt.
    pub fn custom(survey: &Survey) -> Self {
        let column = |(field, header): (usize, Header)| ColumnPlan {
            field,
            name: header.name,
            ty: survey.fields[field].ty.unwrap_or(Type::Text),
            ..ColumnPlan::default()
        };
        let columns = name_headers(&survey.fields).into_iter().enumerate().map(column).collect();
        Self { columns, transformed: true, state: survey.state.clone(), ..Self::default() }
    }

    pub(super) fn new(staging: &Staging, survey: &Survey, target: &Target) -> Result<Self> {
        let mut planner = Planner {
            staging,
            target,
            has_decimal_points: survey.has_decimal_points || !target.from_files,
            marks: Neighbours::default(),
            orders: Neighbours::default(),
            plan: Plan {
                transformed: !staging.transforms.is_empty(),
                null_values: staging.null_values.clone(),
                ..Plan::default()
            },
        };
        let headers = staging.headers(&survey.fields);
        for (header, column) in headers.iter().zip(&survey.columns) {
            planner.add_neighbour(header, column);
        }
        for (index, header) in headers.iter().enumerate() {
            planner.add(index, header, &survey.fields[index], &survey.columns[index])?;
        }
        planner.finish(&headers)
    }

    /// The names of the columns that it gives, before any transform.
    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        self.columns.iter().map(|column| &column.name).chain(self.steps.iter().flat_map(Step::outputs))
    }
}

impl Planner<'_> {
    fn name(&self, header: &Header, rule: &ColumnRule) -> String {
        rule.rename.as_ref().or_else(|| self.target.spellings.of(header)).unwrap_or(&header.name).clone()
    }

    /// Notes what a column shows of the others' conventions. A key or a text, such as the section 1.10, shows nothing.
    fn add_neighbour(&mut self, header: &Header, survey: &ColumnProfile) {
        let rule = self.staging.rule_for(&header.name);
        let name = self.name(header, &rule);
        if rule.ty.map_or_else(|| self.target.is_key(&name), |ty| ty == Type::Text) {
            return;
        }
        let learnt = self.target.conventions.get(&fold(&name)).cloned().unwrap_or_default();
        if is_most(survey.numbers.count, survey.filled) {
            self.marks.add(survey.numbers.unmistakable, learnt.marks);
        }
        if is_most(survey.times.local.count + survey.times.zoned.count, survey.filled) {
            self.orders.add(survey.times.orders.shown(), learnt.orders);
        }
    }

    /// The type that a joined timestamp needs of this column, if it is one of its two parts.
    fn joined_as(&self, names: [&str; 2]) -> Option<Type> {
        let parts = self.staging.rules.iter().filter_map(|(_, rule)| rule.join.as_ref());
        let mut parts = parts.flat_map(|parts| parts.iter().zip([Type::Date, Type::Time]));
        parts.find(|(part, _)| names.iter().any(|name| same(part, name))).map(|(_, ty)| ty)
    }

    fn add(&mut self, index: usize, header: &Header, field: &Field, survey: &ColumnProfile) -> Result<()> {
        let mut rule = self.staging.rule_for(&header.name);
        let mut name = self.name(header, &rule);
        let joined = self.joined_as([&header.name, &name]);
        // A transform is written for the headers as they are.
        let is_final = joined.is_none() && rule.split.is_none() && !self.plan.transformed;
        let is_chosen = self.staging.select.as_ref().is_none_or(|select| select.iter().any(|it| same(it, &name)));
        let may_be_alias = is_final && rule.rename.is_none() && field.ty.is_none() && !self.target.names(&name);
        let aliased = match may_be_alias.then(|| self.target.fixed.aliased(&header.name)) {
            Some(Err(ambiguous)) if is_chosen => return Err(ambiguous),
            aliased => aliased.and_then(|aliased| aliased.ok().flatten()),
        };
        if let Some(stored) = aliased {
            name.clone_from(&stored.name);
        }
        let stored = self.target.fixed.named(&name).filter(|_| is_final);
        if stored.is_some_and(|stored| stored.generated) && !self.target.names(&name) {
            self.plan.read_only.extend(is_chosen.then(|| header.name.clone()));
            return Ok(());
        }
        let outputs = || [&header.name, &name].into_iter().chain(rule.split.iter().flatten());
        let needed = joined.is_some() || outputs().any(|name| self.target.names(name));
        let selected = self
            .staging
            .select
            .as_ref()
            .map(|select| outputs().any(|name| select.iter().any(|chosen| same(chosen, name))));
        let is_padding =
            names::trim(&field.name).is_empty() && survey.filled + survey.placeholders == 0 && !survey.has_errors;
        if !needed && (selected == Some(false) || is_padding || rule.drop) {
            return Ok(());
        }
        if header.repeated && (needed || selected.is_some() || rule != ColumnRule::default()) {
            return Err(Error::input(format!(
                "several columns have the header {:?}, which the pipeline names",
                header.name
            ))
            .coded(Code::Ambiguous)
            .with_column(&header.name));
        }
        rule.ty = joined.or(rule.read_as());
        let target = self.target;
        let unknown = Conventions::default();
        let years_from = self.staging.years_from_for(&rule);
        let context = Context {
            mark: self.staging.mark,
            order: self.staging.order,
            has_years_from: years_from.is_some(),
            has_decimal_points: self.has_decimal_points,
            this_year: target.this_year,
            learnt: target.conventions.get(&fold(&name)).unwrap_or(&unknown),
            other_marks: self.marks,
            other_orders: self.orders,
        };
        let findings = Findings::new(field, survey, context);
        let columns = if self.plan.transformed { &target.before_transform } else { &target.columns };
        let known = columns.get(&fold(&name)).copied().unwrap_or_default();
        let mut column = ColumnPlan { field: index, is_key: target.is_key(&name), name, ..ColumnPlan::default() };
        (column.round, column.extract) = (rule.round, rule.extract.clone());
        self.choose_type(&mut column, known, &rule, &findings);
        let is_local = if known.binding && rule.ty.is_none() { Type::TimestampUtc } else { Type::Timestamp };
        if self.staging.zone.is_some() && rule.zone.is_none() && joined.is_none() && column.ty == is_local {
            rule.zone.clone_from(&self.staging.zone);
            column.shown = None;
            self.choose_type(&mut column, known, &rule, &findings);
        }
        column.makes_ids = aliased.is_some_and(|stored| stored.generated) && column.is_key && column.ty == Type::Guid;
        column.labels = stored.map(|stored| labels(stored, field)).unwrap_or_default();

        let is_undeclared = rule.ty.is_none() && field.ty.is_none();
        let is_text_key = column.is_key && is_undeclared && column.ty == Type::Text;
        let doubt = if is_text_key { findings.key_doubt() } else { findings.doubt(column.ty) };
        let serials = column.shown.as_ref().filter(|shown| shown.follows_serials(known.inferred)).map(|_| {
            r#"it has dates, but the table has numbers that may be Excel's for dates; set its `type` to "date" and rebuild, or to "text""#.into()
        });
        if let Some(doubt) = doubt.or(serials).filter(|_| !target.is_probe) {
            return Err(Error::input(format!("column {:?}: {doubt}", header.name))
                .coded(Code::Ambiguous)
                .with_column(&header.name));
        }
        let numbers = &survey.numbers;
        column.rejects_abbreviated = is_undeclared
            && numbers.abbreviated > 0
            && !numbers.has_scientific
            && known.inferred.ty != Type::Float
            && (column.ty.is_number() || numbers.abbreviated + numbers.digits_only == survey.filled);
        column.reading = Reading {
            mark: findings.mark.settled().map(|mark| MARKS[mark]),
            order: findings.order.settled().map(|order| ORDERS[order]),
            patterns: rule.input_patterns()?,
            years_from: years_from.or(Some(YEARS_FROM)),
            unit: findings.unit.clone().filter(|_| rule.ty.is_none()),
            number_cells: field.ty.is_none(),
        };
        column.used = findings.used();
        let key_dates = findings.key_dates().filter(|_| is_text_key);
        let key_digits = if is_text_key { findings.key_digits() } else { Default::default() };
        column.conventions = Conventions { key_dates, key_digits, ..findings.shown };
        self.add_notes(&column, survey);
        self.plan.required.extend(rule.required.then(|| column.name.clone()));
        self.plan.checks.extend(Checks::of(&column.name, &rule)?);
        self.plan.declared.extend(rule.ty.map(|_| column.name.clone()));
        self.plan.steps.extend(Step::for_column(&column.name, &rule)?);
        self.plan.columns.push(column);
        Ok(())
    }

    fn add_notes(&mut self, column: &ColumnPlan, survey: &ColumnProfile) {
        let name = &column.name;
        if survey.times.finer && column.ty != Type::Text {
            self.plan.notes.push(finer_digits(name));
        }
        if column.takes_placeholders() && survey.placeholders > 0 {
            self.plan.placeholders += survey.placeholders;
            let count = survey.placeholders;
            self.plan
                .notes
                .push(format!(r#"in column {name:?}, placeholders such as "n/a" are taken as empty ({count})"#));
        }
        if column.ty == Type::Text && column.shown.as_ref().is_some_and(Shown::is_half_typed) {
            self.plan.notes.push(format!(
                "column {name:?} is text, though many of its values are dates or amounts; to reject the others, set its `type`"
            ));
        }
    }

    /// Sets the type to read a column as, and what it adds to the knowledge of that column.
    fn choose_type(&self, column: &mut ColumnPlan, known: Known, rule: &ColumnRule, findings: &Findings<'_>) {
        let shown = Shown::of(findings);
        let given = findings.field.ty.filter(|ty| *ty != Type::Empty);
        let is_stamped = rule.ty == Some(Type::Timestamp)
            || (rule.converts() && rule.ty.is_none_or(|ty| matches!(ty, Type::Text | Type::TimestampUtc)));
        let fixed = |ty| (ty, Inferred::of_type(ty));
        (column.ty, column.found) = match rule.ty {
            _ if is_stamped => fixed(timestamp_type(known, rule, &shown, findings)),
            Some(ty) => fixed(ty),
            None if self.target.is_marker(&column.name) => fixed(Type::Boolean),
            None if known.binding => (known.inferred.ty, Inferred::default()),
            None if column.is_key && (self.target.from_files || findings.field.ty.is_none()) => fixed(Type::Text),
            None if self.target.is_version(&column.name) => {
                let found = match given.filter(|ty| *ty != Type::Text) {
                    Some(ty) => decide(Inferred::default(), &[&shown.given(ty)]),
                    None => shown.of_most(known.inferred.ty, |_| true),
                };
                // A version never widens to text. Values that do not fit reject their rows instead.
                match known.inferred.join(found).ty {
                    Type::Text => (known.inferred.ty, Inferred::default()),
                    ty => (ty, found),
                }
            }
            None => {
                let shown = column.shown.insert(given.into_iter().fold(shown, Shown::given));
                let inferred = decide(known.inferred, &[shown]);
                (inferred.ty, inferred)
            }
        };
    }

    fn finish(mut self, headers: &[Header]) -> Result<Plan> {
        let has = |plan: &Plan, name: &str| {
            plan.columns
                .iter()
                .find(|column| same(&column.name, name) || same(&headers[column.field].name, name))
                .map(|column| column.name.clone())
        };
        let lacks = |name: &str| {
            format!(
                "there is no column {name:?}{}",
                names::suggestion(name, headers.iter().map(|header| header.name.as_str()))
            )
        };
        if !self.plan.read_only.is_empty() {
            let headers = self.plan.read_only.join(", ");
            self.plan
                .notes
                .push(format!("the table takes no values for these columns, so they are left out: {headers}"));
        }
        let mut taken = HashSet::new();
        if let Some(twice) = self.plan.columns.iter().find(|column| !taken.insert(fold(&column.name))) {
            return Err(Error::input(format!("two columns would both be named {:?}", twice.name))
                .coded(Code::Ambiguous)
                .with_column(&twice.name));
        }
        for (known, rule) in &self.staging.rules {
            let name = rule.rename.as_ref().unwrap_or(known);
            let parts = rule
                .join
                .as_ref()
                .map(|parts| parts.each_ref().map(|part| has(&self.plan, part).ok_or_else(|| lacks(part))));
            let missing = match parts {
                Some([Ok(date), Ok(time)]) => {
                    let from_parts = Step::Join { date, time, into: name.clone() };
                    self.plan.steps.extend([from_parts].into_iter().chain(Step::for_column(name, rule)?));
                    self.plan.required.extend(rule.required.then(|| name.clone()));
                    self.plan.checks.extend(Checks::of(name, rule)?);
                    continue;
                }
                Some([Err(missing), Ok(_)] | [Ok(_), Err(missing)]) => {
                    return Err(Error::input(missing).coded(Code::MissingColumn).at(format!("to join {name:?}")));
                }
                _ if has(&self.plan, name).is_some() || headers.iter().any(|header| same(&header.name, known)) => {
                    continue;
                }
                _ => lacks(known),
            };
            if rule.required && !self.target.keys_only {
                return Err(Error::input(missing)
                    .coded(Code::MissingColumn)
                    .with_column(known)
                    .at("a required column is missing"));
            }
            // A setting for a column that other extracts have is not astray.
            if !rule.drop && !self.target.conventions.contains_key(&fold(name)) {
                self.plan.notes.push(format!("a column setting has no effect: {missing}"));
            }
        }
        let selected = self.staging.select.iter().flatten();
        let made = |name: &str| self.plan.steps.iter().flat_map(Step::outputs).any(|made| same(made, name));
        let unselected: Vec<_> =
            selected.filter(|name| has(&self.plan, name).is_none() && !made(name)).map(|name| lacks(name)).collect();
        self.plan
            .notes
            .extend(unselected.into_iter().map(|missing| format!("`select` names a missing column: {missing}")));

        let target = self.target;
        self.plan.columns.shrink_to_fit();
        self.plan.marker = target.deleted_when.clone();
        let identifying = target.key.iter().chain(&target.latest_by).chain(&target.deleted_when);
        self.plan.identifying =
            identifying.flat_map(|name| self.staging.spellings_of(name)).map(|name| fold(&name)).collect();
        Ok(self.plan)
    }
}

impl ColumnPlan {
    /// Whether `n/a` and its like mean empty.
    pub(super) fn takes_placeholders(&self) -> bool {
        self.ty.is_number() || self.ty.is_temporal() || self.ty == Type::Empty
    }
}

/// A file's `Allow` may be true or false. A typed source's 2 is the option of that number, though another is called "2".
fn labels(stored: &ColumnDef, field: &Field) -> Vec<(i64, String)> {
    let is_unique = |(value, label): &&(i64, String)| {
        stored.labels.iter().all(|(other, other_label)| other == value || !same(label, other_label))
    };
    let unique = stored.labels.iter().filter(is_unique);
    match (stored.ty, field.ty) {
        (Type::Boolean, _) => unique.map(|(value, label)| (*value, fold(label))).collect(),
        (_, Some(Type::Integer)) => unique.cloned().collect(),
        _ => Vec::new(),
    }
}

/// The values say whether a timestamp has a zone, unless the table already has.
fn timestamp_type(known: Known, rule: &ColumnRule, shown: &Shown, findings: &Findings<'_>) -> Type {
    let stored = Some(known.inferred.ty).filter(|ty| ty.has_date() && !rule.converts()).unwrap_or_default();
    let given = findings.field.ty.filter(|ty| !matches!(ty, Type::Text | Type::Empty));
    let shown = given.unwrap_or_else(|| shown.of_most(stored, |ty| ty.has_date() || ty == Type::Time).ty);
    let only_format = rule.zone.is_none() && rule.split.is_none() && matches!(rule.ty, None | Some(Type::Text));
    match (shown, stored) {
        (Type::TimestampUtc, _) | (Type::Empty, Type::TimestampUtc) => Type::TimestampUtc,
        (Type::Date | Type::Time, _) if only_format => shown,
        (Type::Empty, _) if findings.survey.filled == 0 => Type::Empty,
        _ => Type::Timestamp,
    }
}
