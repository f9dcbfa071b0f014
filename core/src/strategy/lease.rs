//! Strategy `lease`: a row that expires on the server's clock.

use std::time::Duration;

use super::contract::{Recovery, Term};
use super::row::{ANY_HOLDER, RowKind};
use crate::model::settings::Timing;
use crate::rows::layout::Freshness;
use crate::rows::stamp::{RunId, Writer};

pub(super) struct Lease(pub Timing);

impl RowKind for Lease {
    fn writer(&self) -> Writer {
        Writer::Lease
    }

    fn term(&self) -> Option<Term> {
        let Timing { ttl, timeout, .. } = self.0;
        let give_up = ttl - ttl.min(timeout) / 3;
        Some(Term { give_up, safe: ttl, why_it_ends: "its lease is about to expire" })
    }

    fn interval(&self) -> Duration {
        self.0.rate.min(self.0.ttl / 3)
    }

    fn freshness(&self, _: &RunId, _: u64) -> Option<Freshness> {
        Some(Freshness::Lease(self.0.ttl))
    }

    fn can_extend(&self) -> bool {
        true
    }

    fn recovery(&self) -> Recovery {
        let ttl = humantime::format_duration(self.0.ttl);
        Recovery::Bounded(format!("{ANY_HOLDER} for up to {ttl}"))
    }
}
