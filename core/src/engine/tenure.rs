//! Whether a granted lock is still held, as the holder's task and the guard both see it.

use std::time::Duration;

use tokio::sync::watch;

use crate::adapter::Server;
use crate::model::clock::Moment;
use crate::model::config::Strategy;
use crate::model::error::{Error, ErrorKind};
use crate::model::settings::{Settings, Timing};

/// Timers stand still during a suspend, so a sleeper looks at the clock at least this often.
const LONGEST_NAP: Duration = Duration::from_millis(250);

/// How long one confirmation is good for, counted from when it was sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Term {
    /// When the holder declares loss.
    pub give_up: Duration,
    /// The earliest that someone else can have the lock. The difference is for stopping the work.
    pub safe: Duration,
}

impl Term {
    /// `None` for a lock that no passage of time can take away.
    pub fn of(settings: &Settings, server: &Server) -> Option<Self> {
        let timing = settings.timing;
        match settings.config.strategy {
            Strategy::Table if !settings.config.heartbeat => None,
            Strategy::None => None,
            Strategy::Lease => Some(Self {
                give_up: timing.ttl - timing.ttl.min(timing.timeout) / 3,
                safe: timing.ttl,
            }),
            Strategy::Table => Some(Self { give_up: timing.patience(), safe: timing.timeout }),
            Strategy::Session => {
                let silence = server.capabilities.longest_silence.unwrap_or(Duration::MAX);
                let timing = Timing { timeout: timing.timeout.min(silence), ..timing };
                Some(Self { give_up: timing.patience(), safe: timing.timeout })
            }
        }
    }
}

pub(crate) struct Tenure {
    label: String,
    term: Option<Term>,
    why_it_lapses: &'static str,
    state: watch::Sender<State>,
}

struct State {
    confirmed: Moment,
    loss: Option<Error>,
    /// Someone else may have the lock already.
    is_gone: bool,
}

impl Tenure {
    pub fn new(label: String, settings: &Settings, server: &Server, confirmed: Moment) -> Self {
        let why_it_lapses = match settings.config.strategy {
            Strategy::Lease => "its lease is about to expire",
            _ => "the server has not confirmed it for two thirds of the heartbeat timeout",
        };
        let state = watch::Sender::new(State { confirmed, loss: None, is_gone: false });
        Self { label, term: Term::of(settings, server), why_it_lapses, state }
    }

    fn loss(&self, reason: impl std::fmt::Display) -> Error {
        let loss = Error::new(ErrorKind::Lost, format!("{} was lost: {reason}", self.label));
        tracing::info!("{loss}");
        loss
    }

    /// Every change goes through here, so a confirmation cannot revive a term that has run out.
    fn update(&self, change: impl FnOnce(&mut State)) -> Result<(), Error> {
        let mut outcome = Ok(());
        self.state.send_if_modified(|state| {
            let was_held = state.loss.is_none();
            if was_held && self.term.is_some_and(|term| state.confirmed.elapsed() >= term.give_up) {
                state.loss = Some(self.loss(self.why_it_lapses));
            }
            change(state);
            outcome = state.loss.clone().map_or(Ok(()), Err);
            was_held && outcome.is_err()
        });
        outcome
    }

    pub fn check(&self) -> Result<(), Error> {
        self.update(|_| {})
    }

    pub fn confirm(&self, sent: Moment) -> Result<(), Error> {
        self.update(|state| {
            if state.loss.is_none() {
                state.confirmed = sent;
            }
        })
    }

    /// Records that the session or the row is gone.
    pub fn end(&self, reason: impl std::fmt::Display) {
        let _ = self.update(|state| {
            state.is_gone = true;
            state.loss.get_or_insert_with(|| self.loss(reason));
        });
    }

    pub fn safe_for(&self) -> Option<Duration> {
        let state = self.state.borrow();
        if state.is_gone {
            return Some(Duration::ZERO);
        }
        self.term.map(|term| term.safe.saturating_sub(state.confirmed.elapsed()))
    }

    /// Needs no timer, so it works on any runtime. The holder's task runs [`Self::lapse`] for it.
    pub async fn lost(&self) -> Error {
        let mut changes = self.state.subscribe();
        loop {
            if let Err(loss) = self.check() {
                return loss;
            }
            // This cannot fail: `self` owns the sender.
            let _ = changes.changed().await;
        }
    }

    /// Resolves on loss, and watches the clock to declare it.
    pub async fn lapse(&self) -> Error {
        let Some(term) = self.term else { return self.lost().await };
        loop {
            if let Err(loss) = self.check() {
                return loss;
            }
            let left = term.give_up.saturating_sub(self.state.borrow().confirmed.elapsed());
            tokio::time::sleep(left.min(LONGEST_NAP)).await;
        }
    }
}
