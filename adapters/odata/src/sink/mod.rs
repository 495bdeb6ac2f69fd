//! An entity set as a sink.
//!
//! The service has no transactions, so the bookkeeping is kept in another sink, where a run also takes a `lease`.
//! A `transaction` joins the two: it finds stored rows (`fetch`), turns changes into requests (`plan`), stores those
//! so that a crash cannot lose them, and sends them (`send`).

mod batch;
mod fetch;
pub(crate) mod lease;
mod lookup;
mod plan;
pub(crate) mod remote;
mod respell;
mod send;
pub(crate) mod transaction;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use landfall_core::{Abilities, Access, Mode, Result, Sink, Transaction, Workers};

use self::lease::StateStore;
use self::remote::{Describe, Field, Remote};
use self::transaction::RemoteTransaction;
use crate::OData;

/// An entity set of an OData v4 service as a [`Sink`]. [`OData::sink`] makes one.
///
/// It offers `upsert` by the entity's key, and writes with `PATCH` and `DELETE` in `$batch` requests. The service must
/// create an entity that a `PATCH` does not find, as the standard allows.
#[derive(Debug, Clone)]
#[must_use]
pub struct ODataSink {
    set: OData,
    state: StateStore,
}

impl ODataSink {
    pub(crate) fn new(set: OData, state: Arc<dyn Sink>) -> Self {
        Self { set, state: StateStore::new(state) }
    }

    /// How long the next run waits for one that was killed. The default is 30 seconds.
    pub fn lease(mut self, time: Duration) -> Self {
        self.state.lease = time;
        self
    }
}

#[async_trait]
impl Describe for ODataSink {
    async fn describe(&self) -> Result<Remote> {
        let query = self.set.describe(&Workers::default()).await?;
        Ok(Remote {
            service: self.set.service.clone(),
            fields: query.columns.iter().map(Field::new).collect(),
            keys: vec![query.key.clone()],
            query,
            bulk: None,
            headers: Vec::new(),
            currencies: Default::default(),
            states: Vec::new(),
            partitioned: None,
            parallel: 1,
        })
    }
}

#[async_trait]
impl Sink for ODataSink {
    async fn begin(&self, access: Access) -> Result<Box<dyn Transaction>> {
        RemoteTransaction::begin(Box::new(self.clone()), &self.state, access).await
    }

    fn abilities(&self) -> Abilities {
        self.state.abilities(&[Mode::Upsert])
    }
}
