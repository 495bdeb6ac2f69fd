//! Work that a runner repeats.

use std::time::Duration;

use async_trait::async_trait;
use landfall_core::{Load, Pipeline, Report, Result};

/// Work that a [`Runner`](crate::Runner) repeats. A run may be dropped at any point, and the next must make up for that.
#[async_trait]
pub trait Job: Send + Sync + 'static {
    /// Its name in logs and statuses.
    fn name(&self) -> &str;

    /// Does what there is to do, and says if it should run again within some time, whatever its schedule.
    async fn work(&self) -> Result<Option<Duration>>;

    /// The same, with the reports of the pipelines that it runs. This is what a runner calls.
    async fn work_and_report(&self) -> Worked {
        match self.work().await {
            Ok(again) => Worked { again, reports: Vec::new() },
            Err(error) => Worked::of([Err(error)]),
        }
    }

    /// Its last run before this process started, so that its health outlasts a restart.
    async fn last_load(&self) -> Option<Load> {
        None
    }
}

/// What a run of a [`Job`] did.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Worked {
    /// For each pipeline that it ran, the report or why it failed. One error fails the run.
    pub reports: Vec<Result<Report>>,
    /// How soon it should run again, whatever its schedule.
    pub again: Option<Duration>,
}

impl Worked {
    /// A run with these reports.
    pub fn of(reports: impl IntoIterator<Item = Result<Report>>) -> Self {
        Self { reports: reports.into_iter().collect(), again: None }
    }
}

#[async_trait]
impl Job for Pipeline {
    fn name(&self) -> &str {
        Pipeline::name(self)
    }

    async fn work(&self) -> Result<Option<Duration>> {
        self.run().await.map(|_| None)
    }

    async fn work_and_report(&self) -> Worked {
        Worked::of([self.run().await])
    }

    async fn last_load(&self) -> Option<Load> {
        self.log().await.ok()?.pop()
    }
}
