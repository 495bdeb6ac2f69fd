//! The table's columns, and how the pipeline's files spell them.

use serde::Serialize;

use super::Pipeline;
use crate::names::fold;
use crate::store::format::{Checkpoint, checkpoint_name};
use crate::store::schema::Schema;
use crate::{DateOrder, DecimalMark, Result, Type};

/// A column of the table, other than Landfall's own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ColumnSummary {
    /// Its name.
    pub name: String,
    /// Its type.
    #[serde(rename = "type")]
    pub ty: Type,
    /// Whether it is part of the key.
    pub is_key: bool,
    /// The decimal mark that the files have shown, if they agree.
    pub decimal_mark: Option<DecimalMark>,
    /// The order of day and month that they have shown, if they agree.
    pub date_order: Option<DateOrder>,
    /// The currency or percent sign of its numbers.
    pub unit: Option<String>,
}

impl ColumnSummary {
    pub(super) fn all(schema: &Schema, checkpoint: &Checkpoint) -> Vec<Self> {
        let summary = |def: &crate::ColumnDef| {
            let (folded, ty) = (fold(&def.name), def.ty);
            let conventions = checkpoint.conventions.get(&folded).cloned().unwrap_or_default();
            Self {
                name: def.name.clone(),
                ty,
                is_key: schema.folded_key().contains(&folded),
                decimal_mark: conventions.mark().filter(|_| ty.is_number()),
                date_order: conventions.order().filter(|_| ty.has_date()),
                unit: conventions.unit.filter(|_| ty.is_number()),
            }
        };
        schema.columns.iter().map(|column| &column.def).filter(|def| def.unsupported.is_none()).map(summary).collect()
    }

    /// Its type and spelling in words, such as `date, day first`.
    pub fn describe(&self) -> String {
        let details = [
            self.is_key.then_some("key"),
            (self.decimal_mark == Some(DecimalMark::Comma)).then_some("decimal comma"),
            self.date_order.map(|order| if order == DateOrder::DayFirst { "day first" } else { "month first" }),
            self.unit.as_deref(),
        ];
        details.into_iter().flatten().fold(self.ty.to_string(), |words, detail| format!("{words}, {detail}"))
    }
}

impl Pipeline {
    /// The table's columns. There are none until it exists.
    pub async fn columns(&self) -> Result<Vec<ColumnSummary>> {
        let (store, schema) = self.open().await?;
        Ok(ColumnSummary::all(&schema, &store.state(&checkpoint_name(self.name()))?))
    }
}
