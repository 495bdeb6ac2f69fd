//! HTTP: headers, faults and routing.

use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use serde_json::json;

use super::rows::Reading;
use super::{Environment, Fault, Simulator, batch, definitions};

/// An error reply: its status, code and message.
#[derive(Debug)]
pub(super) struct Refusal(pub u16, pub &'static str, pub String);

impl Refusal {
    pub(super) fn bad_query(message: String) -> Self {
        Self(400, "0x80060888", message)
    }

    pub(super) fn bad_body(message: impl ToString) -> Self {
        Self(400, "0x80048d19", message.to_string())
    }

    pub(super) fn unexpected(status: u16) -> Self {
        Self(status, "0x80040216", "An unexpected error occurred.".into())
    }

    pub(super) fn unknown_segment(segment: &str) -> Self {
        Self(404, "0x8006088a", format!("Resource not found for the segment '{segment}'."))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (StatusCode::from_u16(self.0).unwrap(), Json(json!({ "error": { "code": self.1, "message": self.2 } })))
            .into_response()
    }
}

/// A request to the Web API, or one part of a batch.
pub(super) struct Call {
    pub root: String,
    pub method: Method,
    /// What follows the root, decoded.
    pub path: String,
    pub raw_query: String,
    pub options: Vec<(String, String)>,
    pub headers: HeaderMap,
    pub body: Bytes,
    prefer: String,
}

/// A reply that is not an error.
#[derive(Default)]
pub(super) struct Answer {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Answer {
    pub(super) fn json(status: u16, body: impl ToString) -> Self {
        let headers = vec![("Content-Type", "application/json; odata.metadata=minimal".into())];
        Self { status, headers, body: body.to_string() }
    }
}

impl From<Refusal> for Answer {
    fn from(Refusal(status, code, message): Refusal) -> Self {
        Self::json(status, json!({ "error": { "code": code, "message": message } }))
    }
}

impl Call {
    /// `url` is absolute, or starts at `/api/data`.
    pub(super) fn new(
        root: String,
        method: Method,
        url: &str,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Self, Refusal> {
        let (_, rest) = url.split_once("/api/data/v9.2/").ok_or_else(|| Refusal::unknown_segment(url))?;
        let (path, raw_query) = rest.split_once('?').unwrap_or((rest, ""));
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy().into();
        let options = form_urlencoded::parse(raw_query.as_bytes()).into_owned().collect();
        let call =
            Self { root, method, path, raw_query: raw_query.into(), options, headers, body, prefer: String::new() };
        Ok(Self { prefer: call.header("prefer"), ..call })
    }

    pub(super) fn header(&self, name: &str) -> String {
        self.headers.get_all(name).iter().filter_map(|value| value.to_str().ok()).collect::<Vec<_>>().join(",")
    }

    pub(super) fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// A preference's value, which is empty if it has none. A quoted value may hold commas.
    pub(super) fn preference(&self, name: &str) -> Option<&str> {
        let mut is_quoted = false;
        let preferences = self.prefer.split(|c| {
            is_quoted ^= c == '"';
            c == ',' && !is_quoted
        });
        let mut preferences =
            preferences.map(|preference| preference.trim().split_once('=').unwrap_or((preference.trim(), "")));
        preferences.find(|(known, _)| *known == name).map(|(_, value)| value.trim_matches('"'))
    }
}

pub(super) fn router(simulator: Simulator) -> Router {
    let api = Router::new().route("/api/data/v9.2/{*path}", any(api)).layer(DefaultBodyLimit::max(116 << 20));
    simulator.entra.router().merge(api.with_state(simulator))
}

fn throttled(wait: Duration) -> Response {
    let refusal = Refusal(
        429,
        "0x80072322",
        "Number of requests exceeded the limit of 6000 over time window of 300 seconds.".into(),
    );
    ([("retry-after", wait.as_secs_f64().ceil().to_string())], refusal).into_response()
}

async fn api(
    State(simulator): State<Simulator>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Refusal> {
    if !simulator.entra.admits(&headers) {
        return Ok((StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")]).into_response());
    }
    let call = Call::new(format!("{}/api/data/v9.2", simulator.url()), method, &uri.to_string(), headers, body)?;
    if uri.to_string().len() > 32_768 {
        return Err(Refusal(414, "0x0", "The request URL is too long.".into()));
    }
    if call.header("odata-maxversion") != "4.0"
        || call.header("odata-version") != "4.0"
        || !call.header("accept").contains("application/json")
    {
        return Err(Refusal(400, "0x0", "Accept, OData-MaxVersion and OData-Version must be sent.".into()));
    }
    let parts = if call.path == "$batch" { Some(batch::parse(&call).await?) } else { None };
    let answer = tokio::task::spawn_blocking(move || {
        let fault = simulator.arrive(&call);
        let mut environment = simulator.lock();
        environment.writing -= usize::from(call.method != Method::GET);
        environment.answer(&call, parts, fault)
    });
    Ok(answer.await.unwrap())
}

impl Simulator {
    /// Counts a request, and asks the hooks how it goes wrong.
    fn arrive(&self, call: &Call) -> Option<Fault> {
        let mut environment = self.lock();
        environment.counts.requests += 1;
        if call.method == Method::GET {
            let is_for_rows = environment.table_at(&call.path).is_ok();
            let hook = environment.before_rows.clone().filter(|_| is_for_rows)?;
            drop(environment);
            return hook(self, &call.path, call.option("$skiptoken").is_some());
        }
        environment.writing += 1;
        environment.counts.caller = call.header("callerobjectid");
        environment.counts.write_requests += 1;
        environment.counts.busiest = environment.counts.busiest.max(environment.writing);
        let (hook, number) = (environment.before_write.clone()?, environment.counts.write_requests);
        drop(environment);
        hook(self, number)
    }
}

impl Environment {
    /// The index of the table whose entity set a path starts with.
    pub(super) fn table_at(&self, path: &str) -> Result<usize, Refusal> {
        let set = path.trim_start_matches('/').split(['(', '/']).next();
        self.tables.iter().position(|table| set == Some(&table.set)).ok_or_else(|| Refusal::unknown_segment(path))
    }

    pub(super) fn carry_out(&mut self, call: &Call) -> Result<Answer, Refusal> {
        let path = call.path.as_str();
        let body = match path.strip_prefix("EntityDefinitions") {
            _ if call.method != Method::GET => return self.atomically(|environment| environment.write(call)),
            Some(rest) => definitions::answer(&self.tables, rest, call)?.to_string(),
            _ if path == "sdkmessagefilters" && self.switches.forbids_message_filters => {
                return Err(Refusal(
                    403,
                    "0x80040220",
                    "Principal user is missing prvReadSdkMessage privilege.".into(),
                ));
            }
            _ if path == "sdkmessagefilters" => definitions::messages(&self.tables, call)?.to_string(),
            _ if path.starts_with("systemusers(") && path.contains('/') => {
                let rest = path.rsplit('/').next().unwrap_or_default();
                definitions::rights(&self.tables, self.switches.clearance, rest, call)?.to_string()
            }
            _ if path.starts_with("WhoAmI") => {
                json!({ "UserId": super::guid(1), "BusinessUnitId": super::guid(2), "OrganizationId": super::guid(3) })
                    .to_string()
            }
            _ => {
                let table = &self.tables[self.table_at(path)?];
                *self.counts.row_requests.entry(table.name.clone()).or_default() += 1;
                let reading = Reading { table, call, switches: &self.switches, version: self.version };
                if path.contains('(') { reading.one(&table.existing(path)?)? } else { reading.answer()? }
            }
        };
        Ok(Answer::json(200, body))
    }

    fn answer(&mut self, call: &Call, parts: Option<Vec<batch::Part>>, fault: Option<Fault>) -> Response {
        if let Some(wait) = self.throttled_until.and_then(|until| until.checked_duration_since(Instant::now())) {
            self.counts.pressed_on += 1;
            return throttled(wait);
        }
        let answer = match (fault, parts) {
            (Some(Fault::Throttle(wait)), _) => {
                self.throttled_until = Some(Instant::now() + wait);
                return throttled(wait);
            }
            (Some(Fault::Status(status)), _) => Refusal::unexpected(status).into(),
            (_, Some(parts)) => self.run_batch(call, &parts, fault),
            _ => self.carry_out(call).unwrap_or_else(Answer::from),
        };
        if fault == Some(Fault::CutConnection) {
            return crate::cut(&answer.body);
        }
        let standard = [("odata-version", "4.0"), ("x-ms-dop-hint", "4"), ("preference-applied", &call.prefer)];
        (
            StatusCode::from_u16(answer.status).unwrap(),
            standard,
            AppendHeaders(answer.headers),
            axum::body::Body::from(answer.body),
        )
            .into_response()
    }
}
