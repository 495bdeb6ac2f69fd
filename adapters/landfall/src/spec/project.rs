//! A spec with several pipelines, and perhaps a replica.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use landfall_core::names::suggestion;
use landfall_core::{Error, Failure, Load, Losses, Pipeline, Progress, Report, Result, Together};
use serde::Serialize;
use toml::de::{DeTable, DeValue};

use super::Spec;
use super::document::{self, Document, inherit, keep};
use super::replica::{REPLICA, ReplicaSpec};
use super::source::Kind;

/// All that a spec describes: one pipeline or several `[[pipeline]]` tables, and perhaps a `[replica]`.
///
/// ```
/// let project = landfall::Project::from_toml(r#"
///     sink = { url = "sqlite:warehouse.db" }
///     merge = { type = "upsert", key = "id" }
///
///     [[pipeline]]
///     name = "customers"
///     source = { type = "folder", url = "customers" }
///
///     [[pipeline]]
///     name = "orders"
///     source = { type = "folder", url = "orders" }
/// "#)?;
/// assert_eq!(project.names(), ["customers", "orders"]);
/// # Ok::<(), landfall::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Project {
    /// The spec's own `name`.
    #[cfg_attr(not(feature = "dashboard"), expect(dead_code, reason = "it is the title of the dashboard"))]
    pub(super) title: Option<String>,
    pub(super) specs: Vec<Spec>,
    pub(super) replica: Option<ReplicaSpec>,
    pub(super) base: PathBuf,
    /// Whether it is written as one pipeline.
    is_plain: bool,
    /// Whether its pipelines load in one transaction.
    pub(super) together: bool,
}

/// What [`Project::run`] does with each pipeline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// [`Pipeline::run`].
    Load,
    /// [`Pipeline::resync`].
    Resync,
    /// [`Pipeline::retry_rejects`].
    RetryRejects,
    /// [`Pipeline::rebuild`].
    Rebuild(Losses),
}

/// What [`Project::run`] did. As JSON it is `{"pipelines": [...]}`, with a report or an `error` for each.
#[derive(Debug)]
#[non_exhaustive]
pub struct ProjectReport {
    /// The name of each of the replica's tables and of each pipeline, and its report or why it failed.
    pub runs: Vec<(String, Result<Report>)>,
}

impl ProjectReport {
    /// Whether some run failed.
    pub fn has_failed(&self) -> bool {
        self.runs.iter().any(|(_, run)| run.is_err())
    }

    /// Whether every run was [clean](Report::is_clean).
    pub fn is_clean(&self) -> bool {
        self.runs.iter().all(|(_, run)| run.as_ref().is_ok_and(Report::is_clean))
    }
}

impl fmt::Display for ProjectReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = |(name, run): &(String, Result<Report>)| {
            run.as_ref().map_or_else(|error| format!("{name} failed: {error}"), Report::to_string)
        };
        f.write_str(&self.runs.iter().map(line).collect::<Vec<_>>().join("\n"))
    }
}

impl Serialize for ProjectReport {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let run = |(name, run): &(String, Result<Report>)| match run {
            Ok(report) => serde_json::json!(report),
            Err(error) => serde_json::json!({ "pipeline": name, "error": Failure::from(error) }),
        };
        serde_json::json!({ "pipelines": self.runs.iter().map(run).collect::<Vec<_>>() }).serialize(serializer)
    }
}

/// Each pipeline's name, and its report or else the one failure that stopped them all.
pub(super) async fn run_together(pipelines: &[Pipeline]) -> Vec<(String, Result<Report>)> {
    let names = pipelines.iter().map(|pipeline| pipeline.name().to_string());
    match Together::new(pipelines).run().await {
        Ok(reports) => names.zip(reports.into_iter().map(Ok)).collect(),
        Err(error) => {
            names.map(|name| (name, Err(Error::new(error.kind(), error.to_string()).coded(error.code())))).collect()
        }
    }
}

/// Names a pipeline's table after it, unless its sink has one.
fn name_table(pipeline: &mut DeTable<'_>) {
    let name = pipeline.get("name").cloned();
    if let Some((name, DeValue::Table(sink))) = name.zip(pipeline.get_mut("sink").map(toml::Spanned::get_mut)) {
        sink.entry(toml::Spanned::new(name.span(), "table".into())).or_insert(name);
    }
}

impl Project {
    /// A JSON Schema of specs, for editors.
    pub const SCHEMA: &str = include_str!("../../spec.schema.json");

    /// Reads a TOML file. Paths in it are relative to its folder.
    pub fn from_path(path: impl AsRef<Path>) -> Result<Self> {
        let (project, folder) = document::read(path.as_ref(), Self::from_toml)?;
        Ok(project.relative_to(folder))
    }

    /// Reads TOML, as [`Spec::from_toml`] does.
    pub fn from_toml(text: &str) -> Result<Self> {
        let mut document = Document::parse(text)?;
        let (pipelines, mut replicas) = (document.take("pipeline")?, document.take(REPLICA)?);
        let is_plain = pipelines.is_empty() && replicas.is_empty();
        let mut shared = document.top().into_inner();
        let title = shared.remove("name").and_then(|name| name.get_ref().as_str().map(String::from));
        let together = shared.remove("together").map_or(Some(false), |together| together.get_ref().as_bool());
        let together = together.filter(|together| !together || !pipelines.is_empty());
        let together =
            together.ok_or_else(|| Error::config("`together` is true or false, and is for `[[pipeline]]` tables"))?;
        let mut project = Self { title, specs: Vec::new(), replica: None, base: PathBuf::new(), is_plain, together };
        if is_plain || (pipelines.is_empty() && document.has("source")) {
            project.add(document.deserialize(document.top())?)?;
        }
        for mut pipeline in pipelines {
            inherit(pipeline.get_mut(), &shared);
            name_table(pipeline.get_mut());
            project.add(document.deserialize(pipeline)?)?;
        }
        if let Some(mut replica) = replicas.pop() {
            // With no pipeline to read the other keys, they are passed on so that a misspelt one is noticed.
            if !project.specs.is_empty() {
                keep(&mut shared, &["sink", "schedule"]);
            }
            if let Some(DeValue::Table(sink)) = shared.get_mut("sink").map(toml::Spanned::get_mut) {
                keep(sink, &["url", "auth", "timeouts"]);
            }
            inherit(replica.get_mut(), &shared);
            project.replica = Some(document.deserialize(replica)?);
        }
        if !replicas.is_empty() || (project.replica.is_some() && project.specs.iter().any(|spec| spec.name == REPLICA))
        {
            return Err(Error::config("a spec has one replica, and then no pipeline of that name"));
        }
        project.check_order()?;
        Ok(project)
    }

    fn add(&mut self, mut spec: Spec) -> Result<()> {
        if self.specs.iter().any(|other| other.name == spec.name) {
            return Err(Error::config(format!("two pipelines are named {:?}", spec.name)));
        }
        let read = spec.source.url.expand().ok().filter(|_| spec.source.kind == Kind::Pipeline);
        spec.upstream = self.specs.iter().find(|other| Some(&other.name) == read.as_ref()).cloned().map(Box::new);
        self.specs.push(spec);
        Ok(())
    }

    /// Refuses a pipeline that follows one which does not come before it.
    fn check_order(&self) -> Result<()> {
        let names = self.names();
        for (at, spec) in (usize::from(self.replica.is_some())..).zip(&self.specs) {
            let read = spec.source.url.expand().ok().filter(|_| !self.is_plain);
            let read = read.filter(|name| spec.source.kind == Kind::Pipeline && names.contains(&name.as_str()));
            if let Some(leader) = spec.leaders().chain(read.as_deref()).find(|leader| !names[..at].contains(leader)) {
                let (name, nearest) = (&spec.name, suggestion(leader, names[..at].iter().copied()));
                return Err(Error::config(format!(
                    "{name:?} follows {leader:?}, which is no pipeline above it{nearest}"
                )));
            }
        }
        Ok(())
    }

    /// Takes paths as relative to this folder, rather than to the working one.
    #[must_use]
    pub fn relative_to(mut self, folder: impl Into<PathBuf>) -> Self {
        self.base = folder.into();
        self.specs = self.specs.into_iter().map(|spec| spec.relative_to(&self.base)).collect();
        self
    }

    /// What it runs, in order: `replica` if it has one, and then its pipelines.
    pub fn names(&self) -> Vec<&str> {
        self.replica.iter().map(|_| REPLICA).chain(self.specs.iter().map(Spec::name)).collect()
    }

    /// Whether its spec is written as one pipeline, with no `[[pipeline]]` or `[replica]`.
    pub fn is_plain(&self) -> bool {
        self.is_plain
    }

    /// Keeps only these of its [names](Self::names). With none, it keeps all.
    pub fn only(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let picked: Vec<_> = names.into_iter().map(|name| name.as_ref().to_string()).collect();
        if let Some(unknown) = picked.iter().find(|name| !self.names().contains(&name.as_str())) {
            return Err(Error::config(format!(
                "the spec has no pipeline {unknown:?}; it has {}",
                self.names().join(", ")
            )));
        }
        let is_picked = |name: &str| picked.is_empty() || picked.iter().any(|it| it == name);
        self.specs.retain(|spec| is_picked(&spec.name));
        self.replica.take_if(|_| !is_picked(REPLICA));
        Ok(self)
    }

    /// Its pipelines, in order.
    pub fn specs(&self) -> &[Spec] {
        &self.specs
    }

    /// Its one pipeline, for what cannot be done to several.
    pub fn single(&self) -> Result<&Spec> {
        match &self.specs[..] {
            [spec] => Ok(spec),
            specs => {
                let names: Vec<_> = specs.iter().map(Spec::name).collect();
                Err(Error::config(format!(
                    "this needs one pipeline, and the spec has [{}]; pick one",
                    names.join(", ")
                )))
            }
        }
    }

    /// Its replica, if it has one.
    #[cfg(feature = "odata")]
    pub fn replica(&self) -> Result<Option<crate::Replica>> {
        self.replica.as_ref().map(|replica| replica.open(&self.base)).transpose()
    }

    /// Builds every pipeline, so that a fault in the last one's settings shows before the first has run.
    pub fn pipelines(&self, progress: impl Fn(&str, Progress) + Send + Sync + 'static) -> Result<Vec<Pipeline>> {
        self.replica
            .iter()
            .try_for_each(|replica| replica.open(&self.base).map(drop).map_err(|error| error.at(REPLICA)))?;
        let progress = Arc::new(progress);
        let build = |spec: &Spec| {
            let (name, progress) = (spec.name.clone(), progress.clone());
            let built = spec.builder().and_then(|builder| builder.on_progress(move |it| progress(&name, it)).build());
            built.map_err(|error| if self.is_plain { error } else { error.at(&spec.name) })
        };
        self.specs.iter().map(build).collect()
    }

    /// Runs the replica and then each pipeline, in order. One that fails does not stop the others, unless they
    /// load `together`.
    ///
    /// An error means that the settings are wrong, and that none has run.
    pub async fn run(
        &self,
        action: Action,
        progress: impl Fn(&str, Progress) + Send + Sync + 'static,
    ) -> Result<ProjectReport> {
        let pipelines = self.pipelines(progress)?;
        let mut runs = match &self.replica {
            Some(replica) if matches!(action, Action::Load | Action::Resync) || pipelines.is_empty() => {
                replica.run(action, &self.base).await
            }
            _ => Vec::new(),
        };
        if self.together && action == Action::Load {
            runs.extend(run_together(&pipelines).await);
            return Ok(ProjectReport { runs });
        }
        for pipeline in pipelines {
            let run = match action {
                Action::Load => pipeline.run().await,
                Action::Resync => pipeline.resync().await,
                Action::RetryRejects => pipeline.retry_rejects().await,
                Action::Rebuild(losses) => pipeline.rebuild(losses).await,
            };
            runs.push((pipeline.name().into(), run));
        }
        Ok(ProjectReport { runs })
    }

    /// Runs each pipeline [on a cluster](Pipeline::run_on), in order. One that fails does not stop the others.
    #[cfg(feature = "cluster")]
    pub async fn run_on(&self, executor: &(impl crate::cluster::Executor + Clone + 'static)) -> Result<ProjectReport> {
        if self.replica.is_some() || self.together {
            return Err(Error::config("a cluster runs neither a replica nor pipelines that load `together`"));
        }
        let mut runs = Vec::new();
        for pipeline in self.pipelines(|_, _| {})? {
            runs.push((pipeline.name().into(), pipeline.run_on(executor).await));
        }
        Ok(ProjectReport { runs })
    }

    /// The runs of all its pipelines, oldest first, with those that failed.
    pub async fn log(&self) -> Result<Vec<Load>> {
        let mut loads = Vec::new();
        for spec in &self.specs {
            loads.extend(spec.build()?.log().await?);
        }
        loads.sort_by_key(|load| load.started_at);
        Ok(loads)
    }
}

impl Spec {
    /// The names of the pipelines after whose runs it runs.
    pub(super) fn leaders(&self) -> impl Iterator<Item = &str> {
        let listed = self.schedule.iter().flat_map(|schedule| &schedule.0.after.0).map(String::as_str);
        listed.chain(self.upstream.as_ref().map(|upstream| upstream.name()))
    }
}
