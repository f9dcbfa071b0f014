//! What the rows of others mean for a claimant.

use std::sync::Arc;

use super::holders;
use super::layout::{self, Row};
use super::obstacle::{Blocked, Obstacle};
use super::own::OwnRow;
use super::rule::{Found, RowRule, Ruling};
use super::sql::{self, or_if};
use super::store::{self, Store};
use crate::adapter::{Answer, Fault, FaultKind, log};
use crate::model::holder::Mode;
use crate::model::plan::Plan;
use crate::model::settings::Settings;
use crate::session::bounded::BoundedSession;

/// Explains a fault on the lock's own table, or lets the claim go on without a row.
pub(crate) type OnFault<'a> = &'a (dyn Fn(&BoundedSession, Fault) -> Result<(), Fault> + Sync);

pub(super) enum Way {
    /// With the rows that are to be written.
    Clear(Vec<OwnRow>),
    /// A row has changed since it was read.
    Changed,
    Blocked(Blocked),
}

pub(super) struct Rivals {
    pub rule: RowRule,
    plan: Arc<Plan>,
    ignores_foreign: bool,
    has_warned: bool,
}

impl Rivals {
    pub fn new(rule: RowRule, settings: &Settings, plan: Arc<Plan>) -> Self {
        Self { rule, plan, ignores_foreign: settings.config.ignore_table_lock, has_warned: false }
    }

    /// Removes the dead among the rows that were `found` for each of `wanted`.
    pub async fn judge_first(
        &mut self,
        session: &mut BoundedSession,
        wanted: &[OwnRow],
        found: &[Vec<Row>],
    ) -> Result<Way, Fault> {
        let mut rivals = Vec::new();
        for (own, rows) in wanted.iter().zip(found) {
            let rows = rows.iter().filter(|row| row.conflicts_with(&own.slot));
            rivals.extend(rows.map(|row| (&own.store, row)));
        }
        self.judge(session, wanted, &rivals).await
    }

    /// Where a rival's row can appear although `written` are in place. Neither a key nor the primary
    /// key stands between a reader and a row lock, or a run from before the default schema moved.
    pub fn stores_to_read(&self, session: &BoundedSession, written: &[OwnRow]) -> Vec<Store> {
        let has_key_alone = |row: &OwnRow| row.stamp.is_report() && self.plan.mode != Mode::Shared;
        let own = written.iter().filter(|row| row.store.has_slots() && !has_key_alone(row));
        let others = self.plan.names.iter().flat_map(|name| Store::others(session, name));
        let mut others = Vec::from_iter(others);
        others.sort_by_key(|store| (store.table.schema.clone(), store.table.name.clone()));
        own.map(|row| row.store.clone()).chain(others).collect()
    }

    /// Takes the answer to the read of each batch of those.
    pub async fn judge_late(
        &mut self,
        session: &mut BoundedSession,
        wanted: &[OwnRow],
        answers: impl Iterator<Item = (&[Store], Result<Answer, Fault>)>,
        on_fault: OnFault<'_>,
    ) -> Result<Option<Blocked>, Fault> {
        let mut first = None;
        for (batch, answer) in answers {
            let is_own = batch[0] == wanted[self.index_of(&batch[0])].store;
            let judged = async {
                let found = async { store::rows_in(session, batch, answer?.into_rows()).await };
                let found = or_if(FaultKind::MissingTable, found.await, Vec::new())?;
                let rivals = self.late_rivals(wanted, batch, &found);
                if !is_own {
                    return self.judge_elsewhere(session, &rivals).await;
                }
                Ok(match self.judge(session, wanted, &rivals).await? {
                    Way::Clear(_) => None,
                    Way::Changed => Some(self.blocked(&batch[0], Obstacle::Live)),
                    Way::Blocked(blocked) => Some(blocked),
                })
            };
            match judged.await {
                // The rest are judged too, so that the heartbeats of a set are watched side by side.
                Ok(blocked) => first = first.or(blocked),
                Err(fault) if is_own => on_fault(session, fault)?,
                // Then it was never this account's table.
                Err(fault) if fault.kind == FaultKind::Denied => session.require_sound()?,
                Err(fault) => return Err(sql::in_other_schema(session, &batch[0].table, fault)),
            }
        }
        Ok(first)
    }

    /// A reader also sees to the rows of dead readers, since a writer may never come.
    fn late_rivals<'a>(
        &self,
        wanted: &[OwnRow],
        stores: &'a [Store],
        found: &'a [Vec<Row>],
    ) -> Vec<Found<'a>> {
        let mut rivals = Vec::new();
        for (store, rows) in stores.iter().zip(found) {
            let own = &wanted[self.index_of(store)];
            let is_fellow = |row: &Row| *store == own.store && layout::is_readers(&row.slot);
            let rows = rows.iter().filter(|row| !row.is_own(&own.slot, &own.stamp.run));
            let rows = rows.filter(|row| row.conflicts_with(&own.slot) || is_fellow(row));
            rivals.extend(rows.map(|row| (store, row)));
        }
        rivals
    }

    async fn judge(
        &mut self,
        session: &mut BoundedSession,
        wanted: &[OwnRow],
        rivals: &[Found<'_>],
    ) -> Result<Way, Fault> {
        let rulings = self.rule.remove_dead(session, rivals).await?;
        let (mut is_free, mut has_changed) = (vec![true; wanted.len()], false);
        let mut refusal = Ok(());
        for (&(store, row), ruling) in rivals.iter().zip(rulings) {
            let index = self.index_of(store);
            let obstacle = match ruling {
                _ if !row.conflicts_with(&wanted[index].slot) => continue,
                Ruling::Removed => continue,
                Ruling::Changed => {
                    has_changed = true;
                    continue;
                }
                Ruling::Refused(fault) => {
                    refusal = Err(fault);
                    continue;
                }
                Ruling::Foreign if self.ignores_foreign => {
                    is_free[index] &= row.slot != wanted[index].slot;
                    continue;
                }
                Ruling::Foreign => Obstacle::Foreign,
                Ruling::Live => Obstacle::Live,
                Ruling::Orphans(reason) => Obstacle::Orphans(reason),
                Ruling::Doubt(reason) => return Ok(Way::Blocked(self.in_doubt(index, reason))),
            };
            return Ok(Way::Blocked(self.blocked(store, obstacle)));
        }
        if has_changed {
            return Ok(Way::Changed);
        }
        refusal?;
        let free = wanted.iter().zip(is_free).filter(|(_, is_free)| *is_free);
        Ok(Way::Clear(free.map(|(row, _)| row.clone()).collect()))
    }

    /// For the rows in one of [`Store::others`].
    async fn judge_elsewhere(
        &mut self,
        session: &mut BoundedSession,
        rivals: &[Found<'_>],
    ) -> Result<Option<Blocked>, Fault> {
        // Stock Liquibase's row there is about that schema.
        let rivals =
            Vec::from_iter(rivals.iter().copied().filter(|(_, row)| row.stamp().is_some()));
        let rulings = self.rule.remove_dead(session, &rivals).await?;
        for ((store, row), ruling) in rivals.into_iter().zip(rulings) {
            // Between two session locks the keys have decided.
            let is_decided =
                !session.held().is_empty() && row.stamp().is_some_and(|it| it.is_report());
            match ruling {
                Ruling::Removed => {}
                Ruling::Live if is_decided => {}
                Ruling::Changed
                    if is_decided && !has_row_of_same_run(session, store, row).await? => {}
                Ruling::Foreign if self.ignores_foreign => {}
                Ruling::Doubt(reason) => {
                    return Ok(Some(self.in_doubt(self.index_of(store), reason)));
                }
                // A second look stands in for the compare-and-swap.
                Ruling::Refused(refusal) if store.read(session).await?.contains(row) => {
                    self.warn_of_dead_row(store, &refusal);
                }
                _ => {
                    let holder = Box::new(holders::describe_in(session, store, row));
                    return Ok(Some(self.blocked(store, Obstacle::Elsewhere(holder))));
                }
            }
        }
        Ok(None)
    }

    fn index_of(&self, store: &Store) -> usize {
        self.plan.names.binary_search(&store.name).unwrap_or(0)
    }

    fn blocked(&self, store: &Store, obstacle: Obstacle) -> Blocked {
        Blocked { index: self.index_of(store), row: Some(obstacle) }
    }

    /// Also says so.
    pub fn in_doubt(&mut self, index: usize, reason: Fault) -> Blocked {
        self.rule.tell_of_doubt(&self.plan.names[index], &reason);
        Blocked { index, row: Some(Obstacle::Doubt(reason)) }
    }

    fn warn_of_dead_row(&mut self, store: &Store, refusal: &Fault) {
        if !std::mem::replace(&mut self.has_warned, true) {
            log::warn(format!(
                "a dead holder's row for lock {} in schema {:?} cannot be removed, and can delay \
                 every claim: {refusal}",
                store.name, store.table.schema
            ));
        }
    }
}

async fn has_row_of_same_run(
    session: &mut BoundedSession,
    store: &Store,
    row: &Row,
) -> Result<bool, Fault> {
    let Some(stamp) = row.stamp() else { return Ok(false) };
    Ok(store.read(session).await?.iter().any(|now| now.is_of(&stamp.run)))
}
