//! SQLite files that other programs have a hand in: with triggers, foreign keys and readers.

use std::time::Duration;

use landfall::testing::Rig;
use landfall::{Database, ErrorKind, Losses, MemorySink, Pipeline, Sink};

use crate::site::{BY_ID, Site, assert_says};

fn site(statements: &str, merge: &str) -> Site {
    let site = Site::new("", merge);
    site.database().execute_batch(statements).unwrap();
    site
}

/// For a table `(id PRIMARY KEY, boss REFERENCES itself, rank UNIQUE CHECK (rank > 0))`.
pub(crate) async fn only_the_rows_at_fault_are_rejected(sink: impl Sink + 'static) {
    // With so little memory, a row and its parent are merged in different partitions.
    let rig = Rig::new(sink, |builder| {
        builder.upsert(["id"]).deleted_when("gone").memory(16 << 10).accept(["(refused rows)"])
    });
    let chain = (100..200).map(|id| format!("; {id},{},", if id < 199 { (id + 1).to_string() } else { String::new() }));
    for (day, (rows, outcomes)) in (1..).zip([
        // Children before their parents, two that refer to each other, an orphan and its child, and a broken check.
        ("; 1,2,1; 2,3,2; 3,,3; 4,5,; 5,4,; 6,99,; 7,6,; 8,1,-1".into(), "5 inserted, 3 rejected"),
        ("; 1,9,2; 2,3,3; 3,,4; 9,,".into(), "1 inserted, 3 updated"),
        (chain.collect::<String>(), "100 inserted"),
    ]) {
        assert_eq!(
            rig.load(&day.to_string(), day, &format!("id,boss,rank{rows}")).await.outcomes.to_string(),
            outcomes
        );
    }
    let report = rig.load("leavers", 9, "id,boss,rank,gone; 3,,,yes; 2,9,3,; 4,,,yes").await;
    assert_eq!(report.outcomes.to_string(), "1 updated, 1 deleted, 1 rejected");
}

#[tokio::test]
async fn a_batch_whose_end_state_is_valid_loads_in_any_order() {
    for deferred in ["", "DEFERRABLE INITIALLY DEFERRED"] {
        let site = site(
            &format!(
                "CREATE TABLE t (id INT PRIMARY KEY, boss INT REFERENCES t {deferred}, rank INT UNIQUE CHECK (rank > 0))"
            ),
            BY_ID,
        );
        only_the_rows_at_fault_are_rejected(Database::sqlite(site.path("out.db")).table("t")).await;
    }
}

#[tokio::test]
async fn a_write_that_a_trigger_declines_or_rolls_back_is_rejected() {
    for (when, decline) in [
        ("BEFORE", "SELECT RAISE(IGNORE)"),
        ("BEFORE", "SELECT RAISE(ROLLBACK, 'no')"),
        ("AFTER", "DELETE FROM t WHERE id = new.id"),
    ] {
        let site = site(
            &format!(
                "CREATE TABLE t (id INT, x TEXT); CREATE TRIGGER f {when} INSERT ON t WHEN new.x = 'bad' BEGIN {decline}; END"
            ),
            BY_ID,
        );
        let report = site.put("a.csv", "id,x,added\n1,a,1\n2,bad,1\n3,a,1\n4,bad,1").run().await;
        assert_eq!((report.load_id, report.outcomes.to_string()), (1, "2 inserted, 2 rejected".into()), "{decline}");
        assert_eq!(site.table("id,added").await, ["1,1", "3,1"]);
    }
}

#[tokio::test]
async fn a_stamped_version_does_not_make_later_changes_stale() {
    let site = Site::new("", &format!("{BY_ID}\nlatest_by = 'at'"));
    site.put("1.csv", "id,x,at\n1,a,2025-01-01 10:00").run().await;
    let stamp = "CREATE TRIGGER f AFTER UPDATE OF x ON t BEGIN UPDATE t SET at = datetime() WHERE id = new.id; END";
    site.database().execute_batch(stamp).unwrap();
    for (x, day) in [("b", 2), ("d", 4), ("c", 3)] {
        site.put(&format!("{day}.csv"), format!("id,x,at\n1,{x},2025-01-0{day} 10:00")).run().await;
    }
    assert_eq!(site.table("x").await, ["d"]);
}

#[tokio::test]
async fn an_emptied_table_is_not_clean_until_it_is_rebuilt_or_that_is_accepted() {
    let site = Site::new("", BY_ID);
    site.put("a.csv", "id\n1").run().await;
    site.database().execute_batch("DELETE FROM t").unwrap();
    assert_says(&site.refusal().await, "removed all the rows");
    site.put("b.csv", "id\n2").run().await;
    assert!(!site.run().await.is_clean());
    site.pipeline().rebuild(Losses::Refuse).await.unwrap();
    assert_eq!(site.loaded("id").await, ["1", "2"]);
    site.database().execute_batch("DELETE FROM t").unwrap();
    assert!(site.set("", &format!("{BY_ID}\naccept = '(emptied)'")).run().await.is_clean());
}

#[tokio::test]
async fn rows_that_the_sources_key_tells_apart_do_not_become_one() {
    let site = site("CREATE TABLE s (id TEXT PRIMARY KEY); INSERT INTO s VALUES ('a'), ('a '), ('b')", BY_ID);
    let pipeline = Pipeline::builder("p").source(Database::sqlite(site.path("out.db")).table("s")).upsert(["id"]);
    assert_eq!(
        pipeline.sink(MemorySink::new()).build().unwrap().run().await.unwrap().outcomes.to_string(),
        "1 inserted, 2 rejected"
    );
}

#[tokio::test]
async fn a_reader_waits_for_no_load_into_a_file_that_landfall_made_and_ends_one_elsewhere() {
    for (statements, loads) in [("", true), ("CREATE TABLE other (x)", false)] {
        let site = site(statements, BY_ID);
        let database = Database::sqlite(site.path("out.db")).busy_timeout(Duration::from_millis(200));
        let rig = Rig::new(database.table("t"), |builder| builder.upsert(["id"]));
        rig.load("a", 1, "id,x; 1,a").await;
        let reader = site.database();
        reader.execute_batch("BEGIN; SELECT count(*) FROM t").unwrap();
        // More than the page cache holds, so that it has to be written out before the commit.
        let cell = "x".repeat(1 << 20);
        rig.put("b", 2, &(2..82).fold("id,x".into(), |rows: String, id| rows + &format!("; {id},") + &cell));
        let run = rig.pipeline.run().await.map(|report| report.inserted).map_err(|error| error.kind());
        assert_eq!(run, if loads { Ok(80) } else { Err(ErrorKind::Unavailable) });
        assert_eq!(reader.query_row("SELECT count(*) FROM t", [], |row| row.get::<_, i64>(0)).unwrap(), 1);
    }
}

#[test]
fn a_run_that_is_dropped_stops_its_query() {
    let (site, runtime) = (site("CREATE TABLE s (x)", BY_ID), tokio::runtime::Runtime::new().unwrap());
    let endless = "WITH RECURSIVE n (id) AS (VALUES (1) UNION ALL SELECT id + 1 FROM n) SELECT max(id) AS id FROM n";
    let pipeline = Pipeline::builder("p").source(Database::sqlite(site.path("out.db")).query(endless)).upsert(["id"]);
    let pipeline = pipeline.sink(MemorySink::new()).build().unwrap();
    assert!(
        runtime.block_on(async { tokio::time::timeout(Duration::from_millis(300), pipeline.run()).await }).is_err()
    );
    // This waits for the query's thread.
    drop(runtime);
}
