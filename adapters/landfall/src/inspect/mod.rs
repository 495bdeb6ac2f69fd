//! Looks at files as a run would, and proposes a spec that loads them.

mod dates;
mod keys;
mod proposal;
mod shapes;
mod trial;

use std::fmt;
use std::path::Path;

use landfall_core::{Code, ColumnSummary, Error, FileNote, Report, Result};
use serde::Serialize;

use self::keys::Evidence;
use self::proposal::Draft;
use self::trial::Trial;

/// What [`inspect`] found. As text it is the spec.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// A spec in TOML that loads the files as they stand, with the findings as comments.
    pub spec: String,
    /// The sheets that it reads.
    pub sheets: Vec<String>,
    /// The columns that the table would have.
    pub columns: Vec<ColumnSummary>,
    /// The sets of columns whose values tell the rows of each file apart, the likeliest first.
    pub keys: Vec<Vec<String>>,
    /// What the files leave open, and only a setting can settle.
    pub ambiguities: Vec<FileNote>,
    /// What the spec did on trial.
    pub report: Report,
    /// Whether the files are so large that only their first rows were tried.
    pub is_sampled: bool,
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.spec.trim_end())
    }
}

/// Reads a local file or folder, and proposes a spec for it. Nothing is written.
///
/// It guesses no value: a column that can be read in two ways, or has a misfit, is proposed as text, with the cause.
/// A key is proposed only where the files show one, and otherwise every row is appended.
///
/// ```no_run
/// # async fn propose() -> Result<(), Box<dyn std::error::Error>> {
/// std::fs::write("spend.toml", landfall::inspect("exports/spend").await?.spec)?;
/// # Ok(()) }
/// ```
pub async fn inspect(path: impl AsRef<Path>) -> Result<Inspection> {
    let mut proposal = Draft::of(path.as_ref())?;
    let mut trial = Trial::of(&proposal).await?;
    if trial.report.files_loaded == 0 && trial.report.refused.is_empty() {
        return Err(Error::config(format!("{} has no file that can be read", path.as_ref().display())));
    }
    while let Some((better, its_trial)) = improve(&proposal, &trial).await? {
        (proposal, trial) = (better, its_trial);
    }
    let evidence = Evidence::of(&trial)?;
    // Only these rows are in the order of their files.
    proposal.shapes = shapes::Shapes::of(&trial)?.into();
    if let Some(keyed) = evidence.keyed(&proposal) {
        // A key that rejects or refuses more than appending does is no key.
        let faults = |trial: &Trial| (trial.report.rejected, trial.report.refused.len());
        if let Some(its_trial) = Trial::of(&keyed).await.ok().filter(|keyed| faults(keyed) <= faults(&trial)) {
            (proposal, trial) = (keyed, its_trial);
        }
    }
    Ok(Inspection {
        spec: proposal.commented(&trial, &evidence),
        sheets: evidence.sheets,
        keys: evidence.keys,
        columns: trial.columns,
        ambiguities: proposal.ambiguities,
        report: trial.report,
        is_sampled: trial.is_sampled,
    })
}

/// The proposal with more settings, if those let a refused file or a rejected row load.
async fn improve(proposal: &Draft, trial: &Trial) -> Result<Option<(Draft, Trial)>> {
    let refused = |code| trial.report.refused.iter().filter(move |note: &&FileNote| note.code == code);
    let mut better = proposal.clone();
    if proposal.sheet.is_none() && refused(Code::SeveralSheets).next().is_some() {
        better.sheet = Some("*".into());
        better.choose_sheet(&Trial::of(&better).await?)?;
    } else if proposal.has_header && trial.report.files_loaded == 0 && refused(Code::NoHeader).next().is_some() {
        better.has_header = false;
    } else {
        let misfits = trial.report.rejects.iter().filter(|reject| reject.code == Code::InvalidValue).map(|reject| {
            let mut note = FileNote::new(&reject.file, reject.code, format!("cell {}: {}", reject.cell, reject.reason));
            (note.sheet, note.line, note.column) = (reject.sheet.clone(), Some(reject.line), reject.column.clone());
            note
        });
        for note in refused(Code::Ambiguous).cloned().chain(misfits) {
            if note.column.is_some() && better.ambiguities.iter().all(|known| known.column != note.column) {
                better.ambiguities.push(note);
            }
        }
        if better.ambiguities.len() > proposal.ambiguities.len() {
            // A cell such as `#DIV/0!` is no text either, so its column may as well keep its type.
            let (tried, count) = (Trial::of(&better).await?, better.ambiguities.len());
            let left = &tried.report.rejects;
            let is_in_vain = |note: &FileNote| left.iter().any(|it| it.code == note.code && it.column == note.column);
            better.ambiguities.retain(|note| note.code == Code::Ambiguous || !is_in_vain(note));
            if better.ambiguities.len() == count {
                return Ok(Some((better, tried)));
            }
        }
        if better.ambiguities.len() <= proposal.ambiguities.len() {
            return Ok(None);
        }
    }
    let its_trial = Trial::of(&better).await?;
    Ok(Some((better, its_trial)))
}
