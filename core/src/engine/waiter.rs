//! The waiter: repeats attempts until one is granted, the limit passes or the caller leaves.
//!
//! It runs on dblock's thread and notices a cancellation only between attempts, so it always knows
//! what it has to undo.

use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout_at};

pub(crate) use super::deadline::Deadline;
use super::deadline::OVERTIME;
use crate::adapter::{Fault, FaultKind};
use crate::admin::status;
use crate::api::guard::Guard;
use crate::engine::hold;
use crate::engine::tenure::Term;
use crate::model::config::Strategy;
use crate::model::error::{Error, Result};
use crate::model::holder::Holder;
pub(crate) use crate::rows::claim::Claim;
use crate::rows::take::Obstacle;
use crate::session::bounded::{BoundedSession, no_answer};
use crate::strategy::attempt::{Blocked, Step, attempt};
pub(crate) use crate::strategy::attempt::{Grant, check_server, unsafe_server};
pub(crate) use crate::strategy::keys::HeldKeys;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Waiter {
    claim: Claim,
    deadline: Deadline,
    session: Option<BoundedSession>,
    native: HeldKeys,
    /// Whether the server has answered this acquire yet. Until it has, a failure is final.
    has_connected: bool,
    observer: Option<watch::Sender<Vec<Holder>>>,
    last_look: Option<Instant>,
    may_read_rows: bool,
}

impl Waiter {
    pub fn new(
        claim: Claim,
        deadline: Deadline,
        observer: Option<watch::Sender<Vec<Holder>>>,
    ) -> Self {
        let may_read_rows = claim.pool.settings.reports();
        Self {
            claim,
            deadline,
            session: None,
            native: HeldKeys::default(),
            has_connected: false,
            observer,
            last_look: None,
            may_read_rows,
        }
    }

    /// Acquires, hands the guard over, and goes on to hold the lock.
    pub async fn serve(mut self, caller: oneshot::Sender<Result<Guard>>) {
        match self.wait(&caller).await {
            Ok(Some((session, grant))) => hold::start(self.claim, session, grant, caller).await,
            Ok(None) => self.step_back().await,
            Err(error) => {
                // Undone first where that is quick, so that the caller finds the lock as it left it.
                let mut cleanup = std::pin::pin!(self.step_back());
                let is_clean = tokio::time::timeout(OVERTIME, &mut cleanup).await.is_ok();
                let _ = caller.send(Err(error));
                if !is_clean {
                    cleanup.await;
                }
            }
        }
    }

    async fn wait(
        &mut self,
        caller: &oneshot::Sender<Result<Guard>>,
    ) -> Result<Option<(BoundedSession, Grant)>> {
        let (mut pause, mut is_first) = (FIRST_PAUSE, true);
        while !caller.is_closed() {
            // Taken only when it is about to be used: putting it back restarts its idle time.
            let is_reusing = std::mem::take(&mut is_first) && {
                self.session = self.claim.pool.reuse();
                if let (Some(session), None) = (&mut self.session, &self.observer) {
                    self.native.skip_try_if_contended(
                        session,
                        &self.claim.plan,
                        self.deadline.time_left(),
                    );
                }
                self.session.is_some()
            };
            let step = match self.deadline.end_of_overtime().filter(|_| self.has_connected) {
                Some(end) => {
                    timeout_at(end, self.step()).await.unwrap_or_else(|_| Err(no_answer(OVERTIME)))
                }
                None => self.step().await,
            };
            let is_late = self.deadline.time_left().is_zero();
            match step {
                Ok(Step::Granted(grant)) => {
                    return Ok(self.session.take().map(|session| (session, grant)));
                }
                Ok(Step::Blocked(blocked)) if is_late => return Err(self.busy(blocked).await),
                Ok(Step::Blocked(blocked)) => {
                    self.has_connected = true;
                    self.tell_observer(blocked.index).await;
                    if blocked.row.is_none() {
                        continue;
                    }
                }
                // An idle session that has died says nothing about the server.
                Err(fault) if is_reusing && fault.kind == FaultKind::Disconnected => {
                    self.reset().await;
                    continue;
                }
                Err(fault) => {
                    self.has_connected |= self.session.is_some();
                    if !fault.is_passing() || !self.has_connected || is_late {
                        return Err(self.failure(fault));
                    }
                    tracing::info!("trying again after: {fault}");
                    self.reset().await;
                }
            }
            sleep(pause.min(self.deadline.time_left())).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        Ok(None)
    }

    async fn step(&mut self) -> Result<Step, Fault> {
        let session = match self.session.take() {
            Some(session) => session,
            None => self.claim.pool.open().await?,
        };
        let wait = self.deadline.time_left();
        let term = Term::of(&self.claim.pool.settings, session.server());
        let step =
            attempt(&mut self.claim, self.session.insert(session), &mut self.native, wait).await?;
        match (&step, term) {
            (Step::Granted(grant), Some(term)) if grant.confirmed.elapsed() >= term.give_up => {
                Err(Fault::new(FaultKind::Contended, "the grant arrived too late to be trusted"))
            }
            _ => Ok(step),
        }
    }

    /// Gives up whatever is held, and keeps the session only if that surely worked.
    async fn reset(&mut self) {
        self.native = HeldKeys::default();
        if let Some(session) = &mut self.session {
            let _ = self.claim.vacate(session).await;
            if session.unlock_to(0).await.is_err() || session.in_doubt() {
                self.session = None;
            }
        }
    }

    async fn step_back(&mut self) {
        self.reset().await;
        // A `session` row left here blocks no dblock, but it would block stock Liquibase.
        if self.claim.has_rows()
            && let Err(fault) =
                hold::vacate_on_any_session(&mut self.claim, &mut self.session).await
        {
            tracing::warn!("a row of {} may be left: {fault}", self.claim.plan.label());
        }
        if let Some(session) = self.session.take() {
            self.claim.pool.put(session);
        }
    }

    async fn look(&mut self, index: usize) -> Vec<Holder> {
        let (name, until) = (&self.claim.plan.names[index], Instant::now() + OVERTIME);
        let Some(session) = &mut self.session else { return Vec::new() };
        loop {
            match timeout_at(until, status::of_lock(session, name, self.may_read_rows)).await {
                Ok(Ok(holders)) => return holders,
                // Asked again each second, a refused query would fill the server's log.
                Ok(Err(fault)) if self.may_read_rows && !fault.is_passing() => {
                    self.may_read_rows = false
                }
                _ => return Vec::new(),
            }
        }
    }

    async fn tell_observer(&mut self, index: usize) {
        if self.last_look.is_none() {
            tracing::debug!(lock = self.claim.plan.names[index].as_str(), "busy; waiting");
        } else if self.observer.is_none()
            || self.last_look.is_some_and(|last| last.elapsed() < LOOK_INTERVAL)
        {
            return;
        }
        self.last_look = Some(Instant::now());
        if let Some(observer) = self.observer.clone() {
            observer.send_replace(self.look(index).await);
        }
    }

    async fn busy(&mut self, blocked: Blocked) -> Error {
        let holders = self.look(blocked.index).await;
        let name = &self.claim.plan.names[blocked.index];
        let clear = format!("`dblock clear{} --force`", name.as_option());
        let help = match blocked.row {
            Some(Obstacle::Foreign) if self.claim.strategy() == Strategy::Session => format!(
                "dblock cannot tell whether the row's writer is alive. If it is dead, remove the row with {clear}; \
                 if nothing relies on the table lock any more, set --ignore-table-lock"
            ),
            Some(Obstacle::Foreign) => {
                format!(
                    "dblock cannot tell whether the row's writer is alive. If it is dead, remove the row with {clear}"
                )
            }
            Some(Obstacle::Orphans(reason)) => {
                format!("{reason}. Once they have ended, {clear} removes the row")
            }
            Some(Obstacle::Live) if holders.iter().any(|h| h.strategy == Strategy::Table) => {
                format!(
                    "a dead holder's row is taken over only by a --wait that is longer than the heartbeat \
                 timeout; {clear} removes it at once"
                )
            }
            Some(Obstacle::Live) | None => {
                format!("wait longer with --wait, or end the holder with {clear}")
            }
        };
        self.deadline.missed(&format!("lock {name}")).with_holders(holders).with_help(help)
    }

    fn failure(&self, fault: Fault) -> Error {
        let label = self.claim.plan.label();
        if fault.kind == FaultKind::Contended {
            return self
                .deadline
                .missed(&label)
                .with_help(format!("another session is in the way: {fault}"));
        }
        Error::from(fault).context(format!("cannot take {label}"))
    }
}
