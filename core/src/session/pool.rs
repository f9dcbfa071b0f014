//! A locker's sessions: opened on demand, reused while idle, and closed before the server's idle
//! limit would end them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::bounded::BoundedSession;
use super::login;
use super::thread::LockThread;
use crate::adapter::{Adapter, Fault, FaultKind};
use crate::model::clock::Moment;
use crate::model::remedy::Remedy;
use crate::model::settings::Settings;

const MAX_IDLE_SESSIONS: usize = 16;
const TIME_FOR_ROOM: Duration = Duration::from_secs(1);
const TIME_TO_FLUSH: Duration = Duration::from_secs(1);

pub(crate) struct Pool {
    adapter: Arc<dyn Adapter>,
    pub settings: Arc<Settings>,
    pub thread: LockThread,
    idle: Mutex<Idle>,
    /// A permit for each of `max-connections`. An idle session has none.
    room: Arc<Semaphore>,
    /// The tasks that are still giving something back.
    winding_up: TaskTracker,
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
        adapter: Arc<dyn Adapter>,
        settings: Arc<Settings>,
        thread: LockThread,
    ) -> Arc<Self> {
        let limit =
            settings.config.max_connections.map_or(usize::MAX, |limit| limit.get() as usize);
        let room = Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS)));
        let (idle, winding_up, turn_to_report) = Default::default();
        Arc::new(Self { adapter, settings, thread, idle, room, winding_up, turn_to_report })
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
        login::open(&*self.adapter, &self.settings).await
    }

    pub(super) fn try_room(&self) -> Option<OwnedSemaphorePermit> {
        self.room.clone().try_acquire_owned().ok()
    }

    /// Waits a moment for room for one more connection, which may be that of an idle one.
    pub(super) async fn room(&self) -> Result<OwnedSemaphorePermit, Fault> {
        let Ok(Ok(permit)) = timeout(TIME_FOR_ROOM, self.room.clone().acquire_owned()).await else {
            let remedy =
                Remedy::new("release other locks first, or raise ").setting("max-connections");
            let problem = "all the connections that this locker may have are in use";
            return Err(Fault::new(FaultKind::Full, problem).with_remedy(remedy));
        };
        let mut idle = self.idle();
        if idle.sessions.len() > self.room.available_permits() {
            self.discard(idle.sessions.remove(0).0);
        }
        Ok(permit)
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
            self.wind_up(self.thread.spawn(session.close()));
        }
    }

    fn wind_up(&self, task: JoinHandle<()>) {
        self.winding_up.spawn_on(task, &self.thread.runtime);
    }

    pub async fn close(&self) {
        // A closed tracker still takes tasks, and can be waited for.
        self.winding_up.close();
        self.winding_up.wait().await;
        self.close_idle();
        self.winding_up.wait().await;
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
    task: Option<JoinHandle<()>>,
}

impl LockTask {
    pub fn spawn(pool: Arc<Pool>, task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { task: Some(pool.thread.spawn(task)), pool }
    }
}

impl Drop for LockTask {
    fn drop(&mut self) {
        self.task.take().into_iter().for_each(|task| self.pool.wind_up(task));
    }
}
