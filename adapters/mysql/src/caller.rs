use std::time::Duration;

use async_trait::async_trait;
use dblock_core::adapter::{Dialect, Driver, Fault, NativeLock, Server};
use futures_util::FutureExt;
use mysql_async::Conn;
use mysql_async::consts::StatusFlags;
use mysql_async::prelude::Queryable;

use crate::dialect::DIALECT;
use crate::fault::fault;
use crate::probe::Probe;
use crate::user_lock::UserLocks;

/// A lock on the caller's own [`Conn`]. See [`dblock_core::CallerLock`] for what it promises.
///
/// ```no_run
/// # use dblock_core::Config;
/// # use dblock_mysql::CallerLock;
/// # use mysql_async::prelude::Queryable;
/// # async fn example(conn: mysql_async::Conn) -> Result<(), Box<dyn std::error::Error>> {
/// let mut lock = CallerLock::acquire(conn, "optimise", &Config::default()).await?;
/// lock.connection().query_drop("OPTIMIZE TABLE orders").await?;
/// let conn = lock.release().await?;
/// # Ok(()) }
/// ```
pub type CallerLock = dblock_core::CallerLock<MySqlAsync>;

/// The driver of a [`CallerLock`].
#[non_exhaustive]
pub struct MySqlAsync;

#[async_trait]
impl Driver for MySqlAsync {
    type Connection = Conn;

    fn dialect() -> &'static Dialect {
        &DIALECT
    }

    async fn describe(conn: &mut Conn) -> Result<Server, Fault> {
        Ok(Probe::run(conn).await?.server)
    }

    async fn in_transaction(conn: &mut Conn) -> Result<bool, Fault> {
        conn.query_drop("DO 0").await.map_err(fault)?;
        let status = conn.last_ok_packet().ok_or_else(|| Fault::unexpected("DO", "no status"))?;
        Ok(status.status_flags().contains(StatusFlags::SERVER_STATUS_IN_TRANS))
    }

    async fn lock(
        conn: &mut Conn,
        server: &Server,
        lock: &NativeLock,
        wait: Duration,
    ) -> Result<bool, Fault> {
        let is_mariadb = server.product.starts_with("MariaDB");
        let locks = UserLocks { is_mariadb, has_locks: true, needs_writable: false };
        Ok(locks.lock(conn, std::slice::from_ref(lock), wait).await? > 0)
    }

    async fn unlock(conn: &mut Conn, locks: &[NativeLock]) -> Result<(), Fault> {
        UserLocks { is_mariadb: false, has_locks: true, needs_writable: false }
            .unlock(conn, locks)
            .await
    }

    /// A plain drop would hand it to its pool, lock and all. One poll marks it as closed.
    fn discard(conn: Conn) {
        drop(conn.disconnect().now_or_never());
    }
}
