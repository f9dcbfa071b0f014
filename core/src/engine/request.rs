//! The caller's end of a wait. The wait itself is a task on dblock's thread.

use std::sync::Arc;

use tokio::sync::{oneshot, watch};

use super::handle::Handle;
use super::queue::Queues;
use super::wait_state::WaitState;
use super::waiter::{Need, Waiter};
use crate::model::error::{ErrorKind, Result};
use crate::model::holder::Holder;
use crate::model::plan::Plan;
use crate::session::pool::{LockTask, Pool};
use crate::session::thread::task_died;
use crate::strategy::contract::{Acquisition, Strategy};

pub(crate) type OnWait = Arc<dyn Fn(&[Holder]) + Send + Sync>;

/// What the locks of one locker share.
#[derive(Clone)]
pub(crate) struct Engine {
    pub pool: Arc<Pool>,
    pub strategy: Arc<dyn Strategy>,
    pub queues: Arc<Queues>,
}

pub(crate) struct Request {
    pub engine: Engine,
    pub plan: Arc<Plan>,
    pub on_wait: Option<OnWait>,
    /// A caller that gives the lock back can go on with the same wait.
    pub state: WaitState,
}

impl Request {
    pub async fn acquire(&mut self) -> Result<Handle> {
        // With no need that could be met, a wait ends only in a grant or an error.
        self.acquire_for(None).await?.ok_or_else(task_died)
    }

    /// `None` if its `need` for the lock has been met in another way.
    pub async fn acquire_for(&mut self, need: Option<Need>) -> Result<Option<Handle>> {
        loop {
            let Some(handle) = self.await_grant(need.clone()).await? else { return Ok(None) };
            if self.is_still_held(&handle)? {
                return Ok(Some(handle));
            }
        }
    }

    /// The caller may have been frozen, or the session ended, since the grant. No work has begun, so it
    /// is still a waiter, unless its time is up.
    pub fn is_still_held(&mut self, handle: &Handle) -> Result<bool> {
        match handle.tenure.check() {
            Err(loss) if loss.kind() == ErrorKind::Lost => {
                self.state.deadline = self.state.deadline.counting_suspend();
                if self.state.deadline.has_passed() { Err(loss) } else { Ok(false) }
            }
            _ => Ok(true),
        }
    }

    async fn await_grant(&mut self, need: Option<Need>) -> Result<Option<Handle>> {
        let Engine { pool, strategy, queues } = self.engine.clone();
        let (lock, setting) = (self.plan.names[0].as_str(), pool.settings.config.strategy);
        let span = tracing::info_span!("acquire", lock, strategy = %setting);
        let queue = queues.of(&self.plan, need.as_ref().map_or("", |need| &need.name));
        let acquisition = Acquisition::new(pool.clone(), self.plan.clone(), queue.beats.clone())?;
        let (news, mut holders) = watch::channel(Vec::new());
        let news = self.on_wait.is_some().then_some(news);
        let waiter = Waiter::new(strategy, acquisition, queue, self.state.clone(), need, news);
        let (caller, mut answer) = oneshot::channel();
        let task = span.in_scope(|| LockTask::spawn(pool, waiter.serve(caller)));
        loop {
            tokio::select! {
                biased;
                answer = &mut answer => {
                    let Some((mut handle, state)) = answer.unwrap_or_else(|_| Err(task_died()))? else {
                        return Ok(None);
                    };
                    self.state = state;
                    handle.task = Some(task);
                    return Ok(Some(handle));
                }
                Ok(()) = holders.changed() => {
                    let holders = holders.borrow_and_update().clone();
                    self.on_wait.iter().for_each(|on_wait| on_wait(&holders));
                }
            }
        }
    }
}
