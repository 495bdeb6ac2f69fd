//! An extract that is the whole table: its place among the other snapshots, the brake, and what is stored of it.

use chrono::{DateTime, Utc};
use polars::prelude::DataFrame;
use serde::{Deserialize, Serialize};

use super::OpenTable;
use crate::config::Config;
use crate::journal::{Kind, Op};
use crate::names::VERSION;
use crate::store::records::SnapshotRow;
use crate::value::constant;
use crate::{Change, Part, Result, Snapshots, Type, frames};

/// A snapshot may always lack this many keys, so that small tables can change.
const ALWAYS_ALLOWED: usize = 10;

/// Extracts that are the whole table at one time.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct WholeTable {
    pub time: DateTime<Utc>,
    pub name: String,
    /// A file's id in the ledger, which it keeps when it is renamed.
    pub source: String,
    /// Why its absences cannot be trusted, if they cannot.
    pub doubt: Option<String>,
    /// The names by which `accept` can let it past the brake.
    pub known_as: Vec<String>,
}

/// Where a snapshot stands among those that are stored.
#[derive(Debug)]
pub(crate) struct Standing {
    /// Whether one of its time or later is stored.
    pub is_late: bool,
    /// The one of its very time.
    pub rival: Option<SnapshotRow>,
    /// The time and name of each trusted one after it.
    pub later: Vec<(DateTime<Utc>, String)>,
}

/// How a snapshot compares with the table.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Shortfall {
    pub live: usize,
    pub absent: usize,
    pub has_no_rows: bool,
}

/// What a snapshot would delete, and another way out than `accept`.
pub(crate) type Excess = (String, &'static str);

impl Shortfall {
    pub(crate) fn excess(self, config: &Config) -> Option<Excess> {
        let Shortfall { live, absent, has_no_rows } = self;
        let allowed = ALWAYS_ALLOWED.max((config.tuning.max_delete_share * live as f64) as usize);
        let keys = if config.shape.layout().is_keyed { "keys" } else { "rows" };
        if has_no_rows && live > 0 {
            return Some((format!("has no rows, which would delete all {live} {keys}"), ""));
        }
        let cause = format!("lacks {absent} of the {live} {keys} that were live at its time");
        (absent > allowed).then_some((cause, ", or raise `max_delete_share`"))
    }
}

/// The stored snapshots of a time or later, oldest first.
pub(super) async fn since(table: &mut OpenTable, time: DateTime<Utc>) -> Result<Vec<SnapshotRow>> {
    if table.recorded.state.last_snapshot < Some(time) {
        return Ok(Vec::new());
    }
    let mut stored: Vec<SnapshotRow> = table.store.all().await?;
    stored.retain(|snapshot| snapshot.as_of >= time);
    stored.sort_by_key(|snapshot| snapshot.as_of);
    Ok(stored)
}

pub(super) fn trusted_after(snapshots: &[SnapshotRow], time: DateTime<Utc>) -> Vec<(DateTime<Utc>, String)> {
    let later = snapshots.iter().filter(|other| other.trusted && other.as_of > time);
    later.map(|other| (other.as_of, other.file.clone())).collect()
}

impl WholeTable {
    pub(crate) async fn standing(&self, table: &mut OpenTable) -> Result<Standing> {
        let others = since(table, self.time).await?;
        Ok(Standing {
            is_late: !others.is_empty(),
            rival: others.first().filter(|other| other.as_of == self.time).cloned(),
            later: trusted_after(&others, self.time),
        })
    }

    pub(crate) fn doubt_note(&self) -> Option<String> {
        self.doubt.as_ref().map(|doubt| format!("{}: no key is taken to be absent, because {doubt}", self.name))
    }

    /// Why it is refused, if it would delete too much.
    pub(crate) fn brake(&self, table: &mut OpenTable, standing: &Standing, shortfall: Shortfall) -> Option<String> {
        let config = &table.context.config;
        // An upserted table no longer knows which keys were live before its last snapshot, and keeps them all anyway.
        let knows_live = standing.later.is_empty() || config.shape.layout().keeps_history;
        let excess = Shortfall { absent: if knows_live { shortfall.absent } else { 0 }, ..shortfall }.excess(config)?;
        self.refusal(table, "the snapshot", excess)
    }

    /// Why it is refused for what it would do to the table or to a scope, unless `accept` lets it through.
    pub(crate) fn refusal(&self, table: &mut OpenTable, subject: &str, (cause, or_else): Excess) -> Option<String> {
        let way_out = self.use_acceptance(table).err()?;
        Some(format!("{subject} {cause}; if that is right, {way_out}{or_else}"))
    }

    /// A query or an overwritten file keeps its name, so a name left in `accept` must not take the brake off for good.
    fn use_acceptance(&self, table: &mut OpenTable) -> Result<(), &'static str> {
        let tuning = &table.context.config.tuning;
        let used = &mut table.recorded.checkpoint.accepted;
        let named: Vec<_> = tuning.accept.iter().filter(|name| self.known_as.contains(name)).collect();
        match named.iter().find(|name| !used.contains(name)) {
            Some(_) if self.doubt.is_some() || tuning.max_delete_share >= 1.0 => {}
            Some(name) => used.push((*name).clone()),
            None if named.is_empty() => return Err("name it in `accept`"),
            None => return Err("run once without its name in `accept`, where it has been used, and then put it back"),
        }
        Ok(())
    }

    /// Stores the facts that a late snapshot will need, before this one is merged.
    ///
    /// A table that is not made of snapshots has none. There the absences are stored as tombstones.
    pub(crate) async fn record(&self, table: &mut OpenTable, standing: &Standing) -> Result<()> {
        if table.context.config.shape.snapshot.is_none() {
            return Ok(());
        }
        if standing.rival.is_some() {
            let part = table.recorded.schema.by_key(Part::Unobserved);
            let micros = self.time.timestamp_micros();
            let of_this_time = move |rows: DataFrame| {
                let times = frames::column(&rows, VERSION)?.datetime()?.physical().clone();
                frames::filter(&rows, times.iter().map(|time| time == Some(micros)).collect())
            };
            let outdated = table.store.scan_where(&part, &part.names(), of_this_time).await?;
            let inverse = Kind::Inverse { part: Part::Unobserved, op: Op::Insert, hashed: Vec::new() };
            table.journal(inverse, Some(outdated.clone())).await?;
            table.store.write(&part, &[Change::Delete(outdated)]).await?;
        }
        let state = &mut table.recorded.state;
        state.last_snapshot = state.last_snapshot.max(Some(self.time));
        let row = self.row(table);
        table.store.put(&[row]).await
    }

    fn row(&self, table: &OpenTable) -> SnapshotRow {
        SnapshotRow {
            as_of: self.time,
            file: self.name.clone(),
            source: self.source.clone(),
            trusted: self.doubt.is_none(),
            load_id: table.recorded.load_id(),
        }
    }

    /// Ends its entries in the journal, once its rows, which have these columns, are merged.
    pub(crate) async fn close(&self, table: &mut OpenTable, standing: Standing, content: Vec<String>) -> Result<()> {
        if table.context.config.shape.snapshot.is_none() {
            return Ok(());
        }
        let (row, follows_files) = (self.row(table), table.recorded.schema.is_mirror());
        table.journal(Kind::Snapshot { row, content, follows_files, replaced: standing.rival }, None).await
    }

    /// What a merge must know of it, in a table that is made of snapshots.
    pub(crate) fn for_merge(&self, table: &OpenTable, standing: &Standing) -> Option<Snapshots> {
        let follows_files = table.recorded.schema.is_mirror();
        let snapshots =
            Snapshots { time: self.time, trusted: self.doubt.is_none(), follows_files, later: standing.later.clone() };
        table.context.config.shape.snapshot.map(|_| snapshots)
    }

    /// Stores keys that it says nothing of, because their rows were rejected.
    pub(crate) async fn record_unobserved(&self, table: &mut OpenTable, keys: DataFrame) -> Result<()> {
        let shape = &table.context.config.shape;
        if shape.snapshot.is_none() || !shape.layout().is_keyed {
            return Ok(());
        }
        let time = constant(VERSION, Type::TimestampUtc, self.time.into(), keys.height());
        let keys = frames::with(keys, [time])?;
        table.journal(Kind::Unobserved { time: self.time }, Some(keys.clone())).await?;
        table.store.replace(&table.recorded.schema.by_key(Part::Unobserved), keys).await
    }
}
