//! Landfall turns extracts that come late, twice and out of order into correct tables.
//!
//! ```no_run
//! use landfall::{Folder, Pipeline, Sqlite};
//!
//! # async fn load() -> landfall::Result<()> {
//! let contacts = Pipeline::builder("contacts")
//!     .source(Folder::local("exports"))
//!     .upsert(["id"])
//!     .latest_by("modifiedon")
//!     .sink(Sqlite::new("contacts.db", "contacts"))
//!     .build()?;
//! println!("{}", contacts.run().await?);
//! # Ok(()) }
//! ```
//!
//! Start at [`Pipeline`], or at [`Spec`] for a pipeline from a file. The adapters need a tokio runtime of either
//! flavour, with its time and I/O drivers. Each is a feature: `folder` and `sqlite` by default, and `postgres` and
//! `mssql`.

mod spec;

pub use landfall_core::*;
#[cfg(feature = "sqlite")]
pub use landfall_sql::Sqlite;
pub use spec::Spec;
#[cfg(feature = "folder")]
pub use {
    landfall_object_store::Folder,
    landfall_xlsx::{Header, Limits, ReadOptions, ShortRows, read as read_file, rejects_workbook},
    object_store,
};
