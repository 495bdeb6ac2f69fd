//! Local stand-ins for Microsoft's services, for tests and examples.
//!
//! They are written from the services' documentation and share no code with Landfall's clients. They listen only on
//! loopback, and none has been compared with the real service.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a simulator that is set up wrongly should stop the test")]

pub mod dataverse;
