//! The core of Landfall, which turns late, repeated and out-of-order extracts into correct tables.
//!
//! A [`Pipeline`] joins five traits: a [`Source`] gives extracts, a [`Watermark`] says where to resume, a [`Stager`]
//! types and checks rows, a [`Merger`] decides what changes, and a [`Sink`] stores the result. The merge rules are
//! also plain functions over frames: [`dedupe`], [`upsert`], [`history`], [`append`] and [`delta_filter`].
//!
//! Most programs depend on the `landfall` crate, which re-exports this one together with its adapters.
//!
//! ```
//! use landfall_core::{MemorySink, MemorySource, Pipeline, chrono::Utc, polars::df};
//!
//! # futures::executor::block_on(async {
//! let files = MemorySource::files();
//! let orders = Pipeline::builder("orders")
//!     .source(files.clone())
//!     .upsert(["id"])
//!     .latest_by("version")
//!     .sink(MemorySink::new())
//!     .build()?;
//!
//! files.put("new", Utc::now(), &df!("id" => [7], "status" => ["paid"], "version" => [5])?)?;
//! assert_eq!(orders.run().await?.inserted, 1);
//! files.put("late", Utc::now(), &df!("id" => [7], "status" => ["draft"], "version" => [3])?)?;
//! assert_eq!(orders.run().await?.stale, 1);
//! # Ok::<(), landfall_core::Error>(()) }).unwrap();
//! ```

mod batch;
pub mod cluster;
mod code;
mod commit;
mod config;
mod error;
mod frames;
mod ingest;
mod journal;
mod memory;
mod merge;
pub mod names;
mod partition;
mod pipeline;
mod plan;
mod preview;
mod report;
mod round;
mod sink;
mod source;
mod spill;
mod stage;
mod store;
#[cfg(feature = "testing")]
pub mod testing;
mod value;
mod watermark;
mod workers;

pub use batch::{Batch, Field};
pub use code::{Code, Location};
pub use config::{Losses, OnDrift, Progress};
pub use error::{Error, ErrorKind, Failure, Result};
pub use journal::{Op, RowChange};
pub use memory::{MemorySink, MemorySource};
pub use merge::{
    Append, Blanks, Changes, Fetch, History, Merged, Merger, Mode, OnDelete, Only, Rules, Snapshots, Stored, Upsert,
    absent, append, as_of, dedupe, history, upsert,
};
pub use pipeline::{
    Chained, ColumnSummary, Current, Delivery, Explanation, Load, Pipeline, PipelineBuilder, Place, Proposal, Together,
};
pub use preview::Preview;
pub use report::{Drift, DriftKind, FileNote, Outcomes, Reject, Report};
pub use sink::{Abilities, Access, Change, ColumnDef, Part, RefusedRow, Sink, Table, TableName, Transaction, Vacuumed};
pub use source::{
    Extract, ExtractKind, Horizon, Listing, Origin, Request, Resume, Revision, Scope, Source, settings_text,
};
pub use stage::{Case, ColumnRule, Fault, Lookup, Plan, Reshaping, Staged, Stager, Staging, Survey, Target};
pub use store::documents::Journal;
pub use store::format::{FORMAT, KeyCase, Snapshot, check_format};
pub use value::{ColumnBuilder, DAY, DateOrder, DecimalMark, Pattern, SECOND, Type, Value, Values, convert_column};
pub use watermark::{ColumnWatermark, CompletedRead, Cursor, Mark, Watermark, delta_filter};
pub use workers::Workers;
pub use {async_trait::async_trait, bytes, chrono, futures, polars};
