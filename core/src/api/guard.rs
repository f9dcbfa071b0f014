use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use crate::engine::hold::{Order, not_a_lease};
use crate::engine::tenure::Tenure;
use crate::engine::waiter::Grant;
use crate::model::error::{Error, Result};
use crate::rows::stamp::Stamp;
use crate::session::pool::LockTask;
use crate::session::thread::task_died;

/// A held lock. Dropping it releases the lock in the background; [`release`](Self::release) waits
/// for that, which matters when the process is about to exit.
#[must_use = "the lock is released when the guard is dropped"]
pub struct Guard(Option<Held>);

struct Held {
    tenure: Arc<Tenure>,
    orders: mpsc::UnboundedSender<Order>,
    stamp: Stamp,
    token: Option<u64>,
    session: Option<String>,
    task: Option<LockTask>,
}

impl Guard {
    pub(crate) fn new(
        tenure: Arc<Tenure>,
        orders: mpsc::UnboundedSender<Order>,
        grant: &Grant,
        session: Option<String>,
    ) -> Self {
        let (stamp, token) = (grant.stamp.clone(), grant.token);
        Self(Some(Held { tenure, orders, stamp, token, session, task: None }))
    }

    pub(crate) fn kept_by(mut self, task: LockTask) -> Self {
        if let Some(held) = &mut self.0 {
            held.task = Some(task);
        }
        self
    }

    /// What strategy `none` hands out.
    pub(crate) fn of_nothing() -> Self {
        Self(None)
    }

    /// Fails if the lock is lost. It reads the clock and asks no server, so it is cheap enough to
    /// call before each step of the work, and right even straight after a freeze or a suspend.
    pub fn check(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |held| held.tenure.check())
    }

    /// Resolves when the lock is lost. Stop the work, and only then drop the guard.
    ///
    /// Cancel safe.
    pub async fn lost(&self) -> Error {
        match &self.0 {
            Some(held) => held.tenure.lost().await,
            None => std::future::pending().await,
        }
    }

    /// How long the server will keep others out if it hears nothing more from this holder. After a
    /// loss, this is the time left to stop the work: zero if the session or row is known to be gone.
    /// `None` if the lock has no time limit.
    pub fn safe_for(&self) -> Option<Duration> {
        self.0.as_ref()?.tenure.safe_for()
    }

    /// The fencing token, if [`Lock::with_token`](crate::Lock::with_token) asked for one.
    pub fn token(&self) -> Option<u64> {
        self.0.as_ref()?.token
    }

    /// The server's id for the session that holds the lock, as in [`Holder::session`](crate::Holder::session).
    pub fn session(&self) -> Option<&str> {
        self.0.as_ref()?.session.as_deref()
    }

    /// The tag for the work's own database sessions, as in [`Holder::tag`](crate::Holder::tag).
    /// See [`Lock::with_tagged_sessions`](crate::Lock::with_tagged_sessions).
    pub fn tag(&self) -> Option<String> {
        Some(self.0.as_ref()?.stamp.run.tag())
    }

    /// The value for the system property `liquibase.hostDescription`.
    /// See [`Lock::for_liquibase`](crate::Lock::for_liquibase).
    pub fn host_description(&self) -> Option<String> {
        Some(self.0.as_ref()?.stamp.to_string())
    }

    /// Makes a lease last its full time to live from now. Fails on a lost lease, and on other locks.
    ///
    /// Cancel safe: the lease may or may not have been extended, and the guard knows which.
    pub async fn extend(&self) -> Result<()> {
        match &self.0 {
            Some(held) => held.order(|reply| Order::Extend { reply }).await,
            None => Err(not_a_lease()),
        }
    }

    /// Releases the lock. An error of kind `Lost` says that it was lost before this call.
    ///
    /// Cancel safe: the release goes on in the background.
    pub async fn release(self) -> Result<()> {
        self.let_go(true).await
    }

    /// Releases the lock after work that failed: any tagged sessions are ended first, so that no
    /// statement of theirs commits under the next holder. Dropping the guard does the same.
    ///
    /// Cancel safe: the release goes on in the background.
    pub async fn abort(self) -> Result<()> {
        self.let_go(false).await
    }

    async fn let_go(self, succeeded: bool) -> Result<()> {
        match self.0 {
            Some(held) => held.order(|reply| Order::Release { succeeded, reply }).await,
            None => Ok(()),
        }
    }
}

impl Held {
    async fn order(&self, order: impl FnOnce(oneshot::Sender<Result<()>>) -> Order) -> Result<()> {
        self.tenure.check()?;
        let (reply, outcome) = oneshot::channel();
        let _ = self.orders.send(order(reply));
        outcome.await.unwrap_or_else(|_| Err(task_died()))
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("tag", &self.tag())
            .field("session", &self.session())
            .finish_non_exhaustive()
    }
}
