//! PostgreSQL tables as applications have them: with triggers, row security, views, sequences and foreign keys.

use std::error::Error;

use landfall::testing::{Rig, lines};
use landfall::{
    ColumnWatermark, Database, KeyCase, MemorySink, Pipeline, PipelineBuilder, Snapshot, Source, Staging,
    tokio_postgres,
};

use super::new_name;
use super::postgres::{database, sql, url};
use crate::site::assert_says;

fn by_id(builder: PipelineBuilder) -> PipelineBuilder {
    builder.upsert(["id"])
}

/// A new table's name, after statements in which `{t}` stands for it.
async fn table(statements: &str) -> String {
    let name = new_name();
    sql(statements.replace("{t}", &name)).await;
    name
}

fn trigger(when: &str, body: &str) -> String {
    format!(
        "CREATE FUNCTION {{t}}_f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; END $$;
        CREATE TRIGGER f BEFORE {when} ON {{t}} FOR EACH ROW EXECUTE FUNCTION {{t}}_f()"
    )
}

/// Policies for a role with the table's name, which may read the rows with ids under 10 and write those under 2.
const SECURED: &str = "CREATE ROLE {t}; GRANT ALL ON {t} TO {t}; GRANT CREATE ON SCHEMA public TO {t};
    ALTER TABLE {t} ENABLE ROW LEVEL SECURITY; CREATE POLICY r ON {t} FOR SELECT USING (id < 10);
    CREATE POLICY w ON {t} USING (id < 2)";

fn as_role(role: &str) -> Database {
    Database::postgres(&format!("{}{}options=-c%20role%3D{role}", url(), if url().contains('?') { '&' } else { '?' }))
        .unwrap()
}

fn copy(source: impl Source + 'static, sink: &MemorySink) -> PipelineBuilder {
    by_id(Pipeline::builder("p")).source(source).sink(sink.clone())
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_that_security_hides_from_a_write_is_rejected() {
    let name = table(&format!(
        "CREATE TABLE {{t}} (id int PRIMARY KEY, x text); INSERT INTO {{t}} VALUES (1, 'a'), (2, 'a'); {SECURED}"
    ))
    .await;
    let rig = Rig::new(as_role(&name).table(&name), by_id);
    assert_eq!(
        rig.load("a", 1, "id,x; 0,b; 1,b; 2,b; 3,b").await.outcomes.to_string(),
        "1 inserted, 1 updated, 2 rejected"
    );
    assert_eq!(rig.table("id,x").await, ["0,b", "1,b", "2,a"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_snapshot_says_that_security_filters_its_source() {
    let name = table(&format!("CREATE TABLE {{t}} (id int); INSERT INTO {{t}} VALUES (1), (20); {SECURED}")).await;
    for (database, is_filtered) in [(as_role(&name), true), (database(), false)] {
        let pipeline =
            copy(database.query(format!("SELECT id FROM {name}")), &MemorySink::new()).snapshot(Snapshot::Query);
        assert_eq!(pipeline.build().unwrap().run().await.unwrap().to_string().contains("row security"), is_filtered);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_write_that_a_trigger_declines_is_rejected() {
    for decline in ["RETURN NULL", "RETURN OLD", "RAISE 'no' USING ERRCODE = 'AB123'"] {
        let body = trigger("INSERT OR UPDATE", &format!("IF NEW.x = 'bad' THEN {decline}; END IF; RETURN NEW"));
        let name = table(&format!("CREATE TABLE {{t}} (id bigint PRIMARY KEY, x text, v bigint); {body}")).await;
        let rig = Rig::new(database().table(name), |builder| by_id(builder).latest_by("v"));
        assert_eq!(
            rig.load("a", 1, "id,x,v; 1,a,1; 2,bad,1; 3,a,1").await.outcomes.to_string(),
            "2 inserted, 1 rejected"
        );
        assert_eq!(
            rig.load("b", 2, "id,x,v; 1,bad,2; 3,b,2").await.outcomes.to_string(),
            "1 updated, 2 rejected",
            "{decline}"
        );
        assert_eq!(rig.table("id,x").await, ["1,a", "3,b"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_stamped_version_does_not_make_later_changes_stale() {
    for when in ["UPDATE", "INSERT OR UPDATE"] {
        let body = trigger(when, "NEW.at = now(); RETURN NEW");
        let name =
            table(&format!("CREATE TABLE {{t}} (id int PRIMARY KEY, x text, at timestamp NOT NULL); {body}")).await;
        let rig = Rig::new(database().table(name), |builder| by_id(builder).latest_by("at"));
        let loads = [
            ("a", 1, "1 inserted"),
            ("b", 2, "1 updated"),
            ("d", 4, "1 updated"),
            ("c", 3, "1 stale"),
            ("d", 4, "1 unchanged"),
        ];
        for (file, (x, day, outcomes)) in (0..).zip(loads) {
            let report = rig.load(&file.to_string(), file, &format!("id,x,at; 1,{x},2025-01-0{day}")).await;
            assert_eq!(report.outcomes.to_string(), outcomes, "{when}");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn text_that_a_column_respells_is_unchanged() {
    let columns = "id int, body jsonb, host inet, code char(4)";
    let name = table(&format!("CREATE TABLE {{t}} ({columns}); CREATE TABLE {{t}}_h ({columns}, _valid_from timestamptz, _valid_to timestamptz)")).await;
    for rig in [
        Rig::new(database().table(&name), by_id),
        Rig::new(database().table(format!("{name}_h")), |builder| builder.history(["id"])),
    ] {
        let rows = r#"id,body,host,code; 1,{"a":1},10.0.0.1,ab ; 2,{bad,,"#;
        assert_eq!(rig.load("a", 1, rows).await.outcomes.to_string(), "1 inserted, 1 rejected");
        assert_eq!(
            rig.load("b", 2, &format!("{rows}; 3,,,")).await.outcomes.to_string(),
            "1 inserted, 1 unchanged, 2 rejected"
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_sequence_is_past_the_loaded_keys() {
    for key in ["int GENERATED ALWAYS AS IDENTITY", "bigserial", "int DEFAULT nextval('{t}_s')"] {
        let name = table(&format!("CREATE SEQUENCE {{t}}_s; CREATE TABLE {{t}} (id {key} PRIMARY KEY)")).await;
        let (rig, next) =
            (Rig::new(database().table(&name), by_id), format!("INSERT INTO {name} DEFAULT VALUES RETURNING id"));
        rig.load("a", 1, "id; 1; 7").await;
        assert_eq!(sql(&next).await, ["8"]);
        rig.load("b", 2, "id; 3").await;
        assert_eq!(sql(&next).await, ["9"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_batch_whose_end_state_is_valid_loads_in_any_order() {
    let name =
        table("CREATE TABLE {t} (id int PRIMARY KEY, boss int REFERENCES {t}, rank int UNIQUE CHECK (rank > 0))").await;
    crate::sqlite_existing::only_the_rows_at_fault_are_rejected(database().table(name)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_view_refuses_only_the_file_that_would_widen_its_column() {
    let name = new_name();
    let rig = Rig::new(database().table(&name), by_id);
    rig.load("a", 1, "id,n; 1,5").await;
    sql(format!("CREATE VIEW {name}_v AS SELECT n FROM {name}")).await;
    rig.put("b", 2, "id,n; 2,6");
    rig.put("d", 4, "id,n; 4,7");
    let report = rig.load("c", 3, "id,n; 3,five").await;
    assert_eq!((report.refused.len(), &*report.refused[0].file), (1, "c"));
    assert_says(&report.refused[0].reason, &format!("{name}_v"));
    assert_eq!(rig.table("n").await, ["5", "6", "7"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn special_values_and_other_types_are_kept() {
    let name = table(
        "CREATE TABLE {t} (id int, day date, at timestamptz, ratio float8, loose numeric, tags text[], span int4range);
        INSERT INTO {t} VALUES (1, '-infinity', 'infinity', 'NaN', 'Infinity', '{a,\"b c\"}', '[1,3)'), (2, NULL, '2025-01-01 00:00Z', 1, 1.5, NULL, NULL)",
    )
    .await;
    let (scratch, source) = (tempfile::tempdir().unwrap(), database().table(&name));
    for sink in [database().table(format!("{name}_copy")), Database::sqlite(scratch.path().join("a.db")).table("t")] {
        let builder = by_id(Pipeline::builder("p")).source(source.clone()).watermark(ColumnWatermark::new("at"));
        let pipeline = builder.sink(sink).build().unwrap();
        assert_eq!((pipeline.run().await.unwrap().inserted, pipeline.run().await.unwrap().unchanged), (2, 2));
        assert_eq!(
            lines(&pipeline.rows().await.unwrap(), "id,day,at,ratio,loose,tags,span")[0],
            r#"1,-infinity,infinity,NaN,inf,["a","b c"],[1,3)"#
        );
    }
    let selected = copy(source, &MemorySink::new()).stager(Staging::new().select(["ratio"]));
    assert_eq!(selected.build().unwrap().run().await.unwrap().inserted, 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_edited_query_loads_the_older_rows_that_now_match() {
    let (name, sink) = (
        table("CREATE TABLE {t} AS SELECT id, date '2020-01-01' + 100 * id AS at FROM generate_series(1, 3) id").await,
        MemorySink::new(),
    );
    for (lowest, rows) in [(3, 1), (1, 3)] {
        let source = database().query(format!("SELECT * FROM {name} WHERE id >= {lowest}"));
        copy(source, &sink).watermark(ColumnWatermark::new("at")).build().unwrap().run().await.unwrap();
        assert_eq!(sink.rows().height(), rows);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_the_sources_key_tells_apart_do_not_become_one() {
    for (key, rows) in [
        ("id", "('a', 1), ('a ', 1), ('b', 1)"),
        ("id", "('a', 1), ('A', 1), ('b', 1)"),
        ("id, shop", "('a', 1), ('a', 2), ('b', 1)"),
    ] {
        let name = table(&format!(
            "CREATE TABLE {{t}} (id text, shop int, PRIMARY KEY ({key})); INSERT INTO {{t}} VALUES {rows}"
        ))
        .await;
        let pipeline = copy(database().table(name), &MemorySink::new()).key_case(KeyCase::Ignore).build().unwrap();
        assert_eq!(pipeline.run().await.unwrap().outcomes.to_string(), "1 inserted, 2 rejected", "{rows}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_emptied_table_is_not_clean() {
    let name = new_name();
    let rig = Rig::new(database().table(&name), by_id);
    rig.load("a", 1, "id; 1").await;
    sql(format!("TRUNCATE {name}")).await;
    assert_says(&rig.run().await.refused[0].reason, "rebuild");
}

/// A file with so many columns of whole numbers, and for each count a row that fills so many.
fn wide(prefix: &str, columns: usize, filled: &[usize]) -> String {
    let row = |count: &usize| {
        (0..columns).map(|at| if at < *count { ",1" } else { "," }).fold(count.to_string(), |row, cell| row + cell)
    };
    let header = (0..columns).fold("id".into(), |header, at| format!("{header},{prefix}{at}"));
    [header].into_iter().chain(filled.iter().map(row)).collect::<Vec<_>>().join("; ")
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_or_a_file_that_is_too_wide_leaves_the_others() {
    let rig = Rig::new(database().table(new_name()), |builder| by_id(builder).accept(["a", "b"]));
    rig.put("a", 1, &wide("a", 1100, &[1, 1100, 2]));
    let report = rig.load("b", 2, &wide("b", 1100, &[3])).await;
    assert_eq!(report.outcomes.to_string(), "2 inserted, 1 rejected");
    assert_says(&report.refused[0].reason, "columns, and the sink takes");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_drivers_error_is_the_source() {
    let error = copy(database().table("missing"), &MemorySink::new()).build().unwrap().run().await.unwrap_err();
    let cause: &tokio_postgres::Error = error.source().unwrap().downcast_ref().unwrap();
    assert_eq!((cause.code().unwrap().code(), error.to_string().matches("does not exist").count()), ("42P01", 1));
}
