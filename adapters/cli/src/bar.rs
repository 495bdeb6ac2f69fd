//! The progress bar. It goes to standard error, and only if that is a terminal.

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};
use landfall::Progress;

pub(crate) fn new() -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {msg}");
    ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

pub(crate) fn showing(bar: &ProgressBar) -> impl Fn(&str, Progress) + Send + Sync + use<> {
    let bar = bar.clone();
    move |pipeline, progress| {
        let of_rows = |done, total| format!("{} of {} rows", HumanCount(done), HumanCount(total));
        let (doing, done, total, counts) = match progress {
            Progress::Decoding { rows, total_bytes: 0, .. } => ("reading", 0, 1, format!("{} rows", HumanCount(rows))),
            Progress::Decoding { rows, bytes, total_bytes } => {
                let counts = format!("{} rows, {} of {}", HumanCount(rows), HumanBytes(bytes), HumanBytes(total_bytes));
                ("reading", bytes, total_bytes, counts)
            }
            Progress::Staging { done, total } => ("typing", done, total, of_rows(done, total)),
            Progress::Merging { done, total } => ("merging", done, total, of_rows(done, total)),
            _ => return,
        };
        bar.set_prefix(format!("{pipeline}: {doing}"));
        bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
        bar.set_message(counts);
    }
}
