//! The HTTP client that Landfall's web adapters share: sign-in, retries, throttling and a circuit breaker.
//!
//! Credentials go only to the origin that a [`Client`] was made for, and no error or log shows one, or a URL's query.

mod credential;
mod entra;
mod gate;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use landfall_core::{Error, ErrorKind, Result};
pub use reqwest::header::{self, HeaderMap};
pub use reqwest::{Method, StatusCode, Url};

pub use self::credential::Credential;
use self::credential::SignIn;
use self::gate::Gate;

/// SharePoint gives priority to callers that name themselves in this form.
const USER_AGENT: &str = concat!("ISV|Landfall|Landfall/", env!("CARGO_PKG_VERSION"));

/// How patient and how pressing a [`Client`] is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Policy {
    /// How long one attempt may take, with its whole reply: 5 minutes.
    pub timeout: Duration,
    /// How often a request that failed is tried again: 6 times.
    pub retries: usize,
    /// The wait before the first retry, which doubles each time, with jitter: half a second.
    pub backoff: Duration,
    /// How long one request may wait in all for a service that is throttling: 30 minutes.
    pub throttled_for: Duration,
    /// How many requests may be on their way at once: 8.
    pub concurrency: usize,
    /// After this many failures in a row, requests fail at once for `cooldown`: 20.
    pub breaker_failures: usize,
    /// How long the breaker stays open: 30 seconds.
    pub cooldown: Duration,
    /// The most bytes that one reply may have: 512 MiB.
    pub reply_size: usize,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(300),
            retries: 6,
            backoff: Duration::from_millis(500),
            throttled_for: Duration::from_secs(1800),
            concurrency: 8,
            breaker_failures: 20,
            cooldown: Duration::from_secs(30),
            reply_size: 512 << 20,
        }
    }
}

/// A request. It has no `Debug`, since its URL and body can hold secrets.
#[derive(Clone)]
pub struct Request {
    /// The method.
    pub method: Method,
    /// The URL.
    pub url: Url,
    /// The headers, less the credential.
    pub headers: HeaderMap,
    /// The body.
    pub body: Bytes,
    /// The most bytes that its reply may have, if that is less than the policy's. A longer one comes as a 413.
    pub reply_size: usize,
}

impl Request {
    /// A GET.
    pub fn get(url: Url) -> Self {
        Self { method: Method::GET, url, headers: HeaderMap::new(), body: Bytes::new(), reply_size: usize::MAX }
    }

    /// A request with a JSON body.
    pub fn json(method: Method, url: Url, body: impl Into<Bytes>) -> Self {
        let headers = [(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"))];
        Self { method, headers: HeaderMap::from_iter(headers), body: body.into(), ..Self::get(url) }
    }

    /// Sets a header, whose name is in lower case.
    pub fn with(mut self, name: &'static str, value: &str) -> Result<Self> {
        let value = value.parse().map_err(|_| Error::config(format!("the header {name} cannot hold its value")))?;
        self.headers.insert(name, value);
        Ok(self)
    }
}

/// A whole reply, with any status that is not worth a retry.
#[derive(Debug, Clone)]
pub struct Reply {
    /// The status.
    pub status: StatusCode,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub body: Bytes,
}

impl Reply {
    /// A header's value.
    pub fn header(&self, name: impl header::AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The service's clock when it replied, cut to the second.
    pub fn date(&self) -> Option<SystemTime> {
        httpdate::parse_http_date(self.header(header::DATE)?).ok()
    }

    /// How long the service asks its caller to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        let text = self.header(header::RETRY_AFTER)?.trim();
        let until =
            || httpdate::parse_http_date(text).ok()?.duration_since(self.date().unwrap_or_else(SystemTime::now)).ok();
        text.parse().ok().map(Duration::from_secs).or_else(until)
    }
}

/// Sends requests to one service. Clones share its sign-in, its pause, its cap and its breaker.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    http: reqwest::Client,
    origin: url::Origin,
    sign_in: SignIn,
    gate: Gate,
    policy: Policy,
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Client({})", self.0.origin.ascii_serialization())
    }
}

/// A URL for a message, without what could be secret.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// Parses a URL from the user. The error does not repeat it.
pub fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).map_err(|cause| Error::config("the URL is not valid").caused_by(cause))?;
    if !matches!(url.scheme(), "http" | "https") || !url.username().is_empty() || url.password().is_some() {
        return Err(Error::config("the URL must start with https://, and hold no user or password"));
    }
    Ok(url)
}

/// Refuses a URL to which a secret would travel in the open.
pub fn check_private(url: &Url) -> Result<()> {
    if url.scheme() != "https" && !is_loopback(url) {
        return Err(Error::config(format!("{} is not HTTPS, so no credential is sent to it", shown(url))));
    }
    Ok(())
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Why an attempt gave no reply to use.
enum Setback {
    /// The service did nothing, and asks for a pause.
    Throttled(Option<Duration>),
    /// It failed, and may or may not have been acted on.
    Failed { error: Error, was_sent: bool, pause: Option<Duration> },
}

/// When a request that failed is sent again.
#[derive(Clone, Copy, PartialEq)]
enum Repeat {
    Always,
    /// Only while the service is known not to have acted on it.
    IfUnsent,
    /// Not after a 500, which then counts as an answer.
    UnlessRefused,
}

impl Client {
    /// A client for the service at `url`'s origin. Unless that is this machine, a credential needs HTTPS.
    pub fn new(url: &Url, credential: Credential, policy: Policy) -> Result<Self> {
        if !credential.is_none() {
            check_private(url)?;
        }
        let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).user_agent(USER_AGENT);
        let builder = builder.connect_timeout(Duration::from_secs(30)).timeout(policy.timeout);
        // A managed identity's endpoint is link-local, where no proxy reaches.
        let is_link_local = matches!(url.host(), Some(url::Host::Ipv4(address)) if address.is_link_local());
        let http = if is_loopback(url) || is_link_local { builder.no_proxy() } else { builder }.build();
        Ok(Self(Arc::new(Shared {
            http: http.map_err(|cause| Error::internal("cannot set up HTTP").caused_by(cause))?,
            origin: url.origin(),
            sign_in: SignIn::new(credential, url, &policy)?,
            gate: Gate::new(&policy),
            policy,
        })))
    }

    /// Whether a URL is at the origin that this client signs in to.
    pub fn is_own(&self, url: &Url) -> bool {
        url.origin() == self.0.origin
    }

    /// Its timeouts and retries.
    pub fn policy(&self) -> &Policy {
        &self.0.policy
    }

    /// Holds back every request, as when a part of a batch was throttled.
    pub fn pause(&self, time: Duration) {
        self.0.gate.pause(time);
    }

    /// Sends a request that must not be acted on twice. It is only repeated while it is known not to have been.
    ///
    /// The outer error says that the service has not acted on it, and the inner one that it may have.
    pub async fn send_once(&self, request: Request) -> Result<Result<Reply>> {
        let at = |error: Error| error.at(shown(&request.url));
        Ok(self.send_here(&request, Repeat::IfUnsent).await.map_err(at)?.map_err(at))
    }

    /// Sends a request whose content can be the cause of a 500. That is then its answer, and no sign of an outage.
    pub async fn offer(&self, request: Request) -> Result<Reply> {
        self.send_here(&request, Repeat::UnlessRefused).await.flatten().map_err(|error| error.at(shown(&request.url)))
    }

    /// Sends a request until it has an answer. A GET follows redirects, with the credential only at its own origin.
    pub async fn send(&self, mut request: Request) -> Result<Reply> {
        for _ in 0..10 {
            let reply = self
                .send_here(&request, Repeat::Always)
                .await
                .flatten()
                .map_err(|error| error.at(shown(&request.url)))?;
            let moved = reply
                .header(header::LOCATION)
                .filter(|_| reply.status.is_redirection() && request.method == Method::GET);
            match moved.and_then(|location| request.url.join(location).ok()) {
                Some(url) if url.scheme() == "https" || request.url.scheme() == "http" => request.url = url,
                _ => return Ok(reply),
            }
        }
        Err(Error::storage("there are too many redirects").at(shown(&request.url)))
    }

    async fn send_here(&self, request: &Request, repeat: Repeat) -> Result<Result<Reply>> {
        let Shared { gate, policy, sign_in, .. } = &*self.0;
        let backoff = ExponentialBuilder::new()
            .with_min_delay(policy.backoff)
            .with_max_delay(Duration::from_secs(60))
            .with_jitter();
        let (mut retries, mut pauses) =
            (backoff.with_max_times(policy.retries).build(), backoff.without_max_times().build());
        let (mut paused, mut has_renewed) = (Duration::ZERO, false);
        loop {
            let permit = gate.enter().await?;
            let authorization = if self.is_own(&request.url) { sign_in.header().await? } else { None };
            let attempt = self.attempt(request, authorization.clone(), repeat).await;
            gate.record(!matches!(attempt, Err(Setback::Failed { .. })));
            let mut own_wait = Duration::ZERO;
            let pause = match attempt {
                // A token can be revoked before its time.
                Ok(reply)
                    if reply.status == StatusCode::UNAUTHORIZED
                        && !has_renewed
                        && sign_in.forget(authorization.as_ref()).await =>
                {
                    has_renewed = true;
                    continue;
                }
                Ok(reply) => return Ok(Ok(reply)),
                Err(Setback::Throttled(pause)) => pause.unwrap_or_default().max(if pause.is_some() {
                    policy.backoff
                } else {
                    pauses.next().unwrap_or_default()
                }),
                Err(Setback::Failed { error, was_sent, pause }) => {
                    let Some(wait) = retries.next().filter(|_| repeat != Repeat::IfUnsent || !was_sent) else {
                        return if was_sent { Ok(Err(error)) } else { Err(error) };
                    };
                    tracing::debug!(%error, ?wait, "trying again");
                    own_wait = wait;
                    pause.unwrap_or_default()
                }
            };
            paused = paused.saturating_add(pause);
            if paused > policy.throttled_for {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    format!("the service is throttling, and asks for a wait of {} s", pause.as_secs()),
                ));
            }
            // The pause must stand before the next request in line gets the slot.
            gate.pause(pause);
            drop(permit);
            tokio::time::sleep(own_wait).await;
        }
    }

    async fn attempt(
        &self,
        request: &Request,
        authorization: Option<header::HeaderValue>,
        repeat: Repeat,
    ) -> Result<Reply, Setback> {
        let lost = |cause: reqwest::Error| {
            let (was_sent, cause) = (!cause.is_connect(), cause.without_url());
            let root = std::iter::successors(Some(&cause as &dyn std::error::Error), |cause| cause.source()).last();
            let error = Error::new(
                ErrorKind::Unavailable,
                format!("there was no reply: {}", root.map(ToString::to_string).unwrap_or_default()),
            );
            Setback::Failed { error, was_sent, pause: None }
        };
        let mut headers = request.headers.clone();
        headers.extend(authorization.map(|value| (header::AUTHORIZATION, value)));
        let sending = self
            .0
            .http
            .request(request.method.clone(), request.url.clone())
            .headers(headers)
            .body(request.body.clone());
        let (mut response, mut body) = (sending.send().await.map_err(lost)?, Vec::new());
        let most = self.0.policy.reply_size.min(request.reply_size);
        while let Some(chunk) = response.chunk().await.map_err(lost)? {
            body.extend_from_slice(&chunk);
            if body.len() > most {
                let body = format!("the reply has more than {most} bytes").into();
                return Ok(Reply { status: StatusCode::PAYLOAD_TOO_LARGE, headers: HeaderMap::new(), body });
            }
        }
        let reply =
            Reply { status: response.status(), headers: std::mem::take(response.headers_mut()), body: body.into() };
        // A batch can take its status from one of its parts.
        let has_parts = reply.header(header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("multipart/"));
        match reply.status.as_u16() {
            500 if has_parts || repeat == Repeat::UnlessRefused => Ok(reply),
            429 => Err(Setback::Throttled(reply.retry_after())),
            408 | 500 | 502..=504 | 509 => {
                let error = Error::new(ErrorKind::Unavailable, format!("the service answered {}", reply.status));
                Err(Setback::Failed { error, was_sent: true, pause: reply.retry_after() })
            }
            _ => Ok(reply),
        }
    }
}
