//! SQL databases as Landfall sinks and sources.

#[cfg(feature = "sqlite")]
mod sqlite;

#[cfg(feature = "sqlite")]
pub use sqlite::Sqlite;

use landfall_core::{Error, Result};

/// How long a run waits for another on the same table, unless told otherwise.
const LOCK_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(3600);

/// How many cells a scan hands over at a time.
const CELLS_IN_A_PIECE: usize = 1 << 17;

fn check_table_name(name: &str) -> Result<()> {
    if name.trim().is_empty() || name.contains('\0') || name.to_lowercase().starts_with("_landfall_") {
        return Err(Error::config(format!("{name:?} cannot be the name of a table")));
    }
    Ok(())
}
