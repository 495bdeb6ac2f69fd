//! An entity set of any OData v4 service.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use landfall_core::names::suggestion;
use landfall_core::{Error, Listing, Request, Result, Scope, Sink, Source, Workers};
use landfall_http::{Client, Credential, Policy, Url, parse_url};
use percent_encoding::percent_decode_str;

use crate::ODataSink;
use crate::metadata::Shape;
use crate::metadata::{Metadata, Property};
use crate::query::{Column, Paging, Query};
use crate::read::Reader;
use crate::service::{Service, successful};

/// An entity set of an OData v4 service, with its types and key from `$metadata`.
///
/// ```
/// # use landfall_odata::{Credential, OData};
/// let orders = OData::new("https://shop.example/odata/Orders", Credential::bearer("token"))?.filter("Year ge 2025");
/// # Ok::<(), landfall_core::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct OData {
    pub(crate) service: Service,
    url: Url,
    select: Option<Vec<String>>,
    filter: Option<String>,
    companies: Vec<String>,
    paging: Paging,
    tracks: bool,
    scan_every: Option<Duration>,
    /// What the run's first call learnt, so that its second need not fetch the document again.
    known: Arc<Mutex<Option<Query>>>,
}

impl std::fmt::Debug for OData {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "OData({})", landfall_http::shown(&self.url))
    }
}

impl OData {
    /// The entity set at `url`. Options of the service's own in its query, such as `cross-company=true`, are kept.
    pub fn new(url: &str, credential: Credential) -> Result<Self> {
        Self::with_policy(url, credential, Policy::default())
    }

    /// The same, with other timeouts and retries.
    pub fn with_policy(url: &str, credential: Credential, policy: Policy) -> Result<Self> {
        let mut url = parse_url(url)?;
        let path = url.path().trim_end_matches('/').to_string();
        url.set_path(&path);
        if url.query_pairs().any(|(name, _)| name.starts_with('$')) {
            return Err(Error::config(
                "the URL is that of the entity set alone; use `select` and `filter` for its options",
            ));
        }
        let service = Service { client: Client::new(&url, credential, policy)? };
        Ok(Self {
            service,
            url,
            select: None,
            filter: None,
            companies: Vec::new(),
            paging: Paging::Keys,
            tracks: false,
            scan_every: None,
            known: Arc::default(),
        })
    }

    /// Reads only these properties, and those that the pipeline needs.
    pub fn select(mut self, properties: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.select = Some(properties.into_iter().map(Into::into).collect());
        self
    }

    /// Reads only the rows that match a `$filter` expression.
    pub fn filter(mut self, filter: impl Into<String>) -> Self {
        self.filter = Some(filter.into());
        self
    }

    /// In Finance & Operations, reads only these companies. The default is all that the user may see.
    pub fn companies(mut self, companies: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.companies = companies.into_iter().map(Into::into).collect();
        self
    }

    /// How the next page is asked for.
    pub fn paging(mut self, paging: Paging) -> Self {
        self.paging = paging;
        self
    }

    /// Asks for a delta link, and from then on reads only changes and deletes.
    pub fn track_changes(mut self, tracks: bool) -> Self {
        self.tracks = tracks;
        self
    }

    /// Finds deleted rows by reading all keys, when the last such scan is this long ago. By default there is none.
    pub fn scan_keys_every(mut self, interval: Duration) -> Self {
        self.scan_every = Some(interval);
        self
    }

    /// The entity set as a sink. Its bookkeeping is kept in `state`, under the name of a table that does not exist.
    pub fn sink(&self, state: impl Sink + 'static) -> ODataSink {
        ODataSink::new(self.clone(), Arc::new(state))
    }

    /// A query for every row and property.
    pub(crate) async fn describe(&self, workers: &Workers) -> Result<Query> {
        // In `…/companies(7)/customers`, the root ends before the first segment with a key.
        let segments: Vec<_> = self.url.path().split('/').collect();
        let start = segments.iter().position(|segment| has_key(segment)).unwrap_or(segments.len() - 1);
        let name = |segment: &&str| {
            percent_decode_str(segment.split('(').next().unwrap_or_default()).decode_utf8_lossy().into_owned()
        };
        let path: Vec<_> = segments[start..].iter().map(name).collect();
        let set = path[path.len() - 1].clone();
        let mut root = self.url.clone();
        root.set_path(&format!("{}/", segments[..start].join("/")));
        let mut url = root.clone();
        url.set_path(&format!("{}$metadata", root.path()));
        root.set_query(None);
        let document = successful(self.service.try_get(&url, "application/xml", &[]).await?, &url)?.body;
        let metadata = workers.run(move || Metadata::parse(&document)).await?;
        let found = metadata.type_at(&path).and_then(|name| Some((name, metadata.entity_types.get(name)?)));
        let Some((type_name, entity)) = found.filter(|(_, entity)| !entity.key.is_empty()) else {
            return Err(Error::config(format!(
                "the service has no entity set {set:?}{}",
                suggestion(&set, metadata.entity_sets.keys().map(String::as_str))
            )));
        };
        let column = |property: &Property| Column {
            name: property.name.clone(),
            property: property.name.clone(),
            annotation: None,
            shape: metadata.shape(property),
        };
        let is_finops = type_name.starts_with(crate::finops::NAMESPACE);
        let is_business_central = ["Microsoft.NAV.", "NAV."].iter().any(|namespace| type_name.starts_with(namespace));
        Ok(Query {
            finops: is_finops.then(|| metadata.enums(entity)),
            name: set,
            url: self.url.clone(),
            columns: entity.properties.iter().map(column).filter(|column| column.shape != Shape::Stream).collect(),
            key: entity.key.clone(),
            filter: None,
            selects: false,
            root,
            // Its links resume after the last key, and it could not filter by a key of several parts.
            paging: if is_business_central { Paging::Links } else { self.paging },
            takes_or: !is_business_central,
            is_dataverse: false,
            hidden: Vec::new(),
        })
    }

    async fn query(&self, request: &Request) -> Result<Query> {
        let mut query = Query { filter: self.filter.clone(), ..self.describe(&request.workers).await? };
        query.choose_companies(&self.companies, request)?;
        if let Some(select) = &self.select {
            query.select_for(request, select, request.resume.column.as_ref())?;
        }
        Ok(query)
    }
}

/// Whether a segment is like `companies(7)`. One like `(S(abc))` is a session of ASP.NET, and part of the root.
fn has_key(segment: &str) -> bool {
    segment.ends_with(')') && !segment.starts_with('(')
}

#[async_trait]
impl Source for OData {
    fn reads_files(&self) -> bool {
        false
    }

    async fn scope(&self, request: &Request) -> Result<Scope> {
        let query = self.query(request).await?;
        let fingerprint = Some(query.fingerprint());
        *self.known.lock().unwrap_or_else(PoisonError::into_inner) = Some(query);
        Ok(Scope { cursor: None, fingerprint })
    }

    async fn read(&self, request: &Request) -> Result<Listing> {
        let known = self.known.lock().unwrap_or_else(PoisonError::into_inner).take();
        let query = match known {
            Some(query) => query,
            None => self.query(request).await?,
        };
        let reader = Reader { service: self.service.clone(), query: Arc::new(query), workers: request.workers.clone() };
        match self.tracks {
            true if request.resume.column.is_some() => {
                Err(Error::config("a source that tracks changes takes no `cursor`"))
            }
            true if request.appends => {
                Err(Error::config("`append` cannot take a source that tracks changes; use `history`, or a `cursor`"))
            }
            false if self.scan_every.is_some() && self.paging == Paging::Links => Err(Error::config(
                "a scan of keys needs `paging` by keys, because next links can skip a row, which would then be deleted",
            )),
            true => reader.changes(request, None).await,
            false => reader.since_cursor(request, self.scan_every.filter(|_| !request.whole)).await,
        }
    }
}
