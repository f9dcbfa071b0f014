use std::time::Duration;

use async_trait::async_trait;
use dblock_core::adapter::{Dialect, Driver, Fault, NativeLock, Server};
use tokio_postgres::Client;

use crate::dialect::DIALECT;
use crate::direct;
use crate::probe::{Probe, STUBS};
use crate::target::Locks;
use crate::wire::{last_row, verdict};

/// A lock on the caller's own [`Client`]. See [`dblock_core::CallerLock`] for what it promises.
///
/// ```no_run
/// # use dblock_core::Config;
/// # use dblock_postgres::CallerLock;
/// # async fn example(client: tokio_postgres::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let mut lock = CallerLock::acquire(client, "reindex", &Config::default()).await?;
/// lock.connection().batch_execute("REINDEX TABLE CONCURRENTLY orders").await?;
/// let client = lock.release().await?;
/// # Ok(()) }
/// ```
pub type CallerLock = dblock_core::CallerLock<TokioPostgres>;

/// The driver of a [`CallerLock`].
#[non_exhaustive]
pub struct TokioPostgres;

#[async_trait]
impl Driver for TokioPostgres {
    type Connection = Client;

    fn dialect() -> &'static Dialect {
        &DIALECT
    }

    async fn describe(client: &mut Client) -> Result<Server, Fault> {
        let mut probe = Probe::run(client, None, true).await?;
        if probe.server.unsafe_because.is_none() && probe.try_locks(client).await? == Locks::Stubs {
            probe.server.unsafe_because = Some(STUBS.into());
        }
        Ok(probe.server)
    }

    /// The two times are equal only in a transaction's first statement.
    async fn in_transaction(client: &mut Client) -> Result<bool, Fault> {
        let sql = "SELECT transaction_timestamp() <> statement_timestamp()";
        verdict(last_row(client, sql).await?.first())
    }

    async fn lock(
        client: &mut Client,
        _: &Server,
        lock: &NativeLock,
        wait: Duration,
    ) -> Result<bool, Fault> {
        Ok(direct::lock(client, std::slice::from_ref(lock), wait).await? > 0)
    }

    async fn unlock(client: &mut Client, locks: &[NativeLock]) -> Result<(), Fault> {
        direct::unlock(client, locks).await
    }
}
