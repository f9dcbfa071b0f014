//! Row 1 of Liquibase's lock table.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use super::creation::{create_schema, create_table};
use super::layout::{FIRST_SLOT, Freshness, Layout, NewRow, Row};
use super::place::Store;
use super::sql::{Sql, changed_one, columns, create};
use super::stamp::Stamp;
use crate::adapter::{Dialect, Fault, FaultKind, Rows, Statement, Table};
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

    fn address(&self, sql: &mut Sql, _: &Store, _: &str) -> String {
        format!("ID = 1 AND (LOCKED = {} OR LOCKEDBY {IS_KEPT})", sql.dialect.boolean(true))
    }

    fn select(&self, sql: Sql, _: &[Store]) -> Statement {
        select_with(sql, "NULL")
    }

    async fn rows_in(
        &self,
        session: &mut BoundedSession,
        stores: &[Store],
        answer: Rows,
    ) -> Result<Vec<Vec<Row>>, Fault> {
        let table = &stores[0].table;
        let mut row = row_in(session, table, answer)?;
        // Most tables have no heartbeat column, so it is read only where the row says that it beats.
        if row.as_ref().and_then(Row::stamp).is_some_and(|stamp| stamp.beats()) {
            match session.query(&select_with(Sql::on(session, table), "heartbeat")).await {
                Err(fault) if fault.kind == FaultKind::MissingColumn => {}
                answer => row = row_in(session, table, answer?)?,
            }
        }
        Ok(vec![Vec::from_iter(row)])
    }

    fn occupy(&self, mut sql: Sql, rows: &[NewRow<'_>]) -> Statement {
        // The changelog lock is never part of a set.
        let (row, dialect) = (&rows[0], sql.dialect);
        let mut assignments = format!(
            "LOCKED = {}, LOCKGRANTED = {}, LOCKEDBY = {}",
            dialect.boolean(true),
            dialect.now,
            sql.bind(&row.text)
        );
        if let Some(Freshness::Heartbeat(beat)) = row.fresh {
            assignments += &format!(", heartbeat = {}", sql.bind(beat));
        }
        sql.update(&assignments, &format!("ID = 1 AND {}", is_free(dialect)))
    }

    /// As Liquibase does, this leaves any heartbeat: a beat counts only beside its own run's stamp.
    fn vacate(&self, sql: Sql, filter: &str) -> Statement {
        let unlocked = sql.dialect.boolean(false);
        sql.update(&format!("LOCKED = {unlocked}, LOCKGRANTED = NULL, LOCKEDBY = NULL"), filter)
    }

    async fn create(
        &self,
        session: &mut BoundedSession,
        table: &Table,
        _: bool,
    ) -> Result<bool, Fault> {
        if !session.has_table(table).await? {
            create_schema(session, table, false).await?;
            let columns = (session.dialect.changelog_columns)(table);
            let purpose = "shows who holds the changelog lock, as Liquibase's own does";
            create_table(session, table, &columns, purpose).await?;
        }
        let values = format!("VALUES (1, {})", session.dialect.boolean(false));
        create(session, Sql::on(session, table).insert("ID, LOCKED", &values)).await.map(|_| true)
    }
}

pub(super) async fn add_heartbeat_column(
    session: &mut BoundedSession,
    table: &Table,
) -> Result<(), Fault> {
    let sql = Sql::on(session, table);
    let context = format!("cannot add the heartbeat column to {}", sql.name());
    let added = create(session, sql.add_text_column("heartbeat")).await;
    added.map(drop).map_err(|fault| fault.context(context))
}

fn is_free(dialect: &Dialect) -> String {
    format!("LOCKED = {} AND (LOCKEDBY IS NULL OR LOCKEDBY NOT {IS_KEPT})", dialect.boolean(false))
}

/// Names a wrapper's run in a free row, which stays unlocked. False if the row is not free.
pub(super) async fn keep_for_liquibase(
    session: &mut BoundedSession,
    table: &Table,
    stamp: &Stamp,
    owner: &str,
) -> Result<bool, Fault> {
    let mut sql = Sql::on(session, table);
    let assignment = format!("LOCKEDBY = {}", sql.bind(&stamp.row_text_with(owner, &[UNLOCKED])));
    let filter = format!("ID = 1 AND {}", is_free(session.dialect));
    changed_one(session, sql.update(&assignment, &filter)).await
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
    let mut sql = Sql::on(session, table);
    let assignments = format!(
        "LOCKED = {}, LOCKGRANTED = NULL, LOCKEDBY = {}",
        session.dialect.boolean(false),
        sql.bind(&stamp.row_text_with(owner, &[UNLOCKED]))
    );
    let filter = format!("ID = 1 AND LOCKEDBY LIKE {}", sql.bind(&stamp.run.like_pattern()));
    changed_one(session, sql.update(&assignments, &filter)).await
}

/// When row 1 was locked, if `LOCKGRANTED` tells. A writer in another time zone can put it in the future.
pub(super) async fn granted(
    session: &mut BoundedSession,
    table: &Table,
) -> Result<Option<SystemTime>, Fault> {
    let select =
        Sql::on(session, table).select(session.dialect.seconds_since_granted, "WHERE ID = 1");
    let rows = session.query(&select).await.unwrap_or_default();
    session.require_sound()?;
    let seconds = rows.concat().pop().flatten().and_then(|seconds| seconds.parse().ok());
    let time =
        seconds.and_then(|seconds| SystemTime::now().checked_sub(Duration::from_secs(seconds)));
    Ok(time.filter(|time| *time >= SystemTime::UNIX_EPOCH))
}

fn select_with(sql: Sql, heartbeat: &str) -> Statement {
    let [text, heartbeat] = ["LOCKEDBY", heartbeat].map(sql.dialect.as_text);
    let columns =
        format!("CASE WHEN {} THEN 0 ELSE 1 END, {text}, {heartbeat}", is_free(sql.dialect));
    sql.select(&columns, "WHERE ID = 1")
}

/// `None` if row 1 is free. A table without it is as good as missing.
fn row_in(session: &BoundedSession, table: &Table, mut answer: Rows) -> Result<Option<Row>, Fault> {
    let table = session.dialect.qualify(table);
    if answer.len() > 1 {
        let problem = format!("the table {table} has {} rows with ID 1", answer.len());
        return Err(Fault::new(FaultKind::Other, problem)
            .with_remedy("while nothing migrates, keep one of them, and make ID the primary key"));
    }
    let missing = || Fault::new(FaultKind::MissingTable, format!("{table} has no row with ID 1"));
    let [locked, text, heartbeat] = columns(answer.pop().ok_or_else(missing)?)?;
    let row =
        Row { slot: FIRST_SLOT.to_owned(), text, heartbeat, expires: None, has_expired: false };
    Ok((locked.as_deref() != Some("0")).then_some(row))
}
