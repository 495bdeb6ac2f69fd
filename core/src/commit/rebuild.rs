//! Rebuilding: a run that starts from nothing, and first says what the source cannot give again.

use std::sync::Arc;

use futures::TryStreamExt;
use hashbrown::HashSet;
use polars::prelude::DataType;

use super::OpenTable;
use crate::config::{Config, Losses};
use crate::merge::without_keys;
use crate::names::{KEY, LOAD_ID, quoted};
use crate::partition::Partitioner;
use crate::plan::Recorded;
use crate::spill::Frames;
use crate::store::format::{Checkpoint, TableState, TypedBy};
use crate::store::records::FileRow;
use crate::store::schema::{DataColumn, Schema};
use crate::{Error, ErrorKind, OnDelete, Report, Result, Snapshot};

/// How many lost keys a message names.
const NAMED_KEYS: usize = 10;

/// What a table had before its rebuild.
pub(crate) struct Rebuild {
    choice: Losses,
    losses: Vec<String>,
    schema: Arc<Schema>,
    files: Vec<FileRow>,
    /// Its keys, where only they can show what a query has stopped giving.
    keys: Option<Frames>,
}

impl Rebuild {
    /// Makes `recorded` that of a table which has yet to be loaded. The ledger stays until the files have been read.
    pub(crate) fn begin(config: &Config, recorded: &mut Recorded, choice: Losses) -> Result<Self> {
        if recorded.schema.exists && !recorded.schema.own {
            return Err(Error::config("Landfall did not create this table, so it will not rebuild it"));
        }
        let fresh =
            TableState { last_load: recorded.state.last_load, rebuilt_in: recorded.load_id(), ..TableState::default() };
        let state = std::mem::replace(&mut recorded.state, fresh);
        let checkpoint = std::mem::take::<Checkpoint>(&mut recorded.checkpoint);
        let others = state.pipelines.iter().filter(|name| **name != config.name);
        let mut losses: Vec<_> = others.map(|name| format!("the rows that pipeline {name:?} loaded")).collect();
        losses.extend(state.last_delivery.map(|_| "the rows that were handed to `load`".into()));
        let shape = state.layout.map_or_else(|| config.shape.clone(), |layout| layout.shape);
        let is_timed_by_runs =
            checkpoint.has_queried() || (shape.snapshot == Some(Snapshot::Folder) && shape.layout().keeps_history);
        if is_timed_by_runs && !shape.layout().keeps_latest() {
            losses.push(format!("the `{}` rows from earlier reads of the source", shape.mode));
        }
        // The columns that someone else has added stay.
        let added = recorded.schema.columns.iter().filter(|column| column.typed_by == TypedBy::Store);
        let mut empty =
            Schema::new(&config.shape, None, Some(added.map(|column| column.def.clone()).collect()), &*config.sink);
        (empty.own, empty.exists) = (true, false);
        let empty = Arc::new(empty);
        let mut old = std::mem::replace(&mut recorded.schema, empty).with_key_of(&shape, &*config.sink);
        old.shape = shape.clone();
        let compares = checkpoint.has_queried() && shape.layout().keeps_latest() && old.exists;
        let keys = compares.then(Frames::default);
        Ok(Self { choice, losses, schema: Arc::new(old), files: Vec::new(), keys })
    }

    /// Drops what is stored, once the source has been read.
    pub(crate) async fn clear(&mut self, table: &mut OpenTable) -> Result<()> {
        if self.keys.is_some() {
            self.keys = Some(keys_of(table, &self.schema).await?);
        }
        self.losses.extend(written_by_others(table, &self.schema).await?);
        table.store.clear(self.schema.exists.then(|| self.schema.table())).await?;
        self.files = table.recorded.ledger.clear();
        Ok(())
    }

    /// Lists the losses in the report, or fails with them.
    pub(crate) async fn finish(mut self, table: &mut OpenTable, report: &mut Report) -> Result<()> {
        let rebuilt = table.recorded.state.layout.as_ref().map(|_| table.recorded.schema.table());
        table.store.finish_emptied(rebuilt).await?;
        let ledger = &mut table.recorded.ledger;
        let edited: HashSet<_> = ledger.files().filter(|file| file.overwritten).map(|file| file.id.clone()).collect();
        ledger.forget_edits();
        let refused: HashSet<_> = report.refused.iter().map(|refused| &refused.file).collect();
        self.files.sort_by(|a, b| a.path.cmp(&b.path));
        for file in &self.files {
            let fate = match () {
                _ if file.is_undone() && file.gone && !file.overwritten => continue,
                _ if file.gone => "is gone",
                _ if ledger.get(&file.id).is_some_and(FileRow::is_undone) => "stays undone",
                _ if refused.contains(&file.path) => "is now refused",
                _ if edited.contains(&file.id) => "was overwritten",
                _ => continue,
            };
            self.losses.push(format!("the rows of {}, which {fate}", file.path));
        }
        if !table.context.config.source.reads_files() {
            let lost =
                report.refused.iter().map(|refused| format!("the rows of {}, which is now refused", refused.file));
            self.losses.extend(lost);
        }
        if let Some(before) = self.keys {
            self.losses.extend(lost_keys(table, &self.schema, before).await?);
        }
        if self.choice == Losses::Refuse && !self.losses.is_empty() {
            let losses = self.losses.join("\n  ");
            return Err(Error::new(ErrorKind::Unconfirmed, format!("a rebuild would lose:\n  {losses}")));
        }
        report.notes.extend(self.losses.iter().map(|loss| format!("the rebuild loses {loss}")));
        Ok(())
    }
}

/// The rows that no load has written, and the values in columns that someone has added.
async fn written_by_others(table: &mut OpenTable, old: &Schema) -> Result<Vec<String>> {
    let stored = old.table();
    let is_added = |column: &&DataColumn| column.typed_by == TypedBy::Store && stored.find(&column.def.name).is_some();
    let added = old.columns.iter().filter(is_added).map(|column| column.def.name.clone());
    let columns: Vec<_> = [LOAD_ID.into()].into_iter().chain(added).collect();
    let (mut rows, mut filled) = (0, vec![0; columns.len()]);
    if old.exists {
        let mut pieces = table.store.pieces(&stored, &columns, None).await?;
        while let Some(piece) = pieces.try_next().await? {
            rows += piece.height();
            filled
                .iter_mut()
                .zip(&columns)
                .for_each(|(count, name)| *count += piece.height() - piece[&**name].null_count());
        }
    }
    let unloaded = (rows > filled[0]).then(|| format!("the rows that something else has added ({})", rows - filled[0]));
    let with_values = columns.iter().zip(filled).skip(1).filter(|(_, count)| *count > 0).map(|(name, _)| name);
    let columns = with_values.chain(old.unread().map(|def| &def.name));
    Ok(unloaded
        .into_iter()
        .chain(columns.map(|name| format!("the values in column {name:?}, which no load writes")))
        .collect())
}

/// The stored keys, made of a schema's key columns.
async fn keys_of(table: &mut OpenTable, schema: &Arc<Schema>) -> Result<Frames> {
    // A row that is flagged as deleted is a loss too.
    let mut schema = Schema::clone(schema);
    schema.shape.policy.on_delete = OnDelete::Remove;
    let schema = Arc::new(schema);
    let frames = table.store.current_rows(&schema, &schema.key_names(), &table.context.pool).await?;
    Ok(Frames { frames, layout: [(KEY.into(), DataType::String)].into() })
}

/// The loss of the rows whose keys the new table lacks. They are compared by the old key, which it may no longer have.
async fn lost_keys(table: &mut OpenTable, old: &Arc<Schema>, before: Frames) -> Result<Option<String>> {
    let new = Arc::new(table.recorded.schema.with_key_of(&old.shape, &*table.context.config.sink));
    if new.exists && new.check_has_key().is_err() {
        let key = &old.shape.key;
        return Ok(Some(format!(
            "any of its {} rows that the source no longer gives, as it lacks {key:?}",
            before.height()
        )));
    }
    let after = keys_of(table, &new).await?;
    let partitioner = Partitioner::new(&table.context, old);
    let compare = move || {
        let (mut count, mut named) = (0, Vec::new());
        for [before, after] in partitioner.split([before, after])? {
            let lost = without_keys(&before.stacked(&partitioner.pool)?, &after.stacked(&partitioner.pool)?)?;
            count += lost.height();
            named.extend(lost[KEY].str()?.iter().flatten().take(NAMED_KEYS - named.len()).map(quoted));
        }
        let more = if count > named.len() { " and others" } else { "" };
        Ok((count > 0)
            .then(|| format!("{count} of its rows, which the source no longer gives: {}{more}", named.join(", "))))
    };
    table.context.workers().run(compare).await
}
