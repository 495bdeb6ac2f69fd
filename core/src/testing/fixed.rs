//! The checks for a sink whose table someone else defines, and which may have no transactions.

use std::sync::Arc;

use futures::future::{BoxFuture, Either, join_all, select};

use super::model::Scenario;
use super::{Fault, Faulty, Rig};
use crate::{MemorySource, Mode, Pipeline, PipelineBuilder, Sink};

/// Gives a sink on a new, empty table with the text columns `shop` and `bin`, the whole numbers `version` and `value`,
/// and the boolean `gone`. Unless the mode is `append`, `shop` and `bin` together are a unique key.
pub type Prepared<'a> = &'a (dyn Fn(Mode) -> BoxFuture<'static, Arc<dyn Sink>> + Sync);

const COLUMNS: &str = "shop,bin,value";

/// `v` is a version that the table has no column for.
fn by_version(builder: PipelineBuilder) -> PipelineBuilder {
    builder.upsert(["shop", "bin"]).latest_by("v").deleted_when("gone")
}

async fn offers(prepared: Prepared<'_>, mode: Mode) -> bool {
    prepared(Mode::Upsert).await.abilities().modes.contains(&mode)
}

/// A pipeline can be built in exactly the modes that the sink offers.
pub async fn other_modes_are_refused_by_name(prepared: Prepared<'_>) {
    let sink = prepared(Mode::Upsert).await;
    let builder = || Pipeline::builder("test").source(MemorySource::files()).sink(sink.clone());
    let builders = [
        (Mode::Upsert, builder().upsert(["shop"])),
        (Mode::Append, builder().append()),
        (Mode::History, builder().history(["shop"])),
    ];
    for (mode, builder) in builders {
        let refusal = builder.build().err().map(|error| error.to_string().contains(&format!("offer `{mode}`")));
        assert_eq!(refusal, (!sink.abilities().modes.contains(&mode)).then_some(true), "{mode}");
    }
}

/// The message names the column, and the nearest one that the table has.
pub async fn an_unknown_column_is_refused_before_any_write(prepared: Prepared<'_>) {
    let rig = Rig::new(prepared(Mode::Upsert).await, by_version);
    rig.put("1", 1, "shop,bin,valeu,v; a,1,5,1");
    let error = rig.pipeline.run().await.unwrap_err().to_string();
    assert!(error.contains(r#"no column "valeu"; the nearest is "value""#), "{error}");
    assert_eq!(rig.table(COLUMNS).await, [""; 0]);
}

/// Also where the row in between was unchanged, and the table cannot keep the version.
pub async fn an_older_row_never_replaces_a_newer(prepared: Prepared<'_>) {
    let rig = Rig::new(prepared(Mode::Upsert).await, by_version);
    rig.load("1", 1, "shop,bin,value,v; a,1,10,1").await;
    assert_eq!(rig.load("2", 2, "shop,bin,value,v; a,1,10,3").await.unchanged, 1);
    assert_eq!(rig.load("3", 3, "shop,bin,value,v; a,1,20,2").await.stale, 1);
    assert_eq!(rig.table(COLUMNS).await, ["a,1,10"]);
    assert_eq!(rig.load("4", 0, "shop,bin,value,v; a,1,,4").await.updated, 1);
    assert_eq!(rig.table(COLUMNS).await, ["a,1,"]);
}

/// Only a newer version brings a key back.
pub async fn a_deleted_key_stays_deleted(prepared: Prepared<'_>) {
    let rig = Rig::new(prepared(Mode::Upsert).await, by_version);
    rig.load("1", 1, "shop,bin,value,v,gone; a,1,10,1,").await;
    assert_eq!(rig.load("2", 2, "shop,bin,value,v,gone; a,1,,3,yes").await.deleted, 1);
    assert_eq!(rig.load("3", 3, "shop,bin,value,v,gone; a,1,20,2,").await.stale, 1);
    assert_eq!(rig.table(COLUMNS).await, [""; 0]);
    assert_eq!(rig.load("4", 4, "shop,bin,value,v,gone; a,1,40,4,").await.inserted, 1);
}

/// A preview gives the report of the run after it, also where one file changes what another has added.
pub async fn a_preview_writes_nothing(prepared: Prepared<'_>) {
    let rig = Rig::new(prepared(Mode::Upsert).await, by_version);
    rig.load("1", 1, "shop,bin,value,v; a,1,10,1").await;
    rig.put("2", 2, "shop,bin,value,v; a,1,20,2; b,1,20,2");
    rig.put("3", 3, "shop,bin,version,v; b,1,3,3");
    let preview = rig.pipeline.preview().await.unwrap();
    assert_eq!((rig.table(COLUMNS).await, rig.pipeline.loads().await.unwrap().height()), (vec!["a,1,10".into()], 1));
    assert_eq!(preview.report, rig.run().await);
}

/// Of several runs at once, each file is loaded by exactly one.
pub async fn racing_runs_act_one_after_the_other(prepared: Prepared<'_>) {
    let rig = Rig::new(prepared(Mode::Upsert).await, by_version);
    (1..=5).for_each(|file| rig.put(&file.to_string(), file, &format!("shop,bin,value,v; a,{file},1,1")));
    let reports = join_all((0..4).map(|_| rig.run())).await;
    let mut load_ids: Vec<_> = reports.iter().map(|report| report.load_id).collect();
    load_ids.sort_unstable();
    assert_eq!((load_ids, reports.iter().map(|report| report.rows_read).sum()), (vec![1, 2, 3, 4], 5));
    assert_eq!(rig.table(COLUMNS).await.len(), 5);
}

/// Ends a run at each of its calls in turn. The rerun finishes the load under the same id, and doubles no row.
pub async fn a_rerun_after_any_fault_equals_a_clean_run(prepared: Prepared<'_>) {
    type Configure = fn(PipelineBuilder) -> PipelineBuilder;
    let cases: [(Mode, Configure, [&str; 3], &[&str]); 2] = [
        (
            Mode::Upsert,
            by_version,
            [
                "shop,bin,value,v; a,1,1,1; b,1,1,1",
                "shop,bin,value,v,gone; a,1,2,2,; b,1,,2,yes; c,1,2,2,",
                "shop,bin,v; d,1,3",
            ],
            &["a,1,2", "c,1,2", "d,1,"],
        ),
        (
            Mode::Append,
            PipelineBuilder::append,
            ["shop,bin,value; a,1,1", "shop,bin,value; a,1,1; a,1,1; b,1,2", "shop,bin; d,1"],
            &["a,1,1", "a,1,1", "a,1,1", "b,1,2", "d,1,"],
        ),
    ];
    for (mode, configure, [first, second, third], expected) in cases {
        if !offers(prepared, mode).await {
            continue;
        }
        for fault in [Fault::ReplyLost, Fault::Stall] {
            for step in 0.. {
                let sink = prepared(mode).await;
                let rig = Rig::new(sink.clone(), configure);
                rig.load("1", 1, first).await;
                rig.put("2", 2, second);
                rig.put("3", 3, third);
                let faulty = Faulty::at(step, fault, sink);
                let doomed = Rig::on(rig.source.clone(), faulty.clone(), configure);
                if let Either::Left((result, _)) =
                    select(Box::pin(doomed.pipeline.run()), Box::pin(faulty.stalled())).await
                {
                    assert_eq!(result.is_err(), faulty.has_struck(), "{fault:?} at call {step}");
                }
                let rerun = rig.run().await;
                let committed = rig.pipeline.log().await.unwrap().iter().filter(|load| load.error.is_none()).count();
                assert_eq!(committed, if rerun.rows_read > 0 { 2 } else { 3 }, "{fault:?} at call {step}");
                assert_eq!(rig.table(COLUMNS).await, expected, "{mode}, {fault:?} at call {step}");
                if !faulty.has_struck() {
                    break;
                }
            }
        }
    }
}

/// Each mode that it offers gives the model's table, whatever the order and grouping of the files.
pub async fn random_extracts_match_the_model(prepared: Prepared<'_>) {
    for scenario in (0..33).map(|seed| Scenario::random(seed, 10).untied()) {
        if offers(prepared, scenario.mode()).await {
            scenario.check(prepared(scenario.mode()).await, 64 << 20).await;
        }
    }
}

/// With any one or two loads undone, the table is that of the others, also if an undo meets a fault at any step.
pub async fn undoing_loads_gives_the_table_of_the_others(prepared: Prepared<'_>) {
    for seed in 0..22 {
        let (scenario, picks) = (Scenario::random(seed, 10).untied(), [seed as usize / 2, seed as usize / 3]);
        let sink = prepared(scenario.mode()).await;
        // A row that was appended to someone else's database table has nothing to be found by.
        let can_undo = scenario.mode() != Mode::Append || !sink.abilities().atomic;
        if can_undo && sink.abilities().modes.contains(&scenario.mode()) {
            let fault = [Fault::ReplyLost, Fault::Stall].get(seed as usize).copied();
            scenario.check_undo(sink, 64 << 20, &picks[..=seed as usize % 2], fault).await;
        }
    }
}

/// Scopes and each policy give the model's table in any order, also after an undo.
pub async fn scopes_and_policies_match_the_model(prepared: Prepared<'_>) {
    for trial in (0..22).map(super::policies::Trial::random).filter(|trial| trial.suits_fixed_table()) {
        trial.check(prepared(trial.mode()).await, 64 << 20).await;
    }
}
