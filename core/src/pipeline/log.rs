//! The load log as reports.

use std::fmt;
use std::pin::pin;
use std::time::Duration;

use chrono::{DateTime, SubsecRound, Utc};
use futures::future::{pending, select};
use futures_timer::Delay;
use hashbrown::HashMap;
use serde::Serialize;

use super::Pipeline;
use crate::names::printable;
use crate::store::Store;
use crate::store::format::{TABLE_STATE, TableState};
use crate::store::records::{LoadRow, Record, RejectRow};
use crate::store::rejects::storable;
use crate::{Access, Error, ErrorKind, Failure, Reject, Report, Result};

/// A run that committed, or failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Load {
    /// When it started.
    pub started_at: DateTime<Utc>,
    /// When it finished.
    pub finished_at: DateTime<Utc>,
    /// Its report. The rejects are the first of those that it stored, as far as they are still not resolved.
    #[serde(flatten)]
    pub report: Report,
    /// Why it failed, if it did. Its report then has only its pipeline and its number.
    pub error: Option<Failure>,
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { pipeline, load_id, files, files_loaded, refused, quiet_since, .. } = &self.report;
        write!(f, "{}  {pipeline} #{load_id}  ", self.started_at.format("%F %T UTC"))?;
        if let Some(error) = &self.error {
            return write!(f, "failed: {}", error.message);
        }
        f.write_str(&self.report.summary())?;
        if let Some(first) = files.first() {
            write!(f, " from {}", printable(first))?;
            if *files_loaded > 1 {
                write!(f, " and {} more", files_loaded - 1)?;
            }
        }
        if !refused.is_empty() {
            write!(f, "; {} refused", refused.len())?;
        }
        quiet_since.map_or(Ok(()), |_| f.write_str("; overdue"))
    }
}

impl Pipeline {
    /// Enters a failed run in the log, if the sink can be reached.
    pub(super) async fn log_failure(&self, error: &Error, started_at: DateTime<Utc>) {
        let log = async {
            let mut store = Store::open(&*self.0.sink, Access::Write, &self.0.tuning.workers).await?;
            let mut state: TableState = store.state(TABLE_STATE)?;
            (state.last_load, state.numbered) = (state.last_load + 1, 0);
            let row = LoadRow {
                load_id: state.last_load,
                pipeline: self.name().into(),
                started_at: started_at.trunc_subsecs(6),
                finished_at: (self.0.tuning.clock.0)(),
                report: serde_json::json!(Failure::from(error)).to_string(),
                error: Some(storable(&error.to_string())),
                ..LoadRow::default()
            };
            store.put(&[row]).await?;
            store.set_state(TABLE_STATE, &state).await?;
            store.commit().await
        };
        // A connection that went silent may still hold the table's lock, so it is not waited for as a run would.
        let patience = async {
            match error.kind() {
                ErrorKind::Unavailable => Delay::new(Duration::from_secs(5)).await,
                _ => pending().await,
            }
            Err(Error::new(ErrorKind::Unavailable, "the sink gave no answer"))
        };
        if !error.is_from_opening
            && let Err(cause) = select(pin!(log), pin!(patience)).await.factor_first().0
        {
            tracing::warn!(pipeline = self.name(), %cause, "the failure could not be logged");
        }
    }

    /// This pipeline's runs, oldest first, with those that failed.
    pub async fn log(&self) -> Result<Vec<Load>> {
        let (mut store, name) =
            (Store::open(&*self.0.sink, Access::Read, &self.0.tuning.workers).await?, self.0.name.clone());
        let loads = store.scan(&LoadRow::table(), &LoadRow::table().names()).await?;
        let mut by_load: HashMap<_, Vec<_>> = HashMap::new();
        let list = |piece| {
            for reject in RejectRow::from_frame(&piece)? {
                by_load.entry(reject.load_id).or_default().push(Reject::from(&reject));
            }
            for listed in by_load.values_mut() {
                listed.sort_by(|a, b| (&a.file, &a.sheet, a.line).cmp(&(&b.file, &b.sheet, b.line)));
                listed.truncate(Report::MAX_REJECTS);
            }
            Ok(())
        };
        store.scan_open_rejects(&RejectRow::table().names(), list).await?;
        drop(store);
        let assemble = move || {
            let load = |LoadRow { load_id, pipeline, started_at, finished_at, report, error, .. }| {
                let damaged =
                    |cause| Error::storage(format!("the report of load {load_id} is damaged")).caused_by(cause);
                let (report, error) = match error {
                    Some(_) => (
                        Report { pipeline, load_id, ..Report::default() },
                        Some(serde_json::from_str(&report).map_err(damaged)?),
                    ),
                    None => (serde_json::from_str(&report).map_err(damaged)?, None),
                };
                let rejects = by_load.remove(&load_id).unwrap_or_default();
                Ok(Load { started_at, finished_at, report: Report { rejects, ..report }, error })
            };
            let mut loads = LoadRow::from_frame(&loads)?;
            loads.sort_by_key(|row| row.load_id);
            loads.into_iter().filter(|row| row.pipeline == name).map(load).collect()
        };
        self.0.tuning.workers.run(assemble).await
    }
}
