//! A frozen keeper neither pings nor kills, so the supervisor keeps its own eye on the time.

use std::time::{Duration, Instant};

/// The supervisor itself may just have been stopped, so a question always gets this long.
const TIME_TO_ANSWER: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub enum Watchdog {
    Off,
    /// The keeper gives its first answer before it lets a program start.
    Starting {
        asked: Instant,
    },
    Resting {
        ask_at: Instant,
        kill_at: Instant,
    },
    Waiting {
        asked: Instant,
        kill_at: Instant,
    },
    CountingDown {
        kill_at: Instant,
    },
}

pub enum Action {
    Ask,
    Kill,
}

impl Watchdog {
    /// For a lock that nobody else can have until `safe_for` after `since`.
    fn new(since: Instant, safe_for: Option<Duration>) -> Self {
        safe_for.map_or(Self::Off, |left| Self::Resting {
            ask_at: since + left / 2,
            kill_at: since + left * 9 / 10,
        })
    }

    pub fn answered(&mut self, safe_for: Option<Duration>) {
        if let Self::Starting { asked } | Self::Waiting { asked, .. } = *self {
            *self = Self::new(asked, safe_for);
        }
    }

    /// The lock is lost, and the keeper has `left` to stop the group and exit.
    pub fn count_down(&mut self, left: Duration) {
        *self =
            Self::CountingDown { kill_at: Instant::now() + (left * 9 / 10).max(TIME_TO_ANSWER) };
    }

    pub fn due(&self) -> Option<Instant> {
        match *self {
            Self::Off | Self::Starting { .. } => None,
            Self::Resting { ask_at: due, .. }
            | Self::Waiting { kill_at: due, .. }
            | Self::CountingDown { kill_at: due } => Some(due),
        }
    }

    pub fn act(&mut self) -> Option<Action> {
        let now = Instant::now();
        self.due().filter(|due| *due <= now)?;
        if let Self::Resting { kill_at, .. } = *self {
            *self = Self::Waiting { asked: now, kill_at: kill_at.max(now + TIME_TO_ANSWER) };
            return Some(Action::Ask);
        }
        Some(Action::Kill)
    }
}
