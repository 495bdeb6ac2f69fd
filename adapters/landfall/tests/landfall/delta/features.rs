//! Table features.

use landfall::testing::Rig;
use landfall::{DeltaTable, Losses};
use serde_json::{Value, json};

use super::{actions, by_version, commit, define, field};
use crate::site::assert_says;

fn id_x_v() -> [Value; 3] {
    [("id", "string"), ("x", "long"), ("v", "long")].map(|(name, kind)| field(name, kind, json!({})))
}

fn stats(add: &Value) -> Value {
    serde_json::from_str(add["stats"].as_str().unwrap()).unwrap()
}

#[tokio::test]
async fn a_vector_hides_changed_rows_until_their_file_is_mostly_deleted() {
    let scratch = tempfile::tempdir().unwrap();
    let rig = |asks| {
        Rig::new(DeltaTable::local(scratch.path()).deletion_vectors(asks), |builder| {
            by_version(builder).deleted_when("gone")
        })
    };
    rig(true).load("1", 1, "id,x,v,gone; a,1,1,; b,1,1,; c,1,1,; d,1,1,; e,1,1,").await;
    let (first, of) =
        (actions(scratch.path(), 0, "add").remove(0), |version, kind| actions(scratch.path(), version, kind));
    rig(false).load("2", 2, "id,x,v,gone; b,2,2,").await;
    rig(false).load("3", 3, "id,x,v,gone; d,,2,yes").await;
    let (removed, added) = (of(2, "remove").remove(0), of(2, "add").remove(0));
    assert_eq!([&removed["path"], &added["path"]], [&first["path"]; 2]);
    assert_eq!([&removed, &added].map(|file| file["deletionVector"]["cardinality"].clone()), [1, 2]);
    assert_eq!((stats(&added)["numRecords"].clone(), stats(&added)["tightBounds"].clone()), (json!(5), json!(false)));
    assert_eq!(rig(false).table("id,x").await, ["a,1", "b,2", "c,1", "e,1"]);

    rig(false).load("4", 4, "id,x,v,gone; e,3,2,").await;
    assert!(of(3, "add").iter().all(|add| add["path"] != first["path"] && add["deletionVector"].is_null()));
    assert_eq!(rig(false).table("id,x").await, ["a,1", "b,2", "c,1", "e,3"]);
}

#[tokio::test]
async fn a_mapped_column_keeps_its_values_under_a_new_name() {
    for mode in ["name", "id"] {
        let scratch = tempfile::tempdir().unwrap();
        let mapped = |(name, id): (&str, i64)| {
            let physical = format!("col-{id}");
            field(name, "string", json!({ "delta.columnMapping.id": id, "delta.columnMapping.physicalName": physical }))
        };
        let fields = [("id", 1), ("Sales Area", 2), ("old", 4)].map(mapped);
        let configuration = json!({ "delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "4" });
        define(
            scratch.path(),
            &["columnMapping"],
            &fields,
            configuration,
            json!({ "partitionColumns": ["Sales Area"] }),
        );
        let rig = || Rig::new(DeltaTable::local(scratch.path()), |builder| builder.upsert(["id"]));
        rig().load("1", 1, "id,Sales Area,old,Unit Price; a,north,p,1; b,north,q,2").await;
        let add = actions(scratch.path(), 1, "add").remove(0);
        assert_eq!(
            (&add["partitionValues"], &stats(&add)["maxValues"]["col-4"]),
            (&json!({ "col-2": "north" }), &json!("q"))
        );

        let mut metadata = actions(scratch.path(), 1, "metaData").remove(0);
        assert_eq!(metadata["configuration"]["delta.columnMapping.maxColumnId"], "5");
        metadata["schemaString"] = metadata["schemaString"].as_str().unwrap().replace("\"old\"", "\"new\"").into();
        commit(scratch.path(), 2, &[json!({ "metaData": metadata })]);
        rig().load("2", 2, "id,Sales Area; a,south").await;
        assert_eq!(rig().table("id,Sales Area,new,Unit Price").await, ["a,south,p,1", "b,north,q,2"]);
    }
}

#[tokio::test]
async fn rows_get_ids_and_commits_get_rising_times() {
    let scratch = tempfile::tempdir().unwrap();
    let features = ["rowTracking", "domainMetadata", "inCommitTimestamp", "deletionVectors"];
    let configuration = json!({ "delta.enableInCommitTimestamps": "true", "delta.enableDeletionVectors": "true" });
    define(scratch.path(), &features, &id_x_v(), configuration, json!({}));
    let ahead = 4_000_000_000_000_i64;
    commit(scratch.path(), 1, &[json!({ "commitInfo": { "inCommitTimestamp": ahead } })]);
    let rig = || Rig::new(DeltaTable::local(scratch.path()), by_version);
    rig().load("1", 1, "id,x,v; a,1,1; b,1,1; c,1,1").await;
    rig().load("2", 2, "id,x,v; b,2,2").await;
    let of = |version, kind| actions(scratch.path(), version, kind);
    let marks = |add: &Value| ["baseRowId", "defaultRowCommitVersion"].map(|name| add[name].as_i64().unwrap());
    assert_eq!(of(3, "add").iter().map(marks).collect::<Vec<_>>(), [[0, 2], [3, 3]]);
    assert_eq!(of(3, "domainMetadata")[0]["configuration"], r#"{"rowIdHighWaterMark":3}"#);
    assert_eq!([2, 3].map(|version| of(version, "commitInfo")[0]["inCommitTimestamp"].clone()), [ahead + 1, ahead + 2]);
}

#[tokio::test]
async fn a_clustering_column_has_statistics_wherever_it_stands() {
    let scratch = tempfile::tempdir().unwrap();
    let names = (0..40).map(|number| format!("c{number}"));
    let fields: Vec<_> = names.map(|name| field(&name, "long", json!({}))).collect();
    define(scratch.path(), &["clustering", "domainMetadata"], &fields, json!({}), json!({}));
    let configuration = json!({ "clusteringColumns": [["c39"]] }).to_string();
    let domain = json!({ "domain": "delta.clustering", "configuration": configuration, "removed": false });
    commit(scratch.path(), 1, &[json!({ "domainMetadata": domain })]);
    Rig::new(DeltaTable::local(scratch.path()), |builder| builder.upsert(["c0"])).load("1", 1, "c0,c39; 1,7").await;
    assert_eq!(stats(&actions(scratch.path(), 2, "add")[0])["minValues"], json!({ "c0": 1, "c39": 7 }));
}

#[tokio::test]
async fn a_feature_is_refused_by_name_only_if_it_asks_something() {
    let listed = ["checkConstraints", "generatedColumns", "allowColumnDefaults", "typeWidening", "variantType"];
    let nested = json!({ "type": "array", "elementType": "variant", "containsNull": true });
    for (features, configuration, column, says) in [
        (&listed[..], json!({}), field("x", "long", json!({})), None),
        (&["liquid"], json!({}), field("x", "long", json!({})), Some("liquid")),
        (&listed, json!({ "delta.constraints.c": "x > 0" }), field("x", "long", json!({})), Some("check constraint")),
        (
            &listed,
            json!({}),
            field("x", "long", json!({ "delta.generationExpression": "1" })),
            Some("generated column"),
        ),
        (&listed, json!({}), field("x", "long", json!({ "CURRENT_DEFAULT": "1" })), Some("default")),
        (&listed, json!({}), field("x", nested, json!({})), Some("variant")),
    ] {
        let scratch = tempfile::tempdir().unwrap();
        define(scratch.path(), features, &[field("id", "string", json!({})), column], configuration, json!({}));
        let rig = Rig::new(DeltaTable::local(scratch.path()), |builder| builder.upsert(["id"]));
        rig.put("1", 1, "id; a");
        let Some(says) = says else {
            assert_eq!(rig.run().await.inserted, 1);
            continue;
        };
        assert_says(&rig.pipeline.run().await.unwrap_err().to_string(), says);
        assert_eq!(std::fs::read_dir(scratch.path()).unwrap().count(), 1);
    }
}

#[tokio::test]
async fn the_load_that_adds_a_time_with_no_zone_says_so() {
    let scratch = tempfile::tempdir().unwrap();
    let rig = Rig::new(DeltaTable::local(scratch.path()), by_version);
    assert_says(&rig.load("1", 1, "id,v,at; a,1,2025-01-02 10:30").await.notes.concat(), "[\"at\"] have no zone");
    assert_eq!(rig.load("2", 2, "id,v,at; b,1,2025-01-02 10:30").await.notes, [""; 0]);
}

#[tokio::test]
async fn a_nested_column_is_never_emptied_without_a_word() {
    let scratch = tempfile::tempdir().unwrap();
    let tags = field("tags", json!({ "type": "array", "elementType": "long", "containsNull": true }), json!({}));
    let [from, to] = ["_valid_from", "_valid_to"].map(|name| field(name, "long", json!({})));
    define(scratch.path(), &[], &[&id_x_v()[..], &[tags, from, to]].concat(), json!({}), json!({}));
    let history = Rig::new(DeltaTable::local(scratch.path()), |builder| builder.history(["id"]).latest_by("v"));
    history.put("1", 1, "id,v; a,1");
    assert_says(&history.pipeline.preview().await.unwrap_err().to_string(), "\"tags\", so a row's next version");

    let rig = Rig::new(DeltaTable::local(scratch.path()), |builder| by_version(builder).deleted_when("gone"));
    rig.load("1", 1, "id,v,gone; a,1,").await;
    let deleted = rig.load("2", 2, "id,v,gone; a,2,yes").await.load_id;
    assert_says(&rig.pipeline.undo(deleted, Losses::Refuse).await.unwrap_err().to_string(), "in column \"tags\"");
}
