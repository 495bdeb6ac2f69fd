//! Graph's delta query, by which a run learns in one request that a library is unchanged.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use async_trait::async_trait;
use landfall_core::{Result, Revision};
use landfall_http::{Request, Url};
use landfall_object_store::{Folder, Revisions};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::SharePointFolder;
use crate::graph::parsed;

#[derive(Deserialize)]
struct Delta {
    value: Vec<IgnoredAny>,
    #[serde(rename = "@odata.deltaLink")]
    link: Option<String>,
}

impl SharePointFolder {
    /// The files at a path within it, which may be empty, as a source. It lists them only after the library has changed.
    pub fn files(&self, path: impl AsRef<str>) -> Folder {
        Folder::new(Arc::new(self.clone()), path).revisions(self.clone())
    }

    /// The next token, if nothing has changed. A token that is too old gets a 410, and `Sites.Selected` may get a 403.
    async fn unchanged(&self, url: Url) -> Result<Option<String>> {
        let reply = self.graph.client.send(Request::get(url.clone())).await?;
        if !reply.status.is_success() {
            return Ok(None);
        }
        let Delta { value, link } = parsed(&reply)?;
        let link = link.filter(|_| value.is_empty()).and_then(|link| url.join(&link).ok());
        // The origin is left out, so that stored state can never send a request elsewhere.
        Ok(link.map(|link| format!("{}?{}", link.path(), link.query().unwrap_or_default())))
    }
}

#[async_trait]
impl Revisions for SharePointFolder {
    async fn revision(&self, since: Option<&str>) -> Result<Option<Revision>> {
        // A token is only good for the folder that it was taken for, whose link is a secret.
        let folder = format!("{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(&self.address));
        let revision = |link: String, has_changed| Revision { token: format!("{folder}{link}"), has_changed };
        let link = since.and_then(|token| self.graph.root.join(token.strip_prefix(&folder)?).ok());
        if let Some(link) = link.filter(|link| self.graph.client.is_own(link))
            && let Some(token) = self.unchanged(link).await?
        {
            return Ok(Some(revision(token, false)));
        }
        // It is taken before the listing, so a write that the listing misses is in the next delta.
        let latest = format!("{}/root/delta?token=latest&$select=id", self.located().await?.drive);
        Ok(self.unchanged(self.graph.url(&latest)?).await?.map(|token| revision(token, true)))
    }
}
