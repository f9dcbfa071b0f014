//! Which table a lock's rows are in, and under which id.

use crate::adapter::Table;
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
        for table in session.home.found(&(session.dialect.fold_table)(LOCKS)) {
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
            *schema == session.home.schema || session.is_beside(&self.table)
        };
        (!is_own).then(|| schema.clone())
    }

    pub fn is_liquibases(&self) -> bool {
        self.id.is_empty()
    }

    /// Whether rows of other slots can stand beside a claimant's.
    pub fn has_slots(&self) -> bool {
        !self.name.is_changelog()
    }
}
