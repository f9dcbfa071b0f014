//! Session-level locks, on a connection that is the server's own.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use dblock_core::adapter::{Fault, FaultKind, NativeLock};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Statement};

use crate::dialect::literal;
use crate::fault::of_statement;
use crate::key::{Advisory, call, wait_slice};
use crate::wire::{ask_until_answered, last_row, on_primary, verdict};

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
        let sql = format!("{}SELECT {}", wait_slice(lock, wait)?, call("try_advisory_lock", lock)?);
        verdict(last_row(client, &sql).await?.first())
    }

    pub async fn unlock(&mut self, client: &Client, locks: &[NativeLock]) -> Result<(), Fault> {
        let were_held = match locks {
            [lock] => self.ask(client, "advisory_unlock", lock).await?,
            _ => {
                let calls =
                    locks.iter().map(|lock| Ok(format!("({})", call("advisory_unlock", lock)?)));
                let calls = calls.collect::<Result<Vec<_>, Fault>>()?.join(", ");
                let sql = format!("SELECT bool_and(freed) FROM (VALUES {calls}) AS calls (freed)");
                verdict(last_row(client, &sql).await?.first())?
            }
        };
        if !were_held {
            return Err(Fault::new(
                FaultKind::Other,
                "pg_advisory_unlock says that the lock was not held",
            ));
        }
        Ok(())
    }

    /// Only a proxy could take one of a session's locks away, and it would take them all.
    pub async fn ping(
        client: &Client,
        pid: &str,
        visible: Option<&NativeLock>,
    ) -> Result<(), Fault> {
        let mut sql = format!(
            "SET LOCAL statement_timeout = 0; SELECT pg_backend_pid()::text = {}",
            literal(pid)
        );
        if let Some(lock) = visible {
            let key = Advisory::parse(&lock.key)?.filter();
            sql += &format!(
                " AND EXISTS (SELECT 1 FROM pg_catalog.pg_locks WHERE pid = pg_backend_pid() AND granted AND {key})"
            );
        }
        if verdict(ask_until_answered(client, &sql).await?.first())? {
            return Ok(());
        }
        Err(Fault::new(FaultKind::Disconnected, "a proxy has reset or replaced the session"))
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
