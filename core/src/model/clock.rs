//! A clock that counts the time the machine spent suspended, as the server's does, and random pauses.

use std::time::Duration;

use tokio::time::Instant;

#[cfg(test)]
use crate::tests::{seeded_random as random, time_suspended as since_boot};

/// Reads tokio's clock too, so that tests can pause and advance it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    awake: Instant,
    since_boot: Duration,
}

impl Moment {
    pub fn now() -> Self {
        Self { awake: Instant::now(), since_boot: since_boot() }
    }

    pub fn elapsed(&self) -> Duration {
        self.awake.elapsed().max(since_boot().saturating_sub(self.since_boot))
    }
}

#[cfg(not(test))]
fn since_boot() -> Duration {
    use nix::time::{ClockId, clock_gettime};

    #[cfg(any(target_os = "linux", target_os = "android"))]
    const COUNTS_SUSPEND: ClockId = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    const COUNTS_SUSPEND: ClockId = ClockId::CLOCK_MONOTONIC;

    clock_gettime(COUNTS_SUSPEND).map(Duration::from).unwrap_or_default()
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
