//! Landfall turns extracts that come late, twice and out of order into correct tables.
//!
//! ```no_run
//! use landfall::{Database, Folder, Pipeline};
//!
//! # async fn load() -> landfall::Result<()> {
//! let contacts = Pipeline::builder("contacts")
//!     .source(Folder::local("exports"))
//!     .upsert(["id"])
//!     .latest_by("modifiedon")
//!     .sink(Database::sqlite("contacts.db").table("contacts"))
//!     .build()?;
//! println!("{}", contacts.run().await?);
//! # Ok(()) }
//! ```
//!
//! Start at [`Pipeline`], at [`Spec`] for a pipeline from a file, or at [`Project`] for several. The adapters need a tokio runtime of either
//! flavour, with its time and I/O drivers; [`block_on`] is for programs that have none. [`adapter`] has what it takes to
//! write another.
//!
//! | Feature | Gives |
//! | --- | --- |
//! | `folder` (default) | `Folder`, a source of workbooks, delimited text, JSON and Parquet; `inspect` and `export` |
//! | `sqlite` (default), `postgres`, `mssql` | [`Database`], whose tables are sinks and sources |
//! | `s3`, `azure` | Those object stores, for a folder or a Delta table |
//! | `sharepoint` | `SharePoint`, whose folders are object stores |
//! | `odata` | `OData` and `Dataverse` as sources and sinks, and `Replica` |
//! | `delta` | `DeltaTable`, a sink |
//! | `cluster` | `cluster`, which shares a load into Delta among the executors of Apache Spark |
//! | `finops` | `PackageImporter`, for Finance & Operations |
//! | `triggers` | `Runner`, with schedules and webhooks |
//! | `dashboard` | `Dashboard`, one HTML page on loads and imports |
//! | `testing` | The conformance suite for sources and sinks |

#![cfg_attr(docsrs, feature(doc_cfg))]

mod blocking;
mod input;
#[cfg(feature = "folder")]
mod inspect;
mod spec;

/// What the five traits exchange, for those who implement one.
pub mod adapter {
    pub use landfall_core::cluster::{Forkable, Share, SharedStore};
    pub use landfall_core::{
        Abilities, Access, Batch, ColumnBuilder, CompletedRead, DAY, Delivery, Extract, ExtractKind, Fault, Field,
        Horizon, Journal, Listing, Lookup, Mark, Origin, Plan, RefusedRow, Request, Reshaping, Resume, Revision,
        SECOND, Scope, Staged, Survey, Table, TableName, Target, Transaction, Values, async_trait, bytes,
        convert_column, futures, names, settings_text,
    };
    #[cfg(feature = "folder")]
    pub use landfall_object_store::Revisions;
}

/// The merge rules as plain functions over frames, which need no pipeline and no runtime.
pub mod merge {
    pub use landfall_core::{
        Append, Changes, Fetch, History, Merged, Rules, Snapshots, Stored, Upsert, absent, append, as_of, dedupe,
        delta_filter, history, upsert,
    };
}

pub use blocking::block_on;
pub use input::{Input, Page};
#[cfg(feature = "cluster")]
#[doc(inline)]
pub use landfall_cluster as cluster;
pub use landfall_core::{
    Blanks, Case, Chained, Change, Code, ColumnDef, ColumnRule, ColumnSummary, ColumnWatermark, Current, Cursor,
    DateOrder, DecimalMark, Drift, DriftKind, Error, ErrorKind, Explanation, FORMAT, Failure, FileNote, KeyCase, Load,
    Location, Losses, MemorySink, MemorySource, Merger, Mode, OnDelete, OnDrift, Only, Op, Outcomes, Part, Pipeline,
    PipelineBuilder, Place, Preview, Progress, Proposal, Reject, Report, Result, RowChange, Sink, Snapshot, Source,
    Stager, Staging, Together, Type, Vacuumed, Value, Watermark, Workers, chrono, polars,
};
#[cfg(feature = "testing")]
pub use landfall_core::{fixed_sink_conformance, sink_conformance, testing};
#[cfg(feature = "dashboard")]
pub use landfall_dashboard::Dashboard;
#[cfg(feature = "delta")]
pub use landfall_delta::DeltaTable;
#[cfg(feature = "finops")]
pub use landfall_finops::{
    AzureTable, EntityCounts, FinOps, Import, ImportError, ImportState, Package, PackageBuilder, PackageImporter,
};
#[cfg(any(feature = "mssql", feature = "odata", feature = "sharepoint"))]
pub use landfall_http::{Credential, Policy};
#[cfg(feature = "odata")]
pub use landfall_odata::{Dataverse, DataverseSink, DataverseTable, OData, ODataSink, Paging, Replica, ReplicaReport};
#[cfg(feature = "sharepoint")]
pub use landfall_sharepoint::{Notifications, SharePoint, SharePointFolder};
#[cfg(feature = "postgres")]
pub use landfall_sql::tokio_postgres;
pub use landfall_sql::{Database, SqlQuery, SqlTable};
#[cfg(feature = "mssql")]
pub use landfall_sql::{MssqlClient, tiberius};
#[cfg(feature = "triggers")]
pub use landfall_triggers::{
    EventGrid, Health, Job, JobStatus, Runner, Schedule, Secret, Trigger, Worked, health_router,
};
#[cfg(any(feature = "folder", feature = "delta", feature = "finops", feature = "s3", feature = "azure"))]
pub use object_store;
pub use spec::{Action, Project, ProjectReport, Spec};
#[cfg(feature = "folder")]
pub use {
    inspect::{Inspection, inspect},
    landfall_object_store::Folder,
    landfall_xlsx::{
        Exported, Header, Limits, Quote, ReadOptions, ShortRows, export, read as read_file, rejects_workbook,
    },
};

/// Compiles the Rust in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/adapters.md")]
#[doc = include_str!("../../../docs/changes.md")]
#[doc = include_str!("../../../docs/command.md")]
#[doc = include_str!("../../../docs/dataverse.md")]
#[doc = include_str!("../../../docs/delta.md")]
#[doc = include_str!("../../../docs/files.md")]
#[doc = include_str!("../../../docs/finops.md")]
#[doc = include_str!("../../../docs/merging.md")]
#[doc = include_str!("../../../docs/odata.md")]
#[doc = include_str!("../../../docs/recipes.md")]
#[doc = include_str!("../../../docs/replica.md")]
#[doc = include_str!("../../../docs/scale.md")]
#[doc = include_str!("../../../docs/service.md")]
#[doc = include_str!("../../../docs/sharepoint.md")]
struct Manual;
