//! A folder in a SharePoint document library as a read-only [`ObjectStore`](object_store::ObjectStore), over
//! Microsoft Graph, and [`Notifications`] of its changes.
//!
//! ```
//! # use landfall_sharepoint::SharePoint;
//! let tenant = SharePoint::new(landfall_http::Credential::entra("tenant", "app", "secret"));
//! let exports = tenant.folder("https://acme.sharepoint.com/sites/ops/Shared%20Documents/exports")?;
//! # Ok::<(), landfall_core::Error>(())
//! ```

mod delta;
mod graph;
mod locate;
mod notifications;
mod store;

use std::sync::{Arc, OnceLock};

use landfall_core::Result;
use landfall_http::{Client, Credential, Policy, Url, parse_url};

use self::graph::Graph;
use self::locate::Address;
pub use self::notifications::Notifications;
pub use self::store::SharePointFolder;

/// A tenant's SharePoint. Its folders share one sign-in, and one pause when the service throttles.
#[derive(Debug, Clone)]
#[must_use]
pub struct SharePoint {
    credential: Credential,
    policy: Policy,
    graph_url: Option<String>,
    graph: Arc<OnceLock<Graph>>,
}

/// Graph's address in the cloud that a site is in.
fn graph_of(site: &Url) -> &'static str {
    match site.host_str().unwrap_or_default() {
        host if host.ends_with(".sharepoint-mil.us") => "https://dod-graph.microsoft.us",
        host if host.ends_with(".sharepoint.us") => "https://graph.microsoft.us",
        host if host.ends_with(".sharepoint.cn") => "https://microsoftgraph.chinacloudapi.cn",
        _ => "https://graph.microsoft.com",
    }
}

impl SharePoint {
    /// Nothing is asked of the service until a folder is read.
    pub fn new(credential: Credential) -> Self {
        Self { credential, policy: Policy::default(), graph_url: None, graph: Arc::default() }
    }

    /// Graph's address. The default is that of the cloud which the folder's host is in.
    pub fn graph_url(self, url: impl Into<String>) -> Self {
        Self { graph_url: Some(url.into()), graph: Arc::default(), ..self }
    }

    /// Other timeouts and retries.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, graph: Arc::default(), ..self }
    }

    /// The folder at a URL from the browser's address bar, or from "Copy link".
    pub fn folder(&self, url: &str) -> Result<SharePointFolder> {
        let url = parse_url(url)?;
        self.at(&url, Address::of_url(&url))
    }

    /// A folder by its site's URL, its library's name, and its path in the library, which may be empty.
    pub fn folder_in(&self, site: &str, library: &str, folder: &str) -> Result<SharePointFolder> {
        let site = parse_url(site)?;
        self.at(&site, Address::of_parts(&site, library, folder))
    }

    fn at(&self, site: &Url, address: Address) -> Result<SharePointFolder> {
        let root = parse_url(self.graph_url.as_deref().unwrap_or(graph_of(site)))?;
        let client = Client::new(&root, self.credential.clone(), self.policy.clone())?;
        Ok(SharePointFolder::new(self.graph.get_or_init(|| Graph { client, root }).clone(), address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_is_read_through_the_graph_of_its_cloud() {
        let graph = |domain| graph_of(&parse_url(&format!("https://acme.{domain}/sites/ops")).unwrap());
        assert_eq!(
            ["sharepoint.com", "sharepoint.us", "sharepoint-mil.us", "sharepoint.cn"].map(|domain| &graph(domain)[8..]),
            ["graph.microsoft.com", "graph.microsoft.us", "dod-graph.microsoft.us", "microsoftgraph.chinacloudapi.cn"]
        );
    }
}
