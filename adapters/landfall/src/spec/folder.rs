//! A folder source from the spec.

use std::path::Path;
use std::time::Duration;

use landfall_core::{Error, Result};

use super::set;
use super::source::{HeaderSpec, SourceSpec};
use super::text::scheme;
use crate::{Folder, Header, ReadOptions};

pub(super) fn open(spec: &SourceSpec, base: &Path) -> Result<Folder> {
    let (url, spec) = (spec.url.expand()?, spec.clone());
    let folder = match scheme(&url) {
        None => Folder::local(base.join(&url)),
        Some((scheme, _)) if scheme == "file" => {
            let path = url::Url::parse(&url).ok().and_then(|url| url.to_file_path().ok());
            Folder::local(
                path.ok_or_else(|| Error::config("a file URL needs a whole path, as in file:///data/exports"))?,
            )
        }
        Some((scheme, _)) => {
            return Err(Error::config(format!("a folder's `url` is a path or a file URL, not {scheme}:")));
        }
    };
    let options = ReadOptions {
        sheet: spec.sheet,
        table: spec.table,
        range: spec.range,
        header: match spec.header {
            None | Some(HeaderSpec::Present(true)) => Header::Find,
            Some(HeaderSpec::Present(false)) => Header::Absent,
            Some(HeaderSpec::Row(row)) => Header::Row(row),
        },
        delimiter: spec.delimiter,
        encoding: spec.encoding,
        short_rows: spec.short_rows.unwrap_or_default(),
        limits: spec.limits.unwrap_or_default(),
    };
    options.check()?;
    let settle = spec.settle_seconds.map(Duration::try_from_secs_f64).transpose();
    let settle = settle.map_err(|cause| Error::config("`settle_seconds` is not a length of time").caused_by(cause))?;
    let folder =
        folder.options(options).include(spec.include.unwrap_or_default().0).exclude(spec.exclude.unwrap_or_default().0);
    Ok(set(set(set(folder, spec.as_of, Folder::as_of), spec.subfolders, Folder::subfolders), settle, Folder::settle))
}
