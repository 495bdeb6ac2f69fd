//! The checks that every sink passes.

use std::sync::Arc;

use futures::future::{Either, join_all, select};
use polars::prelude::DataFrame;

use super::{Fault, Faulty, Fresh, Rig, day, lines, model};
use crate::store::records::{Record, StateRow};
use crate::{
    Access, Change, ColumnBuilder, ColumnDef, DAY, ErrorKind, FORMAT, KeyCase, Losses, MemorySource, Part, Pipeline,
    PipelineBuilder, Sink, Snapshot, Staging, Table, Type, Value, Values,
};

/// Runs every check, one after the other.
pub async fn check(fresh: Fresh<'_>) {
    crate::sink_conformance!(@all @call fresh;);
}

fn by_version(builder: PipelineBuilder) -> PipelineBuilder {
    builder.upsert(["id"]).latest_by("v")
}

/// Every part as text, less what depends on how many runs there were and when.
async fn contents(pipeline: &Pipeline) -> Vec<Vec<String>> {
    let mut parts = Vec::new();
    for part in Part::ALL.into_iter().filter(|part| !matches!(part, Part::Loads | Part::State)) {
        let rows = pipeline.read(part).await.unwrap();
        let names = crate::frames::names_of(&rows).into_iter().filter(|name| name != "_loaded_at" && name != "made_at");
        parts.push(lines(&rows, &names.collect::<Vec<_>>().join(",")));
    }
    parts
}

/// Each type's extreme values are read back as they were written, and count as unchanged.
pub async fn values_come_back_exactly(fresh: Fresh<'_>) {
    let (first, last) = (-719_162 * DAY, 2_932_897 * DAY - 1);
    let columns = [
        (Type::Text, [Value::Text(" Zoë's \"東京\" 🦀\r\n\\N\t"), Value::Text("")]),
        (Type::Integer, [Value::Integer(i64::MIN), Value::Integer(i64::MAX)]),
        (Type::Float, [Value::Float(0.1 + 0.2), Value::Float(-1.5e300)]),
        (Type::Decimal(38, 10), [Value::Decimal(10_i128.pow(38) - 1, 10), Value::Decimal(-1, 10)]),
        (Type::Boolean, [Value::Boolean(true), Value::Boolean(false)]),
        (Type::Date, [Value::Date((first / DAY) as i32), Value::Date((last / DAY) as i32)]),
        (Type::Time, [Value::Time(0), Value::Time(DAY - 1)]),
        (Type::Timestamp, [Value::Timestamp(first), Value::Timestamp(last)]),
        (Type::TimestampUtc, [Value::TimestampUtc(first), Value::TimestampUtc(last)]),
        (Type::Duration, [Value::Duration(-1), Value::Duration(400 * DAY + 1)]),
        (Type::Guid, [Value::Text("00112233-4455-6677-8899-aabbccddeeff"), Value::Null]),
        (Type::Binary, [Value::Binary(b"\0\xff'"), Value::Binary(b"")]),
        (Type::Empty, [Value::Null, Value::Null]),
    ];
    let column = |(ty, values): (Type, [Value<'_>; 2])| {
        ColumnBuilder::collect(&format!("a {ty}"), ty, values.into_iter().chain([Value::Null]))
    };
    let id = ColumnBuilder::collect("id", Type::Text, ["a", "b", "c"].map(Value::Text));
    let frame = DataFrame::new(3, [id].into_iter().chain(columns.map(column)).collect()).unwrap();

    let rig = Rig::new(fresh(), |builder| builder.upsert(["id"]).stager(Staging::new().column("a guid", Type::Guid)));
    rig.source.put("first", day(1), &frame).unwrap();
    assert_eq!(rig.run().await.outcomes.to_string(), "3 inserted");
    let stored = rig.pipeline.rows().await.unwrap();
    for written in frame.columns() {
        let [written, read] =
            [written, stored.column(written.name()).unwrap()].map(|column| Values::new(column).unwrap());
        assert_eq!(read.iter().collect::<Vec<_>>(), written.iter().collect::<Vec<_>>());
    }
    rig.source.put("again", day(2), &frame).unwrap();
    assert_eq!(rig.run().await.outcomes.to_string(), "3 unchanged");
}

/// A megabyte of text or bytes in a cell, and so many columns that the bookkeeping is such a text too.
pub async fn long_values_and_wide_rows_come_back(fresh: Fresh<'_>) {
    let (text, bytes) = ("é🦀 ".repeat(150_000), vec![0xfe; 1 << 20]);
    let mut columns = vec![
        ColumnBuilder::collect("id", Type::Text, ["a", "b"].map(Value::Text)),
        ColumnBuilder::collect("text", Type::Text, [Value::Text("short"), Value::Text(&text)]),
        ColumnBuilder::collect("bytes", Type::Binary, [Value::Binary(&bytes), Value::Null]),
    ];
    columns.extend(
        (0..300)
            .map(|at| ColumnBuilder::collect(&format!("number {at}"), Type::Integer, [at, -at].map(Value::Integer))),
    );
    let (frame, rig) = (DataFrame::new(2, columns).unwrap(), Rig::new(fresh(), |builder| builder.upsert(["id"])));
    for (modified, outcomes) in [(1, "2 inserted"), (2, "2 unchanged")] {
        rig.source.put(&modified.to_string(), day(modified), &frame).unwrap();
        assert_eq!(rig.run().await.outcomes.to_string(), outcomes);
    }
    let compared = "id,text,bytes,number 299";
    assert!(rig.table(compared).await == lines(&frame, compared), "the values differ");
}

/// An update that reaches no row, as when row security hides it, is refused or fails.
pub async fn a_write_to_a_row_that_is_not_there_is_never_counted(fresh: Fresh<'_>) {
    let text = |name: &str, values: &[&str]| {
        ColumnBuilder::collect(name, Type::Text, values.iter().map(|value| Value::Text(value)))
    };
    let rows = |ids: &[&str]| DataFrame::new(ids.len(), vec![text("id", ids), text("x", ids)]).unwrap();
    let columns =
        vec![ColumnDef { nullable: false, ..ColumnDef::new("id", Type::Text) }, ColumnDef::new("x", Type::Text)];
    let table = Table { part: Part::Rows, columns, key: vec!["id".into()] };
    let mut transaction = fresh().begin(Access::Write).await.unwrap();
    transaction.create(&table).await.unwrap();
    assert_eq!(transaction.apply(&table, &[Change::Insert(rows(&["a"]))]).await.unwrap(), []);
    if let Ok(refused) = transaction.apply(&table, &[Change::Update(rows(&["a", "b"]))]).await {
        assert_eq!(refused.iter().map(|refused| refused.row).collect::<Vec<_>>(), [1]);
    }
}

/// It is never stored as some other time.
pub async fn an_infinite_time_is_kept_or_rejected(fresh: Fresh<'_>) {
    let sink = fresh();
    let staging = Staging::new().column("from", Type::Date).column("to", Type::TimestampUtc);
    let rig = Rig::new(sink.clone(), |builder| builder.upsert(["id"]).stager(staging));
    let report = rig.load("1", 1, "id,from,to; a,-infinity,infinity; b,,").await;
    let expected = if sink.abilities().holds_infinity { &["a,-infinity,infinity", "b,,"][..] } else { &["b,,"] };
    assert_eq!(rig.table("id,from,to").await, expected);
    assert_eq!(report.rejected as usize, 2 - expected.len());
}

/// Stored values follow their column through each widening, and are spelt as core spells them.
pub async fn columns_are_added_and_widened(fresh: Fresh<'_>) {
    let (sink, history) = (fresh(), |builder: PipelineBuilder| builder.history(["id"]).latest_by("v"));
    let rig = Rig::new(sink.clone(), history);
    let columns = "id,v,n,d,t,b,e,z,f";
    rig.load("1", 1, &format!("{columns}; a,2025-01-01,5,2025-03-04,10:00,true,,2025-01-01T10:00:00.5Z,1")).await;
    rig.load("2", 2, &format!("{columns},new; b,2025-01-01 10:30,1.5,2025-03-04 05:06,30:00,no,7,,1e-45,x")).await;
    rig.load("3", 3, &format!("{columns}; c,2025-01-02,0.125,,,,,,")).await;
    assert_eq!(
        rig.table("id,_valid_from,n,d,t,e,new").await,
        [
            "a,2025-01-01T00:00:00,5,2025-03-04T00:00:00,10:00:00,,",
            "b,2025-01-01T10:30:00,1.5,2025-03-04T05:06:00,30:00:00,7,x",
            "c,2025-01-02T00:00:00,0.125,,,,",
        ]
    );
    let as_text = ["n", "d", "t", "z", "f"].into_iter().fold(Staging::new(), |all, name| all.column(name, Type::Text));
    let rig = Rig::new(sink, |builder| history(builder).stager(as_text).accept(["(settings)"]));
    let report = rig.load("4", 4, &format!("{columns}; a,2025-01-03,n,d,t,b,e,z,f")).await;
    assert_eq!((report.updated, report.drift.len()), (1, 8), "{report}");
    assert_eq!(
        rig.table("id,n,d,t,b,e,z,f").await,
        [
            "a,5,2025-03-04T00:00:00,10:00:00,true,,2025-01-01T10:00:00.500+00:00,1",
            "a,n,d,t,b,e,z,f",
            "b,1.5,2025-03-04T05:06:00,30:00:00,false,7,,0.000000000000000000000000000000000000000000001",
            "c,0.125,,,,,,",
        ]
    );
}

/// Case, composite keys and optional parts do not depend on the store's collation.
pub async fn keys_compare_as_declared(fresh: Fresh<'_>) {
    let rig = Rig::new(fresh(), |builder| builder.upsert(["a", "b"]));
    rig.load("1", 1, "a,b,x; ax1,1,p; PO4,56,p; é,1,p").await;
    rig.load("2", 2, "a,b,x; AX1,1,q; PO45,6,q; e,1,q; ax1,01,q; e\u{301} ,1,r").await;
    assert_eq!(rig.table("a,b,x").await, ["AX1,1,q", "PO4,56,p", "PO45,6,q", "ax1,01,q", "ax1,1,p", "e,1,q", "é,1,r"]);

    let rig = Rig::new(fresh(), |builder| builder.upsert(["a", "b"]).optional_key(["b"]).key_case(KeyCase::Ignore));
    rig.load("1", 1, "a,b,x; Ärger,,p; a|,b,p").await;
    rig.load("2", 2, "a,b,x; äRGER,,q; a,|b,q").await;
    assert_eq!(rig.table("a,b,x").await, ["a,|b,q", "a|,b,p", "äRGER,,q"]);
}

/// Headers and keys that look like code, or are very long, are only names and values.
pub async fn names_stay_names(fresh: Fresh<'_>) {
    let long = "Which of these best describes how you heard about us and our products ".repeat(2);
    let names = [
        r#"a";drop table t;--"#.to_string(),
        "x]'y` $1 ?".into(),
        "select".into(),
        format!("{long}1"),
        format!("{long}2"),
    ];
    let sink = fresh();
    let stored = names.clone().map(|name| sink.column_name(&name)).join(",");
    let rig = Rig::new(sink, |builder| builder.upsert([&names[0]]));
    rig.load("it's.csv", 1, &format!("{}; ';--,1,2,3,4", names.join(","))).await;
    let report = rig.load("2", 2, &format!("{}; ';--,b,c,d,e", names.join(","))).await;
    assert_eq!((report.updated, rig.table(&stored).await), (1, vec!["';--,b,c,d,e".to_string()]));
}

/// A transaction sees its own table and rows, and nobody does once it is dropped.
pub async fn an_uncommitted_transaction_leaves_nothing(fresh: Fresh<'_>) {
    let (sink, table) = (fresh(), StateRow::table());
    let rows = StateRow::to_frame(&[StateRow { name: "a".into(), ..StateRow::default() }]).unwrap();
    let mut transaction = sink.begin(Access::Write).await.unwrap();
    transaction.create(&table).await.unwrap();
    assert_eq!(transaction.apply(&table, &[Change::Insert(rows.clone())]).await.unwrap(), []);
    assert_eq!(transaction.fetch(&table, &table.names(), &rows.select(["name"]).unwrap()).await.unwrap(), rows);
    drop(transaction);
    assert_eq!(sink.begin(Access::Write).await.unwrap().describe(Part::State).await.unwrap(), None);
}

/// By `latest_by`, and by as-of time even where the row in between was unchanged.
pub async fn an_older_row_never_replaces_a_newer(fresh: Fresh<'_>) {
    let rig = Rig::new(fresh(), by_version);
    rig.load("1", 1, "id,status,v; 7,paid,5").await;
    assert_eq!(rig.load("2", 2, "id,status,v; 7,draft,3").await.stale, 1);
    assert_eq!((rig.table("id,status").await, rig.run().await.rows_read), (vec!["7,paid".into()], 0));

    let rig = Rig::new(fresh(), |builder| builder.upsert(["id"]));
    rig.load("1", 1, "id,x; 1,a").await;
    assert_eq!(rig.load("3", 3, "id,x; 1,a").await.unchanged, 1);
    assert_eq!(rig.load("2", 2, "id,x; 1,b").await.stale, 1);
    assert_eq!(rig.table("x,_file,_load_id").await, ["a,3,1"]);
}

/// Only a newer version brings a key back, even one that was never stored.
pub async fn a_deleted_key_stays_deleted(fresh: Fresh<'_>) {
    let rig = Rig::new(fresh(), |builder| by_version(builder).deleted_when("gone"));
    rig.load("1", 1, "id,x,v,gone; 9,x,1,").await;
    rig.load("2", 2, "id,x,v,gone; 9,y,2,no; 9,,3,yes; 4,,3,TRUE").await;
    assert_eq!(rig.load("3", 3, "id,x,v,gone; 9,y,2,0; 4,z,3,").await.stale, 2);
    assert_eq!(rig.table("id").await, [""; 0]);
    assert_eq!(rig.load("4", 4, "id,x,v,gone; 9,z,4,").await.inserted, 1);
}

/// A late snapshot splits a version.
pub async fn a_late_version_is_placed_inside_a_history(fresh: Fresh<'_>) {
    let rig = Rig::new(fresh(), |builder| builder.history(["id"]).snapshot(Snapshot::File));
    for (day, colour) in [(5, "red"), (1, "red"), (3, "red"), (2, "blue")] {
        rig.load(&day.to_string(), day, &format!("id,colour; K,{colour}; L,grey")).await;
    }
    for (time, colour) in [(1, "red"), (2, "blue"), (3, "red"), (9, "red")] {
        assert_eq!(
            lines(&rig.pipeline.rows_as_of(day(time)).await.unwrap(), "id,colour"),
            [format!("K,{colour}"), "L,grey".into()]
        );
    }
    assert_eq!(rig.table("id").await, ["K", "K", "K", "L"]);
}

/// A reject keeps its place and value, and is resolved when the file is mended.
pub async fn rejects_are_stored_once_and_resolved(fresh: Fresh<'_>) {
    let rig = Rig::new(fresh(), by_version);
    rig.load("a.csv", 1, "id,v; 1,1; 2,so\0on").await;
    assert_eq!(rig.load("a.csv", 2, "id,v; 1,2; 2,so\0on").await.rejected, 1);
    let rejects = || async { lines(&rig.pipeline.rejects().await.unwrap(), "file,cell,value,resolved_by") };
    assert_eq!(rejects().await, ["a.csv,B3,so␀on,"]);
    assert_eq!(rig.pipeline.explain(&["2"]).await.unwrap().rejects.len(), 1);
    rig.load("a.csv", 3, "id,v; 1,2; 2,1").await;
    assert_eq!(rejects().await, ["a.csv,B3,so␀on,3"]);
}

/// A preview gives the report of the run after it.
pub async fn a_preview_writes_nothing(fresh: Fresh<'_>) {
    let rig = Rig::new(fresh(), by_version);
    for (name, rows) in [("1", "id,x,v; 1,5,1; 2,6,1"), ("2", "id,x,v,y; 1,five,2,a; 2,6,0,b; 3,,1,c; ,,,d")] {
        rig.put(name, 1, rows);
        let before = (contents(&rig.pipeline).await, rig.pipeline.loads().await.unwrap().height());
        let preview = rig.pipeline.preview().await.unwrap();
        assert_eq!((contents(&rig.pipeline).await, rig.pipeline.loads().await.unwrap().height()), before);
        assert_eq!(preview.changes.iter().map(|change| change.rows().height()).sum::<usize>(), 2);
        assert_eq!(preview.report, rig.run().await);
    }
}

/// A rebuild asks first, and then leaves no trace of a file that has gone.
pub async fn a_rebuild_takes_a_file_back(fresh: Fresh<'_>) {
    let rig = Rig::new(fresh(), by_version);
    rig.load("good", 1, "id,qty,v; 1,5,1").await;
    rig.load("bad", 2, "id,qty,v,junk; 1,oops,9,x; 2,6,1,x").await;
    rig.source.remove("bad");
    let unconfirmed = rig.pipeline.rebuild(Losses::Refuse).await.unwrap_err();
    assert_eq!((unconfirmed.kind(), unconfirmed.to_string().contains("bad")), (ErrorKind::Unconfirmed, true));
    assert_eq!(rig.table("id,qty").await, ["1,oops", "2,6"]);

    assert_eq!(rig.pipeline.rebuild(Losses::Accept).await.unwrap().load_id, 3);
    let rows = rig.pipeline.rows().await.unwrap();
    assert_eq!(
        (lines(&rows, "id,qty"), rows.column("qty").unwrap().dtype()),
        (vec!["1,5".into()], &Type::Integer.dtype())
    );
    assert!(rows.column("junk").is_err());
}

/// Neither a run nor a rebuild touches what a later version wrote.
pub async fn a_newer_format_is_refused_untouched(fresh: Fresh<'_>) {
    let sink = fresh();
    let rig = Rig::new(sink.clone(), by_version);
    rig.load("1", 1, "id,v; 1,1").await;
    let set_format = async |format| {
        let row = StateRow::to_frame(&[StateRow { name: "table".into(), format, ..StateRow::default() }]).unwrap();
        let mut transaction = sink.begin(Access::Write).await.unwrap();
        transaction.apply(&StateRow::table(), &[Change::Update(row.drop("value").unwrap())]).await.unwrap();
        transaction.commit().await.unwrap();
    };
    let before = contents(&rig.pipeline).await;
    set_format(FORMAT + 1).await;
    rig.put("2", 2, "id,v; 2,1");
    for refused in [rig.pipeline.run().await, rig.pipeline.rebuild(Losses::Accept).await] {
        assert!(refused.unwrap_err().to_string().contains(&format!("format {}", FORMAT + 1)));
    }
    set_format(FORMAT).await;
    assert_eq!(contents(&rig.pipeline).await, before);
}

/// Of several runs at once on a new table, each file is loaded by exactly one.
pub async fn racing_runs_act_one_after_the_other(fresh: Fresh<'_>) {
    let rig = Rig::new(fresh(), PipelineBuilder::append);
    (1..=5).for_each(|file| rig.put(&file.to_string(), file, &format!("x; {file}; {file}")));
    let reports = join_all((0..4).map(|_| rig.run())).await;
    let mut load_ids: Vec<_> = reports.iter().map(|report| report.load_id).collect();
    load_ids.sort_unstable();
    assert_eq!((load_ids, reports.iter().map(|report| report.inserted).sum()), (vec![1, 2, 3, 4], 10));
    assert_eq!(rig.table("x").await.len(), 10);
}

/// Fails each call of a run in turn: before it, after it, and by dropping the run in the middle of it.
pub async fn a_rerun_after_any_fault_equals_a_clean_run(fresh: Fresh<'_>) {
    let modes: [fn(PipelineBuilder) -> PipelineBuilder; 3] = [
        |builder| by_version(builder).deleted_when("gone"),
        |builder| builder.history(["id"]).snapshot(Snapshot::File),
        PipelineBuilder::append,
    ];
    for configure in modes {
        let prepare = async |sink: Arc<dyn Sink>| {
            let rig = Rig::on(MemorySource::files(), sink, |builder| {
                configure(builder).stager(Staging::new().column("v", Type::Integer))
            });
            rig.load("1", 3, "id,x,v,gone; 1,5,1,; 2,6,1,; 3,7,1,").await;
            rig.put("2", 2, "id,x,v,gone,new; 1,five,2,,a; 2,,2,true,; 4,8,1,,b; 5,9,bad,,");
            rig
        };
        let clean = prepare(fresh()).await;
        clean.run().await;
        let expected = contents(&clean.pipeline).await;

        for fault in [Fault::Before, Fault::ReplyLost, Fault::Stall] {
            let sink = fresh();
            let rig = prepare(sink.clone()).await;
            let before = contents(&rig.pipeline).await;
            for step in 0.. {
                let faulty = Faulty::at(step, fault, sink.clone()).lasting();
                let doomed = Rig::on(rig.source.clone(), faulty.clone(), |builder| {
                    configure(builder).stager(Staging::new().column("v", Type::Integer))
                });
                if let Either::Left((result, _)) =
                    select(Box::pin(doomed.pipeline.run()), Box::pin(faulty.stalled())).await
                {
                    assert_eq!(result.is_err(), faulty.has_struck(), "{fault:?} at call {step}");
                }
                // Waiting for the lock lets a commit that was left running come to its end.
                drop(sink.begin(Access::Write).await.unwrap());
                if contents(&rig.pipeline).await != before {
                    assert!(step > 10, "only the commit may change anything, but {fault:?} at call {step} did");
                    break;
                }
            }
            assert_eq!(contents(&rig.pipeline).await, expected, "{fault:?} left a run half done");
            assert_eq!(rig.run().await.rows_read, 0);
            assert_eq!(contents(&rig.pipeline).await, expected, "after {fault:?}");
        }
    }
}

/// Every mode gives the model's table, whatever the order and grouping of the files.
pub async fn random_extracts_match_the_model(fresh: Fresh<'_>) {
    for seed in 0..33 {
        model::check(seed, 10, 64 << 20, fresh).await;
    }
}

/// With any one or two loads undone, the table is that of the others, also after more late files.
pub async fn undoing_loads_gives_the_table_of_the_others(fresh: Fresh<'_>) {
    for seed in 0..33 {
        let picks = [seed as usize / 2, seed as usize / 3];
        model::Scenario::random(seed, 10).check_undo(fresh(), 64 << 20, &picks[..=seed as usize % 2], None).await;
    }
}

/// An undo that fails at any step leaves the table as it was, or as it should be.
pub async fn an_undo_is_whole_after_any_fault(fresh: Fresh<'_>) {
    for (seed, fault) in [(1, Fault::Before), (6, Fault::ReplyLost), (8, Fault::Stall)] {
        model::Scenario::random(seed, 10).check_undo(fresh(), 64 << 20, &[1], Some(fault)).await;
    }
}

/// Scopes in each mode, and each policy, give the model's table in any order, also after an undo.
pub async fn scopes_and_policies_match_the_model(fresh: Fresh<'_>) {
    for seed in 0..22 {
        super::policies::Trial::random(seed).check(fresh(), 64 << 20).await;
    }
}
