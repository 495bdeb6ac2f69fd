//! When a job runs of its own accord.

use std::time::Duration;

use chrono_tz::Tz;
use croner::Cron;
use landfall_core::chrono::{DateTime, TimeDelta, Utc};
use landfall_core::names::suggestion;
use landfall_core::{Error, Result};

use crate::Trigger;

/// When a job runs, beside whenever its [`Trigger`] is fired.
///
/// The default is at the start and then hourly, which makes up for any notification that is lost.
#[derive(Debug, Clone)]
#[must_use]
pub struct Schedule {
    timer: Timer,
    pub(crate) leaders: Vec<Trigger>,
    pub(crate) gather: Duration,
}

#[derive(Debug, Clone)]
enum Timer {
    Every(Duration),
    Cron(Box<Cron>, Tz),
}

impl Default for Schedule {
    fn default() -> Self {
        Self::every(Duration::from_secs(3600))
    }
}

impl Schedule {
    /// At the start, and then this long after each run has ended.
    pub fn every(interval: Duration) -> Self {
        Self { timer: Timer::Every(interval), leaders: Vec::new(), gather: Duration::from_secs(1) }
    }

    /// At the times of a cron expression such as `30 6 * * MON-FRI`, in a zone such as `UTC` or `Europe/Berlin`.
    pub fn cron(expression: &str, zone: &str) -> Result<Self> {
        let invalid = |cause| Error::config(format!("{expression:?} is not a usable cron expression")).caused_by(cause);
        let cron: Cron = expression.parse().map_err(invalid)?;
        let zone: Tz = zone.parse().map_err(|_| {
            let nearest = suggestion(zone, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()));
            Error::config(format!("unknown time zone {zone:?}{nearest}"))
        })?;
        cron.find_next_occurrence(&Utc::now().with_timezone(&zone), false).map_err(invalid)?;
        Ok(Self { timer: Timer::Cron(Box::new(cron), zone), ..Self::default() })
    }

    /// The default, and after each run of another job that goes well.
    pub fn after(leader: &Trigger) -> Self {
        Self::default().and_after(leader)
    }

    /// Also after each run of another job that goes well.
    pub fn and_after(mut self, leader: &Trigger) -> Self {
        self.leaders.push(leader.clone());
        self
    }

    /// How long a fired trigger waits for the rest of its burst. The default is a second.
    pub fn gather(mut self, time: Duration) -> Self {
        self.gather = time;
        self
    }

    pub(crate) fn first(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        if self.runs_at_start() { Some(now) } else { self.next(now) }
    }

    pub(crate) fn runs_at_start(&self) -> bool {
        matches!(self.timer, Timer::Every(_))
    }

    pub(crate) fn next(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        match &self.timer {
            Timer::Every(interval) => later(now, *interval),
            Timer::Cron(cron, zone) => Some(cron.find_next_occurrence(&now.with_timezone(zone), false).ok()?.to_utc()),
        }
    }
}

pub(crate) fn later(now: DateTime<Utc>, wait: Duration) -> Option<DateTime<Utc>> {
    now.checked_add_signed(TimeDelta::from_std(wait).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cron_time_follows_its_zone_through_a_change_of_the_clocks() {
        let schedule = Schedule::cron("30 6 * * MON-FRI", "Europe/Berlin").unwrap();
        let next = |now: &str| schedule.next(now.parse().unwrap()).unwrap().to_rfc3339();
        assert_eq!(next("2025-03-28T05:29:59.5Z"), "2025-03-28T05:30:00+00:00");
        assert_eq!(next("2025-03-28T05:30:00.001Z"), "2025-03-31T04:30:00+00:00");
        assert!(Schedule::cron("61 * * * *", "UTC").is_err());
        assert!(Schedule::cron("0 * * * *", "Europe/Berln").unwrap_err().to_string().contains("Europe/Berlin"));
    }
}
