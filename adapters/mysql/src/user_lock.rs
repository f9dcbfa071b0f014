//! The lock functions. They answer NULL for many kinds of failure, so only 1 and 0 are believed.

use std::time::Duration;

use dblock_core::adapter::{Fault, FaultKind, Key, NativeLock, Rows};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Value};

use crate::fault::fault;
use crate::sql::literal;

pub(crate) const READ_ONLY: &str =
    "it is read-only, as a replica is, whose locks the primary does not see";

/// MySQL's limit on the name of a lock.
pub(crate) const MAX_KEY_CHARS: usize = 64;
const KEYS_PER_QUERY: usize = 1000;

pub(crate) fn is_name(key: &Key) -> bool {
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
        locks: &[NativeLock],
        wait: Duration,
    ) -> Result<usize, Fault> {
        count_granted(&self.ask(conn, &lock_all(locks, wait)?).await?)
    }

    pub async fn unlock(self, conn: &mut Conn, locks: &[NativeLock]) -> Result<(), Fault> {
        were_held(&self.ask(conn, &unlock_all(locks)?).await?, locks)
    }

    /// A reset takes all of a session's locks, so the oldest stands for the rest.
    pub fn ping_question(self, oldest: Option<&NativeLock>) -> Result<String, Fault> {
        Ok(match oldest {
            // On a server whose lock functions are stubs, no lock shows.
            _ if !self.has_locks => "SELECT CONNECTION_ID()".to_owned(),
            Some(lock) => format!("SELECT IS_USED_LOCK({})", name(&lock.key)?),
            // Without a lock function, a proxy would send it to a replica or answer it itself.
            None => "SELECT CONNECTION_ID() + 0 * IS_FREE_LOCK('dblock')".to_owned(),
        })
    }

    pub async fn ping(self, conn: &mut Conn, id: &str, question: &str) -> Result<(), Fault> {
        loop {
            match self.ask(conn, question).await {
                // That an administrator interrupted the question says nothing.
                Err(fault) if fault.kind() == FaultKind::Contended => {}
                answers => return is_same_session(&answers?, id),
            }
        }
    }

    /// Whether a session other than `id` holds each key.
    pub async fn in_use(self, conn: &mut Conn, id: &str, keys: &[Key]) -> Result<Vec<bool>, Fault> {
        let mut in_use = Vec::new();
        for keys in keys.chunks(KEYS_PER_QUERY) {
            let ask = |key| name(key).map_or("0".into(), |name| format!("IS_USED_LOCK({name})"));
            let select = format!("SELECT {}", keys.iter().map(ask).collect::<Vec<_>>().join(", "));
            let holders = self.ask(conn, &select).await?;
            in_use
                .extend(holders.into_iter().map(|holder| holder.is_some_and(|other| other != id)));
        }
        Ok(in_use)
    }

    async fn ask(self, conn: &mut Conn, select: &str) -> Result<Vec<Option<String>>, Fault> {
        unless_read_only(rows(conn, &self.question(select)).await?.concat())
    }

    /// `select`, free of any time limit, with a last column for [`unless_read_only`].
    pub fn question(self, select: &str) -> String {
        let unbounded =
            if self.is_mariadb { "SET STATEMENT max_statement_time = 0 FOR " } else { "" };
        let read_only = if self.needs_writable { "@@global.read_only" } else { "0" };
        format!("{unbounded}{select}, {read_only}")
    }
}

pub(crate) fn unless_read_only(
    mut answers: Vec<Option<String>>,
) -> Result<Vec<Option<String>>, Fault> {
    match answers.pop().flatten().as_deref() {
        Some("0" | "OFF") => Ok(answers),
        Some(_) => Err(Fault::unsafe_server(READ_ONLY)),
        None => Err(Fault::unexpected("a lock function", answers)),
    }
}

/// The first lock has a column of its own, so that a wait for it shows in the process list. The `CASE`
/// counts the others, and stops at the first that is not granted.
pub(crate) fn lock_all(locks: &[NativeLock], wait: Duration) -> Result<String, Fault> {
    if locks.iter().any(|lock| lock.shared) {
        return Err(Fault::new(FaultKind::Unsupported, "MySQL and MariaDB have no shared locks"));
    }
    let first = format!("{} {:.3})", get_lock_call(&locks[0].key)?, wait.as_secs_f64());
    if locks.len() == 1 {
        return Ok(format!("{first}, 0"));
    }
    let mut rest =
        format!("WHEN (IS_USED_LOCK({}) <=> CONNECTION_ID()) = 0 THEN 0", name(&locks[0].key)?);
    for (taken, lock) in locks[1..].iter().enumerate() {
        rest += &format!(" WHEN (GET_LOCK({}, 0) <=> 1) = 0 THEN {taken}", name(&lock.key)?);
    }
    Ok(format!("{first}, CASE {rest} ELSE {} END", locks.len() - 1))
}

pub(crate) fn count_granted(answers: &[Option<String>]) -> Result<usize, Fault> {
    if !verdict(answers.first().and_then(Option::as_deref))? {
        return Ok(0);
    }
    let others = answers.get(1).and_then(|count| count.as_ref()?.parse::<usize>().ok());
    others.map(|others| 1 + others).ok_or_else(|| Fault::unexpected("GET_LOCK", answers))
}

pub(crate) fn unlock_all(locks: &[NativeLock]) -> Result<String, Fault> {
    let calls = locks.iter().map(|lock| Ok(format!("RELEASE_LOCK({})", name(&lock.key)?)));
    Ok(format!("SELECT {}", calls.collect::<Result<Vec<_>, Fault>>()?.join(", ")))
}

pub(crate) fn were_held(answers: &[Option<String>], locks: &[NativeLock]) -> Result<(), Fault> {
    if answers.len() == locks.len() && answers.iter().all(|answer| answer.as_deref() == Some("1")) {
        return Ok(());
    }
    Err(Fault::new(FaultKind::Other, "RELEASE_LOCK says that the lock was not held"))
}

pub(crate) fn is_same_session(answers: &[Option<String>], id: &str) -> Result<(), Fault> {
    if answers == [Some(id.to_owned())] {
        return Ok(());
    }
    Err(Fault::new(FaultKind::Disconnected, "a proxy has reset or replaced the session"))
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
    conn.query_map(sql, to_text).await.map_err(fault)
}

pub(crate) fn to_text(row: Row) -> Vec<Option<String>> {
    let text = |index| match row.as_ref(index) {
        Some(Value::Bytes(bytes)) => Some(String::from_utf8_lossy(bytes).into_owned()),
        _ => None,
    };
    (0..row.len()).map(text).collect()
}
