//! A local store that notes each request, in a file that all the processes of a run append to.

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::path::Path as LocalPath;

use landfall::adapter::async_trait;
use landfall::adapter::futures::stream::BoxStream;
use landfall::object_store::local::LocalFileSystem;
use landfall::object_store::path::Path;
use landfall::object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, Result,
};

use crate::Outcome;

const LOG: &str = "requests";

#[derive(Debug)]
pub(crate) struct Counting(LocalFileSystem, File);

/// Reads and writes, each as their number and their bytes.
pub(crate) type Requests = [(u64, u64); 2];

impl Counting {
    pub(crate) fn new(place: &LocalPath) -> Outcome<Self> {
        Ok(Self(
            LocalFileSystem::new_with_prefix(place)?,
            File::options().create(true).append(true).open(place.join(LOG))?,
        ))
    }

    fn note(&self, is_write: bool, bytes: u64) {
        _ = (&self.1).write_all(format!("{} {bytes}\n", u8::from(is_write)).as_bytes());
    }

    /// Those since the last call.
    pub(crate) fn take(place: &LocalPath) -> Outcome<Requests> {
        let mut requests = Requests::default();
        for (is_write, bytes) in std::fs::read_to_string(place.join(LOG))?.lines().filter_map(|it| it.split_once(' ')) {
            let sum = &mut requests[is_write.parse::<usize>()?];
            *sum = (sum.0 + 1, sum.1 + bytes.parse::<u64>()?);
        }
        std::fs::remove_file(place.join(LOG))?;
        Ok(requests)
    }
}

impl fmt::Display for Counting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for Counting {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.note(true, payload.content_length() as u64);
        self.0.put_opts(location, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.0.put_multipart_opts(location, options).await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let is_head = options.head;
        let got = self.0.get_opts(location, options).await;
        self.note(false, got.as_ref().ok().filter(|_| !is_head).map_or(0, |got| got.range.end - got.range.start));
        got
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.note(false, 0);
        self.0.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.note(false, 0);
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, options).await
    }
}
