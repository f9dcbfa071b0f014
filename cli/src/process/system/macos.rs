//! `docs/install.md` says what is weaker here.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use dblock::Sockets;
use nix::libc;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getpgid};
use tempfile::NamedTempFile;

pub use super::polled::PendingSignals;

const MEMBERS_LISTED: usize = 4096;

/// No signal comes when a parent dies.
pub fn on_parents_death(_: Signal) -> nix::Result<()> {
    Ok(())
}

/// Orphans go to process 1, which reaps them.
pub fn adopt_orphans() {}

/// So a process that leaves its group is lost from sight.
pub fn become_reaper() {}

pub fn is_reaper(_: Pid) -> bool {
    false
}

pub fn is_keeper(_: Pid) -> bool {
    false
}

pub fn descendants(_: Pid) -> Vec<Pid> {
    Vec::new()
}

pub fn younger_children(_: Pid) -> Vec<Pid> {
    Vec::new()
}

/// The work's sockets are not looked for, so only a tag gets one of its sessions ended.
#[derive(Default)]
pub struct SocketSampler {}

impl SocketSampler {
    pub fn sample(&mut self, _: &[Pid]) -> Sockets {
        Sockets { pause: Duration::from_secs(3600), ..Sockets::default() }
    }
}

/// The lock is freed with the keeper.
pub fn anchor_connections(_: &UnixStream) {}

/// The kernel gives no group for a zombie.
pub fn is_alive(pid: Pid) -> Option<bool> {
    Some(getpgid(Some(pid)).is_ok())
}

/// A signal cannot tell: a group of zombies refuses it, just as another user's does.
#[expect(unsafe_code, reason = "there is no safe call that lists a process group")]
pub fn has_living_member(group: Pid) -> Option<bool> {
    let mut members = vec![0; MEMBERS_LISTED];
    let bytes = size_of_val::<[libc::pid_t]>(&members).try_into().ok()?;
    // SAFETY: the call writes at most `bytes` bytes of process ids to `members`.
    unsafe { libc::proc_listpgrppids(group.as_raw(), members.as_mut_ptr().cast(), bytes) };
    members.retain(|&pid| pid > 0);
    if members.is_empty() {
        return None;
    }
    let is_living = |&pid: &i32| getpgid(Some(Pid::from_raw(pid))) == Ok(group);
    Some(members.len() == MEMBERS_LISTED || members.iter().any(is_living))
}

/// A file that only this account can read, by a path that needs no quotes.
pub struct PrivateFile(NamedTempFile);

impl PrivateFile {
    pub fn new(contents: &[u8]) -> io::Result<Self> {
        // `TMPDIR` may have a space, at which Java's options are split.
        let mut file = tempfile::Builder::new().prefix("dblock-").tempfile_in("/tmp")?;
        file.write_all(contents)?;
        Ok(Self(file))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// It is left there if this process is killed.
    pub fn on_disk(&self) -> Option<&Path> {
        Some(self.path())
    }
}
