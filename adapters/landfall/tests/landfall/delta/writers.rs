//! Commits that another engine makes during a run.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use landfall::testing::Rig;
use landfall::{DeltaTable, Progress};
use serde_json::{Value, json};

use super::{actions, by_version, commit};

/// Copies a file of these rows into a table, and gives the action that would add it.
async fn brought(table: &Path, rows: &str) -> Value {
    let elsewhere = tempfile::tempdir().unwrap();
    Rig::new(DeltaTable::local(elsewhere.path()), by_version).load("0", 1, rows).await;
    let add = actions(elsewhere.path(), 0, "add").remove(0);
    let path = add["path"].as_str().unwrap();
    std::fs::copy(elsewhere.path().join(path), table.join(path)).unwrap();
    json!({ "add": add })
}

/// A rig in whose merges something happens, and the number of those merges so far.
fn disturbed(table: &Path, intrude: impl Fn(&Path, u64) + Send + Sync + 'static) -> (Rig, Arc<AtomicU64>) {
    let (merges, path) = (Arc::new(AtomicU64::new(0)), PathBuf::from(table));
    let counted = merges.clone();
    let watch = move |progress| {
        if matches!(progress, Progress::Merging { .. }) {
            intrude(&path, counted.fetch_add(1, SeqCst));
        }
    };
    (Rig::new(DeltaTable::local(table), |builder| by_version(builder).on_progress(watch)), merges)
}

#[tokio::test]
async fn an_append_costs_no_second_merge_unless_it_brings_the_same_key() {
    for (theirs, merged, rows) in
        [("id,x,v; z,9,1", 1, &["a,2", "b,2", "z,9"][..]), ("id,x,v; b,9,1", 2, &["a,2", "b,2"])]
    {
        let scratch = tempfile::tempdir().unwrap();
        let fresh = || Rig::new(DeltaTable::local(scratch.path()), by_version);
        fresh().load("1", 1, "id,x,v; a,1,1").await;
        let add = brought(scratch.path(), theirs).await;
        let (rig, merges) = disturbed(scratch.path(), move |table, merges| {
            if merges == 0 {
                commit(table, 1, std::slice::from_ref(&add));
                commit(table, 2, &[json!({ "commitInfo": {} })]);
            }
        });
        rig.load("2", 2, "id,x,v; a,2,2; b,2,2").await;
        assert_eq!(merges.load(SeqCst), merged);
        assert_eq!(rig.table("id,x").await, rows);
        assert_eq!(fresh().table("id,x").await, rows);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_into_a_log_that_was_cleaned_meanwhile_is_made_again() {
    let scratch = tempfile::tempdir().unwrap();
    let (table, later) = (scratch.path().join("t"), scratch.path().join("later"));
    let fresh = || Rig::new(DeltaTable::local(&table), by_version);
    for number in 0..21 {
        fresh().load(&number.to_string(), 1, &format!("id,v; k{number},1")).await;
    }
    // The run starts from version 0, and then finds only a checkpoint of version 20.
    let log = table.join("_delta_log");
    std::fs::rename(&log, &later).unwrap();
    std::fs::create_dir(&log).unwrap();
    let name = |version: u64| format!("{version:020}.json");
    std::fs::rename(later.join(name(0)), log.join(name(0))).unwrap();
    (1..20).for_each(|version| std::fs::remove_file(later.join(name(version))).unwrap());
    let (rig, merges) = disturbed(&table, move |_, merges| {
        if merges == 0 {
            std::fs::remove_dir_all(&log).unwrap();
            std::fs::rename(&later, &log).unwrap();
        }
    });
    rig.load("new", 2, "id,v; new,1").await;
    assert_eq!((merges.load(SeqCst), fresh().table("id").await.len()), (2, 22));
}
