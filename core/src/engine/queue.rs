//! The queue of one locker's tasks that want the same lock. Only the first goes to the server, and
//! it tells the others what it finds.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, sleep};

use super::deadline::Refusal;
use super::wait_state::WaitState;
use crate::model::error::{Error, Result};
use crate::model::holder::{Holder, Mode};
use crate::model::name::Name;
use crate::model::plan::Plan;
use crate::rows::rule::Beats;
use crate::session::calls::no_answer;

/// The first has news again after two slices of its wait at most.
const NEWS_LASTS: Duration = Duration::from_millis(2500);
/// How long a task whose time is up waits for news.
const TIME_FOR_NEWS: Duration = Duration::from_secs(8);
const UNUSED_QUEUES_KEPT: usize = 64;

#[derive(Default)]
pub(crate) struct Queues(Mutex<Known>);

/// The names, whether shared, the slots, and the name of the need.
type QueueKey = (Vec<Name>, bool, u32, String);

#[derive(Default)]
struct Known {
    queues: HashMap<QueueKey, Arc<Queue>>,
    in_use_when_pruned: usize,
}

impl Queues {
    pub(super) fn of(&self, plan: &Plan, need: &str) -> Arc<Queue> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if known.queues.len() > 2 * known.in_use_when_pruned + UNUSED_QUEUES_KEPT {
            known.queues.retain(|_, queue| Arc::strong_count(queue) > 1);
            known.in_use_when_pruned = known.queues.len();
        }
        let key = (plan.names.clone(), plan.mode == Mode::Shared, plan.slots, need.to_owned());
        known.queues.entry(key).or_insert_with(|| Arc::new(Queue::new())).clone()
    }
}

#[derive(Clone)]
pub(super) enum News {
    Busy(Refusal),
    /// The first has met this, and tries again.
    Fault(Error),
    Granted,
    /// There is nothing to gain by queueing.
    GoAlone,
}

pub(super) struct Queue {
    /// A task may come to the front with too little time left to watch a heartbeat by itself.
    pub beats: Beats,
    /// Its one permit goes out in the order of asking.
    first: Arc<Semaphore>,
    /// With the time until which it still holds.
    news: watch::Sender<(News, Instant)>,
    wanted: Notify,
}

impl Queue {
    fn new() -> Self {
        Self {
            beats: Beats::default(),
            first: Arc::new(Semaphore::new(1)),
            news: watch::Sender::new((News::Granted, Instant::now())),
            wanted: Notify::new(),
        }
    }

    /// While a task has the permit, the others stay behind it. One that will not wait does not queue.
    /// One whose time runs out in the queue fails with what the first has found.
    pub async fn wait_for_turn(
        &self,
        state: &mut WaitState,
        on_wait: &Option<watch::Sender<Vec<Holder>>>,
    ) -> Result<Option<OwnedSemaphorePermit>> {
        let (deadline, permit) = (state.deadline, self.first.clone().try_acquire_owned().ok());
        if permit.is_some() || deadline.has_passed() {
            return Ok(permit);
        }
        let mut news = self.news.subscribe();
        if news.borrow().1 > Instant::now() {
            news.mark_changed();
        }
        let mut first = pin!(self.first.clone().acquire_owned());
        let mut time_is_up = pin!(sleep(deadline.time_left()));
        let mut has_asked = false;
        loop {
            tokio::select! {
                biased;
                _ = news.changed() => {}
                permit = &mut first => return Ok(permit.ok()),
                () = &mut time_is_up => {
                    if has_asked {
                        return Err(state.failure(no_answer(TIME_FOR_NEWS)));
                    }
                    has_asked = true;
                    time_is_up.set(sleep(TIME_FOR_NEWS));
                    news.mark_changed();
                    continue;
                }
            }
            let (latest, lasts_until) = news.borrow_and_update().clone();
            let is_answer = has_asked && lasts_until + TIME_FOR_NEWS >= time_is_up.deadline();
            match latest {
                News::Busy(refusal) if is_answer => return Err(deadline.missed_for(refusal)),
                News::Fault(error) if is_answer => return Err(error),
                News::GoAlone if is_answer || !has_asked => return Ok(None),
                _ if has_asked => self.wanted.notify_one(),
                News::Busy(refusal) => {
                    state.note_busy();
                    on_wait.iter().for_each(|it| drop(it.send_replace(refusal.holders.clone())));
                }
                News::Granted => state.note_busy(),
                News::Fault(_) | News::GoAlone => {}
            }
        }
    }

    pub fn has_followers(&self) -> bool {
        self.news.receiver_count() > 0
    }

    pub fn tell(&self, news: News) {
        let lasts = matches!(news, News::Busy(_) | News::Fault(_));
        self.news
            .send_replace((news, Instant::now() + if lasts { NEWS_LASTS } else { Duration::ZERO }));
    }

    /// For a first task that leaves the server for a while.
    pub fn forget_news(&self) {
        self.news.send_if_modified(|(_, lasts_until)| {
            *lasts_until = Instant::now().min(*lasts_until);
            false
        });
    }

    /// Whether there are followers, and they know of no holder.
    pub fn lacks_news(&self) -> bool {
        let (news, lasts_until) = &*self.news.borrow();
        self.has_followers() && !(matches!(news, News::Busy(_)) && *lasts_until > Instant::now())
    }

    /// Resolves when a follower's time is up, and there is no news for it.
    pub async fn news_is_wanted(&self) {
        self.wanted.notified().await;
    }
}
