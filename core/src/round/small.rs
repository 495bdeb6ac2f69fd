//! Frames of a few rows, which go in a task itself.

use polars::prelude::DataFrame;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::{Batch, ColumnBuilder, frames};

#[derive(Debug, Clone)]
pub(crate) struct SmallFrame(pub DataFrame);

impl Serialize for SmallFrame {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Batch::from_frame(&self.0, 0).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SmallFrame {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let batch = Batch::deserialize(deserializer)?;
        let fields = batch.fields.iter().enumerate();
        let columns = fields
            .map(|(at, field)| ColumnBuilder::collect(&field.name, field.ty.unwrap_or_default(), batch.values(at)));
        frames::of_columns(columns.collect()).map(Self).map_err(de::Error::custom)
    }
}
