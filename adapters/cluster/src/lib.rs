//! Shares a load among processes: on Apache [`Spark`], or on this machine as [`Processes`].
//!
//! Each task runs the program's own executable, which builds the same pipeline and then calls [`serve_if_worker`].

mod processes;
mod spark;
mod worker;

pub use landfall_core::cluster::{Executor, serve};
pub use processes::Processes;
pub use spark::Spark;
pub use worker::serve_if_worker;
