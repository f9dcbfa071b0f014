use std::time::Duration;

use super::guard::{Guard, by_result};
use super::held::Held;
use super::lock::{Lock, Turn};
use crate::model::error::{Error, Result};
use crate::model::plan::SkipRule;

/// Work under a lock whose runs are recorded in the journal, and may be skipped. The lock must be
/// exclusive, and no set.
///
/// The success is recorded after the work, so a crash between the two runs the work again.
///
/// ```no_run
/// # async fn migrate() -> dblock_core::Result<()> { Ok(()) }
/// # async fn example(locker: dblock_core::Locker) -> dblock_core::Result<()> {
/// if locker.changelog().once("release-42").run(|_| migrate()).await?.is_none() {
///     println!("another instance has migrated");
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing is locked until `acquire` or `run` is awaited"]
pub struct Job(Lock);

impl Lock {
    /// Records each run in the journal, and skips none. Give the lock its other options first.
    pub fn recorded(mut self) -> Job {
        self.options.journal.get_or_insert_default();
        Job(self)
    }

    /// Short for [`recorded`](Self::recorded) and [`Job::once`].
    pub fn once(self, id: impl Into<String>) -> Job {
        self.recorded().once(id)
    }

    /// Short for [`recorded`](Self::recorded) and [`Job::min_interval`].
    pub fn min_interval(self, interval: Duration) -> Job {
        self.recorded().min_interval(interval)
    }
}

impl Job {
    /// Skips the work if a run of this lock with this id has succeeded. The id is 1 to 200
    /// characters, none of them a control character, and is compared exactly.
    pub fn once(mut self, id: impl Into<String>) -> Self {
        self.rule().once = Some(id.into());
        self
    }

    /// Skips the work if the lock's last successful run started less than this long ago, on the
    /// server's clock.
    pub fn min_interval(mut self, interval: Duration) -> Self {
        self.rule().min_interval = Some(interval);
        self
    }

    fn rule(&mut self) -> &mut SkipRule {
        self.0.options.journal.get_or_insert_default()
    }

    /// For [`Lock::take_turn`].
    #[doc(hidden)]
    pub fn into_lock(self) -> Lock {
        self.0
    }

    /// Waits for the lock, and records the run's start. `None` means that the work is to be skipped.
    /// [`Guard::release`] records a success; [`Guard::abort`] or a drop records a failure.
    ///
    /// Cancel safe, as [`Lock::acquire`] is.
    pub async fn acquire(&self) -> Result<Option<Guard>> {
        match self.0.take_turn().await? {
            Turn::Granted(guard) => Ok(Some(guard)),
            Turn::Skipped | Turn::Passed(_) => Ok(None),
        }
    }

    /// Runs `work` under the lock, and records `Ok` as a success and `Err` as a failure. `None` means
    /// that it was skipped. If the lock is lost, `work` is dropped and the error is `Lost`. An end
    /// that cannot be recorded is only logged, since the work is done.
    ///
    /// Cancel safe: `work` is dropped, and the run has failed.
    pub async fn run<T, E, W>(&self, work: impl FnOnce(Held) -> W) -> Result<Option<T>, E>
    where
        W: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        let Some(guard) = self.acquire().await? else { return Ok(None) };
        guard.run(work, by_result).await?.map(Some)
    }
}
