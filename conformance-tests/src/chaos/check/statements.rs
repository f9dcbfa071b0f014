//! No holder meets a statement of an earlier one, and no bystander's session is ended.

use std::collections::HashSet;

use super::timeline::{Blow, Timeline};
use super::{Property, SLACK, Verdict};
use crate::chaos::history::{Event, Fault, What};

pub fn check(events: &[Event], timeline: &Timeline, verdict: &mut Verdict) {
    // An ousted holder may begin one before it has heard.
    let under_lock = HashSet::<_>::from_iter(events.iter().filter_map(|event| match &event.what {
        What::Ran(name) => Some(name),
        _ => None,
    }));
    for event in events {
        match &event.what {
            What::Saw(names) if names.iter().any(|name| under_lock.contains(name)) => {
                verdict.fail(Property::NoStatementLeft, format!("{event:?}"));
            }
            What::BystanderFailed { since, .. } => {
                // A pooler takes a while to find its server again.
                let explains = |blow: &Blow| {
                    matches!(blow.fault, Fault::Restart | Fault::Crash)
                        && blow.since <= event.at
                        && blow.until + SLACK.as_secs_f64() >= *since
                };
                if !timeline.blows.iter().any(explains) {
                    verdict.fail(Property::BystanderSpared, format!("{event:?}"));
                }
            }
            _ => {}
        }
    }
}
