//! What `cargo xtask test` could not get on this machine.

use std::{env, fmt};

/// The error of a case that needs such a thing. The case shows as ignored, never as a pass.
#[derive(Debug)]
pub struct LeftOut(String);

impl LeftOut {
    /// `name` is a folder of the cache, or `jar`.
    pub(crate) fn check(name: &str) -> Result<(), Self> {
        let lacking = env::var("DBLOCK_TEST_WITHOUT").unwrap_or_default();
        if lacking.split(',').any(|lack| lack == name) {
            Err(Self(name.to_owned()))
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "this machine lacks `{}`", self.0)
    }
}

impl std::error::Error for LeftOut {}
