//! A folder on any [`ObjectStore`] as a Landfall [`Source`].

mod as_of;
mod download;
mod select;
mod walk;
mod zip;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use futures::stream::{self, BoxStream, StreamExt};
use landfall_core::{
    Batch, Code, Error, Extract, ExtractKind, FileNote, Listing, Origin, Request, Result, Revision, Source,
};
use landfall_xlsx::{Format, ReadOptions, Split};
use object_store::ObjectStore;
use object_store::path::Path;

use self::as_of::{MODIFIED, NamePattern};
use self::download::Reader;
use self::select::{Choice, Selector};
use self::walk::Walk;
use self::zip::{Archive, Directories};

/// The workbooks, delimited text, JSON and Parquet files in a folder, its subfolders and its zip files.
///
/// ```
/// # use landfall_object_store::Folder;
/// let exports = Folder::local("exports").sheet("Contacts").exclude(["archive/**"]);
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Folder {
    place: Place,
    options: ReadOptions,
    as_of: Option<String>,
    subfolders: bool,
    include: Vec<String>,
    exclude: Vec<String>,
    settle: Duration,
    zips: Directories,
    revisions: Option<Arc<dyn Revisions>>,
}

/// Tells whether a store has changed, at less cost than a listing. See [`Source::revision`].
#[async_trait]
pub trait Revisions: std::fmt::Debug + Send + Sync {
    /// The store's revision now, or `None` if it cannot be had.
    async fn revision(&self, since: Option<&str>) -> Result<Option<Revision>>;
}

#[derive(Clone)]
enum Place {
    Local(PathBuf),
    Store(Arc<dyn ObjectStore>, String),
}

impl std::fmt::Debug for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Place::Local(path) => path.fmt(f),
            // A store's `Debug` shows its credentials.
            Place::Store(store, prefix) => write!(f, "{store}/{prefix}"),
        }
    }
}

impl Folder {
    /// The folder at `prefix` in a store, with nothing escaped. An empty one is the whole store.
    pub fn new(store: Arc<dyn ObjectStore>, prefix: impl AsRef<str>) -> Self {
        Self::at(Place::Store(store, prefix.as_ref().into()))
    }

    /// A folder on this machine. It must exist by the time of a run.
    pub fn local(path: impl Into<PathBuf>) -> Self {
        Self::at(Place::Local(path.into()))
    }

    fn at(place: Place) -> Self {
        Self {
            place,
            options: ReadOptions::default(),
            as_of: None,
            subfolders: true,
            include: Vec::new(),
            exclude: Vec::new(),
            settle: Duration::from_secs(2),
            zips: Directories::default(),
            revisions: None,
        }
    }

    /// How to find the table in each file.
    pub fn options(mut self, options: ReadOptions) -> Self {
        self.options = options;
        self
    }

    /// The sheet to read in each workbook, or a glob such as `*` for all that fit.
    pub fn sheet(mut self, sheet: impl Into<String>) -> Self {
        self.options.sheet = Some(sheet.into());
        self
    }

    /// Several sheets to read in each workbook, by name or glob.
    pub fn sheets(self, sheets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.sheet(sheets.into_iter().map(Into::into).collect::<Vec<_>>().join("/"))
    }

    /// Reads each file's as-of time, in UTC, from its name less its extension, with a pattern such as
    /// `contacts_%Y-%m-%d`, where `*` stands for any text. A file whose name does not fit is refused.
    ///
    /// `"modified"` says instead that the files' modified times are true, also of edited files and copies.
    pub fn as_of(mut self, pattern: impl Into<String>) -> Self {
        self.as_of = Some(pattern.into());
        self
    }

    /// Whether to read subfolders too. The default is to.
    pub fn subfolders(mut self, read: bool) -> Self {
        self.subfolders = read;
        self
    }

    /// Reads only files that match one of these globs. One without a `/` is matched against the file's name.
    pub fn include(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.include = patterns.into_iter().map(Into::into).collect();
        self
    }

    /// Skips the files, and the subfolders, that match one of these globs.
    pub fn exclude(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.exclude = patterns.into_iter().map(Into::into).collect();
        self
    }

    /// How long a local text file must have stood still to count as whole. A run waits for that. The default is 2 s.
    pub fn settle(mut self, time: Duration) -> Self {
        self.settle = time;
        self
    }

    /// Asks this before each listing, and lists nothing while the store is unchanged.
    pub fn revisions(mut self, revisions: impl Revisions + 'static) -> Self {
        self.revisions = Some(Arc::new(revisions));
        self
    }

    async fn walk(&self, selector: &Selector) -> Result<Walk> {
        match self.place.clone() {
            Place::Store(store, prefix) => {
                let prefix = Path::parse(prefix)
                    .map_err(|cause| Error::config("the folder's path cannot be used").caused_by(cause))?;
                let walk = Walk::store(&store, &prefix, selector).await;
                walk.map_err(|cause| {
                    Error::storage(format!("cannot list the folder {:?}", self.place)).caused_by(cause)
                })
            }
            Place::Local(root) => {
                let selector = selector.clone();
                let walk = tokio::task::spawn_blocking(move || Walk::local(&root, &selector)).await;
                walk.map_err(|cause| Error::internal("the listing stopped").caused_by(cause))?
            }
        }
    }
}

/// An extract that is refused as soon as it is read.
fn refused(name: String, error: Error) -> Extract {
    Extract { origin: Origin::file(name, DateTime::UNIX_EPOCH, ""), batches: stream::iter([Err(error)]).boxed() }
}

fn extract(
    origin: Origin,
    dated: Option<Result<DateTime<Utc>>>,
    batches: BoxStream<'static, Result<Batch>>,
) -> Extract {
    match (dated, origin.kind) {
        (Some(Err(error)), _) => refused(origin.name, error),
        (Some(Ok(as_of)), ExtractKind::File { etag, .. }) => Extract {
            origin: Origin { name: origin.name, as_of, kind: ExtractKind::File { etag, dated: true } },
            batches,
        },
        (_, kind) => Extract { origin: Origin { kind, ..origin }, batches },
    }
}

#[async_trait]
impl Source for Folder {
    fn reads_files(&self) -> bool {
        true
    }

    fn settings(&self) -> String {
        format!("{} {:?}", self.options.settings(), self.as_of.as_ref().filter(|as_of| *as_of != MODIFIED))
    }

    fn has_true_times(&self) -> bool {
        self.as_of.as_deref() == Some(MODIFIED)
    }

    fn read_options(&self) -> Option<&dyn std::any::Any> {
        Some(&self.options)
    }

    fn would_read(&self, path: &std::path::Path) -> bool {
        let is_read = || {
            let Place::Local(root) = &self.place else { return None };
            let folder = std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?;
            let name = walk::name_in(&root.canonicalize().ok()?, &folder.join(path.file_name()?))?;
            let selector = Selector::new(&self.include, &self.exclude, self.subfolders).ok()?;
            let mut folders = name.match_indices('/').map(|(end, _)| selector.folder(&name[..end]));
            Some(folders.all(|choice| choice == Choice::Read) && selector.file(&name, 1) == Choice::Read)
        };
        is_read().unwrap_or(false)
    }

    async fn revision(&self, since: Option<&str>) -> Result<Option<Revision>> {
        let Some(revisions) = &self.revisions else { return Ok(None) };
        // Another choice of files needs a listing, though the store is the same.
        let choice = format!("{:?} {:?} {:?} {}", self.place, self.include, self.exclude, self.subfolders);
        let choice = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(choice.as_bytes()));
        let revision = revisions.revision(since.and_then(|token| token.strip_prefix(&choice))).await?;
        Ok(revision.map(|revision| Revision { token: choice + &revision.token, ..revision }))
    }

    async fn read(&self, request: &Request) -> Result<Listing> {
        self.options.check()?;
        let pattern = self.as_of.as_deref().filter(|as_of| *as_of != MODIFIED).map(NamePattern::new).transpose()?;
        let time = |name: &str, zip| pattern.as_ref().map(|pattern| pattern.time(name, zip));
        let selector = Selector::new(&self.include, &self.exclude, self.subfolders)?;
        let reader = Arc::new(Reader { options: self.options.clone(), settle: self.settle, request: request.clone() });
        let (mut walk, mut extracts) = (self.walk(&selector).await?, Vec::new());
        let tables = walk.leave_out_tables();
        for file in &std::mem::take(&mut walk.files) {
            if Format::of(&file.name) != Some(Format::Zip) {
                let origin = Origin::file(&file.name, file.modified, &file.etag);
                let batches = match request.split_bytes.and_then(|bytes| Split::all(&file.name, file.size, bytes)) {
                    Some(splits) => splits.into_iter().map(|split| reader.split_batches(file.clone(), split)).collect(),
                    None => vec![reader.batches(file.clone())],
                };
                extracts.extend(batches.into_iter().map(|it| extract(origin.clone(), time(&file.name, None), it)));
                continue;
            }
            let archive = Archive::new(file.clone());
            let members = archive.members(&reader, &self.zips).await.unwrap_or_else(|error| {
                // Whatever its own name, it may hold files that are included.
                walk.unreadable.push((file.name.clone(), error));
                Vec::new()
            });
            for (modified, member) in members {
                let name = format!("{}/{}", file.name, member.name);
                let is_nested = Format::of(&name) == Some(Format::Zip);
                if walk.takes(&name, if is_nested { Choice::Unknown } else { selector.file(&name, member.size) }) {
                    let origin = Origin::file(&name, modified, format!("{:08x}-{:x}", member.crc, member.size));
                    extracts.push(extract(origin, time(&name, Some(&file.name)), archive.batches(member, &reader)));
                }
            }
        }
        let unknown = format!(
            "only {} files are read, also in zip and gz",
            landfall_xlsx::extensions().collect::<Vec<_>>().join(", ")
        );
        // A folder with nothing else is more likely full of extracts of another kind than empty.
        if extracts.is_empty() {
            let reason = || Error::input(format!("{unknown}; name its extension in `include`, or `exclude` it"));
            walk.unreadable.extend(std::mem::take(&mut walk.unknown).into_iter().map(|name| (name, reason())));
        }
        extracts.extend(walk.unreadable.into_iter().map(|(name, error)| refused(name, error)));
        let counts = walk.left_out.into_iter().map(|(setting, count)| {
            let entries = format!("({count} {})", if count == 1 { "entry" } else { "entries" });
            FileNote::new(entries, Code::LeftOut, format!("left out by `{setting}`"))
        });
        let skipped = walk.unknown.into_iter().map(|file| FileNote::new(file, Code::LeftOut, &unknown));
        let tables = tables.into_iter().map(|table| FileNote::new(table, Code::LeftOut, "it is a Delta table"));
        let skipped = skipped.chain(tables).chain(counts);
        Ok(Listing { extracts, skipped: skipped.collect() })
    }
}
