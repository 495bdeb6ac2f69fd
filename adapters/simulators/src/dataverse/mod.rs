//! The Dataverse Web API, with Entra's token endpoint at the same address.
//!
//! It refuses what the service is documented to refuse. What the documentation leaves open is in [`Switches`].

mod batch;
mod definitions;
mod model;
mod recorded;
mod rows;
mod serve;
mod standard;
mod values;
mod writes;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

pub use model::{Kind, Table};
pub use standard::CURRENCIES;

use crate::entra::Entra;
pub use crate::entra::{CLIENT_ID, CLIENT_SECRET, FIXED_TOKEN, TENANT};

/// A GUID for each number. Their order as text is not the service's.
pub fn guid(number: u64) -> String {
    let mixed = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    format!("{:08x}-{:04x}-4000-8000-{:012x}", number as u32, mixed >> 48, mixed & 0xffff_ffff_ffff)
}

/// How the user stands to secured columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Clearance {
    /// They come as null.
    None,
    /// A column security profile lets the user read them.
    Profile,
    /// The user reads them as a System Administrator, with no profile.
    Administrator,
}

/// Behaviour that Microsoft does not document, and that a client must not depend on.
#[derive(Debug, Clone)]
pub struct Switches {
    /// Whether a delta's rows have the annotations that were asked for.
    pub annotates_deltas: bool,
    /// Whether a row that was deleted and created again is in a delta both as changed and as deleted.
    pub lists_recreated_rows_as_deleted: bool,
    /// Whether a delta with no changes has no new link.
    pub omits_link_from_empty_delta: bool,
    /// Whether null columns are left out.
    pub omits_nulls: bool,
    /// Whether a page size over 5,000 is refused rather than lowered.
    pub refuses_large_pages: bool,
    /// Whether adding or changing a column makes the table's delta links expire.
    pub new_columns_expire_links: bool,
    /// The status of the reply to an expired delta link.
    pub expired_link_status: u16,
    /// The most rows in a page. The service's is 5,000, or 500 for elastic tables.
    pub page_size: usize,
    /// How long a token lasts.
    pub token_lifetime: Duration,
    /// Whether a batch stops at its first failure, whatever was asked, and gives that reply alone.
    pub gives_only_the_failure: bool,
    /// Whether the user lacks the privilege to read `sdkmessagefilters`.
    pub forbids_message_filters: bool,
    /// A value on which a plug-in fails, so that writing a row with it answers 500.
    pub fails_on: Option<&'static str>,
    /// A value that a duplicate detection rule catches in a new row, where a request asks for the rules.
    pub duplicates_on: Option<&'static str>,
    /// Whether the user may read secured columns.
    pub clearance: Clearance,
    /// Whether the first read that tracks changes has the annotations that were asked for.
    pub annotates_first_tracked_read: bool,
}

impl Default for Switches {
    fn default() -> Self {
        Self {
            annotates_deltas: true,
            lists_recreated_rows_as_deleted: false,
            omits_link_from_empty_delta: false,
            omits_nulls: false,
            refuses_large_pages: false,
            new_columns_expire_links: false,
            expired_link_status: 400,
            page_size: 5000,
            token_lifetime: Duration::from_secs(3599),
            gives_only_the_failure: false,
            forbids_message_filters: false,
            fails_on: None,
            duplicates_on: None,
            clearance: Clearance::None,
            annotates_first_tracked_read: true,
        }
    }
}

/// How a request goes wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// It gets a 429, and so does every request until this long has passed.
    Throttle(Duration),
    /// It gets this status.
    Status(u16),
    /// It is carried out, and its reply breaks off halfway.
    CutConnection,
    /// In a batch, the part with this index gets this status.
    Part(usize, u16),
}

/// What clients have done.
#[derive(Debug, Clone, Default)]
pub struct Counts {
    /// Requests for rows, by table.
    pub row_requests: HashMap<String, usize>,
    /// Tokens given out, ever.
    pub sign_ins: usize,
    /// Requests that came while a `Retry-After` was running.
    pub pressed_on: usize,
    /// All requests to the Web API.
    pub requests: usize,
    /// Those of them that were not a GET.
    pub write_requests: usize,
    /// Rows that were created, updated or deleted, with or without a change.
    pub rows_written: usize,
    /// The most writing requests that were under way at once.
    pub busiest: usize,
    /// The `CallerObjectId` of the last writing request. One in a part of a batch is ignored.
    pub caller: String,
}

type Hook = dyn Fn(&Simulator, &str, bool) -> Option<Fault> + Send + Sync;
type WriteHook = dyn Fn(&Simulator, usize) -> Option<Fault> + Send + Sync;

#[derive(Default)]
struct Environment {
    tables: Vec<Table>,
    version: i64,
    switches: Switches,
    writing: usize,
    /// While a request may still fail, the rows that it has replaced.
    undo: Option<Vec<writes::Replaced>>,
    throttled_until: Option<Instant>,
    before_rows: Option<Arc<Hook>>,
    before_write: Option<Arc<WriteHook>>,
    counts: Counts,
}

/// A running environment. Clones share it, and it serves until its runtime ends.
#[derive(Clone)]
pub struct Simulator {
    url: String,
    entra: Entra,
    environment: Arc<Mutex<Environment>>,
}

impl Simulator {
    /// Starts an environment with no tables on a free loopback port.
    pub async fn start() -> std::io::Result<Self> {
        Self::start_on(0).await
    }

    /// The same on a given port.
    pub async fn start_on(port: u16) -> std::io::Result<Self> {
        let (listener, url) = crate::listen(port).await?;
        let simulator = Self { entra: Entra::new(&url), url, environment: Arc::default() };
        tokio::spawn(axum::serve(listener, serve::router(simulator.clone())).into_future());
        Ok(simulator)
    }

    /// The environment's URL, which is also the authority to sign in at.
    pub fn url(&self) -> &str {
        &self.url
    }

    fn lock(&self) -> MutexGuard<'_, Environment> {
        self.environment.lock().unwrap()
    }

    /// Changes a table, at a new version.
    fn change<T>(&self, table: &str, change: impl FnOnce(&mut Table, i64) -> T) -> T {
        let environment = &mut *self.lock();
        environment.version += 1;
        change(environment.tables.iter_mut().find(|known| known.name == table).unwrap(), environment.version)
    }

    /// Adds a table, in place of any with its name.
    pub fn add_table(&self, table: Table) {
        let tables = &mut self.lock().tables;
        tables.retain(|known| known.name != table.name);
        tables.push(table);
    }

    /// A copy of a table with its rows. Adding it again later restores the table, and its delta links still work.
    pub fn backup(&self, table: &str) -> Table {
        self.change(table, |table, _| table.clone())
    }

    /// Adds a column, or changes one.
    pub fn set_column(&self, table: &str, name: &str, kind: Kind) {
        let expires = self.lock().switches.new_columns_expire_links;
        self.change(table, |table, version| {
            table.set_column(name, kind);
            table.tracked_since = if expires { version } else { table.tracked_since };
        });
    }

    /// Creates a row, or sets some of its columns. Values are as the JSON has them, less quotes; an empty one is null.
    pub fn put(&self, table: &str, id: &str, values: &[(&str, &str)]) {
        self.change(table, |table, version| table.write(id, values, Some(version)));
    }

    /// Sets columns with no trace in `modifiedon` or change tracking, as when a calculated column is added.
    pub fn put_quietly(&self, table: &str, id: &str, values: &[(&str, &str)]) {
        self.change(table, |table, _| table.write(id, values, None));
    }

    /// Deletes a row, if it exists.
    pub fn delete(&self, table: &str, id: &str) {
        self.change(table, |table, version| {
            let removed = table.store(model::place(id).unwrap(), None);
            table.deletes.extend(removed.map(|_| (version, id.into())));
        });
    }

    /// Some columns of each row, as they were put.
    pub fn rows(&self, table: &str, columns: &[&str]) -> Vec<Vec<String>> {
        self.change(table, |table, _| {
            let columns: Vec<_> = columns.iter().map(|name| table.position(name).unwrap()).collect();
            table
                .rows
                .values()
                .map(|row| columns.iter().map(|column| row.get(*column).unwrap_or_default().into()).collect())
                .collect()
        })
    }

    /// Makes a table's delta links too old.
    pub fn expire_delta_links(&self, table: &str) {
        self.change(table, |table, version| table.tracked_since = version);
    }

    /// Makes the tokens given out so far too old.
    pub fn expire_tokens(&self) {
        self.entra.expire_tokens();
    }

    /// Sets the behaviour that is not documented.
    pub fn switch(&self, switches: Switches) {
        self.entra.set_lifetime(switches.token_lifetime);
        self.lock().switches = switches;
    }

    /// Calls `hook` before each request for rows, with the entity set and whether it is for a later page. It may
    /// change the environment, and may say how the request goes wrong.
    pub fn before_rows(&self, hook: impl Fn(&Simulator, &str, bool) -> Option<Fault> + Send + Sync + 'static) {
        self.lock().before_rows = Some(Arc::new(hook));
    }

    /// Calls `hook` before each request that writes, with the count of those so far, which includes it.
    pub fn before_write(&self, hook: impl Fn(&Simulator, usize) -> Option<Fault> + Send + Sync + 'static) {
        self.lock().before_write = Some(Arc::new(hook));
    }

    /// What clients have done since the last call.
    pub fn take_counts(&self) -> Counts {
        Counts { sign_ins: self.entra.sign_ins(), ..std::mem::take(&mut self.lock().counts) }
    }
}
