//! Lists the files of a folder, without entering the subfolders that are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::path::{Path as LocalPath, PathBuf};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use landfall_core::{Error, Result};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};

use crate::select::{Choice, Selector};

/// How many folders of a store are listed at once.
const LISTINGS_AT_ONCE: usize = 8;

/// Where a file is.
#[derive(Clone)]
pub(crate) enum Location {
    Local(PathBuf),
    Store(Arc<dyn ObjectStore>, ObjectMeta),
}

#[derive(Clone)]
pub(crate) struct File {
    /// Its path within the folder.
    pub name: String,
    pub size: u64,
    pub modified: DateTime<Utc>,
    /// Text that changes whenever the file does.
    pub etag: String,
    pub location: Location,
}

/// What a folder holds.
#[derive(Default)]
pub(crate) struct Walk {
    pub files: Vec<File>,
    /// Entries that may be or hold extracts, but cannot be listed or opened.
    pub unreadable: Vec<(String, Error)>,
    /// Files of a kind that is not read.
    pub unknown: Vec<String>,
    /// How many files and folders each setting leaves out.
    pub left_out: BTreeMap<&'static str, u64>,
    /// The subfolders that are Delta tables, each with its slash.
    tables: BTreeSet<String>,
}

/// Listings and downloads differ on whether an ETag has quotes.
pub(crate) fn etag(file: &ObjectMeta) -> String {
    let stamp = || format!("{}-{}", file.last_modified.timestamp_micros(), file.size);
    match file.e_tag.as_deref().map(|etag| etag.trim_matches('"')) {
        // A mere counter starts again in each store.
        Some(counter) if counter.len() < 8 => format!("{counter}-{}", stamp()),
        Some(etag) => etag.into(),
        None => stamp(),
    }
}

pub(crate) fn local_etag(metadata: &Metadata) -> String {
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(metadata);
    #[cfg(not(unix))]
    let inode = 0;
    format!("{inode:x}-{:x}-{:x}", modified(metadata).timestamp_micros().max(0), metadata.len())
}

fn modified(metadata: &Metadata) -> DateTime<Utc> {
    metadata.modified().map(DateTime::from).unwrap_or_default()
}

/// A path's name within a folder.
pub(crate) fn name_in(root: &LocalPath, path: &LocalPath) -> Option<String> {
    Some(path.strip_prefix(root).ok()?.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/"))
}

impl Walk {
    /// Drops the files of Delta tables, which are no extracts and may be the sink's own. Gives those tables.
    pub(crate) fn leave_out_tables(&mut self) -> BTreeSet<String> {
        let tables = std::mem::take(&mut self.tables);
        let is_outside = |name: &str| name.match_indices('/').all(|(end, _)| !tables.contains(&name[..=end]));
        self.files.retain(|file| is_outside(&file.name));
        self.unknown.retain(|name| is_outside(name));
        tables
    }

    /// Counts an entry, and says whether it is read.
    pub(crate) fn takes(&mut self, name: &str, choice: Choice) -> bool {
        self.tables.extend(name.find("/_delta_log").map(|end| name[..=end].into()));
        match choice {
            Choice::Read | Choice::Ignore => {}
            Choice::LeaveOut(setting) => *self.left_out.entry(setting).or_default() += 1,
            Choice::Unknown => self.unknown.push(name.into()),
        }
        choice == Choice::Read
    }

    /// It blocks. `object_store` passes over dangling links, and fails a whole listing for one closed folder.
    pub(crate) fn local(root: &LocalPath, selector: &Selector) -> Result<Self> {
        let cannot_open = || Error::config(format!("cannot open the folder {}", root.display()));
        if !root.metadata().map_err(|cause| cannot_open().caused_by(cause))?.is_dir() {
            return Err(cannot_open().caused_by("it is a file; name its folder, and the file in `include`"));
        }
        let name_of = |path: &LocalPath| name_in(root, path).unwrap_or_else(|| path.display().to_string());
        let (mut walk, mut entries) =
            (Self::default(), walkdir::WalkDir::new(root).min_depth(1).follow_links(true).into_iter());
        while let Some(entry) = entries.next() {
            let (path, metadata) = match entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path()))) {
                Ok((metadata, path)) => (path, metadata),
                Err(cause) => {
                    let Some(path) = cause.path().filter(|path| *path != root) else {
                        return Err(cannot_open().caused_by(cause));
                    };
                    let name = name_of(path);
                    // It may be a file or a folder, unless its name says which.
                    let choice = match selector.file(&name, 1) {
                        Choice::Unknown | Choice::LeaveOut("include")
                            if path.is_dir() || path.extension().is_none() =>
                        {
                            selector.folder(&name)
                        }
                        Choice::Read if path.is_dir() => selector.folder(&name),
                        choice => choice,
                    };
                    let cause = cause
                        .into_io_error()
                        .map_or("it links to a folder that holds it".into(), |cause| cause.to_string());
                    if walk.takes(&name, choice) {
                        walk.unreadable.push((name, Error::input("it cannot be listed or opened").caused_by(cause)));
                    }
                    continue;
                }
            };
            let name = name_of(&path);
            if metadata.is_dir() {
                if !walk.takes(&name, selector.folder(&name)) {
                    entries.skip_current_dir();
                }
            } else if !walk.takes(&name, selector.file(&name, metadata.len())) {
            } else if !metadata.is_file() || path.strip_prefix(root).ok().and_then(LocalPath::to_str).is_none() {
                walk.unreadable.push((name, Error::input("it is no ordinary file, or its name is not UTF-8")));
            } else {
                let (size, modified, etag) = (metadata.len(), modified(&metadata), local_etag(&metadata));
                walk.files.push(File { name, size, modified, etag, location: Location::Local(path) });
            }
        }
        Ok(walk)
    }

    pub(crate) async fn store(
        store: &Arc<dyn ObjectStore>,
        prefix: &Path,
        selector: &Selector,
    ) -> object_store::Result<Self> {
        let name_of = |path: &Path| {
            path.as_ref().strip_prefix(prefix.as_ref()).unwrap_or_default().trim_start_matches('/').to_string()
        };
        let (mut walk, mut objects) = (Self::default(), Vec::new());
        if selector.prunes() {
            let mut level = vec![prefix.clone()];
            while !level.is_empty() {
                let list = |folder: Path| async move { store.list_with_delimiter(Some(&folder)).await };
                let mut listings =
                    stream::iter(std::mem::take(&mut level)).map(list).buffer_unordered(LISTINGS_AT_ONCE);
                while let Some(listing) = listings.try_next().await? {
                    objects.extend(listing.objects);
                    let is_walked = |folder: &Path| walk.takes(&name_of(folder), selector.folder(&name_of(folder)));
                    level.extend(listing.common_prefixes.into_iter().filter(is_walked));
                }
            }
        } else {
            let mut listed = store.list(Some(prefix));
            while let Some(object) = listed.next().await {
                match object {
                    Err(object_store::Error::InvalidPath { source }) => {
                        walk.unreadable.push(("?".into(), Error::input("its name cannot be used").caused_by(source)));
                    }
                    object => objects.push(object?),
                }
            }
        }
        for object in objects {
            let name = name_of(&object.location);
            if walk.takes(&name, selector.file(&name, object.size)) {
                let (size, modified, etag) = (object.size, object.last_modified, etag(&object));
                walk.files.push(File { name, size, modified, etag, location: Location::Store(store.clone(), object) });
            }
        }
        Ok(walk)
    }
}
