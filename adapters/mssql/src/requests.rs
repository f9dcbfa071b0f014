//! The server's sessions, for waiting out a dead run's statements. No port is given, so none is ended.

use dblock_core::adapter::{Sessions, Statement};

use crate::sql::{LOGIN_TIME, NOW_MILLIS, placeholders};

/// The views' times are local, and in steps of 3 ms.
fn millis(local: &str) -> String {
    format!("({NOW_MILLIS} - DATEDIFF_BIG(millisecond, {local}, SYSDATETIME()))")
}

pub(crate) const SESSIONS: Sessions = Sessions {
    find_own,
    list,
    activity,
    find_in_routine: None,
    find_leftovers: None,
    connection_limit: None,
};

/// The server makes `tempdb` anew at each start.
fn find_own() -> Statement {
    let sql = format!(
        "SELECT ORIGINAL_LOGIN(), CAST(CONNECTIONPROPERTY('client_net_address') AS nvarchar(48)), \
             @@SERVERNAME, (SELECT {} FROM sys.databases WHERE name = N'tempdb'), {}",
        millis("create_date"),
        NOW_MILLIS
    );
    Statement::inquiry(sql, &[])
}

fn list() -> Statement {
    let began = millis("r.start_time");
    let sql = format!(
        "SELECT s.session_id, {LOGIN_TIME}, s.original_login_name, \
             CAST(c.client_net_address AS nvarchar(48)), CAST(NULL AS int), {} + 4, {began} - 4, {began} + 4, \
             {began} - 4, {} FROM sys.dm_exec_sessions s \
             JOIN sys.dm_exec_connections c ON c.session_id = s.session_id AND c.parent_connection_id IS NULL \
             LEFT JOIN sys.dm_exec_requests r ON r.session_id = s.session_id AND r.session_id <> @@SPID \
             AND r.wait_resource NOT LIKE N'APPLICATION:%'",
        millis("s.login_time"),
        NOW_MILLIS
    );
    Statement::inquiry(sql, &[])
}

fn activity(sessions: &[&str]) -> Statement {
    let sql = format!(
        "SELECT c.session_id, CAST(c.client_net_address AS nvarchar(48)), \
             CAST(LEFT(t.text, 1000) AS nvarchar(2000)), s.login_name \
             FROM sys.dm_exec_connections c JOIN sys.dm_exec_sessions s ON s.session_id = c.session_id \
             LEFT JOIN sys.dm_exec_requests r ON r.session_id = c.session_id \
             OUTER APPLY sys.dm_exec_sql_text(r.sql_handle) t \
             WHERE CAST(c.session_id AS nvarchar(10)) IN ({})",
        placeholders(sessions.len())
    );
    Statement::inquiry(sql, sessions)
}
