//! Batches in the pool. A column of cells can mix types, so on disk it is not Arrow.

use std::ops::Range;
use std::sync::Arc;

use super::{Reservation, SpillPool, damaged};
use crate::batch::Malformed;
use crate::value::Cells;
use crate::{Batch, Result, Value};

/// What a column costs in memory before its first row.
const COLUMN_OVERHEAD: usize = 128;

/// A batch that waits to be staged.
#[derive(Debug)]
pub(crate) enum PooledBatch {
    InMemory(Arc<Batch>, #[expect(dead_code, reason = "held for its drop")] Reservation),
    /// The batch without its rows, and where they are.
    OnDisk(Box<Batch>, Range<u64>),
}

impl PooledBatch {
    pub(crate) fn new(mut batch: Batch, pool: &Arc<SpillPool>) -> Result<Self> {
        if let Some(reservation) = pool.reserve(batch.size() + COLUMN_OVERHEAD * batch.columns.len()) {
            batch.columns.iter_mut().for_each(Cells::shrink);
            return Ok(Self::InMemory(Arc::new(batch), reservation));
        }
        let mut bytes = Vec::with_capacity(batch.size() + batch.lines.len() + 16 * (batch.columns.len() + 2));
        let line = |line: &u64| Value::Integer(*line as i64);
        std::mem::take(&mut batch.lines).iter().map(line).collect::<Cells>().write(&mut bytes);
        let malformed = std::mem::take(&mut batch.malformed);
        let malformed =
            malformed.iter().flat_map(|row| [line(&row.line), Value::Text(&row.text), Value::Text(&row.reason)]);
        malformed.collect::<Cells>().write(&mut bytes);
        batch.columns.drain(..).for_each(|column| column.write(&mut bytes));
        Ok(Self::OnDisk(Box::new(batch), pool.write(&bytes)?))
    }

    pub(crate) fn get(&self, pool: &SpillPool) -> Result<Arc<Batch>> {
        match self {
            Self::InMemory(batch, _) => Ok(batch.clone()),
            Self::OnDisk(batch, span) => {
                refill(Batch::clone(batch), &pool.read(span.clone())?).map(Arc::new).ok_or_else(damaged)
            }
        }
    }
}

fn refill(mut batch: Batch, mut bytes: &[u8]) -> Option<Batch> {
    let line = |value| if let Value::Integer(line) = value { Some(line as u64) } else { None };
    batch.lines = Cells::read(&mut bytes)?.map(line).collect::<Option<_>>()?;
    let mut malformed = Cells::read(&mut bytes)?;
    while let Some(first) = malformed.next() {
        let (text, reason) = (malformed.next()?.to_string(), malformed.next()?.to_string());
        batch.malformed.push(Malformed { line: line(first)?, text, reason });
    }
    batch.columns = batch.fields.iter().map(|_| Some(Cells::read(&mut bytes)?.to_cells())).collect::<Option<_>>()?;
    Some(batch)
}
