//! Decides which extracts belong to the pipeline, and what they show together of its columns' names and types.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::read::{ReadExtract, Section};
use crate::config::{Config, OnDrift};
use crate::names::{self, fold, is_positional, same};
use crate::plan::Headers;
use crate::stage::learn;
use crate::{Code, Error, Plan, Result, Target};

/// An extract, by name, and why it is refused.
pub(crate) type Refusal = (String, Error);

pub(crate) fn plans(config: &Config, read: &ReadExtract, target: &Target) -> Result<Vec<Arc<Plan>>> {
    let plan = |section: &Section| {
        config.stager.plan(&section.survey, target).map(Arc::new).map_err(|error| on_sheet(error, section))
    };
    let mut plans = read.sections.iter().map(plan).collect::<Result<Vec<_>>>()?;
    plans.shrink_to_fit();
    Ok(plans)
}

pub(crate) fn on_sheet(error: Error, section: &Section) -> Error {
    match &section.survey.sheet {
        Some(sheet) => error.on_sheet(sheet),
        None => error,
    }
}

/// An extract's plans, unless staging will refuse it. It then has no say in the others' names and types.
fn probe(config: &Config, read: &ReadExtract, probe: &Target) -> Option<Vec<Arc<Plan>>> {
    let shape = &config.shape;
    let needed = || shape.key.iter().filter(|part| !shape.is_optional(part)).chain(&shape.latest_by);
    let has_needed =
        |plan: &Arc<Plan>| plan.transformed || needed().all(|part| plan.names().any(|name| same(name, part)));
    plans(config, read, probe).ok().filter(|plans| plans.iter().all(has_needed))
}

/// The columns that a pipeline has had.
#[derive(Debug, Clone, Default)]
pub(crate) struct KnownColumns {
    /// Those of each file that was loaded.
    pub files: BTreeSet<Headers>,
    /// Those, and the table's.
    pub columns: Headers,
}

impl KnownColumns {
    pub(crate) fn add(&mut self, headers: &Headers) {
        if self.files.insert(headers.clone()) {
            self.columns.extend(headers.iter().cloned());
        }
    }

    /// The new columns of a file, if they are half of those beside its key and it is no loaded file with more columns.
    fn strange<'a>(&self, headers: &'a Headers, config: &Config) -> Option<Vec<&'a String>> {
        let is_key = |name: &&String| config.shape.key.iter().any(|part| same(part, name));
        let is_named = |name: &String| config.tuning.deleted_when.iter().any(|marker| same(marker, name));
        let others = || headers.iter().filter(|name| !is_key(name));
        let new: Vec<_> =
            others().filter(|name| !self.columns.contains(*name) && !is_named(name) && !is_positional(name)).collect();
        let is_strange = !new.is_empty() && 2 * new.len() >= others().count();
        (is_strange && !self.files.iter().any(|file| file.is_subset(headers))).then_some(new)
    }

    /// Takes in each set of columns that is known, or becomes so through another. Returns how many files that is.
    fn grow(&mut self, candidates: &[(&Headers, usize)], config: &Config) -> usize {
        let (mut waiting, mut files) = (candidates.to_vec(), 0);
        while let Some(at) = waiting.iter().position(|(headers, _)| self.strange(headers, config).is_none()) {
            let (headers, count) = waiting.remove(at);
            self.add(headers);
            files += count;
        }
        files
    }

    /// What is familiar once a run has loaded its files. With none before, the largest family is the pipeline's.
    fn after(mut self, files: &[&Headers], config: &Config) -> Self {
        const FAMILIES_TRIED: usize = 16;
        let mut counts = BTreeMap::new();
        for (at, headers) in files.iter().enumerate() {
            counts.entry(*headers).or_insert((at, 0)).1 += 1;
        }
        let mut candidates: Vec<_> = counts.iter().map(|(headers, (_, count))| (*headers, *count)).collect();
        candidates.sort_by_key(|(headers, count)| (std::cmp::Reverse(*count), counts[headers].0));
        if self.grow(&candidates, config) > 0 || !self.files.is_empty() {
            return self;
        }
        let families = candidates.iter().take(FAMILIES_TRIED).map(|(first, _)| {
            let mut family = self.clone();
            family.add(first);
            (family.grow(&candidates, config), family)
        });
        families.rev().max_by_key(|(files, _)| *files).map_or_else(|| self.clone(), |(_, family)| family)
    }
}

fn stray(new: &[&String]) -> Error {
    let shown: Vec<_> = new.iter().take(4).map(|name| names::quoted(name)).collect();
    Error::input(format!(
        "half or more of its columns are new to the pipeline, such as {}; if it belongs here, name it in `accept`, or else `exclude` it",
        shown.join(", ")
    )).coded(Code::Stray)
}

/// Refuses a file whose delete markers would load as rows, because `deleted_when` is a little off its header.
fn misnamed_marker(config: &Config, target: &Target, plans: &[Arc<Plan>]) -> Option<Error> {
    let marker = config.tuning.deleted_when.as_ref().filter(|name| !target.conventions.contains_key(&fold(name)))?;
    let plan = plans.iter().find(|plan| !plan.transformed && !plan.names().any(|name| same(name, marker)))?;
    let bare = |name: &str| names::loose(name).replace(' ', "");
    let is_near = |name: &&String| {
        let (name, marker) = (bare(name), bare(marker));
        let is_part = |a: &str, b: &str| b.len() >= 4 && a.ends_with(b);
        is_part(&name, &marker)
            || is_part(&marker, &name)
            || strsim::damerau_levenshtein(&name, &marker) <= (marker.len() / 4).min(2)
    };
    let near = plan.names().find(is_near)?;
    Some(
        Error::input(format!(
            "`deleted_when` is {marker:?}, but the column is {near:?}; mend the setting, or `rename` the column"
        ))
        .coded(Code::MissingColumn)
        .with_column(marker),
    )
}

/// Refuses strays, and adds to the target the spellings and conventions that the other extracts show.
pub(crate) fn admit(
    config: &Config,
    target: &mut Target,
    mut known: KnownColumns,
    reads: Vec<ReadExtract>,
) -> (Vec<ReadExtract>, Vec<Refusal>) {
    let mut spelling = target.probe();
    let mut probed = Vec::new();
    for read in reads {
        let plans = probe(config, &read, &spelling).unwrap_or_default();
        // The oldest spelling of a header names its column.
        plans.iter().flat_map(|plan| plan.names()).for_each(|name| spelling.spellings.add(name));
        let headers: Headers = plans.iter().flat_map(|plan| plan.names()).map(|name| fold(name)).collect();
        let is_judged = read.origin.etag().is_some() && !plans.is_empty();
        if is_judged && (read.is_unchanged() || read.is_accepted) {
            known.add(&headers);
        }
        probed.push((read, plans, is_judged.then_some(headers)));
    }
    let known = known.after(&probed.iter().filter_map(|(.., headers)| headers.as_ref()).collect::<Vec<_>>(), config);

    let (mut admitted, mut all_plans, mut refused) = (Vec::new(), Vec::new(), Vec::new());
    for (read, plans, headers) in probed {
        let strange = headers.as_ref().and_then(|headers| known.strange(headers, config));
        let misnamed = || misnamed_marker(config, target, &plans).filter(|_| read.coverage.has_rows());
        match strange.map(|new| stray(&new)).or_else(misnamed) {
            Some(error) => refused.push((read.origin.name, error)),
            None => {
                admitted.push(read);
                all_plans.extend(plans);
            }
        }
    }
    target.spellings = spelling.spellings;
    learn(&mut target.conventions, all_plans.iter());
    (admitted, refused)
}

/// The target, with types that hold all the extracts that can be read in them.
pub(crate) fn widened(config: &Config, target: &Target, reads: &[ReadExtract], exists: bool) -> Target {
    // An extract that will be refused for its drift must not widen the others.
    if exists && config.tuning.on_drift == OnDrift::Refuse && !target.keys_only {
        return target.clone();
    }
    let probing = target.probe();
    let mut probed: Vec<_> = reads.iter().filter_map(|read| Some((read, probe(config, read, &probing)?))).collect();
    loop {
        let (mut widened, count) = (target.clone(), probed.len());
        widened.widen(probed.iter().flat_map(|(_, plans)| plans));
        probed.retain(|(read, _)| plans(config, read, &widened).is_ok());
        if probed.len() == count {
            return widened;
        }
    }
}
