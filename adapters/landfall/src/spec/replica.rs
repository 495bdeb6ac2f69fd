//! The spec's `[replica]`.

use std::collections::BTreeMap;
use std::path::Path;

use landfall_core::{Report, Result};
use serde::Deserialize;

use super::Action;
use super::auth::AuthSpec;
use super::database::Timeouts;
use super::schedule::ScheduleSpec;
use super::text::{Names, Sensitive};

/// Its name beside the pipelines'.
pub(super) const REPLICA: &str = "replica";

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(dead_code, reason = "the keys are known even where their adapter is left out")]
pub(super) struct ReplicaSpec {
    url: Sensitive,
    auth: Option<AuthSpec>,
    sink: DatabaseSpec,
    #[serde(default)]
    tables: Names,
    #[serde(default)]
    history: Names,
    #[serde(default)]
    without: BTreeMap<String, Names>,
    many_to_many: Option<bool>,
    apply_new_columns: Option<bool>,
    schema: Option<String>,
    prefix: Option<String>,
    parallel: Option<usize>,
    scan_keys_seconds: Option<u64>,
    max_delete_share: Option<f64>,
    pub schedule: Option<ScheduleSpec>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(dead_code, reason = "the keys are known even where their adapter is left out")]
struct DatabaseSpec {
    url: Sensitive,
    auth: Option<AuthSpec>,
    timeouts: Option<Timeouts>,
}

#[cfg(feature = "odata")]
impl ReplicaSpec {
    pub(super) fn open(&self, base: &Path) -> Result<crate::Replica> {
        use super::set;
        use crate::{Dataverse, Error, Replica};

        if self.tables.0.is_empty() && self.history.0.is_empty() {
            return Err(Error::config("a replica needs `tables` or `history`"));
        }
        let environment = Dataverse::new(&self.url.expand()?, AuthSpec::or_app(self.auth.as_ref(), base)?)?;
        let DatabaseSpec { url, auth, timeouts } = &self.sink;
        let database = super::database::open(&url.expand()?, auth.as_ref(), *timeouts, base)?;
        let replica = Replica::new(environment, database).apply_new_columns(self.apply_new_columns.unwrap_or(true));
        let replica = self.tables.0.iter().fold(replica, |replica, name| replica.table(name));
        let replica = self.history.0.iter().fold(replica, |replica, name| replica.history(name));
        let replica = self.without.iter().fold(replica, |replica, (table, columns)| replica.without(table, &columns.0));
        let replica = set(replica, self.many_to_many, Replica::many_to_many);
        let replica = set(replica, self.schema.clone(), Replica::schema);
        let replica = set(replica, self.prefix.as_deref(), Replica::prefix);
        let replica = set(replica, self.parallel, Replica::parallel);
        let replica =
            set(replica, self.scan_keys_seconds.map(std::time::Duration::from_secs), Replica::scan_keys_every);
        Ok(set(replica, self.max_delete_share, Replica::max_delete_share))
    }

    /// Each table's name and report, or the one error that kept them all from starting.
    pub(super) async fn run(&self, action: Action, base: &Path) -> Vec<(String, Result<Report>)> {
        let run = async {
            match action {
                Action::Load => self.open(base)?.load().await,
                Action::Resync => self.open(base)?.resync().await,
                _ => Err(crate::Error::config("a replica can only load or resync")),
            }
        };
        run.await.map_or_else(|error| vec![(REPLICA.into(), Err(error))], |report| report.tables)
    }
}

#[cfg(not(feature = "odata"))]
impl ReplicaSpec {
    pub(super) fn open(&self, _: &Path) -> Result<()> {
        Err(super::needs_feature("a replica", "odata"))
    }

    pub(super) async fn run(&self, _: Action, base: &Path) -> Vec<(String, Result<Report>)> {
        self.open(base).err().map(|error| (REPLICA.into(), Err(error))).into_iter().collect()
    }
}
