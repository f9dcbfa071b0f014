//! What the two tables of lock rows have in common.

use std::time::Duration;

use async_trait::async_trait;

use super::place::Store;
use super::sql::Sql;
use super::stamp::{RunId, Stamp};
use crate::adapter::{Fault, Rows, Statement, Table};
use crate::session::bounded::BoundedSession;

/// The slot of a plain lock, and of the changelog lock's one row.
pub(crate) const FIRST_SLOT: &str = "1";

/// A row that says "locked".
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Row {
    pub slot: String,
    pub text: Option<String>,
    pub heartbeat: Option<String>,
    /// Milliseconds since the Unix epoch, on the server's clock.
    pub expires: Option<u64>,
    pub has_expired: bool,
}

impl Row {
    pub fn stamp(&self) -> Option<Stamp> {
        Stamp::parse(self.text.as_deref()?).map(|(_, stamp)| stamp)
    }

    pub fn is_of(&self, run: &RunId) -> bool {
        self.stamp().is_some_and(|stamp| stamp.run == *run)
    }

    /// Whether it is the one that `run` wrote in `slot`. A table that has lost its primary key can
    /// have another's there too.
    pub fn is_own(&self, slot: &str, run: &RunId) -> bool {
        self.slot == slot && self.text.as_ref().is_some_and(|text| text.contains(&run.to_string()))
    }

    /// Whether it cannot stand beside a row in `slot`. Readers share the first slot's key.
    pub fn conflicts_with(&self, slot: &str) -> bool {
        self.slot == slot
            || (slot == FIRST_SLOT && is_readers(&self.slot))
            || (self.slot == FIRST_SLOT && is_readers(slot))
    }
}

pub(crate) fn readers_slot(run: &RunId) -> String {
    format!("r{run}")
}

pub(crate) fn is_readers(slot: &str) -> bool {
    slot.starts_with('r')
}

pub(crate) struct NewRow<'a> {
    pub store: &'a Store,
    pub slot: &'a str,
    pub text: String,
    pub fresh: Option<&'a Freshness>,
    /// The database's encoding has refused the owner or the lock's name.
    pub is_ascii: bool,
}

/// What a holder keeps fresh in its row.
#[derive(Clone, Debug)]
pub(crate) enum Freshness {
    Heartbeat(String),
    Lease(Duration),
}

/// What must still be true of a row for a write to match it.
#[derive(Clone, Copy)]
pub(crate) enum Expect<'a> {
    Stamp(&'a Stamp),
    Silent(&'a RunId, &'a str),
    Expired(&'a RunId),
    Unexpired(&'a RunId),
    Text(Option<&'a str>),
}

/// One table's columns, and the SQL that differs with them. Each list is of one table, and not empty.
#[async_trait]
pub(super) trait Layout: Send + Sync {
    /// Under a case-sensitive collation, SQL Server knows a column only as it was spelled.
    fn text_column(&self) -> &'static str;

    /// The condition that picks a locked row.
    fn address(&self, sql: &mut Sql, store: &Store, slot: &str) -> String;

    fn select(&self, sql: Sql, stores: &[Store]) -> Statement;

    /// The rows of each lock, from the answer to that query.
    async fn rows_in(
        &self,
        session: &mut BoundedSession,
        stores: &[Store],
        answer: Rows,
    ) -> Result<Vec<Vec<Row>>, Fault>;

    /// Takes these slots, where they are free.
    fn occupy(&self, sql: Sql, rows: &[NewRow<'_>]) -> Statement;

    fn vacate(&self, sql: Sql, filter: &str) -> Statement;

    /// Makes what a read has found missing. False if a report has to wait for that.
    async fn create(
        &self,
        session: &mut BoundedSession,
        table: &Table,
        is_report: bool,
    ) -> Result<bool, Fault>;
}
