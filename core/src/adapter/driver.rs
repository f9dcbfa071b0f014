use std::time::Duration;

use async_trait::async_trait;

use super::dialect::Dialect;
use super::fault::Fault;
use super::lock::NativeLock;
use super::server::Server;

/// Native locks on a connection that the caller opened, for [`CallerLock`](crate::CallerLock).
/// These calls run on the caller's runtime, and leave the session's settings as they found them.
#[async_trait]
pub trait Driver: 'static {
    /// The driver's connection.
    type Connection: Send + 'static;

    /// The server's key forms, which must be those of the [`Adapter`](super::Adapter).
    fn dialect() -> &'static Dialect;

    /// Looks at the server behind the connection.
    async fn describe(connection: &mut Self::Connection) -> Result<Server, Fault>;

    /// Whether a transaction is open.
    async fn in_transaction(connection: &mut Self::Connection) -> Result<bool, Fault>;

    /// As [`Session::lock`](super::Session::lock).
    async fn lock(
        connection: &mut Self::Connection,
        server: &Server,
        lock: &NativeLock,
        wait: Duration,
    ) -> Result<bool, Fault>;

    /// As [`Session::unlock`](super::Session::unlock).
    async fn unlock(connection: &mut Self::Connection, locks: &[NativeLock]) -> Result<(), Fault>;

    /// Ends the session without blocking. It may hold a lock, so it must not go back to a pool.
    fn discard(connection: Self::Connection) {
        drop(connection);
    }
}
