//! Where dblock's tables are, or belong. They must stay out of the way of the work, whose tool may
//! insist on an empty schema, or drop the tables that it does not know.

use super::bounded::BoundedSession;
use super::scope::STOCK_SCHEMA;
use crate::adapter::{Answer, Call, Fault, FaultKind, Rows, Schemas, Statement, Table};
use crate::model::name::Name;
use crate::model::plan::Plan;

pub(crate) const LOCKS: &str = "dblock_locks";
pub(crate) const TOKENS: &str = "dblock_tokens";
pub(crate) const RUNS: &str = "dblock_runs";
pub(crate) const OWN_TABLES: [&str; 3] = [LOCKS, TOKENS, RUNS];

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
        Table::new(schema, &self.dialect.fold_table(name))
    }

    /// The same table in other schemas, as from before the default schema moved.
    pub fn tables_like(&self, own: &Table) -> Vec<Table> {
        self.home.found(&own.name).filter(|table| *table != own).cloned().collect()
    }

    pub fn is_beside(&self, table: &Table) -> bool {
        self.dialect.schema_beside() == Some(&table.schema)
    }

    /// What gives this account `rights` on a table.
    pub fn grant_for(&self, rights: &str, table: &Table) -> String {
        let (name, grantee) = (self.dialect.qualify(table), &self.server().grantee);
        let grant = format!("GRANT {rights} ON {name} TO {grantee}");
        if self.dialect.schemas().is_none() || table.schema == self.scope.schema {
            return grant;
        }
        let schema = self.dialect.quote(&table.schema);
        format!("GRANT USAGE ON SCHEMA {schema} TO {grantee}; {grant}")
    }

    /// Fails as `Denied` where the server will not even say.
    pub async fn has_table(&mut self, table: &Table) -> Result<bool, Fault> {
        if self.is_listed(table).await? {
            return Ok(true);
        }
        if !self.dialect.hides_tables() {
            return Ok(false);
        }
        let read = format!("SELECT 1 FROM {} WHERE 1 = 0", self.dialect.qualify(table));
        match self.query(&Statement::new(read, &[])).await {
            Err(fault) if fault.kind == FaultKind::MissingTable => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    async fn is_listed(&mut self, table: &Table) -> Result<bool, Fault> {
        Ok(!self.query(&self.dialect.find_table(table)).await?.is_empty())
    }

    pub async fn find_home(&mut self, subject: Subject) -> Result<(), Fault> {
        let is_wanted =
            subject == Subject::Liquibase || self.home.is_row_lock || self.home.names_a_table;
        match self.dialect.schemas() {
            Some(schemas) => self.look_along_path(schemas).await?,
            None => self.look_in_one_schema(subject, is_wanted).await?,
        }
        self.home.uses_liquibases_table = is_wanted || self.home.found.contains(&self.scope.table);
        Ok(())
    }

    async fn look_in_one_schema(&mut self, subject: Subject, is_wanted: bool) -> Result<(), Fault> {
        let locks = Table::new(&self.home.schema, &self.dialect.fold_table(LOCKS));
        let (mut found, mut may_have_moved) = (Vec::new(), false);
        if subject != Subject::Named {
            let table = self.scope.table.clone();
            may_have_moved = is_wanted
                || match self.has_table(&table).await {
                    // It may be there, and stock Liquibase sees nothing else.
                    Err(fault) if fault.kind == FaultKind::Denied => true,
                    exists => exists?,
                };
            found.extend(may_have_moved.then_some(table));
        }
        let beside = self.dialect.schema_beside();
        let has_locks = (may_have_moved || beside.is_some()) && self.is_listed(&locks).await?;
        found.extend(has_locks.then(|| locks.clone()));
        if let Some(beside) = beside {
            let reports = Table::new(beside, &locks.name);
            let in_use = if has_locks || self.home.is_row_lock { &locks } else { &reports };
            self.home.schema_of_rows = in_use.schema.clone();
            for table in [reports, Table::new(beside, &self.dialect.fold_table(RUNS))] {
                found.extend(self.is_listed(&table).await?.then_some(table));
            }
        }
        self.home.found = found;
        Ok(())
    }

    async fn look_along_path(&mut self, server: &dyn Schemas) -> Result<(), Fault> {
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
        let mut queries = vec![Call::Query(server.find_tables(&names, &listed, or_own))];
        // Creating a schema that is on the path could move the work's own tables.
        let is_on_path = self.server().search_path.iter().any(|schema| schema == SPARE_SCHEMA);
        if !self.home.is_fixed && !is_on_path {
            queries.push(Call::Query(server.find_spare(SPARE_SCHEMA, &default)));
        }
        let answers = self.send_together(&queries, &mut |_, _| {}).await;
        let answers = answers.into_iter().map(rows_of).collect::<Result<Vec<_>, _>>()?;
        self.require_sound()?;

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

fn rows_of(outcome: Result<Answer, Fault>) -> Result<Rows, Fault> {
    match outcome? {
        Answer::Rows(rows) => Ok(rows),
        other => Err(Fault::unexpected("a query of the catalog", other)),
    }
}
