//! What the sink records of a table and one of its pipelines.

use std::sync::Arc;

use super::Ledger;
use crate::config::Config;
use crate::store::Store;
use crate::store::format::{Checkpoint, TABLE_STATE, TableState, checkpoint_name};
use crate::store::schema::Schema;
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct Recorded {
    pub state: TableState,
    pub checkpoint: Checkpoint,
    /// The table as the sink has it now. `exists` is false while it is known to hold nothing.
    pub schema: Arc<Schema>,
    pub ledger: Ledger,
}

impl Recorded {
    pub(crate) async fn read(config: &Config, store: &mut Store) -> Result<Self> {
        let state: TableState = store.state(TABLE_STATE)?;
        Ok(Self {
            checkpoint: store.state(&checkpoint_name(&config.name))?,
            schema: Arc::new(store.schema(&*config.sink, &config.shape, state.layout.as_ref()).await?),
            ledger: Ledger::open(store, &config.ledger_name(), config.settings_digest()).await?,
            state,
        })
    }

    /// The number of the load that is being made.
    pub(crate) fn load_id(&self) -> i64 {
        self.state.last_load + 1
    }

    /// Whether no other pipeline has loaded the table, and nothing was handed over beside the source's extracts.
    pub(crate) fn has_one_source(&self, config: &Config) -> bool {
        let has_deliveries = self.state.last_delivery.is_some() && config.shape.snapshot.is_none();
        !has_deliveries && self.state.pipelines.iter().all(|name| *name == config.name)
    }

    /// Whether it last loaded a query with other settings.
    pub(crate) fn has_new_query_settings(&self) -> bool {
        self.checkpoint.settings.as_ref().is_some_and(|old| *old != self.ledger.settings)
    }

    /// Whether this pipeline may have rejects that are not resolved.
    pub(crate) fn has_open_rejects(&self) -> bool {
        self.checkpoint.rejects.map_or(self.state.last_load > 0, |rejects| rejects.open > 0)
    }
}

/// Refuses a pipeline that does not go with what is stored.
pub(crate) fn check(config: &Config, state: &TableState, schema: &Schema) -> Result<()> {
    if let Some(layout) = &state.layout {
        config.shape.check_matches(&layout.shape)?;
        if !schema.exists {
            return Err(Error::config("the table is gone, but its bookkeeping says that it was loaded; rebuild it"));
        }
    }
    if let Some(other) = state.pipelines.iter().find(|name| **name != config.name && config.shape.snapshot.is_some()) {
        return Err(Error::config(format!("a snapshot table has one pipeline, and this one is loaded by {other:?}")));
    }
    schema.check_fits()
}
