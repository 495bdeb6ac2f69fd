//! Records that the processes of a run leave for each other in the sink's store.
//!
//! All that one process sends is one stream of bytes under a name of its own, stored in pages.

use std::ops::Range;
use std::sync::Arc;

use futures::lock::Mutex;
use futures::stream::{self, BoxStream};
use futures::{AsyncRead, AsyncReadExt, StreamExt, TryFutureExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::damaged;
use crate::cluster::SharedStore;
use crate::stage::digest;
use crate::{Error, Result, Sink};

const PAGE: u64 = 8 << 20;
const PAGES_AHEAD: usize = 2;
/// A record starts with its length and its checksum.
const HEADER: usize = 16;

/// Where some records are.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Address {
    sender: String,
    bytes: Range<u64>,
}

#[derive(Debug)]
pub(crate) struct Exchange {
    sink: Arc<dyn Sink>,
    pub run: String,
    sender: String,
    outbox: Mutex<Outbox>,
}

#[derive(Debug, Default)]
struct Outbox {
    /// The number of the page that `bytes` start.
    page: u64,
    bytes: Vec<u8>,
}

impl Outbox {
    fn position(&self) -> u64 {
        self.page * PAGE + self.bytes.len() as u64
    }
}

pub(crate) fn not_shared() -> Error {
    Error::config("the sink cannot be shared among processes; a cluster loads into Delta Lake")
}

pub(crate) fn write_json(value: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    serde_json::to_writer(out, value).map_err(|cause| Error::internal("a task cannot be sent").caused_by(cause))
}

/// The value at the start of `bytes`, which it moves past.
pub(crate) fn read_json<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter();
    let value = values.next().ok_or_else(damaged)?.map_err(|cause| damaged().caused_by(cause))?;
    *bytes = &bytes[values.byte_offset()..];
    Ok(value)
}

impl Exchange {
    pub(crate) fn new(sink: Arc<dyn Sink>, run: String) -> Self {
        Self { sink, run, sender: digest::random(), outbox: Mutex::default() }
    }

    pub(crate) fn store(&self) -> Result<&dyn SharedStore> {
        self.sink.shared_store().ok_or_else(not_shared)
    }

    /// Adds a record for each item. Others can read them after a [`flush`](Self::flush).
    pub(crate) async fn send<T: Send>(
        &self,
        items: Vec<T>,
        write: impl Fn(T, &mut Vec<u8>) -> Result<()>,
    ) -> Result<Address> {
        let mut outbox = self.outbox.lock().await;
        let start = outbox.position();
        for item in items {
            let first = outbox.bytes.len();
            outbox.bytes.extend([0; HEADER]);
            write(item, &mut outbox.bytes)?;
            let (header, record) = outbox.bytes[first..].split_at_mut(HEADER);
            header.copy_from_slice([record.len() as u64, xxh3_64(record)].map(u64::to_le_bytes).as_flattened());
            while outbox.bytes.len() as u64 >= PAGE {
                self.put_page(&mut outbox).await?;
            }
        }
        Ok(Address { sender: self.sender.clone(), bytes: start..outbox.position() })
    }

    async fn put_page(&self, outbox: &mut Outbox) -> Result<()> {
        let mut rest = Vec::with_capacity(outbox.bytes.len());
        rest.extend(outbox.bytes.drain(outbox.bytes.len().min(PAGE as usize)..));
        let page = std::mem::replace(&mut outbox.bytes, rest);
        let name = format!("{}.{}", self.sender, outbox.page);
        outbox.page += 1;
        self.store()?.put(&self.run, &name, page.into()).await
    }

    pub(crate) async fn flush(&self) -> Result<()> {
        let mut outbox = self.outbox.lock().await;
        if outbox.bytes.is_empty() { Ok(()) } else { self.put_page(&mut outbox).await }
    }

    /// Reads the records at an address, one at a time.
    pub(crate) fn receive<'a, T: Send + 'a>(
        &'a self,
        Address { sender, bytes }: Address,
        read: impl Fn(&[u8]) -> Result<T> + Copy + Send + 'a,
    ) -> BoxStream<'a, Result<T>> {
        let get = move |page: u64| {
            let range = bytes.start.saturating_sub(page * PAGE)..(bytes.end - page * PAGE).min(PAGE);
            let name = format!("{sender}.{page}");
            async move { self.store()?.get(&self.run, &name, range).await }.map_err(std::io::Error::other)
        };
        let pages = stream::iter(bytes.start / PAGE..bytes.end.div_ceil(PAGE)).map(get).buffered(PAGES_AHEAD).boxed();
        let next = move |(mut pages, mut record, left)| async move {
            if left == 0 {
                return Ok(None);
            }
            let left = read_record(&mut pages, &mut record, left).await?;
            Ok(Some((read(&record)?, (pages, record, left))))
        };
        stream::try_unfold((pages.into_async_read(), Vec::new(), bytes.end - bytes.start), next).boxed()
    }

    pub(crate) async fn send_json(&self, value: &(impl Serialize + Sync)) -> Result<Address> {
        self.send(vec![value], |value, out| write_json(value, out)).await
    }

    pub(crate) async fn receive_json<T: DeserializeOwned + Send>(&self, address: &Address) -> Result<T> {
        self.receive(address.clone(), |mut bytes| read_json(&mut bytes)).try_next().await?.ok_or_else(damaged)
    }
}

/// Reads the next record of so many bytes, and returns how many are then left.
async fn read_record(pages: &mut (impl AsyncRead + Unpin), record: &mut Vec<u8>, bytes: u64) -> Result<u64> {
    let failed = |cause: std::io::Error| cause.downcast().unwrap_or_else(|cause| damaged().caused_by(cause));
    let mut header = [[0; 8]; 2];
    pages.read_exact(header.as_flattened_mut()).await.map_err(failed)?;
    let [length, checksum] = header.map(u64::from_le_bytes);
    let left = bytes.checked_sub(length.saturating_add(HEADER as u64)).ok_or_else(damaged)?;
    record.resize(length as usize, 0);
    pages.read_exact(record).await.map_err(failed)?;
    if xxh3_64(record) == checksum { Ok(left) } else { Err(damaged()) }
}
