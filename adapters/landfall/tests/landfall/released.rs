//! What a released version stored opens, and loading carries on. The files under `tests/released` never change.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use landfall::object_store::local::LocalFileSystem;
use landfall::testing::lines;
use landfall::{Credential, Database, FORMAT, FinOps, Losses, PackageImporter, Pipeline, Spec, tokio_postgres};
use tempfile::TempDir;

use crate::servers::{new_name, postgres, setting};

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy(&from, &to) } else { _ = std::fs::copy(from, to).unwrap() }
    }
}

fn released(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(name)
}

fn copy_of(format: i64) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    copy(&released(&format!("format-{format}")), folder.path());
    folder
}

/// The same, with specs that name a new PostgreSQL database which has that format's tables.
async fn copy_in_postgres(format: i64) -> TempDir {
    let (folder, name) = (copy_of(format), new_name());
    postgres::sql(format!("CREATE DATABASE {name}")).await;
    let url = format!("{}/{name}", setting("LANDFALL_TEST_POSTGRES").rsplit_once('/').unwrap().0);
    let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    let dump = std::fs::read_to_string(released(&format!("postgres/format-{format}.sql"))).unwrap();
    client.batch_execute(&dump).await.unwrap();
    for spec in ["orders.toml", "stock.toml", "sales.toml"].map(|spec| folder.path().join(spec)) {
        std::fs::write(&spec, std::fs::read_to_string(&spec).unwrap().replace("sqlite:shop.sqlite", &url)).unwrap();
    }
    folder
}

struct Stored {
    folder: TempDir,
    pipeline: Pipeline,
}

impl Stored {
    /// A copy of the stored table, which must know its files again although copying has changed their ETags.
    async fn open(folder: TempDir, spec: &str) -> Self {
        let pipeline = Spec::from_path(folder.path().join(spec)).unwrap().build().unwrap();
        let report = pipeline.run().await.unwrap();
        assert_eq!((report.load_id, report.rows_read), (2, 0), "{report}");
        assert_eq!(pipeline.log().await.unwrap().len(), 2);
        Self { folder, pipeline }
    }

    async fn load(&self, file: &str, rows: &str) -> String {
        std::fs::write(self.folder.path().join(file), rows).unwrap();
        self.pipeline.run().await.unwrap().outcomes.to_string()
    }

    async fn table(&self, columns: &str) -> Vec<String> {
        lines(&self.pipeline.rows().await.unwrap(), columns)
    }
}

async fn an_upsert_keeps_its_rows_tombstones_and_rejects(folder: TempDir, spec: &str) {
    let orders = Stored::open(folder, spec).await;
    assert_eq!(orders.table("id,Unit Price,_line").await, ["A1,1.5,2", "B2,2.25,3"]);
    assert_eq!(orders.pipeline.rejects().await.unwrap().height(), 1);
    let rows =
        "id,Unit Price,modified,gone\nA1,7,2025-02-01,\nb2,3.125,2025-04-01,\nC3,7,2025-02-01,\nD4,4,2025-04-01,";
    assert_eq!(orders.load("orders/2025-04-01.csv", rows).await, "1 inserted, 1 updated, 2 stale", "{spec}");
    assert_eq!(orders.table("Unit Price,_load_id").await, ["1.5,1", "3.125,3", "4,3"]);
}

async fn a_history_places_a_late_snapshot(folder: TempDir) {
    let stock = Stored::open(folder, "stock.toml").await;
    stock.load("stock/2025-02-01.csv", "item,bin,qty\nbolt,1,7\nnut,1,9").await;
    let versions = stock.table("item,_valid_from,_valid_to,qty").await.join(" ").replace("-01T00:00:00+00:00", "");
    assert_eq!(versions, "bolt,2025-01,2025-02,5 bolt,2025-02,2025-03,7 bolt,2025-03,,5 nut,2025-01,2025-03,9");
}

async fn an_append_knows_the_rows_that_it_has(folder: TempDir) {
    let sales = Stored::open(folder, "sales.toml").await;
    let edited = "item,price\ntea,1.5\ntea,1.5\ntea,1.5\nbun,2";
    assert_eq!(sales.load("sales/2025-03-01.csv", edited).await, "2 inserted, 2 unchanged");
    assert_eq!(sales.table("item,_load_id").await, ["bun,3", "tea,1", "tea,1", "tea,3"]);
}

#[tokio::test]
async fn every_format_carries_on_in_sqlite_and_delta() {
    for format in 1..=FORMAT {
        an_upsert_keeps_its_rows_tombstones_and_rejects(copy_of(format), "orders.toml").await;
        an_upsert_keeps_its_rows_tombstones_and_rejects(copy_of(format), "lake.toml").await;
        a_history_places_a_late_snapshot(copy_of(format)).await;
        an_append_knows_the_rows_that_it_has(copy_of(format)).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_format_carries_on_in_postgres() {
    for format in 1..=FORMAT {
        an_upsert_keeps_its_rows_tombstones_and_rejects(copy_in_postgres(format).await, "orders.toml").await;
        a_history_places_a_late_snapshot(copy_in_postgres(format).await).await;
        an_append_knows_the_rows_that_it_has(copy_in_postgres(format).await).await;
    }
}

#[tokio::test]
async fn the_scopes_and_the_journal_of_format_2_place_a_late_file_and_take_a_load_back() {
    for spec in ["regions.toml", "regions-lake.toml"] {
        let folder = copy_of(2);
        let pipeline = Spec::from_path(folder.path().join(spec)).unwrap().build().unwrap();
        let regions = Stored { folder, pipeline };
        regions.load("regions/2025-02-01.csv", "id,region,qty\n1,North,6\n4,North,1").await;
        assert_eq!(regions.table("id,qty").await, ["1,7", "3,2"], "{spec}");
        regions.pipeline.undo(2, Losses::Refuse).await.unwrap();
        assert_eq!(regions.table("id,qty").await, ["1,6", "3,2", "4,1"], "{spec}");
    }
}

#[tokio::test]
async fn an_importer_knows_what_it_has_sent() {
    let (folder, simulator) = (copy_of(1), landfall_simulators::finops::Simulator::start().await.unwrap());
    let packages = Arc::new(LocalFileSystem::new_with_prefix(folder.path().join("packages")).unwrap());
    let environment = FinOps::new(simulator.url(), Credential::bearer("test")).unwrap();
    let database = Database::sqlite(folder.path().join("imports.sqlite"));
    let importer = PackageImporter::new("legacy", packages, environment, "USMF", &database);
    assert_eq!(importer.imports().await.unwrap().len(), 4);
    let again = importer.run().await.unwrap().remove(0).to_string();
    assert_eq!(again, "again.zip: duplicate, 0 rows imported; it has the same content as countries.zip");
}

#[tokio::test]
async fn a_file_that_is_moved_before_the_first_run_of_this_format_is_not_new() {
    let folder = copy_of(1);
    let sales = folder.path().join("sales");
    std::fs::create_dir(sales.join("archive")).unwrap();
    std::fs::rename(sales.join("2025-03-01.csv"), sales.join("archive/2025-03-01.csv")).unwrap();
    let pipeline = Spec::from_path(folder.path().join("sales.toml")).unwrap().build().unwrap();
    let report = pipeline.run().await.unwrap();
    assert_eq!((report.is_clean(), report.rows_read), (true, 0), "{report}");
}

#[tokio::test]
async fn a_file_that_is_edited_before_the_first_run_of_this_format_adds_only_its_new_rows() {
    let folder = copy_of(1);
    std::fs::write(folder.path().join("sales/2025-03-01.csv"), "item,price\ntea,1.5\ntea,1.5\nbun,2").unwrap();
    let pipeline = Spec::from_path(folder.path().join("sales.toml")).unwrap().build().unwrap();
    assert_eq!(pipeline.run().await.unwrap().outcomes.to_string(), "1 inserted, 2 unchanged");
}
