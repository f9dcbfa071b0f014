//! One round of a wait: the waiter finds its place in line, waits as befits that place, and tries the lock.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::journal::{self, Skip};
use super::line::{self, Line, Place};
use super::queue::{BRIEF_HOLD, Queue};
use crate::adapter::{Fault, FaultKind, log};
use crate::model::holder::Mode;
use crate::model::name::Name;
use crate::model::plan::Plan;
use crate::session::bounded::BoundedSession;
use crate::session::safety;
use crate::strategy::contract::{Acquisition, Grant, Step, Strategy};

const FIRST_ROW_POLL: Duration = Duration::from_millis(5);
const ROW_POLL: Duration = Duration::from_millis(50);
/// How often a waiter with no seat tries the lock, in case all those ahead are frozen.
const OUTSIDERS_TRY: Duration = Duration::from_secs(2);
/// How long a waiter counts as new.
const NEW_FOR: Duration = Duration::from_secs(2);
/// A place in line for less than this is no sign of a crowd.
const NO_REAL_WAIT: Duration = Duration::from_millis(250);
const JOURNAL_POLL: Duration = Duration::from_millis(500);
/// With less of its wait left, a waiter keeps the lock that it has got.
const TIME_TO_COME_BACK: Duration = Duration::from_secs(2);

pub(super) enum Round {
    Tried(Step),
    /// There is no seat for it. It is to close its session, and come back after this long.
    SentAway(Duration),
    Skipped(Box<Skip>),
    /// It has the lock after a wait, and is to give it back.
    Passed,
}

pub(super) struct Rounds {
    strategy: Arc<dyn Strategy>,
    queue: Arc<Queue>,
    pub line: Line,
    /// What the last attempt found, unless a fault has come since.
    in_the_way: Option<InTheWay>,
    /// The last round sent it away.
    is_back: bool,
    is_first_round: bool,
    has_skipped_line: bool,
    row_poll: Duration,
    /// Another has had the lock since this waiter came.
    pub has_waited: bool,
    /// When to look in the journal. `None` if not before it has the lock.
    next_look: Option<Instant>,
}

#[derive(Clone, Copy)]
struct InTheWay {
    /// Which of the plan's names.
    index: usize,
    is_row: bool,
    seen: Instant,
}

impl Rounds {
    pub fn new(strategy: Arc<dyn Strategy>, queue: Arc<Queue>, plan: &Plan) -> Self {
        let line = Line::new(plan.may_skip() || plan.may_pass);
        Self {
            strategy,
            queue,
            line,
            in_the_way: None,
            is_back: false,
            is_first_round: true,
            has_skipped_line: false,
            row_poll: FIRST_ROW_POLL,
            has_waited: false,
            next_look: plan.may_skip().then(Instant::now),
        }
    }

    pub async fn next(
        &mut self,
        acquisition: &mut Acquisition,
        time_left: Duration,
    ) -> Result<Round, Fault> {
        let started = Instant::now();
        let Acquisition { loan, plan, .. } = acquisition;
        // A session in doubt must fail the round: a new one would not hold the keys so far.
        if loan.current().is_err() {
            loan.connected().await?;
            self.line.login_time = started.elapsed();
        }
        let settings = loan.pool.settings.clone();
        safety::check_tokens(loan.current()?.server(), &settings.config, plan)?;
        if let Some(skip) = self.look_in_journal(acquisition).await? {
            return Ok(Round::Skipped(Box::new(skip)));
        }

        let in_the_way = self.in_the_way.take();
        let place = self.wait_in_line(acquisition, in_the_way, time_left).await;
        let is_back = std::mem::take(&mut self.is_back);
        let place = match place {
            Err(fault) if !fault.is_retryable() && !fault.is_of_a_replica() => {
                log::info(format!("waiting without a place in line: {fault}"));
                self.line.is_off = true;
                if acquisition.loan.current()?.in_doubt() {
                    return Err(Fault::new(FaultKind::Disconnected, fault.message));
                }
                Place::First
            }
            place => place?,
        };
        let is_try_due = !self.line.works_on(acquisition.loan.current()?)
            || self.may_yet_skip_line()
            || in_the_way.is_none_or(|it| it.seen.elapsed() >= OUTSIDERS_TRY);
        let wait = match place {
            Place::First => time_left.saturating_sub(started.elapsed()),
            Place::Behind(_) => Duration::ZERO,
            Place::Outside if is_back && is_try_due => Duration::ZERO,
            Place::Outside => {
                if is_back {
                    self.line.login_time = started.elapsed();
                }
                (self.in_the_way, self.is_back) = (in_the_way, true);
                return Ok(Round::SentAway(self.line.absence()));
            }
        };
        match self.strategy.claim(acquisition, wait).await? {
            Step::Blocked(blocked) => {
                let (index, is_row) = (blocked.index, blocked.row.is_some());
                self.in_the_way = Some(InTheWay { index, is_row, seen: Instant::now() });
                self.has_waited = true;
                Ok(Round::Tried(Step::Blocked(blocked)))
            }
            Step::Granted(grant) => {
                self.accept(acquisition, grant, time_left.saturating_sub(started.elapsed())).await
            }
        }
    }

    /// A fault is no reason to stop waiting. It is met again under the lock.
    async fn look_in_journal(
        &mut self,
        acquisition: &mut Acquisition,
    ) -> Result<Option<Skip>, Fault> {
        if self.next_look.is_none_or(|due| Instant::now() < due && !self.is_back) {
            return Ok(None);
        }
        let look = journal::look(acquisition).await;
        acquisition.loan.current()?.require_sound()?;
        // Asked again and again, a refused query would fill the server's log.
        let is_refused = look.as_ref().is_err_and(|fault| !fault.is_retryable());
        self.next_look = (!is_refused).then(|| Instant::now() + JOURNAL_POLL);
        Ok(look.unwrap_or(None))
    }

    async fn accept(
        &mut self,
        acquisition: &mut Acquisition,
        mut grant: Grant,
        time_left: Duration,
    ) -> Result<Round, Fault> {
        self.leave_line(acquisition).await?;
        if acquisition.plan.may_pass && self.has_waited && time_left >= TIME_TO_COME_BACK {
            let skip =
                if acquisition.plan.may_skip() { journal::look(acquisition).await? } else { None };
            return Ok(skip.map_or(Round::Passed, |skip| Round::Skipped(Box::new(skip))));
        }
        if let Some(skip) = journal::begin(&*self.strategy, acquisition, &mut grant).await? {
            return Ok(Round::Skipped(Box::new(skip)));
        }
        if grant.term.is_some_and(|term| grant.confirmed.elapsed() >= term.give_up) {
            let too_late = "the grant arrived too late to be trusted";
            return Err(Fault::new(FaultKind::Contended, too_late));
        }
        Ok(Round::Tried(Step::Granted(grant)))
    }

    /// If that fails, closing the session frees the seat. Only a lock that is a row outlives that.
    async fn leave_line(&mut self, acquisition: &mut Acquisition) -> Result<(), Fault> {
        let Err(fault) = acquisition.loan.current()?.leave_seat().await else { return Ok(()) };
        self.line.is_off |= !fault.is_retryable();
        if self.strategy.rests_on_native_lock() {
            return Err(Fault::new(FaultKind::Disconnected, fault.message));
        }
        acquisition.loan.discard();
        Ok(())
    }

    /// All the waiting of a round, apart from the first in line's wait for a key.
    async fn wait_in_line(
        &mut self,
        acquisition: &mut Acquisition,
        in_the_way: Option<InTheWay>,
        time_left: Duration,
    ) -> Result<Place, Fault> {
        let is_first_round = std::mem::take(&mut self.is_first_round);
        let in_the_way = match in_the_way {
            _ if time_left.is_zero() => None,
            None if is_first_round => self.give_way_after_streak(acquisition).await?,
            in_the_way => in_the_way,
        };
        let Some(InTheWay { index, is_row, .. }) = in_the_way else { return Ok(Place::First) };
        let Acquisition { loan, plan, .. } = acquisition;
        let (session, name) = (loan.current()?, &plan.names[index]);
        let place = self.find_place(session, name, is_row, plan.mode).await?;
        match place {
            Place::First if is_row => {
                line::pause_in_seat(session, self.row_poll.min(time_left)).await?;
                self.row_poll = ROW_POLL.min(self.row_poll * 2);
            }
            Place::Behind(ahead) => self.line.wait_behind(session, name, ahead, time_left).await?,
            Place::First | Place::Outside => {}
        }
        // A whole fleet's idle sessions would fill the server. Behind a pooler, where seats do not
        // always show, even the first may be one of many.
        let may_be_many = session.server().pooled && !self.queue.last_hold_was_brief();
        let was_held_back = place != Place::First && self.line.waited() > NO_REAL_WAIT;
        loan.keeps_no_session |= may_be_many || was_held_back || place == Place::Outside;
        Ok(place)
    }

    async fn find_place(
        &mut self,
        session: &mut BoundedSession,
        name: &Name,
        is_row: bool,
        mode: Mode,
    ) -> Result<Place, Fault> {
        if !self.line.works_on(session) {
            return Ok(if is_row { Place::Outside } else { Place::First });
        }
        // Among brief holders the server's own queue is fair, and the line costs more than a turn. So
        // a new waiter may have one slice there.
        let is_queued_by_server = !is_row && mode != Mode::Slot && !session.server().pooled;
        if !is_queued_by_server || self.is_back || !self.may_yet_skip_line() {
            return self.line.move_up(session, name).await;
        }
        if !self.queue.last_hold_was_brief() {
            let place = self.line.move_up(session, name).await?;
            if place != Place::Outside || !changes_hands(session, name).await? {
                return Ok(place);
            }
        }
        self.has_skipped_line = true;
        Ok(Place::First)
    }

    fn may_yet_skip_line(&self) -> bool {
        !self.has_skipped_line && self.line.waited() < NEW_FOR
    }

    /// The server hands a key to a waiter, but not a row, or whichever slot comes free. There a holder
    /// that came straight back would always win.
    async fn give_way_after_streak(
        &mut self,
        acquisition: &mut Acquisition,
    ) -> Result<Option<InTheWay>, Fault> {
        let Acquisition { loan, plan, .. } = acquisition;
        let session = loan.current()?;
        let is_handed_over = self.strategy.rests_on_native_lock() && plan.mode != Mode::Slot;
        if is_handed_over || !self.queue.has_had_long_streak() || !self.line.works_on(session) {
            return Ok(None);
        }
        if self.line.is_empty(session, &plan.names[0]).await? {
            self.queue.note_empty_line();
            return Ok(None);
        }
        Ok(Some(InTheWay { index: 0, is_row: true, seen: Instant::now() }))
    }
}

/// Whether the lock has another holder a moment later. One that is seen free is only between two holds.
async fn changes_hands(session: &mut BoundedSession, name: &Name) -> Result<bool, Fault> {
    let key = session.key(name, 1);
    let before = session.holders(&key).await?.sessions;
    sleep(BRIEF_HOLD / 2).await;
    Ok(!before.is_empty() && session.holders(&key).await?.sessions != before)
}
