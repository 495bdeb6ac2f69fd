//! The rows that a table has now, however many there are.

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use polars::prelude::DataFrame;

use super::Pipeline;
use super::inspect::sorted;
use crate::journal::with_position;
use crate::merge::{distinct, without_keys};
use crate::names::{LOAD_ID, ROW_NO, VALID_TO, is_reserved};
use crate::partition::Partitioner;
use crate::spill::{Frames, PooledFrame, SpillPool};
use crate::store::schema::Schema;
use crate::store::{Store, key};
use crate::{Error, Result, frames};
use serde::de::DeserializeOwned;

/// The current rows of a table, without Landfall's own columns: in a history, the versions that have not ended.
#[derive(Debug, Clone)]
#[must_use]
pub struct Current {
    pipeline: Pipeline,
    /// The text of each part of each key, if only some are wanted.
    keys: Option<Vec<Vec<String>>>,
}

impl Pipeline {
    /// The rows that the table has now. Nothing is read until they are asked for.
    ///
    /// ```
    /// # use landfall_core::{MemorySink, MemorySource, Pipeline, chrono::Utc, polars::df};
    /// # futures::executor::block_on(async {
    /// # let files = MemorySource::files();
    /// # let prices = Pipeline::builder("prices").source(files.clone()).upsert(["sku"]).sink(MemorySink::new()).build()?;
    /// # files.put("march", Utc::now(), &df!("sku" => ["bolt"], "price" => [5])?)?;
    /// # let report = prices.run().await?;
    /// let bolt = prices.current().key(["bolt"]).frame().await?;
    /// assert_eq!(bolt["price"].i64()?.get(0), Some(5));
    /// # Ok::<(), landfall_core::Error>(()) }).unwrap();
    /// ```
    pub fn current(&self) -> Current {
        Current { pipeline: self.clone(), keys: None }
    }
}

impl Current {
    /// Only the rows of this key, given as the text of each part, and of any that were named before.
    pub fn key(mut self, parts: impl IntoIterator<Item = impl ToString>) -> Self {
        self.keys.get_or_insert_default().push(parts.into_iter().map(|part| part.to_string()).collect());
        self
    }

    /// The rows as one frame. They must fit in memory.
    pub async fn frame(self) -> Result<DataFrame> {
        let workers = self.pipeline.0.tuning.workers.clone();
        let pieces: Vec<_> = self.frames().try_collect().await?;
        workers.run(move || frames::stack(&pieces, &pieces.first().map(frames::layout).unwrap_or_default())).await
    }

    /// The rows as values of a type whose fields are named as the columns are. A table that is not made yet has none.
    ///
    /// A cell is converted to what its field asks for, where that loses nothing.
    pub async fn deserialize<T: DeserializeOwned + Send + 'static>(self) -> Result<Vec<T>> {
        let config = self.pipeline.0.clone();
        let (store, schema) = self.pipeline.open().await?;
        if !schema.exists {
            return Ok(Vec::new());
        }
        // With a stream's combinators here, the compiler cannot tell a caller that the future is `Send`.
        let (mut frames, mut all) = (self.read(store, schema).await?, Vec::new());
        while let Some(rows) = frames.try_next().await? {
            let key = config.shape.key.clone();
            all.extend(config.tuning.workers.run(move || super::deserialize::rows::<T>(&rows, &key)).await?);
        }
        Ok(all)
    }

    /// The rows as they were at one moment, a frame at a time and within the pipeline's memory budget.
    ///
    /// They are in order of key, or in `append` of arrival. There is a first frame even for no rows.
    pub fn frames(self) -> BoxStream<'static, Result<DataFrame>> {
        let read = async move {
            let (store, schema) = self.pipeline.open().await?;
            self.read(store, schema).await
        };
        stream::once(read).try_flatten().boxed()
    }

    async fn read(self, mut store: Store, schema: Arc<Schema>) -> Result<BoxStream<'static, Result<DataFrame>>> {
        let config = self.pipeline.0;
        if !schema.exists {
            return Err(Error::config(format!("pipeline {:?} has not made its table yet", config.name)));
        }
        let (pool, table) = (SpillPool::new(config.pool_bytes()), schema.table());
        let data = schema.data_names();
        let is_numbered = table.key == [LOAD_ID, ROW_NO];
        let order = if schema.shape.layout().is_keyed { schema.key_names() } else { table.key.clone() };
        let order: Vec<_> = order.into_iter().filter(|name| table.find(name).is_some()).collect();
        let columns: Vec<_> = data.iter().chain(order.iter().filter(|name| is_reserved(name))).cloned().collect();
        if let Some(keys) = self.keys {
            let rows = frames::stack([&by_key(&mut store, &schema, &keys).await?], &table.layout())?;
            return Ok(stream::iter([frames::select(&sorted(rows, &order)?, &data)]).boxed());
        }
        let layout = table.select(&columns)?.into_iter().map(|def| (def.name, def.ty.dtype())).collect();
        let rows = if schema.shape.layout().is_keyed {
            store.current_rows(&schema, &columns, &pool).await?
        } else {
            let pooled = |piece: DataFrame| {
                let pool = pool.clone();
                config
                    .tuning
                    .workers
                    .run(move || PooledFrame::new(if is_numbered { with_position(piece)? } else { piece }, &pool))
            };
            store.pieces(&table, &columns, None).await?.and_then(pooled).try_collect().await?
        };
        drop(store);

        let partitioner = Partitioner::of(&config, &pool, &schema);
        let rows = Frames { frames: rows, layout };
        let split = move || match is_numbered || schema.shape.layout().is_keyed {
            true => Ok(partitioner.split([rows])?.into_iter().flatten().collect::<Vec<_>>()),
            false if rows.frames.is_empty() => Ok(vec![rows]),
            false => Ok(partitioner.slice(rows)),
        };
        let ranges = config.tuning.workers.run(split).await?;
        let names = Arc::new((order, data));
        let unpack = move |range: Frames| {
            let (workers, pool, names) = (config.tuning.workers.clone(), pool.clone(), names.clone());
            async move { workers.run(move || frames::select(&sorted(range.stacked(&pool)?, &names.0)?, &names.1)).await }
        };
        Ok(stream::iter(ranges).map(unpack).buffered(2).boxed())
    }
}

async fn by_key(store: &mut Store, schema: &Arc<Schema>, keys: &[Vec<String>]) -> Result<DataFrame> {
    let keys = keys.iter().map(|parts| key::of_texts(parts, schema)).collect::<Result<Vec<_>>>()?;
    let keys = frames::stack(&keys, &keys.first().map(frames::layout).unwrap_or_default())?;
    let keys = distinct(&without_keys(&keys, &keys.clear())?)?;
    if !schema.shape.layout().is_keyed {
        return store.search(schema, &keys).await;
    }
    let rows = schema.unflagged(store.rows_of(schema, &schema.table().names(), &keys).await?)?;
    match rows.column(VALID_TO) {
        Ok(ends) if schema.shape.layout().keeps_history => {
            frames::filter(&rows, ends.is_null().iter().flatten().collect())
        }
        _ => Ok(rows),
    }
}
