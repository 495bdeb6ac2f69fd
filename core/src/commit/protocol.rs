//! How rows and their bookkeeping are written so that a crash leaves them in step.

use std::sync::Arc;

use hashbrown::HashSet;
use polars::prelude::{Column, DataFrame};

use super::OpenTable;
use crate::journal::Piece;
use crate::merge::distinct;
use crate::names::{BEFORE, KEY, REFUSED, VERSION};
use crate::plan::Recorded;
use crate::store::format::TABLE_STATE;
use crate::store::schema::Schema;
use crate::store::{Store, rows};
use crate::{Abilities, Access, Change, Merged, Part, RefusedRow, Result, Stored, Workers, frames};
use futures::future::{Either, join, ready};

pub(super) enum Protocol {
    /// Everything commits together. A write with a refused row changes nothing.
    Atomic,
    /// Rows are durable as they are written, and stay if others are refused. What guards them is stored first.
    WriteAhead {
        /// In a preview, the changes to the rows so far, which such a sink does not keep.
        unwritten: Option<Vec<Change>>,
    },
}

impl Protocol {
    pub(super) fn of(abilities: Abilities, access: Access) -> Self {
        match abilities.atomic {
            true => Protocol::Atomic,
            false => Protocol::WriteAhead { unwritten: (access == Access::Preview).then(Vec::new) },
        }
    }

    pub(super) fn is_atomic(&self) -> bool {
        matches!(self, Protocol::Atomic)
    }

    /// Fetched rows as a preview has left them.
    pub(super) fn as_previewed(&self, rows: DataFrame, schema: &Schema) -> Result<DataFrame> {
        match self {
            Protocol::WriteAhead { unwritten: Some(unwritten) } if rows.width() > 0 => {
                let key = schema.table().key;
                unwritten.iter().try_fold(rows, |rows, change| change.applied_to(&rows, &key))
            }
            _ => Ok(rows),
        }
    }

    /// Stores what must be there before a merge's rows are.
    ///
    /// That is their versions, so that no crash lets an older row follow. An appended row can be written twice, but
    /// that it was written cannot be taken back, so there only the row numbers go first.
    async fn before_rows(&self, store: &mut Store, recorded: &mut Recorded, merged: &Merged) -> Result<()> {
        match self {
            Protocol::Atomic => Ok(()),
            _ if recorded.schema.shape.layout().is_keyed => {
                store.write_bookkeeping(&recorded.schema, &merged.changes).await
            }
            _ => {
                recorded.state.numbered += merged.outcomes.inserted as i64;
                store.set_state(TABLE_STATE, &recorded.state).await
            }
        }
    }

    /// Stores the rest, once the sink has taken all the rows.
    async fn after_rows(&self, store: &mut Store, recorded: &mut Recorded, merged: &Merged) -> Result<()> {
        let is_keyed = recorded.schema.shape.layout().is_keyed;
        if self.is_atomic() && !is_keyed {
            recorded.state.numbered += (merged.outcomes.inserted + merged.outcomes.stale) as i64;
        }
        if self.is_atomic() || !is_keyed {
            store.write_bookkeeping(&recorded.schema, &merged.changes).await?;
        }
        Ok(())
    }

    /// Writes a merge's changes to the table, and returns the rows that the sink refuses.
    async fn write_rows(
        &mut self,
        store: &mut Store,
        workers: &Workers,
        schema: &Arc<Schema>,
        changes: &[(Part, Change)],
    ) -> Result<Vec<RefusedRow>> {
        let rows = changes.iter().enumerate().filter(|(_, change)| change.0 == Part::Rows);
        let (indices, rows): (Vec<_>, Vec<_>) = rows.map(|(index, change)| (index, change.1.clone())).unzip();
        let for_worker = schema.clone();
        let fitted: Vec<_> =
            workers.run(move || rows.iter().map(|change| rows::fitted(change, &for_worker)).collect()).await?;
        let refused = store.apply(&schema.table(), &fitted, if self.is_atomic() { &[] } else { &[KEY] }).await?;
        if let Protocol::WriteAhead { unwritten: Some(unwritten) } = self
            && schema.shape.layout().is_keyed
        {
            for (index, change) in fitted.iter().enumerate() {
                let refused: HashSet<_> = refused.iter().filter(|row| row.change == index).map(|row| row.row).collect();
                let rows = frames::select_present(change.rows(), schema.table().names())?;
                unwritten.push(change.with_rows(frames::filter_by(&rows, |row| !refused.contains(&row))?));
            }
        }
        Ok(refused.into_iter().map(|row| RefusedRow { change: indices[row.change], ..row }).collect())
    }
}

impl OpenTable {
    /// Writes a merge's rows, bookkeeping and entries, and returns the rows that the sink refuses. If there are any,
    /// it leaves no entries.
    pub(super) async fn write_merged(
        &mut self,
        schema: &Arc<Schema>,
        merged: &Merged,
        entries: impl Future<Output = Result<Vec<Piece>>>,
    ) -> Result<Vec<RefusedRow>> {
        let (ahead, behind) = match self.protocol.is_atomic() {
            true => (0..0, Either::Left(entries)),
            false => (self.journal_pieces(entries.await?).await?, Either::Right(ready(Ok(Vec::new())))),
        };
        let Self { context, store, recorded, protocol, .. } = self;
        protocol.before_rows(store, recorded, merged).await?;
        let rows = protocol.write_rows(store, context.workers(), schema, &merged.changes);
        let (refused, behind) = join(rows, behind).await;
        let refused = refused?;
        if !refused.is_empty() {
            return self.retract(ahead).await.map(|()| refused);
        }
        protocol.after_rows(store, recorded, merged).await?;
        self.journal_pieces(behind?).await?;
        Ok(refused)
    }
}

/// Takes back the versions of writes that were refused after their run had ended.
pub(super) async fn take_back_refused(store: &mut Store, schema: &Schema) -> Result<()> {
    let refused: Vec<String> = store.state(REFUSED)?;
    let table = schema.by_key(Part::Sightings);
    let sightings = store.fetch(&table, &distinct(&Column::new(KEY.into(), refused).into_frame())?).await?;
    if let Ok(before) = sightings.column(BEFORE) {
        let before = frames::with(frames::select(&sightings, [KEY])?, [frames::renamed(before, VERSION)])?;
        store.write(&table, &[Change::Update(before)]).await?;
    }
    store.set_state(REFUSED, &Vec::<String>::new()).await
}

/// Puts the bookkeeping of some keys back as it was fetched.
pub(super) async fn restore(store: &mut Store, schema: &Schema, keys: &DataFrame, stored: &Stored) -> Result<()> {
    for (part, rows) in [(Part::Tombstones, &stored.tombstones), (Part::Sightings, &stored.sightings)] {
        store.write(&schema.by_key(part), &[Change::Delete(keys.clone()), Change::Insert(rows.clone())]).await?;
    }
    Ok(())
}
