//! OData and Dataverse, on servers in this process.

mod business_central;
mod copies;
mod dataverse;
mod generic;
mod imports;
mod replica;
mod sink;
mod tenant;

use std::time::Duration;

use landfall::{Credential, Dataverse, Policy};
use landfall_simulators::dataverse::{CLIENT_ID, CLIENT_SECRET, TENANT};

fn quick() -> Policy {
    Policy { backoff: Duration::from_millis(1), ..Policy::default() }
}

/// The simulator at `url`, signed in to as a real environment is.
pub(crate) fn environment(url: &str) -> Dataverse {
    Dataverse::with_policy(url, Credential::entra_at(url, TENANT, CLIENT_ID, CLIENT_SECRET), quick()).unwrap()
}
