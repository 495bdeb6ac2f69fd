//! Rows that used to fall between runs: refused ones, blocked deletes, rebuilds, transforms, and the lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::SeqCst};

use landfall::adapter::{Batch, ExtractKind, Listing, Origin, Request, async_trait};
use landfall::chrono::TimeDelta;
use landfall::polars::prelude::{ChunkCompareEq, DataFrame, IntoColumn, PolarsResult};
use landfall::testing::{Rig, batch, day};
use landfall::{
    Code, Database, ErrorKind, Losses, MemorySink, MemorySource, Pipeline, PipelineBuilder, Snapshot, Source, SqlTable,
    Staging,
};

use crate::site::{Site, assert_says};

/// A database whose orders need their customers, and whose lines need their orders.
fn shop() -> (Site, SqlTable) {
    let site = Site::new("", "");
    let tables = "CREATE TABLE customers (id TEXT PRIMARY KEY); INSERT INTO customers VALUES ('ada');
        CREATE TABLE t (id TEXT, customer TEXT REFERENCES customers, n INTEGER);
        CREATE TABLE orders (id TEXT PRIMARY KEY, customer TEXT REFERENCES customers, n INTEGER);
        CREATE TABLE lines (id TEXT REFERENCES orders)";
    site.database().execute_batch(tables).unwrap();
    let orders = Database::sqlite(site.path("out.db")).table("orders");
    (site, orders)
}

fn execute(site: &Site, sql: &str) {
    site.database().execute_batch(sql).unwrap();
}

fn by_id(builder: PipelineBuilder) -> PipelineBuilder {
    builder.upsert(["id"])
}

fn query(rig: &Rig, on: i64, rows: &str) {
    rig.source.put_extract(Origin::query("q", day(on)), vec![batch(rows)]);
}

const ORDERS: &str = "id,customer,n; 1,ada,1; 2,bo,2; 3,bo,3";

#[tokio::test]
async fn an_order_loads_when_its_customer_has_come_though_its_source_has_gone() {
    type Configure = fn(PipelineBuilder) -> PipelineBuilder;
    let cases: [(bool, &str, Configure); 6] = [
        (true, "orders", by_id),
        (true, "orders", |builder| by_id(builder).snapshot(Snapshot::File)),
        (true, "t", |builder| builder.append()),
        (false, "orders", |builder| by_id(builder).cursor("n")),
        (false, "orders", |builder| by_id(builder).cursor("n").latest_by("n")),
        (false, "t", |builder| builder.append().cursor("n")),
    ];
    for ((is_file, table, configure), stays) in cases.into_iter().flat_map(|case| [(case, true), (case, false)]) {
        let (site, _) = shop();
        let source = if is_file { MemorySource::files() } else { MemorySource::queries() };
        let rig = Rig::on(source, Database::sqlite(site.path("out.db")).table(table), configure);
        if is_file {
            rig.put("q", 1, ORDERS)
        } else {
            query(&rig, 1, ORDERS)
        }
        let report = rig.run().await;
        assert_eq!((report.inserted, report.rejects[0].code, report.awaiting_retry), (1, Code::SinkRefused, 2));
        if !stays {
            rig.source.remove("q");
        }
        assert!(!rig.run().await.is_clean());
        execute(&site, "INSERT INTO customers VALUES ('bo')");
        let report = rig.run().await;
        assert!(
            report.is_clean() && report.inserted == 2 && report.open_rejects == 0,
            "{table} {is_file} {stays}: {report}"
        );
        rig.run().await;
        assert_eq!(rig.table("id,customer").await, ["1,ada", "2,bo", "3,bo"]);
    }
}

#[tokio::test]
async fn a_refused_row_never_replaces_a_newer_one_or_undoes_a_delete() {
    let (site, orders) = shop();
    let rig = Rig::new(orders.clone(), |builder| by_id(builder).deleted_when("gone"));
    rig.load("1", 1, "id,customer,gone; 1,bo,; 2,bo,; 3,bo,").await;
    execute(&site, "INSERT INTO customers VALUES ('bo')");
    assert!(rig.load("2", 2, "id,customer,gone; 1,ada,; 2,,true").await.is_clean());
    assert_eq!(rig.table("id,customer").await, ["1,ada", "3,bo"]);

    let (site, orders) = shop();
    let rig = Rig::new(orders, |builder| by_id(builder).snapshot(Snapshot::File));
    rig.load("1", 1, ORDERS).await;
    execute(&site, "INSERT INTO customers VALUES ('bo')");
    assert!(rig.load("2", 2, "id,customer,n; 1,ada,1; 3,bo,4").await.is_clean());
    assert_eq!(rig.table("id,n").await, ["1,1", "3,4"]);
}

#[tokio::test]
async fn retries_wait_longer_and_longer_unless_they_are_asked_for_or_given_up() {
    let (site, orders) = shop();
    let seconds = Arc::new(AtomicI64::new(0));
    let clock = seconds.clone();
    let configure = |builder| by_id(builder).clock(move || day(9) + TimeDelta::seconds(clock.load(SeqCst)));
    let rig = Rig::new(orders.clone(), configure.clone());
    rig.load("1", 1, ORDERS).await;
    let mut tried = Vec::new();
    for at in [1, 2, 3, 4, 59, 60, 179, 180, 419, 420] {
        seconds.store(at, SeqCst);
        let report = rig.run().await;
        assert!(report.awaiting_retry == 2 && !report.is_clean());
        tried.extend((report.rejected == 2).then_some(at));
    }
    assert_eq!(tried, [1, 2, 3, 60, 180, 420]);
    assert_says(&rig.run().await.to_string(), "open rejects: 2, of which 2 will be tried again");

    let resigned = Rig::on(rig.source.clone(), orders, |builder| configure(builder).accept(["(refused rows)"]));
    let report = resigned.run().await;
    assert!(report.is_clean() && report.open_rejects == 2, "{report}");
    execute(&site, "INSERT INTO customers VALUES ('bo')");
    assert_eq!(rig.pipeline.retry_rejects().await.unwrap().inserted, 2);
}

#[tokio::test]
async fn a_delete_that_a_foreign_key_blocks_is_tried_again() {
    for kind in [None, Some(ExtractKind::Changes), Some(ExtractKind::Everything)] {
        let (site, orders) = shop();
        let rig = match kind {
            None => Rig::new(orders, |builder| by_id(builder).snapshot(Snapshot::File)),
            Some(_) => Rig::on(MemorySource::queries(), orders, by_id),
        };
        let put = |on: i64, rows: Batch| match kind.clone() {
            None => rig.source.put_extract(Origin::file(on.to_string(), day(on), on.to_string()), vec![rows]),
            Some(kind) => rig.source.put_extract(Origin { name: "feed".into(), as_of: day(on), kind }, vec![rows]),
        };
        put(1, batch("id,n; 1,1; 2,2"));
        rig.run().await;
        execute(&site, "INSERT INTO lines VALUES ('2')");
        let mut rows = batch("id,n; 1,1");
        if kind == Some(ExtractKind::Changes) {
            rows.push_delete(3, ["2".into()]);
        }
        rows.resume_from("past the delete");
        put(2, rows);
        assert!(!rig.run().await.is_clean());
        match kind {
            Some(ExtractKind::Changes) => rig.source.remove("feed"),
            _ => assert!(
                !rig.pipeline.read(landfall::Part::State).await.unwrap()["value"]
                    .str()
                    .unwrap()
                    .iter()
                    .flatten()
                    .any(|state| state.contains("past the delete"))
            ),
        }
        execute(&site, "DELETE FROM lines");
        assert!(rig.run().await.is_clean());
        assert_eq!(rig.table("id").await, ["1"], "{kind:?}");
    }
}

#[tokio::test]
async fn a_rebuild_lists_the_rows_that_a_query_no_longer_gives() {
    let rig = Rig::on(MemorySource::queries(), MemorySink::new(), |builder| by_id(builder).cursor("n"));
    query(&rig, 1, &(0..1000).fold("id,n".into(), |rows, id| format!("{rows}; {id},1")));
    rig.run().await;
    query(&rig, 2, "id,n; 1000,2");
    rig.run().await;
    let refusal = rig.pipeline.rebuild(Losses::Refuse).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unconfirmed);
    assert_says(&refusal.to_string(), "1000 of its rows, which the source no longer gives: \"");
    assert_eq!(rig.table("id").await.len(), 1001);
    rig.pipeline.rebuild(Losses::Accept).await.unwrap();
    rig.pipeline.rebuild(Losses::Refuse).await.unwrap();
    assert_eq!(rig.table("id").await, ["1000"]);
}

fn only_open(rows: DataFrame) -> PolarsResult<DataFrame> {
    rows.filter(&rows["status"].str()?.equal("open"))
}

fn mapping(column: &'static str, change: fn(&str) -> Option<String>) -> impl Fn(DataFrame) -> PolarsResult<DataFrame> {
    move |mut rows| {
        let changed: landfall::polars::prelude::StringChunked =
            rows[column].str()?.iter().map(|text| change(text?)).collect();
        rows.with_column(changed.with_name(column.into()).into_column())?;
        Ok(rows)
    }
}

#[tokio::test]
async fn transforms_compose_and_cannot_drop_a_delete() {
    let upper = || mapping("id", |id| Some(id.to_uppercase()));
    for (staging, left) in [
        (Staging::new().transform(only_open), "b"),
        (Staging::new().transform(upper()), "B"),
        (Staging::new().transform(upper()).transform(only_open), "B"),
        (Staging::new().transform(only_open).transform(upper()), "B"),
    ] {
        let rig = Rig::new(MemorySink::new(), |builder| by_id(builder).deleted_when("gone").stager(staging));
        rig.load("1", 1, "id,status,gone; a,open,; b,open,").await;
        assert_eq!(rig.load("2", 2, "id,status,gone; a,,true").await.deleted, 1);
        assert_eq!(rig.table("id").await, [left]);
    }
}

#[tokio::test]
async fn a_mended_transform_gets_its_rejects_again() {
    for (is_file, has_version) in [(true, true), (true, false), (false, true), (false, false)] {
        let source = if is_file { MemorySource::files() } else { MemorySource::queries() };
        let sink = MemorySink::new();
        let faulty = Staging::new().transform(mapping("id", |id| id.strip_prefix("x-").map(String::from)));
        let rig = Rig::on(source.clone(), sink.clone(), |builder| by_id(builder).stager(faulty));
        let rows = "id,n; x-1,1; y-2,2";
        if is_file {
            rig.put("q", 1, rows)
        } else {
            query(&rig, 1, rows)
        }
        assert_eq!(rig.run().await.rejects[0].code, Code::InvalidKey);
        if !is_file {
            source.remove("q");
        }
        assert_eq!(rig.run().await.open_rejects, 1);

        let mended = Staging::new().transform(mapping("id", |id| Some(id[2..].into())));
        let mended = if has_version { mended.transform_version(2) } else { mended };
        let rig = Rig::on(source, sink, |builder| by_id(builder).stager(mended));
        let report = if has_version { rig.run().await } else { rig.pipeline.retry_rejects().await.unwrap() };
        assert!(report.is_clean() && report.open_rejects == 0, "{report}");
        assert_eq!(rig.table("id,n").await, ["1,1", "2,2"]);
    }
}

#[tokio::test]
async fn a_last_page_may_have_no_rows_and_no_columns() {
    let rig = Rig::on(MemorySource::queries(), MemorySink::new(), |builder| by_id(builder).cursor("n"));
    for pages in [vec![batch("id,n; 1,1"), Batch::new(Vec::new())], vec![Batch::new(Vec::new())]] {
        rig.source.put_extract(Origin::query("q", day(1)), pages);
        assert!(rig.run().await.is_clean());
        assert_eq!(rig.table("id").await, ["1"]);
    }
}

#[tokio::test]
async fn a_snapshot_deletes_both_rows_of_a_key_that_a_table_has_twice() {
    let (site, _) = shop();
    execute(&site, "INSERT INTO t (id) VALUES ('A'), ('A'), ('B')");
    let rig =
        Rig::new(Database::sqlite(site.path("out.db")).table("t"), |builder| by_id(builder).snapshot(Snapshot::File));
    assert!(rig.load("1", 1, "id; B").await.is_clean());
    assert_eq!(rig.table("id").await, ["B"]);
}

#[tokio::test]
async fn refusals_have_a_code_and_a_place() {
    let site = Site::new("", crate::site::BY_ID);
    site.put("a.csv", "id,day\n1,2025-01-31").run().await;
    let report = site.put("b.csv", "id,day\n2,01/02/2025").put("c.csv", "key,day\n3,2025-01-01").run().await;
    let found: Vec<_> = report.refused.iter().map(|note| (&*note.file, note.code, note.column.as_deref())).collect();
    assert_eq!(found, [("b.csv", Code::Ambiguous, Some("day")), ("c.csv", Code::MissingColumn, Some("id"))]);
}

#[tokio::test]
async fn an_idle_run_logs_little_of_the_files_that_it_leaves_out() {
    let site = Site::new("exclude = ['*.bak']", crate::site::BY_ID);
    site.put("a.csv", "id\n1");
    (0..1000).for_each(|number| _ = site.put(&format!("{number}.bak"), "x").put(&format!("{number}.pdf"), "x"));
    site.run().await;
    site.run().await;
    assert!(site.query("SELECT report FROM _landfall_loads_t WHERE load_id = 2")[0].len() < 4000);
}

/// Runs another pipeline the first time that it is read.
#[derive(Debug)]
struct Slow {
    rows: MemorySource,
    meanwhile: Pipeline,
    reads: AtomicUsize,
}

#[async_trait]
impl Source for Slow {
    fn reads_files(&self) -> bool {
        true
    }

    async fn read(&self, request: &Request) -> landfall::Result<Listing> {
        if self.reads.fetch_add(1, SeqCst) == 0 {
            self.meanwhile.run().await?;
        }
        self.rows.read(request).await
    }
}

#[tokio::test]
async fn a_slow_source_holds_no_lock_and_is_read_again_only_if_its_own_pipeline_got_ahead() {
    for (other, reads, inserted) in [("other", 1, 2), ("test", 2, 0)] {
        let site = Site::new("", "");
        let sink = Database::sqlite(site.path("out.db")).table("t");
        let rig = Rig::new(sink.clone(), |builder| builder.append());
        rig.put("a", 1, "id; 1; 2");
        let others = Rig::new(MemorySink::new(), by_id);
        others.put("b", 1, "id; 3");
        let source = if other == "test" { rig.source.clone() } else { others.source };
        let meanwhile = Pipeline::builder(other).source(source).append().sink(sink.clone()).build().unwrap();
        let slow = Arc::new(Slow { rows: rig.source.clone(), meanwhile, reads: AtomicUsize::new(0) });
        let report =
            Pipeline::builder("test").source(slow.clone()).append().sink(sink).build().unwrap().run().await.unwrap();
        assert_eq!((report.load_id, report.inserted, slow.reads.load(SeqCst)), (2, inserted, reads));
    }
}
