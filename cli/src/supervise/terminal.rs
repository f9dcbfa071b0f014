//! Lends the controlling terminal to COMMAND's process group, as a shell does.

use std::fs::File;
use std::io::{IsTerminal, stdin, stdout};

use nix::sys::signal::Signal::SIGTTIN;
use nix::sys::stat::{SFlag, fstat};
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp, tcsetpgrp};

use super::signals::is_ignored;
use crate::process::group::Group;

pub struct Terminal {
    device: File,
    modes: Option<Termios>,
    /// Until COMMAND asks for the terminal, others in a pipeline keep it, such as a pager.
    pub is_wanted: bool,
}

impl Terminal {
    pub fn controlling() -> Option<Self> {
        let device = File::options().read(true).write(true).open("/dev/tty").ok()?;
        let is_piped = fstat(stdout())
            .is_ok_and(|stat| stat.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFIFO.bits());
        // It asks by being stopped, which a shell turns off inside `$(...)`.
        let can_ask = is_ignored(SIGTTIN) == Ok(false);
        Some(Self {
            modes: tcgetattr(&device).ok(),
            device,
            is_wanted: stdin().is_terminal() && !(is_piped && can_ask),
        })
    }

    pub fn is_ours(&self) -> bool {
        tcgetpgrp(&self.device) == Ok(getpgrp())
    }

    pub fn lend(&self, group: Group) {
        if self.is_wanted && self.is_ours() {
            let _ = tcsetpgrp(&self.device, group.0);
        }
    }

    /// False if the group did not have it.
    pub fn take_back(&self, group: Group) -> bool {
        tcgetpgrp(&self.device) == Ok(group.0) && self.seize()
    }

    fn seize(&self) -> bool {
        tcsetpgrp(&self.device, getpgrp()).is_ok()
    }

    /// A program that is killed at a prompt leaves the echo off.
    pub fn restore_modes(&self) {
        if let Some(modes) = &self.modes {
            let _ = tcsetattr(&self.device, SetArg::TCSANOW, modes);
        }
    }
}
