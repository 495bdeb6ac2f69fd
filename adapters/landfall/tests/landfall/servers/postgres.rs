use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use landfall::adapter::futures::FutureExt;
use landfall::testing::{Rig, lines};
use landfall::tokio_postgres::{self, Client, NoTls, SimpleQueryMessage};
use landfall::{Database, ErrorKind, MemorySink, Pipeline, Snapshot, Spec};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Filled, new_name, setting, site_on};
use crate::processes::{assert_complete, fill, half_written, kill_and_run_again, race, ran_as_child};
use crate::site::{APPEND, BY_ID, assert_says};

pub(super) fn url() -> String {
    setting("LANDFALL_TEST_POSTGRES")
}

pub(crate) fn database() -> Database {
    Database::postgres(&url()).unwrap()
}

pub(super) async fn client() -> Client {
    let (client, connection) = tokio_postgres::connect(&url(), NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// Runs statements, and gives the first column of their rows.
pub(crate) async fn sql(statements: impl AsRef<str>) -> Vec<String> {
    let messages = client().await.simple_query(statements.as_ref()).await.unwrap().into_iter();
    messages
        .filter_map(
            |message| if let SimpleQueryMessage::Row(row) = message { row.get(0).map(String::from) } else { None },
        )
        .collect()
}

landfall::sink_conformance!(database().table(new_name()), #[tokio::test] #[ignore = "needs PostgreSQL"]);

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_source_conforms() {
    let table = new_name();
    sql(format!("CREATE TABLE {table} (id text, version bigint)")).await;
    landfall::testing::source::check(&Filled {
        database: database(),
        table,
        prefix: "",
        execute: |text| sql(text).map(drop).boxed(),
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn killed_and_racing_processes_load_each_row_once() {
    if !ran_as_child().await {
        let test = "servers::postgres::killed_and_racing_processes_load_each_row_once";
        kill_and_run_again(test, &site_on(&url(), "", APPEND).0).await;
        race(test, &site_on(&url(), "", APPEND).0, 4).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_server_that_is_stopped_mid_load_leaves_nothing_half_done() {
    if ran_as_child().await {
        return;
    }
    let (site, _) = site_on(&setting("LANDFALL_TEST_SPARE_POSTGRES"), "", APPEND);
    let control = |arguments: &[&str]| {
        assert!(
            std::process::Command::new(setting("LANDFALL_TEST_SPARE_POSTGRES_CONTROL"))
                .args(arguments)
                .status()
                .unwrap()
                .success()
        )
    };
    fill(&site, 0);
    site.run().await;
    fill(&site, 4);
    let (mut child, output) =
        half_written("servers::postgres::a_server_that_is_stopped_mid_load_leaves_nothing_half_done", &site);
    control(&["-m", "immediate", "stop"]);
    output.for_each(drop);
    assert!(!child.wait().unwrap().success());
    assert_eq!(site.pipeline().run().await.unwrap_err().kind(), ErrorKind::Unavailable);
    control(&["start"]);
    assert_eq!(site.run().await.inserted, 20_000);
    assert_complete(&site, 8).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_the_server_refuses_are_rejected_and_the_others_load() {
    let (site, table) = site_on(&url(), "", BY_ID);
    sql(format!(
        "CREATE TABLE {table}_city (name text PRIMARY KEY); INSERT INTO {table}_city VALUES ('Leeds');
        CREATE TYPE {table}_tier AS ENUM ('gold');
        CREATE TABLE {table} (n int GENERATED ALWAYS AS IDENTITY, id int2 PRIMARY KEY, name varchar(3) NOT NULL, qty int CHECK (qty > 0),
            city text REFERENCES {table}_city DEFERRABLE INITIALLY DEFERRED, at timestamp(0), tier {table}_tier, note text DEFAULT 'new', shape point);
        INSERT INTO {table} (id, name, note, shape) VALUES (1, 'old', 'mine', '(1,2)')"
    ))
    .await;
    let bad = [
        "3,long,1,,,",
        "4,,1,,,",
        "5,a,0,,,",
        "6,a,1,York,,",
        "7,a\0,1,,,",
        "8,a,1,,2025-01-01 00:00:00.5,",
        "9,a,1,,,tin",
        "99999,a,1,,,",
        "1,a,-1,,,",
    ];
    let report = site
        .put("a.csv", format!("id,name,qty,city,at,tier\n1,Ada,1,Leeds,,gold\n2,Bo,2,,2025-01-01,\n{}", bad.join("\n")))
        .run()
        .await;
    assert_eq!(report.outcomes.to_string(), "1 inserted, 1 updated, 9 rejected");
    assert_eq!(
        lines(&site.pipeline().rejects().await.unwrap(), "cell"),
        ["A10", "A11", "A12", "A6", "A7", "B4", "B5", "B8", "E9"]
    );
    assert_eq!(
        sql(format!("SELECT concat_ws(' ', id, name, tier, note, shape) FROM {table} ORDER BY id")).await,
        ["1 Ada gold mine (1,2)", "2 Bo new"]
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_refused_row_in_a_snapshot_is_no_observation_of_its_key() {
    let rig = Rig::new(database().table(new_name()), |builder| builder.history(["id"]).snapshot(Snapshot::File));
    rig.load("1", 1, "id,x; K,red; L,a").await;
    assert_eq!(rig.load("3", 3, "id,x; K,nul\0; L,b").await.outcomes.to_string(), "1 updated, 1 rejected");
    rig.load("2", 2, "id,x; L,a").await;
    assert_eq!(rig.table("id,x,_valid_to").await[0], "K,red,2025-01-02T00:00:00+00:00");
    assert_eq!(rig.table("id").await, ["K", "L", "L"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_column_that_ignores_case_is_refused_before_any_write() {
    let (site, table) = site_on(&url(), "", BY_ID);
    sql(format!("CREATE EXTENSION IF NOT EXISTS citext; CREATE TABLE {table} (id citext PRIMARY KEY)")).await;
    assert_says(&site.put("a.csv", "id\nax1\nAX1").pipeline().run().await.unwrap_err().to_string(), "set `key_case`");
    site.configure("", &format!("{BY_ID}\nkey_case = 'ignore'"), &url(), &table);
    assert_eq!(site.loaded("id").await, ["AX1"]);
    assert_eq!(site.put("b.csv", "id\nAx1").run().await.unchanged, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn values_round_trip_from_a_source_through_sqlite_into_a_schema() {
    let (name, scratch) = (new_name(), tempfile::tempdir().unwrap());
    let columns = "id, amount, loose, ratio, local, zoned, day, clock, took, guid, bytes, flag, xmin_";
    sql(format!(
        r"CREATE SCHEMA {name}; CREATE TABLE {name} ({columns}) AS VALUES (1, 1234567890123456789012345678.0123456789::numeric(38,10), 0.000000000000000000000012,
            0.1::float8, '0001-01-01 00:00:00.000001'::timestamp, '9999-12-31 23:59:59.999999+00'::timestamptz, '1999-12-31'::date, '23:59:59.999999'::time,
            '-36 hours'::interval, gen_random_uuid(), '\x00ff'::bytea, true, 'a'::char(3))"
    ))
    .await;
    let (local, copy) = (Database::sqlite(scratch.path().join("between.db")), format!(r#"{name}."the.Copy""#));
    let there = Pipeline::builder("there")
        .source(database().table(&name))
        .upsert(["id"])
        .sink(local.table("t"))
        .build()
        .unwrap();
    let back = Pipeline::builder("back")
        .source(local.query(format!("SELECT {columns} FROM t;")))
        .upsert(["id"])
        .sink(database().table(&copy))
        .build()
        .unwrap();
    assert_eq!((there.run().await.unwrap().inserted, back.run().await.unwrap().inserted), (1, 1));
    assert_eq!(
        sql(format!("SELECT count(*) FROM (SELECT {columns} FROM {copy} INTERSECT TABLE {name}) same")).await,
        ["1"]
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_commit_late_and_out_of_order_are_appended_once() {
    for cursor in ["id", "zoned", "local"] {
        let (table, mut random) = (new_name(), StdRng::seed_from_u64(6));
        sql(format!(
            "CREATE TABLE {table} (id bigserial, zoned timestamptz DEFAULT clock_timestamp(), local timestamp DEFAULT timezone('America/Lima', clock_timestamp()));
            INSERT INTO {table} VALUES (0, '2020-01-01', '2020-01-01')"
        ))
        .await;
        let spec = format!(
            "name = 'p'\nsource = {{ type = 'sql', url = '{0}', table = '{table}', cursor = '{cursor}' }}\nmerge.type = 'append'\nsink = {{ url = '{0}', table = '{table}_log' }}",
            url()
        );
        let (pipeline, mut open) = (Spec::from_toml(&spec).unwrap().build().unwrap(), Vec::new());
        for round in 0..30 {
            for _ in 0..if round < 10 { 3 } else { 0 } {
                let writer = client().await;
                writer.batch_execute(&format!("BEGIN; INSERT INTO {table} DEFAULT VALUES")).await.unwrap();
                open.push(writer);
            }
            open.swap_remove(random.random_range(0..open.len())).batch_execute("COMMIT").await.unwrap();
            let report = pipeline.run().await.unwrap();
            assert_eq!(
                (report.inserted, report.filtered),
                (1 + u64::from(round == 0), 0),
                "the server must do the filtering"
            );
        }
        assert_eq!(sql(format!("SELECT count(*) || ' ' || count(DISTINCT id) FROM {table}_log")).await, ["31 31"]);
        assert_eq!(pipeline.run().await.unwrap().rows_read, if cursor == "id" { 31 } else { 30 });
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_deadlock_is_merged_again() {
    let table = new_name();
    let rig = Rig::new(database().table(&table), |builder| builder.upsert(["id"]));
    rig.load("1", 1, "id,x; a,1; b,1").await;
    sql(format!(
        "CREATE SEQUENCE {table}_calls; CREATE FUNCTION {table}_fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('{table}_calls') = 2 THEN RAISE deadlock_detected; END IF; RETURN NEW; END $$;
        CREATE TRIGGER fail BEFORE UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION {table}_fail()"
    ))
    .await;
    let report = rig.load("2", 2, "id,x; a,2; b,2").await;
    assert_eq!(
        (report.load_id, report.updated, sql(format!("SELECT last_value FROM {table}_calls")).await),
        (2, 2, vec!["4".into()])
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_hosts_connection_goes_back_with_no_transaction_open() {
    let shared = Arc::new(tokio::sync::Mutex::new(client().await));
    let (lent, table) = (shared.clone(), new_name());
    let hosted = Database::postgres_with(move || lent.clone().lock_owned().map(Ok::<_, Infallible>), |lease| lease);
    let rig = Rig::new(hosted.table(&table), |builder| builder.upsert(["id"]));
    rig.put("a", 1, "id; 1");
    rig.pipeline.preview().await.unwrap();
    assert!(shared.lock().await.batch_execute(&format!("SELECT FROM {table}")).await.is_err());
    assert_eq!(rig.run().await.inserted, 1);

    let _held = landfall::Sink::begin(&hosted.table(&table), landfall::adapter::Access::Write).await.unwrap();
    let impatient = Rig::new(database().lock_timeout(Duration::ZERO).table(format!("public.{table}")), |builder| {
        builder.upsert(["id"])
    });
    assert_eq!(impatient.pipeline.run().await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn certificates_are_verified_and_passwords_are_never_shown() {
    let is_encrypted = async |url: String| {
        let source =
            Database::postgres(&url).unwrap().query("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()");
        let pipeline = Pipeline::builder("p").source(source).append().sink(MemorySink::new()).build().unwrap();
        assert!(!format!("{pipeline:?}").contains("hunter2"));
        pipeline.run().await.map_err(|error| format!("{error} {error:?}"))?;
        Ok::<_, String>(lines(&pipeline.rows().await.unwrap(), "ssl").concat())
    };
    let trusting = format!("{}?sslmode=verify-full&sslrootcert={}", url(), setting("LANDFALL_TEST_POSTGRES_CA"));
    assert_eq!(is_encrypted(trusting.clone()).await.unwrap(), "true");
    assert_says(&is_encrypted(format!("{}?sslmode=require", url())).await.unwrap_err(), "UnknownIssuer");
    assert_says(&is_encrypted(trusting.replace("127.0.0.1", "localhost")).await.unwrap_err(), "not valid for name");

    let refused = is_encrypted(url().replace("postgres@", "guarded:hunter2@")).await.unwrap_err();
    assert!(refused.contains("password authentication failed") && !refused.contains("hunter2"), "{refused}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tables_load_together_and_a_rebuild_keeps_its_table() {
    let name = new_name();
    sql(crate::together::definitions(&name).join(";")).await;
    crate::together::check(&database(), &name).await;
    crate::changes::check_rebuild(database(), &name, sql).await;
}
