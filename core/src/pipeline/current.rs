//! The rows that a table has now, however many there are.

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use polars::prelude::DataFrame;

use super::Pipeline;
use super::inspect::sorted;
use crate::names::{KEY, LOAD_ID, ROW_NO, is_reserved};
use crate::partition::Partitioner;
use crate::spill::{Frames, PooledFrame, SpillPool};
use crate::{Error, Result, frames};

/// The current rows of a table, without Landfall's own columns: in a history, the versions that have not ended.
#[derive(Debug, Clone)]
#[must_use]
pub struct Current(Pipeline);

impl Pipeline {
    /// The rows that the table has now. Nothing is read until they are asked for.
    pub fn current(&self) -> Current {
        Current(self.clone())
    }
}

impl Current {
    /// The rows as they were at one moment, a frame at a time and within the pipeline's memory budget.
    ///
    /// They are in order of key, or in `append` of arrival. There is a first frame even for no rows.
    pub fn frames(self) -> BoxStream<'static, Result<DataFrame>> {
        stream::once(self.read()).try_flatten().boxed()
    }

    async fn read(self) -> Result<BoxStream<'static, Result<DataFrame>>> {
        let (config, (mut store, schema)) = (self.0.0.clone(), self.0.open().await?);
        if !schema.exists {
            return Err(Error::config(format!("pipeline {:?} has not made its table yet", config.name)));
        }
        let (pool, table) = (SpillPool::new(config.pool_bytes()), schema.table());
        let data: Vec<_> = table.names().into_iter().filter(|name| !is_reserved(name)).collect();
        let is_numbered = table.key == [LOAD_ID, ROW_NO];
        let order = if schema.shape.layout().is_keyed { schema.key_names() } else { table.key.clone() };
        let order: Vec<_> = order.into_iter().filter(|name| table.find(name).is_some()).collect();
        let columns: Vec<_> = data.iter().chain(order.iter().filter(|name| is_reserved(name))).cloned().collect();
        let layout = table.select(&columns)?.into_iter().map(|def| (def.name, def.ty.dtype())).collect();
        let rows = if schema.shape.layout().is_keyed {
            store.live_rows(&schema, &columns, None, &pool).await?
        } else {
            let pooled = |piece: DataFrame| {
                let pool = pool.clone();
                config.tuning.workers.run(move || PooledFrame::new(with_position(piece, is_numbered)?, &pool))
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

/// Gives appended rows a key that sorts as they arrived.
fn with_position(rows: DataFrame, is_numbered: bool) -> Result<DataFrame> {
    if !is_numbered {
        return Ok(rows);
    }
    let position =
        |(load, row): (Option<i64>, Option<i64>)| format!("{:08x}{:010x}", load.unwrap_or(0), row.unwrap_or(0));
    let positions: Vec<_> = rows[LOAD_ID].i64()?.iter().zip(rows[ROW_NO].i64()?.iter()).map(position).collect();
    frames::with(rows, [polars::prelude::Column::new(KEY.into(), positions)])
}
