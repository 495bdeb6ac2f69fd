//! The bookkeeping of one version, and the deletion of what earlier versions had.

use std::collections::{BTreeMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use landfall_core::chrono::{DateTime, TimeDelta, Utc};
use landfall_core::{Error, FORMAT, Result, check_format};
use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::files::{BOOKKEEPING, Root, location};
use crate::part::Stored;
use crate::run::Run;

/// How long a reader can go on with the bookkeeping of an earlier version.
const RETIRED_FOR: TimeDelta = TimeDelta::hours(1);
/// Bookkeeping that no commit has named after this long is from a run that died.
const ORPHANED_AFTER: TimeDelta = TimeDelta::days(7);

/// It is stored as JSON, so a change to it is a change of the stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: i64,
    /// By their names.
    pub parts: BTreeMap<String, Stored>,
    /// The files of the version before that this one has replaced, with the time. A reader may still need them.
    retired: Vec<(String, DateTime<Utc>)>,
    /// When retired files were last deleted.
    #[serde(default)]
    pub(super) swept: Option<DateTime<Utc>>,
    /// The number by which the log names it.
    #[serde(skip)]
    mark: Option<i64>,
}

pub(super) fn path(mark: i64) -> String {
    format!("{BOOKKEEPING}/manifest-{mark}.json")
}

impl Manifest {
    pub(super) async fn read(root: &Root, mark: i64) -> Result<Self> {
        #[derive(Deserialize)]
        struct Format {
            format: i64,
        }
        let path = path(mark);
        let bytes = root.get(&location(&path)?).await.map_err(|error| {
            error.at(format!(
                "its bookkeeping in {BOOKKEEPING} cannot be read; restore that folder, or load into a new table"
            ))
        })?;
        let damaged = |cause| Error::storage(format!("{path} is damaged")).caused_by(cause);
        let Format { format } = serde_json::from_slice(&bytes).map_err(damaged)?;
        check_format(format)?;
        let manifest = serde_json::from_slice(&bytes).map_err(damaged)?;
        Ok(Self { mark: Some(mark), ..manifest })
    }

    /// It is 0 if the table has no bookkeeping yet.
    pub(crate) fn mark(&self) -> i64 {
        self.mark.unwrap_or(0)
    }

    fn paths(&self) -> impl Iterator<Item = String> {
        self.parts.values().flat_map(|part| &part.files).map(|file| file.path.clone()).chain(self.mark.map(path))
    }

    /// The manifest that follows it. Its `swept` is new if its commit is to [`sweep`](Self::sweep).
    pub(super) fn next(&self, parts: BTreeMap<String, Stored>, mark: i64) -> Self {
        let now = Utc::now();
        let swept = self.swept.filter(|swept| now - *swept < RETIRED_FOR).or(Some(now));
        let next = Self { format: FORMAT, parts, retired: Vec::new(), swept, mark: Some(mark) };
        let kept: HashSet<_> = next.paths().collect();
        let retired = self.paths().filter(|path| !kept.contains(path)).map(|path| (path, now)).collect();
        Self { retired, ..next }
    }

    /// Deletes the files that were retired long enough ago, and those that no commit has named if they are old or of
    /// runs that are `over`. It returns them.
    pub(super) async fn sweep(&self, root: &Root, over: &HashSet<Run>) -> Result<Vec<ObjectMeta>> {
        #[derive(Deserialize)]
        struct Retired {
            retired: Vec<(String, DateTime<Utc>)>,
        }
        let (now, mut stored) = (Utc::now(), root.list(BOOKKEEPING).await?);
        let manifests = stored.iter().filter(|file| file.location.extension() == Some("json"));
        let reads: Vec<_> = manifests.map(|file| root.get_if_there(&file.location)).collect();
        let read = |bytes: Option<_>| serde_json::from_slice::<Retired>(bytes.as_deref()?).ok();
        let lists = stream::iter(reads).buffer_unordered(16).map_ok(|bytes: Option<bytes::Bytes>| read(bytes));
        let lists: Vec<_> = lists.try_collect().await?;
        let (mut expired, mut needed) = (HashSet::new(), HashSet::new());
        for (path, since) in lists.iter().flatten().flat_map(|list| &list.retired) {
            if now - *since > RETIRED_FOR { &mut expired } else { &mut needed }.insert(location(path)?);
        }
        needed.extend(self.paths().map(|path| location(&path)).collect::<Result<Vec<_>>>()?);
        stored.retain(|file| {
            let is_old = expired.contains(&file.location) || now - file.last_modified > ORPHANED_AFTER;
            let is_left = over.iter().any(|run| run.has_made(&file.location));
            (is_old || is_left) && !needed.contains(&file.location)
        });
        root.discard(stored.iter().map(|file| file.location.clone()).collect()).await;
        Ok(stored)
    }
}
