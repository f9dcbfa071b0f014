//! A locker's sessions: opened on demand, reused while idle, and closed before the server's idle
//! limit would end them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::bounded::BoundedSession;
use super::login;
use super::thread::LockThread;
use crate::adapter::{Adapter, Fault};
use crate::model::clock::Moment;
use crate::model::settings::Settings;

const MAX_IDLE_SESSIONS: usize = 16;
const TIME_TO_FLUSH: Duration = Duration::from_secs(1);

pub(crate) struct Pool {
    adapter: Box<dyn Adapter>,
    pub settings: Arc<Settings>,
    pub thread: LockThread,
    idle: Mutex<Idle>,
    /// Each login that is under way has a clone.
    logins: Arc<()>,
    /// The tasks that are still giving something back. Each owns the other end until it is done.
    winding_up: Mutex<Vec<watch::Receiver<()>>>,
    /// Holders take turns to look after their rows, so that all of them need one more connection.
    pub turn_to_report: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Idle {
    /// Oldest first.
    sessions: Vec<(BoundedSession, Moment)>,
    has_reaper: bool,
}

impl Pool {
    pub fn new(
        adapter: Box<dyn Adapter>,
        settings: Arc<Settings>,
        thread: LockThread,
    ) -> Arc<Self> {
        let (idle, logins, winding_up, turn_to_report) = Default::default();
        Arc::new(Self { adapter, settings, thread, idle, logins, winding_up, turn_to_report })
    }

    fn idle(&self) -> MutexGuard<'_, Idle> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn max_idle_time(&self) -> Duration {
        self.settings.timing.timeout / 2
    }

    pub fn require_database(&self) -> Result<(), Fault> {
        self.adapter.require_database()
    }

    pub async fn open(&self) -> Result<BoundedSession, Fault> {
        let _under_way = self.logins.clone();
        login::open(&*self.adapter, &self.settings).await
    }

    /// How long a login may take, if one is under way.
    pub fn limit_of_login_under_way(&self) -> Option<Duration> {
        (Arc::strong_count(&self.logins) > 1).then(|| login::limit(&*self.adapter, &self.settings))
    }

    pub(super) fn reuse(&self) -> Option<BoundedSession> {
        let is_fresh = |(_, since): &mut (_, Moment)| since.elapsed() < self.max_idle_time();
        self.idle().sessions.pop_if(is_fresh).map(|(session, _)| session)
    }

    /// Keeps a clean session for reuse, and closes any other.
    pub(super) fn put(self: &Arc<Self>, session: BoundedSession) {
        let mut idle = self.idle();
        let is_clean = !session.in_doubt() && session.held().is_empty() && session.seat().is_none();
        if !is_clean || idle.sessions.len() >= MAX_IDLE_SESSIONS {
            return self.discard(session);
        }
        idle.sessions.push((session, Moment::now()));
        if !idle.has_reaper {
            idle.has_reaper = true;
            self.thread.runtime.spawn(reap(Arc::downgrade(self)));
        }
    }

    pub(super) fn discard(&self, session: BoundedSession) {
        if session.needs_closing() {
            self.wind_up(self.spawn(session.close()));
        }
    }

    /// Gives a channel that closes when the task has ended.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> watch::Receiver<()> {
        let (running, end) = watch::channel(());
        self.thread.spawn(async move {
            task.await;
            drop(running);
        });
        end
    }

    /// Forgets the tasks that have ended.
    fn winding_up(&self) -> MutexGuard<'_, Vec<watch::Receiver<()>>> {
        let mut tasks = self.winding_up.lock().unwrap_or_else(PoisonError::into_inner);
        tasks.retain(|end| end.has_changed().is_ok());
        tasks
    }

    fn wind_up(&self, end: watch::Receiver<()>) {
        self.winding_up().push(end);
    }

    /// The tasks stay listed, so that a second call waits for them too.
    async fn wait_for_tasks(&self) {
        let tasks = self.winding_up().clone();
        for mut end in tasks {
            let _ = end.changed().await;
        }
    }

    pub async fn close(&self) {
        self.wait_for_tasks().await;
        self.close_idle();
        self.wait_for_tasks().await;
        if let Some(log) = &self.thread.log {
            let _ = timeout(TIME_TO_FLUSH, log.flush()).await;
        }
    }

    fn close_idle(&self) {
        for (session, _) in self.idle().sessions.drain(..) {
            self.discard(session);
        }
    }

    /// Closes the sessions that have been idle too long, and says when the next one is due.
    fn close_expired(&self) -> Option<Duration> {
        let (mut idle, limit) = (self.idle(), self.max_idle_time());
        for (session, _) in idle.sessions.extract_if(.., |(_, since)| since.elapsed() >= limit) {
            self.discard(session);
        }
        idle.has_reaper = !idle.sessions.is_empty();
        idle.sessions.first().map(|(_, since)| limit.saturating_sub(since.elapsed()))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.close_idle();
    }
}

async fn reap(pool: Weak<Pool>) {
    while let Some(next_due) = pool.upgrade().and_then(|pool| pool.close_expired()) {
        tokio::time::sleep(next_due).await;
    }
}

/// The task that waits for a lock and then holds it. Once this is dropped it is winding up, and
/// [`Pool::close`] waits for it.
pub(crate) struct LockTask {
    pool: Arc<Pool>,
    end: watch::Receiver<()>,
}

impl LockTask {
    pub fn spawn(pool: Arc<Pool>, task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { end: pool.spawn(task), pool }
    }
}

impl Drop for LockTask {
    fn drop(&mut self) {
        self.pool.wind_up(self.end.clone());
    }
}
