//! Stages one shard of an extract.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::Lookups;
use super::prepare::{Prepared, Preparer};
use super::prints::Unedited;
use super::read::{ReadExtract, Shard};
use crate::config::{Context, Progress};
use crate::round::ShardWork;
use crate::spill::{Parcel, PooledFrame};
use crate::store::records::{Record, RejectRow};
use crate::store::schema::{Schema, StagedColumn};
use crate::{Batch, Cursor, DAY, Plan, Reject, Result};

const TEN_YEARS: i64 = 3653 * DAY;

/// What all the shards of a group are staged with. See [`Preparer`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Typing {
    pub schema: Arc<Schema>,
    pub cursor: Option<String>,
    pub mark: Option<Cursor>,
    pub identifying: Vec<String>,
    pub load_id: i64,
    /// Only a database has them, and it is never shared.
    #[serde(skip)]
    pub lookups: Arc<Lookups>,
    /// The key of one row in so many is sampled, if the rows will be shared out by key.
    pub sample_every: Option<usize>,
    /// The rows that have been staged, and all of them.
    pub progress: Mutex<(u64, u64)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TypingJob {
    pub read: Arc<ReadExtract>,
    pub plan: Arc<Plan>,
    pub shard: Shard,
    pub unedited: Parcel<Unedited>,
    /// How many batches and rows of the group come before it.
    pub first_batch: u32,
    pub first_row: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TypedShard {
    /// The columns of its batches, with the number of each batch at which they change.
    pub columns: Vec<(u32, Vec<StagedColumn>)>,
    pub reserved: BTreeSet<String>,
    pub rows: Parcel<PooledFrame>,
    pub sample: Vec<String>,
    pub rejects: Parcel<PooledFrame>,
    pub first_reject: Option<Reject>,
    pub rejected_keys: Parcel<PooledFrame>,
    pub has_keyless_reject: bool,
    pub filtered: u64,
    pub already_loaded: u64,
    pub notes: Vec<String>,
}

impl Typing {
    pub(super) fn preparer(&self, context: &Context) -> Preparer {
        Preparer {
            config: context.config.clone(),
            schema: self.schema.clone(),
            pool: context.pool.clone(),
            cursor: self.cursor.clone(),
            mark: self.mark,
            identifying: self.identifying.clone(),
            load_id: self.load_id,
            last_version: context.started.timestamp_micros() + TEN_YEARS,
            lookups: self.lookups.clone(),
        }
    }

    fn sample(&self, rows: &[PooledFrame], mut first_row: usize, context: &Context) -> Result<Vec<String>> {
        let (Some(every), mut sample) = (self.sample_every, Vec::new()) else { return Ok(Vec::new()) };
        for frame in rows {
            let picked: Vec<_> = (first_row.next_multiple_of(every) - first_row..frame.height).step_by(every).collect();
            if !picked.is_empty() {
                sample.extend(frame.keys_at(&picked, &context.pool)?.values_iter().map(String::from));
            }
            first_row += frame.height;
        }
        Ok(sample)
    }
}

#[async_trait]
impl ShardWork for Typing {
    const NAME: &str = "type";
    type Job = TypingJob;
    type Done = TypedShard;

    fn weight(job: &TypingJob) -> usize {
        job.shard.batches.bytes
    }

    async fn work(self: Arc<Self>, context: &Context, job: TypingJob) -> Result<TypedShard> {
        let TypingJob { read, plan, shard, unedited, first_batch, first_row } = job;
        let (pool, preparer, typing) = (&context.pool, self.preparer(context), self.clone());
        let unedited = unedited.open(pool).await?;
        let prepare = move |index: usize, batch: &Batch| {
            let unedited = unedited.get(index).map(Arc::as_ref).filter(|lines| !lines.is_empty());
            let prepared = preparer.prepare(batch, &plan, &read, first_batch + index as u32, unedited)?;
            let (done, total) = &mut *typing.progress.lock().unwrap_or_else(PoisonError::into_inner);
            *done += batch.height() as u64;
            (preparer.config.tuning.progress.0)(Progress::Staging { done: *done, total: *total });
            Ok(prepared)
        };
        let prepared: Vec<Prepared> = shard.map(context, prepare).await?;
        let (mut typed, mut rows, mut rejects, mut rejected_keys) = (TypedShard::default(), vec![], vec![], vec![]);
        for (number, batch) in (first_batch..).zip(prepared) {
            if typed.columns.last().is_none_or(|(_, columns)| *columns != batch.columns) {
                typed.columns.push((number, batch.columns));
            }
            typed.reserved.extend(batch.reserved);
            typed.has_keyless_reject |= batch.has_keyless_reject;
            typed.filtered += batch.filtered;
            typed.already_loaded += batch.already_loaded;
            typed.notes.extend(batch.note);
            rows.push(batch.rows);
            rejects.extend(batch.rejects);
            rejected_keys.extend(batch.rejected_keys);
        }
        if let Some(first) = rejects.first() {
            typed.first_reject = RejectRow::from_frame(&first.get(pool)?.head(Some(1)))?.first().map(Into::into);
        }
        typed.sample = self.sample(&rows, first_row, context)?;
        typed.rows = Parcel::new(rows, pool).await?;
        typed.rejects = Parcel::new(rejects, pool).await?;
        typed.rejected_keys = Parcel::new(rejected_keys, pool).await?;
        Ok(typed)
    }
}
