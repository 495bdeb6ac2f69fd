//! Stores the snapshots of scopes, and takes out the appended rows that they replace.

use polars::prelude::{Column, DataFrame};

use super::OpenTable;
use crate::journal::{Undone, with_position};
use crate::merge::Timetable;
use crate::store::records::{Record, ScopeRow};
use crate::{Change, Error, Merged, Part, Result, Stored, frames};

impl OpenTable {
    /// Deletes the appended rows with these numbers.
    pub(crate) async fn remove_appended(&mut self, numbers: &DataFrame) -> Result<()> {
        let schema = self.recorded.schema.clone();
        let table = schema.table();
        let rows = self.store.fetch(&table, &frames::select(numbers, &table.key)?).await?;
        if rows.height() == 0 {
            return Ok(());
        }
        let merged = Merged { changes: vec![(Part::Rows, Change::Delete(rows.clone()))], ..Merged::default() };
        let (recorder, changes) = (self.recorder(&schema, self.recorded.load_id()), merged.changes.clone());
        let entries =
            move || recorder.map_or(Ok(Vec::new()), |it| it.pieces(it.inverses(&changes, &Stored::default())?));
        let workers = self.context.workers().clone();
        if let Some(refused) = self.write_merged(&schema, &merged, workers.run(entries)).await?.first() {
            return Err(Error::storage(format!(
                "the sink would not delete a row that is replaced: {}",
                refused.reason
            )));
        }
        match self.context.lists_changes() {
            true => self.list(&schema, &merged.changes, &with_position(rows)?).await,
            false => Ok(()),
        }
    }

    /// All the snapshots of scopes, once the `changed` loads stand or are undone as `undone` says.
    pub(super) async fn timetable_after(&mut self, changed: &[i64], undone: &Undone) -> Result<Timetable> {
        let mut rows: Vec<ScopeRow> = self.store.all().await?;
        rows.iter_mut()
            .filter(|row| changed.contains(&row.load_id))
            .for_each(|row| row.undone = undone.has(row.load_id));
        Ok(Timetable::new(rows))
    }

    /// Stores that.
    pub(super) async fn undo_scopes(&mut self, changed: Vec<i64>, undone: Undone) -> Result<()> {
        let table = ScopeRow::table();
        let marked = move |rows: DataFrame| {
            let loads = rows["load_id"].i64()?.clone();
            let is_undone: Vec<_> = loads.iter().map(|load| load.is_some_and(|load| undone.has(load))).collect();
            let rows = frames::with(rows, [Column::new("undone".into(), is_undone)])?;
            frames::filter_by(&rows, |row| loads.get(row).is_some_and(|load| changed.contains(&load)))
        };
        let rows = self.store.scan_where(&table, &table.names(), marked).await?;
        self.store.write(&table, &[Change::Update(rows)]).await
    }
}
