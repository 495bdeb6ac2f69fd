//! What a load changed.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::Pipeline;
use crate::journal::{Entry, Excerpt, Range, Rewind, Wanted, between};
use crate::store::Store;
use crate::store::format::{TABLE_STATE, TableState};
use crate::store::schema::Schema;
use crate::{Part, Result, RowChange};

/// The changes of some loads, a range of keys at a time.
struct Reading {
    store: Store,
    schema: Arc<Schema>,
    excerpt: Excerpt,
    loads: RangeInclusive<i64>,
    created_in: Option<i64>,
    next: usize,
}

impl Pipeline {
    /// The rows that a load inserted, updated or deleted, before and after, in order of key.
    ///
    /// The journal must still [have the load](crate::PipelineBuilder::keep_changes_days).
    ///
    /// ```
    /// # use landfall_core::{MemorySink, MemorySource, Pipeline, chrono::Utc, polars::df};
    /// # use {futures::TryStreamExt, landfall_core::Op};
    /// # futures::executor::block_on(async {
    /// # let files = MemorySource::files();
    /// # let prices = Pipeline::builder("prices").source(files.clone()).upsert(["sku"]).sink(MemorySink::new()).build()?;
    /// # files.put("march", Utc::now(), &df!("sku" => ["bolt"], "price" => [5])?)?;
    /// # let report = prices.run().await?;
    /// let changes: Vec<_> = prices.diff(report.load_id).try_collect().await?;
    /// assert_eq!(changes[0].op, Op::Insert);
    /// # Ok::<(), landfall_core::Error>(()) }).unwrap();
    /// ```
    pub fn diff(&self, load_id: i64) -> BoxStream<'static, Result<RowChange>> {
        let pipeline = self.clone();
        let next = |mut reading: Reading| async move {
            let changes =
                reading.next().await?.map(|mut loads| loads.remove(reading.loads.start()).unwrap_or_default());
            Ok::<_, crate::Error>(changes.map(|changes| (stream::iter(changes).map(Ok), reading)))
        };
        let start = async move {
            let (store, schema) = pipeline.open().await?;
            store.state::<TableState>(TABLE_STATE)?.journal_from(load_id)?;
            pipeline.changes_of(store, schema, load_id..=load_id, None).await
        };
        stream::once(start).map_ok(move |reading| stream::try_unfold(reading, next)).try_flatten().try_flatten().boxed()
    }

    /// Up to `rows` changes of each load from `since` on that the journal has, by load. It reads the journal once.
    pub async fn some_changes(&self, since: i64, rows: usize) -> Result<BTreeMap<i64, Vec<RowChange>>> {
        let (store, schema) = self.open().await?;
        let TableState { journal, last_load, .. } = store.state(TABLE_STATE)?;
        let (Some(journal), mut all) = (journal, BTreeMap::<_, Vec<_>>::new()) else { return Ok(BTreeMap::new()) };
        let mut reading = self.changes_of(store, schema, since.max(journal.from)..=last_load, Some(rows)).await?;
        while let Some(loads) = reading.next().await? {
            for (load_id, changes) in loads {
                let listed = all.entry(load_id).or_default();
                listed.extend(changes.into_iter().take(rows - listed.len()));
            }
        }
        Ok(all)
    }

    async fn changes_of(
        &self,
        mut store: Store,
        schema: Arc<Schema>,
        loads: RangeInclusive<i64>,
        limit: Option<usize>,
    ) -> Result<Reading> {
        let TableState { journal, last_load, .. } = store.state(TABLE_STATE)?;
        let created_in = journal.and_then(|journal| journal.created_in).filter(|load| loads.contains(load));
        let mut entries = store.entries(*loads.start(), last_load + 1).await?;
        entries.retain(|entry| entry.changes(Part::Rows));
        // Any key that a later load changed may be one that the table began with.
        let of_entries = |entry: &Entry| (loads.contains(&entry.load_id) || created_in.is_some()) && !entry.is_touch();
        let wanted = Wanted { of_entries: &of_entries, of_table: created_in.is_some(), limit };
        let excerpt = Excerpt::read(&mut store, &self.0, &schema, entries, wanted, |_| true).await?;
        Ok(Reading { store, schema, excerpt, loads, created_in, next: 0 })
    }
}

impl Reading {
    async fn next(&mut self) -> Result<Option<BTreeMap<i64, Vec<RowChange>>>> {
        let Some(Range { now, rows, .. }) = self.excerpt.range(&mut self.store, self.next).await? else {
            return Ok(None);
        };
        self.next += 1;
        let (schema, entries) = (self.schema.clone(), self.excerpt.entries.clone());
        let (loads, created_in) = (self.loads.clone(), self.created_in);
        let compare = move || {
            let (mut rewind, mut changes) = (Rewind::new(&schema, now), BTreeMap::new());
            let mut entries: Vec<_> = entries.iter().zip(rows).filter(|(_, rows)| rows.height() > 0).collect();
            while let Some(load_id) =
                entries.last().map(|(entry, _)| entry.load_id).filter(|id| Some(*id) != created_in)
            {
                let after = rewind.state.rows.clone();
                while let Some((entry, rows)) = entries.pop_if(|(entry, _)| entry.load_id == load_id) {
                    rewind.back(&entry.header.kind, &rows)?;
                }
                if loads.contains(&load_id) {
                    changes.insert(load_id, between(&schema, &rewind.state.rows, &after)?);
                }
            }
            if let Some(load_id) = created_in {
                changes.insert(load_id, between(&schema, &rewind.state.rows.clear(), &rewind.state.rows)?);
            }
            Ok(Some(changes))
        };
        self.store.workers().run(compare).await
    }
}
