use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::adapter::fork::OfProcess;
use crate::engine::handle::Handle;
use crate::engine::tenure::Tenure;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::run::Outcome;
use crate::rows::stamp::Stamp;

/// A view of a held lock, for the work that runs under it: its token, its tag, and the signal that
/// it is lost. It can be cloned and moved to other tasks and threads. It does not keep the lock:
/// once the [`Guard`](crate::Guard) has let go, it reports a loss.
///
/// ```no_run
/// # async fn example(locker: dblock_core::Locker) -> dblock_core::Result<()> {
/// let guard = locker.named("reindex").acquire().await?;
/// let held = guard.held();
/// tokio::spawn(async move { eprintln!("stop: {}", held.lost().await) });
/// # guard.release().await }
/// ```
#[derive(Clone)]
pub struct Held(Option<Arc<Granted>>);

struct Granted {
    tenure: OfProcess<Arc<Tenure>>,
    stamp: Box<Stamp>,
    token: Option<u64>,
    previous: Option<Outcome>,
}

impl Held {
    /// Strategy `none` has no handle.
    pub(super) fn of(handle: Option<&Handle>, previous: Option<Outcome>) -> Self {
        Self(handle.map(|Handle { tenure, stamp, token, .. }| {
            Arc::new(Granted {
                tenure: OfProcess::new(tenure.clone()),
                stamp: stamp.clone(),
                token: *token,
                previous,
            })
        }))
    }

    pub(super) fn stamp(&self) -> Option<&Stamp> {
        Some(&self.0.as_ref()?.stamp)
    }

    /// As [`Guard::check`](crate::Guard::check).
    pub fn check(&self) -> Result<()> {
        self.0
            .as_ref()
            .map_or(Ok(()), |granted| granted.tenure.get().ok_or_else(inherited)?.check())
    }

    /// Resolves when the lock is lost, overdue or released.
    ///
    /// Cancel safe.
    pub async fn lost(&self) -> Error {
        match self.0.as_ref().map(|granted| granted.tenure.get()) {
            Some(Some(tenure)) => tenure.over().await,
            Some(None) => inherited(),
            None => std::future::pending().await,
        }
    }

    /// As [`Guard::safe_for`](crate::Guard::safe_for). Zero once the lock is released.
    pub fn safe_for(&self) -> Option<Duration> {
        let tenure = self.0.as_ref()?.tenure.get().filter(|tenure| !tenure.is_let_go());
        tenure.map_or(Some(Duration::ZERO), |tenure| tenure.safe_for())
    }

    /// As [`Guard::token`](crate::Guard::token).
    pub fn token(&self) -> Option<u64> {
        self.0.as_ref()?.token
    }

    /// As [`Guard::previous`](crate::Guard::previous).
    pub fn previous(&self) -> Option<Outcome> {
        self.0.as_ref()?.previous
    }

    /// As [`Guard::tag`](crate::Guard::tag).
    pub fn tag(&self) -> Option<String> {
        Some(self.stamp()?.run.tag())
    }
}

pub(super) fn inherited() -> Error {
    Error::new(
        ErrorKind::Lost,
        "the lock was taken before a fork, and stays with the parent process",
    )
    .with_remedy("take a lock in the process that does the work")
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Held").field("tag", &self.tag()).finish_non_exhaustive()
    }
}
