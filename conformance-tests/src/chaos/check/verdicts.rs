//! What each release reported was true.

use super::timeline::{Timeline, Turn};
use super::{Property, Verdict};
use crate::chaos::history::{Fault, Release, Said, Seconds};
use crate::chaos::plan::TIMEOUT;

/// A server acts on an order to end a session some time after it has answered.
const AFTERMATH: Seconds = 1.0;

pub fn check(timeline: &Timeline, verdict: &mut Verdict) {
    for (index, turn) in timeline.turns.iter().enumerate() {
        let Some(release) = &turn.release else { continue };
        let lie = match release.said {
            Said::Held => why_not_held(timeline, index, release),
            Said::Unconfirmed if !release.passed_check => {
                Some("its guard had failed a check".into())
            }
            Said::Lost | Said::Unconfirmed if has_cause(timeline, turn) => None,
            Said::Lost | Said::Unconfirmed => Some("nothing had gone wrong".into()),
            Said::Other => Some("that is no verdict".into()),
        };
        *verdict.figures.verdicts.entry(release.said).or_default() += 1;
        if let Some(lie) = lie {
            verdict.fail(Property::TrueVerdicts, format!("{turn} was told {release:?}, but {lie}"));
        }
    }
}

fn why_not_held(timeline: &Timeline, index: usize, release: &Release) -> Option<String> {
    let turn = &timeline.turns[index];
    if !release.passed_check {
        return Some("its guard had failed a check".into());
    }
    let was_read_only =
        |&(since, until): &(Seconds, Seconds)| since <= release.called && turn.released <= until;
    if turn.has_session() && timeline.read_only.iter().any(was_read_only) {
        return Some("its server was read-only".into());
    }
    let mut later =
        timeline.turns[index + 1..].iter().take_while(|other| other.granted < release.called);
    // Of two that were both told "held", neither can have been an earlier holder that heard late.
    let intruder = later.find(|other| other.was_told_held() || !timeline.is_late_news(other, turn));
    intruder.map(|other| format!("{other} had the lock meanwhile"))
}

/// Whether a fault hit the turn, or it took so long that its term could have run out.
fn has_cause(timeline: &Timeline, turn: &Turn) -> bool {
    let is_hit = timeline.blows.iter().any(|blow| {
        blow.fault != Fault::BlockedLog
            && blow.hits(turn)
            && blow.since <= turn.released
            && blow.until + AFTERMATH >= turn.asked
    });
    is_hit || turn.released - turn.asked >= TIMEOUT.as_secs_f64() * 2.0 / 3.0
}
