//! An axum service that embeds three pipelines, with triggers, health, the dashboard, spans and a clean shutdown.
//!
//! `cargo run --example service` starts it, times its answers during a large load, and stops it.
//! `LANDFALL_SECRET=… cargo run --example service FOLDER` serves on port 8080 until Ctrl-C, and loads what is put in
//! the folder's `contacts` and `orders`.

use std::error::Error;
use std::fmt::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use landfall::{Dashboard, Database, Folder, Pipeline, Runner, Schedule, Secret, Trigger, Workers, health_router};
use serde_json::Value;
use tokio::net::TcpListener;
use tracing_subscriber::fmt::format::FmtSpan;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Serves until `stop` ends, and then lets requests and runs finish.
async fn serve(
    folder: &Path,
    listener: TcpListener,
    secret: Secret,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Outcome {
    // One pool caps what all the pipelines take from the service.
    let workers = Workers::new(1)?;
    let pipeline = |name: &str| {
        let table = Database::sqlite(folder.join(format!("{name}.db"))).table(name);
        Pipeline::builder(name).workers(workers.clone()).sink(table)
    };
    let exports = |name| std::fs::create_dir_all(folder.join(name)).map(|()| Folder::local(folder.join(name)));
    let contacts = pipeline("contacts").source(exports("contacts")?).upsert(["id"]).latest_by("modified_on").build()?;
    let history =
        pipeline("contact_history").source(contacts.changes()).history(["id"]).latest_by("modified_on").build()?;
    let orders = pipeline("orders").source(exports("orders")?).append().build()?;

    let runner = Runner::new();
    let loading = runner.start(contacts.clone(), Schedule::every(Duration::from_secs(60)));
    let jobs = vec![
        runner.start(history.clone(), Schedule::after(&loading)),
        runner.start(orders.clone(), Schedule::cron("0 6 * * *", "Europe/Berlin")?),
        loading,
    ];
    let dashboard = Dashboard::new("Loads").pipeline(&contacts).pipeline(&history).pipeline(&orders);
    let dashboard = jobs.iter().fold(dashboard, Dashboard::job);
    let app = Router::new()
        .nest("/health", health_router(jobs.clone()))
        .nest("/run", secret.guard(Router::new().route("/", post(run_all)).with_state(jobs)))
        .nest("/dashboard", dashboard.router(&secret));

    tracing::info!(address = %listener.local_addr()?, "serving /health, /dashboard and POST /run");
    axum::serve(listener, app).with_graceful_shutdown(stop).await?;
    runner.shutdown(Duration::from_secs(30)).await;
    Ok(())
}

async fn run_all(State(jobs): State<Vec<Trigger>>) -> StatusCode {
    if jobs.iter().all(Trigger::fire) { StatusCode::ACCEPTED } else { StatusCode::SERVICE_UNAVAILABLE }
}

async fn told_to_stop() {
    #[cfg(unix)]
    if let Ok(mut terminate) = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()) {
        return tokio::select! { _ = terminate.recv() => {}, _ = tokio::signal::ctrl_c() => {} };
    }
    _ = tokio::signal::ctrl_c().await;
}

// A single thread answers every request, which shows that a load does not hold it up.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    tracing_subscriber::fmt().with_ansi(false).with_target(false).with_span_events(FmtSpan::CLOSE).init();
    if let Some(folder) = std::env::args_os().nth(1) {
        let secret = Secret::new(&std::env::var("LANDFALL_SECRET").map_err(|_| "LANDFALL_SECRET is not set")?)?;
        return serve(folder.as_ref(), TcpListener::bind("127.0.0.1:8080").await?, secret, told_to_stop()).await;
    }
    let (folder, listener) = (tempfile::tempdir()?, TcpListener::bind("127.0.0.1:0").await?);
    let mut export = String::from("id,name,modified_on\n");
    (0..200_000).try_for_each(|id| writeln!(export, "C-{id},Contact {id},2025-03-{:02}", id % 28 + 1))?;
    std::fs::create_dir(folder.path().join("contacts"))?;
    std::fs::write(folder.path().join("contacts/large.csv"), export)?;

    let (secret, (visiting, left)) = (Secret::new(&uuid::Uuid::new_v4().to_string())?, tokio::sync::oneshot::channel());
    let visitor = visit(listener.local_addr()?, secret.clone(), visiting);
    tokio::try_join!(serve(folder.path(), listener, secret, async { _ = left.await }), visitor)?;
    Ok(())
}

/// Asks for the health until every job has run, and then for the dashboard. The service stops when it returns.
async fn visit(address: SocketAddr, secret: Secret, _visiting: tokio::sync::oneshot::Sender<()>) -> Outcome {
    let (client, url) = (reqwest::Client::builder().no_proxy().build()?, |path| format!("http://{address}/{path}"));
    client.post(url("run")).bearer_auth(secret.expose()).send().await?.error_for_status()?;
    let (mut times, mut loaded) = (Vec::new(), None);
    // The history's run must be one that ended after the contacts had loaded.
    loop {
        let asked = Instant::now();
        tokio::time::sleep(Duration::from_millis(10)).await;
        let health = client.get(url("health")).send().await?.error_for_status()?.bytes().await?;
        times.push(asked.elapsed().saturating_sub(Duration::from_millis(10)));
        let health: Value = serde_json::from_slice(&health)?;
        let succeeded = |job: &str| health["jobs"][job]["succeeded_at"].as_str().map(String::from);
        loaded = loaded.or(succeeded("contacts"));
        if loaded.is_some() && succeeded("contact_history") > loaded && succeeded("orders").is_some() {
            break;
        }
    }
    times.sort();
    let (median, slowest) = (times[times.len() / 2], times[times.len() - 1]);
    println!("/health answered {} times during the loads: median {median:.1?}, slowest {slowest:.1?}", times.len());
    let page = client.get(url("dashboard")).bearer_auth(secret.expose()).send().await?.error_for_status()?;
    println!("/dashboard is a page of {} bytes", page.bytes().await?.len());
    Ok(())
}
