//! What is stored for some keys, taken back entry by entry, and the changes from one such state to another.

use polars::prelude::DataFrame;

use super::entry::HASH;
use super::record::hashes;
use super::{Kind, Op};
use crate::frames::{self, NO_ROW};
use crate::merge::{Rows, find_in};
use crate::names::{KEY, LOAD_ID, VERSION, is_reserved};
use crate::store::schema::Schema;
use crate::value::constant;
use crate::{Change, Part, Result, Stored, Type};

/// The parts that hold a key's state, the table first.
pub(crate) const KEPT_BY_KEY: [Part; 4] = [Part::Rows, Part::Tombstones, Part::Sightings, Part::Unobserved];

/// Each part has all its columns, in its table's types.
pub(crate) struct Rewind<'a> {
    pub schema: &'a Schema,
    pub state: Stored,
    /// The keys whose rows were not as an entry had left them.
    pub edited: Vec<DataFrame>,
}

impl Schema {
    /// What tells the rows of a part apart in memory.
    pub(super) fn address(&self, part: Part) -> Vec<String> {
        if self.shape.layout().is_keyed { self.part(part).key } else { vec![KEY.into()] }
    }
}

impl<'a> Rewind<'a> {
    pub(crate) fn new(schema: &'a Schema, state: Stored) -> Self {
        Self { schema, state, edited: Vec::new() }
    }

    /// Makes a change. An insert takes the place of a row with its address.
    pub(crate) fn apply(&mut self, part: Part, change: &Change) -> Result<()> {
        let (layout, address) = (self.schema.kept_layout(part), self.schema.address(part));
        let rows = frames::select_present(change.rows(), layout.iter().map(|(name, _)| name))?;
        let mut stored = frames::stack([self.state.part(part)], &layout)?;
        if matches!(change, Change::Insert(_)) {
            stored = Change::Delete(rows.clone()).applied_to(&stored, &address)?;
        }
        *self.state.part_mut(part) = change.with_rows(rows).applied_to(&stored, &address)?;
        Ok(())
    }

    /// Goes back to before an entry.
    pub(crate) fn back(&mut self, kind: &Kind, rows: &DataFrame) -> Result<()> {
        match kind {
            _ if rows.height() == 0 => Ok(()),
            Kind::Inverse { part, op, hashed } => {
                if *part == Part::Rows {
                    self.check(*op, rows, hashed)?;
                }
                self.apply(*part, &op.of(rows.clone()))
            }
            Kind::Unobserved { .. } => self.apply(Part::Unobserved, &Change::Delete(rows.clone())),
            _ => Ok(()),
        }
    }

    /// Goes back to before the table was created.
    pub(crate) fn clear(&mut self) {
        KEPT_BY_KEY.into_iter().for_each(|part| *self.state.part_mut(part) = self.state.part(part).clear());
    }

    /// Forgets which keys the snapshot of a time did not observe.
    pub(super) fn observe_all(&mut self, micros: i64) -> Result<()> {
        let times = frames::column(&self.state.unobserved, VERSION)?.datetime()?.physical().clone();
        self.state.unobserved = frames::filter_by(&self.state.unobserved, |row| times.get(row) != Some(micros))?;
        Ok(())
    }

    fn check(&mut self, op: Op, rows: &DataFrame, hashed: &[String]) -> Result<()> {
        let address = self.schema.address(Part::Rows);
        let found = find_in(&Rows::of(rows, &address)?, &Rows::of(&self.state.rows, &address)?);
        let now = hashes(&frames::take(&frames::select_present(&self.state.rows, hashed)?, &found)?, hashed)?;
        let (now, then) = (now.i64()?, rows.column(HASH).ok().map(|hashes| hashes.i64()).transpose()?);
        let is_edited = |row: usize| {
            (found[row] == NO_ROW) != (op == Op::Insert) || then.is_some_and(|then| then.get(row) != now.get(row))
        };
        self.edited.push(frames::filter_by(&frames::select(rows, [KEY])?, is_edited)?);
        Ok(())
    }
}

/// The changes that make `wanted` out of `now`, as those of a load. They leave the columns alone that no load has.
pub(crate) fn reconcile(schema: &Schema, now: &Stored, wanted: &Stored, load_id: i64) -> Result<Vec<(Part, Change)>> {
    let is_keyed = schema.shape.layout().is_keyed;
    let stamped = |rows: DataFrame| {
        let stamp = is_keyed.then(|| constant(LOAD_ID, Type::Integer, load_id.into(), rows.height()));
        frames::with(rows, stamp)
    };
    let mut changes = Vec::new();
    for part in KEPT_BY_KEY {
        let names = frames::names_of(wanted.part(part)).into_iter().filter(|name| !schema.is_precondition(name));
        let (old, new, address) = (now.part(part), &frames::select(wanted.part(part), names)?, schema.address(part));
        let (old_addresses, new_addresses) = (Rows::of(old, &address)?, Rows::of(new, &address)?);
        let (successors, found) = (find_in(&old_addresses, &new_addresses), find_in(&new_addresses, &old_addresses));
        let is_ours = |name: &String| is_reserved(name) || schema.is_loaded(name);
        let (mut set, mut differs) = (Vec::new(), vec![false; new.height()]);
        for name in frames::names_of(new).into_iter().filter(|name| is_ours(name) && name != LOAD_ID && name != KEY) {
            let (before, after) = (Rows::of(old, [&name])?, Rows::of(new, [&name])?);
            let is_changed = |row: &usize| found[*row] != NO_ROW && !after.equals(*row, &before, found[*row] as usize);
            if (0..new.height()).filter(is_changed).inspect(|row| differs[*row] = true).count() > 0 {
                set.push(name);
            }
        }
        let identifies = |name: &String| address.contains(name) || name == KEY;
        let updated = frames::names_of(new).into_iter().filter(|name| identifies(name) || set.contains(name));
        let updates = frames::filter_by(&frames::select(new, updated)?, |row| differs[row])?;
        let inserts = frames::filter_by(new, |row| found[row] == NO_ROW)?;
        // An empty column that no load has is left to its default.
        let is_given = |name: &String| is_ours(name) || inserts[name.as_str()].null_count() < inserts.height();
        let inserts = frames::select(&inserts, frames::names_of(new).into_iter().filter(is_given))?;
        let deletes = frames::filter_by(old, |row| successors[row] == NO_ROW)?;
        let all = [Change::Delete(deletes), Change::Update(stamped(updates)?), Change::Insert(stamped(inserts)?)];
        changes.extend(all.into_iter().filter(|change| change.rows().height() > 0).map(|change| (part, change)));
    }
    Ok(changes)
}
