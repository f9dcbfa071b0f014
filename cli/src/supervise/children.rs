//! The supervisor's child processes, and the programs that were started under the lock.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::Signal::SIGKILL;
use nix::sys::signal::kill;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::process::family::{Family, Keepers};
use crate::process::group::Presence;
use crate::process::system;

/// What is left after this long cannot be killed, or cannot be told from a zombie.
const TIME_TO_DIE: Duration = Duration::from_secs(5);
const TIME_FOR_KEEPERS: Duration = Duration::from_secs(2);
const TIME_TO_FINISH: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(2);

/// The programs that must not outlive the lock.
#[derive(Default)]
pub struct Work(Vec<Family>);

impl Work {
    pub fn add(&mut self, family: Family) {
        self.0.push(family);
    }

    /// For a child that has been reaped. Once a group is empty, its id may come to be another's.
    pub fn forget(&mut self, child: Pid) {
        self.0.retain(|family| family.reaper() != child || !family.group().is_empty());
    }

    /// A script's logger, for one, has yet to write why the script has failed.
    pub fn give_time_to_finish(&self) {
        let started = Instant::now();
        let is_left = |family: &Family| family.presence() != Presence::Gone;
        while self.0.iter().any(is_left) && started.elapsed() < TIME_TO_FINISH {
            std::thread::sleep(POLL);
        }
    }

    pub fn kill(&self) {
        self.0.iter().for_each(|family| family.kill(Keepers::Spared));
    }

    /// The statuses of all children are thrown away meanwhile.
    pub fn kill_and_wait(&mut self) {
        let started = Instant::now();
        while !self.0.is_empty() && started.elapsed() < TIME_TO_DIE {
            let is_late = started.elapsed() >= TIME_FOR_KEEPERS;
            let keepers = if is_late { Keepers::Killed } else { Keepers::Spared };
            self.0.iter().for_each(|family| family.kill(keepers));
            std::thread::sleep(POLL);
            while let Ok(Some(_)) = next_change() {}
            self.0.retain(|family| family.presence() != Presence::Gone);
        }
    }

    /// What is left is to outlive the supervisor.
    pub fn leave_alone(&mut self) {
        self.0.drain(..).for_each(dismiss_reaper);
    }
}

pub fn dismiss_reaper(family: Family) {
    // Only a child that has not been reaped is sure to have kept its id.
    if waitpid(family.reaper(), Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive) {
        let _ = kill(family.reaper(), SIGKILL).and_then(|()| waitpid(family.reaper(), None));
    }
}

/// A reaper that is killed leaves its descendants to this process, whose children from before the
/// keeper are none of the work's.
pub fn kill_strays(keeper: Pid) {
    let started = Instant::now();
    while started.elapsed() < TIME_TO_DIE {
        let strays = system::younger_children(keeper);
        if strays.is_empty() {
            return;
        }
        for stray in strays {
            let _ = kill(stray, SIGKILL);
        }
        std::thread::sleep(POLL);
    }
}

/// A child that has ended or stopped, if there is one. Fails if there are no children.
#[expect(unsafe_code, reason = "nix's waitpid loses a child that a real-time signal killed")]
pub fn next_change() -> Result<Option<(Pid, ExitStatus)>, Errno> {
    let mut status = 0;
    // SAFETY: the call writes only to `status`.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::WUNTRACED) };
    Ok((Errno::result(pid)? > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status))))
}
