//! Keeps a copy of Dataverse tables in SQL, as the Data Export Service did.
//!
//! `cargo run --all-features --example replica` plays it on a local simulator. For a real environment, set
//! `DATAVERSE_URL`, `AZURE_TENANT_ID`, `AZURE_CLIENT_ID` and `AZURE_CLIENT_SECRET`, and name the tables as arguments;
//! they are copied to `replica.db`.

use std::env::var;
use std::error::Error;
use std::time::Duration;

use landfall::{Credential, Database, Dataverse, Replica};
use landfall_simulators::dataverse::{CLIENT_ID, CLIENT_SECRET, Kind, Simulator, TENANT, guid};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    match var("DATAVERSE_URL") {
        Ok(url) => on_a_tenant(&url).await,
        Err(_) => on_the_simulator().await,
    }
}

async fn on_a_tenant(url: &str) -> Result<(), Box<dyn Error>> {
    let setting = |name| var(name).map_err(|_| format!("{name} is not set"));
    let credential =
        Credential::entra(&setting("AZURE_TENANT_ID")?, &setting("AZURE_CLIENT_ID")?, &setting("AZURE_CLIENT_SECRET")?);
    let mut tables: Vec<_> = std::env::args().skip(1).collect();
    tables.extend(tables.is_empty().then(|| "account".into()));
    let replica = Replica::new(Dataverse::new(url, credential)?, Database::sqlite("replica.db"));
    let replica = tables.iter().fold(replica, |replica, table| replica.table(table));
    replica.sync_schema().await?;
    let report = replica.load().await?;
    println!("{report}");
    if report.is_clean() { Ok(()) } else { Err("not every table loaded cleanly".into()) }
}

async fn on_the_simulator() -> Result<(), Box<dyn Error>> {
    let (simulator, scratch) = (Simulator::start().await?, tempfile::tempdir()?);
    simulator.add_sample_tables(6000);
    let environment =
        Dataverse::new(simulator.url(), Credential::entra_at(simulator.url(), TENANT, CLIENT_ID, CLIENT_SECRET))?;
    let replica = Replica::new(environment, Database::sqlite(scratch.path().join("replica.db")))
        .table("account")
        .history("contact")
        .scan_keys_every(Duration::ZERO);

    println!("The first sync runs {} statements. The first load copies every row:", replica.sync_schema().await?.len());
    println!("{}\n", replica.load().await?);

    println!("An account is renamed, and an account and a contact are deleted:");
    simulator.put("account", &guid(1), &[("name", "Acme")]);
    simulator.delete("account", &guid(2));
    simulator.delete("contact", &guid(6002));
    println!("{}\n", replica.load().await?);

    println!("A maker adds a column. The sync would run: ");
    simulator.set_column("account", "acme_tier", Kind::Choice(&["Silver", "Gold"], None));
    simulator.put_quietly("account", &guid(3), &[("acme_tier", "2")]);
    println!("{}", replica.preview_schema().await?.join("\n"));
    replica.sync_schema().await?;
    println!("After it, a load fills the column:\n{}", replica.load().await?);
    Ok(())
}
