//! A proposed spec, run into memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use landfall_core::futures::{StreamExt, future};
use landfall_core::names::{FILE, SHEET};
use landfall_core::polars::prelude::DataFrame;
use landfall_core::{ColumnSummary, Listing, MemorySink, Report, Request, Result, Source, async_trait};

use super::proposal::Draft;
use crate::Spec;

/// About the most bytes of rows that are tried, though each file gives its first batch.
const SAMPLE: usize = 128 << 20;
/// The most files that are tried.
const FILES: usize = 200;

pub(super) struct Trial {
    pub report: Report,
    pub columns: Vec<ColumnSummary>,
    /// The table, with its lineage.
    pub rows: DataFrame,
    pub is_sampled: bool,
}

/// The first files of a source, and the first rows of each.
#[derive(Debug)]
struct Sampled {
    source: Arc<dyn Source>,
    is_cut: Arc<AtomicBool>,
}

#[async_trait]
impl Source for Sampled {
    fn reads_files(&self) -> bool {
        true
    }

    async fn read(&self, request: &Request) -> Result<Listing> {
        let mut listing = self.source.read(request).await?;
        listing.extracts.sort_by(|a, b| a.origin.name.cmp(&b.origin.name));
        self.is_cut.fetch_or(listing.extracts.len() > FILES, Relaxed);
        listing.extracts.truncate(FILES);
        let share = SAMPLE / listing.extracts.len().max(1);
        let cut = |mut extract: landfall_core::Extract| {
            let (is_cut, mut size) = (self.is_cut.clone(), 0);
            let has_room = move |batch: &Result<landfall_core::Batch>| {
                let has_room = size < share;
                size += batch.as_ref().map_or(0, |batch| batch.size());
                is_cut.fetch_or(!has_room, Relaxed);
                future::ready(has_room)
            };
            extract.batches = extract.batches.take_while(has_room).boxed();
            extract
        };
        listing.extracts = listing.extracts.into_iter().map(cut).collect();
        Ok(listing)
    }
}

impl Trial {
    pub(super) async fn of(proposal: &Draft) -> Result<Self> {
        let (spec, is_cut) = (Spec::from_toml(&proposal.plain())?, Arc::new(AtomicBool::new(false)));
        let source = Sampled { source: spec.source()?, is_cut: is_cut.clone() };
        let pipeline = spec.rules()?.source(source).sink(MemorySink::new()).build()?;
        let report = pipeline.run().await?;
        let (columns, rows) = (pipeline.columns().await?, pipeline.rows().await?);
        Ok(Self { report, columns, rows, is_sampled: is_cut.load(Relaxed) })
    }

    fn rows_by(&self, column: &str) -> Result<BTreeMap<String, Vec<usize>>> {
        let mut groups = BTreeMap::<String, Vec<_>>::new();
        let Ok(names) = self.rows.column(column) else { return Ok(groups) };
        for (row, name) in names.str()?.iter().enumerate().filter_map(|(row, name)| Some((row, name?))) {
            match groups.get_mut(name) {
                Some(rows) => rows.push(row),
                None => _ = groups.insert(name.into(), vec![row]),
            }
        }
        Ok(groups)
    }

    /// The rows of each file.
    pub(super) fn files(&self) -> Result<BTreeMap<String, Vec<usize>>> {
        self.rows_by(FILE)
    }

    /// The rows of each sheet.
    pub(super) fn sheets(&self) -> Result<BTreeMap<String, Vec<usize>>> {
        self.rows_by(SHEET)
    }
}
