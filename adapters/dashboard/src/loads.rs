//! A pipeline's loads on the page.

use std::time::Duration;

use landfall_core::{ColumnSummary, Load, Op, Pipeline, Reject, Report, Result, RowChange};

use crate::entry::{Entry, grouped};
use crate::page::{CHANGED_ROWS_IN_AN_ENTRY, Concern, Facts, LOADS_WITH_CHANGES, PROBLEMS_IN_AN_ENTRY, Table, brief};
use std::collections::BTreeMap;

const MOST_ROWS_READ: u64 = 200_000;

fn problem(reject: &Reject) -> [String; 3] {
    let sheet = reject.sheet.as_ref().map(|sheet| format!(", {sheet}")).unwrap_or_default();
    [format!("{}{sheet}, {}", reject.file, reject.cell), brief(&reject.value), brief(&reject.reason)]
}

/// A line for each changed cell, and one for a row that is new or gone.
fn lines(change: &RowChange) -> Vec<[String; 4]> {
    let key = brief(&change.key_text());
    if change.op == Op::Update {
        return change
            .cells()
            .map(|[column, before, after]| [key.clone(), brief(&column), brief(&before), brief(&after)])
            .collect();
    }
    let cells = change.cells().map(|[column, before, after]| format!("{column}: {before}{after}"));
    let row = brief(&cells.collect::<Vec<_>>().join(", "));
    vec![match change.op {
        Op::Insert => [key, "(new row)".into(), String::new(), row],
        _ => [key, "(deleted row)".into(), row, String::new()],
    }]
}

/// What a pipeline has stored about its runs.
pub(crate) struct History {
    loads: Result<Vec<Load>>,
    columns: Vec<ColumnSummary>,
    /// The first changes of the latest loads.
    changes: BTreeMap<i64, Vec<RowChange>>,
}

impl History {
    pub(crate) async fn of(pipeline: &Pipeline) -> Self {
        let mut history = Self { loads: pipeline.log().await, columns: Vec::new(), changes: BTreeMap::new() };
        let Ok(loads) = &history.loads else { return history };
        history.columns = pipeline.columns().await.unwrap_or_default();
        // The journal is read back to the first load that is shown, so the page stops short of a very large one.
        let latest = loads.iter().rev().map(|load| &load.report).filter(|report| report.changed() > 0);
        let mut rows = 0;
        let fits = |report: &&Report| {
            rows += report.changed();
            rows <= MOST_ROWS_READ
        };
        if let Some(first) = latest.take(LOADS_WITH_CHANGES).take_while(fits).last() {
            history.changes = pipeline.some_changes(first.load_id, CHANGED_ROWS_IN_AN_ENTRY).await.unwrap_or_default();
        }
        history
    }
}

fn entry(Load { finished_at, report, error, .. }: &Load) -> Entry {
    let (state, tone) = match () {
        _ if error.is_some() => ("failed", "bad"),
        _ if !report.refused.is_empty() => ("refused", "bad"),
        _ if report.rejected > 0 => ("rejects", "warn"),
        _ if report.quiet_since.is_some() => ("overdue", "warn"),
        _ if report.rows_read + report.removed == 0 && report.undoes.is_none() => ("idle", "quiet"),
        _ => ("loaded", "good"),
    };
    let refused = report.refused.iter().map(|note| [note.file.clone(), String::new(), brief(&note.reason)]);
    let unlisted = report.rejected.saturating_sub(report.rejects.len().min(PROBLEMS_IN_AN_ENTRY) as u64);
    let unlisted = (unlisted > 0).then(|| {
        format!("{} rejects are not listed here: they have been resolved, or are too many.", grouped(unlisted))
    });
    let notes = report.drift.iter().map(|drift| format!("{}: {drift}", drift.file)).chain(report.notes.iter().cloned());
    Entry {
        time: *finished_at,
        subject: format!("{} #{}", report.pipeline, report.load_id),
        state: state.into(),
        tone,
        summary: error.as_ref().map_or_else(|| report.summary(), |error| brief(&error.message)),
        rows: report.changed(),
        changes: Vec::new(),
        errors: report.rejected + report.refused.len() as u64 + u64::from(error.is_some()),
        notes: unlisted.into_iter().chain(notes.take(10)).map(|note| brief(&note)).collect(),
        problems: refused
            .take(PROBLEMS_IN_AN_ENTRY)
            .chain(report.rejects.iter().take(PROBLEMS_IN_AN_ENTRY).map(problem))
            .collect(),
    }
}

impl Facts {
    pub(crate) fn add_loads(
        &mut self,
        name: &str,
        History { loads, columns, changes }: History,
        quiet_for: Option<Duration>,
    ) {
        let loads = self.readable(name, loads).unwrap_or_default();
        for load in &loads {
            let mut entry = entry(load);
            if let Some(changes) = changes.get(&load.report.load_id).filter(|_| load.error.is_none()) {
                entry.changes = changes.iter().flat_map(lines).collect();
                let is_cut = changes.len() == CHANGED_ROWS_IN_AN_ENTRY && entry.rows > changes.len() as u64;
                entry.notes.extend(is_cut.then(|| format!("The first {} changed rows are shown.", changes.len())));
            }
            self.entries.push(entry);
        }
        if let Some(Load { error: Some(error), finished_at, .. }) = loads.last() {
            self.alert(Concern::Failed, name, &error.message, *finished_at);
        }
        let last = loads.iter().rfind(|load| load.error.is_none());
        let listed = loads.iter().map(|load| load.report.rejects.len() as u64).sum::<u64>();
        let open_rejects = last.map_or(0, |last| last.report.open_rejects).max(listed);
        self.tables.push(Table { name: name.into(), last: loads.last().map(entry), columns, open_rejects });
        let Some(last) = last else { return };
        for refused in &last.report.refused {
            self.alert(Concern::Refused, &format!("{name}: {}", refused.file), &refused.reason, last.finished_at);
        }
        let is_late = |quiet_for| (self.now - last.finished_at).to_std().is_ok_and(|since| since > quiet_for);
        if quiet_for.is_some_and(is_late) {
            self.alert(Concern::Overdue, name, "It has not loaded since then.", last.finished_at);
        } else if let Some(since) = last.report.quiet_since {
            self.alert(Concern::Overdue, name, "Nothing has come since then.", since);
        }
        if let Some(latest) = loads.iter().rfind(|load| !load.report.rejects.is_empty()) {
            let detail = format!("Rows to mend: {}. The latest: {}", grouped(open_rejects), latest.report.rejects[0]);
            self.alert(Concern::Rejects, name, detail, latest.finished_at);
        }
    }
}
