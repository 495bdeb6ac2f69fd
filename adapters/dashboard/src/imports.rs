//! An importer's packages on the page.

use landfall_core::Result;
use landfall_finops::{EntityCounts, Import, ImportState};

use crate::entry::{Entry, grouped};
use crate::page::{Concern, Facts, brief};

fn counted(counts: &EntityCounts) -> String {
    let known = [(counts.rows, "in the package"), (counts.created, "created"), (counts.updated, "updated")];
    let known = known.into_iter().filter_map(|(count, what)| Some(format!("{} {what}", grouped(count?))));
    format!("{}: {}", counts.entity, known.collect::<Vec<_>>().join(", "))
}

fn entry(import: &Import) -> Entry {
    let missing: u64 = import.entities.iter().map(EntityCounts::missing).sum();
    let errors = missing.max(import.errors.len() as u64).max(import.needs_attention().into());
    let ids = import
        .executions
        .iter()
        .map(|execution| format!("Execution {execution}"))
        .chain([format!("Import id {}", import.id)]);
    let imported = || {
        format!(
            "{} imported{}",
            grouped(import.imported()),
            if missing > 0 { format!(", {} not", grouped(missing)) } else { String::new() }
        )
    };
    Entry {
        time: import.since,
        subject: format!("{}: {}", import.importer, import.path),
        state: import.state.to_string(),
        tone: match import.state {
            ImportState::Succeeded => "good",
            ImportState::Partial => "warn",
            _ if import.needs_attention() => "bad",
            _ => "quiet",
        },
        summary: match &import.reason {
            Some(reason) => brief(reason),
            None if import.entities.iter().any(|entity| entity.created.is_some()) => imported(),
            None => String::new(),
        },
        changes: Vec::new(),
        rows: import.imported(),
        errors,
        notes: import.entities.iter().map(counted).chain(ids).collect(),
        problems: import
            .errors
            .iter()
            .map(|error| [&error.record, &error.field, &error.message].map(|text| brief(text)))
            .collect(),
    }
}

impl Facts {
    pub(crate) fn add_imports(&mut self, name: &str, imports: Result<Vec<Import>>) {
        for import in self.readable(name, imports).unwrap_or_default() {
            let entry = entry(&import);
            let concern = match import.state {
                ImportState::Failed => Some(Concern::Failed),
                ImportState::Unknown => Some(Concern::Unknown),
                ImportState::Refused => Some(Concern::Refused),
                ImportState::Partial => Some(Concern::Partial),
                ImportState::Waiting | ImportState::Running
                    if self.now - import.since > landfall_triggers::JobStatus::LENIENCY =>
                {
                    Some(Concern::Overdue)
                }
                _ => None,
            };
            if let Some(concern) = concern {
                let first_error = import.errors.first().map(|error| format!("{} {}", error.record, error.message));
                let late = (concern == Concern::Overdue).then(|| format!("It has been {} since then", import.state));
                let parts =
                    late.into_iter().chain([entry.summary.clone()]).chain(first_error).filter(|part| !part.is_empty());
                self.alert(concern, &entry.subject, parts.collect::<Vec<_>>().join(". "), import.since);
            }
            self.entries.push(entry);
        }
    }
}
