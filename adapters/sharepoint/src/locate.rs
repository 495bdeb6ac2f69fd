//! From what a person copies out of the browser to a library and a path in it.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use landfall_core::names::{same, suggestion};
use landfall_core::{Error, Result};
use landfall_http::Url;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::graph::{Graph, below, escaped};

/// Where a folder is said to be.
#[derive(Clone, Hash)]
pub(crate) enum Address {
    /// A URL does not show where its site ends, unless `site` gives the number of its segments.
    Path { host: String, path: Vec<String>, site: Option<usize> },
    /// Whoever has a sharing link may be able to use it, so it is never shown.
    Link(Url),
}

/// Where it is.
#[derive(Debug)]
pub(crate) struct Located {
    /// The library's root, as a path in Graph.
    pub drive: String,
    /// The item from which `names` lead to the folder.
    pub start: String,
    pub names: Vec<String>,
}

#[derive(Deserialize)]
struct Site {
    id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Drive {
    id: String,
    name: String,
    web_url: String,
}

impl Drive {
    /// Its name in URLs, which differs from the one that people see.
    fn segment(&self) -> String {
        decoded(&self.web_url).pop().unwrap_or_default()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Shared {
    id: String,
    parent_reference: Parent,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Parent {
    drive_id: String,
}

fn segments(path: &str) -> Vec<String> {
    path.split(['/', '\\']).filter(|name| !name.is_empty()).map(String::from).collect()
}

fn decoded(path: &str) -> Vec<String> {
    segments(&percent_decode_str(path).decode_utf8_lossy())
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Address::Path { host, path, .. } => write!(f, "{host}/{}", path.join("/")),
            Address::Link(url) => write!(f, "a shared folder on {}", url.host_str().unwrap_or_default()),
        }
    }
}

impl Address {
    pub(crate) fn of_url(url: &Url) -> Self {
        let shown =
            url.query_pairs().find(|(name, path)| ["id", "RootFolder"].contains(&&**name) && path.starts_with('/'));
        let path = match (shown, &decoded(url.path())[..]) {
            (Some((_, path)), _) => segments(&path),
            (_, [kind, form, path @ ..]) if kind.starts_with(':') && form == "r" => path.to_vec(),
            (_, [kind, ..]) if kind.starts_with(':') => return Address::Link(url.clone()),
            (_, [library @ .., forms, view]) if forms == "Forms" && view.ends_with(".aspx") => library.to_vec(),
            (_, path) => path.to_vec(),
        };
        Address::Path { host: url.host_str().unwrap_or_default().into(), path, site: None }
    }

    pub(crate) fn of_parts(site: &Url, library: &str, folder: &str) -> Self {
        let (host, site) = (site.host_str().unwrap_or_default().into(), decoded(site.path()));
        Address::Path { host, site: Some(site.len()), path: [site, vec![library.into()], segments(folder)].concat() }
    }

    pub(crate) async fn locate(&self, graph: &Graph) -> Result<Located> {
        match self {
            Address::Link(url) => {
                let shared = graph.get(&format!("shares/u!{}/driveItem", URL_SAFE_NO_PAD.encode(url.as_str()))).await;
                // A request that fails names its path, which here is the link.
                let hidden = |error: Error| {
                    Error::new(error.kind(), error.to_string().replace(&URL_SAFE_NO_PAD.encode(url.as_str()), "…"))
                };
                let Shared { id, parent_reference } =
                    shared.map_err(hidden)?.ok_or_else(|| Error::config("the link leads nowhere"))?;
                let drive = format!("drives/{}", escaped(&parent_reference.drive_id));
                Ok(Located { start: format!("{drive}/items/{}", escaped(&id)), drive, names: Vec::new() })
            }
            Address::Path { host, path, site } => find_library(graph, host, path, *site).await,
        }
    }
}

/// Tries the site collection, and then each subsite on the path. `Sites.Selected` allows nothing above the collection.
async fn find_library(graph: &Graph, host: &str, path: &[String], site: Option<usize>) -> Result<Located> {
    let is_collection = path.len() > 1 && ["sites", "teams", "personal"].iter().any(|kind| same(kind, &path[0]));
    let lengths = site.map_or(2 * usize::from(is_collection)..=path.len(), |length| length..=length);
    let mut missing = "there is no such site".to_string();
    for (site, rest) in lengths.map(|length| path.split_at(length)) {
        let Some(Site { id }) = graph.get(&below(&format!("sites/{}", escaped(host)), site)).await? else { break };
        let drives: Vec<Drive> = graph.all(&format!("sites/{}/drives", escaped(&id))).await?.unwrap_or_default();
        let Some((library, names)) = rest.split_first() else {
            return Err(Error::config("it is a site; open the folder in the browser, and copy that URL"));
        };
        let by_url = drives.iter().find(|drive| same(&drive.segment(), library));
        if let Some(found) = by_url.or_else(|| drives.iter().find(|drive| same(&drive.name, library))) {
            let drive = format!("drives/{}", escaped(&found.id));
            return Ok(Located { start: format!("{drive}/root"), drive, names: names.to_vec() });
        }
        missing = format!(
            "the site has no library {library:?}{}",
            suggestion(library, drives.iter().map(|drive| &*drive.name))
        );
    }
    Err(Error::config(missing))
}
