//! One part as a list of files: reading it, changing it and keeping its files few.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use deltalake_core::arrow::array::{ArrayRef, UInt32Array, new_null_array};
use deltalake_core::arrow::compute::{filter, is_null, take};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use landfall_core::polars::prelude::DataFrame;
use landfall_core::{Change, Error, Part, Result, Table};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::convert::{broken, partition_texts, partition_value, retyped, to_arrays, to_polars};
use crate::desk::{Desk, MOST_ROWS};
use crate::edits::{Edits, Piece};
use crate::field::Layout;
use crate::files::{File, Files, Partition};
use crate::keys::{Hits, Keys};
use crate::parquet::{Chunk, Opened, Writer};
use crate::skip;
use crate::vector::{Vector, is_mostly_deleted};

/// Files under this size are compacted once there are [`FAN_IN`] of about the same size.
const SMALL: u64 = 4 << 20;
const FAN_IN: usize = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Stored {
    #[serde(flatten)]
    pub layout: Arc<Layout>,
    pub files: Vec<File>,
    /// The paths of the files whose rows a transaction has used.
    #[serde(skip)]
    pub used: HashSet<String>,
    /// The keys of the last fetch and their hits by path, so that the changes after it need not search again.
    #[serde(skip)]
    fetched: Option<Arc<Fetched>>,
}

type Fetched = (Arc<Keys>, HashMap<String, Hits>);

/// How rows are changed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Method {
    pub uses_vectors: bool,
    /// Whether a file is left for a [`Chore`] to write again, unless all its rows change.
    pub defers: bool,
    pub keeps_preimages: bool,
}

/// Files that are to be written again as one, without their hidden rows.
#[derive(Serialize, Deserialize)]
pub(crate) struct Chore {
    paths: Vec<String>,
    /// Whether they are as an earlier commit left them, so that no row changes.
    is_compaction: bool,
}

/// What edits have made of one file.
#[derive(Default)]
struct Edited {
    path: String,
    hits: usize,
    /// What takes its place.
    file: Option<File>,
    /// Updated rows that need a new file, with their partition unless they have left it.
    displaced: Vec<(Option<Partition>, Piece)>,
    preimages: Vec<(Partition, Piece)>,
}

/// Edits a file. `hits` are those of the edits' keys, if they are known.
async fn edit_file(
    desk: Desk<'_>,
    (layout, edits, method): (&Arc<Layout>, Arc<Edits>, Method),
    (file, hits): (File, Option<Hits>),
) -> Result<Option<Edited>> {
    let (mut opened, hits) = match hits {
        Some(hits) => (desk.open(layout, file.clone(), &[]).await?, hits),
        None => desk.search(layout, file.clone(), &edits.keys).await?,
    };
    let (workers, groups) = (&desk.files.workers, opened.groups().collect::<Vec<_>>());
    let mut edited = Edited { path: file.path.clone(), hits: hits.iter().map(Vec::len).sum(), ..Edited::default() };
    if edited.hits == 0 {
        return Ok(None);
    }
    let stored = opened.groups().map(|group| opened.stored_rows(group) as u64).sum::<u64>();
    let live = opened.groups().map(|group| opened.rows(group) as u64).sum::<u64>();
    let hit = hits.iter().map(|hits| hits.chunk_by(|a, b| a.0 == b.0).count() as u64).sum::<u64>();
    if hit == live && edits.only_delete() && !method.keeps_preimages {
        return Ok(Some(edited));
    }
    let hides =
        (method.uses_vectors && !is_mostly_deleted(stored - live + hit, stored)) || (method.defers && hit < live);
    let columns = if hides && !method.keeps_preimages { edits.carried() } else { layout.all() };
    opened.load(desk.files, &groups, &columns).await?;

    let work = Arc::new((edits, opened, hits));
    if let Some(work) = method.keeps_preimages.then(|| work.clone()) {
        let pieces = workers.run(move || work.0.preimages(&work.1, &work.2)).await?;
        edited.preimages = pieces.into_iter().map(|piece| (file.partition.clone(), piece)).collect();
    }
    if hides {
        let (mut hidden, pieces) = workers.run(move || work.0.hide(&work.1, &work.2)).await?;
        if let Some(vector) = &file.vector {
            hidden |= vector.rows(&desk.files.root).await?;
        }
        let place = |(is_moved, piece): (bool, Piece)| ((!is_moved).then(|| file.partition.clone()), piece);
        edited.displaced = pieces.into_iter().map(place).collect();
        let (vector, stats) = (Vector::store(desk.files, hidden).await?, skip::loosened(&file, stored));
        edited.file = Some(File { vector: Some(vector), stats: Some(stats), ..file });
    } else {
        let (written, moved) = workers.run(move || work.0.rewrite(&work.1, &work.2)).await?;
        edited.displaced = moved.into_iter().map(|piece| (None, piece)).collect();
        edited.file = desk.replace(layout, file.partition, written).await?;
    }
    Ok(Some(edited))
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
        Self { layout: Arc::new(layout), files, ..Self::default() }
    }

    /// The same, as it is kept between transactions.
    pub(crate) fn at_rest(self) -> Self {
        Self { layout: self.layout, files: self.files, ..Self::default() }
    }

    /// For when its files have changed.
    pub(crate) fn forget_fetch(&mut self) {
        self.fetched = None;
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
                Ok((groups.into_iter().map(of).collect::<Result<Vec<_>>>()?, opened.file.path, hits))
            };
            workers.run(decode).await
        };
        let empty =
            columns.iter().map(|at| to_polars(&new_null_array(&layout.fields[*at].arrow(), 0), &layout.fields[*at]));
        let (mut rows, mut holders) = (DataFrame::new(0, empty.collect::<Result<_>>()?)?, HashMap::new());
        for (pieces, path, hits) in desk.each(files, read).await?.into_iter().filter(|(pieces, ..)| !pieces.is_empty())
        {
            pieces.iter().try_for_each(|piece| rows.vstack_mut(piece).map(drop))?;
            self.used.insert(path.clone());
            holders.insert(path, hits);
        }
        self.fetched = Some(Arc::new((keys, holders)));
        workers.run(move || Ok(std::mem::take(rows.rechunk_mut()))).await
    }

    pub(crate) fn scan<'a>(
        &mut self,
        files: &'a Files,
        columns: &[String],
        where_null: Option<&str>,
    ) -> Result<BoxStream<'a, Result<DataFrame>>> {
        let (layout, columns, tested) =
            (self.layout.clone(), self.layout.positions(columns)?, self.layout.positions(where_null)?);
        let mut all = self.files.clone();
        all.retain(|file| tested.iter().all(|at| skip::may_have_null(file, &layout.fields[*at])));
        self.used.extend(all.iter().map(|file| file.path.clone()));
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
                Ok::<_, Error>(stream::iter(groups).then(decode))
            }
        };
        Ok(stream::iter(all).map(read).buffered(2).try_flatten().boxed())
    }

    pub(crate) async fn insert(&mut self, desk: Desk<'_>, rows: &DataFrame) -> Result<()> {
        let (layout, rows) = (self.layout.clone(), rows.clone());
        let columns = desk.files.workers.run(move || to_arrays(&rows, &layout, &layout.all())).await?;
        self.fetched = None;
        self.files.extend(desk.write(&self.layout, vec![columns], None).await?);
        Ok(())
    }

    /// Makes deletes and updates in the files that hold their rows. It returns the preimages, if they are asked for.
    pub(crate) async fn edit(
        &mut self,
        desk: Desk<'_>,
        table: &Table,
        changes: &[Change],
        method: Method,
    ) -> Result<Vec<(Partition, Piece)>> {
        let layout = &self.layout;
        let wanted = changes.iter().map(|change| change.rows().height()).max().filter(|_| table.part == Part::Rows);
        let (for_worker, table, changes, files, fetched) =
            (layout.clone(), table.clone(), changes.to_vec(), self.files.clone(), self.fetched.take());
        let sift = move || {
            let edits = Edits::new(for_worker, &table, &changes)?;
            let starts = fetched.as_deref().map(|(keys, _)| keys.starts_of(&edits.keys)).transpose()?.flatten();
            let candidate = |file: File| match fetched.as_deref().zip(starts.as_ref()) {
                Some(((keys, holders), starts)) => {
                    let hits = starts.narrow(holders.get(&file.path)?);
                    let is_hit = hits.iter().any(|hits| !hits.is_empty());
                    is_hit.then(|| (file, Some(hits).filter(|_| keys.columns == edits.keys.columns)))
                }
                None => edits.keys.sieve.may_hold(&file).then_some((file, None)),
            };
            let files = files.into_iter().filter_map(candidate).collect();
            Ok((Arc::new(edits), files))
        };
        let (edits, files) = desk.files.workers.run(sift).await?;
        let edited = desk.each(files, |file| edit_file(desk, (layout, edits.clone(), method), file)).await?;
        let edited: Vec<_> = edited.into_iter().flatten().collect();
        if edited.iter().map(|edited| edited.hits).sum::<usize>() < wanted.unwrap_or(0) {
            return Err(Error::storage("a row to change is not in the table"));
        }
        let old: HashSet<_> = edited.iter().map(|edited| edited.path.clone()).collect();
        self.files.retain(|file| !old.contains(&file.path));
        let (mut displaced, mut preimages) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for edited in edited {
            self.files.extend(edited.file);
            edited
                .displaced
                .into_iter()
                .for_each(|(partition, rows)| displaced.entry(partition).or_default().push(rows));
            preimages.extend(edited.preimages);
        }
        let written = desk.each(Vec::from_iter(displaced), |(partition, rows)| desk.write(layout, rows, partition));
        self.files.extend(written.await?.into_iter().flatten());
        Ok(preimages)
    }

    /// Takes a layout that has the same columns first. Delta keeps one type for a column, so widening writes every file.
    pub(crate) async fn reshape(&mut self, desk: Desk<'_>, new: Layout) -> Result<()> {
        let (old, new, columns) = (&self.layout, &Arc::new(new), &self.layout.all());
        let widened = Arc::new(old.widened_in(new));
        let rewrite = |file: File| async {
            let opened = desk.open(old, file.clone(), columns).await?;
            let (old, for_worker, widened, mut partition) =
                (old.clone(), new.clone(), widened.clone(), { file }.partition);
            let encode = move || {
                let (new, mut writer) = (&for_worker, Writer::new(for_worker.clone())?);
                let widen = |array, at: usize| retyped(&array, &old.fields[at], &new.fields[at]);
                for group in opened.groups().filter(|group| opened.rows(*group) > 0) {
                    writer.add(|at| match old.fields.get(at) {
                        Some(_) if widened.contains(&at) => widen(opened.column(group, at)?, at).map(Chunk::New),
                        Some(_) => Ok(Chunk::Same(&opened, group)),
                        None => Ok(Chunk::New(new_null_array(&new.fields[at].arrow(), opened.rows(group)))),
                    })?;
                }
                for &at in new.partitions.iter().filter(|at| widened.contains(at)) {
                    let text = partition.entry(new.fields[at].physical().into()).or_default();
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

    /// What is due before a commit: files with vectors that they must not or need not keep, and small files to join.
    ///
    /// Only small files of a size that earlier commits have left are joined, so a row is seldom rewritten.
    pub(crate) fn chores(&self, files: &Files, uses_vectors: bool) -> Vec<Chore> {
        let (mut alike, mut chores) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for file in &self.files {
            let (rows, hidden) = (skip::rows(file), file.vector.as_ref().map(|vector| vector.descriptor.cardinality));
            let is_old = !file.paths().any(|path| files.is_new(path));
            let is_small = file.size < SMALL && rows.is_none_or(|rows| (1..MOST_ROWS as u64 / 4).contains(&rows));
            let is_hollow = hidden.zip(rows).is_some_and(|(hidden, rows)| is_mostly_deleted(hidden as u64, rows));
            if is_hollow || (hidden.is_some() && !is_old && !uses_vectors) {
                chores.push(Chore { paths: vec![file.path.clone()], is_compaction: is_old });
            } else if is_old && is_small && file.marks.clustered_by.is_none() {
                alike
                    .entry((&file.partition, (file.size >> 14).max(1).ilog(FAN_IN as u64)))
                    .or_default()
                    .push(file.path.clone());
            }
        }
        let joined = alike.values().flat_map(|paths| paths.chunks_exact(FAN_IN));
        chores.extend(joined.map(|paths| Chore { paths: paths.into(), is_compaction: true }));
        chores
    }

    /// Does a chore. If that is a compaction, it returns the paths that went and that came.
    pub(crate) async fn rewrite(&mut self, desk: Desk<'_>, chore: &Chore) -> Result<Vec<String>> {
        let files: Vec<_> = self.files.extract_if(.., |file| chore.paths.contains(&file.path)).collect();
        let (columns, partition) = (self.layout.all(), files.first().map(|file| file.partition.clone()));
        let opened = desk.each(files, |file| desk.open(&self.layout, file, &columns)).await?;
        let decode = move || {
            let groups = opened.iter().flat_map(|file| file.groups().map(move |group| (file, group)));
            groups.filter(|(file, group)| file.rows(*group) > 0).map(|(file, group)| file.piece(group)).collect()
        };
        let new = desk.write(&self.layout, desk.files.workers.run(decode).await?, partition).await?;
        let touched = chore.paths.iter().chain(new.iter().map(|file| &file.path)).filter(|_| chore.is_compaction);
        let touched = touched.cloned().collect();
        self.files.extend(new);
        Ok(touched)
    }
}
