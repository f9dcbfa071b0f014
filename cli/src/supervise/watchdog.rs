//! A frozen keeper neither pings nor kills, so the supervisor keeps its own eye on the time.
//!
//! It keeps asking how long the lock is safe. A question that goes unanswered has two deadlines: the
//! work is killed before that time runs out, and the keeper, which may only be slow, some time later.

use std::time::{Duration, Instant};

/// The supervisor itself may just have been stopped, so a question always gets this long.
const TIME_TO_ANSWER: Duration = Duration::from_millis(250);
/// A keeper that is silent for this long is not cleaning up.
const TIME_TO_SHOW_LIFE: Duration = Duration::from_secs(3);
const SHORTEST_REST: Duration = Duration::from_millis(100);
/// The time between questions, where the lock has no time limit.
const REST: Duration = Duration::from_secs(1);

pub struct Watchdog {
    state: State,
    /// When the work must be dead, by the last answer. `None` for a lock with no time limit.
    stop_work_by: Option<Instant>,
    /// How long the keeper may be silent where there is no such limit.
    patience: Duration,
    is_in_a_hurry: bool,
}

#[derive(Clone, Copy)]
enum State {
    Off,
    Resting { until: Instant },
    Asked { at: Instant },
    KilledWork { asked: Instant },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Ask,
    KillWork,
    KillKeeper,
}

impl Watchdog {
    pub fn new(heartbeat_timeout: Duration) -> Self {
        let patience = heartbeat_timeout.max(TIME_TO_SHOW_LIFE);
        Self { state: State::Off, stop_work_by: None, patience, is_in_a_hurry: false }
    }

    /// Has a question asked at once, unless one is open.
    pub fn wake(&mut self, now: Instant) {
        if let State::Off | State::Resting { .. } = self.state {
            self.state = State::Resting { until: now };
        }
    }

    /// The user wants out, so a keeper that shows no life is not waited for.
    pub fn hurry(&mut self, now: Instant) {
        self.is_in_a_hurry = true;
        self.wake(now);
    }

    pub fn answered(&mut self, safe_for: Option<Duration>) {
        if let State::Asked { at: asked } | State::KilledWork { asked } = self.state {
            let rest = safe_for.map_or(REST, |left| SHORTEST_REST.max(left / 2));
            self.stop_work_by = safe_for.map(|left| asked + left * 9 / 10);
            self.state = State::Resting { until: asked + rest };
        }
    }

    /// Whether the keeper's last answer vouches for the lock until `now`.
    pub fn vouches_for(&self, now: Instant) -> bool {
        self.stop_work_by.is_none_or(|limit| now < limit)
    }

    /// What is to be done next, and when.
    pub fn next(&self, is_working: bool) -> Option<(Action, Instant)> {
        match (self.state, self.stop_work_by) {
            (State::Off, _) => None,
            (State::Resting { until }, _) => Some((Action::Ask, until)),
            (State::KilledWork { asked }, _) => {
                Some((Action::KillKeeper, asked + TIME_TO_SHOW_LIFE))
            }
            (State::Asked { at }, limit) if self.is_in_a_hurry => {
                let due =
                    limit.map_or(at + TIME_TO_SHOW_LIFE, |limit| limit.min(at + TIME_TO_SHOW_LIFE));
                Some((Action::KillWork, due.max(at + TIME_TO_ANSWER)))
            }
            (State::Asked { at }, Some(mut limit)) => {
                // A distant limit, as of `--max-hold`, is not waited for when nothing runs.
                if !is_working {
                    limit = limit.min(at + self.patience);
                }
                Some((Action::KillWork, limit.max(at + TIME_TO_ANSWER)))
            }
            // Nobody can take such a lock, so the work may go on.
            (State::Asked { .. }, None) if is_working => None,
            (State::Asked { at }, None) => Some((Action::KillKeeper, at + self.patience)),
        }
    }

    /// Gives the action that is due, and takes it as done.
    pub fn act(&mut self, now: Instant, is_working: bool) -> Option<Action> {
        let (action, _) = self.next(is_working).filter(|(_, due)| *due <= now)?;
        self.state = match (action, self.state) {
            (Action::Ask, _) => State::Asked { at: now },
            (Action::KillWork, State::Asked { at }) => State::KilledWork { asked: at },
            _ => State::Off,
        };
        Some(action)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keeper::times::time_to_overrun;

    const SECOND: Duration = Duration::from_secs(1);

    /// One whose first question was asked at the time given, and answered with `safe_for`.
    fn told(safe_for: Option<Duration>) -> (Watchdog, Instant) {
        let (mut watchdog, start) = (Watchdog::new(30 * SECOND), Instant::now());
        watchdog.wake(start);
        assert_eq!(watchdog.act(start, false), Some(Action::Ask));
        watchdog.answered(safe_for);
        (watchdog, start)
    }

    /// What it does, and when, if it is never answered again.
    fn in_silence(
        mut watchdog: Watchdog,
        start: Instant,
        is_working: bool,
    ) -> Vec<(Action, Duration)> {
        let step = || {
            let (_, due) = watchdog.next(is_working)?;
            Some((watchdog.act(due, is_working)?, due - start))
        };
        std::iter::from_fn(step).collect()
    }

    #[test]
    fn the_work_is_killed_before_the_lock_can_move_on() {
        let (watchdog, start) = told(Some(30 * SECOND));
        let steps = in_silence(watchdog, start, true);
        assert_eq!(steps[..2], [(Action::Ask, 15 * SECOND), (Action::KillWork, 27 * SECOND)]);
        assert_eq!(steps[2].0, Action::KillKeeper);
    }

    #[test]
    fn after_a_loss_the_keeper_has_longer_than_the_work() {
        let (watchdog, start) = told(Some(Duration::ZERO));
        let expected = [
            (Action::Ask, SHORTEST_REST),
            (Action::KillWork, SHORTEST_REST + TIME_TO_ANSWER),
            (Action::KillKeeper, SHORTEST_REST + TIME_TO_SHOW_LIFE),
        ];
        assert_eq!(in_silence(watchdog, start, true), expected);
    }

    #[test]
    fn a_distant_limit_is_not_waited_for_once_the_work_has_ended() {
        let (mut watchdog, start) = told(Some(6 * 3600 * SECOND));
        watchdog.wake(start);
        assert_eq!(in_silence(watchdog, start, false)[1], (Action::KillWork, 30 * SECOND));
    }

    #[test]
    fn a_frozen_keepers_work_is_killed_at_the_end_of_its_grace() {
        let (watchdog, start) = told(Some(time_to_overrun(100 * SECOND, 15 * SECOND)));
        assert_eq!(in_silence(watchdog, start, true)[1], (Action::KillWork, 90 * SECOND));
    }

    #[test]
    fn a_keeper_that_answers_is_never_killed() {
        let (mut watchdog, _) = told(Some(Duration::ZERO));
        for _ in 0..1000 {
            let (_, due) = watchdog.next(false).unwrap();
            assert_eq!(watchdog.act(due, false), Some(Action::Ask));
            watchdog.answered(Some(Duration::ZERO));
        }
    }

    #[test]
    fn with_no_time_limit_a_silent_keeper_matters_only_when_it_is_waited_for() {
        let (watchdog, start) = told(None);
        assert_eq!(in_silence(watchdog, start, true), [(Action::Ask, REST)]);
        let (watchdog, start) = told(None);
        assert_eq!(in_silence(watchdog, start, false)[1], (Action::KillKeeper, REST + 30 * SECOND));
    }
}
