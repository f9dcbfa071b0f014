//! The process group of COMMAND, or of the `--unless` check.

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid};

use super::system;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Group(pub Pid);

/// What is left of a group. A zombie does not count: in a container, nobody may ever reap it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Presence {
    /// The program that was started is there.
    Led,
    /// It has ended, and left others.
    Leaderless,
    Gone,
    /// Signals reach something in it, and the system cannot tell whether that is a zombie.
    Unknown,
}

impl Presence {
    pub fn may_be_led(self) -> bool {
        matches!(self, Self::Led | Self::Unknown)
    }
}

impl Group {
    pub fn signal(self, signal: Signal) {
        let _ = killpg(self.0, signal);
    }

    /// A stopped process acts on a signal only once it runs.
    pub fn signal_and_wake(self, signal: Signal) {
        self.signal(signal);
        self.signal(Signal::SIGCONT);
    }

    /// Not even a zombie is left, so its id may come to be another group's.
    pub fn is_empty(self) -> bool {
        killpg(self.0, None) == Err(Errno::ESRCH)
    }

    pub fn presence(self) -> Presence {
        let has_leader = getpgid(Some(self.0)) == Ok(self.0);
        let is_in_reach = match killpg(self.0, None) {
            Err(Errno::ESRCH) => return Presence::Gone,
            outcome => outcome.is_ok(),
        };
        match self.known_presence(has_leader) {
            Some(presence) => presence,
            None if is_in_reach => Presence::Unknown,
            None if has_leader => Presence::Led,
            None => Presence::Leaderless,
        }
    }

    /// `None` where the system cannot tell a zombie from a living process.
    fn known_presence(self, has_leader: bool) -> Option<Presence> {
        if has_leader && system::is_alive(self.0)? {
            return Some(Presence::Led);
        }
        Some(if system::has_living_member(self.0)? { Presence::Leaderless } else { Presence::Gone })
    }
}
