//! Keeps the history of a SQL table whose owner only ever overwrites it.
//!
//! `cargo run --example sql_history` makes a price list in SQLite, changes it, and asks what it was before. For a
//! server, only the two lines that name the databases change.

use std::error::Error;

use landfall::chrono::Utc;
use landfall::{Database, Pipeline, Snapshot};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let scratch = tempfile::tempdir()?;
    let shop = rusqlite::Connection::open(scratch.path().join("shop.db"))?;
    shop.execute_batch(
        "CREATE TABLE prices (sku TEXT PRIMARY KEY, price DECIMAL(9,2));
         INSERT INTO prices VALUES ('bolt', 0.20), ('nut', 0.10), ('pin', 0.05)",
    )?;

    let prices = Pipeline::builder("prices")
        .source(Database::sqlite(scratch.path().join("shop.db")).table("prices"))
        .history(["sku"])
        .snapshot(Snapshot::Query)
        .sink(Database::sqlite(scratch.path().join("warehouse.db")).table("price_history"))
        .build()?;
    println!("{}", prices.run().await?);

    let before = Utc::now();
    shop.execute_batch("UPDATE prices SET price = 0.25 WHERE sku = 'bolt'; DELETE FROM prices WHERE sku = 'pin'")?;
    println!("{}", prices.run().await?);

    println!("The history:\n{}", prices.rows().await?.select(["sku", "price", "_valid_from", "_valid_to"])?);
    println!("Before the change:\n{}", prices.rows_as_of(before).await?.select(["sku", "price"])?);
    Ok(())
}
