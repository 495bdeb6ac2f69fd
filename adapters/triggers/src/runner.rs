//! Runs each job in a task of its own, one run at a time.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use landfall_core::chrono::{DateTime, Utc};
use landfall_core::{Error, Report};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::schedule::later;
use crate::trigger::Shared;
use crate::{Job, Schedule, Trigger, Worked};

/// The first and the longest wait before a failed run is tried again.
const RETRY: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(900)];

type Listen = dyn Fn(&str, Result<&Report, &Error>) + Send + Sync;

#[derive(Clone)]
struct Listener(Arc<Listen>);

impl std::fmt::Debug for Listener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Listener")
    }
}

/// Runs jobs on the current tokio runtime. Dropping it drops their runs.
#[derive(Debug, Default)]
pub struct Runner {
    tasks: Mutex<JoinSet<()>>,
    stopping: CancellationToken,
    listeners: Vec<Listener>,
}

impl Runner {
    /// A runner with no jobs yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Hands each report or error to the host, with the name of its job. It must return quickly.
    #[must_use]
    pub fn on_report(mut self, listen: impl Fn(&str, Result<&Report, &Error>) + Send + Sync + 'static) -> Self {
        self.listeners.push(Listener(Arc::new(listen)));
        self
    }

    fn tasks(&self) -> MutexGuard<'_, JoinSet<()>> {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a job. A run that fails is tried again after 5 seconds, and then ever later, up to 15 minutes.
    pub fn start(&self, job: impl Job, schedule: Schedule) -> Trigger {
        let (fired, calls) = watch::channel(());
        let (name, stopping) = (job.name().to_string(), self.stopping.clone());
        let span = tracing::info_span!("job", name);
        let trigger = Trigger(Arc::new(Shared {
            name,
            fired,
            status: Default::default(),
            followers: Default::default(),
            stopping,
            cancelling: Default::default(),
            runs_at_start: schedule.runs_at_start(),
        }));
        schedule.leaders.iter().for_each(|leader| leader.followers().push(trigger.clone()));
        let repeated = repeat(Arc::new(job), schedule, trigger.clone(), calls, self.listeners.clone());
        self.tasks().spawn(repeated.instrument(span));
        trigger
    }

    /// Starts no more runs, gives those under way some time to end, and then drops them, which is safe.
    pub async fn shutdown(self, grace: Duration) {
        self.stopping.cancel();
        let mut tasks = std::mem::take(&mut *self.tasks());
        _ = tokio::time::timeout(grace, async { while tasks.join_next().await.is_some() {} }).await;
        tasks.shutdown().await;
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.stopping.cancel();
    }
}

/// It looks at the clock every minute, because a timer stands still while the machine sleeps.
async fn until(due: Option<DateTime<Utc>>) {
    while let Ok(left) = (due.unwrap_or(DateTime::<Utc>::MAX_UTC) - Utc::now()).to_std() {
        sleep(left.min(Duration::from_secs(60))).await;
    }
}

/// Takes up how the job's last run ended before this process started, and says whether it failed.
async fn recall(job: &dyn Job, trigger: &Trigger) -> bool {
    let Some(load) = job.last_load().await else { return false };
    trigger.0.status.send_modify(|status| match &load.error {
        Some(error) => status.error = Some(error.message.clone()),
        None => status.note([&load.report].into_iter(), load.finished_at),
    });
    load.error.is_some()
}

/// One run, or `None` if it is cancelled.
async fn run_once(job: Arc<dyn Job>, cancelled: CancellationToken) -> Option<Worked> {
    let run = AbortOnDropHandle::new(tokio::spawn(async move { job.work_and_report().await }.in_current_span()));
    let stopped = |cause| Worked::of([Err(Error::internal("the run stopped").caused_by(cause))]);
    Some(cancelled.run_until_cancelled(run).await?.unwrap_or_else(stopped))
}

async fn repeat(
    job: Arc<dyn Job>,
    schedule: Schedule,
    trigger: Trigger,
    mut calls: watch::Receiver<()>,
    listeners: Vec<Listener>,
) {
    let Shared { name, status, stopping, .. } = &*trigger.0;
    let (mut due, mut retry) = (schedule.first(Utc::now()), RETRY[0]);
    status.send_modify(|status| status.due_at = due);
    // A job that runs at the start is about to show its health anyway.
    if !schedule.runs_at_start() && stopping.run_until_cancelled(recall(&*job, &trigger)).await == Some(true) {
        due = Some(Utc::now());
    }
    // What it needs from a leader may not be there before that one's first run.
    for leader in schedule.leaders.iter().filter(|leader| leader.0.runs_at_start) {
        stopping.run_until_cancelled(leader.wait_until(|status| status.runs > 0 || status.is_paused)).await;
    }
    loop {
        let asked = async {
            let fired = async {
                _ = calls.changed().await;
                sleep(schedule.gather).await;
            };
            tokio::select! {
                biased;
                () = until(due) => {}
                () = fired => {}
            }
            trigger.wait_until(|status| !status.is_paused).await;
        };
        if stopping.run_until_cancelled(asked).await.is_none() || stopping.is_cancelled() {
            return;
        }
        calls.mark_unchanged();
        let (cancelled, now) = (CancellationToken::new(), Utc::now());
        *trigger.cancelling() = cancelled.clone();
        status.send_modify(|status| (status.running_since, status.due_at) = (Some(now), schedule.next(now)));
        let worked = run_once(job.clone(), cancelled).await;
        let reports = || worked.iter().flat_map(|worked| &worked.reports);
        reports().for_each(|report| listeners.iter().for_each(|listener| listener.0(name, report.as_ref())));
        let error = reports().find_map(|report| report.as_ref().err());
        let again = match (&worked, error) {
            (None, _) => None,
            (Some(worked), None) => {
                retry = RETRY[0];
                trigger.followers().iter().for_each(|follower| _ = follower.fire());
                worked.again
            }
            (_, Some(error)) => {
                tracing::error!(%error, ?retry, "the run failed");
                let doubled = (retry * 2).min(RETRY[1]);
                Some(std::mem::replace(&mut retry, doubled))
            }
        };
        for report in reports().flatten().filter(|report| !report.is_clean()) {
            tracing::warn!(rejected = report.rejected, refused = report.refused.len(), "the run was not clean");
        }
        let now = Utc::now();
        due = schedule.next(now).into_iter().chain(again.and_then(|wait| later(now, wait))).min();
        status.send_modify(|status| {
            (status.runs, status.running_since, status.due_at) = (status.runs + 1, None, due);
            match error {
                Some(error) => status.error = Some(error.to_string()),
                None if worked.is_some() => status.note(reports().flatten(), now),
                None => {}
            }
        });
    }
}
