//! Creating tables, without getting in the way of the work.

use std::time::Duration;

use super::sql::{Sql, create, or_if};
use crate::adapter::{Fault, FaultKind, Kind, NativeLock, Statement, Table, log};
use crate::session::bounded::BoundedSession;
use crate::session::home::{RUNS, Subject};

/// A session waits for a second at a time or less, and creating a table takes far less.
const WAITS_FOR_HOME: usize = 8;

/// Whether the work has yet to make its first table where `table` would go. A migration tool takes
/// a schema with any table for one that is in use, and then fails, or skips its first migration.
pub(crate) async fn must_wait(session: &mut BoundedSession, table: &Table) -> Result<bool, Fault> {
    if session.home.is_fixed || table.schema != session.scope.schema {
        return Ok(false);
    }
    // The journal may be there already, since it cannot wait past the end of its run.
    let journal = (session.dialect.fold_table)(RUNS);
    Ok(session
        .query(&(session.dialect.find_other_table)(&table.schema, &[&journal]))
        .await?
        .is_empty())
}

/// Takes the key under which tables are placed and moved. Gives the count to unlock to.
pub(crate) async fn lock_home(session: &mut BoundedSession) -> Result<usize, Fault> {
    let lock = NativeLock::exclusive(session.named_key("\0home"));
    let held_before = session.held().len();
    if session.held().contains(&lock) || session.lock(lock.clone(), Duration::ZERO).await? {
        return Ok(held_before);
    }
    for _ in 0..WAITS_FOR_HOME {
        if session.lock(lock.clone(), Duration::MAX).await? {
            return Ok(held_before);
        }
    }
    Err(Fault::new(FaultKind::Contended, "another run is creating dblock's tables"))
}

/// One of dblock's own tables, and its schema. `purpose` completes "created the table, which ...".
pub(crate) async fn create_own(
    session: &mut BoundedSession,
    table: &Table,
    columns: &str,
    purpose: &str,
) -> Result<(), Fault> {
    let has_choice = session.dialect.schemas.is_some() && !session.home.is_fixed;
    let may_lock = has_choice && can_lock(session).await?;
    let held_before = if may_lock { lock_home(session).await? } else { session.held().len() };
    let created = async {
        // An account with other rights may just have chosen otherwise.
        if has_choice {
            session.find_home(Subject::Changelog).await?;
            if session.home.schema != table.schema {
                let moved = "another run has just put dblock's tables in another schema";
                return Err(Fault::new(FaultKind::Contended, moved));
            }
        }
        create_schema(session, table, true).await?;
        if has_choice && table.schema != session.scope.schema {
            copy_grants(session, &table.schema).await?;
        }
        create_table(session, table, columns, purpose).await
    };
    let created = created.await;
    created.and(session.unlock_to(held_before).await)
}

/// Other accounts get the rights that they would have had with the table in the default schema.
async fn copy_grants(session: &mut BoundedSession, spare: &str) -> Result<(), Fault> {
    let Some(server) = session.dialect.schemas.as_ref() else { return Ok(()) };
    let grants = session.query(&(server.find_grants)(spare, &session.scope.schema)).await?;
    for grant in grants.into_iter().flatten().flatten() {
        or_if(
            FaultKind::Denied,
            session.execute(&Statement::new(Kind::Other, grant, &[])).await,
            0,
        )?;
    }
    Ok(())
}

/// A row lock must work where native locks do not, and behind a pooler with one connection.
async fn can_lock(session: &mut BoundedSession) -> Result<bool, Fault> {
    if !session.held().is_empty() {
        return Ok(true);
    }
    if session.server().pooled || session.server().unsafe_because.is_some() {
        return Ok(false);
    }
    let has_locks = session.keys_in_use(&[]).await.map(|_| true);
    or_if(FaultKind::Denied, or_if(FaultKind::Unsupported, has_locks, false), false)
}

/// Creates the table's schema, if it is missing.
pub(crate) async fn create_schema(
    session: &mut BoundedSession,
    table: &Table,
    may_create: bool,
) -> Result<(), Fault> {
    let (schema, name) = (session.dialect.quote(&table.schema), session.dialect.qualify(table));
    let create_if_missing = async {
        let statement = Statement::new(Kind::Other, format!("CREATE SCHEMA {schema}"), &[]);
        if needs_schema(session, table, may_create).await? && create(session, statement).await? {
            log::notice(format!("created the schema {schema}"));
        }
        Ok(())
    };
    create_if_missing.await.map_err(|fault: Fault| fault.context(format!("cannot create {name}")))
}

pub(crate) async fn create_table(
    session: &mut BoundedSession,
    table: &Table,
    columns: &str,
    purpose: &str,
) -> Result<(), Fault> {
    let name = session.dialect.qualify(table);
    let created = create(session, Sql::on(session, table).create(columns)).await;
    let is_in_database = !session.is_beside(table);
    if created.map_err(|fault| fault.context(format!("cannot create {name}")))? && is_in_database {
        log::notice(format!("created the table {name}, which {purpose}"));
    }
    Ok(())
}

/// Fails if the account could not create and use the table. It leaves nothing behind.
pub(crate) async fn rehearse(
    session: &mut BoundedSession,
    table: &Table,
    may_create_schema: bool,
) -> Result<(), Fault> {
    needs_schema(session, table, may_create_schema).await?;
    match session.creation_obstacle(table).await? {
        Some(obstacle) => Err(Fault::new(FaultKind::Denied, obstacle)),
        None => Ok(()),
    }
}

/// Whether the table's schema has to be created first. Fails if that is not dblock's to do.
async fn needs_schema(
    session: &mut BoundedSession,
    table: &Table,
    may_create: bool,
) -> Result<bool, Fault> {
    let Some(find) = session.dialect.find_schema else { return Ok(false) };
    if !session.query(&find(&table.schema)).await?.is_empty() {
        return Ok(false);
    }
    let server = session.server();
    let is_default = server.schema.as_ref() == Some(&table.schema);
    // A new session may have another default by now.
    if is_default && !server.lacks_schema {
        return Err(Fault::new(
            FaultKind::Settings,
            "the session's default schema has been dropped",
        ));
    }
    if may_create || (is_default && server.creates_schema) {
        return Ok(true);
    }
    let problem = format!("there is no schema {}", session.dialect.quote(&table.schema));
    Err(Fault::new(FaultKind::MissingSchema, problem))
}
