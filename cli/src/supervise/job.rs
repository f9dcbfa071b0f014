//! One program under the supervisor, in a process group of its own.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{self, *};
use nix::unistd::{Pid, getpid, tcsetpgrp};

use super::signals::{FATAL, stop_own_job};
use super::terminal::Terminal;
use crate::process::group::Group;

/// The keeper's answer at the gate while the lock is held.
pub const GO: u8 = 1;

pub struct Job {
    pub group: Group,
    terminal: Option<Terminal>,
}

impl Job {
    /// With a `gate`, the program starts only once the keeper knows its group and has confirmed the
    /// lock. Otherwise the error is `ECANCELED`.
    pub fn start(
        mut command: Command,
        mask: SigSet,
        gate: Option<&UnixStream>,
    ) -> io::Result<Self> {
        let terminal = Terminal::controlling();
        let to_lend = terminal.as_ref().filter(|terminal| terminal.is_wanted && terminal.is_ours());
        let device = to_lend.map(|terminal| terminal.device.try_clone()).transpose()?;
        let mut gate = gate.map(UnixStream::try_clone).transpose()?;
        let prepare = move || {
            // Reaches the program itself even if both of dblock's processes are killed together.
            set_pdeathsig(SIGKILL)?;
            if let Some(gate) = &mut gate {
                let mut answer = [0];
                let asked = gate
                    .write_all(&getpid().as_raw().to_be_bytes())
                    .and_then(|()| gate.read_exact(&mut answer));
                if asked.is_err() || answer != [GO] {
                    return Err(Errno::ECANCELED.into());
                }
            }
            if let Some(device) = &device {
                let _ = tcsetpgrp(device, getpid());
            }
            Ok(mask.thread_set_mask()?)
        };
        // SAFETY: the supervisor has one thread, so its child may run any code before the exec.
        #[expect(unsafe_code, reason = "the keeper must know the group before the program starts")]
        let started = unsafe { command.process_group(0).pre_exec(prepare) }.spawn();
        if let Some(terminal) = to_lend.filter(|_| started.is_err()) {
            terminal.seize();
        }
        Ok(Self { group: Group(Pid::from_raw(started?.id().cast_signed())), terminal })
    }

    pub fn forward(&self, signal: Signal) {
        match signal {
            SIGCONT => self.resume(),
            _ if FATAL.contains(&signal) => self.group.signal_and_wake(signal),
            _ => self.group.signal(signal),
        }
    }

    /// Makes the shell see what the program did: a Ctrl-Z, or a read from the background.
    pub fn mirror_stop(&mut self, stop: Signal) {
        let Some(terminal) = self.terminal.as_mut().filter(|_| stop != SIGSTOP) else { return };
        terminal.take_back(self.group);
        terminal.is_wanted |= stop != SIGTSTP;
        if stop == SIGTSTP || !terminal.is_ours() {
            stop_own_job(stop);
        }
        // From the background it would only stop again, so there it waits for the shell's SIGCONT.
        if stop == SIGTSTP || terminal.is_ours() {
            self.resume();
        }
    }

    fn resume(&self) {
        self.terminal.iter().for_each(|terminal| terminal.lend(self.group));
        self.group.signal(SIGCONT);
    }

    /// Whether it had the terminal.
    pub fn finish(&self, was_killed: bool) -> bool {
        let terminal = self.terminal.as_ref().filter(|terminal| terminal.take_back(self.group));
        terminal.filter(|_| was_killed).inspect(|terminal| terminal.restore_modes());
        terminal.is_some()
    }
}
