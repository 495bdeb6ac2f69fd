//! The jobs of `peers.py` through Landfall's public API, with default settings, on the inputs from `workloads.py`.
//!
//! `cargo bench --bench workloads -- DIR [JOB ...]` prints one JSON line for each job. Beside the peers' jobs there
//! are `csv`, `increment`, `big_lake`, `one_key` and `wide`, which show how cost grows.

mod growth;

use std::error::Error;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use landfall::chrono::Utc;
use landfall::polars::prelude::{DataFrame, ParquetReader, SerReader};
use landfall::{Database, DeltaTable, Folder, MemorySource, Pipeline, PipelineBuilder};

// The library leaves the allocator to its host. Polars' Python package and DuckDB bring their own too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

#[tokio::main]
async fn main() -> Outcome {
    let mut arguments = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    let Some(folder) = arguments.next() else {
        eprintln!("usage: cargo bench --bench workloads -- DIR [JOB ...]");
        return Ok(());
    };
    // Cargo starts a benchmark in its package's folder, not where it was called.
    let folder = std::env::var_os("PWD").map(PathBuf::from).unwrap_or_default().join(folder);
    let mut jobs: Vec<_> = arguments.collect();
    if jobs.is_empty() {
        jobs = ["dedupe", "upsert", "drop", "lake", "plain_lake"].map(String::from).into();
        jobs.extend(std::env::var_os("PEERS_POSTGRES").map(|_| "postgres".into()));
    }
    for job in jobs {
        match job.as_str() {
            "dedupe" => dedupe(&folder).await?,
            "upsert" => upsert(&folder).await?,
            "drop" => drop_folder(&folder).await?,
            "lake" => lake(&folder, "lake", true).await?,
            "plain_lake" => lake(&folder, "plain_lake", false).await?,
            "big_lake" => growth::big_lake(&folder).await?,
            "postgres" => postgres(&folder).await?,
            "csv" => growth::csv(&folder).await?,
            "increment" => growth::increment(&folder).await?,
            "one_key" => growth::one_key().await?,
            "wide" => growth::wide().await?,
            other => return Err(format!("there is no job {other:?} in this build").into()),
        }
    }
    Ok(())
}

/// Runs a job in a fresh scratch folder each time, and prints the median of the times that it returns.
async fn measure(job: &str, runs: usize, mut run: impl AsyncFnMut(&Path) -> Outcome<(Duration, usize)>) -> Outcome {
    let mut results = Vec::new();
    for _ in 0..runs {
        results.push(run(tempfile::tempdir()?.path()).await?);
    }
    results.sort();
    let (time, rows) = results[runs / 2];
    println!(r#"{{"job": "{job}", "peer": "landfall", "seconds": {:.3}, "rows": {rows}}}"#, time.as_secs_f64());
    Ok(())
}

async fn timed<T, E: Error + 'static>(work: impl Future<Output = Result<T, E>>) -> Outcome<(Duration, T)> {
    let start = Instant::now();
    let result = work.await?;
    Ok((start.elapsed(), result))
}

fn parquet(folder: &Path, name: &str) -> Outcome<DataFrame> {
    Ok(ParquetReader::new(File::open(folder.join(format!("{name}.parquet")))?).set_rechunk(true).finish()?)
}

fn contacts() -> PipelineBuilder {
    Pipeline::builder("contacts").upsert(["id"]).latest_by("modifiedon")
}

async fn dedupe(folder: &Path) -> Outcome {
    let rows = parquet(folder, "dedupe")?;
    measure("dedupe", 5, async |_| {
        let (time, latest) = timed(async { landfall::merge::dedupe(&rows, &["id"], Some("modifiedon")) }).await?;
        Ok((time, latest.height()))
    })
    .await
}

async fn upsert(folder: &Path) -> Outcome {
    let (target, batch) = (parquet(folder, "target")?, parquet(folder, "batch")?);
    measure("upsert", 5, async |_| {
        let (time, changes) =
            timed(async { landfall::merge::upsert(&target, &batch, &["id"], Some("modifiedon")) }).await?;
        Ok((time, changes.inserts.height() + changes.updates.height()))
    })
    .await
}

async fn drop_folder(folder: &Path) -> Outcome {
    measure("drop", 3, async |scratch| {
        let database = scratch.join("out.db");
        let pipeline =
            contacts().source(Folder::local(folder.join("drop"))).sink(Database::sqlite(&database).table("contacts"));
        let (time, _) = timed(async { pipeline.build()?.run().await }).await?;
        let rows: u32 =
            rusqlite::Connection::open(database)?.query_row("SELECT count(*) FROM contacts", [], |row| row.get(0))?;
        Ok((time, rows as usize))
    })
    .await
}

async fn lake(folder: &Path, job: &str, vectors: bool) -> Outcome {
    let (target, batch) = (parquet(folder, "target")?, parquet(folder, "batch")?);
    measure(job, 3, async |scratch| {
        // A new sink each time, so that the timed run reads the log as the peer's does.
        let load = async |name, rows| {
            let source = MemorySource::files();
            source.put(name, Utc::now(), rows)?;
            contacts().source(source).sink(DeltaTable::local(scratch).deletion_vectors(vectors)).build()?.run().await
        };
        load("target", &target).await?;
        let (time, report) = timed(load("batch", &batch)).await?;
        Ok((time, (report.inserted + report.updated) as usize))
    })
    .await
}

async fn postgres(folder: &Path) -> Outcome {
    use landfall::{Part, tokio_postgres};

    const TABLE: &str = "peers_landfall";
    let (target, batch, url) =
        (parquet(folder, "target")?, parquet(folder, "batch")?, std::env::var("PEERS_POSTGRES")?);
    let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    measure("postgres", 3, async |_| {
        client
            .batch_execute(&format!("DROP TABLE IF EXISTS {}", Part::ALL.map(|part| part.name(TABLE)).join(", ")))
            .await?;
        let source = MemorySource::files();
        let pipeline = contacts().source(source.clone()).sink(Database::postgres(&url)?.table(TABLE)).build()?;
        source.put("target", Utc::now(), &target)?;
        pipeline.run().await?;
        source.remove("target");
        client.batch_execute(&format!("VACUUM ANALYZE {TABLE}")).await?;
        client.batch_execute("CHECKPOINT").await?;
        let (time, _) = timed(async {
            source.put("batch", Utc::now(), &batch)?;
            pipeline.run().await
        })
        .await?;
        Ok((time, client.query_one(&format!("SELECT count(*) FROM {TABLE}"), &[]).await?.get::<_, i64>(0) as usize))
    })
    .await
}
