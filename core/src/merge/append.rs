//! Mode `append`: every row that has not been given before.

use polars::prelude::{Column, DataFrame};

use super::{Merged, Merger, Mode, Rows, Rules, Stored, find_in};
use crate::frames::{self, NO_ROW};
use crate::names::{COUNT, CURSOR, ROW_NO};
use crate::{Change, ColumnBuilder, Outcomes, Part, Result, Type, Value, Values};

/// Keeps every new row. Equal rows are counted, so a row that is read again is known and its true twin is not.
#[derive(Debug, Clone, Copy, Default)]
pub struct Append;

impl Merger for Append {
    fn mode(&self) -> Mode {
        Mode::Append
    }

    fn dedupe(&self, staged: &DataFrame, _: &Rules) -> Result<(DataFrame, Outcomes)> {
        Ok((staged.clone(), Outcomes::default()))
    }

    fn merge(&self, deduped: &DataFrame, stored: &Stored, rules: &Rules) -> Result<Merged> {
        let numbered = |rows: DataFrame| {
            let numbers: Vec<_> = (rules.first_row_no..).take(rows.height()).collect();
            frames::with(rows, [Column::new(ROW_NO.into(), numbers)])
        };
        let mut merged = Merged::default();
        let is_read_once = rules.reread_from == Some(i64::MAX) && !deduped.schema().contains(CURSOR);
        if is_read_once && stored.appended.height() == 0 {
            merged.outcomes.inserted = deduped.height() as u64;
            merged.changes.push((Part::Rows, Change::Insert(numbered(deduped.clone())?)));
            return Ok(merged);
        }
        let keys = Rows::of(deduped, &rules.key)?;
        // Both counts are kept at the first staged row of each content.
        let (mut given, mut staged) = (vec![0; deduped.height()], vec![0; deduped.height()]);
        let counts = stored.appended.column(COUNT).ok().map(Values::new).transpose()?;
        for (row, first) in find_in(&Rows::of(&stored.appended, &rules.key)?, &keys).into_iter().enumerate() {
            if first != NO_ROW {
                given[first as usize] += match counts.as_ref().map(|counts| counts.get(row)) {
                    Some(Value::Integer(count)) => count,
                    _ => 1,
                };
            }
        }
        let if_new = |(row, first): (u32, u32)| {
            staged[first as usize] += 1;
            (staged[first as usize] > given[first as usize]).then_some((row, staged[first as usize]))
        };
        let (new, ordinals): (Vec<_>, Vec<i64>) = (0..).zip(find_in(&keys, &keys)).filter_map(if_new).unzip();

        merged.outcomes.inserted = new.len() as u64;
        merged.outcomes.unchanged = (deduped.height() - new.len()) as u64;
        if new.is_empty() {
            return Ok(merged);
        }
        let rows = frames::with(numbered(frames::take(deduped, &new)?)?, [Column::new(COUNT.into(), ordinals)])?;
        merged.changes.push((Part::Rows, Change::Insert(rows)));

        let cursor = deduped.column(CURSOR).ok().map(Values::new).transpose()?;
        let may_return = |row: usize| match cursor.as_ref().map(|cursor| cursor.get(row)) {
            Some(Value::Integer(position)) => rules.reread_from.is_none_or(|from| position >= from),
            _ => rules.reread_from != Some(i64::MAX),
        };
        let grown = (0..deduped.height()).filter(|row| staged[*row] > given[*row] && may_return(*row));
        let counts = ColumnBuilder::collect(COUNT, Type::Integer, staged.iter().copied().map(Value::Integer));
        let counted = frames::with(
            frames::select_present(deduped, rules.key.iter().map(String::as_str).chain([CURSOR]))?,
            [counts],
        )?;
        merged.put(
            Part::Appended,
            &counted,
            &grown.map(|row| row as u32).collect::<Vec<_>>(),
            stored.appended.height() > 0,
        )?;
        Ok(merged)
    }
}
