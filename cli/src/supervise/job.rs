//! One program under a reaper, in a process group of its own.
//!
//! It is forked first and waits at a gate, so that the keeper knows of it before it runs. A
//! plain spawn would block the supervisor for all that time.

use std::convert::Infallible;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};

use nix::libc;
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{self, *};

use super::reaper::Reaper;
use super::signals::{FATAL, stop_own_job};
use super::terminal::Terminal;
use super::witness::Witness;
use crate::process::family::Family;
use crate::process::group::Group;
use crate::process::system::on_parents_death;

pub struct Job {
    reaper: Reaper,
    group: Group,
    terminal: Option<Terminal>,
    witness: Option<Witness>,
    /// `None` once the program has been let through.
    gate: Option<Gate>,
}

struct Gate {
    /// A byte lets the program start. Closing it ends the process.
    go: PipeWriter,
    /// Closes when the program starts, or gives the error number.
    failure: PipeReader,
}

impl Job {
    /// `inherited` closes what the reaper must not keep open.
    pub fn fork(command: Command, mask: SigSet, inherited: impl FnOnce()) -> io::Result<Self> {
        let terminal = Terminal::controlling();
        let ((gate, go), (failure, mut report)) = (io::pipe()?, io::pipe()?);
        let mut own_ends = Some(Gate { go, failure });
        let close = || {
            own_ends = None;
            inherited();
        };
        let program = move || {
            let Err(error) = wait_and_exec(command, mask, gate);
            let _ = report.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_be_bytes());
        };
        let reaper = Reaper::fork(close, program)?;
        Ok(Self { group: reaper.family.group(), reaper, terminal, witness: None, gate: own_ends })
    }

    pub fn family(&self) -> Family {
        self.reaper.family
    }

    pub fn next_status(&mut self) -> Option<ExitStatus> {
        self.reaper.next_status()
    }

    pub fn is_running(&self) -> bool {
        self.gate.is_none()
    }

    /// Lets the program start. One that has been killed at the gate is no error: it has ended.
    pub fn open_gate(&mut self) -> io::Result<()> {
        let Some(Gate { mut go, mut failure }) = self.gate.take() else { return Ok(()) };
        if let Some(terminal) = &self.terminal {
            self.witness = Some(Witness::join(self.group)?);
            terminal.lend(self.group);
        }
        let mut number = [0; 4];
        if go.write_all(&[1]).is_ok() && failure.read_exact(&mut number).is_ok() {
            return Err(io::Error::from_raw_os_error(i32::from_be_bytes(number)));
        }
        Ok(())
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

    /// The signal with which the terminal asked the program to stop, if it did.
    pub fn ask_witness(&mut self) -> Option<Signal> {
        self.witness.take()?.ask()
    }

    /// Whether it had the terminal.
    pub fn finish(&self, was_killed: bool) -> bool {
        let terminal = self.terminal.as_ref().filter(|terminal| terminal.take_back(self.group));
        terminal.filter(|_| was_killed).inspect(|terminal| terminal.restore_modes());
        terminal.is_some()
    }
}

fn wait_and_exec(
    mut command: Command,
    mask: SigSet,
    mut gate: PipeReader,
) -> io::Result<Infallible> {
    // Reaches the program itself even if all of dblock's processes are killed together.
    on_parents_death(SIGKILL)?;
    gate.read_exact(&mut [0])?;
    mask.thread_set_mask()?;
    let error = command.exec();
    // A script with no `#!` line. glibc's `execvp` hands it to the shell itself, and musl's does not.
    if error.raw_os_error() == Some(libc::ENOEXEC) {
        let _ = in_shell(&command).exec();
    }
    Err(error)
}

fn in_shell(command: &Command) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"exec "$0" "$@""#]).arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    shell
}
