//! What the keeper does, as a state machine. It knows no clock, process or server: its driver tells
//! it what happened, and carries out what it says.

use std::time::Duration;

use super::protocol::Ending;
use crate::process::family::{Family, Keepers};
use crate::process::group::Presence;

/// What a failed COMMAND's leftover processes get between TERM and KILL.
pub const GRACE: Duration = Duration::from_secs(5);
/// After this long, a process that KILL has not ended is out of dblock's reach, or a zombie.
pub const TIME_TO_DIE: Duration = Duration::from_secs(4);
const LONGEST_REST: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Acquire,
    Pause,
    Check,
    Admit(Family),
    Release(Ending),
    SupervisorGone,
    Granted,
    WaitFailed,
    /// [`Facts::is_lost`] or [`Facts::is_overdue`] has become true.
    Lost,
    /// What was found of each family, at the time that [`Machine::next_look`] gave.
    Looked(Vec<(Family, Presence)>),
    Released {
        was_lost: bool,
    },
    Closed,
}

/// What is true at the moment of an event.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// Counted from any fixed moment.
    pub now: Duration,
    pub is_lost: bool,
    /// The lock is still held, but past its limit.
    pub is_overdue: bool,
    /// How long nobody else can have the lock.
    pub safe_for: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    StartWait,
    StopWait,
    Answer(Option<Duration>),
    Admit,
    ReportLoss,
    ReportOverdue,
    /// The supervisor is stopped, and nothing runs under the lock.
    ReportIdle,
    Term(Family),
    Kill(Family, Keepers),
    WarnOfSurvivor,
    Release(Ending),
    Close,
    Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum State {
    Ready,
    Waiting,
    Holding { idle_since: Option<Duration> },
    Stopping(Stop),
    Releasing,
    Closing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Stop {
    started: Duration,
    kill_at: Duration,
    killed: Option<Duration>,
    has_warned: bool,
    /// `None` if the lock has been released already.
    then_release: Option<Ending>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    state: State,
    heartbeat_timeout: Duration,
    /// Those started under the lock that are not known to be gone: the check's and COMMAND's.
    families: Vec<Family>,
    last_look: Duration,
}

impl Machine {
    pub fn new(heartbeat_timeout: Duration) -> Self {
        Self {
            state: State::Ready,
            heartbeat_timeout,
            families: Vec::new(),
            last_look: Duration::ZERO,
        }
    }

    pub fn families(&self) -> &[Family] {
        &self.families
    }

    /// When it wants an [`Event::Looked`].
    pub fn next_look(&self) -> Option<Duration> {
        match self.state {
            State::Holding { .. } => {
                Some(self.last_look + LONGEST_REST.min(self.heartbeat_timeout / 8))
            }
            State::Stopping(stop) => {
                let longest = Duration::from_millis(if stop.has_warned { 250 } else { 25 });
                let pause = self.last_look.saturating_sub(stop.started) / 4;
                let look = self.last_look + pause.clamp(Duration::from_millis(1), longest);
                Some(if stop.killed.is_none() { look.min(stop.kill_at) } else { look })
            }
            _ => None,
        }
    }

    pub fn step(&mut self, event: Event, facts: Facts) -> Vec<Action> {
        let mut actions = Vec::new();
        if event == Event::Check {
            let has_lock = matches!(self.state, State::Holding { .. } | State::Stopping(_));
            actions.push(Action::Answer(facts.safe_for.filter(|_| has_lock)));
        }
        if let Event::Looked(found) = &event {
            self.last_look = facts.now;
            self.families.retain(|&family| !found.contains(&(family, Presence::Gone)));
        }
        self.state = match self.state {
            State::Ready | State::Waiting => self.before_grant(&event, facts, &mut actions),
            State::Holding { idle_since } => self.holding(idle_since, &event, facts, &mut actions),
            State::Stopping(stop) => self.stopping(stop, &event, facts, &mut actions),
            State::Releasing => self.releasing(&event, facts, &mut actions),
            State::Closing => {
                actions.extend((event == Event::Closed).then_some(Action::Exit));
                State::Closing
            }
        };
        actions
    }

    fn before_grant(&mut self, event: &Event, facts: Facts, actions: &mut Vec<Action>) -> State {
        match event {
            Event::Acquire if self.state == State::Ready => {
                actions.push(Action::StartWait);
                State::Waiting
            }
            Event::Pause => {
                actions.push(Action::StopWait);
                State::Ready
            }
            Event::Granted => {
                self.last_look = facts.now;
                self.holding(Some(facts.now), event, facts, actions)
            }
            Event::WaitFailed | Event::Release(_) | Event::SupervisorGone => {
                actions.extend([Action::StopWait, Action::Close]);
                State::Closing
            }
            _ => self.state,
        }
    }

    fn holding(
        &mut self,
        idle_since: Option<Duration>,
        event: &Event,
        facts: Facts,
        actions: &mut Vec<Action>,
    ) -> State {
        if facts.is_lost {
            actions.push(Action::ReportLoss);
            return self.start_stopping(Duration::MAX, Some(Ending::Failed), facts, actions);
        }
        if facts.is_overdue {
            actions.push(Action::ReportOverdue);
            return self.start_stopping(GRACE, Some(Ending::Failed), facts, actions);
        }
        match event {
            Event::Admit(family) => {
                self.families.push(*family);
                actions.push(Action::Admit);
                State::Holding { idle_since: None }
            }
            Event::Release(Ending::Succeeded) => finish(Some(Ending::Succeeded), actions),
            Event::Release(ending) => self.start_stopping(GRACE, Some(*ending), facts, actions),
            Event::SupervisorGone => {
                self.start_stopping(Duration::ZERO, Some(Ending::Failed), facts, actions)
            }
            Event::Looked(found) if found.iter().any(|(_, presence)| presence.may_be_led()) => {
                State::Holding { idle_since: None }
            }
            // A stopped supervisor starts nothing and reports no end, so the lock would stick.
            Event::Looked(_) => {
                let idle_since = idle_since.unwrap_or(facts.now);
                if facts.now - idle_since < self.heartbeat_timeout * 3 / 4 {
                    return State::Holding { idle_since: Some(idle_since) };
                }
                actions.push(Action::ReportIdle);
                self.start_stopping(Duration::ZERO, Some(Ending::Failed), facts, actions)
            }
            _ => State::Holding { idle_since },
        }
    }

    fn start_stopping(
        &mut self,
        grace: Duration,
        then_release: Option<Ending>,
        facts: Facts,
        actions: &mut Vec<Action>,
    ) -> State {
        if self.families.is_empty() {
            return finish(then_release, actions);
        }
        self.last_look = facts.now;
        let kill_at = facts.now.saturating_add(grace);
        let mut stop =
            Stop { started: facts.now, kill_at, killed: None, has_warned: false, then_release };
        self.kill_if_due(&mut stop, facts, actions);
        if stop.killed.is_none() {
            actions.extend(self.families.iter().copied().map(Action::Term));
        }
        State::Stopping(stop)
    }

    /// After a loss the work gets half of the time in which nobody else can have the lock.
    fn kill_if_due(&self, stop: &mut Stop, facts: Facts, actions: &mut Vec<Action>) {
        if facts.is_lost {
            stop.kill_at = stop.kill_at.min(facts.now + facts.safe_for.unwrap_or_default() / 2);
        }
        if facts.now >= stop.kill_at {
            let is_late = facts.now - *stop.killed.get_or_insert(facts.now) >= TIME_TO_DIE / 2;
            let keepers = if is_late { Keepers::Killed } else { Keepers::Spared };
            actions.extend(self.families.iter().map(|&family| Action::Kill(family, keepers)));
        }
    }

    fn stopping(
        &mut self,
        mut stop: Stop,
        event: &Event,
        facts: Facts,
        actions: &mut Vec<Action>,
    ) -> State {
        self.kill_if_due(&mut stop, facts, actions);
        let Event::Looked(found) = event else { return State::Stopping(stop) };
        let is_overdue = stop.killed.is_some_and(|killed| facts.now - killed >= TIME_TO_DIE);
        for &(family, presence) in found {
            match presence {
                // For a process that was forked behind the back of that look.
                Presence::Gone => actions.push(Action::Kill(family, Keepers::Killed)),
                // KILL reaches it and has had its time, so what is left are zombies.
                Presence::Unknown if is_overdue => self.families.retain(|&other| other != family),
                _ => {}
            }
        }
        if is_overdue && !self.families.is_empty() && !stop.has_warned {
            stop.has_warned = true;
            actions.push(Action::WarnOfSurvivor);
        }
        // Once the lock has been released, there is nothing to keep for a survivor.
        if self.families.is_empty() || (is_overdue && stop.then_release.is_none()) {
            return finish(stop.then_release, actions);
        }
        State::Stopping(stop)
    }

    fn releasing(&mut self, event: &Event, facts: Facts, actions: &mut Vec<Action>) -> State {
        match event {
            // The run has failed after all, so what it left in the background goes too.
            Event::Released { was_lost: true } => {
                self.start_stopping(Duration::ZERO, None, facts, actions)
            }
            Event::Released { was_lost: false } => finish(None, actions),
            _ => State::Releasing,
        }
    }
}

fn finish(release: Option<Ending>, actions: &mut Vec<Action>) -> State {
    match release {
        Some(ending) => {
            actions.push(Action::Release(ending));
            State::Releasing
        }
        None => {
            actions.push(Action::Close);
            State::Closing
        }
    }
}
