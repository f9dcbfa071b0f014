//! Tokens only rise, and no write that they guard is lost.

use std::collections::HashMap;

use super::timeline::{Timeline, Turn};
use super::{Property, Verdict};
use crate::chaos::history::{Event, What};

pub fn check_tokens(timeline: &Timeline, verdict: &mut Verdict) {
    let (mut drawn, mut highest) = (HashMap::new(), None::<(u64, &Turn)>);
    for (token, turn) in timeline.turns.iter().filter_map(|turn| Some((turn.token?, turn))) {
        if let Some(other) = drawn.insert(token, turn) {
            verdict.fail(Property::TokensRise, format!("{other} and {turn} both got {token}"));
        }
        match highest {
            Some((high, before)) if token < high => {
                // A holder that has lost its lock can be the later one to note its grant.
                if !timeline.is_late_news(turn, before) {
                    let evidence = format!("{before} got {high}, and then {turn} got {token}");
                    verdict.fail(Property::TokensRise, evidence);
                }
            }
            _ => highest = Some((token, turn)),
        }
    }
}

/// Each write adds one to the total that it read, so a total that is written twice has lost a write.
pub fn check_writes(events: &[Event], verdict: &mut Verdict) {
    let mut written = HashMap::new();
    for event in events {
        match event.what {
            What::Wrote(total) => {
                if let Some(other) = written.insert(total, event) {
                    verdict.fail(Property::NoLostWrite, format!("{other:?}, and {event:?}"));
                }
            }
            What::FinalTotal(last) => {
                if let Some(total) = written.keys().max().filter(|&&total| total > last) {
                    let evidence = format!("{total} was written, and the ledger ends at {last}");
                    verdict.fail(Property::NoLostWrite, evidence);
                }
            }
            _ => {}
        }
    }
}
