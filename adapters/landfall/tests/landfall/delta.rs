//! Delta tables on local disk and in memory.

mod features;
mod upkeep;
mod writers;

use std::path::Path;
use std::sync::{Arc, Mutex};

use landfall::adapter::async_trait;
use landfall::adapter::futures::stream::BoxStream;
use landfall::object_store::memory::InMemory;
use landfall::object_store::{self, ObjectStore, path::Path as Location};
use landfall::testing::Rig;
use landfall::{DeltaTable, PipelineBuilder, Progress};
use serde_json::{Value, json};

use crate::processes::{kill_and_run_again, race, ran_as_child};
use crate::site::{APPEND, Site, assert_says};

mod on_disk {
    use super::*;

    thread_local!(static SCRATCH: tempfile::TempDir = tempfile::tempdir().unwrap());

    fn fresh() -> DeltaTable {
        SCRATCH.with(|scratch| DeltaTable::local(scratch.path().join(rand::random::<u64>().to_string())))
    }

    landfall::sink_conformance!(fresh(), #[tokio::test]);

    mod with_vectors {
        landfall::sink_conformance!(crate::delta::on_disk::fresh().deletion_vectors(true), #[tokio::test]);
    }
}

pub(crate) fn by_version(builder: PipelineBuilder) -> PipelineBuilder {
    builder.upsert(["id"]).latest_by("v")
}

fn lake_site() -> Site {
    let site = Site::new("", "");
    site.configure("", APPEND, "delta:lake", "t");
    site
}

#[tokio::test]
async fn a_killed_run_leaves_nothing() {
    if !ran_as_child().await {
        kill_and_run_again("delta::a_killed_run_leaves_nothing", &lake_site()).await;
    }
}

#[tokio::test]
async fn racing_processes_load_each_row_once() {
    if !ran_as_child().await {
        race("delta::racing_processes_load_each_row_once", &lake_site(), 3).await;
    }
}

/// The actions of one kind in a commit.
fn actions(table: &Path, version: u64, kind: &str) -> Vec<Value> {
    let commit = std::fs::read_to_string(table.join(format!("_delta_log/{version:020}.json"))).unwrap();
    commit.lines().filter_map(|line| serde_json::from_str::<Value>(line).unwrap().get(kind).cloned()).collect()
}

fn commit(table: &Path, version: u64, actions: &[Value]) {
    let lines: String = actions.iter().map(|action| format!("{action}\n")).collect();
    std::fs::write(table.join(format!("_delta_log/{version:020}.json")), lines).unwrap();
}

/// A column of a table that another engine defines.
pub(crate) fn field(name: &str, kind: impl Into<Value>, metadata: Value) -> Value {
    json!({ "name": name, "type": kind.into(), "nullable": true, "metadata": metadata })
}

/// Makes an empty table as another engine would. `more` has further keys of its metadata.
pub(crate) fn define(table: &Path, features: &[&str], fields: &[Value], configuration: Value, more: Value) {
    std::fs::create_dir(table.join("_delta_log")).unwrap();
    let mut metadata = json!({
        "id": "x", "format": { "provider": "parquet", "options": {} }, "partitionColumns": [],
        "schemaString": json!({ "type": "struct", "fields": fields }).to_string(), "configuration": configuration,
    });
    metadata.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    let of_readers = ["columnMapping", "deletionVectors", "typeWidening", "variantType"];
    let readers: Vec<_> = features.iter().filter(|feature| of_readers.contains(feature)).collect();
    let protocol =
        json!({ "minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": readers, "writerFeatures": features });
    commit(table, 0, &[json!({ "protocol": protocol }), json!({ "metaData": metadata })]);
}

/// Moves the rows of the first commit to a file with another name, as another engine's OPTIMIZE does.
fn compact(table: &Path) {
    let (old, name) = (actions(table, 0, "add").remove(0), "größer [1].parquet");
    std::fs::copy(table.join(old["path"].as_str().unwrap()), table.join(name)).unwrap();
    let mut new = old.clone();
    (new["path"], new["dataChange"]) = (name.replace(' ', "%20").into(), false.into());
    commit(table, 1, &[json!({ "remove": { "path": old["path"], "dataChange": false } }), json!({ "add": new })]);
}

#[tokio::test]
async fn a_compaction_between_the_fetch_and_the_commit_leaves_one_open_row() {
    let scratch = tempfile::tempdir().unwrap();
    let (table, merges) = (scratch.path().to_path_buf(), Mutex::new(0));
    let intrude = move |progress| {
        let mut merges = merges.lock().unwrap();
        *merges += i32::from(matches!(progress, Progress::Merging { .. }));
        if matches!(progress, Progress::Merging { .. }) && *merges == 2 {
            compact(&table);
        }
    };
    let rig = Rig::new(DeltaTable::local(scratch.path()), |builder| {
        builder.history(["id"]).latest_by("v").on_progress(intrude)
    });
    rig.load("1", 1, "id,x,v; K,a,1").await;
    assert_eq!(rig.load("2", 2, "id,x,v; K,b,2").await.load_id, 2);
    let reopened = Rig::new(DeltaTable::local(scratch.path()), |builder| builder.history(["id"]).latest_by("v"));
    assert_eq!(reopened.table("x,_valid_from,_valid_to").await, ["a,1,2", "b,2,"]);
    assert_eq!(actions(scratch.path(), 2, "remove")[0]["path"], "größer%20[1].parquet");
}

#[tokio::test]
async fn only_files_that_may_hold_a_key_are_read_and_only_those_with_a_change_are_rewritten() {
    let scratch = tempfile::tempdir().unwrap();
    let rig = Rig::new(DeltaTable::local(scratch.path()), by_version);
    for (name, rows) in [("0", "id,x,v; a,1,1; c,1,1"), ("1", "id,x,v; b,1,1; d,1,1"), ("2", "id,x,v; y,1,1; z,1,1")] {
        rig.load(name, 1, rows).await;
    }
    let path_of = |version| actions(scratch.path(), version, "add")[0]["path"].as_str().unwrap().to_string();
    std::fs::write(scratch.path().join(path_of(2)), "").unwrap();
    assert_eq!(rig.load("3", 2, "id,x,v; c,1,1; d,2,2").await.outcomes.to_string(), "1 updated, 1 unchanged");
    assert_eq!(
        actions(scratch.path(), 3, "remove").iter().map(|remove| remove["path"].clone()).collect::<Vec<_>>(),
        [path_of(1)]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn small_files_are_compacted_and_the_bookkeeping_outlasts_the_logs_clean_up() {
    let scratch = tempfile::tempdir().unwrap();
    let rig = Rig::new(DeltaTable::local(scratch.path()), by_version);
    for number in 0..22 {
        rig.load(&number.to_string(), 1, &format!("id,v; {number},1")).await;
    }
    let count = |kind| (0..22).map(|version| actions(scratch.path(), version, kind).len()).sum::<usize>();
    assert!(count("add") - count("remove") <= 9);
    assert!(
        (0..22)
            .flat_map(|version| actions(scratch.path(), version, "remove"))
            .all(|remove| remove["dataChange"] == false)
    );

    (0..20).for_each(|version| {
        std::fs::remove_file(scratch.path().join(format!("_delta_log/{version:020}.json"))).unwrap()
    });
    let reopened = Rig::on(rig.source.clone(), DeltaTable::local(scratch.path()), by_version);
    assert_eq!((reopened.run().await.rows_read, reopened.table("id").await.len()), (0, 22));
}

#[tokio::test]
async fn a_row_moves_with_its_partition_and_a_partition_can_widen() {
    let scratch = tempfile::tempdir().unwrap();
    let table = || DeltaTable::local(scratch.path()).partition_by(["Sales Area"]);
    let rig = Rig::new(table(), by_version);
    rig.load("1", 1, "id,Sales Area,x,v; a,1,p,1; b,1,q,1; c,,r,1").await;
    rig.load("2", 2, "id,Sales Area,v; a,north/50% ü,2").await;
    assert_eq!(Rig::new(table(), by_version).table("id,Sales Area,x").await, ["a,north/50% ü,p", "b,1,q", "c,,r"]);
    assert!(scratch.path().join(format!("_delta_log/{:020}.checkpoint.parquet", 1)).exists());
    assert_eq!(actions(scratch.path(), 1, "metaData")[0]["partitionColumns"], json!(["Sales_Area"]));
}

/// A store that overwrites, whatever it is asked.
#[derive(Debug, Default)]
struct Careless(InMemory);

impl std::fmt::Display for Careless {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("careless")
    }
}

type Stored<T> = object_store::Result<T>;

#[async_trait]
impl ObjectStore for Careless {
    async fn put_opts(
        &self,
        at: &Location,
        payload: object_store::PutPayload,
        _: object_store::PutOptions,
    ) -> Stored<object_store::PutResult> {
        self.0.put_opts(at, payload, Default::default()).await
    }

    async fn put_multipart_opts(
        &self,
        at: &Location,
        options: object_store::PutMultipartOptions,
    ) -> Stored<Box<dyn object_store::MultipartUpload>> {
        self.0.put_multipart_opts(at, options).await
    }

    async fn get_opts(&self, at: &Location, options: object_store::GetOptions) -> Stored<object_store::GetResult> {
        self.0.get_opts(at, options).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Stored<Location>>) -> BoxStream<'static, Stored<Location>> {
        self.0.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Location>) -> BoxStream<'static, Stored<object_store::ObjectMeta>> {
        self.0.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Location>) -> Stored<object_store::ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Location, to: &Location, options: object_store::CopyOptions) -> Stored<()> {
        self.0.copy_opts(from, to, options).await
    }
}

#[tokio::test]
async fn a_store_that_cannot_commit_atomically_is_refused() {
    let rig = Rig::new(DeltaTable::new(Arc::new(Careless::default()), "t"), by_version);
    assert_says(&rig.pipeline.run().await.unwrap_err().to_string(), "cannot commit atomically");
}

#[tokio::test]
async fn a_partition_that_is_named_twice_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let rig = Rig::new(DeltaTable::local(folder.path()).partition_by(["c", "C"]), by_version);
    rig.put("1", 1, "id,v,c; a,1,x");
    assert_says(&rig.pipeline.run().await.unwrap_err().to_string(), "names \"C\" twice");
}
