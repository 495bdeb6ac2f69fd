//! An open table as the site of tasks. Each has a fork of its transaction, and numbers of its own in the journal.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{Hints, OpenTable};
use crate::Result;
use crate::cluster::Share;
use crate::config::Context;
use crate::journal::JournalWriter;
use crate::plan::{Ledger, Recorded};
use crate::round::Site;
use crate::store::Store;
use crate::store::format::{Checkpoint, TableState};
use crate::store::schema::Schema;

/// The numbers that a task has for its entries. At the most bytes in an entry, that is 32 TiB.
const PIECES_PER_TASK: u64 = 1 << 24;

#[derive(Serialize, Deserialize)]
pub(crate) struct Fork {
    store: String,
    state: TableState,
    checkpoint: Checkpoint,
    schema: Arc<Schema>,
    /// `None` if the run keeps no journal.
    next_piece: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Receipt {
    store: String,
    numbered: i64,
    exists: bool,
    next_piece: u64,
    has_changed_rejects: bool,
}

#[async_trait]
impl Site for OpenTable {
    type Fork = Fork;
    type Receipt = Receipt;

    async fn fork(&mut self) -> Result<Fork> {
        let Recorded { state, checkpoint, schema, .. } = &self.recorded;
        Ok(Fork {
            state: state.clone(),
            checkpoint: checkpoint.clone(),
            schema: schema.clone(),
            next_piece: self.journal.as_ref().map(JournalWriter::next_piece),
            store: self.store.fork().await?,
        })
    }

    async fn resume(context: &Context, fork: Fork, share: Share) -> Result<Self> {
        let Fork { store, state, checkpoint, schema, next_piece } = fork;
        let recorded = Recorded { state, checkpoint, schema, ledger: Ledger::default() };
        let mut table =
            Self::new(context.clone(), Store::resume(context, store, share).await?, recorded, Hints::default());
        if let Some(next_piece) = next_piece {
            let first = next_piece + share.index as u64 * PIECES_PER_TASK;
            table.journal = Some(JournalWriter::new(table.recorded.load_id(), context.started).starting_at(first));
        }
        Ok(table)
    }

    async fn detach(mut self) -> Result<Receipt> {
        let mut next_piece = 0;
        if let Some(journal) = self.journal.as_mut().filter(|journal| !journal.is_empty()) {
            journal.flush(&mut self.store).await?;
            next_piece = journal.next_piece();
        }
        Ok(Receipt {
            numbered: self.recorded.state.numbered,
            exists: self.recorded.schema.exists,
            next_piece,
            has_changed_rejects: self.rejects.has_changed,
            store: self.store.detach().await?,
        })
    }

    async fn join(&mut self, receipt: Receipt, share: Share) -> Result<()> {
        let Recorded { state, schema, .. } = &mut self.recorded;
        state.numbered = state.numbered.max(receipt.numbered);
        Arc::make_mut(schema).exists |= receipt.exists;
        if let Some(journal) = &mut self.journal {
            journal.follow(receipt.next_piece);
        }
        self.rejects.has_changed |= receipt.has_changed_rejects;
        self.store.join(receipt.store, share).await
    }
}
