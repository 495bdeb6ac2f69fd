//! The columns that the Data Export Service filled by itself, as it wrote a row.

use landfall_core::chrono::{SubsecRound, Utc};
use landfall_core::names::VERSION;
use landfall_core::polars::prelude::DataFrame;
use landfall_core::{
    Change, ColumnBuilder, ColumnDef, Merged, Merger, Mode, Outcomes, Part, Result, Rules, Stored, Type, Value,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stamp {
    /// When the row was inserted.
    Created,
    /// When it was inserted or last changed.
    Modified,
    /// A number that rises with each insert.
    Serial,
}

pub(super) type Stamps = &'static [(&'static str, Stamp)];

pub(super) fn columns(stamps: Stamps) -> impl Iterator<Item = ColumnDef> {
    stamps.iter().map(|(name, stamp)| {
        ColumnDef::new(*name, if *stamp == Stamp::Serial { Type::Integer } else { Type::Timestamp })
    })
}

/// A merger that stamps what another one writes. It decides nothing, so the stamps never make a row look changed.
#[derive(Debug)]
pub(super) struct Stamped<M>(pub M, pub Stamps);

impl<M: Merger> Merger for Stamped<M> {
    fn mode(&self) -> Mode {
        self.0.mode()
    }

    fn dedupe(&self, staged: &DataFrame, rules: &Rules) -> Result<(DataFrame, Outcomes)> {
        self.0.dedupe(staged, rules)
    }

    fn lookup(&self, deduped: &DataFrame, rules: &Rules) -> Result<DataFrame> {
        self.0.lookup(deduped, rules)
    }

    fn merge(&self, deduped: &DataFrame, stored: &Stored, rules: &Rules) -> Result<Merged> {
        let (mut merged, now) = (self.0.merge(deduped, stored, rules)?, Utc::now());
        for (_, change) in merged.changes.iter_mut().filter(|(part, _)| *part == Part::Rows) {
            // A row that was only seen again, or whose version ended, comes without its version.
            let (is_new, mut rows) = (matches!(change, Change::Insert(_)), change.rows().clone());
            let is_changed = matches!(change, Change::Update(rows) if rows.schema().contains(VERSION));
            for (column, (_, stamp)) in columns(self.1)
                .zip(self.1)
                .filter(|(_, (_, stamp))| is_new || (is_changed && *stamp == Stamp::Modified))
            {
                // Whole seconds fit the old service's `datetime`. No row is written in under a microsecond.
                let value = |row: usize| {
                    if *stamp == Stamp::Serial {
                        Value::Integer(now.timestamp_micros() + row as i64)
                    } else {
                        now.trunc_subsecs(0).naive_utc().into()
                    }
                };
                let mut builder = ColumnBuilder::new(column.ty, rows.height());
                (0..rows.height()).for_each(|row| _ = builder.push(value(row)));
                rows.with_column(builder.finish(&column.name))?;
            }
            *change = change.with_rows(rows);
        }
        Ok(merged)
    }
}
