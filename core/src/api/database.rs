//! What a locker and its locks share.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::adapter::fork::PerProcess;
use crate::adapter::{Adapter, Fault};
use crate::engine::deadline::Deadline;
use crate::engine::request::Engine;
use crate::model::config::Wait;
use crate::model::error::Result;
use crate::model::settings::Settings;
use crate::session::bounded::BoundedSession;
use crate::session::loan::Loan;
use crate::session::pool::Pool;
use crate::session::startup::ServerWait;
use crate::session::thread::LockThread;
use crate::strategy::contract::Strategy;

type Job<'a, T> = Pin<Box<dyn Future<Output = Result<T, Fault>> + Send + 'a>>;

#[derive(Clone)]
pub(super) struct Database {
    pub settings: Arc<Settings>,
    /// `None` for strategy `none`.
    pub parts: Option<(Arc<dyn Adapter>, Arc<dyn Strategy>)>,
    pub engine: Arc<PerProcess<Engine>>,
}

impl Database {
    /// `None` for strategy `none`. A forked child gets one of its own.
    pub fn engine(&self) -> Result<Option<Engine>> {
        self.engine_on(LockThread::shared)
    }

    pub fn engine_on(&self, thread: impl FnOnce() -> Result<LockThread>) -> Result<Option<Engine>> {
        let Some((adapter, strategy)) = &self.parts else { return Ok(None) };
        let start = || {
            let pool = Pool::new(adapter.clone(), self.settings.clone(), thread()?);
            Ok(Engine { pool, strategy: strategy.clone(), queues: Arc::default() })
        };
        self.engine.get_or_make(start).map(Some)
    }

    /// As [`lend`](Self::lend), on a database that is there already.
    pub async fn inspect<T: Default + Send + 'static>(
        &self,
        job: impl FnOnce(&mut BoundedSession) -> Job<'_, T> + Send + 'static,
    ) -> Result<T> {
        if let Some(engine) = self.engine()? {
            engine.pool.require_database()?;
        }
        self.lend(Duration::ZERO.into(), job).await
    }

    /// Lends `job` a session on dblock's thread. With strategy `none` there is nothing to find.
    /// `patience` is for a server that answers "not yet".
    pub async fn lend<T: Default + Send + 'static>(
        &self,
        patience: Wait,
        job: impl FnOnce(&mut BoundedSession) -> Job<'_, T> + Send + 'static,
    ) -> Result<T> {
        let Some(Engine { pool, .. }) = self.engine()? else { return Ok(T::default()) };
        let mut loan = Loan::new(pool.clone());
        let (caller, _is_waiting) = oneshot::channel::<()>();
        let connect_and_work = async move {
            let deadline = Deadline::after(patience, Duration::ZERO);
            let mut server_wait = ServerWait::new(&loan.pool.settings.config);
            while let Err(fault) = loan.proven().await {
                if caller.is_closed() {
                    return Err(fault.into());
                }
                server_wait.pause_after(fault, deadline.time_left()).await?;
            }
            Ok(job(loan.current()?).await?)
        };
        pool.thread.run(connect_and_work).await
    }
}
