//! The handle of a started job.

use std::sync::{Arc, Mutex, PoisonError};

use landfall_core::Report;
use landfall_core::chrono::{DateTime, Utc};
use serde::Serialize;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// Asks for runs of one job, and says how it is doing. Clones are the same trigger.
#[derive(Debug, Clone)]
pub struct Trigger(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub name: String,
    pub fired: watch::Sender<()>,
    pub status: watch::Sender<JobStatus>,
    pub followers: Mutex<Vec<Trigger>>,
    pub stopping: CancellationToken,
    pub runs_at_start: bool,
    /// Drops the run that is under way.
    pub cancelling: Mutex<CancellationToken>,
}

/// How a job has done since it was started.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// How many runs have ended, well or not.
    pub runs: u64,
    /// When the run that is under way began.
    pub running_since: Option<DateTime<Utc>>,
    /// When the last run that went well ended.
    pub succeeded_at: Option<DateTime<Utc>>,
    /// Why the last run failed, if it did.
    pub error: Option<String>,
    /// When its schedule next asks for a run, counted from the start of the one that is under way.
    pub due_at: Option<DateTime<Utc>>,
    /// What the last run that went well rejected, refused or left to a retry, if anything.
    pub faults: Option<String>,
    /// When something last came, if that run found it longer ago than a pipeline's `expect_every`.
    pub quiet_since: Option<DateTime<Utc>>,
    /// Whether it is paused.
    pub is_paused: bool,
}

impl JobStatus {
    /// Takes up the reports of a run that went well.
    pub(crate) fn note<'a>(&mut self, reports: impl Iterator<Item = &'a Report> + Clone, ended: DateTime<Utc>) {
        let faults = |report: &Report| {
            let Report { pipeline, refused, awaiting_retry, .. } = report;
            let counts =
                [(report.rejected, "rejected"), (refused.len() as u64, "refused"), (*awaiting_retry, "to retry")];
            let counts = counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
            format!("{pipeline}: {}", counts.collect::<Vec<_>>().join(", "))
        };
        let faults: Vec<_> = reports.clone().filter(|report| report.has_faults()).map(faults).collect();
        self.faults = (!faults.is_empty()).then(|| faults.join("; "));
        self.quiet_since = reports.filter_map(|report| report.quiet_since).min();
        (self.succeeded_at, self.error) = (Some(ended), None);
    }
}

impl Trigger {
    /// The job's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Asks for a run that starts after this call. Calls close together, or during a run, give one more run in all.
    ///
    /// It returns false if the runner is shutting down.
    pub fn fire(&self) -> bool {
        self.0.fired.send_replace(());
        !self.0.stopping.is_cancelled()
    }

    /// Starts no more runs until [`Trigger::resume`]. One that is under way goes on.
    pub fn pause(&self) {
        self.0.status.send_modify(|status| status.is_paused = true);
    }

    /// Ends a pause. If a run was due or asked for meanwhile, it starts now.
    pub fn resume(&self) {
        self.0.status.send_modify(|status| status.is_paused = false);
    }

    /// Drops the run that is under way, if there is one. That is safe, and is no failure. The schedule goes on.
    pub fn cancel(&self) {
        self.cancelling().cancel();
    }

    pub(crate) fn cancelling(&self) -> std::sync::MutexGuard<'_, CancellationToken> {
        self.0.cancelling.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How the job has done.
    pub fn status(&self) -> JobStatus {
        self.0.status.borrow().clone()
    }

    /// Waits until the status meets a condition, or the runner shuts down.
    pub async fn wait_until(&self, condition: impl FnMut(&JobStatus) -> bool) -> JobStatus {
        let mut status = self.0.status.subscribe();
        let met = async { status.wait_for(condition).await.map(|status| status.clone()).ok() };
        self.0.stopping.run_until_cancelled(met).await.flatten().unwrap_or_else(|| self.status())
    }

    pub(crate) fn followers(&self) -> std::sync::MutexGuard<'_, Vec<Trigger>> {
        self.0.followers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
