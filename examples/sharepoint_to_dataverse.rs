//! From an upload in SharePoint to rows in Dataverse, with nobody pressing a button.
//!
//! `cargo run --example sharepoint_to_dataverse` plays it on local simulators. For a real tenant, set
//! `SHAREPOINT_FOLDER`, `DATAVERSE_URL`, `WEBHOOK_URL`, `WEBHOOK_SECRET`, `AZURE_TENANT_ID`, `AZURE_CLIENT_ID` and
//! `AZURE_CLIENT_SECRET`; `docs/sharepoint.md` has the steps.

use std::env::var;
use std::error::Error;
use std::time::Duration;

use landfall::{
    ColumnRule, Credential, Database, Dataverse, KeyCase, Pipeline, Runner, Schedule, Secret, SharePoint,
    SharePointFolder, Snapshot, Staging, Trigger,
};
use landfall_simulators::dataverse::{self, Kind, Table, guid};
use landfall_simulators::entra::{CLIENT_ID, CLIENT_SECRET, TENANT};
use landfall_simulators::sharepoint::{self, HOST};
use tokio::net::TcpListener;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

struct Settings {
    folder: SharePointFolder,
    environment: Dataverse,
    database: Database,
    listener: TcpListener,
    /// Where Graph reaches the listener's `/graph`.
    webhook: String,
    secret: Secret,
}

/// Starts the whole flow. The second pipeline and its trigger come back, to be watched.
async fn start(runner: &Runner, settings: Settings) -> Outcome<(Pipeline, Trigger)> {
    let Settings { folder, environment, database, listener, webhook, secret } = settings;

    // The staging table mirrors the subfolder: the newest row for each account, over all the files now in it.
    let stage = Pipeline::builder("stage accounts")
        .source(folder.files("accounts"))
        .upsert(["Account Number"])
        .key_case(KeyCase::Ignore)
        .latest_by("Modified On")
        .snapshot(Snapshot::Folder)
        .sink(database.table("staged_accounts"))
        .build()?;

    let mapping = [
        ("Account Number", "accountnumber"),
        ("Account Name", "name"),
        ("Industry", "industrycode"),
        ("Parent Account", "parentaccountid"),
        ("Modified On", "modifiedon"),
    ];
    let staging = Staging::new().select(mapping.map(|(_, column)| column));
    let staging = mapping
        .iter()
        .fold(staging, |staging, (header, column)| staging.column(*header, ColumnRule::new().rename(*column)));
    let accounts = environment.sink("account", database.table("dataverse_accounts"));
    let publish = Pipeline::builder("publish accounts")
        .source(stage.changes())
        .stager(staging)
        .upsert(["accountnumber"])
        .key_case(KeyCase::Ignore)
        .latest_by("modifiedon")
        .sink(accounts.lookup("parentaccountid", "account", "accountnumber"))
        .build()?;

    let staged = runner.start(stage, Schedule::default());
    let published = runner.start(publish.clone(), Schedule::after(&staged));
    let notifications = folder.notifications(&webhook, secret, [&staged])?;
    tokio::spawn(axum::serve(listener, axum::Router::new().nest("/graph", notifications.router())).into_future());
    if let Some(error) =
        runner.start(notifications, Schedule::default()).wait_until(|status| status.runs > 0).await.error
    {
        println!("Polling hourly until this is mended: {error}");
    }
    Ok((publish, published))
}

#[tokio::main]
async fn main() -> Outcome {
    let runner = Runner::new();
    match var("SHAREPOINT_FOLDER") {
        Ok(url) => on_a_tenant(&runner, &url).await?,
        Err(_) => on_the_simulators(&runner).await?,
    }
    runner.shutdown(Duration::from_secs(30)).await;
    Ok(())
}

async fn on_a_tenant(runner: &Runner, url: &str) -> Outcome {
    tracing_subscriber::fmt::init();
    let setting = |name| var(name).map_err(|_| format!("{name} is not set"));
    let app =
        Credential::entra(&setting("AZURE_TENANT_ID")?, &setting("AZURE_CLIENT_ID")?, &setting("AZURE_CLIENT_SECRET")?);
    let settings = Settings {
        folder: SharePoint::new(app.clone()).folder(url)?,
        environment: Dataverse::new(&setting("DATAVERSE_URL")?, app)?,
        database: Database::sqlite("sharepoint_to_dataverse.db"),
        listener: TcpListener::bind("127.0.0.1:8080").await?,
        webhook: setting("WEBHOOK_URL")?,
        secret: Secret::new(&setting("WEBHOOK_SECRET")?)?,
    };
    start(runner, settings).await?;
    println!("Listening on http://127.0.0.1:8080/graph. Press Ctrl-C to stop.");
    Ok(tokio::signal::ctrl_c().await?)
}

fn export(rows: &[[&str; 5]]) -> Outcome<Vec<u8>> {
    let mut workbook = rust_xlsxwriter::Workbook::new();
    let header = ["Account Number", "Account Name", "Industry", "Parent Account", "Modified On"];
    workbook.add_worksheet().write_row(0, 0, header)?.write_row_matrix(1, 0, rows.iter().copied())?;
    Ok(workbook.save_to_buffer()?)
}

async fn on_the_simulators(runner: &Runner) -> Outcome {
    const EXPORTS: &str = "/sites/ops/Shared Documents/exports";
    let (library, environment) = (sharepoint::Simulator::start().await?, dataverse::Simulator::start().await?);
    library.add_folder(&format!("{EXPORTS}/accounts"));
    let accounts =
        Table::new("account", "accounts").column("name", Kind::Text(160)).column("accountnumber", Kind::Text(20));
    let accounts = accounts.column("industrycode", Kind::Choice(&["Farming", "Shipping"], None));
    environment.add_table(accounts.column("parentaccountid", Kind::Lookup(&["account"])).key(&["accountnumber"]));
    environment.put("account", &guid(1), &[("accountnumber", "A-1"), ("name", "Acme")]);

    let (scratch, listener) = (tempfile::tempdir()?, TcpListener::bind("127.0.0.1:0").await?);
    let app = |authority| Credential::entra_at(authority, TENANT, CLIENT_ID, CLIENT_SECRET);
    let settings = Settings {
        folder: SharePoint::new(app(library.url()))
            .graph_url(library.url())
            .folder(&format!("https://{HOST}{EXPORTS}"))?,
        environment: Dataverse::new(environment.url(), app(environment.url()))?,
        database: Database::sqlite(scratch.path().join("staging.db")),
        webhook: format!("http://{}/graph", listener.local_addr()?),
        listener,
        secret: Secret::new(&uuid::Uuid::new_v4().to_string())?,
    };
    let (publish, published) = start(runner, settings).await?;
    // The runs that every start brings must be over, so that only a notification can cause the next.
    while tokio::time::timeout(Duration::from_secs(3), next_run(&published)).await.is_ok() {}

    let show = async |what: &str, writes: usize| -> Outcome {
        if let Some(error) = tokio::time::timeout(Duration::from_secs(60), next_run(&published)).await? {
            return Err(error.into());
        }
        let (log, written) = (publish.log().await?, environment.take_counts().rows_written);
        println!("{what}\n  {}; {written} rows written", log.last().ok_or("there was no load")?.report);
        let rows = environment.rows("account", &["accountnumber", "name"]);
        rows.iter().for_each(|row| println!("    {}", row.join("  ")));
        if written == writes { Ok(()) } else { Err(format!("{writes} rows should have been written").into()) }
    };
    let (march, february) = (format!("{EXPORTS}/accounts/March.xlsx"), format!("{EXPORTS}/accounts/February.xlsx"));
    library.upload(
        &march,
        export(&[
            ["A-1", "Acme Farms", "Farming", "B/2", "2025-03-04 09:00"],
            ["B/2", "O'Neil Group", "Shipping", "", "2025-03-01 12:30"],
        ])?,
    );
    show("March's export is uploaded:", 2).await?;
    library.upload(&february, export(&[["A-1", "Acme (old name)", "Farming", "", "2025-02-10 08:00"]])?);
    show("February's export is uploaded after it:", 0).await?;
    library.remove(&march);
    show("March's export is removed from the folder:", 0).await
}

/// Waits for the next run to end, and gives its error.
async fn next_run(trigger: &Trigger) -> Option<String> {
    let runs = trigger.status().runs;
    trigger.wait_until(|status| status.runs > runs).await.error
}
