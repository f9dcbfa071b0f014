//! Row 1 of Liquibase's lock table.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use super::creation::{create_schema, create_table};
use super::layout::{FIRST_SLOT, Freshness, Layout, NewRow, Row};
use super::place::Store;
use super::sql::{Parameters, changed_one, columns, create, or_if};
use super::stamp::{Stamp, Writer};
use crate::adapter::{Dialect, Fault, FaultKind, Statement, Table};
use crate::session::bounded::BoundedSession;

/// A wrapper leaves the row unlocked for its Liquibase. While no Liquibase has it, the row still names
/// the run, with this word after the stamp, as a failed run's does. To dblock it is a row like any other.
const UNLOCKED: &str = "unlocked";
/// It has no colons, which a driver might take for parameters.
const IS_KEPT: &str = "LIKE '%#dblock_1_% unlocked%'";

pub(super) struct Changelog;

#[async_trait]
impl Layout for Changelog {
    fn text_column(&self) -> &'static str {
        "LOCKEDBY"
    }

    fn address(&self, parameters: &mut Parameters, _: &Store, _: &str) -> String {
        format!("ID = 1 AND (LOCKED = {} OR LOCKEDBY {IS_KEPT})", parameters.dialect.boolean(true))
    }

    /// As Liquibase does, this leaves any heartbeat: a beat counts only beside its own run's stamp.
    fn vacate_clause(&self, dialect: &dyn Dialect, table: &Table) -> String {
        let (table, unlocked) = (dialect.qualify(table), dialect.boolean(false));
        format!("UPDATE {table} SET LOCKED = {unlocked}, LOCKGRANTED = NULL, LOCKEDBY = NULL")
    }

    async fn read(&self, session: &mut BoundedSession, store: &Store) -> Result<Vec<Row>, Fault> {
        Ok(read_row_one(session, &store.table).await?.unwrap_or_default())
    }

    async fn prepare(
        &self,
        session: &mut BoundedSession,
        store: &Store,
        _: bool,
    ) -> Result<Option<Vec<Row>>, Fault> {
        let (dialect, table) = (session.dialect, &store.table);
        match read_row_one(session, table).await {
            Ok(Some(rows)) => return Ok(Some(rows)),
            Ok(None) => {}
            Err(fault) if fault.kind == FaultKind::MissingTable => {
                create_schema(session, table, false).await?;
                let purpose = "shows who holds the changelog lock, as Liquibase's own does";
                create_table(session, table, &dialect.changelog_columns(table), purpose).await?;
            }
            Err(fault) => return Err(fault),
        }
        let (qualified, unlocked) = (dialect.qualify(table), dialect.boolean(false));
        let insert = format!("INSERT INTO {qualified} (ID, LOCKED) VALUES (1, {unlocked})");
        create(session, Statement::new(insert, &[])).await?;
        self.read(session, store).await.map(Some)
    }

    fn claim_statement(
        &self,
        session: &BoundedSession,
        rows: &[(&Store, NewRow<'_>)],
    ) -> Statement {
        // The changelog lock is never part of a set.
        let (Store { table, .. }, row) = rows[0];
        let (dialect, mut parameters) = (session.dialect, Parameters::new(session));
        let mut assignments = format!(
            "LOCKED = {}, LOCKGRANTED = {}, LOCKEDBY = {}",
            dialect.boolean(true),
            dialect.now(),
            parameters.bind(row.text)
        );
        if let Some(Freshness::Heartbeat(beat)) = row.fresh {
            assignments += &format!(", heartbeat = {}", parameters.bind(beat));
        }
        let (table, is_free) = (dialect.qualify(table), is_free(dialect));
        let update = format!("UPDATE {table} SET {assignments} WHERE ID = 1 AND {is_free}");
        Statement { is_report: row.is_report, ..parameters.finish(update) }
    }

    async fn occupy(
        &self,
        session: &mut BoundedSession,
        store: &Store,
        row: NewRow<'_>,
    ) -> Result<bool, Fault> {
        let claim = self.claim_statement(session, &[(store, row)]);
        let (dialect, table) = (session.dialect, session.dialect.qualify(&store.table));
        match changed_one(session, claim.clone()).await {
            Err(fault) if fault.kind == FaultKind::MissingColumn && row.fresh.is_some() => {
                let add = format!("ALTER TABLE {table} ADD heartbeat {}", dialect.ascii_type(255));
                create(session, Statement::new(add, &[])).await.map_err(|fault| {
                    fault.context(format!("cannot add the heartbeat column to {table}"))
                })?;
                changed_one(session, claim).await
            }
            outcome => outcome,
        }
    }
}

fn is_free(dialect: &dyn Dialect) -> String {
    format!("LOCKED = {} AND (LOCKEDBY IS NULL OR LOCKEDBY NOT {IS_KEPT})", dialect.boolean(false))
}

/// Names a wrapper's run in a free row, which stays unlocked. False if the row is not free.
pub(super) async fn keep_for_liquibase(
    session: &mut BoundedSession,
    table: &Table,
    stamp: &Stamp,
    owner: &str,
) -> Result<bool, Fault> {
    let text = stamp.row_text_with(owner, &[UNLOCKED]);
    let (dialect, mut parameters) = (session.dialect, Parameters::new(session));
    let (table, text, is_free) = (dialect.qualify(table), parameters.bind(&text), is_free(dialect));
    let update = format!("UPDATE {table} SET LOCKEDBY = {text} WHERE ID = 1 AND {is_free}");
    changed_one(session, parameters.finish(update)).await
}

/// Gives `row` the notes of a run that has stopped, and unlocks it: stock Liquibase would never take it over.
pub(super) async fn leave(
    session: &mut BoundedSession,
    table: &Table,
    row: &Row,
    stamp: &Stamp,
) -> Result<bool, Fault> {
    let old = row.text.as_deref().unwrap_or_default();
    let Some((owner, _)) = Stamp::parse(old) else { return Ok(false) };
    let (dialect, mut parameters) = (session.dialect, Parameters::new(session));
    let (table, unlocked) = (dialect.qualify(table), dialect.boolean(false));
    let text = parameters.bind(&stamp.row_text_with(owner, &[UNLOCKED]));
    let ours = parameters.bind(&stamp.run.like_pattern());
    let update = format!(
        "UPDATE {table} SET LOCKED = {unlocked}, LOCKGRANTED = NULL, LOCKEDBY = {text} \
         WHERE ID = 1 AND LOCKEDBY LIKE {ours}"
    );
    changed_one(session, parameters.finish(update)).await
}

/// When row 1 was locked, if `LOCKGRANTED` tells. A writer in another time zone can put it in the future.
pub(super) async fn granted(
    session: &mut BoundedSession,
    table: &Table,
) -> Result<Option<SystemTime>, Fault> {
    let Some(age) = session.dialect.seconds_since_granted() else { return Ok(None) };
    let table = session.dialect.qualify(table);
    let select = Statement::new(format!("SELECT {age} FROM {table} WHERE ID = 1"), &[]);
    let rows = session.query(&select).await.unwrap_or_default();
    session.require_sound()?;
    let seconds = rows.concat().pop().flatten().and_then(|seconds| seconds.parse().ok());
    let time =
        seconds.and_then(|seconds| SystemTime::now().checked_sub(Duration::from_secs(seconds)));
    Ok(time.filter(|time| *time >= SystemTime::UNIX_EPOCH))
}

/// `None` if row 1 is missing; no rows if it is free.
async fn read_row_one(
    session: &mut BoundedSession,
    table: &Table,
) -> Result<Option<Vec<Row>>, Fault> {
    let rows = select(session, table, "NULL").await?;
    // Most tables have no heartbeat column, so it is read only where the row says that it beats.
    let mut stamps = rows.iter().flatten().filter_map(Row::stamp);
    if stamps.any(|stamp| matches!(stamp.writer, Writer::Heartbeat { .. })) {
        return or_if(FaultKind::MissingColumn, select(session, table, "heartbeat").await, rows);
    }
    Ok(rows)
}

async fn select(
    session: &mut BoundedSession,
    table: &Table,
    heartbeat: &str,
) -> Result<Option<Vec<Row>>, Fault> {
    let (table, is_free) = (session.dialect.qualify(table), is_free(session.dialect));
    let [text, heartbeat] = ["LOCKEDBY", heartbeat].map(|column| session.dialect.as_text(column));
    let sql = format!(
        "SELECT CASE WHEN {is_free} THEN 0 ELSE 1 END, {text}, {heartbeat} FROM {table} WHERE ID = 1"
    );
    let mut rows = session.query(&Statement::new(sql, &[])).await?;
    if rows.len() > 1 {
        let problem = format!("the table {table} has {} rows with ID 1", rows.len());
        return Err(Fault::new(FaultKind::Other, problem)
            .with_remedy("while nothing migrates, keep one of them, and make ID the primary key"));
    }
    let Some(row) = rows.pop() else { return Ok(None) };
    let [locked, text, heartbeat] = columns(row)?;
    let row =
        Row { slot: FIRST_SLOT.to_owned(), text, heartbeat, expires: None, has_expired: false };
    Ok(Some(if locked.as_deref() == Some("0") { Vec::new() } else { vec![row] }))
}
