//! The pieces that every table's statements are made with.

use std::time::Duration;

use crate::adapter::{Dialect, Fault, FaultKind, Statement, Table};
use crate::model::remedy::Remedy;
use crate::session::bounded::BoundedSession;

/// Explains why a look at the rows has failed, if that is for a lock on them. On SQL Server it takes
/// no more than a row that someone has written and not committed.
pub(crate) fn if_blocked(fault: Fault) -> Fault {
    if fault.kind != FaultKind::Contended || fault.remedy.is_some() {
        return fault;
    }
    let remedy =
        Remedy::new("a session lock can be seen and ended without its row: give its name with ");
    let remedy = remedy.setting("lock").text(", and add ").setting("no-report");
    fault
        .context("a lock table is blocked, as by a backup or an open transaction")
        .with_remedy(remedy)
}

/// Explains a fault on a table that the user did not choose.
pub(crate) fn in_other_schema(session: &BoundedSession, table: &Table, fault: Fault) -> Fault {
    let problem = match fault.kind {
        FaultKind::Contended => "is blocked",
        FaultKind::MissingColumn | FaultKind::Other => "cannot be used",
        _ => return fault,
    };
    let remedy = Remedy::new(
        "earlier runs may have used it. If it is not this lock's table, give the lock's own \
         schema as ",
    );
    fault
        .context(format!("the table {} {problem}", session.dialect.qualify(table)))
        .with_remedy(remedy.setting("schema"))
}

pub(super) async fn changed_one(
    session: &mut BoundedSession,
    statement: Statement,
) -> Result<bool, Fault> {
    match or_if(FaultKind::MissingTable, session.execute(&statement).await, 0)? {
        0 => Ok(false),
        1 => Ok(true),
        count => {
            let problem = format!("a change to one row has matched {count}");
            Err(Fault::new(FaultKind::Other, problem)
                .with_remedy("remove the duplicate rows, and give the table its primary key again"))
        }
    }
}

/// Runs a statement that creates something. False if someone else got there first.
pub(super) async fn create(
    session: &mut BoundedSession,
    statement: Statement,
) -> Result<bool, Fault> {
    or_if(FaultKind::Exists, session.execute(&statement).await.map(|_| true), false)
}

pub(crate) fn or_if<T>(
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
pub(super) struct Parameters {
    pub dialect: &'static dyn Dialect,
    values: Vec<String>,
}

impl Parameters {
    pub fn new(session: &BoundedSession) -> Self {
        Self { dialect: session.dialect, values: Vec::new() }
    }

    pub fn bind(&mut self, value: &str) -> String {
        self.values.push(value.to_owned());
        self.dialect.placeholder(self.values.len())
    }

    /// With commas between.
    pub fn bind_all(&mut self, values: &[String]) -> String {
        values.iter().map(|value| self.bind(value)).collect::<Vec<_>>().join(", ")
    }

    pub fn expiry(&self, ttl: Duration) -> String {
        format!("{} + {}", self.dialect.now_millis(), ttl.as_micros().div_ceil(1000))
    }

    pub fn finish(self, sql: String) -> Statement {
        Statement { parameters: self.values, ..Statement::new(sql, &[]) }
    }
}
