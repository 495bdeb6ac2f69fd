//! Loads into Dataverse as its users make them: exports that were edited in Excel, money, mixed lookups and headers.

use landfall::chrono::{DateTime, TimeDelta};
use landfall::testing::Rig;
use landfall::{DataverseSink, MemorySink, PipelineBuilder};
use landfall_simulators::dataverse::{CURRENCIES, Kind, Simulator, Switches, Table, guid};
use serde_json::json;

use super::environment;
use crate::site::{Site, assert_says};

async fn start(rows: u64) -> Simulator {
    let simulator = Simulator::start().await.unwrap();
    simulator.add_sample_tables(rows);
    simulator
}

fn sink(simulator: &Simulator, table: &str) -> DataverseSink {
    environment(simulator.url()).sink(table, MemorySink::new())
}

fn by_number(builder: PipelineBuilder) -> PipelineBuilder {
    builder.upsert(["accountnumber"])
}

fn stored(simulator: &Simulator, table: &str, columns: &str) -> Vec<String> {
    let rows = simulator.rows(table, &columns.split(',').collect::<Vec<_>>());
    let name = |cell: &String| cell.rsplit('/').next().unwrap().to_string();
    let mut rows: Vec<_> = rows.iter().map(|row| row.iter().map(name).collect::<Vec<_>>().join(",")).collect();
    rows.sort();
    rows
}

#[tokio::test]
async fn an_edited_export_loads_back_with_no_column_settings() {
    let (simulator, site) = (start(3).await, Site::new("", ""));
    simulator.put("team", &guid(9), &[("name", "North")]);
    let url = simulator.url();
    let sink = format!("url = 'dataverse:{url}'\ntable = 'account'\nauth = {{ token = 'test' }}");
    let spec = format!(
        "name = 'p'\nsource = {{ type = 'folder', url = 'drop', zone = 'Europe/Berlin' }}\nmerge = {{ type = 'upsert', key = 'accountid' }}\n[sink]\n{sink}"
    );
    std::fs::write(site.path("spec.toml"), spec).unwrap();
    (0..3).for_each(|id| simulator.put("account", &guid(id), &[("modifiedon", "2025-01-10T08:15:20Z")]));
    let exported = DateTime::parse_from_rfc3339("2025-01-10T08:15:20Z").unwrap().naive_utc() + TimeDelta::hours(1);
    let export = [
        "(Do Not Modify) Account,(Do Not Modify) Row Checksum,(Do Not Modify) Modified On,Account Name,Industry,Do not allow Emails,Primary Contact,Full Name (Primary Contact) (Contact),Owner,Last On Hold Time,Modified On".into(),
        format!("{},x,{exported},Account 0,Farming,,,,,,{exported}", guid(0)),
        format!("{},x,{exported},Renamed,Farming,Do Not Allow,contact 2,Who,North,2025-07-01 12:00,{exported}", guid(1)),
        format!("{},x,{exported},Account 2,Farming,,,,,,{exported}", guid(2)),
        ",,,Added,Shipping,Allow,,,,,".into(),
    ];
    site.put("export.csv", export.join("\n"));
    simulator.put("account", &guid(2), &[("name", "Newer"), ("modifiedon", "2025-01-10T09:00:00Z")]);
    let report = site.run().await;
    assert_eq!(report.outcomes.to_string(), "1 inserted, 1 updated, 1 unchanged, 1 rejected", "{report}");
    assert_says(&report.rejects[0].reason, "changed in Dataverse after this export");
    let expected =
        ["Account 0,1,,,,", "Added,2,false,,,", "Newer,1,,,,", "Renamed,1,true,Contact 2,North,2025-07-01T10:00:00Z"];
    let columns = "name,industrycode,donotemail,primarycontactid,ownerid,lastonholdtime";
    assert_eq!(stored(&simulator, "account", columns), expected);

    site.put("export.csv", export.join("\n").replace(",x,", ",y,"));
    site.run().await;
    assert_eq!(stored(&simulator, "account", columns), expected);
}

#[tokio::test]
async fn a_display_name_that_two_columns_have_is_refused() {
    let (simulator, site) = (start(0).await, Site::new("", ""));
    let table = Table::new("room", "rooms").column("name", Kind::Text(9)).column("title", Kind::Text(9));
    let table = table.column("a", Kind::Integer).column("b", Kind::Integer);
    simulator.add_table(table.labelled("title", "Name").labelled("a", "Size").labelled("b", "Size"));
    let builder = landfall::Pipeline::builder("p").source(landfall::Folder::local(site.path("drop"))).append();
    let pipeline = builder.sink(sink(&simulator, "room")).build().unwrap();
    site.put("1.csv", "Name,a\nHall,1").put("2.csv", "Name,Size\nLoft,2");
    assert_says(&pipeline.run().await.unwrap().refused[0].reason, r#""Size" can mean "a" or "b""#);
    assert_eq!(stored(&simulator, "room", "name,title"), [",Hall"]);
}

#[tokio::test]
async fn money_has_the_places_of_its_currency() {
    let simulator = start(0).await;
    let rig = Rig::new(sink(&simulator, "account"), by_number);
    let rows =
        "accountnumber,revenue,transactioncurrencyid; a,1200.125,KWD; b,1200.55,JPY; c,1200,JPY; d,1.125,; e,1.12,";
    let report = rig.load("1", 1, rows).await;
    assert_says(&report.rejects[0].reason, "keeps 0 decimal places in this row's currency, and would round 1200.55");
    assert_eq!(stored(&simulator, "account", "accountnumber,revenue"), ["a,1200.125", "c,1200", "e,1.12"]);
    rig.load("2", 2, "accountnumber,revenue; a,7.125; c,7.5").await;
    assert_eq!(stored(&simulator, "account", "accountnumber,revenue"), ["a,7.125", "c,1200", "e,1.12"]);

    let prices = Table::new("price", "prices").column("own", Kind::Money(1)).column("list", Kind::Money(1));
    let prices = prices.column("transactioncurrencyid", Kind::Lookup(&["transactioncurrency"]));
    simulator.add_table(
        prices.defined("own", json!({ "PrecisionSource": 0 })).defined("list", json!({ "PrecisionSource": 1 })),
    );
    let yen = guid(CURRENCIES[2].0);
    let rows = format!("own,list,transactioncurrencyid; 1.5,1.2345,{yen}; 1.55,1,{yen}");
    assert_eq!(Rig::new(sink(&simulator, "price"), |builder| builder.append()).load("1", 1, &rows).await.rejected, 1);
    assert_eq!(stored(&simulator, "price", "own,list"), ["1.5,1.2345"]);
}

#[tokio::test]
async fn a_lookup_mixes_its_targets() {
    let simulator = start(2).await;
    simulator.put("account", &guid(0), &[("accountnumber", "A0")]);
    simulator.put("contact", &guid(3), &[("fullname", "Account 1")]);
    let rows = format!("subject,objectid; a,Account 0; b,Contact 0; c,{}; d,Account 1; e,Nobody", guid(3));
    let report = Rig::new(sink(&simulator, "annotation"), |builder| builder.append()).load("1", 1, &rows).await;
    assert_says(&report.rejects[0].reason, "more than one account whose name or contact whose fullname");
    assert_says(&report.rejects[1].reason, "finds no account");
    let by_keys = sink(&simulator, "annotation").lookup("objectid", "account", "accountnumber");
    let by_keys = by_keys.lookup("objectid", "contact", "fullname");
    Rig::new(by_keys, |builder| builder.append()).load("2", 2, "subject,objectid; f,A0; g,Account 1").await;
    let mut rows = simulator.rows("annotation", &["subject", "objectid"]);
    rows.sort();
    let targets: Vec<_> = rows.iter().map(|row| format!("{} {}", row[0], row[1].split('/').next().unwrap())).collect();
    assert_eq!(targets, ["a account", "b contact", "c contact", "f account", "g contact"]);
}

#[tokio::test]
async fn headers_ask_for_duplicate_rules_skip_plugins_and_name_a_caller() {
    let switches = Switches { duplicates_on: Some("Twin"), fails_on: Some("Boom"), ..Switches::default() };
    for (detects, bypasses, expected) in
        [(false, true, vec!["Boom", "Twin"]), (true, true, vec!["Boom"]), (false, false, vec!["Twin"])]
    {
        let simulator = start(0).await;
        simulator.switch(switches.clone());
        let sink = sink(&simulator, "account").detect_duplicates(detects).bypass_plugins(bypasses).impersonate(guid(5));
        Rig::new(sink, by_number).load("1", 1, "accountnumber,name; a,Twin; b,Boom").await;
        let counts = simulator.take_counts();
        assert_eq!(stored(&simulator, "account", "name"), expected);
        assert_eq!(counts.caller, guid(5));
        assert!(!detects || counts.write_requests <= 2, "a duplicate is not sent again and again: {counts:?}");
    }
}
