//! Landfall as its users see it: real files, real databases and real processes.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests")]

mod damaged;
mod delimited;
mod fixtures;
mod folders;
mod forms;
mod main_job;
#[cfg(feature = "odata")]
mod odata;
mod processes;
#[cfg(any(feature = "postgres", feature = "mssql"))]
mod servers;
mod site;
mod spec;
mod sqlite;
mod workbooks;
