//! Files whose names have dates, which their modified times may contradict.

use std::sync::LazyLock;

use chrono::{DateTime, NaiveDate, Utc};
use regex::Regex;

use super::namesakes::stem;
use super::read::ReadExtract;
use super::recognise::{Recogniser, Trial};
use crate::Snapshot;

/// A file with a date in its name, or else in its folder's.
struct Member<'a> {
    /// Its path with no digits.
    series: String,
    date: NaiveDate,
    modified: DateTime<Utc>,
    path: &'a str,
    /// Its place among the run's files, if it is new.
    new_at: Option<usize>,
}

/// A date that starts with its year, and so can be read in one way only.
fn date_in(name: &str) -> Option<NaiveDate> {
    const YEAR: &str = "((?:19|20)[0-9]{2})";
    #[expect(clippy::unwrap_used, reason = "the patterns are constants")]
    static SPELLINGS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let rests = ["[-_. ]([0-9]{1,2})(?:[-_. ]([0-9]{1,2}))?", "([0-9]{2})(?:([0-9]{2})(?:[0-9]{4}|[0-9]{6})?)?"];
        rests.map(|rest| Regex::new(&format!("(?:^|[^0-9._-]|^[._-]|[^0-9][._-]){YEAR}{rest}(?:[^0-9]|$)")).unwrap())
    });
    let parts = SPELLINGS.iter().find_map(|spelling| spelling.captures(name))?;
    let part = |at| parts.get(at).map_or(Some(1), |digits| digits.as_str().parse().ok());
    NaiveDate::from_ymd_opt(parts[1].parse().ok()?, part(2)?, part(3)?)
}

impl<'a> Member<'a> {
    fn of(path: &'a str, modified: DateTime<Utc>, new_at: Option<usize>) -> Option<Self> {
        let (folder, name) = (path.rsplit_once('/').map_or("", |(folder, _)| folder), stem(path));
        let series = format!("{folder}/{name}").replace(|c: char| c.is_ascii_digit(), "");
        let date = date_in(&name).or_else(|| date_in(&folder.replace('/', "-")))?;
        Some(Self { series, date, modified, path, new_at })
    }
}

/// The new files of a series, which is in order of its dates, whose times contradict another's. Each comes with that one.
fn contradicted(series: &[Member<'_>]) -> Vec<(usize, String)> {
    let (days, mut found) = (series.chunk_by(|a, b| a.date == b.date), Vec::new());
    let mut note = |file: &Member<'_>, other: &Member<'_>| found.extend(file.new_at.map(|at| (at, other.path.into())));
    // Of two new files the newer by name is believed, since a late file is more often an old one.
    let mut first_saved: Option<&Member<'_>> = None;
    for day in days.clone().rev() {
        if let Some(later) = first_saved {
            day.iter().filter(|file| later.modified < file.modified).for_each(|file| note(file, later));
        }
        first_saved = day.iter().chain(first_saved).min_by_key(|file| file.modified);
    }
    let mut last_saved: Option<&Member<'_>> = None;
    for day in days {
        if let Some(earlier) = last_saved {
            day.iter().filter(|file| earlier.modified > file.modified).for_each(|file| note(file, earlier));
        }
        last_saved = day.iter().filter(|file| file.new_at.is_none()).chain(last_saved).max_by_key(|file| file.modified);
    }
    found
}

impl Recogniser<'_> {
    /// Where versions are modified times, puts on trial each new file whose time contradicts the date in its name.
    pub(super) fn doubt_times(&self, reads: &mut [ReadExtract]) {
        let config = &self.context.config;
        let shape = &config.shape;
        let is_by_time = shape.snapshot.map_or(shape.latest_by.is_none(), |snapshot| snapshot == Snapshot::File);
        if !is_by_time || !shape.layout().is_keyed || shape.is_scoped() {
            return;
        }
        let loaded =
            self.recorded.ledger.files().filter(|file| file.load_id > 0 && !file.is_undone() && !file.overwritten);
        let loaded = loaded.filter_map(|file| Member::of(&file.path, file.as_of, None));
        let is_new = |(_, read): &(usize, &ReadExtract)| {
            read.before.is_none() && read.trial.is_none() && !read.is_accepted && !config.trusts_time(&read.origin)
        };
        let new = reads.iter().enumerate().filter(is_new);
        let mut files: Vec<_> =
            new.filter_map(|(at, read)| Member::of(&read.origin.name, read.origin.as_of, Some(at))).collect();
        if files.is_empty() {
            return;
        }
        files.extend(loaded);
        files.sort_by(|a, b| (&a.series, a.date).cmp(&(&b.series, b.date)));
        let doubted: Vec<_> = files.chunk_by(|a, b| a.series == b.series).flat_map(contradicted).collect();
        let can_delete = shape.snapshot.is_some() || config.tuning.deleted_when.is_some();
        for (at, other) in doubted {
            reads[at].trial = Some(Trial::OutOfOrder { other, can_delete });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_date_that_starts_with_its_year_counts() {
        let names = ["p 2025-03", "p_20250301", "2025_3_1 12-30-00 pm", "x_20250301_84731", "x20250301063000"];
        names.iter().for_each(|name| assert_eq!(date_in(name), NaiveDate::from_ymd_opt(2025, 3, 1), "{name}"));
        let names = ["p_19022025", "store_2041", "01-02-2025 10-30", "120250301", "2025-13"];
        names.iter().for_each(|name| assert_eq!(date_in(name), None, "{name}"));
    }
}
