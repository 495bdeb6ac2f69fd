//! The journal: `diff`, `undo`, `erase`, and a rebuild that keeps its table.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use landfall::adapter::futures::TryStreamExt;
use landfall::testing::{Rig, day};
use landfall::{Dashboard, Database, ErrorKind, Losses, MemorySink, Pipeline, Snapshot};

use crate::site::{APPEND, BY_ID, Site, assert_says};

async fn diff(pipeline: &Pipeline, load_id: i64) -> Vec<String> {
    pipeline.diff(load_id).map_ok(|change| change.to_string()).try_collect().await.unwrap()
}

#[tokio::test]
async fn each_load_shows_its_own_changes_whatever_came_after() {
    let rig =
        Rig::new(MemorySink::new(), |builder| builder.upsert(["id"]).snapshot(Snapshot::File).max_delete_share(1.0));
    rig.load("1", 1, "id,x; 1,a; 2,b").await;
    rig.load("2", 2, "id,x; 1,c; 3,d").await;
    rig.load("3", 3, "id,x; 1,e; 3,d").await;
    assert_eq!(diff(&rig.pipeline, 1).await, [r#"insert id=1: x "a""#, r#"insert id=2: x "b""#]);
    assert_eq!(
        diff(&rig.pipeline, 2).await,
        [r#"update id=1: x "a" → "c""#, r#"delete id=2: x "b""#, r#"insert id=3: x "d""#]
    );
    assert_eq!(diff(&rig.pipeline, 3).await, [r#"update id=1: x "c" → "e""#]);
    let page = Dashboard::new("t").pipeline(&rig.pipeline).render().await.unwrap();
    assert_says(&page, "<td>id=1</td><td>x</td><td>a</td><td>c</td>");
    assert_says(&page, "<td>id=2</td><td>(deleted row)</td><td>x: b</td><td></td>");
}

#[tokio::test]
async fn an_undone_file_stays_out_until_it_changes_and_an_undo_can_be_undone() {
    let site = Site::new("", BY_ID);
    site.put("a.csv", "id,x\n1,5\n2,5\n").run().await;
    let typo = site.put("b.csv", "id,x\n1,500\n3,1\n").run().await.load_id;
    let preview = site.pipeline().preview_undo(typo).await.unwrap();
    assert_eq!((preview.changes.len(), site.table("x").await.len()), (2, 3));
    let undo = site.pipeline().undo(typo, Losses::Refuse).await.unwrap();
    assert_eq!((undo.undoes, site.loaded("id,x").await), (Some(typo), vec!["1,5".into(), "2,5".into()]));
    assert!(site.pipeline().undo(typo, Losses::Refuse).await.is_err());

    let redo = site.pipeline().undo(undo.load_id, Losses::Refuse).await.unwrap();
    assert_eq!(site.loaded("id,x").await, ["1,500", "2,5", "3,1"]);
    site.pipeline().undo(redo.load_id, Losses::Refuse).await.unwrap();
    assert_eq!(site.put("b.csv", "id,x\n1,50\n3,1\n").loaded("id,x").await, ["1,50", "2,5", "3,1"]);
}

#[tokio::test]
async fn an_undo_asks_before_it_overwrites_what_someone_has_edited() {
    let site = Site::new("", BY_ID);
    site.put("a.csv", "id,x\n1,5\n").run().await;
    let load_id = site.put("b.csv", "id,x\n1,6\n").run().await.load_id;
    site.database().execute_batch("UPDATE t SET x = 7").unwrap();
    assert_eq!(site.pipeline().undo(load_id, Losses::Refuse).await.unwrap_err().kind(), ErrorKind::Unconfirmed);
    assert_eq!(site.table("x").await, ["7"]);
    site.pipeline().undo(load_id, Losses::Accept).await.unwrap();
    assert_eq!(site.table("x").await, ["5"]);
}

#[tokio::test]
async fn a_load_leaves_the_journal_after_its_days() {
    let today = Arc::new(AtomicI64::new(10));
    let clock = {
        let today = today.clone();
        move || day(today.load(SeqCst))
    };
    let rig = Rig::new(MemorySink::new(), |builder| builder.upsert(["id"]).keep_changes_days(2).clock(clock));
    rig.load("1", 1, "id,x; 1,a").await;
    rig.load("2", 2, "id,x; 1,b").await;
    today.store(13, SeqCst);
    rig.load("3", 3, "id,x; 1,c").await;
    assert_says(&rig.pipeline.undo(2, Losses::Accept).await.unwrap_err().to_string(), "journal");
    rig.pipeline.undo(3, Losses::Refuse).await.unwrap();
    assert_eq!(rig.table("x").await, ["b"]);

    let none = Rig::new(MemorySink::new(), |builder| builder.upsert(["id"]).keep_changes_days(0));
    none.load("1", 1, "id,x; 1,a").await;
    none.load("2", 2, "id,x; 1,b").await;
    assert_says(&none.pipeline.undo(2, Losses::Accept).await.unwrap_err().to_string(), "journal");
}

#[tokio::test]
async fn an_erased_key_is_in_no_table_and_no_undo_brings_it_back() {
    for merge in [BY_ID, "type = 'history'\nkey = 'id'", &format!("{APPEND}\nkey = 'id'")] {
        let site = Site::new("", &format!("{merge}\n[columns]\nn = {{ type = 'integer' }}"));
        site.put("a.csv", "id,name,n\nkept,Bo,1\nada,Lovelace,1\n").run().await;
        let second = site.put("b.csv", "id,name,n\nada,Lovelace,2\nkept,Bo,2\n").run().await.load_id;
        site.put("c.csv", "id,name,n\nada,Lovelace,many\nnew,Cy,1\n").run().await;
        site.pipeline().erase(&["ada"]).await.unwrap();
        assert!(diff(&site.pipeline(), second).await.iter().all(|change| !change.contains("ada")));
        site.pipeline().undo(second, Losses::Refuse).await.unwrap();
        assert_eq!(site.loaded("id,n").await, ["kept,1", "new,1"], "{merge}");
        site.database().execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
        assert!(!String::from_utf8_lossy(&std::fs::read(site.path("out.db")).unwrap()).contains("Lovelace"), "{merge}");
    }
}

/// `execute` runs statements, and gives the first column of their rows.
pub(crate) async fn check_rebuild(database: Database, table: &str, execute: impl AsyncFn(String) -> Vec<String>) {
    let rig = Rig::new(database.table(table), |builder| builder.upsert(["id"]));
    rig.load("1", 1, "id,name,day,slip; 1,a,2025-01-05,x").await;
    execute(format!("ALTER TABLE {table} ADD mine bigint")).await;
    execute(format!("CREATE VIEW {table}_view AS SELECT name, mine FROM {table}")).await;
    rig.source.remove("1");
    rig.put("2", 2, "id,name,day; 2,b,7");
    rig.pipeline.rebuild(Losses::Accept).await.unwrap();
    assert_eq!(execute(format!("SELECT name FROM {table}_view")).await, ["b"]);
    assert_eq!(rig.table("id,day,mine").await, ["2,7,"]);
    assert!(rig.pipeline.rows().await.unwrap().column("slip").is_err());
}

#[tokio::test]
async fn a_rebuild_keeps_the_table_with_its_views_and_added_columns() {
    let site = Site::new("", "");
    check_rebuild(Database::sqlite(site.path("out.db")), "t", async |sql| site.query(&sql)).await;
}
