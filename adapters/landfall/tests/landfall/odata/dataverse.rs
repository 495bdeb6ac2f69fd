use std::time::Duration;

use landfall::testing::lines;
use landfall::{Credential, Dataverse, MemorySink, Pipeline, Spec};
use landfall_simulators::dataverse::{CLIENT_ID, Clearance, Kind, Simulator, Switches, TENANT, Table, guid};

use super::environment;
use crate::site::{Site, assert_says};

async fn table(pipeline: &Pipeline, columns: &str) -> Vec<String> {
    lines(&pipeline.rows().await.unwrap(), columns)
}

#[tokio::test]
async fn each_kind_of_column_gives_its_value() {
    let simulator = Simulator::start().await.unwrap();
    let owner = format!("team/{}/North Team", guid(9));
    let columns = [
        ("text", Kind::Memo(99), "line\n\"two\"", "line\n\"two\""),
        ("big", Kind::BigInt, "9223372036854775807", "9223372036854775807"),
        ("exchangerate", Kind::Decimal(12), "0.913242009132", "0.913242009132"),
        ("exact", Kind::Decimal(10), "99999999999.9999999999", "99999999999.9999999999"),
        ("money", Kind::Money(2), "922337203685477.0001", "922337203685477.0001"),
        ("flag", Kind::Boolean, "true", "true"),
        ("instant", Kind::DateTime("UserLocal"), "2030-01-02T03:04:05Z", "2030-01-02T03:04:05+00:00"),
        ("wall", Kind::DateTime("TimeZoneIndependent"), "2030-01-02T03:04:05Z", "2030-01-02T03:04:05"),
        ("day", Kind::DateTime("DateOnly"), "1753-01-01", "1753-01-01"),
        ("tier", Kind::Choice(&["Gold"], None), "1", "1"),
        ("tags", Kind::Choices(&["a", "b"]), "1,2", "1,2"),
        ("ownerid", Kind::Lookup(&["systemuser", "team"]), &owner, &guid(9)),
    ];
    simulator.add_table(
        columns.iter().fold(Table::new("site", "sites").column("photo", Kind::Image), |table, (name, kind, ..)| {
            table.column(name, kind.clone())
        }),
    );
    simulator.put("site", &guid(1), &columns.each_ref().map(|(name, _, value, _)| (*name, *value)));
    let pipeline = Pipeline::builder("p")
        .source(environment(simulator.url()).table("site"))
        .upsert(["siteid"])
        .sink(MemorySink::new())
        .build()
        .unwrap();
    assert!(pipeline.run().await.unwrap().is_clean());
    for (name, _, _, expected) in columns {
        assert_eq!(table(&pipeline, name).await, [expected], "{name}");
    }
    assert_eq!(table(&pipeline, "ownerid_entitytype,owneridname").await, ["team,North Team"]);
    assert!(
        ["photo", "tiername"]
            .iter()
            .all(|name| landfall::adapter::futures::executor::block_on(pipeline.rows()).unwrap().column(name).is_err())
    );
}

#[tokio::test]
async fn changes_and_deletes_are_found_whatever_a_table_offers_and_whatever_is_undocumented() {
    let awkward = Switches {
        annotates_deltas: false,
        lists_recreated_rows_as_deleted: true,
        omits_link_from_empty_delta: true,
        omits_nulls: true,
        refuses_large_pages: true,
        ..Switches::default()
    };
    let site = || {
        Table::new("site", "sites")
            .column("name", Kind::Text(9))
            .column("ownerid", Kind::Lookup(&["systemuser", "team"]))
    };
    let tables = [
        (site(), None),
        (site(), Some("versionnumber")),
        (site().untracked(), None),
        (site().untracked().without("modifiedon"), None),
        (site().untracked().without("modifiedon").without("versionnumber"), None),
    ];
    for (switches, (definition, latest_by)) in
        [Switches::default(), awkward].iter().flat_map(|switches| tables.clone().map(|table| (switches, table)))
    {
        let simulator = Simulator::start().await.unwrap();
        simulator.switch(Switches { page_size: 2, ..switches.clone() });
        simulator.add_table(definition);
        let put = |id, name, owner: &str| {
            simulator.put("site", &guid(id), &[("name", name), ("ownerid", &format!("{owner}/{}/Ada", guid(9)))])
        };
        (1..=5).for_each(|id| put(id, "a", "team"));
        let source = environment(simulator.url()).table("site").scan_keys_every(Duration::ZERO);
        let builder = Pipeline::builder("p").source(source).upsert(["siteid"]).sink(MemorySink::new());
        let pipeline =
            latest_by.into_iter().fold(builder, |builder, column| builder.latest_by(column)).build().unwrap();
        assert_eq!(pipeline.run().await.unwrap().inserted, 5);
        pipeline.run().await.unwrap();

        [1, 2].into_iter().for_each(|id| simulator.delete("site", &guid(id)));
        [(2, "back"), (3, ""), (6, "new")].into_iter().for_each(|(id, name)| put(id, name, "systemuser"));
        assert!(pipeline.run().await.unwrap().is_clean());
        assert_eq!(
            table(&pipeline, "name,ownerid_entitytype").await,
            [",systemuser", "a,team", "a,team", "back,systemuser", "new,systemuser"]
        );
    }
}

#[tokio::test]
async fn a_spec_names_the_table_its_columns_and_the_sign_in() {
    let (simulator, site) = (Simulator::start().await.unwrap(), Site::new("", ""));
    simulator.add_sample_tables(4);
    let url = simulator.url();
    let spec = |secret: &str| {
        format!(
            "name = 'p'\ncolumns.name.rename = 'title'\nmerge = {{ type = 'upsert', key = 'accountid' }}\nsink = {{ url = 'sqlite:out.db', table = 't' }}
            [source]\ntype = 'dataverse'\nurl = '{url}'\ntable = 'account'\nselect = ['title']\nskip_when.revenue = ['-1']\nfilter = 'industrycode eq 2'
            auth = {{ authority = '{url}', tenant = '{TENANT}', client_id = '{CLIENT_ID}', client_secret = '{secret}' }}"
        )
    };
    let pipeline = |secret| Spec::from_toml(&spec(secret)).unwrap().relative_to(site.path("")).build().unwrap();
    let refused = pipeline("hunter2").run().await.unwrap_err().to_string();
    assert!(
        refused.contains("AADSTS7000215") && !format!("{refused} {:?}", pipeline("hunter2")).contains("hunter2"),
        "{refused}"
    );
    pipeline(landfall_simulators::dataverse::CLIENT_SECRET).run().await.unwrap();
    assert_eq!(site.query("SELECT title FROM t ORDER BY 1"), ["Account 1", "Account 3"]);

    let missing = Pipeline::builder("p")
        .source(Dataverse::new(url, Credential::bearer("test")).unwrap().table("acount"))
        .upsert(["id"]);
    assert_says(
        &missing.sink(MemorySink::new()).build().unwrap().run().await.unwrap_err().to_string(),
        r#"no table with the logical name "acount""#,
    );
}

#[tokio::test]
async fn a_secured_column_that_the_user_may_not_read_is_left_alone() {
    let people =
        Table::new("person", "people").column("name", Kind::Text(9)).column("pay", Kind::Integer).secured("pay");
    for (people, cleared) in [(people.clone(), Clearance::Profile), (people.untracked(), Clearance::Administrator)] {
        let simulator = Simulator::start().await.unwrap();
        simulator.add_table(people);
        let source = environment(simulator.url()).table("person");
        let pipeline =
            Pipeline::builder("p").source(source).upsert(["personid"]).sink(MemorySink::new()).build().unwrap();
        let run = async |clearance| {
            simulator.switch(Switches { clearance, ..Switches::default() });
            let report = pipeline.run().await.unwrap();
            assert!(report.is_clean(), "{report}");
            (table(&pipeline, "name,pay").await, report.to_string().contains("may not read the secured column \"pay\""))
        };
        simulator.put("person", &guid(1), &[("name", "Ada"), ("pay", "5")]);
        simulator.put("person", &guid(2), &[("name", "Bo"), ("pay", "6")]);
        assert_eq!(run(cleared).await, (vec!["Ada,5".into(), "Bo,6".into()], false));
        simulator.put("person", &guid(1), &[("name", "Al"), ("pay", "7")]);
        assert_eq!(run(Clearance::None).await, (vec!["Al,5".into(), "Bo,6".into()], true));
        simulator.put("person", &guid(2), &[("pay", "")]);
        assert_eq!(run(cleared).await, (vec!["Al,7".into(), "Bo,".into()], false));
    }
}

fn reader(source: landfall::DataverseTable, key: &str, sink: impl landfall::Sink + 'static) -> Pipeline {
    Pipeline::builder("p").source(source).upsert([key]).sink(sink).build().unwrap()
}

#[tokio::test]
async fn money_and_decimals_gain_places_in_a_table_that_has_fewer() {
    let (simulator, site) = (Simulator::start().await.unwrap(), Site::new("", ""));
    simulator.add_table(Table::new("site", "sites").column("cost", Kind::Decimal(4)));
    simulator.put("site", &guid(1), &[("cost", "922337203685477.1234")]);
    let sink = landfall::Database::sqlite(site.path("out.db")).table("t");
    let pipeline = reader(environment(simulator.url()).table("site"), "siteid", sink);
    pipeline.run().await.unwrap();
    simulator.set_column("site", "cost", Kind::Money(2));
    simulator.put("site", &guid(2), &[("cost", "0.1234560000")]);
    assert!(pipeline.run().await.unwrap().is_clean());
    assert_eq!(table(&pipeline, "cost").await, ["0.123456", "922337203685477.1234"]);
    assert!(pipeline.rows().await.unwrap().column("cost").unwrap().dtype().is_decimal());
}

#[tokio::test]
async fn a_restored_environment_is_caught_up_by_key_scans_and_a_resync() {
    let simulator = Simulator::start().await.unwrap();
    simulator.add_sample_tables(2);
    let backup = simulator.backup("account");
    let source = environment(simulator.url()).table("account").scan_keys_every(Duration::ZERO);
    let pipeline = reader(source, "accountid", MemorySink::new());
    simulator.put("account", &guid(0), &[("name", "Changed")]);
    simulator.delete("account", &guid(1));
    simulator.put("account", &guid(7), &[("name", "New")]);
    pipeline.run().await.unwrap();
    simulator.add_table(backup);
    assert!(pipeline.run().await.unwrap().is_clean());
    assert_eq!(table(&pipeline, "name").await, ["Changed"]);
    assert!(pipeline.resync().await.unwrap().is_clean());
    assert_eq!(table(&pipeline, "name").await, ["Account 0", "Account 1"]);
}

#[tokio::test]
async fn notes_with_large_bodies_come_in_smaller_pages() {
    let simulator = Simulator::start().await.unwrap();
    simulator.add_sample_tables(0);
    (0..40).for_each(|id| simulator.put("annotation", &guid(id), &[("documentbody", &"x".repeat(12_000))]));
    let policy = landfall::Policy { reply_size: 300_000, ..super::quick() };
    let environment = Dataverse::with_policy(simulator.url(), Credential::bearer("test"), policy).unwrap();
    let pipeline = reader(environment.table("annotation"), "annotationid", MemorySink::new());
    assert_eq!(pipeline.run().await.unwrap().outcomes.to_string(), "40 inserted");
}
