use landfall_core::testing::{Rig, day, lines};
use landfall_core::{MemorySink, Pipeline};

use crate::{by_time, by_version, orders, rig};

#[tokio::test]
async fn a_later_file_with_an_older_version_is_stale() {
    let rig = rig(by_version);
    rig.load("1", 1, "id,status,v; 7,paid,5").await;
    assert_eq!(rig.load("2", 2, "id,status,v; 7,draft,3").await.outcomes.to_string(), "1 stale");
    assert_eq!(rig.table("status").await, ["paid"]);
}

#[tokio::test]
async fn the_newest_row_of_a_file_wins_wherever_it_stands() {
    let rig = rig(by_version);
    rig.load("1", 1, "id,x,v; 4,a,1").await;
    assert_eq!(rig.load("2", 2, "id,x,v; 4,c,3; 4,b,2").await.outcomes.to_string(), "1 updated, 1 duplicates");
    assert_eq!(rig.table("x,_file,_line").await, ["c,2,2"]);
}

#[tokio::test]
async fn an_equal_value_at_a_newer_version_keeps_out_the_version_between() {
    let rig = rig(by_version);
    for (name, row) in [("1", "1,a,1"), ("2", "1,a,3"), ("3", "1,b,2")] {
        rig.load(name, 1, &format!("id,x,v; {row}")).await;
    }
    assert_eq!(rig.table("x,v").await, ["a,3"]);
}

#[tokio::test]
async fn key_parts_are_never_run_together_and_never_empty() {
    let rig = rig(|builder| builder.upsert(["shop", "bin"]));
    let report = rig.load("stock.csv", 1, "shop,bin; PO4,56; PO45,6; PO4, ").await;
    assert_eq!(rig.table("shop,bin").await, ["PO4,56", "PO45,6"]);
    assert_eq!(report.rejects[0].to_string(), r#"stock.csv, cell B4: key column "bin" is empty"#);
    assert_eq!(lines(&rig.pipeline.rejects().await.unwrap(), "cell,row"), [r#"B4,{"shop":"PO4","bin":" "}"#]);
}

#[tokio::test]
async fn a_deleted_row_stays_gone_when_its_last_version_comes_again() {
    let rig = rig(|builder| by_version(builder).deleted_when("gone"));
    rig.load("1", 1, "id,x,v,gone; 9,x,1,").await;
    assert_eq!(
        rig.load("2", 2, "id,x,v,gone; 9,y,2,; 9,,3,true").await.outcomes.to_string(),
        "1 deleted, 1 duplicates"
    );
    assert_eq!(rig.load("3", 3, "id,x,v,gone; 9,y,2,").await.outcomes.to_string(), "1 stale");
    let explanation = rig.pipeline.explain(&["9"]).await.unwrap().to_string();
    assert_eq!(explanation, "no row has this key\ndeleted by 2, line 3, in load 2\n  version: 3");
}

#[tokio::test]
async fn a_missing_column_stays_and_an_empty_cell_clears() {
    for together in [false, true] {
        let rig = rig(by_version);
        rig.put("1", 1, "id,phone,city,v; 1,0123,Leeds,1");
        if !together {
            rig.run().await;
        }
        let report = rig.load("2", 2, "id,city,v; 1,,2").await;
        assert_eq!(rig.table("phone,city,v").await, ["0123,,2"]);
        assert_eq!(report.drift[0].to_string(), r#"column "phone" is missing"#);
    }
}

#[tokio::test]
async fn a_tie_goes_to_the_later_extract_then_the_later_path_then_the_later_row() {
    for order in orders(&[("z", 1, "1,early,5"), ("a", 2, "1,first path,5"), ("b", 2, "1,first row,5; 1,winner,5")]) {
        let (rig, mut ties) = (rig(by_version), 0);
        for (name, day, rows) in order {
            ties += rig.load(name, day, &format!("id,x,v; {rows}")).await.ties;
        }
        assert_eq!((rig.table("x").await, ties), (vec!["winner".into()], 3));
    }
}

#[tokio::test]
async fn keys_are_text_trimmed_and_guids_match_in_any_spelling() {
    let rig = rig(by_time);
    rig.load("1", 1, "id,x; 0580,a; 580,a; {0A1B2C3D-0000-4000-8000-00000000ABCD},a; a\u{a0}b,a").await;
    let report = rig.load("2", 2, "id,x;  580\u{a0},b; 0a1b2c3d-0000-4000-8000-00000000abcd,b; a b,b").await;
    assert_eq!(report.updated, 3);
    assert_eq!(rig.table("id,x").await, ["0580,a", "0a1b2c3d-0000-4000-8000-00000000abcd,b", "580,b", "a b,b"]);
    assert_eq!(rig.pipeline.explain(&[" 580"]).await.unwrap().rows[0].line, Some(2));
}

#[tokio::test]
async fn two_pipelines_share_a_table_and_its_tombstones_but_not_their_ledgers() {
    let sink = MemorySink::new();
    let first = Rig::new(sink.clone(), |builder| by_version(builder).deleted_when("gone"));
    first.load("a", 1, "id,v,gone; 1,5,true").await;
    let second = by_version(Pipeline::builder("second").source(first.source.clone()).sink(sink)).build().unwrap();
    first.source.put("b", day(2), &landfall_core::polars::df!("id" => [1, 2], "v" => [4, 4]).unwrap()).unwrap();
    first.source.remove("a");
    assert_eq!(second.run().await.unwrap().outcomes.to_string(), "1 inserted, 1 stale");
    assert_eq!(first.run().await.outcomes.to_string(), "1 unchanged, 1 stale");
    let losses = second.rebuild(landfall_core::Losses::Refuse).await.unwrap_err().to_string();
    assert!(losses.contains(r#"the rows that pipeline "test" loaded"#), "{losses}");
}
