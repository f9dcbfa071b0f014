use dblock_core::adapter::{Dialect, Key, Schemas, Scope, Sessions, Statement, Table, digest};

use crate::backends::Backends;
use crate::schemas;

pub(crate) const MAX_NAME_BYTES: usize = 63;

pub(crate) struct Postgres;

impl Dialect for Postgres {
    fn changelog_key(&self, scope: &Scope) -> Key {
        Key::new(format!("{},{}", java_hash(&scope.table.name), java_hash(&scope.schema)))
    }

    fn named_key(&self, _: &Scope, text: &str) -> Key {
        let [a, b, c, d, e, f, g, h, ..] = digest(text);
        Key::new(i64::from_be_bytes([a, b, c, d, e, f, g, h]).to_string())
    }

    fn is_temporary(&self, table: &Table) -> bool {
        table.schema.starts_with("pg_temp")
    }

    fn cut_short<'a>(&self, name: &'a str) -> &'a str {
        &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
    }

    fn fold_schema(&self, schema: &str) -> String {
        if schema.contains(char::is_lowercase) { schema.to_owned() } else { schema.to_lowercase() }
    }

    fn fold_table(&self, table: &str) -> String {
        table.to_lowercase()
    }

    fn placeholder(&self, position: usize) -> String {
        format!("${position}")
    }

    fn boolean(&self, value: bool) -> &'static str {
        if value { "TRUE" } else { "FALSE" }
    }

    fn now(&self) -> &'static str {
        "NOW()"
    }

    fn now_millis(&self) -> &'static str {
        "FLOOR(EXTRACT(EPOCH FROM clock_timestamp()) * 1000)::int8"
    }

    /// The server names the key `<table>_pkey`, as Liquibase does.
    fn changelog_columns(&self, _: &Table) -> String {
        "ID INTEGER NOT NULL, LOCKED BOOLEAN NOT NULL, LOCKGRANTED TIMESTAMP WITHOUT TIME ZONE, \
         LOCKEDBY VARCHAR(255), PRIMARY KEY (ID)"
            .to_owned()
    }

    fn rows_per_statement(&self) -> usize {
        250
    }

    fn skip_duplicates(&self) -> &'static str {
        " ON CONFLICT DO NOTHING"
    }

    fn seconds_since_granted(&self) -> Option<&'static str> {
        Some("FLOOR(EXTRACT(EPOCH FROM NOW() - LOCKGRANTED) + 0.5)::int8")
    }

    fn activity(&self, sessions: &[&str]) -> Option<Statement> {
        let sql = format!(
            "SELECT pid, CASE WHEN client_port = -1 THEN 'local' ELSE host(client_addr) END, \
             CASE WHEN state = 'active' THEN query END, usename::text \
             FROM pg_catalog.pg_stat_activity WHERE pid::text IN ({})",
            self.placeholders(sessions.len())
        );
        Some(Statement::new(sql, sessions))
    }

    fn sessions(&self) -> Option<&dyn Sessions> {
        Some(&Backends)
    }

    fn find_table(&self, table: &Table) -> Statement {
        Statement::new(
            "SELECT 1 FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace \
             WHERE n.nspname = $1::name AND c.relname = $2::name",
            &[&table.schema, &table.name],
        )
    }

    fn find_schema(&self, schema: &str) -> Option<Statement> {
        Some(Statement::new(
            "SELECT 1 FROM pg_catalog.pg_namespace WHERE nspname = $1::name",
            &[schema],
        ))
    }

    fn find_other_table(&self, schema: &str, names: &[&str]) -> Option<Statement> {
        Some(schemas::other_table(schema, names))
    }

    fn list_tables(&self, names: &[&str]) -> Option<Statement> {
        Some(schemas::lock_tables(names))
    }

    fn schemas(&self) -> Option<&dyn Schemas> {
        Some(self)
    }
}

/// Java's `String.hashCode`, which liquibase-sessionlock makes its key from.
fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

/// A string literal that reads the same under every `standard_conforming_strings`.
pub(crate) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scope(schema: &str, table: &str) -> Scope {
        let schema = Postgres.fold_schema(schema);
        Scope::new("shop", &schema, Table::new("meta", &Postgres.fold_table(table)))
    }

    #[test]
    fn changelog_keys_are_those_of_liquibase_sessionlock() {
        for (schema, table, key) in [
            ("public", "DATABASECHANGELOGLOCK", "-1497367772,-977423767"),
            ("APP", "DATABASECHANGELOGLOCK", "-1497367772,96801"),
            ("app", "My_Lock", "1508842462,96801"),
        ] {
            assert_eq!(Postgres.changelog_key(&scope(schema, table)).as_str(), key);
        }
        assert_eq!(Postgres.fold_schema("MyApp"), "MyApp");
    }

    #[test]
    fn a_named_key_is_the_start_of_the_digest() {
        let expected = 0xba78_16bf_8f01_cfea_u64.cast_signed().to_string();
        assert_eq!(Postgres.named_key(&scope("public", "t"), "abc").as_str(), expected);
    }
}
