//! A folder source from the spec.

use std::path::Path;
use std::time::Duration;

use landfall_core::{Error, Result};

use super::set;
use super::source::{HeaderSpec, QuoteSpec, SourceSpec};
use super::store::{self, Place};
use super::text::scheme;
use crate::{Folder, Header, Quote, ReadOptions};

#[cfg(feature = "sharepoint")]
fn in_sharepoint(spec: &SourceSpec, url: &str, base: &Path) -> Result<Folder> {
    use crate::SharePoint;

    let tenant = SharePoint::new(super::auth::AuthSpec::or_app(spec.auth.as_ref(), base)?);
    let tenant = set(tenant, spec.graph_url.as_ref().map(|url| url.expand()).transpose()?, SharePoint::graph_url);
    let folder = match (&spec.library, &spec.folder) {
        (None, None) => tenant.folder(url)?,
        (Some(library), folder) => tenant.folder_in(url, library, folder.as_deref().unwrap_or_default())?,
        _ => return Err(Error::config("`folder` needs `library`")),
    };
    Ok(folder.files(""))
}

#[cfg(not(feature = "sharepoint"))]
fn in_sharepoint(_: &SourceSpec, _: &str, _: &Path) -> Result<Folder> {
    Err(super::needs_feature("a SharePoint URL", "sharepoint"))
}

fn locate(spec: &SourceSpec, base: &Path) -> Result<Folder> {
    let url = spec.url.expand()?;
    if scheme(&url).is_some_and(|(scheme, _)| scheme == "https") && !store::is_azure(&url) && spec.options.is_empty() {
        return in_sharepoint(spec, &url, base);
    }
    if spec.auth.is_some() || spec.library.is_some() || spec.folder.is_some() || spec.graph_url.is_some() {
        return Err(Error::config(
            "`auth`, `library`, `folder` and `graph_url` are for SharePoint; a store takes `options`",
        ));
    }
    Ok(match store::open(&url, &spec.options, base)? {
        Place::Local(path) => Folder::local(path),
        Place::Store(store, prefix) => Folder::new(store, prefix),
    })
}

pub(super) fn open(spec: &SourceSpec, base: &Path) -> Result<Folder> {
    let (folder, spec) = (locate(spec, base)?, spec.clone());
    let options = ReadOptions {
        sheet: spec.sheet.map(|sheets| sheets.0.join("/")),
        table: spec.table,
        range: spec.range,
        header: match spec.header {
            None | Some(HeaderSpec::Present(true)) => Header::Find,
            Some(HeaderSpec::Present(false)) => Header::Absent,
            Some(HeaderSpec::Row(row)) => Header::Row(row),
            Some(HeaderSpec::Rows(rows)) => match (rows.first(), rows.last()) {
                (Some(first), Some(last)) if rows.is_sorted_by(|a, b| a + 1 == *b) => Header::Rows(*first, *last),
                _ => return Err(Error::config("`header` takes rows that follow each other, such as [4, 5]")),
            },
        },
        quote: match spec.quote {
            None => Quote::Usual,
            Some(QuoteSpec::With(quote)) => Quote::With(quote),
            Some(QuoteSpec::Used(true)) => Quote::With('"'),
            Some(QuoteSpec::Used(false)) => Quote::Never,
        },
        escape: spec.escape,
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
