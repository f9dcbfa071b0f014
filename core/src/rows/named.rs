//! `dblock_locks`: a row for each holder of a lock that has none in Liquibase's table.

use std::collections::HashMap;

use async_trait::async_trait;

use super::creation::{create_own, create_schema, must_wait};
use super::layout::{Freshness, Layout, NewRow, Row};
use super::place::Store;
use super::sql::{Sql, columns, if_blocked};
use crate::adapter::{Dialect, Fault, Rows, Statement, Table};
use crate::model::name::escaped;
use crate::session::bounded::BoundedSession;

pub(crate) const COLUMNS: &str = "lock_id, slot, lock_name, lockedby, heartbeat, expires_ms";

pub(super) struct Named;

#[async_trait]
impl Layout for Named {
    fn text_column(&self) -> &'static str {
        "lockedby"
    }

    fn address(&self, sql: &mut Sql, store: &Store, slot: &str) -> String {
        format!("lock_id = {} AND slot = {}", sql.bind(&store.id), sql.bind(slot))
    }

    fn select(&self, mut sql: Sql, stores: &[Store]) -> Statement {
        let ids = sql.bind_all(&Vec::from_iter(stores.iter().map(|store| store.id.clone())));
        let columns = format!(
            "lock_id, slot, lockedby, heartbeat, expires_ms, CASE WHEN expires_ms <= {} THEN 1 ELSE 0 END",
            sql.dialect.now_millis
        );
        sql.select(&columns, &format!("WHERE lock_id IN ({ids}) ORDER BY slot"))
    }

    async fn rows_in(
        &self,
        _: &mut BoundedSession,
        stores: &[Store],
        answer: Rows,
    ) -> Result<Vec<Vec<Row>>, Fault> {
        let mut locks = HashMap::<_, Vec<_>>::new();
        for row in answer {
            let [id, slot, text, heartbeat, expires, has_expired] = columns(row)?;
            locks.entry(plain_id(&id.unwrap_or_default())).or_default().push(Row {
                slot: slot.unwrap_or_default(),
                text,
                heartbeat,
                expires: expires.and_then(|millis| millis.parse().ok()),
                has_expired: has_expired.as_deref() == Some("1"),
            });
        }
        Ok(stores.iter().map(|store| locks.get(&store.id).cloned().unwrap_or_default()).collect())
    }

    fn occupy(&self, mut sql: Sql, rows: &[NewRow<'_>]) -> Statement {
        let mut tuples = Vec::new();
        for NewRow { store, slot, text, fresh, is_ascii } in rows {
            let shown = if *is_ascii { escaped(&store.label()) } else { store.label() };
            let values = [&store.id, *slot, &shown, text].map(|value| sql.bind(value));
            let freshness = match fresh {
                None => "NULL, NULL".to_owned(),
                Some(Freshness::Heartbeat(beat)) => format!("{}, NULL", sql.bind(beat)),
                Some(Freshness::Lease(ttl)) => format!("NULL, {}", sql.expiry(*ttl)),
            };
            tuples.push(format!("({}, {freshness})", values.join(", ")));
        }
        let values = format!("VALUES {}{}", tuples.join(", "), sql.dialect.skip_duplicates);
        sql.insert(COLUMNS, &values)
    }

    fn vacate(&self, sql: Sql, filter: &str) -> Statement {
        sql.delete(filter)
    }

    async fn create(
        &self,
        session: &mut BoundedSession,
        table: &Table,
        is_report: bool,
    ) -> Result<bool, Fault> {
        if is_report && must_wait(session, table).await? {
            if session.server().creates_schema {
                create_schema(session, table, false).await?;
            }
            return Ok(false);
        }
        let Dialect { ascii_type, unicode_type, bigint_type, .. } = session.dialect;
        let columns = format!(
            "lock_id {} NOT NULL, slot {} NOT NULL, lock_name {} NOT NULL, lockedby {} NOT NULL, \
             heartbeat {}, expires_ms {bigint_type}, PRIMARY KEY (lock_id, slot)",
            ascii_type(64),
            ascii_type(32),
            unicode_type(200),
            unicode_type(255),
            ascii_type(255),
        );
        create_own(session, table, &columns, "shows who holds each lock").await.map(|()| true)
    }
}

/// Every lock that has a row in this table.
pub(crate) async fn stores_in(
    session: &mut BoundedSession,
    table: &Table,
) -> Result<Vec<Store>, Fault> {
    // DISTINCT would merge names that the column's collation takes for equal.
    let select = Sql::on(session, table).select("lock_id, lock_name", "");
    let mut stores = Vec::new();
    for row in session.query(&select).await.map_err(if_blocked)? {
        if let [Some(id), Some(label)] = columns(row)? {
            stores.extend(Store::of_row(table, plain_id(&id), &label));
        }
    }
    stores.sort_by(|a, b| a.id.cmp(&b.id));
    stores.dedup();
    Ok(stores)
}

/// The column's collation may match an id that someone wrote in another form.
fn plain_id(id: &str) -> String {
    id.trim_end().to_lowercase()
}
