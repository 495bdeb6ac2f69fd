//! `run --spark`, on a real Spark with two executors.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "helpers of tests")]

use std::fmt::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

const SPEC: &str = r#"
name = "stock"
memory_mib = 8
source = { type = "folder", url = "in", as_of = "%Y-%m-%d" }
merge = { type = "history", key = "item", snapshot = "file" }
sink = { url = "delta:lake", table = "TABLE" }
"#;

/// What a notebook does, on a session of its own.
const NOTEBOOK: &str = r#"
import subprocess, sys
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[2]").getOrCreate()
driver = {}
exec(subprocess.check_output([sys.argv[1], "spark-driver"]), driver)
driver["run"](spark, [sys.argv[1], "run", "shared.toml", "--spark", "notebook", "--json"])
"#;

const LANDFALL: &str = env!("CARGO_BIN_EXE_landfall");

fn python() -> String {
    std::env::var("LANDFALL_TEST_PYTHON").unwrap()
}

fn start(program: &str, arguments: &[&str], place: &Path) -> Child {
    let settings =
        ["ui.enabled=false", "driver.host=127.0.0.1", "driver.bindAddress=127.0.0.1", "default.parallelism=4"];
    let settings: String = settings.map(|setting| format!("--conf spark.{setting} ")).concat();
    let mut command = Command::new(program);
    command.env("PYSPARK_PYTHON", python()).env("PYSPARK_SUBMIT_ARGS", settings + "pyspark-shell");
    command.env("SPARK_LOCAL_IP", "127.0.0.1").env("SPARK_LOCAL_HOSTNAME", "127.0.0.1");
    command.args(arguments).current_dir(place).stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap()
}

fn answer(child: Child) -> Value {
    serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap()
}

fn put(place: &Path, day: u32) {
    let mut text = String::from("item,shelf,units\n");
    for item in 100 * day..100_000 + 200 * day {
        let units =
            if item % 9000 == day { "some".into() } else { format!("{}.5", if item % 50 == 0 { day } else { 0 }) };
        writeln!(text, "{item},shelf {},{units}", item % 40).unwrap();
    }
    std::fs::write(place.join(format!("in/2025-03-0{day}.csv")), text).unwrap();
}

fn assert_alike(place: &Path, report: Value) {
    assert_eq!(report, answer(start(LANDFALL, &["run", "alone.toml", "--json"], place)));
    let [alone, shared] = ["alone", "shared"].map(|table| {
        answer(start(LANDFALL, &["export", &format!("{table}.toml"), "rows.csv", "--json"], place));
        std::fs::read_to_string(place.join("rows.csv")).unwrap()
    });
    assert!(alone.len() > 1_000_000 && shared == alone);
}

fn about(process: u32, what: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(format!("/proc/{process}/{what}")).unwrap_or_default()).into()
}

fn parent(process: &u32) -> Option<u32> {
    about(*process, "stat").rsplit(") ").next()?.split(' ').nth(1)?.parse().ok()
}

/// A worker of this coordinator's that is merging, and its executor.
fn merging(coordinator: u32) -> Option<[u32; 2]> {
    let processes =
        std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let of_worker = |worker: u32| {
        let ancestors: Vec<_> = std::iter::successors(Some(worker), parent).collect();
        let is_merging = ancestors.contains(&coordinator) && about(worker, "environ").contains(r#""round":"merge""#);
        let is_executor = |process: &u32| about(*process, "cmdline").contains("CoarseGrainedExecutorBackend");
        Some([worker, ancestors.into_iter().filter(|_| is_merging).find(is_executor)?])
    };
    processes.filter_map(of_worker).next()
}

#[test]
#[ignore = "needs Spark"]
fn a_load_survives_its_executor_and_runs_from_a_notebook() {
    let scratch = tempfile::tempdir().unwrap();
    let place = scratch.path();
    std::fs::create_dir(place.join("in")).unwrap();
    for table in ["alone", "shared"] {
        std::fs::write(place.join(format!("{table}.toml")), SPEC.replace("TABLE", table)).unwrap();
    }
    put(place, 1);
    put(place, 3);
    let mut run = start(LANDFALL, &["run", "shared.toml", "--spark", "local-cluster[2,1,1024]", "--json"], place);
    let doomed = loop {
        assert!(run.try_wait().unwrap().is_none(), "it ended before a task was seen to merge");
        match merging(run.id()) {
            Some(doomed) => break doomed,
            None => std::thread::sleep(Duration::from_millis(50)),
        }
    };
    Command::new("kill").arg("-KILL").args(doomed.map(|process| process.to_string())).status().unwrap();
    let report = answer(run);
    assert!(about(doomed[1], "cmdline").is_empty() && report["rejected"].as_u64() > Some(0), "{report}");
    assert_alike(place, report);

    put(place, 2);
    assert_alike(place, answer(start(&python(), &["-c", NOTEBOOK, LANDFALL], place)));
}
