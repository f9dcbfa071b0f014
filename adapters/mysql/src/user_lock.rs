//! The lock functions. They answer NULL for many kinds of failure, so only 1 and 0 are believed.

use std::time::Duration;

use dblock_core::adapter::{Fault, FaultKind, Key, NativeLock, Rows};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Value};

use crate::dialect::{MAX_KEY_CHARS, literal};
use crate::fault::fault;

pub(crate) const READ_ONLY: &str =
    "it is read-only, as a replica is, whose locks the primary does not see";

fn is_name(key: &Key) -> bool {
    let text = key.as_str();
    (1..=MAX_KEY_CHARS).contains(&text.chars().count())
        && text.chars().all(|c| c != '\0' && c.len_utf8() <= 3)
}

pub(crate) fn name(key: &Key) -> Result<String, Fault> {
    if is_name(key) { Ok(literal(key.as_str())) } else { Err(key.malformed()) }
}

/// How a wait for this key starts in the process list.
pub(crate) fn get_lock_call(key: &Key) -> Result<String, Fault> {
    Ok(format!("SELECT GET_LOCK({},", name(key)?))
}

/// How the lock functions are called on one connection.
#[derive(Clone, Copy)]
pub(crate) struct UserLocks {
    pub is_mariadb: bool,
    /// Whether the lock functions have been seen to work.
    pub has_locks: bool,
    /// A server is made read-only before another is promoted, and its sessions keep their locks.
    pub needs_writable: bool,
}

impl UserLocks {
    pub async fn lock(
        self,
        conn: &mut Conn,
        lock: &NativeLock,
        wait: Duration,
    ) -> Result<bool, Fault> {
        if lock.shared {
            return Err(Fault::new(
                FaultKind::Unsupported,
                "MySQL and MariaDB have no shared locks",
            ));
        }
        let call = format!("{} {:.3})", get_lock_call(&lock.key)?, wait.as_secs_f64());
        verdict(self.ask(conn, &call).await?.first().and_then(Option::as_deref))
    }

    pub async fn unlock(self, conn: &mut Conn, locks: &[NativeLock]) -> Result<(), Fault> {
        let calls = locks.iter().map(|lock| Ok(format!("RELEASE_LOCK({})", name(&lock.key)?)));
        let select = format!("SELECT {}", calls.collect::<Result<Vec<_>, Fault>>()?.join(", "));
        let answers = self.ask(conn, &select).await?;
        if answers.len() != locks.len()
            || answers.iter().any(|answer| answer.as_deref() != Some("1"))
        {
            return Err(Fault::new(
                FaultKind::Other,
                "RELEASE_LOCK says that the lock was not held",
            ));
        }
        Ok(())
    }

    /// A reset takes all of a session's locks, so the oldest stands for the rest.
    pub async fn ping(
        self,
        conn: &mut Conn,
        id: &str,
        oldest: Option<&NativeLock>,
    ) -> Result<(), Fault> {
        let select = match oldest {
            Some(lock) => format!("SELECT IS_USED_LOCK({})", name(&lock.key)?),
            // Without a lock function, a proxy would send it to a replica or answer it itself.
            None if self.has_locks => {
                "SELECT CONNECTION_ID() + 0 * IS_FREE_LOCK('dblock')".to_owned()
            }
            None => "SELECT CONNECTION_ID()".to_owned(),
        };
        loop {
            match self.ask(conn, &select).await {
                Ok(answers) if answers == [Some(id.to_owned())] => return Ok(()),
                Ok(_) => {
                    return Err(Fault::new(
                        FaultKind::Disconnected,
                        "a proxy has reset or replaced the session",
                    ));
                }
                // That an administrator interrupted the question says nothing.
                Err(fault) if fault.kind() == FaultKind::Contended => {}
                Err(fault) => return Err(fault),
            }
        }
    }

    /// Runs `select` free of any time limit, and asks in the same statement if the server is writable.
    async fn ask(self, conn: &mut Conn, select: &str) -> Result<Vec<Option<String>>, Fault> {
        let unbounded =
            if self.is_mariadb { "SET STATEMENT max_statement_time = 0 FOR " } else { "" };
        let read_only = if self.needs_writable { "@@global.read_only" } else { "0" };
        let mut answers = rows(conn, &format!("{unbounded}{select}, {read_only}")).await?.concat();
        match answers.pop().flatten().as_deref() {
            Some("0" | "OFF") => Ok(answers),
            Some(_) => Err(Fault::unsafe_server(READ_ONLY)),
            None => Err(Fault::unexpected("a lock function", answers)),
        }
    }
}

fn verdict(answer: Option<&str>) -> Result<bool, Fault> {
    match answer {
        Some("1") => Ok(true),
        Some("0") => Ok(false),
        // MariaDB's answer to KILL QUERY.
        None => Err(Fault::new(FaultKind::Contended, "GET_LOCK was interrupted")),
        other => Err(Fault::unexpected("GET_LOCK", other)),
    }
}

pub(crate) async fn rows(conn: &mut Conn, sql: &str) -> Result<Rows, Fault> {
    let text = |row: &Row, index| match row.as_ref(index) {
        Some(Value::Bytes(bytes)) => Some(String::from_utf8_lossy(bytes).into_owned()),
        _ => None,
    };
    let to_text = |row: Row| (0..row.len()).map(|index| text(&row, index)).collect();
    conn.query_map(sql, to_text).await.map_err(fault)
}
