//! The thread that lock sessions live on. Work that blocks the caller's runtime would
//! otherwise starve the pings, and lose the lock unawares.

use std::io;
use std::sync::mpsc;

use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;

use super::deaf::Deaf;
use crate::adapter::fork::{self, PerProcess};
use crate::adapter::log::LogThread;
use crate::model::error::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) struct LockThread {
    pub runtime: Handle,
    /// `None` in tests on a paused clock, which log in place.
    pub log: Option<LogThread>,
}

impl LockThread {
    /// The process's one lock thread, started on first use.
    pub fn shared() -> Result<Self> {
        static SHARED: PerProcess<LockThread> = PerProcess::empty();
        SHARED.get_or_make(Self::start).map_err(|error| {
            Error::new(ErrorKind::System, format!("cannot start dblock's thread: {error}"))
        })
    }

    fn start() -> io::Result<Self> {
        let log = Some(LogThread::start()?);
        let (started, outcome) = mpsc::channel();
        // The runtime is made on its own thread, since dropping one inside another panics.
        let serve = move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _silence = tracing::subscriber::set_default(Deaf);
                let _ = started.send(Ok(runtime.handle().clone()));
                runtime.block_on(std::future::pending::<()>());
            }
            Err(error) => {
                let _ = started.send(Err(error));
            }
        };
        std::thread::Builder::new().name("dblock".into()).spawn(serve)?;
        let runtime = outcome.recv().map_err(io::Error::other)??;
        fork::pause_at_fork(runtime.clone());
        Ok(Self { runtime, log })
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        match &self.log {
            Some(log) => self.runtime.spawn(log.attach(task)),
            None => self.runtime.spawn(task),
        }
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
