//! The waiter: repeats rounds until the lock is granted, the limit passes or the caller leaves.
//!
//! It runs on dblock's thread. While the server answers, it notices a cancellation only between
//! attempts, so it knows what it has to undo.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};

use super::deadline::{Deadline, OVERTIME};
use super::hold::{Handle, hold};
use super::journal;
use super::lookout::Lookout;
use super::queue::{Queue, Turn};
use super::round::{Round, Rounds};
use crate::adapter::{Fault, FaultKind, log};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::holder::Holder;
use crate::session::arrival::Arrival;
use crate::session::calls::no_answer;
use crate::strategy::contract::{Acquisition, Blocked, Grant, Step, Strategy};
use crate::strategy::keys::HeldKeys;
use crate::strategy::row::vacate_on_any_session;

/// The pauses after a fault.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How long faults go on before the first notice of them, and between two notices.
const FIRST_NOTICE: Duration = Duration::from_secs(2);
const NOTICE_INTERVAL: Duration = Duration::from_secs(30);

type Caller = oneshot::Sender<Result<Waited<Handle>>>;

/// How a wait has ended, if not in an error.
pub(crate) enum Waited<T> {
    Granted(T),
    /// The journal says that there is nothing to do.
    Skipped,
    /// The lock came free, and was given back, with this much of the wait left.
    Passed(Duration),
}

pub(crate) struct Waiter {
    strategy: Arc<dyn Strategy>,
    acquisition: Acquisition,
    queue: Arc<Queue>,
    /// It comes after `acquisition`, so that the next in the queue finds the session idle.
    turn: Option<OwnedSemaphorePermit>,
    deadline: Deadline,
    arrival: Arrival,
    rounds: Rounds,
    lookout: Lookout,
    /// Whether an attempt has reached a server that would do. Until then, most failures are final.
    is_waiting: bool,
    /// What the last attempt found in the way, unless a fault has come since.
    blocked: Option<Blocked>,
    /// What held up the last attempt, if the server said.
    held_up_by: Option<Fault>,
    pause_after_fault: Duration,
    /// When to say that the faults go on. `None` while there are none.
    notice_due: Option<Instant>,
}

impl Waiter {
    pub fn new(
        strategy: Arc<dyn Strategy>,
        acquisition: Acquisition,
        queue: Arc<Queue>,
        deadline: Deadline,
        observer: Option<watch::Sender<Vec<Holder>>>,
    ) -> Self {
        let settings = &acquisition.loan.pool.settings;
        Self {
            arrival: Arrival::new(&settings.config),
            rounds: Rounds::new(strategy.clone(), queue.clone(), &acquisition.plan),
            lookout: Lookout::new(observer, queue.clone(), settings.reports()),
            is_waiting: acquisition.plan.has_passed,
            strategy,
            acquisition,
            queue,
            turn: None,
            deadline,
            blocked: None,
            held_up_by: None,
            pause_after_fault: FIRST_PAUSE,
            notice_due: None,
        }
    }

    /// Acquires, hands the lock over, and goes on to hold it.
    pub async fn serve(mut self, mut caller: Caller) {
        let outcome = self.queue_and_wait(&mut caller).await;
        if self.acquisition.claim.has_gone_unanswered() && !self.strategy.rests_on_native_lock() {
            let label = self.acquisition.plan.label();
            log::warn(format!("a claim of {label} got no answer, and may yet leave a row"));
        }
        let answer = match outcome {
            Ok(Some(Waited::Granted(grant))) => return self.go_on_to_hold(grant, caller).await,
            Ok(Some(Waited::Skipped)) => Ok(Waited::Skipped),
            Ok(Some(Waited::Passed(left))) => Ok(Waited::Passed(left)),
            Ok(None) => return self.leave().await,
            Err(error) => Err(error),
        };
        // Undone first where that is quick, so that the caller finds the lock as it left it.
        let mut cleanup = std::pin::pin!(self.leave());
        let is_clean = timeout(OVERTIME, &mut cleanup).await.is_ok();
        let _ = caller.send(answer);
        if !is_clean {
            cleanup.await;
        }
    }

    async fn go_on_to_hold(mut self, grant: Grant, caller: Caller) {
        drop(self.turn);
        if self.queue.has_tasks() {
            self.acquisition.loan.keeps_no_session = false;
        }
        let _counted = self.queue.note_grant();
        let hand_over = |handle| drop(caller.send(Ok(Waited::Granted(handle))));
        hold(self.strategy, self.acquisition, grant, hand_over).await;
    }

    /// `None` if the caller has left.
    async fn queue_and_wait(&mut self, caller: &mut Caller) -> Result<Option<Waited<Grant>>> {
        let arrived = Instant::now();
        let (pool, observer) = (&self.acquisition.loan.pool, self.lookout.observer.as_ref());
        let turn = tokio::select! {
            biased;
            () = caller.closed() => return Ok(None),
            turn = self.queue.wait_for_turn(pool, self.deadline, observer) => turn,
        };
        match turn {
            Turn::Go(turn) => self.turn = turn,
            Turn::Refused(refusal) => return Err(self.deadline.missed_for(refusal)),
        }
        // It has been a waiter for as long as those ahead of it were.
        if let Some(index) = self.queue.busy_since(arrived) {
            self.is_waiting = true;
            self.rounds.has_waited = true;
            self.blocked = Some(Blocked { index, row: None });
        }
        self.wait(caller).await
    }

    async fn wait(&mut self, caller: &mut Caller) -> Result<Option<Waited<Grant>>> {
        // Taken only when it is about to be used: putting it back restarts its idle time.
        let mut is_reused = !caller.is_closed() && self.acquisition.loan.reuse_idle();
        while !caller.is_closed() {
            let last_answer = self.acquisition.loan.last_answer.clone();
            let is_left_hanging = async {
                caller.closed().await;
                last_answer.silent_for(OVERTIME).await;
            };
            // A hung commit keeps its session's locks until it is cancelled, and the process may
            // soon exit. A row lock's write is seen out, since it could arrive after its undoing.
            let may_cut_short = self.strategy.rests_on_native_lock();
            let round = tokio::select! {
                biased;
                round = self.round_in_time() => round,
                () = is_left_hanging, if may_cut_short => break,
            };
            let was_reused = std::mem::take(&mut is_reused);
            if round.is_ok() {
                self.notice_due = None;
            }
            let pause = match round {
                Ok(Round::Skipped(skip)) => {
                    skip.announce(&self.acquisition);
                    return Ok(Some(Waited::Skipped));
                }
                Ok(Round::Passed) => return Ok(Some(Waited::Passed(self.deadline.time_left()))),
                Ok(Round::Tried(Step::Granted(grant))) => return Ok(Some(Waited::Granted(grant))),
                Ok(Round::Tried(Step::Blocked(blocked))) => {
                    self.note_blocked(blocked).await?;
                    continue;
                }
                Ok(Round::SentAway(absence)) => {
                    self.stay_away(absence, caller).await?;
                    continue;
                }
                // What an idle session knows of the server may be out of date.
                Err(fault) if was_reused && fault.kind != FaultKind::Contended => {
                    self.reconnect().await;
                    continue;
                }
                Err(fault) if !self.is_waiting && self.acquisition.loan.current().is_err() => {
                    self.wait_for_server(fault).await?;
                    continue;
                }
                Err(fault) if fault.is_put_off() => self.wait_for_room(fault).await?,
                Err(fault) => self.recover(fault).await?,
            };
            let _ = timeout(pause.min(self.deadline.time_left()), caller.closed()).await;
        }
        Ok(None)
    }

    async fn round_in_time(&mut self) -> Result<Round, Fault> {
        let round = self.rounds.next(&mut self.acquisition, self.deadline.time_left());
        let Some(end) = self.deadline.end_of_overtime().filter(|_| self.is_waiting) else {
            return round.await;
        };
        match timeout_at(end, round).await {
            Ok(round) => round,
            Err(_) => Err(self.held_up_by.take().unwrap_or_else(|| no_answer(OVERTIME))),
        }
    }

    /// Fails if the time is up, and a login is too slow for one more look.
    async fn stay_away(&mut self, absence: Duration, caller: &mut Caller) -> Result<()> {
        self.is_waiting = true;
        self.reconnect().await;
        let time_left = self.deadline.time_left();
        let next_login = 2 * self.rounds.line.login_time;
        let is_last = next_login > time_left.saturating_sub(absence).saturating_add(OVERTIME);
        let pause = if is_last { time_left } else { absence.min(time_left) };
        let is_wanted = timeout(pause, caller.closed()).await.is_err();
        match self.blocked.take_if(|_| is_last && is_wanted) {
            Some(blocked) => Err(self.still_busy(blocked).await),
            None => Ok(()),
        }
    }

    /// Fails if the time is up.
    async fn note_blocked(&mut self, blocked: Blocked) -> Result<()> {
        if self.deadline.has_passed() {
            return Err(self.still_busy(blocked).await);
        }
        self.is_waiting = true;
        self.held_up_by = None;
        self.queue.note_busy(blocked.index);
        self.lookout.tell_observers(&mut self.acquisition, &blocked).await;
        self.blocked = Some(blocked);
        Ok(())
    }

    async fn still_busy(&mut self, blocked: Blocked) -> Error {
        let refusal = self.lookout.refusal(&mut self.acquisition, &*self.strategy, blocked).await;
        self.deadline.missed_for(refusal)
    }

    async fn wait_for_server(&mut self, fault: Fault) -> Result<()> {
        // Each of them would meet this in its turn, and perhaps as slowly.
        if !fault.is_put_off() {
            self.queue.dismiss();
        }
        let has_time_of_its_own = !self.arrival.time_left().is_zero();
        let paused = self.arrival.pause_after(fault, self.deadline.time_left()).await;
        if has_time_of_its_own {
            self.deadline = self.deadline.restarted();
        }
        paused.map_err(|fault| self.failure(fault))
    }

    /// For a waiter that is put off when it comes back. A fleet's waits run out together, so its last
    /// looks can fill the server. The lock is then as busy as it was last seen.
    async fn wait_for_room(&mut self, fault: Fault) -> Result<Duration> {
        match self.blocked.take() {
            Some(blocked) if self.deadline.has_passed() => Err(self.still_busy(blocked).await),
            _ => self.recover(fault).await.map(|_| self.rounds.line.absence()),
        }
    }

    /// Gets ready for another attempt and gives the pause before it, or the error that ends the wait.
    async fn recover(&mut self, fault: Fault) -> Result<Duration> {
        self.blocked = None;
        // A waiter that comes back to a standby is in a failover, and it may be promoted yet.
        let is_failover = self.is_waiting && fault.is_of_a_replica();
        self.is_waiting = true;
        let may_pass = is_failover || fault.is_retryable();
        if !may_pass || self.deadline.has_passed() {
            return Err(self.failure(fault));
        }
        self.tell_of(&fault);
        self.held_up_by = Some(fault).filter(|fault| fault.kind != FaultKind::NoAnswer);
        if is_failover {
            self.reconnect().await
        } else {
            self.reset().await
        }
        let pause = self.pause_after_fault;
        self.pause_after_fault = LONGEST_PAUSE.min(pause * 2);
        Ok(pause)
    }

    fn tell_of(&mut self, fault: &Fault) {
        let due = self.notice_due.get_or_insert_with(|| Instant::now() + FIRST_NOTICE);
        if Instant::now() < *due {
            return log::info(format!("trying again after: {fault}"));
        }
        *due = Instant::now() + NOTICE_INTERVAL;
        let label = self.acquisition.plan.label();
        log::event("retrying", format!("still trying to take {label}: {}", fault.message));
    }

    fn failure(&self, fault: Fault) -> Error {
        let is_held_up = fault.kind == FaultKind::Contended;
        let error =
            Error::from(fault).context(format!("cannot take {}", self.acquisition.plan.label()));
        // Nobody is known to hold the lock, so it is not "busy".
        if is_held_up { error.with_kind(ErrorKind::Unavailable) } else { error }
    }

    /// Gives up whatever is held, and keeps the session only if that surely worked.
    async fn reset(&mut self) {
        let _ = journal::withdraw(&mut self.acquisition).await;
        let Acquisition { loan, keys, claim, .. } = &mut self.acquisition;
        *keys = HeldKeys::default();
        let Ok(session) = loan.current() else { return };
        let _ = claim.rows.vacate(session).await;
        let _ = session.unlock_to(0).await;
        let _ = session.leave_seat().await;
        if session.in_doubt() {
            loan.discard();
        }
    }

    async fn reconnect(&mut self) {
        self.reset().await;
        self.acquisition.loan.discard();
    }

    async fn leave(mut self) {
        self.reset().await;
        // A `session` row left here blocks no dblock, but it would block stock Liquibase.
        if !self.acquisition.claim.rows.is_empty()
            && let Err(fault) = vacate_on_any_session(&mut self.acquisition).await
        {
            log::warn(format!("a row of {} may be left: {fault}", self.acquisition.plan.label()));
        }
    }
}
