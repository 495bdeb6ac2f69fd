//! One HTML page on pipeline loads and package imports. It has no script, and loads nothing from the network.
//!
//! ```
//! # async fn show(contacts: landfall_core::Pipeline) -> landfall_core::Result<()> {
//! landfall_dashboard::Dashboard::new("Nightly loads").pipeline(&contacts).write("dashboard.html").await?;
//! # Ok(()) }
//! ```

mod chart;
mod entry;
#[cfg(feature = "finops")]
mod imports;
mod loads;
mod page;
mod serve;

use std::path::PathBuf;
use std::time::Duration;

use landfall_core::chrono::Utc;
use landfall_core::{Error, Pipeline, Result, Workers};
use landfall_triggers::Trigger;

use self::loads::History;
use self::page::Facts;

/// Shows what needs attention, each table with its columns, rows and errors over time, and each load with its changes and rejects.
#[derive(Debug, Clone)]
#[must_use]
pub struct Dashboard {
    title: String,
    pipelines: Vec<Pipeline>,
    #[cfg(feature = "finops")]
    importers: Vec<landfall_finops::PackageImporter>,
    jobs: Vec<Trigger>,
    quiet_for: Duration,
}

impl Dashboard {
    /// A page with nothing on it yet.
    pub fn new(title: impl Into<String>) -> Self {
        Self {
            title: title.into(),
            pipelines: Vec::new(),
            #[cfg(feature = "finops")]
            importers: Vec::new(),
            jobs: Vec::new(),
            quiet_for: Duration::from_secs(25 * 3600),
        }
    }

    /// Shows a pipeline's loads.
    pub fn pipeline(mut self, pipeline: &Pipeline) -> Self {
        self.pipelines.push(pipeline.clone());
        self
    }

    /// Shows an importer's packages.
    #[cfg(feature = "finops")]
    pub fn importer(mut self, importer: &landfall_finops::PackageImporter) -> Self {
        self.importers.push(importer.clone());
        self
    }

    /// Shows when a job is overdue, and the failures that no load log has, as when a sink cannot be reached.
    pub fn job(mut self, trigger: &Trigger) -> Self {
        self.jobs.push(trigger.clone());
        self
    }

    /// When a pipeline whose job is not shown counts as overdue. The default is 25 hours after its last load.
    pub fn overdue_after(mut self, time: Duration) -> Self {
        self.quiet_for = time;
        self
    }

    /// The page. A pipeline or importer that cannot be read is shown as needing attention.
    pub async fn render(&self) -> Result<String> {
        self.page(false).await
    }

    /// Only a page that `is_served` can offer downloads.
    async fn page(&self, is_served: bool) -> Result<String> {
        let mut facts = Facts::new(Utc::now(), is_served);
        let is_shown = |job: &Trigger| self.pipelines.iter().any(|pipeline| pipeline.name() == job.name());
        self.jobs.iter().for_each(|job| facts.add_job(job.name(), &job.status(), is_shown(job)));
        let mut logs = Vec::new();
        for pipeline in &self.pipelines {
            let quiet_for = Some(self.quiet_for).filter(|_| self.jobs.iter().all(|job| job.name() != pipeline.name()));
            logs.push((pipeline.name().to_string(), History::of(pipeline).await, quiet_for));
        }
        #[cfg(feature = "finops")]
        let mut imports = Vec::new();
        #[cfg(feature = "finops")]
        for importer in &self.importers {
            imports.push((importer.name().to_string(), importer.imports().await));
        }
        let title = self.title.clone();
        let render = move || {
            logs.into_iter().for_each(|(name, history, quiet_for)| facts.add_loads(&name, history, quiet_for));
            #[cfg(feature = "finops")]
            imports.into_iter().for_each(|(name, imports)| facts.add_imports(&name, imports));
            facts.render(&title)
        };
        Workers::default().run(render).await
    }

    /// Writes the page to a file, which a reader never finds half written.
    pub async fn write(&self, path: impl Into<PathBuf>) -> Result<()> {
        let (page, path) = (self.render().await?, path.into());
        let unfinished = path.with_added_extension("unfinished");
        let written = async {
            tokio::fs::write(&unfinished, page).await?;
            tokio::fs::rename(&unfinished, &path).await
        };
        written.await.map_err(|cause| Error::storage(format!("cannot write {}", path.display())).caused_by(cause))
    }
}
