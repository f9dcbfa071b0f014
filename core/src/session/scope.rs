//! Where a session's keys and tables belong.

use crate::adapter::{Dialect, Fault, FaultKind, Scope, Server, Table};
use crate::model::config::Config;
use crate::model::remedy::Remedy;

pub(crate) fn resolve(
    dialect: &dyn Dialect,
    server: &Server,
    config: &Config,
) -> Result<Scope, Fault> {
    let fold = |schema: &String| {
        if config.preserve_schema_case { schema.clone() } else { dialect.fold_schema(schema) }
    };
    let schema =
        config.schema.as_ref().map(fold).or_else(|| server.schema.clone()).ok_or_else(|| {
            Fault::new(FaultKind::Settings, "the session has no default schema").with_remedy(
                Remedy::new("name one that exists in the URL, or set ").setting("schema"),
            )
        })?;
    let table = Table {
        schema: config.table_schema.as_ref().map_or_else(|| schema.clone(), fold),
        name: dialect.fold_table(config.table.as_deref().unwrap_or("DATABASECHANGELOGLOCK")),
    };
    if dialect.is_temporary(&table) {
        let table = dialect.qualify(&table);
        let message = format!("{table} is a temporary table, so its rows would keep nobody out");
        return Err(Fault::new(FaultKind::Settings, message));
    }
    Ok(Scope { database: server.database.clone().unwrap_or_else(|| schema.clone()), schema, table })
}

/// The other schemas that the default one can move to or from. Work that creates a schema early in
/// the search path gives the next session another default, and so another key and other tables.
#[derive(Default)]
pub(crate) struct SearchPath {
    /// Those before the default schema, which did not exist when the session began.
    pub earlier: Vec<String>,
    later: Vec<String>,
    moves_tables: bool,
}

impl SearchPath {
    pub(super) fn of(server: &Server, config: &Config) -> Self {
        let path = &server.search_path;
        match path.iter().position(|schema| Some(schema) == server.schema.as_ref()) {
            Some(default) if config.schema.is_none() => Self {
                earlier: path[..default].to_vec(),
                later: path[default + 1..].to_vec(),
                moves_tables: config.table_schema.is_none(),
            },
            _ => Self::default(),
        }
    }

    /// What the default schema may have been before, or may be by now.
    pub fn other_schemas(&self) -> Vec<String> {
        [&self.earlier[..], &self.later].concat()
    }

    /// Where the tables may have been before, or may be by now.
    pub fn other_table_schemas(&self) -> Vec<String> {
        if self.moves_tables { self.other_schemas() } else { Vec::new() }
    }
}
