//! Taking a plan's native locks, one slice of waiting at a time.

use std::time::Duration;

use crate::adapter::{Fault, Key, NativeLock};
use crate::model::holder::Mode;
use crate::model::name::Name;
use crate::model::plan::Plan;
use crate::session::bounded::BoundedSession;

/// A semaphore's waiter can wait in the server on only one slot, so it soon looks at all again.
const SLOT_WAIT: Duration = Duration::from_millis(25);

/// How far one session has got. It keeps the earlier names of a set while it waits for the next.
#[derive(Default)]
pub(crate) struct HeldKeys {
    /// The slot held of each name so far.
    pub slots: Vec<u32>,
    /// How often the next name has been refused.
    refusals: u32,
    at_turnstile: bool,
    goes_one_by_one: bool,
}

impl HeldKeys {
    /// True once every name is held. Otherwise the name at `slots.len()` is busy.
    pub async fn advance(
        &mut self,
        session: &mut BoundedSession,
        plan: &Plan,
        wait: Duration,
    ) -> Result<bool, Fault> {
        loop {
            if self.refusals == 0 && plan.mode == Mode::Exclusive {
                self.take_free_names(session, plan).await?;
            }
            let Some(name) = plan.names.get(self.slots.len()) else { return Ok(true) };
            let wait = if self.refusals == 0 { Duration::ZERO } else { wait };
            let slot = match plan.mode {
                Mode::Exclusive if name.is_changelog() => {
                    changelog(session, name, wait).await?.then_some(1)
                }
                Mode::Exclusive => self.write(session, name, wait).await?.then_some(1),
                Mode::Shared => read(session, name, wait).await?.then_some(1),
                Mode::Slot => self.any_slot(session, name, plan.slots, wait).await?,
            };
            let Some(slot) = slot else {
                self.refusals = self.refusals.saturating_add(1);
                return Ok(false);
            };
            self.slots.push(slot);
            self.refusals = 0;
            self.at_turnstile = false;
        }
    }

    /// Takes as much of the rest of a set as one call can.
    async fn take_free_names(
        &mut self,
        session: &mut BoundedSession,
        plan: &Plan,
    ) -> Result<(), Fault> {
        let rest = &plan.names[self.slots.len()..];
        if rest.len() > 1 && !self.goes_one_by_one {
            let locks = rest.iter().map(|name| NativeLock::exclusive(session.key(name, 1)));
            let taken = session.try_locks(&locks.collect::<Vec<_>>()).await?;
            // After a name that came free, it is most likely the adapter that takes none.
            self.goes_one_by_one = taken == 0 && !self.slots.is_empty();
            self.slots.resize(self.slots.len() + taken, 1);
        }
        Ok(())
    }

    async fn write(
        &mut self,
        session: &mut BoundedSession,
        name: &Name,
        wait: Duration,
    ) -> Result<bool, Fault> {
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
        session.lock(NativeLock::exclusive(session.key(name, 1)), wait).await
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
    let taken =
        if locks.len() > 1 && wait.is_zero() { session.try_locks(&locks).await? } else { 0 };
    if taken == 0 && !session.lock(locks[0].clone(), wait).await? {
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
    let mut locks: Vec<_> = session.keys_of(name).into_iter().map(NativeLock::exclusive).collect();
    // The work may create one of these schemas, and the next claimant would ask for its key.
    // Until then, holders with different default schemas are no rivals.
    let can_share = session.server().capabilities.shared;
    for schema in &session.search_path.earlier {
        let key = session.changelog_key_in(schema);
        if locks.iter().all(|lock| lock.key != key) {
            locks.push(NativeLock { key, shared: can_share });
        }
    }
    locks
}

async fn read(session: &mut BoundedSession, name: &Name, wait: Duration) -> Result<bool, Fault> {
    let held_before = session.held().len();
    if !session.lock(NativeLock::shared(turnstile(session, name)), wait).await? {
        return Ok(false);
    }
    session.unlock_to(held_before).await?;
    session.lock(NativeLock::shared(session.key(name, 1)), wait).await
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
    session.dialect.named_key(&session.scope, &name.turnstile_text())
}
