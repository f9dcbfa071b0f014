//! Reading and changing lock rows, many at a time. Every write is a compare-and-swap.

use std::slice;

use super::changelog::Changelog;
use super::layout::{Expect, Freshness, Layout, Row};
use super::named::Named;
pub(crate) use super::place::Store;
use super::sql::{self, Sql, changed, changed_one, or_if};
use super::stamp::Stamp;
use crate::adapter::{Fault, FaultKind, Rows, Statement};
use crate::session::bounded::BoundedSession;

/// A row to be changed: its lock, its slot, and what must still be true of it.
pub(crate) type Target<'a> = (&'a Store, &'a str, Expect<'a>);

impl Store {
    pub(super) fn layout(&self) -> &'static dyn Layout {
        if self.is_liquibases() { &Changelog } else { &Named }
    }

    pub async fn read(&self, session: &mut BoundedSession) -> Result<Vec<Row>, Fault> {
        Ok(read_all(session, slice::from_ref(self)).await?.concat())
    }

    /// Replaces the text of a row that has not changed since it was read.
    pub async fn rewrite(
        &self,
        session: &mut BoundedSession,
        row: &Row,
        text: &str,
    ) -> Result<bool, Fault> {
        if row.text.as_deref() == Some(text) {
            return Ok(true);
        }
        let mut sql = Sql::on(session, &self.table);
        let assignment = format!("{} = {}", self.layout().text_column(), sql.bind(text));
        let filter = filter(&mut sql, &[(self, &row.slot, Expect::Text(row.text.as_deref()))]);
        changed_one(session, sql.update(&assignment, &filter)).await
    }

    /// Gives a row of `stamp`'s run the notes of `stamp`. False if the row has changed.
    pub async fn note(
        &self,
        session: &mut BoundedSession,
        row: &Row,
        stamp: &Stamp,
    ) -> Result<bool, Fault> {
        match row.text.as_deref().and_then(|text| stamp.with_notes(text)) {
            Some(text) => self.rewrite(session, row, &text).await,
            None => Ok(false),
        }
    }
}

/// Cuts a list into *batches*, each of which one statement can name.
pub(super) fn batches<'a, T>(
    session: &BoundedSession,
    items: &'a [T],
    store_of: fn(&T) -> &Store,
) -> Vec<&'a [T]> {
    let go_together =
        |a: &T, b: &T| store_of(a).table == store_of(b).table && !store_of(a).is_liquibases();
    let size = session.dialect.rows_per_statement;
    items.chunk_by(go_together).flat_map(|items| items.chunks(size)).collect()
}

/// The query for a batch, whose answer [`rows_in`] reads.
pub(super) fn select(session: &BoundedSession, batch: &[Store]) -> Statement {
    batch[0].layout().select(Sql::on(session, &batch[0].table), batch)
}

pub(super) async fn rows_in(
    session: &mut BoundedSession,
    batch: &[Store],
    answer: Rows,
) -> Result<Vec<Vec<Row>>, Fault> {
    batch[0].layout().rows_in(session, batch, answer).await
}

/// The rows of each lock. Fails if a table is missing.
pub(super) async fn read_existing(
    session: &mut BoundedSession,
    stores: &[Store],
) -> Result<Vec<Vec<Row>>, Fault> {
    let mut all = Vec::new();
    for batch in batches(session, stores, |store| store) {
        let answer = session.query(&select(session, batch)).await?;
        all.extend(rows_in(session, batch, answer).await?);
    }
    Ok(all)
}

/// The same for locks of one table, which has no rows if it is missing.
pub(super) async fn read_all(
    session: &mut BoundedSession,
    stores: &[Store],
) -> Result<Vec<Vec<Row>>, Fault> {
    let none = vec![Vec::new(); stores.len()];
    or_if(FaultKind::MissingTable, read_existing(session, stores).await, none)
}

/// The same for any locks. A missing table makes the server log no error.
pub(crate) async fn peek_all(
    session: &mut BoundedSession,
    stores: &[Store],
) -> Result<Vec<Vec<Row>>, Fault> {
    let mut all = Vec::new();
    for stores in stores.chunk_by(|a, b| a.table == b.table) {
        if session.has_table(&stores[0].table).await.map_err(sql::if_blocked)? {
            all.extend(read_all(session, stores).await.map_err(sql::if_blocked)?);
        } else {
            all.extend(stores.iter().map(|_| Vec::new()));
        }
    }
    Ok(all)
}

/// Frees a batch of rows, and says how many it has matched.
pub(crate) async fn vacate(
    session: &mut BoundedSession,
    batch: &[Target<'_>],
) -> Result<usize, Fault> {
    changed(session, vacate_statement(session, batch), batch.len()).await
}

pub(super) fn vacate_statement(session: &BoundedSession, batch: &[Target<'_>]) -> Statement {
    let (first, ..) = batch[0];
    let mut sql = Sql::on(session, &first.table);
    let filter = filter(&mut sql, batch);
    let is_report = batch.iter().all(|(.., it)| matches!(it, Expect::Stamp(it) if it.is_report()));
    Statement { is_report, ..first.layout().vacate(sql, &filter) }
}

/// Writes a heartbeat to a batch of rows, or extends their lease. False if one has not matched.
pub(super) async fn refresh(
    session: &mut BoundedSession,
    batch: &[Target<'_>],
    fresh: &Freshness,
) -> Result<bool, Fault> {
    let mut sql = Sql::on(session, &batch[0].0.table);
    let assignment = match fresh {
        Freshness::Heartbeat(beat) => format!("heartbeat = {}", sql.bind(beat)),
        Freshness::Lease(ttl) => format!("expires_ms = {}", sql.expiry(*ttl)),
    };
    let filter = filter(&mut sql, batch);
    Ok(changed(session, sql.update(&assignment, &filter), batch.len()).await? == batch.len())
}

fn filter(sql: &mut Sql, batch: &[Target<'_>]) -> String {
    let (now, mut filters) = (sql.dialect.now_millis, Vec::new());
    for (store, slot, expect) in batch {
        let (row, column) =
            (store.layout().address(sql, store, slot), store.layout().text_column());
        let mut by = |pattern: String| format!("{column} LIKE {}", sql.bind(&pattern));
        let condition = match expect {
            Expect::Stamp(stamp) => by(stamp.run.like_pattern()),
            Expect::Silent(run, beat) => {
                format!("{} AND heartbeat = {}", by(run.like_pattern()), sql.bind(beat))
            }
            Expect::Expired(run) => format!("{} AND expires_ms <= {now}", by(run.like_pattern())),
            Expect::Unexpired(run) => format!("{} AND expires_ms > {now}", by(run.like_pattern())),
            Expect::Text(Some(text)) => format!("{column} = {}", sql.bind(text)),
            Expect::Text(None) => format!("{column} IS NULL"),
        };
        filters.push(format!("{row} AND {condition}"));
    }
    filters.join(" OR ")
}
