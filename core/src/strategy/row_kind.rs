//! The three locks that are a row, and how they differ.

use std::time::Duration;

use humantime::format_duration;

use super::contract::{Recovery, Term};
use crate::model::settings::Timing;
use crate::rows::layout::Freshness;
use crate::rows::stamp::{RunId, Writer};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowKind {
    /// The row alone, as in stock Liquibase. No passage of time frees it.
    Table,
    /// A row that is free once its beat has stood still.
    Heartbeat,
    /// A row that expires on the server's clock.
    Lease,
}

impl RowKind {
    pub fn writer(self, timing: Timing) -> Writer {
        match self {
            Self::Table => Writer::Table,
            Self::Heartbeat => Writer::Heartbeat { timeout: timing.timeout },
            Self::Lease => Writer::Lease,
        }
    }

    pub fn term(self, Timing { ttl, timeout, .. }: Timing) -> Option<Term> {
        match self {
            Self::Table => None,
            Self::Heartbeat => Some(Term::of_silence(timeout)),
            Self::Lease => Some(Term {
                give_up: ttl - ttl.min(timeout) / 3,
                safe: ttl,
                why_it_ends: "its lease is about to expire",
            }),
        }
    }

    pub fn interval(self, timing: Timing) -> Duration {
        if self == Self::Lease { timing.rate.min(timing.ttl / 3) } else { timing.rate }
    }

    /// What a claim or a renewal writes beside the stamp. `beat` counts them.
    pub fn freshness(self, timing: Timing, run: &RunId, beat: u64) -> Option<Freshness> {
        match self {
            Self::Table => None,
            Self::Heartbeat => Some(Freshness::Heartbeat(run.beat(beat))),
            Self::Lease => Some(Freshness::Lease(timing.ttl)),
        }
    }

    pub fn recovery(self, timing: Timing) -> Recovery {
        let keeps = "a killed, frozen or unplugged holder keeps the lock";
        let [timeout, ttl] = [timing.timeout, timing.ttl].map(format_duration);
        match self {
            Self::Table => Recovery::Unbounded(format!("{keeps} until someone clears it by force")),
            Self::Heartbeat => {
                Recovery::Bounded(format!("{keeps} until a waiter has watched it for {timeout}"))
            }
            Self::Lease => Recovery::Bounded(format!("{keeps} for up to {ttl}")),
        }
    }
}
