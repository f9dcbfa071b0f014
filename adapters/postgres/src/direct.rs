//! Session-level locks, on a connection that is the server's own.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use dblock_core::adapter::{self, Answer, Call, Fault, FaultKind, NativeLock, OnAnswer};
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Statement};

use crate::dialect::literal;
use crate::fault::of_statement;
use crate::key::{Advisory, call, wait_slice};
use crate::wire::{self, ask_until_answered, last_row, on_primary, verdict};

#[derive(Default)]
pub(crate) struct Direct {
    /// By function, mode and key space. A call is prepared when it is made a second time, so that
    /// a session which locks only once spends no round trip on it.
    prepared: HashMap<(&'static str, bool, bool), Option<Statement>>,
}

impl Direct {
    pub async fn lock(
        &mut self,
        client: &Client,
        lock: &NativeLock,
        wait: Duration,
    ) -> Result<bool, Fault> {
        if wait.is_zero() {
            return self.ask(client, "try_advisory_lock", lock).await;
        }
        let sql =
            format!("{}SELECT {}", wait_slice(lock, wait, None)?, call("try_advisory_lock", lock)?);
        verdict(last_row(client, &sql).await?.first())
    }

    /// `CASE` stops at the first refusal.
    pub async fn try_locks(client: &Client, locks: &[NativeLock]) -> Result<usize, Fault> {
        let mut sql = "SELECT CASE".to_owned();
        for (taken, lock) in locks.iter().enumerate() {
            sql += &format!(" WHEN {} IS NOT TRUE THEN {taken}", call("try_advisory_lock", lock)?);
        }
        let row = last_row(client, &format!("{sql} ELSE {} END", locks.len())).await?;
        let taken = row.first().and_then(|taken| taken.as_ref()?.parse().ok());
        taken.ok_or_else(|| Fault::unexpected("pg_try_advisory_lock", row))
    }

    pub async fn unlock(&mut self, client: &Client, locks: &[NativeLock]) -> Result<(), Fault> {
        were_held(match locks {
            [lock] => self.ask(client, "advisory_unlock", lock).await?,
            _ => verdict(last_row(client, &unlock_all(locks)?).await?.first())?,
        })
    }

    pub async fn ping(client: &Client, question: &str) -> Result<(), Fault> {
        let sql = format!("SET LOCAL statement_timeout = 0; {question}");
        is_same_session(verdict(ask_until_answered(client, &sql).await?.first())?)
    }

    /// Sends them all before it reads an answer. All are in the extended protocol, since Pgpool-II
    /// loses track if a simple query follows an unanswered extended one.
    pub async fn send_together(
        client: &Client,
        calls: &[Call],
        ping: &str,
        on_answer: OnAnswer<'_>,
    ) {
        let ask = async |sql: &str| {
            let row = wire::query(client, &adapter::Statement::new(sql, &[])).await?.concat();
            Ok::<_, Fault>(row == [Some("1".to_owned())])
        };
        let mut answers = FuturesOrdered::new();
        for call in calls {
            answers.push_back(match call {
                Call::Execute(write) => {
                    wire::execute(client, write).map_ok(Answer::Matched).boxed()
                }
                Call::Query(query) => wire::query(client, query).map_ok(Answer::Rows).boxed(),
                Call::Ping => {
                    async { is_same_session(ask(ping).await?).map(|()| Answer::Done) }.boxed()
                }
                Call::Unlock(locks) => {
                    async { were_held(ask(&unlock_all(locks)?).await?).map(|()| Answer::Done) }
                        .boxed()
                }
                _ => break,
            });
        }
        while let Some(answer) = answers.next().await {
            on_answer(answer);
        }
    }

    async fn ask(
        &mut self,
        client: &Client,
        function: &'static str,
        lock: &NativeLock,
    ) -> Result<bool, Fault> {
        let key = Advisory::parse(&lock.key)?;
        let statement =
            match self.prepared.entry((function, lock.shared, matches!(key, Advisory::One(_)))) {
                Entry::Vacant(entry) => {
                    entry.insert(None);
                    let sql = format!("SELECT {}", call(function, lock)?);
                    return verdict(last_row(client, &sql).await?.first());
                }
                Entry::Occupied(entry) => match entry.into_mut() {
                    Some(statement) => statement,
                    empty => empty.insert(prepare(client, function, lock.shared, key).await?),
                },
            };
        let row = match key {
            Advisory::One(key) => client.query_one(&*statement, &[&key]).await,
            Advisory::Two(a, b) => client.query_one(&*statement, &[&a, &b]).await,
        };
        row.map_err(of_statement)?.try_get(0).map_err(|error| Fault::unexpected(function, error))
    }
}

/// What a ping asks. Only a proxy could take one of a session's locks away, and it would take them all.
pub(crate) fn ping_question(pid: &str, visible: Option<&NativeLock>) -> Result<String, Fault> {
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

async fn prepare(
    client: &Client,
    function: &str,
    shared: bool,
    key: Advisory,
) -> Result<Statement, Fault> {
    let (markers, types): (_, &[_]) = match key {
        Advisory::One(_) => ("$1", &[Type::INT8]),
        Advisory::Two(..) => ("$1, $2", &[Type::INT4, Type::INT4]),
    };
    let mode = if shared { "_shared" } else { "" };
    let sql = format!("SELECT pg_catalog.pg_{function}{mode}({markers})");
    client.prepare_typed(&on_primary(&sql), types).await.map_err(of_statement)
}
