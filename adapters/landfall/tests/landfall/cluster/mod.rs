//! Loads that are shared among tasks.

mod faults;
mod splits;
mod twins;

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use landfall::adapter::async_trait;
use landfall::adapter::futures::future::try_join_all;
use landfall::chrono::DateTime;
use landfall::cluster::{Executor, serve};
use landfall::testing::{self, lines};
use landfall::{DeltaTable, Folder, Pipeline, PipelineBuilder, Report, Result};
use serde_json::Value;
use tempfile::TempDir;

type Build = Arc<dyn Fn() -> Pipeline + Send + Sync>;

/// Serves each task here, with a pipeline of its own. All but the process is as on a cluster.
#[derive(Clone)]
struct InProcess {
    slots: usize,
    build: Build,
    /// The name of each round so far, and its tasks.
    rounds: Arc<Mutex<Vec<(String, usize)>>>,
}

impl fmt::Debug for InProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("InProcess")
    }
}

impl InProcess {
    fn new(slots: usize, build: impl Fn() -> Pipeline + Send + Sync + 'static) -> Self {
        Self { slots, build: Arc::new(build), rounds: Arc::default() }
    }

    /// The tasks of each round with a name since the last call.
    fn take(&self, name: &str) -> Vec<usize> {
        let mut rounds = self.rounds.lock().unwrap();
        rounds.extract_if(.., |(round, _)| round == name).map(|(_, tasks)| tasks).collect()
    }
}

fn round_of(task: &str) -> String {
    serde_json::from_str::<Value>(task).unwrap()["round"].as_str().unwrap().into()
}

#[async_trait]
impl Executor for InProcess {
    async fn slots(&self) -> Result<usize> {
        Ok(self.slots)
    }

    async fn run(&self, tasks: Vec<String>) -> Result<Vec<String>> {
        self.rounds.lock().unwrap().push((round_of(&tasks[0]), tasks.len()));
        let receipts = try_join_all(tasks.iter().map(async |task| serve(&[&(self.build)()], task).await)).await?;
        assert!(tasks.iter().chain(&receipts).all(|line| line.len() < 500), "{tasks:?} {receipts:?}");
        Ok(receipts)
    }
}

/// One folder, which is loaded into one table by one machine and into another by a cluster.
struct Twins {
    place: TempDir,
    alone: Pipeline,
    shared: Pipeline,
    executor: InProcess,
}

/// Enough for a task to have 48 KiB of rows.
const MEMORY: usize = 768 << 10;

fn pipeline(place: &Path, table: DeltaTable, configure: impl Fn(PipelineBuilder) -> PipelineBuilder) -> Pipeline {
    let folder = Folder::local(place.join("in")).settle(Duration::ZERO);
    let builder = Pipeline::builder("test").source(folder).sink(table).memory(MEMORY);
    configure(builder.clock(|| testing::day(400))).build().unwrap()
}

impl Twins {
    fn new(configure: impl Fn(PipelineBuilder) -> PipelineBuilder + Send + Sync + 'static) -> Self {
        Self::with_tables(|table| table, configure)
    }

    fn with_tables(
        table: fn(DeltaTable) -> DeltaTable,
        configure: impl Fn(PipelineBuilder) -> PipelineBuilder + Send + Sync + 'static,
    ) -> Self {
        let place = TempDir::new().unwrap();
        let root = place.path().to_path_buf();
        std::fs::create_dir(root.join("in")).unwrap();
        let build = move |name: &str| pipeline(&root, table(DeltaTable::local(root.join(name))), &configure);
        Self {
            place,
            alone: build("alone"),
            shared: build("shared"),
            executor: InProcess::new(4, move || build("shared")),
        }
    }

    fn table(&self) -> PathBuf {
        self.place.path().join("shared")
    }

    fn put(&self, name: &str, day: i64, bytes: impl AsRef<[u8]>) {
        let path = self.place.path().join("in").join(name);
        std::fs::write(&path, bytes).unwrap();
        let modified: DateTime<_> = testing::day(day);
        std::fs::File::options().write(true).open(path).unwrap().set_modified(modified.into()).unwrap();
    }

    /// Runs both, and checks that they agree.
    async fn run(&self) -> Report {
        let (alone, shared) = (self.alone.run().await.unwrap(), self.shared.run_on(&self.executor).await.unwrap());
        assert_eq!(shared, alone);
        self.assert_alike().await;
        assert_eq!(leftovers(&self.table()), BTreeSet::new());
        shared
    }

    async fn assert_alike(&self) {
        let (alone, shared) = (self.alone.rows().await.unwrap(), self.shared.rows().await.unwrap());
        assert_eq!(shared.schema(), alone.schema());
        let columns = alone.get_column_names().iter().map(|name| name.as_str()).collect::<Vec<_>>().join(",");
        let (alone, shared) = (lines(&alone, &columns), lines(&shared, &columns));
        assert_eq!(shared.len(), alone.len());
        assert_eq!(shared.iter().zip(&alone).find(|(shared, alone)| shared != alone), None);
        assert_eq!(self.shared.rejects().await.unwrap(), self.alone.rejects().await.unwrap());
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// The files of a table that no version of its log or of its bookkeeping names.
fn leftovers(table: &Path) -> BTreeSet<String> {
    let name = |path: &PathBuf| path.file_name().unwrap().to_string_lossy().into_owned();
    let is_list = |path: &PathBuf| {
        path.extension().is_some_and(|it| it == "json") || path.parent().unwrap().ends_with("_delta_log")
    };
    let (lists, files): (Vec<_>, Vec<_>) = files_in(table).into_iter().partition(is_list);
    let named: String = lists.iter().filter_map(|list| std::fs::read_to_string(list).ok()).collect();
    let is_named = |name: &String| match name.strip_prefix("deletion_vector_").and_then(|id| id.strip_suffix(".bin")) {
        Some(id) => named.contains(&z85::encode(uuid::Uuid::parse_str(id).unwrap())),
        None => named.contains(name),
    };
    files.iter().map(name).filter(|name| !is_named(name)).collect()
}

#[tokio::test]
async fn random_histories_match_the_model() {
    for seed in 22..44 {
        let place = TempDir::new().unwrap();
        let (file, table) = (place.path().join("folder.json"), place.path().join("table"));
        let sink = move || Arc::new(DeltaTable::local(&table).deletion_vectors(seed % 3 == 0));
        let (published, for_workers) = (file.clone(), sink.clone());
        let executor = InProcess::new(3, move || testing::cluster::pipeline(&published, for_workers()));
        testing::cluster::check(seed, sink(), Arc::new(executor), &file).await;
    }
}
