//! Judges a history.

mod exclusion;
mod fencing;
mod once;
mod progress;
mod statements;
#[cfg(test)]
mod tests;
mod timeline;
mod verdicts;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use dblock::adapter::Capabilities;

use self::timeline::Timeline;
use super::crew::Crew;
use super::history::{Event, Fault, Said, Seconds, What};
use super::plan::Team;
use crate::servers::Family;

/// Allowed for a hand-over that should happen at once, so that a loaded machine passes.
pub const SLACK: Duration = Duration::from_secs(5);

/// What dblock promises to one team on one server.
#[derive(Clone, Copy, Debug)]
pub struct Promises {
    /// How long a holder whose session was ended may overlap its successor.
    pub window: Seconds,
    /// Whether the lock moves on while its holder is frozen or cut off.
    pub outlasts_silence: bool,
    /// Whether a fault can leave a row that others have to wait out.
    pub has_row_locks: bool,
}

impl Promises {
    pub fn without_hand_over(self) -> Self {
        Self { outlasts_silence: false, ..self }
    }

    pub fn of(crew: &Crew, can: Capabilities) -> Self {
        Self {
            window: match crew.cx.family() {
                Family::Postgres => 0.1,
                Family::MySql | Family::MariaDb if crew.team != Team::Jar => 0.1,
                _ => 1.5,
            },
            // A frozen writer keeps a whole SQLite database locked, so there not even a row moves on.
            outlasts_silence: can.idle_limit && crew.team != Team::Table,
            has_row_locks: crew.team.has_row_locks(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    OneHolder,
    TokensRise,
    NoLostWrite,
    NeverStuck,
    NothingLeft,
    TrueVerdicts,
    Once,
    NoStatementLeft,
    BystanderSpared,
}

#[derive(Debug)]
pub struct Violation {
    pub property: Property,
    evidence: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.property, self.evidence)
    }
}

#[derive(Debug, Default)]
pub struct Figures {
    pub acquisitions: usize,
    pub faults: Vec<Fault>,
    pub verdicts: BTreeMap<Said, usize>,
    pub cancelled: usize,
    pub writes: usize,
    pub fenced: usize,
    pub ids_done: usize,
    /// Those within the window.
    pub overlaps: usize,
    pub longest_overlap: Seconds,
    /// The longest that the lock lay unused, beyond what a fault allows.
    pub longest_delay: Seconds,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub violations: Vec<Violation>,
    pub figures: Figures,
}

impl Verdict {
    fn fail(&mut self, property: Property, evidence: String) {
        self.violations.push(Violation { property, evidence });
    }
}

pub fn check(events: &[Event], promises: Promises) -> Verdict {
    let (timeline, mut verdict) = (Timeline::of(events), Verdict::default());
    exclusion::check(&timeline, promises, &mut verdict);
    fencing::check_tokens(&timeline, &mut verdict);
    fencing::check_writes(events, &mut verdict);
    once::check(events, &mut verdict);
    statements::check(events, &timeline, &mut verdict);
    verdicts::check(&timeline, &mut verdict);
    progress::check_delays(events, &timeline, promises, &mut verdict);
    progress::check_sweeps(events, &timeline, &mut verdict);
    for event in events {
        match &event.what {
            What::Granted { .. } => verdict.figures.acquisitions += 1,
            What::Struck { fault, .. } => verdict.figures.faults.push(*fault),
            What::Cancelled => verdict.figures.cancelled += 1,
            What::Wrote(_) => verdict.figures.writes += 1,
            What::Fenced => verdict.figures.fenced += 1,
            What::SentAway { asked, .. } if timeline.may_be_read_only(*asked, event.at) => {}
            What::SentAway { .. } | What::Refused(_) => {
                verdict.fail(Property::NeverStuck, format!("{event:?}"))
            }
            What::LeftBehind(what) => verdict.fail(Property::NothingLeft, what.clone()),
            _ => {}
        }
    }
    verdict
}
