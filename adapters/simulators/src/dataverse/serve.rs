//! HTTP: sign-in, headers, faults and routing.

use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Form, Path, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;

use super::rows::Reading;
use super::{CLIENT_ID, CLIENT_SECRET, Environment, FIXED_TOKEN, Fault, Simulator, TENANT, definitions};

/// An error reply: its status, code and message.
#[derive(Debug)]
pub(super) struct Refusal(pub u16, pub &'static str, pub String);

impl Refusal {
    pub(super) fn bad_query(message: String) -> Self {
        Self(400, "0x80060888", message)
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

/// A request to the Web API.
pub(super) struct Call {
    pub root: String,
    pub raw_query: String,
    pub options: Vec<(String, String)>,
    prefer: String,
}

impl Call {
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
    Router::new()
        .route("/{tenant}/oauth2/v2.0/token", post(token))
        .route("/api/data/v9.2/{*path}", get(api))
        .with_state(simulator)
}

async fn token(
    State(simulator): State<Simulator>,
    Path(tenant): Path<String>,
    Form(form): Form<std::collections::HashMap<String, String>>,
) -> Response {
    let is = |name: &str, value: &str| form.get(name).is_some_and(|given| given == value);
    let refuse = |status, error, description| {
        (status, Json(json!({ "error": error, "error_description": description }))).into_response()
    };
    if tenant != TENANT || !is("client_id", CLIENT_ID) || !is("grant_type", "client_credentials") {
        return refuse(
            StatusCode::BAD_REQUEST,
            "unauthorized_client",
            "AADSTS700016: The application was not found in the directory.",
        );
    }
    if !is("client_secret", CLIENT_SECRET) {
        return refuse(
            StatusCode::UNAUTHORIZED,
            "invalid_client",
            "AADSTS7000215: Invalid client secret provided.\r\nTrace ID: 0",
        );
    }
    if !is("scope", &format!("{}/.default", simulator.url())) {
        return refuse(
            StatusCode::BAD_REQUEST,
            "invalid_scope",
            "AADSTS70011: The provided value for the input parameter 'scope' is not valid.",
        );
    }
    let mut environment = simulator.lock();
    environment.counts.sign_ins += 1;
    let (token, lasts) = (format!("token-{}", environment.counts.sign_ins), environment.switches.token_lifetime);
    environment.tokens.insert(token.clone(), Instant::now() + lasts);
    Json(json!({ "token_type": "Bearer", "expires_in": lasts.as_secs(), "access_token": token })).into_response()
}

fn throttled(wait: Duration) -> Response {
    let refusal = Refusal(
        429,
        "0x80072322",
        "Number of requests exceeded the limit of 6000 over time window of 300 seconds.".into(),
    );
    ([("retry-after", wait.as_secs_f64().ceil().to_string())], refusal).into_response()
}

async fn api(State(simulator): State<Simulator>, Path(path): Path<String>, uri: Uri, headers: HeaderMap) -> Response {
    let header =
        |name: &str| headers.get_all(name).iter().filter_map(|value| value.to_str().ok()).collect::<Vec<_>>().join(",");
    let raw_query = uri.query().unwrap_or_default().to_string();
    let options = form_urlencoded::parse(raw_query.as_bytes()).into_owned().collect();
    let call =
        Call { root: format!("{}/api/data/v9.2", simulator.url()), raw_query, options, prefer: header("prefer") };
    let token = header("authorization").strip_prefix("Bearer ").unwrap_or_default().to_string();
    let is_signed_in =
        token == FIXED_TOKEN || simulator.lock().tokens.get(&token).is_some_and(|expires| *expires > Instant::now());
    if !is_signed_in {
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")]).into_response();
    }
    if uri.to_string().len() > 32_768 {
        return Refusal(414, "0x0", "The request URL is too long.".into()).into_response();
    }
    if header("odata-maxversion") != "4.0"
        || header("odata-version") != "4.0"
        || !header("accept").contains("application/json")
    {
        return Refusal(400, "0x0", "Accept, OData-MaxVersion and OData-Version must be sent.".into()).into_response();
    }
    let answer = tokio::task::spawn_blocking(move || {
        let hook = simulator.lock().before_rows.clone().filter(|_| !path.starts_with("EntityDefinitions"));
        let fault = hook.and_then(|hook| hook(&simulator, &path, call.option("$skiptoken").is_some()));
        simulator.lock().answer(&path, &call, fault)
    });
    answer.await.unwrap()
}

impl Environment {
    fn answer(&mut self, path: &str, call: &Call, fault: Option<Fault>) -> Response {
        if let Some(wait) = self.throttled_until.and_then(|until| until.checked_duration_since(Instant::now())) {
            self.counts.pressed_on += 1;
            return throttled(wait);
        }
        let body = match (fault, path.strip_prefix("EntityDefinitions")) {
            (Some(Fault::Throttle(wait)), _) => {
                self.throttled_until = Some(Instant::now() + wait);
                return throttled(wait);
            }
            (Some(Fault::Status(status)), _) => {
                Err(Refusal(status, "0x80040216", "An unexpected error occurred.".into()))
            }
            (_, Some(rest)) => definitions::answer(&self.tables, rest, call).map(|answer| answer.to_string()),
            _ if path.starts_with("WhoAmI") => Ok(
                json!({ "UserId": super::guid(1), "BusinessUnitId": super::guid(2), "OrganizationId": super::guid(3) })
                    .to_string(),
            ),
            _ => self
                .tables
                .iter()
                .find(|table| path.split('(').next() == Some(&table.set))
                .ok_or_else(|| Refusal::unknown_segment(path))
                .and_then(|table| {
                    *self.counts.row_requests.entry(table.name.clone()).or_default() += 1;
                    let reading = Reading { table, call, switches: &self.switches, version: self.version };
                    path.split_once('(').map_or_else(|| reading.answer(), |(_, key)| reading.one(key))
                }),
        };
        let body = match (body, fault) {
            (Err(refusal), _) => return refusal.into_response(),
            (Ok(body), Some(Fault::CutConnection)) => {
                let half = body.as_bytes()[..body.len() / 2].to_vec();
                Body::from_stream(futures::stream::iter([
                    Ok(half),
                    Err(std::io::Error::other("the connection is cut")),
                ]))
            }
            (Ok(body), _) => body.into(),
        };
        let headers = [
            ("content-type", "application/json; odata.metadata=minimal"),
            ("odata-version", "4.0"),
            ("x-ms-dop-hint", "4"),
            ("preference-applied", &call.prefer),
        ];
        (headers, body).into_response()
    }
}
