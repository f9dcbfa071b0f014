//! The process group of COMMAND, or of the `--unless` check.

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid, getpid};
use procfs::process::{Process, all_processes};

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
    /// Signals reach something in it, and `/proc` cannot tell whether that is a zombie.
    Unknown,
}

impl Presence {
    pub fn may_be_led(self) -> bool {
        matches!(self, Self::Led | Self::Unknown)
    }
}

impl Group {
    pub fn led_by(leader: i32) -> Self {
        Self(Pid::from_raw(leader))
    }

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
        let has_leader = self.has_member(self.0.as_raw());
        let is_in_reach = match killpg(self.0, None) {
            Err(Errno::ESRCH) => return Presence::Gone,
            outcome => outcome.is_ok(),
        };
        match self.presence_in_proc(has_leader) {
            Some(presence) => presence,
            None if is_in_reach => Presence::Unknown,
            None if has_leader => Presence::Led,
            None => Presence::Leaderless,
        }
    }

    fn has_member(self, pid: i32) -> bool {
        getpgid(Some(Pid::from_raw(pid))) == Ok(self.0)
    }

    /// `None` if `/proc` is missing, is another namespace's, or hides the group.
    fn presence_in_proc(self, has_leader: bool) -> Option<Presence> {
        if Process::myself().ok()?.pid != getpid().as_raw() {
            return None;
        }
        if has_leader && !is_zombie(Process::new(self.0.as_raw()).ok()?) {
            return Some(Presence::Led);
        }
        let members = all_processes().ok()?.flatten().filter(|it| self.has_member(it.pid));
        let mut members = members.peekable();
        members.peek()?;
        Some(if members.all(is_zombie) { Presence::Gone } else { Presence::Leaderless })
    }
}

/// A process whose first thread has ended also shows as one, though the others run on.
fn is_zombie(process: Process) -> bool {
    process.stat().is_ok_and(|stat| matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1)
}
