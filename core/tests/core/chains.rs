//! One pipeline's changes as the source of the next.

use landfall_core::testing::{Rig, lines};
use landfall_core::{Chained, Losses, MemorySink, OnDelete, Pipeline, PipelineBuilder, Snapshot, Staging, Type};

use crate::{by_time, by_version, rig};

fn mirror() -> Rig {
    rig(|builder| by_version(builder).snapshot(Snapshot::Folder))
}

fn next(source: Chained, configure: impl FnOnce(PipelineBuilder) -> PipelineBuilder) -> Pipeline {
    configure(Pipeline::builder("next").source(source).sink(MemorySink::new())).build().unwrap()
}

async fn after_a_run(pipeline: &Pipeline, columns: &str) -> Vec<String> {
    let report = pipeline.run().await.unwrap();
    assert!(report.is_clean(), "{report}");
    lines(&pipeline.rows().await.unwrap(), columns)
}

#[tokio::test]
async fn late_rows_and_missed_loads_are_passed_on_but_tidying_is_not() {
    let first = mirror();
    let second = next(first.pipeline.changes(), by_version);
    assert_eq!(after_a_run(&second, "id").await, [""; 0]);
    first.load("new", 5, "id,x,v; 1,new,5; 2,only,5").await;
    assert_eq!(after_a_run(&second, "id,x").await, ["1,new", "2,only"]);

    first.load("late", 6, "id,x,v; 1,old,1; 3,late,1").await;
    first.load("more", 7, "id,x,v; 4,more,2").await;
    assert_eq!(second.run().await.unwrap().outcomes.to_string(), "2 inserted");

    first.source.remove("new");
    first.run().await;
    assert_eq!(first.table("id,x").await, ["1,old", "3,late", "4,more"]);
    assert_eq!(after_a_run(&second, "id,x").await, ["1,new", "2,only", "3,late", "4,more"]);
    assert_eq!(second.run().await.unwrap().rows_read, 0);
    assert_eq!(lines(&first.pipeline.changed_since(2).await.unwrap(), "id,x"), ["1,old", "4,more"]);
}

#[tokio::test]
async fn deletes_are_passed_on_when_asked_and_a_row_can_come_back() {
    for versioned in [true, false] {
        let first = rig(|builder| builder.upsert(["a", "b"]).snapshot(Snapshot::Folder));
        let second = next(first.pipeline.changes().with_deletes(), |builder| {
            if versioned { builder.upsert(["a", "b"]).latest_by("v") } else { builder.upsert(["a", "b"]) }
        });
        first.load("stays", 1, "a,b,v; k,1,1").await;
        first.load("goes", 1, r"a,b,v; p|\,q,1").await;
        assert_eq!(after_a_run(&second, "a").await, ["k", r"p|\"]);
        first.source.remove("goes");
        first.run().await;
        assert_eq!(second.run().await.unwrap().outcomes.to_string(), "1 removed");
        first.load("back", 2, r"a,b,v; p|\,q,1").await;
        assert_eq!(after_a_run(&second, "a").await, ["k", r"p|\"]);
    }
}

#[tokio::test]
async fn an_appended_log_keeps_a_value_that_returns() {
    let first = rig(by_time);
    let second = next(first.pipeline.changes(), PipelineBuilder::append);
    for (day, value) in (1..).zip(["a", "b", "a"]) {
        first.load("latest", day, &format!("id,x; 1,{value}")).await;
        second.run().await.unwrap();
    }
    assert_eq!(after_a_run(&second, "x").await, ["a", "a", "b"]);
}

#[tokio::test]
async fn a_chain_that_would_roll_rows_back_is_refused() {
    let error = next(mirror().pipeline.changes(), by_time).run().await.unwrap_err();
    assert!(error.to_string().contains("set `latest_by`"), "{error}");
}

#[tokio::test]
async fn a_row_whose_file_goes_before_it_is_read_still_arrives_and_a_tie_is_not_rolled_back() {
    let first = mirror();
    let second = next(first.pipeline.changes(), by_version);
    first.load("old", 1, "id,x,v; 1,old,1; 3,typo,1").await;
    first.load("fix", 2, "id,x,v; 3,fixed,1").await;
    second.run().await.unwrap();
    first.load("new", 3, "id,x,v; 1,new,2; 2,new,2").await;
    first.source.remove("new");
    first.source.remove("fix");
    first.run().await;
    assert_eq!(first.table("id,x").await, ["1,old", "3,typo"]);
    assert_eq!(after_a_run(&second, "id,x").await, ["1,new", "2,new", "3,fixed"]);
}

#[tokio::test]
async fn a_column_that_a_file_lacks_clears_nothing_further_on() {
    let (first, sink) = (mirror(), MemorySink::new());
    Rig::new(sink.clone(), by_version).load("before", 1, "id,x,v; 1,kept,1; 2,cleared,1").await;
    let second = by_version(Pipeline::builder("next")).source(first.pipeline.changes()).sink(sink).build().unwrap();
    first.put("with", 1, "id,x,v; 2,,2; 3,c,2");
    first.load("without", 2, "id,v; 1,2; 4,2").await;
    assert_eq!(after_a_run(&second, "id,x").await, ["1,kept", "2,", "3,c", "4,"]);
}

#[tokio::test]
async fn a_reject_is_read_again_when_the_settings_change() {
    let (first, sink) = (rig(by_version), MemorySink::new());
    let second = |staging: Staging| {
        let builder =
            Pipeline::builder("next").source(first.pipeline.changes()).stager(staging.column("x", Type::Integer));
        by_version(builder).sink(sink.clone()).build().unwrap()
    };
    first.load("1", 1, "id,x,v; 1,none,1; 2,5,1").await;
    assert_eq!(second(Staging::new()).run().await.unwrap().rejected, 1);
    assert_eq!(after_a_run(&second(Staging::new().null_values(["none"])), "id,x").await, ["1,", "2,5"]);
}

#[tokio::test]
async fn deletes_are_not_followed_by_a_shorter_key() {
    let second = next(rig(|builder| builder.upsert(["id", "site"])).pipeline.changes().with_deletes(), by_time);
    assert!(second.run().await.unwrap_err().to_string().contains("the same `key`"));
}

#[tokio::test]
async fn a_value_that_an_undo_clears_is_cleared_in_the_next() {
    let first = rig(by_time);
    let second = next(first.pipeline.changes(), by_time);
    first.load("a", 1, "id,x; 1,a").await;
    let bad = first.load("b", 2, "id,x,w; 1,a,bad").await;
    assert_eq!(after_a_run(&second, "w").await, ["bad"]);
    first.pipeline.undo(bad.load_id, Losses::Refuse).await.unwrap();
    assert_eq!(after_a_run(&second, "w").await, [""]);
}

#[tokio::test]
async fn a_rebuild_does_not_double_an_appended_copy() {
    let first = rig(PipelineBuilder::append);
    let second = next(first.pipeline.changes(), PipelineBuilder::append);
    first.load("a", 1, "id,x; 1,a").await;
    second.run().await.unwrap();
    first.pipeline.rebuild(Losses::Refuse).await.unwrap();
    assert!(second.run().await.unwrap_err().to_string().contains("rebuild this one too"));
    second.rebuild(Losses::Accept).await.unwrap();
    assert_eq!(after_a_run(&second, "x").await, ["a"]);
}

#[tokio::test]
async fn a_flagged_row_is_a_deleted_one() {
    let first = rig(|builder| by_time(builder).deleted_when("gone").on_delete(OnDelete::Flag));
    let following = || next(first.pipeline.changes().with_deletes(), by_time);
    let second = following();
    first.load("a", 1, "id,x,gone; 1,a,no; 2,b,no").await;
    second.run().await.unwrap();
    first.load("b", 2, "id,x,gone; 2,b,yes").await;
    for next in [second, following()] {
        assert_eq!(after_a_run(&next, "id").await, ["1"]);
        assert_eq!(next.current().frame().await.unwrap().width(), 2);
    }
}
