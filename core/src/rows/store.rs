//! The SQL for rows. Every write is a compare-and-swap, and says whether it matched.

use std::time::Duration;

use super::{changelog, named, tokens};
use crate::adapter::{Dialect, Fault, FaultKind, Statement, Table};
use crate::model::name::Name;
use crate::rows::stamp::{RunId, Stamp};
use crate::session::bounded::BoundedSession;

pub(crate) use named::names as names_in_use;

/// The slot of a plain lock, and of the changelog lock's one row.
pub(crate) const FIRST_SLOT: &str = "1";

/// A row that says "locked".
#[derive(Clone, Debug, PartialEq, Eq)]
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
}

/// What a holder keeps fresh in its row.
#[derive(Clone, Debug)]
pub(crate) enum Freshness {
    None,
    Heartbeat(String),
    Lease(Duration),
}

/// What must still be true of a row for a write to match it.
pub(crate) enum Expect<'a> {
    Run(&'a RunId),
    Silent(&'a RunId, &'a str),
    Expired(&'a RunId),
    Unexpired(&'a RunId),
    Text(Option<&'a str>),
}

pub(crate) fn table_of(session: &BoundedSession, name: &Name) -> Table {
    if name.is_changelog() { session.scope.table.clone() } else { own_table(session, named::TABLE) }
}

/// Each table, with one of its columns.
pub(crate) fn every_table(session: &BoundedSession) -> [(Table, &'static str); 3] {
    [
        (session.scope.table.clone(), "ID"),
        (own_table(session, named::TABLE), "lock_id"),
        (own_table(session, tokens::TABLE), "lock_id"),
    ]
}

pub(super) fn own_table(session: &BoundedSession, name: &str) -> Table {
    Table::new(&session.scope.table.schema, &session.dialect.fold_table(name))
}

pub(crate) async fn exists(session: &mut BoundedSession, table: &Table) -> Result<bool, Fault> {
    Ok(!session.query(&session.dialect.find_table(table)).await?.is_empty())
}

/// The lock's rows. Creates nothing, and makes the server log no error if there is no table.
pub(crate) async fn peek(session: &mut BoundedSession, name: &Name) -> Result<Vec<Row>, Fault> {
    if exists(session, &table_of(session, name)).await? {
        read(session, name).await
    } else {
        Ok(Vec::new())
    }
}

pub(crate) async fn read(session: &mut BoundedSession, name: &Name) -> Result<Vec<Row>, Fault> {
    let rows = if name.is_changelog() {
        changelog::read(session).await.map(Option::unwrap_or_default)
    } else {
        named::read(session, name).await
    };
    or_if(FaultKind::MissingTable, rows, Vec::new())
}

/// The lock's rows, after creating whatever a claim needs.
pub(crate) async fn prepare(session: &mut BoundedSession, name: &Name) -> Result<Vec<Row>, Fault> {
    if name.is_changelog() {
        changelog::prepare(session).await
    } else {
        named::prepare(session, name).await
    }
}

/// Takes a free slot.
pub(crate) async fn occupy(
    session: &mut BoundedSession,
    name: &Name,
    slot: &str,
    text: &str,
    fresh: &Freshness,
) -> Result<bool, Fault> {
    if name.is_changelog() {
        changelog::occupy(session, text, fresh).await
    } else {
        named::occupy(session, name, slot, text, fresh).await
    }
}

pub(crate) async fn vacate(
    session: &mut BoundedSession,
    name: &Name,
    slot: &str,
    expect: Expect<'_>,
) -> Result<bool, Fault> {
    let mut sql = Sql::new(session);
    let table = session.dialect.qualify(&table_of(session, name));
    let verb = if name.is_changelog() {
        changelog::unlock_clause(session, &table)
    } else {
        format!("DELETE FROM {table}")
    };
    let filter = sql.filter(name, slot, &expect);
    let mut statement = sql.finish(format!("{verb} WHERE {filter}"));
    statement.is_report = session.writes_reports && matches!(expect, Expect::Run(_));
    changed_one(session, statement).await
}

/// Writes a heartbeat or extends a lease. With nothing to write, checks that the row is the run's.
pub(crate) async fn refresh(
    session: &mut BoundedSession,
    name: &Name,
    run: &RunId,
    fresh: &Freshness,
) -> Result<bool, Fault> {
    let mut sql = Sql::new(session);
    let (assignment, expect) = match fresh {
        Freshness::Heartbeat(beat) => (format!("heartbeat = {}", sql.bind(beat)), Expect::Run(run)),
        Freshness::Lease(ttl) => {
            (format!("expires_ms = {}", sql.expiry(*ttl)), Expect::Unexpired(run))
        }
        Freshness::None => {
            return Ok(read(session, name)
                .await?
                .iter()
                .any(|row| row.stamp().is_some_and(|stamp| stamp.run == *run)));
        }
    };
    let (table, filter) =
        (session.dialect.qualify(&table_of(session, name)), sql.filter(name, FIRST_SLOT, &expect));
    changed_one(session, sql.finish(format!("UPDATE {table} SET {assignment} WHERE {filter}")))
        .await
}

pub(super) async fn changed_one(
    session: &mut BoundedSession,
    statement: Statement,
) -> Result<bool, Fault> {
    match or_if(FaultKind::MissingTable, session.execute(&statement).await, 0)? {
        0 => Ok(false),
        1 => Ok(true),
        count => Err(Fault::unexpected("a change to one lock row", count)),
    }
}

/// Runs a statement that creates something. False if someone else got there first.
pub(super) async fn create(
    session: &mut BoundedSession,
    statement: Statement,
) -> Result<bool, Fault> {
    or_if(FaultKind::Exists, session.execute(&statement).await.map(|_| true), false)
}

pub(super) async fn create_table(
    session: &mut BoundedSession,
    table: &Table,
    columns: &str,
) -> Result<(), Fault> {
    let created =
        create(session, Statement::new(session.dialect.create_table(table, columns), &[])).await;
    created
        .map(drop)
        .map_err(|fault| fault.context(format!("cannot create {}", session.dialect.qualify(table))))
}

pub(super) fn or_if<T>(
    kind: FaultKind,
    outcome: Result<T, Fault>,
    fallback: T,
) -> Result<T, Fault> {
    outcome.or_else(|fault| if fault.kind == kind { Ok(fallback) } else { Err(fault) })
}

pub(super) fn columns<const N: usize>(
    row: Vec<Option<String>>,
) -> Result<[Option<String>; N], Fault> {
    row.try_into().map_err(|row| Fault::unexpected("a query of the lock table", row))
}

/// Collects a statement's parameters. They must be bound in the order in which they appear.
pub(super) struct Sql {
    dialect: &'static dyn Dialect,
    parameters: Vec<String>,
}

impl Sql {
    pub fn new(session: &BoundedSession) -> Self {
        Self { dialect: session.dialect, parameters: Vec::new() }
    }

    pub fn bind(&mut self, value: &str) -> String {
        self.parameters.push(value.to_owned());
        self.dialect.placeholder(self.parameters.len())
    }

    pub fn expiry(&self, ttl: Duration) -> String {
        format!("{} + {}", self.dialect.now_millis(), ttl.as_micros().div_ceil(1000))
    }

    pub fn filter(&mut self, name: &Name, slot: &str, expect: &Expect<'_>) -> String {
        let row = if name.is_changelog() {
            format!("ID = 1 AND LOCKED = {}", self.dialect.boolean(true))
        } else {
            format!("lock_id = {} AND slot = {}", self.bind(&name.row_id()), self.bind(slot))
        };
        // Under a case-sensitive collation, SQL Server knows a column only as it was spelled.
        let column = if name.is_changelog() { "LOCKEDBY" } else { "lockedby" };
        let now = self.dialect.now_millis();
        let mut by = |run: &RunId| format!("{column} LIKE {}", self.bind(&run.like_pattern()));
        let condition = match expect {
            Expect::Run(run) => by(run),
            Expect::Silent(run, beat) => format!("{} AND heartbeat = {}", by(run), self.bind(beat)),
            Expect::Expired(run) => format!("{} AND expires_ms <= {now}", by(run)),
            Expect::Unexpired(run) => format!("{} AND expires_ms > {now}", by(run)),
            Expect::Text(Some(text)) => format!("{column} = {}", self.bind(text)),
            Expect::Text(None) => format!("{column} IS NULL"),
        };
        format!("{row} AND {condition}")
    }

    pub fn finish(self, sql: String) -> Statement {
        Statement { sql, parameters: self.parameters, is_report: false }
    }
}
