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
        self.named_key(&format!("\0presence {number}"))
    }

    /// The locks to try, until one is granted. There are none once it has been.
    pub fn presence_to_try(&self) -> Vec<NativeLock> {
        let locks = if self.server().capabilities.shared {
            vec![NativeLock::shared(self.presence_key(0))]
        } else {
            let seed = digest(&format!("{} {:?}", self.id(), self.held.first()));
            let lock = |&byte: &u8| NativeLock::exclusive(self.presence_key(byte.into()));
            seed.iter().take(TRIES).map(lock).collect()
        };
        if locks.iter().any(|lock| self.held.contains(lock)) { Vec::new() } else { locks }
    }

    /// If every try is refused, many others show that some lock is held.
    pub async fn show_presence(&mut self) -> Result<(), Fault> {
        for lock in self.presence_to_try() {
            if self.lock(lock, Duration::ZERO).await? {
                break;
            }
        }
        Ok(())
    }
}
