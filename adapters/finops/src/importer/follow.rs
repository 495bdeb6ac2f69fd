//! Follows imports to their end. An event is only a cue: the outcome comes from the service's status.

use landfall_core::Result;
use landfall_core::chrono::{TimeDelta, Utc};
use landfall_core::names::same;

use super::PackageImporter;
use crate::client::Detail;
use crate::log::{Entry, if_set};
use crate::{EntityCounts, Import, ImportError, ImportState};

/// The service keeps an uploaded package this long, so an import that has not shown up by then never will.
const WATCHED_FOR: TimeDelta = TimeDelta::days(7);

pub(super) fn is_final(status: &str) -> bool {
    matches!(status, "Succeeded" | "PartiallySucceeded" | "Failed" | "Canceled")
}

impl PackageImporter {
    pub(super) async fn follow(&self) -> Result<()> {
        for import in self.imports().await? {
            let (age, is_running) = (Utc::now() - import.since, import.state == ImportState::Running);
            let is_watched = is_running || (import.state == ImportState::Unknown && age < WATCHED_FOR);
            let Some(execution) = import.executions.last().filter(|_| is_watched) else { continue };
            let status = match self.environment.status(execution).await {
                Err(error) if !is_running => {
                    tracing::warn!(%error, package = import.path, "an unknown import cannot be looked up");
                    continue;
                }
                status => status?,
            };
            match status.as_deref() {
                Some(status) if is_final(status) => self.finish(&import, execution, status).await?,
                Some(_) if !is_running => {
                    _ = self.change(&import, |import| import.enter(ImportState::Running, None)).await?
                }
                None if is_running && age.to_std().is_ok_and(|age| age >= self.grace) => {
                    let before = import.reason.iter().map(|reason| format!("{reason}; ")).collect::<String>();
                    let reason = format!(
                        "{before}the service does not know the execution {execution}; look in its job history, then resolve or resend it"
                    );
                    self.change(&import, |import| import.enter(ImportState::Unknown, Some(reason))).await?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The log is written first, so that a crash leaves the import to be finished again.
    async fn finish(&self, import: &Import, execution: &str, status: &str) -> Result<()> {
        // Microsoft does not document the table of details, so an import does not depend on it.
        let details = self.environment.details(execution).await;
        let details = details.inspect_err(|error| tracing::warn!(%error, "there are no counts")).unwrap_or_default();
        let heard = self.heard(execution).await?;
        let (mut entities, mut polled) = (Vec::new(), Vec::new());
        for EntityCounts { entity, .. } in &import.entities {
            // A package can have several files of one entity, which the details do not tell apart.
            if entities.iter().any(|counted: &EntityCounts| same(&counted.entity, entity)) {
                continue;
            }
            let files = import.entities.iter().filter(|file| same(&file.entity, entity));
            let rows: Option<u64> = files.map(|file| file.rows).sum();
            let of_entity = || details.iter().filter(|detail| same(&detail.entity_name, entity));
            let (detail, event) = (of_entity().next(), heard.ending(entity));
            let summed = |count: fn(&Detail) -> u64| of_entity().map(count).reduce(|a, b| a + b);
            let reported = |count: fn(&Entry) -> Option<i64>| u64::try_from(count(event?)?).ok();
            let counts = EntityCounts {
                entity: entity.clone(),
                rows: rows.or(summed(|detail| detail.staging_records_to_be_processed_count)),
                created: summed(|detail| detail.target_records_created_count)
                    .or(reported(|event| event.no_of_created_records)),
                updated: summed(|detail| detail.target_records_updated_count)
                    .or(reported(|event| event.no_of_updated_records)),
            };
            let signed = |count: Option<u64>| i64::try_from(count?).ok();
            polled.push(Entry {
                entity_name: entity.clone(),
                event_id: execution.into(),
                business_event_id: "Polled".into(),
                project_name: import.project.clone(),
                execution_id: execution.into(),
                legal_entity: self.company.to_lowercase(),
                operation_type: "Import".into(),
                status: status.into(),
                no_of_records: signed(counts.rows),
                no_of_created_records: signed(counts.created),
                no_of_updated_records: signed(counts.updated),
                no_of_error_records: signed(counts.created.map(|_| counts.missing())),
                started_date_time: detail
                    .and_then(|detail| if_set(detail.staging_start_date_time))
                    .or(Some(import.since)),
                end_date_time: detail.and_then(|detail| if_set(detail.target_end_date_time)).or(Some(Utc::now())),
                ..Entry::default()
            });
            entities.push(counts);
        }
        let missing: u64 = entities.iter().map(EntityCounts::missing).sum();
        let (state, reason) = match status {
            "Succeeded" if missing == 0 => {
                let is_unchecked = entities.iter().any(|counts| counts.created.is_none());
                (ImportState::Succeeded, is_unchecked.then(|| "the service gave no counts to check that by".into()))
            }
            "Succeeded" => (
                ImportState::Partial,
                Some(format!("the service reports success, but {missing} of its rows were not imported")),
            ),
            "PartiallySucceeded" => (ImportState::Partial, None),
            _ => (ImportState::Failed, (status == "Canceled").then(|| "it was cancelled".into())),
        };
        // The list of errors must not hold up the queue.
        let unlisted = |error| {
            vec![ImportError { message: format!("the errors could not be fetched: {error}"), ..ImportError::default() }]
        };
        let errors = if state == ImportState::Succeeded {
            Vec::new()
        } else {
            self.environment.errors(execution).await.unwrap_or_else(unlisted)
        };
        self.hear(execution, |heard| heard.polled = polled).await?;
        let end = |import: &mut Import| {
            import.enter(state, reason);
            (import.entities, import.errors) = (entities, errors);
        };
        self.change(import, end).await.map(drop)
    }
}
