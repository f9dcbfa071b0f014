//! Where a session's keys and tables belong.

use crate::adapter::{Dialect, Fault, FaultKind, Key, Scope, Server, Table};
use crate::model::config::Config;
use crate::model::remedy::Remedy;

/// The default schema under a stock search path.
pub(crate) const STOCK_SCHEMA: &str = "public";

pub(crate) fn resolve(dialect: &Dialect, server: &Server, config: &Config) -> Result<Scope, Fault> {
    let fold = |schema: &String| {
        if config.preserve_schema_case { schema.clone() } else { (dialect.fold_schema)(schema) }
    };
    let schema =
        config.schema.as_ref().map(fold).or_else(|| server.schema.clone()).ok_or_else(|| {
            Fault::new(FaultKind::Settings, "the session has no default schema").with_remedy(
                Remedy::new("name one that exists in the URL, or set ").setting("schema"),
            )
        })?;
    let table = Table {
        schema: config.table_schema.as_ref().map_or_else(|| schema.clone(), fold),
        name: (dialect.fold_table)(config.table.as_deref().unwrap_or("DATABASECHANGELOGLOCK")),
    };
    if (dialect.is_temporary)(&table) {
        let table = dialect.qualify(&table);
        let message = format!("{table} is a temporary table, so its rows would keep nobody out");
        return Err(Fault::new(FaultKind::Settings, message));
    }
    Ok(Scope { database: server.database.clone().unwrap_or_else(|| schema.clone()), schema, table })
}

/// Liquibase makes its key of the table's schema as that was given, in any letter case.
pub(crate) fn liquibases_keys(dialect: &Dialect, scope: &Scope, config: &Config) -> Vec<Key> {
    let Some(key_of) = dialect.liquibase.own_key else { return Vec::new() };
    let mut scopes = vec![scope.clone()];
    if let Some(given) = config.table_schema.as_ref().filter(|it| **it != scope.table.schema) {
        scopes.push(Scope { table: Table::new(given, &scope.table.name), ..scope.clone() });
    }
    scopes.iter().map(key_of).collect()
}

/// The other schemas that the default one can move to or from. Work that creates a schema early in
/// the search path gives the next session another default, and so another key and other tables.
#[derive(Default)]
pub(crate) struct SearchPath {
    /// Those before the default schema, which did not exist when the session began.
    pub earlier: Vec<String>,
    later: Vec<String>,
    /// The account, if the path is the server's. The work can then change it to any other.
    pub role: Option<String>,
    /// A setting or the URL has chosen the default schema.
    pub is_chosen: bool,
}

impl SearchPath {
    pub(super) fn of(server: &Server, config: &Config) -> Self {
        let path = &server.search_path;
        match path.iter().position(|schema| Some(schema) == server.schema.as_ref()) {
            Some(default) if config.schema.is_none() => Self {
                earlier: path[..default].to_vec(),
                later: path[default + 1..].to_vec(),
                role: server.path_of_role.clone(),
                is_chosen: server.path_of_role.is_none(),
            },
            _ => Self { is_chosen: config.schema.is_some(), ..Self::default() },
        }
    }

    pub fn other_schemas(&self) -> Vec<String> {
        [&self.earlier[..], &self.later].concat()
    }

    /// What the default schema is likely to have been before, or to be by now.
    pub fn other_defaults(&self, default: &str) -> Vec<String> {
        let mut schemas = self.other_schemas();
        let stock = STOCK_SCHEMA.to_owned();
        if self.role.is_some() && stock != default && !schemas.contains(&stock) {
            schemas.push(stock);
        }
        schemas
    }
}
