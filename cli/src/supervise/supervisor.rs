//! The steps of a run, as the process that the user started takes them.

use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::signal::Signal::{SIGINT, SIGTSTP};

use super::events::{Event, Events};
use super::progress::WaitDisplay;
use super::signals::{CtrlC, die_of_ctrl_c, stop_own_job};
use super::terminal::Terminal;
use super::watchdog::Watchdog;
use crate::keeper::protocol::{Granted, Order, Report};
use crate::output::failure::{CANNOT_START, Failure, LOST, NOT_FOUND, Outcome};
use crate::process::group::Group;
use crate::settings::Settings;
use crate::wrap::launch::{self, Launch};

pub struct Supervisor<'a> {
    settings: &'a Settings,
    events: Events,
    /// The group that was last started under the lock.
    group: Option<Group>,
    ctrl_c: Option<CtrlC>,
}

/// Why a run ends before COMMAND has ended.
enum Early {
    KeeperGone,
    Code(u8),
    Failed(Failure),
}

impl<E: Into<Failure>> From<E> for Early {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl<'a> Supervisor<'a> {
    pub fn new(settings: &'a Settings, events: Events) -> Self {
        Self { settings, events, group: None, ctrl_c: None }
    }

    pub fn run(mut self) -> Outcome {
        let outcome = match self.work() {
            Ok(code) | Err(Early::Code(code)) => Some(Ok(code)),
            Err(Early::Failed(failure)) => Some(Err(failure)),
            Err(Early::KeeperGone) => None,
        };
        let succeeded = matches!(outcome, Some(Ok(0)));
        self.events.send(&Order::Release { succeeded });
        while self.events.keeper_ended_in_order.is_none()
            && !matches!(self.events.next()?, Event::Interrupted(_))
        {}
        let is_orderly = self.events.keeper_ended_in_order == Some(true);
        if let Some(group) = self.group.filter(|_| !succeeded && !is_orderly) {
            group.kill_and_wait();
        }
        self.events.finish_job(true);
        if let Some(failure) = self.events.failure {
            // With `--conflict-exit-code 0`, a busy lock is no error.
            return if self.settings.quiet && failure.code == 0 { Ok(0) } else { Err(failure) };
        }
        let killed = "the lock was lost: the process that held it was killed or frozen";
        let outcome = outcome.ok_or_else(|| Failure::new(LOST, killed))?;
        if self.events.keeper_ended_in_order == Some(false) {
            tracing::warn!("the release of the lock was not confirmed");
        }
        if let Some(ctrl_c) = self.ctrl_c.filter(|_| Terminal::controlling().is_some()) {
            die_of_ctrl_c(ctrl_c);
        }
        outcome
    }

    fn work(&mut self) -> Result<u8, Early> {
        let unless = self.settings.unless.as_deref();
        while self.next_report()?.is_none() {}
        if let Some(script) = &unless {
            self.skip_if(launch::check(script), false)?;
        }
        let grant = self.acquire()?;
        self.events.watchdog = Watchdog::Starting { asked: Instant::now() };
        self.events.send(&Order::Check);
        let launch = Launch::new(self.settings, &grant)?;
        if let Some(file) = &launch.file {
            self.events.send(&Order::Remove(file.path().to_owned()));
        }
        if let Some(script) = &unless {
            self.skip_if(launch.check(script), true)?;
        }
        self.supervise(launch.program(), true).map(|(code, _)| code)
    }

    fn acquire(&mut self) -> Result<Granted, Early> {
        loop {
            self.events.send(&Order::Acquire);
            let mut progress = WaitDisplay::default();
            while let Some(report) = self.next_report()? {
                match report {
                    Report::Granted(grant) => return Ok(grant),
                    Report::Waiting(sighting) if !self.settings.quiet => progress.show(&sighting),
                    _ => {}
                }
            }
            // A suspended waiter must not take the lock and sit on it.
            self.events.send(&Order::Pause);
            drop(progress);
            stop_own_job(SIGTSTP);
        }
    }

    /// `None` for a Ctrl-Z.
    fn next_report(&mut self) -> Result<Option<Report>, Early> {
        match self.events.next()? {
            Event::Report(report) => Ok(Some(report)),
            Event::Suspend => Ok(None),
            Event::Interrupted(signal) => {
                Err(Early::Code(self.killed_by(signal as i32, CtrlC::HeardByAll)))
            }
            _ => Err(Early::KeeperGone),
        }
    }

    fn killed_by(&mut self, signal: i32, if_ctrl_c: CtrlC) -> u8 {
        self.ctrl_c = (signal == SIGINT as i32).then_some(if_ctrl_c);
        (128 + signal) as u8
    }

    fn skip_if(&mut self, check: Command, is_locked: bool) -> Result<(), Early> {
        match self.supervise(check, is_locked)? {
            (0, _) => {
                tracing::info!("nothing to do: the --unless command succeeded");
                Err(Early::Code(0))
            }
            (code, true) => Err(Early::Code(code)),
            (_, false) => Ok(()),
        }
    }

    /// Gives the exit code, and whether a signal had a part in it.
    fn supervise(&mut self, command: Command, is_locked: bool) -> Result<(u8, bool), Early> {
        // A whole command line in quotes may hold a password.
        let name = command.get_program().to_string_lossy();
        let name =
            name.split_once(' ').map_or(name.to_string(), |(first, _)| format!("{first} ..."));
        let group = self.events.start_job(command, is_locked).map_err(|error| {
            let code = match error.kind() {
                _ if error.raw_os_error() == Some(Errno::ECANCELED as i32) => {
                    return Early::KeeperGone;
                }
                ErrorKind::NotFound => NOT_FOUND,
                _ => CANNOT_START,
            };
            Early::Failed(Failure::new(code, format!("cannot start {name:?}: {error}")))
        })?;
        self.group = Some(group).filter(|_| is_locked);
        let mut was_signalled = false;
        loop {
            match self.events.next()? {
                Event::JobEnded { status, had_terminal } => {
                    let Some(signal) = status.signal() else {
                        return Ok((status.code().unwrap_or(1) as u8, was_signalled));
                    };
                    let ctrl_c = match had_terminal && !was_signalled {
                        true => CtrlC::HeardByCommandAlone,
                        false => CtrlC::HeardByAll,
                    };
                    return Ok((self.killed_by(signal, ctrl_c), true));
                }
                Event::Forwarded => was_signalled = true,
                Event::KeeperGone => {
                    group.kill_and_wait();
                    return Err(Early::KeeperGone);
                }
                Event::Report(_) | Event::Interrupted(_) | Event::Suspend => {}
            }
        }
    }
}
