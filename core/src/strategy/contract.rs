//! What the engine asks of a strategy.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::keys::HeldKeys;
use crate::adapter::{Fault, Server};
use crate::model::clock::Moment;
use crate::model::plan::Plan;
use crate::rows::claim::Claim;
use crate::rows::obstacle::Blocked;
use crate::rows::rule::Beats;
use crate::rows::stamp::Stamp;
use crate::rows::store::Store;
use crate::session::loan::Loan;
use crate::session::pool::Pool;

/// A way of holding locks. A locker chooses one, once.
#[async_trait]
pub(crate) trait Strategy: Send + Sync {
    fn policy(&self) -> Policy;

    /// Whether a claim fails if it may not write this lock's row.
    fn needs_row(&self, _: &Store) -> bool {
        true
    }

    fn recovery(&self, server: &Server) -> Recovery;

    /// One attempt, which waits in the server for at most a slice of `wait`.
    async fn claim(&self, acquisition: &mut Acquisition, wait: Duration) -> Result<Step, Fault>;

    async fn renew(&self, acquisition: &mut Acquisition, renewal: Renewal) -> Proof;

    /// Asks whether the lock has lasted until after the work, and keeps it.
    async fn prove(&self, acquisition: &mut Acquisition) -> Proof {
        self.renew(acquisition, Renewal::LookOnly).await
    }

    /// Resolves if the server says, unasked, that the lock is gone. Cancel safe.
    async fn ended(&self, _: &mut Acquisition) -> Fault {
        std::future::pending().await
    }

    /// Tells `on_proof` whether the lock has lasted until after the work, and gives back whatever is
    /// still ours. An error says why a row may be left.
    async fn finish(
        &self,
        acquisition: &mut Acquisition,
        stamp: &Stamp,
        work: Work,
        on_proof: OnProof<'_>,
    ) -> Result<(), Fault>;
}

/// What the engine has to know of a way of holding locks.
#[derive(Clone, Copy)]
pub(crate) struct Policy {
    /// The time from one renewal to the next.
    pub interval: Duration,
    /// The same, after a renewal that got no answer.
    pub retry_interval: Duration,
    pub can_extend: bool,
    /// Closing the session frees the lock, and undoes any attempt on it. The server then hands it to
    /// a waiter. Otherwise the lock outlives its sessions, and waiters poll.
    pub ends_with_session: bool,
}

pub(crate) type OnProof<'a> = &'a mut (dyn FnMut(Proof) + Send);

/// All that one acquire has on the server, from its first attempt to its release.
pub(crate) struct Acquisition {
    pub plan: Arc<Plan>,
    pub loan: Loan,
    pub keys: HeldKeys,
    pub claim: Claim,
    /// How many heartbeats it has written.
    pub beats: u64,
}

impl Acquisition {
    pub fn new(pool: Arc<Pool>, plan: Arc<Plan>, beats: Beats) -> Result<Self, Fault> {
        let claim = Claim::new(pool.settings.clone(), plan.clone(), beats)?;
        Ok(Self { plan, loan: Loan::new(pool), keys: HeldKeys::default(), claim, beats: 0 })
    }
}

/// How long one confirmation is good for, counted from when it was sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Term {
    /// When the holder declares loss.
    pub give_up: Duration,
    /// The earliest that someone else can have the lock. The difference is for stopping the work.
    pub safe: Duration,
    pub why_it_ends: &'static str,
}

impl Term {
    /// For a lock that others may take once its holder has been silent for `timeout`.
    pub fn of_silence(timeout: Duration) -> Self {
        let why_it_ends = "the server has not confirmed it for two thirds of the heartbeat timeout";
        Self { give_up: timeout * 2 / 3, safe: timeout, why_it_ends }
    }
}

/// How long a dead holder keeps the lock, for people.
pub(crate) enum Recovery {
    Bounded(String),
    Unbounded(String),
}

pub(crate) enum Step {
    Granted(Grant),
    Blocked(Blocked),
}

pub(crate) struct Grant {
    /// When the last message that proved the lock was sent.
    pub confirmed: Moment,
    pub term: Option<Term>,
    pub stamp: Box<Stamp>,
    pub token: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Renewal {
    Routine,
    /// The guard has asked for it.
    Extension,
    /// The term has run out. All that matters is whether someone else may have the lock already.
    LookOnly,
}

/// What asking the server showed.
pub(crate) enum Proof {
    /// The lock is ours, and its term starts again from this moment.
    Renewed(Moment),
    /// It is ours, for the rest of its term.
    Held,
    /// The session, the lock or a row is gone, for this reason.
    Gone(String),
    Unknown(Fault),
}

/// How the work under a lock ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Work {
    /// The lock is given back before any has begun.
    None,
    Succeeded,
    /// It has returned, and has failed if a tagged session is still in a statement.
    Returned,
    /// Its guard was dropped. Its tagged sessions must be ended before the lock goes.
    Dropped,
    /// The same, and the next holder must wait for its suspects.
    Failed,
    /// The same, and there is nothing left to prove.
    Lost,
}

impl Work {
    pub fn may_have_left_statements(self) -> bool {
        !matches!(self, Self::None | Self::Succeeded)
    }
}
