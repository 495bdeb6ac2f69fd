//! Creates a table and its bookkeeping ahead of any run, so that runs need not change the schema.

use super::Pipeline;
use crate::plan::check;
use crate::store::Store;
use crate::store::format::{TABLE_STATE, TableState};
use crate::store::records::{ChangeRow, FileRow, LoadRow, PrintRow, Record, RejectRow, ScopeRow, SnapshotRow};
use crate::{Access, ColumnDef, Part, Result};

impl Pipeline {
    /// Creates the table with these columns, or adds and widens columns until it has them, and creates all the
    /// bookkeeping. Nothing is dropped. A run whose extracts have no other columns then changes no definition.
    pub async fn define(&self, columns: &[ColumnDef]) -> Result<()> {
        self.defined(columns, Access::Write).await?.commit().await
    }

    /// Does what [`Pipeline::define`] would, in a transaction that it never commits.
    pub async fn preview_define(&self, columns: &[ColumnDef]) -> Result<()> {
        self.defined(columns, Access::Preview).await.map(drop)
    }

    async fn defined(&self, columns: &[ColumnDef], access: Access) -> Result<Store> {
        let (config, shape) = (&self.0, &self.0.shape);
        let mut store = Store::open(&*config.sink, access, &config.tuning.workers).await?;
        let mut state: TableState = store.state(TABLE_STATE)?;
        let old = store.schema(&*config.sink, shape, state.layout.as_ref()).await?;
        check(config, &state, &old)?;

        let stored = |column: &ColumnDef| ColumnDef { name: config.sink.column_name(&column.name), ..column.clone() };
        let mut new = old.clone();
        new.declare(&columns.iter().map(stored).collect::<Vec<_>>());
        new.check_has_key()?;
        store.define(&old, &new).await?;
        let (appends, snapshots) = (!shape.layout().is_keyed, shape.snapshot.is_some());
        let sights = new.keeps_versions_apart() || (shape.layout().keeps_history && shape.has_unshown_versions());
        let parts = [
            (true, LoadRow::table()),
            (true, RejectRow::table()),
            (config.source.reads_files(), FileRow::table()),
            (config.source.reads_files(), PrintRow::table()),
            (snapshots && !shape.is_scoped(), SnapshotRow::table()),
            (shape.is_scoped(), ScopeRow::table()),
            (snapshots && !appends, new.by_key(Part::Unobserved)),
            (config.tuning.keep_changes_days > 0, ChangeRow::table()),
            (sights, new.by_key(Part::Sightings)),
            (true, new.by_key(if appends { Part::Appended } else { Part::Tombstones })),
        ];
        for (_, table) in parts.iter().filter(|(needed, _)| *needed) {
            store.ensure(table).await?;
        }
        state.layout = Some(new.recorded());
        store.set_state(TABLE_STATE, &state).await?;
        Ok(store)
    }
}
