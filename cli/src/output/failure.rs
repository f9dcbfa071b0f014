//! Why the command stops, and with which exit code.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::stderr;

pub const USAGE: u8 = 2;
pub const UNAVAILABLE: u8 = 69;
pub const SYSTEM: u8 = 71;
pub const LOST: u8 = 74;
pub const BUSY: u8 = 75;
pub const DENIED: u8 = 77;
pub const BAD_SETTINGS: u8 = 78;
pub const CANNOT_START: u8 = 126;
pub const NOT_FOUND: u8 = 127;

/// An exit code, or a failure that has yet to be reported.
pub type Outcome = Result<u8, Failure>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub code: u8,
    message: String,
}

impl Failure {
    pub fn new(code: u8, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }

    pub fn report(self) -> u8 {
        stderr::say(&format!("error: {}", self.message));
        self.code
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new(SYSTEM, error)
    }
}

impl From<nix::Error> for Failure {
    fn from(error: nix::Error) -> Self {
        Self::new(SYSTEM, error)
    }
}
