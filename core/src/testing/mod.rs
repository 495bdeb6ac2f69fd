//! The conformance suite that every [`Sink`] and [`Source`](crate::Source) passes, and helpers for tests.
//!
//! Each check is an async function that panics if it fails. [`sink_conformance!`](crate::sink_conformance) makes a
//! test of each:
//!
//! ```
//! mod memory {
//!     landfall_core::sink_conformance!(landfall_core::MemorySink::new(), #[tokio::test]);
//! }
//! ```
#![allow(clippy::unwrap_used, clippy::panic, reason = "a failed check panics")]

pub mod cluster;
mod faults;
pub mod fixed;
pub mod model;
pub mod policies;
pub mod sink;
pub mod source;

use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use polars::prelude::DataFrame;

pub use faults::{Fault, Faulty};

use crate::{Batch, ExtractKind, Field, MemorySource, Origin, Pipeline, PipelineBuilder, Report, Sink, Value, Values};

/// Gives a sink on a table that does not exist yet.
pub type Fresh<'a> = &'a (dyn Fn() -> Arc<dyn Sink> + Sync);

/// Makes a test of each check in [`testing::sink`](crate::testing::sink).
///
/// It takes an expression that gives a sink on a new table each time, and the attributes for the tests.
#[macro_export]
macro_rules! sink_conformance {
    ($fresh:expr, $(#[$attribute:meta])+) => {
        $crate::sink_conformance!(@all @each sink [$(#[$attribute])+] &|| ::std::sync::Arc::new($fresh););
    };
    (@all $($each:tt)+) => {
        $crate::sink_conformance!($($each)+
            values_come_back_exactly columns_are_added_and_widened keys_compare_as_declared names_stay_names
            an_uncommitted_transaction_leaves_nothing an_older_row_never_replaces_a_newer a_deleted_key_stays_deleted
            a_late_version_is_placed_inside_a_history rejects_are_stored_once_and_resolved a_preview_writes_nothing
            a_rebuild_takes_a_file_back a_newer_format_is_refused_untouched racing_runs_act_one_after_the_other
            a_rerun_after_any_fault_equals_a_clean_run random_extracts_match_the_model
            long_values_and_wide_rows_come_back a_write_to_a_row_that_is_not_there_is_never_counted
            an_infinite_time_is_kept_or_rejected undoing_loads_gives_the_table_of_the_others
            an_undo_is_whole_after_any_fault scopes_and_policies_match_the_model
        );
    };
    (@call $fresh:expr; $($check:ident)+) => {
        $($crate::testing::sink::$check($fresh).await;)+
    };
    (@each $suite:ident $attributes:tt $fresh:expr; $($check:ident)+) => {
        $($crate::sink_conformance!(@one $suite $attributes $fresh; $check);)+
    };
    (@one $suite:ident [$(#[$attribute:meta])+] $fresh:expr; $check:ident) => {
        $(#[$attribute])+
        async fn $check() {
            $crate::testing::$suite::$check($fresh).await;
        }
    };
}

/// Makes a test of each check in [`testing::fixed`](crate::testing::fixed), for a sink that cannot define its table.
///
/// It takes an async function of the kind that [`Prepared`](crate::testing::fixed::Prepared) describes.
#[macro_export]
macro_rules! fixed_sink_conformance {
    ($prepared:expr, $(#[$attribute:meta])+) => {
        $crate::sink_conformance!(@each fixed [$(#[$attribute])+] &|mode| ::std::boxed::Box::pin($prepared(mode));
            other_modes_are_refused_by_name an_unknown_column_is_refused_before_any_write
            an_older_row_never_replaces_a_newer a_deleted_key_stays_deleted a_preview_writes_nothing
            racing_runs_act_one_after_the_other a_rerun_after_any_fault_equals_a_clean_run
            random_extracts_match_the_model undoing_loads_gives_the_table_of_the_others
            scopes_and_policies_match_the_model
        );
    };
}

/// Midnight UTC on this day of January 2025, counting on into later months.
pub fn day(number: i64) -> DateTime<Utc> {
    DateTime::from_timestamp(1_735_689_600, 0).unwrap() + TimeDelta::days(number - 1)
}

/// A batch of text cells from `"id,name; 1,Ada; 2,Bo"`. The first row is the header, on line 1.
pub fn batch(rows: &str) -> Batch {
    let mut rows = rows.split("; ");
    let header = (0..).zip(rows.next().unwrap_or_default().split(','));
    let mut batch =
        Batch::new(header.map(|(position, name)| Field { name: name.into(), ty: None, position }).collect());
    for (line, row) in (2..).zip(rows) {
        batch.push(line, row.split(',').map(|cell| if cell.is_empty() { Value::Null } else { Value::Text(cell) }));
    }
    batch
}

/// The named columns of a frame as lines like `"1,Ada"`, sorted. `columns` is like `"id,name"`.
pub fn lines(frame: &DataFrame, columns: &str) -> Vec<String> {
    if frame.height() == 0 {
        return Vec::new();
    }
    let columns: Vec<_> = columns.split(',').map(|name| Values::new(frame.column(name).unwrap()).unwrap()).collect();
    let line = |row| columns.iter().map(|column| column.get(row).to_string()).collect::<Vec<_>>().join(",");
    let mut lines: Vec<_> = (0..frame.height()).map(line).collect();
    lines.sort();
    lines
}

/// A pipeline whose extracts a test writes as text.
#[derive(Debug, Clone)]
pub struct Rig {
    /// Its source.
    pub source: MemorySource,
    /// The pipeline.
    pub pipeline: Pipeline,
}

impl Rig {
    /// A pipeline from files in memory to `sink`. `configure` sets at least its mode.
    pub fn new(sink: impl Sink + 'static, configure: impl FnOnce(PipelineBuilder) -> PipelineBuilder) -> Self {
        Self::on(MemorySource::files(), sink, configure)
    }

    /// The same, from a given source.
    pub fn on(
        source: MemorySource,
        sink: impl Sink + 'static,
        configure: impl FnOnce(PipelineBuilder) -> PipelineBuilder,
    ) -> Self {
        Self {
            pipeline: configure(Pipeline::builder("test").source(source.clone()).sink(sink)).build().unwrap(),
            source,
        }
    }

    /// Puts a file that was modified on a [`day`], with rows as [`batch`] takes them.
    pub fn put(&self, name: &str, modified: i64, rows: &str) {
        let etag = crate::stage::digest::of_texts([rows, &modified.to_string()]);
        self.source.put_extract(Origin::file(name, day(modified), etag), vec![batch(rows)]);
    }

    /// Puts a file whose name gives its [`day`], so that it is never taken for a copy of another day's.
    pub fn put_dated(&self, name: &str, as_of: i64, rows: &str) {
        let kind = ExtractKind::File { etag: crate::stage::digest::of_texts([rows]), dated: true };
        self.source.put_extract(Origin { name: name.into(), as_of: day(as_of), kind }, vec![batch(rows)]);
    }

    /// Runs, and checks that the outcomes add up.
    pub async fn run(&self) -> Report {
        let report = self.pipeline.run().await.unwrap();
        assert_eq!(report.total(), report.rows_read, "{report}");
        report
    }

    /// Puts a file and runs.
    pub async fn load(&self, name: &str, modified: i64, rows: &str) -> Report {
        self.put(name, modified, rows);
        self.run().await
    }

    /// The table as [`lines`].
    pub async fn table(&self, columns: &str) -> Vec<String> {
        lines(&self.pipeline.rows().await.unwrap(), columns)
    }
}
