//! The load log as reports.

use chrono::{DateTime, Utc};
use hashbrown::HashMap;

use super::Pipeline;
use crate::store::Store;
use crate::store::records::{LoadRow, Record, RejectRow};
use crate::{Access, Error, Reject, Report, Result};

/// A run that committed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Load {
    /// When it started.
    pub started_at: DateTime<Utc>,
    /// When it finished.
    pub finished_at: DateTime<Utc>,
    /// Its report. The rejects are the first of those that it stored, as far as they are still not resolved.
    pub report: Report,
}

impl Pipeline {
    /// This pipeline's runs, oldest first.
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
            let load = |LoadRow { load_id, started_at, finished_at, report, .. }| {
                let report = serde_json::from_str(&report).map_err(|cause| {
                    Error::storage(format!("the report of load {load_id} is damaged")).caused_by(cause)
                })?;
                let rejects = by_load.remove(&load_id).unwrap_or_default();
                Ok(Load { started_at, finished_at, report: Report { rejects, ..report } })
            };
            let mut loads = LoadRow::from_frame(&loads)?;
            loads.sort_by_key(|row| row.load_id);
            loads.into_iter().filter(|row| row.pipeline == name).map(load).collect()
        };
        self.0.tuning.workers.run(assemble).await
    }
}
