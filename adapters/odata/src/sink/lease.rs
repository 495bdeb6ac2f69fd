//! The state store, and the lease in it that keeps other runs out.
//!
//! A transaction there could do that too, but it would shut out other pipelines for as long as the service takes.

use std::sync::Arc;
use std::time::Duration;

use landfall_core::chrono::{DateTime, TimeDelta, Utc};
use landfall_core::{Abilities, Access, Error, ErrorKind, Journal, Mode, Part, Result, Sink, Transaction};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

const NAME: &str = "lease";
/// How long a run waits for others.
const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone)]
pub(crate) struct StateStore {
    pub sink: Arc<dyn Sink>,
    pub lease: Duration,
}

impl StateStore {
    pub(crate) fn new(sink: Arc<dyn Sink>) -> Self {
        Self { sink, lease: Duration::from_secs(30) }
    }

    pub(crate) fn abilities(&self, modes: &'static [Mode]) -> Abilities {
        let mut abilities = self.sink.abilities();
        (abilities.modes, abilities.defines, abilities.atomic) = (modes, false, false);
        abilities
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    holder: String,
    until: DateTime<Utc>,
}

#[derive(Clone)]
struct Claim {
    store: StateStore,
    holder: String,
    /// Until when no other run can have taken the lease.
    safe_until: watch::Sender<Instant>,
}

fn lost() -> Error {
    Error::new(ErrorKind::Conflict, "the run's lease on the table ran out")
}

impl Claim {
    async fn begin(&self) -> Result<Box<dyn Transaction>> {
        let mut transaction = self.store.sink.begin(Access::Write).await?;
        let stored: Option<Stored> = Journal(&mut *transaction).get(NAME).await?;
        if stored.is_some_and(|stored| stored.holder == self.holder) { Ok(transaction) } else { Err(lost()) }
    }

    async fn renew(&self, mut transaction: Box<dyn Transaction>) -> Result<()> {
        let length = self.store.lease.min(PATIENCE);
        let (now, until) = (Instant::now(), Utc::now() + TimeDelta::from_std(length).unwrap_or_default());
        Journal(&mut *transaction).put(NAME, &Stored { holder: self.holder.clone(), until }).await?;
        transaction.commit().await?;
        self.safe_until.send_replace(now + length);
        Ok(())
    }

    async fn release(&self, mut transaction: Box<dyn Transaction>) -> Result<()> {
        Journal(&mut *transaction).put(NAME, &Stored { holder: String::new(), until: DateTime::UNIX_EPOCH }).await?;
        transaction.commit().await
    }

    async fn take(&self) -> Result<()> {
        let (began, mut wait) = (Instant::now(), Duration::from_millis(10));
        while began.elapsed() < PATIENCE {
            let mut transaction = self.store.sink.begin(Access::Write).await?;
            check_unused(&mut *transaction).await?;
            if Journal(&mut *transaction).get::<Stored>(NAME).await?.is_none_or(|stored| stored.until <= Utc::now()) {
                return self.renew(transaction).await;
            }
            drop(transaction);
            sleep(wait).await;
            wait = (wait * 2).min(Duration::from_secs(1));
        }
        Err(Error::new(ErrorKind::Unavailable, "other runs have held the table for an hour"))
    }

    async fn keep(self) {
        loop {
            sleep(self.store.lease / 3).await;
            if let Err(error) = async { self.renew(self.begin().await?).await }.await {
                tracing::warn!(%error, "cannot renew the lease");
            }
        }
    }
}

/// The right to write to the table. It is renewed until it is dropped.
pub(super) struct Lease {
    claim: Claim,
    keeper: Option<AbortOnDropHandle<()>>,
    /// False once it is released, and while requests are on their way: those must have time to land.
    releases_on_drop: bool,
}

impl Lease {
    pub(super) async fn take(store: &StateStore) -> Result<Self> {
        let (holder, safe_until) = (uuid::Uuid::new_v4().to_string(), watch::Sender::new(Instant::now()));
        let mut lease =
            Self { claim: Claim { store: store.clone(), holder, safe_until }, keeper: None, releases_on_drop: true };
        lease.claim.take().await?;
        lease.keeper = Some(AbortOnDropHandle::new(tokio::spawn(lease.claim.clone().keep())));
        Ok(lease)
    }

    /// Begins a transaction in the state store, unless the lease is lost.
    pub(super) async fn begin(&self) -> Result<Box<dyn Transaction>> {
        self.claim.begin().await
    }

    /// Commits a transaction, and keeps the lease.
    pub(super) async fn commit(&self, transaction: Box<dyn Transaction>) -> Result<()> {
        self.claim.renew(transaction).await
    }

    /// Commits the last transaction.
    pub(super) async fn release(mut self, transaction: Box<dyn Transaction>) -> Result<()> {
        self.claim.release(transaction).await?;
        self.releases_on_drop = false;
        Ok(())
    }

    /// Does what dropping it would, before the process can end.
    pub(super) async fn give_up(mut self) {
        if std::mem::take(&mut self.releases_on_drop) {
            _ = async { self.claim.release(self.claim.begin().await?).await }.await;
        }
    }

    /// Does some writing, and stops it as soon as another run could have started.
    pub(super) async fn guard<T>(&mut self, writing: impl Future<Output = Result<T>>) -> Result<T> {
        self.releases_on_drop = false;
        let safe_until = || *self.claim.safe_until.borrow();
        let lapsed = async {
            while safe_until() > Instant::now() {
                sleep_until(safe_until()).await;
            }
        };
        let written = tokio::select! {
            biased;
            () = lapsed => Err(lost()),
            written = writing => written,
        };
        self.releases_on_drop = written.is_ok();
        written
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| self.releases_on_drop) {
            let claim = self.claim.clone();
            // If this fails, the lease runs out by itself.
            runtime.spawn(async move { claim.release(claim.begin().await?).await });
        }
    }
}

/// Refuses a state store whose bookkeeping is that of another table.
pub(super) async fn check_unused(transaction: &mut dyn Transaction) -> Result<()> {
    if transaction.describe(Part::Rows).await?.is_some() {
        return Err(Error::config("the state store is named after a table that exists; give it a name of its own"));
    }
    Ok(())
}
