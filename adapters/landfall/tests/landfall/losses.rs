//! Rebuilds, renames and changed settings that must not lose rows without a word.

use landfall::{
    Case, Code, ColumnRule, Database, ErrorKind, Losses, OnDelete, Pipeline, PipelineBuilder, Snapshot, Staging,
};

use crate::site::{APPEND, BY_ID, Site, assert_says};

/// A site whose database has a table `s`.
fn with_source() -> Site {
    let site = Site::new("", "");
    let sql = "CREATE TABLE s (id INTEGER, v TEXT, at INTEGER, gone BOOLEAN);
        INSERT INTO s VALUES (1, 'Test', 1, 0), (2, 'b', 9, 0)";
    site.database().execute_batch(sql).unwrap();
    site
}

fn from_source(site: &Site) -> PipelineBuilder {
    let database = Database::sqlite(site.path("out.db"));
    Pipeline::builder("t").source(database.table("s")).upsert(["id"]).sink(database.table("t"))
}

async fn losses(pipeline: &Pipeline) -> String {
    let error = pipeline.rebuild(Losses::Refuse).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unconfirmed, "{error}");
    error.to_string()
}

#[tokio::test]
async fn a_rebuild_lists_what_a_snapshot_query_no_longer_gives() {
    let site = with_source();
    let pipeline = from_source(&site).snapshot(Snapshot::Query).build().unwrap();
    pipeline.run().await.unwrap();
    site.database().execute_batch("DELETE FROM s").unwrap();
    assert_says(&losses(&pipeline).await, "2 of its rows");
}

#[tokio::test]
async fn a_rebuild_lists_flagged_rows_and_the_history_of_a_folder() {
    let site = with_source();
    let pipeline = from_source(&site).snapshot(Snapshot::Query).on_delete(OnDelete::Flag).build().unwrap();
    pipeline.run().await.unwrap();
    site.database().execute_batch("DELETE FROM s WHERE id = 1").unwrap();
    assert_eq!(pipeline.run().await.unwrap().removed, 1);
    assert_says(&losses(&pipeline).await, "1 of its rows");

    let site = Site::new("", "type = 'history'\nkey = 'id'\nsnapshot = 'folder'");
    site.put("a.csv", "id,v\n1,a").run().await;
    assert_says(&losses(&site.pipeline()).await, "the `history` rows from earlier reads");
}

#[tokio::test]
async fn rows_before_the_mark_load_once_they_are_no_longer_skipped() {
    let site = with_source();
    let skipping = from_source(&site).cursor("at").stager(Staging::new().skip_when("v", ["Test"])).build().unwrap();
    for _ in 0..2 {
        skipping.run().await.unwrap();
    }
    assert_eq!(from_source(&site).cursor("at").build().unwrap().run().await.unwrap().inserted, 1);
}

#[tokio::test]
async fn a_renamed_pipeline_goes_on_trying_its_refused_rows() {
    let site = Site::new("", BY_ID);
    let sql =
        "CREATE TABLE owner (id TEXT PRIMARY KEY); CREATE TABLE t (id TEXT PRIMARY KEY, owner TEXT REFERENCES owner)";
    site.database().execute_batch(sql).unwrap();
    site.put("a.csv", "id,owner\n1,ada").reject().await;
    let spec = std::fs::read_to_string(site.path("spec.toml")).unwrap();
    std::fs::write(site.path("spec.toml"), spec.replace("name = 't'", "name = 'u'")).unwrap();
    assert_eq!(site.run().await.awaiting_retry, 1);
    site.database().execute_batch("INSERT INTO owner VALUES ('ada')").unwrap();
    assert_eq!(site.loaded("id,owner").await, ["1,ada"]);
}

#[tokio::test]
async fn one_scope_does_not_refill_an_emptied_table() {
    let site = Site::new("", &format!("{BY_ID}\nsnapshot = 'file'\nscope = 'r'"));
    site.put("a.csv", "id,r\n1,North").put("b.csv", "id,r\n2,South").run().await;
    site.database().execute_batch("DELETE FROM t").unwrap();
    assert_eq!(site.put("c.csv", "id,r\n3,North").run().await.refused[0].file, "(emptied)");
}

#[tokio::test]
async fn an_export_has_the_rows_that_have_no_key() {
    let site = Site::new("", BY_ID);
    site.database().execute_batch("CREATE TABLE t (id TEXT, v TEXT); INSERT INTO t VALUES (NULL, 'kept')").unwrap();
    site.put("a.csv", "id,v\n1,x").run().await;
    assert_eq!(landfall::export(&site.pipeline(), site.path("t.csv")).await.unwrap().rows, 2);
}

#[tokio::test]
async fn a_table_is_never_fed_its_own_rows() {
    let site = Site::new("", "");
    site.configure("exclude = 'out'", APPEND, "delta:drop/lake", "t");
    site.put("a.csv", "id,v\n1,x").put("out/old.csv", "").run().await;
    assert_eq!(site.loaded("v").await, ["x"]);
    let export = async |name| landfall::export(&site.pipeline(), site.path(name)).await;
    assert_says(&export("drop/a.csv").await.unwrap_err().to_string(), "the next run would load it");
    assert_eq!(export("drop/out/t.csv").await.unwrap().rows, 1);
}

#[tokio::test]
async fn a_query_whose_keys_would_change_stops_before_it_doubles_its_rows() {
    let site = with_source();
    let by_v = |rule| from_source(&site).upsert(["v"]).cursor("at").stager(Staging::new().column("v", rule));
    by_v(ColumnRule::new()).build().unwrap().run().await.unwrap();
    let upper = by_v(ColumnRule::new().case(Case::Upper)).build().unwrap();
    assert_eq!(upper.run().await.unwrap_err().code(), Code::SettingsChanged);
    upper.rebuild(Losses::Accept).await.unwrap();
    assert_eq!(site.query("SELECT v FROM t ORDER BY v"), ["B", "TEST"]);
}
