//! The server's sessions, for waiting out a dead run's statements. No port is given, so none is ended.
//!
//! Nor is an address: the server lists the machine's name as each driver spells it.

use dblock_core::adapter::{Dialect, Sessions, Statement};

use crate::dialect::Oracle;

impl Sessions for Oracle {
    /// The server's start takes a grant to see, so only a failover shows.
    fn find_own(&self) -> Statement {
        let sql = format!(
            "SELECT SYS_CONTEXT('USERENV', 'SESSION_USER'), NULL, \
             SYS_CONTEXT('USERENV', 'DB_UNIQUE_NAME'), NULL, {} FROM dual",
            self.now_millis()
        );
        Statement::new(sql, &[])
    }

    /// Its times are whole seconds, and `last_call_et` can lag by three.
    fn list(&self) -> Statement {
        let now = self.now_millis();
        let began = format!("{now} - last_call_et * 1000");
        let sql = format!(
            "SELECT sid || '.' || inst_id, audsid, username, NULL, NULL, \
             {now} - ROUND((SYSDATE - logon_time) * 86400) * 1000 + 1000, \
             CASE WHEN status = 'ACTIVE' AND event <> 'enq: UL - contention' \
             AND audsid <> SYS_CONTEXT('USERENV', 'SESSIONID') THEN {began} - 4000 END, \
             {began} + 1000, {began} - 4000, {now} FROM gv$session \
             WHERE type = 'USER' AND con_id = SYS_CONTEXT('USERENV', 'CON_ID')"
        );
        Statement::new(sql, &[])
    }
}
