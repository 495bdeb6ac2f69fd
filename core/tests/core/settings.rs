use landfall_core::testing::Rig;
use landfall_core::*;

use crate::{by_time, by_version};

type Configure = fn(PipelineBuilder) -> PipelineBuilder;

#[test]
fn settings_that_contradict_each_other_do_not_build() {
    let cases: [(Configure, &str); 7] = [
        (|builder| builder, "needs a mode"),
        (|builder| builder.upsert([""; 0]), "need a `key`"),
        (|builder| by_time(builder).cursor("at"), "a folder takes no `cursor`"),
        (|builder| builder.append().latest_by("v"), "`append` keeps every row"),
        (|builder| builder.upsert(["shop", "bin"]).optional_key(["bim"]), r#"the nearest is "bin""#),
        (|builder| by_time(builder).snapshot(Snapshot::Query), r#""file" or "folder""#),
        (
            |builder| by_time(builder).stager(Staging::new().column("at", ColumnRule::new().zone("Europe/Berlim"))),
            "Europe/Berlin",
        ),
    ];
    for (configure, expected) in cases {
        let error = configure(Pipeline::builder("test").source(MemorySource::files()).sink(MemorySink::new()))
            .build()
            .unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_changed_key_mode_or_version_is_refused_until_a_rebuild() {
    let changes: [Configure; 4] = [
        by_time,
        |builder| builder.upsert(["x"]).latest_by("v"),
        |builder| builder.history(["id"]).latest_by("v"),
        |builder| by_version(builder).key_case(KeyCase::Ignore),
    ];
    for configure in changes {
        let sink = MemorySink::new();
        let first = Rig::new(sink.clone(), by_version);
        first.load("a", 1, "id,x,v; 1,a,1").await;
        let changed = Rig::on(first.source, sink, configure);
        assert!(changed.pipeline.run().await.unwrap_err().to_string().contains("or rebuild the table"));
        assert_eq!(changed.pipeline.rebuild(Losses::Refuse).await.unwrap().inserted, 1);
        assert_eq!(changed.run().await.rows_read, 0);
    }
}

#[tokio::test]
async fn a_snapshot_table_has_one_pipeline() {
    let (sink, configure) = (MemorySink::new(), |builder| by_time(builder).snapshot(Snapshot::File));
    Rig::new(sink.clone(), configure).load("a", 1, "id; 1").await;
    let second = configure(Pipeline::builder("second").source(MemorySource::files()).sink(sink)).build().unwrap();
    assert!(second.run().await.unwrap_err().to_string().contains("one pipeline"));
}

#[tokio::test]
async fn a_capped_pool_does_the_work() {
    let on_pool = |rows| {
        assert_eq!(std::thread::current().name(), Some("landfall-0"));
        Ok(rows)
    };
    let rig = crate::rig(|builder| {
        by_time(builder).workers(Workers::new(1).unwrap()).stager(Staging::new().transform(on_pool))
    });
    assert_eq!(rig.load("a", 1, "id; 1").await.inserted, 1);
}
