//! Requests to an OData service, and what its errors mean.

use landfall_core::names::quoted;
use landfall_core::{Error, Result};
use landfall_http::{Client, Method, Reply, Request, StatusCode, Url, shown};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;

/// A space must be `%20`: not every service takes `+` for one.
pub(crate) const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.').remove(b',');

#[derive(Debug, Clone)]
pub(crate) struct Service {
    pub client: Client,
}

/// A URL with query options added.
pub(crate) fn with_options(url: &Url, options: &[(&str, String)]) -> Url {
    let added = options.iter().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, ESCAPED)));
    let query: Vec<_> = url.query().map(String::from).into_iter().chain(added).collect();
    let mut url = url.clone();
    url.set_query((!query.is_empty()).then(|| query.join("&")).as_deref());
    url
}

/// Text as a literal.
pub(crate) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn json_post(url: Url, body: String) -> Result<Request> {
    Request::json(Method::POST, url, body).with("accept", "application/json")
}

impl Service {
    /// Gets a URL, whatever the status.
    pub(crate) async fn try_get(&self, url: &Url, accept: &str, headers: &[(&'static str, String)]) -> Result<Reply> {
        self.try_get_within(url, accept, headers, usize::MAX).await
    }

    /// The same, but a reply of more than `reply_size` bytes comes as a 413.
    pub(crate) async fn try_get_within(
        &self,
        url: &Url,
        accept: &str,
        headers: &[(&'static str, String)],
        reply_size: usize,
    ) -> Result<Reply> {
        let request = Request { reply_size, ..Request::get(url.clone()) };
        self.client.send(self.prepared(request.with("accept", accept)?, headers)?).await
    }

    /// Posts a body that does no harm if it arrives twice, whatever the status.
    pub(crate) async fn post(&self, url: Url, body: String, headers: &[(&'static str, String)]) -> Result<Reply> {
        self.client.send(self.prepared(json_post(url, body)?, headers)?).await
    }

    /// The same for rows of which one can make a plug-in fail, so that a 500 is an answer.
    pub(crate) async fn offer(&self, url: Url, body: String, headers: &[(&'static str, String)]) -> Result<Reply> {
        self.client.offer(self.prepared(json_post(url, body)?, headers)?).await
    }

    fn prepared(&self, request: Request, headers: &[(&'static str, String)]) -> Result<Request> {
        // A link is the service's word, and must not lead to another host's data.
        if !self.client.is_own(&request.url) {
            return Err(Error::storage(format!(
                "the service links to {}, which is another origin",
                shown(&request.url)
            )));
        }
        let request = request.with("odata-maxversion", "4.0")?.with("odata-version", "4.0")?;
        headers.iter().try_fold(request, |request, (name, value)| request.with(name, value))
    }

    /// Gets a JSON document.
    pub(crate) async fn json<T: DeserializeOwned>(&self, url: &Url, headers: &[(&'static str, String)]) -> Result<T> {
        parsed(self.try_get(url, "application/json", headers).await?, url)
    }

    /// The same, unless the caller lacks the privilege for it.
    pub(crate) async fn json_if_allowed<T: DeserializeOwned>(&self, url: &Url) -> Result<Option<T>> {
        let reply = self.try_get(url, "application/json", &[]).await?;
        (reply.status != StatusCode::FORBIDDEN).then(|| parsed(reply, url)).transpose()
    }
}

/// The JSON document in a successful reply from `url`.
fn parsed<T: DeserializeOwned>(reply: Reply, url: &Url) -> Result<T> {
    serde_json::from_slice(&successful(reply, url)?.body)
        .map_err(|cause| Error::storage("the reply is not what OData says").caused_by(cause).at(shown(url)))
}

/// A service's message without the values of the URL's own options, which may be keys, and which some services repeat.
fn masked(message: &str, url: &Url) -> String {
    let options = url.query().unwrap_or_default().split('&').filter_map(|option| option.split_once('='));
    let own = options.filter(|(name, value)| !name.starts_with('$') && !name.starts_with("%24") && !value.is_empty());
    own.fold(message.into(), |message, (_, value)| {
        message.replace(value, "***").replace(&*percent_decode_str(value).decode_utf8_lossy(), "***")
    })
}

/// Why the service refused a request to `url`, in its own words.
pub(crate) fn reason(reply: &Reply, url: &Url) -> String {
    let body: serde_json::Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    // Finance & Operations gives the cause only in the inner error.
    let inner = body["error"]["innererror"]["message"].as_str();
    match (inner.or(body["error"]["message"].as_str()), body["error"]["code"].as_str().unwrap_or_default()) {
        (Some(message), "") => masked(message, url),
        (Some(message), code) => format!("{} ({code})", masked(message, url)),
        (None, _) => quoted(&masked(&String::from_utf8_lossy(&reply.body), url)),
    }
}

/// The service's code for an error.
pub(crate) fn code(reply: &Reply) -> Option<String> {
    Some(serde_json::from_slice::<serde_json::Value>(&reply.body).ok()?["error"]["code"].as_str()?.into())
}

pub(crate) fn successful(reply: Reply, url: &Url) -> Result<Reply> {
    if reply.status.is_success() {
        return Ok(reply);
    }
    let message = format!("{} answered {}: {}", shown(url), reply.status, reason(&reply, url));
    Err(if reply.status.is_client_error() { Error::config(message) } else { Error::storage(message) })
}
