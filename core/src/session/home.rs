//! Where dblock's tables are, or belong. They must stay out of the way of the work, whose tool may
//! insist on an empty schema, or drop the tables that it does not know.

use super::bounded::BoundedSession;
use super::scope::STOCK_SCHEMA;
use crate::adapter::{Answer, Call, Fault, FaultKind, Kind, Rows, Schemas, Statement, Table};
use crate::model::name::Name;
use crate::model::plan::Plan;

pub(crate) const LOCKS: &str = "dblock_locks";
pub(crate) const TOKENS: &str = "dblock_tokens";
pub(crate) const RUNS: &str = "dblock_runs";
/// The names of dblock's own tables.
pub const OWN_TABLES: [&str; 3] = [LOCKS, TOKENS, RUNS];

/// dblock's own schema, on a server that has room for one.
pub(crate) const SPARE_SCHEMA: &str = "dblock";

/// Whose tables are looked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subject {
    Named,
    Changelog,
    /// The changelog lock, held for a Liquibase.
    Liquibase,
}

impl Subject {
    pub fn of(plan: &Plan) -> Self {
        if plan.row_left_to_liquibase { Self::Liquibase } else { Self::of_names(&plan.names) }
    }

    pub fn of_names(names: &[Name]) -> Self {
        if names.iter().any(Name::is_changelog) { Self::Changelog } else { Self::Named }
    }
}

impl BoundedSession {
    /// One of dblock's own tables.
    pub fn own_table(&self, name: &str) -> Table {
        let schema = if name == LOCKS { &self.home.schema_of_rows } else { &self.home.schema };
        Table::new(schema, &(self.dialect.fold_table)(name))
    }

    /// The same table in other schemas, as from before the default schema moved.
    pub fn tables_like(&self, own: &Table) -> Vec<Table> {
        self.home.found(&own.name).filter(|table| *table != own).cloned().collect()
    }

    pub fn is_beside(&self, table: &Table) -> bool {
        self.dialect.schema_beside == Some(&table.schema)
    }

    /// What gives this account `rights` on a table.
    pub fn grant_for(&self, rights: &str, table: &Table) -> String {
        let (name, grantee) = (self.dialect.qualify(table), &self.server().grantee);
        let grant = format!("GRANT {rights} ON {name} TO {grantee}");
        if self.dialect.schemas.is_none() || table.schema == self.scope.schema {
            return grant;
        }
        let schema = self.dialect.quote(&table.schema);
        format!("GRANT USAGE ON SCHEMA {schema} TO {grantee}; {grant}")
    }

    /// Fails as `Denied` where the server will not even say.
    pub async fn has_table(&mut self, table: &Table) -> Result<bool, Fault> {
        let is_listed = !self.query(&(self.dialect.find_table)(table)).await?.is_empty();
        if is_listed || !self.dialect.hides_tables {
            return Ok(is_listed);
        }
        match self.query(&self.read_nothing(table)).await {
            Err(fault) if fault.kind == FaultKind::MissingTable => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    fn read_nothing(&self, table: &Table) -> Statement {
        let sql = format!("SELECT 1 FROM {} WHERE 1 = 0", self.dialect.qualify(table));
        Statement::new(Kind::Read(table.clone()), sql, &[])
    }

    pub async fn find_home(&mut self, subject: Subject) -> Result<(), Fault> {
        let is_wanted =
            subject == Subject::Liquibase || self.home.is_row_lock || self.home.names_a_table;
        match &self.dialect.schemas {
            Some(schemas) => self.look_along_path(schemas).await?,
            None => self.look_in_one_schema(subject, is_wanted).await?,
        }
        self.home.uses_liquibases_table = is_wanted || self.home.found.contains(&self.scope.table);
        Ok(())
    }

    async fn look_in_one_schema(&mut self, subject: Subject, is_wanted: bool) -> Result<(), Fault> {
        let dialect = self.dialect;
        let table = |schema, name| Table::new(schema, &(dialect.fold_table)(name));
        let (locks, liquibases) = (table(&self.home.schema, LOCKS), self.scope.table.clone());
        let mut tables = Vec::new();
        if subject != Subject::Named || self.is_file() {
            tables.push(locks.clone());
        }
        if let Some(beside) = dialect.schema_beside {
            tables.extend([table(beside, LOCKS), table(beside, RUNS)]);
        }
        let mut queries = Vec::from_iter(tables.iter().map(dialect.find_table));
        if subject != Subject::Named && !is_wanted {
            let hides = dialect.hides_tables;
            queries.push(if hides {
                self.read_nothing(&liquibases)
            } else {
                (dialect.find_table)(&liquibases)
            });
        }
        let calls = Vec::from_iter(queries.into_iter().map(Call::Query));
        let mut answers = self.pipeline(&calls).await.into_iter();
        let mut found = Vec::new();
        for (table, answer) in tables.into_iter().zip(&mut answers) {
            found.extend((!answer?.into_rows().is_empty()).then_some(table));
        }
        let has_liquibases = match answers.next() {
            None => subject != Subject::Named,
            Some(Ok(answer)) => dialect.hides_tables || !answer.into_rows().is_empty(),
            Some(Err(fault)) if fault.kind == FaultKind::MissingTable => false,
            // It may be there, and stock Liquibase sees nothing else.
            Some(Err(fault)) if fault.kind == FaultKind::Denied => true,
            Some(Err(fault)) => return Err(if_blocked(self, &liquibases, fault)),
        };
        if let Some(beside) = dialect.schema_beside {
            let stays = found.contains(&locks) || self.home.is_row_lock;
            self.home.schema_of_rows = if stays { locks.schema } else { beside.to_owned() };
        }
        found.extend(has_liquibases.then_some(liquibases));
        self.home.found = found;
        Ok(())
    }

    async fn look_along_path(&mut self, server: &Schemas) -> Result<(), Fault> {
        let (default, liquibases) =
            (self.scope.table.schema.clone(), self.scope.table.name.clone());
        let names = [&OWN_TABLES[..], &[&liquibases]].concat();
        let mut schemas = vec![default.clone()];
        if !self.home.is_fixed {
            schemas.extend(self.search_path.other_schemas());
            schemas.push(SPARE_SCHEMA.to_owned());
        }
        let or_own = !self.home.is_fixed && self.search_path.role.is_some();
        let listed = Vec::from_iter(schemas.iter().map(String::as_str));
        let mut queries = vec![Call::Query((server.find_tables)(&names, &listed, or_own))];
        // Creating a schema that is on the path could move the work's own tables.
        let is_on_path = self.server().search_path.iter().any(|schema| schema == SPARE_SCHEMA);
        if !self.home.is_fixed && !is_on_path {
            queries.push(Call::Query((server.find_spare)(SPARE_SCHEMA, &default)));
        }
        let answers = self.pipeline(&queries).await.into_iter().map(|it| it.map(Answer::into_rows));
        let answers = answers.collect::<Result<Vec<_>, _>>()?;

        let mut found = tables_in(answers.first().cloned().unwrap_or_default());
        // The account's tables off the path may be its tenants'. Their rows are those of other locks.
        found.retain(|table| {
            schemas.contains(&table.schema)
                || table.schema == STOCK_SCHEMA
                || [TOKENS, RUNS].contains(&&*table.name)
        });
        let is_settled = found.iter().any(|it| it.schema == default && it.name != liquibases);
        let has_spare = answers.get(1).is_some_and(|rows| !rows.is_empty());
        self.home.schema = if has_spare && !is_settled { SPARE_SCHEMA.to_owned() } else { default };
        self.home.schema_of_rows = self.home.schema.clone();
        self.home.found = found;
        Ok(())
    }
}

/// From a query that gives a schema and a name.
pub(crate) fn tables_in(rows: Rows) -> Vec<Table> {
    let table = |row: Vec<Option<String>>| match &row[..] {
        [Some(schema), Some(name)] => Some(Table::new(schema, name)),
        _ => None,
    };
    rows.into_iter().filter_map(table).collect()
}

/// Names the table, if a statement has failed for a lock on it.
pub(crate) fn if_blocked(session: &BoundedSession, table: &Table, fault: Fault) -> Fault {
    if fault.kind != FaultKind::Contended || fault.remedy.is_some() {
        return fault;
    }
    fault
        .context(format!("the table {} is blocked", session.dialect.qualify(table)))
        .with_remedy("look for a backup or an open transaction that has locked it")
}
