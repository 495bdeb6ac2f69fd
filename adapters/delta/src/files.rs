//! The files of a table, and those that a transaction has made but not committed.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use deltalake_core::logstore::{LogStoreRef, StorageConfig, default_logstore};
use futures::{StreamExt, TryStreamExt, stream};
use landfall_core::{Access, Error, ErrorKind, Result, Workers};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use url::Url;
use uuid::Uuid;

use crate::run::Run;
use crate::vector::Vector;

/// VACUUM leaves a folder alone whose name starts with an underscore.
pub(crate) const BOOKKEEPING: &str = "_landfall_";
/// Files up to this size wait in memory for the commit, since many are replaced before it.
const SMALL: usize = 256 << 10;
const MOST_HELD: usize = 64 << 20;

/// The value of each partition column, by its physical name.
pub(crate) type Partition = BTreeMap<String, Option<String>>;

/// A Parquet file of a part.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct File {
    /// Its path in the table's folder as the log spells it, with some characters escaped.
    pub path: String,
    pub size: u64,
    #[serde(skip)]
    pub partition: Partition,
    /// Delta's statistics, as JSON.
    pub stats: Option<String>,
    #[serde(skip)]
    pub vector: Option<Vector>,
    #[serde(skip)]
    pub marks: Marks,
}

/// What the log says of a file, and must say again when the file gets another vector.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Marks {
    pub base_row_id: Option<i64>,
    pub row_version: Option<i64>,
    pub clustered_by: Option<String>,
    pub tags: Option<HashMap<String, Option<String>>>,
}

impl File {
    /// The log knows a file by its path and its vector together.
    pub(crate) fn identity(&self) -> (&str, Option<(&str, Option<i32>)>) {
        (&self.path, self.vector.as_ref().map(Vector::identity))
    }

    /// Its path, and that of its vector.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        [&*self.path].into_iter().chain(self.vector.as_ref().and_then(Vector::path))
    }
}

pub(crate) fn location(path: &str) -> Result<Path> {
    Path::from_url_path(path)
        .map_err(|cause| Error::storage("the log names a file that cannot be found").caused_by(cause))
}

/// A file that has gone was cleaned up after a later commit, so the next attempt will not look for it.
pub(crate) fn failed(cause: object_store::Error) -> Error {
    let kind =
        if matches!(cause, object_store::Error::NotFound { .. }) { ErrorKind::Conflict } else { ErrorKind::Storage };
    Error::new(kind, "the store failed").caused_by(cause)
}

/// The table's folder.
#[derive(Clone)]
pub(crate) struct Root {
    pub store: Arc<dyn ObjectStore>,
    pub on_disk: Option<PathBuf>,
}

impl Root {
    /// The store is rooted at the table. With this scheme, the library does not count on listings being in order.
    #[expect(clippy::expect_used, reason = "the text is constant")]
    pub(crate) fn url() -> Url {
        Url::parse("file:///").expect("it is a URL")
    }

    /// The folder as the Delta library takes it.
    pub(crate) fn log_store(&self) -> LogStoreRef {
        default_logstore(self.store.clone(), self.store.clone(), &Self::url(), &StorageConfig::default())
    }

    /// Some stores ignore the condition on a write, and two writers would then overwrite each other's commits.
    pub(crate) async fn check_atomic(&self) -> Result<()> {
        let probe = location(&format!("{BOOKKEEPING}/probe-{}", Uuid::new_v4()))?;
        let create = || self.store.put_opts(&probe, "probe".into(), PutMode::Create.into());
        let second = match create().await {
            Ok(_) => create().await,
            refused => refused,
        };
        _ = self.store.delete(&probe).await;
        match second {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
            Ok(_) | Err(object_store::Error::NotImplemented { .. } | object_store::Error::NotSupported { .. }) => Err(
                Error::config("the store cannot create a file only if it is absent, so it cannot commit atomically"),
            ),
            Err(cause) => Err(Error::storage("cannot write to the store").caused_by(cause)),
        }
    }

    /// Makes a file outlast a power cut. An object store has done that when it answers.
    pub(crate) async fn sync(&self, location: &Path) -> Result<()> {
        let Some(path) = self.on_disk.as_ref().map(|root| root.join(location.as_ref())) else { return Ok(()) };
        let sync = move || {
            std::fs::File::options().write(true).open(&path)?.sync_all()?;
            path.parent().filter(|_| cfg!(unix)).map_or(Ok(()), |folder| std::fs::File::open(folder)?.sync_all())
        };
        let synced = tokio::task::spawn_blocking(sync).await.unwrap_or_else(|cause| Err(cause.into()));
        synced.map_err(|cause| Error::storage("cannot flush a file to the disk").caused_by(cause))
    }

    pub(crate) async fn put(&self, path: &str, bytes: Bytes) -> Result<()> {
        let location = location(path)?;
        self.store.put(&location, bytes.into()).await.map_err(failed)?;
        self.sync(&location).await
    }

    pub(crate) async fn get(&self, location: &Path) -> Result<Bytes> {
        self.store.get(location).await.map_err(failed)?.bytes().await.map_err(failed)
    }

    pub(crate) async fn get_if_there(&self, location: &Path) -> Result<Option<Bytes>> {
        match self.store.get(location).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => found.map_err(failed)?.bytes().await.map(Some).map_err(failed),
        }
    }

    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<ObjectMeta>> {
        self.store.list(Some(&folder.into())).try_collect().await.map_err(failed)
    }

    /// Deletes files that nothing names. One that stays is only waste.
    pub(crate) async fn discard(&self, paths: Vec<Path>) {
        self.store.delete_stream(stream::iter(paths).map(Ok).boxed()).count().await;
    }
}

pub(crate) struct Files {
    pub root: Root,
    pub workers: Workers,
    /// Where large new files go. In a preview that is a temporary folder.
    out: Root,
    _scratch: Option<tempfile::TempDir>,
    /// Set if the transaction is shared among processes.
    pub run: Option<Run>,
    /// The new files, with the bytes of those that are still in memory.
    new: Mutex<HashMap<String, Option<Bytes>>>,
    /// The paths of stored files that may not be on the disk yet.
    syncing: Mutex<Vec<(String, JoinHandle<Result<()>>)>>,
}

impl Files {
    pub(crate) fn new(root: Root, access: Access, workers: Workers) -> Result<Self> {
        let scratch = (access == Access::Preview).then(tempfile::tempdir).transpose();
        let scratch = scratch.map_err(|cause| Error::storage("cannot make a temporary folder").caused_by(cause))?;
        let out = match &scratch {
            Some(scratch) => {
                Root { store: Arc::new(LocalFileSystem::new_with_prefix(scratch).map_err(failed)?), on_disk: None }
            }
            None => root.clone(),
        };
        Ok(Self { root, workers, out, _scratch: scratch, run: None, new: Mutex::default(), syncing: Mutex::default() })
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Option<Bytes>>> {
        self.new.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many files are worked on at once, which bounds the memory in use.
    pub(crate) fn at_once(&self) -> usize {
        (self.workers.threads() + 1).min(8)
    }

    pub(crate) fn is_new(&self, path: &str) -> bool {
        self.lock().contains_key(path)
    }

    /// A name for a new file. That of a shared run's file tells the run.
    pub(crate) fn new_id(&self) -> Uuid {
        self.run.as_ref().map_or_else(Uuid::new_v4, Run::new_id)
    }

    /// Takes a file that a fork has stored as one of its own.
    pub(crate) fn adopt(&self, path: &str) {
        self.lock().insert(path.into(), None);
    }

    pub(crate) async fn add(&self, path: &str, bytes: Bytes) -> Result<()> {
        let is_held = {
            let mut new = self.lock();
            let is_held = bytes.len() <= SMALL && new.values().flatten().map(Bytes::len).sum::<usize>() < MOST_HELD;
            new.insert(path.into(), is_held.then(|| bytes.clone()));
            is_held
        };
        if is_held {
            return Ok(());
        }
        // The disk takes its time while the next file is encoded.
        let (out, location) = (self.out.clone(), location(path)?);
        out.store.put(&location, bytes.into()).await.map_err(failed)?;
        let syncing = tokio::spawn(async move { out.sync(&location).await });
        self.syncing.lock().unwrap_or_else(PoisonError::into_inner).push((path.into(), syncing));
        Ok(())
    }

    pub(crate) async fn read(&self, file: &File, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let new = self.lock().get(&file.path).cloned();
        match new {
            Some(Some(bytes)) => {
                Ok(ranges.iter().map(|range| bytes.slice(range.start as usize..range.end as usize)).collect())
            }
            Some(None) => self.out.store.get_ranges(&location(&file.path)?, ranges).await.map_err(failed),
            None => self.root.store.get_ranges(&location(&file.path)?, ranges).await.map_err(failed),
        }
    }

    /// Deletes the new files that are not to be kept.
    pub(crate) async fn keep_only(&self, is_kept: impl Fn(&str) -> bool) {
        let stored: Vec<_> = self
            .lock()
            .extract_if(|path, _| !is_kept(path))
            .filter(|(_, held)| held.is_none())
            .filter_map(|(path, _)| location(&path).ok())
            .collect();
        self.out.discard(stored).await;
    }

    /// Stores the new files that are still in memory, and waits until all are on the disk.
    pub(crate) async fn flush(&self) -> Result<()> {
        let mut syncing = std::mem::take(&mut *self.syncing.lock().unwrap_or_else(PoisonError::into_inner));
        syncing.retain(|(path, _)| self.lock().contains_key(path));
        for (_, synced) in syncing {
            synced.await.map_err(|cause| Error::internal("a flush stopped").caused_by(cause))??;
        }
        let held: Vec<_> =
            self.lock().iter_mut().filter_map(|(path, held)| Some((path.clone(), held.take()?))).collect();
        stream::iter(held)
            .map(Ok)
            .try_for_each_concurrent(16, |(path, bytes)| async move { self.out.put(&path, bytes).await })
            .await
    }
}
