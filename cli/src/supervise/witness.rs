//! A terminal signals COMMAND's group alone. If COMMAND catches a Ctrl-C and exits 0, only another
//! process of that group can tell the supervisor that there was one.

use std::io::{self, PipeReader, PipeWriter};

use nix::libc;
use nix::sys::signal::Signal::{self, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT};
use nix::sys::signal::{SigSet, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, setpgid};

use super::signals::is_ignored;
use crate::process::group::Group;
use crate::process::system::{PendingSignals, on_parents_death};

const FROM_TERMINAL: [Signal; 3] = [SIGHUP, SIGINT, SIGQUIT];

pub struct Witness {
    pid: Pid,
    /// Closing it ends the process, whose exit code is the signal that it got.
    question: PipeWriter,
}

impl Witness {
    #[expect(unsafe_code, reason = "the witness is a process that runs no other program")]
    pub fn join(group: Group) -> io::Result<Self> {
        let (asked, question) = io::pipe()?;
        // SAFETY: the supervisor has one thread, so its child may run any code.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => {
                // It fails only if the group has been killed already.
                let _ = setpgid(child, group.0);
                Ok(Self { pid: child, question })
            }
            ForkResult::Child => {
                drop(question);
                let code = listen(asked).ok().flatten().map_or(0, |signal| signal as i32);
                // SAFETY: it only ends this process, without the supervisor's destructors.
                unsafe { libc::_exit(code) }
            }
        }
    }

    pub fn ask(self) -> Option<Signal> {
        drop(self.question);
        let _ = kill(self.pid, SIGCONT);
        match waitpid(self.pid, None) {
            Ok(WaitStatus::Exited(_, code)) => Signal::try_from(code).ok(),
            _ => None,
        }
    }
}

fn listen(mut asked: PipeReader) -> io::Result<Option<Signal>> {
    SigSet::all().thread_block()?;
    on_parents_death(SIGKILL)?;
    io::copy(&mut asked, &mut io::sink())?;
    let heeded = FROM_TERMINAL.into_iter().filter(|&signal| is_ignored(signal) == Ok(false));
    Ok(PendingSignals::among(heeded.collect())?.take())
}
