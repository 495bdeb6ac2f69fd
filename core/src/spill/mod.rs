//! Keeps a run's rows in memory while its budget lasts, and in a temporary file after that.

mod batch;
mod exchange;
mod frame;
mod packing;
mod parcel;

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use hashbrown::HashSet;

pub(crate) use self::batch::PooledBatch;
pub(crate) use self::exchange::{Address, Exchange, not_shared};
pub(crate) use self::frame::{Frames, Layout, PooledFrame, layout, size_of};
use self::packing::Packing;
pub(crate) use self::parcel::{FrameParcels, Parcel, Wire};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct SpillPool {
    room: usize,
    used: AtomicUsize,
    /// It has no name, so it goes when the process does.
    file: Mutex<Option<File>>,
    packings: Mutex<HashSet<Arc<Packing>>>,
    /// Set if the run is shared among processes.
    pub exchange: Option<Exchange>,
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
        Self::with_exchange(room, None)
    }

    pub(crate) fn with_exchange(room: usize, exchange: Option<Exchange>) -> Arc<Self> {
        Arc::new(Self { room, used: AtomicUsize::new(0), file: Mutex::new(None), packings: Mutex::default(), exchange })
    }

    /// The one copy of a packing.
    fn share(&self, packing: Packing) -> Arc<Packing> {
        self.packings.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(Arc::new(packing)).clone()
    }

    pub(crate) fn reserve(self: &Arc<Self>, bytes: usize) -> Option<Arc<Reservation>> {
        let grown = |used: usize| Some(used + bytes).filter(|used| *used <= self.room);
        self.used.fetch_update(Relaxed, Relaxed, grown).ok().map(|_| Reservation(self.clone(), bytes).into())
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
#[derive(Debug, Clone)]
pub(crate) enum PooledBytes {
    InMemory(Arc<Vec<u8>>, #[expect(dead_code, reason = "held for its drop")] Arc<Reservation>),
    OnDisk(Range<u64>),
}

impl PooledBytes {
    pub(crate) fn new(mut bytes: Vec<u8>, pool: &Arc<SpillPool>) -> Result<Self> {
        bytes.shrink_to_fit();
        Ok(match pool.reserve(bytes.len()) {
            Some(reservation) => Self::InMemory(bytes.into(), reservation),
            None => Self::OnDisk(pool.write(&bytes)?),
        })
    }

    pub(crate) fn get(&self, pool: &SpillPool) -> Result<Cow<'_, [u8]>> {
        match self {
            Self::InMemory(bytes, _) => Ok(bytes.as_slice().into()),
            Self::OnDisk(span) => pool.read(span.clone()).map(Cow::Owned),
        }
    }
}

impl Wire for PooledBytes {
    fn size(&self) -> (usize, usize) {
        match self {
            Self::InMemory(bytes, _) => (0, bytes.len()),
            Self::OnDisk(span) => (0, (span.end - span.start) as usize),
        }
    }

    fn write(self, out: &mut Vec<u8>, pool: &SpillPool) -> Result<()> {
        write_bytes(&self.get(pool)?, out);
        Ok(())
    }

    fn read(bytes: &mut &[u8], pool: &Arc<SpillPool>) -> Result<Self> {
        Self::new(read_bytes(bytes)?.into(), pool)
    }
}

/// Appends bytes after their length.
pub(crate) fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend((bytes.len() as u64).to_le_bytes());
    out.extend_from_slice(bytes);
}

fn read_length(bytes: &mut &[u8]) -> Result<usize> {
    let (length, rest) = bytes.split_first_chunk().ok_or_else(damaged)?;
    *bytes = rest;
    Ok(u64::from_le_bytes(*length) as usize)
}

/// What [`write_bytes`] put at the start of `bytes`, which it moves past.
pub(crate) fn read_bytes<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = read_length(bytes)?;
    bytes.split_off(..length).ok_or_else(damaged)
}
