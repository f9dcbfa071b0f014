use dblock_core::adapter::{Dialect, Key, Scope, Statement, Table, digest};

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

    /// A file has one schema, whatever the settings call it.
    fn qualify(&self, table: &Table) -> String {
        self.quote(&table.name)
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
        let sql = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?1 COLLATE NOCASE";
        Statement::new(sql, &[&table.name])
    }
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
