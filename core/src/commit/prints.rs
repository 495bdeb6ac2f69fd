//! Stores the prints of files whose rows are in the table.

use std::sync::Arc;

use async_trait::async_trait;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::OpenTable;
use crate::config::Context;
use crate::ingest::ReadExtract;
use crate::ingest::prints::{Prints, Unedited};
use crate::round::Round;
use crate::spill::{Parcel, PooledBytes};
use crate::store::Store;
use crate::store::records::{PrintRow, Record};
use crate::store::rejects::Places;
use crate::{Change, Result};

#[derive(Serialize, Deserialize)]
pub(crate) struct SavePrints {
    load_id: i64,
    /// The places of the rows that were not appended, by the ids of their files.
    rejected: HashMap<String, Places>,
}

/// The prints of one shard.
#[derive(Serialize, Deserialize)]
pub(crate) struct ShardPrints {
    source: String,
    /// The file's time, in microseconds.
    as_of: i64,
    first_piece: u64,
    prints: Parcel<PooledBytes>,
    unedited: Parcel<Unedited>,
}

impl OpenTable {
    /// `loaded_in` is this load, if it has merged the files.
    pub(crate) async fn save_prints(&mut self, files: &[&ReadExtract], loaded_in: Option<i64>) -> Result<()> {
        let appends = !self.context.config.shape.layout().is_keyed;
        let has_rejects =
            |source: &&str| appends && self.recorded.ledger.get(source).is_some_and(|file| file.rejected > 0);
        let sources = files.iter().map(|read| &*read.source).filter(has_rejects).collect();
        let rejected = self.store.open_places(sources, loaded_in).await?;
        let (mut shards, mut outdated) = (Vec::new(), Vec::new());
        for read in files.iter().filter(|read| !read.has_stored_prints) {
            // An appended row stays in the table, so its print stays too.
            let mut first_piece = if appends && read.comparison.is_some() { read.stored_pieces as u64 } else { 0 };
            let row = |piece| PrintRow { source: read.source.clone(), piece, ..PrintRow::default() };
            outdated.extend((first_piece..read.stored_pieces as u64).map(row));
            let prints = read.contents.iter().flat_map(|contents| &contents.prints);
            for (index, prints) in prints.enumerate().filter(|(_, prints)| prints.count > 0) {
                shards.push(ShardPrints {
                    source: read.source.clone(),
                    as_of: read.origin.as_of.timestamp_micros(),
                    first_piece,
                    prints: prints.clone(),
                    unedited: read.unedited(index),
                });
                first_piece += prints.count as u64;
            }
        }
        self.store.write(&PrintRow::table(), &[Change::Delete(PrintRow::to_frame(&outdated)?)]).await?;
        let shards = self.context.deal(shards, |shard| shard.prints.bytes).await?;
        self.context
            .run(SavePrints { load_id: self.recorded.load_id(), rejected }, &mut self.store, shards)
            .await
            .map(drop)
    }
}

#[async_trait]
impl Round for SavePrints {
    const NAME: &str = "save prints";
    type Site = Store;
    type Input = Vec<ShardPrints>;
    type Output = ();

    async fn task(self: Arc<Self>, context: &Context, store: &mut Store, shards: Vec<ShardPrints>) -> Result<()> {
        let (config, pool) = (&context.config, &context.pool);
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for ShardPrints { source, as_of, first_piece, prints, unedited } in shards {
            let mut unedited = unedited.open(pool).await?.into_iter();
            for (piece, pooled) in (first_piece..).zip(prints.open(pool).await?) {
                let (mut prints, unedited) = (Prints::decode(&pooled.get(pool)?)?, unedited.next().unwrap_or_default());
                match config.shape.layout().is_keyed {
                    true => date(&mut prints, &unedited, as_of),
                    false => keep_new(&mut prints, &unedited, self.rejected.get(&source)),
                }
                if piece == 0 || !prints.lines.is_empty() {
                    prints.lines.clear();
                    let prints = prints.encode();
                    bytes += prints.len();
                    rows.push(PrintRow { source: source.clone(), piece, load_id: self.load_id, prints });
                }
                if bytes > config.partition_bytes() {
                    store.put(&std::mem::take(&mut rows)).await?;
                    bytes = 0;
                }
            }
        }
        store.put(&rows).await
    }
}

/// Leaves the prints of the rows that this load has appended.
fn keep_new(prints: &mut Prints, unedited: &HashMap<u64, i64>, rejected: Option<&Places>) {
    if !unedited.is_empty() || rejected.is_some() {
        let sheet = prints.sheet.clone();
        let is_rejected = |line| rejected.is_some_and(|places| places.has_line(Some(&sheet), line));
        prints.retain(|line| !unedited.contains_key(&line) && !is_rejected(line));
    }
}

/// Gives each print the time at which its row was first seen as it is.
fn date(prints: &mut Prints, unedited: &HashMap<u64, i64>, now: i64) {
    prints.seen = prints.lines.iter().map(|line| unedited.get(line).map_or(now, |seen| *seen)).collect();
}
