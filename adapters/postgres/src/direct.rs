//! Session-level locks, on a connection that is the server's own.

use std::slice;
use std::time::Duration;

use dblock_core::adapter::{Answer, Call, Fault, FaultKind, NativeLock, OnAnswer, Statement};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio_postgres::Client;

use crate::key::{Advisory, call, wait_slice};
use crate::sql::literal;
use crate::wire::{self, ask_until_answered, last_row, verdict};

pub(crate) async fn lock(
    client: &Client,
    locks: &[NativeLock],
    wait: Duration,
) -> Result<usize, Fault> {
    let slice = if wait.is_zero() { String::new() } else { wait_slice(&locks[0], wait, None)? };
    count_in(last_row(client, &format!("{slice}{}", lock_all(locks)?)).await?)
}

pub(crate) async fn unlock(client: &Client, locks: &[NativeLock]) -> Result<(), Fault> {
    were_held(verdict(last_row(client, &unlock_all(locks)?).await?.first())?)
}

pub(crate) async fn ping(
    client: &Client,
    pid: &str,
    visible: Option<&NativeLock>,
) -> Result<(), Fault> {
    let sql = format!("SET LOCAL statement_timeout = 0; {}", ping_question(pid, visible)?);
    is_same_session(verdict(ask_until_answered(client, &sql).await?.first())?)
}

/// Sends them all before it reads an answer. All are in the extended protocol, since Pgpool-II
/// loses track if a simple query follows an unanswered extended one.
pub(crate) async fn pipeline(
    client: &Client,
    pid: &str,
    shows_locks: bool,
    calls: &[Call],
    on_answer: OnAnswer<'_>,
) {
    let ask = &async |sql: String| {
        Ok::<_, Fault>(wire::query(client, &Statement::inquiry(sql, &[])).await?.concat())
    };
    let is_yes = |row: Vec<Option<String>>| row == [Some("1".to_owned())];
    let mut answers = FuturesOrdered::new();
    for call in calls {
        answers.push_back(async move {
            match call {
                Call::Execute(write) => wire::execute(client, write).await.map(Answer::Count),
                Call::Query(query) => wire::query(client, query).await.map(Answer::Rows),
                Call::Lock(lock) => {
                    let count = count_in(ask(lock_all(slice::from_ref(lock))?).await?)?;
                    Ok(Answer::Count(count as u64))
                }
                Call::Ping(oldest) => {
                    let question = ping_question(pid, oldest.as_ref().filter(|_| shows_locks))?;
                    is_same_session(is_yes(ask(question).await?)).map(|()| Answer::Done)
                }
                Call::Unlock(locks) => {
                    were_held(is_yes(ask(unlock_all(locks)?).await?)).map(|()| Answer::Done)
                }
            }
        });
    }
    while let Some(answer) = answers.next().await {
        on_answer(answer);
    }
}

/// `CASE` stops at the first refusal, and gives NULL for an answer that is neither yes nor no.
fn lock_all(locks: &[NativeLock]) -> Result<String, Fault> {
    let mut rest = String::new();
    for (taken, lock) in locks.iter().enumerate().skip(1) {
        rest += &format!(" WHEN {} IS NOT TRUE THEN {taken}", call("try_advisory_lock", lock)?);
    }
    Ok(format!(
        "SELECT CASE {} WHEN false THEN 0 WHEN true THEN CASE{rest} WHEN true THEN {} END END",
        call("try_advisory_lock", &locks[0])?,
        locks.len()
    ))
}

fn count_in(row: Vec<Option<String>>) -> Result<usize, Fault> {
    let taken = row.first().and_then(|taken| taken.as_ref()?.parse().ok());
    taken.ok_or_else(|| Fault::unexpected("an advisory lock function", row))
}

/// What a ping asks. Only a proxy could take one of a session's locks away, and it would take them all.
fn ping_question(pid: &str, visible: Option<&NativeLock>) -> Result<String, Fault> {
    let mut sql = format!("SELECT pg_backend_pid()::text = {}", literal(pid));
    if let Some(lock) = visible {
        let key = Advisory::parse(&lock.key)?.filter();
        sql += &format!(
            " AND EXISTS (SELECT 1 FROM pg_catalog.pg_locks WHERE pid = pg_backend_pid() AND granted AND {key})"
        );
    }
    Ok(sql)
}

fn is_same_session(answer: bool) -> Result<(), Fault> {
    if answer {
        return Ok(());
    }
    Err(Fault::new(FaultKind::Disconnected, "a proxy has reset or replaced the session"))
}

fn unlock_all(locks: &[NativeLock]) -> Result<String, Fault> {
    let calls = locks.iter().map(|lock| Ok(format!("({})", call("advisory_unlock", lock)?)));
    let calls = calls.collect::<Result<Vec<_>, Fault>>()?.join(", ");
    Ok(format!("SELECT bool_and(freed) FROM (VALUES {calls}) AS calls (freed)"))
}

fn were_held(answer: bool) -> Result<(), Fault> {
    if answer {
        return Ok(());
    }
    Err(Fault::new(FaultKind::Other, "pg_advisory_unlock says that the lock was not held"))
}
