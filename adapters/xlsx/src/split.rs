//! One split of a large file, read without the others.

use std::ops::Range;

use landfall_core::Result;

use crate::header::Needed;
use crate::{Batches, DELIMITED, Format, ReadOptions, delimited, guarded, parquet, split_name};

/// About how many times larger Parquet's rows are as cells.
const PARQUET_RATIO: u64 = 4;

/// Gives some of a file's bytes. It may block.
pub(crate) type Fetch = Box<dyn FnMut(Range<u64>) -> Result<Vec<u8>> + Send>;

/// The rows of a file that start in a range of its bytes. See [`Request::split_bytes`](landfall_core::Request::split_bytes).
#[derive(Debug, Clone)]
pub struct Split {
    pub(crate) bytes: Range<u64>,
    /// That of the whole file.
    pub(crate) size: u64,
    is_parquet: bool,
}

impl Split {
    /// The splits of a file, if it is delimited text or Parquet and has more than about `bytes` of rows.
    pub fn all(name: &str, size: u64, bytes: u64) -> Option<Vec<Self>> {
        let extension = split_name(name).1;
        let is_parquet = extension == "parquet";
        let count = size.div_ceil((if is_parquet { bytes / PARQUET_RATIO } else { bytes }).max(1));
        let has_splits = (is_parquet || DELIMITED.contains(&&*extension)) && Format::of(name) != Some(Format::Gzip);
        let start = |index: u64| (u128::from(size) * u128::from(index) / u128::from(count)) as u64;
        let split = |index| Self { bytes: start(index)..start(index + 1), size, is_parquet };
        (has_splits && count > 1).then(|| (0..count).map(split).collect())
    }

    /// Reads it as [`read`](crate::read) does a file. `fetch` gives a range of the file's bytes, and may block.
    ///
    /// After an error the file must be read whole, which may well succeed.
    pub fn read(
        self,
        fetch: impl FnMut(Range<u64>) -> Result<Vec<u8>> + Send + 'static,
        options: &ReadOptions,
        needed: &[Vec<String>],
    ) -> Batches {
        let (options, needed) = (options.clone(), Needed::new(needed));
        guarded(move || match self.is_parquet {
            true => parquet::read_split(&self, Box::new(fetch), &options.limits),
            false => delimited::read_split(&self, Box::new(fetch), options, &needed),
        })
    }
}
