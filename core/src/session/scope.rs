//! Where a session's keys and tables belong.

use crate::adapter::{Dialect, Fault, FaultKind, Scope, Server, Table};
use crate::model::config::Config;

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
            Fault::new(FaultKind::Settings, "the session has no default schema")
                .with_help("name one that exists in the URL, or set --schema")
        })?;
    let table = Table {
        schema: config.table_schema.as_ref().map_or_else(|| schema.clone(), fold),
        name: dialect.fold_table(config.table.as_deref().unwrap_or("DATABASECHANGELOGLOCK")),
    };
    Ok(Scope { database: server.database.clone().unwrap_or_else(|| schema.clone()), schema, table })
}
