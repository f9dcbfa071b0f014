//! All that the supervisor waits for: the keeper's reports, signals, its children and the watchdog.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal::{self, SIGCHLD, SIGKILL, SIGSTOP, SIGTSTP};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::job::Job;
use super::signals::{FATAL, Signals};
use super::watchdog::{Action, Watchdog};
use crate::keeper::protocol::{Order, Report, line};
use crate::output::failure::Failure;
use crate::process::group::Group;

pub enum Event {
    Report(Report),
    KeeperGone,
    JobEnded {
        status: ExitStatus,
        had_terminal: bool,
    },
    /// A fatal signal was passed to the job.
    Forwarded,
    /// A fatal signal came, with no job to pass it to.
    Interrupted(Signal),
    /// The same for a Ctrl-Z.
    Suspend,
}

pub struct Events {
    signals: Signals,
    keeper: Pid,
    /// `None` while it lives.
    pub keeper_ended_in_order: Option<bool>,
    /// `None` once the keeper has closed it.
    channel: Option<BufReader<UnixStream>>,
    gate: UnixStream,
    job: Option<Job>,
    pub watchdog: Watchdog,
    /// The first that the keeper reported.
    pub failure: Option<Failure>,
}

impl Events {
    pub fn new(signals: Signals, keeper: Pid, channel: UnixStream, gate: UnixStream) -> Self {
        let (channel, watchdog) = (Some(BufReader::new(channel)), Watchdog::Off);
        Self {
            signals,
            keeper,
            keeper_ended_in_order: None,
            channel,
            gate,
            job: None,
            watchdog,
            failure: None,
        }
    }

    /// A keeper that cannot hear this has ended, which is an event of its own.
    pub fn send(&mut self, request: &Order) {
        if let Some(channel) = &mut self.channel {
            let _ = channel.get_mut().write_all(&line(request));
        }
    }

    pub fn start_job(&mut self, command: Command, is_locked: bool) -> io::Result<Group> {
        let job = Job::start(command, self.signals.inherited, is_locked.then_some(&self.gate))?;
        Ok(self.job.insert(job).group)
    }

    /// Whether the job had the terminal.
    pub fn finish_job(&mut self, was_killed: bool) -> bool {
        self.job.take().is_some_and(|job| job.finish(was_killed))
    }

    pub fn next(&mut self) -> io::Result<Event> {
        loop {
            if let Some(event) = self.reap().or_else(|| self.take_signal()) {
                return Ok(event);
            }
            if self.wait_for_input()? {
                match self.read_report() {
                    Some(report) => return Ok(Event::Report(report)),
                    None => continue,
                }
            }
            match self.watchdog.act() {
                Some(Action::Ask) => self.send(&Order::Check),
                // The job goes first, while the lock is still held.
                Some(Action::Kill) => {
                    self.job.iter().for_each(|job| job.group.signal(SIGKILL));
                    let _ = kill(self.keeper, SIGKILL);
                    let end = wait(self.keeper, 0);
                    return Ok(self.keeper_ended(end.is_some_and(|(_, status)| status.success())));
                }
                None => {}
            }
        }
    }

    /// Takes every child's status, since as process 1 it inherits all orphans.
    fn reap(&mut self) -> Option<Event> {
        loop {
            let (pid, status) = wait(Pid::from_raw(-1), libc::WNOHANG | libc::WUNTRACED)?;
            match (self.job.as_mut().filter(|job| job.group.0 == pid), status.stopped_signal()) {
                (Some(job), Some(stop)) => {
                    job.mirror_stop(Signal::try_from(stop).unwrap_or(SIGSTOP))
                }
                (Some(_), None) => {
                    let had_terminal = self.finish_job(status.signal().is_some());
                    return Some(Event::JobEnded { status, had_terminal });
                }
                (None, None) if pid == self.keeper => {
                    return Some(self.keeper_ended(status.success()));
                }
                (None, _) => {}
            }
        }
    }

    fn take_signal(&mut self) -> Option<Event> {
        loop {
            match (self.signals.next()?, &self.job) {
                // It may be for a child that ended after the last look.
                (SIGCHLD, _) => {
                    if let Some(event) = self.reap() {
                        return Some(event);
                    }
                }
                (signal, Some(job)) => {
                    job.forward(signal);
                    if FATAL.contains(&signal) {
                        return Some(Event::Forwarded);
                    }
                }
                (signal, None) if FATAL.contains(&signal) => {
                    return Some(Event::Interrupted(signal));
                }
                (SIGTSTP, None) => return Some(Event::Suspend),
                (_, None) => {}
            }
        }
    }

    /// True if there is something on the channel. Also returns for a signal or the watchdog.
    fn wait_for_input(&self) -> io::Result<bool> {
        if self.channel.as_ref().is_some_and(|channel| !channel.buffer().is_empty()) {
            return Ok(true);
        }
        let left = self.watchdog.due().map(|due| due.saturating_duration_since(Instant::now()));
        let limit = left.map(|left| {
            PollTimeout::try_from(left + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX)
        });
        let sources = [self.signals.descriptor()]
            .into_iter()
            .chain(self.channel.iter().map(|c| c.get_ref().as_fd()));
        let mut sources =
            sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect::<Vec<_>>();
        match poll(&mut sources, limit.unwrap_or(PollTimeout::NONE)) {
            Ok(_) | Err(Errno::EINTR) => Ok(sources.get(1).and_then(PollFd::any) == Some(true)),
            Err(errno) => Err(errno.into()),
        }
    }

    fn keeper_ended(&mut self, in_order: bool) -> Event {
        while self.channel.is_some() {
            self.read_report();
        }
        (self.keeper_ended_in_order, self.watchdog) = (Some(in_order), Watchdog::Off);
        Event::KeeperGone
    }

    /// `None` for a report that needs nothing of the supervisor, and for the channel's end.
    fn read_report(&mut self) -> Option<Report> {
        let mut text = String::new();
        let _ = self.channel.as_mut()?.read_line(&mut text);
        match serde_json::from_str(&text) {
            Ok(Report::SafeFor(left)) => self.watchdog.answered(left),
            Ok(Report::Lost(left, loss)) => {
                self.watchdog.count_down(left);
                self.failure = Some(loss);
            }
            Ok(Report::Failed(failure)) => _ = self.failure.get_or_insert(failure),
            Ok(report) => return Some(report),
            Err(_) => self.channel = None,
        }
        None
    }
}

/// `None` if no child has changed.
#[expect(unsafe_code, reason = "nix's waitpid loses a child that a real-time signal killed")]
fn wait(which: Pid, options: libc::c_int) -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: the call writes only to `status`.
    let pid = unsafe { libc::waitpid(which.as_raw(), &mut status, options) };
    (pid > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status)))
}
