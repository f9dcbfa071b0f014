//! Row 1 of Liquibase's lock table.

use super::store::{
    FIRST_SLOT, Freshness, Row, Sql, changed_one, columns, create, create_table, or_if,
};
use crate::adapter::{Fault, FaultKind, Statement};
use crate::rows::stamp::Writer;
use crate::session::bounded::BoundedSession;

/// `None` if row 1 is missing; no rows if it is unlocked.
pub(super) async fn read(session: &mut BoundedSession) -> Result<Option<Vec<Row>>, Fault> {
    let rows = select(session, "NULL").await?;
    // Most tables have no heartbeat column, so it is read only where the row says that it beats.
    let beats = |row: &Row| {
        row.stamp().is_some_and(|stamp| matches!(stamp.writer, Writer::Heartbeat { .. }))
    };
    if rows.iter().flatten().any(beats) {
        return or_if(FaultKind::MissingColumn, select(session, "heartbeat").await, rows);
    }
    Ok(rows)
}

async fn select(session: &mut BoundedSession, heartbeat: &str) -> Result<Option<Vec<Row>>, Fault> {
    let (table, unlocked) =
        (session.dialect.qualify(&session.scope.table), session.dialect.boolean(false));
    let sql = format!(
        "SELECT CASE WHEN LOCKED = {unlocked} THEN 0 ELSE 1 END, LOCKEDBY, {heartbeat} FROM {table} WHERE ID = 1"
    );
    let Some(row) = session.query(&Statement::new(sql, &[])).await?.pop() else { return Ok(None) };
    let [locked, text, heartbeat] = columns(row)?;
    let row =
        Row { slot: FIRST_SLOT.to_owned(), text, heartbeat, expires: None, has_expired: false };
    Ok(Some(if locked.as_deref() == Some("0") { Vec::new() } else { vec![row] }))
}

pub(super) async fn prepare(session: &mut BoundedSession) -> Result<Vec<Row>, Fault> {
    let table = session.scope.table.clone();
    match read(session).await {
        Ok(Some(rows)) => return Ok(rows),
        Ok(None) => {}
        Err(fault) if fault.kind == FaultKind::MissingTable => {
            create_table(session, &table, &session.dialect.changelog_columns(&table)).await?;
        }
        Err(fault) => return Err(fault),
    }
    let (table, unlocked) = (session.dialect.qualify(&table), session.dialect.boolean(false));
    create(
        session,
        Statement::new(format!("INSERT INTO {table} (ID, LOCKED) VALUES (1, {unlocked})"), &[]),
    )
    .await?;
    Ok(read(session).await?.unwrap_or_default())
}

pub(super) async fn occupy(
    session: &mut BoundedSession,
    text: &str,
    fresh: &Freshness,
) -> Result<bool, Fault> {
    let (dialect, mut sql) = (session.dialect, Sql::new(session));
    let table = dialect.qualify(&session.scope.table);
    let mut assignments = format!(
        "LOCKED = {}, LOCKGRANTED = {}, LOCKEDBY = {}",
        dialect.boolean(true),
        dialect.now(),
        sql.bind(text)
    );
    if let Freshness::Heartbeat(beat) = fresh {
        assignments += &format!(", heartbeat = {}", sql.bind(beat));
    }
    let mut claim = sql.finish(format!(
        "UPDATE {table} SET {assignments} WHERE ID = 1 AND LOCKED = {}",
        dialect.boolean(false)
    ));
    claim.is_report = session.writes_reports;
    match changed_one(session, claim.clone()).await {
        Err(fault)
            if fault.kind == FaultKind::MissingColumn
                && matches!(fresh, Freshness::Heartbeat(_)) =>
        {
            let add_column =
                format!("ALTER TABLE {table} ADD heartbeat {}", dialect.ascii_type(255));
            let added = create(session, Statement::new(add_column, &[])).await;
            added.map_err(|fault| {
                fault.context(format!("cannot add the heartbeat column to {table}"))
            })?;
            changed_one(session, claim).await
        }
        outcome => outcome,
    }
}

/// As Liquibase does, this leaves any heartbeat: a beat counts only beside its own run's stamp.
pub(super) fn unlock_clause(session: &BoundedSession, table: &str) -> String {
    format!(
        "UPDATE {table} SET LOCKED = {}, LOCKGRANTED = NULL, LOCKEDBY = NULL",
        session.dialect.boolean(false)
    )
}
