//! Stage 5, commit: all that a run writes, in one transaction of the sink.
//!
//! A [`Writer`] fetches, merges and writes rows. The other files keep the books: snapshots, rejects, the ledger, the
//! journal and the checkpoint. A sink without transactions gets the same result by writing ahead, which only `protocol` knows of.

mod books;
mod erase;
mod fork;
mod hints;
mod journal;
mod prints;
mod protocol;
mod rebuild;
pub(crate) mod rejects;
mod retry;
mod scopes;
pub(crate) mod snapshot;
mod undo;
mod verify;
mod writer;

use std::sync::Arc;

pub(crate) use self::books::Settle;
pub(crate) use self::hints::Hints;
pub(crate) use self::prints::SavePrints;
use self::protocol::Protocol;
pub(crate) use self::rebuild::Rebuild;
use self::rejects::RejectLog;
pub(crate) use self::writer::{REASON, Writer, refusing};
use crate::config::Context;
use crate::journal::{JournalWriter, Listed};
use crate::plan::Recorded;
use crate::store::Store;
use crate::{Change, Result};

/// A table that a run has locked, and its books as the run has left them so far.
pub(crate) struct OpenTable {
    pub context: Context,
    pub store: Store,
    pub recorded: Recorded,
    pub hints: Hints,
    /// In a preview, the changes so far.
    pub previewed: Vec<Change>,
    /// The same before and after, if the run lists them.
    pub listed: Listed,
    /// `None` if the run keeps no journal.
    journal: Option<JournalWriter>,
    protocol: Protocol,
    rejects: RejectLog,
}

impl OpenTable {
    pub(crate) fn new(context: Context, store: Store, mut recorded: Recorded, hints: Hints) -> Self {
        Arc::make_mut(&mut recorded.schema).stamps_versions |= hints.stamps_versions;
        Self {
            protocol: Protocol::of(recorded.schema.abilities, context.access),
            rejects: RejectLog::default(),
            previewed: Vec::new(),
            listed: Listed::default(),
            journal: None,
            context,
            store,
            recorded,
            hints,
        }
    }

    /// Takes up what has happened to the table since the last run.
    pub(crate) async fn recover(&mut self) -> Result<()> {
        protocol::take_back_refused(&mut self.store, &self.recorded.schema).await?;
        verify::check_emptied(&mut self.store, &mut self.recorded.state).await?;
        self.open_journal().await
    }
}
