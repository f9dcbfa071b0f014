//! What `table` and `lease` share. The row is the lock, so any session will do for writing it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::contract::{
    Acquisition, Grant, OnProof, Proof, Recovery, Renewal, Step, Strategy, Term, Work,
};
use super::{aftermath, attempt};
use crate::adapter::{Fault, Server, log};
use crate::model::clock::Moment;
use crate::model::plan::Plan;
use crate::model::settings::Settings;
use crate::rows::claim::Obstacle;
use crate::rows::holders;
use crate::rows::layout::Freshness;
use crate::rows::orphans::{self, Orphans, Reach};
use crate::rows::stamp::{RunId, Stamp, Writer};
use crate::rows::store::Store;
use crate::session::bounded::BoundedSession;
use crate::session::calls::bounded;
use crate::session::home::Subject;
use crate::session::safety;

const RETRY_PAUSE: Duration = Duration::from_millis(100);
const ROW_GONE: &str = "its row was removed, replaced or has expired";
pub(super) const ANY_HOLDER: &str = "a killed, frozen or unplugged holder keeps the lock";

/// What one kind of row lock has of its own.
pub(super) trait RowKind: Send + Sync {
    fn writer(&self) -> Writer;

    fn term(&self) -> Option<Term>;

    fn interval(&self) -> Duration;

    /// What a claim or a renewal writes beside the stamp. `beat` counts them.
    fn freshness(&self, run: &RunId, beat: u64) -> Option<Freshness>;

    fn can_extend(&self) -> bool {
        false
    }

    fn recovery(&self) -> Recovery;
}

pub(super) struct RowLock<K> {
    pub settings: Arc<Settings>,
    pub kind: K,
}

impl<K: RowKind> RowLock<K> {
    fn next_freshness(&self, acquisition: &mut Acquisition) -> Option<Freshness> {
        acquisition.beats += 1;
        self.kind.freshness(&acquisition.claim.run, acquisition.beats)
    }

    /// A silent connection is given up while there is still time to try another.
    fn time_to_answer(&self, acquisition: &Acquisition) -> Duration {
        let mut limit = self.settings.timing.timeout / 4;
        if let Some(term) = self.kind.term() {
            limit = limit.min(term.give_up.saturating_sub(self.kind.interval()) / 2);
        }
        limit * u32::try_from(acquisition.plan.names.len().div_ceil(100)).unwrap_or(1)
    }

    /// Writes `fresh` to the rows or, without it, reads them.
    async fn touch(
        &self,
        acquisition: &mut Acquisition,
        fresh: Option<Freshness>,
        limit: Duration,
    ) -> Result<Proof, Fault> {
        let session = acquisition.loan.connected().await?;
        let (rows, sent) = (&acquisition.claim.rows, Moment::now());
        let (are_ours, proof) = match &fresh {
            Some(fresh) => {
                (bounded(limit, rows.refresh(session, fresh)).await?, Proof::Renewed(sent))
            }
            None => (bounded(limit, rows.are_there(session)).await?, Proof::Held),
        };
        Ok(if are_ours { proof } else { Proof::Gone(ROW_GONE.to_owned()) })
    }

    async fn take_rows(
        &self,
        acquisition: &mut Acquisition,
    ) -> Result<Option<(usize, Obstacle)>, Fault> {
        let fresh = self.next_freshness(acquisition);
        let Acquisition { plan, loan, claim, .. } = acquisition;
        let session = loan.current()?;
        // That holder's work may need its schema empty, so no table is created beside it.
        if let Some(busy) = self.find_session_holder(session, plan).await? {
            return Ok(Some(busy));
        }
        session.find_home(Subject::of(plan)).await?;
        for (index, name) in plan.names.iter().enumerate() {
            let (store, stamp) = (Store::of(session, name), claim.stamp(self.kind.writer()));
            match claim.take_row(session, &store, 1, stamp, fresh.as_ref()).await {
                Ok(None) => {}
                Ok(Some(obstacle)) => return Ok(Some((index, obstacle))),
                Err(fault) => {
                    return Err(attempt::explain(session, &store.table, fault, |remedy| remedy));
                }
            }
        }
        match claim.look_elsewhere(session, &vec![1; plan.names.len()]).await? {
            None => self.find_session_holder(session, plan).await,
            busy => Ok(busy),
        }
    }

    /// A `session` holder may have no row. It takes its key and then looks for ours, so a look for
    /// its key after our rows are written makes at least one of the two step back.
    async fn find_session_holder(
        &self,
        session: &mut BoundedSession,
        plan: &Plan,
    ) -> Result<Option<(usize, Obstacle)>, Fault> {
        if safety::distrust(session.server(), &self.settings.config).is_some() {
            return Ok(None);
        }
        Ok(holders::first_held(session, &plan.names).await?.map(|index| (index, Obstacle::Live)))
    }
}

#[async_trait]
impl<K: RowKind> Strategy for RowLock<K> {
    fn term(&self, _: &Server) -> Option<Term> {
        self.kind.term()
    }

    fn interval(&self) -> Duration {
        self.kind.interval()
    }

    fn retry_interval(&self) -> Duration {
        if self.settings.config.heartbeat {
            RETRY_PAUSE.min(self.interval() / 10)
        } else {
            self.interval()
        }
    }

    fn rests_on_native_lock(&self) -> bool {
        false
    }

    fn can_extend(&self) -> bool {
        self.kind.can_extend()
    }

    fn recovery(&self, _: &Server) -> Recovery {
        self.kind.recovery()
    }

    async fn claim(&self, acquisition: &mut Acquisition, _: Duration) -> Result<Step, Fault> {
        let mut confirmed = Moment::now();
        acquisition.claim.start_afresh(acquisition.loan.current()?).await?;
        if let Some((index, obstacle)) = self.take_rows(acquisition).await? {
            let session = acquisition.loan.current()?;
            return attempt::step_back(&mut acquisition.claim, session, index, obstacle).await;
        }
        let token = attempt::draw_token(acquisition.loan.current()?, &acquisition.plan).await?;
        // The rows must have outlasted the token, and a slow claim has used up some of its term.
        if token.is_some() || confirmed.elapsed() >= self.settings.timing.ping_interval() {
            let fresh = self.next_freshness(acquisition);
            confirmed = Moment::now();
            if let Proof::Gone(_) = self.touch(acquisition, fresh, Duration::MAX).await? {
                let session = acquisition.loan.current()?;
                return attempt::step_back(&mut acquisition.claim, session, 0, Obstacle::Live)
                    .await;
            }
        }
        let stamp = acquisition.claim.stamp(self.kind.writer());
        Ok(Step::Granted(Grant {
            confirmed,
            term: self.kind.term(),
            stamp: stamp.into(),
            token,
            previous: None,
        }))
    }

    /// Without a heartbeat the rows are only read, so that the holder hears of a forced clear.
    async fn renew(&self, acquisition: &mut Acquisition, renewal: Renewal) -> Proof {
        let writes = match renewal {
            Renewal::Routine => self.settings.config.heartbeat,
            Renewal::Extension => true,
            Renewal::LookOnly => false,
        };
        let fresh = if writes { self.next_freshness(acquisition) } else { None };
        let limit = self.time_to_answer(acquisition);
        self.touch(acquisition, fresh, limit).await.unwrap_or_else(Proof::Unknown)
    }

    /// Clearing a row would prove it too, but not once that had to be tried twice.
    async fn prove(&self, acquisition: &mut Acquisition) -> Proof {
        let mut retries = Retries::new(&self.settings);
        loop {
            match self.renew(acquisition, Renewal::LookOnly).await {
                Proof::Unknown(fault) if retries.pause_after(&fault).await => {}
                proof => return proof,
            }
        }
    }

    async fn finish(
        &self,
        acquisition: &mut Acquisition,
        stamp: &Stamp,
        mut work: Work,
        on_proof: OnProof<'_>,
    ) -> Result<(), Fault> {
        if work != Work::Lost {
            let proof = self.prove(acquisition).await;
            if let Proof::Gone(_) = proof {
                work = Work::Lost;
            }
            on_proof(proof);
        }
        let session = acquisition.loan.current();
        let has_orphans = session
            .map_or(stamp.tagged || stamp.notes.is_some(), |it| orphans::may_exist(it, stamp));
        if work != Work::Succeeded
            && has_orphans
            && let Orphans::Left(reason) = end_orphans(acquisition, stamp, work).await
        {
            // A row that lapses is left for the next claimant to see to. One that cannot would stick.
            if self.kind.term().is_some() {
                return Err(reason);
            }
            log::warn(reason.to_string());
        }
        vacate_on_any_session(acquisition).await
    }
}

async fn end_orphans(acquisition: &mut Acquisition, stamp: &Stamp, work: Work) -> Orphans {
    let mut retries = Retries::new(&acquisition.loan.pool.settings);
    loop {
        let attempt = async {
            let session = acquisition.loan.connected().await?;
            let ended = orphans::end(session, stamp, Reach::WholeServer).await?;
            if let Orphans::Gone(_) = ended {
                aftermath::see_to_suspects(acquisition, stamp, work).await?;
            }
            Ok(ended)
        };
        match attempt.await {
            Ok(orphans) => return orphans,
            Err(fault) if retries.pause_after(&fault).await => {}
            Err(fault) => return Orphans::Left(fault),
        }
    }
}

/// Clears the rows that are still ours, through passing faults.
pub(crate) async fn vacate_on_any_session(acquisition: &mut Acquisition) -> Result<(), Fault> {
    let Acquisition { loan, claim, .. } = acquisition;
    let mut retries = Retries::new(&loan.pool.settings);
    loop {
        let attempt = async { claim.rows.vacate(loan.connected().await?).await };
        match attempt.await {
            Err(fault) if retries.pause_after(&fault).await => {}
            outcome => return outcome,
        }
    }
}

/// A step of a release is tried at least twice, and for a third of the timeout.
pub(crate) struct Retries {
    until: Instant,
    has_retried: bool,
}

impl Retries {
    pub fn new(settings: &Settings) -> Self {
        Self { until: Instant::now() + settings.timing.timeout / 3, has_retried: false }
    }

    /// False if there is to be no further try.
    pub async fn pause_after(&mut self, fault: &Fault) -> bool {
        if !fault.is_retryable() || (self.has_retried && Instant::now() >= self.until) {
            return false;
        }
        self.has_retried = true;
        sleep(RETRY_PAUSE).await;
        true
    }
}
