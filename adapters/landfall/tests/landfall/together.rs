//! Several tables in one transaction.

use landfall::testing::lines;
use landfall::{Action, Database, Input, MemorySink, Pipeline, Project, Together};
use landfall_simulators::sqlserver::Simulator;

use crate::fixtures::{book, sheet};
use crate::site::{Site, assert_says};

fn workbook(orders: &[&str], lines: &[&str]) -> Vec<u8> {
    book([sheet("Lines", lines), sheet("Orders", orders)])
}

pub(crate) fn definitions(prefix: &str) -> [String; 2] {
    [
        format!("CREATE TABLE {prefix}orders (po bigint PRIMARY KEY, x bigint NULL)"),
        format!(
            "CREATE TABLE {prefix}lines (po bigint NOT NULL REFERENCES {prefix}orders (po), n bigint NOT NULL, PRIMARY KEY (po, n))"
        ),
    ]
}

pub(crate) async fn check(database: &Database, prefix: &str) {
    let build = |name: &str, key: &[&str]| {
        let builder = Pipeline::builder(name).upsert(key.iter().copied()).deleted_when("gone");
        builder.sink(database.table(format!("{prefix}{name}"))).build().unwrap()
    };
    let (orders, items) = (build("orders", &["po"]), build("lines", &["po", "n"]));
    let both = Together::new([&items, &orders]);
    let load = async |orders: &[&str], lines: &[&str]| both.load(Input::bytes("a.xlsx", workbook(orders, lines))).await;
    let stored = async || {
        let (orders, items) = (orders.rows().await.unwrap(), items.rows().await.unwrap());
        [lines(&orders, "po"), lines(&items, "po,n")].concat()
    };

    let reports = load(&["po|x", "1|5", "2|5"], &["po|n", "1|1", "2|1"]).await.unwrap();
    assert!(reports.iter().all(|report| report.is_clean() && report.inserted == 2), "{reports:?}");
    let refused = load(&["po|x", "3|5"], &["po|line", "3|1"]).await.unwrap_err();
    assert_says(&refused.to_string(), "lines");
    assert_eq!(stored().await, ["1", "2", "1,1", "2,1"]);

    let reports = load(&["po|x|gone", "2|5|TRUE"], &["po|n|gone", "2|1|TRUE"]).await.unwrap();
    assert!(reports.iter().all(|report| report.is_clean() && report.deleted == 1), "{reports:?}");
    assert_eq!(stored().await, ["1", "1,1"]);
}

#[tokio::test]
async fn parents_are_written_first_and_a_refused_sheet_stops_all_in_sqlite() {
    let site = Site::new("", "");
    site.database().execute_batch(&definitions("").join(";")).unwrap();
    check(&Database::sqlite(site.path("out.db")), "").await;
}

#[tokio::test]
async fn the_same_holds_on_sql_server() {
    let server = Simulator::start();
    definitions("").iter().for_each(|definition| server.execute(definition));
    check(&crate::sqlserver::database(&server), "").await;
}

#[tokio::test]
async fn tables_of_two_databases_are_refused() {
    let site = Site::new("", "");
    let in_file = |name| Pipeline::builder(name).append().sink(Database::sqlite(site.path(name)).table(name)).build();
    let in_memory = Pipeline::builder("m").append().sink(MemorySink::new()).build().unwrap();
    for other in [in_file("b").unwrap(), in_file("a").unwrap(), in_memory] {
        let error = Together::new([&in_file("a").unwrap(), &other]).run().await.unwrap_err();
        assert_says(&error.to_string(), "one SQL database");
    }
}

#[tokio::test]
async fn a_spec_loads_its_pipelines_together() {
    let site = Site::new("", "");
    let spec = "together = true
        source = { type = 'folder', url = 'drop' }
        sink = { url = 'sqlite:out.db' }
        pipeline = [
            { name = 'orders', source = { sheet = 'Orders' }, merge = { type = 'upsert', key = 'po' } },
            { name = 'lines', source = { sheet = 'Lines' }, merge = { type = 'upsert', key = ['po', 'n'] } },
        ]";
    let project = Project::from_toml(spec).unwrap().relative_to(site.path(""));
    site.put("a.xlsx", workbook(&["po|x", "1|5"], &["po|n", "1|1"]));
    assert!(project.run(Action::Load, |_, _| {}).await.unwrap().is_clean());
    site.put("b.xlsx", workbook(&["po|x", "2|5"], &["po|line", "2|1"]));
    assert!(project.run(Action::Load, |_, _| {}).await.unwrap().runs.iter().all(|(_, run)| run.is_err()));
    assert_eq!(site.query("SELECT po || '' FROM orders"), ["1"]);
}
