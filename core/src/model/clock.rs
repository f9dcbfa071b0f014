//! A clock that counts the time the machine spent suspended, as the server's does.

use std::time::Duration;

use tokio::time::Instant;

#[cfg(test)]
use crate::tests::time_suspended as since_boot;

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
