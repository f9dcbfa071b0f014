//! Whether a granted lock is still held, as the holder's task and the guard both see it.
//!
//! Nothing here logs or waits while it has the state locked.

use std::time::Duration;

use humantime::format_duration;
use tokio::sync::watch;

use crate::model::clock::Moment;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::remedy::Remedy;
use crate::strategy::contract::Term;

/// Timers stand still during a suspend, so a sleeper looks at the clock at least this often.
const LONGEST_NAP: Duration = Duration::from_millis(250);

pub(crate) struct Tenure {
    pub label: String,
    term: Option<Term>,
    began: Moment,
    max_hold: Duration,
    state: watch::Sender<State>,
}

#[derive(Clone)]
struct State {
    confirmed: Moment,
    /// The first reason. Loss is final.
    loss: Option<Error>,
    /// Someone else may have the lock already.
    is_gone: bool,
    /// It has been held for too long. The work must stop, and until it has the lock is kept.
    is_overdue: bool,
    /// The guard has let go. From then on the passage of time is no loss.
    is_let_go: bool,
}

impl Tenure {
    pub fn new(
        label: String,
        term: Option<Term>,
        confirmed: Moment,
        max_hold: Option<Duration>,
    ) -> Self {
        let state =
            State { confirmed, loss: None, is_gone: false, is_overdue: false, is_let_go: false };
        let max_hold = max_hold.unwrap_or(Duration::MAX);
        Self { label, term, began: Moment::now(), max_hold, state: watch::Sender::new(state) }
    }

    fn lost_because(&self, reason: &str) -> Error {
        Error::new(ErrorKind::Lost, format!("{} was lost: {reason}", self.label))
    }

    /// Every change goes through here, so a confirmation cannot revive a term that has run out.
    fn update(&self, change: impl FnOnce(&mut State)) -> State {
        self.state.send_if_modified(|state| {
            let before = (state.loss.is_some(), state.is_overdue, state.is_let_go);
            state.is_overdue |= !state.is_let_go && self.time_to_hold().is_zero();
            if let Some(term) = self.term
                && state.loss.is_none()
                && !state.is_let_go
                && state.confirmed.elapsed() >= term.give_up
            {
                state.loss = Some(self.lost_because(term.why_it_ends));
            }
            change(state);
            before != (state.loss.is_some(), state.is_overdue, state.is_let_go)
        });
        self.state.borrow().clone()
    }

    pub fn loss(&self) -> Option<Error> {
        self.update(|_| {}).loss
    }

    fn time_to_hold(&self) -> Duration {
        self.max_hold.saturating_sub(self.began.elapsed())
    }

    /// Once the guard has let go, the answer no longer changes.
    pub fn overdue(&self) -> Option<Error> {
        self.update(|_| {}).is_overdue.then(|| {
            let (label, limit) = (&self.label, format_duration(self.max_hold));
            let message =
                format!("{label} has been held for its limit of {limit}, so the run has failed");
            let remedy = Remedy::new("if the work needs longer, raise ").setting("max-hold");
            Error::new(ErrorKind::Overdue, message).with_remedy(remedy)
        })
    }

    /// Fails unless work may go on under the lock.
    pub fn check(&self) -> Result<()> {
        let state = self.update(|_| {});
        match state.loss {
            Some(loss) => Err(loss),
            None if state.is_let_go => {
                Err(Error::new(ErrorKind::Lost, format!("{} has been released", self.label)))
            }
            None if state.is_overdue => self.overdue().map_or(Ok(()), Err),
            None => Ok(()),
        }
    }

    pub fn confirm(&self, sent: Moment) {
        self.update(|state| {
            if state.loss.is_none() {
                state.confirmed = sent;
            }
        });
    }

    /// Records that the session, the lock or a row is gone.
    pub fn end(&self, reason: &str) {
        self.update(|state| {
            state.is_gone = true;
            state.loss.get_or_insert_with(|| self.lost_because(reason));
        });
    }

    /// This is the moment at which a release is judged against the term.
    pub fn let_go(&self) {
        self.update(|state| state.is_let_go = true);
    }

    pub fn safe_for(&self) -> Option<Duration> {
        let state = self.state.borrow();
        if state.is_gone {
            return Some(Duration::ZERO);
        }
        self.term.map(|term| term.safe.saturating_sub(state.confirmed.elapsed()))
    }

    /// The time until the holder has to give up.
    pub fn term_left(&self) -> Duration {
        let state = self.update(|_| {});
        match self.term {
            _ if state.loss.is_some() => Duration::ZERO,
            Some(term) => term.give_up.saturating_sub(state.confirmed.elapsed()),
            None => Duration::MAX,
        }
    }

    /// Resolves when [`check`](Self::check) starts to fail. It needs no timer, so it works on any
    /// runtime: the holder's task runs [`watch_clock`](Self::watch_clock) for it.
    pub async fn over(&self) -> Error {
        let mut changes = self.state.subscribe();
        loop {
            if let Err(reason) = self.check() {
                return reason;
            }
            // This cannot fail: `self` owns the sender.
            let _ = changes.changed().await;
        }
    }

    pub fn is_let_go(&self) -> bool {
        self.state.borrow().is_let_go
    }

    pub async fn until_let_go(&self) {
        let _ = self.state.subscribe().wait_for(|state| state.is_let_go).await;
    }

    /// Notes each limit as it passes. Resolves when the lock is lost or let go.
    pub async fn watch_clock(&self) {
        let mut changes = self.state.subscribe();
        loop {
            let state = self.update(|_| {});
            if state.loss.is_some() || state.is_let_go {
                return;
            }
            let to_hold = if state.is_overdue { Duration::MAX } else { self.time_to_hold() };
            let nap = self.term_left().min(to_hold).min(LONGEST_NAP);
            let _ = tokio::time::timeout(nap, changes.changed()).await;
        }
    }
}
