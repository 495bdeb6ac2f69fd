//! What some keys would have without the loads that are undone: it rewinds them, and merges the others' rows again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use polars::prelude::DataFrame;

use super::entry::Basis;
use super::{Entry, Kind, Op, Range, Rewind, SnapshotFacts};
use crate::frames::{self, NO_ROW};
use crate::merge::task::{Decider, Step};
use crate::merge::{Rows, Timetable, find_in, latest, showing, with_keys, without_keys};
use crate::names::{ABSENT, AS_OF, FILE, KEY, LINE, LOAD_ID, SHEET, VERSION};
use crate::store::records::SnapshotRow;
use crate::store::rows::{comparable, fitted};
use crate::store::schema::Schema;
use crate::value::constant;
use crate::{Change, Merger, Part, Result, Rules, Snapshots, Stored, Type, Value, as_of};

/// The latest load from `from` back at which no later undo takes back an earlier load.
pub(crate) fn rewind_point(entries: &[Entry], from: i64) -> i64 {
    entries.iter().rev().fold(from, |point, entry| match entry.header.kind {
        Kind::Undo { target, .. } if entry.load_id >= point => point.min(target),
        _ => point,
    })
}

/// The loads that are taken back. An undo that is itself taken back counts for nothing.
#[derive(Debug, Clone, Default)]
pub(crate) struct Undone(BTreeSet<i64>);

impl Undone {
    /// After the undos among some entries, and then one of `also`.
    pub(crate) fn of(entries: &[Entry], also: Option<i64>) -> Self {
        let mut undone = BTreeSet::from_iter(also);
        for entry in entries.iter().rev() {
            match entry.header.kind {
                Kind::Undo { target, .. } if !undone.contains(&entry.load_id) => _ = undone.insert(target),
                _ => {}
            }
        }
        Self(undone)
    }

    pub(crate) fn has(&self, load_id: i64) -> bool {
        self.0.contains(&load_id)
    }

    /// The loads that only one of the two has.
    pub(crate) fn differences(&self, other: &Self) -> BTreeSet<i64> {
        &self.0 ^ &other.0
    }
}

/// The snapshots by time.
type ByTime = BTreeMap<DateTime<Utc>, SnapshotRow>;

pub(crate) struct Replay {
    pub schema: Arc<Schema>,
    pub merger: Arc<dyn Merger>,
    pub entries: Arc<[Entry]>,
    pub undone: Undone,
    /// The snapshots that are stored now.
    pub snapshots: Vec<SnapshotRow>,
    /// Those of scopes that will be left. Rows are placed by them in any order, so a replay can know them all.
    pub timetable: Arc<Timetable>,
    /// The load that created the table, if it is among the entries' loads and is undone.
    pub undone_first: Option<i64>,
    pub load_id: i64,
    pub now: DateTime<Utc>,
}

impl Replay {
    /// The snapshots from before the entries.
    fn first_snapshots(&self) -> ByTime {
        let (mut known, mut journalled) = (self.snapshots.clone(), Vec::new());
        for entry in self.entries.iter() {
            match &entry.header.kind {
                Kind::Snapshot { row, replaced, .. } => {
                    journalled.push(row);
                    known.extend(replaced.clone());
                }
                Kind::Undo { removed, .. } => known.extend(removed.iter().cloned()),
                _ => {}
            }
        }
        known.retain(|row| !journalled.contains(&row) && !self.undone.has(row.load_id));
        known.sort_by_key(|row| row.load_id);
        known.into_iter().map(|row| (row.as_of, row)).collect()
    }

    /// The snapshots that the table is left with.
    pub(crate) fn last_snapshots(&self) -> Vec<SnapshotRow> {
        let mut snapshots = self.first_snapshots();
        for entry in self.entries.iter().filter(|entry| !self.undone.has(entry.load_id)) {
            if let Kind::Snapshot { row, .. } = &entry.header.kind {
                snapshots.insert(row.as_of, row.clone());
            }
        }
        snapshots.into_values().collect()
    }

    /// What a range would hold, and the keys whose rows something else has changed.
    pub(crate) fn run(&self, range: &Range) -> Result<(Stored, DataFrame)> {
        let mut rewind = Rewind::new(&self.schema, range.now.clone());
        let mut given = vec![DataFrame::empty(); self.entries.len()];
        for ((entry, rows), given) in self.entries.iter().zip(&range.rows).zip(&mut given).rev() {
            *given = self.observed(entry, rows, &rewind.state)?;
            rewind.back(&entry.header.kind, rows)?;
        }
        let edited = frames::stack(&rewind.edited, &[(KEY.into(), Type::Text.dtype())])?;
        if self.undone_first.is_some() {
            rewind.clear();
        }
        if !self.schema.shape.layout().is_keyed {
            return Ok((self.appended(range)?, edited));
        }
        if self.schema.shape.is_scoped() {
            self.forward_in_scopes(&mut rewind, given)?;
        } else {
            self.forward(&mut rewind, given)?;
        }
        Ok((rewind.state, edited))
    }

    /// The staged rows that an entry stands for, given the state just after it.
    fn observed(&self, entry: &Entry, rows: &DataFrame, state: &Stored) -> Result<DataFrame> {
        let data = |content: &[String]| {
            let mut names = [content, &self.schema.key_names()].concat();
            names.sort_unstable();
            names.dedup();
            names
        };
        match &entry.header.kind {
            _ if self.undone.has(entry.header.given_in) => Ok(DataFrame::empty()),
            Kind::Given { is_shown: true, content, .. } if rows.height() > 0 => {
                let stored = comparable(state.rows.clone(), &state.sightings, &self.schema)?;
                let found = showing(rows, &stored, self.schema.shape.layout())?;
                let values = frames::take(&frames::select_present(&state.rows, data(content))?, &found)?;
                frames::filter_by(&frames::with(rows.clone(), values.into_columns())?, |row| found[row] != NO_ROW)
            }
            Kind::Snapshot { row, content, follows_files, .. } if row.trusted => {
                let live = self.live(state, row.as_of)?;
                let mut columns = frames::select_present(&live, data(content))?.into_columns();
                columns.push(frames::column(&live, KEY)?.clone());
                columns.extend(lineage(&live, row, *follows_files)?);
                frames::of_columns(columns)
            }
            _ => Ok(rows.clone()),
        }
    }

    /// The rows that keys have at a time. An upserted table only knows those that they have now.
    fn live(&self, state: &Stored, time: DateTime<Utc>) -> Result<DataFrame> {
        match self.schema.shape.layout().keeps_history && self.schema.shape.is_timed() {
            true => as_of(&state.rows, time),
            false => self.schema.unflagged(state.rows.clone()),
        }
    }

    fn forward(&self, rewind: &mut Rewind<'_>, given: Vec<DataFrame>) -> Result<()> {
        let mut snapshots = self.first_snapshots();
        let keys = [(KEY.to_string(), Type::Text.dtype())];
        // Since the last snapshot or load ended: the keys that have had an entry, and those that were not observed.
        let (mut named, mut unobserved, mut load_id) = (Vec::new(), Vec::new(), 0);
        for (entry, rows) in self.entries.iter().zip(given).filter(|(entry, _)| !self.undone.has(entry.header.given_in))
        {
            if std::mem::replace(&mut load_id, entry.load_id) != entry.load_id {
                named.clear();
                unobserved.clear();
            }
            match &entry.header.kind {
                Kind::Given { content, basis, .. } => {
                    self.merge(rewind, Step { rows: rows.clone(), content: content.clone() }, basis, &snapshots)?;
                    named.push(rows);
                }
                Kind::Unobserved { time } if rows.height() > 0 => {
                    rewind.apply(Part::Unobserved, &Change::Insert(rows.clone()))?;
                    unobserved.push((*time, rows));
                }
                Kind::Snapshot { row, content, follows_files, .. } => {
                    let unobserved: Vec<_> =
                        unobserved.drain(..).filter(|(time, _)| *time == row.as_of).map(|(_, rows)| rows).collect();
                    let named = frames::stack(std::mem::take(&mut named).iter().chain(&unobserved), &keys)?;
                    if row.trusted {
                        let facts = SnapshotFacts { time: row.as_of, trusted: true, follows_files: *follows_files };
                        let basis = Basis { snapshot: Some(facts), ..Basis::default() };
                        let lacked =
                            without_keys(&without_keys(&self.live(&rewind.state, row.as_of)?, &named)?, &rows)?;
                        let present = Step { rows: without_keys(&rows, &named)?, content: content.clone() };
                        self.merge(rewind, present, &basis, &snapshots)?;
                        let lacked = frames::select(&lacked, self.schema.identity_names())?;
                        self.merge(rewind, Step::of_absent(lacked, &row.file, row.as_of)?, &basis, &snapshots)?;
                    }
                    rewind.observe_all(row.as_of.timestamp_micros())?;
                    for rows in unobserved {
                        rewind.apply(Part::Unobserved, &Change::Insert(rows))?;
                    }
                    snapshots.insert(row.as_of, row.clone());
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn forward_in_scopes(&self, rewind: &mut Rewind<'_>, given: Vec<DataFrame>) -> Result<()> {
        let entries = || self.entries.iter().zip(&given).filter(|(_, rows)| rows.height() > 0);
        for (_, rows) in entries().filter(|(entry, _)| matches!(entry.header.kind, Kind::Unobserved { .. })) {
            rewind.apply(Part::Unobserved, &Change::Insert(rows.clone()))?;
        }
        for (entry, rows) in entries() {
            if let Kind::Given { content, .. } = &entry.header.kind {
                self.decide(rewind, Step { rows: rows.clone(), content: content.clone() }, &Rules::default())?;
            }
        }
        // A key that an undone load had moved away was in no later snapshot's way, so it has no entry from them.
        let keys = frames::select(&rewind.state.rows, self.schema.identity_names())?;
        let keys = latest(&keys, &[KEY.into()], &Rules::default())?.0;
        self.decide(rewind, Step::of_absent(keys, "(undo)", self.now)?, &Rules::default())
    }

    fn merge(&self, rewind: &mut Rewind<'_>, mut step: Step, basis: &Basis, snapshots: &ByTime) -> Result<()> {
        if step.rows.height() > 0 && step.rows.schema().contains(ABSENT) {
            // A key is only absent if it has a row.
            let time = frames::column(&step.rows, AS_OF)?.datetime()?.physical().get(0);
            let live = self.live(&rewind.state, time.and_then(DateTime::from_timestamp_micros).unwrap_or_default())?;
            step.rows = with_keys(&step.rows, &live)?;
        }
        let later = |time| snapshots.values().filter(move |row| row.trusted && row.as_of > time);
        let basis = Rules {
            feed: basis.feed,
            in_order: basis.in_order,
            live: basis.live,
            snapshots: basis.snapshot.map(|SnapshotFacts { time, trusted, follows_files }| Snapshots {
                time,
                trusted,
                follows_files,
                later: later(time).map(|row| (row.as_of, row.file.clone())).collect(),
            }),
            ..Rules::default()
        };
        self.decide(rewind, step, &basis)
    }

    fn decide(&self, rewind: &mut Rewind<'_>, step: Step, basis: &Rules) -> Result<()> {
        if step.rows.height() == 0 {
            return Ok(());
        }
        let rules = Arc::new(self.schema.rules(&*self.merger, step.content, basis));
        let decider = Decider { merger: self.merger.clone(), rules, load_id: self.load_id, now: self.now };
        let state = &rewind.state;
        let rows = comparable(state.rows.clone(), &state.sightings, &self.schema)?;
        let stored = Stored { rows, scopes: self.timetable.clone(), ..state.clone() };
        for (part, change) in decider.merge(decider.dedupe(&step.rows)?, &stored)?.1.changes {
            rewind.apply(part, &if part == Part::Rows { fitted(&change, &self.schema)? } else { change })?;
        }
        Ok(())
    }

    /// Appended rows never meet, so the table has each row that it has ever had, if its load stands.
    fn appended(&self, range: &Range) -> Result<Stored> {
        let of = |wanted: Op| {
            let is_wanted = move |entry: &Entry| matches!(entry.header.kind, Kind::Inverse { op, .. } if op == wanted);
            self.entries.iter().zip(&range.rows).filter(move |(entry, _)| is_wanted(entry))
        };
        let layout = self.schema.kept_layout(Part::Rows);
        let is_unwritten =
            |entry: &Entry| matches!(entry.header.kind, Kind::Given { .. }) && !self.undone.has(entry.header.given_in);
        let unwritten = self.entries.iter().zip(&range.rows).filter(|(entry, _)| is_unwritten(entry));
        let all =
            frames::stack(of(Op::Insert).chain(unwritten).map(|(_, rows)| rows).chain([&range.now.rows]), &layout)?;
        let mut rows = latest(&all, &[KEY.into()], &Rules::default())?.0;
        let is_undo = |load_id| {
            self.entries.iter().any(|entry| entry.load_id == load_id && matches!(entry.header.kind, Kind::Undo { .. }))
        };
        for (entry, added) in of(Op::Delete).filter(|(_, rows)| rows.height() > 0) {
            if self.undone.has(entry.header.given_in) && !is_undo(entry.load_id) {
                rows = without_keys(&rows, added)?;
            }
        }
        if self.undone_first.is_some() {
            let loads = frames::column(&rows, LOAD_ID)?.i64()?.clone();
            rows = frames::filter_by(&rows, |row| loads.get(row) != self.undone_first)?;
        }
        if let Some(scoping) = self.schema.scoping() {
            let loads = frames::column(&rows, LOAD_ID)?.i64()?.clone();
            rows = frames::filter_by(&rows, |row| loads.get(row).is_none_or(|load| !self.undone.has(load)))?;
            rows = self.timetable.newest_rows(&rows, &scoping)?;
        }
        Ok(Stored { rows, ..Stored::default() })
    }
}

/// The version and lineage of the rows that a snapshot saw. One that it left as it was has no line.
fn lineage(live: &DataFrame, snapshot: &SnapshotRow, follows_files: bool) -> Result<Vec<polars::prelude::Column>> {
    let time = |name| constant(name, Type::TimestampUtc, snapshot.as_of.into(), live.height());
    let own = time(AS_OF).into_frame();
    let is_own = match live.schema().contains(AS_OF) {
        true => find_in(&Rows::of(live, [AS_OF])?, &Rows::of(&own, [AS_OF])?),
        false => vec![NO_ROW; live.height()],
    };
    let keeps = |row: usize| is_own[row] != NO_ROW || (follows_files && live.schema().contains(FILE));
    let others = [
        (FILE, Type::Text, Value::Text(&snapshot.file)),
        (SHEET, Type::Text, Value::Null),
        (LINE, Type::Integer, Value::Null),
    ];
    let other = frames::of_columns(others.map(|(name, ty, value)| constant(name, ty, value, 1)).into())?;
    let picks: Vec<_> = (0..live.height()).map(|row| if keeps(row) { row as u32 + 1 } else { 0 }).collect();
    let places = frames::take(&frames::stack([&other, live], &frames::layout(&other))?, &picks)?;
    Ok([places.into_columns(), vec![time(AS_OF), time(VERSION)]].concat())
}
