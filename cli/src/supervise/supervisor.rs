//! The steps of a run, as the process that the user started takes them.
//!
//! Until the keeper has ended it writes nothing to standard error but a terminal's live line, since
//! a full pipe would stop it from watching.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{SIGINT, SIGTSTP};

use super::events::{Event, Events, keeper_lost};
use super::progress::WaitDisplay;
use super::signals::{CtrlC, die_of_ctrl_c, stop_own_job};
use super::start_error::{cannot_start, program_name};
use super::terminal::Terminal;
use crate::keeper::protocol::{Ending, Order, Report};
use crate::output::failure::{CANNOT_START, Failure, NOT_FOUND, Outcome};
use crate::output::log::{Level, Line};
use crate::output::stderr;
use crate::output::text::{first_word, roughly};
use crate::settings::Settings;
use crate::wrap::grant::Grant;
use crate::wrap::launch::{self, Launch};

/// An acquire that takes this long has waited, even if it saw no holder.
const SLOW_ACQUIRE: Duration = Duration::from_secs(2);

pub struct Supervisor<'a> {
    settings: &'a Settings,
    events: Events,
    orders_to_acquire: u32,
    /// When the first wait for a holder began.
    waiting_since: Option<Instant>,
    is_locked: bool,
    has_warned_of_check: bool,
    has_reached_command: bool,
    ctrl_c: Option<CtrlC>,
}

/// How a program, or a wait, ended.
#[derive(Clone, Copy)]
struct Exit {
    code: u8,
    /// Whether a signal had a part in it.
    was_signalled: bool,
}

/// Why a run ends before COMMAND has ended.
enum Early {
    KeeperGone,
    Exit(Exit),
    Failed(Failure),
}

impl<E: Into<Failure>> From<E> for Early {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl<'a> Supervisor<'a> {
    pub fn new(settings: &'a Settings, events: Events) -> Self {
        Self {
            settings,
            events,
            orders_to_acquire: 0,
            waiting_since: None,
            is_locked: false,
            has_warned_of_check: false,
            has_reached_command: false,
            ctrl_c: None,
        }
    }

    pub fn run(mut self) -> Outcome {
        let (outcome, ending) = match self.work() {
            Ok(exit) | Err(Early::Exit(exit)) => (Ok(exit.code), exit.ending()),
            Err(Early::Failed(failure)) => (Err(failure), Ending::Failed),
            Err(Early::KeeperGone) if self.events.keeper.has_skipped => (Ok(0), Ending::Succeeded),
            Err(Early::KeeperGone) => (Err(keeper_lost()), Ending::Killed),
        };
        let was_in_term = self.events.watchdog.vouches_for(Instant::now());
        let code = outcome.as_ref().map_or_else(|failure| failure.code, |&code| code);
        let released = self.release(ending, self.has_reached_command.then_some(code));
        let failure = self.keepers_failure(was_in_term);
        let is_unconfirmed = self.is_locked && !self.events.keeper.has_released;
        if is_unconfirmed && (ending != Ending::Succeeded || failure.is_some()) {
            self.events.work.kill_and_wait();
        }
        self.events.finish_job(true);
        // If there is no thread to be had, the last words are written in place.
        let _ = stderr::stop_blocking();
        released?;
        if let Some(failure) = failure {
            // With `--conflict-exit-code 0`, a busy lock is no error.
            return if self.settings.quiet && failure.code == 0 { Ok(0) } else { Err(failure) };
        }
        if is_unconfirmed {
            tracing::warn!("the release of the lock was not confirmed");
        }
        if let Some(ctrl_c) = self.ctrl_c.filter(|_| Terminal::controlling().is_some()) {
            stderr::flush();
            die_of_ctrl_c(ctrl_c);
        }
        outcome
    }

    /// Returns when the keeper has ended, whatever signal comes: if this is process 1 of a container,
    /// the keeper would die with it.
    fn release(&mut self, ending: Ending, code: Option<u8>) -> io::Result<()> {
        if self.events.keeper.is_gone {
            return Ok(());
        }
        self.events.finish_job(true);
        self.events.send(&Order::Release(ending, code));
        self.events.watchdog.wake(Instant::now());
        loop {
            match self.events.next()? {
                Event::KeeperGone => return Ok(()),
                Event::Interrupted(SIGINT) => self.ctrl_c = self.ctrl_c.or(Some(CtrlC::HeardByAll)),
                _ => {}
            }
        }
    }

    /// What overrules the outcome of the work.
    fn keepers_failure(&mut self, was_in_term: bool) -> Option<Failure> {
        let keeper = &mut self.events.keeper;
        if keeper.failure.is_some() || !self.is_locked || keeper.has_released {
            return keeper.failure.take();
        }
        // With no verdict: a keeper that died took the lock with it, at a time that nobody knows.
        let has_died = keeper.is_gone && !keeper.was_frozen;
        (has_died || !was_in_term).then(keeper_lost)
    }

    fn work(&mut self) -> Result<Exit, Early> {
        let unless = self.settings.unless.as_deref();
        self.await_report(|report| matches!(report, Report::Ready))?;
        let grant = loop {
            if let Some(script) = unless {
                self.skip_if(script, launch::check(script))?;
            }
            if let Some(grant) = self.acquire()? {
                break grant;
            }
        };
        self.is_locked = true;
        // No program starts before the watchdog knows how long the lock is safe.
        self.events.watchdog.wake(Instant::now());
        self.await_report(|report| matches!(report, Report::SafeFor(_)))?;
        let launch = Launch::new(self.settings, &grant)?;
        if let Some(file) = &launch.file {
            self.events.send(&Order::Remove(file.path().to_owned()));
        }
        if let Some(script) = unless {
            self.skip_if(script, launch.check(script))?;
        }
        self.has_reached_command = true;
        self.supervise(launch.program())
    }

    /// `None` if the lock came free after a wait, and was given back so that the waiters can check
    /// side by side.
    fn acquire(&mut self) -> Result<Option<Grant>, Early> {
        loop {
            let started = Instant::now();
            self.orders_to_acquire += 1;
            self.events.send(&Order::Acquire);
            self.events.watchdog.wake(started);
            let mut display = WaitDisplay::default();
            while let Some(report) = self.next_report()? {
                match report {
                    Report::Granted(grant) => {
                        drop(display);
                        self.tell_of_wait(started);
                        return Ok(Some(grant));
                    }
                    // One from before a Ctrl-Z says nothing of this wait.
                    Report::Passed(count) if count == self.orders_to_acquire => return Ok(None),
                    Report::Waiting(sighting) => {
                        self.waiting_since.get_or_insert(started);
                        if !self.settings.quiet
                            && let Some(line) = display.show(sighting)
                        {
                            self.say(line);
                        }
                        self.events.send(&Order::Seen { is_shown_live: display.is_live() });
                    }
                    _ => {}
                }
            }
            // A suspended waiter must not take the lock and sit on it.
            self.events.send(&Order::Pause);
            drop(display);
            stop_own_job(SIGTSTP);
        }
    }

    fn tell_of_wait(&mut self, started: Instant) {
        let slow = Some(started).filter(|started| started.elapsed() >= SLOW_ACQUIRE);
        if let Some(since) = self.waiting_since.or(slow) {
            let (lock, waited) = (self.settings.first_lock(), roughly(since.elapsed()));
            self.say(Line::event("acquired", format!("acquired lock {lock:?} after {waited}")));
        }
    }

    fn say(&mut self, line: Line) {
        if self.settings.verbose || !self.settings.quiet {
            self.events.send(&Order::Say(line));
        }
    }

    fn await_report(&mut self, is_it: fn(&Report) -> bool) -> Result<(), Early> {
        while !self.next_report()?.as_ref().is_some_and(is_it) {}
        Ok(())
    }

    /// `None` for a Ctrl-Z.
    fn next_report(&mut self) -> Result<Option<Report>, Early> {
        match self.events.next()? {
            Event::Report(report) => Ok(Some(report)),
            Event::Suspend => Ok(None),
            Event::Interrupted(signal) => {
                Err(Early::Exit(self.killed_by(signal as i32, CtrlC::HeardByAll)))
            }
            // Only a kill ends a program at the gate.
            Event::KeeperGone | Event::JobEnded { .. } | Event::Forwarded => Err(Early::KeeperGone),
        }
    }

    fn killed_by(&mut self, signal: i32, if_ctrl_c: CtrlC) -> Exit {
        self.ctrl_c = (signal == SIGINT as i32).then_some(if_ctrl_c);
        Exit { code: (128 + signal) as u8, was_signalled: true }
    }

    fn skip_if(&mut self, script: &str, check: Command) -> Result<(), Early> {
        let exit = self.supervise(check)?;
        if exit.code == 0 && !exit.was_signalled && self.events.keeper.failure.is_none() {
            self.say(Line::event("skipped", "skipped: the --unless command succeeded".to_owned()));
        }
        if [CANNOT_START, NOT_FOUND].contains(&exit.code) && !self.has_warned_of_check {
            self.has_warned_of_check = true;
            let message = format!(
                "the --unless command {:?} exited {}, as when a program cannot be found or started; \
                 that counts as \"not done\"",
                first_word(script),
                exit.code
            );
            self.say(Line { level: Level::Warning, event: None, message });
        }
        if exit.code == 0 || exit.was_signalled { Err(Early::Exit(exit)) } else { Ok(()) }
    }

    fn supervise(&mut self, command: Command) -> Result<Exit, Early> {
        let name = program_name(&command);
        let group = self.events.fork_job(command).map_err(|error| cannot_start(&name, &error))?;
        if self.is_locked {
            self.events.work.add(group);
            self.events.send(&Order::Admit(group.0.as_raw()));
            self.await_report(|report| matches!(report, Report::Admitted))?;
        }
        self.events.open_gate().map_err(|error| cannot_start(&name, &error))?;
        let mut was_signalled = false;
        loop {
            match self.events.next()? {
                Event::JobEnded { status, had_terminal } => {
                    return Ok(self.exit_of(status, had_terminal, was_signalled));
                }
                Event::Forwarded => was_signalled = true,
                Event::KeeperGone => {
                    self.events.work.add(group);
                    self.events.work.kill_and_wait();
                    return Err(Early::KeeperGone);
                }
                Event::Report(_) | Event::Interrupted(_) | Event::Suspend => {}
            }
        }
    }

    fn exit_of(&mut self, status: ExitStatus, had_terminal: bool, was_signalled: bool) -> Exit {
        match status.signal() {
            None => Exit { code: status.code().unwrap_or(1) as u8, was_signalled },
            Some(signal) if had_terminal && !was_signalled => {
                self.killed_by(signal, CtrlC::HeardByCommandAlone)
            }
            Some(signal) => self.killed_by(signal, CtrlC::HeardByAll),
        }
    }
}

impl Exit {
    fn ending(self) -> Ending {
        match self.code {
            0 => Ending::Succeeded,
            // A shell gives 128 and more for a child of its own that was killed.
            code if self.was_signalled || (129..=192).contains(&code) => Ending::Killed,
            _ => Ending::Failed,
        }
    }
}
