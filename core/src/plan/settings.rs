//! What a run does when its settings are not those of the stored rows.

use super::Recorded;
use crate::config::Config;
use crate::store::format::Checkpoint;
use crate::{Code, Error, Result};

/// The name in `accept` that leaves the stored rows as they are.
const SETTINGS: &str = "(settings)";

/// Stops a run that cannot correct the stored rows, unless `accept` lets it go on.
pub(crate) fn accept_settings(config: &Config, checkpoint: &mut Checkpoint, obstacle: &str) -> Result<()> {
    if !config.accepts(SETTINGS, checkpoint) {
        return Err(Error::config(format!(
            "the settings have changed, and the stored rows cannot be corrected: {obstacle}. A rebuild would load what the source has now, and first list what it would lose. To leave the stored rows as they are, put {SETTINGS:?} in `accept`"
        )).coded(Code::SettingsChanged));
    }
    checkpoint.accepted.push(SETTINGS.into());
    Ok(())
}

/// Whether a query must be read from its beginning, so that its rows are corrected.
pub(super) fn call_for_rereading(config: &Config, recorded: &mut Recorded) -> Result<bool> {
    if config.source.reads_files() || config.shape.snapshot.is_some() || !recorded.has_new_query_settings() {
        return Ok(false);
    }
    let (checkpoint, keys) = (&mut recorded.checkpoint, config.key_settings());
    let has_other_keys = checkpoint.key_settings.as_ref().is_some_and(|old| *old != keys);
    if !has_other_keys && !config.accepts(SETTINGS, checkpoint) {
        return Ok(true);
    }
    accept_settings(config, checkpoint, "rows may get other keys")?;
    (checkpoint.settings, checkpoint.key_settings) = (Some(recorded.ledger.settings.clone()), Some(keys));
    Ok(false)
}
