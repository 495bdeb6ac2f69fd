//! Keeps a run's rows in memory while its budget lasts, and in a temporary file after that.

mod batch;
mod frame;
mod packing;

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use hashbrown::HashSet;

pub(crate) use self::batch::PooledBatch;
pub(crate) use self::frame::{Frames, PooledFrame, size_of};
use self::packing::Packing;
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct SpillPool {
    room: usize,
    used: AtomicUsize,
    /// It has no name, so it goes when the process does.
    file: Mutex<Option<File>>,
    packings: Mutex<HashSet<Arc<Packing>>>,
}

/// Memory that is counted as used until this is dropped.
#[derive(Debug)]
pub(crate) struct Reservation(Arc<SpillPool>, usize);

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.used.fetch_sub(self.1, Relaxed);
    }
}

pub(crate) fn damaged() -> Error {
    Error::storage("the run's temporary file was damaged")
}

impl SpillPool {
    pub(crate) fn new(room: usize) -> Arc<Self> {
        Arc::new(Self { room, used: AtomicUsize::new(0), file: Mutex::new(None), packings: Mutex::default() })
    }

    /// The one copy of a packing.
    fn share(&self, packing: Packing) -> Arc<Packing> {
        self.packings.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(Arc::new(packing)).clone()
    }

    pub(crate) fn reserve(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        let grown = |used: usize| Some(used + bytes).filter(|used| *used <= self.room);
        self.used.fetch_update(Relaxed, Relaxed, grown).ok().map(|_| Reservation(self.clone(), bytes))
    }

    fn with_file<T>(&self, work: impl FnOnce(&mut File) -> std::io::Result<T>) -> Result<T> {
        let mut slot = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let file = slot.take().map_or_else(tempfile::tempfile, Ok);
        file.and_then(|file| work(slot.insert(file))).map_err(|cause| {
            Error::storage(format!("cannot keep rows in the temporary folder {}", std::env::temp_dir().display()))
                .caused_by(cause)
        })
    }

    pub(crate) fn write(&self, bytes: &[u8]) -> Result<Range<u64>> {
        self.with_file(|file| {
            let start = file.seek(SeekFrom::End(0))?;
            file.write_all(bytes)?;
            Ok(start..start + bytes.len() as u64)
        })
    }

    pub(crate) fn read(&self, span: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity((span.end - span.start) as usize);
        self.with_file(|file| {
            file.seek(SeekFrom::Start(span.start))?;
            file.take(span.end - span.start).read_to_end(&mut bytes)
        })?;
        if bytes.len() as u64 != span.end - span.start {
            return Err(damaged());
        }
        Ok(bytes)
    }
}

/// Bytes that wait to be used.
#[derive(Debug)]
pub(crate) enum PooledBytes {
    InMemory(Vec<u8>, #[expect(dead_code, reason = "held for its drop")] Reservation),
    OnDisk(Range<u64>),
}

impl PooledBytes {
    pub(crate) fn new(mut bytes: Vec<u8>, pool: &Arc<SpillPool>) -> Result<Self> {
        bytes.shrink_to_fit();
        Ok(match pool.reserve(bytes.len()) {
            Some(reservation) => Self::InMemory(bytes, reservation),
            None => Self::OnDisk(pool.write(&bytes)?),
        })
    }

    pub(crate) fn get(&self, pool: &SpillPool) -> Result<Cow<'_, [u8]>> {
        match self {
            Self::InMemory(bytes, _) => Ok(bytes.into()),
            Self::OnDisk(span) => pool.read(span.clone()).map(Cow::Owned),
        }
    }
}
