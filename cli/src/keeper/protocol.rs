//! What the supervisor and the keeper tell each other, a line of JSON at a time.
//!
//! Neither sends more than a few lines that the other has not answered, so a write never has to
//! wait, even for a process that is stopped.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::waiting::Waiting;
use crate::output::failure::Failure;
use crate::output::log::Line;
use crate::process::family::Family;
use crate::wrap::grant::Grant;

#[derive(Serialize, Deserialize)]
pub enum Order {
    Acquire,
    /// Stop waiting until the next [`Order::Acquire`]. Ignored once the lock is granted.
    Pause,
    /// Answers a [`Report::Waiting`], and allows the next.
    Seen {
        is_shown_live: bool,
    },
    /// A line for standard error, which may block and so is not the supervisor's to write.
    Say(Line),
    /// Asks for a [`Report::SafeFor`], which comes in every state.
    Check,
    /// A file to remove when the run is over, however it ends.
    Remove(PathBuf),
    /// This program wants to start. It may, on a [`Report::Admitted`].
    Admit(Family),
    /// With COMMAND's exit code, unless it was never started.
    Release(Ending, Option<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Ending {
    Succeeded,
    Failed,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The settings are sound.
    Ready,
    Waiting(Waiting),
    Granted(Grant),
    /// The journal says that there is nothing to do.
    Skipped,
    /// The lock came free and was given back, which ends the wait that this many
    /// [`Order::Acquire`] have led to.
    CheckAgain(u32),
    /// How long the work may go on without another word, if there is a limit to that.
    SafeFor(Option<Duration>),
    Admitted,
    /// The release has its verdict, and that is no loss.
    Released,
    /// The first of these is the run's outcome.
    Failed(Failure),
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}
