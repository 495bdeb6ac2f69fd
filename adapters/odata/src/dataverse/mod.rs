//! Dataverse, on top of OData.

pub(crate) mod definitions;
pub(crate) mod entity;
mod exports;
mod lookups;
mod money;
mod security;
mod sink;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use landfall_core::{Error, Listing, Request, Result, Scope, Source};
use landfall_http::{Client, Credential, Policy, Url, parse_url};

use self::entity::Entity;
pub use self::sink::DataverseSink;
use crate::query::Query;
use crate::read::Reader;
use crate::service::Service;

const DAILY: Duration = Duration::from_secs(24 * 3600);

/// A Dataverse environment. Clones share one sign-in, and one pause when the service throttles.
#[derive(Debug, Clone)]
pub struct Dataverse {
    service: Service,
    pub(crate) root: Url,
}

impl Dataverse {
    /// The environment at a URL such as `https://acme.crm.dynamics.com`.
    pub fn new(url: &str, credential: Credential) -> Result<Self> {
        Self::with_policy(url, credential, Policy::default())
    }

    /// The same, with other timeouts and retries.
    pub fn with_policy(url: &str, credential: Credential, policy: Policy) -> Result<Self> {
        let mut root = parse_url(url)?;
        root.set_path("/api/data/v9.2/");
        root.set_query(None);
        Ok(Self { service: Service { client: Client::new(&root, credential, policy)? }, root })
    }

    /// A URL under the Web API's root.
    fn url(&self, path: &str) -> Result<Url> {
        self.root.join(path).map_err(|cause| Error::internal("a path is not valid").caused_by(cause))
    }

    /// A table by its logical name, such as `account`, as a source.
    pub fn table(&self, name: impl Into<String>) -> DataverseTable {
        let (select, filter, replicated, known) = Default::default();
        DataverseTable {
            environment: self.clone(),
            name: name.into(),
            select,
            filter,
            scan_every: None,
            replicated,
            known,
        }
    }
}

/// A Dataverse table as a source. Its columns have their logical names.
///
/// It uses change tracking where the table has it and the pipeline has no `latest_by`, `cursor` or filter. Otherwise
/// it follows `modifiedon` or `versionnumber` and finds deletes by a scan of keys, or else it reads every row.
#[derive(Debug, Clone)]
#[must_use]
pub struct DataverseTable {
    environment: Dataverse,
    name: String,
    select: Option<Vec<String>>,
    filter: Option<String>,
    scan_every: Option<Duration>,
    /// For a replica, the definition that it has stored and the query for its columns.
    replicated: Option<Arc<(Entity, Query)>>,
    /// What the run's first call learnt, so that its second need not ask again.
    known: Arc<Mutex<Option<(Strategy, Query)>>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Strategy {
    Tracking,
    /// The column, and the default time between scans of keys.
    Cursor(String, Duration),
    Everything,
}

impl DataverseTable {
    /// Reads only these columns, and those that the pipeline needs.
    pub fn select(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.select = Some(columns.into_iter().map(Into::into).collect());
        self
    }

    /// Reads only the rows that match a `$filter` expression. Dataverse tracks no changes through a filter.
    pub fn filter(mut self, filter: impl Into<String>) -> Self {
        self.filter = Some(filter.into());
        self
    }

    /// How often all keys are read to find deleted rows. The default is a day, but each run for a table with neither
    /// change tracking nor `modifiedon`, such as activity parties, since such rows are replaced rather than changed.
    pub fn scan_keys_every(mut self, interval: Duration) -> Self {
        self.scan_every = Some(interval);
        self
    }

    pub(crate) fn replicated(mut self, entity: Entity, query: Query) -> Self {
        self.replicated = Some(Arc::new((entity, query)));
        self
    }

    async fn plan(&self, request: &Request) -> Result<(Strategy, Query)> {
        let (entity, mut query) = match self.replicated.as_deref() {
            Some(stored) => stored.clone(),
            None => {
                let entity = self.environment.describe(&self.name).await?;
                let query = entity.query(&self.environment.root, true);
                (entity, Query { filter: self.filter.clone(), ..query })
            }
        };
        let can_track = entity.tracks_changes() && self.filter.is_none() && !request.versioned && !request.appends;
        let is_link = entity.attributes.iter().all(|attribute| attribute.logical_name != "modifiedon");
        let strategy = match (
            &request.resume.column,
            ["modifiedon", "versionnumber"].into_iter().find(|name| query.column(name).is_ok()),
        ) {
            _ if request.whole => Strategy::Everything,
            (Some(column), _) => Strategy::Cursor(column.clone(), DAILY),
            _ if can_track => Strategy::Tracking,
            (_, Some(column)) if is_link => Strategy::Cursor(column.into(), Duration::ZERO),
            (_, Some(column)) => Strategy::Cursor(column.into(), DAILY),
            _ => Strategy::Everything,
        };
        if let Some(select) = &self.select {
            let cursor = if let Strategy::Cursor(column, _) = &strategy { Some(column) } else { None };
            query.select_for(request, select, cursor)?;
        }
        query.hidden = self.environment.hidden(&entity, &query).await?;
        Ok((strategy, query))
    }
}

#[async_trait]
impl Source for DataverseTable {
    fn reads_files(&self) -> bool {
        false
    }

    async fn scope(&self, request: &Request) -> Result<Scope> {
        let (strategy, query) = self.plan(request).await?;
        let cursor = if let Strategy::Cursor(column, _) = &strategy { Some(column.clone()) } else { None };
        let scope = Scope { cursor, fingerprint: Some(query.fingerprint()) };
        *self.known.lock().unwrap_or_else(PoisonError::into_inner) = Some((strategy, query));
        Ok(scope)
    }

    async fn read(&self, request: &Request) -> Result<Listing> {
        let known = self.known.lock().unwrap_or_else(PoisonError::into_inner).take();
        let (strategy, query) = match known {
            Some(known) => known,
            None => self.plan(request).await?,
        };
        let reader = Reader {
            service: self.environment.service.clone(),
            query: Arc::new(query),
            workers: request.workers.clone(),
        };
        let scan_every = |default| self.scan_every.or(Some(default));
        match strategy {
            Strategy::Tracking => reader.changes(request, scan_every(DAILY)).await,
            Strategy::Cursor(_, default) => reader.since_cursor(request, scan_every(default)).await,
            Strategy::Everything if request.whole => reader.since_cursor(request, None).await,
            Strategy::Everything if request.versioned => reader.since_cursor(request, Some(Duration::ZERO)).await,
            Strategy::Everything => Ok(reader.everything()),
        }
    }
}
