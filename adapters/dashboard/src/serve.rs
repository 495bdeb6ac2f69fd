//! The page and its downloads over HTTP.

use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use landfall_core::{Pipeline, Result, Workers};
use landfall_triggers::Secret;
use serde::Deserialize;

use crate::Dashboard;

const WORKBOOK: &str = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";

impl Dashboard {
    /// Serves the page, which shows changed and rejected values, to those who have the secret. A browser asks for it as a password.
    pub fn router(self, secret: &Secret) -> Router {
        secret.guard(self.routes())
    }

    /// Serves the page with no secret, for a listener on a loopback address. Every user of the machine can read it.
    pub fn local_router(self) -> Router {
        self.routes().route_layer(from_fn(check_host))
    }

    fn routes(self) -> Router {
        Router::new().route("/", get(serve)).with_state(self)
    }
}

/// A web site can point its own name at loopback, and would then read the page in its visitor's browser.
async fn check_host(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_local = host.is_some_and(|host| {
        let address = host.host().trim_matches(['[', ']']).parse::<std::net::IpAddr>();
        host.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
    });
    if is_local {
        next.run(request).await
    } else {
        (StatusCode::FORBIDDEN, "it is served only as localhost").into_response()
    }
}

#[derive(Deserialize)]
struct Wanted {
    /// The index of the pipeline whose rejects workbook is wanted.
    rejects: Option<usize>,
}

async fn serve(State(dashboard): State<Dashboard>, Query(wanted): Query<Wanted>) -> Response {
    let answer = match wanted.rejects.map(|index| dashboard.pipelines.get(index)) {
        None => dashboard.page(true).await.map(|page| Html(page).into_response()),
        Some(Some(pipeline)) => rejects(pipeline).await,
        Some(None) => Ok(StatusCode::NOT_FOUND.into_response()),
    };
    match answer {
        Ok(answer) => ([(header::CACHE_CONTROL, "no-store")], answer).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

async fn rejects(pipeline: &Pipeline) -> Result<Response> {
    let rejects = pipeline.rejects().await?;
    let workbook = Workers::default().run(move || landfall_xlsx::rejects_workbook(&rejects)).await?;
    let name = pipeline.name().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let attachment = format!("attachment; filename=\"{name}-rejects.xlsx\"");
    Ok(([(header::CONTENT_TYPE, WORKBOOK), (header::CONTENT_DISPOSITION, &attachment)], workbook).into_response())
}
