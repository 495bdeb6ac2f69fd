//! Chooses the stored rejects that a run tries again.
//!
//! A row that the sink refused is kept as it was staged, and is tried on a schedule. A row that staging rejected would
//! only be rejected again, so it waits for other settings, or until the user asks. One that a lookup did not find
//! is staged again on the schedule.

use super::Recorded;
use crate::config::{Context, Purpose};
use crate::spill::PooledFrame;
use crate::store::Store;
use crate::store::records::{Record, RejectRow};
use crate::{Code, Result, Snapshot};

/// The name in `accept` that ends the retries of the rows that the sink has refused.
pub(crate) const REFUSED_ROWS: &str = "(refused rows)";

#[derive(Debug, Default)]
pub(crate) struct Retries {
    /// The first load whose refused rows are due, if any are.
    pub due_from: Option<i64>,
    /// Rejects of queries, whose kept cells are staged again.
    pub replayed: Vec<PooledFrame>,
}

impl Retries {
    /// Also marks the files in the ledger that have to be read again for their rejects.
    pub(crate) async fn choose(context: &Context, store: &mut Store, recorded: &mut Recorded) -> Result<Self> {
        let config = &context.config;
        let is_asked = context.purpose == Purpose::RetryRejects;
        let summary = recorded.checkpoint.rejects.unwrap_or_default();
        let scheduled = summary.due_from(recorded.load_id(), context.started);
        let due_from =
            if is_asked { Some(0) } else { scheduled.map(|from| from.max(recorded.checkpoint.retries_from)) };
        let has_new_settings = recorded.has_new_query_settings();
        // A query that is a snapshot gives its rejected rows again by itself.
        let looks_up = due_from.is_some() && !config.stager.lookups().is_empty();
        let replays = (is_asked || has_new_settings || looks_up)
            && !config.source.reads_files()
            && config.shape.snapshot.is_none();
        // An appended file must be read to note which of its rows the table has.
        let is_mirror = config.shape.snapshot == Some(Snapshot::Folder);
        let rereads = config.source.reads_files() && (!config.shape.layout().is_keyed || is_mirror);
        let mut retries = Self { due_from, replayed: Vec::new() };
        if context.is_rebuild()
            || !recorded.has_open_rejects()
            || !(is_asked || replays || looks_up || (rereads && due_from.is_some()))
        {
            return Ok(retries);
        }
        let take = |piece| {
            let mut rejects = RejectRow::from_frame(&piece)?;
            rejects.retain(|reject| reject.pipeline == config.name);
            let is_reread = |reject: &&RejectRow| match reject.is_sink_refused() {
                true => rereads && due_from.is_some_and(|from| reject.load_id >= from),
                false => is_asked || (looks_up && Code::named(reject.code.as_deref()) == Code::NotFound),
            };
            recorded.ledger.retried.extend(rejects.iter().filter(is_reread).map(|reject| reject.source.clone()));
            rejects.retain(|reject| replays && !reject.is_sink_refused() && reject.cells.is_some());
            if !rejects.is_empty() {
                retries.replayed.push(PooledFrame::new(RejectRow::to_frame(&rejects)?, &context.pool)?);
            }
            Ok(())
        };
        store.scan_open_rejects(&RejectRow::table().names(), take).await?;
        if !recorded.ledger.retried.is_empty() {
            recorded.checkpoint.listing = None;
            recorded.checkpoint.revision = None;
        }
        Ok(retries)
    }
}
