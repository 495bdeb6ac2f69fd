//! The spec's `[sink]`.

use std::path::Path;
use std::sync::Arc;

use landfall_core::{Error, Result, Sink};
use serde::Deserialize;

use super::text::{Location, scheme};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SinkSpec {
    url: Location,
    table: String,
}

impl SinkSpec {
    pub(super) fn open(&self, base: &Path) -> Result<Arc<dyn Sink>> {
        let url = self.url.expand()?;
        match scheme(&url) {
            Some((scheme, rest)) if scheme == "sqlite" => Ok(Arc::new(crate::Sqlite::new(super::text::sqlite_path(rest, base), &self.table))),
            _ => Err(Error::config("the sink's `url` must start with sqlite:")),
        }
    }
}
