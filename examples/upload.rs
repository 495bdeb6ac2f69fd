//! A service that takes a workbook, shows what it would change, commits that, and can take it back.
//!
//! It uploads to itself on a loopback port, so it needs no set-up: `cargo run --example upload`.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use landfall::adapter::futures::future::try_join_all;
use landfall::{Database, ErrorKind, Input, Losses, Pipeline, Proposal, Report};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use uuid::Uuid;

#[derive(Clone)]
struct App {
    prices: Pipeline,
    /// Those that wait for a yes. A real service would let them expire.
    proposals: Arc<Mutex<HashMap<String, Proposal>>>,
}

type Reply<T> = Result<Json<T>, (StatusCode, String)>;

fn failed(error: landfall::Error) -> (StatusCode, String) {
    let status = match error.kind() {
        ErrorKind::Conflict | ErrorKind::Unconfirmed => StatusCode::CONFLICT,
        ErrorKind::Config | ErrorKind::Input => StatusCode::UNPROCESSABLE_ENTITY,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, error.to_string())
}

async fn propose(State(app): State<App>, Path(name): Path<String>, body: Bytes) -> Reply<Value> {
    let proposal = app.prices.propose(Input::bytes(name, body)).await.map_err(failed)?;
    let id = Uuid::new_v4().to_string();
    let shown = json!({ "id": id, "proposal": proposal });
    app.proposals.lock().await.insert(id, proposal);
    Ok(Json(shown))
}

async fn commit(State(app): State<App>, Path(id): Path<String>) -> Reply<Report> {
    let proposal = app.proposals.lock().await.remove(&id);
    let proposal = proposal.ok_or((StatusCode::NOT_FOUND, "no such proposal".into()))?;
    app.prices.commit(proposal).await.map(Json).map_err(failed)
}

async fn undo(State(app): State<App>, Path(load_id): Path<i64>) -> Reply<Report> {
    app.prices.undo(load_id, Losses::Refuse).await.map(Json).map_err(failed)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let scratch = tempfile::tempdir()?;
    let table = Database::sqlite(scratch.path().join("shop.db")).table("prices");
    let prices = Pipeline::builder("prices").upsert(["sku"]).sink(table).build()?;
    let app = Router::new()
        .route("/uploads/{name}", post(propose))
        .route("/proposals/{id}/commit", post(commit))
        .route("/loads/{load_id}/undo", post(undo))
        .with_state(App { prices: prices.clone(), proposals: Arc::default() });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let client = Client(format!("http://{}", listener.local_addr()?), reqwest::Client::builder().no_proxy().build()?);
    tokio::spawn(axum::serve(listener, app).into_future());

    try_join_all((0..50).map(|number| client.upload(number, 10.5))).await?;
    let stored = prices.current().frame().await?.height();
    println!("Fifty people upload prices.xlsx at once, and the table has {stored} rows.\n");
    assert_eq!(stored, 50);

    let (changes, load_id) = client.upload(7, 1050.0).await?;
    println!("One has a slip. It was shown as\n{changes:#}\nand became load {load_id}.\n");

    client.post(&format!("loads/{load_id}/undo"), Vec::new()).await?;
    let row = prices.current().key(["P-7"]).deserialize::<Value>().await?;
    println!("After the undo the row is {}", row[0]);
    assert_eq!(row[0]["price"].to_string().trim_matches('"').parse::<f64>()?, 10.5);
    Ok(())
}

/// What a browser would do.
struct Client(String, reqwest::Client);

impl Client {
    async fn post(&self, path: &str, body: Vec<u8>) -> Result<Value, Box<dyn Error>> {
        let reply = self.1.post(format!("{}/{path}", self.0)).body(body).send().await?.error_for_status()?;
        Ok(serde_json::from_slice(&reply.bytes().await?)?)
    }

    /// Uploads and commits one price. It gives the changes that were shown, and the load's number.
    async fn upload(&self, number: u32, price: f64) -> Result<(Value, Value), Box<dyn Error>> {
        let mut workbook = rust_xlsxwriter::Workbook::new();
        workbook
            .add_worksheet()
            .write_row(0, 0, ["sku", "price"])?
            .write(1, 0, format!("P-{number}"))?
            .write(1, 1, price)?;
        let shown = self.post("uploads/prices.xlsx", workbook.save_to_buffer()?).await?;
        let report =
            self.post(&format!("proposals/{}/commit", shown["id"].as_str().unwrap_or_default()), Vec::new()).await?;
        Ok((shown["proposal"]["changes"].clone(), report["load_id"].clone()))
    }
}
