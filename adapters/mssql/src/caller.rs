use std::marker::PhantomData;
use std::time::Duration;

use async_trait::async_trait;
use dblock_core::adapter::{Dialect, Driver, Fault, FaultKind, NativeLock, Server};
use futures_util::io::{AsyncRead, AsyncWrite};
use tiberius::Client;
use tokio::net::TcpStream;
use tokio_util::compat::Compat;

use crate::app_lock;
use crate::dialect::DIALECT;
use crate::probe::{BABELFISH, Probe};
use crate::wire::{Wire, one_row};

/// Their bits in `@@OPTIONS`.
const IMPLICIT_TRANSACTIONS: u32 = 2;
const XACT_ABORT: u32 = 16384;

/// A lock on the caller's own [`Client`]. See [`dblock_core::CallerLock`] for what it promises.
/// The lock is in the client's current database, so the work must not `USE` another.
///
/// ```no_run
/// # use dblock_core::Config;
/// # use dblock_mssql::CallerLock;
/// # type Client = tiberius::Client<tokio_util::compat::Compat<tokio::net::TcpStream>>;
/// # async fn example(client: Client) -> Result<(), Box<dyn std::error::Error>> {
/// let mut lock = CallerLock::acquire(client, "reindex", &Config::default()).await?;
/// lock.connection().execute("ALTER INDEX ALL ON orders REORGANIZE", &[]).await?;
/// let client = lock.release().await?;
/// # Ok(()) }
/// ```
pub type CallerLock<S = Compat<TcpStream>> = dblock_core::CallerLock<Tiberius<S>>;

/// The driver of a [`CallerLock`], for a client on the stream `S`.
pub struct Tiberius<S>(PhantomData<fn() -> S>);

#[async_trait]
impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Driver for Tiberius<S> {
    type Connection = Client<S>;

    fn dialect() -> &'static Dialect {
        &DIALECT
    }

    async fn describe(client: &mut Client<S>) -> Result<Server, Fault> {
        let options = number(client, "SELECT @@OPTIONS").await?;
        // The probe would itself open a transaction.
        if options & IMPLICIT_TRANSACTIONS != 0 {
            return Err(Fault::new(FaultKind::Settings, "IMPLICIT_TRANSACTIONS is on")
                .with_remedy("set it after taking the lock"));
        }
        // This changes nothing. RDS Proxy would share the session, locks and all, unless it saw it.
        let as_it_is = if options & XACT_ABORT == 0 { "OFF" } else { "ON" };
        client.run(&format!("SET XACT_ABORT {as_it_is}"), &[]).await?;
        Ok(Probe::run(client).await?.server)
    }

    async fn in_transaction(client: &mut Client<S>) -> Result<bool, Fault> {
        Ok(number(client, "SELECT @@TRANCOUNT").await? != 0)
    }

    async fn lock(
        client: &mut Client<S>,
        server: &Server,
        lock: &NativeLock,
        wait: Duration,
    ) -> Result<bool, Fault> {
        let is_babelfish = server.product.starts_with(BABELFISH);
        Ok(app_lock::lock(client, is_babelfish, std::slice::from_ref(lock), wait).await? > 0)
    }

    async fn unlock(client: &mut Client<S>, locks: &[NativeLock]) -> Result<(), Fault> {
        app_lock::unlock(client, locks).await.map(drop)
    }
}

async fn number(wire: &mut dyn Wire, sql: &str) -> Result<u32, Fault> {
    let [text] = one_row(wire, sql, &[]).await?;
    text.as_deref().and_then(|text| text.parse().ok()).ok_or_else(|| Fault::unexpected(sql, text))
}
