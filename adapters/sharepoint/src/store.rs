//! The [`ObjectStore`]: listing and downloading.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use landfall_core::chrono::{DateTime, Utc};
use landfall_core::{Error, Result};
use landfall_http::Request;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult,
};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::sync::OnceCell;

use crate::graph::{Graph, below, escaped};
use crate::locate::{Address, Located};

const SELECT: &str = "$select=id,name,size,eTag,cTag,lastModifiedDateTime,file,folder";

/// A folder in a document library, with its subfolders, as a read-only [`ObjectStore`].
///
/// Paths are the names as they are, with nothing escaped. Unlike a prefix in other stores, a folder that does not exist
/// is an error rather than empty.
#[derive(Clone)]
pub struct SharePointFolder {
    pub(crate) graph: Graph,
    pub(crate) address: Arc<Address>,
    located: Arc<OnceCell<Located>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    id: String,
    name: String,
    #[serde(default)]
    size: u64,
    e_tag: Option<String>,
    c_tag: Option<String>,
    last_modified_date_time: DateTime<Utc>,
    file: Option<IgnoredAny>,
    folder: Option<IgnoredAny>,
}

impl Item {
    fn meta(&self, location: Path) -> ObjectMeta {
        // Unlike the eTag, the cTag stays when only a column of the library is edited.
        let e_tag = self.c_tag.clone().or_else(|| self.e_tag.clone());
        ObjectMeta { location, last_modified: self.last_modified_date_time, size: self.size, e_tag, version: None }
    }
}

impl fmt::Display for SharePointFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl fmt::Debug for SharePointFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharePointFolder({self})")
    }
}

fn failed(cause: Error) -> object_store::Error {
    object_store::Error::Generic { store: "SharePoint", source: cause.into() }
}

fn read_only<T>() -> object_store::Result<T> {
    Err(object_store::Error::NotSupported { source: "a SharePoint folder is only read".into() })
}

impl SharePointFolder {
    pub(crate) fn new(graph: Graph, address: Address) -> Self {
        Self { graph, address: Arc::new(address), located: Arc::default() }
    }

    pub(crate) async fn located(&self) -> Result<&Located> {
        self.located.get_or_try_init(|| self.address.locate(&self.graph)).await
    }

    async fn item(&self, location: &Path) -> Result<Option<Item>> {
        let Located { start, names, .. } = self.located().await?;
        let names: Vec<_> = names.iter().cloned().chain(location.parts().map(|part| part.as_ref().into())).collect();
        self.graph.get(&format!("{}?{SELECT}", below(start, &names).trim_end_matches(':'))).await
    }

    async fn folder_id(&self, prefix: &Path) -> Result<String> {
        match self.item(prefix).await? {
            Some(Item { id, folder: Some(_), .. }) => Ok(id),
            Some(_) => Err(Error::config("it is a file; name its folder, and the file in `include`")),
            None => Err(Error::config("there is no such folder")),
        }
    }

    /// A folder's files, and its subfolders with their ids. A write meanwhile can hide one until the next listing.
    async fn children(&self, (folder, id): (Path, String)) -> Result<(Vec<ObjectMeta>, Vec<(Path, String)>)> {
        let path = format!("{}/items/{}/children?$top=1000&{SELECT}", self.located().await?.drive, escaped(&id));
        let items: Vec<Item> = self
            .graph
            .all(&path)
            .await?
            .ok_or_else(|| Error::storage(format!("the folder \"{folder}\" went while it was listed")))?;
        let (mut files, mut folders) = (Vec::new(), Vec::new());
        for (name, item) in items.into_iter().map(|item| (item.name.clone(), item)).collect::<BTreeMap<_, _>>() {
            let location = Path::parse(format!("{folder}/{name}"))
                .map_err(|cause| Error::storage("a name cannot be used").caused_by(cause))?;
            match item {
                Item { folder: Some(_), id, .. } => folders.push((location, id)),
                Item { file: Some(_), .. } => files.push(item.meta(location)),
                _ => {}
            }
        }
        Ok((files, folders))
    }

    async fn walk(self, prefix: Path) -> Result<Vec<ObjectMeta>> {
        let (mut level, mut all) = (vec![(prefix.clone(), self.folder_id(&prefix).await?)], Vec::new());
        while !level.is_empty() {
            for (files, folders) in
                try_join_all(std::mem::take(&mut level).into_iter().map(|folder| self.children(folder))).await?
            {
                all.extend(files);
                level.extend(folders);
            }
        }
        Ok(all)
    }

    async fn download(&self, location: &Path, head: bool) -> Result<Option<(ObjectMeta, bytes::Bytes)>> {
        let mut item = self.item(location).await?;
        for _ in 0..3 {
            let Some(before) = item.filter(|item| item.file.is_some()) else { return Ok(None) };
            let meta = before.meta(location.clone());
            if head {
                return Ok(Some((meta, Default::default())));
            }
            let url =
                self.graph.url(&format!("{}/items/{}/content", self.located().await?.drive, escaped(&before.id)))?;
            let reply = self.graph.send(Request::get(url)).await?;
            // Nothing else ties the bytes to a version.
            item = self.item(location).await?;
            if let Some(reply) =
                reply.filter(|_| item.as_ref().is_some_and(|after| after.meta(location.clone()) == meta))
            {
                return Ok(Some((meta, reply.body)));
            }
        }
        Err(Error::input("it is still being written"))
    }
}

#[async_trait]
impl ObjectStore for SharePointFolder {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        let missing =
            || object_store::Error::NotFound { path: location.to_string(), source: "there is no such file".into() };
        let (meta, bytes) = self.download(location, options.head).await.map_err(failed)?.ok_or_else(missing)?;
        options.check_preconditions(&meta)?;
        // SharePoint rewrites Office files, and the listed size can differ from this one.
        let range = options
            .range
            .filter(|_| !options.head)
            .map_or(Ok(0..bytes.len() as u64), |range| range.as_range(bytes.len() as u64));
        let range = range.map_err(|cause| failed(Error::input("the range is not in the file").caused_by(cause)))?;
        let payload =
            GetResultPayload::Stream(stream::iter([Ok(bytes.slice(range.start as usize..range.end as usize))]).boxed());
        Ok(GetResult { payload, meta, range, attributes: Default::default() })
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        let files = stream::once(self.clone().walk(prefix.cloned().unwrap_or_default()));
        files.map_ok(|files| stream::iter(files).map(Ok)).map_err(failed).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> object_store::Result<ListResult> {
        let prefix = prefix.cloned().unwrap_or_default();
        let id = self.folder_id(&prefix).await.map_err(failed)?;
        let (objects, folders) = self.children((prefix, id)).await.map_err(failed)?;
        Ok(ListResult { objects, common_prefixes: folders.into_iter().map(|(path, _)| path).collect() })
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> object_store::Result<PutResult> {
        read_only()
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        read_only()
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        locations.map(|_| read_only()).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> object_store::Result<()> {
        read_only()
    }
}
