//! Fetches one file, whole and in one version, and decodes it on the pipeline's workers.

use std::fs::File;
use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use landfall_core::{Batch, Error, Request, Result};
use landfall_xlsx::{Batches, Format, ReadOptions};
use object_store::{GetResult, GetResultPayload, ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;

/// A larger file goes to a temporary file rather than into memory.
const IN_MEMORY: u64 = 16 << 20;

pub(crate) struct Reader {
    pub store: Arc<dyn ObjectStore>,
    pub options: ReadOptions,
    pub settle: Duration,
    pub request: Request,
}

/// Text that changes whenever the file does. Listings and downloads differ on whether an ETag has quotes.
pub(crate) fn etag(file: &ObjectMeta) -> String {
    match &file.e_tag {
        Some(etag) => etag.trim_matches('"').into(),
        None => format!("{}-{}", file.last_modified.timestamp_micros(), file.size),
    }
}

fn unreadable(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::storage("it cannot be fetched").caused_by(cause)
}

fn check_unchanged(listed: &ObjectMeta, now: &ObjectMeta) -> Result<()> {
    let same = listed.size == now.size && (listed.e_tag.is_none() || now.e_tag.is_none() || etag(listed) == etag(now));
    if same { Ok(()) } else { Err(Error::input("it is still being written")) }
}

impl Reader {
    /// Nothing is fetched until the stream is polled.
    pub(crate) fn batches(self: Arc<Self>, file: ObjectMeta) -> BoxStream<'static, Result<Batch>> {
        let next = |(reader, file, opened): (Arc<Self>, ObjectMeta, Option<(Batches, bool)>)| async move {
            let (mut batches, is_live) = match opened {
                Some(opened) => opened,
                None => reader.open(&file).await?,
            };
            let (batch, batches) = reader.request.workers.run(move || Ok((batches.next(), batches))).await?;
            // What was wrong with a file that has changed since is only that it was not finished.
            if is_live && !matches!(batch, Some(Ok(_))) {
                check_unchanged(&file, &reader.store.head(&file.location).await.map_err(unreadable)?)?;
            }
            Ok(batch.transpose()?.map(|batch| (batch, (reader, file, Some((batches, is_live))))))
        };
        stream::try_unfold((self, file, None), next).boxed()
    }

    /// The file's batches, and whether they are read from a local file that others can still write to.
    async fn open(&self, file: &ObjectMeta) -> Result<(Batches, bool)> {
        let name = file.location.as_ref();
        let format = Format::of(name);
        if format == Some(Format::Packed) {
            self.options.limits.check_file_size(file.size)?;
        }
        let fetched = self.store.get(&file.location).await.map_err(unreadable)?;
        check_unchanged(file, &fetched.meta)?;
        let (options, needed) = (&self.options, &self.request.needed);
        Ok(match fetched.payload {
            GetResultPayload::File(local, _) => {
                // Text has no end mark. An upload to a store appears whole, but a local file grows.
                let age = (Utc::now() - file.last_modified).abs().to_std().unwrap_or_default();
                if format == Some(Format::Text) && age < self.settle {
                    tokio::time::sleep(self.settle - age).await;
                }
                (landfall_xlsx::read(name, local, options, needed), true)
            }
            _ if file.size <= IN_MEMORY => (
                landfall_xlsx::read(name, Cursor::new(fetched.bytes().await.map_err(unreadable)?), options, needed),
                false,
            ),
            _ => (landfall_xlsx::read(name, spool(fetched).await?, options, needed), false),
        })
    }
}

async fn spool(fetched: GetResult) -> Result<File> {
    let mut copy = tokio::fs::File::from_std(tempfile::tempfile().map_err(unreadable)?);
    let mut chunks = fetched.into_stream();
    while let Some(chunk) = chunks.try_next().await.map_err(unreadable)? {
        copy.write_all(&chunk).await.map_err(unreadable)?;
    }
    copy.flush().await.map_err(unreadable)?;
    Ok(copy.into_std().await)
}
