//! A commit that another writer has made, as far as the next one depends on it.

use deltalake_core::kernel::{DomainMetadata, Transaction};
use landfall_core::Result;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::actions::file_of;
use super::{APP, ROW_TRACKING, last_row_id, unreadable};
use crate::files::File;

#[derive(Default)]
pub(super) struct Entry {
    /// Each with whether it changes the table's rows.
    pub added: Vec<(File, bool)>,
    pub removed: Vec<String>,
    /// Whether it changes the table's definition or its bookkeeping.
    pub redefines: bool,
    pub committed_at: Option<i64>,
    pub last_row_id: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    add: Option<Value>,
    remove: Option<Spelling>,
    txn: Option<Transaction>,
    meta_data: Option<IgnoredAny>,
    protocol: Option<IgnoredAny>,
    domain_metadata: Option<DomainMetadata>,
    commit_info: Option<Value>,
}

#[derive(Deserialize)]
struct Spelling {
    path: String,
}

impl Entry {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        let mut entry = Self::default();
        for line in serde_json::Deserializer::from_slice(bytes).into_iter::<Line>() {
            let line = line.map_err(unreadable)?;
            if let Some(add) = line.add {
                let Spelling { path } = Spelling::deserialize(&add).map_err(unreadable)?;
                let changes_data = add["dataChange"] != false;
                entry.added.push((file_of(path, serde_json::from_value(add).map_err(unreadable)?)?, changes_data));
            }
            entry.removed.extend(line.remove.map(|remove| remove.path));
            entry.redefines |=
                line.meta_data.or(line.protocol).is_some() || line.txn.is_some_and(|txn| txn.app_id == APP);
            match line.domain_metadata {
                Some(domain) if domain.domain == ROW_TRACKING => {
                    entry.last_row_id = Some(last_row_id(&domain.configuration)?)
                }
                Some(domain) => entry.redefines |= domain.domain.starts_with("delta."),
                None => {}
            }
            entry.committed_at =
                entry.committed_at.or(line.commit_info.and_then(|info| info["inCommitTimestamp"].as_i64()));
        }
        Ok(entry)
    }
}
