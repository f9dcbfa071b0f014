//! Taking a plan's native locks, one slice of waiting at a time.

use std::time::Duration;

use crate::adapter::{Fault, Key, NativeLock};
use crate::model::holder::Mode;
use crate::model::name::Name;
use crate::model::plan::Plan;
use crate::session::bounded::{BoundedSession, LONGEST_WAIT};

/// A semaphore's waiter can wait in the server on only one slot, so it soon looks at all again.
const SLOT_WAIT: Duration = Duration::from_millis(25);

/// Where a lock was busy, trying the next one first is most likely a wasted round trip.
const TRIES_SKIPPED: u8 = 15;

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
    /// For a caller that need not hear at once that the lock is busy.
    pub fn skip_try_if_contended(
        &mut self,
        session: &mut BoundedSession,
        plan: &Plan,
        wait: Duration,
    ) {
        let is_plain = plan.names.len() == 1 && plan.mode == Mode::Exclusive;
        if is_plain && wait >= LONGEST_WAIT && session.tries_to_skip > 0 {
            session.tries_to_skip -= 1;
            self.refusals = 1;
        }
    }

    /// True once every name is held. Otherwise the name at `slots.len()` is busy.
    pub async fn advance(
        &mut self,
        session: &mut BoundedSession,
        plan: &Plan,
        wait: Duration,
    ) -> Result<bool, Fault> {
        while let Some(name) = plan.names.get(self.slots.len()) {
            let wait = if self.refusals == 0 { Duration::ZERO } else { wait };
            let slot = match plan.mode {
                Mode::Exclusive => self.write(session, name, wait).await?.then_some(1),
                Mode::Shared => read(session, name, wait).await?.then_some(1),
                Mode::Slot => self.any_slot(session, name, plan.slots, wait).await?,
            };
            let Some(slot) = slot else {
                self.refusals = self.refusals.saturating_add(1);
                session.tries_to_skip = TRIES_SKIPPED;
                return Ok(false);
            };
            self.slots.push(slot);
            (self.refusals, self.at_turnstile) = (0, false);
        }
        Ok(true)
    }

    async fn write(
        &mut self,
        session: &mut BoundedSession,
        name: &Name,
        wait: Duration,
    ) -> Result<bool, Fault> {
        // Each slice loses its place in the server's queue, so overlapping readers could keep a
        // writer out for ever. One that has waited a whole slice shuts the turnstile on new readers.
        let may_have_readers = session.server().capabilities.shared && !name.is_changelog();
        if may_have_readers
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
