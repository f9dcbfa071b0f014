//! The two traits that reach a server.

use std::time::Duration;

use async_trait::async_trait;

use super::dialect::Dialect;
use super::fault::Fault;
use super::lock::{Holders, Key, NativeLock, Peer};
use super::pipeline::{Call, OnAnswer};
use super::server::{Advice, Limits, Server};
use super::statement::{Rows, Statement, Table};

/// One database, at one address. Every call runs on dblock's own thread and must not block it.
#[async_trait]
pub trait Adapter: Send + Sync + 'static {
    /// The server's SQL and key forms.
    fn dialect(&self) -> &'static Dialect;

    /// How long [`connect`](Self::connect) may take when the settings name no limit.
    fn connect_timeout(&self) -> Duration {
        DEFAULT_CONNECT_TIMEOUT
    }

    /// Fails if [`connect`](Self::connect) would create files where there is no database. Calls that only look ask first.
    fn require_database(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// Opens a session in autocommit mode, with `limits` in force on the server.
    async fn connect(&self, limits: Limits) -> Result<Box<dyn Session>, Fault>;
}

/// How long connecting may take when neither the settings nor the URL say.
pub const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// One server session. It never reconnects, and dropping it frees its locks.
///
/// The core bounds every call, and keeps the list of the locks that are held. It never uses a session
/// again after a call was abandoned, or after `lock`, `unlock` or `ping` failed.
#[async_trait]
pub trait Session: Send {
    /// What is known of the server and of this session.
    fn server(&self) -> &Server;

    /// Waits in the server for about `wait` for the first of these locks, and goes on to the others in
    /// order, with no wait. Says how many were explicitly granted. It may stop after any, so only 0
    /// means a refusal, and that must be explicit too: all else is a fault. The session holds none of them.
    async fn lock(&mut self, locks: &[NativeLock], wait: Duration) -> Result<usize, Fault>;

    /// Frees a seat, or the locks that were taken last. It must fail wherever [`ping`](Self::ping)
    /// would have, since it can be the only proof that they lasted.
    async fn unlock(&mut self, locks: &[NativeLock]) -> Result<(), Fault>;

    /// Proves that this is still the same session, on a server that is still the primary, and that it
    /// still has the `oldest` of its locks. It resets the idle limit. A holder takes any fault for a loss.
    async fn ping(&mut self, oldest: Option<&NativeLock>) -> Result<(), Fault>;

    /// Resolves when the server ends the session, or never if the driver cannot tell. Must be cancel safe.
    async fn ended(&mut self) -> Fault;

    /// Who holds `key`, found without taking it. This session may be left out.
    async fn holders(&mut self, key: &Key) -> Result<Holders, Fault>;

    /// For each key, whether another session holds it. In doubt, say yes.
    async fn keys_in_use(&mut self, keys: &[Key]) -> Result<Vec<bool>, Fault>;

    /// For each tag, the sessions that a run's work has opened under it. Each starts with `dblock-`.
    async fn tagged_sessions(&mut self, tags: &[String]) -> Result<Vec<Vec<Peer>>, Fault>;

    /// Asks the server to end another session. One that is already gone is no fault.
    async fn end_session(&mut self, peer: &Peer) -> Result<(), Fault>;

    /// Runs a statement that gives no rows, and counts those that it matched.
    async fn execute(&mut self, statement: &Statement) -> Result<u64, Fault>;

    /// Runs a query.
    async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault>;

    /// Says goodbye. A server that is still busy with an `abandoned` write does not see its client
    /// leave, and keeps the locks, so it must be asked to stop.
    async fn close(self: Box<Self>, abandoned: Option<&Statement>);

    /// Sends these calls in one round trip, to run in order, and gives `on_answer` the outcome of each.
    /// It may stop before any of them, and the core then makes the rest one by one.
    async fn pipeline(&mut self, _calls: &[Call], _on_answer: OnAnswer<'_>) {}

    /// Says that the locks are about to go. True if statements from now on take effect only when the
    /// last lock is freed, and not at all if that fails.
    fn begin_release(&mut self) -> bool {
        false
    }

    /// What would keep this account from creating and using `table`, and its schema if that is
    /// missing, with the remedy. It must leave nothing behind.
    async fn creation_obstacle(&mut self, _table: &Table) -> Result<Option<String>, Fault> {
        Ok(None)
    }

    /// What `doctor` is to say of the account and the server.
    async fn advice(&mut self) -> Result<Advice, Fault> {
        Ok(Advice::default())
    }
}
