//! The parent of a program. As a subreaper it has all the program's descendants below it, and it ends
//! when the last of them has. If the supervisor dies, it kills them first.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal::{SIGCHLD, SIGCONT};
use nix::sys::signal::{SigSet, kill};
use nix::unistd::{ForkResult, Pid, fork, getpgid, getpid, getppid, setpgid};

use super::children::next_change;
use super::signals::FATAL;
use crate::keeper::machine::TIME_TO_DIE;
use crate::process::family::{Family, Keepers};
use crate::process::system::{PendingSignals, become_reaper, on_parents_death};

const POLL: Duration = Duration::from_millis(2);
const POLL_FOR_SURVIVORS: Duration = Duration::from_millis(250);

/// The supervisor's side.
pub struct Reaper {
    pub family: Family,
    /// Has the program's id, and then each status of it.
    news: PipeReader,
}

impl Reaper {
    /// Forks the reaper, which drops `inherited`, and forks a process that runs `program` and exits.
    #[expect(unsafe_code, reason = "the reaper is a process that runs no other program")]
    pub fn fork(inherited: impl FnOnce(), program: impl FnOnce()) -> io::Result<Self> {
        let ((mut news, report), supervisor) = (io::pipe()?, getpid());
        // SAFETY: the supervisor has one thread, so its child may run any code.
        let ForkResult::Parent { child } = (unsafe { fork() })? else {
            drop(news);
            inherited();
            serve(supervisor, report, program);
            // SAFETY: it only ends this process, without the supervisor's destructors.
            unsafe { libc::_exit(0) }
        };
        drop((report, program));
        let leader = read_number(&mut news)?;
        if leader < 0 {
            return Err(io::Error::from_raw_os_error(-leader));
        }
        fcntl(&news, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { family: Family { leader, reaper: child.as_raw() }, news })
    }

    /// How the program has stopped or ended, if it has since the last call. SIGCHLD tells of that.
    pub fn next_status(&mut self) -> Option<ExitStatus> {
        read_number(&mut self.news).ok().map(ExitStatus::from_raw)
    }
}

fn read_number(news: &mut PipeReader) -> io::Result<i32> {
    let mut number = [0; 4];
    news.read_exact(&mut number).map(|()| i32::from_be_bytes(number))
}

fn serve(supervisor: Pid, mut report: PipeWriter, program: impl FnOnce()) {
    let started = start(program);
    let first =
        started.as_ref().map_or_else(|&errno| -(errno as i32), |(leader, _)| leader.as_raw());
    let _ = report.write_all(&first.to_be_bytes());
    let Ok((leader, signals)) = started else { return };
    let family = Family { leader: leader.as_raw(), reaper: getpid().as_raw() };
    let mut deserted = None;
    loop {
        while let Some((signal, sender)) = signals.take_with_sender() {
            // The program takes its parent for dblock. Any other sender has signalled that too.
            if FATAL.contains(&signal) && sender.is_some_and(|it| getpgid(Some(it)) == Ok(leader)) {
                let _ = kill(supervisor, signal);
            }
        }
        let has_children = loop {
            match next_change() {
                Ok(Some((pid, status))) if pid == leader => {
                    let _ = report.write_all(&status.into_raw().to_be_bytes());
                    let _ = kill(supervisor, SIGCHLD);
                }
                Ok(Some(_)) => {}
                Ok(None) => break true,
                Err(_) => break false,
            }
        };
        let mut pause = PendingSignals::LOOK_EVERY;
        if getppid() != supervisor {
            let is_late = deserted.get_or_insert_with(Instant::now).elapsed() >= TIME_TO_DIE / 2;
            family.kill(if is_late { Keepers::Killed } else { Keepers::Spared });
            pause = Some(if is_late { POLL_FOR_SURVIVORS } else { POLL });
        }
        if !has_children {
            return;
        }
        let mut source = signals.descriptor().map(|it| PollFd::new(it, PollFlags::POLLIN));
        let limit = pause.and_then(|pause| PollTimeout::try_from(pause).ok());
        let _ = poll(source.as_mut_slice(), limit.unwrap_or(PollTimeout::NONE));
    }
}

#[expect(unsafe_code, reason = "the program's process is set up before it starts")]
fn start(program: impl FnOnce()) -> Result<(Pid, PendingSignals), Errno> {
    SigSet::all().thread_block()?;
    // A kill of the supervisor's group, or of the program's, must leave it.
    setpgid(getpid(), getpid())?;
    become_reaper();
    // It may be stopped.
    on_parents_death(SIGCONT)?;
    let signals = PendingSignals::among(FATAL.into_iter().chain([SIGCHLD, SIGCONT]).collect())?;
    // SAFETY: the reaper has one thread, so its child may run any code.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        program();
        // SAFETY: it only ends this process, without the supervisor's destructors.
        unsafe { libc::_exit(127) }
    };
    setpgid(child, child)?;
    Ok((child, signals))
}
