//! A waiter gets the lock within the promised bound. Strict order is not promised, so the bound is
//! on how long the lock lies unused.

use super::timeline::{Blow, Timeline};
use super::{Promises, Property, SLACK, Verdict};
use crate::chaos::history::{Event, Fault, Said, Seconds, Target, What};
use crate::chaos::plan::TIMEOUT;

/// A silent waiter can still be granted the lock until its wait in the server ends, a second later.
const RECOVERY: Seconds = TIMEOUT.as_secs_f64() + 1.0;

pub fn check_delays(
    events: &[Event],
    timeline: &Timeline,
    promises: Promises,
    verdict: &mut Verdict,
) {
    let ends = events.iter().filter(|event| event.what == What::Ended);
    let mut spans = (ends.map(|event| (event.at, event.at)))
        .chain(timeline.turns.iter().map(|turn| (turn.granted, turn.until())))
        .chain(
            timeline
                .blows
                .iter()
                .filter(|blow| blow.fault != Fault::BlockedLog)
                .flat_map(|blow| may_be_stuck(blow, promises)),
        )
        .collect::<Vec<_>>();
    spans.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut free_since = spans.first().map_or(0.0, |span| span.0);
    for (since, until) in spans {
        let delay = since - free_since;
        verdict.figures.longest_delay = verdict.figures.longest_delay.max(delay);
        if delay > SLACK.as_secs_f64() {
            let evidence = format!("nobody got the lock from {free_since:.4} to {since:.4}");
            verdict.fail(Property::NeverStuck, evidence);
        }
        free_since = free_since.max(until);
    }
}

/// The spans for which a fault may keep the lock from everyone.
fn may_be_stuck(blow: &Blow, promises: Promises) -> [(Seconds, Seconds); 2] {
    let is_outlasted =
        matches!(blow.fault, Fault::Freeze | Fault::Silence) && promises.outlasts_silence;
    let until = if is_outlasted { blow.until.min(blow.since + RECOVERY) } else { blow.until };
    // A claim that was held up by the fault can arrive as it ends, with nobody left to release it.
    // After a restart, the old holder's timeout is waited out.
    let has_aftermath =
        promises.has_row_locks || matches!(blow.fault, Fault::Restart | Fault::Crash);
    let aftermath = if has_aftermath { RECOVERY } else { 0.0 };
    [(blow.since, until), (blow.until, blow.until + aftermath)]
}

/// A plain `table` row may stick only if a fault hit its writer, or its release gave an error.
pub fn check_sweeps(events: &[Event], timeline: &Timeline, verdict: &mut Verdict) {
    for sweep in events {
        let What::Swept(writer) = sweep.what else { continue };
        let lately = sweep.at - RECOVERY - SLACK.as_secs_f64();
        let hit_it = |blow: &Blow| {
            // Any frozen process can keep a SQLite database locked.
            blow.fault != Fault::BlockedLog
                && (blow.fault == Fault::Freeze
                    || [Target::Process(writer), Target::Everyone].contains(&blow.target))
                && blow.since <= sweep.at
                && blow.until >= lately
        };
        let told_it = |event: &Event| {
            matches!(&event.what, What::Released(release) if release.said != Said::Held)
                && event.pid == writer
                && (lately..=sweep.at).contains(&event.at)
        };
        if !timeline.blows.iter().any(hit_it) && !events.iter().any(told_it) {
            verdict.fail(Property::NothingLeft, format!("a row, for no reason: {sweep:?}"));
        }
    }
}
