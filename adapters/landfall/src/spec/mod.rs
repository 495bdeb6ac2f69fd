//! A pipeline as data.

mod auth;
mod database;
mod document;
#[cfg(feature = "folder")]
mod folder;
#[cfg(feature = "odata")]
mod odata;
mod project;
mod replica;
mod schedule;
#[cfg(feature = "triggers")]
mod serve;
mod sink;
mod source;
#[cfg(any(feature = "folder", feature = "delta"))]
mod store;
mod text;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use landfall_core::{
    Append, Blanks, ColumnRule, DateOrder, DecimalMark, Error, History, KeyCase, Mode, OnDelete, OnDrift, Only,
    Pipeline, PipelineBuilder, Result, Snapshot, Staging, Upsert, Workers,
};
use serde::Deserialize;

pub use self::project::{Action, Project, ProjectReport};
use self::schedule::{Interval, ScheduleSpec};
use self::sink::SinkSpec;
use self::source::{Kind, SourceSpec};
use self::text::{Cells, Names};

/// A pipeline that serde can read, from TOML or any other format. Unknown keys are errors.
///
/// ```
/// let spec = landfall::Spec::from_toml(r#"
///     name = "contacts"
///     source = { type = "folder", url = "exports" }
///     merge = { type = "upsert", key = ["id"], latest_by = "modifiedon" }
///     sink = { url = "sqlite:contacts.db", table = "contacts" }
/// "#)?;
/// let contacts = spec.build()?;
/// # Ok::<(), landfall::Error>(())
/// ```
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    name: String,
    threads: Option<usize>,
    memory_mib: Option<usize>,
    schedule: Option<ScheduleSpec>,
    expect_every: Option<Interval>,
    keep_changes_days: Option<u32>,
    #[serde(default)]
    source: SourceSpec,
    #[serde(default)]
    columns: BTreeMap<String, ColumnRule>,
    merge: MergeSpec,
    sink: SinkSpec,
    #[serde(skip)]
    base: PathBuf,
    /// How many specs have led to this one.
    #[serde(skip)]
    depth: usize,
    /// The pipeline of the same file whose changes it reads.
    #[serde(skip)]
    upstream: Option<Box<Spec>>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct MergeSpec {
    #[serde(rename = "type")]
    mode: Mode,
    #[serde(default)]
    key: Names,
    #[serde(default)]
    optional_key: Names,
    #[serde(default)]
    key_case: KeyCase,
    latest_by: Option<String>,
    deleted_when: Option<Marker>,
    snapshot: Option<Snapshot>,
    #[serde(default)]
    scope: Names,
    #[serde(default)]
    ignore_changes: Names,
    only: Option<Only>,
    #[serde(default)]
    blanks: Blanks,
    #[serde(default)]
    on_delete: OnDelete,
    #[serde(default)]
    accept: Names,
    max_delete_share: Option<f64>,
    max_reject_share: Option<f64>,
    #[serde(default)]
    on_drift: OnDrift,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = r#"`deleted_when` is a column, or { column = "status", is = ["Closed"] }"#
)]
enum Marker {
    Column(String),
    Value { column: String, is: Cells },
}

/// Applies a setting if it is given.
fn set<B, T>(builder: B, setting: Option<T>, apply: impl FnOnce(B, T) -> B) -> B {
    match setting {
        Some(setting) => apply(builder, setting),
        None => builder,
    }
}

impl Spec {
    /// Reads a TOML file. Paths in it are relative to its folder.
    pub fn from_path(path: impl AsRef<Path>) -> Result<Self> {
        let (spec, folder) = document::read(path.as_ref(), Self::from_toml)?;
        Ok(spec.relative_to(folder))
    }

    /// Reads TOML, and replaces each `${NAME}` by that environment variable. An error names its line, and for a
    /// misspelt key the nearest one.
    pub fn from_toml(text: &str) -> Result<Self> {
        let document = document::Document::parse(text)?;
        if document.has("pipeline") {
            return Err(Error::config("it has several pipelines, so it is read as a `Project`"));
        }
        document.deserialize(document.top())
    }

    /// The pipeline's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its memory budget in MiB, if it sets one.
    pub fn memory_mib(&self) -> Option<usize> {
        self.memory_mib
    }

    /// Takes paths as relative to this folder, rather than to the working one.
    #[must_use]
    pub fn relative_to(mut self, folder: impl Into<PathBuf>) -> Self {
        self.base = folder.into();
        self.upstream = self.upstream.map(|upstream| upstream.relative_to(&self.base).into());
        self
    }

    /// The standard stager with this spec's column settings, to add a transform to.
    pub fn staging(&self) -> Staging {
        let source = &self.source;
        let staging =
            self.columns.iter().fold(Staging::new(), |staging, (name, rule)| staging.column(name, rule.clone()));
        let staging = set(staging, source.select.clone(), |staging, select| staging.select(select.0));
        let staging = set::<_, DecimalMark>(staging, source.decimal_mark, Staging::decimal_mark);
        let staging =
            source.skip_when.iter().fold(staging, |staging, (name, cells)| staging.skip_when(name, cells.texts()));
        let staging =
            set(staging, source.unpivot.clone(), |staging, it| staging.unpivot(it.keep.0, it.names, it.values));
        let staging = set(staging, source.years_from, Staging::years_from);
        let staging = set(staging, source.zone.clone(), Staging::zone);
        set::<_, DateOrder>(staging, source.date_order, Staging::date_order).null_values(source.null_values.0.clone())
    }

    /// A builder with these settings, to add to. `${NAME}` in a URL or credential is read from the environment now.
    pub fn builder(&self) -> Result<PipelineBuilder> {
        let workers = self.threads.map(Workers::new).transpose()?.unwrap_or_default();
        let builder = self.rules()?.workers(workers.clone());
        let source = (self.source.kind != Kind::Absent).then(|| self.source()).transpose()?;
        Ok(set(builder, source, PipelineBuilder::source).sink(self.sink.open(&self.base, workers)?))
    }

    pub(crate) fn source(&self) -> Result<std::sync::Arc<dyn landfall_core::Source>> {
        self.source.open(self)
    }

    /// A builder with all but the source and the sink.
    pub(crate) fn rules(&self) -> Result<PipelineBuilder> {
        let merge = self.merge.clone();
        let builder = Pipeline::builder(&self.name).stager(self.staging());
        let builder = match merge.mode {
            Mode::Upsert => builder.merger(Upsert),
            Mode::History => builder.merger(History),
            Mode::Append => builder.merger(Append),
        };
        let builder = builder.key(merge.key.0).optional_key(merge.optional_key.0).key_case(merge.key_case);
        let builder =
            set(builder.accept(merge.accept.0).on_drift(merge.on_drift), merge.latest_by, PipelineBuilder::latest_by);
        let builder = set(builder, merge.deleted_when, |builder, marker| match marker {
            Marker::Column(column) => builder.deleted_when(column),
            Marker::Value { column, is } => builder.deleted_when_is(column, is.texts()),
        });
        let builder = builder.scope(merge.scope.0).ignore_changes(merge.ignore_changes.0).blanks(merge.blanks);
        let builder = set(builder.on_delete(merge.on_delete), merge.only, PipelineBuilder::only);
        let builder = set(builder, merge.snapshot, PipelineBuilder::snapshot);
        let builder = set(builder, merge.max_delete_share, PipelineBuilder::max_delete_share);
        let builder = set(builder, merge.max_reject_share, PipelineBuilder::max_reject_share);
        let builder = set(builder, self.expect_every.map(|interval| interval.0), PipelineBuilder::expect_every);
        let builder = set(builder, self.keep_changes_days, PipelineBuilder::keep_changes_days);
        let builder = set(builder, self.memory_mib.map(|mib| mib.saturating_mul(1 << 20)), PipelineBuilder::memory);
        Ok(set(builder, self.source.watermark()?, PipelineBuilder::watermark))
    }

    /// The pipeline.
    pub fn build(&self) -> Result<Pipeline> {
        self.builder()?.build()
    }
}

/// The error for an adapter that was left out of the build.
fn needs_feature(what: &str, feature: &str) -> Error {
    Error::config(format!("{what} needs the `{feature}` feature of the landfall crate"))
}
