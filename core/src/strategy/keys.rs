//! Taking a plan's native locks, one slice of waiting at a time.

use std::time::Duration;

use tokio::time::sleep;

use crate::adapter::{Fault, Key, NativeLock};
use crate::model::holder::Mode;
use crate::model::name::Name;
use crate::model::plan::Plan;
use crate::session::bounded::BoundedSession;

/// A semaphore's waiter can wait in the server on only one slot, so it soon looks at all again.
const SLOT_WAIT: Duration = Duration::from_millis(25);
const LOOKS_FOR_WRITER: usize = 4;
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(25);

/// How far one session has got. It keeps the earlier names of a set while it waits for the next.
#[derive(Default)]
pub(crate) struct HeldKeys {
    /// The slot held of each name so far.
    pub slots: Vec<u32>,
    /// How often the next name has been refused.
    refusals: u32,
    at_turnstile: bool,
}

impl HeldKeys {
    /// True once every name is held. Otherwise the name at `slots.len()` is busy.
    pub async fn advance(
        &mut self,
        session: &mut BoundedSession,
        plan: &Plan,
        wait: Duration,
    ) -> Result<bool, Fault> {
        while let Some(name) = plan.names.get(self.slots.len()) {
            let wait = if self.refusals == 0 { Duration::ZERO } else { wait };
            let first_slots = |count| vec![1; count];
            let taken = match plan.mode {
                Mode::Exclusive if name.is_changelog() => {
                    first_slots(changelog(session, name, wait).await?.into())
                }
                Mode::Exclusive => first_slots(self.write(session, plan, wait).await?),
                Mode::Shared => first_slots(read(session, name, wait).await?.into()),
                Mode::Slot => Vec::from_iter(self.any_slot(session, name, plan.slots, wait).await?),
            };
            if taken.is_empty() {
                self.refusals = self.refusals.saturating_add(1);
                return Ok(false);
            }
            self.slots.extend(taken);
            self.refusals = 0;
            self.at_turnstile = false;
        }
        Ok(true)
    }

    /// Takes the next name, and may go on to others. Says how many it has taken.
    async fn write(
        &mut self,
        session: &mut BoundedSession,
        plan: &Plan,
        wait: Duration,
    ) -> Result<usize, Fault> {
        let names = &plan.names[self.slots.len()..];
        let name = &names[0];
        // Each slice loses its place in the server's queue, so overlapping readers could keep a
        // writer out for ever. One that has waited a whole slice shuts the turnstile on new readers.
        if session.server().capabilities.shared
            && self.refusals > 1
            && !self.at_turnstile
            && is_turnstile_worth_it(session, name).await
        {
            self.at_turnstile = session
                .lock(NativeLock::exclusive(turnstile(session, name)), Duration::ZERO)
                .await?;
        }
        // A wait is for one name, and an adapter that takes one at a time is not to be sent them all each time.
        let count = if self.refusals == 0 { session.dialect.rows_per_statement } else { 1 };
        let locks =
            names.iter().take(count).map(|name| NativeLock::exclusive(session.key(name, 1)));
        let mut locks = Vec::from_iter(locks);
        // Presence comes after the rows, and so with the last key if there are none.
        if !plan.has_rows && names.len() <= count && session.server().capabilities.shared {
            locks.extend(session.presence_to_try());
        }
        Ok(session.lock_some(&locks, wait).await?.min(names.len()))
    }

    async fn any_slot(
        &self,
        session: &mut BoundedSession,
        name: &Name,
        slots: u32,
        wait: Duration,
    ) -> Result<Option<u32>, Fault> {
        // Highest first, which leaves the low slots to plain locks and smaller semaphores.
        for slot in (1..=slots).rev() {
            if session.lock(NativeLock::exclusive(session.key(name, slot)), Duration::ZERO).await? {
                return Ok(Some(slot));
            }
        }
        if wait.is_zero() {
            return Ok(None);
        }
        let slot = self.refusals % slots + 1;
        // A longer wait after a longer scan keeps a waiter's load on the server level.
        let wait = wait.min(SLOT_WAIT * slots.div_ceil(25));
        Ok(session
            .lock(NativeLock::exclusive(session.key(name, slot)), wait)
            .await?
            .then_some(slot))
    }
}

async fn changelog(
    session: &mut BoundedSession,
    name: &Name,
    wait: Duration,
) -> Result<bool, Fault> {
    let locks = changelog_locks(session, name);
    if session.lock_some(&locks, wait).await? == 0 {
        return Ok(false);
    }
    for lock in locks {
        if session.held().contains(&lock) || session.lock(lock.clone(), Duration::ZERO).await? {
            continue;
        }
        // Waiting with nothing in hand cannot deadlock with a claimant on another path.
        session.unlock_to(0).await?;
        session.lock(lock, wait).await?;
        session.unlock_to(0).await?;
        return Ok(false);
    }
    Ok(true)
}

/// Its own key first. That is made of names, and a rival may come to the same tables by others.
fn changelog_locks(session: &BoundedSession, name: &Name) -> Vec<NativeLock> {
    let lock = |key| NativeLock {
        shared: session.liquibases_keys.contains(&key),
        ..NativeLock::exclusive(key)
    };
    let mut locks = Vec::from_iter(session.keys_of(name).into_iter().map(lock));
    // The work may create one of these schemas, and the next claimant would ask for its key.
    // Until then, holders with different default schemas are no rivals.
    let can_share = session.server().capabilities.shared;
    for schema in &session.search_path.earlier {
        let key = session.changelog_key_in(schema);
        if locks.iter().all(|lock| lock.key != key) {
            locks.push(NativeLock { shared: can_share, ..NativeLock::exclusive(key) });
        }
    }
    locks
}

async fn read(session: &mut BoundedSession, name: &Name, wait: Duration) -> Result<bool, Fault> {
    let (held_before, key) = (session.held().len(), session.key(name, 1));
    if !session.lock(NativeLock::shared(turnstile(session, name)), wait).await?
        && has_live_writer(session, &key).await?
    {
        return Ok(false);
    }
    session.unlock_to(held_before).await?;
    session.lock(NativeLock::shared(key), wait).await
}

/// A writer that has shut the turnstile holds the key or waits for it, unless it is frozen. It is out
/// of sight between two slices, so that takes several looks.
async fn has_live_writer(session: &mut BoundedSession, key: &Key) -> Result<bool, Fault> {
    for _ in 0..LOOKS_FOR_WRITER {
        let holders = match session.holders(key).await {
            Err(_) if !session.in_doubt() => return Ok(true),
            holders => holders?,
        };
        let may_wait = holders.waiters.map_or(!holders.sessions.is_empty(), |count| count > 0);
        if may_wait || holders.sessions.iter().any(|peer| !peer.shared) {
            return Ok(true);
        }
        sleep(PAUSE_BETWEEN_LOOKS).await;
    }
    Ok(false)
}

/// Behind a pooler, a waiter that holds any lock sits in a long transaction and has to wait from a
/// second connection. So there it shuts the turnstile only on readers that it can see.
async fn is_turnstile_worth_it(session: &mut BoundedSession, name: &Name) -> bool {
    if !session.server().pooled {
        return true;
    }
    match session.holders(&session.key(name, 1)).await {
        Ok(holders) => holders.sessions.iter().any(|peer| peer.shared),
        Err(_) => true,
    }
}

fn turnstile(session: &BoundedSession, name: &Name) -> Key {
    session.named_key(&name.turnstile_text())
}
