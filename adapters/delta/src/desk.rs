//! Opens a part's files and makes new ones, a few at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use deltalake_core::arrow::array::{Array, ArrayRef, UInt32Array};
use deltalake_core::arrow::compute::take;
use futures::stream::{self, StreamExt, TryStreamExt};
use landfall_core::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::convert::{broken, joined, partition_texts};
use crate::edits::Piece;
use crate::field::Layout;
use crate::files::{File, Files, Partition};
use crate::keys::{Hits, Keys, digests};
use crate::parquet::{Chunk, Opened, Writer, Written};

/// The most that a new file holds, before compression. Without vectors, one changed row costs a rewrite of this much.
pub(crate) const MOST_ROWS: usize = 1 << 18;
const MOST_BYTES: usize = 96 << 20;

const IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// What a part needs to make files.
#[derive(Clone, Copy)]
pub(crate) struct Desk<'a> {
    pub files: &'a Files,
    /// The start of its files' paths.
    pub folder: &'a str,
}

impl Desk<'_> {
    async fn store(self, layout: &Layout, partition: Partition, (bytes, stats): Written) -> Result<File> {
        let folder = |at: &usize| {
            let name = layout.fields[*at].physical();
            let value = partition.get(name).cloned().flatten().unwrap_or("__HIVE_DEFAULT_PARTITION__".into());
            // A folder's name is escaped, and then again as part of a URL. Readers take the value from the log.
            let escaped = |text: &str| {
                utf8_percent_encode(text, IN_A_NAME)
                    .take(100)
                    .collect::<String>()
                    .chars()
                    .take(120)
                    .collect::<String>()
                    .replace('%', "%25")
            };
            format!("{}={}/", escaped(name), escaped(&value))
        };
        let folders: String = layout.partitions.iter().map(folder).collect();
        let path = format!("{}{folders}part-{}.parquet", self.folder, self.files.new_id());
        let file = File { path, size: bytes.len() as u64, partition, stats: Some(stats), ..File::default() };
        self.files.add(&file.path, bytes).await.map(|()| file)
    }

    /// Does some work for each item, a few at a time.
    pub(crate) async fn each<T, R, F: Future<Output = Result<R>>>(
        self,
        items: Vec<T>,
        work: impl Fn(T) -> F,
    ) -> Result<Vec<R>> {
        let work: Vec<_> = items.into_iter().map(work).collect();
        stream::iter(work).buffered(self.files.at_once()).try_collect().await
    }

    pub(crate) async fn open(self, layout: &Arc<Layout>, file: File, columns: &[usize]) -> Result<Opened> {
        let mut opened = Opened::open(self.files, file, layout.clone()).await?;
        opened.load(self.files, &opened.groups().collect::<Vec<_>>(), columns).await?;
        Ok(opened)
    }

    /// Reads a file's key columns, and looks for keys in them.
    pub(crate) async fn search(self, layout: &Arc<Layout>, file: File, keys: &Arc<Keys>) -> Result<(Opened, Hits)> {
        let (opened, keys) = (self.open(layout, file, &keys.columns).await?, keys.clone());
        self.files.workers.run(move || keys.find(&opened).map(|hits| (opened, hits))).await
    }

    /// The [`digests`] of the keys in a file.
    pub(crate) async fn digests(self, layout: &Arc<Layout>, file: File, key: &[usize]) -> Result<Vec<u128>> {
        let (opened, key) = (self.open(layout, file, key).await?, key.to_vec());
        let of_group = move |opened: &Opened, group| {
            digests(&key.iter().map(|at| opened.column(group, *at)).collect::<Result<Vec<_>>>()?)
        };
        let all = move || opened.groups().map(|group| of_group(&opened, group)).collect::<Result<Vec<_>>>();
        Ok(self.files.workers.run(all).await?.concat())
    }

    /// Writes rows to new files, in the partition that they come from or else in those that their values give.
    ///
    /// A partition's text is kept since other engines read a time with no zone in a zone of their own.
    pub(crate) async fn write(
        self,
        layout: &Arc<Layout>,
        pieces: Vec<Piece>,
        partition: Option<Partition>,
    ) -> Result<Vec<File>> {
        let for_worker = layout.clone();
        let plan = move || joined(&pieces).map(|columns| (split(&for_worker, &columns), Arc::new(columns)));
        let (mut pieces, columns) = self.files.workers.run(plan).await?;
        if let Some(partition) = partition {
            pieces.iter_mut().for_each(|piece| piece.0.clone_from(&partition));
        }
        let write = |(partition, rows): (Partition, Vec<u32>)| {
            let (columns, for_worker) = (columns.clone(), layout.clone());
            let encode = move || {
                let mut writer = Writer::for_values(for_worker, &columns)?;
                let (first, is_run) = (rows[0] as usize, (rows[rows.len() - 1] - rows[0]) as usize == rows.len() - 1);
                let rows = UInt32Array::from(rows);
                writer.add(|column| match is_run {
                    true => Ok(Chunk::New(columns[column].slice(first, rows.len()))),
                    false => take(&columns[column], &rows, None).map(Chunk::New).map_err(broken),
                })?;
                writer.finish()
            };
            async move { self.replace(layout, partition, self.files.workers.run(encode).await?).await }
        };
        Ok(self.each(pieces, write).await?.into_iter().flatten().collect())
    }

    pub(crate) async fn replace(
        self,
        layout: &Layout,
        partition: Partition,
        written: Option<Written>,
    ) -> Result<Option<File>> {
        match written {
            Some(written) => self.store(layout, partition, written).await.map(Some),
            None => Ok(None),
        }
    }
}

/// The partition and the rows of each file that some rows need.
fn split(layout: &Layout, columns: &[ArrayRef]) -> Vec<(Partition, Vec<u32>)> {
    let Some(rows) = columns.first().map(Array::len) else { return Vec::new() };
    let bytes = columns.iter().map(|column| column.get_buffer_memory_size()).sum::<usize>();
    let most = MOST_ROWS.min(rows.div_ceil(bytes.div_ceil(MOST_BYTES).max(1))).max(1);
    let texts: Vec<_> =
        layout.partitions.iter().map(|at| partition_texts(&columns[*at], &layout.fields[*at])).collect();
    let mut partitions = BTreeMap::<Vec<_>, Vec<u32>>::new();
    let all: Vec<_> = (0..rows as u32).collect();
    for run in all.chunk_by(|a, b| texts.iter().all(|texts| texts[*a as usize] == texts[*b as usize])) {
        partitions.entry(texts.iter().map(|texts| &texts[run[0] as usize]).collect()).or_default().extend(run);
    }
    let files = |(values, rows): (Vec<&Option<String>>, Vec<u32>)| {
        let partition: Partition = layout
            .partitions
            .iter()
            .map(|at| layout.fields[*at].physical().to_string())
            .zip(values.into_iter().cloned())
            .collect();
        rows.chunks(rows.len().div_ceil(rows.len().div_ceil(most)))
            .map(|rows| (partition.clone(), rows.to_vec()))
            .collect::<Vec<_>>()
    };
    partitions.into_iter().flat_map(files).collect()
}
