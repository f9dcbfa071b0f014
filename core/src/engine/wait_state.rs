//! How far a wait has got: its deadline, and the faults that it has tried again after.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::deadline::{Deadline, OVERTIME};
use crate::adapter::{Fault, FaultKind, log};
use crate::model::backoff::Backoff;
use crate::model::error::{Error, ErrorKind, Result};
use crate::session::calls::no_answer;

const PAUSES: Backoff = Backoff::from_millis(5, 250);
/// How long faults go on before the first notice of them, and between two notices.
const FIRST_NOTICE: Duration = Duration::from_secs(2);
const NOTICE_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct WaitState {
    pub deadline: Deadline,
    /// How messages refer to the lock.
    label: String,
    /// An attempt has reached a server that would do. Until then, a failed login is final.
    pub has_begun: bool,
    /// Another has had the lock meanwhile.
    pub has_waited: bool,
    /// What is to pass before the next attempt.
    pub pause: Duration,
    pauses: Backoff,
    /// What held up the last attempt, if the server said.
    held_up_by: Option<Fault>,
    /// When to say that the faults go on. `None` while there are none.
    notice_due: Option<Instant>,
}

impl WaitState {
    pub fn new(deadline: Deadline, label: String) -> Self {
        Self {
            deadline,
            label,
            has_begun: false,
            has_waited: false,
            pause: Duration::ZERO,
            pauses: PAUSES,
            held_up_by: None,
            notice_due: None,
        }
    }

    pub fn note_busy(&mut self) {
        self.has_begun = true;
        self.has_waited = true;
        self.held_up_by = None;
        self.notice_due = None;
    }

    /// Gives up on `step` soon after the deadline. A first attempt has all the time that it needs.
    pub async fn in_time<T>(
        &self,
        step: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let Some(end) = self.deadline.end_of_overtime().filter(|_| self.has_begun) else {
            return step.await;
        };
        let too_late = |_| Err(self.held_up_by.clone().unwrap_or_else(|| no_answer(OVERTIME)));
        timeout_at(end, step).await.unwrap_or_else(too_late)
    }

    /// Whether waiting may mend it. A waiter that comes back to a standby is in a failover.
    pub fn may_outlast(&self, fault: &Fault) -> bool {
        fault.is_retryable() || (self.has_begun && fault.is_of_a_replica())
    }

    /// Sets the pause before the next attempt, or fails if the time is up.
    pub fn retry_after(&mut self, fault: Fault) -> Result<()> {
        if self.deadline.has_passed() {
            return Err(self.failure(fault));
        }
        let due = self.notice_due.get_or_insert_with(|| Instant::now() + FIRST_NOTICE);
        if Instant::now() < *due {
            log::info(format!("trying again after: {fault}"));
        } else {
            *due = Instant::now() + NOTICE_INTERVAL;
            log::event(
                "retrying",
                format!("still trying to take {}: {}", self.label, fault.message),
            );
        }
        self.has_begun = true;
        self.held_up_by = Some(fault).filter(|fault| fault.kind != FaultKind::NoAnswer);
        self.pause = self.pauses.next();
        Ok(())
    }

    pub fn failure(&self, fault: Fault) -> Error {
        let is_held_up = fault.kind == FaultKind::Contended;
        let error = Error::from(fault).context(format!("cannot take {}", self.label));
        // Nobody is known to hold the lock, so it is not "busy".
        if is_held_up { error.with_kind(ErrorKind::Unavailable) } else { error }
    }
}
