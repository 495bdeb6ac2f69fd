//! What the page shows, whatever it came from.

use askama::Template;
use landfall_core::chrono::{DateTime, Utc};
use landfall_core::{ColumnSummary, Error, Result};
use landfall_triggers::JobStatus;

use crate::chart::Chart;
use crate::entry::{Entry, grouped};

/// Limits that keep the page small enough for a browser.
const MOST_ENTRIES: usize = 20_000;
const MOST_PROBLEMS: usize = 10_000;
const MOST_CHANGES: usize = 10_000;
pub(crate) const LOADS_WITH_CHANGES: usize = 50;
pub(crate) const CHANGED_ROWS_IN_AN_ENTRY: usize = 20;
pub(crate) const PROBLEMS_IN_AN_ENTRY: usize = 100;
const ALERTS_AT_FIRST: usize = 12;
const ENTRIES_IN_A_GROUP: usize = 100;

/// Why something needs attention, the most pressing first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(not(feature = "finops"), expect(dead_code))]
pub(crate) enum Concern {
    Failed,
    Unknown,
    Refused,
    Overdue,
    Partial,
    Rejects,
}

pub(crate) struct Alert {
    pub concern: Concern,
    pub subject: String,
    pub detail: String,
    pub since: DateTime<Utc>,
}

/// A pipeline's table.
pub(crate) struct Table {
    pub name: String,
    /// Its last run, if it has had one.
    pub last: Option<Entry>,
    pub columns: Vec<ColumnSummary>,
    pub open_rejects: u64,
}

pub(crate) struct Facts {
    is_served: bool,
    /// In the order of the dashboard's pipelines.
    pub tables: Vec<Table>,
    pub now: DateTime<Utc>,
    pub alerts: Vec<Alert>,
    pub entries: Vec<Entry>,
}

#[derive(Template)]
#[template(path = "dashboard.html")]
struct Page<'a> {
    title: &'a str,
    now: DateTime<Utc>,
    alerts: &'a [Alert],
    more_alerts: &'a [Alert],
    is_served: bool,
    tables: &'a [Table],
    charts: Vec<Chart>,
    groups: Vec<&'a [Entry]>,
    total: usize,
    left_out: usize,
}

fn when(time: &DateTime<Utc>) -> impl std::fmt::Display {
    time.format("%Y-%m-%d %H:%M")
}

/// Text cut to a length that a table cell can show.
pub(crate) fn brief(text: &str) -> String {
    text.char_indices().nth(400).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

impl Alert {
    fn label(&self) -> String {
        format!("{:?}", self.concern).to_lowercase()
    }

    fn tone(&self) -> &'static str {
        if self.concern <= Concern::Refused { "bad" } else { "warn" }
    }
}

impl Facts {
    pub(crate) fn new(now: DateTime<Utc>, is_served: bool) -> Self {
        Self { now, is_served, tables: Vec::new(), alerts: Vec::new(), entries: Vec::new() }
    }

    pub(crate) fn alert(&mut self, concern: Concern, subject: &str, detail: impl AsRef<str>, since: DateTime<Utc>) {
        self.alerts.push(Alert { concern, subject: subject.into(), detail: brief(detail.as_ref()), since });
    }

    /// What was read, or else nothing and an alert.
    pub(crate) fn readable<T>(&mut self, name: &str, read: Result<Vec<T>>) -> Option<Vec<T>> {
        read.inspect_err(|error| {
            self.alert(Concern::Failed, name, format!("Its history cannot be read: {error}"), self.now)
        })
        .ok()
    }

    /// With `has_log`, the job's pipeline is on the page, and shows what its runs have rejected.
    pub(crate) fn add_job(&mut self, name: &str, status: &JobStatus, has_log: bool) {
        if let Some(faults) = status.faults.as_ref().filter(|_| !has_log) {
            self.alert(Concern::Rejects, name, faults, status.succeeded_at.unwrap_or(self.now));
        }
        if let Some(error) = &status.error {
            self.alert(Concern::Failed, name, error, self.now);
        }
        if let Some(due) = status.late_since(self.now) {
            let why = status.running_since.map_or("It has not run when it was due.".into(), |since| {
                format!("It has been running since {}.", when(&since))
            });
            self.alert(Concern::Overdue, name, why, due);
        }
    }

    pub(crate) fn render(mut self, title: &str) -> Result<String> {
        // A failure that is in the load log has its time there, and its job need not tell it again.
        self.alerts.sort_by_key(|alert| (alert.concern, alert.subject.clone(), alert.detail.clone(), alert.since));
        self.alerts.dedup_by(|a, b| (a.concern, &a.subject, &a.detail) == (b.concern, &b.subject, &b.detail));
        self.alerts.sort_by_key(|alert| (alert.concern, std::cmp::Reverse(alert.since)));
        self.entries.sort_by_key(|entry| entry.time);
        self.entries.reverse();
        let (mut room, mut room_for_changes) = (MOST_PROBLEMS, MOST_CHANGES);
        for entry in &mut self.entries {
            entry.problems.truncate(room);
            room -= entry.problems.len();
            entry.changes.truncate(room_for_changes);
            room_for_changes -= entry.changes.len();
        }
        let (alerts, more_alerts) = self.alerts.split_at(self.alerts.len().min(ALERTS_AT_FIRST));
        let (total, shown) = (self.entries.len(), &self.entries[..self.entries.len().min(MOST_ENTRIES)]);
        let charts = [
            Chart::new("Rows written", "rows", &self.entries, |entry| entry.rows),
            Chart::new("Errors", "errors", &self.entries, |entry| entry.errors),
        ];
        let groups = shown.chunks(ENTRIES_IN_A_GROUP).collect();
        let page = Page {
            title,
            now: self.now,
            alerts,
            more_alerts,
            is_served: self.is_served,
            tables: &self.tables,
            charts: charts.into_iter().flatten().collect(),
            groups,
            total,
            left_out: total - shown.len(),
        };
        page.render().map_err(|cause| Error::internal("cannot render the dashboard").caused_by(cause))
    }
}
