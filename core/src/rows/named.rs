//! `dblock_locks`: a row for each holder of a named lock.

use super::store::{Freshness, Row, Sql, columns, create, create_table, exists, own_table};
use crate::adapter::{Fault, FaultKind, Statement};
use crate::model::name::Name;
use crate::session::bounded::BoundedSession;

pub(super) const TABLE: &str = "dblock_locks";

fn qualified(session: &BoundedSession) -> String {
    session.dialect.qualify(&own_table(session, TABLE))
}

pub(super) async fn read(session: &mut BoundedSession, name: &Name) -> Result<Vec<Row>, Fault> {
    let mut sql = Sql::new(session);
    let select = format!(
        "SELECT slot, lockedby, heartbeat, expires_ms, CASE WHEN expires_ms <= {} THEN 1 ELSE 0 END FROM {} WHERE lock_id = {} ORDER BY slot",
        session.dialect.now_millis(),
        qualified(session),
        sql.bind(&name.row_id()),
    );
    let to_row = |row| {
        let [slot, text, heartbeat, expires, has_expired] = columns(row)?;
        let (expires, has_expired) =
            (expires.and_then(|millis| millis.parse().ok()), has_expired.as_deref() == Some("1"));
        Ok(Row { slot: slot.unwrap_or_default(), text, heartbeat, expires, has_expired })
    };
    session.query(&sql.finish(select)).await?.into_iter().map(to_row).collect()
}

pub(super) async fn prepare(session: &mut BoundedSession, name: &Name) -> Result<Vec<Row>, Fault> {
    match read(session, name).await {
        Err(fault) if fault.kind == FaultKind::MissingTable => {}
        outcome => return outcome,
    }
    let dialect = session.dialect;
    let columns = format!(
        "lock_id {} NOT NULL, slot {} NOT NULL, lock_name {} NOT NULL, lockedby {} NOT NULL, heartbeat {}, expires_ms {}, PRIMARY KEY (lock_id, slot)",
        dialect.ascii_type(64),
        dialect.ascii_type(32),
        dialect.unicode_type(200),
        dialect.unicode_type(255),
        dialect.ascii_type(255),
        dialect.bigint_type(),
    );
    create_table(session, &own_table(session, TABLE), &columns).await?;
    read(session, name).await
}

pub(super) async fn occupy(
    session: &mut BoundedSession,
    name: &Name,
    slot: &str,
    text: &str,
    fresh: &Freshness,
) -> Result<bool, Fault> {
    let mut sql = Sql::new(session);
    let values =
        [name.row_id().as_str(), slot, name.as_str(), text].map(|value| sql.bind(value)).join(", ");
    let freshness = match fresh {
        Freshness::None => "NULL, NULL".to_owned(),
        Freshness::Heartbeat(beat) => format!("{}, NULL", sql.bind(beat)),
        Freshness::Lease(ttl) => format!("NULL, {}", sql.expiry(*ttl)),
    };
    let table = qualified(session);
    let insert = format!(
        "INSERT INTO {table} (lock_id, slot, lock_name, lockedby, heartbeat, expires_ms) VALUES ({values}, {freshness})"
    );
    create(session, Statement { is_report: session.writes_reports, ..sql.finish(insert) }).await
}

/// Every named lock that has a row, in order.
pub(crate) async fn names(session: &mut BoundedSession) -> Result<Vec<Name>, Fault> {
    if !exists(session, &own_table(session, TABLE)).await? {
        return Ok(Vec::new());
    }
    let rows = session
        .query(&Statement::new(format!("SELECT lock_name FROM {}", qualified(session)), &[]))
        .await?;
    // DISTINCT would merge names that the column's collation takes for equal.
    let mut names = rows
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|name| Name::new(&name).ok())
        .collect::<Vec<_>>();
    names.retain(|name| !name.is_changelog());
    names.sort();
    names.dedup();
    Ok(names)
}
