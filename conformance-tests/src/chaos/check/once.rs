//! No id is done without its work, and none runs again once it is recorded.

use std::collections::{HashMap, HashSet};

use super::{Property, Verdict};
use crate::chaos::history::{Event, Once, Seconds, What};

pub fn check(events: &[Event], verdict: &mut Verdict) {
    let steps = events.iter().filter_map(|event| match &event.what {
        What::Once { id, step } => Some((event, *id, step)),
        _ => None,
    });
    let (mut worked, mut worked_by) = (HashSet::new(), HashSet::new());
    let (mut known_done, mut in_journal) = (HashMap::<u64, Seconds>::new(), HashSet::new());
    // The work is noted before its release, so it comes first in the file.
    for (event, id, step) in steps {
        let mut fail =
            |problem: &str| verdict.fail(Property::Once, format!("{problem}: {event:?}"));
        match step {
            Once::Began { asked } if known_done.get(&id).is_some_and(|done| done < asked) => {
                fail("it ran again");
            }
            Once::Began { .. } => {}
            Once::Worked { tag } => {
                worked.insert(id);
                worked_by.insert(tag);
            }
            Once::Lost { tag } => _ = worked_by.remove(tag),
            Once::Skipped if !worked.contains(&id) => fail("it was skipped with no work done"),
            Once::Skipped | Once::Confirmed => _ = known_done.entry(id).or_insert(event.at),
            Once::InJournal { .. } if in_journal.contains(&id) => fail("it ran after its success"),
            Once::InJournal { has_succeeded: false, .. } => {}
            Once::InJournal { tag, .. } => {
                in_journal.insert(id);
                if !worked_by.contains(tag) {
                    fail("it was recorded without its work, or after a loss");
                }
            }
        }
    }
    verdict.figures.ids_done = in_journal.len();
    for id in known_done.keys().filter(|id| !in_journal.contains(id)) {
        verdict.fail(Property::Once, format!("the journal has lost the success of {id}"));
    }
}
