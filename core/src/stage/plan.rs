//! Decides the name, type and spelling of each column of an extract. Nothing is guessed.

use hashbrown::HashSet;

use super::derive::Step;
use super::headers::{Header, name_headers};
use super::survey::{ColumnSurvey, Evidence, Example, Family};
use super::{ColumnRule, Known, Staging, Survey, Target};
use crate::batch::finer_digits;
use crate::names::{self, cell_address, fold, quoted, same};
use crate::value::{Inferred, Reading};
use crate::{DateOrder, DecimalMark, Error, Field, Result, Type};

/// How a [`Stager`](super::Stager) reads the columns of one extract.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    pub(crate) columns: Vec<ColumnPlan>,
    pub(super) steps: Vec<Step>,
    pub(super) required: Vec<String>,
    pub(super) marker: Option<String>,
    /// The columns that a delete marker needs. Faults in its other cells do not matter.
    pub(super) identifying: Vec<String>,
    /// The staged columns whose types are declared.
    pub(crate) declared: Vec<String>,
    pub(crate) notes: Vec<String>,
    /// Whether a transform runs, after which the planned types say nothing of the table's.
    pub(crate) transformed: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct ColumnPlan {
    /// The index of its field in the batch.
    pub field: usize,
    pub name: String,
    /// The type that its cells are read as.
    pub ty: Type,
    /// What its own values show. It is empty where they leave the type open.
    pub found: Inferred,
    pub reading: Reading,
    pub is_key: bool,
}

/// The state of a choice between two conventions, after looking at a column and at the rest of its file.
enum Choice<'a, T> {
    Settled(Option<T>),
    Open(&'a Example),
    Mixed(&'a Example, &'a Example),
}

impl<'a, T: Copy> Choice<'a, T> {
    fn new(setting: Option<T>, column: &'a Evidence, file: [bool; 2], options: [T; 2]) -> Self {
        match (&column.only, &column.either, file) {
            _ if setting.is_some() => Choice::Settled(setting),
            ([Some(a), Some(b)], ..) => Choice::Mixed(a, b),
            ([Some(_), None], ..) | ([None, None], _, [true, false]) => Choice::Settled(Some(options[0])),
            ([None, Some(_)], ..) | ([None, None], _, [false, true]) => Choice::Settled(Some(options[1])),
            (_, Some(example), _) => Choice::Open(example),
            _ => Choice::Settled(None),
        }
    }

    fn settled(&self) -> Option<T> {
        if let Choice::Settled(choice) = self { *choice } else { None }
    }

    fn doubt(&self, field: &Field, what: &str, setting: &str) -> Option<String> {
        let cell = |example: &Example| {
            format!("{} in cell {}", quoted(&example.text), cell_address(field.position, example.line))
        };
        match self {
            Choice::Settled(_) => None,
            Choice::Open(example) => Some(format!("{} does not show {what}; set {setting}", cell(example))),
            Choice::Mixed(a, b) => Some(format!("{} and {} disagree on {what}; set {setting}", cell(a), cell(b))),
        }
    }
}

/// One column's survey, read in the light of the settings and the whole file.
struct Findings<'a> {
    field: &'a Field,
    survey: &'a ColumnSurvey,
    mark: Choice<'a, DecimalMark>,
    order: Choice<'a, DateOrder>,
}

impl Findings<'_> {
    fn families(&self) -> [Family; 6] {
        let number =
            if self.mark.settled() == Some(DecimalMark::Comma) { Family::CommaNumber } else { Family::PointNumber };
        [Family::Binary, Family::Boolean, Family::Clock, number, Family::Zoned, Family::Local]
    }

    /// Why its cells cannot be read as `ty` without a guess.
    fn doubt(&self, ty: Type) -> Option<String> {
        if ty.is_number() {
            return self.mark.doubt(self.field, "which mark is the decimal one", r#"`decimal_mark` to "." or ",""#);
        }
        let century = self.survey.short_year.as_ref().map(Choice::<()>::Open);
        let century = || century?.doubt(self.field, "its century", "the column's `format`, such as \"%d/%m/%y\"");
        let setting = r#"`date_order` to "dmy" or "mdy", or the column's `format`"#;
        self.order.doubt(self.field, "the order of day and month", setting).or_else(century).filter(|_| ty.has_date())
    }

    /// The narrowest type that holds every value.
    fn of_all(&self) -> Inferred {
        let survey = self.survey;
        if survey.short_years > 0 && survey.short_years + survey.tally(Family::Local).count == survey.filled {
            return Inferred::of_type(Type::Date);
        }
        let mut families = self.families().into_iter();
        families
            .find(|family| survey.is_all(*family))
            .map_or(Inferred::of_type(Type::Text), |family| survey.tally(family).inferred)
    }

    /// For a column that must not become text: the type of the values that go with `known`, or else of most values.
    fn of_most(&self, known: Type, accepts: impl Fn(Type) -> bool) -> Inferred {
        let tallies = self.families().map(|family| self.survey.tally(family));
        let goes_with = |ty: Type| {
            (ty.is_number() && known.is_number())
                || Inferred::of_type(known).join(Inferred::of_type(ty)).ty != Type::Text
        };
        let fitting = tallies
            .into_iter()
            .filter(|tally| tally.count > 0 && accepts(tally.inferred.ty) && goes_with(tally.inferred.ty));
        fitting.max_by_key(|tally| tally.count).map(|tally| tally.inferred).unwrap_or_default()
    }
}

struct Planner<'a> {
    staging: &'a Staging,
    target: &'a Target,
    /// Which decimal marks, and which orders of day and month, the file's unambiguous columns use.
    marks: [bool; 2],
    orders: [bool; 2],
    plan: Plan,
}

impl Plan {
    pub(super) fn new(staging: &Staging, survey: &Survey, target: &Target) -> Result<Self> {
        let shown = |families: [&[Family]; 2], evidence: fn(&ColumnSurvey) -> &Evidence| {
            [0, 1].map(|option| {
                let shows = |column: &ColumnSurvey| {
                    evidence(column).only[option].is_some()
                        && families[option].iter().any(|family| column.is_all(*family))
                };
                // A key or a declared text, such as the section number 1.10, says nothing of how numbers are written.
                let is_text = |field: &Field| {
                    let rule = staging.rule_for(&field.name);
                    rule.ty.map_or_else(
                        || target.is_key(rule.rename.as_ref().unwrap_or(&field.name)),
                        |ty| ty == Type::Text,
                    )
                };
                survey.columns.iter().zip(&survey.fields).any(|(column, field)| shows(column) && !is_text(field))
            })
        };
        let mut planner = Planner {
            staging,
            target,
            marks: shown([&[Family::PointNumber], &[Family::CommaNumber]], |column| &column.marks),
            orders: shown([&[Family::Local, Family::Zoned]; 2], |column| &column.orders),
            plan: Plan { transformed: staging.transform.is_some(), ..Plan::default() },
        };
        let headers = name_headers(&survey.fields);
        for (index, header) in headers.iter().enumerate() {
            planner.add(index, header, &survey.fields[index], &survey.columns[index])?;
        }
        planner.finish(&headers)
    }
}

impl Planner<'_> {
    /// The type that a joined timestamp needs of this column, if it is one of its two parts.
    fn joined_as(&self, names: [&str; 2]) -> Option<Type> {
        let parts = self.staging.rules.iter().filter_map(|(_, rule)| rule.join.as_ref());
        let mut parts = parts.flat_map(|parts| parts.iter().zip([Type::Date, Type::Time]));
        parts.find(|(part, _)| names.iter().any(|name| same(part, name))).map(|(_, ty)| ty)
    }

    fn add(&mut self, index: usize, header: &Header, field: &Field, survey: &ColumnSurvey) -> Result<()> {
        let mut rule = self.staging.rule_for(&header.name);
        let name = rule.rename.clone().unwrap_or_else(|| header.name.clone());
        let joined = self.joined_as([&header.name, &name]);
        let outputs = || [&header.name, &name].into_iter().chain(rule.split.iter().flatten());
        let needed = joined.is_some()
            || outputs()
                .any(|name| self.target.is_key(name) || self.target.is_version(name) || self.target.is_marker(name));
        let selected = self
            .staging
            .select
            .as_ref()
            .map(|select| outputs().any(|name| select.iter().any(|chosen| same(chosen, name))));
        let is_padding = names::trim(&field.name).is_empty() && survey.filled == 0 && !survey.has_errors;
        if !needed && (selected == Some(false) || is_padding) {
            return Ok(());
        }
        if header.repeated && (needed || selected.is_some() || rule != ColumnRule::default()) {
            return Err(Error::input(format!(
                "several columns have the header {:?}, which the pipeline names",
                header.name
            )));
        }
        let findings = Findings {
            field,
            survey,
            mark: Choice::new(self.staging.mark, &survey.marks, self.marks, [DecimalMark::Point, DecimalMark::Comma]),
            order: Choice::new(
                self.staging.order,
                &survey.orders,
                self.orders,
                [DateOrder::DayFirst, DateOrder::MonthFirst],
            ),
        };
        rule.ty = joined.or(rule.ty);
        let (ty, found) = self.choose_type(&name, &rule, &findings);
        if let Some(doubt) = findings.doubt(ty) {
            return Err(Error::input(format!("column {:?}: {doubt}", header.name)));
        }
        if survey.finer && ty != Type::Text {
            self.plan.notes.push(finer_digits(&name));
        }
        if rule.required {
            self.plan.required.push(name.clone());
        }
        if rule.ty.is_some() {
            self.plan.declared.push(name.clone());
        }
        let reading = Reading {
            mark: findings.mark.settled(),
            order: findings.order.settled(),
            pattern: rule.pattern()?.filter(|_| rule.ty != Some(Type::Text)),
            number_cells: field.ty.is_none(),
        };
        self.plan.steps.extend(Step::for_column(&name, &rule)?);
        let is_key = self.target.is_key(&name);
        self.plan.columns.push(ColumnPlan { field: index, name, ty, found, reading, is_key });
        Ok(())
    }

    /// The type to read a column as, and what it adds to the knowledge of that column.
    fn choose_type(&mut self, name: &str, rule: &ColumnRule, findings: &Findings<'_>) -> (Type, Inferred) {
        let columns = if self.plan.transformed { &self.target.before_transform } else { &self.target.columns };
        let known = columns.get(&fold(name)).copied().unwrap_or_default();
        let fixed = |ty| (ty, Inferred::of_type(ty));
        let given = findings.field.ty.filter(|ty| !matches!(ty, Type::Text | Type::Empty));
        let converted = rule.zone.is_some() || rule.split.is_some() || rule.format.is_some();
        if rule.ty == Some(Type::Timestamp)
            || (converted && rule.ty.is_none_or(|ty| matches!(ty, Type::Text | Type::TimestampUtc)))
        {
            // The values say whether a timestamp has a zone, unless the table already has.
            let stored = Some(known.inferred.ty).filter(|ty| ty.has_date() && !converted).unwrap_or_default();
            let shown = given.unwrap_or_else(|| findings.of_most(stored, |ty| ty.has_date() || ty == Type::Time).ty);
            let only_format = rule.zone.is_none() && rule.split.is_none() && matches!(rule.ty, None | Some(Type::Text));
            return fixed(match (shown, stored) {
                (Type::TimestampUtc, _) | (Type::Empty, Type::TimestampUtc) => Type::TimestampUtc,
                (Type::Date | Type::Time, _) if only_format => shown,
                (Type::Empty, _) if findings.survey.filled == 0 => Type::Empty,
                _ => Type::Timestamp,
            });
        }
        if let Some(ty) = rule.ty {
            return fixed(ty);
        }
        if self.target.is_marker(name) {
            return fixed(Type::Boolean);
        }
        if known.binding {
            return (known.inferred.ty, Inferred::default());
        }
        if self.target.is_key(name) && (self.target.from_files || findings.field.ty.is_none()) {
            return fixed(Type::Text);
        }
        let found = match given {
            Some(ty @ (Type::Integer | Type::Float)) => {
                Inferred { ty, ..findings.survey.tally(Family::PointNumber).inferred }
            }
            Some(ty) => Inferred::of_type(ty),
            None if self.target.is_version(name) => findings.of_most(known.inferred.ty, |ty| ty != Type::Boolean),
            None if findings.field.ty == Some(Type::Text) => Inferred::of_type(Type::Text),
            None => findings.of_all(),
        };
        if self.target.is_version(name) {
            return version_type(known, found, findings);
        }
        self.widened(name, known, found, findings)
    }

    fn widened(&mut self, name: &str, known: Known, found: Inferred, findings: &Findings<'_>) -> (Type, Inferred) {
        if let Some(doubt) = findings.doubt(found.ty) {
            // Text loses nothing and guesses nothing. Going by the table's type would let the order of files show.
            self.plan.notes.push(format!("column {name:?} is kept as text: {doubt}"));
            return (Type::Text, Inferred::of_type(Type::Text));
        }
        let might_be_code =
            found.ty == Type::Boolean && findings.field.ty.is_none() && !findings.survey.is_surely_boolean();
        match known.inferred.ty {
            Type::Boolean if might_be_code => (Type::Boolean, Inferred::default()),
            _ if might_be_code => (Type::Text, Inferred::default()),
            _ => (known.inferred.join(found).ty, found),
        }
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
        let mut taken = HashSet::new();
        if let Some(twice) = self.plan.columns.iter().find(|column| !taken.insert(fold(&column.name))) {
            return Err(Error::input(format!("two columns would both be named {:?}", twice.name)));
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
                    continue;
                }
                Some([Err(missing), Ok(_)] | [Ok(_), Err(missing)]) => {
                    return Err(Error::input(missing).at(format!("to join {name:?}")));
                }
                _ if has(&self.plan, name).is_some() || headers.iter().any(|header| same(&header.name, known)) => {
                    continue;
                }
                _ => lacks(known),
            };
            if rule.required && !self.target.keys_only {
                return Err(Error::input(missing).at("a required column is missing"));
            }
            self.plan.notes.push(format!("a column setting has no effect: {missing}"));
        }
        let selected = self.staging.select.iter().flatten();
        let made = |name: &str| self.plan.steps.iter().flat_map(Step::outputs).any(|made| same(made, name));
        let unselected: Vec<_> =
            selected.filter(|name| has(&self.plan, name).is_none() && !made(name)).map(|name| lacks(name)).collect();
        self.plan
            .notes
            .extend(unselected.into_iter().map(|missing| format!("`select` names a missing column: {missing}")));

        let target = self.target;
        self.plan.marker = target.deleted_when.clone();
        let identifying = target.key.iter().chain(&target.latest_by).chain(&target.deleted_when);
        self.plan.identifying = identifying
            .flat_map(|name| super::Stager::headers_of(self.staging, name))
            .map(|name| fold(&name))
            .collect();
        Ok(self.plan)
    }
}

/// A version never widens to text. Values that do not fit reject their rows instead.
fn version_type(known: Known, found: Inferred, findings: &Findings<'_>) -> (Type, Inferred) {
    match known.inferred.join(found).ty {
        Type::Text => (known.inferred.ty, Inferred::default()),
        Type::Empty if findings.survey.short_years > 0 => (Type::Date, found),
        ty => (ty, found),
    }
}
