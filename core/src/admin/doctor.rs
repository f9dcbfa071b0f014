//! Shows what dblock finds on a server, and proves there that locking works. It writes nothing.

use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

use crate::adapter::{Fault, FaultKind, NativeLock, Statement, Table};
use crate::model::name::Name;
use crate::rows::stamp::RunId;
use crate::rows::{named, sql, tokens};
use crate::session::bounded::BoundedSession;
use crate::session::pool::Pool;
use crate::strategy::contract::{Recovery, Strategy};

const TIME_TO_FREE: Duration = Duration::from_secs(5);

/// One finding of [`Lock::diagnose`](crate::Lock::diagnose).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    /// What was looked at, such as `server` or `exclusion`.
    pub subject: &'static str,
    /// How it turned out.
    pub verdict: Verdict,
    /// What was found, for people.
    pub detail: String,
}

/// How a [`Check`] turned out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Nothing to do.
    Ok,
    /// Locking is safe, but something will not work or may take long.
    Warning,
    /// With these settings, two holders at once are possible.
    Unsafe,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Unsafe => "unsafe",
        })
    }
}

pub(crate) fn check(subject: &'static str, verdict: Verdict, detail: impl Into<String>) -> Check {
    Check { subject, verdict, detail: detail.into() }
}

pub(crate) async fn diagnose(
    pool: &Pool,
    strategy: &dyn Strategy,
    session: &mut BoundedSession,
    names: &[Name],
) -> Result<Vec<Check>, Fault> {
    let server = session.server().clone();
    // A row lock does not rest on the native one.
    let if_native_fails =
        if strategy.rests_on_native_lock() { Verdict::Unsafe } else { Verdict::Warning };
    let tls = server.tls.map_or("not known", |on| if on { "on" } else { "off" });
    let pooler =
        if server.pooled { "found; a lock is held by one open transaction" } else { "none found" };
    let mut checks = vec![
        check(
            "server",
            Verdict::Ok,
            format!(
                "{}, database {}, schema {}",
                server.product, session.scope.database, session.scope.schema
            ),
        ),
        check("tls", Verdict::Ok, tls),
        check("pooler", Verdict::Ok, pooler),
    ];
    checks.extend(server.unsafe_because.iter().map(|reason| {
        check("topology", if_native_fails, Fault::unsafe_server(reason).to_string())
    }));
    checks.extend(server.volatile_because.iter().map(|reason| {
        check("durability", Verdict::Warning, format!("no fencing tokens: {reason}"))
    }));
    for name in names {
        checks.push(check("key", Verdict::Ok, format!("{} for lock {name}", session.key(name, 1))));
    }
    // Each with one of its columns.
    let tables = [
        (session.scope.table.clone(), "ID"),
        (sql::own_table(session, named::TABLE), "lock_id"),
        (sql::own_table(session, tokens::TABLE), "lock_id"),
    ];
    for (table, column) in tables {
        checks.push(check_table(session, &table, column).await?);
    }
    checks.push(match prove_exclusion(pool, session).await {
        Ok(None) => check(
            "exclusion",
            Verdict::Ok,
            "one session kept another out, and closing it freed the key",
        ),
        Ok(Some(failure)) => check("exclusion", if_native_fails, failure),
        Err(fault) => check("exclusion", if_native_fails, format!("not proven: {fault}")),
    });
    if !session.in_doubt() {
        checks.extend(
            session
                .missing_grants()
                .await?
                .into_iter()
                .map(|grant| check("grant", Verdict::Warning, grant)),
        );
    }
    checks.push(match strategy.recovery(&server) {
        Recovery::Bounded(detail) => check("recovery", Verdict::Ok, detail),
        Recovery::Unbounded(detail) => check("recovery", Verdict::Warning, detail),
    });
    Ok(checks)
}

async fn check_table(
    session: &mut BoundedSession,
    table: &Table,
    column: &str,
) -> Result<Check, Fault> {
    let name = session.dialect.qualify(table);
    let finding = |verdict, detail: &str| Ok(check("table", verdict, format!("{name} {detail}")));
    if !sql::exists(session, table).await? {
        return match session.creation_obstacle(table).await? {
            Some(obstacle) => finding(Verdict::Warning, &format!("cannot be created: {obstacle}")),
            None => finding(Verdict::Ok, "will be created on first use"),
        };
    }
    // The server checks the rights for each, though none matches a row.
    let select = format!("SELECT {column} FROM {name} WHERE 1 = 0");
    let writes = [
        format!("INSERT INTO {name} ({column}) {select}"),
        format!("UPDATE {name} SET {column} = {column} WHERE 1 = 0"),
        format!("DELETE FROM {name} WHERE 1 = 0"),
    ];
    let mut tried = session.query(&Statement::new(select, &[])).await.map(drop);
    for sql in writes {
        if tried.is_ok() {
            tried = session.execute(&Statement::new(sql, &[])).await.map(drop);
        }
    }
    let grant =
        format!("GRANT SELECT, INSERT, UPDATE, DELETE ON {name} TO {}", session.server().grantee);
    match tried {
        Ok(()) => finding(Verdict::Ok, "exists"),
        Err(fault) if fault.kind == FaultKind::Denied => {
            finding(Verdict::Warning, &format!("may not be used: {fault}; {grant}"))
        }
        Err(fault) => finding(Verdict::Warning, &format!("cannot be used: {fault}")),
    }
}

/// `None` if it is proven, else what went wrong.
async fn prove_exclusion(
    pool: &Pool,
    second: &mut BoundedSession,
) -> Result<Option<&'static str>, Fault> {
    let scratch = NativeLock::exclusive(
        second.dialect.named_key(&second.scope, &format!("\0doctor {}", RunId::new()?)),
    );
    let mut first = pool.open().await?;
    if !first.lock(scratch.clone(), Duration::ZERO).await? {
        return Ok(Some("a key that nobody holds was refused"));
    }
    if second.lock(scratch.clone(), Duration::ZERO).await? {
        return Ok(Some("two sessions were granted the same key"));
    }
    first.close().await;
    let deadline = Instant::now() + TIME_TO_FREE;
    while !second.lock(scratch.clone(), TIME_TO_FREE).await? {
        if Instant::now() > deadline {
            return Ok(Some("closing a session did not free its key"));
        }
    }
    second.unlock_to(0).await.map(|()| None)
}
