use dblock_core::adapter::{Dialect, Key, Scope, Sessions, Statement, Table, digest};

/// MySQL's limit on the name of a lock.
pub(crate) const MAX_KEY_CHARS: usize = 64;

/// Marks a parameter. No identifier can hold it, as one can a question mark.
pub(crate) const MARKER: char = '\0';

pub(crate) struct MySql;

impl Dialect for MySql {
    fn changelog_key(&self, scope: &Scope) -> Key {
        let name = format!("{}.{}", scope.schema, scope.table.name);
        Key::new(name.chars().take(MAX_KEY_CHARS).collect::<String>().to_uppercase())
    }

    /// Lock names span the server, so the database is hashed in.
    fn named_key(&self, scope: &Scope, text: &str) -> Key {
        let digest = digest(&format!("{}\0{text}", scope.database));
        Key::new(format!("dblock.{}", hex::encode(&digest[..24])))
    }

    fn schemas_are_databases(&self) -> bool {
        true
    }

    fn quote(&self, identifier: &str) -> String {
        format!("`{}`", identifier.replace('`', "``"))
    }

    fn placeholder(&self, _: usize) -> String {
        MARKER.into()
    }

    fn now(&self) -> &'static str {
        "NOW()"
    }

    fn now_millis(&self) -> &'static str {
        "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6)) DIV 1000)"
    }

    fn changelog_columns(&self, _: &Table) -> String {
        "ID INT NOT NULL, `LOCKED` TINYINT(1) NOT NULL, LOCKGRANTED datetime NULL, \
         LOCKEDBY VARCHAR(255) NULL, PRIMARY KEY (ID)"
            .to_owned()
    }

    fn unicode_type(&self, length: usize) -> String {
        format!("VARCHAR({length}) CHARACTER SET utf8mb4")
    }

    fn rows_per_statement(&self) -> usize {
        250
    }

    fn first_rows(&self, count: usize) -> String {
        format!("LIMIT {count}")
    }

    fn seconds_since_granted(&self) -> Option<&'static str> {
        Some("TIMESTAMPDIFF(SECOND, LOCKGRANTED, NOW())")
    }

    fn activity(&self, sessions: &[&str]) -> Option<Statement> {
        let sql = format!(
            "SELECT id, host, LEFT(info, 1000), user FROM information_schema.processlist \
             WHERE CAST(id AS CHAR) COLLATE utf8mb4_bin IN ({})",
            self.placeholders(sessions.len())
        );
        Some(Statement::new(sql, sessions))
    }

    fn sessions(&self) -> Option<&dyn Sessions> {
        Some(self)
    }

    fn find_table(&self, table: &Table) -> Statement {
        let sql = format!(
            "SELECT 1 FROM information_schema.tables WHERE table_schema = {MARKER} AND table_name = {MARKER}"
        );
        Statement::new(sql, &[&table.schema, &table.name])
    }

    fn find_schema(&self, schema: &str) -> Option<Statement> {
        let sql = format!("SELECT 1 FROM information_schema.schemata WHERE schema_name = {MARKER}");
        Some(Statement::new(sql, &[schema]))
    }

    fn hides_tables(&self) -> bool {
        true
    }

    fn find_other_table(&self, schema: &str, names: &[&str]) -> Option<Statement> {
        let sql = format!(
            "SELECT 1 FROM information_schema.tables WHERE table_schema = {MARKER} \
             AND table_type <> 'VIEW' AND table_name NOT IN ({}) LIMIT 1",
            self.placeholders(names.len())
        );
        Some(Statement::new(sql, &[&[schema], names].concat()))
    }

    /// MariaDB opens each table to list its columns, so that is done in one database only.
    fn list_tables(&self, names: &[&str]) -> Option<Statement> {
        let sql = format!(
            "SELECT table_schema, table_name FROM information_schema.tables \
             WHERE table_name IN ({}, 'DATABASECHANGELOGLOCK') \
             UNION SELECT table_schema, table_name FROM information_schema.columns \
             WHERE table_schema = DATABASE() AND column_name = 'LOCKGRANTED'",
            self.placeholders(names.len())
        );
        Some(Statement::new(sql, names))
    }
}

/// A string literal that reads the same under every SQL mode and connection character set.
pub(crate) fn literal(text: &str) -> String {
    format!("_utf8mb4 X'{}'", hex::encode(text))
}

/// The statement's SQL with its values in place, which takes one round trip where preparing takes three.
pub(crate) fn inline(statement: &Statement) -> String {
    let values = statement.parameters.iter().map(|value| literal(value));
    let values = values.chain(std::iter::repeat(String::new()));
    statement.sql.split(MARKER).zip(values).map(|(sql, value)| format!("{sql}{value}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scope(schema: &str, table: &str) -> Scope {
        Scope::new("shop", schema, Table::new("d", table))
    }

    #[test]
    fn changelog_keys_are_those_of_liquibase_sessionlock() {
        let key = |schema, table| MySql.changelog_key(&scope(schema, table)).to_string();
        assert_eq!(key("b", "DATABASECHANGELOGLOCK"), "B.DATABASECHANGELOGLOCK");
        assert_eq!(key("c", "My_Lock"), "C.MY_LOCK");
        assert_eq!(key(&"a".repeat(60), "DATABASECHANGELOGLOCK"), "A".repeat(60) + ".DAT");
    }

    #[test]
    fn a_named_key_hashes_the_database_in() {
        assert_eq!(
            MySql.named_key(&scope("b", "t"), "reindex").as_str(),
            "dblock.9a07c010efbbec96cf577f1caf32115067079f717225485a"
        );
    }

    #[test]
    fn values_cannot_leave_their_literal() {
        let statement = Statement::new("SELECT \0, \0 FROM `a?`", &["'\\", "\0"]);
        assert_eq!(inline(&statement), "SELECT _utf8mb4 X'275c', _utf8mb4 X'00' FROM `a?`");
    }
}
