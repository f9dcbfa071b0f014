use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::prctl::{set_child_subreaper, set_pdeathsig};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid, getpid};
use procfs::process::{Process, all_processes};

/// This process gets `signal` when its parent dies.
pub fn on_parents_death(signal: Signal) -> nix::Result<()> {
    set_pdeathsig(signal)
}

/// This process becomes the parent of its descendants' orphans.
pub fn adopt_orphans() {
    let _ = set_child_subreaper(true);
}

/// Signals that stay blocked, and are taken one by one.
pub struct PendingSignals(SignalFd);

impl PendingSignals {
    /// The descriptor tells of a signal, so there is no need to look.
    pub const LOOK_EVERY: Option<Duration> = None;

    pub fn among(blocked: SigSet) -> nix::Result<Self> {
        SignalFd::with_flags(&blocked, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK).map(Self)
    }

    pub fn take(&self) -> Option<Signal> {
        Signal::try_from(self.0.read_signal().ok()??.ssi_signo.cast_signed()).ok()
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.as_fd())
    }
}

/// `None` if `/proc` is missing, is another namespace's, or hides the process.
pub fn is_alive(pid: Pid) -> Option<bool> {
    require_own_proc()?;
    Some(!is_zombie(Process::new(pid.as_raw()).ok()?))
}

/// `None` in the same cases.
pub fn has_living_member(group: Pid) -> Option<bool> {
    require_own_proc()?;
    let is_member = |process: &Process| getpgid(Some(Pid::from_raw(process.pid))) == Ok(group);
    let mut members = all_processes().ok()?.flatten().filter(is_member).peekable();
    members.peek()?;
    Some(!members.all(is_zombie))
}

fn require_own_proc() -> Option<()> {
    (Process::myself().ok()?.pid == getpid().as_raw()).then_some(())
}

/// A process whose first thread has ended also shows as one, though the others run on.
fn is_zombie(process: Process) -> bool {
    process.stat().is_ok_and(|stat| matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1)
}

/// A file that only this account can read, by a path that needs no quotes. It is in memory, so it
/// ends with this process, however that ends.
pub struct PrivateFile {
    _memory: File,
    path: PathBuf,
}

impl PrivateFile {
    pub fn new(contents: &[u8]) -> io::Result<Self> {
        let mut memory = File::from(memfd_create("dblock", MFdFlags::MFD_CLOEXEC)?);
        memory.write_all(contents)?;
        // Not an inherited descriptor, which a script in Python or Node would close.
        let own = std::fs::canonicalize("/proc/self")
            .map_err(|error| io::Error::other(format!("cannot read /proc/self: {error}")))?;
        let path = own.join("fd").join(memory.as_raw_fd().to_string());
        Ok(Self { _memory: memory, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn on_disk(&self) -> Option<&Path> {
        None
    }
}
