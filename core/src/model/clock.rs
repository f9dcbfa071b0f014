//! A clock that counts the time the machine spent suspended, as the server's does, and random pauses.

use std::time::Duration;

use tokio::time::Instant;

#[cfg(test)]
use crate::tests::{seeded_random as random, time_suspended as with_suspend};

/// Reads tokio's clock too, so that tests can pause and advance it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    awake: Instant,
    with_suspend: Duration,
}

impl Moment {
    pub fn now() -> Self {
        Self { awake: Instant::now(), with_suspend: with_suspend() }
    }

    pub fn elapsed(&self) -> Duration {
        self.awake.elapsed().max(with_suspend().saturating_sub(self.with_suspend))
    }
}

#[cfg(not(test))]
fn with_suspend() -> Duration {
    use std::sync::LazyLock;

    static FIRST_LOOK: LazyLock<boot_time::Instant> = LazyLock::new(boot_time::Instant::now);
    FIRST_LOOK.elapsed()
}

/// Between a quarter of `pause` and all of it, so that those who began together come back apart.
pub(crate) fn jittered(pause: Duration) -> Duration {
    let share = f64::from(random()) / f64::from(u32::MAX);
    pause.mul_f64(0.25 + 0.75 * share)
}

#[cfg(not(test))]
fn random() -> u32 {
    getrandom::u32().unwrap_or(u32::MAX)
}
