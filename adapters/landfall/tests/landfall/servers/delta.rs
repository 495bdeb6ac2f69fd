//! Delta tables on an S3 server and on Azurite, and beside another engine.

use landfall::adapter::{Access, Table};
use landfall::polars::df;
use landfall::testing::Rig;
use landfall::{Change, DeltaTable, Losses, Part, Sink};
use serde_json::json;

use super::stores::{Server, azure, s3};
use super::{new_name, python};
use crate::delta::{by_version, define, field};
use crate::processes::{kill_and_run_again, race, ran_as_child};
use crate::site::{APPEND, Site, assert_says};

mod on_s3 {
    use super::*;

    landfall::sink_conformance!(DeltaTable::new(s3().0, new_name()), #[tokio::test] #[ignore = "needs an S3 server"]);
}

fn site_on(Server(_, url, options): Server) -> Site {
    let site = Site::new("", "");
    site.configure("", APPEND, &format!("delta:{url}/lake"), &format!("{}'\noptions = {options}\n#", new_name()));
    site
}

#[tokio::test]
#[ignore = "needs an S3 server and Azurite"]
async fn a_killed_run_leaves_nothing_and_racing_ones_load_each_row_once() {
    const TEST: &str = "servers::delta::a_killed_run_leaves_nothing_and_racing_ones_load_each_row_once";
    if !ran_as_child().await {
        for server in [s3, azure] {
            kill_and_run_again(TEST, &site_on(server())).await;
            race(TEST, &site_on(server()), 3).await;
        }
    }
}

/// Runs a script that has the table's folder as `path`. The library can abort while Python shuts down, so that is skipped.
fn with_delta_rs(folder: &tempfile::TempDir, script: &str) -> String {
    let imports = "import datetime as dt, decimal, os, sys, pyarrow as pa\nfrom deltalake import DeltaTable, QueryBuilder, write_deltalake";
    python(&format!("{imports}\npath = {:?}\n{script}\nsys.stdout.flush()\nos._exit(0)", folder.path()))
}

#[tokio::test]
#[ignore = "needs delta-rs for Python"]
async fn another_engine_reads_the_table_and_may_optimize_and_vacuum_it() {
    let folder = tempfile::tempdir().unwrap();
    let rig = Rig::new(DeltaTable::local(folder.path()), by_version);
    rig.load("1", 1, "id,Unit Price,at,v; a,5,2025-01-02,1; b,6,2025-01-02,1").await;
    rig.load("2", 2, "id,Unit Price,at,new,v; b,0.25,2025-01-02 10:30:00.000001,x,2; c,1,,y,1").await;
    let read = "t = DeltaTable(path).to_pyarrow_table(filters=[('v', '>', 0)]).sort_by('id')\n\
                print([(c, str(t.schema.field(c).type), [str(v) for v in t[c].to_pylist()]) for c in ['Unit_Price', 'at', 'new']])";
    assert_eq!(
        with_delta_rs(&folder, read).replace("string_view", "string"),
        "[('Unit_Price', 'decimal128(38, 2)', ['5.00', '0.25', '1.00']), \
         ('at', 'timestamp[us]', ['2025-01-02 00:00:00', '2025-01-02 10:30:00.000001', 'None']), ('new', 'string', ['None', 'x', 'y'])]"
    );
    with_delta_rs(
        &folder,
        "t = DeltaTable(path)\nt.alter.set_table_properties({'delta.logRetentionDuration': 'interval 0 seconds'})\n\
         assert t.optimize.compact()['numFilesRemoved'] > 1\n\
         assert t.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)\nt.create_checkpoint()\nt.cleanup_metadata()",
    );
    assert!(!folder.path().join("_delta_log/00000000000000000001.json").exists());
    assert_eq!(rig.run().await.rows_read, 0);
    assert_eq!(rig.load("3", 3, "id,Unit Price,v; a,7,2; b,9,1").await.outcomes.to_string(), "1 updated, 1 stale");
    assert_eq!(rig.table("id,Unit Price,new").await, ["a,7,", "b,0.25,x", "c,1,y"]);
}

#[tokio::test]
#[ignore = "needs delta-rs for Python"]
async fn a_table_that_another_engine_made_is_used_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    with_delta_rs(
        &folder,
        "columns = {'id': pa.array([1, 2, 3], pa.int32()), 'day': [dt.date(2025, 1, 1)] * 3, 'ratio': pa.array([0.1] * 3, pa.float32()),\n\
         'tags': [['a'], [], None], 'place': [{'city': 'Oslo'}] * 3, 'price': pa.array([decimal.Decimal('1.50')] * 3, pa.decimal128(5, 2)), 'v': [1, 1, 1]}\n\
         write_deltalake(path, pa.table(columns), partition_by=['day'])",
    );
    let rig = Rig::new(DeltaTable::local(folder.path()), |builder| by_version(builder).deleted_when("gone"));
    let rows = "id,day,ratio,v,gone; 1,2025-02-02,0.1,2,; 2,2025-01-01,0.1,1,; 3,,,2,yes; 4,,0.5,1,; 5,,0.1234567891,1,; 9999999999,,,1,";
    let report = rig.load("1", 1, rows).await;
    assert_eq!(report.outcomes.to_string(), "1 inserted, 1 updated, 1 deleted, 1 unchanged, 2 rejected");
    assert_says(&report.rejects[0].reason, "would round it");
    let read = "print([[str(v) for v in row.values()] for row in DeltaTable(path).to_pyarrow_table().sort_by('id').drop(['ratio']).to_pylist()])";
    assert_eq!(
        with_delta_rs(&folder, read),
        r#"[['1', '2025-02-02', "['a']", "{'city': 'Oslo'}", '1.50', '2'], ['2', '2025-01-01', '[]', "{'city': 'Oslo'}", '1.50', '1'], ['4', 'None', 'None', 'None', 'None', '1']]"#
    );
}

#[tokio::test]
#[ignore = "needs delta-rs for Python"]
async fn what_another_engine_puts_in_an_untyped_column_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let rig = Rig::new(DeltaTable::local(folder.path()), by_version);
    rig.load("1", 1, "id,v,x,y,(file; a,1,,,f; b,1,,,f").await;
    with_delta_rs(&folder, "DeltaTable(path).update(new_values={'x': 'note'}, predicate=\"id = 'a'\")");
    rig.load("2", 2, "id,v; b,2").await;
    rig.load("3", 3, "id,v,y; c,1,5").await;
    with_delta_rs(&folder, "DeltaTable(path).alter.set_table_properties({'delta.appendOnly': 'true'})");
    rig.load("4", 4, "id,v,x; d,1,more").await;
    let read =
        "print(*DeltaTable(path).to_pyarrow_table().sort_by('id').select(['x', 'y', '_file']).to_pydict().values())";
    assert_eq!(with_delta_rs(&folder, read), "['note', None, None, 'more'] [None, None, 5, None] ['1', '2', '3', '4']");
}

#[tokio::test]
#[ignore = "needs delta-rs for Python"]
async fn another_engines_text_keeps_its_spelling_and_its_nested_column_outlasts_a_rebuild() {
    let folder = tempfile::tempdir().unwrap();
    let rig = Rig::new(DeltaTable::local(folder.path()), by_version);
    rig.load("1", 1, "id,v,x; a,1,").await;
    with_delta_rs(
        &folder,
        "from deltalake.schema import ArrayType, Field\nDeltaTable(path).alter.add_columns(Field('tags', ArrayType('long')))\n\
         DeltaTable(path).update(new_values={'x': '007'})",
    );
    rig.put("2", 2, "id,v,x; b,1,5");
    assert_says(&rig.pipeline.run().await.unwrap_err().to_string(), "\"007\" in the table's column \"x\"");
    assert_says(&rig.pipeline.rebuild(Losses::Refuse).await.unwrap_err().to_string(), "in column \"tags\"");
    rig.pipeline.rebuild(Losses::Accept).await.unwrap();
    assert_eq!(with_delta_rs(&folder, "print('tags' in DeltaTable(path).to_pyarrow_table().column_names)"), "True");
}

#[tokio::test]
#[ignore = "needs delta-rs for Python"]
async fn a_struct_that_has_gained_a_field_is_carried_along() {
    let folder = tempfile::tempdir().unwrap();
    with_delta_rs(
        &folder,
        "write_deltalake(path, pa.table({'id': ['a'], 'v': [1], 's': [{'x': 1}], 'l': [[{'x': 1}]]}))\n\
         wider = {'id': ['b'], 'v': [1], 's': [{'x': 2, 'y': 3}], 'l': [[{'x': 2, 'y': 3}]]}\n\
         write_deltalake(path, pa.table(wider), mode='append', schema_mode='merge')",
    );
    assert_eq!(Rig::new(DeltaTable::local(folder.path()), by_version).load("1", 1, "id,v; a,2").await.updated, 1);
    let read = "print(DeltaTable(path).to_pyarrow_table().sort_by('id').to_pylist()[0])";
    assert_eq!(
        with_delta_rs(&folder, read),
        "{'id': 'a', 'v': 2, 's': {'x': 1, 'y': None}, 'l': [{'x': 1, 'y': None}]}"
    );
}

/// Prints a query's rows. Unlike `to_pyarrow_table`, this reader takes vectors and mapped columns.
fn query(sql: &str) -> String {
    format!(
        "print([list(row.values()) for row in pa.table(QueryBuilder().register('t', DeltaTable(path)).execute({sql:?}).read_all()).to_pylist()])"
    )
}

#[tokio::test]
#[ignore = "needs delta-rs for Python"]
async fn another_engine_reads_the_rows_and_the_net_changes_with_and_without_vectors() {
    for vectors in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let fields = [field("id", "string", json!({})), field("p", "string", json!({})), field("x", "long", json!({}))];
        let configuration = json!({ "delta.enableChangeDataFeed": "true" });
        define(folder.path(), &["changeDataFeed"], &fields, configuration, json!({ "partitionColumns": ["p"] }));
        let table = DeltaTable::local(folder.path()).deletion_vectors(vectors);
        let rig = Rig::new(table.clone(), |builder| builder.upsert(["id"]).deleted_when("gone"));
        rig.load("1", 1, "id,p,x; a,n,1; b,n,1; c,n,1; d,n,1; e,n,1; f,n,1; g,n,1").await;
        rig.load("2", 2, "id,p,x,gone; a,n,2,; b,s,1,; c,,,yes; h,s,1,").await;
        change_twice(&table).await;
        let changes = "t = pa.table(DeltaTable(path).load_cdf(starting_version=2).read_all()).to_pylist()\n\
                       print(*sorted('{_commit_version}:{id}{p}{x} {_change_type}'.format(**row) for row in t), sep=', ')";
        assert_eq!(
            with_delta_rs(&folder, changes),
            "2:an1 update_preimage, 2:an2 update_postimage, 2:bn1 update_preimage, 2:bs1 update_postimage, 2:cn1 delete, \
             2:hs1 insert, 3:dn1 update_preimage, 3:dn6 update_postimage, 3:is6 insert"
        );
        let rows = with_delta_rs(&folder, &query("select concat(id, p, x) from t order by id"));
        assert_eq!(rows.replace(['[', ']', '\''], ""), "an2, bs1, dn6, en1, fn1, gn1, hs1, is6");
    }
}

/// Inserts a row, and then updates it and a stored one twice, in one transaction.
async fn change_twice(sink: &DeltaTable) {
    let mut transaction = sink.begin(Access::Write).await.unwrap();
    let columns = transaction.describe(Part::Rows).await.unwrap().unwrap();
    let table = Table { part: Part::Rows, columns, key: vec!["id".into()] };
    let update = |x: i64| Change::Update(df!("id" => ["d", "i"], "x" => [x, x]).unwrap());
    for change in [Change::Insert(df!("id" => ["i"], "p" => ["s"]).unwrap()), update(5), update(6)] {
        assert!(transaction.apply(&table, &[change]).await.unwrap().is_empty());
    }
    transaction.commit().await.unwrap();
}

#[tokio::test]
#[ignore = "needs delta-rs for Python"]
async fn a_row_keeps_its_id_in_another_file_and_its_version_unless_it_changes() {
    let folder = tempfile::tempdir().unwrap();
    let configuration = json!({
        "delta.enableRowTracking": "true",
        "delta.rowTracking.materializedRowIdColumnName": "rid",
        "delta.rowTracking.materializedRowCommitVersionColumnName": "rv",
    });
    let fields = [field("id", "string", json!({})), field("v", "long", json!({}))];
    define(folder.path(), &["rowTracking", "domainMetadata"], &fields, configuration, json!({}));
    for (at, rows) in [(1, "id,v; a,1; b,1; c,1"), (2, "id,v; b,2"), (3, "id,v; c,2")] {
        Rig::new(DeltaTable::local(folder.path()), by_version).load(&at.to_string(), at, rows).await;
    }
    let read = "import pyarrow.parquet as pq\nprint(*pq.read_table(DeltaTable(path).file_uris()[0]).sort_by('id').to_pydict().values())";
    assert_eq!(with_delta_rs(&folder, read), "['a', 'b', 'c'] [1, 2, 2] [0, 1, 2] [1, 2, None]");
}

#[tokio::test]
#[ignore = "needs delta-rs for Python"]
async fn a_mapped_struct_is_carried_along() {
    let folder = tempfile::tempdir().unwrap();
    with_delta_rs(
        &folder,
        "rows = pa.table({'id': ['a', 'b', 'c'], 'v': [1, 1, 1], 's': [{'x y': n} for n in range(3)]})\n\
         write_deltalake(path, rows, configuration={'delta.columnMapping.mode': 'name'})",
    );
    let rig = Rig::new(DeltaTable::local(folder.path()).deletion_vectors(true), by_version);
    rig.load("1", 1, "id,v,New One; b,2,n").await;
    assert_eq!(
        with_delta_rs(&folder, &query("select * from t order by id")),
        "[['a', 1, {'x y': 0}, None], ['b', 2, {'x y': 1}, 'n'], ['c', 1, {'x y': 2}, None]]"
    );
}
