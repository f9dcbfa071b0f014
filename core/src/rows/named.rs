//! `dblock_locks`: a row for each holder of a lock that has none in Liquibase's table.

use std::collections::HashMap;

use async_trait::async_trait;

use super::creation::{create_own, create_schema, must_wait};
use super::layout::{Freshness, Layout, NewRow, Row};
use super::place::Store;
use super::sql::{Parameters, changed_one, columns, if_blocked, or_if};
use crate::adapter::{Dialect, Fault, FaultKind, Rows, Statement, Table};
use crate::model::name::escaped;
use crate::session::bounded::BoundedSession;

pub(super) struct Named;

#[async_trait]
impl Layout for Named {
    fn text_column(&self) -> &'static str {
        "lockedby"
    }

    fn address(&self, parameters: &mut Parameters, store: &Store, slot: &str) -> String {
        format!("lock_id = {} AND slot = {}", parameters.bind(&store.id), parameters.bind(slot))
    }

    fn vacate_clause(&self, dialect: &dyn Dialect, table: &Table) -> String {
        format!("DELETE FROM {}", dialect.qualify(table))
    }

    async fn read(&self, session: &mut BoundedSession, store: &Store) -> Result<Vec<Row>, Fault> {
        let rows = session.query(&select(session, &[store])).await?;
        Ok(by_lock(rows)?.into_values().flatten().collect())
    }

    async fn prepare(
        &self,
        session: &mut BoundedSession,
        store: &Store,
        is_report: bool,
    ) -> Result<Option<Vec<Row>>, Fault> {
        match self.read(session, store).await {
            Err(fault) if fault.kind == FaultKind::MissingTable => {}
            outcome => return outcome.map(Some),
        }
        if is_report && must_wait(session, &store.table).await? {
            if session.server().creates_schema {
                create_schema(session, &store.table, false).await?;
            }
            return Ok(None);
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
        create_own(session, &store.table, &columns, "shows who holds each lock").await?;
        self.read(session, store).await.map(Some)
    }

    fn claim_statement(
        &self,
        session: &BoundedSession,
        rows: &[(&Store, NewRow<'_>)],
    ) -> Statement {
        let (mut parameters, mut tuples) = (Parameters::new(session), Vec::new());
        for (store, row) in rows {
            let shown = if row.is_ascii { escaped(&store.label()) } else { store.label() };
            let values =
                [&store.id, row.slot, &shown, row.text].map(|value| parameters.bind(value));
            let freshness = match row.fresh {
                None => "NULL, NULL".to_owned(),
                Some(Freshness::Heartbeat(beat)) => format!("{}, NULL", parameters.bind(beat)),
                Some(Freshness::Lease(ttl)) => format!("NULL, {}", parameters.expiry(*ttl)),
            };
            tuples.push(format!("({}, {freshness})", values.join(", ")));
        }
        let insert = format!(
            "INSERT INTO {} (lock_id, slot, lock_name, lockedby, heartbeat, expires_ms) VALUES {}{}",
            session.dialect.qualify(&rows[0].0.table),
            tuples.join(", "),
            session.dialect.skip_duplicates()
        );
        let is_report = rows.iter().all(|(_, row)| row.is_report);
        Statement { is_report, ..parameters.finish(insert) }
    }

    async fn occupy(
        &self,
        session: &mut BoundedSession,
        store: &Store,
        row: NewRow<'_>,
    ) -> Result<bool, Fault> {
        let insert = self.claim_statement(session, &[(store, row)]);
        or_if(FaultKind::Exists, changed_one(session, insert).await, false)
    }
}

/// The query for these locks' rows in one table, whose answer [`by_lock`] reads.
pub(super) fn select(session: &BoundedSession, stores: &[&Store]) -> Statement {
    let mut parameters = Parameters::new(session);
    let ids = stores.iter().map(|store| parameters.bind(&store.id)).collect::<Vec<_>>();
    let select = format!(
        "SELECT lock_id, slot, lockedby, heartbeat, expires_ms, CASE WHEN expires_ms <= {} THEN 1 ELSE 0 END FROM {} WHERE lock_id IN ({}) ORDER BY slot",
        session.dialect.now_millis(),
        session.dialect.qualify(&stores[0].table),
        ids.join(", "),
    );
    parameters.finish(select)
}

/// By [`Store::id`].
pub(super) fn by_lock(rows: Rows) -> Result<HashMap<String, Vec<Row>>, Fault> {
    let mut locks = HashMap::<_, Vec<_>>::new();
    for row in rows {
        let [id, slot, text, heartbeat, expires, has_expired] = columns(row)?;
        locks.entry(plain_id(&id.unwrap_or_default())).or_default().push(Row {
            slot: slot.unwrap_or_default(),
            text,
            heartbeat,
            expires: expires.and_then(|millis| millis.parse().ok()),
            has_expired: has_expired.as_deref() == Some("1"),
        });
    }
    Ok(locks)
}

/// Every lock that has a row in this table.
pub(crate) async fn stores_in(
    session: &mut BoundedSession,
    table: &Table,
) -> Result<Vec<Store>, Fault> {
    // DISTINCT would merge names that the column's collation takes for equal.
    let select = format!("SELECT lock_id, lock_name FROM {}", session.dialect.qualify(table));
    let mut stores = Vec::new();
    for row in session.query(&Statement::new(select, &[])).await.map_err(if_blocked)? {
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
