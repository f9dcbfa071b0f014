//! The row rule: what wrote a row decides when anyone, on any strategy, may replace it.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::adapter::{Fault, FaultKind, NativeLock};
use crate::model::holder::Mode;
use crate::model::name::Name;
use crate::model::settings::Settings;
use crate::rows::orphans;
use crate::rows::stamp::{KeyRef, RunId, Stamp, Writer};
use crate::rows::store::{self, Expect, Row};
use crate::session::bounded::BoundedSession;

#[derive(Debug)]
pub(crate) enum Outcome {
    /// The row was dead, and this call removed it.
    Removed,
    /// The row is dead, but only an exclusive holder of its key may remove it.
    Harmless,
    /// The row changed since it was read.
    Changed,
    /// Its writer is alive, or not yet known to be dead.
    Live,
    /// Nothing can show that its writer is dead.
    Foreign,
    /// Its writer is dead, but that run's sessions may still be at work.
    Orphans(Fault),
}

/// Judges rows for one claimant, and remembers how long each heartbeat has stood still.
#[derive(Default)]
pub(crate) struct RowRule {
    beats: HashMap<String, (String, Instant)>,
    pub saw_new_beat: bool,
    /// A dead run whose sessions this account may not end, and the server's refusal.
    refused: Option<(RunId, Fault)>,
}

impl RowRule {
    pub async fn remove_if_dead(
        &mut self,
        session: &mut BoundedSession,
        settings: &Settings,
        name: &Name,
        row: &Row,
    ) -> Result<Outcome, Fault> {
        let Some(stamp) = row.stamp() else { return Ok(Outcome::Foreign) };
        // Asked again at each attempt, the server would log a refusal each time.
        if let Some((_, refusal)) = self.refused.as_ref().filter(|(run, _)| *run == stamp.run)
            && session.tagged_sessions(&stamp.run.tag()).await.is_ok_and(|left| !left.is_empty())
        {
            return Ok(Outcome::Orphans(refusal.clone()));
        }
        let outcome = self.judge(session, settings, name, row, &stamp).await?;
        if let Outcome::Orphans(reason) = &outcome
            && reason.kind == FaultKind::Denied
        {
            self.refused = Some((stamp.run, reason.clone()));
        }
        Ok(outcome)
    }

    async fn judge(
        &mut self,
        session: &mut BoundedSession,
        settings: &Settings,
        name: &Name,
        row: &Row,
        stamp: &Stamp,
    ) -> Result<Outcome, Fault> {
        match &stamp.writer {
            Writer::Table => Ok(Outcome::Foreign),
            Writer::Lease if row.has_expired => {
                remove(session, name, row, stamp, Expect::Expired(&stamp.run)).await
            }
            Writer::Lease => Ok(Outcome::Live),
            Writer::Heartbeat { timeout } => {
                match row.heartbeat.as_deref().filter(|beat| stamp.run.wrote_beat(beat)) {
                    Some(beat)
                        if self.still_for(name, beat) >= settings.timing.timeout.max(*timeout) =>
                    {
                        remove(session, name, row, stamp, Expect::Silent(&stamp.run, beat)).await
                    }
                    Some(_) => Ok(Outcome::Live),
                    None => Ok(Outcome::Foreign),
                }
            }
            Writer::Session { key, mode, .. } => {
                if session.server().unsafe_because.is_some() && !settings.config.allow_unsafe_server
                {
                    // Holding the key here would prove nothing.
                    return Ok(Outcome::Foreign);
                }
                remove_report(session, name, row, stamp, key, *mode).await
            }
        }
    }

    /// Notes a row's heartbeat, for a later judgement.
    pub fn watch(&mut self, name: &Name, row: &Row) {
        if let Some(beat) = &row.heartbeat {
            self.still_for(name, beat);
        }
    }

    fn still_for(&mut self, name: &Name, beat: &str) -> Duration {
        match self.beats.get(name.as_str()) {
            Some((seen, since)) if seen == beat => since.elapsed(),
            _ => {
                self.beats.insert(name.as_str().to_owned(), (beat.to_owned(), Instant::now()));
                self.saw_new_beat = true;
                Duration::ZERO
            }
        }
    }
}

async fn remove_report(
    session: &mut BoundedSession,
    name: &Name,
    row: &Row,
    stamp: &Stamp,
    key: &KeyRef,
    mode: Mode,
) -> Result<Outcome, Fault> {
    let held_before = session.held().len();
    match session.held().iter().find(|lock| KeyRef::of(&lock.key) == *key).map(|lock| lock.shared) {
        Some(false) => {}
        Some(true) if mode == Mode::Shared => return Ok(Outcome::Live),
        Some(true) => {
            session.ping().await?;
            return Ok(orphans::end(session, stamp)
                .await?
                .map_or_else(Outcome::Orphans, |()| Outcome::Harmless));
        }
        None => {
            let Some(key) = key.resolve(session.key(name, 1)) else { return Ok(Outcome::Foreign) };
            // Looking first keeps a failed lock call, which closes the session, away from a key
            // that the row has wrong.
            if session.holders(&key).await.is_err_and(|fault| fault.kind == FaultKind::Unsupported)
            {
                return Ok(Outcome::Foreign);
            }
            if !session.lock(NativeLock::exclusive(key), Duration::ZERO).await? {
                return Ok(Outcome::Live);
            }
        }
    }
    // The row was read before this ping, so its writer held the key before we did.
    session.ping().await?;
    let outcome = remove(session, name, row, stamp, Expect::Run(&stamp.run)).await;
    session.unlock_to(held_before).await?;
    outcome
}

async fn remove(
    session: &mut BoundedSession,
    name: &Name,
    row: &Row,
    stamp: &Stamp,
    expect: Expect<'_>,
) -> Result<Outcome, Fault> {
    // Since the row was read, its writer may have renewed it, or finished and cleared it. Its work
    // must then be left alone.
    if stamp.tagged && !store::read(session, name).await?.contains(row) {
        return Ok(Outcome::Changed);
    }
    if let Err(reason) = orphans::end(session, stamp).await? {
        return Ok(Outcome::Orphans(reason));
    }
    if !store::vacate(session, name, &row.slot, expect).await? {
        return Ok(Outcome::Changed);
    }
    tracing::info!(lock = name.as_str(), row = row.text, "removed the row of a dead holder");
    Ok(Outcome::Removed)
}
