//! Finds the keys that a snapshot lacks, a range of keys at a time.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;

use async_trait::async_trait;
use polars::prelude::DataFrame;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::shuffle::KeyRange;
use super::write::{Partition, READ_AHEAD, Work};
use crate::Result;
use crate::config::Context;
use crate::merge::Scoping;
use crate::merge::task::Unseen;
use crate::names::KEY;
use crate::partition::Partitioner;
use crate::round::Round;
use crate::spill::{Frames, Parcel, PooledFrame, SpillPool};
use crate::store::schema::Schema;

/// The rows of a snapshot, the keys that were live at its time, and those of them that it lacks.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    pub staged: usize,
    pub live: usize,
    pub absent: usize,
}

/// By the texts of their scopes. A table with no scope has one with no text.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Tallies(pub BTreeMap<String, Tally>);

impl AddAssign for Tallies {
    fn add_assign(&mut self, other: Self) {
        for (scope, Tally { staged, live, absent }) in other.0 {
            let tally = self.0.entry(scope).or_default();
            tally.staged += staged;
            tally.live += live;
            tally.absent += absent;
        }
    }
}

impl Tallies {
    /// Counts rows in a field of their scopes' tallies.
    pub(super) fn count(
        &mut self,
        scoping: Option<&Scoping>,
        rows: &DataFrame,
        field: fn(&mut Tally) -> &mut usize,
    ) -> Result<()> {
        let Some(scoping) = scoping else {
            *field(self.0.entry(String::new()).or_default()) += rows.height();
            return Ok(());
        };
        for scope in scoping.of(rows)?.str()?.iter().flatten() {
            match self.0.get_mut(scope) {
                Some(tally) => *field(tally) += 1,
                None => *field(self.0.entry(scope.into()).or_default()) += 1,
            }
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Compare {
    pub schema: Arc<Schema>,
    /// The columns that an absent key needs beside [`KEY`].
    pub address: Vec<String>,
    pub scoping: Option<Scoping>,
    /// Whether the keys that it lacks are deleted.
    pub is_trusted: bool,
    /// Whether it has rows to merge, and not only keys.
    pub has_rows: bool,
    /// Whether the scan has all that the merge needs of the stored rows.
    pub keeps_scan: bool,
}

impl Compare {
    pub(super) async fn run(self, context: &Context, ranges: Vec<KeyRange>) -> Result<(Vec<Work>, Tallies)> {
        let (mut work, mut all) = (Vec::new(), Tallies::default());
        for (compared, tallies) in context.run(self, &mut (), ranges).await? {
            work.push(compared);
            all += tallies;
        }
        Ok((work, all))
    }

    /// Also gives the keys that the snapshot has only rejected.
    fn compare(
        &self,
        [rows, rejected, live]: [Frames; 3],
        pool: &Arc<SpillPool>,
    ) -> Result<(Partition, Option<PooledFrame>, Tallies)> {
        let pooled = |keys: DataFrame| (keys.height() > 0).then(|| PooledFrame::new(keys, pool)).transpose();
        let is_key = |name: &str| name == KEY;
        let addresses = live.only(|name| is_key(name) || self.address.iter().any(|part| part == name), pool)?;
        let Unseen { absent, unobserved } =
            Unseen::of(&rows.only(is_key, pool)?, &rejected.stacked(pool)?, &addresses)?;
        let mut tallies = Tallies::default();
        tallies.count(self.scoping.as_ref(), &addresses, |tally| &mut tally.live)?;
        tallies.count(self.scoping.as_ref(), &absent, |tally| &mut tally.absent)?;
        let partition = Partition {
            rows: if self.has_rows { rows } else { Frames::default() },
            scanned: self.keeps_scan.then_some(live),
            absent: if self.is_trusted { pooled(absent)? } else { None },
        };
        Ok((partition, pooled(unobserved)?, tallies))
    }
}

#[async_trait]
impl Round for Compare {
    const NAME: &str = "compare";
    type Site = ();
    type Input = KeyRange;
    type Output = (Work, Tallies);

    async fn task(self: Arc<Self>, context: &Context, (): &mut (), range: KeyRange) -> Result<Self::Output> {
        let (pool, partitioner) = (&context.pool, Partitioner::new(context, &self.schema));
        let tables =
            [range.rows.open(pool).await?, range.rejected_keys.open(pool).await?, range.live.open(pool).await?];
        let compare = move || {
            let mut split = partitioner.split(tables)?.into_iter().peekable();
            let (mut partitions, mut unobserved, mut all) = (Vec::new(), Vec::new(), Tallies::default());
            // Only as many at once as are read ahead for a merge, so that memory does not grow with the threads.
            while split.peek().is_some() {
                let some: Vec<_> = split.by_ref().take(READ_AHEAD).collect();
                let compared = some.into_par_iter().map(|tables| self.compare(tables, &partitioner.pool));
                for (partition, keys, tallies) in compared.collect::<Result<Vec<_>>>()? {
                    partitions.push(partition);
                    unobserved.extend(keys);
                    all += tallies;
                }
            }
            Ok((partitions, unobserved, all))
        };
        let (partitions, unobserved, tallies) = context.workers().run(compare).await?;
        let (partitions, unobserved) = (Parcel::new(partitions, pool).await?, Parcel::new(unobserved, pool).await?);
        Ok((Work::Compared { partitions, unobserved }, tallies))
    }
}
