//! The thread that lock sessions live on. Work that blocks the caller's runtime would
//! otherwise starve the pings, and lose the lock unawares.

use std::sync::{Mutex, PoisonError};

use tokio::runtime::{Builder, Handle};
use tracing::Instrument;
use tracing::instrument::WithSubscriber;

use crate::model::error::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) struct LockThread(pub Handle);

impl LockThread {
    /// The process's one lock thread, started on first use.
    pub fn shared() -> Result<Self> {
        static SHARED: Mutex<Option<LockThread>> = Mutex::new(None);
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(thread) = &*shared {
            return Ok(thread.clone());
        }
        let started = Self::start().map_err(|e| {
            Error::new(ErrorKind::Unavailable, format!("cannot start dblock's thread: {e}"))
        })?;
        Ok(shared.insert(started).clone())
    }

    fn start() -> std::io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .name("dblock".into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(Self(handle))
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        self.0.spawn(task.in_current_span().with_current_subscriber())
    }

    /// Runs `task` to its end, even if the caller stops waiting for it.
    pub async fn run<T: Send + 'static>(
        &self,
        task: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.spawn(task).await.unwrap_or_else(|_| Err(task_died()))
    }
}

pub(crate) fn task_died() -> Error {
    Error::new(ErrorKind::Unavailable, "the task that serves this lock panicked")
}
