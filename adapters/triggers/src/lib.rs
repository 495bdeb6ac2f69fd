//! Starts Landfall pipelines with nobody pressing a button: on a schedule, from a webhook, or after another.
//!
//! ```
//! # use std::time::Duration;
//! # use landfall_triggers::{EventGrid, Runner, Schedule, Secret};
//! # async fn serve(stage: landfall_core::Pipeline, publish: landfall_core::Pipeline) -> landfall_core::Result<()> {
//! let runner = Runner::new();
//! let staged = runner.start(stage, Schedule::every(Duration::from_secs(900)));
//! runner.start(publish, Schedule::after(&staged));
//! let webhook = EventGrid::new(Secret::new("a-long-random-secret")?).on("exports/contacts", &staged).router();
//! let app = axum::Router::new().nest("/hooks/blobs", webhook);
//! // Serve `app`, and in the end:
//! runner.shutdown(Duration::from_secs(30)).await;
//! # Ok(()) }
//! ```

mod event_grid;
mod health;
mod job;
mod runner;
mod schedule;
mod secret;
mod trigger;

pub use event_grid::EventGrid;
pub use health::{Health, health_router};
pub use job::{Job, Worked};
pub use runner::Runner;
pub use schedule::Schedule;
pub use secret::Secret;
pub use trigger::{JobStatus, Trigger};
