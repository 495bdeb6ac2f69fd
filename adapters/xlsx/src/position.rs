//! Follows how far a file has been read.

use std::io::{Read, Result, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use landfall_core::Batch;

struct Followed<R> {
    file: R,
    /// Where the last read ended.
    read_to: Arc<AtomicU64>,
    position: u64,
}

/// The file, and what tells a batch how far it has been read.
pub(crate) fn follow<R: Read + Seek>(
    mut file: R,
) -> Result<(impl Read + Seek + use<R>, impl Fn(Batch) -> Batch + use<R>)> {
    let size = file.seek(SeekFrom::End(0))?;
    let read_to = Arc::new(AtomicU64::new(0));
    let followed = Followed { file, read_to: read_to.clone(), position: size };
    Ok((followed, move |batch: Batch| batch.at_byte(read_to.load(Relaxed), size)))
}

impl<R: Read> Read for Followed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let count = self.file.read(buffer)?;
        self.position += count as u64;
        self.read_to.store(self.position, Relaxed);
        Ok(count)
    }
}

impl<R: Seek> Seek for Followed<R> {
    fn seek(&mut self, to: SeekFrom) -> Result<u64> {
        self.position = self.file.seek(to)?;
        Ok(self.position)
    }
}
