//! The spec's `[source]`.

use std::collections::BTreeMap;
use std::sync::Arc;

use landfall_core::chrono::TimeDelta;
use landfall_core::{ColumnWatermark, DateOrder, DecimalMark, Error, Result, Source};
use serde::Deserialize;

use super::auth::AuthSpec;
use super::text::{Cells, Names, Sensitive};
use super::{Project, Spec};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Folder,
    Sql,
    Odata,
    Dataverse,
    Pipeline,
    /// The spec has no `[source]`.
    #[default]
    #[serde(skip)]
    Absent,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(dead_code, reason = "the keys are known even where their adapter is left out")]
pub(super) struct SourceSpec {
    #[serde(rename = "type")]
    pub kind: Kind,
    pub url: Sensitive,

    pub select: Option<Names>,
    #[serde(default)]
    pub null_values: Names,
    pub decimal_mark: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
    pub years_from: Option<i32>,
    pub zone: Option<String>,
    #[serde(default)]
    pub skip_when: BTreeMap<String, Cells>,
    pub unpivot: Option<UnpivotSpec>,

    #[serde(default)]
    pub options: BTreeMap<String, Sensitive>,
    pub library: Option<String>,
    pub folder: Option<String>,
    pub graph_url: Option<Sensitive>,
    pub as_of: Option<String>,
    pub subfolders: Option<bool>,
    pub include: Option<Names>,
    pub exclude: Option<Names>,
    pub settle_seconds: Option<f64>,
    pub sheet: Option<Names>,
    pub table: Option<String>,
    pub range: Option<String>,
    pub header: Option<HeaderSpec>,
    pub delimiter: Option<char>,
    pub quote: Option<QuoteSpec>,
    pub escape: Option<char>,
    pub encoding: Option<String>,
    #[cfg(feature = "folder")]
    pub short_rows: Option<crate::ShortRows>,
    #[cfg(feature = "folder")]
    pub limits: Option<crate::Limits>,

    timeouts: Option<super::database::Timeouts>,
    pub auth: Option<AuthSpec>,
    pub filter: Option<String>,
    pub companies: Option<Names>,
    pub track_changes: Option<bool>,
    #[cfg(feature = "odata")]
    pub paging: Option<crate::Paging>,
    pub scan_keys_seconds: Option<u64>,

    deletes: Option<bool>,
    query: Option<String>,
    cursor: Option<String>,
    lookback_seconds: Option<u32>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UnpivotSpec {
    #[serde(default)]
    pub keep: Names,
    pub names: String,
    pub values: String,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "`quote` is a character, or false")]
#[cfg_attr(
    not(feature = "folder"),
    expect(dead_code, reason = "the keys are known even where their adapter is left out")
)]
pub(super) enum QuoteSpec {
    With(char),
    Used(bool),
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "`header` is a row number, a list of them, or false")]
#[cfg_attr(
    not(feature = "folder"),
    expect(dead_code, reason = "the keys are known even where their adapter is left out")
)]
pub(super) enum HeaderSpec {
    Row(u64),
    Rows(Vec<u64>),
    Present(bool),
}

impl SourceSpec {
    pub(super) fn watermark(&self) -> Result<Option<ColumnWatermark>> {
        let lookback = self.lookback_seconds.map(|seconds| TimeDelta::seconds(seconds.into()));
        match &self.cursor {
            Some(column) => Ok(Some(super::set(ColumnWatermark::new(column), lookback, ColumnWatermark::lookback))),
            None if lookback.is_some() => Err(Error::config("`lookback_seconds` needs a `cursor`")),
            None => Ok(None),
        }
    }

    /// The first key that is given, but means nothing for this kind of source.
    fn misplaced_key(&self) -> Option<&'static str> {
        let for_folders = [
            ("options", !self.options.is_empty()),
            ("library", self.library.is_some()),
            ("folder", self.folder.is_some()),
            ("graph_url", self.graph_url.is_some()),
            ("as_of", self.as_of.is_some()),
            ("subfolders", self.subfolders.is_some()),
            ("include", self.include.is_some()),
            ("exclude", self.exclude.is_some()),
            ("settle_seconds", self.settle_seconds.is_some()),
            ("sheet", self.sheet.is_some()),
            ("range", self.range.is_some()),
            ("header", self.header.is_some()),
            ("delimiter", self.delimiter.is_some()),
            ("quote", self.quote.is_some()),
            ("escape", self.escape.is_some()),
            ("encoding", self.encoding.is_some()),
            #[cfg(feature = "folder")]
            ("short_rows", self.short_rows.is_some()),
            #[cfg(feature = "folder")]
            ("limits", self.limits.is_some()),
        ];
        let for_services = [("filter", self.filter.is_some()), ("scan_keys_seconds", self.scan_keys_seconds.is_some())];
        let for_odata = [
            ("companies", self.companies.is_some()),
            ("track_changes", self.track_changes.is_some()),
            #[cfg(feature = "odata")]
            ("paging", self.paging.is_some()),
        ];
        let keys = [
            (&[Kind::Folder][..], &for_folders[..]),
            (&[Kind::Sql], &[("query", self.query.is_some()), ("timeouts", self.timeouts.is_some())]),
            (&[Kind::Folder, Kind::Sql, Kind::Dataverse], &[("table", self.table.is_some())]),
            (&[Kind::Odata, Kind::Dataverse], &for_services),
            (&[Kind::Folder, Kind::Sql, Kind::Odata, Kind::Dataverse], &[("auth", self.auth.is_some())]),
            (&[Kind::Pipeline], &[("deletes", self.deletes.is_some())]),
            (&[Kind::Odata], &for_odata),
        ];
        let others = keys.into_iter().filter(|(kinds, _)| !kinds.contains(&self.kind));
        others.flat_map(|(_, keys)| keys).find(|(_, given)| *given).map(|(key, _)| *key)
    }

    pub(super) fn open(&self, spec: &Spec) -> Result<Arc<dyn Source>> {
        let base = &spec.base;
        if let Some(key) = self.misplaced_key() {
            return Err(Error::config(format!(
                "`{key}` is not a setting of a {:?} source",
                format!("{:?}", self.kind).to_lowercase()
            )));
        }
        match self.kind {
            #[cfg(feature = "folder")]
            Kind::Folder => Ok(Arc::new(super::folder::open(self, base)?)),
            #[cfg(not(feature = "folder"))]
            Kind::Folder => Err(super::needs_feature("a folder source", "folder")),
            #[cfg(feature = "odata")]
            Kind::Odata | Kind::Dataverse => super::odata::open(self, &spec.columns, base),
            #[cfg(not(feature = "odata"))]
            Kind::Odata | Kind::Dataverse => Err(super::needs_feature("this source", "odata")),
            Kind::Absent => Err(Error::config("the spec has no [source]")),
            Kind::Pipeline if spec.depth > 32 => Err(Error::config("the specs name each other in a circle")),
            Kind::Pipeline => {
                let upstream = match &spec.upstream {
                    Some(upstream) => Spec::clone(upstream),
                    None => {
                        let url = self.url.expand()?;
                        let named = url.rsplit_once('#').filter(|_| !base.join(&url).exists());
                        let (path, name) = named.map_or((&*url, None), |(path, name)| (path, Some(name)));
                        Project::from_path(base.join(path))?.only(name)?.single()?.clone()
                    }
                };
                let changes = Spec { depth: spec.depth + 1, ..upstream }.build()?.changes();
                Ok(Arc::new(if self.deletes == Some(true) { changes.with_deletes() } else { changes }))
            }
            Kind::Sql => match (
                super::database::open(&self.url.expand()?, self.auth.as_ref(), self.timeouts, base)?,
                &self.table,
                &self.query,
            ) {
                (database, Some(table), None) => Ok(Arc::new(database.table(table))),
                (database, None, Some(query)) => Ok(Arc::new(database.query(query))),
                _ => Err(Error::config("a SQL source needs either `table` or `query`")),
            },
        }
    }
}
