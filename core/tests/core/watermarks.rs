use landfall_core::chrono::{DateTime, TimeDelta, Utc};
use landfall_core::polars::df;
use landfall_core::testing::{Rig, batch, day, lines};
use landfall_core::*;

fn at(hours: i64, minutes: i64) -> DateTime<Utc> {
    day(1) + TimeDelta::minutes(hours * 60 + minutes)
}

fn queries(configure: impl FnOnce(PipelineBuilder) -> PipelineBuilder) -> Rig {
    Rig::on(MemorySource::queries(), MemorySink::new(), configure)
}

/// Runs on a query that starts at `time`. In `rows`, `@` stands for the date.
async fn read(rig: &Rig, time: DateTime<Utc>, rows: &str) -> String {
    rig.source.put_extract(Origin::query("q", time), vec![batch(&rows.replace('@', "2025-01-01T"))]);
    rig.run().await.outcomes.to_string()
}

#[tokio::test]
async fn a_row_at_the_mark_is_loaded_and_its_neighbour_is_not_doubled() {
    let rig = queries(|builder| builder.append().watermark(ColumnWatermark::new("at").lookback(TimeDelta::zero())));
    read(&rig, at(9, 0), "x,at; old,@07:00Z; a,@08:00Z").await;
    let outcomes = read(&rig, at(9, 1), "x,at; old,@07:00Z; a,@08:00Z; b,@08:00Z; b,@08:00Z").await;
    assert_eq!(outcomes, "2 inserted, 1 unchanged, 1 filtered");
    assert_eq!(rig.table("x").await, ["a", "b", "b", "old"]);
}

#[tokio::test]
async fn a_late_commit_inside_the_lookback_is_loaded_once_and_the_mark_stays() {
    let rig = queries(|builder| builder.append().cursor("at"));
    read(&rig, at(12, 10), "x,at; a,@12:10Z").await;
    assert_eq!(read(&rig, at(12, 12), "x,at; late,@12:07Z").await, "1 inserted");
    assert_eq!(read(&rig, at(12, 13), "x,at; older,@12:04Z; late,@12:07Z; a,@12:10Z").await, "2 unchanged, 1 filtered");
}

#[tokio::test]
async fn a_time_with_no_zone_is_safe_in_every_zone() {
    // 09:00 on the source's clock, in UTC+9 and in UTC-5.
    for started in [at(0, 1), at(14, 1)] {
        let rig = queries(|builder| builder.upsert(["id"]).cursor("at"));
        read(&rig, started, "id,at; 1,@09:00; 9,2099-01-01 00:00").await;
        assert_eq!(read(&rig, started + TimeDelta::hours(1), "id,at; 2,@09:30").await, "1 inserted");
    }
}

#[tokio::test]
async fn a_row_from_the_future_hides_nothing_and_a_row_with_no_cursor_is_always_read() {
    let rig = queries(|builder| builder.upsert(["id"]).cursor("at"));
    read(&rig, at(10, 0), "id,at; 1,2099-01-01T00:00Z").await;
    assert_eq!(read(&rig, at(11, 0), "id,at; 2,@10:30Z; 3,; 4,@09:00Z").await, "2 inserted, 1 filtered");
}

#[tokio::test]
async fn a_number_mark_trails_by_the_lookback() {
    let rig = queries(|builder| builder.upsert(["id"]).cursor("id"));
    read(&rig, at(10, 0), "id; 10").await;
    assert_eq!(read(&rig, at(10, 1), "id; 3; 10; 20").await, "2 inserted, 1 unchanged");
    assert_eq!(read(&rig, at(10, 6), "id; 4").await, "1 inserted");
    assert_eq!(read(&rig, at(10, 7), "id; 5; 10; 11").await, "1 inserted, 1 unchanged, 1 filtered");
    assert_eq!(read(&rig, at(10, 8), "id; 12; 20").await, "1 unchanged, 1 filtered");
}

#[test]
fn a_source_that_names_its_oldest_open_transaction_needs_no_lookback() {
    let watermark = ColumnWatermark::new("version");
    let horizon = Horizon { oldest_open: Some(Cursor::Number(95)), clock: None };
    let mark = watermark.advance(
        &Mark::default(),
        &CompletedRead { highest: Some(Cursor::Number(100)), horizon, ..CompletedRead::default() },
    );
    assert_eq!(watermark.resume(&mark).from, Some(Cursor::Number(95)));
}

#[tokio::test]
async fn many_rows_at_one_cursor_value_are_read_again_but_never_written_again() {
    let rig = queries(|builder| builder.append().cursor("at"));
    let rows = df!("n" => (0..200_000).map(|n| n / 2).collect::<Vec<i64>>(), "at" => vec![7_i64; 200_000]).unwrap();
    rig.source.put("q", day(1), &rows).unwrap();
    assert_eq!(rig.run().await.inserted, 200_000);
    let written = || async {
        [Part::Rows, Part::Appended]
            .map(|part| landfall_core::futures::executor::block_on(rig.pipeline.read(part)).unwrap())
    };
    let before = written().await;
    for _ in 0..2 {
        assert_eq!(rig.run().await.outcomes.to_string(), "200000 unchanged");
    }
    assert!(written().await.iter().zip(&before).all(|(now, before)| now.equals_missing(before)));
    assert_eq!(rig.pipeline.loads().await.unwrap().height(), 3);
}

#[tokio::test]
async fn append_forgets_rows_that_no_read_will_give_again() {
    let rig = queries(|builder| builder.append().cursor("at"));
    read(&rig, at(9, 0), "x,at; a,@07:00Z; b,@08:00Z; c,").await;
    read(&rig, at(10, 0), "x,at; b,@08:00Z; c,; d,@09:30Z").await;
    assert_eq!((rig.table("x").await.len(), rig.pipeline.read(Part::Appended).await.unwrap().height()), (4, 2));
}

#[tokio::test]
async fn a_querys_reject_is_stored_once_for_its_key_and_resolved_when_that_loads() {
    let rig = queries(|builder| builder.upsert(["id"]).stager(Staging::new().column("n", Type::Integer)));
    read(&rig, at(1, 0), "id,n; 1,bad; ,1").await;
    read(&rig, at(2, 0), "id,n; 0,0; ,1; 1,bad").await;
    read(&rig, at(3, 0), "id,n; 1,5").await;
    assert_eq!(lines(&rig.pipeline.rejects().await.unwrap(), "key,load_id,resolved_by"), [",1,", "1,1,3"]);
}

#[tokio::test]
async fn a_feed_is_ordered_by_read_and_entry_and_an_expired_token_finds_its_deletes() {
    let rig = queries(|builder| builder.history(["id"]));
    let feed = async |time, kind, mut rows: Batch| {
        rows.resume_from(format!("after {time}"));
        rig.source.put_extract(Origin { name: "feed".into(), as_of: time, kind }, vec![rows]);
        rig.run().await.outcomes.to_string()
    };
    feed(at(5, 0), ExtractKind::Everything, batch("id,x; 1,a; 2,a; 3,a")).await;
    let mut changes = batch("id,x");
    changes.push_delete(1, [Value::Text("1")]);
    changes.push_delete(2, [Value::Text("2")]);
    changes.push(3, ["2", "back"].map(Value::Text));
    // The clock has gone back, but the read is still the later one.
    assert_eq!(feed(at(4, 0), ExtractKind::Changes, changes).await, "1 updated, 1 deleted, 1 duplicates");
    assert_eq!(feed(at(6, 0), ExtractKind::Everything, batch("id,x; 2,back")).await, "1 unchanged, 1 removed");
    assert_eq!(lines(&rig.pipeline.rows_as_of(at(7, 0)).await.unwrap(), "id,x"), ["2,back"]);
    assert!(lines(&rig.pipeline.read(Part::State).await.unwrap(), "value").concat().contains("after 2025-01-01 06:00"));
}

#[tokio::test]
async fn append_doubles_nothing_when_the_source_gains_a_column_or_mixes_kinds_of_cursor() {
    let rig = queries(|builder| builder.append().cursor("at"));
    read(&rig, at(9, 0), "x,at; a,@08:00Z; b,@07:00").await;
    assert_eq!(read(&rig, at(10, 0), "x,at; b,@07:00; a,@08:00Z").await, "2 unchanged");
    assert_eq!(
        read(&rig, at(11, 0), "x,at,new; a,@08:00Z,0; a,@08:00Z,1; b,@07:00,0").await,
        "1 inserted, 2 unchanged"
    );
}
