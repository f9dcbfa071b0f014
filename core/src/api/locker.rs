use std::fmt;
use std::sync::Arc;

use crate::adapter::{Adapter, Capabilities, Fault};
use crate::admin::clear;
use crate::admin::clear::Cleared;
use crate::admin::status;
use crate::api::lock::Lock;
use crate::model::config::{Config, Strategy};
use crate::model::error::Result;
use crate::model::holder::Holder;
use crate::model::name::CHANGELOG;
use crate::model::plan::LockOptions;
use crate::model::settings::Settings;
use crate::session::bounded::BoundedSession;
use crate::session::pool::Pool;
use crate::session::thread::LockThread;

/// Hands out locks on one database. Clones are cheap, and share idle sessions.
#[derive(Clone)]
pub struct Locker {
    pub(crate) settings: Arc<Settings>,
    /// `None` for strategy `none`.
    pub(crate) pool: Option<Arc<Pool>>,
}

impl Locker {
    /// A locker on an adapter of your own. `dblock::connect` does this for the built-in ones.
    ///
    /// It checks `config` and opens no connection. With strategy `none`, `adapter` is not called.
    pub fn with_adapter(
        config: &Config,
        adapter: impl FnOnce() -> Result<Box<dyn Adapter>>,
    ) -> Result<Self> {
        Self::on_thread(config, adapter, LockThread::shared)
    }

    pub(crate) fn on_thread(
        config: &Config,
        adapter: impl FnOnce() -> Result<Box<dyn Adapter>>,
        thread: impl FnOnce() -> Result<LockThread>,
    ) -> Result<Self> {
        let settings = Arc::new(Settings::new(config)?);
        let pool = match config.strategy {
            Strategy::None => None,
            _ => Some(Pool::new(adapter()?, settings.clone(), thread()?)),
        };
        Ok(Self { settings, pool })
    }

    /// The lock that guards migrations, which Liquibase knows as row 1 of its lock table.
    pub fn changelog(&self) -> Lock {
        self.named(CHANGELOG)
    }

    /// The lock of this name: 1 to 200 characters, none of them a control character, compared exactly.
    pub fn named(&self, name: impl Into<String>) -> Lock {
        self.all([name])
    }

    /// Up to 1,000 named locks, taken all or none on one session. Overlapping sets never deadlock.
    pub fn all(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Lock {
        Lock::new(
            self.clone(),
            LockOptions {
                names: names.into_iter().map(Into::into).collect(),
                ..LockOptions::default()
            },
        )
    }

    /// What the server can do. This connects, if no session is idle.
    ///
    /// Cancel safe.
    pub async fn capabilities(&self) -> Result<Capabilities> {
        self.lend(|_, session| async move { (Ok(session.server().capabilities), session) }).await
    }

    /// The holders and leftover rows of the changelog lock, and of every named lock that has a row.
    /// It disturbs no holder or waiter.
    ///
    /// Cancel safe.
    pub async fn status(&self) -> Result<Vec<Holder>> {
        self.with_session(|pool, mut session| async move {
            let reads_rows = pool.settings.reports();
            let holders = async {
                let names = status::every_name(&mut session, reads_rows).await?;
                status::of_locks(&mut session, &names, reads_rows).await
            };
            (holders.await, session)
        })
        .await
    }

    /// Removes the stale rows of every lock.
    ///
    /// If the future is dropped, the clear still runs to its end.
    pub async fn clear(&self) -> Result<Cleared> {
        self.with_session(|pool, mut session| async move {
            let cleared = async {
                let names = status::every_name(&mut session, pool.settings.reports()).await?;
                clear::clear(&mut session, &pool.settings, &names, false).await
            };
            (cleared.await, session)
        })
        .await
    }

    /// For a clean exit: waits until dropped guards and cancelled acquires have given back what they
    /// had, then closes the idle sessions. Held locks are not affected, and the locker stays usable.
    ///
    /// Cancel safe: it goes on in the background.
    pub async fn close(&self) {
        if let Some(pool) = self.pool.clone() {
            let _ = pool.thread.clone().spawn(async move { pool.close().await }).await;
        }
    }

    /// As [`lend`](Self::lend), on a database that is there already.
    pub(crate) async fn with_session<T, F>(
        &self,
        job: impl FnOnce(Arc<Pool>, BoundedSession) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Default + Send + 'static,
        F: Future<Output = (Result<T, Fault>, BoundedSession)> + Send,
    {
        self.pool.iter().try_for_each(|pool| pool.require_database())?;
        self.lend(job).await
    }

    /// Lends `job` a session on dblock's thread. With strategy `none` there is nothing to find.
    async fn lend<T, F>(
        &self,
        job: impl FnOnce(Arc<Pool>, BoundedSession) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Default + Send + 'static,
        F: Future<Output = (Result<T, Fault>, BoundedSession)> + Send,
    {
        let Some(pool) = self.pool.clone() else { return Ok(T::default()) };
        let thread = pool.thread.clone();
        let task = async move {
            let session = pool.take().await?;
            let (outcome, session) = job(pool.clone(), session).await;
            pool.put(session);
            Ok(outcome?)
        };
        thread.run(task).await
    }
}

impl fmt::Debug for Locker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locker").field("config", &self.settings.config).finish_non_exhaustive()
    }
}
