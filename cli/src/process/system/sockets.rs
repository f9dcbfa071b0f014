//! The connections of the keeper and of the work, as `/proc` tells them.

use std::collections::HashMap;
use std::fs;
use std::io::IoSlice;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use dblock::{Socket, Sockets};
use nix::sys::socket::{ControlMessage, MsgFlags, UnixAddr, getpeername, getsockname, sendmsg};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{Pid, getpid};

use super::tree::Tree;

/// A pause is this many times as long as a look has taken, which bounds the share of a core.
const PAUSE_PER_LOOK: u32 = 400;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// The kernel's tables take milliseconds to read, and a new connection may cost the keeper a login.
const PAUSE_AFTER_NEWS: Duration = Duration::from_millis(200);
/// The tables lack a socket that has yet to connect, and can skip one while they change.
const LOOKS_FOR_A_SOCKET: u32 = 3;

#[derive(Default)]
pub struct SocketSampler {
    tree: Tree,
    /// By inode: the TCP connection, or how often the socket was not found to be one.
    known: HashMap<u64, Result<Socket, u32>>,
    last_cost: Duration,
}

impl SocketSampler {
    pub fn sample(&mut self, reapers: &[Pid]) -> Sockets {
        let before = time_spent();
        let of_work = Vec::from_iter(self.tree.below(reapers).into_iter().flat_map(socket_inodes));
        let own = socket_inodes(getpid());
        let cost = time_spent().saturating_sub(before);
        // The first look reads every process, and says nothing of the next.
        let usual_cost = cost.min(std::mem::replace(&mut self.last_cost, cost));
        let mut pause = SHORTEST_PAUSE.max(usual_cost * PAUSE_PER_LOOK);
        if of_work.iter().all(|inode| own.contains(inode)) {
            return Sockets { pause, ..Sockets::default() };
        }
        let misses = |inode: &u64| self.known.get(inode).map_or(Some(0), |known| known.err());
        if of_work.iter().chain(&own).filter_map(misses).any(|count| count < LOOKS_FOR_A_SOCKET) {
            let table = connections();
            let look_up = |inode: &u64| {
                let known = self.known.get(inode).copied().unwrap_or(Err(0));
                (*inode, known.or_else(|misses| table.get(inode).copied().ok_or(misses + 1)))
            };
            self.known = of_work.iter().chain(&own).map(look_up).collect();
            pause = pause.max(PAUSE_AFTER_NEWS);
        }
        let ends =
            |inodes: Vec<u64>| inodes.iter().filter_map(|it| self.known.get(it)?.ok()).collect();
        Sockets { of_work: ends(of_work), own: ends(own), pause }
    }
}

fn time_spent() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}

fn open_files(pid: Pid) -> impl Iterator<Item = (RawFd, PathBuf)> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        Some((entry.file_name().to_str()?.parse().ok()?, fs::read_link(entry.path()).ok()?))
    })
}

fn socket_inodes(pid: Pid) -> Vec<u64> {
    let inode = |(_, target): (RawFd, PathBuf)| {
        target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    };
    open_files(pid).filter_map(inode).collect()
}

/// The TCP connections of this network namespace, by inode.
fn connections() -> HashMap<u64, Socket> {
    let plain = |end: SocketAddr| SocketAddr::new(end.ip().to_canonical(), end.port());
    let entries = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    let by_inode = |entry: procfs::net::TcpNetEntry| {
        (
            entry.inode,
            Socket { local: plain(entry.local_address), remote: plain(entry.remote_address) },
        )
    };
    entries.map(by_inode).collect()
}

/// Sends copies of this process's connections, and of a SQLite lock file, to where nobody reads them.
/// They then stay open for as long as the other end of `anchor` does, whatever becomes of this process.
pub fn anchor_connections(anchor: &UnixStream) {
    // A pair within dblock has an end with no name or an abstract one, and must see its other end close.
    let is_connection = |fd: RawFd| match getsockname::<UnixAddr>(fd) {
        Ok(_) => getpeername::<UnixAddr>(fd).is_ok_and(|server| server.path().is_some()),
        Err(_) => true,
    };
    let holds_lock = |(fd, target): &(RawFd, PathBuf)| {
        let target = target.to_string_lossy();
        target.ends_with(".dblock") || (target.starts_with("socket:") && is_connection(*fd))
    };
    for (fd, _) in open_files(getpid()).filter(holds_lock) {
        let (byte, copy) = ([IoSlice::new(&[0])], [fd]);
        let rights = [ControlMessage::ScmRights(&copy)];
        // Without it, the lock is freed with this process, a moment before the work is killed.
        let _ = sendmsg::<()>(anchor.as_raw_fd(), &byte, &rights, MsgFlags::MSG_DONTWAIT, None);
    }
}
