//! Batches in the pool. A column of cells can mix types, so on disk it is not Arrow.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use super::exchange::{read_json, write_json};
use super::{Reservation, SpillPool, Wire, damaged};
use crate::batch::Malformed;
use crate::value::Cells;
use crate::{Batch, Result, Value};

/// What a column costs in memory before its first row.
const COLUMN_OVERHEAD: usize = 128;

/// A batch that waits to be staged.
#[derive(Debug, Clone)]
pub(crate) enum PooledBatch {
    InMemory(Arc<Batch>, #[expect(dead_code, reason = "held for its drop")] Arc<Reservation>),
    /// The batch without its rows, how many there are, and where.
    OnDisk(Box<Batch>, usize, Range<u64>),
}

impl PooledBatch {
    pub(crate) fn new(mut batch: Batch, pool: &Arc<SpillPool>) -> Result<Self> {
        if let Some(reservation) = pool.reserve(batch.size() + COLUMN_OVERHEAD * batch.columns.len()) {
            batch.columns.iter_mut().for_each(Cells::shrink);
            return Ok(Self::InMemory(Arc::new(batch), reservation));
        }
        let mut bytes = Vec::with_capacity(batch.size() + batch.lines.len() + 16 * (batch.columns.len() + 2));
        let height = batch.height();
        drain(&mut batch, &mut bytes);
        Ok(Self::OnDisk(Box::new(batch), height, pool.write(&bytes)?))
    }

    pub(crate) fn get(&self, pool: &SpillPool) -> Result<Arc<Batch>> {
        match self {
            Self::InMemory(batch, _) => Ok(batch.clone()),
            Self::OnDisk(batch, _, span) => {
                refill(Batch::clone(batch), &mut &pool.read(span.clone())?[..]).map(Arc::new).ok_or_else(damaged)
            }
        }
    }

    /// The same, and lets go of it.
    pub(crate) fn take(self, pool: &SpillPool) -> Result<Arc<Batch>> {
        self.get(pool)
    }
}

impl Wire for PooledBatch {
    fn size(&self) -> (usize, usize) {
        match self {
            Self::InMemory(batch, _) => (batch.height(), batch.size()),
            Self::OnDisk(_, height, span) => (*height, (span.end - span.start) as usize),
        }
    }

    fn write(self, out: &mut Vec<u8>, pool: &SpillPool) -> Result<()> {
        let mut batch = Arc::unwrap_or_clone(self.take(pool)?);
        let Batch { lines, columns, malformed, .. } = &mut batch;
        let mut rows =
            Batch { lines: take(lines), columns: take(columns), malformed: take(malformed), ..Batch::default() };
        write_json(&batch, out)?;
        drain(&mut rows, out);
        Ok(())
    }

    fn read(bytes: &mut &[u8], pool: &Arc<SpillPool>) -> Result<Self> {
        Self::new(refill(read_json(bytes)?, bytes).ok_or_else(damaged)?, pool)
    }
}

/// Moves a batch's rows to the end of `out`.
fn drain(batch: &mut Batch, out: &mut Vec<u8>) {
    let line = |line: &u64| Value::Integer(*line as i64);
    take(&mut batch.lines).iter().map(line).collect::<Cells>().write(out);
    let malformed = take(&mut batch.malformed);
    let malformed =
        malformed.iter().flat_map(|row| [line(&row.line), Value::Text(&row.text), Value::Text(&row.reason)]);
    malformed.collect::<Cells>().write(out);
    batch.columns.drain(..).for_each(|column| column.write(out));
}

fn refill(mut batch: Batch, bytes: &mut &[u8]) -> Option<Batch> {
    let line = |value| if let Value::Integer(line) = value { Some(line as u64) } else { None };
    batch.lines = Cells::read(bytes)?.map(line).collect::<Option<_>>()?;
    let mut malformed = Cells::read(bytes)?;
    while let Some(first) = malformed.next() {
        let (text, reason) = (malformed.next()?.to_string(), malformed.next()?.to_string());
        batch.malformed.push(Malformed { line: line(first)?, text, reason });
    }
    batch.columns = batch.fields.iter().map(|_| Some(Cells::read(bytes)?.to_cells())).collect::<Option<_>>()?;
    Some(batch)
}
