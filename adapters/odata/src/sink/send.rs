//! Sends writes: in bulk where the table allows it, and else, or to find a bad row, in batches.

use std::time::Duration;

use futures::stream::{self, StreamExt, TryStreamExt};
use landfall_core::{Error, ErrorKind, Result};
use landfall_http::{Reply, StatusCode, Url};

use super::batch;
use super::plan::{Verb, Write};
use super::remote::Remote;
use crate::service::{code, reason, successful};

/// Microsoft advises 100 to 1,000 rows. Fewer lose less time to a bad row.
const MOST_ROWS: usize = 200;
const MOST_BYTES: usize = 4 << 20;

/// A duplicate detection rule has caught the row. It can come with a 500.
const DUPLICATE: &str = "0x80040333";

/// A write, and its index among all.
type Numbered<'a> = (usize, &'a Write);

/// Requests' worth of writes, each with one verb.
fn chunks<'a>(wave: &[Numbered<'a>]) -> Vec<Vec<Numbered<'a>>> {
    let (mut chunks, mut bytes): (Vec<Vec<Numbered<'_>>>, _) = (Vec::new(), 0);
    for &(index, write) in wave {
        let size: usize = write.members.iter().map(String::len).sum();
        bytes += size;
        match chunks
            .last_mut()
            .filter(|chunk| chunk[0].1.verb == write.verb && chunk.len() < MOST_ROWS && bytes <= MOST_BYTES)
        {
            Some(chunk) => chunk.push((index, write)),
            None => {
                chunks.push(vec![(index, write)]);
                bytes = size;
            }
        }
    }
    chunks
}

/// How often a part of a batch with this status is sent again, where the policy allows `most` retries.
fn retries(status: u16, most: usize) -> usize {
    match status {
        429 => usize::MAX,
        // A plug-in that fails on a row gives this each time, and every retry pauses all requests.
        500 => most.min(2),
        408 | 502..=504 => most,
        _ => 0,
    }
}

impl Remote {
    /// Says why each write was refused, if it was.
    pub(super) async fn send(&self, writes: &[Write]) -> Result<Vec<Option<String>>> {
        let (mut reasons, mut ordered): (_, Vec<_>) = (vec![None; writes.len()], writes.iter().enumerate().collect());
        ordered.sort_by_key(|(_, write)| (write.wave, write.verb));
        let waves: Vec<_> = ordered.chunk_by(|a, b| a.1.wave == b.1.wave).map(chunks).collect();
        let mut failed = std::collections::HashSet::new();
        for wave in waves {
            let sendable = wave.into_iter().map(|mut chunk| {
                chunk.retain(|(_, write)| !failed.contains(&write.address));
                self.send_chunk(chunk)
            });
            let sending: Vec<_> = sendable.collect();
            let refused: Vec<_> = stream::iter(sending).buffer_unordered(self.parallel).try_concat().await?;
            for (index, reason) in refused {
                failed.insert(&writes[index].address);
                reasons[index] = Some(reason);
            }
        }
        Ok(reasons)
    }

    /// A URL under the service's root, with the options of the entity set's own.
    fn url(&self, path: &str) -> Result<Url> {
        let mut url =
            self.query.root.join(path).map_err(|cause| Error::internal("a path is not valid").caused_by(cause))?;
        url.set_query(self.query.url.query());
        Ok(url)
    }

    async fn send_chunk(&self, chunk: Vec<Numbered<'_>>) -> Result<Vec<(usize, String)>> {
        if chunk.is_empty() || self.send_bulk(&chunk).await? { Ok(Vec::new()) } else { self.send_batch(chunk).await }
    }

    /// Whether all the rows were written. One bad row undoes them all, and the error does not say which.
    async fn send_bulk(&self, chunk: &[Numbered<'_>]) -> Result<bool> {
        let (set, id, verb) = (self.query.set(), &self.query.key[0], chunk[0].1.verb);
        let Some(entity) = self.bulk.as_ref().filter(|_| verb != Verb::Delete) else { return Ok(false) };
        let target = |(_, Write { address, members, .. }): &Numbered<'_>| {
            let named = if verb == Verb::Create {
                format!(r#""@odata.id":"{set}({address})""#)
            } else {
                format!(r#""{id}":"{address}""#)
            };
            let members: String = members.iter().flat_map(|member| [",", member]).collect();
            format!(r#"{{"@odata.type":"Microsoft.Dynamics.CRM.{entity}",{named}{members}}}"#)
        };
        let body = format!(r#"{{"Targets":[{}]}}"#, chunk.iter().map(target).collect::<Vec<_>>().join(","));
        let action = if verb == Verb::Create { "UpsertMultiple" } else { "UpdateMultiple" };
        let reply =
            self.service.offer(self.url(&format!("{set}/Microsoft.Dynamics.CRM.{action}"))?, body, &self.headers).await;
        Ok(reply.is_ok_and(|reply| reply.status.is_success()))
    }

    /// The replies to as many of the first writes as can be told.
    async fn ask(&self, writes: &[Numbered<'_>]) -> Result<Vec<Reply>> {
        let (url, set) = (self.url("$batch")?, &self.query.url);
        let start = if self.query.is_dataverse { set.path() } else { self.query.set() };
        let options = set.query().map(|query| format!("?{query}")).unwrap_or_default();
        let (content_type, body) = batch::request(writes.iter().map(|(_, write)| *write), &self.headers, |address| {
            format!("{start}({address}){options}")
        });
        // Dataverse wants to be asked for JSON, and answers in parts all the same. Others take the client at its word.
        let accept = if self.query.is_dataverse { "application/json" } else { "multipart/mixed" };
        let headers =
            [("accept", accept.into()), ("content-type", content_type), ("prefer", "odata.continue-on-error".into())];
        // Dataverse reads some headers from the parts, and the caller only from the whole.
        let reply = self.service.post(url.clone(), body, &[&headers[..], &self.headers].concat()).await?;
        match batch::replies(&reply).await? {
            // A service that stops at an error may give that reply alone, which could be to any of the writes.
            Some(replies) if writes.len() > 1 && replies.len() == 1 && !replies[0].status.is_success() => {
                Ok(Vec::new())
            }
            Some(replies) if (1..=writes.len()).contains(&replies.len()) => Ok(replies),
            None if reply.status == StatusCode::PAYLOAD_TOO_LARGE => {
                Ok(Vec::from_iter((writes.len() == 1).then_some(reply)))
            }
            _ => successful(reply, &url).and(Err(Error::storage("the service did not answer the requests of a batch"))),
        }
    }

    async fn send_batch(&self, chunk: Vec<Numbered<'_>>) -> Result<Vec<(usize, String)>> {
        let (client, mut refused, mut paused) = (&self.service.client, Vec::new(), Duration::ZERO);
        let mut pending = vec![(chunk, 0)];
        while let Some((mut writes, tries)) = pending.pop() {
            let (replies, mut again, mut pause) = (self.ask(&writes).await?, Vec::new(), Duration::ZERO);
            let unanswered = writes.split_off(if replies.is_empty() { writes.len() / 2 } else { replies.len() });
            let backoff = client.policy().backoff * (1 << tries.min(6));
            for (&(index, write), reply) in writes.iter().zip(&replies) {
                match reply.status.as_u16() {
                    200..=299 => {}
                    404 if write.verb == Verb::Delete => {}
                    status
                        if tries < retries(status, client.policy().retries)
                            && code(reply).as_deref() != Some(DUPLICATE) =>
                    {
                        pause = pause.max(reply.retry_after().unwrap_or_default()).max(backoff);
                        again.push((index, write));
                    }
                    _ => refused.push((index, reason(reply, &self.query.url))),
                }
            }
            paused = paused.saturating_add(pause);
            if paused > client.policy().throttled_for {
                return Err(Error::new(ErrorKind::Unavailable, "the service keeps throttling the parts of a batch"));
            }
            client.pause(pause);
            let again = if replies.is_empty() { (writes, tries) } else { (again, tries + 1) };
            pending.extend([(unanswered, tries), again].into_iter().filter(|(writes, _)| !writes.is_empty()));
        }
        Ok(refused)
    }
}
