use dblock_core::adapter::{Dialect, Key, Scope, Statement, Table, digest};

use crate::files::{IN_REPORTS, REPORTS_SCHEMA};
use crate::lock_file::KEY_BITS;

pub(crate) struct Sqlite;

impl Dialect for Sqlite {
    /// No name starts with a NUL, and SQLite's table names ignore case.
    fn changelog_key(&self, scope: &Scope) -> Key {
        self.named_key(scope, &format!("\0changelog {}", scope.table.name.to_ascii_uppercase()))
    }

    fn named_key(&self, _: &Scope, text: &str) -> Key {
        let [a, b, c, d, e, f, g, h, ..] = digest(text);
        Key::new((u64::from_be_bytes([a, b, c, d, e, f, g, h]) >> (64 - KEY_BITS)).to_string())
    }

    /// A database has one schema, whatever the settings call it.
    fn qualify(&self, table: &Table) -> String {
        format!("{}{}", file_of(table), self.quote(&table.name))
    }

    fn placeholder(&self, position: usize) -> String {
        format!("?{position}")
    }

    fn now(&self) -> &'static str {
        "CURRENT_TIMESTAMP"
    }

    fn now_millis(&self) -> &'static str {
        "CAST(unixepoch('subsec') * 1000 AS INTEGER)"
    }

    fn changelog_columns(&self, table: &Table) -> String {
        format!(
            "ID INTEGER NOT NULL, LOCKED BOOLEAN NOT NULL, LOCKGRANTED TEXT, LOCKEDBY VARCHAR(255), \
             CONSTRAINT {} PRIMARY KEY (ID)",
            self.quote(&format!("PK_{}", table.name))
        )
    }

    fn rows_per_statement(&self) -> usize {
        250
    }

    fn first_rows(&self, count: usize) -> String {
        format!("LIMIT {count}")
    }

    fn seconds_since_granted(&self) -> Option<&'static str> {
        Some("unixepoch() - unixepoch(LOCKGRANTED)")
    }

    fn find_table(&self, table: &Table) -> Statement {
        let sql = format!(
            "SELECT 1 FROM {}sqlite_master WHERE type = 'table' AND name = ?1 COLLATE NOCASE",
            file_of(table)
        );
        Statement::new(sql, &[&table.name])
    }

    fn find_other_table(&self, _: &str, names: &[&str]) -> Option<Statement> {
        let sql = format!(
            "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*' \
             AND name NOT IN ({}) LIMIT 1",
            self.placeholders(names.len())
        );
        Some(Statement::new(sql, names))
    }

    fn list_tables(&self, names: &[&str]) -> Option<Statement> {
        let sql = format!(
            "SELECT 'main', name FROM sqlite_master WHERE type = 'table' \
             AND (name IN ({}) OR sql LIKE '%LOCKGRANTED%')",
            self.placeholders(names.len())
        );
        Some(Statement::new(sql, names))
    }

    fn schema_beside(&self) -> Option<&'static str> {
        Some(REPORTS_SCHEMA)
    }
}

fn file_of(table: &Table) -> &'static str {
    if table.schema == REPORTS_SCHEMA { IN_REPORTS } else { "" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_the_first_39_bits_of_the_digest() {
        let scope = Scope::new("a.db", "main", Table::new("main", "DatabaseChangelogLock"));
        assert_eq!(
            Sqlite.named_key(&scope, "abc").to_string(),
            (0xba_7816_bf8f_u64 >> 1).to_string()
        );
        assert_eq!(Sqlite.changelog_key(&scope).as_str(), "113522540678");
    }
}
