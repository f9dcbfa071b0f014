//! Finds out who is in a waiter's way: for its caller, for the tasks behind it, and for its last error.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::deadline::{OVERTIME, Refusal};
use super::queue::{News, Queue};
use crate::adapter::log;
use crate::model::holder::Holder;
use crate::rows::obstacle::Blocked;
use crate::strategy::contract::Acquisition;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Observer {
    pub on_wait: Option<watch::Sender<Vec<Holder>>>,
    last_look: Option<Instant>,
    last_seen: Vec<Holder>,
    may_read_rows: bool,
}

impl Observer {
    pub fn new(on_wait: Option<watch::Sender<Vec<Holder>>>, may_read_rows: bool) -> Self {
        Self { on_wait, last_look: None, last_seen: Vec::new(), may_read_rows }
    }

    /// Looks about once a second, if anyone wants to know.
    pub async fn report(
        &mut self,
        acquisition: &mut Acquisition,
        blocked: &Blocked,
        queue: &Queue,
    ) {
        if self.last_look.is_none() {
            log::debug(format!("lock {} is busy; waiting", acquisition.plan.names[blocked.index]));
        }
        if self.last_look.is_some_and(|last| last.elapsed() < LOOK_INTERVAL) && !queue.lacks_news()
        {
            return;
        }
        self.last_look = Some(Instant::now());
        if self.on_wait.is_some() || queue.has_followers() {
            let holders = self.look(acquisition, blocked, queue).await.holders;
            self.on_wait.iter().for_each(|on_wait| drop(on_wait.send_replace(holders.clone())));
        }
    }

    pub async fn look(
        &mut self,
        acquisition: &mut Acquisition,
        blocked: &Blocked,
        queue: &Queue,
    ) -> Refusal {
        let Acquisition { plan, loan, .. } = acquisition;
        let until = Instant::now() + OVERTIME;
        while let Ok(session) = loan.current() {
            let found = timeout_at(until, blocked.holders(session, plan, self.may_read_rows)).await;
            // Asked again each second, a refused query would fill the server's log.
            if self.may_read_rows && matches!(&found, Ok(Err(fault)) if !fault.is_retryable()) {
                self.may_read_rows = false;
                continue;
            }
            self.last_seen = found.ok().and_then(Result::ok).unwrap_or_default();
            break;
        }
        let (name, holders) = (&plan.names[blocked.index], self.last_seen.clone());
        let remedy = blocked.remedy(name, &holders, &loan.pool.settings.config);
        let refusal = Refusal { label: format!("lock {name}"), holders, remedy };
        queue.tell(News::Busy(refusal.clone()));
        refusal
    }
}
