//! Tasks that run twice or are killed, and coordinators that die.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use landfall::adapter::async_trait;
use landfall::adapter::futures::{FutureExt, future, try_join};
use landfall::cluster::{Executor, Processes, serve_if_worker};
use landfall::{DeltaTable, Error, Result, Sink, Snapshot, testing};
use tempfile::TempDir;
use tokio::sync::Notify;

use super::twins::orders;
use super::{InProcess, Twins, leftovers, round_of};
use crate::processes::CHILD;

/// After how many milliseconds a worker is killed.
const DOOM: &str = "LANDFALL_TEST_DOOM";

/// Runs each task twice at once, and in every other round a third time in a process that is killed.
#[derive(Debug)]
struct Unreliable(Processes, AtomicUsize);

#[async_trait]
impl Executor for Unreliable {
    async fn slots(&self) -> Result<usize> {
        self.0.slots().await
    }

    async fn run(&self, tasks: Vec<String>) -> Result<Vec<String>> {
        let round = self.1.fetch_add(1, Relaxed);
        let doomed = self.0.clone().env(DOOM, (round * 7 % 40).to_string());
        let killed = doomed.run(if round.is_multiple_of(2) { tasks.clone() } else { Vec::new() });
        let (first, second, _) = try_join!(self.0.run(tasks.clone()), self.0.run(tasks), killed)?;
        Ok((round..).zip(first.into_iter().zip(second)).map(|(at, (a, b))| if at % 2 == 0 { a } else { b }).collect())
    }
}

async fn work(place: &Path) {
    let pipeline =
        testing::cluster::pipeline(&place.join("folder.json"), Arc::new(DeltaTable::local(place.join("table"))));
    if let Ok(milliseconds) = std::env::var(DOOM) {
        // So that it is not tried again.
        println!("\n@landfall killed");
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(milliseconds.parse().unwrap()));
            std::process::exit(9);
        });
    }
    serve_if_worker(&[&pipeline]).await.unwrap();
}

#[tokio::test]
#[ignore = "starts some thousand processes"]
async fn the_model_holds_with_every_task_run_twice_and_some_killed() {
    if let Some(place) = std::env::var_os(CHILD) {
        return work(place.as_ref()).await;
    }
    let test = "cluster::faults::the_model_holds_with_every_task_run_twice_and_some_killed";
    for seed in 0..22 {
        let place = TempDir::new().unwrap();
        let processes = Processes::new(2).args([test, "--exact", "--include-ignored", "--nocapture"]);
        let executor =
            Unreliable(processes.env(CHILD, place.path().to_str().unwrap()), AtomicUsize::new(seed as usize));
        let table = DeltaTable::local(place.path().join("table")).deletion_vectors(seed % 3 == 0);
        testing::cluster::check(seed, Arc::new(table.clone()), Arc::new(executor), &place.path().join("folder.json"))
            .await;
        table.shared_store().unwrap().clean().await.unwrap();
        // A process that is killed as it writes to a local disk leaves a file that the store does not list.
        let left: Vec<_> =
            leftovers(&place.path().join("table")).into_iter().filter(|name| !name.contains('#')).collect();
        assert_eq!(left, [""; 0], "seed {seed}");
    }
}

/// Runs the tasks of a round with some name, and then fails or never answers.
#[derive(Debug, Clone)]
struct Stopping {
    executor: InProcess,
    round: &'static str,
    /// If set, it is notified and the round hangs.
    hangs: Option<Arc<Notify>>,
}

#[async_trait]
impl Executor for Stopping {
    async fn slots(&self) -> Result<usize> {
        self.executor.slots().await
    }

    async fn run(&self, tasks: Vec<String>) -> Result<Vec<String>> {
        let stops = round_of(&tasks[0]) == self.round;
        let receipts = self.executor.run(tasks).await?;
        match &self.hangs {
            _ if !stops => Ok(receipts),
            None => Err(Error::storage("the cluster is gone")),
            Some(reached) => future::lazy(|_| reached.notify_one()).then(|()| future::pending()).await,
        }
    }
}

async fn loaded_once() -> Twins {
    let twins = Twins::new(|builder| builder.upsert(["id"]).snapshot(Snapshot::File));
    twins.put("a.csv", 1, orders(0..2000, 0));
    twins.run().await;
    twins.put("b.csv", 2, orders(100..2200, 1));
    twins
}

#[tokio::test]
async fn a_coordinator_that_dies_changes_nothing_and_the_next_cleans_up() {
    let twins = loaded_once().await;
    for round in ["profile", "shuffle", "store rejects", "merge", "rewrite"] {
        let reached = Arc::new(Notify::new());
        let executor = Stopping { executor: twins.executor.clone(), round, hangs: Some(reached.clone()) };
        tokio::select! {
            ran = twins.shared.run_on(&executor) => panic!("{round}: {ran:?}"),
            () = reached.notified() => twins.assert_alike().await,
        }
    }
    assert!(leftovers(&twins.table()).iter().any(|name| name.ends_with(".parquet")));
    twins.run().await;
}

#[tokio::test]
async fn a_vacuum_spares_a_run_that_can_still_commit() {
    let twins = loaded_once().await;
    let reached = Arc::new(Notify::new());
    let executor = Stopping { executor: twins.executor.clone(), round: "merge", hangs: Some(reached.clone()) };
    tokio::select! {
        ran = twins.shared.run_on(&executor) => panic!("{ran:?}"),
        () = reached.notified() => {}
    }
    assert_eq!(twins.shared.vacuum().await.unwrap().files, 0);
    assert_eq!(twins.shared.run().await.unwrap(), twins.alone.run().await.unwrap());
    assert!(twins.shared.vacuum().await.unwrap().files > 0);
    assert_eq!(leftovers(&twins.table()), BTreeSet::new());
    twins.assert_alike().await;
}

#[tokio::test]
async fn a_failed_run_is_logged_and_leaves_nothing() {
    let twins = loaded_once().await;
    let executor = Stopping { executor: twins.executor.clone(), round: "rewrite", hangs: None };
    assert_eq!(twins.shared.run_on(&executor).await.unwrap_err().to_string(), "the cluster is gone");
    assert!(twins.shared.log().await.unwrap()[1].to_string().contains("the cluster is gone"));
    assert_eq!(leftovers(&twins.table()), BTreeSet::new());
    twins.assert_alike().await;
}

/// Lets another run load and clean the table before its first merge, and then fails as Spark would.
#[derive(Debug, Clone)]
struct Overtaken(InProcess);

#[async_trait]
impl Executor for Overtaken {
    async fn slots(&self) -> Result<usize> {
        self.0.slots().await
    }

    async fn run(&self, tasks: Vec<String>) -> Result<Vec<String>> {
        if round_of(&tasks[0]) == "merge" {
            // A task of its own, as one run polled inside another overflows a test thread's stack.
            let executor = self.0.clone();
            tokio::spawn(async move { (executor.build)().run_on(&executor).await }).await.unwrap()?;
        }
        self.0.run(tasks).await.map_err(|error| Error::storage(error.to_string()))
    }
}

#[tokio::test]
async fn a_run_that_is_overtaken_starts_again() {
    let twins = loaded_once().await;
    assert_eq!(twins.shared.run_on(&Overtaken(twins.executor.clone())).await.unwrap().rows_read, 0);
    twins.alone.run().await.unwrap();
    twins.assert_alike().await;
    assert_eq!(leftovers(&twins.table()), BTreeSet::new());
}
