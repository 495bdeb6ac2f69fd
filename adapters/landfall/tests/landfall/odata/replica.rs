use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use landfall::testing::lines;
use landfall::{Database, MemorySink, Pipeline, Replica};
use landfall_simulators::dataverse::{Clearance, Fault, Kind, Simulator, Switches, Table, guid};
use landfall_simulators::entra::{CLIENT_ID, CLIENT_SECRET, TENANT};

use super::environment;
use crate::processes::{CHILD, in_child};
use crate::site::{Site, assert_says};

fn replica(url: &str, database: Database) -> Replica {
    Replica::new(environment(url), database)
        .table("account")
        .history("contact")
        .table("membership")
        .scan_keys_every(Duration::ZERO)
}

/// `account` tracks changes, `contact` has `modifiedon`, and `membership` has only `versionnumber`.
async fn simulator(rows: u64) -> Simulator {
    let simulator = Simulator::start().await.unwrap();
    simulator.add_sample_tables(rows * 2 / 5);
    simulator.add_table(
        Table::new("membership", "memberships").untracked().without("modifiedon").column("teamid", Kind::Guid),
    );
    (0..rows / 5).for_each(|row| simulator.put("membership", &guid(row), &[("teamid", &guid(row % 7))]));
    simulator
}

async fn select(database: &Database, columns: &str, from: &str) -> Vec<String> {
    let quoted: Vec<_> = columns.split(',').map(|column| format!("\"{column}\"")).collect();
    let source = database.query(format!("SELECT {} FROM {from}", quoted.join(", ")));
    let pipeline = Pipeline::builder("check").source(source).append().sink(MemorySink::new()).build().unwrap();
    pipeline.run().await.unwrap();
    lines(&pipeline.rows().await.unwrap(), columns)
}

async fn assert_equal(simulator: &Simulator, database: &Database, schema: &str, account: &str) {
    for (table, columns, current) in [
        ("account", account, ""),
        ("contact", "fullname,birthdate", " WHERE _valid_to IS NULL"),
        ("membership", "teamid", ""),
    ] {
        let id = format!("{table}id");
        let names: Vec<_> = [&id, &id, "versionnumber"].into_iter().chain(columns.split(',')).collect();
        let mut expected: Vec<_> =
            simulator.rows(table, &names).iter().map(|row| row.join(",").replace(".2500", ".25")).collect();
        expected.sort();
        let found =
            select(database, &format!("Id,{id},versionnumber,{columns}"), &format!("{schema}{table}{current}")).await;
        assert!(
            found == expected,
            "{table} has {} rows for {}; first {:?}",
            found.len(),
            expected.len(),
            found.iter().zip(&expected).find(|(a, b)| a != b)
        );
    }
}

async fn load(replica: &Replica) {
    let report = replica.load().await.unwrap();
    assert!(report.is_clean(), "{report}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_thousand_rows_end_equal_through_edits_faults_and_a_kill() {
    if let Ok(given) = std::env::var(CHILD) {
        let (url, path) = given.split_once(' ').unwrap();
        return load(&replica(url, Database::sqlite(path))).await;
    }
    let (simulator, site) = (simulator(100_000).await, Site::new("", ""));
    let database = Database::sqlite(site.path("out.db"));
    let replica = replica(simulator.url(), database.clone());
    replica.sync_schema().await.unwrap();

    let (sender, later_pages) = std::sync::mpsc::channel();
    simulator.before_rows(move |_, _, is_later| sender.send(is_later).ok().and(None));
    let test = "odata::replica::a_hundred_thousand_rows_end_equal_through_edits_faults_and_a_kill";
    let mut child = in_child(test, format!("{} {}", simulator.url(), site.path("out.db").display())).spawn().unwrap();
    tokio::task::block_in_place(|| later_pages.iter().filter(|is_later| *is_later).nth(3));
    child.kill().unwrap();
    assert!(!child.wait().unwrap().success());

    let calls = AtomicU64::new(0);
    simulator.before_rows(move |simulator, _, _| {
        let call = calls.fetch_add(1, SeqCst);
        simulator.put("account", &guid(call * 397 % 40_000), &[("name", &format!("Edited {call}"))]);
        simulator.put("contact", &guid(40_000 + call * 389 % 40_000), &[("fullname", &format!("Edited {call}"))]);
        [("account", 1), ("contact", 40_001), ("membership", 1)]
            .iter()
            .for_each(|(table, first)| simulator.delete(table, &guid(first + call * 101)));
        if call % 11 == 3 {
            simulator.expire_tokens();
        }
        [None, Some(Fault::CutConnection), None, None, Some(Fault::Status(503)), None, None]
            .get(call as usize % 20)
            .copied()
            .flatten()
            .or((call == 9).then_some(Fault::Throttle(Duration::from_secs(1))))
    });
    load(&replica).await;
    simulator.expire_delta_links("account");
    load(&replica).await;

    simulator.set_column("account", "name", Kind::Text(4000));
    simulator.put("account", &guid(5), &[("name", &"long ".repeat(800))]);
    simulator.set_column("account", "acme_rank", Kind::Integer);
    simulator.put_quietly("account", &guid(7), &[("acme_rank", "3")]);
    replica.sync_schema().await.unwrap();
    load(&replica).await;
    simulator.before_rows(|_, _, _| None);
    load(&replica).await;
    assert_equal(&simulator, &database, "", "name,revenue,industrycode,acme_rank").await;
    let counts = simulator.take_counts();
    // Three tables read rows and keys at once, and a request that is under way cannot know of another's 429.
    assert!(counts.sign_ins > 4 && counts.pressed_on < 3 * 2, "{counts:?}");

    load(&replica.scan_keys_every(Duration::from_secs(3600))).await;
    assert_eq!(simulator.take_counts().row_requests["account"], 1);
}

/// The old service's tables and columns, and what a sync and a load may each do to the schema.
async fn check_schema_and_metadata(database: Database, schema: Option<&str>) {
    let (simulator, statements) = (simulator(10).await, Arc::new(Mutex::new(Vec::new())));
    simulator.switch(Switches { new_columns_expire_links: true, expired_link_status: 410, ..Switches::default() });
    simulator.set_column("contact", "acme_tier", Kind::Choice(&["Gold"], Some("acme_tiers")));
    simulator.set_column("membership", "acme_tier", Kind::Choice(&["Captain"], Some("acme_ranks")));
    let log = statements.clone();
    let replica =
        replica(simulator.url(), database.clone().on_definition(move |sql| log.lock().unwrap().push(sql.to_string())));
    let (replica, schema) = (
        schema.into_iter().fold(replica, Replica::schema),
        schema.map(|schema| format!("{schema}.")).unwrap_or_default(),
    );
    assert_says(&replica.load().await.unwrap().to_string(), "call `sync_schema` first");
    let previewed = replica.preview_schema().await.unwrap();
    assert_eq!((replica.sync_schema().await.unwrap(), replica.sync_schema().await.unwrap()), (previewed, vec![]));

    let rows = async |columns, table, condition: &str| {
        select(&database, columns, &format!("{schema}\"{table}\" {condition}")).await
    };
    let english = r#"WHERE "LocalizedLabelLanguageCode" = 1033 AND NOT "IsUserLocalizedLabel""#;
    assert_eq!(
        rows("EntityName,OptionSetName,Option,LocalizedLabel", "OptionSetMetadata", english).await,
        [
            "account,donotemail,0,Allow",
            "account,donotemail,1,Do Not Allow",
            "account,industrycode,1,Farming",
            "account,industrycode,2,Shipping",
            "membership,acme_tier,1,Captain"
        ]
    );
    assert_eq!(
        rows("OptionSetName,IsUserLocalizedLabel,LocalizedLabel", "GlobalOptionSetMetadata", "").await,
        ["acme_tier,false,Gold", "acme_tier,false,Gold (fr)", "acme_tier,true,Gold"]
    );
    assert_eq!(rows("State,LocalizedLabel", "StateMetadata", english).await, ["0,Active", "1,Inactive"]);
    let contact = r#" WHERE "EntityName" = 'contact'"#;
    assert_eq!(rows("State,Status", "StatusMetadata", english).await, ["0,1", "1,2"]);
    assert_eq!(
        rows("AttributeName,ReferencedEntity,ReferencedAttribute", "TargetMetadata", contact).await,
        ["parentcustomerid,account,accountid", "parentcustomerid,contact,contactid"]
    );
    assert_eq!(
        rows("AttributeType,AttributeTypeCode,Precision", "AttributeMetadata", r#"WHERE "AttributeName" = 'revenue'"#)
            .await,
        ["Money,8,2"]
    );

    load(&replica).await;
    simulator.delete("account", &guid(1));
    simulator.delete("contact", &guid(4));
    simulator.put("contact", &guid(5), &[("fullname", "Renamed")]);
    load(&replica).await;
    load(&replica).await;
    assert_eq!(
        rows("EntityName,RecordId,VersionNumber", "DeleteLog", r#"WHERE "Id" > 0"#).await,
        [format!("account,{},0", guid(1)), format!("contact,{},0", guid(4))]
    );
    assert_eq!(
        rows(
            "parentcustomerid_entitytype,parentcustomeridname",
            "contact",
            r#"WHERE "SinkModifiedOn" >= "SinkCreatedOn""#
        )
        .await
        .len(),
        5
    );

    simulator.set_column("account", "revenue", Kind::Money(6));
    simulator.set_column("account", "acme_rank", Kind::Integer);
    simulator.put_quietly("account", &guid(2), &[("acme_rank", "3"), ("revenue", "0.000001")]);
    assert_eq!(replica.sync_schema().await.unwrap().len(), 1);
    simulator.before_rows(|_, set, _| (set == "contacts").then_some(Fault::Status(403)));
    let failed: Vec<_> = replica
        .load()
        .await
        .unwrap()
        .tables
        .into_iter()
        .filter(|(_, report)| report.is_err())
        .map(|(name, _)| name)
        .collect();
    assert_eq!(failed, ["contact"]);
    assert_equal(&simulator, &database, &schema, "name,revenue,acme_rank").await;
    assert_eq!(*statements.lock().unwrap(), [""; 0], "a load must change no definition");
}

#[tokio::test]
async fn the_replica_keeps_the_old_services_schema_in_sqlite() {
    let site = Site::new("", "");
    check_schema_and_metadata(Database::sqlite(site.path("out.db")), None).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_replica_keeps_the_old_services_schema_in_postgres_and_takes_over_its_tables() {
    use crate::servers::{new_name, postgres};
    let (schema, old, database) = (new_name(), new_name(), postgres::database());
    postgres::sql(format!(
        r#"CREATE SCHEMA {schema}; CREATE SCHEMA {old};
        CREATE TABLE {old}.account ("Id" uuid PRIMARY KEY, "SinkCreatedOn" timestamp, "SinkModifiedOn" timestamp, name varchar(3), revenue numeric(38,2), kept int);
        INSERT INTO {old}.account VALUES ('{}', '2020-01-01', '2020-01-01', 'old', 1, 7), (gen_random_uuid(), NULL, NULL, 'x', 1, 7)"#,
        guid(0)
    ))
    .await;
    check_schema_and_metadata(database.clone(), Some(&schema)).await;

    let simulator = simulator(10).await;
    let replica = replica(simulator.url(), database.clone()).schema(&old);
    replica.sync_schema().await.unwrap();
    load(&replica).await;
    assert_equal(&simulator, &database, &format!("{old}."), "name,revenue").await;
    assert_eq!(
        select(
            &database,
            "name,SinkCreatedOn",
            &format!(r#"{old}.account WHERE kept = 7 AND "SinkModifiedOn" > '2021-01-01'"#)
        )
        .await,
        ["Account 0,2020-01-01T00:00:00"]
    );
}

#[tokio::test]
async fn a_wide_table_with_a_long_note_is_replicated_to_sql_server() {
    let (simulator, server) = (Simulator::start().await.unwrap(), landfall_simulators::sqlserver::Simulator::start());
    let names: Vec<_> = (0..400).map(|number| format!("acme_a_column_with_a_long_name_{number}")).collect();
    let table = Table::new("wide", "wides").column("acme_note", Kind::Memo(1_048_576));
    simulator.add_table(names.iter().fold(table, |table, name| table.column(name, Kind::Text(100))));
    let (last, note) = (names[399].as_str(), "é".repeat(100_000));
    simulator.put("wide", &guid(1), &[(last, "first"), ("acme_note", &note)]);
    simulator.put("wide", &guid(2), &[(last, "goes")]);
    let database = crate::sqlserver::database(&server);
    let replica = Replica::new(environment(simulator.url()), database.clone()).table("wide");
    replica.sync_schema().await.unwrap();
    load(&replica).await;

    simulator.put("wide", &guid(1), &[(last, "second")]);
    simulator.delete("wide", &guid(2));
    load(&replica).await;
    let rows = select(&database, &format!("{last},acme_note"), "[dbo].[wide]").await;
    assert!(rows == [format!("second,{note}")], "{} rows", rows.len());
}

#[tokio::test]
async fn an_activity_has_the_columns_that_it_inherits() {
    let (simulator, site) = (Simulator::start().await.unwrap(), Site::new("", ""));
    simulator.add_table(Table::activity_pointer());
    simulator.add_table(Table::activity("task", "tasks").column("category", Kind::Text(20)));
    let owner = format!("systemuser/{}/Ada", guid(9));
    simulator.put("task", &guid(1), &[("subject", "Call back"), ("ownerid", &owner), ("category", "Sales")]);
    let database = Database::sqlite(site.path("out.db"));
    let replica = Replica::new(environment(simulator.url()), database.clone()).table("task");
    replica.sync_schema().await.unwrap();
    load(&replica).await;
    let rows = select(&database, "activityid,subject,ownerid,ownerid_entitytype,category", "task").await;
    assert_eq!(rows, [format!("{},Call back,{},systemuser,Sales", guid(1), guid(9))]);
}

#[tokio::test]
async fn a_replica_keeps_secured_values_and_lookups_names_that_a_read_lacks() {
    let (simulator, site) = (Simulator::start().await.unwrap(), Site::new("", ""));
    let table = Table::new("person", "people").column("pay", Kind::Integer).secured("pay");
    simulator.add_table(table.column("boss", Kind::Lookup(&["person"])));
    simulator.put("person", &guid(1), &[("pay", "5"), ("boss", &format!("person/{}/Ada", guid(1)))]);
    let database = Database::sqlite(site.path("out.db"));
    let replica = Replica::new(environment(simulator.url()), database.clone()).history("person");
    replica.sync_schema().await.unwrap();
    for clearance in [Clearance::Profile, Clearance::None] {
        simulator.switch(Switches { clearance, annotates_first_tracked_read: false, ..Switches::default() });
        load(&replica).await;
        assert_eq!(select(&database, "pay,bossname,boss_entitytype", "person").await, ["5,Ada,person"]);
    }
}

#[tokio::test]
async fn links_parties_left_out_columns_new_columns_and_a_restore() {
    let (simulator, site) = (Simulator::start().await.unwrap(), Site::new("", ""));
    simulator.add_sample_tables(1);
    let database = Database::sqlite(site.path("out.db"));
    let replica = ["team", "systemuser", "activityparty", "annotation"]
        .into_iter()
        .fold(Replica::new(environment(simulator.url()), database.clone()), Replica::table)
        .without("annotation", ["documentbody"])
        .many_to_many(true)
        .apply_new_columns(true);
    let load = async || {
        let report = replica.load().await.unwrap();
        assert!(report.is_clean() && report.tables.len() == 5, "{report}");
    };
    let party = format!("account/{}/Account 0", guid(0));
    for id in [1, 2] {
        simulator.put("teammembership", &guid(id), &[("teamid", &guid(id + 10))]);
        simulator.put("activityparty", &guid(id), &[("partyid", &party), ("participationtypemask", &id.to_string())]);
    }
    simulator.put("annotation", &guid(1), &[("subject", "Scan"), ("documentbody", "AAAA")]);
    let backup = simulator.backup("annotation");
    load().await;
    assert_eq!(
        site.query("SELECT name FROM pragma_table_info('annotation') WHERE name IN ('subject', 'documentbody')"),
        ["subject"]
    );

    ["teammembership", "activityparty"].iter().for_each(|table| simulator.delete(table, &guid(1)));
    simulator.set_column("team", "floor", Kind::Integer);
    simulator.put("team", &guid(1), &[("floor", "3")]);
    simulator.put("annotation", &guid(1), &[("subject", "Later")]);
    load().await;
    assert_eq!(select(&database, "teamid", "teammembership").await, [guid(12)]);
    assert_eq!(select(&database, "partyid_entitytype,participationtypemask", "activityparty").await, ["account,2"]);
    assert_eq!(select(&database, "floor", "team").await, ["3"]);

    simulator.add_table(backup);
    assert!(replica.resync().await.unwrap().is_clean());
    assert_eq!(select(&database, "subject", "annotation").await, ["Scan"]);
}

#[tokio::test]
async fn a_spec_runs_its_replica_and_then_a_pipeline_that_reads_it() {
    let (simulator, site) = (simulator(10).await, Site::new("", ""));
    let spec = format!(
        "sink.url = 'sqlite:out.db'
        replica.url = '{url}'
        replica.auth = {{ authority = '{url}', tenant = '{TENANT}', client_id = '{CLIENT_ID}', client_secret = '{CLIENT_SECRET}' }}
        replica.tables = 'account'
        [[pipeline]]
        name = 'names'
        source = {{ type = 'sql', url = 'sqlite:out.db', query = 'SELECT accountid, name FROM account' }}
        merge = {{ type = 'upsert', key = 'accountid' }}",
        url = simulator.url(),
    );
    let project = landfall::Project::from_toml(&spec).unwrap().relative_to(site.path(""));
    let report = project.run(landfall::Action::Load, |_, _| {}).await.unwrap();
    assert!(report.is_clean(), "{report}");
    assert_eq!(site.query("SELECT CAST(COUNT(*) AS TEXT) FROM names"), ["4"]);
}
