//! One round of a wait: the waiter finds its place in line, waits as befits that place, and tries the lock.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::line::{self, Line, Place};
use super::queue::Queue;
use crate::adapter::{Fault, FaultKind, log};
use crate::model::holder::Mode;
use crate::session::safety;
use crate::strategy::contract::{Acquisition, Blocked, Step, Strategy};

const FIRST_ROW_POLL: Duration = Duration::from_millis(5);
const ROW_POLL: Duration = Duration::from_millis(50);
/// How often a waiter with no seat tries the lock, in case all those ahead are frozen.
const OUTSIDERS_TRY: Duration = Duration::from_secs(2);

pub(super) enum Round {
    Tried(Step),
    /// There is no seat for it. It is to close its session, and come back after this long.
    SentAway(Duration),
}

pub(super) struct Rounds {
    strategy: Arc<dyn Strategy>,
    queue: Arc<Queue>,
    pub line: Line,
    /// What the last attempt found, unless a fault has come since.
    in_the_way: Option<InTheWay>,
    /// The last round sent it away.
    is_back: bool,
    count: u32,
    row_poll: Duration,
}

#[derive(Clone, Copy)]
struct InTheWay {
    /// Which of the plan's names.
    index: usize,
    is_row: bool,
    seen: Instant,
}

impl Rounds {
    pub fn new(strategy: Arc<dyn Strategy>, queue: Arc<Queue>) -> Self {
        let line = Line::new();
        Self {
            strategy,
            queue,
            line,
            in_the_way: None,
            is_back: false,
            count: 0,
            row_poll: FIRST_ROW_POLL,
        }
    }

    pub async fn next(
        &mut self,
        acquisition: &mut Acquisition,
        time_left: Duration,
    ) -> Result<Round, Fault> {
        let started = Instant::now();
        self.count = self.count.saturating_add(1);
        let Acquisition { loan, plan, .. } = acquisition;
        // A session in doubt must fail the round: a new one would not hold the keys so far.
        if loan.current().is_err() {
            loan.connected().await?;
            self.line.login_time = started.elapsed();
        }
        let settings = loan.pool.settings.clone();
        safety::check_tokens(loan.current()?.server(), &settings.config, plan)?;

        let (in_the_way, is_back) = (self.in_the_way.take(), std::mem::take(&mut self.is_back));
        let place = match self.wait_in_line(acquisition, in_the_way, time_left).await {
            Err(fault) if !fault.is_passing() && !fault.is_of_a_replica() => {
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
            || in_the_way.is_none_or(|it| it.seen.elapsed() >= OUTSIDERS_TRY);
        let wait = match place {
            Place::First => time_left.saturating_sub(started.elapsed()),
            Place::Behind(_) => Duration::ZERO,
            Place::Outside if is_back && is_try_due => Duration::ZERO,
            Place::Outside => {
                (self.in_the_way, self.is_back) = (in_the_way, true);
                return Ok(Round::SentAway(self.line.absence()));
            }
        };
        self.attempt(acquisition, wait).await.map(Round::Tried)
    }

    async fn attempt(
        &mut self,
        acquisition: &mut Acquisition,
        wait: Duration,
    ) -> Result<Step, Fault> {
        let step = self.strategy.claim(acquisition, wait).await?;
        match &step {
            Step::Blocked(Blocked { index, row }) => {
                let (index, is_row) = (*index, row.is_some());
                self.in_the_way = Some(InTheWay { index, is_row, seen: Instant::now() });
            }
            Step::Granted(grant) => {
                acquisition.loan.current()?.leave_seat().await?;
                if grant.term.is_some_and(|term| grant.confirmed.elapsed() >= term.give_up) {
                    let too_late = "the grant arrived too late to be trusted";
                    return Err(Fault::new(FaultKind::Contended, too_late));
                }
            }
        }
        Ok(step)
    }

    /// All the waiting of a round, apart from the first in line's wait for a key.
    async fn wait_in_line(
        &mut self,
        acquisition: &mut Acquisition,
        in_the_way: Option<InTheWay>,
        time_left: Duration,
    ) -> Result<Place, Fault> {
        let in_the_way = match in_the_way {
            _ if time_left.is_zero() => None,
            None if self.count == 1 => self.give_way_after_streak(acquisition).await?,
            in_the_way => in_the_way,
        };
        let Some(InTheWay { index, is_row, .. }) = in_the_way else { return Ok(Place::First) };
        let Acquisition { loan, plan, .. } = acquisition;
        let (session, name) = (loan.current()?, &plan.names[index]);
        // Among brief holders the server's own queue is fair, and the line costs more than a turn.
        let tries_servers_queue = self.count == 2
            && self.queue.last_hold_was_brief()
            && plan.mode != Mode::Slot
            && !session.server().pooled;
        let place = match (self.line.works_on(session), is_row) {
            (false, false) => Place::First,
            (false, true) => Place::Outside,
            (true, false) if tries_servers_queue => Place::First,
            (true, _) => self.line.move_up(session, name).await?,
        };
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
        loan.keeps_no_session |= place != Place::First || may_be_many;
        Ok(place)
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
