//! A table of lock rows. Every write is a compare-and-swap, and says whether it matched.

use super::changelog::Changelog;
use super::layout::{Expect, FIRST_SLOT, Freshness, Layout, NewRow, Row};
use super::named::{self, Named};
use super::sql::{self, Parameters, changed_one, or_if};
use crate::adapter::{Fault, FaultKind, Statement, Table};
use crate::model::name::{Name, hash, unescaped};
use crate::session::bounded::BoundedSession;
use crate::session::home::LOCKS;

/// How `dblock_locks` shows the changelog lock, before its default schema.
const CHANGELOG_IN: &str = "changelog in ";

/// Where one lock's rows are. It stays the same if a later session has another default schema.
#[derive(Clone)]
pub(crate) struct Store {
    pub table: Table,
    pub name: Name,
    /// Its `lock_id`. Empty in Liquibase's table, which has one lock.
    pub(super) id: String,
    /// For the changelog lock in `dblock_locks`: the default schema that it guards.
    guarded: Option<String>,
}

impl PartialEq for Store {
    fn eq(&self, other: &Self) -> bool {
        self.table == other.table && self.id == other.id
    }
}

impl Store {
    /// Where this session writes the lock's rows, going by its last look for the tables.
    pub fn of(session: &BoundedSession, name: &Name) -> Self {
        let table = session.own_table(LOCKS);
        if !name.is_changelog() {
            Self::named(table, name)
        } else if session.home.uses_liquibases_table {
            Self::liquibases(session.scope.table.clone())
        } else {
            Self::report_of_changelog(session, table, &session.scope.schema)
        }
    }

    /// Where another run of the lock may have written: one from before or after the default schema
    /// moved, or Liquibase's table came or went.
    pub fn others(session: &BoundedSession, name: &Name) -> Vec<Self> {
        let (scope, mut stores) = (&session.scope, Vec::new());
        if name.is_changelog() {
            stores.extend(session.home.found(&scope.table.name).cloned().map(Self::liquibases));
        }
        let mut defaults = session.search_path.other_defaults(&scope.schema);
        defaults.push(scope.schema.clone());
        for table in session.home.found(&session.dialect.fold_table(LOCKS)) {
            if name.is_changelog() {
                let report =
                    |schema: &String| Self::report_of_changelog(session, table.clone(), schema);
                stores.extend(defaults.iter().map(report));
            } else {
                stores.push(Self::named(table.clone(), name));
            }
        }
        let own = Self::of(session, name);
        stores.retain(|store| *store != own);
        stores
    }

    pub fn liquibases(table: Table) -> Self {
        Self { table, name: Name::changelog(), id: String::new(), guarded: None }
    }

    pub fn named(table: Table, name: &Name) -> Self {
        Self { table, name: name.clone(), id: name.row_id(), guarded: None }
    }

    fn report_of_changelog(session: &BoundedSession, table: Table, schema: &str) -> Self {
        let name = Name::changelog();
        let id = hash(&format!("{}\0{}", name.as_str(), session.changelog_key_in(schema)));
        Self { table, name, id, guarded: Some(schema.to_owned()) }
    }

    /// From a row of `dblock_locks`, whose label may have been escaped, and then cut short.
    pub(super) fn of_row(table: &Table, id: String, label: &str) -> Option<Self> {
        let label = unescaped(label.to_owned(), |name| hash(name) == id);
        let guarded = label.strip_prefix(CHANGELOG_IN).filter(|_| hash(&label) != id);
        let name = if guarded.is_some() { Name::changelog() } else { Name::new(&label).ok()? };
        Some(Self { table: table.clone(), name, id, guarded: guarded.map(str::to_owned) })
    }

    /// What `dblock_locks` shows of the lock.
    pub(super) fn label(&self) -> String {
        match &self.guarded {
            Some(schema) => format!("{CHANGELOG_IN}{schema}"),
            None => self.name.as_str().to_owned(),
        }
    }

    /// The schema to name for it, unless the session's settings lead there.
    pub fn foreign_schema(&self, session: &BoundedSession) -> Option<String> {
        let (scope, schema) = (&session.scope, self.guarded.as_ref().unwrap_or(&self.table.schema));
        let is_own = if self.guarded.is_some() {
            self.id == Self::report_of_changelog(session, self.table.clone(), &scope.schema).id
        } else if self.is_liquibases() {
            self.table == scope.table
        } else {
            *schema == session.home.schema || session.dialect.schema_beside() == Some(schema)
        };
        (!is_own).then(|| schema.clone())
    }

    pub fn is_liquibases(&self) -> bool {
        self.id.is_empty()
    }

    pub(super) fn layout(&self) -> &'static dyn Layout {
        if self.is_liquibases() { &Changelog } else { &Named }
    }

    /// Whether rows of other slots can stand beside a claimant's.
    pub fn has_slots(&self) -> bool {
        !self.name.is_changelog()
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
