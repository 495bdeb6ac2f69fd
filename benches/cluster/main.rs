//! What sharing a load costs: the CPU time of all its processes, beside that of one machine. It needs Linux.
//!
//! `cargo bench --bench cluster -- [ROWS [WORKERS ...]]` prints a line for each load and number of workers.

mod counting;

use std::error::Error;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use landfall::cluster::{Processes, serve_if_worker};
use landfall::{DeltaTable, Folder, Pipeline, Snapshot};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use self::counting::Counting;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Each load's name, its table and its day. A table's loads come in this order.
const LOADS: [(&str, &str, u64); 5] = [
    ("first load", "orders", 1),
    ("a tenth changed", "orders", 2),
    ("first snapshot", "stock", 1),
    ("next snapshot", "stock", 2),
    ("append", "events", 1),
];

#[tokio::main]
async fn main() -> Outcome {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    if let [verb, place, table, workers] = &arguments[..]
        && verb == "load"
    {
        return load(place.as_ref(), table, workers.parse()?).await;
    }
    let numbers = arguments.iter().map(|number| number.parse()).collect::<Result<Vec<u64>, _>>()?;
    let rows = numbers.first().copied().unwrap_or(10_000_000);
    let workers = numbers.get(1..).filter(|given| !given.is_empty()).unwrap_or(&[2, 8, 32]);
    let scratch = tempfile::tempdir()?;
    println!("load, workers, CPU s, times one machine's, serial %, coordinator MiB, reads, MiB, writes, MiB");
    for loads in LOADS.chunk_by(|a, b| a.1 == b.1) {
        for &(_, table, day) in loads {
            write_file(&scratch.path().join(file_name(day)), rows, day, table == "stock")?;
        }
        let mut alone = Vec::new();
        for &workers in [0].iter().chain(workers) {
            let place = tempfile::tempdir_in(&scratch)?;
            std::fs::create_dir(place.path().join("in"))?;
            for (at, &(name, table, day)) in loads.iter().enumerate() {
                std::fs::hard_link(scratch.path().join(file_name(day)), place.path().join("in").join(file_name(day)))?;
                let (Usage { own, children, peak }, report) = in_child(place.path(), table, workers)?;
                alone.extend((workers == 0).then(|| (own, report.clone())));
                if report != alone[at].1 {
                    return Err(format!("{report} is not one machine's {}", alone[at].1).into());
                }
                let (total, [reads, writes]) = (own + children, Counting::take(place.path())?);
                let (ratio, serial) = (total / alone[at].0, 100.0 * own / total);
                let requests = format!("{}, {}, {}, {}", reads.0, reads.1 >> 20, writes.0, writes.1 >> 20);
                println!("{name}, {workers}, {total:.1}, {ratio:.2}, {serial:.1}, {peak}, {requests}");
            }
        }
    }
    Ok(())
}

fn file_name(day: u64) -> String {
    format!("2025-03-0{day}.csv")
}

/// Rows in a random order. On the second day a tenth have changed, and only a snapshot has the others.
fn write_file(path: &Path, rows: u64, day: u64, is_whole: bool) -> Outcome {
    let mut ids: Vec<_> = (0..rows).filter(|id| day == 1 || is_whole || id % 10 == 3).collect();
    ids.shuffle(&mut StdRng::seed_from_u64(day));
    let mut out = BufWriter::new(File::create(path)?);
    writeln!(out, "id,customer,city,ordered_on,quantity,amount,status,reference")?;
    for id in ids {
        let mix = id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20;
        let status = if day > 1 && id % 10 == 3 { "shipped" } else { ["open", "paid", "held"][(mix % 3) as usize] };
        let (month, date, cents) = (1 + mix % 12, 1 + mix % 28, mix % 1_000_000);
        write!(out, "{id},Customer {},\"City {}, North\",2024-{month:02}-{date:02},", mix % 50_000, mix % 300)?;
        writeln!(out, "{},{}.{:02},{status},R-{mix:x}", mix % 40, cents / 100, cents % 100)?;
    }
    Ok(out.flush()?)
}

/// CPU seconds, and the peak resident set of the process itself in MiB.
struct Usage {
    own: f64,
    children: f64,
    peak: u64,
}

fn in_child(place: &Path, table: &str, workers: u64) -> Outcome<(Usage, String)> {
    let output =
        Command::new(std::env::current_exe()?).arg("load").arg(place).args([table, &workers.to_string()]).output()?;
    let said = String::from_utf8(output.stdout)?;
    let [report, stat, peak] = said.lines().collect::<Vec<_>>()[..] else {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    };
    // After the name come the times of the process and of its children as fields 12 to 15, in hundredths of a second.
    let times = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(4);
    let times = times.map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    let peak: u64 = peak.split_whitespace().nth(1).unwrap_or_default().parse()?;
    Ok((
        Usage { own: (times[0] + times[1]) / 100.0, children: (times[2] + times[3]) / 100.0, peak: peak >> 10 },
        report.into(),
    ))
}

/// With no workers it is one machine's load.
async fn load(place: &Path, table: &str, workers: usize) -> Outcome {
    let store = Arc::new(Counting::new(place)?);
    let builder = Pipeline::builder(table)
        .source(Folder::new(store.clone(), "in").as_of("%Y-%m-%d").settle(Duration::ZERO))
        .sink(DeltaTable::new(store, table));
    let pipeline = match table {
        "orders" => builder.upsert(["id"]),
        "stock" => builder.history(["id"]).snapshot(Snapshot::File),
        _ => builder.append(),
    };
    let pipeline = pipeline.build()?;
    serve_if_worker(&[&pipeline]).await?;
    let report = if workers == 0 { pipeline.run().await? } else { pipeline.run_on(&Processes::new(workers)).await? };
    let (stat, status) = (std::fs::read_to_string("/proc/self/stat")?, std::fs::read_to_string("/proc/self/status")?);
    let peak = status.lines().find(|line| line.starts_with("VmHWM")).unwrap_or_default();
    println!("{}\n{}\n{peak}", report.outcomes, stat.trim_end());
    Ok(())
}
