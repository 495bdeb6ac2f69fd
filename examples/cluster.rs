//! Shares two daily snapshots among four processes, as Spark would among its executors.
//!
//! `cargo run --example cluster [MASTER]` uses that Spark master in their place.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use landfall::cluster::{Processes, Spark, serve_if_worker};
use landfall::{DeltaTable, Folder, Pipeline, Snapshot};

/// The variable that tells the workers where the files are.
const PLACE: &str = "EXAMPLE_PLACE";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (place, _scratch) = match std::env::var_os(PLACE) {
        Some(place) => (PathBuf::from(place), None),
        None => tempfile::tempdir().map(|scratch| (scratch.path().into(), Some(scratch)))?,
    };
    let stock = Pipeline::builder("stock")
        .source(Folder::local(place.join("exports")).as_of("stock_%Y-%m-%d").settle(Duration::ZERO))
        .history(["item"])
        .snapshot(Snapshot::File)
        .sink(DeltaTable::local(place.join("stock")))
        // So little that even these files are split.
        .memory(1 << 20)
        .build()?;
    // A worker runs this program too, and ends here.
    serve_if_worker(&[&stock]).await?;

    std::fs::create_dir(place.join("exports"))?;
    for (day, items) in [(1, 0..20_000), (2, 100..20_500)] {
        let mut text = String::from("item,shelf,units\n");
        for item in items {
            writeln!(text, "{item},shelf {},{}", item % 40, if item % 50 == 0 { day } else { item % 9 })?;
        }
        std::fs::write(place.join(format!("exports/stock_2025-03-0{day}.csv")), text)?;
    }
    let place = place.to_string_lossy();
    let report = match std::env::args().nth(1) {
        Some(master) => stock.run_on(&Spark::at(master).env(PLACE, place)).await?,
        None => stock.run_on(&Processes::new(4).env(PLACE, place)).await?,
    };
    println!("{report}\nThe history has {} versions.", stock.rows().await?.height());
    Ok(())
}
