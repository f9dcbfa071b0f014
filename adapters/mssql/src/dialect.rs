use dblock_core::adapter::{Dialect, Key, Scope, Sessions, Statement, Table, digest};

/// `sp_getapplock` silently cuts a longer name.
pub(crate) const MAX_KEY_UNITS: usize = 255;
pub(crate) const MAX_IDENTIFIER_UNITS: usize = 128;

pub(crate) struct MsSql;

impl Dialect for MsSql {
    fn changelog_key(&self, scope: &Scope) -> Key {
        let name = format!("{}.{}", scope.schema, scope.table.name).to_uppercase();
        Key::new(cut(&name, MAX_KEY_UNITS))
    }

    /// 31 characters, so that `sys.dm_tran_locks` shows the whole of it, and where it ends.
    fn named_key(&self, _: &Scope, text: &str) -> Key {
        Key::new(format!("dblock.{}", hex::encode(&digest(text)[..12])))
    }

    fn is_temporary(&self, table: &Table) -> bool {
        table.name.starts_with('#')
    }

    fn quote(&self, identifier: &str) -> String {
        format!("[{}]", identifier.replace(']', "]]"))
    }

    fn placeholder(&self, position: usize) -> String {
        format!("@P{position}")
    }

    fn now(&self) -> &'static str {
        "GETDATE()"
    }

    fn now_millis(&self) -> &'static str {
        "DATEDIFF_BIG(millisecond, CAST('1970-01-01' AS datetime2), SYSUTCDATETIME())"
    }

    fn changelog_columns(&self, table: &Table) -> String {
        let key = cut(&format!("PK_{}", table.name.to_uppercase()), MAX_IDENTIFIER_UNITS);
        format!(
            "ID int NOT NULL, LOCKED bit NOT NULL, LOCKGRANTED datetime2(3) NULL, \
             LOCKEDBY nvarchar(255) NULL, CONSTRAINT {} PRIMARY KEY (ID)",
            self.quote(&key)
        )
    }

    /// Parameters are nvarchar. Under the default `SQL_` collations, comparing one with a varchar
    /// key scans the table, and so waits on other locks' rows.
    fn ascii_type(&self, length: usize) -> String {
        format!("varchar({length}) COLLATE Latin1_General_BIN2")
    }

    fn unicode_type(&self, length: usize) -> String {
        format!("nvarchar({})", length * 2)
    }

    /// The driver cannot decode a varchar in code page 437 or 850.
    fn as_text(&self, column: &str) -> String {
        format!("CAST({column} AS nvarchar(4000))")
    }

    fn rows_per_statement(&self) -> usize {
        100
    }

    fn seconds_since_granted(&self) -> Option<&'static str> {
        Some("DATEDIFF_BIG(second, LOCKGRANTED, GETDATE())")
    }

    fn activity(&self, sessions: &[&str]) -> Option<Statement> {
        let sql = format!(
            "SELECT c.session_id, CAST(c.client_net_address AS nvarchar(48)), \
             CAST(LEFT(t.text, 1000) AS nvarchar(2000)), s.login_name \
             FROM sys.dm_exec_connections c JOIN sys.dm_exec_sessions s ON s.session_id = c.session_id \
             LEFT JOIN sys.dm_exec_requests r ON r.session_id = c.session_id \
             OUTER APPLY sys.dm_exec_sql_text(r.sql_handle) t \
             WHERE CAST(c.session_id AS nvarchar(10)) IN ({})",
            self.placeholders(sessions.len())
        );
        Some(Statement::new(sql, sessions))
    }

    fn sessions(&self) -> Option<&dyn Sessions> {
        Some(self)
    }

    fn find_table(&self, table: &Table) -> Statement {
        Statement::new("SELECT 1 WHERE OBJECT_ID(@P1) IS NOT NULL", &[&self.qualify(table)])
    }

    fn find_schema(&self, schema: &str) -> Option<Statement> {
        Some(Statement::new("SELECT 1 WHERE SCHEMA_ID(@P1) IS NOT NULL", &[schema]))
    }

    fn hides_tables(&self) -> bool {
        true
    }

    fn find_other_table(&self, schema: &str, names: &[&str]) -> Option<Statement> {
        let sql = format!(
            "SELECT TOP (1) 1 FROM sys.tables WHERE name NOT IN ({}) AND schema_id = SCHEMA_ID({}) \
             AND is_ms_shipped = 0",
            self.placeholders(names.len()),
            self.placeholder(names.len() + 1),
        );
        Some(Statement::new(sql, &[names, &[schema]].concat()))
    }

    fn list_tables(&self, names: &[&str]) -> Option<Statement> {
        let sql = format!(
            "SELECT SCHEMA_NAME(schema_id), name FROM sys.tables WHERE name IN ({}) \
             OR object_id IN (SELECT object_id FROM sys.columns WHERE name = N'LOCKGRANTED')",
            self.placeholders(names.len()),
        );
        Some(Statement::new(sql, names))
    }
}

/// The length of `text` as the server counts it, in UTF-16 code units.
pub(crate) fn units(text: &str) -> usize {
    text.encode_utf16().count()
}

pub(crate) fn cut(text: &str, max_units: usize) -> String {
    String::from_utf16_lossy(&text.encode_utf16().take(max_units).collect::<Vec<_>>())
}
