//! Compares the prints of a file's rows with those that are stored.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::prints::{self, Prints, Unedited};
use crate::config::Context;
use crate::round::Round;
use crate::spill::{Parcel, PooledBytes, SpillPool, Wire, read_bytes, write_bytes};
use crate::store::Store;
use crate::store::records::{PrintRow, Record};
use crate::value::constant;
use crate::{Result, Type, Value};

/// How a file compares with the rows that one has given.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Edit {
    /// For each shard.
    pub unedited: Vec<Parcel<Unedited>>,
    /// How many rows that were given it lacks, and how many there were. They are only counted by their content.
    pub gone: usize,
    pub given: usize,
    /// The columns that some rows have gained since they were given.
    pub gained: BTreeSet<String>,
    /// The number after that of the last stored piece of prints.
    pub stored_pieces: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PrintsJob {
    /// The id of the file whose prints are stored.
    pub stored: String,
    /// The loads whose prints do not count.
    pub undone: Vec<i64>,
    pub new: Vec<Parcel<PooledBytes>>,
}

/// Compares files, each as a whole. There is no result for one with no stored prints.
#[derive(Serialize, Deserialize)]
pub(crate) struct ComparePrints {
    /// Whether rows are paired by their keys. If not, they are by their content.
    pub by_key: bool,
}

#[async_trait]
impl Round for ComparePrints {
    const NAME: &str = "compare edits";
    type Site = Store;
    type Input = Vec<PrintsJob>;
    type Output = Vec<Option<Edit>>;

    async fn task(self: Arc<Self>, context: &Context, store: &mut Store, jobs: Vec<PrintsJob>) -> Result<Self::Output> {
        let mut edits = Vec::new();
        for job in jobs {
            edits.push(self.compare(context, store, job).await?);
        }
        Ok(edits)
    }
}

impl ComparePrints {
    pub(super) async fn run(
        self,
        context: &Context,
        store: &mut Store,
        jobs: Vec<PrintsJob>,
    ) -> Result<Vec<Option<Edit>>> {
        context.run_over(self, store, jobs, |job| job.new.iter().map(|parcel| parcel.bytes).sum()).await
    }

    async fn compare(&self, context: &Context, store: &mut Store, job: PrintsJob) -> Result<Option<Edit>> {
        let source = constant("source", Type::Text, Value::Text(&job.stored), 1).into_frame();
        let mut rows = PrintRow::from_frame(&store.fetch(&PrintRow::table(), &source).await?)?;
        rows.sort_by_key(|row| row.piece);
        let Some(stored_pieces) = rows.last().map(|row| row.piece as usize + 1) else { return Ok(None) };
        let counts: Vec<_> = job.new.iter().map(|parcel| parcel.count).collect();
        let (new, pool, by_key) = (Parcel::open_all(job.new, &context.pool).await?, context.pool.clone(), self.by_key);
        let compare = move || {
            let standing = rows.into_iter().filter(|row| !job.undone.contains(&row.load_id));
            let old = standing.map(|row| Prints::decode(&row.prints)).collect::<Result<Vec<_>>>()?;
            let new = new.iter().map(|bytes| Prints::decode(&bytes.get(&pool)?)).collect::<Result<Vec<_>>>()?;
            let comparison = match by_key {
                true => prints::Comparison { unedited: prints::unedited_keys(&old, &new), ..Default::default() },
                false => prints::compare(&old, &new),
            };
            Ok((comparison, old.iter().map(Prints::height).sum()))
        };
        let (prints::Comparison { unedited, gone, gained }, given) = context.workers().run(compare).await?;
        let mut edit = Edit { unedited: Vec::new(), gone, given, gained, stored_pieces };
        let mut unedited = unedited.into_iter().map(Arc::new);
        for count in counts {
            edit.unedited.push(Parcel::new(unedited.by_ref().take(count).collect(), &context.pool).await?);
        }
        Ok(Some(edit))
    }
}

impl Wire for Unedited {
    fn size(&self) -> (usize, usize) {
        (self.len(), 16 * self.len())
    }

    fn write(self, out: &mut Vec<u8>, _: &SpillPool) -> Result<()> {
        let pairs: Vec<_> = self.iter().flat_map(|(line, seen)| [line.to_le_bytes(), seen.to_le_bytes()]).collect();
        write_bytes(pairs.as_flattened(), out);
        Ok(())
    }

    fn read(bytes: &mut &[u8], _: &Arc<SpillPool>) -> Result<Self> {
        let pairs = read_bytes(bytes)?.as_chunks().0.as_chunks().0.iter();
        Ok(Arc::new(pairs.map(|&[line, seen]| (u64::from_le_bytes(line), i64::from_le_bytes(seen))).collect()))
    }
}
