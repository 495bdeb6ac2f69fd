//! Mode `history`: one row for each key and version. This file gathers the facts; `timeline` orders them.

use polars::prelude::{Column, DataFrame, DataType};
use rayon::prelude::*;

use super::Scoping;
use super::compare::ranks;
use super::group::matches;
use super::timeline::{Edits, Event, Fact, NextSnapshot, ScopeEnds, Seen, Timeline};
use super::{Layout, Merged, Merger, Mode, Rows, Rules, Stored, find_in, latest};
use crate::frames::{self, NO_ROW};
use crate::names::{ABSENT, AS_OF, DELETED, FILE, KEY, LINEAGE, ROW, VALID_FROM, VALID_TO, VERSION};
use crate::{Change, ColumnBuilder, Error, Outcomes, Part, Result, Type, Value};

/// Keeps every version of each key, with the time for which it was valid.
#[derive(Debug, Clone, Copy, Default)]
pub struct History;

fn version(rules: &Rules) -> Result<&String> {
    rules.version.as_ref().ok_or_else(|| Error::config("a history needs a version for each row"))
}

/// All facts about the staged keys, one after another: staged rows, stored rows, their ends, and the bookkeeping.
#[derive(Default)]
struct Pool {
    /// Each source of facts, with the fact's time as [`VERSION`].
    frames: Vec<DataFrame>,
    /// For each row of those frames: the first staged row with its key, and what it says.
    facts: Vec<(u32, Fact)>,
}

impl Pool {
    fn add(&mut self, frame: DataFrame, time: &str, keys: &[u32], fact: Fact) -> Result<()> {
        if !keys.is_empty() {
            let time = frames::renamed(frames::column(&frame, time)?, VERSION);
            self.frames.push(frames::with(frame, [time])?);
            self.facts.extend(keys.iter().map(|key| (*key, fact)));
        }
        Ok(())
    }

    /// The named columns of the first `sources` frames, with the types that they first appear with.
    fn stack<S: AsRef<str>>(&self, sources: usize, names: impl IntoIterator<Item = S>) -> Result<DataFrame> {
        let sources = || self.frames.iter().take(sources);
        let typed = |name: S| {
            let dtype = sources().find_map(|frame| frame.schema().get(name.as_ref()).cloned());
            (name.as_ref().to_string(), dtype.unwrap_or(DataType::Null))
        };
        frames::stack(sources(), &names.into_iter().map(typed).collect::<Vec<_>>())
    }
}

/// The rows of `frame` that have a staged key, and for each the first staged row with that key.
fn narrow(frame: &DataFrame, keys: &Rows, rules: &Rules) -> Result<(DataFrame, Vec<u32>)> {
    let (rows, keys): (Vec<_>, Vec<_>) = matches(keys, &Rows::of(frame, &rules.key)?).into_iter().unzip();
    Ok((if rows.len() == frame.height() { frame.clone() } else { frames::take(frame, &rows)? }, keys))
}

/// For each staged key, the next snapshot that observed it. That is all a late snapshot needs, to be placed exactly.
fn next_snapshots(keys: &Rows, firsts: &[u32], stored: &Stored, rules: &Rules) -> Result<(DataFrame, Vec<u32>)> {
    let later = rules.snapshots.as_ref().map_or(&[][..], |snapshots| &snapshots.later);
    let next = NextSnapshot::new(keys, stored, rules)?;
    let (snapshots, keys): (Vec<_>, Vec<_>) =
        firsts.iter().filter_map(|key| Some((next.after(*key as usize)? as u32, *key))).unzip();
    let all = DataFrame::new_infer_height(vec![
        ColumnBuilder::collect(AS_OF, Type::TimestampUtc, later.iter().map(|(time, _)| Value::from(*time))),
        ColumnBuilder::collect(FILE, Type::Text, later.iter().map(|(_, name)| Value::Text(name))),
    ])?;
    Ok((frames::take(&all, &snapshots)?, keys))
}

/// For each row with a key and a version, the stored row that its key has at that version, or [`NO_ROW`].
pub(crate) fn showing(rows: &DataFrame, stored: &DataFrame, layout: Layout) -> Result<Vec<u32>> {
    let firsts = find_in(&Rows::of(rows, [KEY])?, &Rows::of(stored, [KEY])?);
    if !layout.keeps_history || stored.height() == 0 {
        return Ok(firsts);
    }
    let (keys, starts) = (Rows::of(stored, [KEY])?, Rows::of(stored, [VALID_FROM])?);
    let (groups, times) = (find_in(&keys, &keys), Rows::of(rows, [VERSION])?);
    let mut sorted: Vec<_> = (0..stored.height()).collect();
    sorted.sort_by(|a, b| groups[*a].cmp(&groups[*b]).then_with(|| starts.order(*a, &starts, *b)));
    let version = |(row, key): (usize, u32)| {
        let has_begun = |at: &usize| groups[*at].cmp(&key).then_with(|| starts.order(*at, &times, row)).is_le();
        let last = sorted[..sorted.partition_point(has_begun)].last();
        last.filter(|at| groups[**at] == key).map_or(NO_ROW, |at| *at as u32)
    };
    Ok(firsts.into_iter().enumerate().map(version).collect())
}

impl Merger for History {
    fn mode(&self) -> Mode {
        Mode::History
    }

    fn dedupe(&self, staged: &DataFrame, rules: &Rules) -> Result<(DataFrame, Outcomes)> {
        latest(staged, &[&rules.key[..], std::slice::from_ref(version(rules)?)].concat(), rules)
    }

    fn merge(&self, deduped: &DataFrame, stored: &Stored, rules: &Rules) -> Result<Merged> {
        if deduped.height() == 0 {
            return Ok(Merged::default());
        }
        let keys = Rows::of(deduped, &rules.key)?;
        let firsts = find_in(&keys, &keys);
        let (versions, version_keys) = narrow(&stored.rows, &keys, rules)?;
        let mut pool = Pool::default();
        pool.add(deduped.clone(), version(rules)?, &firsts, Fact::Staged)?;
        pool.add(versions.clone(), VALID_FROM, &version_keys, Fact::Start)?;
        let with_content = pool.frames.len();
        pool.add(frames::select_present(&versions, [VALID_TO])?, VALID_TO, &version_keys, Fact::End)?;
        for (frame, fact) in [(&stored.tombstones, Fact::Tombstone), (&stored.sightings, Fact::Sighting)] {
            let (frame, keys) = narrow(frame, &keys, rules)?;
            pool.add(frame, VERSION, &keys, fact)?;
        }
        let (snapshots, snapshot_keys) = next_snapshots(&keys, &firsts, stored, rules)?;
        pool.add(snapshots, AS_OF, &snapshot_keys, Fact::Snapshot)?;
        // These belong to no key. They are only there to lend their times.
        let (timetable, first) = (&*stored.scopes, pool.facts.len() as u32);
        let times =
            ColumnBuilder::collect(AS_OF, Type::TimestampUtc, timetable.rows.iter().map(|row| row.as_of.into()));
        pool.add(times.into_frame(), AS_OF, &vec![NO_ROW; timetable.rows.len()], Fact::Snapshot)?;

        let mut data: Vec<_> =
            [&rules.content, &rules.ignored, &rules.key, &rules.address].into_iter().flatten().collect();
        data.retain(|name| *name != VALID_FROM);
        let mut named = hashbrown::HashSet::new();
        data.retain(|name| named.insert(*name));
        let content = pool.stack(with_content, data)?;
        let rest = pool.stack(with_content, &rules.missing)?;
        let traced = LINEAGE.into_iter().chain([ROW]).filter(|name| deduped.schema().contains(name));
        let facts = pool.stack(usize::MAX, traced.chain([VERSION]))?;

        let times = ranks(frames::column(&facts, VERSION)?)?;
        let time = |row: usize| Some(times.value(row)).filter(|time| *time != i64::MIN);
        let event = |(source, &(key, fact)): (usize, &(u32, Fact))| {
            let time = time(source).or((fact != Fact::End).then_some(i64::MIN))?;
            (key != NO_ROW).then_some(Event { key, time, fact, source: source as u32 })
        };
        let mut events: Vec<_> = pool.facts.iter().enumerate().filter_map(event).collect();
        events.par_sort_unstable();
        let scope_ends = |scoping: &Scoping| {
            let scopes = scoping.of(&pool.stack(with_content, scoping.columns())?)?.str()?.clone();
            let (files, rejects) =
                (frames::column(deduped, FILE)?.str()?.clone(), NextSnapshot::new(&keys, stored, rules)?);
            Ok::<_, Error>(ScopeEnds { timetable, first, scopes, files, rejects })
        };
        let timeline = Timeline {
            rules,
            scope_ends: rules.scope.as_ref().map(scope_ends).transpose()?,
            content: Rows::of(&content, &rules.content)?,
            rest: Rows::of(&rest, &rules.missing)?,
            precedence: Rows::precedence(&facts)?,
            deleted: frames::flags(deduped, DELETED)?,
            absent: frames::flags(deduped, ABSENT)?,
            stored_end: &|start| time(start as usize + versions.height()),
        };
        let fold = |mut edits, events: &[Event]| {
            timeline.fold(events, &mut edits);
            edits
        };
        let by_key = events.par_chunk_by(|a, b| a.key == b.key);
        let edits = by_key.fold(Edits::default, fold).reduce(Edits::default, Edits::join);
        Pooled { content, rest, facts, keys: &pool.facts, deduped, rules }.write(edits, stored)
    }
}

/// The pool's frames, from which changed rows are gathered.
struct Pooled<'a> {
    content: DataFrame,
    rest: DataFrame,
    facts: DataFrame,
    keys: &'a [(u32, Fact)],
    deduped: &'a DataFrame,
    rules: &'a Rules,
}

impl Pooled<'_> {
    fn times(&self, rows: &[u32], name: &str) -> Result<Column> {
        Ok(frames::take_column(frames::column(&self.facts, VERSION)?, rows)?.with_name(name.into()))
    }

    /// The address of stored versions, traced to a staged row of the same key.
    fn addresses(&self, rows: &[u32]) -> Result<DataFrame> {
        let key = frames::select_present(&self.content, &self.rules.address)?;
        let staged: Vec<_> = rows.iter().map(|row| self.keys[*row as usize].0).collect();
        let traced = frames::take(&frames::select_present(self.deduped, [ROW])?, &staged)?.into_columns();
        frames::with(frames::take(&key, rows)?, traced.into_iter().chain([self.times(rows, VALID_FROM)?]))
    }

    fn new_versions(&self, versions: &[(Seen, u32)]) -> Result<DataFrame> {
        let rows = |part: fn(&(Seen, u32)) -> u32| versions.iter().map(part).collect::<Vec<_>>();
        let (sources, rest) = (rows(|(seen, _)| seen.source), rows(|(seen, _)| seen.rest));
        let mut columns = frames::take(&self.content, &rows(|(seen, _)| seen.content))?.into_columns();
        if rest.iter().any(|row| *row != NO_ROW) {
            columns.extend(frames::take(&self.rest, &rest)?.into_columns());
        }
        columns.extend([self.times(&sources, VALID_FROM)?, self.times(&rows(|(_, end)| *end), VALID_TO)?]);
        columns.extend(frames::take(&self.facts.drop(VERSION)?, &sources)?.into_columns());
        Ok(DataFrame::new(versions.len(), columns)?)
    }

    fn write(&self, edits: Edits, stored: &Stored) -> Result<Merged> {
        let mut merged = Merged { outcomes: edits.outcomes, hidden: edits.stale, ..Merged::default() };
        if !edits.deletes.is_empty() {
            merged.changes.push((Part::Rows, Change::Delete(self.addresses(&edits.deletes)?)));
        }
        if !edits.ends.is_empty() {
            let (rows, ends): (Vec<_>, Vec<_>) = edits.ends.into_iter().unzip();
            let ended = frames::with(self.addresses(&rows)?, [self.times(&ends, VALID_TO)?])?;
            merged.changes.push((Part::Rows, Change::Update(ended)));
        }
        // Versions that inherit nothing leave the missing columns out, so that the table's defaults apply.
        let inherit = |(seen, _): &(Seen, u32)| seen.rest != NO_ROW && !self.rules.missing.is_empty();
        let (heirs, others): (Vec<_>, Vec<_>) = edits.inserts.into_iter().partition(inherit);
        for versions in [heirs, others].into_iter().filter(|versions| !versions.is_empty()) {
            merged.changes.push((Part::Rows, Change::Insert(self.new_versions(&versions)?)));
        }
        // A lifted tombstone has the key and time of the staged snapshot row.
        let lifted: Vec<_> = edits.lifted_tombstones.iter().map(|row| self.keys[*row as usize].0).collect();
        merged.push(Part::Tombstones, Change::Delete, self.deduped, &lifted)?;
        merged.put(Part::Tombstones, self.deduped, &edits.tombstones, false)?;
        merged.push(Part::Sightings, Change::Delete, self.deduped, &edits.lifted_sightings)?;
        merged.put(Part::Sightings, self.deduped, &edits.sightings, stored.sightings.height() > 0)?;
        Ok(merged)
    }
}
