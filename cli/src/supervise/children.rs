//! The supervisor's child processes, and the groups that were started under the lock.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::Signal::SIGKILL;
use nix::unistd::Pid;

use crate::process::group::{Group, Presence};

/// What is left after this long cannot be killed, or cannot be told from a zombie.
const TIME_TO_DIE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(2);

/// The groups that must not outlive the lock.
#[derive(Default)]
pub struct Work(Vec<Group>);

impl Work {
    pub fn add(&mut self, group: Group) {
        self.0.push(group);
    }

    pub fn forget_empty(&mut self) {
        self.0.retain(|group| !group.is_empty());
    }

    pub fn kill(&self) {
        self.0.iter().for_each(|group| group.signal(SIGKILL));
    }

    /// The statuses of all children are thrown away meanwhile.
    pub fn kill_and_wait(&mut self) {
        let started = Instant::now();
        self.kill();
        loop {
            while next_change().is_some() {}
            self.0.retain(|group| group.presence() != Presence::Gone);
            if self.0.is_empty() || started.elapsed() > TIME_TO_DIE {
                return;
            }
            std::thread::sleep(POLL);
        }
    }
}

/// A child that has ended or stopped, if there is one.
#[expect(unsafe_code, reason = "nix's waitpid loses a child that a real-time signal killed")]
pub fn next_change() -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: the call writes only to `status`.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::WUNTRACED) };
    (pid > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status)))
}
