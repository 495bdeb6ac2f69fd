//! A run that is shared among processes, as the names of its files tell it.

use std::fmt;

use object_store::path::Path;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::files::BOOKKEEPING;

/// How many of the bits that an id starts with are the run's.
const TAG_BITS: u32 = 48;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Run {
    /// The mark of the bookkeeping that it builds on. It can only commit while the table has that one.
    pub base: i64,
    tag: u64,
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:x}", self.base, self.tag)
    }
}

fn tag_of(id: Uuid) -> u64 {
    (id.as_u128() >> (128 - TAG_BITS)) as u64
}

/// Where runs keep their temporary objects.
pub(crate) fn folder() -> String {
    format!("{BOOKKEEPING}/runs")
}

pub(crate) fn temporary(run: &str, name: &str) -> Path {
    format!("{}/{run}.{name}", folder()).into()
}

impl Run {
    pub(crate) fn new(base: i64) -> Self {
        Self { base, tag: tag_of(Uuid::new_v4()) }
    }

    /// The run of a temporary object.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let (run, _) = path.filename().filter(|_| path.prefix_matches(&folder().into()))?.split_once('.')?;
        let (base, tag) = run.rsplit_once('-')?;
        Some(Self { base: base.parse().ok()?, tag: u64::from_str_radix(tag, 16).ok()? })
    }

    pub(crate) fn new_id(&self) -> Uuid {
        let random = Uuid::new_v4().as_u128() << TAG_BITS >> TAG_BITS;
        Uuid::from_u128(u128::from(self.tag) << (128 - TAG_BITS) | random)
    }

    /// Whether it has made a file of rows or of a vector.
    pub(crate) fn has_made(&self, path: &Path) -> bool {
        let name =
            path.filename().and_then(|name| name.strip_prefix("part-").or(name.strip_prefix("deletion_vector_")));
        name.and_then(|name| name.split_once('.')?.0.parse().ok()).is_some_and(|id| tag_of(id) == self.tag)
    }
}
