//! Mode `upsert`: one row for each key.

use std::cmp::Ordering;

use polars::prelude::DataFrame;
use polars_arrow::bitmap::Bitmap;
use rayon::prelude::*;

use super::group::{BLOCK, Keyed};
use super::timeline::NextSnapshot;
use super::{Merged, Merger, Mode, Rows, Rules, Stored, find, latest};
use crate::frames::{self, NO_ROW};
use crate::names::{ABSENT, BEFORE, DELETED, FILE, LINEAGE, ROW};
use crate::{Change, Outcomes, Part, Result};

/// Keeps the newest row for each key.
#[derive(Debug, Clone, Copy, Default)]
pub struct Upsert;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Insert,
    Update,
    /// Unchanged, but seen at a later time, which must be stored or a late row in between would win.
    Touch,
    Delete,
    Unchanged,
    Stale,
}

/// One frame's part in a comparison.
struct Side {
    version: Rows,
    precedence: Rows,
    /// It has no column where there is no lineage.
    file: Rows,
    content: Rows,
}

impl Side {
    fn of(frame: &DataFrame, rules: &Rules, content: &[String]) -> Result<Self> {
        let (version, content) = (Rows::of(frame, &rules.version)?, Rows::of(frame, content)?);
        let file = Rows::of(frame, frame.schema().contains(FILE).then_some(FILE))?;
        Ok(Self { version, precedence: Rows::precedence(frame)?, file, content })
    }
}

struct Judge<'a> {
    rules: &'a Rules,
    staged: Side,
    stored: Side,
    tombstones: Side,
    deleted: Bitmap,
    next_snapshot: NextSnapshot<'a>,
}

impl Judge<'_> {
    /// Reads what [`Judge::decide`] will compare of these staged and stored rows into the cache.
    fn warm(&self, mut pairs: Vec<(usize, usize)>) {
        self.stored.version.warm(pairs.iter().map(|(_, stored)| *stored));
        pairs.retain(|(row, stored)| self.rules.timed || self.staged.version.same(*row, &self.stored.version, *stored));
        self.stored.content.warm(pairs.iter().map(|(_, stored)| *stored));
    }

    /// The verdict on a staged row, and whether it was a tie.
    fn decide(&self, row: usize, stored: Option<usize>, tombstone: Option<usize>) -> (Verdict, bool) {
        let age = |side: &Side, other| self.staged.version.order(row, &side.version, other);
        let (to_stored, to_tombstone) =
            (stored.map(|at| age(&self.stored, at)), tombstone.map(|at| age(&self.tombstones, at)));
        // Snapshots of one time are ranked as wholes before they get here, so this one has won. A feed's
        // later entry has too.
        let wins_ties = self.rules.snapshots.is_some() || self.rules.feed;
        let tied = to_stored == Some(Ordering::Equal) && self.rules.version.is_some() && !self.rules.feed;
        // A later snapshot has shown what became of the key, though it left no mark on a row that it found unchanged.
        let superseded = self.next_snapshot.after(row).is_some();

        if self.deleted.get_bit(row) {
            return match (to_stored, to_tombstone) {
                (Some(Ordering::Less), _) | (_, Some(Ordering::Less)) => (Verdict::Stale, false),
                (Some(_), _) if superseded => (Verdict::Stale, false),
                (None, Some(Ordering::Equal)) => (Verdict::Unchanged, false),
                _ => (Verdict::Delete, tied),
            };
        }
        let Some((stored, to_stored)) = stored.zip(to_stored) else {
            return match to_tombstone {
                Some(Ordering::Equal) if !wins_ties && !self.rules.live => (Verdict::Stale, true),
                Some(Ordering::Less) => (Verdict::Stale, false),
                _ => (if superseded { Verdict::Stale } else { Verdict::Insert }, false),
            };
        };
        // Where the version is a column of the row, rows of different versions differ.
        let may_be_equal = to_stored.is_eq() || self.rules.timed || self.rules.versions_apart;
        let equal = may_be_equal && self.staged.content.same(row, &self.stored.content, stored);
        let from_later_extract = || self.staged.precedence.order(row, &self.stored.precedence, stored);
        let says_more = match &self.rules.snapshots {
            Some(snapshots) if snapshots.trusted => {
                snapshots.follows_files && !self.staged.file.same(row, &self.stored.file, stored)
            }
            _ if self.rules.timed => !self.rules.in_order,
            _ => self.rules.versions_apart && to_stored.is_gt(),
        };
        match to_stored.then_with(|| if wins_ties { Ordering::Greater } else { from_later_extract() }) {
            Ordering::Greater if equal && says_more && !superseded => (Verdict::Touch, false),
            _ if equal => (Verdict::Unchanged, false),
            Ordering::Less => (Verdict::Stale, tied),
            _ if superseded => (Verdict::Stale, false),
            _ => (Verdict::Update, tied),
        }
    }
}

fn some(row: u32) -> Option<usize> {
    (row != NO_ROW).then_some(row as usize)
}

impl Merger for Upsert {
    fn mode(&self) -> Mode {
        Mode::Upsert
    }

    fn dedupe(&self, staged: &DataFrame, rules: &Rules) -> Result<(DataFrame, Outcomes)> {
        latest(staged, &rules.key, rules)
    }

    fn lookup(&self, deduped: &DataFrame, rules: &Rules) -> Result<DataFrame> {
        rules.identity(deduped)
    }

    fn merge(&self, deduped: &DataFrame, stored: &Stored, rules: &Rules) -> Result<Merged> {
        let keys = Rows::of(deduped, &rules.key)?;
        let rows = find(&keys, &Rows::of(&stored.rows, &rules.key)?);
        let tombstones = find(&keys, &Rows::of(&stored.tombstones, &rules.key)?);
        let judge = Judge {
            rules,
            staged: Side::of(deduped, rules, &rules.content)?,
            stored: Side::of(&stored.rows, rules, &rules.content)?,
            tombstones: Side::of(&stored.tombstones, rules, &[])?,
            deleted: frames::flags(deduped, DELETED)?,
            next_snapshot: NextSnapshot::new(&keys, stored, rules)?,
        };
        let mut verdicts = vec![(Verdict::Stale, false); deduped.height()];
        verdicts.par_chunks_mut(BLOCK).enumerate().with_min_len(16).for_each(|(block, verdicts)| {
            let staged = block * BLOCK..block * BLOCK + verdicts.len();
            judge.warm(staged.clone().filter_map(|row| Some((row, some(rows[row])?))).collect());
            staged
                .zip(verdicts)
                .for_each(|(row, verdict)| *verdict = judge.decide(row, some(rows[row]), some(tombstones[row])));
        });

        let mut merged = Merged { outcomes: count(&verdicts, &frames::flags(deduped, ABSENT)?), ..Merged::default() };
        let those = |verdict| -> Vec<u32> {
            (0..).zip(&verdicts).filter_map(|(row, (given, _))| (*given == verdict).then_some(row)).collect()
        };
        let found = |staged: &[u32], matches: &[u32]| -> Vec<u32> {
            staged.iter().copied().filter(|row| matches[*row as usize] != NO_ROW).collect()
        };
        let (inserts, updates, markers) = (those(Verdict::Insert), those(Verdict::Update), those(Verdict::Delete));

        merged.hidden = those(Verdict::Stale);
        let slim = frames::select_present(deduped, rules.key.iter().map(String::as_str).chain(LINEAGE).chain([ROW]))?;
        let mut touches = those(Verdict::Touch);
        if rules.versions_apart {
            let seen = [&inserts[..], &updates, &std::mem::take(&mut touches)].concat();
            let before = rules.version.as_ref().and_then(|version| stored.rows.column(version).ok());
            let before =
                before.map(|versions| frames::take_column(&frames::renamed(versions, BEFORE), &rows)).transpose()?;
            merged.put(
                Part::Sightings,
                &frames::with(deduped.clone(), before)?,
                &seen,
                stored.sightings.height() > 0,
            )?;
        }
        for (change, from, staged) in [
            (Change::Delete as fn(_) -> _, &slim, found(&markers, &rows)),
            (Change::Update, &slim, touches),
            (Change::Update, deduped, updates),
        ] {
            if !staged.is_empty() {
                // The stored key may be spelt differently from the staged one that matched it.
                let at: Vec<_> = staged.iter().map(|row| rows[*row as usize]).collect();
                let address = frames::take(&frames::select(&stored.rows, &rules.address)?, &at)?;
                merged
                    .changes
                    .push((Part::Rows, change(frames::with(frames::take(from, &staged)?, address.into_columns())?)));
            }
        }
        merged.push(Part::Rows, Change::Insert, deduped, &inserts)?;
        merged.push(Part::Tombstones, Change::Delete, &slim, &found(&inserts, &tombstones))?;
        merged.put(Part::Tombstones, deduped, &markers, stored.tombstones.height() > 0)?;
        Ok(merged)
    }
}

fn count(verdicts: &[(Verdict, bool)], absent: &Bitmap) -> Outcomes {
    let mut outcomes = Outcomes::default();
    for (&(verdict, tied), absent) in verdicts.iter().zip(absent) {
        outcomes.ties += u64::from(tied && !absent);
        *match verdict {
            Verdict::Delete if absent => &mut outcomes.removed,
            _ if absent => continue,
            Verdict::Insert => &mut outcomes.inserted,
            Verdict::Update => &mut outcomes.updated,
            Verdict::Delete => &mut outcomes.deleted,
            Verdict::Touch | Verdict::Unchanged => &mut outcomes.unchanged,
            Verdict::Stale => &mut outcomes.stale,
        } += 1;
    }
    outcomes
}
