//! One key's history: everything observed of it, in order of time, folded into versions.

use hashbrown::HashSet;
use polars_arrow::bitmap::Bitmap;

use super::compare::ranks;
use super::group::{Keyed, matches};
use super::{Rows, Rules, Stored};
use crate::frames::{self, NO_ROW};
use crate::names::VERSION;
use crate::{Outcomes, Result};

/// Finds the first snapshot after the staged one that observed a key, as present or as absent.
pub(super) struct NextSnapshot<'a> {
    later: &'a [(chrono::DateTime<chrono::Utc>, String)],
    /// The first staged row of a key, and the time of a snapshot that rejected that key.
    unobserved: HashSet<(u32, i64)>,
}

impl<'a> NextSnapshot<'a> {
    pub(super) fn new(keys: &Rows, stored: &Stored, rules: &'a Rules) -> Result<Self> {
        let found = matches(keys, &Rows::of(&stored.unobserved, &rules.key)?);
        let mut unobserved = HashSet::new();
        if !found.is_empty() {
            let times = ranks(frames::column(&stored.unobserved, VERSION)?)?;
            unobserved.extend(found.into_iter().map(|(row, key)| (key, times.value(row as usize))));
        }
        Ok(Self { later: rules.snapshots.as_ref().map_or(&[], |snapshots| &snapshots.later), unobserved })
    }

    pub(super) fn after(&self, key: usize) -> Option<usize> {
        self.later.iter().position(|(time, _)| !self.unobserved.contains(&(key as u32, time.timestamp_micros())))
    }
}

/// The things that can be known about a key at a time, in the order in which they are taken up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fact {
    /// A stored version ends.
    End,
    /// A later snapshot was taken. It saw whatever the stored history says of its time.
    Snapshot,
    /// The key was seen, as the stored version of that time.
    Sighting,
    /// A stored version starts.
    Start,
    Tombstone,
    Staged,
}

/// A fact about a key. `source` is its row in the pool of all facts, where staged rows come first and stored rows next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Event {
    pub key: u32,
    pub time: i64,
    pub fact: Fact,
    pub source: u32,
}

/// A row as observed at one time. All fields are rows of the pool.
#[derive(Debug, Clone, Copy)]
pub(super) struct Seen {
    /// Gives the columns that the staged rows have.
    pub content: u32,
    /// Gives the columns that they lack, or [`NO_ROW`].
    pub rest: u32,
    /// Gives the time and lineage.
    pub source: u32,
}

#[derive(Debug, Clone, Copy)]
enum Observation {
    Row(Seen),
    Gone,
}

/// What has to be written. All numbers are rows of the pool.
#[derive(Debug, Default)]
pub(super) struct Edits {
    pub outcomes: Outcomes,
    /// New versions, each with the fact that ends it.
    pub inserts: Vec<(Seen, u32)>,
    /// Stored versions, each with the fact that ends it now.
    pub ends: Vec<(u32, u32)>,
    pub deletes: Vec<u32>,
    pub sightings: Vec<u32>,
    pub tombstones: Vec<u32>,
    pub lifted_tombstones: Vec<u32>,
    /// Staged rows that lost.
    pub stale: Vec<u32>,
}

impl Edits {
    pub(super) fn join(mut self, other: Self) -> Self {
        self.outcomes += other.outcomes;
        self.inserts.extend(other.inserts);
        self.ends.extend(other.ends);
        self.deletes.extend(other.deletes);
        self.sightings.extend(other.sightings);
        self.tombstones.extend(other.tombstones);
        self.lifted_tombstones.extend(other.lifted_tombstones);
        self.stale.extend(other.stale);
        self
    }
}

/// The pool's columns, ready to compare.
pub(super) struct Timeline<'a> {
    pub rules: &'a Rules,
    pub content: Rows,
    pub rest: Rows,
    pub precedence: Rows,
    pub deleted: Bitmap,
    pub absent: Bitmap,
    /// When the stored version in a row of the pool ends.
    pub stored_end: &'a (dyn Fn(u32) -> Option<i64> + Sync),
}

/// A version that has started, and whether it is a stored one.
#[derive(Clone, Copy)]
struct Open {
    seen: Seen,
    stored: bool,
}

impl Timeline<'_> {
    /// Walks the sorted events of one key.
    pub(super) fn fold(&self, events: &[Event], edits: &mut Edits) {
        // The stored version that covers the time reached, and the version that covers it from now on.
        let (mut covering, mut open) = (None, None::<Open>);
        for moment in events.chunk_by(|a, b| a.time == b.time) {
            let of = |fact| moment.iter().find(|event| event.fact == fact).map(|event| event.source);
            let known = stored_observation(moment, &mut covering);
            let observed = match of(Fact::Staged) {
                Some(row) => Some(self.settle(row, known, of(Fact::Tombstone), open.map(|open| open.seen), edits)),
                None => known,
            };
            let Some(observed) = observed else { continue };
            let started = match (observed, open) {
                (Observation::Row(seen), Some(open)) if self.rules.timed && self.same(seen, open.seen) => None,
                _ => {
                    if let Some(open) = open.take() {
                        self.close(open, Some(moment[0]), edits);
                    }
                    if let Observation::Row(seen) = observed {
                        open = Some(Open { seen, stored: Some(seen.source) == of(Fact::Start) });
                    }
                    open
                }
            };
            if let Some(stored) = of(Fact::Start).filter(|_| !started.is_some_and(|open| open.stored)) {
                edits.deletes.push(stored);
            }
        }
        if let Some(open) = open {
            self.close(open, None, edits);
        }
    }

    fn close(&self, open: Open, end: Option<Event>, edits: &mut Edits) {
        let end_row = end.map_or(NO_ROW, |end| end.source);
        if !open.stored {
            edits.inserts.push((open.seen, end_row));
        } else if (self.stored_end)(open.seen.source) != end.map(|end| end.time) {
            edits.ends.push((open.seen.source, end_row));
        }
    }

    fn same(&self, a: Seen, b: Seen) -> bool {
        self.content.same(a.content as usize, &self.content, b.content as usize)
            && match (a.rest, b.rest) {
                (a, b) if a == b => true,
                (NO_ROW, row) | (row, NO_ROW) => self.rest.all_null(row as usize),
                (a, b) => self.rest.same(a as usize, &self.rest, b as usize),
            }
    }

    /// Counts a staged row, and gives what holds at its time.
    fn settle(
        &self,
        row: u32,
        known: Option<Observation>,
        tombstone: Option<u32>,
        before: Option<Seen>,
        edits: &mut Edits,
    ) -> Observation {
        // Snapshots of one time are ranked as wholes before they get here, so this one has won.
        let snapshots = self.rules.snapshots.as_ref();
        let outcomes = &mut edits.outcomes;
        let rival = match known {
            Some(Observation::Row(rival)) => Some(rival),
            _ => None,
        };
        if self.deleted.get_bit(row as usize) {
            outcomes.ties += u64::from(rival.is_some());
            let absent = self.absent.get_bit(row as usize);
            *match (absent, tombstone) {
                (true, _) => &mut outcomes.removed,
                (false, Some(_)) => &mut outcomes.unchanged,
                (false, None) => &mut outcomes.deleted,
            } += 1;
            if tombstone.is_none() && !(absent && snapshots.is_some()) {
                edits.tombstones.push(row);
            }
            return Observation::Gone;
        }
        if tombstone.is_some() && snapshots.is_none() && !self.rules.feed {
            outcomes.ties += 1;
            outcomes.stale += 1;
            edits.stale.push(row);
            return Observation::Gone;
        }
        edits.lifted_tombstones.extend(tombstone);

        let seen = Seen { content: row, rest: rival.or(before).map_or(NO_ROW, |seen| seen.rest), source: row };
        let from_earlier_extract = |rival: Seen| {
            snapshots.is_none() && self.precedence.order(row as usize, &self.precedence, rival.source as usize).is_lt()
        };
        let lost_to = rival.filter(|rival| from_earlier_extract(*rival));
        if self.rules.timed
            && !self.rules.in_order
            && lost_to.is_none()
            && snapshots.is_none_or(|snapshots| !snapshots.trusted)
        {
            edits.sightings.push(row);
        }
        match (rival, before) {
            (Some(rival), _) if self.same(seen, rival) => {
                outcomes.unchanged += 1;
                return Observation::Row(rival);
            }
            (Some(_), _) => {
                outcomes.ties += 1;
                *if lost_to.is_some() { &mut outcomes.stale } else { &mut outcomes.updated } += 1;
                edits.stale.extend(lost_to.map(|_| row));
            }
            (None, Some(before)) if self.rules.timed && self.same(seen, before) => outcomes.unchanged += 1,
            (None, Some(_)) => outcomes.updated += 1,
            (None, None) => outcomes.inserted += 1,
        }
        Observation::Row(lost_to.unwrap_or(seen))
    }
}

/// What the stored facts of one moment say, the strongest last.
fn stored_observation(moment: &[Event], covering: &mut Option<u32>) -> Option<Observation> {
    let seen = |stored, source| Observation::Row(Seen { content: stored, rest: stored, source });
    moment.iter().fold(None, |known, event| match (event.fact, *covering) {
        (Fact::End, _) => {
            *covering = None;
            Some(Observation::Gone)
        }
        (Fact::Start, _) => {
            *covering = Some(event.source);
            Some(seen(event.source, event.source))
        }
        (Fact::Snapshot | Fact::Sighting, Some(stored)) => Some(seen(stored, event.source)),
        (Fact::Snapshot | Fact::Tombstone, _) => Some(Observation::Gone),
        (Fact::Sighting | Fact::Staged, _) => known,
    })
}
