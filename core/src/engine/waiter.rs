//! The waiter: repeats attempts until one is granted, the limit passes or the caller leaves.
//!
//! It runs on dblock's thread. While the server answers, it notices a cancellation only between
//! attempts, so it knows what it has to undo.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout, timeout_at};

use super::deadline::{Deadline, OVERTIME};
use super::hold::{Handle, hold};
use super::lookout::Lookout;
use crate::adapter::{Fault, FaultKind, log};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::holder::Holder;
use crate::session::arrival::Arrival;
use crate::session::calls::no_answer;
use crate::session::safety;
use crate::strategy::contract::{Acquisition, Grant, Step, Strategy};
use crate::strategy::keys::HeldKeys;
use crate::strategy::row::vacate_on_any_session;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Waiter {
    strategy: Arc<dyn Strategy>,
    acquisition: Acquisition,
    deadline: Deadline,
    arrival: Arrival,
    lookout: Lookout,
    /// Whether an attempt has reached a server that would do. Until then, most failures are final.
    is_waiting: bool,
    /// What held up the last attempt, if the server said.
    held_up_by: Option<Fault>,
}

impl Waiter {
    pub fn new(
        strategy: Arc<dyn Strategy>,
        acquisition: Acquisition,
        deadline: Deadline,
        observer: Option<watch::Sender<Vec<Holder>>>,
    ) -> Self {
        let lookout = Lookout::new(observer, acquisition.loan.pool.settings.reports());
        let arrival = Arrival::new(&acquisition.loan.pool.settings.config);
        Self {
            strategy,
            acquisition,
            deadline,
            arrival,
            lookout,
            is_waiting: false,
            held_up_by: None,
        }
    }

    /// Acquires, hands the lock over, and goes on to hold it.
    pub async fn serve(mut self, mut caller: oneshot::Sender<Result<Handle>>) {
        let outcome = self.wait(&mut caller).await;
        if self.acquisition.claim.has_gone_unanswered() && !self.strategy.rests_on_native_lock() {
            let label = self.acquisition.plan.label();
            log::warn(format!("a claim of {label} got no answer, and may yet leave a row"));
        }
        match outcome {
            Ok(Some(grant)) => hold(self.strategy, self.acquisition, grant, caller).await,
            Ok(None) => self.leave().await,
            Err(error) => {
                // Undone first where that is quick, so that the caller finds the lock as it left it.
                let mut cleanup = std::pin::pin!(self.leave());
                let is_clean = timeout(OVERTIME, &mut cleanup).await.is_ok();
                let _ = caller.send(Err(error));
                if !is_clean {
                    cleanup.await;
                }
            }
        }
    }

    async fn wait(
        &mut self,
        caller: &mut oneshot::Sender<Result<Handle>>,
    ) -> Result<Option<Grant>> {
        let mut pause = FIRST_PAUSE;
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
            let step = tokio::select! {
                biased;
                step = self.attempt_in_time() => step,
                () = is_left_hanging, if may_cut_short => break,
            };
            let was_reused = std::mem::take(&mut is_reused);
            match step {
                Ok(Step::Granted(grant)) => {
                    self.warn_of_hidden_tags();
                    return Ok(Some(grant));
                }
                Ok(Step::Blocked(blocked)) if self.deadline.has_passed() => {
                    let (strategy, deadline) = (&*self.strategy, self.deadline);
                    return Err(self
                        .lookout
                        .busy(&mut self.acquisition, strategy, blocked, deadline)
                        .await);
                }
                Ok(Step::Blocked(blocked)) => {
                    self.is_waiting = true;
                    self.held_up_by = None;
                    self.lookout.tell_observer(&mut self.acquisition, &blocked).await;
                    // A busy key has been waited for in the server.
                    if blocked.row.is_none() {
                        continue;
                    }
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
                Err(fault) => self.recover(fault).await?,
            }
            sleep(pause.min(self.deadline.time_left())).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        Ok(None)
    }

    async fn attempt_in_time(&mut self) -> Result<Step, Fault> {
        let Some(end) = self.deadline.end_of_overtime().filter(|_| self.is_waiting) else {
            return self.attempt().await;
        };
        match timeout_at(end, self.attempt()).await {
            Ok(step) => step,
            Err(_) => Err(self.held_up_by.take().unwrap_or_else(|| no_answer(OVERTIME))),
        }
    }

    async fn attempt(&mut self) -> Result<Step, Fault> {
        let Acquisition { loan, plan, .. } = &mut self.acquisition;
        // A session in doubt must fail the attempt: a new one would not hold the keys so far.
        if loan.current().is_err() {
            loan.connected().await?;
        }
        let settings = loan.pool.settings.clone();
        safety::check_tokens(loan.current()?.server(), &settings.config, plan)?;
        let step = self.strategy.claim(&mut self.acquisition, self.deadline.time_left()).await?;
        if let Step::Granted(grant) = &step
            && grant.term.is_some_and(|term| grant.confirmed.elapsed() >= term.give_up)
        {
            return Err(Fault::new(
                FaultKind::Contended,
                "the grant arrived too late to be trusted",
            ));
        }
        Ok(step)
    }

    fn warn_of_hidden_tags(&mut self) {
        let Acquisition { loan, plan, .. } = &mut self.acquisition;
        if plan.tags_sessions && loan.current().is_ok_and(|session| session.server().hides_tags) {
            log::warn(safety::HIDDEN_TAGS.to_owned());
        }
    }

    async fn wait_for_server(&mut self, fault: Fault) -> Result<()> {
        let has_time_of_its_own = !self.arrival.time_left().is_zero();
        let paused = self.arrival.pause_after(fault, self.deadline.time_left()).await;
        if has_time_of_its_own {
            self.deadline = self.deadline.restarted();
        }
        paused.map_err(|fault| self.failure(fault))
    }

    /// Gets ready for another attempt, or gives the error that ends the wait.
    async fn recover(&mut self, fault: Fault) -> Result<()> {
        // A waiter that comes back to a standby is in a failover, and it may be promoted yet.
        let is_failover = self.is_waiting && fault.is_of_a_replica();
        self.is_waiting = true;
        let may_pass = is_failover || fault.is_passing();
        if !may_pass || self.deadline.has_passed() {
            return Err(self.failure(fault));
        }
        log::info(format!("trying again after: {fault}"));
        self.held_up_by = Some(fault).filter(|fault| !fault.is_silence);
        if is_failover {
            self.reconnect().await
        } else {
            self.reset().await
        }
        Ok(())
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
        let Acquisition { loan, keys, claim, .. } = &mut self.acquisition;
        *keys = HeldKeys::default();
        let Ok(session) = loan.current() else { return };
        let _ = claim.rows.vacate(session).await;
        if session.unlock_to(0).await.is_err() || session.in_doubt() {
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
