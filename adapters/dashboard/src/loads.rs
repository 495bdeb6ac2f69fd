//! A pipeline's loads on the page.

use std::time::Duration;

use landfall_core::{ColumnSummary, Load, Reject, Result};

use crate::page::{Concern, Entry, Facts, PROBLEMS_IN_AN_ENTRY, Table, brief, grouped};

fn problem(reject: &Reject) -> [String; 3] {
    let sheet = reject.sheet.as_ref().map(|sheet| format!(", {sheet}")).unwrap_or_default();
    [format!("{}{sheet}, {}", reject.file, reject.cell), brief(&reject.value), brief(&reject.reason)]
}

fn entry(Load { finished_at, report, error, .. }: &Load) -> Entry {
    let (state, tone) = match () {
        _ if error.is_some() => ("failed", "bad"),
        _ if !report.refused.is_empty() => ("refused", "bad"),
        _ if report.rejected > 0 => ("rejects", "warn"),
        _ if report.quiet_since.is_some() => ("overdue", "warn"),
        _ if report.rows_read + report.removed == 0 => ("idle", "quiet"),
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
        summary: error.as_ref().map_or_else(|| report.outcomes.to_string(), |error| brief(&error.message)),
        rows: report.inserted + report.updated + report.deleted + report.removed,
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
        loads: Result<Vec<Load>>,
        columns: Vec<ColumnSummary>,
        quiet_for: Option<Duration>,
    ) {
        let loads = self.readable(name, loads).unwrap_or_default();
        self.entries.extend(loads.iter().map(entry));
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
