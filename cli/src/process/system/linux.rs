use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::prctl::{set_child_subreaper, set_name, set_pdeathsig};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid};
use procfs::process::{Process, Stat, all_processes};
use rustix::fs::{MemfdFlags, memfd_create};

use super::tree::{Tree, require_own_proc};

/// It lacks the command's name, so that `pkill dblock` leaves the reaper to do its work.
const REAPER: &CStr = c"lock-reaper";

/// This process gets `signal` when its parent dies.
pub fn on_parents_death(signal: Signal) -> nix::Result<()> {
    set_pdeathsig(signal)
}

/// This process becomes the parent of its descendants' orphans.
pub fn adopt_orphans() {
    let _ = set_child_subreaper(true);
}

pub fn become_reaper() {
    adopt_orphans();
    let _ = set_name(REAPER);
}

/// Whether it is a living reaper, as far as `/proc` shows.
pub fn is_reaper(pid: Pid) -> bool {
    stat_of(pid).is_some_and(|it| it.comm.as_bytes() == REAPER.to_bytes() && it.state != 'Z')
}

/// Whether it is a `dblock` that leads a session, as a keeper does.
pub fn is_keeper(pid: Pid) -> bool {
    stat_of(pid).is_some_and(|stat| stat.comm.starts_with("dblock") && stat.session == stat.pid)
}

fn stat_of(pid: Pid) -> Option<Stat> {
    require_own_proc()?;
    Process::new(pid.as_raw()).ok()?.stat().ok()
}

/// Children come before their parents. It is empty where `/proc` does not show them.
pub fn descendants(root: Pid) -> Vec<Pid> {
    Tree::default().below(&[root])
}

/// The living children of `sibling`'s parent that are younger than it.
pub fn younger_children(sibling: Pid) -> Vec<Pid> {
    let Some(sibling) = stat_of(sibling) else { return Vec::new() };
    let all = all_processes().into_iter().flatten().filter_map(|it| it.ok()?.stat().ok());
    let is_younger = |it: &Stat| (it.starttime, it.pid) > (sibling.starttime, sibling.pid);
    let children = all.filter(|it| it.ppid == sibling.ppid && it.state != 'Z' && is_younger(it));
    children.map(|child| Pid::from_raw(child.pid)).collect()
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
        self.take_with_sender().map(|(signal, _)| signal)
    }

    pub fn take_with_sender(&self) -> Option<(Signal, Option<Pid>)> {
        let info = self.0.read_signal().ok()??;
        let sender = (info.ssi_pid != 0).then(|| Pid::from_raw(info.ssi_pid.cast_signed()));
        Some((Signal::try_from(info.ssi_signo.cast_signed()).ok()?, sender))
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
        // By rustix, since glibc has this call only from 2.27.
        let mut memory = File::from(memfd_create("dblock", MemfdFlags::CLOEXEC)?);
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
