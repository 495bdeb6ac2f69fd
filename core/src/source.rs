//! Where rows come from.

use std::fmt::{self, Debug};

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::{Batch, Cursor, FileNote, KeyCase, Result, Workers};
use std::path::Path;

/// Gives extracts: files, or the result of a query.
///
/// # Contract
/// - [`Source::read`] gives every row at or after the point in the request. Extra rows, repeats and any order are
///   harmless; a missing row is lost data.
/// - A source of files lists **all** of them every time, and downloads one only when its batches are polled. The
///   pipeline skips those in its ledger, and takes a name that is not listed to have gone.
/// - An extract that cannot be given whole ends with an error, never early. That refuses a file, and fails the run
///   for any other extract.
/// - An extract gives at least one batch, even with no rows, so that its columns are known.
/// - Reading changes nothing at the source. Any future or stream may be dropped at any point.
/// - Decoding runs on [`Request::workers`], not on the executor.
#[async_trait]
pub trait Source: Debug + Send + Sync {
    /// Whether the extracts are files. Files are tracked in a ledger, and take no cursor.
    fn reads_files(&self) -> bool;

    /// Text that changes when the way files are parsed does. Files are then read again. See [`settings_text`].
    fn settings(&self) -> String {
        String::new()
    }

    /// Whether a file's modified time is the time of all its rows. By default it is not, since people mend and copy
    /// old files.
    fn has_true_times(&self) -> bool {
        false
    }

    /// How it parses files, so that bytes which are handed to its pipeline are parsed alike.
    fn read_options(&self) -> Option<&dyn std::any::Any> {
        None
    }

    /// Whether a file at this path of this machine would be one of its extracts.
    fn would_read(&self, _path: &Path) -> bool {
        false
    }

    /// Says how it is best read. A run asks this first, before it knows where to resume.
    async fn scope(&self, _request: &Request) -> Result<Scope> {
        Ok(Scope::default())
    }

    /// Says whether anything has changed since an earlier revision's token, if that is cheaper to learn than a listing.
    /// A run asks before it lists, and lists nothing if the last one was clean and nothing has changed.
    async fn revision(&self, _since: Option<&str>) -> Result<Option<Revision>> {
        Ok(None)
    }

    /// Lists the extracts there are now.
    async fn read(&self, request: &Request) -> Result<Listing>;
}

#[async_trait]
impl<S: Source + ?Sized> Source for std::sync::Arc<S> {
    fn reads_files(&self) -> bool {
        (**self).reads_files()
    }

    fn settings(&self) -> String {
        (**self).settings()
    }

    fn has_true_times(&self) -> bool {
        (**self).has_true_times()
    }

    fn read_options(&self) -> Option<&dyn std::any::Any> {
        (**self).read_options()
    }

    fn would_read(&self, path: &Path) -> bool {
        (**self).would_read(path)
    }

    async fn scope(&self, request: &Request) -> Result<Scope> {
        (**self).scope(request).await
    }

    async fn revision(&self, since: Option<&str>) -> Result<Option<Revision>> {
        (**self).revision(since).await
    }

    async fn read(&self, request: &Request) -> Result<Listing> {
        (**self).read(request).await
    }
}

/// An object of settings as text, less those that are null, false or empty. A new setting then changes nothing for
/// those who do not use it.
pub fn settings_text(settings: &serde_json::Value) -> String {
    use serde_json::Value as Json;

    let Json::Object(settings) = settings else { return settings.to_string() };
    let is_given = |value: &Json| {
        !matches!(value, Json::Null | Json::Bool(false)) && value.as_array().is_none_or(|list| !list.is_empty())
    };
    let mut given: Vec<_> = settings
        .iter()
        .filter(|(_, value)| is_given(value))
        .map(|(name, value)| format!("{name:?}={}", settings_text(value)))
        .collect();
    given.sort();
    format!("{{{}}}", given.join(","))
}

/// How a source is best read.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Scope {
    /// The column to follow, if the pipeline has no watermark of its own.
    pub cursor: Option<String>,
    /// Text that changes when it can give more of its old rows than before, as with a new column. The next read then
    /// starts from the beginning, except in `append`. Only a digest of it is stored.
    pub fingerprint: Option<String>,
}

/// A point in a source's changes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Revision {
    /// What names it. It is stored, so it holds no secret.
    pub token: String,
    /// Whether anything may have changed since the token that was given. With none, it has.
    pub has_changed: bool,
}

/// What a pipeline asks of its source.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// The pipeline's name.
    pub pipeline: String,
    /// Where the previous read left off.
    pub resume: Resume,
    /// For each column that the pipeline needs, the headers it may have. They tell a table from its title, and the
    /// right sheet from the others.
    pub needed: Vec<Vec<String>>,
    /// The headers that a `deleted_when` column may have. A source that picks its columns keeps these too.
    pub marker: Vec<String>,
    /// Whether the pipeline has a `latest_by`, and so cannot take a change feed.
    pub versioned: bool,
    /// Whether the pipeline keeps every row that it is given, so that a later entry cannot correct an earlier one.
    pub appends: bool,
    /// Whether the pipeline takes each extract as a snapshot.
    pub whole: bool,
    /// When a [`ExtractKind::Keys`] extract last loaded, or else the first query. `None` if no scan is wanted.
    pub keys_scanned: Option<DateTime<Utc>>,
    /// If it is set, a source may list a larger file several times with the same origin, once for each split of about
    /// this size, in order. A split ends with an error unless its rows are surely those that the whole file has there.
    pub split_bytes: Option<u64>,
    /// The threads to decode on.
    #[serde(skip)]
    pub workers: Workers,
    pub(crate) key_case: KeyCase,
}

/// Where a read starts.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Resume {
    /// The source's column that rises as rows change.
    pub column: Option<String>,
    /// Rows are needed if that column is at or above this, or empty. With `None`, all are.
    pub from: Option<Cursor>,
    /// What the last committed read gave to [`Batch::resume_from`].
    pub token: Option<String>,
}

/// What a source holds.
#[derive(Debug, Default)]
pub struct Listing {
    /// The extracts, in any order.
    pub extracts: Vec<Extract>,
    /// Files that are there but are not extracts, with the reason.
    pub skipped: Vec<FileNote>,
}

/// One file, or one query result.
pub struct Extract {
    /// What it is.
    pub origin: Origin,
    /// Its rows.
    pub batches: BoxStream<'static, Result<Batch>>,
}

impl Debug for Extract {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Extract").field("origin", &self.origin).finish_non_exhaustive()
    }
}

/// What is known of an extract before its rows are read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// A file's path within its folder, or a short name for a query. It is stored, so it holds no secret.
    pub name: String,
    /// A file's modified time or the time in its name, or the start of the query.
    pub as_of: DateTime<Utc>,
    /// The kind of extract.
    pub kind: ExtractKind,
}

/// The kinds of extract.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ExtractKind {
    /// A file.
    File {
        /// Text that changes whenever the file's bytes do.
        etag: String,
        /// Whether the as-of time was read from the name.
        dated: bool,
    },
    /// The result of a query.
    Query(Horizon),
    /// Entries of a change feed, oldest first.
    Changes,
    /// All the rows of a change feed, as on its first read or after its token has expired.
    Everything,
    /// The [`Request::needed`] columns of all rows, for a query that shows no deletes. Stored keys that it lacks are
    /// deleted, behind the brake, and its rows are neither loaded nor counted.
    Keys,
    /// The keys of rows that have been deleted. Stored rows with them are deleted, whatever their version.
    Gone,
}

/// What a source knows about rows that it cannot show yet, when a read starts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Horizon {
    /// The source's own clock, as the cursor column would record it.
    pub clock: Option<Cursor>,
    /// The lowest cursor value that a transaction still open could commit.
    pub oldest_open: Option<Cursor>,
}

impl Origin {
    /// A file whose as-of time is its modified time.
    pub fn file(name: impl Into<String>, modified: DateTime<Utc>, etag: impl Into<String>) -> Self {
        Self { name: name.into(), as_of: modified, kind: ExtractKind::File { etag: etag.into(), dated: false } }
    }

    /// A query that started at `as_of`.
    pub fn query(name: impl Into<String>, as_of: DateTime<Utc>) -> Self {
        Self { name: name.into(), as_of, kind: ExtractKind::Query(Horizon::default()) }
    }

    pub(crate) fn etag(&self) -> Option<&str> {
        match &self.kind {
            ExtractKind::File { etag, .. } => Some(etag),
            _ => None,
        }
    }

    pub(crate) fn is_dated(&self) -> bool {
        matches!(self.kind, ExtractKind::File { dated: true, .. })
    }
}
