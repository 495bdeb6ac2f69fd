//! Runs a spec's pipelines on their schedules.

use std::path::PathBuf;
use std::time::Duration;

use landfall_core::{Pipeline, Result, Together, async_trait};
use landfall_triggers::{Job, Runner, Schedule, Trigger, Worked};

use super::project::run_together;
use super::replica::{REPLICA, ReplicaSpec};
use super::schedule::{ScheduleSpec, Times};
use super::{Action, Project};

struct ReplicaJob(ReplicaSpec, PathBuf);

#[async_trait]
impl Job for ReplicaJob {
    fn name(&self) -> &str {
        REPLICA
    }

    async fn work(&self) -> Result<Option<Duration>> {
        self.work_and_report().await.reports.into_iter().try_for_each(|report| report.map(drop)).map(|()| None)
    }

    async fn work_and_report(&self) -> Worked {
        let tables = self.0.run(Action::Load, &self.1).await.into_iter();
        Worked::of(tables.map(|(table, run)| run.map_err(|error| error.at(table))))
    }
}

/// Pipelines that load together. The job has the first one's name.
struct TogetherJob(Vec<Pipeline>);

#[async_trait]
impl Job for TogetherJob {
    fn name(&self) -> &str {
        self.0[0].name()
    }

    async fn work(&self) -> Result<Option<Duration>> {
        Together::new(&self.0).run().await.map(|_| None)
    }

    async fn work_and_report(&self) -> Worked {
        Worked::of(run_together(&self.0).await.into_iter().map(|(_, run)| run))
    }
}

fn timer(spec: Option<&ScheduleSpec>) -> Result<Schedule> {
    match spec.map(|spec| &spec.0) {
        Some(Times { every: Some(interval), .. }) => Ok(Schedule::every(interval.0)),
        Some(Times { cron: Some(expression), zone, .. }) => {
            Schedule::cron(expression, zone.as_deref().unwrap_or("UTC"))
        }
        _ => Ok(Schedule::default()),
    }
}

impl Project {
    /// Starts its replica and each pipeline on their schedules, and gives the pipelines and every job's trigger.
    ///
    /// A pipeline also runs after each run of the one whose changes it reads, and of those in its `after`.
    /// Pipelines that load `together` are one job, on the first one's schedule.
    pub fn start(&self, runner: &Runner) -> Result<(Vec<Pipeline>, Vec<Trigger>)> {
        let pipelines = self.pipelines(|_, _| {})?;
        let timers = self.specs.iter().map(|spec| timer(spec.schedule.as_ref()).map_err(|error| error.at(&spec.name)));
        let timers = timers.collect::<Result<Vec<_>>>()?;
        let mut jobs = Vec::new();
        if let Some(replica) = &self.replica {
            jobs.push(runner.start(ReplicaJob(replica.clone(), self.base.clone()), timer(replica.schedule.as_ref())?));
        }
        for ((spec, pipeline), timer) in self.specs.iter().zip(&pipelines).zip(timers) {
            let leaders = jobs.iter().filter(|job: &&Trigger| spec.leaders().any(|name| name == job.name()));
            let schedule = leaders.fold(timer, Schedule::and_after);
            if self.together {
                jobs.push(runner.start(TogetherJob(pipelines.clone()), schedule));
                break;
            }
            jobs.push(runner.start(pipeline.clone(), schedule));
        }
        Ok((pipelines, jobs))
    }

    /// [Starts](Self::start) its jobs, and serves their dashboard at `/` and their health at `/health` until `stop`
    /// ends. Runs that are then under way get 30 seconds.
    ///
    /// The dashboard shows rejected values, so it needs a secret unless the listener is on loopback.
    #[cfg(feature = "dashboard")]
    pub async fn serve(
        &self,
        runner: Runner,
        listener: tokio::net::TcpListener,
        secret: Option<&crate::Secret>,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        use crate::{Dashboard, Error};

        if secret.is_none() && !listener.local_addr().is_ok_and(|address| address.ip().is_loopback()) {
            return Err(Error::config("a dashboard that other machines can reach needs a secret"));
        }
        let (pipelines, jobs) = self.start(&runner)?;
        let dashboard = Dashboard::new(self.title.as_deref().unwrap_or("Loads"));
        let dashboard = jobs.iter().fold(pipelines.iter().fold(dashboard, Dashboard::pipeline), Dashboard::job);
        let page = match secret {
            Some(secret) => dashboard.router(secret),
            None => dashboard.local_router(),
        };
        let app = page.nest("/health", landfall_triggers::health_router(jobs));
        // A browser may keep its connection open for good, so requests are not waited for.
        let served = tokio::select! {
            served = axum::serve(listener, app).into_future() => served,
            () = stop => Ok(()),
        };
        runner.shutdown(Duration::from_secs(30)).await;
        served.map_err(|cause| Error::storage("the dashboard cannot be served").caused_by(cause))
    }
}
