//! The spec's `[sink]`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use landfall_core::{Error, Result, Sink, Workers};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::auth::AuthSpec;
use super::database::Timeouts;
use super::text::{Names, Sensitive, scheme};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SinkSpec {
    url: Sensitive,
    pub table: String,

    #[serde(default)]
    options: BTreeMap<String, Sensitive>,
    partition_by: Option<Names>,
    deletion_vectors: Option<bool>,

    pub auth: Option<AuthSpec>,
    pub timeouts: Option<Timeouts>,
    pub state: Option<Sensitive>,
    pub lease_seconds: Option<u32>,
    #[serde(default)]
    pub lookups: BTreeMap<String, Targets>,
    pub detect_duplicates: Option<bool>,
    pub bypass_plugins: Option<bool>,
    pub impersonate: Option<String>,
    #[serde(default)]
    pub lineage: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(dead_code, reason = "the keys are known even where their adapter is left out")]
pub(super) struct LookupSpec {
    pub table: String,
    pub key: String,
}

/// One target, or a list. An untagged enum would not name a misspelt key.
#[derive(Debug, Clone)]
#[allow(dead_code, reason = "the keys are known even where their adapter is left out")]
pub(super) struct Targets(pub Vec<LookupSpec>);

impl<'de> Deserialize<'de> for Targets {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany;
        impl<'de> Visitor<'de> for OneOrMany {
            type Value = Vec<LookupSpec>;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a `table` and a `key`, or a list of such")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                Ok(vec![LookupSpec::deserialize(MapAccessDeserializer::new(map))?])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list))
            }
        }
        deserializer.deserialize_any(OneOrMany).map(Self)
    }
}

impl SinkSpec {
    fn check_keys(&self, scheme: &str) -> Result<()> {
        let (services, dataverse) = (&["dataverse", "odata"][..], &["dataverse"][..]);
        let keys = [
            ("options", !self.options.is_empty(), &["delta"][..]),
            ("partition_by", self.partition_by.is_some(), &["delta"]),
            ("deletion_vectors", self.deletion_vectors.is_some(), &["delta"]),
            ("auth", self.auth.is_some(), &["dataverse", "odata", "mssql", "sqlserver"]),
            (
                "timeouts",
                self.timeouts.is_some(),
                &["sqlite", "postgres", "postgresql", "mssql", "sqlserver", "dataverse", "odata"],
            ),
            ("state", self.state.is_some(), services),
            ("lease_seconds", self.lease_seconds.is_some(), services),
            ("lookups", !self.lookups.is_empty(), dataverse),
            ("detect_duplicates", self.detect_duplicates.is_some(), dataverse),
            ("bypass_plugins", self.bypass_plugins.is_some(), dataverse),
            ("impersonate", self.impersonate.is_some(), dataverse),
            ("lineage", !self.lineage.is_empty(), dataverse),
        ];
        match keys.into_iter().find(|(_, given, schemes)| *given && !schemes.contains(&scheme)) {
            Some((key, _, schemes)) => {
                Err(Error::config(format!("`{key}` is a setting of a {}: sink", schemes.join(": or "))))
            }
            None => Ok(()),
        }
    }

    #[cfg(feature = "delta")]
    fn delta(&self, url: &str, base: &Path, workers: Workers) -> Result<Arc<dyn Sink>> {
        use super::store::{self, Place};

        // `delta:///data/lake` is a path too.
        let table = match store::open(url.strip_prefix("//").unwrap_or(url), &self.options, base)? {
            Place::Local(path) => crate::DeltaTable::local(path.join(&self.table)),
            Place::Store(store, folder) => crate::DeltaTable::new(store, format!("{folder}/{}", self.table)),
        };
        let table = table.deletion_vectors(self.deletion_vectors == Some(true));
        Ok(Arc::new(table.partition_by(self.partition_by.clone().unwrap_or_default().0).workers(workers)))
    }

    #[cfg(not(feature = "delta"))]
    fn delta(&self, _: &str, _: &Path, _: Workers) -> Result<Arc<dyn Sink>> {
        Err(super::needs_feature("a Delta sink", "delta"))
    }

    pub(super) fn open(&self, base: &Path, workers: Workers) -> Result<Arc<dyn Sink>> {
        let url = self.url.expand()?;
        let parts = scheme(&url).unwrap_or_default();
        self.check_keys(&parts.0)?;
        match parts.0.as_str() {
            "delta" => self.delta(parts.1, base, workers),
            #[cfg(feature = "odata")]
            "dataverse" | "odata" => super::odata::sink(self, parts.0 == "dataverse", parts.1, base),
            #[cfg(not(feature = "odata"))]
            "dataverse" | "odata" => Err(super::needs_feature("this sink", "odata")),
            _ => Ok(Arc::new(super::database::open(&url, self.auth.as_ref(), self.timeouts, base)?.table(&self.table))),
        }
    }
}
