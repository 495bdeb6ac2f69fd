//! Shares a group's rows out among tasks, each of which takes a range of keys, beside the stored rows in that range.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::commit::OpenTable;
use crate::config::Context;
use crate::ingest::StagedGroup;
use crate::partition::Partitioner;
use crate::round::{Round, deal};
use crate::spill::{FrameParcels, Frames, Layout, Parcel, PooledFrame, layout};
use crate::store::schema::Schema;
use crate::store::{Among, Store};

/// The rows of one task.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct KeyRange {
    pub rows: FrameParcels,
    pub rejected_keys: FrameParcels,
    /// The stored rows, if they were scanned.
    pub live: FrameParcels,
}

/// Which stored rows go with the staged ones. See [`Store::live_rows`].
#[derive(Serialize, Deserialize)]
pub(super) struct Scan {
    pub schema: Arc<Schema>,
    pub columns: Vec<String>,
    pub time: Option<DateTime<Utc>>,
    pub among: Option<Among>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Shuffle {
    schema: Arc<Schema>,
    /// The first key of each range but the first.
    bounds: Vec<String>,
    scan: Option<Scan>,
    #[serde(with = "layout")]
    live_layout: Layout,
}

/// Rows in order, for so many tasks or fewer.
pub(super) fn dealt(rows: FrameParcels, tasks: usize) -> Vec<FrameParcels> {
    let shares = deal(rows.parcels, tasks, |parcel| parcel.bytes).into_iter();
    shares.map(|parcels| FrameParcels { parcels, layout: rows.layout.clone() }).collect()
}

/// Takes the rows out of a group. The scanned rows get `live_layout`.
pub(super) async fn by_key(
    table: &mut OpenTable,
    staged: &mut StagedGroup,
    scan: Option<Scan>,
    live_layout: Layout,
) -> Result<Vec<KeyRange>> {
    let (context, rows, rejected_keys) = (&table.context, staged.take_rows(), staged.take_rejected_keys());
    let tasks = context.tasks_for_bytes(rows.bytes()).await?;
    let sample = staged.extracts.iter_mut().flat_map(|extract| std::mem::take(&mut extract.sample)).collect();
    let bounds = Partitioner::new(context, &staged.schema).bounds(sample, tasks);
    let none_of = |layout: &Layout| FrameParcels { parcels: Vec::new(), layout: layout.clone() };
    let layouts = [rows.layout.clone(), rejected_keys.layout.clone(), live_layout.clone()];
    let empty = || {
        let [rows, rejected_keys, live] = layouts.each_ref().map(none_of);
        KeyRange { rows, rejected_keys, live }
    };
    let mut ranges: Vec<_> = (0..=bounds.len()).map(|_| empty()).collect();
    let mut inputs: Vec<_> = (0..tasks).map(|_| empty()).collect();
    if bounds.is_empty() {
        (ranges[0].rows, ranges[0].rejected_keys) = (rows, rejected_keys);
        inputs.retain(|_| scan.is_some());
    } else {
        inputs.iter_mut().zip(dealt(rows, tasks)).for_each(|(input, rows)| input.rows = rows);
        inputs.iter_mut().zip(dealt(rejected_keys, tasks)).for_each(|(input, keys)| input.rejected_keys = keys);
    }
    let shuffle = Shuffle { schema: staged.schema.clone(), bounds, scan, live_layout };
    for output in context.run(shuffle, &mut table.store, inputs).await? {
        for (range, [rows, rejected_keys, live]) in ranges.iter_mut().zip(output) {
            range.rows.parcels.extend(rows);
            range.rejected_keys.parcels.extend(rejected_keys);
            range.live.parcels.extend(live);
        }
    }
    Ok(ranges)
}

#[async_trait]
impl Round for Shuffle {
    const NAME: &str = "shuffle";
    type Site = Store;
    type Input = KeyRange;
    /// For each range, what it has of each of the three tables.
    type Output = Vec<[Option<Parcel<PooledFrame>>; 3]>;

    async fn task(self: Arc<Self>, context: &Context, store: &mut Store, input: KeyRange) -> Result<Self::Output> {
        let pool = &context.pool;
        let mut live = Frames { frames: Vec::new(), layout: self.live_layout.clone() };
        if let Some(Scan { schema, columns, time, among }) = &self.scan {
            store.keep_share();
            live.frames = store.live_rows(schema, columns, time.map(Into::into), among.as_ref(), pool).await?;
        }
        let tables = [input.rows.open(pool).await?, input.rejected_keys.open(pool).await?, live];
        let partitioner = Partitioner::new(context, &self.schema);
        let distribute = move || match self.bounds.is_empty() {
            true => Ok(vec![tables]),
            false => partitioner.distribute(tables, &self.bounds),
        };
        let mut output = Vec::new();
        for tables in context.workers().run(distribute).await? {
            let mut parcels = [None, None, None];
            for (parcel, table) in parcels.iter_mut().zip(tables).filter(|(_, table)| !table.frames.is_empty()) {
                *parcel = Some(Parcel::new(table.frames, pool).await?);
            }
            output.push(parcels);
        }
        Ok(output)
    }
}
