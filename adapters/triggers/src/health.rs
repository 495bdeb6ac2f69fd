//! Whether jobs are well, for a monitor.

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use landfall_core::chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;
use serde_json::{Map, json};

use crate::{JobStatus, Trigger};

/// How a job is doing, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Health {
    /// Its last run was clean, or it has not run yet.
    Healthy,
    /// It is paused, and its last run was clean.
    Paused,
    /// Its last run rejected or refused something, or a row awaits a retry.
    Unclean,
    /// It has not run within an hour of when it was due, or nothing has come within its `expect_every`.
    Overdue,
    /// Its last run failed.
    Failed,
}

impl JobStatus {
    /// How late a run may be.
    pub const LENIENCY: TimeDelta = TimeDelta::hours(1);

    /// When it was due, if it has not run within [`Self::LENIENCY`] of that and is not paused.
    pub fn late_since(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.due_at.filter(|due| now - *due > Self::LENIENCY && !self.is_paused)
    }

    /// How it is doing at a time.
    pub fn health(&self, now: DateTime<Utc>) -> Health {
        match () {
            _ if self.error.is_some() => Health::Failed,
            _ if self.late_since(now).is_some() => Health::Overdue,
            _ if self.faults.is_some() => Health::Unclean,
            _ if self.quiet_since.is_some() => Health::Overdue,
            _ if self.is_paused => Health::Paused,
            _ => Health::Healthy,
        }
    }
}

/// Answers `GET` with the health of each job and the worst of them: 200 if all are healthy or paused, or else 503.
///
/// Anyone may ask, so it has no error's text.
pub fn health_router(jobs: impl IntoIterator<Item = Trigger>) -> Router {
    let jobs: Vec<_> = jobs.into_iter().collect();
    let answer = move || {
        let (now, mut worst, mut each) = (Utc::now(), Health::Healthy, Map::new());
        for job in &jobs {
            let status = job.status();
            let (health, JobStatus { succeeded_at, running_since, due_at, .. }) = (status.health(now), status);
            worst = worst.max(health);
            let facts = json!({ "status": health, "succeeded_at": succeeded_at, "running_since": running_since, "due_at": due_at });
            each.insert(job.name().into(), facts);
        }
        let code = if worst <= Health::Paused { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        std::future::ready((code, Json(json!({ "status": worst, "jobs": each }))))
    };
    Router::new().route("/", get(answer))
}
