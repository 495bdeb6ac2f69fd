//! A Delta Lake table as a Landfall [`Sink`], on local disk or in any [`ObjectStore`] that can create a file atomically.
//!
//! ```
//! let contacts = landfall_delta::DeltaTable::local("lake/contacts").partition_by(["country"]);
//! ```
//!
//! A `transaction` works on each `part`, which is a list of immutable Parquet `files`. Those of the rows are named in
//! the table's `log`, and those of the bookkeeping in a manifest that the same commit names.

mod convert;
mod desk;
mod edits;
mod feed;
mod field;
mod files;
mod fork;
mod keys;
mod log;
mod parquet;
mod part;
mod run;
mod skip;
mod transaction;
mod vector;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use landfall_core::cluster::SharedStore;
use landfall_core::{Access, Error, Result, Sink, Transaction, Vacuumed, Workers};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use tokio::sync::{Mutex, OnceCell};

use self::files::{Files, Root};
use self::log::Version;
use self::transaction::DeltaTransaction;

/// A Delta table. The first load creates it, unless it exists. Clones share what they know of its log.
///
/// Writers need no lock. One that loses the race to commit merges again, if the winner touched its rows.
#[derive(Clone)]
#[must_use]
pub struct DeltaTable {
    place: Place,
    partition_by: Vec<String>,
    deletion_vectors: bool,
    workers: Workers,
    shared: Arc<Shared>,
}

#[derive(Clone)]
enum Place {
    Local(PathBuf),
    Store(Arc<dyn ObjectStore>, String),
}

#[derive(Default)]
struct Shared {
    /// The latest version that has been seen.
    known: Mutex<Option<Arc<Version>>>,
    /// Runs in one process take turns, rather than each doing its work twice.
    writer: Arc<Mutex<()>>,
    is_atomic: OnceCell<()>,
}

impl fmt::Display for DeltaTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Local(path) => path.display().fmt(f),
            Place::Store(store, folder) => write!(f, "{store}/{folder}"),
        }
    }
}

impl fmt::Debug for DeltaTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A store's `Debug` shows its credentials.
        write!(f, "DeltaTable({self})")
    }
}

impl DeltaTable {
    /// The table in this folder of a store.
    pub fn new(store: Arc<dyn ObjectStore>, folder: impl Into<String>) -> Self {
        Self::at(Place::Store(store, folder.into()))
    }

    /// The table in this folder on this machine.
    pub fn local(folder: impl Into<PathBuf>) -> Self {
        Self::at(Place::Local(folder.into()))
    }

    fn at(place: Place) -> Self {
        Self {
            place,
            partition_by: Vec::new(),
            deletion_vectors: false,
            workers: Workers::default(),
            shared: Arc::default(),
        }
    }

    /// The columns by which the table is partitioned, if Landfall creates or rebuilds it.
    pub fn partition_by(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.partition_by = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Whether to enable deletion vectors, with which a change writes only its own rows. Some readers refuse such a table.
    ///
    /// A table that has them enabled uses them in any case.
    pub fn deletion_vectors(mut self, enable: bool) -> Self {
        self.deletion_vectors = enable;
        self
    }

    /// The threads that decode and encode Parquet. The default is rayon's global pool.
    pub fn workers(mut self, workers: Workers) -> Self {
        self.workers = workers;
        self
    }

    async fn root(&self, access: Access) -> Result<Root> {
        match &self.place {
            Place::Store(store, folder) => {
                let folder = Path::parse(folder)
                    .map_err(|cause| Error::config("the table's path cannot be used").caused_by(cause))?;
                Ok(Root { store: Arc::new(PrefixStore::new(store.clone(), folder)), on_disk: None })
            }
            // Only a run that writes may create the folder.
            Place::Local(path) if access != Access::Write && !path.exists() => {
                Ok(Root { store: Arc::new(InMemory::new()), on_disk: None })
            }
            Place::Local(path) => {
                tokio::fs::create_dir_all(path)
                    .await
                    .map_err(|cause| Error::config("cannot make the folder").caused_by(cause))?;
                Ok(Root {
                    store: Arc::new(LocalFileSystem::new_with_prefix(path).map_err(files::failed)?),
                    on_disk: Some(path.clone()),
                })
            }
        }
    }

    async fn open(&self, access: Access) -> Result<DeltaTransaction> {
        let turn = if access == Access::Write { Some(self.shared.writer.clone().lock_owned().await) } else { None };
        let root = self.root(access).await?;
        let known = self.shared.known.lock().await.clone();
        let version = Version::latest(&root, known).await?;
        *self.shared.known.lock().await = Some(version.clone());
        if access == Access::Write {
            self.shared.is_atomic.get_or_try_init(|| root.check_atomic()).await?;
        }
        Ok(DeltaTransaction::new(self.clone(), version, Files::new(root, access, self.workers.clone())?, turn))
    }
}

#[async_trait]
impl Sink for DeltaTable {
    async fn begin(&self, access: Access) -> Result<Box<dyn Transaction>> {
        Ok(Box::new(self.open(access).await.map_err(|error| error.at(self))?))
    }

    async fn vacuum(&self) -> Result<Vacuumed> {
        log::vacuum(&self.root(Access::Read).await?).await.map_err(|error| error.at(self))
    }

    fn shared_store(&self) -> Option<&dyn SharedStore> {
        Some(self)
    }
}
