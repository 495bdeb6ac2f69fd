//! One part as a list of files: reading it, changing it and keeping its files few.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use deltalake_core::arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};
use deltalake_core::arrow::compute::{concat, filter, is_null, take};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use landfall_core::polars::prelude::DataFrame;
use landfall_core::{Change, Error, Part, Result, Table, convert_column};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::convert::{broken, partition_texts, partition_value, to_arrow, to_polars};
use crate::field::Layout;
use crate::files::{File, Files};
use crate::parquet::{Chunk, Opened, Writer};
use crate::rewrite::{Edited, Edits, Hit, Keys};
use crate::skip;

/// The most that a new file holds, before compression. One changed row costs a rewrite of this much.
const MOST_ROWS: usize = 1 << 18;
const MOST_BYTES: usize = 96 << 20;
/// Files under this size are compacted once there are [`FAN_IN`] of about the same size.
const SMALL: u64 = 4 << 20;
const FAN_IN: usize = 8;

const IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

type Partition = BTreeMap<String, Option<String>>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Stored {
    #[serde(flatten)]
    pub layout: Arc<Layout>,
    pub files: Vec<File>,
    /// The keys of the last fetch and the files that had them, so that the changes after it need search no others.
    #[serde(skip)]
    fetched: Option<(Arc<Keys>, HashSet<String>)>,
}

/// What a part needs to make files.
#[derive(Clone, Copy)]
pub(crate) struct Desk<'a> {
    pub files: &'a Files,
    /// The start of its files' paths.
    pub folder: &'a str,
}

impl Desk<'_> {
    async fn store(self, layout: &Layout, partition: Partition, (bytes, stats): (Bytes, String)) -> Result<File> {
        let folder = |at: &usize| {
            let name = &layout.fields[*at].name;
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
        let path = format!("{}{folders}part-{}.parquet", self.folder, uuid::Uuid::new_v4());
        let file = File { path, size: bytes.len() as u64, partition, stats: Some(stats) };
        self.files.add(&file.path, bytes).await.map(|()| file)
    }

    /// Does some work for each item, a few at a time.
    async fn each<T, R, F: Future<Output = Result<R>>>(self, items: Vec<T>, work: impl Fn(T) -> F) -> Result<Vec<R>> {
        let work: Vec<_> = items.into_iter().map(work).collect();
        stream::iter(work).buffered(self.files.at_once()).try_collect().await
    }

    async fn open(self, layout: &Arc<Layout>, file: File, columns: &[usize]) -> Result<Opened> {
        let mut opened = Opened::open(self.files, file, layout.clone()).await?;
        opened.load(self.files, &opened.groups().collect::<Vec<_>>(), columns).await?;
        Ok(opened)
    }

    /// Reads a file's key columns, and looks for keys in them.
    async fn search(self, layout: &Arc<Layout>, file: File, keys: &Arc<Keys>) -> Result<(Opened, Vec<Vec<Hit>>)> {
        let (opened, keys) = (self.open(layout, file, &keys.columns).await?, keys.clone());
        self.files.workers.run(move || keys.find(&opened).map(|hits| (opened, hits))).await
    }

    /// Writes rows, which are given as an array for each column, to new files in their partitions.
    async fn write(self, layout: &Arc<Layout>, columns: Vec<ArrayRef>) -> Result<Vec<File>> {
        let (columns, for_worker) = (Arc::new(columns), layout.clone());
        let pieces = self
            .files
            .workers
            .run({
                let columns = columns.clone();
                move || Ok(split(&for_worker, &columns))
            })
            .await?;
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

    async fn replace(
        self,
        layout: &Layout,
        partition: Partition,
        written: Option<(Bytes, String)>,
    ) -> Result<Option<File>> {
        match written {
            Some(written) => self.store(layout, partition, written).await.map(Some),
            None => Ok(None),
        }
    }
}

/// The partition and the rows of each file that some rows need.
fn split(layout: &Layout, columns: &[ArrayRef]) -> Vec<(Partition, Vec<u32>)> {
    let (rows, bytes) = (columns[0].len(), columns.iter().map(|column| column.get_buffer_memory_size()).sum::<usize>());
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
            .map(|at| layout.fields[*at].name.clone())
            .zip(values.into_iter().cloned())
            .collect();
        rows.chunks(rows.len().div_ceil(rows.len().div_ceil(most)))
            .map(|rows| (partition.clone(), rows.to_vec()))
            .collect::<Vec<_>>()
    };
    partitions.into_iter().flat_map(files).collect()
}

/// Some columns of a row group as a frame, after `pick` has chosen their rows.
fn frame(
    layout: &Layout,
    file: &Opened,
    group: usize,
    columns: &[usize],
    pick: impl Fn(ArrayRef) -> Result<ArrayRef> + Sync,
) -> Result<DataFrame> {
    let columns =
        columns.par_iter().with_max_len(1).map(|at| to_polars(&pick(file.column(group, *at)?)?, &layout.fields[*at]));
    Ok(DataFrame::new_infer_height(columns.collect::<Result<_>>()?)?)
}

impl Stored {
    pub(crate) fn new(layout: Layout, files: Vec<File>) -> Self {
        Self { layout: Arc::new(layout), files, fetched: None }
    }

    fn all_columns(&self) -> Vec<usize> {
        (0..self.layout.fields.len()).collect()
    }

    /// The same, as it is kept between transactions.
    pub(crate) fn at_rest(self) -> Self {
        Self { fetched: None, ..self }
    }

    pub(crate) async fn fetch(&mut self, desk: Desk<'_>, columns: &[String], keys: &DataFrame) -> Result<DataFrame> {
        let (layout, columns, workers) = (&self.layout, &self.layout.positions(columns)?, &desk.files.workers);
        let (for_worker, wanted, mut files) = (layout.clone(), keys.clone(), self.files.clone());
        let sift = move || {
            let keys = Keys::new(&for_worker, &wanted)?;
            files.retain(|file| keys.sieve.may_hold(file));
            Ok((Arc::new(keys), files))
        };
        let (keys, files) = workers.run(sift).await?;
        let read = |file| async {
            let (mut opened, hits) = desk.search(layout, file, &keys).await?;
            let groups: Vec<_> = opened.groups().filter(|group| !hits[*group].is_empty()).collect();
            opened.load(desk.files, &groups, columns).await?;
            let (layout, columns) = (layout.clone(), columns.clone());
            let decode = move || {
                let of = |group: usize| {
                    let rows: UInt32Array = hits[group].chunk_by(|a, b| a.0 == b.0).map(|hits| hits[0].0).collect();
                    frame(&layout, &opened, group, &columns, |array| take(&array, &rows, None).map_err(broken))
                };
                Ok((groups.into_iter().map(of).collect::<Result<Vec<_>>>()?, opened.file.path))
            };
            workers.run(decode).await
        };
        let empty =
            columns.iter().map(|at| to_polars(&new_null_array(&layout.fields[*at].arrow(), 0), &layout.fields[*at]));
        let (mut rows, mut holders) = (DataFrame::new(0, empty.collect::<Result<_>>()?)?, HashSet::new());
        for (pieces, path) in desk.each(files, read).await?.into_iter().filter(|(pieces, _)| !pieces.is_empty()) {
            pieces.iter().try_for_each(|piece| rows.vstack_mut(piece).map(drop))?;
            holders.insert(path);
        }
        self.fetched = Some((keys, holders));
        workers.run(move || Ok(std::mem::take(rows.rechunk_mut()))).await
    }

    pub(crate) fn scan<'a>(
        &self,
        files: &'a Files,
        columns: &[String],
        where_null: Option<&str>,
    ) -> Result<BoxStream<'a, Result<DataFrame>>> {
        let (layout, columns, tested) =
            (self.layout.clone(), self.layout.positions(columns)?, self.layout.positions(where_null)?);
        let mut all = self.files.clone();
        all.retain(|file| tested.iter().all(|at| skip::may_have_null(file, &layout.fields[*at])));
        let read = move |file| {
            let (layout, columns, tested) = (layout.clone(), columns.clone(), tested.clone());
            async move {
                let opened = Desk { files, folder: "" }.open(&layout, file, &[&columns[..], &tested].concat()).await?;
                let groups = opened.groups();
                let decode = move |group| {
                    let (layout, columns, tested, opened) =
                        (layout.clone(), columns.clone(), tested.clone(), opened.clone());
                    files.workers.run(move || {
                        let kept = tested
                            .first()
                            .map(|at| is_null(&opened.column(group, *at)?).map_err(broken))
                            .transpose()?;
                        frame(&layout, &opened, group, &columns, |array| {
                            kept.as_ref().map_or(Ok(array.clone()), |kept| filter(&array, kept)).map_err(broken)
                        })
                    })
                };
                Ok::<_, landfall_core::Error>(stream::iter(groups).then(decode))
            }
        };
        Ok(stream::iter(all).map(read).buffered(2).try_flatten().boxed())
    }

    pub(crate) async fn insert(&mut self, desk: Desk<'_>, rows: &DataFrame) -> Result<()> {
        let (layout, rows) = (self.layout.clone(), rows.clone());
        let convert = move || {
            let column = |field: &crate::field::Field| {
                rows.column(field.header())
                    .map_or(Ok(new_null_array(&field.arrow(), rows.height())), |column| to_arrow(column, field))
            };
            layout.fields.par_iter().map(column).collect()
        };
        let columns = desk.files.workers.run(convert).await?;
        self.fetched = None;
        self.files.extend(desk.write(&self.layout, columns).await?);
        Ok(())
    }

    /// Makes deletes and updates, and writes only those files again that hold one of their rows.
    pub(crate) async fn edit(&mut self, desk: Desk<'_>, table: &Table, changes: &[Change]) -> Result<()> {
        let (layout, workers, columns) = (&self.layout, &desk.files.workers, &self.all_columns());
        let wanted = changes.iter().map(|change| change.rows().height()).max().filter(|_| table.part == Part::Rows);
        let (for_worker, table, changes, mut files, fetched) =
            (layout.clone(), table.clone(), changes.to_vec(), self.files.clone(), self.fetched.take());
        let sift = move || {
            let edits = Edits::new(&for_worker, &table, &changes)?;
            if let Some((keys, holders)) = fetched
                && keys.cover(&edits.keys)?
            {
                files.retain(|file| holders.contains(&file.path));
            }
            files.retain(|file| edits.keys.sieve.may_hold(file));
            Ok((Arc::new(edits), files))
        };
        let (edits, files) = workers.run(sift).await?;
        let rewrite = |file: File| async {
            let (mut opened, hits) = desk.search(layout, file.clone(), &edits.keys).await?;
            if hits.iter().all(Vec::is_empty) {
                return Ok(None);
            }
            opened.load(desk.files, &opened.groups().collect::<Vec<_>>(), columns).await?;
            let (edits, for_worker, count) = (edits.clone(), layout.clone(), hits.iter().map(Vec::len).sum::<usize>());
            let Edited { file: edited, moved } = workers.run(move || edits.apply(&for_worker, &opened, &hits)).await?;
            let mut new = Vec::from_iter(desk.replace(layout, file.partition.clone(), edited).await?);
            for rows in moved {
                new.extend(desk.write(layout, rows).await?);
            }
            Ok(Some(({ file }.path, new, count)))
        };
        let (old, new, counts): (HashSet<_>, Vec<_>, Vec<_>) =
            desk.each(files, rewrite).await?.into_iter().flatten().collect();
        if counts.iter().sum::<usize>() < wanted.unwrap_or(0) {
            return Err(Error::storage("a row to change is not in the table"));
        }
        self.files.retain(|file| !old.contains(&file.path));
        self.files.extend(new.into_iter().flatten());
        Ok(())
    }

    /// Takes a layout that has the same columns first. Delta keeps one type for a column, so widening writes every file.
    pub(crate) async fn reshape(&mut self, desk: Desk<'_>, new: Layout) -> Result<()> {
        let (old, new, columns) = (&self.layout, &Arc::new(new), &self.all_columns());
        let widened = Arc::new(old.widened_in(new));
        let rewrite = |file: File| async {
            let opened = desk.open(old, file.clone(), columns).await?;
            let (old, for_worker, widened, mut partition) =
                (old.clone(), new.clone(), widened.clone(), { file }.partition);
            let encode = move || {
                let (new, mut writer) = (&for_worker, Writer::new(for_worker.clone())?);
                let widen = |array, at: usize| {
                    to_arrow(
                        &convert_column(
                            &to_polars(&array, &old.fields[at].as_stored())?,
                            new.fields[at].as_stored().ty().unwrap_or_default(),
                        )?,
                        &new.fields[at],
                    )
                };
                for group in opened.groups() {
                    writer.add(|at| match old.fields.get(at) {
                        Some(_) if widened.contains(&at) => widen(opened.column(group, at)?, at).map(Chunk::New),
                        Some(_) => Ok(Chunk::Same(&opened, group)),
                        None => Ok(Chunk::New(new_null_array(&new.fields[at].arrow(), opened.rows(group)))),
                    })?;
                }
                for &at in &new.partitions {
                    let text = partition.entry(new.fields[at].name.clone()).or_default();
                    *text = partition_texts(
                        &widen(partition_value(text.as_deref(), &old.fields[at])?, at)?,
                        &new.fields[at],
                    )
                    .remove(0);
                }
                Ok((writer.finish()?, partition))
            };
            let (written, partition) = desk.files.workers.run(encode).await?;
            desk.replace(new, partition, written).await
        };
        if !widened.is_empty() {
            self.files = desk.each(self.files.clone(), rewrite).await?.into_iter().flatten().collect();
        }
        (self.layout, self.fetched) = (new.clone(), None);
        Ok(())
    }

    /// Joins small files that earlier commits have left. Only files of a size are joined, so a row is seldom rewritten.
    /// It returns the paths of the files that went and that came.
    pub(crate) async fn compact(&mut self, desk: Desk<'_>) -> Result<HashSet<String>> {
        let (mut alike, mut touched) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
        for file in self.files.iter().filter(|file| {
            file.size < SMALL
                && skip::rows(file).is_none_or(|rows| (1..MOST_ROWS as u64 / 4).contains(&rows))
                && !desk.files.is_new(file)
        }) {
            alike
                .entry((file.partition.clone(), (file.size >> 14).max(1).ilog(FAN_IN as u64)))
                .or_default()
                .push(file.clone());
        }
        let columns = self.all_columns();
        for files in alike.values().flat_map(|files| files.chunks_exact(FAN_IN)) {
            let opened = desk.each(files.to_vec(), |file| desk.open(&self.layout, file, &columns)).await?;
            let (columns, workers) = (columns.clone(), &desk.files.workers);
            let join = move || {
                let join = |at: &usize| {
                    let arrays = opened
                        .iter()
                        .flat_map(|file| file.groups().map(|group| file.column(group, *at)))
                        .collect::<Result<Vec<_>>>()?;
                    concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>()).map_err(broken)
                };
                columns.par_iter().map(join).collect::<Result<Vec<_>>>()
            };
            let joined = workers.run(join).await?;
            let new = desk.write(&self.layout, joined).await?;
            touched.extend(files.iter().chain(&new).map(|file| file.path.clone()));
            self.files.retain(|file| !files.contains(file));
            self.files.extend(new);
        }
        Ok(touched)
    }
}
