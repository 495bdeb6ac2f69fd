//! Adds up how far the extracts that are being read have come.

use std::sync::{Mutex, PoisonError};

use crate::Batch;
use crate::config::{Config, Progress};

#[derive(Debug, Default)]
struct Counts {
    rows: u64,
    bytes: u64,
    /// The files that are open or done, and their bytes.
    files: u64,
    sizes: u64,
}

#[derive(Debug)]
pub(crate) struct Meter {
    extracts: u64,
    counts: Mutex<Counts>,
}

impl Meter {
    pub(crate) fn new(extracts: usize) -> Self {
        Self { extracts: extracts as u64, counts: Mutex::default() }
    }

    /// Counts a batch. `position` is how far its file had been read before, and moves on.
    pub(super) fn add(&self, batch: &Batch, position: &mut Option<u64>, config: &Config) {
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        counts.rows += batch.height() as u64 + batch.filtered;
        if let Some((read, size)) = batch.position {
            if position.is_none() {
                counts.files += 1;
                counts.sizes += size;
            }
            counts.bytes += read.saturating_sub(position.unwrap_or(0));
            *position = Some(read).max(*position);
        }
        let unopened = counts.sizes.checked_div(counts.files).unwrap_or(0) * (self.extracts - counts.files);
        let (rows, bytes, total_bytes) = (counts.rows, counts.bytes, counts.sizes + unopened);
        (config.tuning.progress.0)(Progress::Decoding { rows, bytes, total_bytes });
    }
}
