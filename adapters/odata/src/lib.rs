//! OData v4 and Dataverse as Landfall sources and sinks, and a [`Replica`] of Dataverse tables in SQL.

mod dataverse;
mod delta_link;
mod finops;
mod metadata;
mod odata;
mod page;
mod query;
mod read;
mod replica;
mod service;
mod sink;

pub use dataverse::{Dataverse, DataverseSink, DataverseTable};
pub use landfall_http::{Credential, Policy};
pub use odata::OData;
pub use query::Paging;
pub use replica::{Replica, ReplicaReport};
pub use sink::ODataSink;
