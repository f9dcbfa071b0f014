//! One run's rows: what they say, keeping them fresh, and giving them up.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::adapter::Fault;
use crate::model::config::Strategy;
use crate::model::name::Name;
use crate::model::plan::Plan;
use crate::rows::rule::RowRule;
use crate::rows::stamp::{KeyRef, RunId, Stamp, Writer};
use crate::rows::store::{self, Expect, Freshness};
use crate::session::bounded::BoundedSession;
use crate::session::pool::Pool;

pub(crate) struct Claim {
    pub pool: Arc<Pool>,
    pub plan: Plan,
    pub(super) run: RunId,
    /// When this attempt began, in Unix seconds.
    since: u64,
    /// Earlier attempts whose claim went unanswered, and may yet commit.
    pub(super) unanswered: Vec<RunId>,
    pub(super) rule: RowRule,
    beats: u64,
    /// The rows that may be ours, as an index into the names and a slot. One is listed before its
    /// statement is sent, since a statement that goes unanswered may still have committed.
    pub(super) written: Vec<(usize, String)>,
}

impl Claim {
    pub fn new(pool: Arc<Pool>, plan: Plan, run: RunId) -> Self {
        let (rule, unanswered, written) = Default::default();
        Self { pool, plan, run, since: unix_seconds(), unanswered, rule, beats: 0, written }
    }

    /// Clears the last attempt's rows, and takes a new run id. A statement that clears one of them
    /// may still be on its way to the server, and must not match the rows of this attempt.
    pub async fn start_afresh(&mut self, session: &mut BoundedSession) -> Result<(), Fault> {
        self.vacate(session).await?;
        (self.run, self.since) = (RunId::new()?, unix_seconds());
        Ok(())
    }

    pub fn strategy(&self) -> Strategy {
        self.pool.settings.config.strategy
    }

    pub fn has_rows(&self) -> bool {
        !self.written.is_empty()
    }

    pub fn stamp(&self, session: &BoundedSession, name: &Name, slot: u32) -> Stamp {
        let settings = &self.pool.settings;
        let writer = match self.strategy() {
            Strategy::Session => Writer::Session {
                mode: self.plan.mode,
                session: session.session_id(),
                key: KeyRef::of(&session.key(name, slot)),
            },
            Strategy::Lease => Writer::Lease,
            _ if settings.config.heartbeat => {
                Writer::Heartbeat { timeout: settings.timing.timeout }
            }
            _ => Writer::Table,
        };
        Stamp {
            run: self.run.clone(),
            since: self.since,
            pid: self.plan.pid,
            tagged: self.plan.tags_sessions,
            writer,
        }
    }

    pub fn next_freshness(&mut self) -> Freshness {
        self.beats += 1;
        match self.strategy() {
            Strategy::Table if self.pool.settings.config.heartbeat => {
                Freshness::Heartbeat(self.run.beat(self.beats))
            }
            Strategy::Lease => Freshness::Lease(self.pool.settings.timing.ttl),
            _ => Freshness::None,
        }
    }

    /// False if a row is no longer ours.
    pub async fn refresh(
        &self,
        session: &mut BoundedSession,
        fresh: &Freshness,
    ) -> Result<bool, Fault> {
        for name in &self.plan.names {
            if !store::refresh(session, name, &self.run, fresh).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Clears the rows that are still ours. False if one was not.
    pub async fn vacate(&mut self, session: &mut BoundedSession) -> Result<bool, Fault> {
        let mut all_ours = true;
        while let Some((index, slot)) = self.written.last() {
            all_ours &=
                store::vacate(session, &self.plan.names[*index], slot, Expect::Run(&self.run))
                    .await?;
            self.written.pop();
        }
        Ok(all_ours)
    }
}

fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
