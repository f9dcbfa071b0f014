//! Strategy `session`: the server's own lock, on one session that is never replaced. The row only
//! reports it.

use std::sync::{Arc, Once};
use std::time::Duration;

use async_trait::async_trait;

use super::attempt;
use super::contract::{
    Acquisition, Grant, OnProof, Policy, Proof, Recovery, Renewal, Step, Strategy, Term, Work,
};
use super::unlock::{self, proof_from};
use crate::adapter::{Fault, Server, log};
use crate::model::name::Name;
use crate::model::plan::Plan;
use crate::model::settings::Settings;
use crate::rows::claim::Claim;
use crate::rows::obstacle::Blocked;
use crate::rows::stamp::{KeyRef, Stamp, Writer};
use crate::rows::store::Store;
use crate::session::bounded::BoundedSession;
use crate::session::home::Subject;
use crate::session::safety;

const UNPROTECTED: &str = "if this process is killed, the next holder will not know of a statement that it leaves running";

pub(super) struct SessionLock {
    settings: Arc<Settings>,
    warned_of_no_row: Once,
}

impl SessionLock {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, warned_of_no_row: Once::new() }
    }

    fn term(&self, server: &Server) -> Term {
        let timeout = self.settings.timing.timeout;
        match server.capabilities.longest_silence {
            Some(silence) if silence < timeout => {
                let why_it_ends =
                    "the server has not confirmed it, and may soon drop a silent session";
                Term { why_it_ends, ..Term::of_silence(silence) }
            }
            _ => Term::of_silence(timeout),
        }
    }

    /// Writes a row for each key that is held, or says what is in the way.
    async fn claim_rows(
        &self,
        claim: &mut Claim,
        session: &mut BoundedSession,
        plan: &Plan,
        slots: &[u32],
    ) -> Result<Option<Blocked>, Fault> {
        if !self.settings.reports() {
            let has_own_sessions = plan.tags_sessions || plan.sampler.is_some();
            if has_own_sessions && session.server().capabilities.end_sessions {
                self.warn_of_no_row("no-report leaves no row:");
            }
            return Ok(None);
        }
        session.find_home(Subject::of(plan)).await?;
        let row = |(index, &slot)| {
            claim.row(session, index, slot, writer(session, plan, &plan.names[index], slot))
        };
        let wanted = Vec::from_iter(slots.iter().enumerate().map(row));
        let on_fault =
            |session: &_, fault| self.go_on_without_row(session, &wanted[0].store, fault);
        claim.take_rows(session, &wanted, None, &on_fault).await
    }

    fn go_on_without_row(
        &self,
        session: &BoundedSession,
        store: &Store,
        fault: Fault,
    ) -> Result<(), Fault> {
        if !fault.leaves_no_row() {
            return Err(attempt::explain(session, &store.table, fault));
        }
        if self.needs_row(store) {
            let fault = attempt::explain(session, &store.table, fault);
            let remedy = fault.remedy.clone().unwrap_or_default();
            let remedy = remedy.text("; if no stock Liquibase has to see the lock, set ");
            return Err(fault.with_remedy(remedy.setting("ignore-table-lock")));
        }
        let name = &store.name;
        self.warn_of_no_row(&format!(
            "lock {name} is held, but cannot be reported in its table: {fault};"
        ));
        Ok(())
    }

    fn warn_of_no_row(&self, cause: &str) {
        self.warned_of_no_row.call_once(|| log::warn(format!("{cause} {UNPROTECTED}")));
    }
}

fn writer(session: &BoundedSession, plan: &Plan, name: &Name, slot: u32) -> Writer {
    let key = KeyRef::of(&session.key(name, slot));
    Writer::Session { mode: plan.mode, session: Box::new(session.id()), key }
}

#[async_trait]
impl Strategy for SessionLock {
    fn policy(&self) -> Policy {
        let interval = self.settings.timing.ping_interval();
        Policy { interval, retry_interval: interval, can_extend: false, ends_with_session: true }
    }

    /// Only in Liquibase's table, since stock Liquibase sees nothing else.
    fn needs_row(&self, store: &Store) -> bool {
        store.is_liquibases() && !self.settings.config.ignore_table_lock
    }

    fn recovery(&self, server: &Server) -> Recovery {
        let killed = "a killed holder frees the lock at once";
        if !server.capabilities.idle_limit {
            return Recovery::Unbounded(format!("{killed}; {}", server.without_idle_limit));
        }
        let timeout = humantime::format_duration(self.settings.timing.timeout);
        Recovery::Bounded(format!("{killed}; a frozen or unplugged one within {timeout}"))
    }

    async fn claim(&self, acquisition: &mut Acquisition, wait: Duration) -> Result<Step, Fault> {
        let Acquisition { plan, loan, keys, claim, .. } = acquisition;
        let session = loan.current()?;
        safety::check_locks(session.server(), &self.settings.config, plan)?;
        while !keys.advance(session, plan, wait).await? {
            if !claim.end_deserted(session).await? {
                return Ok(Step::Blocked(Blocked { index: keys.slots.len(), row: None }));
            }
        }
        // The session has the keys now. If this attempt steps back, the next starts from the first.
        let slots = std::mem::take(keys).slots;
        claim.start_afresh(session).await?;
        if let Some(blocked) = self.claim_rows(claim, session, plan, &slots).await? {
            return attempt::step_back(acquisition, blocked).await;
        }
        let token = attempt::draw_token(session, plan).await?;
        session.show_presence().await?;
        // The keys must have outlasted the rows and the token.
        session.confirm().await?;
        let mut stamp = claim.stamp(writer(session, plan, &plan.names[0], slots[0]));
        stamp.key_space = plan.row_left_to_liquibase.then(|| session.key_space());
        Ok(Step::Granted(Grant {
            confirmed: session.confirmed(),
            term: Some(self.term(session.server())),
            stamp: stamp.into(),
            token,
        }))
    }

    async fn renew(&self, acquisition: &mut Acquisition, _: Renewal) -> Proof {
        // It is waited for past the term, since its failure would cut the time to stop the work.
        let ping = async {
            let session = acquisition.loan.current()?;
            session.ping_within(self.settings.timing.timeout).await?;
            Ok(Proof::Renewed(session.confirmed()))
        };
        ping.await.unwrap_or_else(proof_from)
    }

    async fn ended(&self, acquisition: &mut Acquisition) -> Fault {
        match acquisition.loan.current() {
            Ok(session) => session.ended().await,
            Err(fault) => fault,
        }
    }

    async fn finish(
        &self,
        acquisition: &mut Acquisition,
        stamp: &Stamp,
        work: Work,
        on_proof: OnProof<'_>,
    ) -> Result<(), Fault> {
        unlock::finish(acquisition, stamp, work, on_proof).await
    }
}
