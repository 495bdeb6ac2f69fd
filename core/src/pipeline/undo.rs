//! Taking a load back, and erasing a key.

use super::deliver::Proposed;
use super::{Pipeline, Proposal};
use crate::config::{Losses, Purpose};
use crate::{Access, Report, Result, Vacuumed};

impl Pipeline {
    /// Takes back any one load that the journal has. It needs no source.
    ///
    /// The table and its bookkeeping are then what the other loads would have given: rows that lost to it come back,
    /// and rows that a later load also gave stay. Its files are not loaded again until they change. An undo is itself
    /// a load, and can be undone.
    ///
    /// ```
    /// # use landfall_core::{Losses, MemorySink, MemorySource, Pipeline, chrono::Utc, polars::df};
    /// # futures::executor::block_on(async {
    /// # let files = MemorySource::files();
    /// # let prices = Pipeline::builder("prices").source(files.clone()).upsert(["sku"]).sink(MemorySink::new()).build()?;
    /// files.put("good", Utc::now(), &df!("sku" => ["a"], "price" => [5])?)?;
    /// prices.run().await?;
    /// files.put("typo", Utc::now(), &df!("sku" => ["a"], "price" => [500])?)?;
    /// let typo = prices.run().await?;
    ///
    /// prices.undo(typo.load_id, Losses::Refuse).await?;
    /// assert_eq!(prices.current().frame().await?, df!("sku" => ["a"], "price" => [5_i64])?);
    /// # Ok::<(), landfall_core::Error>(()) }).unwrap();
    /// ```
    pub async fn undo(&self, load_id: i64, losses: Losses) -> Result<Report> {
        Ok(self.execute(Purpose::Undo(load_id, losses), Access::Write).await?.report)
    }

    /// Works out what [`Pipeline::undo`] would do. The report's notes list what would be lost, which a
    /// [commit](Pipeline::commit) of it accepts.
    pub async fn preview_undo(&self, load_id: i64) -> Result<Proposal> {
        Proposed { pipeline: self.clone(), purpose: Purpose::Undo(load_id, Losses::Accept) }.try_out().await
    }

    /// Removes a key for good: its rows, versions, delete markers and rejects, and all that the journal has of it.
    ///
    /// `key` has the text of each part. No undo brings it back, but an extract that has it does.
    pub async fn erase(&self, key: &[&str]) -> Result<Report> {
        let key = key.iter().map(|part| part.to_string()).collect();
        Ok(self.execute(Purpose::Erase(key), Access::Write).await?.report)
    }

    /// Deletes the files of a Delta table that no version within its retention has. Other sinks keep no such files.
    ///
    /// The retention is the table's `delta.deletedFileRetentionDuration`, by default 7 days.
    pub async fn vacuum(&self) -> Result<Vacuumed> {
        self.0.sink.vacuum().await
    }
}
