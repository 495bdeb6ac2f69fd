use landfall_core::testing::{Rig, batch, day, lines};
use landfall_core::*;

use crate::{by_time, by_version, rig};

#[tokio::test]
async fn a_file_with_an_older_time_loads_and_a_loaded_one_is_not_read_again() {
    let rig = rig(by_time);
    rig.load("p.csv", 5, "id; 1").await;
    for (name, day) in [("q.csv", 5), ("r.csv", 1)] {
        let report = rig.load(name, day, &format!("id; {name}")).await;
        assert_eq!((report.files_loaded, report.rows_read, report.inserted), (1, 1, 1));
    }
}

#[tokio::test]
async fn a_file_that_is_touched_saved_again_or_renamed_rolls_nothing_back() {
    let modes = [(by_time as fn(_) -> _, &["2"][..]), (PipelineBuilder::append, &["1.5", "2"])];
    for (configure, expected) in modes {
        let rig = rig(configure);
        rig.load("jan.csv", 1, "id,x,on; 1,1.50,2025-01-31").await;
        let report = rig.load("feb.csv", 2, "id,x,on; 1,2,2025-02-28").await;
        assert_eq!(report.notes.iter().any(|note| note.contains("modified times")), expected.len() == 1);
        assert_eq!(rig.load("jan.csv", 3, "id,x,on; 1,1.50,2025-01-31").await.rows_read, 0);
        assert_eq!(rig.load("jan.csv", 4, "X,id,on; 1.5,1,31/01/2025").await.rows_read, 0);
        rig.source.remove("jan.csv");
        let renamed = rig.load("january.csv", 5, "id,x,on; 1,1.50,2025-01-31").await;
        assert_eq!((renamed.rows_read, renamed.skipped[0].reason.as_str()), (0, "it was loaded as jan.csv"));
        assert_eq!(rig.table("x").await, expected);
        assert_eq!(lines(&rig.pipeline.files().await.unwrap(), "path,gone"), ["feb.csv,false", "january.csv,false"]);

        rig.pipeline.rebuild(Losses::Refuse).await.unwrap();
        assert_eq!(rig.table("x").await, expected);
    }
}

#[tokio::test]
async fn names_that_give_different_times_are_not_a_rename() {
    let rig = rig(PipelineBuilder::append);
    for number in [1, 2] {
        let origin = Origin {
            name: number.to_string(),
            as_of: day(number),
            kind: ExtractKind::File { etag: String::new(), dated: true },
        };
        rig.source.remove("1");
        rig.source.put_extract(origin, vec![batch("x; a")]);
        assert_eq!(rig.run().await.inserted, 1);
    }
}

#[tokio::test]
async fn an_edit_that_only_changes_the_spelling_of_text_is_an_edit() {
    let rig = rig(by_time);
    rig.load("a", 1, "id,release; 1,1.10; 2,next").await;
    assert_eq!(rig.load("a", 2, "id,release; 1,1.1; 2,next").await.updated, 1);
}

#[tokio::test]
async fn an_edited_file_appends_only_the_rows_it_has_not_given() {
    let rig = rig(PipelineBuilder::append);
    rig.load("log", 1, "x,n; a,1.50; a,1.50; b,2").await;
    let report = rig.load("log", 2, "x,n; c,n/a; a,1.50; a,1.50; a,1.50").await;
    assert_eq!(report.outcomes.to_string(), "2 inserted, 2 unchanged");
    assert_eq!(rig.table("_load_id,_row_no,x").await, ["1,1,a", "1,2,a", "1,3,b", "2,1,c", "2,2,a"]);
    assert!(rig.pipeline.rebuild(Losses::Refuse).await.unwrap_err().to_string().contains("log, which was overwritten"));
}

#[tokio::test]
async fn a_file_with_rejects_is_read_again_when_the_settings_change() {
    for configure in [by_time, PipelineBuilder::append] {
        let (sink, staging) = (MemorySink::new(), Staging::new().column("n", Type::Integer));
        let strict = Rig::new(sink.clone(), |builder| configure(builder).stager(staging.clone()));
        strict.put("clean", 1, "id,n,x; 0,1,a");
        assert_eq!(strict.load("a", 1, "id,n,x; 1,5,a; 2,none,a").await.rejected, 1);
        assert_eq!(strict.run().await.rows_read, 0);

        let staging = staging.null_values(["none"]).select(["id", "n"]);
        let lenient = Rig::on(strict.source.clone(), sink, |builder| configure(builder).stager(staging));
        assert_eq!(lenient.run().await.outcomes.to_string(), "1 inserted, 2 unchanged");
        assert_eq!(lines(&lenient.pipeline.rejects().await.unwrap(), "resolved_by"), ["3"]);
    }
}

#[tokio::test]
async fn a_key_that_no_file_has_is_an_error_that_names_the_nearest() {
    let sink = MemorySink::new();
    let rig = Rig::new(sink.clone(), |builder| builder.upsert(["contact_id"]));
    rig.put("a.csv", 1, "name,Contact No; Ada,1");
    let error = rig.pipeline.run().await.unwrap_err().to_string();
    assert_eq!(error, r#"a.csv: there is no key column "contact_id"; the nearest is "Contact No""#);
    assert_eq!(rig.pipeline.log().await.unwrap()[0].error.as_ref().unwrap().message, error);

    let report = rig.load("b.csv", 1, "contact_id; 1").await;
    assert_eq!((report.inserted, report.refused[0].file.as_str()), (1, "a.csv"));
    assert_eq!(rig.run().await.refused.len(), 1);
}

#[tokio::test]
async fn progress_ends_at_the_totals() {
    let (sender, receiver) = std::sync::mpsc::channel();
    let rig = rig(|builder| by_version(builder).on_progress(move |progress| sender.send(progress).unwrap()));
    rig.load("a", 1, "id,v; 1,1; 1,2; ,3").await;
    let seen: Vec<_> = receiver.try_iter().collect();
    let ends = [
        Progress::Reading { done: 1, total: 1 },
        Progress::Staging { done: 3, total: 3 },
        Progress::Merging { done: 3, total: 3 },
    ];
    assert_eq!(seen[2..], ends);
}

#[tokio::test]
async fn an_edit_is_seen_in_a_column_that_only_other_files_make_text() {
    let rig = rig(by_time);
    rig.load("other", 1, "id,release; 0,next").await;
    rig.load("a", 2, "id,release; 1,1.1").await;
    assert_eq!(rig.load("a", 3, "id,release; 1,1.10").await.updated, 1);
}

#[tokio::test]
async fn a_line_that_settles_a_doubt_lets_the_file_load() {
    let rig = rig(PipelineBuilder::append);
    assert_eq!(rig.load("a", 1, "on,n; 03/04/2025,1.125").await.refused.len(), 1);
    rig.load("a", 2, "on,n; 03/04/2025,1.125; 13/04/2025,0.5").await;
    assert_eq!(rig.table("on,n").await, ["2025-04-03,1.125", "2025-04-13,0.5"]);
}
