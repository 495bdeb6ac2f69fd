//! Removes all that is stored of one key.

use polars::prelude::DataFrame;
use xxhash_rust::xxh3::xxh3_64;

use super::OpenTable;
use crate::ingest::prints::Prints;
use crate::journal::KEPT_BY_KEY;
use crate::merge::without_keys;
use crate::names::KEY;
use crate::store::key;
use crate::store::records::{PrintRow, Record, RejectRow};
use crate::store::rows::having_keys;
use crate::{Change, Error, Merged, Part, Report, Result, frames};

impl OpenTable {
    pub(crate) async fn erase(&mut self, key: &[String]) -> Result<Report> {
        let schema = self.recorded.schema.clone();
        let (keys, mut report) = (key::of_texts(key, &schema)?, Report::default());
        let Some(encoded) = keys[KEY].str()?.get(0).map(String::from) else { return Ok(report) };
        self.erase_rejects(encoded.clone()).await?;
        if self.recorded.state.layout.is_none() && !schema.exists {
            return Ok(report);
        }
        let is_keyed = schema.shape.layout().is_keyed;
        let mut changes = Vec::new();
        if is_keyed {
            let stored = self.store.state_of(&schema, &frames::select(&keys, [KEY])?).await?;
            changes.extend(KEPT_BY_KEY.map(|part| (part, Change::Delete(stored.part(part).clone()))));
            self.erase_prints(xxh3_64(encoded.as_bytes())).await?;
        } else if schema.own {
            changes.push((Part::Rows, Change::Delete(self.store.search(&schema, &keys).await?)));
        } else {
            return Err(Error::config("rows appended to a table that Landfall did not create cannot be found again"));
        }
        report.outcomes.removed = changes[0].1.rows().height() as u64;
        let merged = Merged { changes, ..Merged::default() };
        if let Some(refused) = self.write_merged(&schema, &merged, async { Ok(Vec::new()) }).await?.first() {
            return Err(Error::storage(format!("the sink would not delete the row: {}", refused.reason)));
        }

        let from = self.recorded.state.journal.map_or(i64::MAX, |journal| journal.from);
        let entries = self.store.entries(from, self.recorded.load_id()).await?;
        let (for_worker, of_key) = (schema.clone(), having_keys(&schema, &keys)?);
        let others = move |rows: DataFrame| match is_keyed {
            true => without_keys(&rows, &keys),
            // Only the appended rows that an undo has taken out are whole.
            false if for_worker.key_names().iter().all(|name| rows.schema().contains(name)) => {
                let erased = crate::journal::with_position(of_key(rows.clone())?)?;
                Ok(without_keys(&crate::journal::with_position(rows)?, &erased)?.drop(KEY)?)
            }
            false => Ok(rows),
        };
        self.store.filter_journal(&schema, &entries, others).await?;
        if let Some(displaced) = self.store.displaced().await? {
            self.store.remove(displaced.part).await?;
        }
        Ok(report)
    }

    async fn erase_rejects(&mut self, encoded: String) -> Result<()> {
        let table = RejectRow::table();
        let of_key = move |rejects: DataFrame| {
            let keys = frames::column(&rejects, "key")?.str()?.clone();
            frames::filter_by(&rejects, |row| keys.get(row) == Some(&encoded))
        };
        let rejects = self.store.scan_where(&table, &["source", "place", "key"].map(String::from), of_key).await?;
        self.rejects.has_changed |= rejects.height() > 0;
        self.store.write(&table, &[Change::Delete(rejects)]).await
    }

    async fn erase_prints(&mut self, hash: u64) -> Result<()> {
        let table = PrintRow::table();
        let changed = move |piece: DataFrame| {
            let mut changed = Vec::new();
            for row in PrintRow::from_frame(&piece)? {
                let mut prints = Prints::decode(&row.prints)?;
                if prints.forget(hash) {
                    changed.push(PrintRow { prints: prints.encode(), ..row });
                }
            }
            PrintRow::to_frame(&changed)
        };
        let changed = self.store.scan_where(&table, &table.names(), changed).await?;
        self.store.put(&PrintRow::from_frame(&changed)?).await
    }
}
