//! Rejected rows: each is stored once for its place, and marked resolved when that place loads or is gone.
//!
//! A reject notes the last load that rejected it. At the end of a run, one scan resolves the others of each extract
//! that was read whole, so no list of them is kept in memory.

use std::sync::Arc;

use async_trait::async_trait;
use hashbrown::{HashMap, HashSet};
use polars::prelude::DataFrame;
use serde::{Deserialize, Serialize};

use super::OpenTable;
use super::writer::{BLAMED, REASON};
use crate::batch::Line;
use crate::config::Context;
use crate::ingest::{BATCH, StagedGroup};
use crate::names::{AS_OF, CURSOR, DELETED, FILE, KEY, LINE, SHEET, VERSION, cell_address, is_reserved, same};
use crate::plan::REFUSED_ROWS;
use crate::round::Round;
use crate::spill::{Parcel, PooledFrame};
use crate::stage::digest;
use crate::store::format::RejectSummary;
use crate::store::records::{Record, RejectRow};
use crate::store::rejects::{KeptRow, Places, place, row_json, storable};
use crate::value::constant;
use crate::{Change, Code, ColumnBuilder, Report, Result, Type, Values, frames};

/// How many rejects are made or written at a time.
pub(super) const CHUNK: usize = 8192;

/// What a run has done to the stored rejects.
#[derive(Debug, Default)]
pub(super) struct RejectLog {
    pub has_changed: bool,
    pub seen: Seen,
    /// The places of the open rejects of the pipeline's queries, once they are needed.
    of_queries: Option<Places>,
    /// The source, place and [`KEY`] of the open rejects of its deliveries, once they are needed.
    of_deliveries: Option<DataFrame>,
}

/// The rejects that a run would have met again, if they were still there.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Seen {
    /// The sources that were read whole.
    whole: HashSet<String>,
    /// Whether all the kept rows that staging had rejected were staged again.
    has_replayed: bool,
}

impl Seen {
    pub(super) fn is_empty(&self) -> bool {
        self.whole.is_empty() && !self.has_replayed
    }
}

pub(crate) fn note_whole(table: &mut OpenTable, source: &str) {
    table.rejects.seen.whole.insert(source.into());
}

pub(crate) fn note_replayed(table: &mut OpenTable) {
    table.rejects.seen.has_replayed = true;
}

/// Stores rejects, and lists them in a report. One that is stored just so keeps the load that first rejected it.
pub(super) async fn store(table: &mut OpenTable, mut rejects: Vec<RejectRow>, report: &mut Report) -> Result<()> {
    report.outcomes.rejected += rejects.len() as u64;
    report.list_rejects(rejects.iter().map(Into::into));
    let mut places = HashSet::new();
    rejects.retain(|reject| places.insert((reject.source.clone(), reject.place.clone())));
    let part = RejectRow::table();
    if table.recorded.has_open_rejects() && !rejects.is_empty() {
        table.store.ensure(&part).await?;
        let stored = table.store.fetch(&part, &frames::select(&RejectRow::to_frame(&rejects)?, &part.key)?).await?;
        let stored = RejectRow::from_frame(&stored)?;
        let open = stored.iter().filter(|old| old.resolved_by.is_none());
        let open: HashMap<_, _> = open.map(|old| ((&old.source, &old.place), old)).collect();
        for new in &mut rejects {
            let old = open.get(&(&new.source, &new.place));
            let is_same = |old: &&&RejectRow| (&old.file, &old.reason, &old.row) == (&new.file, &new.reason, &new.row);
            new.load_id = old.filter(is_same).map_or(new.load_id, |old| old.load_id);
        }
    }
    table.rejects.has_changed |= !rejects.is_empty();
    table.store.put(&rejects).await
}

/// Stores the rejects that staging has made.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoreRejects;

impl StoreRejects {
    pub(super) async fn run(table: &mut OpenTable, rejects: Vec<Parcel<PooledFrame>>) -> Result<Report> {
        let (context, mut report) = (table.context.clone(), Report::default());
        let shares = context.deal(rejects, |rejects| rejects.bytes).await?;
        context.run(Self, table, shares).await?.into_iter().for_each(|stored| report.absorb(stored));
        Ok(report)
    }
}

#[async_trait]
impl Round for StoreRejects {
    const NAME: &str = "store rejects";
    type Site = OpenTable;
    type Input = Vec<Parcel<PooledFrame>>;
    type Output = Report;

    async fn task(self: Arc<Self>, context: &Context, table: &mut OpenTable, parcels: Self::Input) -> Result<Report> {
        let mut report = Report::default();
        for rejects in Parcel::open_all(parcels, &context.pool).await? {
            let rejects = rejects.get(&context.pool)?;
            for start in (0..rejects.height()).step_by(CHUNK) {
                store(table, RejectRow::from_frame(&rejects.slice(start as i64, CHUNK))?, &mut report).await?;
            }
        }
        Ok(report)
    }
}

/// Stores staged rows that were not written, which have their reasons, and counts them by source.
pub(crate) async fn store_unwritten(
    table: &mut OpenTable,
    group: &StagedGroup,
    rows: &DataFrame,
    code: Code,
    counts: &mut HashMap<String, u64>,
    report: &mut Report,
) -> Result<()> {
    let mut twins = HashMap::new();
    for start in (0..rows.height()).step_by(CHUNK) {
        let rejects = of_unwritten(table, group, &rows.slice(start as i64, CHUNK), code, &mut twins)?;
        rejects.iter().for_each(|reject| *counts.entry_ref(&reject.source).or_default() += 1);
        store(table, rejects, report).await?;
    }
    Ok(())
}

/// How a reason reads when it is the sink's.
pub(super) fn sink_reason(reason: &str) -> String {
    storable(&format!("the sink refused the row: {reason}"))
}

fn of_unwritten(
    table: &OpenTable,
    group: &StagedGroup,
    rows: &DataFrame,
    code: Code,
    twins: &mut HashMap<String, u64>,
) -> Result<Vec<RejectRow>> {
    let shape = &table.context.config.shape;
    let load_id = table.recorded.load_id();
    let mut names = frames::names_of(rows);
    names.retain(|name| {
        !is_reserved(name) || [KEY, VERSION, DELETED, CURSOR, AS_OF, FILE, SHEET, LINE].contains(&&**name)
    });
    let values = Values::of_frame(&frames::select(rows, &names)?)?;
    let versions = rows.column(VERSION).ok().map(Values::new).transpose()?;
    let (keys, lines) = (rows[KEY].str()?, rows[LINE].i64()?);
    let (reasons, blamed) = (rows[REASON].str()?, rows[BLAMED].str()?);
    let columns: Vec<_> = names.iter().cloned().zip(values.iter().map(|values| Some(values.ty()))).collect();
    let sheets = group.sheets();
    let mut encoders = HashMap::new();
    let reject = |(row, batch): (usize, u32)| {
        let (extract, sheet) = sheets.of(batch);
        let read = &extract.read;
        let line = lines.get(row).unwrap_or_default() as u64;
        let key = keys.get(row).unwrap_or_default();
        let reason = reasons.get(row).unwrap_or_default();
        let cells = || names.iter().zip(&values).map(|(name, values)| (name.as_str(), values.get(row)));
        let is_blamed = |name: &str| blamed.get(row).is_some_and(|column| same(column, name));
        let position = sheet.columns.iter().find(|column| is_blamed(&column.name)).and_then(|column| column.position);
        // A query's row is known by its key. Equal appended rows and the versions of a history must not share one.
        let of_query = match versions.as_ref().filter(|_| shape.layout().keeps_history && !shape.is_timed()) {
            Some(versions) => Some(versions.get(row).to_string()),
            None if shape.layout().is_keyed || read.origin.etag().is_some() => None,
            None => Some(*twins.entry_ref(key).and_modify(|seen| *seen += 1).or_default())
                .filter(|seen| *seen > 0)
                .map(|seen| seen.to_string()),
        };
        let encode = encoders.entry(batch).or_insert_with(|| {
            KeptRow { columns: columns.clone(), as_of: read.origin.as_of, is_feed: read.coverage.is_feed() }.encoder()
        });
        RejectRow {
            source: read.source.clone(),
            place: match read.origin.etag() {
                Some(_) => place(sheet.name.as_deref(), line),
                None => digest::of_texts([key].into_iter().chain(of_query.as_deref())),
            },
            pipeline: table.context.config.name.clone(),
            file: read.origin.name.clone(),
            sheet: sheet.name.clone(),
            line: Line(line).shown(),
            cell: cell_address(position.unwrap_or(0), Line(line).shown()),
            column: blamed.get(row).map(String::from),
            value: cells()
                .find(|(name, _)| is_blamed(name))
                .map(|(_, value)| storable(&value.to_string()))
                .unwrap_or_default(),
            reason: if code == Code::SinkRefused { sink_reason(reason) } else { storable(reason) },
            key: Some(key.into()),
            row: row_json(cells().filter(|(name, _)| !is_reserved(name))),
            load_id,
            resolved_by: None,
            code: Some(code.name()),
            seen_in: Some(load_id),
            cells: (code == Code::SinkRefused).then(|| encode(&mut cells().map(|(_, value)| value))),
        }
    };
    Ok(frames::row_numbers(rows, BATCH)?.into_iter().enumerate().map(reject).collect())
}

/// Marks the rejects with these sources and places as resolved by this load.
pub(super) async fn resolve(table: &mut OpenTable, places: &DataFrame) -> Result<()> {
    let load = constant("resolved_by", Type::Integer, table.recorded.load_id().into(), places.height());
    let resolved = frames::with(frames::select(places, ["source", "place"])?, [load])?;
    table.rejects.has_changed |= resolved.height() > 0;
    table.store.write(&RejectRow::table(), &[Change::Update(resolved)]).await
}

/// Takes over the open rejects that this pipeline had under a former name.
pub(crate) async fn inherit(table: &mut OpenTable, former: &str) -> Result<()> {
    let mut inherited = Vec::new();
    let take = |piece: DataFrame| {
        let pipelines = piece["pipeline"].str()?;
        let own = frames::filter_by(&piece, |row| pipelines.get(row) == Some(former))?;
        let name = constant("pipeline", Type::Text, table.context.config.name.as_str().into(), own.height());
        inherited.push(PooledFrame::new(frames::with(own, [name])?, &table.context.pool)?);
        Ok(())
    };
    table.store.scan_open_rejects(&["source", "place", "pipeline"], take).await?;
    for rejects in inherited {
        table.rejects.has_changed |= rejects.height > 0;
        let rejects = frames::select(&rejects.get(&table.context.pool)?, ["source", "place", "pipeline"])?;
        table.store.write(&RejectRow::table(), &[Change::Update(rejects)]).await?;
    }
    Ok(())
}

/// Resolves the rejects that a query had, before this run, for keys that it has now loaded or deleted.
pub(crate) async fn resolve_keys(table: &mut OpenTable, loaded: &DataFrame) -> Result<()> {
    if !table.recorded.has_open_rejects() {
        return Ok(());
    }
    if table.context.config.delivered.is_some() {
        return resolve_delivered(table, loaded).await;
    }
    let source = table.context.config.query_source();
    if table.rejects.of_queries.is_none() {
        let mut open = table.store.open_places(HashSet::from([&*source]), None).await?;
        table.rejects.of_queries = Some(open.remove(&source).unwrap_or_default());
    }
    let Some(open) = table.rejects.of_queries.as_ref().filter(|open| !open.is_empty()) else { return Ok(()) };
    let places = loaded[KEY].str()?.iter().flatten().map(|key| digest::of_texts([key]));
    let places: HashSet<_> = places.filter(|place| open.contains(place)).collect();
    let places = ColumnBuilder::collect("place", Type::Text, places.iter().map(|place| place.as_str().into()));
    let source = constant("source", Type::Text, source.as_str().into(), places.len());
    resolve(table, &DataFrame::new(places.len(), vec![source, places])?).await
}

/// A mended delivery is a new one, so its rows resolve the rejects of earlier ones by their keys.
async fn resolve_delivered(table: &mut OpenTable, loaded: &DataFrame) -> Result<()> {
    if table.rejects.of_deliveries.is_none() {
        let (mut open, recorded) = (Vec::new(), &table.recorded);
        let take = |piece: DataFrame| {
            let (sources, loads) = (piece["source"].str()?, piece["seen_in"].i64()?);
            let is_earlier = |row| {
                let is_delivered = sources.get(row).is_some_and(|source| recorded.ledger.get(source).is_some());
                is_delivered && loads.get(row) != Some(recorded.load_id())
            };
            let earlier = frames::filter_by(&piece, is_earlier)?;
            let key = frames::renamed(&earlier["key"], KEY);
            open.push(frames::with(earlier, [key])?);
            Ok(())
        };
        table.store.scan_open_rejects(&["source", "place", "seen_in", "key"], take).await?;
        let layout = ["source", "place", KEY].map(|name| (name.to_string(), Type::Text.dtype()));
        table.rejects.of_deliveries = Some(frames::stack(&open, &layout)?);
    }
    let mended = crate::merge::with_keys(&table.rejects.of_deliveries.clone().unwrap_or_default(), loaded)?;
    resolve(table, &mended).await
}

/// Resolves what the extracts that were read whole did not reject again.
pub(super) async fn resolve_rest(table: &mut OpenTable, seen: &Seen) -> Result<()> {
    let Seen { whole, has_replayed } = seen;
    if seen.is_empty() {
        return Ok(());
    }
    let load_id = table.recorded.load_id();
    let of_queries = table.context.config.query_source();
    let mut resolved = Vec::new();
    let take = |piece: DataFrame| {
        let (sources, loads, codes) = (piece["source"].str()?, piece["seen_in"].i64()?, piece["code"].str()?);
        let is_resolved = |row| {
            let source = sources.get(row).unwrap_or_default();
            let was_replayed = *has_replayed && source == of_queries && is_replayed(Code::named(codes.get(row)));
            loads.get(row) != Some(load_id) && (whole.contains(source) || was_replayed)
        };
        let places = frames::select(&frames::filter_by(&piece, is_resolved)?, ["source", "place"])?;
        resolved.push(PooledFrame::new(places, &table.context.pool)?);
        Ok(())
    };
    table.store.scan_open_rejects(&["source", "place", "seen_in", "code"], take).await?;
    for places in resolved {
        resolve(table, &places.get(&table.context.pool)?).await?;
    }
    Ok(())
}

/// Whether a query's reject of this kind has its cells kept as the source gave them.
fn is_replayed(code: Code) -> bool {
    !matches!(code, Code::SinkRefused | Code::KeyCollision | Code::MalformedRow | Code::Other)
}

/// Counts the pipeline's open rejects, and sets the time of their next retry.
pub(super) async fn summarise(table: &mut OpenTable) -> Result<RejectSummary> {
    let before = table.recorded.checkpoint.rejects;
    let config = table.context.config.clone();
    let gives_up = config.accepts(REFUSED_ROWS, &table.recorded.checkpoint);
    if gives_up {
        table.recorded.checkpoint.accepted.push(REFUSED_ROWS.into());
        table.recorded.checkpoint.retries_from = table.recorded.load_id() + 1;
    }
    let mut summary = before.unwrap_or_default();
    if table.rejects.has_changed || gives_up || (before.is_none() && table.recorded.has_open_rejects()) {
        summary = RejectSummary::default();
        let retries_from = table.recorded.checkpoint.retries_from;
        let awaits = |code: Option<&str>| matches!(Code::named(code), Code::SinkRefused | Code::NotFound);
        let count = |piece: DataFrame| {
            let (pipelines, codes, loads) = (piece["pipeline"].str()?, piece["code"].str()?, piece["load_id"].i64()?);
            for row in (0..piece.height()).filter(|row| pipelines.get(*row) == Some(&config.name)) {
                let load_id = loads.get(row).unwrap_or_default();
                summary.open += 1;
                if awaits(codes.get(row)) && load_id >= retries_from {
                    summary.awaiting += 1;
                    summary.newest = summary.newest.max(load_id);
                }
            }
            Ok(())
        };
        table.store.scan_open_rejects(&["pipeline", "code", "load_id"], count).await?;
    }
    summary.schedule(&before.unwrap_or_default(), table.context.started);
    table.recorded.checkpoint.rejects = Some(summary);
    Ok(summary)
}
