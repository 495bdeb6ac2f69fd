//! Extracts that are the whole of a scope, and the policies.

use std::time::{Duration, SystemTime};

use landfall::testing::{Rig, lines};
use landfall::{Code, Database, Input, Losses, MemorySink, Pipeline, Together};

use crate::fixtures::{book, sheet};
use crate::site::{BY_ID, Site, assert_says};

/// Puts a file that was saved so many minutes ago.
fn put<'a>(site: &'a Site, name: &str, minutes: u64, text: &str) -> &'a Site {
    let file = std::fs::File::options().write(true).open(site.put(name, text).path("drop").join(name)).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(60 * minutes)).unwrap();
    site
}

fn rows(ids: std::ops::Range<u32>, region: &str) -> String {
    ids.map(|id| format!("{id},{region}\n")).collect()
}

#[tokio::test]
async fn the_brake_counts_each_scope_by_itself() {
    let site = Site::new("", &format!("{BY_ID}\nscope = 'region'"));
    put(&site, "a.csv", 9, &format!("id,region\n{}{}", rows(0..20, "North"), rows(100..300, "South"))).run().await;
    put(&site, "b.csv", 8, &format!("id,region\n{}{}", rows(0..5, "North"), rows(100..300, "South")));
    assert_says(&site.refusal().await, r#"for the scope "North", the snapshot lacks 15 of the 20 keys"#);
    site.set("", &format!("{BY_ID}\nscope = 'region'\naccept = 'b.csv'"));
    assert_eq!(site.run().await.removed, 15);
}

#[tokio::test]
async fn an_empty_file_empties_the_scope_of_its_name_only_with_accept() {
    for mode in [BY_ID, "type = 'history'\nkey = 'id'", "type = 'append'"] {
        let merge = |more| {
            format!("{mode}\nscope = 'region'\n{more}\n[columns]\nregion = {{ from = 'file', extract = '^(\\w+) ' }}")
        };
        let site = Site::new("", &merge(""));
        put(put(&site, "North 1.csv", 9, "id,x\n1,a\n"), "South 1.csv", 9, "id,x\n2,b\n").run().await;
        assert_says(&put(&site, "North 2.csv", 8, "id,x\n").refusal().await, "has no rows");
        site.set("", &merge("accept = 'North 2.csv'")).run().await;
        assert_eq!(lines(&site.pipeline().current().frame().await.unwrap(), "id,region"), ["2,South"], "{mode}");
    }
}

#[tokio::test]
async fn a_row_with_no_scope_is_rejected_and_a_mended_older_file_rolls_nothing_back() {
    let site = Site::new("", &format!("{BY_ID}\nscope = 'region'"));
    assert_says(&put(&site, "jan.csv", 9, "id,region,x\n1,North,a\n2,,a\n").reject().await, "scope column");
    put(&site, "south.csv", 8, "id,region,x\n3,South,a\n").run().await;
    assert_eq!(put(&site, "jan.csv", 7, "id,region,x\n1,North,b\n").loaded("id,x").await, ["1,b", "3,a"]);
    put(&site, "feb.csv", 6, "id,region,x\n1,North,c\n").run().await;
    assert_says(&put(&site, "jan.csv", 5, "id,region,x\n1,North,d\n").refusal().await, "after feb.csv had replaced it");
    assert_eq!(site.table("id,x").await, ["1,c", "3,a"]);
}

#[tokio::test]
async fn a_dated_file_that_is_corrected_in_place_loses_the_rows_that_it_no_longer_has() {
    for history in [false, true] {
        let rig = Rig::new(MemorySink::new(), |builder| {
            (if history { builder.history(["id"]) } else { builder.upsert(["id"]) }).scope(["region"])
        });
        rig.put_dated("north 1", 1, "id,region; 1,North; 2,North");
        rig.put_dated("north 2", 2, "id,region; 1,North; 2,North; 3,North; 4,North");
        rig.put_dated("south 2", 2, "id,region; 5,South");
        rig.run().await;
        rig.put_dated("north 2", 2, "id,region; 1,North");
        rig.put_dated("south 2", 2, "id,region; 5,South; 4,South");
        assert_eq!(rig.run().await.removed, 3);
        assert_eq!(
            lines(&rig.pipeline.current().frame().await.unwrap(), "id,region"),
            ["1,North", "4,South", "5,South"]
        );
    }
}

#[tokio::test]
async fn an_edited_file_replaces_its_own_appended_rows_wherever_it_has_moved() {
    let site = Site::new("", "type = 'append'\nscope = '_file'");
    put(put(&site, "a.csv", 9, "item,qty\ntea,1\ntea,1\n"), "b.csv", 9, "item,qty\nbun,1\n").run().await;
    let edit = put(&site, "a.csv", 8, "item,qty\ntea,2\n").run().await;
    assert_eq!(
        (edit.inserted, edit.removed, site.table("item,qty").await),
        (1, 2, vec!["bun,1".into(), "tea,2".into()])
    );
    site.pipeline().undo(edit.load_id, Losses::Refuse).await.unwrap();
    assert_eq!(site.loaded("item,qty").await, ["bun,1", "tea,1", "tea,1"]);

    std::fs::rename(site.path("drop/b.csv"), site.path("drop/kept.csv")).unwrap();
    site.run().await;
    put(&site, "b.csv", 7, "item,qty\njam,1\n").run().await;
    assert_eq!(
        put(&site, "kept.csv", 20, "item,qty\nbun,5\n").loaded("item,qty").await,
        ["bun,5", "jam,1", "tea,1", "tea,1"]
    );
}

#[tokio::test]
async fn an_order_that_comes_again_with_a_line_fewer_loses_it_with_its_header() {
    let site = Site::new("", "");
    let shop = Database::sqlite(site.path("out.db"));
    let orders = Pipeline::builder("orders").upsert(["po"]).sink(shop.table("orders")).build().unwrap();
    let items = Pipeline::builder("lines").upsert(["po", "n"]).scope(["po"]).sink(shop.table("lines")).build().unwrap();
    let load = async |headers: &[&str], rows: &[&str]| {
        let workbook = book([sheet("Orders", headers), sheet("Lines", rows)]);
        Together::new([&orders, &items]).load(Input::bytes("orders.xlsx", workbook)).await
    };
    let stored = || site.query("SELECT po || ' ' || total || ' ' || n FROM orders JOIN lines USING (po) ORDER BY 1");
    load(&["po|total", "A|3", "B|1"], &["po|n", "A|1", "A|2", "B|1"]).await.unwrap();
    assert!(load(&["total|note", "1|x"], &["po|n", "A|1"]).await.is_err());
    assert_eq!(stored(), ["A 3 1", "A 3 2", "B 1 1"]);
    assert_eq!(load(&["po|total", "A|1"], &["po|n", "A|1"]).await.unwrap()[1].removed, 1);
    assert_eq!(stored(), ["A 1 1", "B 1 1"]);
}

#[tokio::test]
async fn a_flagged_row_stays_with_its_values_until_its_key_returns() {
    let merge = format!("{BY_ID}\non_delete = 'flag'\ndeleted_when = {{ column = 'status', is = ['Closed'] }}");
    let site = Site::new("", &merge);
    put(&site, "1.csv", 9, "id,status\n1,Open\n2,Open\n").run().await;
    assert_eq!(put(&site, "2.csv", 8, "id,status\n1,closed\n").run().await.deleted, 1);
    let flagged = || site.query("SELECT id || status FROM t WHERE _deleted_at IS NOT NULL");
    assert_eq!((flagged(), site.pipeline().current().frame().await.unwrap().height()), (vec!["1Open".into()], 1));
    assert_eq!(put(&site, "3.csv", 7, "id,status\n1,Won\n").loaded("id,status").await, ["1,Won", "2,Open"]);
    assert!(flagged().is_empty());
    assert_eq!(put(&site, "4.csv", 6, "id,state\n1,Closed\n").run().await.refused[0].code, Code::MissingColumn);
}

#[tokio::test]
async fn a_history_that_ignores_its_version_still_places_a_late_row() {
    let rig = Rig::new(MemorySink::new(), |builder| builder.history(["id"]).latest_by("v").ignore_changes(["v"]));
    rig.load("1", 1, "id,x,v; 1,a,1; 1,a,5").await;
    assert_eq!(rig.table("x,_valid_from,_valid_to").await, ["a,1,"]);
    rig.load("2", 2, "id,x,v; 1,b,3").await;
    assert_eq!(rig.table("x,_valid_from,_valid_to").await, ["a,1,3", "a,5,", "b,3,5"]);
}

#[tokio::test]
async fn kept_blanks_are_filled_from_a_duplicate_that_loses() {
    let site = Site::new("", &format!("{BY_ID}\nlatest_by = 'v'\nblanks = 'keep'"));
    assert_eq!(site.put("a.csv", "id,v,x,y\n1,3,,c\n1,1,a,a\n1,2,b,\n").loaded("x,y").await, ["b,c"]);
}
