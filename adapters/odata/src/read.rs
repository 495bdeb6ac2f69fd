//! Reads a query page by page: all of it, from a cursor, or its changes.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use landfall_core::chrono::{DateTime, TimeDelta, Utc};
use landfall_core::{
    Batch, Cursor, Error, ErrorKind, Extract, ExtractKind, Horizon, Listing, Origin, Request, Result, Type, Workers,
};
use landfall_http::{Reply, StatusCode, Url};
use serde_json::json;

use crate::Paging;
use crate::delta_link::{link_of, token_of};
use crate::page::{Decoded, Page};
use crate::query::Query;
use crate::service::{Service, successful};

/// Asks for exact numbers, which a service may otherwise send as rounded floats.
const EXACT_JSON: &str = "application/json;IEEE754Compatible=true";

const PAGE_ROWS: usize = 5000;
const PAGE_BYTES: usize = 64 << 20;

/// How many ids fit in the URL of a second read.
const IDS_IN_A_REQUEST: usize = 200;

/// A query on a service.
#[derive(Debug, Clone)]
pub(crate) struct Reader {
    pub service: Service,
    pub query: Arc<Query>,
    pub workers: Workers,
}

/// One pass over the pages of a request.
#[derive(Debug, Clone, Default)]
struct Pass {
    conditions: Vec<String>,
    tracks: bool,
    is_delta: bool,
    /// How often the page size has been halved because rows are large, as notes with attachments are.
    halvings: Arc<AtomicU32>,
}

/// What a page says of the rest of its pass.
#[derive(Debug, Default)]
struct Links {
    delta: Option<Url>,
    has_next: bool,
}

type Pages = BoxStream<'static, Result<(Decoded, Links)>>;

impl Reader {
    async fn get(&self, url: &Url, pass: &Pass) -> Result<Reply> {
        if !self.query.is_dataverse {
            return self.service.try_get(url, EXACT_JSON, &self.query.headers(pass.tracks, PAGE_ROWS)).await;
        }
        loop {
            let rows = PAGE_ROWS >> pass.halvings.load(Relaxed);
            let most = if rows > 1 { PAGE_BYTES } else { usize::MAX };
            let headers = self.query.headers(pass.tracks, rows);
            let reply = self.service.try_get_within(url, "application/json", &headers, most).await?;
            if reply.status != StatusCode::PAYLOAD_TOO_LARGE || rows == 1 {
                return Ok(reply);
            }
            pass.halvings.fetch_add(4, Relaxed);
        }
    }

    fn first_url(&self, pass: &Pass) -> Url {
        self.query.url(&pass.conditions, !pass.tracks && (self.query.is_dataverse || self.query.paging == Paging::Keys))
    }

    /// The pages from `url` on. `first` is its reply, if that has been got. Each is decoded while the next is fetched.
    fn pages(&self, url: Url, first: Option<Reply>, pass: Pass) -> Pages {
        let (reader, decoder, tracks, is_delta) = (self.clone(), self.clone(), pass.tracks, pass.is_delta);
        let next = move |(url, reply, line, mut seen): (Option<Url>, Option<Reply>, u64, HashSet<Url>)| {
            let (reader, pass) = (reader.clone(), pass.clone());
            async move {
                let Some(url) = url else { return Ok(None) };
                if !seen.insert(url.clone()) {
                    return Err(Error::storage(
                        "the service gives the same page again; if it cannot filter by its key, set `paging` to \"links\"",
                    ));
                }
                let reply = match reply {
                    Some(reply) => reply,
                    None => reader.get(&url, &pass).await?,
                };
                let body = successful(reply, &url).map_err(|error| reader.hint(error, &pass, line))?.body;
                let (page, turner) = (body.clone(), reader.clone());
                let (next, links, rows) =
                    reader.workers.run(move || turner.turn(&Page::parse(&page)?, &url, &pass)).await?;
                Ok::<_, Error>(Some(((body, line, links), (next, None, line + rows as u64, seen))))
            }
        };
        let decode = move |(body, line, links): (bytes::Bytes, u64, Links)| {
            let (workers, query) = (decoder.workers.clone(), decoder.query.clone());
            async move {
                workers.run(move || Ok((Page::parse(&body)?.decode(&query, tracks, is_delta, line)?, links))).await
            }
        };
        stream::try_unfold((Some(url), first, 1, HashSet::new()), next).map_ok(decode).try_buffered(2).boxed()
    }

    fn hint(&self, error: Error, pass: &Pass, line: u64) -> Error {
        if self.query.paging == Paging::Keys
            && !pass.tracks
            && error.kind() != ErrorKind::Unavailable
            && (line > 1 || error.to_string().to_lowercase().contains("orderby"))
        {
            return Error::new(
                error.kind(),
                format!("{error}; if the service cannot sort and filter by its key, set `paging` to \"links\""),
            );
        }
        error
    }

    /// The URL after a page, what else it links to, and its number of rows.
    fn turn(&self, page: &Page<'_>, url: &Url, pass: &Pass) -> Result<(Option<Url>, Links, usize)> {
        let resolve = |link: &String| {
            url.join(link).map_err(|cause| Error::storage("the service gave a link that is not a URL").caused_by(cause))
        };
        let (mut next, delta) =
            (page.next_link.as_ref().map(resolve).transpose()?, page.delta_link.as_ref().map(resolve).transpose()?);
        if next.is_some()
            && !pass.tracks
            && self.query.paging == Paging::Keys
            && let Some(last) = page.last_key(&self.query.key)?
        {
            // Only numbers sort the same in every service.
            if self.query.column(&self.query.key[0])?.ty() == Some(Type::Integer) && !page.rises(&self.query.key[0])? {
                return Err(Error::storage("the service does not sort by its key; set `paging` to \"links\""));
            }
            let after = Some(self.query.after(&last)?).filter(|after| !after.is_empty());
            next = after.map(|after| self.query.url(&[pass.conditions.clone(), vec![after]].concat(), true));
        }
        let links = Links { delta, has_next: next.is_some() };
        Ok((next, links, page.len()))
    }

    fn batches(&self, pass: Pass) -> BoxStream<'static, Result<Batch>> {
        flatten(self.pages(self.first_url(&pass), None, pass))
    }

    /// The rows that meet a condition, or all of them.
    pub(crate) fn matching(&self, condition: Option<String>) -> BoxStream<'static, Result<Batch>> {
        self.batches(Pass { conditions: condition.into_iter().collect(), ..Pass::default() })
    }

    fn extract(&self, as_of: DateTime<Utc>, kind: ExtractKind, batches: BoxStream<'static, Result<Batch>>) -> Extract {
        Extract { origin: Origin { name: self.query.name.clone(), as_of, kind }, batches }
    }

    /// All the rows, as a snapshot that finds deletes by itself.
    pub(crate) fn everything(&self) -> Listing {
        listing([self.extract(Utc::now(), ExtractKind::Everything, self.batches(Pass::default()))])
    }

    /// The rows from the request's cursor on, and a scan of all keys if the last is `scan_every` ago.
    pub(crate) async fn since_cursor(&self, request: &Request, scan_every: Option<Duration>) -> Result<Listing> {
        let cursor = request.resume.column.as_ref().map(|name| self.query.column(name)).transpose()?;
        let condition = cursor.zip(request.resume.from).and_then(|(column, from)| self.query.from(column, from));
        let pass = Pass { conditions: condition.into_iter().collect(), ..Pass::default() };
        let (as_of, asked, url) = (Utc::now(), Instant::now(), self.first_url(&pass));
        let first = self.get(&url, &pass).await?;
        let started = first.date().map(|replied| (DateTime::<Utc>::from(replied) - asked.elapsed()).timestamp_micros());
        let clock = match cursor.and_then(|column| Some((column.ty()?, column.property.as_str()))) {
            Some((Type::TimestampUtc, _)) => started.map(Cursor::Utc),
            // A replica keeps this without its zone, but it is UTC.
            Some((Type::Timestamp, "modifiedon")) => started.map(Cursor::Local),
            _ => None,
        };
        let rows = self.extract(
            as_of,
            ExtractKind::Query(Horizon { clock, oldest_open: None }),
            flatten(self.pages(url, Some(first), pass)),
        );
        Ok(listing(self.key_scan(request, scan_every, as_of)?.into_iter().chain([rows])))
    }

    /// A scan of all keys, if one is due. It is dated just before `now`, so that rows read from then on outlive it.
    fn key_scan(&self, request: &Request, every: Option<Duration>, now: DateTime<Utc>) -> Result<Option<Extract>> {
        let since = request.keys_scanned.and_then(|last| (now - last).to_std().ok());
        if since.zip(every).is_none_or(|(since, every)| since < every) {
            return Ok(None);
        }
        let mut query = Query::clone(&self.query);
        query.select(&[], &request.needed.iter().flatten().collect::<Vec<_>>())?;
        let keys = Self { query: Arc::new(query), ..self.clone() }.batches(Pass::default());
        Ok(Some(self.extract(now - TimeDelta::microseconds(1), ExtractKind::Keys, keys)))
    }

    /// The changes since the request's delta link, or all the rows if there is none or it has expired.
    ///
    /// A service that is restored from a backup may still take the link, so keys are scanned too.
    pub(crate) async fn changes(&self, request: &Request, scan_every: Option<Duration>) -> Result<Listing> {
        let (as_of, delta) = (Utc::now(), Pass { tracks: true, is_delta: true, ..Pass::default() });
        if let Some(link) = request.resume.token.as_ref().and_then(|token| link_of(token, &self.query.url)) {
            let first = self.get(&link, &delta).await?;
            // The standard says 410. Dataverse says 400, and also when a column of the link has gone.
            if !matches!(first.status.as_u16(), 400 | 404 | 410) {
                let changes = self.tracked(self.pages(link, Some(first), delta), false);
                let changes = self.extract(as_of, ExtractKind::Changes, changes);
                // The scan is merged last, so that the feed's own deletes do not count against the brake.
                let mut keys = self.key_scan(request, scan_every, as_of)?;
                keys.iter_mut().for_each(|keys| keys.origin.as_of = as_of + TimeDelta::microseconds(1));
                let (changes, keys) = keys_after(changes, keys);
                return Ok(listing([changes].into_iter().chain(keys)));
            }
        }
        let all = Pass { tracks: true, ..Pass::default() };
        let rows = self.tracked(self.pages(self.first_url(&all), None, all), true);
        Ok(listing([self.extract(as_of, ExtractKind::Everything, rows)]))
    }

    /// A tracked pass's rows, then those that need a second read, then its delta link. Later entries win.
    fn tracked(&self, pages: Pages, is_all: bool) -> BoxStream<'static, Result<Batch>> {
        let next = move |state: Option<(Self, Pages, Leftovers)>| async move {
            let Some((reader, mut pages, mut leftovers)) = state else { return Ok(None) };
            Ok::<_, Error>(Some(match pages.try_next().await? {
                Some((decoded, links)) => {
                    (stream::iter(leftovers.note(decoded, links)).map(Ok).boxed(), Some((reader, pages, leftovers)))
                }
                None => (reader.finish(leftovers, is_all), None),
            }))
        };
        stream::try_unfold(Some((self.clone(), pages, Leftovers::default())), next).try_flatten().boxed()
    }

    fn finish(&self, leftovers: Leftovers, is_all: bool) -> BoxStream<'static, Result<Batch>> {
        let among = |ids: &[String]| {
            let condition = format!(
                "Microsoft.Dynamics.CRM.In(PropertyName='{}',PropertyValues={})",
                self.query.key.concat(),
                json!(ids)
            );
            Pass { conditions: vec![condition], ..Pass::default() }
        };
        // Any link may be an offset, and a row that one skipped would never come as a change.
        let may_have_skipped = leftovers.followed_links && self.query.paging == Paging::Keys;
        let passes = match is_all {
            true => Vec::from_iter((may_have_skipped || !leftovers.doubtful.is_empty()).then(Pass::default)),
            false => leftovers.doubtful.chunks(IDS_IN_A_REQUEST).map(among).collect(),
        };
        let mut end = Batch::new(self.query.fields());
        match &leftovers.delta {
            Some(link) => end.resume_from(token_of(link, &self.query.url)),
            None if is_all => end.note("the service gave no delta link, so each run reads every row".into()),
            None => {}
        }
        let reader = self.clone();
        stream::iter(passes).flat_map(move |pass| reader.batches(pass)).chain(stream::iter([Ok(end)])).boxed()
    }
}

/// What is still to do when a tracked pass ends.
#[derive(Debug, Default)]
struct Leftovers {
    changed: HashSet<String>,
    /// Rows that came without annotations, or as both changed and deleted, where the order means nothing.
    doubtful: Vec<String>,
    delta: Option<Url>,
    followed_links: bool,
}

impl Leftovers {
    fn note(&mut self, decoded: Decoded, links: Links) -> Vec<Batch> {
        self.changed.extend(decoded.changed);
        self.doubtful.extend(decoded.deleted.into_iter().filter(|id| self.changed.contains(id)).chain(decoded.bare));
        self.delta = links.delta;
        self.followed_links |= links.has_next;
        decoded.batches
    }
}

/// Holds a scan back until the changes have been read. It then has every row that they gave and that still exists.
fn keys_after(changes: Extract, keys: Option<Extract>) -> (Extract, Option<Extract>) {
    let (done, wait) = futures::channel::oneshot::channel::<()>();
    let end = stream::once(async move { drop(done) }).filter_map(|()| async { None });
    let start = stream::once(wait).filter_map(|_| async { None });
    (
        Extract { batches: changes.batches.chain(end).boxed(), ..changes },
        keys.map(|keys| Extract { batches: start.chain(keys.batches).boxed(), ..keys }),
    )
}

fn flatten(pages: Pages) -> BoxStream<'static, Result<Batch>> {
    pages.map_ok(|(decoded, _)| stream::iter(decoded.batches).map(Ok)).try_flatten().boxed()
}

fn listing(extracts: impl IntoIterator<Item = Extract>) -> Listing {
    Listing { extracts: extracts.into_iter().collect(), skipped: Vec::new() }
}
