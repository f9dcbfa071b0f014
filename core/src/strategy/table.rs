//! Strategy `table`: the row alone, as in stock Liquibase. No passage of time frees it.

use std::time::Duration;

use super::contract::{Recovery, Term};
use super::row::{ANY_HOLDER, RowKind};
use crate::model::settings::Timing;
use crate::rows::layout::Freshness;
use crate::rows::stamp::{RunId, Writer};

pub(super) struct Table(pub Timing);

impl RowKind for Table {
    fn writer(&self) -> Writer {
        Writer::Table
    }

    fn term(&self) -> Option<Term> {
        None
    }

    fn interval(&self) -> Duration {
        self.0.rate
    }

    fn freshness(&self, _: &RunId, _: u64) -> Option<Freshness> {
        None
    }

    fn recovery(&self) -> Recovery {
        Recovery::Unbounded(format!("{ANY_HOLDER} until someone clears it by force"))
    }
}
