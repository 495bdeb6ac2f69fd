//! Counts and times for the `metrics` facade.

use std::time::Duration;

use metrics::{counter, gauge, histogram};

use crate::{Error, Report};

pub(super) fn record(pipeline: &str, ended: Result<&Report, &Error>, took: Duration) {
    let named = || ("pipeline", pipeline.to_string());
    let and = |label: &'static str, value: &str| [named(), (label, value.to_string())];
    let result = ended.map_or("failed", |report| if report.is_clean() { "clean" } else { "unclean" });
    counter!("landfall_runs_total", &and("result", result)).increment(1);
    histogram!("landfall_run_seconds", &[named()]).record(took);
    let Ok(report) = ended else { return };
    for (count, outcome) in report.named().into_iter().chain([(report.removed, "removed")]) {
        counter!("landfall_rows_total", &and("outcome", outcome)).increment(count);
    }
    for (count, outcome) in [(report.files_loaded, "loaded"), (report.refused.len() as u64, "refused")] {
        counter!("landfall_files_total", &and("outcome", outcome)).increment(count);
    }
    gauge!("landfall_open_rejects", &[named()]).set(report.open_rejects as f64);
}
