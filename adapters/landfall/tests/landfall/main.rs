//! Landfall as its users see it: real files, real databases and real processes.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests")]

mod blocking;
mod containers;
mod damaged;
mod dashboard;
mod delimited;
mod delta;
mod export;
mod finops;
mod fixtures;
mod folders;
mod forms;
mod handling;
mod inspect;
mod limits;
mod main_job;
mod manual;
mod odata;
mod operating;
mod processes;
mod project;
mod proxy;
mod released;
mod runs;
mod seams;
mod servers;
mod sharepoint;
mod site;
mod spec;
mod sqlite;
mod sqlite_existing;
mod sqlserver;
mod tables;
mod triggers;
mod values;
mod workbooks;
