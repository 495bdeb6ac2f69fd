//! Named JSON documents in the state part.

use futures::TryStreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::format::{self, FORMAT};
use super::records::{Record, StateRow};
use crate::{Change, ColumnBuilder, Error, Part, Result, Transaction, Type, Value};

impl StateRow {
    pub(super) fn encode(name: &str, value: &impl Serialize) -> Result<Self> {
        let value = serde_json::to_string(value)
            .map_err(|cause| Error::internal("cannot encode the state").caused_by(cause))?;
        Ok(Self { name: name.into(), format: FORMAT, value })
    }

    pub(super) fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        format::check_format(self.format)?;
        serde_json::from_str(&self.value)
            .map_err(|cause| Error::storage(format!("the stored state {:?} is damaged", self.name)).caused_by(cause))
    }
}

/// Keeps an adapter's own state in any sink, as named JSON documents in [`Part::State`].
///
/// The name `table`, and those that start with `pipeline:`, are the pipeline's.
pub struct Journal<'a>(pub &'a mut dyn Transaction);

impl Journal<'_> {
    async fn exists(&mut self) -> Result<bool> {
        Ok(self.0.describe(Part::State).await?.is_some())
    }

    /// The document with this name.
    pub async fn get<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        if !self.exists().await? {
            return Ok(None);
        }
        let (table, names) = (StateRow::table(), ColumnBuilder::collect("name", Type::Text, [Value::Text(name)]));
        let rows = self.0.fetch(&table, &table.names(), &names.into_frame()).await?;
        StateRow::from_frame(&rows)?.first().map(StateRow::decode).transpose()
    }

    /// The documents whose names start with `prefix`, in any order.
    pub async fn all<T: DeserializeOwned>(&mut self, prefix: &str) -> Result<Vec<T>> {
        let (table, mut found) = (StateRow::table(), Vec::new());
        if self.exists().await? {
            let mut pieces = self.0.scan(&table, &table.names(), None).await?;
            while let Some(piece) = pieces.try_next().await? {
                for row in StateRow::from_frame(&piece)?.iter().filter(|row| row.name.starts_with(prefix)) {
                    found.push(row.decode()?);
                }
            }
        }
        Ok(found)
    }

    /// Stores a document, in place of any with the same name.
    pub async fn put(&mut self, name: &str, value: &(impl Serialize + Sync)) -> Result<()> {
        let (table, row) = (StateRow::table(), StateRow::to_frame(&[StateRow::encode(name, value)?])?);
        if !self.exists().await? {
            self.0.create(&table).await?;
        }
        match self.0.apply(&table, &[Change::Delete(row.select(["name"])?), Change::Insert(row)]).await?.first() {
            Some(row) => Err(Error::storage(format!("the sink refused the state {name:?}: {}", row.reason))),
            None => Ok(()),
        }
    }
}
