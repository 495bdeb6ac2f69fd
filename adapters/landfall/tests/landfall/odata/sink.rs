//! Dataverse as a sink.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use landfall::testing::{Rig, lines};
use landfall::{Database, DataverseSink, KeyCase, MemorySink, Mode, Pipeline, PipelineBuilder, Sink, Spec};
use landfall_simulators::dataverse::{Fault, Kind, Simulator, Switches, Table, guid};

use super::environment;
use crate::processes::{CHILD, in_child};
use crate::site::{Site, assert_says};

async fn prepared(mode: Mode) -> Arc<dyn Sink> {
    let simulator = Simulator::start().await.unwrap();
    let table = Table::new("bin", "bins").column("shop", Kind::Text(20)).column("bin", Kind::Text(20));
    let table = table.column("version", Kind::Integer).column("value", Kind::Integer).column("gone", Kind::Boolean);
    simulator.add_table(if mode == Mode::Append { table } else { table.key(&["shop", "bin"]) });
    Arc::new(environment(simulator.url()).sink("bin", MemorySink::new()).lease(Duration::from_secs(3)))
}

mod conformance {
    landfall::fixed_sink_conformance!(super::prepared, #[tokio::test]);
}

fn rooms() -> Table {
    Table::new("room", "rooms")
        .column("code", Kind::Text(40))
        .column("name", Kind::Text(10))
        .column("rent", Kind::Money(2))
        .column("seen", Kind::DateTime("UserLocal"))
        .column("tier", Kind::Choice(&["Silver", "Gold"], None))
        .column("uses", Kind::Choices(&["Work", "Rest", "Play"]))
        .column("statecode", Kind::State)
        .column("statuscode", Kind::Status)
        .column("site", Kind::Lookup(&["account", "contact"]))
        .column("parent", Kind::Lookup(&["room"]))
        .key(&["code"])
}

fn by_code(builder: PipelineBuilder) -> PipelineBuilder {
    builder.upsert(["code"]).latest_by("modifiedon")
}

async fn start(table: Table) -> (Simulator, DataverseSink) {
    let simulator = Simulator::start().await.unwrap();
    simulator.add_sample_tables(0);
    simulator.add_table(table);
    let sink = environment(simulator.url()).sink("room", MemorySink::new());
    (simulator, sink.lookup("site", "account", "accountnumber").lookup("parent", "room", "code"))
}

fn stored(simulator: &Simulator, columns: &str) -> Vec<String> {
    let rows = simulator.rows("room", &columns.split(',').collect::<Vec<_>>());
    let mut rows: Vec<_> = rows.iter().map(|row| row.join(",")).collect();
    rows.sort();
    rows
}

fn many(rows: usize, name: &str) -> String {
    (0..rows).fold("code,name,modifiedon".into(), |text, row| format!("{text}; R{row:05},{name},2025-01-01"))
}

#[tokio::test]
async fn ten_thousand_rows_take_few_requests_and_then_no_write() {
    for table in [rooms(), rooms().without_bulk()] {
        let (simulator, sink) = start(table).await;
        let rig = Rig::new(sink, by_code);
        assert_eq!(rig.load("first", 1, &many(10_000, "a")).await.inserted, 10_000);
        let counts = simulator.take_counts();
        println!("{counts:?}");
        assert!(counts.requests <= 150 && counts.rows_written == 10_000 && counts.busiest <= 4, "{counts:?}");
        let newer = many(10_000, "a").replace("2025-", "2026-");
        assert_eq!((rig.load("again", 2, &newer).await.unchanged, simulator.take_counts().write_requests), (10_000, 0));
    }
}

#[tokio::test]
async fn labels_lookups_and_awkward_keys_are_written_and_recognised() {
    let (simulator, sink) = start(rooms()).await;
    simulator.put("account", &guid(1), &[("accountnumber", "A/1+'"), ("name", "Acme")]);
    let rig = Rig::new(sink, by_code);
    let rows = "code,tier,statecode,site,parent,rent,modifiedon; a/b#c,gold,Inactive,a/1+',O'Neil,12.5,1; O'Neil,Silver (fr),,,x+y&z%,,1; x+y&z%,2,Active,,x+y&z%,0,1";
    assert_eq!(rig.load("1", 1, rows).await.outcomes.to_string(), "3 inserted");
    assert_eq!(stored(&simulator, "code,tier,statecode,rent"), ["O'Neil,1,0,", "a/b#c,2,1,12.50", "x+y&z%,2,0,0.00"]);
    assert_eq!(
        rig.table("code,tier,site,parent").await,
        ["O'Neil,Silver,,x+y&z%", "a/b#c,Gold,A/1+',O'Neil", "x+y&z%,Gold,,x+y&z%"]
    );

    simulator.take_counts();
    rig.load("2", 2, &rows.replace("(fr),,", "(fr),Active,")).await;
    assert_eq!(simulator.take_counts().write_requests, 0, "another spelling of a value is no change");
    rig.load("3", 3, "code,site,uses,modifiedon; a/b#c,,Play;work,2").await;
    assert_eq!(stored(&simulator, "code,site,uses,tier")[1], "a/b#c,,1,3,2");
}

#[tokio::test]
async fn a_bad_row_is_rejected_with_its_reason_and_tried_again() {
    for gives_only_the_failure in [false, true] {
        let (simulator, sink) = start(rooms()).await;
        simulator.switch(Switches { gives_only_the_failure, ..Switches::default() });
        let rig = Rig::new(sink, by_code);
        let rows = "code,name,tier,site,rent,seen,modifiedon; a,ok,,,,,1; b,far too long,,,,,1; c,,Golf,,,,1; d,,,A9,,,1; \
                    e,,,,1.0055,,1; f,,,,,2025-01-01T10:00:00.5Z,1; g,ok,,,,,1; A,twin,,,,,1";
        let report = rig.load("1", 1, rows).await;
        assert_eq!(
            (report.outcomes.to_string(), stored(&simulator, "code")),
            ("2 inserted, 6 rejected".into(), vec!["a".into(), "g".into()])
        );
        let reasons = [
            "0x80044331",
            r#"nearest is "Gold""#,
            r#"no account whose accountnumber is "A9""#,
            "would round",
            "would cut",
            "0x80060892",
        ];
        report.rejects.iter().zip(reasons).for_each(|(reject, reason)| assert_says(&reject.reason, reason));
        assert_eq!((&*report.rejects[1].cell, &*report.rejects[1].value), ("C4", "Golf"));

        simulator.put("account", &guid(9), &[("accountnumber", "A9")]);
        let edited = simulator.rows("room", &["roomid", "code"]).into_iter().find(|row| row[1] == "g").unwrap();
        simulator.put("room", &edited[0], &[("name", "by hand")]);
        assert_eq!(rig.run().await.outcomes.to_string(), "1 inserted, 5 rejected");
        assert_eq!(stored(&simulator, "code,name"), ["a,ok", "d,", "g,by hand"]);
    }
}

#[tokio::test]
async fn a_refused_version_does_not_keep_an_older_one_out() {
    let (simulator, sink) = start(rooms()).await;
    let rig = Rig::new(sink, |builder| by_code(builder).key_case(KeyCase::Ignore));
    rig.load("1", 1, "code,name,modifiedon; a,one,1").await;
    assert_eq!(rig.load("2", 2, "code,name,modifiedon; a,far too long,5").await.rejected, 1);
    assert_eq!(rig.load("3", 3, "code,name,modifiedon; A,three,3").await.updated, 1);
    assert_eq!(stored(&simulator, "code,name"), ["a,three"]);
}

#[tokio::test]
async fn a_chained_row_waits_for_the_row_that_it_looks_up() {
    let (simulator, sink) = start(rooms()).await;
    let first = Rig::new(MemorySink::new(), by_code);
    let second = by_code(Pipeline::builder("second")).source(first.pipeline.changes()).sink(sink).build().unwrap();
    first.load("1", 1, "code,site,modifiedon; a,A9,1; b,,1").await;
    assert_eq!(second.run().await.unwrap().outcomes.to_string(), "1 inserted, 1 rejected");
    simulator.put("account", &guid(9), &[("accountnumber", "A9")]);
    assert_eq!(second.run().await.unwrap().outcomes.to_string(), "1 inserted");
    assert_eq!(
        (second.run().await.unwrap().rows_read, lines(&second.rejects().await.unwrap(), "resolved_by")),
        (0, vec!["2".into()])
    );
}

#[tokio::test]
async fn a_key_or_mapping_that_does_not_fit_writes_nothing() {
    let (simulator, sink) = start(rooms()).await;
    for (sink, key, says) in [
        (sink.clone(), "name", r#"["name"] is not an active key of room"#),
        (sink.clone().lookup("sites", "account", "name"), "code", r#"no lookup "sites"; the nearest is "site""#),
        (sink.clone().lineage("_load_id", "lode"), "code", r#"no column "lode""#),
    ] {
        let rig = Rig::new(sink, |builder| builder.upsert([key]));
        rig.put("1", 1, "code,name; a,b");
        assert_says(&rig.pipeline.run().await.unwrap_err().to_string(), says);
    }
    assert_eq!(simulator.take_counts().write_requests, 0);
    let by_id = Rig::new(sink, |builder| builder.upsert(["roomid"]));
    by_id.load("1", 1, &format!("roomid,code; {{{}}},a", guid(255).to_uppercase())).await;
    assert_eq!(stored(&simulator, "roomid,code"), [format!("{},a", guid(255))]);
}

fn log() -> Table {
    let table = Table::new("room", "rooms").column("code", Kind::Text(40)).column("name", Kind::Text(10));
    table.column("load", Kind::Integer).column("number", Kind::Integer).key(&["load", "number"])
}

#[tokio::test]
async fn throttling_lost_replies_and_failed_parts_double_nothing() {
    let faults = [
        Fault::CutConnection,
        Fault::Throttle(Duration::from_secs(1)),
        Fault::Part(3, 429),
        Fault::Part(7, 503),
        Fault::Status(502),
    ];
    for (table, appends) in
        [(rooms(), false), (rooms().without_bulk(), false), (log(), true), (log().without_bulk(), true)]
    {
        let simulator = Simulator::start().await.unwrap();
        simulator.add_table(table);
        simulator.before_write(move |_, number| faults.get(number - 1).copied());
        let sink = environment(simulator.url()).sink("room", MemorySink::new());
        let rig = match appends {
            true => Rig::new(sink.lineage("_load_id", "load").lineage("_row_no", "number"), PipelineBuilder::append),
            false => Rig::new(sink, by_code),
        };
        let rows =
            if appends { many(900, "a").replace(",modifiedon", "").replace(",2025-01-01", "") } else { many(900, "a") };
        assert_eq!(rig.load("1", 1, &rows).await.outcomes.to_string(), "900 inserted");
        assert_eq!(stored(&simulator, "code"), (0..900).map(|row| format!("R{row:05}")).collect::<Vec<_>>());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_run_is_finished_even_if_its_file_has_gone() {
    const TEST: &str = "odata::sink::a_killed_run_is_finished_even_if_its_file_has_gone";
    if let Some(spec) = std::env::var_os(CHILD) {
        Spec::from_path(spec).unwrap().build().unwrap().run().await.unwrap();
        return;
    }
    let (simulator, _) = start(rooms()).await;
    let site = Site::new("", "");
    let sink = "room'\nauth = { token = 'test' }\nlease_seconds = 2\n#";
    site.configure(
        "",
        "type = 'upsert'\nkey = 'code'\nlatest_by = 'modifiedon'",
        &format!("dataverse:{}", simulator.url()),
        sink,
    );
    site.put("new.csv", many(3000, "new").replace("; ", "\n"));
    let child = Arc::new(Mutex::new(in_child(TEST, site.path("spec.toml")).spawn().unwrap()));
    let doomed = child.clone();
    simulator.before_write(move |_, number| (number == 6).then(|| doomed.lock().unwrap().kill().unwrap()).and(None));
    while child.lock().unwrap().try_wait().unwrap().is_none() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!((1..3000).contains(&stored(&simulator, "code").len()));

    std::fs::remove_file(site.path("drop/new.csv")).unwrap();
    site.put("old.csv", many(3000, "old").replace("; ", "\n").replace("2025-", "2024-"));
    let report = site.run().await;
    assert_eq!((report.load_id, report.stale), (1, 3000), "{report}");
    assert_eq!(stored(&simulator, "code,name"), (0..3000).map(|row| format!("R{row:05},new")).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_state_store_that_is_another_table_is_refused() {
    let ((simulator, _), site) = (start(rooms()).await, Site::new("", crate::site::BY_ID));
    site.put("a.csv", "id\n1").run().await;
    let sink = environment(simulator.url()).sink("room", Database::sqlite(site.path("out.db")).table("t"));
    assert_says(&Rig::new(sink, by_code).pipeline.run().await.unwrap_err().to_string(), "a name of its own");
}

#[tokio::test]
async fn a_new_row_can_be_inactive() {
    let (simulator, sink) = start(rooms()).await;
    Rig::new(sink, by_code)
        .load("1", 1, "code,statuscode,statecode,modifiedon; a,Inactive,Inactive,1; b,Active,Active,1")
        .await;
    assert_eq!(
        (stored(&simulator, "code,statecode,statuscode"), simulator.take_counts().rows_written),
        (vec!["a,1,2".into(), "b,0,1".into()], 3)
    );
}

/// Runs, and fails once the writes are stored. With `lands` they reach the table all the same.
async fn fail_while_sending(simulator: &Simulator, rig: &Rig, lands: bool) {
    simulator.before_write(move |_, _| Some(if lands { Fault::CutConnection } else { Fault::Status(403) }));
    rig.pipeline.run().await.unwrap_err();
    simulator.before_write(|_, _| None);
}

#[tokio::test]
async fn a_write_that_is_refused_after_a_crash_leaves_no_version_behind() {
    let (simulator, sink) = start(rooms()).await;
    let rig = Rig::new(sink.lease(Duration::from_secs(2)), by_code);
    rig.load("1", 1, "code,name,modifiedon; a,one,1").await;
    rig.put("2", 2, "code,name,modifiedon; a,far too long,5");
    fail_while_sending(&simulator, &rig, false).await;
    assert_eq!(rig.load("2", 3, "code,name,modifiedon; a,zero,0").await.stale, 1);
    assert_eq!(rig.load("3", 4, "code,name,modifiedon; a,three,3").await.updated, 1);
}

#[tokio::test]
async fn append_doubles_no_renamed_file_and_loses_no_refused_twin() {
    let (simulator, _) = start(log().without_bulk()).await;
    let rig = Rig::new(
        environment(simulator.url()).sink("room", MemorySink::new()).lease(Duration::from_secs(2)),
        PipelineBuilder::append,
    );
    rig.put("1", 1, "code; a");
    fail_while_sending(&simulator, &rig, true).await;
    rig.source.remove("1");
    rig.load("renamed", 1, "code; a").await;
    simulator.before_write(|_, _| Some(Fault::Part(1, 400)));
    assert_eq!(rig.load("twins", 2, "code; b; b").await.rejected, 1);
    simulator.before_write(|_, _| None);
    assert_eq!((rig.run().await.inserted, stored(&simulator, "code").concat()), (1, "abb".into()));
}

#[tokio::test]
async fn a_user_who_may_not_ask_about_bulk_actions_writes_in_batches() {
    let (simulator, sink) = start(rooms()).await;
    simulator.switch(Switches { forbids_message_filters: true, ..Switches::default() });
    assert_eq!(Rig::new(sink, by_code).load("1", 1, &many(3, "a")).await.inserted, 3);
    assert_eq!(stored(&simulator, "name"), ["a", "a", "a"]);
}

#[tokio::test]
async fn several_choices_can_be_numbers_with_commas() {
    let (simulator, sink) = start(rooms().column("sizes", Kind::Choices(&["S", "M", "1,2"]))).await;
    let site = Site::new("", "");
    site.put("a.csv", "code,uses,sizes\na,\"3,1\",\"1,2\"\nb,\"1, 2, 3\",M");
    let pipeline = Pipeline::builder("rooms").source(landfall::Folder::local(site.path("drop")));
    let report = pipeline.upsert(["code"]).sink(sink).build().unwrap().run().await.unwrap();
    assert!(report.is_clean(), "{report}");
    assert_eq!(stored(&simulator, "code,uses,sizes"), ["a,1,3,3", "b,1,2,3,2"]);
}

#[tokio::test]
async fn a_row_that_answers_500_in_each_request_is_rejected_and_blocks_nothing() {
    for gives_only_the_failure in [false, true] {
        let (simulator, sink) = start(rooms()).await;
        simulator.switch(Switches { fails_on: Some("boom"), gives_only_the_failure, ..Switches::default() });
        let row = |row: usize| format!("; R{row:05},{},1", if row % 200 == 7 { "boom" } else { "a" });
        let rig = Rig::new(sink, by_code);
        let report = rig.load("1", 1, &format!("code,name,modifiedon{}", (0..2400).map(row).collect::<String>())).await;
        assert_eq!((report.inserted, report.rejected), (2388, 12));
        assert_eq!(rig.load("2", 2, "code,name,modifiedon; later,a,1").await.inserted, 1);
        assert_eq!(stored(&simulator, "code").len(), 2389);
    }
}

#[tokio::test]
async fn a_status_brings_its_state() {
    let (simulator, sink) = start(rooms()).await;
    let rig = Rig::new(sink, by_code);
    assert_eq!(rig.load("1", 1, "code,statuscode,modifiedon; a,Inactive,1; b,Active,1; c,,1").await.inserted, 3);
    assert_eq!(stored(&simulator, "code,statecode,statuscode"), ["a,1,2", "b,0,1", "c,0,1"]);
    assert!(rig.load("2", 2, "code,statuscode,modifiedon; a,Active,2; b,Inactive,2; c,,2").await.is_clean());
    assert_eq!(stored(&simulator, "code,statecode,statuscode"), ["a,0,1", "b,1,2", "c,0,1"]);
}

#[tokio::test]
async fn a_second_file_may_repeat_the_time_of_creation_and_lack_the_owner() {
    let time = Kind::DateTime("UserLocal");
    let table = rooms().column("createdon", time.clone()).column("overriddencreatedon", time);
    let (simulator, sink) = start(table.column("ownerid", Kind::Lookup(&["account"]))).await;
    simulator.put("account", &guid(1), &[("name", "Acme")]);
    let rig = Rig::new(sink, by_code);
    let file = |row: &str| format!("code,overriddencreatedon,name,ownerid,modifiedon; a,2020-01-02T03:04:05Z,{row}");
    assert_eq!(rig.load("1", 1, &file(&format!("old,{},1", guid(1)))).await.inserted, 1);
    assert_eq!(rig.load("2", 2, &file("new,,2")).await.outcomes.to_string(), "1 updated");
    let row = format!("new,2020-01-02T03:04:05Z,account/{}/Acme", guid(1));
    assert_eq!(stored(&simulator, "name,createdon,ownerid"), [row]);
}

#[tokio::test]
async fn rows_of_an_elastic_table_are_addressed_with_their_partition() {
    let (simulator, sink) = start(rooms().column("partitionid", Kind::Text(20)).key(&["roomid", "partitionid"])).await;
    let rig = Rig::new(sink, |builder| by_code(builder).deleted_when("gone"));
    let header = "code,partitionid,name,gone,modifiedon";
    assert_eq!(rig.load("1", 1, &format!("{header}; a,O'Neil,x,,1; b,p,x,,1; c,,x,,1; d,,x,,1")).await.inserted, 4);
    let report = rig.load("2", 2, &format!("{header}; a,O'Neil,y,,2; b,p,x,true,2; c,,y,,2; d,,x,true,2")).await;
    assert!(report.is_clean(), "{report}");
    assert_eq!(stored(&simulator, "code,partitionid,name"), ["a,O'Neil,y", "c,,y"]);
}

#[tokio::test]
async fn a_flagged_delete_deactivates_its_row_until_the_key_returns() {
    let (simulator, sink) = start(rooms()).await;
    let rig = Rig::new(sink, |builder| {
        builder.upsert(["code"]).snapshot(landfall::Snapshot::File).on_delete(landfall::OnDelete::Flag)
    });
    rig.load("1", 1, "code,name; a,x; b,x").await;
    assert_eq!(rig.load("2", 2, "code,name; a,x").await.removed, 1);
    assert_eq!(rig.load("3", 3, "code,name; a,y").await.removed, 0);
    assert_eq!(stored(&simulator, "code,statecode"), ["a,0", "b,1"]);
    rig.load("4", 4, "code,name; a,y; b,z").await;
    assert_eq!(stored(&simulator, "code,name,statecode"), ["a,y,0", "b,z,0"]);
}
