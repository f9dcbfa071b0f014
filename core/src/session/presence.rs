//! *Presence*: one more key that each holder of a session lock takes. Any account can see it, so a
//! holder is known to be there even if its lock's name is not.

use std::time::Duration;

use super::bounded::BoundedSession;
use crate::adapter::{Fault, Key, NativeLock, digest};

/// Where there are no shared locks, each holder needs a key of its own.
const KEYS: usize = 256;
const TRIES: usize = 8;

impl BoundedSession {
    pub fn presence_keys(&self) -> Vec<Key> {
        let count = if self.server().capabilities.shared { 1 } else { KEYS };
        (0..count).map(|number| self.presence_key(number)).collect()
    }

    /// A name has no NUL, so this is no lock's key.
    fn presence_key(&self, number: usize) -> Key {
        self.dialect.named_key(&self.scope, &format!("\0presence {number}"))
    }

    /// If every try is refused, many others show that some lock is held.
    pub async fn show_presence(&mut self) -> Result<(), Fault> {
        if self.server().capabilities.shared {
            let lock = NativeLock::shared(self.presence_key(0));
            return self.lock(lock, Duration::ZERO).await.map(drop);
        }
        let seed = format!("{} {:?}", self.id(), self.held.first());
        for byte in digest(&seed).into_iter().take(TRIES) {
            let lock = NativeLock::exclusive(self.presence_key(byte.into()));
            if self.lock(lock, Duration::ZERO).await? {
                break;
            }
        }
        Ok(())
    }
}
