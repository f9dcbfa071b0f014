//! A history's events, gathered into turns and faults.

use std::collections::HashMap;
use std::fmt;

use crate::chaos::history::{Event, Fault, Release, Said, Seconds, Target, What};

pub struct Turn {
    pub pid: u32,
    pub asked: Seconds,
    pub granted: Seconds,
    pub token: Option<u64>,
    session: Option<String>,
    /// When its guard said that it held the lock. None, if the grant was lost at once.
    pub checks: Vec<Seconds>,
    /// `None` if the guard was dropped, or its process killed.
    pub release: Option<Release>,
    /// When that release returned.
    pub released: Seconds,
}

impl Turn {
    pub fn has_session(&self) -> bool {
        self.session.is_some()
    }

    pub fn was_told_held(&self) -> bool {
        self.release.as_ref().is_some_and(|release| release.said == Said::Held)
    }

    pub fn until(&self) -> Seconds {
        self.checks.last().copied().unwrap_or(self.granted)
    }
}

impl fmt::Display for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} from {:.4} to {:.4}", self.pid, self.granted, self.until())
    }
}

pub struct Blow {
    pub fault: Fault,
    pub target: Target,
    pub since: Seconds,
    pub until: Seconds,
}

impl Blow {
    pub fn hits(&self, turn: &Turn) -> bool {
        match &self.target {
            Target::Process(pid) => *pid == turn.pid,
            Target::Session(id) => Some(id) == turn.session.as_ref(),
            Target::Everyone => true,
        }
    }
}

pub struct Timeline {
    /// In the order of their grants.
    pub turns: Vec<Turn>,
    pub blows: Vec<Blow>,
    /// The spans in which the server surely refused writes.
    pub read_only: Vec<(Seconds, Seconds)>,
}

impl Timeline {
    pub fn of(events: &[Event]) -> Self {
        let (mut turns, mut blows, mut latest) = (Vec::<Turn>::new(), Vec::new(), HashMap::new());
        let mut read_only = Vec::new();
        for Event { at, pid, what } in events.iter().cloned() {
            match what {
                What::Granted { asked, token, session } => {
                    latest.insert(pid, turns.len());
                    turns.push(Turn {
                        pid,
                        asked,
                        granted: at,
                        token,
                        session,
                        checks: Vec::new(),
                        release: None,
                        released: at,
                    });
                }
                What::Holds => {
                    latest.get(&pid).into_iter().for_each(|&it| turns[it].checks.push(at))
                }
                What::Released(release) => {
                    if let Some(&index) = latest.get(&pid) {
                        turns[index].release = Some(release);
                        turns[index].released = at;
                    }
                }
                What::WasReadOnly { since } => read_only.push((since, at)),
                What::Struck { fault, target, since } => {
                    blows.push(Blow { fault, target, since, until: at });
                }
                _ => {}
            }
        }
        turns.sort_by(|a, b| a.granted.total_cmp(&b.granted));
        Self { turns, blows, read_only }
    }

    /// The turns in which a process believed that it held the lock.
    pub fn holds(&self) -> impl Iterator<Item = &Turn> {
        self.turns.iter().filter(|turn| !turn.checks.is_empty())
    }

    /// Whether the session that held this turn's lock may have been ended outright by that time.
    pub fn was_ousted(&self, turn: &Turn, by: Seconds) -> bool {
        let ends_it = |blow: &Blow| {
            matches!(blow.fault, Fault::Cut | Fault::Terminate | Fault::Restart | Fault::Crash)
                && blow.hits(turn)
                && blow.since <= by
                && blow.until >= turn.asked
        };
        turn.session.is_some() && self.blows.iter().any(ends_it)
    }

    /// Whether `turn` may have had the lock before `earlier`, lost it, and noted its grant late.
    pub fn is_late_news(&self, turn: &Turn, earlier: &Turn) -> bool {
        turn.asked < earlier.granted
            && (turn.checks.is_empty() || self.was_ousted(turn, earlier.granted))
    }

    pub fn may_be_read_only(&self, since: Seconds, until: Seconds) -> bool {
        let mut spans = self.blows.iter().filter(|blow| blow.fault == Fault::ReadOnly);
        spans.any(|blow| blow.since <= until && blow.until >= since)
    }

    pub fn is_cut_off(&self, turn: &Turn, at: Seconds) -> bool {
        let mut silences = self.blows.iter().filter(|blow| blow.fault == Fault::Silence);
        silences.any(|blow| blow.hits(turn) && (blow.since..=blow.until).contains(&at))
    }
}
