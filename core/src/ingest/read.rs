//! Reads extracts to their end, in parallel, and profiles them. Nothing is staged until a file is known to be whole.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use chrono::{SubsecRound, TimeDelta};
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::contents::Contents;
use super::edits::Edit;
use super::meter::Meter;
use super::prints::Unedited;
use super::recognise::Trial;
use crate::config::{Config, Context, Progress};
use crate::plan::Coverage;
use crate::spill::{Parcel, PooledBatch, PooledFrame, SpillPool, Wire};
use crate::stage::digest;
use crate::stage::reshape::{Reshaping, field_of, having};
use crate::store::records::{FileRow, Record, RejectRow};
use crate::store::rejects::{KeptRow, Places};
use crate::{
    Batch, Code, ColumnBuilder, CompletedRead, Cursor, Error, Extract, ExtractKind, Field, Mark, Origin, Plan, Result,
    Survey, Type, Value, Watermark, names,
};

/// An extract that was read to its end.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ReadExtract {
    pub origin: Origin,
    pub coverage: Coverage,
    pub sections: Vec<Section>,
    pub cells_digest: u128,
    pub rows: u64,
    /// Totals, and rows that the watermark left out.
    pub filtered: u64,
    pub completed: CompletedRead,
    pub notes: Vec<String>,
    /// The source's own, if it has said.
    pub primary_key: Vec<String>,
    /// What its rejects, and its rows in `append`, are filed under: for a file, its id in the ledger.
    pub source: String,
    /// How its sections are read, once that is settled.
    pub plans: Vec<Arc<Plan>>,
    /// What a file holds, once it has plans.
    pub contents: Option<Contents>,
    /// A file's entry in the ledger before this run, if it was loaded.
    pub before: Option<(FileRow, Likeness)>,
    /// How its rows compare with the stored prints, if there are any.
    pub comparison: Option<Edit>,
    /// How many pieces of prints are stored for it.
    pub stored_pieces: usize,
    /// Whether those are right as they are.
    pub has_stored_prints: bool,
    /// The name that its rows have in the table, if it was moved since. Only under that name do they win their ties.
    pub loaded_as: Option<String>,
    /// The places of its rejects, if only those rows are merged.
    pub only_rejects: Option<Places>,
    /// Whether `accept` names it.
    pub is_accepted: bool,
    pub trial: Option<Trial>,
    /// See [`Batch::ending_split`].
    pub split_lines: Option<Range<u64>>,
}

/// How a file compares with what it was when it was loaded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Likeness {
    Same,
    /// It has the same rows, in another order or spelling.
    Rearranged,
    Edited,
}

impl ReadExtract {
    fn new(origin: Origin, coverage: Coverage, source: String) -> Self {
        let horizon = if let ExtractKind::Query(horizon) = origin.kind { horizon } else { Default::default() };
        Self {
            completed: CompletedRead { started: origin.as_of, horizon, ..CompletedRead::default() },
            origin,
            coverage,
            source,
            sections: Vec::new(),
            cells_digest: 0,
            rows: 0,
            filtered: 0,
            notes: Vec::new(),
            primary_key: Vec::new(),
            plans: Vec::new(),
            contents: None,
            before: None,
            comparison: None,
            stored_pieces: 0,
            has_stored_prints: false,
            loaded_as: None,
            only_rejects: None,
            is_accepted: false,
            trial: None,
            split_lines: None,
        }
    }

    /// Whether it is a file that was loaded as it is.
    pub(crate) fn is_unchanged(&self) -> bool {
        matches!(self.before, Some((_, Likeness::Same)))
    }

    /// All but its rows, its plans and what is known of each row.
    pub(crate) fn head(&self) -> Self {
        Self {
            origin: self.origin.clone(),
            sections: Vec::new(),
            completed: self.completed.clone(),
            notes: Vec::new(),
            primary_key: self.primary_key.clone(),
            source: self.source.clone(),
            plans: Vec::new(),
            contents: None,
            before: self.before.clone(),
            comparison: self.comparison.as_ref().map(|_| Edit::default()),
            loaded_as: self.loaded_as.clone(),
            only_rejects: self.only_rejects.clone(),
            trial: self.trial.clone(),
            split_lines: None,
            ..*self
        }
    }

    /// For one of its shards, the lines whose rows it had before.
    pub(crate) fn unedited(&self, shard: usize) -> Parcel<Unedited> {
        self.comparison.as_ref().and_then(|edit| edit.unedited.get(shard)).cloned().unwrap_or_default()
    }

    /// Makes a shard of each section's latest batches, if they have at least so many bytes.
    async fn pack(&mut self, least: usize, pool: &SpillPool) -> Result<()> {
        for section in &mut self.sections {
            if !section.latest.is_empty() && section.latest.size().1 >= least {
                let batches = Parcel::new(std::mem::take(&mut section.latest), pool).await?;
                section.shards.push(Shard { batches, shift: 0 });
            }
        }
        Ok(())
    }
}

/// The batches of an extract that have the same columns, such as those of one sheet.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Section {
    pub survey: Survey,
    pub shards: Vec<Shard>,
    /// While it is read, the batches that are in no shard yet.
    #[serde(skip)]
    latest: Vec<PooledBatch>,
    /// See [`Batch::outside`].
    pub outside: Option<Box<Batch>>,
}

/// Batches in a row, which go through a run together.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Shard {
    pub batches: Parcel<PooledBatch>,
    /// By how much their lines are short of the file's, since a split does not know where it starts.
    pub shift: u64,
}

impl Shard {
    /// What `work` makes of each batch and its index, on all the threads.
    pub(super) async fn map<T: Send + 'static>(
        self,
        context: &Context,
        work: impl Fn(usize, &Batch) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        let (batches, pool) = (self.batches.open(&context.pool).await?, context.pool.clone());
        let shift = self.shift;
        let of_batch = move |(index, batch): (usize, PooledBatch)| {
            let mut batch = batch.take(&pool)?;
            if shift > 0 {
                Arc::make_mut(&mut batch).shift(shift);
            }
            work(index, &batch)
        };
        context.workers().run(move || batches.into_par_iter().enumerate().with_max_len(1).map(of_batch).collect()).await
    }
}

/// A file that could not be read, and why.
pub(crate) type Unreadable = (Origin, Error);

/// The extracts that could be read, oldest first, and the files that could not.
#[derive(Debug, Default)]
pub(crate) struct Reads {
    pub extracts: Vec<ReadExtract>,
    pub unreadable: Vec<Unreadable>,
}

/// What reading needs, on any thread.
pub(crate) struct Reader {
    pub config: Arc<Config>,
    pub pool: Arc<SpillPool>,
    pub watermark: Arc<dyn Watermark>,
    pub mark: Mark,
    pub meter: Meter,
}

impl Reader {
    /// Reads the source's extracts, and those that are made of `replayed` rejects.
    pub(crate) async fn read_all(self: Arc<Self>, extracts: Vec<Extract>, replayed: &[PooledFrame]) -> Result<Reads> {
        let (tuning, total) = (&self.config.tuning, extracts.len() as u64);
        let reading: Vec<_> = extracts.into_iter().map(|extract| self.clone().read(extract)).collect();
        // More files than threads, so that the threads have work while others download.
        let mut reading = stream::iter(reading).buffer_unordered(tuning.workers.threads() * 2);
        let (mut reads, mut refused) = (Vec::new(), Vec::new());
        (tuning.progress.0)(Progress::Reading { done: 0, total });
        while let Some(read) = reading.try_next().await? {
            match read {
                Ok(read) => reads.push(read),
                Err(note) => refused.push(note),
            }
            (tuning.progress.0)(Progress::Reading { done: (reads.len() + refused.len()) as u64, total });
        }
        let first_replayed = reads.len();
        for rejects in replayed {
            let (reader, rejects) = (self.clone(), rejects.get(&self.pool)?);
            reads.extend(tuning.workers.run(move || reader.replay(&RejectRow::from_frame(&rejects)?)).await?);
        }
        for read in &mut reads[first_replayed..] {
            read.pack(0, &self.pool).await?;
        }
        sort(&mut reads);
        Ok(Reads { extracts: reads, unreadable: refused })
    }

    /// The kept cells of rejects, as extracts of the times at which they were read.
    fn replay(&self, rejects: &[RejectRow]) -> Result<Vec<ReadExtract>> {
        let mut places = rejects.iter();
        let read = |(kept, rows): (KeptRow, Vec<Vec<Value<'_>>>)| {
            let fields = (0..).zip(kept.columns).map(|(position, (name, ty))| Field { name, ty, position });
            let (mut batch, mut origin) = (Batch::new(fields.collect()), Origin::query("", kept.as_of));
            for (row, reject) in rows.into_iter().zip(&mut places) {
                origin.name.clone_from(&reject.file);
                match row.last() {
                    Some(Value::Boolean(true)) => batch.push_delete(reject.line, row),
                    _ => batch.push(reject.line, row),
                }
            }
            self.add(ReadExtract::new(origin, Coverage::Replay, self.config.query_source()), batch)
        };
        KeptRow::decode(rejects)?.into_iter().map(read).collect()
    }

    pub(super) async fn read(
        self: Arc<Self>,
        Extract { mut origin, mut batches }: Extract,
    ) -> Result<Result<ReadExtract, Unreadable>> {
        let (began, workers) = (Instant::now(), &self.config.tuning.workers);
        origin.as_of = origin.as_of.trunc_subsecs(6);
        let coverage = Coverage::of(&origin.kind, &self.config.shape);
        let mut read = ReadExtract::new(origin, coverage, self.config.query_source());
        let (mut next, mut position) = (batches.next().await, None);
        let mut reshaping = Reshaping::new(&read.origin.name, coverage.has_rows());
        while let Some(batch) = next {
            let reader = self.clone();
            batch.iter().for_each(|batch| self.meter.add(batch, &mut position, &self.config));
            let add = move || match batch.and_then(|batch| reader.reshape(batch, &mut reshaping, coverage)) {
                Ok(batch) => Ok(Ok((reader.add(read, batch)?, reshaping))),
                Err(error) if read.origin.etag().is_some() => Ok(Err((read.origin, error.coded(Code::Unreadable)))),
                Err(error) => Err(error.in_file(&read.origin.name)),
            };
            // The next batch is decoded while this one is profiled.
            let added;
            (added, next) = future::try_join(workers.run(add), batches.next().map(Ok)).await?;
            (read, reshaping) = match added {
                Ok(added) => added,
                Err(unreadable) => return Ok(Err(unreadable)),
            };
            read.pack(self.config.partition_bytes(), &self.pool).await?;
        }
        read.pack(0, &self.pool).await?;
        read.sections.shrink_to_fit();
        read.sections.iter_mut().for_each(|section| section.shards.shrink_to_fit());
        read.completed.took = TimeDelta::from_std(began.elapsed()).unwrap_or_default();
        Ok(Ok(read))
    }

    /// The batch as the stager reshapes it, with the delete markers that its values make.
    fn reshape(&self, batch: Batch, reshaping: &mut Reshaping, coverage: Coverage) -> Result<Batch> {
        if batch.fields.is_empty() {
            return Ok(batch);
        }
        let (stager, sheet) = (&self.config.stager, batch.sheet.clone());
        let on_sheet = |error: Error| sheet.iter().fold(error, |error, sheet| error.on_sheet(sheet));
        let mut batch = stager.reshape(batch, reshaping).map_err(on_sheet)?;
        if let Some((name, values)) = self.config.tuning.deleted_by_value.as_ref().filter(|_| coverage.has_rows()) {
            let headers = [vec![name.clone()], stager.headers_of(name)].concat();
            let field = field_of(&batch, &headers, "deleted_when").map_err(on_sheet)?;
            let flags = having(&batch, field, values).into_iter().zip(batch.delete_flags());
            batch.deletes = (0..).zip(flags).filter(|(_, (a, b))| a | b).map(|(row, _)| row).collect();
        }
        Ok(batch)
    }

    fn add(&self, mut read: ReadExtract, mut batch: Batch) -> Result<ReadExtract> {
        read.rows += batch.height() as u64 + batch.filtered;
        read.split_lines = batch.split_lines.take();
        read.filtered += batch.filtered;
        read.completed.token = batch.token.take().or(read.completed.token);
        read.notes.append(&mut batch.notes);
        if read.primary_key.is_empty() {
            read.primary_key = std::mem::take(&mut batch.primary_key);
        }
        // The last page of a source can be empty, down to its columns.
        if batch.fields.is_empty() && batch.lines.is_empty() && batch.malformed.is_empty() {
            return Ok(read);
        }
        if read.origin.etag().is_some() {
            read.cells_digest = digest::of_cells(read.cells_digest, &batch);
        }
        let is_delta = read.coverage.has_rows() && read.coverage != Coverage::Replay;
        if let Some(column) = self.watermark.resume(&self.mark).column.filter(|_| is_delta) {
            self.filter_delta(&mut read, &mut batch, &column)?;
        }
        let continues =
            |section: &mut Section| section.survey.fields == batch.fields && section.survey.sheet == batch.sheet;
        let mut section = read.sections.pop_if(continues).unwrap_or_else(|| Section {
            survey: Survey::of(&batch),
            shards: Vec::new(),
            latest: Vec::new(),
            outside: None,
        });
        section.outside = batch.outside.take();
        batch.title = Vec::new();
        self.config.stager.survey(&batch, &mut section.survey);
        for part in batch.into_parts() {
            section.latest.push(PooledBatch::new(part, &self.pool)?);
        }
        read.sections.push(section);
        Ok(read)
    }

    fn filter_delta(&self, read: &mut ReadExtract, batch: &mut Batch, column: &str) -> Result<()> {
        let cursors = cursors(batch, column, self.mark.high.or(read.completed.highest))?;
        read.completed.highest =
            cursors.iter().flatten().fold(read.completed.highest, |highest, cursor| match highest {
                Some(highest) => Some(highest.or_later(Some(*cursor))),
                None => Some(*cursor),
            });
        let ty = read.completed.highest.map_or(Type::Empty, Cursor::ty);
        let values = cursors.iter().map(|cursor| cursor.map_or(Value::Null, Cursor::value));
        let keep = self.watermark.filter(&self.mark, &ColumnBuilder::collect(column, ty, values))?;
        if keep.contains(&false) {
            read.filtered += keep.iter().filter(|keep| !**keep).count() as u64;
            batch.retain(&keep);
        }
        Ok(())
    }
}

/// Oldest first, and by path among equals: the order in which ties are settled.
pub(crate) fn sort(reads: &mut [ReadExtract]) {
    reads.sort_by(|a, b| (a.origin.as_of, &a.origin.name).cmp(&(b.origin.as_of, &b.origin.name)));
}

/// Each row's value in the source's cursor column. One of another kind than `like`, or than the first, counts as none.
pub(crate) fn cursors(batch: &Batch, column: &str, like: Option<Cursor>) -> Result<Vec<Option<Cursor>>> {
    let Some(field) = batch.fields.iter().position(|field| names::same(&field.name, column)) else {
        let nearest = names::suggestion(column, batch.fields.iter().map(|field| field.name.as_str()));
        return Err(Error::config(format!("the source has no cursor column {column:?}{nearest}"))
            .coded(Code::MissingColumn)
            .with_column(column));
    };
    let mut kind = like.map(Cursor::ty);
    Ok(batch
        .values(field)
        .map(|value| Cursor::of(value).filter(|cursor| cursor.ty() == *kind.get_or_insert(cursor.ty())))
        .collect())
}
