//! When a wait runs out.

use std::time::Duration;

use humantime::format_duration;
use tokio::time::Instant;

use crate::model::clock::Moment;
use crate::model::config::Wait;
use crate::model::error::{Error, ErrorKind};
use crate::model::holder::Holder;
use crate::model::remedy::Remedy;

/// How far past the limit a wait may run when the server has gone silent.
pub(super) const OVERTIME: Duration = Duration::from_secs(3);

/// What a wait that has run out found in its way.
#[derive(Clone)]
pub(super) struct Refusal {
    pub label: String,
    pub holders: Vec<Holder>,
    pub remedy: Remedy,
}

#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    limit: Wait,
    /// How much of it had gone at that moment.
    waited: (Duration, Moment),
    /// `None` for a wait without end, or one too long to count.
    end_of_overtime: Option<Instant>,
}

impl Deadline {
    pub fn after(limit: Wait, waited: Duration) -> Self {
        let end_of_overtime = match limit {
            Wait::For(limit) => {
                Instant::now().checked_add(limit.saturating_sub(waited).saturating_add(OVERTIME))
            }
            Wait::Forever => None,
        };
        Self { limit, waited: (waited, Moment::now()), end_of_overtime }
    }

    /// Timers stand still while the machine is suspended.
    pub fn counting_suspend(self) -> Self {
        let (waited, then) = self.waited;
        Self::after(self.limit, waited + then.elapsed())
    }

    pub fn restarted(self) -> Self {
        Self::after(self.limit, Duration::ZERO)
    }

    pub fn end_of_overtime(self) -> Option<Instant> {
        self.end_of_overtime
    }

    pub fn time_left(self) -> Duration {
        let left = |end: Instant| end.saturating_duration_since(Instant::now());
        self.end_of_overtime.map_or(Duration::MAX, |end| left(end).saturating_sub(OVERTIME))
    }

    pub fn has_passed(self) -> bool {
        self.time_left().is_zero()
    }

    pub(super) fn missed_for(self, refusal: Refusal) -> Error {
        self.missed(&refusal.label).with_holders(refusal.holders).with_remedy(refusal.remedy)
    }

    pub fn missed(self, label: &str) -> Error {
        match self.limit {
            Wait::For(limit) if !limit.is_zero() => Error::new(
                ErrorKind::TimedOut,
                format!("{label} is still busy after {}", format_duration(limit)),
            ),
            _ => Error::new(ErrorKind::Busy, format!("{label} is busy")),
        }
    }
}
