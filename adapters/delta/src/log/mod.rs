//! A version of the table, read from its log.
//!
//! The log's `txn` action for the app `landfall` holds a number, which names the manifest of the bookkeeping. Every
//! engine carries that action through its checkpoints.

mod actions;
mod commit;
mod entry;
mod manifest;
mod protocol;
mod upkeep;

use std::collections::HashMap;
use std::sync::Arc;

use delta_kernel::{DeltaResult, Engine, Snapshot};
use deltalake_core::arrow::array::AsArray;
use deltalake_core::arrow::compute::cast;
use deltalake_core::arrow::datatypes::DataType;
use deltalake_core::kernel::LogicalFileView;
use deltalake_core::table::state::DeltaTableState;
use deltalake_core::{DeltaTable, DeltaTableError};
use landfall_core::{Error, Result};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::Deserialize;

pub(crate) use self::commit::Commit;
use self::entry::Entry;
use self::manifest::Manifest;
pub(crate) use self::protocol::Definition;
pub(crate) use self::upkeep::{clean, vacuum};
use crate::convert::broken;
use crate::files::{File, Root, failed};
use crate::part::Stored;

const APP: &str = "landfall";
const ROW_TRACKING: &str = "delta.rowTracking";

/// The end of the log, as far as the next commit continues it.
#[derive(Clone, Copy, Default)]
struct Tip {
    /// The number of the next version, which is 0 if there is no table yet.
    next: u64,
    /// The last commit's time, if commits hold their times.
    committed_at: Option<i64>,
    /// The highest id that a row has had, if rows are tracked.
    last_row_id: Option<i64>,
}

#[derive(Default)]
pub(crate) struct Version {
    tip: Tip,
    commit_file: Option<ObjectMeta>,
    pub definition: Definition,
    /// `None` if the table only stands in for one, so that the bookkeeping has a log.
    pub rows: Option<Stored>,
    pub manifest: Manifest,
}

fn commit_path(number: u64) -> Path {
    Path::from(format!("_delta_log/{number:020}.json"))
}

/// Reads the configuration of the domain [`ROW_TRACKING`].
fn last_row_id(configuration: &str) -> Result<i64> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Domain {
        row_id_high_water_mark: i64,
    }
    serde_json::from_str(configuration).map(|domain: Domain| domain.row_id_high_water_mark).map_err(unreadable)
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
async fn load(root: &Root) -> Result<Option<DeltaTable>> {
    let mut table = DeltaTable::new(root.log_store());
    match table.load().await {
        Err(DeltaTableError::NotATable(_)) => Ok(None),
        loaded => loaded.map(|()| Some(table)).map_err(unreadable),
    }
}

/// Asks the kernel about a version, for what the library over it does not tell.
async fn with_kernel<T: Send + 'static>(
    root: &Root,
    number: u64,
    ask: impl FnOnce(&Snapshot, &dyn Engine) -> DeltaResult<T> + Send + 'static,
) -> Result<T> {
    let store = root.log_store();
    let ask = move || {
        let engine = store.engine(None);
        ask(&*Snapshot::builder_for(Root::url()).at_version(number).build(&*engine)?, &*engine)
    };
    tokio::task::spawn_blocking(ask).await.map_err(unreadable)?.map_err(unreadable)
}

impl Version {
    /// For a fork, which is given its parts and never commits.
    pub(crate) fn defined_by(definition: Definition) -> Self {
        Self { definition, ..Self::default() }
    }

    /// The log is only read again if `known` is no longer its end.
    pub(crate) async fn latest(root: &Root, known: Option<Arc<Version>>) -> Result<Arc<Self>> {
        if let Some(known) = known
            && known.commit_file.is_some()
            && head(root, known.tip.next).await?.is_none()
            && head(root, known.tip.next - 1).await? == known.commit_file
        {
            return Ok(known);
        }
        match load(root).await? {
            Some(table) => Self::of(root, &table).await.map(Arc::new),
            None => Ok(Arc::default()),
        }
    }

    async fn of(root: &Root, table: &DeltaTable) -> Result<Self> {
        let (state, store) = (table.snapshot().map_err(unreadable)?, table.log_store());
        let (number, mut definition) = (state.version(), Definition::read(state)?);
        let domain = |name| {
            with_kernel(root, number, move |snapshot, engine| snapshot.get_domain_metadata_internal(name, engine))
        };
        let mut tip = Tip { next: number + 1, ..Tip::default() };
        if definition.lists("clustering")
            && let Some(configuration) = domain("delta.clustering").await?
        {
            definition.cluster_by(&configuration)?;
        }
        if definition.lists("rowTracking") && !definition.is_on("delta.rowTrackingSuspended") {
            tip.last_row_id = Some(domain(ROW_TRACKING).await?.as_deref().map_or(Ok(-1), last_row_id)?);
        }
        if definition.lists("inCommitTimestamp") && definition.is_on("delta.enableInCommitTimestamps") {
            tip.committed_at = Some(Entry::parse(&root.get(&commit_path(number)).await?)?.committed_at.unwrap_or(0));
        }
        let files = files_of(state)?;
        let rows = definition.layout(state)?.map(|layout| Stored::new(layout, files));
        let manifest = match state.transaction_version(&*store, APP).await.map_err(unreadable)? {
            Some(mark) => Manifest::read(root, mark).await?,
            None => Manifest::default(),
        };
        Ok(Self { tip, commit_file: head(root, number).await?, definition, rows, manifest })
    }
}

fn files_of(state: &DeltaTableState) -> Result<Vec<File>> {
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
    let file = |view: LogicalFileView| {
        #[expect(deprecated, reason = "nothing else gives a file's row ids and tags")]
        let add = view.add_action();
        let path = spellings.remove(&add.path).ok_or_else(|| Error::storage("the log adds one file twice"))?;
        actions::file_of(path, add)
    };
    state.log_data().into_iter().map(file).collect()
}
