//! A program and all its descendants, whichever group or session they have moved to. They stay below
//! its *reaper*, which adopts their orphans, and ends when the last of them has.

use nix::sys::signal::Signal::{self, SIGCONT, SIGKILL};
use nix::sys::signal::kill;
use nix::unistd::{Pid, getpgid, getpid};
use serde::{Deserialize, Serialize};

use super::group::{Group, Presence};
use super::system;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Family {
    pub leader: i32,
    pub reaper: i32,
}

/// Whether a kill leaves out the keeper of a nested run, which goes on to release its own lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keepers {
    Spared,
    Killed,
}

impl Family {
    pub fn group(self) -> Group {
        Group(Pid::from_raw(self.leader))
    }

    pub fn reaper(self) -> Pid {
        Pid::from_raw(self.reaper)
    }

    /// A stopped process acts on a signal only once it runs.
    pub fn signal_and_wake(self, signal: Signal) {
        self.group().signal_and_wake(signal);
        for pid in self.descendants() {
            if getpgid(Some(pid)) != Ok(self.group().0) {
                let _ = kill(pid, signal).and_then(|()| kill(pid, SIGCONT));
            }
        }
    }

    /// It misses a child that is being forked, so it is repeated until none is left.
    pub fn kill(self, keepers: Keepers) {
        self.group().signal(SIGKILL);
        for pid in self.descendants() {
            if keepers == Keepers::Killed || !system::is_keeper(pid) {
                let _ = kill(pid, SIGKILL);
            }
        }
        // It may be stopped, and has to reap them.
        if self.reaper() != getpid() && system::is_reaper(self.reaper()) {
            let _ = kill(self.reaper(), SIGCONT);
        }
    }

    fn descendants(self) -> Vec<Pid> {
        if system::is_reaper(self.reaper()) {
            system::descendants(self.reaper())
        } else {
            Vec::new()
        }
    }

    pub fn presence(self) -> Presence {
        match self.group().presence() {
            Presence::Gone if system::is_reaper(self.reaper()) => Presence::Leaderless,
            presence => presence,
        }
    }
}
