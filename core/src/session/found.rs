//! What a session knows of where its tables are.

use crate::adapter::Table;
use crate::model::config::Config;
use crate::model::strategy::Strategy;

/// What the last look found. Any other run may create a table, so a claim looks with its keys in hand.
pub(crate) struct Home {
    /// The schema of the tokens and the journal.
    pub schema: String,
    /// The schema of `dblock_locks`.
    pub schema_of_rows: String,
    /// Otherwise the changelog lock is reported as a named one is.
    pub uses_liquibases_table: bool,
    /// Tables that exist, among those that another run of the same lock may have used.
    pub(super) found: Vec<Table>,
    /// The user has chosen the schema.
    pub is_fixed: bool,
    pub(super) is_row_lock: bool,
    pub(super) names_a_table: bool,
}

impl Home {
    pub(super) fn new(schema: &str, config: &Config) -> Self {
        Self {
            schema: schema.to_owned(),
            schema_of_rows: schema.to_owned(),
            uses_liquibases_table: true,
            found: Vec::new(),
            is_fixed: config.table_schema.is_some(),
            is_row_lock: matches!(config.strategy, Strategy::Table | Strategy::Lease),
            names_a_table: config.table.is_some(),
        }
    }

    /// The tables of that name which were found, in any schema.
    pub fn found(&self, name: &str) -> impl Iterator<Item = &Table> {
        self.found.iter().filter(move |table| table.name == name)
    }
}
