//! Which files of a folder are extracts, and which of its subfolders are walked.

use globset::{GlobBuilder, GlobSet};
use landfall_core::{Error, Result};
use landfall_xlsx::{Format, split_name};

/// What becomes of a file or subfolder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Choice {
    Read,
    /// It is a lock or system file, which nobody put there.
    Ignore,
    /// It is counted in the report, under the setting that leaves it out.
    LeaveOut(&'static str),
    /// It is of a kind that is not read.
    Unknown,
}

#[derive(Debug, Clone)]
pub(crate) struct Selector {
    include: GlobSet,
    /// The extensions that `include` spells out, in lower case.
    included_kinds: Vec<String>,
    exclude: GlobSet,
    /// Folders with all that is in them, as `archive/**` has them.
    excluded_folders: GlobSet,
    subfolders: bool,
}

fn globs<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Result<GlobSet> {
    let invalid = |cause| Error::config("`include` or `exclude` has a bad pattern").caused_by(cause);
    let mut set = GlobSet::builder();
    for pattern in patterns.into_iter().map(|pattern| pattern.trim_start_matches("./").trim_end_matches('/')) {
        let anywhere = if pattern.contains('/') { "" } else { "**/" };
        for ending in ["", "/**"] {
            let glob = format!("{anywhere}{}{ending}", pattern.trim_start_matches('/'));
            set.add(GlobBuilder::new(&glob).case_insensitive(true).literal_separator(true).build().map_err(invalid)?);
        }
    }
    set.build().map_err(invalid)
}

fn is_system(part: &str) -> bool {
    const NAMES: [&str; 6] =
        ["desktop.ini", "thumbs.db", "ehthumbs.db", "__macosx", "$recycle.bin", "system volume information"];
    part.starts_with('.')
        || part.starts_with("~$")
        || part.ends_with(":Zone.Identifier")
        || NAMES.iter().any(|name| part.eq_ignore_ascii_case(name))
}

impl Selector {
    pub(crate) fn new(include: &[String], exclude: &[String], subfolders: bool) -> Result<Self> {
        let kinds = include.iter().flat_map(|pattern| {
            split_name(pattern)
                .1
                .split(['{', ',', '}'])
                .filter(|kind| !kind.is_empty())
                .map(String::from)
                .collect::<Vec<_>>()
        });
        let whole_folders =
            exclude.iter().filter_map(|pattern| pattern.strip_suffix("/**").or(pattern.strip_suffix("/*")));
        let whole_folders: Vec<_> =
            whole_folders.map(|folder| format!("/{}", folder.trim_start_matches("./"))).collect();
        Ok(Self {
            include: globs(include.iter().map(String::as_str))?,
            included_kinds: kinds.collect(),
            exclude: globs(exclude.iter().map(String::as_str))?,
            excluded_folders: globs(whole_folders.iter().map(String::as_str))?,
            subfolders,
        })
    }

    /// Whether some subfolder may be left out.
    pub(crate) fn prunes(&self) -> bool {
        !self.subfolders || !self.exclude.is_empty()
    }

    pub(crate) fn folder(&self, name: &str) -> Choice {
        match () {
            _ if name.split('/').any(is_system) => Choice::Ignore,
            _ if !self.subfolders => Choice::LeaveOut("subfolders"),
            _ if self.exclude.is_match(name) || self.excluded_folders.is_match(name) => Choice::LeaveOut("exclude"),
            _ => Choice::Read,
        }
    }

    /// A zip file is always opened, since `include` may name its members.
    pub(crate) fn file(&self, name: &str, size: u64) -> Choice {
        // Stores with no real folders mark one by an empty object.
        let is_folder_marker = size == 0 && !name.rsplit('/').next().unwrap_or(name).contains('.');
        let format = Format::of(name);
        match () {
            _ if is_folder_marker || name.split('/').any(is_system) => Choice::Ignore,
            _ if self.exclude.is_match(name) => Choice::LeaveOut("exclude"),
            _ if format == Some(Format::Zip) => Choice::Read,
            _ if !self.includes(name) => Choice::LeaveOut("include"),
            _ if format.is_none() && !self.included_kinds.contains(&split_name(name).1) => Choice::Unknown,
            _ => Choice::Read,
        }
    }

    fn includes(&self, name: &str) -> bool {
        self.include.is_empty() || self.include.is_match(name)
    }
}
