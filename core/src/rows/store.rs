//! A table of lock rows. Every write is a compare-and-swap, and says whether it matched.

use super::changelog::Changelog;
use super::layout::{Expect, FIRST_SLOT, Freshness, Layout, NewRow, Row};
use super::named::{self, Named};
pub(crate) use super::place::Store;
use super::sql::{self, Parameters, changed_one, or_if};
use super::stamp::Stamp;
use crate::adapter::{Fault, FaultKind, Statement};
use crate::session::bounded::BoundedSession;

impl Store {
    pub(super) fn layout(&self) -> &'static dyn Layout {
        if self.is_liquibases() { &Changelog } else { &Named }
    }

    /// The lock's rows. Makes the server log no error if there is no table.
    pub async fn peek(&self, session: &mut BoundedSession) -> Result<Vec<Row>, Fault> {
        if session.has_table(&self.table).await? {
            self.read(session).await
        } else {
            Ok(Vec::new())
        }
    }

    pub async fn read(&self, session: &mut BoundedSession) -> Result<Vec<Row>, Fault> {
        or_if(FaultKind::MissingTable, self.layout().read(session, self).await, Vec::new())
    }

    /// A query that gives a row if the first slot is taken.
    pub(super) fn find_first_slot(&self, session: &BoundedSession) -> Statement {
        let mut parameters = Parameters::new(session);
        let row = self.layout().address(&mut parameters, self, FIRST_SLOT);
        parameters
            .finish(format!("SELECT 1 FROM {} WHERE {row}", session.dialect.qualify(&self.table)))
    }

    /// Takes a free slot, with its texts in ASCII if the database's encoding refuses them.
    pub async fn occupy(
        &self,
        session: &mut BoundedSession,
        row: NewRow<'_>,
    ) -> Result<bool, Fault> {
        match self.layout().occupy(session, self, row).await {
            Err(fault) if fault.kind == FaultKind::Untranslatable => {
                let text = &row.text.replace(|c: char| !c.is_ascii(), "?");
                self.layout().occupy(session, self, NewRow { text, is_ascii: true, ..row }).await
            }
            outcome => outcome,
        }
    }

    pub async fn vacate(
        &self,
        session: &mut BoundedSession,
        slot: &str,
        expect: Expect<'_>,
    ) -> Result<bool, Fault> {
        changed_one(session, vacate_statement(session, &[(self, slot, expect)])).await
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
        let (table, column) = (session.dialect.qualify(&self.table), self.layout().text_column());
        let mut parameters = Parameters::new(session);
        let text = parameters.bind(text);
        let filter = self.filter(&mut parameters, &row.slot, &Expect::Text(row.text.as_deref()));
        let update = format!("UPDATE {table} SET {column} = {text} WHERE {filter}");
        changed_one(session, parameters.finish(update)).await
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

    /// Writes a heartbeat, or extends a lease.
    pub async fn refresh(
        &self,
        session: &mut BoundedSession,
        slot: &str,
        expect: Expect<'_>,
        fresh: &Freshness,
    ) -> Result<bool, Fault> {
        let mut parameters = Parameters::new(session);
        let assignment = match fresh {
            Freshness::Heartbeat(beat) => format!("heartbeat = {}", parameters.bind(beat)),
            Freshness::Lease(ttl) => format!("expires_ms = {}", parameters.expiry(*ttl)),
        };
        let table = session.dialect.qualify(&self.table);
        let filter = self.filter(&mut parameters, slot, &expect);
        let update = format!("UPDATE {table} SET {assignment} WHERE {filter}");
        changed_one(session, parameters.finish(update)).await
    }

    fn filter(&self, parameters: &mut Parameters, slot: &str, expect: &Expect<'_>) -> String {
        let row = self.layout().address(parameters, self, slot);
        let (column, now) = (self.layout().text_column(), parameters.dialect.now_millis());
        let mut by = |pattern: String| format!("{column} LIKE {}", parameters.bind(&pattern));
        let condition = match expect {
            Expect::Stamp(stamp) => by(stamp.run.like_pattern()),
            Expect::Silent(run, beat) => {
                format!("{} AND heartbeat = {}", by(run.like_pattern()), parameters.bind(beat))
            }
            Expect::Expired(run) => format!("{} AND expires_ms <= {now}", by(run.like_pattern())),
            Expect::Unexpired(run) => format!("{} AND expires_ms > {now}", by(run.like_pattern())),
            Expect::Text(Some(text)) => format!("{column} = {}", parameters.bind(text)),
            Expect::Text(None) => format!("{column} IS NULL"),
        };
        format!("{row} AND {condition}")
    }
}

/// A row to be freed: its lock, its slot, and what must still be true of it.
pub(super) type Vacancy<'a> = (&'a Store, &'a str, Expect<'a>);

/// Frees one or more rows of one table.
pub(super) fn vacate_statement(session: &BoundedSession, rows: &[Vacancy<'_>]) -> Statement {
    let (mut parameters, mut filters) = (Parameters::new(session), Vec::new());
    let mut is_report = true;
    for (store, slot, expect) in rows {
        filters.push(store.filter(&mut parameters, slot, expect));
        is_report &= matches!(expect, Expect::Stamp(stamp) if stamp.is_report());
    }
    let (first, ..) = rows[0];
    let verb = first.layout().vacate_clause(session.dialect, &first.table);
    Statement { is_report, ..parameters.finish(format!("{verb} WHERE {}", filters.join(" OR "))) }
}

/// The rows of each, in few queries where those of one table stand together. A missing table has
/// none, and makes the server log no error.
pub(crate) async fn peek_all(
    session: &mut BoundedSession,
    stores: &[Store],
) -> Result<Vec<Vec<Row>>, Fault> {
    let mut all = Vec::new();
    for stores in stores.chunk_by(|a, b| a.table == b.table && !a.is_liquibases()) {
        if stores[0].is_liquibases() {
            all.push(stores[0].peek(session).await.map_err(sql::if_blocked)?);
        } else if session.has_table(&stores[0].table).await? {
            for stores in Vec::from_iter(stores).chunks(session.dialect.rows_per_statement()) {
                let rows = session.query(&named::select(session, stores)).await;
                let rows = or_if(FaultKind::MissingTable, rows, Vec::new());
                let mut found = named::by_lock(rows.map_err(sql::if_blocked)?)?;
                all.extend(stores.iter().map(|store| found.remove(&store.id).unwrap_or_default()));
            }
        } else {
            all.extend(stores.iter().map(|_| Vec::new()));
        }
    }
    Ok(all)
}
