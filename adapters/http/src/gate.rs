//! What every request to a service passes first: the cap on concurrency, the shared pause and the circuit breaker.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use landfall_core::{Error, ErrorKind, Result};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use crate::Policy;

pub(crate) struct Gate {
    slots: Semaphore,
    state: Mutex<State>,
    breaker_failures: usize,
    cooldown: Duration,
}

struct State {
    paused_until: Instant,
    failures_in_a_row: usize,
    open_until: Instant,
}

impl Gate {
    pub(crate) fn new(policy: &Policy) -> Self {
        let state = State { paused_until: Instant::now(), failures_in_a_row: 0, open_until: Instant::now() };
        let slots = Semaphore::new(policy.concurrency.clamp(1, Semaphore::MAX_PERMITS));
        Self {
            slots,
            state: Mutex::new(state),
            breaker_failures: policy.breaker_failures.max(1),
            cooldown: policy.cooldown,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn enter(&self) -> Result<SemaphorePermit<'_>> {
        let permit =
            self.slots.acquire().await.map_err(|cause| Error::internal("the client is closed").caused_by(cause))?;
        // Another request can lengthen the pause meanwhile.
        while let Some(until) = { Some(self.state().paused_until).filter(|until| *until > Instant::now()) } {
            tokio::time::sleep_until(until).await;
        }
        let state = self.state();
        match state.open_until.checked_duration_since(Instant::now()).filter(|left| !left.is_zero()) {
            Some(left) => Err(Error::new(
                ErrorKind::Unavailable,
                format!(
                    "{} requests in a row have failed, so none is sent for {} s",
                    state.failures_in_a_row,
                    left.as_secs() + 1
                ),
            )),
            None => Ok(permit),
        }
    }

    /// After the cooldown the count still stands, so one more failure opens the breaker again and one answer closes it.
    pub(crate) fn record(&self, was_answered: bool) {
        let mut state = self.state();
        state.failures_in_a_row = if was_answered { 0 } else { state.failures_in_a_row + 1 };
        if state.failures_in_a_row >= self.breaker_failures {
            state.open_until = Instant::now() + self.cooldown;
        }
    }

    /// Holds back every request, since a service throttles the caller and not the one request.
    pub(crate) fn pause(&self, time: Duration) {
        let mut state = self.state();
        state.paused_until = state.paused_until.max(Instant::now() + time);
    }
}
