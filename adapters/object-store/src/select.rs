//! Which files of a folder are extracts.

use globset::{GlobBuilder, GlobSet};
use landfall_core::{Error, Result};
use landfall_xlsx::{EXTENSIONS, Format};

pub(crate) enum Choice {
    Read,
    /// It is listed in the report, with this reason.
    Skip(String),
    /// It is a lock or system file, which nobody put there.
    Ignore,
}

pub(crate) struct Selector {
    include: GlobSet,
    exclude: GlobSet,
    subfolders: bool,
}

fn globs(patterns: &[String]) -> Result<GlobSet> {
    let invalid = |cause| Error::config("`include` or `exclude` has a bad pattern").caused_by(cause);
    let mut set = GlobSet::builder();
    for pattern in patterns.iter().map(|pattern| pattern.trim_start_matches("./").trim_end_matches('/')) {
        let anywhere = if pattern.contains('/') { "" } else { "**/" };
        for ending in ["", "/**"] {
            let glob = format!("{anywhere}{pattern}{ending}");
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
        Ok(Self { include: globs(include)?, exclude: globs(exclude)?, subfolders })
    }

    pub(crate) fn choose(&self, name: &str, size: u64) -> Choice {
        // Stores with no real folders mark one by an empty object.
        let is_folder_marker = size == 0 && !name.rsplit('/').next().unwrap_or(name).contains('.');
        Choice::Skip(match () {
            _ if is_folder_marker || name.split('/').any(is_system) => return Choice::Ignore,
            _ if !self.subfolders && name.contains('/') => "it is in a subfolder".into(),
            _ if self.exclude.is_match(name) => "it matches `exclude`".into(),
            _ if !self.include.is_empty() && !self.include.is_match(name) => "it does not match `include`".into(),
            _ if Format::of(name).is_none() => format!("only {} files are read", EXTENSIONS.join(", ")),
            _ => return Choice::Read,
        })
    }
}
