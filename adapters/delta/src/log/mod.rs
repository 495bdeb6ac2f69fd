//! A version of the table, read from its log.
//!
//! The log's `txn` action for the app `landfall` holds a number, which names the manifest of the bookkeeping. Every
//! engine carries that action through its checkpoints.

mod commit;
mod protocol;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use deltalake_core::DeltaTableError;
use deltalake_core::arrow::array::AsArray;
use deltalake_core::arrow::compute::cast;
use deltalake_core::arrow::datatypes::DataType;
use deltalake_core::logstore::{StorageConfig, default_logstore};
use landfall_core::chrono::{DateTime, Utc};
use landfall_core::{Error, Result, check_format};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::{Deserialize, Serialize};

pub(crate) use self::commit::Commit;
pub(crate) use self::protocol::Definition;
use crate::convert::broken;
use crate::files::{BOOKKEEPING, File, Root, failed, location};
use crate::part::Stored;

const APP: &str = "landfall";

/// The bookkeeping of one version. It is stored as JSON, so a change to it is a change of the stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: i64,
    /// By their names.
    pub parts: BTreeMap<String, Stored>,
    /// Files that earlier versions had, with the time at which each was replaced. A reader may still need them.
    retired: Vec<(String, DateTime<Utc>)>,
}

#[derive(Default)]
pub(crate) struct Version {
    /// Its number, and its commit's file. There is neither if there is no table yet.
    commit: Option<(u64, Option<ObjectMeta>)>,
    pub definition: Option<Definition>,
    /// `None` if the table only stands in for one, so that the bookkeeping has a log.
    pub rows: Option<Stored>,
    pub manifest: Manifest,
    manifest_path: Option<String>,
}

fn commit_path(number: u64) -> Path {
    Path::from(format!("_delta_log/{number:020}.json"))
}

fn manifest_path(number: i64) -> String {
    format!("{BOOKKEEPING}/manifest-{number}.json")
}

fn unreadable(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    // The library does not retry a request whose pooled connection has just closed.
    Error::storage("the Delta log cannot be read").caused_by(cause).transient()
}

async fn head(root: &Root, number: u64) -> Result<Option<ObjectMeta>> {
    match root.store.head(&commit_path(number)).await {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        found => found.map(Some).map_err(failed),
    }
}

/// The table through the Delta library, if there is one.
async fn load(root: &Root) -> Result<Option<deltalake_core::DeltaTable>> {
    // The store is rooted at the table. With this scheme, the library does not count on listings being in order.
    let url = url::Url::parse("file:///").map_err(unreadable)?;
    let mut table = deltalake_core::DeltaTable::new(default_logstore(
        root.store.clone(),
        root.store.clone(),
        &url,
        &StorageConfig::default(),
    ));
    match table.load().await {
        Err(DeltaTableError::NotATable(_)) => Ok(None),
        loaded => loaded.map(|()| Some(table)).map_err(unreadable),
    }
}

impl Version {
    /// The log is only read again if `known` is no longer its end.
    pub(crate) async fn latest(root: &Root, known: Option<Arc<Version>>) -> Result<Arc<Self>> {
        if let Some(known) = known
            && let Some((number, commit @ Some(_))) = &known.commit
            && head(root, number + 1).await?.is_none()
            && head(root, *number).await? == *commit
        {
            return Ok(known);
        }
        let Some(table) = load(root).await? else { return Ok(Arc::default()) };
        let state = table.snapshot().map_err(unreadable)?;
        let definition = Definition::read(state)?;
        let files = files_of(state)?;
        let (rows, number) = (definition.layout(state)?.map(|layout| Stored::new(layout, files)), state.version());
        let manifest_path =
            state.transaction_version(&*table.log_store(), APP).await.map_err(unreadable)?.map(manifest_path);
        let manifest = match &manifest_path {
            Some(path) => Manifest::read(root, path).await?,
            None => Manifest::default(),
        };
        Ok(Arc::new(Self {
            commit: Some((number, head(root, number).await?)),
            definition: Some(definition),
            rows,
            manifest,
            manifest_path,
        }))
    }
}

fn files_of(state: &deltalake_core::table::state::DeltaTableState) -> Result<Vec<File>> {
    // A file is only removed by the very spelling that added it, which the library's view of it no longer has.
    let mut spellings = HashMap::new();
    for batch in state.add_actions_batches(false).map_err(unreadable)? {
        let paths =
            cast(batch.column_by_name("path").ok_or_else(|| Error::internal("the log has no paths"))?, &DataType::Utf8)
                .map_err(broken)?;
        spellings.extend(paths.as_string::<i32>().iter().flatten().map(|path| {
            (percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned(), path.to_string())
        }));
    }
    let file = |view: deltalake_core::kernel::LogicalFileView| {
        if view.deletion_vector_descriptor().is_some() {
            return Err(protocol::unsupported(
                "deletion vectors (remove them with REORG TABLE … APPLY (PURGE), and turn them off)",
            ));
        }
        let path = spellings.remove(&*view.path()).filter(|path| !path.starts_with('/') && !path.contains(":/"));
        let path = path.ok_or_else(|| protocol::unsupported("files outside its folder, as a shallow clone does"))?;
        Ok(File {
            path,
            size: view.size() as u64,
            partition: view.partition_values_map().into_iter().collect(),
            stats: view.stats(),
        })
    };
    state.log_data().into_iter().map(file).collect()
}

impl Manifest {
    async fn read(root: &Root, path: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Format {
            format: i64,
        }
        let bytes = root.get(&location(path)?).await.map_err(|error| {
            error.at(format!(
                "its bookkeeping in {BOOKKEEPING} cannot be read; restore that folder, or load into a new table"
            ))
        })?;
        let damaged = |cause| Error::storage(format!("{path} is damaged")).caused_by(cause);
        let Format { format } = serde_json::from_slice(&bytes).map_err(damaged)?;
        check_format(format)?;
        serde_json::from_slice(&bytes).map_err(damaged)
    }

    fn paths(&self) -> impl Iterator<Item = &String> {
        self.parts.values().flat_map(|part| &part.files).map(|file| &file.path)
    }
}
