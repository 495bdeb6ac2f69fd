//! What the values of an extract show about its columns.

use serde::{Deserialize, Serialize};

use super::Staging;
use super::headers::Header;
use super::profile::{CellReader, ColumnProfile};
use crate::batch::Line;
use crate::value::temporal;
use crate::{Batch, Field, frames};

/// What a [`Stager`](super::Stager) has learnt of one extract's columns.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Survey {
    pub(crate) fields: Vec<Field>,
    pub(crate) sheet: Option<String>,
    pub(super) has_decimal_points: bool,
    pub(super) columns: Vec<ColumnProfile>,
    /// What a stager of one's own has noted so far. [`Plan::custom`](super::Plan::custom) passes it on.
    pub state: serde_json::Value,
}

impl Survey {
    /// The survey of the batches that are like this one, before any has been added.
    pub(crate) fn of(batch: &Batch) -> Self {
        let (fields, sheet) = (batch.fields.clone(), batch.sheet.clone());
        Self { fields, sheet, has_decimal_points: batch.has_decimal_points, ..Self::default() }
    }

    /// The columns of its batches.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    pub(super) fn add(&mut self, batch: &Batch, staging: &Staging) {
        if self.columns.is_empty() {
            let columns = vec![ColumnProfile::default(); batch.fields.len()];
            *self = Self { columns, state: self.state.take(), ..Self::of(batch) };
        }
        let lines: Vec<_> = batch.lines.iter().map(|line| Line(*line).shown()).collect();
        let columns = self.columns.iter_mut().zip(staging.headers(&batch.fields)).enumerate();
        let add_column = |(at, (profile, header)): (usize, (&mut ColumnProfile, Header))| {
            let rule = staging.rule_for(&header.name);
            let reader = CellReader {
                given: batch.fields[at].ty,
                null_values: &staging.null_values,
                patterns: rule.input_patterns().unwrap_or_default(),
                years_from: staging.years_from_for(&rule).unwrap_or(temporal::YEARS_FROM),
            };
            reader.add_all(profile, &batch.columns[at], &lines);
            Ok(())
        };
        _ = frames::each(columns, batch.lines.len(), add_column);
    }
}
