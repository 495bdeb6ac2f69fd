//! Compaction, manifests and vacuum.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use landfall::DeltaTable;
use landfall::testing::Rig;
use serde_json::{Value, json};

use super::{actions, by_version, commit, define, field};

fn named(folder: &Path, start: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with(start)).collect()
}

#[tokio::test]
async fn compaction_keeps_the_text_of_a_partition() {
    let scratch = tempfile::tempdir().unwrap();
    let fields = [field("id", "long", json!({})), field("at", "timestamp", json!({}))];
    define(scratch.path(), &[], &fields, json!({}), json!({ "partitionColumns": ["at"] }));
    let rig = || Rig::new(DeltaTable::local(scratch.path()), |builder| builder.upsert(["id"]));
    for version in 1..=9 {
        rig().load(&version.to_string(), 1, &format!("id,at; {version},2025-01-01T00:00:00Z")).await;
        let entry = scratch.path().join(format!("_delta_log/{version:020}.json"));
        if version < 9 {
            fs::write(&entry, fs::read_to_string(&entry).unwrap().replace("01T00:00:00Z", "01 00:00:00")).unwrap();
        }
    }
    let joined = actions(scratch.path(), 9, "add").into_iter().find(|add| add["dataChange"] == false).unwrap();
    assert_eq!(joined["partitionValues"]["at"], "2025-01-01 00:00:00");
}

#[tokio::test]
async fn a_manifest_lists_only_what_it_retires_and_that_goes_an_hour_later() {
    let scratch = tempfile::tempdir().unwrap();
    let rig = || Rig::new(DeltaTable::local(scratch.path()), by_version);
    for number in 0..6 {
        rig().load(&number.to_string(), 1, &format!("id,v; {number},1")).await;
    }
    let manifests = || named(&scratch.path().join("_landfall_"), "manifest-");
    for path in manifests() {
        let mut manifest: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let retired = manifest["retired"].as_array_mut().unwrap();
        assert!(retired.iter().filter(|file| file[0].as_str().unwrap().contains("manifest-")).count() <= 1);
        retired.iter_mut().for_each(|file| file[1] = "2020-01-01T00:00:00Z".into());
        manifest["swept"] = "2020-01-01T00:00:00Z".into();
        fs::write(path, manifest.to_string()).unwrap();
    }
    rig().load("6", 1, "id,v; 6,1").await;
    assert_eq!((manifests().len(), rig().pipeline.log().await.unwrap().len()), (2, 7));
}

#[tokio::test]
async fn vacuum_deletes_what_no_version_within_the_retention_has() {
    let scratch = tempfile::tempdir().unwrap();
    let table = scratch.path();
    let rig = || Rig::new(DeltaTable::local(table).deletion_vectors(true), by_version);
    rig().load("1", 1, "id,v; a,1; b,1; c,1; d,1; e,1").await;
    rig().load("2", 2, "id,v; a,2").await;
    rig().load("3", 3, "id,v; a,3; b,2").await;
    fs::create_dir_all(table.join("inner/_delta_log")).unwrap();
    let others = ["part-died.parquet", "export.parquet", "inner/part-1.parquet", "inner/_delta_log/0.json"];
    others.iter().for_each(|name| fs::write(table.join(name), "x").unwrap());
    let long_ago = SystemTime::now() - Duration::from_secs(8 * 24 * 3600);
    for path in [named(table, "part-"), named(table, "deletion_"), others.map(|name| table.join(name)).into()].concat()
    {
        fs::File::options().write(true).open(path).unwrap().set_modified(long_ago).unwrap();
    }
    let count = || ["part-", "deletion_vector_"].map(|start| named(table, start).len());
    assert_eq!((rig().pipeline.vacuum().await.unwrap().files, count()), (1, [4, 2]));

    let mut metadata = actions(table, 0, "metaData").remove(0);
    metadata["configuration"]["delta.deletedFileRetentionDuration"] = "interval 0 seconds".into();
    commit(table, 3, &[json!({ "metaData": metadata })]);
    assert_eq!((rig().pipeline.vacuum().await.unwrap().files, count()), (2, [3, 1]));
    assert_eq!(rig().table("id,v").await, ["a,3", "b,2", "c,1", "d,1", "e,1"]);
    assert!(others[1..].iter().all(|name| table.join(name).exists()));
}

#[tokio::test]
async fn vacuum_knows_a_live_file_however_its_folder_is_spelt() {
    let scratch = tempfile::tempdir().unwrap();
    let fields = ["id", "area"].map(|name| field(name, "string", json!({})));
    let retention = json!({ "delta.deletedFileRetentionDuration": "interval 0 seconds" });
    define(scratch.path(), &[], &fields, retention, json!({ "partitionColumns": ["area"] }));
    let rig = Rig::new(DeltaTable::local(scratch.path()), |builder| builder.upsert(["id"]));
    rig.load("1", 1, "id,area; a,north/50% ü; b,South; c,#1").await;
    rig.load("2", 2, "id,area; c,").await;
    fs::rename(scratch.path().join("area=South"), scratch.path().join("area=south")).unwrap();
    assert_eq!(rig.pipeline.vacuum().await.unwrap().files, 1);
    fs::rename(scratch.path().join("area=south"), scratch.path().join("area=South")).unwrap();
    assert_eq!(rig.table("id,area").await, ["a,north/50% ü", "b,South", "c,"]);
}
