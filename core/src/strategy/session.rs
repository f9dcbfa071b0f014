//! Strategy `session`: the server's own lock, on one session that is never replaced. The row only
//! reports it.

use std::sync::{Arc, Once};
use std::time::Duration;

use async_trait::async_trait;

use super::attempt;
use super::contract::{
    Acquisition, Blocked, Grant, OnProof, Proof, Recovery, Renewal, Step, Strategy, Term, Work,
};
use super::release::{self, proof_from};
use crate::adapter::{Fault, Server, log};
use crate::model::name::Name;
use crate::model::plan::Plan;
use crate::model::remedy::Remedy;
use crate::model::settings::Settings;
use crate::rows::claim::{Claim, Obstacle};
use crate::rows::shortcut::Shortcut;
use crate::rows::stamp::{KeyRef, Stamp, Writer};
use crate::rows::store::Store;
use crate::session::bounded::BoundedSession;
use crate::session::home::Subject;
use crate::session::safety;

const UNPROTECTED: &str = "if this process is killed, the next holder will not know of a statement that it leaves running";

/// How the writing of the rows ended.
enum Report {
    /// A ping has followed it.
    Confirmed,
    Written,
    Blocked(usize, Obstacle),
}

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
    ) -> Result<Report, Fault> {
        session.find_home(Subject::of(plan)).await?;
        let stamps = stamps(claim, session, plan, slots);
        let shortcut = claim.take_free_rows(session, slots, stamps).await.map_err(|fault| {
            let table = Store::of(session, &plan.names[0]).table;
            attempt::explain(session, &table, fault, |remedy| remedy)
        })?;
        let in_the_way = match shortcut {
            Shortcut::Confirmed => return Ok(Report::Confirmed),
            Shortcut::Written(crowded) => {
                self.judge_neighbours(claim, session, plan, slots, crowded).await?
            }
            Shortcut::Missed => self.take_each_row(claim, session, plan, slots).await?,
        };
        let in_the_way = match in_the_way {
            None => claim.look_elsewhere(session, slots).await?,
            found => found,
        };
        Ok(in_the_way.map_or(Report::Written, |(index, obstacle)| Report::Blocked(index, obstacle)))
    }

    async fn judge_neighbours(
        &self,
        claim: &mut Claim,
        session: &mut BoundedSession,
        plan: &Plan,
        slots: &[u32],
        crowded: Vec<usize>,
    ) -> Result<Option<(usize, Obstacle)>, Fault> {
        for index in crowded {
            let store = Store::of(session, &plan.names[index]);
            match claim.look_for_newcomers(session, &store, &claim.slot_text(slots[index])).await {
                Ok(None) => {}
                Ok(Some(obstacle)) => return Ok(Some((index, obstacle))),
                Err(fault) => self.go_on_without_row(session, &store, fault)?,
            }
        }
        Ok(None)
    }

    async fn take_each_row(
        &self,
        claim: &mut Claim,
        session: &mut BoundedSession,
        plan: &Plan,
        slots: &[u32],
    ) -> Result<Option<(usize, Obstacle)>, Fault> {
        let stamps = stamps(claim, session, plan, slots);
        if let Some(obstacle) = claim.look_for_unknown_run(session, &stamps[0]).await? {
            return Ok(Some((0, obstacle)));
        }
        for (index, stamp) in stamps.into_iter().enumerate() {
            let store = Store::of(session, &plan.names[index]);
            match claim.take_row(session, &store, slots[index], stamp, None).await {
                Ok(None) => {}
                Ok(Some(obstacle)) => return Ok(Some((index, obstacle))),
                Err(fault) => self.go_on_without_row(session, &store, fault)?,
            }
        }
        Ok(None)
    }

    fn go_on_without_row(
        &self,
        session: &BoundedSession,
        store: &Store,
        fault: Fault,
    ) -> Result<(), Fault> {
        let name = &store.name;
        if self.needs_row(store) || !fault.leaves_no_row() {
            let way_out = |remedy: Remedy| {
                remedy
                    .text("; if no stock Liquibase has to see the lock, set ")
                    .setting("ignore-table-lock")
            };
            return Err(attempt::explain(session, &store.table, fault, way_out));
        }
        self.warned_of_no_row.call_once(|| {
            log::warn(format!(
                "lock {name} is held, but cannot be reported in its table: {fault}; {UNPROTECTED}"
            ));
        });
        Ok(())
    }
}

fn stamps(claim: &Claim, session: &BoundedSession, plan: &Plan, slots: &[u32]) -> Vec<Stamp> {
    let stamp = |(name, &slot)| claim.stamp(writer(session, plan, name, slot));
    plan.names.iter().zip(slots).map(stamp).collect()
}

fn writer(session: &BoundedSession, plan: &Plan, name: &Name, slot: u32) -> Writer {
    let key = KeyRef::of(&session.key(name, slot));
    Writer::Session { mode: plan.mode, session: Box::new(session.id()), key }
}

#[async_trait]
impl Strategy for SessionLock {
    fn term(&self, server: &Server) -> Option<Term> {
        let timeout = self.settings.timing.timeout;
        Some(match server.capabilities.longest_silence {
            Some(silence) if silence < timeout => {
                let why_it_ends =
                    "the server has not confirmed it, and may soon drop a silent session";
                Term { why_it_ends, ..Term::of_silence(silence) }
            }
            _ => Term::of_silence(timeout),
        })
    }

    fn interval(&self) -> Duration {
        self.settings.timing.ping_interval()
    }

    fn rests_on_native_lock(&self) -> bool {
        true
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
        if !keys.advance(session, plan, wait).await? {
            return Ok(Step::Blocked(Blocked { index: keys.slots.len(), row: None }));
        }
        let slots = std::mem::take(keys).slots;
        claim.start_afresh(session).await?;
        let has_own_sessions = plan.tags_sessions || plan.sampler.is_some();
        let mut is_confirmed = true;
        if self.settings.reports() {
            match self.report(claim, session, plan, &slots).await? {
                Report::Confirmed => {}
                Report::Written => is_confirmed = false,
                Report::Blocked(index, obstacle) => {
                    return attempt::step_back(claim, session, index, obstacle).await;
                }
            }
        } else if has_own_sessions && session.server().capabilities.end_sessions {
            let warning = format!("no-report leaves no row: {UNPROTECTED}");
            self.warned_of_no_row.call_once(|| log::warn(warning));
        }
        let token = attempt::draw_token(session, plan).await?;
        session.show_presence().await?;
        // The lock must have outlasted the rows and the token.
        if is_confirmed && token.is_none() {
            session.ping_if_due().await?;
        } else {
            session.ping().await?;
        }
        let mut stamp = claim.stamp(writer(session, plan, &plan.names[0], slots[0]));
        stamp.key_space = plan.row_left_to_liquibase.then(|| session.key_space());
        Ok(Step::Granted(Grant {
            confirmed: session.confirmed(),
            term: self.term(session.server()),
            stamp: stamp.into(),
            token,
            previous: None,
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
        release::finish(acquisition, stamp, work, on_proof).await
    }
}
