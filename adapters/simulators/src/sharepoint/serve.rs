//! Sites, drives, items and downloads.

use std::collections::HashMap;
use std::time::Instant;

use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use base64::Engine;
use serde_json::{Value, json};

use super::{Fault, HOST, Item, LIBRARIES, SITES, Simulator, Tenant, roots, subscriptions};

/// An error reply: its status and code.
pub(super) struct Refusal(pub u16, pub &'static str);

const NOT_FOUND: Refusal = Refusal(404, "itemNotFound");

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let body = json!({ "error": { "code": self.1, "message": format!("The request failed: {}.", self.1), "innerError": {} } });
        (StatusCode::from_u16(self.0).unwrap(), Json(body)).into_response()
    }
}

pub(super) fn graph(simulator: Simulator) -> Router {
    let api = Router::new()
        .route("/v1.0/sites/{*path}", get(site))
        .route("/v1.0/shares/{link}/driveItem", get(shared))
        .route("/v1.0/drives/{drive}/{*path}", get(item))
        .merge(subscriptions::router())
        .route_layer(from_fn_with_state(simulator.clone(), signed_in))
        .route_layer(from_fn_with_state(simulator.clone(), faults));
    simulator.entra.router().merge(api.with_state(simulator))
}

pub(super) fn downloads(simulator: Simulator) -> Router {
    Router::new()
        .route("/download", get(download))
        .route_layer(from_fn_with_state(simulator.clone(), faults))
        .with_state(simulator)
}

async fn signed_in(State(simulator): State<Simulator>, request: Request, next: Next) -> Response {
    if simulator.entra.admits(request.headers()) {
        next.run(request).await
    } else {
        Refusal(401, "unauthenticated").into_response()
    }
}

async fn faults(State(simulator): State<Simulator>, request: Request, next: Next) -> Response {
    let hook = simulator.lock().hook.clone();
    let fault = hook.and_then(|hook| hook(&simulator, &request.uri().to_string()));
    {
        let mut tenant = simulator.lock();
        tenant.counts.requests += 1;
        tenant.throttled.take_if(|(_, until)| *until <= Instant::now());
        tenant.counts.pressed_on += usize::from(tenant.throttled.is_some());
        if let Some(Fault::Throttle(status, wait)) = fault {
            tenant.throttled = Some((status, Instant::now() + wait));
        }
        if let Some((status, until)) = tenant.throttled {
            let seconds = (until - Instant::now()).as_secs_f64().ceil().to_string();
            return ([("retry-after", seconds)], Refusal(status, "activityLimitReached")).into_response();
        }
    }
    let reply = next.run(request).await;
    if fault == Some(Fault::CutConnection) { crate::cut("{}") } else { reply }
}

fn web_url(path: &str) -> String {
    format!("https://{HOST}{}", path.replace(' ', "%20"))
}

/// The id of the library that holds a path.
pub(super) fn drive_of(path: &str) -> String {
    format!("b!{}", roots().position(|root| format!("{path}/").starts_with(&format!("{root}/"))).unwrap())
}

impl Tenant {
    fn check_granted(&self, path: &str) -> Result<(), Refusal> {
        if self.switches.selected_site.is_none_or(|site| path.starts_with(site)) {
            Ok(())
        } else {
            Err(Refusal(403, "accessDenied"))
        }
    }

    fn by_id(&self, id: &str) -> Result<&Item, Refusal> {
        self.items.values().find(|item| id == format!("01ITEM{}", item.id)).ok_or(NOT_FOUND)
    }

    fn delta(&self, drive: &str, token: &str) -> Result<Vec<Value>, Refusal> {
        let since = match (self.switches.refuses_deltas, token) {
            (Some(403), _) => return Err(Refusal(403, "accessDenied")),
            (_, "latest") => self.changed.len(),
            (Some(status), _) => return Err(Refusal(status, "resyncRequired")),
            _ => token.parse().map_err(|_| Refusal(400, "invalidRequest"))?,
        };
        let entry = |path: &String| match self.items.get(&path.to_lowercase()) {
            Some(item) => self.describe(item),
            None => json!({ "id": path, "deleted": {} }),
        };
        Ok(self.changed.iter().skip(since).filter(|path| drive_of(path) == drive).map(entry).collect())
    }

    fn describe(&self, item: &Item) -> Value {
        let Item { id, path, version, .. } = item;
        let mut json = json!({
            "id": format!("01ITEM{id}"),
            "name": path.rsplit('/').next(),
            "eTag": format!("\"{{{id}}},{}\"", version * 2),
            "lastModifiedDateTime": item.modified.to_rfc3339_opts(chrono::SecondsFormat::Secs, true),
            "parentReference": { "driveId": drive_of(path), "driveType": "documentLibrary" },
            "size": item.content.as_ref().map_or(0, |content| content.len() + 700 * usize::from(self.switches.misstates_sizes)),
        });
        match item.content {
            Some(_) => (json["file"], json["cTag"]) = (json!({}), format!("\"c:{{{id}}},{version}\"").into()),
            None => json["folder"] = json!({}),
        }
        json
    }
}

async fn site(State(simulator): State<Simulator>, Path(path): Path<String>) -> Result<Json<Value>, Refusal> {
    let (rest, tenant) = (path.strip_prefix(HOST).ok_or(Refusal(400, "invalidRequest"))?, simulator.lock());
    if let Some(number) =
        rest.strip_prefix(",c0,w").and_then(|rest| rest.strip_suffix("/drives")?.parse::<usize>().ok())
    {
        let site = SITES.get(number).ok_or(NOT_FOUND)?;
        let drive = |(name, segment): &(&str, &str)| {
            let root = format!("{site}/{segment}");
            json!({ "id": drive_of(&root), "name": name, "webUrl": web_url(&root) })
        };
        return tenant
            .check_granted(site)
            .map(|()| Json(json!({ "value": LIBRARIES.iter().map(drive).collect::<Vec<_>>() })));
    }
    let number = SITES.iter().position(|site| site.eq_ignore_ascii_case(rest.trim_matches(':'))).ok_or(NOT_FOUND)?;
    tenant.check_granted(SITES[number])?;
    Ok(Json(json!({ "id": format!("{HOST},c0,w{number}"), "webUrl": web_url(SITES[number]) })))
}

async fn shared(State(simulator): State<Simulator>, Path(link): Path<String>) -> Result<Json<Value>, Refusal> {
    let link =
        link.strip_prefix("u!").and_then(|link| base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(link).ok());
    let (link, tenant) =
        (String::from_utf8(link.ok_or(Refusal(400, "invalidRequest"))?).unwrap_or_default(), simulator.lock());
    let id = link.split_once("/:f:/s/ops/E").and_then(|(_, rest)| rest.split('?').next()).ok_or(NOT_FOUND)?;
    let item = tenant.by_id(&format!("01ITEM{id}"))?;
    tenant.check_granted(&item.path).map(|()| Json(tenant.describe(item)))
}

type Options = Query<HashMap<String, String>>;

async fn item(
    State(simulator): State<Simulator>,
    Path((drive, path)): Path<(String, String)>,
    Query(options): Options,
) -> Result<Response, Refusal> {
    let tenant = simulator.lock();
    let root = roots().find(|root| drive_of(root) == drive).ok_or(NOT_FOUND)?;
    tenant.check_granted(&root)?;
    if path == "root/delta" {
        let link = format!("{}/v1.0/drives/{drive}/root/delta?token={}", simulator.url, tenant.changed.len());
        let changes = tenant.delta(&drive, options.get("token").map_or("0", String::as_str))?;
        return Ok(Json(json!({ "value": changes, "@odata.deltaLink": link })).into_response());
    }
    let (start, below, action) = match (path.split_once(':'), path.rsplit_once('/')) {
        (Some((start, rest)), _) => {
            rest.split_once(':').map_or((start, rest, ""), |(below, action)| (start, below, action))
        }
        (_, Some((start, "children"))) => (start, "", "/children"),
        (_, Some((start, "content"))) => (start, "", "/content"),
        _ => (path.as_str(), "", ""),
    };
    let start = match start.strip_prefix("items/") {
        Some(id) => &tenant.by_id(id)?.path,
        None if start == "root" => &root,
        None => return Err(Refusal(400, "invalidRequest")),
    };
    let item = tenant.items.get(&format!("{start}{below}").to_lowercase()).ok_or(NOT_FOUND)?;
    Ok(match action {
        "" => Json(tenant.describe(item)).into_response(),
        "/content" => (
            StatusCode::FOUND,
            [("location", format!("{}/download?id={}&tempauth=s3cret%2B", simulator.download_url, item.id))],
        )
            .into_response(),
        _ => {
            let number = |name| options.get(name).and_then(|number| number.parse::<usize>().ok());
            let (skip, size) =
                (number("$skiptoken").unwrap_or(0), number("$top").unwrap_or(200).min(tenant.switches.page_size));
            let is_child = |child: &&Item| child.path.rsplit_once('/').is_some_and(|(parent, _)| parent == item.path);
            let children: Vec<_> = tenant.items.values().filter(is_child).skip(skip).collect();
            let mut page =
                json!({ "value": children.iter().take(size).map(|child| tenant.describe(child)).collect::<Vec<_>>() });
            if children.len() > size {
                page["@odata.nextLink"] = format!(
                    "{}/v1.0/drives/{drive}/items/01ITEM{}/children?$top={size}&$skiptoken={}",
                    simulator.url,
                    item.id,
                    skip + size
                )
                .into();
            }
            Json(page).into_response()
        }
    })
}

async fn download(
    State(simulator): State<Simulator>,
    Query(options): Options,
    headers: HeaderMap,
) -> Result<Vec<u8>, Refusal> {
    if headers.contains_key("authorization") || options.get("tempauth").is_none_or(|signature| signature != "s3cret+") {
        return Err(Refusal(401, "unauthenticated"));
    }
    let mut tenant = simulator.lock();
    tenant.counts.downloads += 1;
    tenant.by_id(&format!("01ITEM{}", options.get("id").ok_or(NOT_FOUND)?))?.content.clone().ok_or(NOT_FOUND)
}
