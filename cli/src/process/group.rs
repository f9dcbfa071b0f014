//! COMMAND's process group.

use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid};
use procfs::process::{Process, all_processes};

#[derive(Clone, Copy)]
pub struct Group(pub Pid);

impl Group {
    pub fn signal(self, signal: Signal) {
        let _ = killpg(self.0, signal);
    }

    /// A stopped process acts on a signal only once it runs.
    pub fn signal_and_wake(self, signal: Signal) {
        self.signal(signal);
        self.signal(Signal::SIGCONT);
    }

    pub fn kill_and_wait(self) {
        let started = Instant::now();
        self.signal(Signal::SIGKILL);
        while !self.is_gone() {
            std::thread::sleep(pause_after(started.elapsed()));
        }
    }

    /// A zombie counts as gone: in a container, nobody may ever reap it.
    pub fn is_gone(self) -> bool {
        if killpg(self.0, None) == Err(Errno::ESRCH) {
            return true;
        }
        let Ok(processes) = all_processes() else { return false };
        let is_member = |process: &Process| getpgid(Some(Pid::from_raw(process.pid))) == Ok(self.0);
        let mut members = processes.flatten().filter(is_member).peekable();
        // The group exists, so finding no member means that /proc hides it.
        members.peek().is_some() && members.all(is_zombie)
    }

    pub fn has_lost_its_leader(self) -> bool {
        kill(self.0, None) == Err(Errno::ESRCH)
            || Process::new(self.0.as_raw()).is_ok_and(is_zombie)
    }
}

/// A process whose first thread has ended also shows as one, though the others run on.
fn is_zombie(process: Process) -> bool {
    process.stat().is_ok_and(|stat| matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1)
}

/// How long to pause before looking again at a group that has been dying for `elapsed`.
pub fn pause_after(elapsed: Duration) -> Duration {
    (elapsed / 4).clamp(Duration::from_millis(1), Duration::from_millis(25))
}
