//! SharePoint document libraries as Microsoft Graph shows them, with Entra's token endpoint at the same address.
//!
//! It has the sites `/`, `/sites/ops` and the subsite `/sites/ops/nordic`. Each has the library `Documents`, whose URL
//! says `Shared Documents`, and the library `Drop Zone`, whose URL says `DropZone`.

mod serve;
mod subscriptions;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use chrono::{DateTime, SubsecRound, Utc};

use self::subscriptions::Subscription;
use crate::entra::Entra;

/// The host of the tenant's sites.
pub const HOST: &str = "acme.sharepoint.example";

const SITES: [&str; 3] = ["", "/sites/ops", "/sites/ops/nordic"];
/// Each library's name, and its segment in URLs.
const LIBRARIES: [(&str, &str); 2] = [("Documents", "Shared Documents"), ("Drop Zone", "DropZone")];

/// Behaviour that Microsoft does not document, and that a client must not depend on.
#[derive(Debug, Clone)]
pub struct Switches {
    /// The most items in a page. Pages are offsets, so a change between two can hide an item.
    pub page_size: usize,
    /// With `Sites.Selected`, the one site collection that the app has been granted.
    pub selected_site: Option<&'static str>,
    /// Whether subscriptions are refused, as they may be under `Sites.Selected`.
    pub refuses_subscriptions: bool,
    /// Whether a listed size differs from that of the download, as for Office files.
    pub misstates_sizes: bool,
    /// The status with which delta queries are refused: 403 as it may be under `Sites.Selected`, or 410 for old tokens.
    pub refuses_deltas: Option<u16>,
}

impl Default for Switches {
    fn default() -> Self {
        Self {
            page_size: 200,
            selected_site: None,
            refuses_subscriptions: false,
            misstates_sizes: false,
            refuses_deltas: None,
        }
    }
}

/// How a request goes wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// It gets this status, 429 or 503, and so does every request until this long has passed.
    Throttle(u16, Duration),
    /// Its reply breaks off.
    CutConnection,
}

/// What clients have done.
#[derive(Debug, Clone, Default)]
pub struct Counts {
    /// Files that were downloaded.
    pub downloads: usize,
    /// All requests but those to sign in.
    pub requests: usize,
    /// Requests that came while a `Retry-After` was running.
    pub pressed_on: usize,
}

#[derive(Debug, Clone)]
struct Item {
    id: usize,
    /// The whole path, from the host on.
    path: String,
    /// `None` for a folder.
    content: Option<Vec<u8>>,
    modified: DateTime<Utc>,
    version: usize,
}

type Hook = dyn Fn(&Simulator, &str) -> Option<Fault> + Send + Sync;

#[derive(Default)]
struct Tenant {
    /// By path in lower case.
    items: BTreeMap<String, Item>,
    changes: usize,
    /// The path of each change, oldest first. A delta's token is a length of this.
    changed: Vec<String>,
    subscriptions: Vec<Subscription>,
    switches: Switches,
    throttled: Option<(u16, Instant)>,
    hook: Option<Arc<Hook>>,
    counts: Counts,
}

impl Tenant {
    fn add(&mut self, path: &str) -> &mut Item {
        self.changes += 1;
        self.changed.push(path.into());
        let new = Item {
            id: self.changes,
            path: path.into(),
            content: None,
            modified: Utc::now().trunc_subsecs(0),
            version: 0,
        };
        self.items.entry(path.to_lowercase()).or_insert(new)
    }
}

/// The path of each library.
fn roots() -> impl Iterator<Item = String> {
    SITES.iter().flat_map(|site| LIBRARIES.iter().map(move |(_, segment)| format!("{site}/{segment}")))
}

/// A running tenant. Clones share it, and it serves until its runtime ends.
#[derive(Clone)]
pub struct Simulator {
    url: String,
    /// Downloads come from another origin.
    download_url: String,
    entra: Entra,
    tenant: Arc<Mutex<Tenant>>,
}

impl Simulator {
    /// Starts a tenant with empty libraries on free loopback ports.
    pub async fn start() -> std::io::Result<Self> {
        let ((graph, url), (downloads, download_url)) = (crate::listen(0).await?, crate::listen(0).await?);
        let simulator = Self { entra: Entra::new(&url), url, download_url, tenant: Arc::default() };
        roots().for_each(|root| _ = simulator.lock().add(&root));
        tokio::spawn(axum::serve(graph, serve::graph(simulator.clone())).into_future());
        tokio::spawn(axum::serve(downloads, serve::downloads(simulator.clone())).into_future());
        Ok(simulator)
    }

    /// Graph's URL, which is also the authority to sign in at.
    pub fn url(&self) -> &str {
        &self.url
    }

    fn lock(&self) -> MutexGuard<'_, Tenant> {
        self.tenant.lock().unwrap()
    }

    /// Makes a folder, and those above it, at a path such as `/sites/ops/Shared Documents/exports`.
    pub fn add_folder(&self, path: &str) {
        let root = roots().find(|root| format!("{path}/").starts_with(&format!("{root}/"))).unwrap();
        let ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
        ends.filter(|end| *end > root.len()).for_each(|end| _ = self.lock().add(&path[..end]));
    }

    /// Adds or replaces a file, and notifies the library's subscribers.
    pub fn upload(&self, path: &str, content: impl Into<Vec<u8>>) {
        self.add_folder(path.rsplit_once('/').unwrap().0);
        {
            let mut tenant = self.lock();
            let item = tenant.add(path);
            (item.content, item.modified, item.version) =
                (Some(content.into()), Utc::now().trunc_subsecs(0), item.version + 1);
        }
        self.notify(path);
    }

    /// Deletes a file or a folder, and notifies the library's subscribers.
    pub fn remove(&self, path: &str) {
        let within = format!("{}/", path.to_lowercase());
        self.lock().items.retain(|known, _| !format!("{known}/").starts_with(&within));
        self.lock().changed.push(path.into());
        self.notify(path);
    }

    /// A link such as "Copy link" gives for a folder.
    pub fn sharing_link(&self, path: &str) -> String {
        format!("https://{HOST}/:f:/s/ops/E{}?e=Ab12", self.lock().items[&path.to_lowercase()].id)
    }

    /// Sets the behaviour that is not documented.
    pub fn switch(&self, switches: Switches) {
        self.lock().switches = switches;
    }

    /// Calls `hook` before each request, with its path and query; that of a download starts with `/download`. It may
    /// change the libraries, and may say how the request goes wrong.
    pub fn before(&self, hook: impl Fn(&Simulator, &str) -> Option<Fault> + Send + Sync + 'static) {
        self.lock().hook = Some(Arc::new(hook));
    }

    /// What clients have done since the last call.
    pub fn take_counts(&self) -> Counts {
        std::mem::take(&mut self.lock().counts)
    }
}
