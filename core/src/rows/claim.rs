//! Claiming a lock's rows under the row rule.

use std::sync::{Arc, Once};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::layout::{self, Expect, Freshness, NewRow, Row};
use super::orphans::Reach;
use super::own::{OwnRow, OwnRows};
use super::rule::{Beats, Outcome, RowRule};
use super::stamp::{RunId, Stamp, Writer};
use super::store::Store;
use super::suspects::{self, Among};
use super::{holders, sql};
use crate::adapter::{Fault, FaultKind, log, whole_seconds};
use crate::model::holder::{Holder, Mode};
use crate::model::notes::{Notes, Route, Stage};
use crate::model::plan::Plan;
use crate::model::settings::Settings;
use crate::session::bounded::BoundedSession;

const RACES_BEFORE_BUSY: usize = 3;

/// Why a row kept the claimant out.
#[derive(Debug)]
pub(crate) enum Obstacle {
    Live,
    Foreign,
    /// The sessions of a dead run.
    Orphans(Fault),
    /// The same, where waiting is all that can be done.
    Doubt(Fault),
    /// A row in one of [`Store::others`].
    Elsewhere(Box<Holder>),
}

enum Way {
    Clear,
    /// A foreign row that the settings ignore sits in our slot.
    ClearButTaken,
    Changed,
    Blocked(Obstacle),
}

pub(crate) struct Claim {
    pub(super) settings: Arc<Settings>,
    pub(super) plan: Arc<Plan>,
    pub run: RunId,
    /// When this attempt began, in Unix seconds.
    since: u64,
    notes: Option<Notes>,
    /// The stamps of earlier attempts whose claim went unanswered, and may yet commit.
    pub(super) unanswered: Vec<Stamp>,
    /// Only the first attempt writes unseen. If there is another, something is in the way.
    pub(super) must_read_first: bool,
    rule: RowRule,
    warned_of_dead_row: Once,
    pub rows: OwnRows,
    /// Reports that wait for the work to make a table.
    pub unwritten: Vec<OwnRow>,
    /// Stands in for the row that a killed run could not write, or dropped.
    unknown_run: Option<Stamp>,
}

impl Claim {
    pub fn new(settings: Arc<Settings>, plan: Arc<Plan>, beats: Beats) -> Result<Self, Fault> {
        Ok(Self {
            rule: RowRule::new(settings.clone(), beats).for_claimant(),
            settings,
            plan,
            run: RunId::new()?,
            since: unix_seconds(),
            notes: None,
            unanswered: Vec::new(),
            must_read_first: false,
            warned_of_dead_row: Once::new(),
            rows: OwnRows::default(),
            unwritten: Vec::new(),
            unknown_run: None,
        })
    }

    /// Clears the last attempt's rows, and takes a new run id. A statement that clears one of them
    /// may still be on its way to the server, and must not match the rows of this attempt.
    pub async fn start_afresh(&mut self, session: &mut BoundedSession) -> Result<(), Fault> {
        self.rows.vacate(session).await?;
        self.unwritten.clear();
        self.run = RunId::new()?;
        self.since = unix_seconds();
        self.notes = self.first_notes(session).await?;
        Ok(())
    }

    async fn first_notes(&self, session: &mut BoundedSession) -> Result<Option<Notes>, Fault> {
        let Some(origin) = session.origin().await? else { return Ok(None) };
        // MySQL tells its start only to the second, and notes from within that would seem to be from before.
        let early = origin.server_started.unwrap_or(0).saturating_sub(origin.now());
        if (1..=1000).contains(&early) {
            tokio::time::sleep(Duration::from_millis(early + 5)).await;
        }
        let route = if session.server().pooled {
            Route::POOLED
        } else {
            let tag_may_pass = self.plan.sampler.as_ref().is_some_and(|it| it.tag_may_pass);
            Route { tag_may_pass, has_any_address: false }
        };
        Ok(Some(Notes {
            route,
            since: origin.now(),
            account: origin.account,
            address: origin.address,
            server: origin.server,
            timeout_seconds: whole_seconds(self.settings.timing.timeout),
            stage: Stage::Running(None),
        }))
    }

    pub fn has_gone_unanswered(&self) -> bool {
        !self.unanswered.is_empty()
    }

    pub fn stamp(&self, writer: Writer) -> Stamp {
        Stamp {
            run: self.run.clone(),
            since: self.since,
            pid: self.plan.pid,
            tagged: self.plan.tags_sessions,
            writer,
            key_space: None,
            notes: self.notes.clone(),
        }
    }

    pub fn text_of(&self, stamp: &Stamp) -> String {
        stamp.row_text(&self.settings.owner, self.plan.program.as_deref())
    }

    /// Whether it has removed a row of the run with this tag, and said so.
    pub fn has_taken_over_from(&self, tag: &str) -> bool {
        self.rule.told_of.as_ref().is_some_and(|run| run.tag() == tag)
    }

    pub fn slot_text(&self, slot: u32) -> String {
        if self.plan.mode == Mode::Shared {
            layout::readers_slot(&self.run)
        } else {
            slot.to_string()
        }
    }

    /// Claims one row, or says what is in the way.
    pub async fn take_row(
        &mut self,
        session: &mut BoundedSession,
        store: &Store,
        slot: u32,
        stamp: Stamp,
        fresh: Option<&Freshness>,
    ) -> Result<Option<Obstacle>, Fault> {
        let slot = self.slot_text(slot);
        for _ in 0..RACES_BEFORE_BUSY {
            let own = OwnRow { store: store.clone(), slot: slot.clone(), stamp: stamp.clone() };
            let rows = if self.plan.table_left_to_liquibase {
                Some(store.read(session).await?)
            } else {
                store.layout().prepare(session, store, stamp.is_report()).await?
            };
            let Some(rows) = rows else {
                self.unwritten.push(own);
                return Ok(None);
            };
            match self.clear_the_way(session, store, &slot, &rows).await? {
                Way::Clear => {}
                Way::ClearButTaken => return Ok(None),
                Way::Changed => continue,
                Way::Blocked(obstacle) => return Ok(Some(obstacle)),
            }
            if self.plan.row_left_to_liquibase {
                return self.leave_to_liquibase(session, own).await.map(|()| None);
            }
            if !self.occupy(session, own, fresh).await? {
                continue;
            }
            let has_key_alone = stamp.is_report() && self.plan.mode != Mode::Shared;
            if has_key_alone || !store.has_slots() {
                return Ok(None);
            }
            return self.look_for_newcomers(session, store, &slot).await;
        }
        Ok(Some(Obstacle::Live))
    }

    /// The work may have other steps before Liquibase takes the row.
    async fn leave_to_liquibase(
        &mut self,
        session: &mut BoundedSession,
        own: OwnRow,
    ) -> Result<(), Fault> {
        let own = self.rows.0.push_mut(own);
        if own.stamp.notes.is_none() || self.plan.table_left_to_liquibase {
            return Ok(());
        }
        match own.note_for_liquibase(session, &[], &self.settings.owner).await {
            Err(fault) if !fault.is_refusal_to_write() => Err(fault),
            _ => Ok(()),
        }
    }

    async fn occupy(
        &mut self,
        session: &mut BoundedSession,
        own: OwnRow,
        fresh: Option<&Freshness>,
    ) -> Result<bool, Fault> {
        let text = self.text_of(&own.stamp);
        self.unanswered.push(own.stamp.clone());
        let own = self.rows.0.push_mut(own);
        let is_report = own.stamp.may_be_lost();
        let row = NewRow { slot: &own.slot, text: &text, fresh, is_report, is_ascii: false };
        let outcome = own.store.occupy(session, row).await;
        if !session.in_doubt() {
            self.unanswered.pop();
        }
        let may_be_written = match &outcome {
            Ok(is_written) => *is_written,
            Err(fault) if fault.is_refusal_to_write() => false,
            // Whatever held up this write would hold up the one that takes it back.
            Err(fault) if fault.kind == FaultKind::Contended => {
                own.is_there(session).await.unwrap_or(true)
            }
            Err(_) => true,
        };
        if !may_be_written {
            self.rows.0.pop();
        }
        outcome
    }

    /// No native key or primary key stands between a reader and a row lock. Each writes its own row
    /// and then looks for the other's, so at least one of them steps back.
    pub async fn look_for_newcomers(
        &mut self,
        session: &mut BoundedSession,
        store: &Store,
        slot: &str,
    ) -> Result<Option<Obstacle>, Fault> {
        let mut others = store.read(session).await?;
        others.retain(|row| !row.is_own(slot, &self.run));
        match self.clear_the_way(session, store, slot, &others).await? {
            Way::Clear | Way::ClearButTaken => {}
            Way::Changed => return Ok(Some(Obstacle::Live)),
            Way::Blocked(obstacle) => return Ok(Some(obstacle)),
        }
        others.retain(|row| layout::is_readers(&row.slot));
        if self.plan.mode == Mode::Shared && !others.is_empty() {
            self.rule.remove_dead_readers(session, store, &others).await?;
        }
        Ok(None)
    }

    async fn clear_the_way(
        &mut self,
        session: &mut BoundedSession,
        store: &Store,
        slot: &str,
        rows: &[Row],
    ) -> Result<Way, Fault> {
        let mut way = Way::Clear;
        for row in rows.iter().filter(|row| row.conflicts_with(slot)) {
            if let Some(stamp) = self.unanswered.iter().find(|stamp| row.is_of(&stamp.run)) {
                // Our own statement from an earlier attempt, which committed late.
                store.vacate(session, &row.slot, Expect::Stamp(stamp)).await?;
                continue;
            }
            match self.rule.remove_if_dead(session, store, row).await? {
                Outcome::Removed => {}
                Outcome::Changed => return Ok(Way::Changed),
                Outcome::Live => return Ok(Way::Blocked(Obstacle::Live)),
                Outcome::Orphans(reason) => return Ok(Way::Blocked(Obstacle::Orphans(reason))),
                Outcome::Doubt(reason) => return Ok(Way::Blocked(Obstacle::Doubt(reason))),
                Outcome::Foreign if !self.settings.config.ignore_table_lock => {
                    return Ok(Way::Blocked(Obstacle::Foreign));
                }
                Outcome::Foreign if row.slot == slot => way = Way::ClearButTaken,
                Outcome::Foreign => {}
            }
        }
        Ok(way)
    }

    /// With no table, no row says how the last run ended: it may have been the first, or have dropped
    /// the table. So what is running may be its, unless a live holder is there to account for that.
    /// This comes before the table is made, or a claimant that gave up would hide it from the next.
    pub async fn look_for_unknown_run(
        &mut self,
        session: &mut BoundedSession,
        own: &Stamp,
    ) -> Result<Option<Obstacle>, Fault> {
        let table = Store::of(session, &self.plan.names[0]).table;
        if self.unknown_run.is_none()
            && session.finds_leftovers()
            && !sql::or_if(FaultKind::Denied, session.has_table(&table).await, true)?
            && !session.leftovers().await?.is_empty()
            && holders::present(session).await?.is_none_or(|live| live.sessions.is_empty())
        {
            let notes = self.notes.clone().map(|notes| Notes { since: 0, ..notes });
            self.unknown_run = Some(Stamp { notes, ..own.clone() });
        }
        let Some(stamp) = &mut self.unknown_run else { return Ok(None) };
        let doubt = suspects::look(session, stamp, Reach::ThisDatabase, Among::Leftovers).await?;
        doubt.iter().for_each(|reason| self.rule.tell_of_doubt(&self.plan.names[0], reason));
        Ok(doubt.map(Obstacle::Doubt))
    }

    /// Applies the row rule where a holder from before or after a move has its rows. Claimants on
    /// either side each write a row and then look for the other's, so at least one of them steps
    /// back. Gives the index of the name that is busy.
    pub async fn look_elsewhere(
        &mut self,
        session: &mut BoundedSession,
        slots: &[u32],
    ) -> Result<Option<(usize, Obstacle)>, Fault> {
        let (plan, mut unreadable) = (self.plan.clone(), Vec::new());
        for (index, (name, &slot)) in plan.names.iter().zip(slots).enumerate() {
            for store in Store::others(session, name) {
                if unreadable.contains(&store.table) {
                    continue;
                }
                match self.row_in_the_way(session, &store, &self.slot_text(slot)).await {
                    Ok(None) => {}
                    Ok(Some(obstacle)) => return Ok(Some((index, obstacle))),
                    // Then it was never this account's table.
                    Err(fault) if fault.kind == FaultKind::Denied => unreadable.push(store.table),
                    Err(fault) => return Err(sql::in_other_schema(session, &store.table, fault)),
                }
            }
        }
        Ok(None)
    }

    async fn row_in_the_way(
        &mut self,
        session: &mut BoundedSession,
        store: &Store,
        slot: &str,
    ) -> Result<Option<Obstacle>, Fault> {
        let has_key = !session.held().is_empty();
        for row in store.read(session).await?.into_iter().filter(|row| row.conflicts_with(slot)) {
            // Stock Liquibase's row there is about that schema.
            let Some(stamp) = row.stamp() else { continue };
            let holder = Obstacle::Elsewhere(Box::new(holders::describe_in(session, store, &row)));
            let outcome = match self.rule.remove_if_dead(session, store, &row).await {
                Err(refusal) if refusal.is_refusal_to_write() => {
                    // A second look stands in for the compare-and-swap.
                    if !store.read(session).await?.contains(&row) {
                        return Ok(Some(holder));
                    }
                    self.warn_of_dead_row(store, &refusal);
                    continue;
                }
                outcome => outcome?,
            };
            match outcome {
                Outcome::Removed => {}
                // Between two session locks the keys have decided.
                Outcome::Live | Outcome::Changed if has_key && stamp.is_report() => {}
                Outcome::Foreign if self.settings.config.ignore_table_lock => {}
                Outcome::Doubt(reason) => return Ok(Some(Obstacle::Doubt(reason))),
                _ => return Ok(Some(holder)),
            }
        }
        Ok(None)
    }

    fn warn_of_dead_row(&self, store: &Store, refusal: &Fault) {
        self.warned_of_dead_row.call_once(|| {
            log::warn(format!(
                "a dead holder's row for lock {} in schema {:?} cannot be removed, and can delay \
                 every claim: {refusal}",
                store.name, store.table.schema
            ));
        });
    }

    /// Starts the clock on the heartbeats of the names after `index`. Watched one after another,
    /// each row of a dead holder's set would take a whole timeout.
    pub async fn watch_rest(
        &mut self,
        session: &mut BoundedSession,
        index: usize,
        obstacle: &Obstacle,
    ) -> Result<(), Fault> {
        if self.rule.saw_new_beat {
            for name in &self.plan.names[index + 1..] {
                let stores = match obstacle {
                    Obstacle::Elsewhere(_) => Store::others(session, name),
                    _ => vec![Store::of(session, name)],
                };
                for store in stores {
                    let rows = sql::or_if(FaultKind::Denied, store.read(session).await, Vec::new());
                    rows?.iter().for_each(|row| self.rule.watch(&store, row));
                }
            }
            self.rule.saw_new_beat = false;
        }
        Ok(())
    }
}

fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
