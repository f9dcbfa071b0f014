//! Strategy `table` with a heartbeat: a row that is free once its beat has stood still.

use std::time::Duration;

use super::contract::{Recovery, Term};
use super::row::{ANY_HOLDER, RowKind};
use crate::model::settings::Timing;
use crate::rows::layout::Freshness;
use crate::rows::stamp::{RunId, Writer};

pub(super) struct Heartbeat(pub Timing);

impl RowKind for Heartbeat {
    fn writer(&self) -> Writer {
        Writer::Heartbeat { timeout: self.0.timeout }
    }

    fn term(&self) -> Option<Term> {
        Some(Term::of_silence(self.0.timeout))
    }

    fn interval(&self) -> Duration {
        self.0.rate
    }

    fn freshness(&self, run: &RunId, beat: u64) -> Option<Freshness> {
        Some(Freshness::Heartbeat(run.beat(beat)))
    }

    fn recovery(&self) -> Recovery {
        let timeout = humantime::format_duration(self.0.timeout);
        Recovery::Bounded(format!("{ANY_HOLDER} until a waiter has watched it for {timeout}"))
    }
}
