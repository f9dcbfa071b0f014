//! What `table` and `lease` share. The row is the lock, so any session will do for writing it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::contract::{
    Acquisition, Grant, OnProof, Policy, Proof, Recovery, Renewal, Step, Strategy, Term, Work,
};
use super::retries::{RETRY_PAUSE, Retries};
use super::row_kind::RowKind;
use super::{aftermath, attempt};
use crate::adapter::{Fault, Server, log};
use crate::model::clock::Moment;
use crate::model::plan::Plan;
use crate::model::settings::Settings;
use crate::rows::holders;
use crate::rows::layout::Freshness;
use crate::rows::obstacle::Blocked;
use crate::rows::orphans::{self, Orphans, Reach};
use crate::rows::stamp::Stamp;
use crate::session::bounded::BoundedSession;
use crate::session::calls::bounded;
use crate::session::home::Subject;
use crate::session::safety;

const ROW_GONE: &str = "its row was removed, replaced or has expired";

pub(super) struct RowLock {
    pub settings: Arc<Settings>,
    pub kind: RowKind,
}

impl RowLock {
    fn term(&self) -> Option<Term> {
        self.kind.term(self.settings.timing)
    }

    fn next_freshness(&self, acquisition: &mut Acquisition) -> Option<Freshness> {
        acquisition.beats += 1;
        self.kind.freshness(self.settings.timing, &acquisition.claim.run, acquisition.beats)
    }

    /// A silent connection is given up while there is still time to try another.
    fn time_to_answer(&self, acquisition: &Acquisition) -> Duration {
        let mut limit = self.settings.timing.timeout / 4;
        if let Some(term) = self.term() {
            limit = limit.min(term.give_up.saturating_sub(self.policy().interval) / 2);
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
            None => (bounded(limit, rows.count_found(session)).await? == rows.0.len(), Proof::Held),
        };
        Ok(if are_ours { proof } else { Proof::Gone(ROW_GONE.to_owned()) })
    }

    async fn take_rows(&self, acquisition: &mut Acquisition) -> Result<Option<Blocked>, Fault> {
        let fresh = self.next_freshness(acquisition);
        let Acquisition { plan, loan, claim, .. } = acquisition;
        let session = loan.current()?;
        // That holder's work may need its schema empty, so no table is created beside it.
        while let Some(busy) = self.find_session_holder(session, plan).await? {
            if !claim.end_deserted(session).await? {
                return Ok(Some(busy));
            }
        }
        session.find_home(Subject::of(plan)).await?;
        let row = |index| claim.row(session, index, 1, self.kind.writer(self.settings.timing));
        let wanted = Vec::from_iter((0..plan.names.len()).map(row));
        let table = &wanted[0].store.table;
        let explain = |session: &_, fault| Err(attempt::explain(session, table, fault));
        match claim.take_rows(session, &wanted, fresh.as_ref(), &explain).await? {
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
    ) -> Result<Option<Blocked>, Fault> {
        if safety::distrust(session.server(), &self.settings.config).is_some() {
            return Ok(None);
        }
        Ok(holders::first_held(session, &plan.names).await?.map(Blocked::by_live_row))
    }
}

#[async_trait]
impl Strategy for RowLock {
    fn policy(&self) -> Policy {
        let interval = self.kind.interval(self.settings.timing);
        let beats = self.settings.config.heartbeat;
        Policy {
            interval,
            retry_interval: if beats { RETRY_PAUSE.min(interval / 10) } else { interval },
            can_extend: self.kind == RowKind::Lease,
            ends_with_session: false,
        }
    }

    fn recovery(&self, _: &Server) -> Recovery {
        self.kind.recovery(self.settings.timing)
    }

    async fn claim(&self, acquisition: &mut Acquisition, _: Duration) -> Result<Step, Fault> {
        let mut confirmed = Moment::now();
        acquisition.claim.start_afresh(acquisition.loan.current()?).await?;
        if let Some(blocked) = self.take_rows(acquisition).await? {
            return attempt::step_back(acquisition, blocked).await;
        }
        let token = attempt::draw_token(acquisition.loan.current()?, &acquisition.plan).await?;
        // The rows must have outlasted the token, and a slow claim has used up some of its term.
        if token.is_some() || confirmed.elapsed() >= self.settings.timing.ping_interval() {
            let fresh = self.next_freshness(acquisition);
            confirmed = Moment::now();
            if let Proof::Gone(_) = self.touch(acquisition, fresh, Duration::MAX).await? {
                return attempt::step_back(acquisition, Blocked::by_live_row(0)).await;
            }
        }
        let stamp = acquisition.claim.stamp(self.kind.writer(self.settings.timing));
        Ok(Step::Granted(Grant { confirmed, term: self.term(), stamp: stamp.into(), token }))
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
        if work.may_have_left_statements()
            && has_orphans
            && let Orphans::Left(reason) = end_orphans(acquisition, stamp, work).await
        {
            // A row that lapses is left for the next claimant to see to. One that cannot would stick.
            if self.term().is_some() {
                return Err(reason);
            }
            log::warn(reason.to_string());
        }
        attempt::vacate_on_any_session(acquisition).await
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
