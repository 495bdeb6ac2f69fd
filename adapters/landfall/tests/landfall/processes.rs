//! Runs that are killed, and runs that race, in processes of their own.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use landfall::{Progress, Spec};

use crate::site::{APPEND, Site};

/// Set in a copy of this program that runs one test as the child's part of it.
pub(crate) const CHILD: &str = "LANDFALL_TEST_CHILD";

pub(crate) fn in_child(test: &str, argument: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--include-ignored", "--nocapture"]).env(CHILD, argument).stdout(Stdio::piped());
    command
}

/// In a child, runs the spec that it was given, in small shares, and says so after writing each. Else returns false.
pub(crate) async fn ran_as_child() -> bool {
    let Some(spec) = std::env::var_os(CHILD) else { return false };
    let announce = |progress| {
        if matches!(progress, Progress::Merging { done, total } if done < total) {
            println!("\nhalf written");
        }
    };
    let pipeline =
        Spec::from_path(spec).unwrap().builder().unwrap().memory(1 << 20).on_progress(announce).build().unwrap();
    println!("\nloaded {}", pipeline.run().await.unwrap().inserted);
    true
}

pub(crate) fn fill(site: &Site, first_file: u32) {
    for file in first_file..first_file + 4 {
        site.put(
            &format!("{file}.csv"),
            (0..5000).fold("id,file".to_string(), |rows, id| format!("{rows}\n{id},{file}")),
        );
    }
}

/// Starts a run in a child, and returns once it has written some rows but not all.
pub(crate) fn half_written(test: &str, site: &Site) -> (std::process::Child, impl Iterator<Item = String> + use<>) {
    let mut child = in_child(test, site.path("spec.toml")).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line == "half written"));
    (child, lines)
}

/// Checks that a site in `append` has each row of `files` files once.
pub(crate) async fn assert_complete(site: &Site, files: usize) {
    let mut rows = site.table("id,file").await;
    let total = rows.len();
    rows.dedup();
    assert_eq!((total, rows.len()), (files * 5000, files * 5000));
}

pub(crate) async fn kill_and_run_again(test: &str, site: &Site) {
    fill(site, 0);
    site.run().await;
    fill(site, 4);
    let (mut child, _output) = half_written(test, site);
    child.kill().unwrap();
    assert!(!child.wait().unwrap().success(), "the run was over before it could be killed");
    assert_complete(site, 4).await;
    assert_eq!(site.run().await.inserted, 20_000);
    assert_complete(site, 8).await;
}

pub(crate) async fn race(test: &str, site: &Site, processes: usize) {
    fill(site, 0);
    let children: Vec<_> = (0..processes).map(|_| in_child(test, site.path("spec.toml")).spawn().unwrap()).collect();
    let loaded = |child: std::process::Child| {
        let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        output.lines().find_map(|line| line.strip_prefix("loaded ")?.parse::<usize>().ok()).unwrap()
    };
    assert_eq!(children.into_iter().map(loaded).sum::<usize>(), 20_000);
    assert_complete(site, 4).await;
}

#[tokio::test]
async fn a_killed_run_leaves_nothing_and_the_next_finishes_its_work() {
    if !ran_as_child().await {
        kill_and_run_again(
            "processes::a_killed_run_leaves_nothing_and_the_next_finishes_its_work",
            &Site::new("", APPEND),
        )
        .await;
    }
}

#[tokio::test]
async fn two_processes_on_one_file_load_each_row_once() {
    if !ran_as_child().await {
        race("processes::two_processes_on_one_file_load_each_row_once", &Site::new("", APPEND), 2).await;
    }
}
