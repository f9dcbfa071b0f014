//! What the supervisor and the keeper tell each other, a line of JSON at a time.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::output::failure::Failure;
use crate::supervise::progress::Sighting;

#[derive(Serialize, Deserialize)]
pub enum Order {
    Acquire,
    /// Stop waiting until the next [`Order::Acquire`]. Ignored once the lock is granted.
    Pause,
    /// Asks for a [`Report::SafeFor`].
    Check,
    /// A file to remove when the run is over, however it ends.
    Remove(std::path::PathBuf),
    Release {
        succeeded: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The settings are sound.
    Ready,
    Waiting(Sighting),
    Granted(Granted),
    SafeFor(Option<Duration>),
    /// The keeper is stopping the group, and has this long to do it.
    Lost(Duration, Failure),
    /// The keeper's last words.
    Failed(Failure),
}

#[derive(Serialize, Deserialize)]
pub struct Granted {
    pub tag: Option<String>,
    pub session: Option<String>,
    pub host_description: Option<String>,
    pub token: Option<u64>,
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}
