//! Each kind of load gives the table and the report that one machine gives.

use landfall::adapter::futures::{StreamExt, TryStreamExt};
use landfall::object_store::ObjectStoreExt;
use landfall::{Code, Database, DeltaTable, Folder, KeyCase, Losses, MemorySource, Pipeline, Snapshot};

use super::{InProcess, Twins};

/// Orders in a scattered order. One in 500 has a date that is none.
pub(super) fn orders(ids: impl Iterator<Item = u32>, edition: u32) -> String {
    let line = |id: u32| {
        let day = if id % 500 == 7 + edition { "soon".into() } else { format!("2025-03-{:02}", 1 + id % 28) };
        let region = ["north", "south", "east"][id as usize % 3];
        format!(
            "{id},{region},{day},{},\"Order {id}, for\nthe {region}\"\n",
            id % 97 + if id.is_multiple_of(5) { edition } else { 0 }
        )
    };
    let mut ids: Vec<_> = ids.collect();
    ids.sort_by_key(|id| id.wrapping_mul(2_654_435_761));
    ids.into_iter().map(line).fold("id,region,day,units,note\n".into(), |text, line| text + &line)
}

async fn changes(pipeline: &Pipeline, load_id: i64) -> Vec<String> {
    let mut changes: Vec<_> = pipeline.diff(load_id).map_ok(|change| change.to_string()).try_collect().await.unwrap();
    changes.sort();
    changes
}

/// Loads three files, of which the last is late, and takes the second back.
async fn three_files(twins: &Twins) {
    twins.put("a.csv", 2, orders(0..2000, 0));
    assert_eq!(twins.run().await.rejected, 4);
    twins.put("b.csv", 3, orders(100..2200, 1));
    let second = twins.run().await;
    assert!(second.refused.is_empty(), "{second}");
    assert!(twins.executor.take("merge").iter().all(|tasks| *tasks > 1));
    twins.put("c.csv", 1, orders(50..2050, 2));
    twins.run().await;
    assert_eq!(twins.run().await.rows_read, 0);
    assert_eq!(changes(&twins.shared, second.load_id).await, changes(&twins.alone, second.load_id).await);
    for pipeline in [&twins.alone, &twins.shared] {
        pipeline.undo(second.load_id, Losses::Refuse).await.unwrap();
    }
    twins.assert_alike().await;
}

#[tokio::test]
async fn upserts() {
    three_files(&Twins::new(|builder| builder.upsert(["id"]))).await;
}

#[tokio::test]
async fn snapshots_into_partitions() {
    let table = |table: DeltaTable| table.partition_by(["region"]);
    three_files(&Twins::with_tables(table, |builder| builder.upsert(["id"]).snapshot(Snapshot::File))).await;
}

#[tokio::test]
async fn a_history_of_snapshots_with_vectors() {
    let table = |table: DeltaTable| table.deletion_vectors(true);
    three_files(&Twins::with_tables(table, |builder| builder.history(["id"]).snapshot(Snapshot::File))).await;
}

#[tokio::test]
async fn scopes_with_keys_in_any_case() {
    three_files(&Twins::new(|builder| builder.upsert(["note"]).key_case(KeyCase::Ignore).scope(["region"]))).await;
}

#[tokio::test]
async fn appended_rows_get_the_same_numbers() {
    three_files(&Twins::new(|builder| builder.append())).await;
    three_files(&Twins::new(|builder| builder.append().scope(["region"]))).await;
}

#[tokio::test]
async fn the_brake_counts_the_absences_of_all_tasks() {
    let twins = Twins::new(|builder| builder.upsert(["id"]).snapshot(Snapshot::File).max_delete_share(0.2));
    twins.put("a.csv", 1, orders(0..3000, 0));
    twins.run().await;
    twins.put("b.csv", 2, orders((0..3000).filter(|id| id % 4 != 0), 0));
    let refused = twins.run().await.refused;
    assert_eq!(refused[0].code, Code::Brake);
    assert!(refused[0].reason.contains("lacks 750 of the 2994 keys"), "{refused:?}");
}

#[tokio::test]
async fn an_edit_gives_only_its_new_rows_and_resolves_its_rejects() {
    for appends in [false, true] {
        let twins = Twins::new(move |builder| if appends { builder.append() } else { builder.upsert(["id"]) });
        twins.put("a.csv", 1, orders(0..2000, 0));
        twins.put("b.csv", 2, orders(1000..3000, 1));
        twins.run().await;
        twins.put("a.csv", 3, orders(0..2000, 0).replace("soon", "2025-04-01"));
        let report = twins.run().await;
        assert_eq!((report.inserted + report.updated, report.open_rejects), (4, 4), "{report}");
        twins.put("copy of b.csv", 4, orders(1000..3000, 1));
        assert_eq!(twins.run().await.refused[0].code, Code::Copy);
    }
}

#[tokio::test]
async fn one_machine_knows_a_file_that_was_read_in_splits() {
    let twins = Twins::new(|builder| builder.append());
    twins.put("a.csv", 1, orders(0..4000, 0));
    let load_id = twins.run().await.load_id;
    assert_eq!(twins.executor.take("profile"), [4]);
    twins.shared.undo(load_id, Losses::Refuse).await.unwrap();
    twins.put("a.csv", 2, orders(0..4000, 0));
    assert_eq!(twins.shared.run().await.unwrap().skipped[0].reason, "its load, 1, was undone");
}

#[tokio::test]
#[ignore = "needs an S3 server"]
async fn the_folder_and_the_table_can_be_on_s3() {
    let (store, name) = (crate::servers::stores::s3().0, crate::servers::new_name());
    let (folder, table) =
        (Folder::new(store.clone(), format!("{name}/in")), DeltaTable::new(store.clone(), format!("{name}/t")));
    let build = move || {
        let builder = Pipeline::builder("test").source(folder.clone()).sink(table.clone());
        builder.upsert(["id"]).memory(super::MEMORY).build().unwrap()
    };
    let (pipeline, executor) = (build(), InProcess::new(4, build));
    for (edition, inserted, updated) in [(0, 3992, 0), (1, 8, 800)] {
        store.put(&format!("{name}/in/{edition}.csv").into(), orders(0..4000, edition).into()).await.unwrap();
        let report = pipeline.run_on(&executor).await.unwrap();
        assert_eq!((report.inserted, report.updated, executor.take("profile")), (inserted, updated, vec![4]));
    }
    assert_eq!(pipeline.rows().await.unwrap().height(), 4000);
    assert_eq!(store.list(Some(&format!("{name}/t/_landfall_/runs").into())).count().await, 0);
}

#[tokio::test]
async fn tasks_widen_the_stored_rows() {
    let twins = Twins::new(|builder| builder.upsert(["id"]));
    twins.put("a.csv", 1, orders(0..2000, 0));
    twins.run().await;
    twins.put("b.csv", 2, "id,region,day,units,note,extra\n5,west,2025-03-01,2.5,x,y\n");
    assert_eq!(twins.run().await.drift.len(), 2);
    assert_eq!(twins.executor.take("widen"), [4]);
}

#[tokio::test]
async fn a_worker_with_other_settings_refuses_its_task() {
    let twins = Twins::new(|builder| builder.upsert(["id"]));
    twins.put("a.csv", 1, orders(0..10, 0));
    let (place, table) = (twins.place.path().to_path_buf(), DeltaTable::local(twins.table()));
    let others = InProcess::new(2, move || super::pipeline(&place, table.clone(), |builder| builder.history(["id"])));
    let error = twins.shared.run_on(&others).await.unwrap_err();
    assert_eq!(error.to_string(), "the worker's pipeline has other settings than the coordinator's");
}

#[tokio::test]
async fn only_files_into_delta_are_shared() {
    let twins = Twins::new(|builder| builder.upsert(["id"]));
    let builder = || Pipeline::builder("test").upsert(["id"]);
    let database = builder().source(MemorySource::files()).sink(Database::sqlite(twins.table()).table("test"));
    let query = builder().source(MemorySource::queries()).sink(DeltaTable::local(twins.table()));
    for (builder, cause) in [(database, "a cluster loads into Delta Lake"), (query, "the source is a query")] {
        let error = builder.build().unwrap().run_on(&twins.executor).await.unwrap_err();
        assert!(error.to_string().ends_with(cause), "{error}");
    }
}
