//! Whole pipelines through the real SQL Server driver, to a stand-in that speaks its protocol.

use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use landfall::testing::{Rig, lines};
use landfall::{Database, ErrorKind, MemorySink, Pipeline, Report, Snapshot, SqlTable};
use landfall_simulators::entra::{self, CLIENT_ID, CLIENT_SECRET, TENANT};
use landfall_simulators::sqlserver::Simulator;

use crate::fixtures::utf16;
use crate::proxy::Proxy;
use crate::site::{BY_ID, Site, assert_says};

pub(crate) fn database(server: &Simulator) -> Database {
    Database::mssql(&server.connection_string()).unwrap()
}

mod conformance {
    use super::*;

    fn fresh() -> SqlTable {
        static SERVERS: LazyLock<Mutex<Vec<Simulator>>> = LazyLock::new(Mutex::default);
        let server = Simulator::start();
        let table = database(&server).table("it's a table");
        SERVERS.lock().unwrap().push(server);
        table
    }

    landfall::sink_conformance!(fresh(), #[tokio::test]);
}

async fn load(database: Database) -> landfall::Result<Report> {
    let rig = Rig::new(database.table("t"), |builder| builder.upsert(["id"]));
    rig.put("a", 1, "id,x; 1,marker");
    rig.pipeline.run().await
}

async fn log_in(server: &Simulator, keywords: &str) -> landfall::Result<Report> {
    load(Database::mssql(&format!("Server=localhost,{};User ID=sa;Password=test;{keywords}", server.port()))?).await
}

#[tokio::test]
async fn a_report_of_hundreds_of_refused_files_is_stored() {
    let (server, site) = (Simulator::start(), Site::new("", BY_ID));
    site.configure("", BY_ID, &format!("mssql:{}", server.connection_string()), "t");
    let folder = "a long folder name/".repeat(20);
    (0..200).for_each(|number| _ = site.put(&format!("{folder}{number}.xlsx"), [0, 1, 2]));
    assert_eq!(site.put("a.csv", "id\n1").run().await.inserted, 1);
    assert!(site.pipeline().loads().await.unwrap()["report"].str().unwrap().get(0).unwrap().len() > 32_768);
}

#[tokio::test]
async fn encryption_is_as_in_microsofts_drivers() {
    let server = Simulator::start();
    let trusted = format!("TrustServerCertificateCA={}", server.certificate().display());
    for (keywords, encrypted) in [
        ("Encrypt=false".into(), Some("login")),
        ("Encrypt=Mandatory".into(), None),
        ("Encrypt=Mandatory;Trust Server Certificate=True".into(), Some("all")),
        ("Encrypt=Strict;Trust Server Certificate=True".into(), None),
        (format!("Encrypt=Strict;{trusted}"), Some("strict")),
        (format!("hostNameInCertificate=*.database.windows.net;{trusted}"), Some("all")),
        (format!("hostNameInCertificate=*.other.example;{trusted}"), None),
    ] {
        let login = log_in(&server, &keywords).await.map(|_| server.logins().pop().unwrap().encrypted);
        assert_eq!(login.as_ref().ok().copied(), encrypted, "{keywords}: {login:?}");
    }
}

#[tokio::test]
async fn a_paused_database_and_a_failover_are_waited_out() {
    let server = Simulator::start();
    server.fail_logins(2, 40613);
    server.fail_batch("INSERT INTO [dbo].[t]", 40197);
    assert_eq!(log_in(&server, "Encrypt=no;ConnectRetryInterval=0").await.unwrap().inserted, 1);
    // Each attempt logs in once to plan, and once to write.
    assert_eq!(server.logins().len(), 6);
    server.fail_logins(9, 40613);
    assert_eq!(
        log_in(&server, "Encrypt=no;ConnectRetryInterval=0;ConnectRetryCount=1").await.unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    server.fail_logins(9, 18456);
    assert_eq!(
        (log_in(&server, "Encrypt=no").await.unwrap_err().kind(), server.logins().len()),
        (ErrorKind::Config, 9)
    );
}

#[tokio::test]
async fn a_redirect_keeps_its_instance() {
    let (gateway, node) = (Simulator::start(), Simulator::start());
    gateway.redirect(r"localhost\node7", node.port());
    load(database(&gateway)).await.unwrap();
    assert_eq!(node.logins()[0].server, r"localhost\node7");
}

#[tokio::test]
async fn a_stalled_network_ends_the_run() {
    for place in [utf16("landfall"), utf16("sys.columns"), utf16("marker")] {
        let server = Simulator::start();
        let proxy = Proxy::to(server.port()).await;
        proxy.stall_at(place);
        let url = format!(
            "mssql://sa:test@127.0.0.1:{}?encrypt=DANGER_PLAINTEXT&Connect Timeout=1&Command Timeout=1",
            proxy.port
        );
        assert_eq!(load(Database::mssql(&url).unwrap()).await.unwrap_err().kind(), ErrorKind::Unavailable);
    }
}

#[tokio::test]
async fn a_row_whose_trigger_ends_the_transaction_or_does_nothing_is_rejected() {
    for (when, action) in [
        ("BEFORE", "SELECT RAISE(ROLLBACK, 'thrown')"),
        ("BEFORE", "SELECT RAISE(IGNORE)"),
        ("AFTER", "DELETE FROM t WHERE id = new.id"),
    ] {
        let server = Simulator::start();
        server.execute("CREATE TABLE t (id bigint NOT NULL, x nvarchar(9) NULL)");
        server
            .database()
            .execute_batch(&format!("CREATE TRIGGER f {when} INSERT ON t WHEN new.x = 'bad' BEGIN {action}; END"))
            .unwrap();
        let rig = Rig::new(database(&server).table("t"), |builder| builder.upsert(["id"]));
        let report = rig.load("a", 1, "id,x,added; 1,a,1; 2,bad,1; 3,a,1; 4,bad,1").await;
        assert_eq!(report.outcomes.to_string(), "2 inserted, 2 rejected", "{action}");
        assert_eq!(rig.table("id,added").await, ["1,1", "3,1"]);
    }
}

#[tokio::test]
async fn a_batch_whose_end_state_is_valid_loads_in_any_order() {
    let server = Simulator::start();
    server.execute(
        "CREATE TABLE t (id bigint PRIMARY KEY, boss bigint REFERENCES t (id), rank bigint UNIQUE CHECK (rank > 0))",
    );
    crate::sqlite_existing::only_the_rows_at_fault_are_rejected(database(&server).table("t")).await;
}

#[tokio::test]
async fn a_snapshot_reads_any_code_page_stably_and_waits_for_locks_only_so_long() {
    let (server, sink) = (Simulator::start(), MemorySink::new());
    server.execute("CREATE TABLE s (id bigint NULL, x varchar(9) NULL); INSERT INTO s VALUES (1, 'café')");
    let database = database(&server).busy_timeout(Duration::from_secs(7));
    let pipeline = Pipeline::builder("p").source(database.table("s")).upsert(["id"]).snapshot(Snapshot::Query);
    pipeline.sink(sink.clone()).build().unwrap().run().await.unwrap();
    assert_eq!(lines(&sink.rows(), "x"), ["café"]);
    ["LOCK_TIMEOUT 7000", "ELSE SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"]
        .iter()
        .for_each(|part| assert_says(&server.batches()[0], part));

    landfall::Sink::begin(&database.table("s"), landfall::adapter::Access::Read).await.unwrap();
    assert_says(server.batches().iter().rfind(|batch| batch.contains("BEGIN")).unwrap(), "LOCK_TIMEOUT 7000");
}

#[tokio::test]
async fn a_spec_signs_in_with_a_secret_or_a_certificate() {
    let (server, authority, site) =
        (Simulator::start(), entra::serve("https://database.windows.net").await, Site::new("", BY_ID));
    std::fs::write(site.path("app.pem"), entra::certificate()).unwrap();
    for (proof, token) in
        [(format!("client_secret = '{CLIENT_SECRET}'"), "token-2"), ("certificate = 'app.pem'".into(), "token-4")]
    {
        let auth =
            format!("auth = {{ tenant = '{TENANT}', client_id = '{CLIENT_ID}', authority = '{authority}', {proof} }}");
        site.configure("", BY_ID, &format!("mssql:Server=127.0.0.1,{};Encrypt=no", server.port()), "t");
        std::fs::write(site.path("spec.toml"), std::fs::read_to_string(site.path("spec.toml")).unwrap() + &auth)
            .unwrap();
        site.run().await;
        assert_eq!(server.logins().pop().unwrap().token.as_deref(), Some(token));
    }
}

/// The identity is found through variables, which only a child process can be given safely.
#[tokio::test]
async fn a_connection_string_signs_in_with_a_managed_identity_or_the_environments_app() {
    const STRING: &str = "LANDFALL_TEST_CONNECTION";
    if let Ok(text) = std::env::var(STRING) {
        load(Database::mssql(&text).unwrap()).await.unwrap();
        return;
    }
    let (server, authority) = (Simulator::start(), entra::serve("https://database.windows.net").await);
    for (method, token) in [("Managed Identity", "token-2"), ("Default", "token-4")] {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        child
            .args([
                "--exact",
                "sqlserver::a_connection_string_signs_in_with_a_managed_identity_or_the_environments_app",
            ])
            .envs([
                (
                    STRING,
                    &*format!(
                        "Server=127.0.0.1,{};Encrypt=no;Authentication=\"Active Directory {method}\"",
                        server.port()
                    ),
                ),
                ("IDENTITY_ENDPOINT", &format!("{authority}/identity")),
                ("IDENTITY_HEADER", entra::IDENTITY_HEADER),
                ("AZURE_AUTHORITY_HOST", &authority),
                ("AZURE_TENANT_ID", TENANT),
                ("AZURE_CLIENT_ID", CLIENT_ID),
                ("AZURE_CLIENT_SECRET", CLIENT_SECRET),
            ]);
        let output = tokio::task::spawn_blocking(move || child.output().unwrap()).await.unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(server.logins().pop().unwrap().token.as_deref(), Some(token));
    }
}
