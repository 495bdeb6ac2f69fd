//! One pipeline's table as the source of the next.

mod pick;
mod read;

use std::sync::Arc;

use async_trait::async_trait;
use chrono::TimeDelta;
use polars::prelude::DataFrame;

use self::pick::{Loads, Picker, key_parts};
use self::read::{Holding, batches};
use super::Pipeline;
use crate::journal::Kind;
use crate::names::same;
use crate::store::format::{TABLE_STATE, TableState};
use crate::store::records::{LoadRow, Record};
use crate::store::schema::Schema;
use crate::value::constant;
use crate::{
    Error, Extract, ExtractKind, Horizon, KeyCase, Listing, Origin, Part, Request, Result, Scope, Source, Type, Value,
    frames,
};

/// The rows that a pipeline has inserted or changed, as a [`Source`]. [`Pipeline::changes`] makes one.
///
/// It follows load ids, not dates, so it misses nothing that came late or while the next pipeline was not running.
#[derive(Debug, Clone)]
#[must_use]
pub struct Chained {
    upstream: Pipeline,
    deletes: bool,
}

impl Pipeline {
    /// This pipeline's changes, as the source of another. Its deletes are left out unless they are asked for.
    pub fn changes(&self) -> Chained {
        Chained { upstream: self.clone(), deletes: false }
    }

    /// The data columns of the rows that were inserted or changed after this load. They must fit in memory.
    pub async fn changed_since(&self, load_id: i64) -> Result<DataFrame> {
        let schema = self.open().await?.1;
        self.check_has_changes(&schema)?;
        let changed = move |rows| frames::filter(&rows, Loads(load_id, i64::MAX).wrote(&rows)?.into_iter().collect());
        frames::select_present(&schema.unflagged(self.read_where(Part::Rows, changed).await?)?, schema.data_names())
    }

    fn check_has_changes(&self, schema: &Schema) -> Result<()> {
        let why = match () {
            _ if schema.shape.layout().keeps_history => "it keeps a `history`",
            _ if !schema.own => "Landfall did not create its table, which so does not say which load wrote a row",
            _ => return Ok(()),
        };
        Err(Error::config(format!("the changes of pipeline {:?} cannot be read: {why}", self.name())))
    }
}

impl Chained {
    /// Passes deletes on too. The two pipelines then need the same key.
    pub fn with_deletes(mut self) -> Self {
        self.deletes = true;
        self
    }

    fn check(&self, schema: &Schema, request: &Request) -> Result<()> {
        let (shape, parts) = (&schema.shape, key_parts(request));
        let has_same_key = parts.len() == shape.key.len()
            && shape.key.iter().all(|name| parts.iter().flatten().any(|header| same(header, name)))
            && (shape.key_case == KeyCase::Exact || request.key_case == KeyCase::Ignore);
        let conflict = match () {
            _ if request.whole || request.resume.column.is_some() => "they take no `snapshot` or `cursor`",
            _ if self.deletes && request.appends => "`append` keeps no deletes",
            _ if self.deletes && !has_same_key => "to follow its deletes, use the same `key` and `key_case` as it does",
            _ if schema.is_mirror() && !self.deletes && !request.versioned && !request.appends => {
                "it mirrors a folder, so removing a file would bring older rows back; set `latest_by`, or pass deletes on to mirror it in turn"
            }
            _ => return Ok(()),
        };
        Err(Error::config(format!("the changes of pipeline {:?}: {conflict}", self.upstream.name())))
    }
}

#[async_trait]
impl Source for Chained {
    fn reads_files(&self) -> bool {
        false
    }

    /// A table that was dropped and made again counts its loads afresh, and is known by the time of its first.
    async fn scope(&self, _: &Request) -> Result<Scope> {
        let first = constant("load_id", Type::Integer, Value::Integer(1), 1).into_frame();
        let first = LoadRow::from_frame(&self.upstream.open().await?.0.fetch(&LoadRow::table(), &first).await?)?;
        Ok(Scope { cursor: None, fingerprint: first.first().map(|load| load.started_at.to_rfc3339()) })
    }

    async fn read(&self, request: &Request) -> Result<Listing> {
        let (mut store, schema) = self.upstream.open().await?;
        let TableState { last_load, rebuilt_in, journal, .. } = store.state(TABLE_STATE)?;
        self.upstream.check_has_changes(&schema)?;
        self.check(&schema, request)?;
        let since =
            request.resume.token.as_ref().and_then(|token| token.parse().ok()).filter(|since| *since <= last_load);
        let (loads, mut listing) = (Loads(since.unwrap_or(0), last_load), Listing::default());
        if !schema.exists || loads.0 == last_load {
            return Ok(listing);
        }
        let (name, now) = (self.upstream.name(), (self.upstream.0.tuning.clock.0)());
        let was_rebuilt = (1..rebuilt_in).contains(&loads.0);
        if was_rebuilt && request.appends {
            return Err(Error::config(format!(
                "pipeline {name:?} was rebuilt, so `append` would add its rows again; rebuild this one too"
            )));
        }
        let ignores_tidying = schema.is_mirror() && !self.deletes;
        let picker = Picker::new(&schema, store.all().await?, request, loads, ignores_tidying)?;
        let passes_deletes = self.deletes && schema.shape.layout().keeps_latest();
        if passes_deletes {
            let origin = Origin { name: name.into(), as_of: now - TimeDelta::microseconds(1), kind: ExtractKind::Gone };
            let batches = batches(&self.upstream, loads, Holding::DeletedKeys, Vec::new());
            listing.extracts.push(Extract { origin, batches });
        }
        let mut notes = Vec::new();
        if self.deletes && was_rebuilt {
            notes.push("it was rebuilt, and rows that the rebuild dropped are not deleted here".into());
        }
        // An undo brings older versions back, which would lose here.
        if let Some(journal) = journal.filter(|_| since.is_some() && (request.versioned || !passes_deletes)) {
            for entry in store.entries(journal.from.max(loads.0 + 1), last_load).await? {
                if let Kind::Undo { target, .. } = entry.header.kind
                    && target <= loads.0
                {
                    notes.push(format!("its load {target} was undone; undo the load here that brought those rows too"));
                }
            }
        }
        let kind = if request.versioned { ExtractKind::Query(Horizon::default()) } else { ExtractKind::Changes };
        let batches = batches(&self.upstream, loads, Holding::Rows(Arc::new(picker)), notes);
        listing.extracts.push(Extract { origin: Origin { name: name.into(), as_of: now, kind }, batches });
        Ok(listing)
    }
}
