//! Made-up histories: each check fails on one, and passes its nearest innocent neighbour.

use super::Property::{NeverStuck, NoLostWrite, NothingLeft, OneHolder, TokensRise, TrueVerdicts};
use super::*;
use crate::chaos::history::{Once, Release, Target};

const SESSION: Promises = Promises { window: 0.1, outlasts_silence: true, has_row_locks: false };
const ROWS: Promises = Promises { has_row_locks: true, ..SESSION };

#[derive(Clone, Default)]
struct Story(Vec<Event>);

impl Story {
    fn note(&self, at: Seconds, pid: u32, what: What) -> Self {
        Self([self.0.clone(), vec![Event { at, pid, what }]].concat())
    }

    fn grant(&self, pid: u32, asked: Seconds, at: Seconds, token: Option<u64>) -> Self {
        self.note(at, pid, What::Granted { asked, token, session: Some(pid.to_string()) })
    }

    /// Checks every 10 ms.
    fn checks(&self, pid: u32, from: Seconds, to: Seconds) -> Self {
        let times = (0..).map(|step| from + f64::from(step) * 0.01).take_while(|&at| at <= to);
        times.fold(self.clone(), |story, at| story.note(at, pid, What::Holds))
    }

    fn turn(&self, pid: u32, from: Seconds, to: Seconds) -> Self {
        self.grant(pid, from - 0.01, from, None).checks(pid, from, to)
    }

    fn token(&self, pid: u32, at: Seconds, token: u64) -> Self {
        self.grant(pid, at - 0.01, at, Some(token)).checks(pid, at, at)
    }

    fn release(&self, pid: u32, called: Seconds, said: Said) -> Self {
        let release = Release { called, passed_check: true, said, error: None };
        self.note(called + 0.01, pid, What::Released(release))
    }

    fn fault(&self, fault: Fault, pid: u32, since: Seconds, until: Seconds) -> Self {
        self.note(until, 0, What::Struck { fault, target: Target::Process(pid), since })
    }

    fn breaks_under(&self, promises: Promises) -> Vec<Property> {
        check(&self.0, promises).violations.iter().map(|violation| violation.property).collect()
    }

    fn breaks(&self) -> Vec<Property> {
        self.breaks_under(SESSION)
    }
}

fn story() -> Story {
    Story::default()
}

#[test]
fn two_holders_are_caught() {
    let first = story().turn(1, 1.0, 2.0);
    assert_eq!(first.turn(2, 2.01, 3.0).breaks(), []);
    assert_eq!(first.turn(2, 1.98, 3.0).breaks(), [OneHolder]);
    assert_eq!(first.turn(2, 1.1, 1.2).turn(3, 1.5, 1.6).breaks(), [OneHolder; 2]);
}

#[test]
fn only_the_end_of_that_session_excuses_an_overlap() {
    let overlap = story().turn(1, 1.0, 2.05).turn(2, 2.0, 3.0);
    let terminate = |id: &str| {
        let (fault, target) = (Fault::Terminate, Target::Session(id.into()));
        overlap.note(1.99, 0, What::Struck { fault, target, since: 1.98 }).breaks()
    };
    assert_eq!((terminate("1"), terminate("3")), (vec![], vec![OneHolder]));
    assert_eq!(overlap.fault(Fault::Cut, 1, 1.99, 1.99).breaks(), []);
    for (fault, pid, at) in [
        (Fault::Cut, 3, 1.99),
        (Fault::Cut, 1, 0.5),
        (Fault::Cut, 1, 2.02),
        (Fault::Silence, 1, 1.5),
        (Fault::Freeze, 1, 1.5),
    ] {
        assert_eq!(overlap.fault(fault, pid, at, at + 0.1).breaks(), [OneHolder], "{fault:?} {at}");
    }
}

#[test]
fn a_row_lock_has_no_window() {
    let row = story().note(1.0, 1, What::Granted { asked: 0.9, token: None, session: None });
    let overlap = row.checks(1, 1.0, 2.05).turn(2, 2.0, 3.0);
    assert_eq!(overlap.fault(Fault::Cut, 1, 1.99, 1.99).breaks(), [OneHolder]);
}

#[test]
fn the_window_counts_the_time_in_which_the_holder_could_be_told() {
    let ousted = story().turn(1, 1.0, 2.0).fault(Fault::Cut, 1, 2.0, 2.0).turn(2, 2.01, 2.02);
    let slow = ousted.checks(1, 2.01, 2.5);
    assert_eq!(slow.breaks(), [OneHolder]);
    assert_eq!(slow.breaks_under(Promises { window: 1.5, ..SESSION }), []);
    assert_eq!(slow.fault(Fault::Silence, 1, 1.9, 2.45).breaks(), []);
    assert_eq!(ousted.checks(1, 2.5, 2.5).breaks(), []);
    // By then its own clock must have told it.
    assert_eq!(ousted.checks(1, 4.5, 4.5).breaks(), [OneHolder]);
}

#[test]
fn a_token_that_repeats_or_falls_is_caught() {
    let first = story().token(1, 1.0, 5);
    assert_eq!(first.token(2, 2.0, 7).breaks(), []);
    assert_eq!(first.token(2, 2.0, 5).breaks(), [TokensRise]);
    assert_eq!(first.token(2, 2.0, 4).breaks(), [TokensRise]);
}

#[test]
fn a_lower_token_may_come_late_only_to_a_holder_that_has_lost_its_lock() {
    let first = story().token(1, 1.0, 5);
    let late = first.grant(2, 0.5, 2.0, Some(4));
    assert_eq!(late.breaks(), []);
    assert_eq!(late.checks(2, 2.0, 2.0).breaks(), [TokensRise]);
    assert_eq!(late.checks(2, 2.0, 2.0).fault(Fault::Cut, 2, 0.9, 0.9).breaks(), []);
    assert_eq!(first.grant(2, 1.5, 2.0, Some(4)).breaks(), [TokensRise]);
}

#[test]
fn a_lost_write_is_caught() {
    let two = story().note(1.0, 1, What::Wrote(1)).note(2.0, 2, What::Wrote(2));
    assert_eq!(two.note(3.0, 0, What::FinalTotal(2)).breaks(), []);
    // The writer of the third was killed before it could note it.
    assert_eq!(two.note(3.0, 0, What::FinalTotal(3)).breaks(), []);
    assert_eq!(two.note(3.0, 0, What::FinalTotal(1)).breaks(), [NoLostWrite]);
    assert_eq!(two.note(3.0, 3, What::Wrote(2)).breaks(), [NoLostWrite]);
}

#[test]
fn a_lock_that_lies_unused_is_caught() {
    let first = story().turn(1, 1.0, 2.0);
    assert_eq!(first.turn(2, 6.0, 6.1).note(7.0, 0, What::Ended).breaks(), []);
    assert_eq!(first.turn(2, 8.0, 8.1).breaks(), [NeverStuck]);
    assert_eq!(first.note(8.0, 0, What::Ended).breaks(), [NeverStuck]);
}

#[test]
fn a_fault_excuses_a_delay_only_up_to_its_bound() {
    let first = story().turn(1, 1.0, 2.0);
    let killed = first.fault(Fault::Kill, 1, 2.0, 2.0).turn(2, 8.0, 8.1);
    assert_eq!((killed.breaks(), killed.breaks_under(ROWS)), (vec![NeverStuck], vec![]));
    assert_eq!(first.fault(Fault::Freeze, 1, 2.0, 10.0).turn(2, 10.0, 10.1).breaks(), []);
    let frozen = first.fault(Fault::Freeze, 1, 2.0, 18.0).turn(2, 18.0, 18.1);
    assert_eq!((frozen.breaks(), frozen.breaks_under(ROWS)), (vec![NeverStuck], vec![NeverStuck]));
    assert_eq!(frozen.breaks_under(Promises { outlasts_silence: false, ..SESSION }), []);
    assert_eq!(first.fault(Fault::Crash, 1, 2.0, 18.0).turn(2, 18.0, 18.1).breaks(), []);
}

#[test]
fn a_waiter_that_is_sent_away_for_good_is_caught() {
    assert_eq!(story().note(1.0, 1, What::NotGranted("no answer".into())).breaks(), []);
    assert_eq!(story().note(1.0, 1, What::Refused("bad settings".into())).breaks(), [NeverStuck]);
}

#[test]
fn whatever_is_left_is_caught() {
    assert_eq!(story().note(1.0, 0, What::LeftBehind("a session".into())).breaks(), [NothingLeft]);
    let swept = story().note(20.0, 2, What::Swept(1));
    assert_eq!(swept.breaks(), [NothingLeft]);
    assert_eq!(swept.fault(Fault::Kill, 1, 19.0, 19.0).breaks(), []);
    assert_eq!(swept.release(1, 19.0, Said::Unconfirmed).breaks(), []);
    assert_eq!(swept.fault(Fault::Freeze, 3, 16.0, 19.0).breaks(), []);
    assert_eq!(swept.fault(Fault::Kill, 3, 19.0, 19.0).breaks(), [NothingLeft]);
    assert_eq!(swept.fault(Fault::Cut, 1, 1.0, 1.0).breaks(), [NothingLeft]);
}

#[test]
fn held_is_false_once_another_has_had_the_lock() {
    let cut = story().turn(1, 1.0, 2.0).fault(Fault::Cut, 1, 2.0, 2.0);
    let overtaken = cut.turn(2, 2.1, 2.2);
    assert_eq!(overtaken.release(1, 2.3, Said::Held).breaks(), [TrueVerdicts]);
    assert_eq!(overtaken.release(1, 2.3, Said::Lost).breaks(), []);
    assert_eq!(overtaken.release(1, 2.05, Said::Held).breaks(), []);
}

#[test]
fn held_is_false_on_a_read_only_server() {
    let held = story().turn(1, 1.0, 2.0).release(1, 2.0, Said::Held);
    assert_eq!(held.note(3.0, 0, What::WasReadOnly { since: 1.9 }).breaks(), [TrueVerdicts]);
    assert_eq!(held.note(3.0, 0, What::WasReadOnly { since: 2.005 }).breaks(), []);
}

#[test]
fn lost_and_unconfirmed_need_a_cause() {
    for said in [Said::Lost, Said::Unconfirmed] {
        let told = story().turn(1, 1.0, 2.0).release(1, 2.0, said);
        assert_eq!(told.breaks(), [TrueVerdicts]);
        assert_eq!(told.fault(Fault::Silence, 1, 1.5, 3.0).breaks(), []);
        assert_eq!(told.fault(Fault::Silence, 2, 1.5, 3.0).breaks(), [TrueVerdicts]);
        assert_eq!(told.fault(Fault::BlockedLog, 1, 1.5, 3.0).breaks(), [TrueVerdicts]);
    }
}

#[test]
fn a_blocked_log_excuses_no_delay_and_only_a_read_only_server_a_refusal() {
    let blocked = story().turn(1, 1.0, 2.0).fault(Fault::BlockedLog, 1, 2.0, 8.0);
    assert_eq!(blocked.turn(2, 8.0, 8.1).breaks(), [NeverStuck]);
    let refused = story().note(1.0, 1, What::SentAway { asked: 0.9, why: "unsafe".into() });
    assert_eq!(refused.breaks(), [NeverStuck]);
    assert_eq!(refused.fault(Fault::ReadOnly, 0, 0.5, 2.0).breaks(), []);
}

#[test]
fn an_id_that_is_done_without_its_work_or_runs_again_is_caught() {
    let step = |story: &Story, at, step| story.note(at, 1, What::Once { id: 7, step });
    let entry = |story: &Story, tag: &str, has_succeeded| {
        step(story, 9.0, Once::InJournal { tag: tag.into(), has_succeeded })
    };
    let worked = step(&story(), 1.0, Once::Worked { tag: "a".into() });
    let done = step(&worked, 2.0, Once::Confirmed);
    let began = |asked| entry(&step(&done, 3.0, Once::Began { asked }), "a", true);
    assert_eq!(entry(&entry(&step(&done, 3.0, Once::Skipped), "b", false), "a", true).breaks(), []);
    assert_eq!(began(0.5).breaks(), []);
    for wrong in [
        began(2.5),
        entry(&step(&worked, 2.0, Once::Lost { tag: "a".into() }), "a", true),
        entry(&entry(&done, "a", true), "b", false),
        entry(&worked, "b", true),
        step(&story(), 1.0, Once::Skipped),
        entry(&done, "a", false),
    ] {
        assert_eq!(wrong.breaks(), [Property::Once]);
    }
}

#[test]
fn a_statement_that_outlives_its_holder_is_caught() {
    let saw = story().note(2.0, 2, What::Saw(vec!["1_1".into()]));
    assert_eq!(saw.note(1.0, 1, What::Ran("1_1".into())).breaks(), [Property::NoStatementLeft]);
    assert_eq!(saw.note(1.0, 1, What::Ran("1_2".into())).breaks(), []);
}

#[test]
fn only_a_restart_excuses_a_bystanders_failure() {
    let failed = story().note(2.0, 0, What::BystanderFailed { since: 1.9, why: String::new() });
    assert_eq!(failed.fault(Fault::Crash, 0, 1.95, 3.0).breaks(), []);
    assert_eq!(failed.fault(Fault::Kill, 1, 1.95, 3.0).breaks(), [Property::BystanderSpared]);
}
