//! Serves a small Dataverse environment on loopback until it is stopped: `dataverse-simulator [PORT [ROWS]]`.

use landfall_simulators::dataverse::{CLIENT_ID, CLIENT_SECRET, FIXED_TOKEN, Simulator, TENANT};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let port = std::env::args().nth(1).map_or(Ok(0), |port| port.parse())?;
    let simulator = Simulator::start_on(port).await?;
    simulator.add_sample_tables(std::env::args().nth(2).map_or(Ok(12_000), |rows| rows.parse())?);
    println!("{} is the environment and the sign-in authority", simulator.url());
    println!("tenant {TENANT}, client id {CLIENT_ID}, secret {CLIENT_SECRET}; or the bearer token {FIXED_TOKEN}");
    std::future::pending().await
}
