//! Claiming a row under the row rule.

use super::claim::Claim;
use crate::adapter::{Fault, FaultKind};
use crate::model::config::Strategy;
use crate::model::holder::Mode;
use crate::model::name::Name;
use crate::rows::rule::Outcome;
use crate::rows::store::{self, Expect, FIRST_SLOT, Row};
use crate::session::bounded::BoundedSession;

const RACES_BEFORE_BUSY: usize = 3;

/// Why a row kept the claimant out.
#[derive(Debug)]
pub(crate) enum Obstacle {
    Live,
    Foreign,
    Orphans(Fault),
}

enum Way {
    Clear,
    /// A foreign row that the settings ignore sits in our slot.
    ClearButTaken,
    Changed,
    Blocked(Obstacle),
}

impl Claim {
    /// Claims the row of the name at `index`, or says what is in the way.
    pub async fn take_row(
        &mut self,
        session: &mut BoundedSession,
        index: usize,
        slot: u32,
    ) -> Result<Option<Obstacle>, Fault> {
        let name = self.plan.names[index].clone();
        let is_optional = self.strategy() == Strategy::Session
            && (!name.is_changelog() || self.pool.settings.config.ignore_table_lock);
        match self.try_take_row(session, &name, index, slot).await {
            Err(fault) if fault.kind == FaultKind::Denied && is_optional => {
                self.written.retain(|(written, _)| *written != index);
                self.pool.warned_of_no_report.call_once(|| {
                    tracing::warn!(
                        "lock {name} is held, but cannot be reported in its table: {fault}"
                    );
                });
                Ok(None)
            }
            Err(fault) if fault.kind == FaultKind::Denied && fault.help.is_none() => {
                let table = session.dialect.qualify(&store::table_of(session, &name));
                let mut help = format!("let this account create {table}, or read and write it");
                if self.strategy() == Strategy::Session {
                    help += "; if no stock Liquibase has to see the lock, set --ignore-table-lock";
                }
                Err(fault.with_help(help))
            }
            outcome => outcome,
        }
    }

    async fn try_take_row(
        &mut self,
        session: &mut BoundedSession,
        name: &Name,
        index: usize,
        slot: u32,
    ) -> Result<Option<Obstacle>, Fault> {
        let own_slot = if self.plan.mode == Mode::Shared {
            format!("r{}", self.run)
        } else {
            slot.to_string()
        };
        for _ in 0..RACES_BEFORE_BUSY {
            let rows = store::prepare(session, name).await?;
            match self.clear_the_way(session, name, &own_slot, &rows).await? {
                Way::Clear => {}
                Way::ClearButTaken => return Ok(None),
                Way::Changed => continue,
                Way::Blocked(obstacle) => return Ok(Some(obstacle)),
            }
            self.written.push((index, own_slot.clone()));
            if self.plan.row_left_to_liquibase {
                return Ok(None);
            }
            let text = self.stamp(session, name, slot).row_text(&self.pool.settings.owner);
            if !self.occupy(session, name, &own_slot, &text).await? {
                continue;
            }
            // No native key or primary key stands between a reader and a row lock. Each writes its
            // own row and then looks for the other's, so at least one of them steps back.
            if name.is_changelog()
                || (self.strategy() == Strategy::Session && self.plan.mode != Mode::Shared)
            {
                return Ok(None);
            }
            let mut newcomers = store::read(session, name).await?;
            newcomers.retain(|row| row.slot != own_slot);
            return Ok(match self.clear_the_way(session, name, &own_slot, &newcomers).await? {
                Way::Clear | Way::ClearButTaken => None,
                Way::Changed => Some(Obstacle::Live),
                Way::Blocked(obstacle) => Some(obstacle),
            });
        }
        Ok(Some(Obstacle::Live))
    }

    /// Writes the row that was listed last, and takes it off the list if it surely was not written.
    async fn occupy(
        &mut self,
        session: &mut BoundedSession,
        name: &Name,
        slot: &str,
        text: &str,
    ) -> Result<bool, Fault> {
        self.unanswered.push(self.run.clone());
        let outcome = store::occupy(session, name, slot, text, &self.next_freshness()).await;
        if !session.in_doubt() {
            self.unanswered.pop();
        }
        if outcome.as_ref().map_or_else(|fault| fault.kind == FaultKind::Denied, |took| !took) {
            self.written.pop();
        }
        outcome
    }

    /// Starts the clock on the heartbeats of the names after `index`. Watched one after another,
    /// each row of a dead holder's set would take a whole timeout.
    pub async fn watch_rest(
        &mut self,
        session: &mut BoundedSession,
        index: usize,
    ) -> Result<(), Fault> {
        if self.rule.saw_new_beat {
            for name in &self.plan.names[index + 1..] {
                store::read(session, name).await?.iter().for_each(|row| self.rule.watch(name, row));
            }
            self.rule.saw_new_beat = false;
        }
        Ok(())
    }

    async fn clear_the_way(
        &mut self,
        session: &mut BoundedSession,
        name: &Name,
        own_slot: &str,
        rows: &[Row],
    ) -> Result<Way, Fault> {
        let (settings, mut way) = (&self.pool.settings, Way::Clear);
        for row in rows.iter().filter(|row| slots_conflict(own_slot, &row.slot)) {
            if let Some(stamp) = row.stamp().filter(|stamp| self.unanswered.contains(&stamp.run)) {
                // Our own statement from an earlier attempt, which committed late.
                store::vacate(session, name, &row.slot, Expect::Run(&stamp.run)).await?;
                continue;
            }
            match self.rule.remove_if_dead(session, settings, name, row).await? {
                Outcome::Removed | Outcome::Harmless => {}
                Outcome::Changed => return Ok(Way::Changed),
                Outcome::Live => return Ok(Way::Blocked(Obstacle::Live)),
                Outcome::Orphans(reason) => return Ok(Way::Blocked(Obstacle::Orphans(reason))),
                Outcome::Foreign if !settings.config.ignore_table_lock => {
                    return Ok(Way::Blocked(Obstacle::Foreign));
                }
                Outcome::Foreign if row.slot == own_slot => way = Way::ClearButTaken,
                Outcome::Foreign => {}
            }
        }
        Ok(way)
    }
}

/// A reader's slot starts with `r`. Readers share the first slot's key.
fn slots_conflict(ours: &str, theirs: &str) -> bool {
    ours == theirs
        || (ours == FIRST_SLOT && theirs.starts_with('r'))
        || (theirs == FIRST_SLOT && ours.starts_with('r'))
}
