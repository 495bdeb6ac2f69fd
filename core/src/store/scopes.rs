//! Reads the snapshots and the rows of some scopes.

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use polars::prelude::{Column, DataFrame};
use serde::{Deserialize, Serialize};

use super::Store;
use super::format::KeyCase;
use super::records::{Record, ScopeRow};
use super::schema::Schema;
use crate::merge::{Rows, Scoping, Timetable, distinct, find_in};
use crate::names::KEY;
use crate::round::SmallFrame;
use crate::{Result, Type, frames};

/// Some scopes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Among {
    pub scoping: Scoping,
    /// Each one's text, as [`KEY`].
    pub texts: SmallFrame,
    /// The values of their columns, if those are known and an index is likely to beat a scan.
    pub values: Option<SmallFrame>,
}

impl Store {
    /// The snapshots of the scopes whose texts are in some columns.
    pub(crate) async fn timetable(&mut self, scopes: impl IntoIterator<Item = Column>) -> Result<Timetable> {
        let scopes: Vec<_> =
            scopes.into_iter().map(|texts| texts.drop_nulls().with_name("scope".into()).into_frame()).collect();
        let scopes =
            self.workers.run(move || distinct(&frames::stack(&scopes, &[("scope".into(), Type::Text.dtype())])?));
        let scopes = scopes.await?;
        let rows = self.fetch(&ScopeRow::table(), &scopes).await?;
        self.workers.run(move || ScopeRow::from_frame(&rows).map(Timetable::new)).await
    }

    /// The snapshots that a file, or a pipeline's query, has been.
    pub(crate) async fn scopes_of(&mut self, source: &str) -> Result<Vec<ScopeRow>> {
        let (table, source) = (ScopeRow::table(), source.to_string());
        let of_source = move |rows: DataFrame| {
            let (sources, undone) = (rows["source"].str()?.clone(), frames::flags(&rows, "undone")?);
            frames::filter_by(&rows, |row| sources.get(row) == Some(&source) && !undone.get_bit(row))
        };
        ScopeRow::from_frame(&self.scan_where(&table, &table.names(), of_source).await?)
    }

    /// The table's rows in some scopes, or else all of them. `columns` has those of the scope.
    pub(crate) async fn rows_among(
        &mut self,
        schema: &Arc<Schema>,
        columns: &[String],
        where_null: Option<&str>,
        among: Option<&Among>,
    ) -> Result<BoxStream<'_, Result<DataFrame>>> {
        let table = schema.table();
        let Some(among) = among.cloned() else { return self.transaction.scan(&table, columns, where_null).await };
        // Only in a table of Landfall's are the values spelt as they are compared, and indexed.
        if let Some(values) = among.values.as_ref().filter(|_| schema.own && schema.shape.key_case == KeyCase::Exact) {
            let layout: Vec<_> =
                table.select(among.scoping.columns())?.into_iter().map(|def| (def.name, def.ty.dtype())).collect();
            if let Ok(values) = frames::stack([&values.0], &layout)
                && let Some(rows) = self.transaction.fetch_scopes(&table, columns, &values).await?
            {
                return Ok(stream::iter([Ok(rows)]).boxed());
            }
        }
        let workers = self.workers.clone();
        let keep = move |rows: DataFrame| {
            let (among, workers) = (among.clone(), workers.clone());
            let keep = move || {
                let scopes = among.scoping.of(&rows)?.into_frame();
                let found = find_in(&Rows::of(&scopes, [KEY])?, &Rows::of(&among.texts.0, [KEY])?);
                frames::filter_by(&rows, |row| found[row] != frames::NO_ROW)
            };
            async move { workers.run(keep).await }
        };
        Ok(self.transaction.scan(&table, columns, where_null).await?.and_then(keep).boxed())
    }
}
