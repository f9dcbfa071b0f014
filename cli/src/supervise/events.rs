//! All that the supervisor waits for: the keeper's reports, signals, its children and the watchdog.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal::{self, SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGTSTP};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::children::{self, Work};
use super::job::Job;
use super::signals::{FATAL, STOPS, Signals};
use super::watchdog::{Action, Watchdog};
use crate::keeper::protocol::{Order, Report, line};
use crate::output::failure::Failure;
use crate::process::family::Family;
use crate::process::system::PendingSignals;

pub enum Event {
    Report(Report),
    KeeperGone,
    JobEnded {
        status: ExitStatus,
        had_terminal: bool,
        from_terminal: Option<Signal>,
    },
    /// A fatal signal was passed to the job.
    Forwarded(Signal),
    /// A fatal signal came, with no job to pass it to.
    Interrupted(Signal),
    /// The same for a Ctrl-Z.
    Suspend,
}

/// What the supervisor knows of the keeper.
pub struct Keeper {
    pid: Pid,
    /// `None` once the keeper has closed it.
    channel: Option<BufReader<UnixStream>>,
    pub is_gone: bool,
    /// The watchdog killed it.
    pub was_frozen: bool,
    pub has_released: bool,
    pub has_skipped: bool,
    /// The first that it reported.
    pub failure: Option<Failure>,
}

impl Keeper {
    pub fn new(pid: Pid, channel: UnixStream) -> Self {
        let channel = Some(BufReader::new(channel));
        Self {
            pid,
            channel,
            is_gone: false,
            was_frozen: false,
            has_released: false,
            has_skipped: false,
            failure: None,
        }
    }
}

pub fn keeper_lost() -> Failure {
    Failure::lost("the lock was lost: the process that held it was killed or frozen")
}

pub struct Events {
    signals: Signals,
    pub keeper: Keeper,
    job: Option<Job>,
    pub work: Work,
    pub watchdog: Watchdog,
}

impl Events {
    pub fn new(signals: Signals, keeper: Keeper, watchdog: Watchdog) -> Self {
        Self { signals, keeper, job: None, work: Work::default(), watchdog }
    }

    /// A keeper that cannot hear this has ended, which is an event of its own.
    pub fn send(&mut self, order: &Order) {
        if let Some(channel) = &mut self.keeper.channel {
            let _ = channel.get_mut().write_all(&line(order));
        }
    }

    /// The program waits for [`open_gate`](Self::open_gate).
    pub fn fork_job(&mut self, command: Command) -> io::Result<Family> {
        // The keeper hears of the supervisor's death from that channel's end.
        let job = Job::fork(command, self.signals.inherited, || self.keeper.channel = None)?;
        Ok(self.job.insert(job).family())
    }

    pub fn open_gate(&mut self) -> io::Result<()> {
        self.job.as_mut().map_or(Ok(()), Job::open_gate)
    }

    /// Whether the job had the terminal. One that is still at the gate never starts.
    pub fn finish_job(&mut self, was_killed: bool) -> bool {
        self.job.take().is_some_and(|job| job.finish(was_killed))
    }

    fn running_job(&self) -> Option<&Job> {
        self.job.as_ref().filter(|job| job.is_running())
    }

    pub fn next(&mut self) -> io::Result<Event> {
        loop {
            if let Some(event) = self.reap().or_else(|| self.take_signal()) {
                return Ok(event);
            }
            if !self.wait_for_input()? {
                self.heed_watchdog();
            } else if let Some(report) = self.read_report() {
                return Ok(Event::Report(report));
            }
        }
    }

    /// A signal that is sent to every process can end the job before the supervisor has read it.
    pub fn unread_stop(&self) -> Option<Signal> {
        std::iter::from_fn(|| self.signals.pending.take()).find(|signal| STOPS.contains(signal))
    }

    fn heed_watchdog(&mut self) {
        let is_working = self.running_job().is_some();
        match self.watchdog.act(Instant::now(), is_working) {
            Some(Action::Ask) => self.send(&Order::Check),
            Some(Action::KillWork) => {
                self.work.kill();
                if is_working {
                    self.keeper.failure.get_or_insert_with(keeper_lost);
                }
            }
            Some(Action::KillKeeper) => {
                // The work goes first, while the lock is still held.
                self.work.kill();
                self.keeper.was_frozen = true;
                let _ = kill(self.keeper.pid, SIGKILL);
            }
            None => {}
        }
    }

    /// Takes every child's status, since as process 1 it inherits all orphans.
    fn reap(&mut self) -> Option<Event> {
        loop {
            // A reaper reports before it ends, so its end is read first.
            let change = children::next_change().ok().flatten();
            let ended = change.filter(|(_, status)| status.stopped_signal().is_none());
            if let Some((pid, _)) = ended {
                self.work.forget(pid);
                if pid == self.keeper.pid {
                    while self.keeper.channel.is_some() {
                        self.read_report();
                    }
                    self.keeper.is_gone = true;
                    return Some(Event::KeeperGone);
                }
            }
            if let Some(status) = self.status_of_job(change) {
                let from_terminal = self.job.as_mut().and_then(Job::ask_witness);
                let had_terminal = self.finish_job(status.signal().is_some());
                return Some(Event::JobEnded { status, had_terminal, from_terminal });
            }
            change?;
        }
    }

    /// How the job has ended, if it has. `change` is what has just become of some child.
    fn status_of_job(&mut self, change: Option<(Pid, ExitStatus)>) -> Option<ExitStatus> {
        let job = self.job.as_mut()?;
        while let Some(status) = job.next_status() {
            match status.stopped_signal() {
                Some(stop) => job.mirror_stop(Signal::try_from(stop).unwrap_or(SIGSTOP)),
                None => return Some(status),
            }
        }
        let (reaper, status) = change.filter(|(pid, _)| *pid == job.family().reaper())?;
        if status.stopped_signal().is_some() {
            let _ = kill(reaper, SIGCONT);
            return None;
        }
        children::kill_strays(self.keeper.pid);
        Some(ExitStatus::from_raw(SIGKILL as i32))
    }

    fn take_signal(&mut self) -> Option<Event> {
        loop {
            match (self.signals.pending.take()?, self.running_job()) {
                // It may be for a child that ended after the last look.
                (SIGCHLD, _) => {
                    if let Some(event) = self.reap() {
                        return Some(event);
                    }
                }
                (signal, Some(job)) => {
                    job.forward(signal);
                    if FATAL.contains(&signal) {
                        return Some(Event::Forwarded(signal));
                    }
                }
                (signal, None) if FATAL.contains(&signal) => {
                    self.watchdog.hurry(Instant::now());
                    return Some(Event::Interrupted(signal));
                }
                (SIGTSTP, None) => return Some(Event::Suspend),
                (_, None) => {}
            }
        }
    }

    /// True if there is something on the channel. Also returns for a signal or the watchdog.
    fn wait_for_input(&self) -> io::Result<bool> {
        let channel = self.keeper.channel.as_ref();
        if channel.is_some_and(|channel| !channel.buffer().is_empty()) {
            return Ok(true);
        }
        let due = self.watchdog.next(self.running_job().is_some());
        let until_due = due.map(|(_, due)| due.saturating_duration_since(Instant::now()));
        let limit = match until_due.into_iter().chain(PendingSignals::LOOK_EVERY).min() {
            Some(left) => {
                let rounded_up = left + Duration::from_nanos(999_999);
                PollTimeout::try_from(rounded_up).unwrap_or(PollTimeout::MAX)
            }
            None => PollTimeout::NONE,
        };
        let sources = [channel.map(|it| it.get_ref().as_fd()), self.signals.pending.descriptor()];
        let sources = sources.into_iter().flatten().map(|it| PollFd::new(it, PollFlags::POLLIN));
        let mut sources = Vec::from_iter(sources);
        match poll(&mut sources, limit) {
            Ok(_) | Err(Errno::EINTR) => Ok(channel.is_some() && sources[0].any() == Some(true)),
            Err(errno) => Err(errno.into()),
        }
    }

    /// `None` for a report that needs nothing of the supervisor, and for the channel's end.
    fn read_report(&mut self) -> Option<Report> {
        let mut text = String::new();
        let _ = self.keeper.channel.as_mut()?.read_line(&mut text);
        match serde_json::from_str(&text) {
            Ok(Report::SafeFor(left)) => {
                self.watchdog.answered(left);
                return Some(Report::SafeFor(left));
            }
            Ok(Report::Released) => self.keeper.has_released = true,
            Ok(Report::Skipped) => self.keeper.has_skipped = true,
            Ok(Report::Failed(failure)) => {
                self.keeper.failure.get_or_insert(failure);
            }
            Ok(report) => return Some(report),
            Err(_) => self.keeper.channel = None,
        }
        None
    }
}
