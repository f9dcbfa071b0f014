//! The keeper's time limits that follow from the settings.

use std::time::Duration;

use dblock::{Config, Strategy};

use super::machine::GRACE;

pub const TIME_TO_CLOSE: Duration = Duration::from_secs(5);
/// After a silent release, where what is left will free itself.
const TIME_TO_CLOSE_IN_SILENCE: Duration = Duration::from_secs(1);
/// The same, where it would not.
const TIME_TO_CLEAR_PLAIN_ROW: Duration = Duration::from_secs(10);
const LONGEST_PROMISE: Duration = Duration::from_secs(365 * 24 * 3600);

/// A release waits for as long as the server answers, so what it has not done is held up.
pub fn time_to_close_in_silence(config: &Config) -> Duration {
    let can_stick = config.strategy == Strategy::Table && !config.heartbeat;
    let limit = if can_stick { TIME_TO_CLEAR_PLAIN_ROW } else { TIME_TO_CLOSE_IN_SILENCE };
    // The silence may be a password command's. A row lock has to log in to clear its row, perhaps
    // after a login that was under way.
    let logins = if config.strategy == Strategy::Session { 0 } else { 2 };
    limit + config.password_timeout() * logins
}

/// If the keeper freezes, the supervisor's watchdog has to enforce `--max-hold`. That acts a tenth
/// early, which must not fall before the limit.
pub fn time_to_overrun(max_hold: Duration, held_for: Duration) -> Duration {
    max_hold.saturating_add(GRACE).saturating_sub(held_for).min(LONGEST_PROMISE) * 10 / 9
}
