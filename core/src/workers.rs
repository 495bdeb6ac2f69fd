//! The threads that decode and merge, so that the host's executor never does.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures::channel::oneshot;

use crate::{Error, Result};

/// A pool of threads for work that does not wait. The default is rayon's global pool.
#[derive(Debug, Clone, Default)]
pub struct Workers {
    pool: Option<Arc<rayon::ThreadPool>>,
}

impl Workers {
    /// A pool of its own. Clones share it, so one pool can cap several pipelines.
    pub fn new(threads: usize) -> Result<Self> {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(threads.max(1));
        let pool = builder.thread_name(|index| format!("landfall-{index}")).build();
        let pool = pool.map_err(|cause| Error::internal("cannot start the worker threads").caused_by(cause))?;
        Ok(Self { pool: Some(Arc::new(pool)) })
    }

    /// How many threads there are.
    pub fn threads(&self) -> usize {
        self.pool.as_ref().map_or_else(rayon::current_num_threads, |pool| pool.current_num_threads())
    }

    /// Runs `work` on the pool. A panic in it becomes an error.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        let job = move || {
            if !sender.is_canceled() {
                let _ = sender.send(unpanicked(work));
            }
        };
        match &self.pool {
            Some(pool) => pool.spawn_fifo(job),
            None => rayon::spawn_fifo(job),
        }
        receiver.await.map_err(|_| Error::internal("a worker thread stopped"))?
    }
}

pub(crate) fn unpanicked<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::internal(format!("the work panicked: {}", message.unwrap_or("no message"))))
    })
}
