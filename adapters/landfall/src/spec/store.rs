//! A folder on this machine or in an object store, from a URL of the spec.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use landfall_core::{Error, Result};
use object_store::ObjectStore;
use url::Url;

use super::text::{Sensitive, scheme};

pub(super) enum Place {
    Local(PathBuf),
    #[cfg_attr(not(any(feature = "s3", feature = "azure")), expect(dead_code))]
    Store(Arc<dyn ObjectStore>, String),
}

/// The settings of a store, by the names that `object_store` gives them.
pub(super) type Options = BTreeMap<String, Sensitive>;

pub(super) fn is_azure(url: &str) -> bool {
    let is_storage = |url: Url| url.host_str().is_some_and(|host| host.contains(".blob.") || host.contains(".dfs."));
    Url::parse(url).is_ok_and(is_storage)
}

/// Builds a store from the environment, the URL and the options, of which the last count most.
#[cfg(any(feature = "s3", feature = "azure"))]
macro_rules! build {
    ($builder:ty, $url:expr, $options:expr) => {{
        let invalid = |cause| Error::config("the store cannot be set up").caused_by(cause);
        let url = Url::parse($url).map_err(|cause| Error::config("the URL is not valid").caused_by(cause))?;
        if url.query().is_some() || url.fragment().is_some() || url.password().is_some() {
            return Err(Error::config("a store's URL has no `?`, `#` or password; credentials go in `options`"));
        }
        let mut builder = <$builder>::from_env().with_url(url.as_str());
        for (name, value) in $options {
            builder = builder.with_config(name.to_lowercase().parse().map_err(invalid)?, value.expand()?);
        }
        let path = percent_encoding::percent_decode_str(url.path().trim_matches('/')).decode_utf8_lossy();
        // After `https://account`, the path starts with the container.
        let folder = if url.scheme() == "https" { path.split_once('/').unwrap_or_default().1 } else { &path };
        Ok(Place::Store(Arc::new(builder.build().map_err(invalid)?), folder.into()))
    }};
}

pub(super) fn open(url: &str, options: &Options, base: &Path) -> Result<Place> {
    let scheme = scheme(url).map(|(scheme, _)| scheme);
    match scheme.as_deref().map(|scheme| if scheme == "https" && is_azure(url) { "az" } else { scheme }) {
        None | Some("file") if !options.is_empty() => Err(Error::config("a folder on this machine takes no `options`")),
        None => Ok(Place::Local(base.join(url))),
        Some("file") => {
            let path = Url::parse(url).ok().and_then(|url| url.to_file_path().ok());
            path.map(Place::Local)
                .ok_or_else(|| Error::config("a file URL needs a whole path, as in file:///data/exports"))
        }
        #[cfg(feature = "s3")]
        Some("s3" | "s3a") => build!(object_store::aws::AmazonS3Builder, url, options),
        #[cfg(not(feature = "s3"))]
        Some("s3" | "s3a") => Err(super::needs_feature("an S3 URL", "s3")),
        #[cfg(feature = "azure")]
        Some("az" | "abfs" | "abfss") => build!(object_store::azure::MicrosoftAzureBuilder, url, options),
        #[cfg(not(feature = "azure"))]
        Some("az" | "abfs" | "abfss") => Err(super::needs_feature("an Azure URL", "azure")),
        Some(scheme) => {
            Err(Error::config(format!("a folder is a path, or a file://, s3:// or az:// URL, not {scheme}:")))
        }
    }
}
