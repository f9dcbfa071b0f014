//! The row rule: what wrote a row decides when anyone, on any strategy, may replace it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::holders;
use super::layout::{Expect, Row};
use super::orphans::{self, Orphans, Reach};
use super::stamp::{KeyRef, RunId, Stamp, Writer};
use super::store::{self, Store};
use super::suspects::{self, Among};
use crate::adapter::{Fault, FaultKind, NativeLock, Peer, log};
use crate::model::holder::Mode;
use crate::model::name::Name;
use crate::model::settings::Settings;
use crate::session::bounded::BoundedSession;
use crate::session::safety;

#[derive(Debug)]
pub(crate) enum Outcome {
    /// The row was dead, and this call removed it.
    Removed,
    /// The row changed since it was read.
    Changed,
    /// Its writer is alive, or not yet known to be dead.
    Live,
    /// Nothing can show that its writer is dead.
    Foreign,
    /// Its writer is dead, but that run's sessions may still be at work.
    Orphans(Fault),
    /// Its lock is free, but its writer or a statement may be at work, and cannot be ended.
    Doubt(Fault),
}

/// A row that dblock wrote, and where it was read.
#[derive(Clone, Copy)]
struct Stamped<'a> {
    store: &'a Store,
    row: &'a Row,
    stamp: &'a Stamp,
}

/// The last heartbeat seen of each schema and name, and since when. Its clones share them.
#[derive(Clone, Default)]
pub(crate) struct Beats(Arc<Mutex<HashMap<Place, (String, Instant)>>>);

type Place = (String, String);

/// Judges rows for one claimant, and remembers how long each heartbeat has stood still.
pub(crate) struct RowRule {
    settings: Arc<Settings>,
    beats: Beats,
    pub saw_new_beat: bool,
    /// A dead run whose sessions this account may not end, and the server's refusal.
    refused: Option<(RunId, Fault)>,
    /// The last dead run, with how far the wait for it has got, and the sessions that were ended.
    last_dead: Option<(Stamp, Vec<String>)>,
    said: Option<String>,
    /// A set's rows are one run's, and one message does for all.
    pub told_of: Option<RunId>,
    /// A clear gives its own account of what it removed.
    announces_takeovers: bool,
}

impl RowRule {
    pub fn new(settings: Arc<Settings>, beats: Beats) -> Self {
        Self {
            settings,
            beats,
            saw_new_beat: false,
            refused: None,
            last_dead: None,
            said: None,
            told_of: None,
            announces_takeovers: false,
        }
    }

    pub fn for_claimant(self) -> Self {
        Self { announces_takeovers: true, ..self }
    }

    pub async fn remove_if_dead(
        &mut self,
        session: &mut BoundedSession,
        store: &Store,
        row: &Row,
    ) -> Result<Outcome, Fault> {
        let Some(stamp) = row.stamp() else { return Ok(Outcome::Foreign) };
        // Asked again at each attempt, the server would log a refusal each time.
        if let Some((_, refusal)) = self.refused.as_ref().filter(|(run, _)| *run == stamp.run) {
            let left = orphans::tagged(session, &stamp, Reach::of_dead_row(session, &stamp)).await;
            if left.is_ok_and(|left| !left.is_empty()) {
                return Ok(Outcome::Orphans(refusal.clone()));
            }
        }
        let outcome = self.judge(session, Stamped { store, row, stamp: &stamp }).await?;
        match &outcome {
            Outcome::Orphans(reason) if reason.kind == FaultKind::Denied => {
                self.refused = Some((stamp.run, reason.clone()));
            }
            Outcome::Doubt(reason) => self.tell_of_doubt(&store.name, reason),
            _ => {}
        }
        Ok(outcome)
    }

    async fn judge(
        &mut self,
        session: &mut BoundedSession,
        found: Stamped<'_>,
    ) -> Result<Outcome, Fault> {
        let Stamped { store, row, stamp } = found;
        match &stamp.writer {
            _ if stamp.has_ended() && !stamp.is_report() => {
                self.remove(session, found, Expect::Stamp(stamp)).await
            }
            Writer::Table => Ok(Outcome::Foreign),
            Writer::Lease if row.has_expired => {
                self.remove(session, found, Expect::Expired(&stamp.run)).await
            }
            Writer::Lease => Ok(Outcome::Live),
            Writer::Heartbeat { timeout } => {
                let beat = row.heartbeat.as_deref().filter(|beat| stamp.run.wrote_beat(beat));
                let Some(beat) = beat else { return Ok(Outcome::Foreign) };
                if self.still_for(store, beat) < self.settings.timing.timeout.max(*timeout) {
                    return Ok(Outcome::Live);
                }
                self.remove(session, found, Expect::Silent(&stamp.run, beat)).await
            }
            Writer::Session { key, mode, .. } => {
                self.judge_report(session, found, key, *mode).await
            }
        }
    }

    /// Its writer is dead if we can hold its key in a mode that would keep it out.
    async fn judge_report(
        &mut self,
        session: &mut BoundedSession,
        found: Stamped<'_>,
        key: &KeyRef,
        mode: Mode,
    ) -> Result<Outcome, Fault> {
        if safety::distrust(session.server(), &self.settings.config).is_some() {
            // Holding the key here would prove nothing.
            return Ok(Outcome::Foreign);
        }
        // Its key is out of sight, or this is a copy of its database. Only its sessions can tell.
        if found.stamp.is_from_elsewhere(&session.key_space()) {
            if !found.stamp.tagged {
                return Ok(Outcome::Foreign);
            }
            if !orphans::tagged(session, found.stamp, Reach::ThisDatabase).await?.is_empty() {
                return Ok(Outcome::Live);
            }
        }
        let held_before = session.held().len();
        match session.held().iter().find(|lock| KeyRef::of(&lock.key) == *key) {
            Some(ours) if ours.shared && mode == Mode::Shared => return Ok(Outcome::Live),
            Some(_) => {}
            None => {
                let key = key.resolve(session.key(&found.store.name, 1));
                let Some(key) = key else { return Ok(Outcome::Foreign) };
                // Looking first keeps a failed lock call, which closes the session, away from a key
                // that the row has wrong.
                let look = session.holders(&key).await;
                if look.is_err_and(|fault| fault.kind == FaultKind::Unsupported) {
                    return Ok(Outcome::Foreign);
                }
                if !session.lock(NativeLock::exclusive(key), Duration::ZERO).await? {
                    return Ok(Outcome::Live);
                }
            }
        }
        // The row was read before this ping, so its writer held the key before we did.
        session.ping().await?;
        let expect = Expect::Stamp(found.stamp);
        let outcome = self.remove(session, found, expect).await;
        session.unlock_to(held_before).await?;
        outcome
    }

    /// A reader never holds the key alone, so it goes by the server's list of the key's holders.
    /// Gives the reason if a dead reader's sessions, and so its row, are left.
    pub async fn remove_dead_readers(
        &mut self,
        session: &mut BoundedSession,
        store: &Store,
        rows: &[Row],
    ) -> Result<Option<Fault>, Fault> {
        let key = session.key(&store.name, 1);
        // The rows were read before this, so a writer that is not listed has let go.
        let holders = session.holders(&key).await?;
        if !holders.is_complete {
            return Ok(None);
        }
        let mut left = None;
        for row in rows {
            let Some(stamp) = row.stamp() else { continue };
            let Writer::Session { session: id, key: named, .. } = &stamp.writer else { continue };
            let mut listed = holders.sessions.iter().filter_map(Peer::session_id);
            let is_listed = listed.any(|listed| listed.may_be(id));
            if *named == KeyRef::of(&key) && !is_listed {
                let found = Stamped { store, row, stamp: &stamp };
                let outcome = self.remove(session, found, Expect::Stamp(&stamp)).await?;
                if let Outcome::Orphans(reason) = outcome {
                    left = Some(reason);
                }
            }
        }
        Ok(left)
    }

    async fn remove(
        &mut self,
        session: &mut BoundedSession,
        found: Stamped<'_>,
        expect: Expect<'_>,
    ) -> Result<Outcome, Fault> {
        let Stamped { store, row, stamp } = found;
        // Since the row was read, its writer may have renewed it, or finished and cleared it. Its
        // work must then be left alone.
        if orphans::may_exist(session, stamp) && !store.read(session).await?.contains(row) {
            return Ok(Outcome::Changed);
        }
        // The row may be one of a set, or not this account's to change.
        let known = self.last_dead.take().filter(|(known, _)| known.run == stamp.run);
        let (known, ended) = self.last_dead.insert(known.unwrap_or((stamp.clone(), Vec::new())));
        let reach = Reach::of_dead_row(session, stamp);
        let mut doubt = suspects::outlast_holder(session, known).await?;
        if doubt.is_none() {
            match orphans::end(session, known, reach).await? {
                Orphans::Gone(ids) => ended.extend(ids),
                Orphans::Left(reason) => return Ok(Outcome::Orphans(reason)),
            }
            doubt = suspects::look(session, known, reach, Among::All).await?;
        }
        if let Some(reason) = doubt {
            return match store.note(session, row, known).await {
                Err(fault) if !fault.is_refusal_to_write() => Err(fault),
                _ => Ok(Outcome::Doubt(reason)),
            };
        }
        let ended = std::mem::take(ended);
        if !store.vacate(session, &row.slot, expect).await? {
            return Ok(Outcome::Changed);
        }
        self.note_removal(found, &ended);
        Ok(Outcome::Removed)
    }

    pub fn tell_of_doubt(&mut self, name: &Name, reason: &Fault) {
        let message = format!("lock {name} is not free yet: {reason}");
        if self.said.replace(message.clone()).as_ref() != Some(&message) {
            log::event("draining", message);
        }
    }

    /// Removes many dead rows of one table at once: those whose key nobody holds, or whose lease has
    /// expired, and whose runs have no session left. The rest are for [`Self::remove_if_dead`].
    pub async fn remove_deserted(
        &mut self,
        session: &mut BoundedSession,
        rows: &[(Store, Row)],
    ) -> Result<(), Fault> {
        let is_trusted = safety::distrust(session.server(), &self.settings.config).is_none();
        let (mut dead, mut reports, mut keys) = (Vec::new(), Vec::new(), Vec::new());
        for (store, row) in rows {
            let Some(stamp) = row.stamp() else { continue };
            if stamp.writer == Writer::Lease && row.has_expired {
                dead.push((store, row, stamp));
            } else if is_trusted && let Some(key) = holders::key_named_by(session, &store.name, row)
            {
                reports.push((store, row, stamp));
                keys.push(key);
            }
        }
        // The rows were read before this, so the writer of one whose key is free has let go.
        if !keys.is_empty() {
            dead.extend(unused(reports, session.keys_in_use(&keys).await?));
        }
        let tags = dead.iter().map(|(_, _, stamp)| stamp.run.tag()).collect::<Vec<_>>();
        let mut dead = Vec::from_iter(unused(dead, session.tags_in_use(&tags).await?));
        let (origin, census) = (session.origin().await?, session.census().await?);
        dead.retain(|(_, _, stamp)| suspects::are_ruled_out(stamp, origin.as_ref(), &census));
        for dead in dead.chunks(session.dialect.rows_per_statement()) {
            let mut vacancies = Vec::new();
            for (store, row, stamp) in dead {
                let is_report = stamp.is_report();
                let expect =
                    if is_report { Expect::Stamp(stamp) } else { Expect::Expired(&stamp.run) };
                vacancies.push((*store, &*row.slot, expect));
            }
            session.execute(&store::vacate_statement(session, &vacancies)).await?;
            for (store, row, stamp) in dead {
                self.note_removal(Stamped { store, row, stamp }, &[]);
            }
        }
        Ok(())
    }

    fn note_removal(&mut self, found: Stamped<'_>, ended: &[String]) {
        let Stamped { store: Store { name, .. }, row, stamp } = found;
        let text = row.text.as_deref().unwrap_or_default();
        log::info(format!("removed the row of a dead holder of lock {name}: {text:?}"));
        if self.told_of.replace(stamp.run.clone()).as_ref() == Some(&stamp.run) {
            return;
        }
        if self.announces_takeovers {
            let who = holders::describe(name, row).who();
            let ended = match ended {
                [] => String::new(),
                [id] => format!("; ended its database session {id}"),
                ids => format!("; ended its database sessions {}", ids.join(", ")),
            };
            log::event("took-over", format!("took over lock {name} from a dead run: {who}{ended}"));
        }
    }

    /// Notes a row's heartbeat, for a later judgement.
    pub fn watch(&mut self, store: &Store, row: &Row) {
        if let Some(beat) = &row.heartbeat {
            self.still_for(store, beat);
        }
    }

    fn still_for(&mut self, store: &Store, beat: &str) -> Duration {
        let place = (store.table.schema.clone(), store.name.as_str().to_owned());
        let mut beats = self.beats.0.lock().unwrap_or_else(PoisonError::into_inner);
        match beats.get(&place) {
            Some((seen, since)) if seen == beat => since.elapsed(),
            _ => {
                beats.insert(place, (beat.to_owned(), Instant::now()));
                self.saw_new_beat = true;
                Duration::ZERO
            }
        }
    }
}

fn unused<T>(items: Vec<T>, in_use: Vec<bool>) -> impl Iterator<Item = T> {
    items.into_iter().zip(in_use).filter(|(_, is_in_use)| !is_in_use).map(|(item, _)| item)
}
