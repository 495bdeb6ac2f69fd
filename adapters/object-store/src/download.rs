//! Fetches one file, whole and in one version, and decodes it on the pipeline's workers.

use std::io::{Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use landfall_core::{Batch, Error, Request, Result};
use landfall_xlsx::{Batches, Format, ReadOptions, Split};
use object_store::{GetResult, GetResultPayload, ObjectMeta, ObjectStore, ObjectStoreExt};
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;

use crate::walk::{File, Location, etag, local_etag};

/// A larger file goes to a temporary file rather than into memory.
const IN_MEMORY: u64 = 16 << 20;

pub(crate) struct Reader {
    pub options: ReadOptions,
    pub settle: Duration,
    pub request: Request,
}

pub(crate) fn unreadable(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::storage("it cannot be fetched").caused_by(cause)
}

fn check_unchanged(is_unchanged: bool) -> Result<()> {
    if is_unchanged { Ok(()) } else { Err(Error::input("it is still being written")) }
}

fn is_same(listed: &ObjectMeta, now: &ObjectMeta) -> bool {
    listed.size == now.size && (listed.e_tag.is_none() || now.e_tag.is_none() || etag(listed) == etag(now))
}

pub(crate) async fn fetch(store: &dyn ObjectStore, listed: &ObjectMeta) -> Result<GetResult> {
    let fetched = store.get(&listed.location).await.map_err(unreadable)?;
    check_unchanged(is_same(listed, &fetched.meta))?;
    Ok(fetched)
}

impl File {
    async fn range(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        match &self.location {
            _ if range.is_empty() => {}
            Location::Local(path) => {
                let mut file = std::fs::File::open(path).map_err(unreadable)?;
                file.seek(SeekFrom::Start(range.start))
                    .and_then(|_| file.read_exact(&mut bytes))
                    .map_err(unreadable)?;
            }
            Location::Store(store, listed) => {
                let fetched = store.get_range(&listed.location, range).await.map_err(unreadable)?;
                check_unchanged(fetched.len() == bytes.len())?;
                bytes = fetched.into();
            }
        }
        Ok(bytes)
    }

    async fn check_unchanged(&self) -> Result<()> {
        check_unchanged(match &self.location {
            Location::Local(path) => local_etag(&tokio::fs::metadata(path).await.map_err(unreadable)?) == self.etag,
            Location::Store(store, listed) => is_same(listed, &store.head(&listed.location).await.map_err(unreadable)?),
        })
    }
}

impl Reader {
    /// The batches that `open` gives, once the stream is polled. It also gives the file, if others can still write to it.
    pub(crate) fn decode(
        &self,
        open: impl Future<Output = Result<(Batches, Option<File>)>> + Send + 'static,
    ) -> BoxStream<'static, Result<Batch>> {
        let workers = self.request.workers.clone();
        let next = move |(mut batches, live): (Batches, Option<File>)| {
            let workers = workers.clone();
            async move {
                let (batch, batches) = workers.run(move || Ok((batches.next(), batches))).await?;
                // What was wrong with a file that has changed since is only that it was not finished.
                if let Some(file) = live.as_ref().filter(|_| !matches!(batch, Some(Ok(_)))) {
                    file.check_unchanged().await?;
                }
                Ok(batch.transpose()?.map(|batch| (batch, (batches, live))))
            }
        };
        stream::once(open).map_ok(move |opened| stream::try_unfold(opened, next.clone())).try_flatten().boxed()
    }

    pub(crate) fn batches(self: &Arc<Self>, file: File) -> BoxStream<'static, Result<Batch>> {
        let reader = self.clone();
        self.decode(async move { reader.open(file).await })
    }

    /// The batches of one split. Its bytes are fetched by the thread that decodes them.
    pub(crate) fn split_batches(self: &Arc<Self>, file: File, split: Split) -> BoxStream<'static, Result<Batch>> {
        let reader = self.clone();
        self.decode(async move {
            reader.let_settle(&file).await;
            let (runtime, fetched) = (tokio::runtime::Handle::current(), file.clone());
            let fetch = move |range| runtime.block_on(fetched.range(range));
            Ok((split.read(fetch, &reader.options, &reader.request.needed), Some(file)))
        })
    }

    /// Text has no end mark. An upload to a store appears whole, but a local file grows.
    async fn let_settle(&self, file: &File) {
        let age = (Utc::now() - file.modified).abs().to_std().unwrap_or_default();
        if Format::of(&file.name).unwrap_or(Format::Text) == Format::Text && age < self.settle {
            tokio::time::sleep(self.settle - age).await;
        }
    }

    async fn open(&self, file: File) -> Result<(Batches, Option<File>)> {
        let (name, options, needed) = (&file.name, &self.options, &self.request.needed);
        let format = Format::of(name).unwrap_or(Format::Text);
        if format == Format::Packed {
            options.limits.check_file_size(file.size)?;
        }
        let local = match &file.location {
            Location::Local(path) => tokio::fs::File::open(path).await.map_err(unreadable)?.into_std().await,
            Location::Store(store, listed) => match fetch(&**store, listed).await? {
                GetResult { payload: GetResultPayload::File(local, _), .. } => local,
                fetched if file.size <= IN_MEMORY => {
                    let bytes = Cursor::new(fetched.bytes().await.map_err(unreadable)?);
                    return Ok((landfall_xlsx::read(name, bytes, options, needed), None));
                }
                fetched => {
                    return Ok((landfall_xlsx::read(name, spool(fetched).await?.into_file(), options, needed), None));
                }
            },
        };
        self.let_settle(&file).await;
        Ok((landfall_xlsx::read(name, local, options, needed), Some(file)))
    }
}

pub(crate) async fn spool(fetched: GetResult) -> Result<NamedTempFile> {
    let spooled = NamedTempFile::new().map_err(unreadable)?;
    let mut copy = tokio::fs::File::from_std(spooled.reopen().map_err(unreadable)?);
    let mut chunks = fetched.into_stream();
    while let Some(chunk) = chunks.try_next().await.map_err(unreadable)? {
        copy.write_all(&chunk).await.map_err(unreadable)?;
    }
    copy.flush().await.map_err(unreadable)?;
    Ok(spooled)
}
