//! Which plain `table` rows a worker that holds nothing takes for stuck.

use anyhow::Result;
use nix::sys::signal::kill;
use nix::unistd::Pid;

#[derive(Default)]
pub struct Sweeper {
    last_own_tag: Option<String>,
}

impl Sweeper {
    /// Takes the row that a wait ran out on. A cancelled acquire or a dropped guard clears its row
    /// in the background, so a row of this process is stuck only if it outlasts a further wait.
    pub fn is_stuck(&mut self, writer: u32, tag: &str) -> Result<bool> {
        if writer != std::process::id() {
            return Ok(kill(Pid::from_raw(writer.try_into()?), None).is_err());
        }
        let earlier = self.last_own_tag.replace(tag.to_owned());
        Ok(earlier.as_deref() == Some(tag))
    }
}

#[cfg(test)]
mod tests {
    use super::Sweeper;

    #[test]
    fn an_own_row_is_stuck_only_when_it_is_seen_again() {
        let (mut sweeper, own) = (Sweeper::default(), std::process::id());
        assert!(!sweeper.is_stuck(own, "first").unwrap());
        assert!(!sweeper.is_stuck(own, "second").unwrap());
        assert!(sweeper.is_stuck(own, "second").unwrap());
    }
}
