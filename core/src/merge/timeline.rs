//! One key's history: everything observed of it, in order of time, folded into versions.

use hashbrown::HashSet;
use polars_arrow::bitmap::Bitmap;

use super::Timetable;
use super::compare::ranks;
use super::group::{Keyed, matches};
use super::{Rows, Rules, Stored};
use crate::frames::{self, NO_ROW};
use crate::names::VERSION;
use crate::{Outcomes, Result};
use polars::prelude::StringChunked;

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
        self.later.iter().position(|(time, _)| !self.is_unobserved(key, time.timestamp_micros()))
    }

    pub(super) fn is_unobserved(&self, key: usize, time: i64) -> bool {
        self.unobserved.contains(&(key as u32, time))
    }
}

/// Where snapshots are of scopes, a version ends with the first of its scope that has no sighting of it.
pub(super) struct ScopeEnds<'a> {
    pub timetable: &'a Timetable,
    /// The row of the pool at which those of the timetable start.
    pub first: u32,
    /// The scope of each row of the pool that has content.
    pub scopes: StringChunked,
    /// The extract of each staged row.
    pub files: StringChunked,
    pub rejects: NextSnapshot<'a>,
}

impl ScopeEnds<'_> {
    fn scope(&self, seen: Seen) -> Option<&str> {
        self.scopes.get(seen.content as usize)
    }

    fn end(&self, key: u32, seen: Seen, last_seen: i64) -> Option<Event> {
        let at = self.timetable.next(self.scope(seen), last_seen, key as usize, &self.rejects)?;
        Some(Event { key, time: self.timetable.rows[at].time(), fact: Fact::Snapshot, source: self.first + at as u32 })
    }

    /// Whether a stored version that ends at this time was ended by a snapshot, which is then worked out afresh.
    fn has_ended(&self, stored: u32, time: i64) -> bool {
        self.timetable.at(self.scopes.get(stored as usize), time).next().is_some()
    }

    /// Whether the snapshot that lacks a key is of the scope in which the key was seen at that very time.
    fn takes_out(&self, marker: u32, seen: Seen, time: i64) -> bool {
        self.timetable.at(self.scope(seen), time).any(|it| Some(&*it.file) == self.files.get(marker as usize))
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
    /// Staged rows whose key was not seen at their time after all.
    pub lifted_sightings: Vec<u32>,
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
        self.lifted_sightings.extend(other.lifted_sightings);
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
    pub scope_ends: Option<ScopeEnds<'a>>,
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
        let mut last_seen = i64::MIN;
        let scope_end = |open: Open, last_seen| self.scope_ends.as_ref()?.end(events[0].key, open.seen, last_seen);
        for moment in events.chunk_by(|a, b| a.time == b.time) {
            let (time, of) = (moment[0].time, |fact| source_of(moment, fact));
            if let Some((ended, end)) = open.zip(open.and_then(|open| scope_end(open, last_seen)))
                && end.time < time
            {
                self.close(ended, Some(end), edits);
                open = None;
            }
            let known = self.stored_observation(moment, &mut covering);
            let observed = match (of(Fact::Staged), &self.scope_ends) {
                (Some(row), Some(ends)) if self.absent.get_bit(row as usize) => {
                    let is_taken_out = matches!(known, Some(Observation::Row(seen)) if ends.takes_out(row, seen, time));
                    edits.outcomes.removed += u64::from(is_taken_out || (known.is_none() && open.is_some()));
                    if is_taken_out {
                        edits.lifted_sightings.push(row);
                        edits.deletes.extend(of(Fact::Start));
                    }
                    known.filter(|_| !is_taken_out)
                }
                (Some(row), _) => Some(self.settle(row, known, of(Fact::Tombstone), open.map(|open| open.seen), edits)),
                (None, _) => known,
            };
            let Some(observed) = observed else { continue };
            last_seen = time;
            let started = match (observed, open) {
                (Observation::Row(seen), Some(open)) if self.rules.joins_equals() && self.same(seen, open.seen) => None,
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
            self.close(open, scope_end(open, last_seen), edits);
        }
    }

    /// What the stored facts of one moment say, the strongest last.
    fn stored_observation(&self, moment: &[Event], covering: &mut Option<u32>) -> Option<Observation> {
        let seen = |stored, source| Observation::Row(Seen { content: stored, rest: stored, source });
        moment.iter().fold(None, |known, event| match (event.fact, *covering) {
            (Fact::End, ended) => {
                *covering = None;
                let ends = self.scope_ends.as_ref().zip(ended);
                ends.is_none_or(|(ends, ended)| !ends.has_ended(ended, event.time)).then_some(Observation::Gone)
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
        if self.rules.joins_equals()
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
            (None, Some(before)) if self.rules.joins_equals() && self.same(seen, before) => outcomes.unchanged += 1,
            (None, Some(_)) => outcomes.updated += 1,
            (None, None) => outcomes.inserted += 1,
        }
        Observation::Row(lost_to.unwrap_or(seen))
    }
}

fn source_of(moment: &[Event], fact: Fact) -> Option<u32> {
    moment.iter().find(|event| event.fact == fact).map(|event| event.source)
}
