//! Files whose names have dates, which their modified times may contradict.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use hashbrown::HashMap;

use super::namesakes::stem;
use super::read::ReadExtract;
use super::recognise::{Recogniser, Trial};
use crate::Snapshot;

/// Of a name with a year in it: what the others of its series share, and the numbers from that year on.
fn place_in_series(path: &str) -> Option<(String, Vec<u64>)> {
    let name = stem(path);
    let runs: Vec<_> = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).collect();
    let starts_with_year =
        |run: &&[u8]| matches!(run, [b'1', b'9', _, _, ..] | [b'2', b'0', _, _, ..]) && run.len().is_multiple_of(2);
    let (before, rest) = runs.split_at(runs.iter().position(starts_with_year)?);
    let number = |run: &&[u8]| std::str::from_utf8(run).ok()?.parse().ok();
    let between = rest.iter().filter(|run| !run[0].is_ascii_digit());
    let series = before.iter().chain(between).copied().collect::<Vec<_>>().concat();
    let series = format!("{} {}", rest[0].len(), String::from_utf8_lossy(&series));
    Some((series, rest.iter().filter_map(number).collect()))
}

impl Recogniser<'_> {
    /// Where versions are modified times, puts on trial each new file whose time contradicts the date in its name.
    pub(super) fn doubt_times(&self, reads: &mut [ReadExtract]) {
        let config = &self.context.config;
        let shape = &config.shape;
        let is_by_time =
            shape.snapshot == Some(Snapshot::File) || (shape.latest_by.is_none() && shape.snapshot.is_none());
        if !is_by_time || !shape.layout().is_keyed || shape.is_scoped() {
            return;
        }
        let loaded =
            self.recorded.ledger.files().filter(|file| file.load_id > 0 && !file.is_undone() && !file.overwritten);
        let mut known: HashMap<String, BTreeMap<Vec<u64>, _>> = HashMap::new();
        for file in loaded.filter(|_| !self.context.is_rebuild()) {
            if let Some((series, date)) = place_in_series(&file.path) {
                known.entry(series).or_default().insert(date, (file.as_of, file.path.clone()));
            }
        }
        let is_new = |read: &&mut ReadExtract| {
            read.before.is_none() && read.trial.is_none() && !read.is_accepted && !config.trusts_time(&read.origin)
        };

        let mut new: Vec<_> = reads
            .iter_mut()
            .filter(is_new)
            .filter_map(|read| Some((place_in_series(&read.origin.name)?, read)))
            .collect();
        // The newest by name is believed, since a late file is more often an old one.
        new.sort_by(|(a, _), (b, _)| b.cmp(a));
        for ((series, date), read) in new {
            let (others, time) = (known.entry(series).or_default(), read.origin.as_of);
            let earlier = others.range(..date.clone()).next_back().filter(|(_, (other, _))| *other > time);
            let later =
                others.range((Excluded(date.clone()), Unbounded)).next().filter(|(_, (other, _))| *other < time);
            match later.or(earlier) {
                Some((_, (_, other))) => {
                    let can_delete = shape.snapshot.is_some() || config.tuning.deleted_when.is_some();
                    read.trial = Some(Trial::OutOfOrder { other: other.clone(), can_delete });
                }
                None => _ = others.insert(date, (time, read.origin.name.clone())),
            }
        }
    }
}
