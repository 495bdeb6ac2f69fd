//! A transaction as the site of tasks, and the rounds that only pass the sink's own work on to them.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::Store;
use super::schema::Schema;
use crate::cluster::{Forkable, Share};
use crate::config::Context;
use crate::round::{Round, Site};
use crate::spill::not_shared;
use crate::{Part, Result, Table};

impl Store {
    pub(crate) fn forkable(&mut self) -> Result<&mut dyn Forkable> {
        self.transaction.forkable().ok_or_else(not_shared)
    }

    /// In a task that is one of several, leaves the rows that the others scan.
    pub(crate) fn keep_share(&mut self) {
        self.transaction.forkable().into_iter().for_each(Forkable::keep_share);
    }
}

/// A fork does not read the table's state, which only the coordinator needs.
#[async_trait]
impl Site for Store {
    type Fork = String;
    type Receipt = String;

    async fn fork(&mut self) -> Result<String> {
        self.forkable()?.fork().await
    }

    async fn resume(context: &Context, fork: String, share: Share) -> Result<Self> {
        let store = context.config.sink.shared_store().ok_or_else(not_shared)?;
        Ok(Self::new(store.resume(&fork, share).await?, context.workers()))
    }

    async fn detach(mut self) -> Result<String> {
        self.forkable()?.detach().await
    }

    async fn join(&mut self, receipt: String, share: Share) -> Result<()> {
        self.exists.clear();
        self.outdated.clear();
        self.forkable()?.join(&receipt, share).await
    }
}

/// Changes the types of columns, from each first definition to the second.
#[derive(Serialize, Deserialize)]
pub(crate) struct Widen(Vec<(Table, Table)>);

impl Widen {
    /// On a cluster, has tasks do the part of [`Store::define`] that writes stored rows again.
    pub(crate) async fn run(context: &Context, store: &mut Store, old: &Schema, new: &Schema) -> Result<()> {
        let mut widened = Vec::new();
        for part in [Part::Rows, Part::Tombstones, Part::Sightings].into_iter().filter(|_| context.executor().is_some())
        {
            let (old, mut new) = (old.part(part), new.part(part));
            new.columns.retain(|def| old.find(&def.name).is_some());
            let is_retyped = new.columns.iter().any(|def| old.find(&def.name).is_some_and(|old| old.ty != def.ty));
            if is_retyped && store.has(part).await? {
                widened.push((old, new));
            }
        }
        if !widened.is_empty() {
            context.run(Self(widened), store, vec![(); context.tasks_for(usize::MAX).await?]).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Round for Widen {
    const NAME: &str = "widen";
    type Site = Store;
    type Input = ();
    type Output = ();

    async fn task(self: Arc<Self>, _: &Context, store: &mut Store, (): ()) -> Result<()> {
        store.keep_share();
        for (old, new) in &self.0 {
            store.transaction.alter(old, new).await?;
        }
        Ok(())
    }
}

/// Does the work on rows that a commit would otherwise do in the coordinator.
#[derive(Serialize, Deserialize)]
pub(crate) struct Chores;

impl Chores {
    pub(crate) async fn run(context: &Context, store: &mut Store) -> Result<()> {
        let chores = if context.executor().is_some() { store.forkable()?.chores() } else { 0 };
        let tasks = context.tasks_for(chores).await?.min(chores);
        context.run(Self, store, vec![(); tasks]).await.map(drop)
    }
}

#[async_trait]
impl Round for Chores {
    const NAME: &str = "rewrite";
    type Site = Store;
    type Input = ();
    type Output = ();

    async fn task(self: Arc<Self>, _: &Context, store: &mut Store, (): ()) -> Result<()> {
        store.forkable()?.do_chores().await
    }
}
