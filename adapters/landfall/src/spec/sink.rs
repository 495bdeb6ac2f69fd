//! The spec's `[sink]`.

use std::path::Path;
use std::sync::Arc;

use landfall_core::{Result, Sink};
use serde::Deserialize;

use super::text::Location;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SinkSpec {
    url: Location,
    table: String,
}

impl SinkSpec {
    pub(super) fn open(&self, base: &Path) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(super::database::open(&self.url.expand()?, base)?.table(&self.table)))
    }
}
