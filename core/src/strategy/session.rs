//! Strategy `session`: the server's own lock, on one session that is never replaced. The row only
//! reports it.

use std::sync::{Arc, Once};
use std::time::Duration;

use async_trait::async_trait;

use super::attempt;
use super::contract::{
    Acquisition, Blocked, Grant, Proof, Recovery, Renewal, Step, Strategy, Term, Work,
};
use crate::adapter::{Fault, Server, log};
use crate::model::name::Name;
use crate::model::plan::Plan;
use crate::model::remedy::Remedy;
use crate::model::settings::Settings;
use crate::rows::claim::{Claim, Obstacle};
use crate::rows::orphans::{self, Orphans, Reach};
use crate::rows::stamp::{KeyRef, Stamp, Writer};
use crate::rows::store::Store;
use crate::session::bounded::BoundedSession;
use crate::session::safety;

const UNPROTECTED: &str =
    "if this process is killed, the next holder cannot end a statement that it leaves running";

pub(super) struct SessionLock {
    settings: Arc<Settings>,
    warned_of_no_row: Once,
}

impl SessionLock {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, warned_of_no_row: Once::new() }
    }

    async fn report(
        &self,
        claim: &mut Claim,
        session: &mut BoundedSession,
        plan: &Plan,
        slots: &[u32],
    ) -> Result<Option<(usize, Obstacle)>, Fault> {
        claim.start_afresh(session).await?;
        for (index, (name, &slot)) in plan.names.iter().zip(slots).enumerate() {
            let store = Store::of(session, name);
            let stamp = claim.stamp(writer(session, plan, name, slot));
            match claim.take_row(session, &store, slot, stamp, None).await {
                Ok(None) => {}
                Ok(Some(obstacle)) => return Ok(Some((index, obstacle))),
                Err(fault) => self.go_on_without_row(session, &store, fault)?,
            }
        }
        attempt::look_in_other_schemas(claim, session, plan, slots).await
    }

    fn go_on_without_row(
        &self,
        session: &BoundedSession,
        store: &Store,
        fault: Fault,
    ) -> Result<(), Fault> {
        let name = &store.name;
        if self.needs_row(name) || !fault.leaves_no_row() {
            let way_out = |remedy: Remedy| {
                remedy
                    .text("; if no stock Liquibase has to see the lock, set ")
                    .setting("ignore-table-lock")
            };
            return Err(attempt::explain(session, &store.table, fault, way_out));
        }
        self.warned_of_no_row.call_once(|| {
            log::warn(format!(
                "lock {name} is held, but cannot be reported in its table: {fault}; a table or lease \
                 lock may not see it, and {UNPROTECTED}"
            ));
        });
        Ok(())
    }
}

fn writer(session: &BoundedSession, plan: &Plan, name: &Name, slot: u32) -> Writer {
    let key = KeyRef::of(&session.key(name, slot));
    Writer::Session { mode: plan.mode, session: session.id(), key }
}

/// Whatever the server or the connection says but yes, the lock can no longer be relied on.
fn proof_from(fault: Fault) -> Proof {
    if fault.is_silence { Proof::Unknown(fault) } else { Proof::Gone(fault.message) }
}

#[async_trait]
impl Strategy for SessionLock {
    fn term(&self, server: &Server) -> Option<Term> {
        let silence = server.capabilities.longest_silence.unwrap_or(Duration::MAX);
        Some(Term::of_silence(self.settings.timing.timeout.min(silence)))
    }

    fn interval(&self) -> Duration {
        self.settings.timing.ping_interval()
    }

    fn rests_on_native_lock(&self) -> bool {
        true
    }

    /// Only the changelog lock does, since stock Liquibase sees nothing else.
    fn needs_row(&self, name: &Name) -> bool {
        name.is_changelog() && !self.settings.config.ignore_table_lock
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
        if !keys.advance(session, plan, wait).await? {
            return Ok(Step::Blocked(Blocked { index: keys.slots.len(), row: None }));
        }
        let slots = std::mem::take(keys).slots;
        if self.settings.reports()
            && let Some((index, obstacle)) = self.report(claim, session, plan, &slots).await?
        {
            return attempt::step_back(claim, session, index, obstacle).await;
        }
        let token = attempt::draw_token(session, plan).await?;
        if self.settings.reports() {
            // The lock must have outlasted the rows and the token.
            session.ping().await?;
        } else {
            session.ping_if_due().await?;
            if plan.tags_sessions && session.server().capabilities.end_sessions {
                let warning = format!("no-report leaves no row: {UNPROTECTED}");
                self.warned_of_no_row.call_once(|| log::warn(warning));
            }
        }
        Ok(Step::Granted(Grant {
            confirmed: session.confirmed(),
            term: self.term(session.server()),
            stamp: claim.stamp(writer(session, plan, &plan.names[0], slots[0])),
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

    async fn prove(&self, acquisition: &mut Acquisition, stamp: &Stamp, work: Work) -> Proof {
        let has_rows = !acquisition.claim.rows.is_empty();
        let ask = async {
            let session = acquisition.loan.current()?;
            let has_orphans = work == Work::Failed && orphans::may_exist(session, stamp);
            // With nothing to do before it, the unlock is its own proof.
            if has_orphans || has_rows { session.ping().await } else { session.unlock_to(0).await }
        };
        ask.await.map_or_else(proof_from, |()| Proof::Held)
    }

    /// The native locks go in any case. A row that is left is stale, and the next claimant removes it.
    async fn release(
        &self,
        acquisition: &mut Acquisition,
        stamp: &Stamp,
        work: Work,
    ) -> Result<(), Fault> {
        let Acquisition { loan, claim, .. } = acquisition;
        let session = loan.current()?;
        let clear = async {
            if work == Work::Failed
                && let Orphans::Left(reason) =
                    orphans::end(session, stamp, Reach::WholeServer).await?
            {
                return Err(reason);
            }
            claim.rows.vacate(session).await
        };
        let cleared = clear.await;
        // If this fails the session is closed, which unlocks as well.
        let _ = session.unlock_to(0).await;
        cleared
    }
}
