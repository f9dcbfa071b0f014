//! The server's sessions, for waiting out a dead run's statements. No port is given, so none is ended.

use dblock_core::adapter::{Dialect, Sessions, Statement};

use crate::dialect::MsSql;
use crate::peers::LOGIN_TIME;

/// The views' times are local, and in steps of 3 ms.
fn millis(local: &str) -> String {
    format!("({} - DATEDIFF_BIG(millisecond, {local}, SYSDATETIME()))", MsSql.now_millis())
}

impl Sessions for MsSql {
    /// The server makes `tempdb` anew at each start.
    fn find_own(&self) -> Statement {
        let sql = format!(
            "SELECT ORIGINAL_LOGIN(), CAST(CONNECTIONPROPERTY('client_net_address') AS nvarchar(48)), \
             @@SERVERNAME, (SELECT {} FROM sys.databases WHERE name = N'tempdb'), {}",
            millis("create_date"),
            self.now_millis()
        );
        Statement::new(sql, &[])
    }

    fn list(&self) -> Statement {
        let began = millis("r.start_time");
        let sql = format!(
            "SELECT s.session_id, {LOGIN_TIME}, s.original_login_name, \
             CAST(c.client_net_address AS nvarchar(48)), CAST(NULL AS int), {} + 4, {began} - 4, {began} + 4, \
             {began} - 4, {} FROM sys.dm_exec_sessions s \
             JOIN sys.dm_exec_connections c ON c.session_id = s.session_id AND c.parent_connection_id IS NULL \
             LEFT JOIN sys.dm_exec_requests r ON r.session_id = s.session_id AND r.session_id <> @@SPID \
             AND r.wait_resource NOT LIKE N'APPLICATION:%'",
            millis("s.login_time"),
            self.now_millis()
        );
        Statement::new(sql, &[])
    }
}
