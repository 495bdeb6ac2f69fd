//! Deletion vectors, which hide rows of a file that stays as it is.

use std::sync::Arc;

use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor as KernelDescriptor;
use delta_kernel::actions::deletion_vector_writer::{KernelDeletionVector, StreamingDeletionVectorWriter};
use deltalake_core::kernel::{DeletionVectorDescriptor, StorageType};
use landfall_core::{Error, Result};
use roaring::RoaringTreemap;
use tokio::sync::OnceCell;

use crate::files::{Files, Root};

/// Clones share its rows, which are read once.
#[derive(Clone)]
pub(crate) struct Vector {
    pub descriptor: DeletionVectorDescriptor,
    /// `None` if the log holds it.
    path: Option<String>,
    rows: Arc<OnceCell<RoaringTreemap>>,
}

fn damaged(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::storage("a deletion vector cannot be read or written").caused_by(cause)
}

impl Vector {
    pub(crate) fn new(descriptor: DeletionVectorDescriptor) -> Result<Self> {
        let kernel = KernelDescriptor::try_from(descriptor.clone()).map_err(damaged)?;
        let path = kernel.absolute_path(&Root::url()).map_err(damaged)?.map(|url| url.path()[1..].to_string());
        Ok(Self { descriptor, path, rows: Arc::default() })
    }

    /// Adds a vector's file to those of a transaction.
    pub(crate) async fn store(files: &Files, rows: RoaringTreemap) -> Result<Self> {
        let (mut bytes, mut vector) = (Vec::new(), KernelDeletionVector::new());
        vector.add_deleted_row_indexes(&rows);
        let mut writer = StreamingDeletionVectorWriter::new(&mut bytes);
        let written = writer.write_deletion_vector(vector).map_err(damaged)?;
        writer.finalize().map_err(damaged)?;
        let vector = Self::new(DeletionVectorDescriptor {
            storage_type: StorageType::UuidRelativePath,
            path_or_inline_dv: z85::encode(files.new_id()),
            offset: Some(written.offset),
            size_in_bytes: written.size_in_bytes,
            cardinality: written.cardinality,
        })?;
        files.add(vector.path().ok_or_else(|| Error::internal("a vector has no path"))?, bytes.into()).await?;
        Ok(Self { rows: Arc::new(rows.into()), ..vector })
    }

    /// One that hides the rows of all. It does not keep them in memory, so it is read only after a flush.
    pub(crate) async fn union(all: Vec<Self>, files: &Files) -> Result<Self> {
        let mut rows = RoaringTreemap::new();
        for vector in all {
            rows |= vector.rows(&files.root).await?;
        }
        Self::new(Self::store(files, rows).await?.descriptor)
    }

    pub(crate) fn identity(&self) -> (&str, Option<i32>) {
        (&self.descriptor.path_or_inline_dv, self.descriptor.offset)
    }

    pub(crate) fn path(&self) -> Option<&str> {
        self.path.as_deref()
    }

    /// The places in the file of the rows that it hides.
    pub(crate) async fn rows(&self, root: &Root) -> Result<&RoaringTreemap> {
        let read = async || {
            let (descriptor, store) = (self.descriptor.clone(), root.log_store());
            let read = move || {
                KernelDescriptor::try_from(descriptor)?.read(store.engine(None).storage_handler(), &Root::url())
            };
            tokio::task::spawn_blocking(read).await.map_err(damaged)?.map_err(|cause| damaged(cause).transient())
        };
        self.rows.get_or_try_init(read).await
    }
}

/// Whether a file is better written again than read past so many hidden rows.
pub(crate) fn is_mostly_deleted(hidden: u64, stored: u64) -> bool {
    2 * hidden > stored
}
