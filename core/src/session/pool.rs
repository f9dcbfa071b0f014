//! A locker's sessions: opened on demand, reused while idle, and closed before the server's idle
//! limit would end them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::task::JoinHandle;

use crate::adapter::{Adapter, Fault};
use crate::model::clock::Moment;
use crate::model::settings::Settings;
use crate::session::bounded::BoundedSession;
use crate::session::thread::LockThread;

const MAX_IDLE_SESSIONS: usize = 16;

pub(crate) struct Pool {
    adapter: Box<dyn Adapter>,
    pub settings: Arc<Settings>,
    pub thread: LockThread,
    idle: Mutex<Idle>,
    /// Tasks that are still giving back what a cancelled acquire or a dropped guard had.
    stragglers: Mutex<Vec<JoinHandle<()>>>,
    pub warned_of_no_report: std::sync::Once,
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
        Arc::new(Self {
            adapter,
            settings,
            thread,
            idle: Mutex::default(),
            stragglers: Mutex::default(),
            warned_of_no_report: std::sync::Once::new(),
        })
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
        BoundedSession::open(&*self.adapter, &self.settings).await
    }

    /// An idle session. The server may have ended it since.
    pub fn reuse(&self) -> Option<BoundedSession> {
        self.idle()
            .sessions
            .pop_if(|(_, since)| since.elapsed() < self.max_idle_time())
            .map(|(session, _)| session)
    }

    /// A session that has just answered.
    pub async fn take(&self) -> Result<BoundedSession, Fault> {
        if let Some(mut session) = self.reuse()
            && session.ping().await.is_ok()
        {
            return Ok(session);
        }
        self.open().await
    }

    /// Keeps a clean session for reuse, and closes any other.
    pub fn put(self: &Arc<Self>, session: BoundedSession) {
        if session.in_doubt() || !session.held().is_empty() {
            return;
        }
        let mut idle = self.idle();
        if idle.sessions.len() >= MAX_IDLE_SESSIONS {
            self.thread.spawn(session.close());
            return;
        }
        idle.sessions.push((session, Moment::now()));
        if !std::mem::replace(&mut idle.has_reaper, true) {
            self.thread.0.spawn(reap(Arc::downgrade(self)));
        }
    }

    fn stragglers(&self) -> MutexGuard<'_, Vec<JoinHandle<()>>> {
        self.stragglers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn close(&self) {
        let stragglers = std::mem::take(&mut *self.stragglers());
        for task in stragglers {
            let _ = task.await;
        }
        let sessions = std::mem::take(&mut self.idle().sessions);
        for (session, _) in sessions {
            session.close().await;
        }
    }

    /// Closes the sessions that have been idle too long, and says when the next one is due.
    fn close_expired(&self) -> Option<Duration> {
        let mut idle = self.idle();
        for (session, _) in
            idle.sessions.extract_if(.., |(_, since)| since.elapsed() >= self.max_idle_time())
        {
            self.thread.0.spawn(session.close());
        }
        idle.has_reaper = !idle.sessions.is_empty();
        idle.sessions.first().map(|(_, since)| self.max_idle_time().saturating_sub(since.elapsed()))
    }
}

/// The task that waits for a lock and then holds it. Once this is dropped it is winding up, and
/// [`Pool::close`] waits for it.
pub(crate) struct LockTask {
    pool: Arc<Pool>,
    task: Option<JoinHandle<()>>,
}

impl LockTask {
    pub fn spawn(pool: Arc<Pool>, task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { task: Some(pool.thread.spawn(task)), pool }
    }
}

impl Drop for LockTask {
    fn drop(&mut self) {
        let mut stragglers = self.pool.stragglers();
        stragglers.extend(self.task.take());
        stragglers.retain(|task| !task.is_finished());
    }
}

async fn reap(pool: Weak<Pool>) {
    while let Some(next_due) = pool.upgrade().and_then(|pool| pool.close_expired()) {
        tokio::time::sleep(next_due).await;
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for (session, _) in self.idle().sessions.drain(..) {
            self.thread.0.spawn(session.close());
        }
    }
}
