use dblock_core::adapter::{Dialect, Key, Scope, Sessions, Statement, Table, digest};

/// Oracle's limit on the name of a lock.
pub(crate) const MAX_KEY_BYTES: usize = 128;

/// Liquibase cuts the primary key's name to this, the limit of older servers.
const CONSTRAINT_BYTES: usize = 30;

pub(crate) struct Oracle;

impl Dialect for Oracle {
    /// Here alone, liquibase-sessionlock takes the table's schema and not the default one.
    fn changelog_key(&self, scope: &Scope) -> Key {
        let name = format!("{}.{}", scope.table.schema, scope.table.name).to_uppercase();
        Key::new(&name[..name.floor_char_boundary(MAX_KEY_BYTES)])
    }

    fn named_key(&self, _: &Scope, text: &str) -> Key {
        Key::new(format!("dblock.{}", hex::encode(&digest(text)[..24])))
    }

    fn fold_schema(&self, schema: &str) -> String {
        schema.to_uppercase()
    }

    fn fold_table(&self, table: &str) -> String {
        table.to_uppercase()
    }

    fn placeholder(&self, position: usize) -> String {
        format!(":{position}")
    }

    fn now(&self) -> &'static str {
        "SYSTIMESTAMP"
    }

    /// Whole days, plus the seconds and milliseconds since midnight written side by side.
    fn now_millis(&self) -> &'static str {
        "((TRUNC(SYS_EXTRACT_UTC(SYSTIMESTAMP)) - DATE '1970-01-01') * 86400000 \
         + TO_NUMBER(TO_CHAR(SYS_EXTRACT_UTC(SYSTIMESTAMP), 'SSSSSFF3')))"
    }

    fn changelog_columns(&self, table: &Table) -> String {
        // A name that was cut could be another table's too, so the server picks one instead.
        let constraint = match format!("PK_{}", table.name) {
            name if name.len() <= CONSTRAINT_BYTES => format!("CONSTRAINT {} ", self.quote(&name)),
            _ => String::new(),
        };
        format!(
            "ID INTEGER NOT NULL, LOCKED NUMBER(1) NOT NULL, LOCKGRANTED TIMESTAMP, \
             LOCKEDBY VARCHAR2(255), {constraint}PRIMARY KEY (ID)"
        )
    }

    fn ascii_type(&self, length: usize) -> String {
        format!("VARCHAR2({length})")
    }

    /// The national character set is always Unicode, and counts a character as up to two units.
    fn unicode_type(&self, length: usize) -> String {
        format!("NVARCHAR2({})", 2 * length)
    }

    fn bigint_type(&self) -> &'static str {
        "NUMBER(19)"
    }

    fn first_rows(&self, count: usize) -> String {
        format!("FETCH NEXT {count} ROWS ONLY")
    }

    fn seconds_since_granted(&self) -> Option<&'static str> {
        Some("ROUND((CAST(SYSTIMESTAMP AS DATE) - CAST(LOCKGRANTED AS DATE)) * 86400)")
    }

    /// The server lists the client's machine, and not its address.
    fn activity(&self, sessions: &[&str]) -> Option<Statement> {
        let sql = format!(
            "SELECT s.sid || '.' || s.inst_id, s.machine, (SELECT MAX(q.sql_text) FROM gv$sql q \
             WHERE s.status = 'ACTIVE' AND q.inst_id = s.inst_id AND q.sql_id = s.sql_id), s.username \
             FROM gv$session s WHERE s.sid || '.' || s.inst_id IN ({})",
            self.placeholders(sessions.len())
        );
        Some(Statement::new(sql, sessions))
    }

    fn sessions(&self) -> Option<&dyn Sessions> {
        Some(self)
    }

    fn find_table(&self, table: &Table) -> Statement {
        Statement::new(
            "SELECT 1 FROM all_tables WHERE owner = :1 AND table_name = :2",
            &[&table.schema, &table.name],
        )
    }

    fn find_other_table(&self, schema: &str, names: &[&str]) -> Option<Statement> {
        let sql = format!(
            "SELECT 1 FROM all_tables WHERE table_name NOT IN ({}) AND owner = {} \
             AND dropped = 'NO' AND ROWNUM = 1",
            self.placeholders(names.len()),
            self.placeholder(names.len() + 1),
        );
        Some(Statement::new(sql, &[names, &[schema]].concat()))
    }

    fn list_tables(&self, names: &[&str]) -> Option<Statement> {
        let sql = format!(
            "SELECT owner, table_name FROM all_tables WHERE table_name IN ({}) \
             UNION SELECT owner, table_name FROM all_tab_columns \
             WHERE column_name = 'LOCKGRANTED' AND table_name NOT LIKE 'BIN$%'",
            self.placeholders(names.len()),
        );
        Some(Statement::new(sql, names))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scope(table_schema: &str, table: &str) -> Scope {
        Scope::new("FREEPDB1", "APP", Table::new(table_schema, table))
    }

    #[test]
    fn changelog_keys_are_those_of_liquibase_sessionlock() {
        let key = |schema, table| Oracle.changelog_key(&scope(schema, table)).to_string();
        assert_eq!(key("SHOP", "DATABASECHANGELOGLOCK"), "SHOP.DATABASECHANGELOGLOCK");
        assert_eq!(key("Meta", "MY_LOCK"), "META.MY_LOCK");
    }

    #[test]
    fn a_key_too_long_for_the_server_is_cut_between_characters() {
        let key = Oracle.changelog_key(&scope("AB", &"É".repeat(100)));
        assert_eq!(key.as_str(), format!("AB.{}", "É".repeat(62)));
    }

    #[test]
    fn a_named_key_is_the_same_in_every_schema() {
        for schema in ["A", "B"] {
            assert_eq!(
                Oracle.named_key(&scope(schema, "T"), "reindex").as_str(),
                "dblock.2ad945a5430f00fa44e90ef512f1a31c3c07a3fd7393c425"
            );
        }
    }

    #[test]
    fn the_primary_key_has_liquibases_name_only_where_that_is_unique() {
        let columns = |length| Oracle.changelog_columns(&Table::new("APP", &"T".repeat(length)));
        assert!(columns(27).contains("PK_") && !columns(28).contains("PK_"));
    }
}
