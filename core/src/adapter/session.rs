//! The two traits that reach a server.

use std::time::Duration;

use async_trait::async_trait;

use super::dialect::{Dialect, Statement, Table};
use super::fault::{Fault, FaultKind};
use super::lock::{Holders, Key, NativeLock, Peer};
use super::server::{Limits, Server};
use super::together::{Call, OnAnswer, Rows};

/// One database, at one address. Every call runs on dblock's own thread and must not block it.
#[async_trait]
pub trait Adapter: Send + Sync + 'static {
    /// The server's SQL and key forms.
    fn dialect(&self) -> &'static dyn Dialect;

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
/// The core bounds every call, and never uses a session again after a call was abandoned or
/// after `lock`, `unlock` or `ping` failed.
#[async_trait]
pub trait Session: Send {
    /// What was learned of the server on connecting.
    fn server(&self) -> &Server;

    /// This session's id, as [`holders`](Self::holders) would give it.
    fn id(&self) -> String;

    /// On a server that gives a freed id to the next login: this session's [`Peer::incarnation`],
    /// exactly as [`holders`](Self::holders) would give it. It goes into rows, so keep it to 20 bytes.
    fn incarnation(&self) -> Option<String> {
        None
    }

    /// Asks for a lock that this session does not hold, waiting in the server for about `wait`.
    /// `true` is for an explicit grant and `false` for an explicit refusal; all else is a fault.
    async fn lock(&mut self, lock: &NativeLock, wait: Duration) -> Result<bool, Fault>;

    /// Frees these locks, which are always the ones most recently taken. It must fail wherever
    /// [`ping`](Self::ping) would have, since it can be the only proof that they lasted.
    async fn unlock(&mut self, locks: &[NativeLock]) -> Result<(), Fault>;

    /// Proves that the session which took the locks is alive and still has them, on a server that is
    /// still the primary. It resets the idle limit. A holder takes any fault for a loss.
    async fn ping(&mut self) -> Result<(), Fault>;

    /// Says that the locks are about to go. True if statements from now on take effect only when the
    /// last lock is freed, and not at all if that fails.
    fn commit_with_release(&mut self) -> bool {
        false
    }

    /// Resolves when the server ends the session, if the driver can tell. Must be cancel safe.
    async fn ended(&mut self) -> Fault {
        std::future::pending().await
    }

    /// Who holds `key`, found without taking it.
    async fn holders(&mut self, key: &Key) -> Result<Holders, Fault>;

    /// The sessions that a run's work opened under `tag`.
    async fn tagged_sessions(&mut self, tag: &str) -> Result<Vec<Peer>, Fault>;

    /// Asks the server to end another session. One that is already gone is no fault.
    async fn end_session(&mut self, peer: &Peer) -> Result<(), Fault>;

    /// Runs a statement, and counts the rows that it matched.
    async fn execute(&mut self, statement: &Statement) -> Result<u64, Fault>;

    /// Runs a query.
    async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault>;

    /// Takes these locks in order, with no wait, up to the first that is not granted. Says how many it
    /// took. The core asks for the next one alone, so this may stop at any point, as the default does.
    async fn try_locks(&mut self, _locks: &[NativeLock]) -> Result<usize, Fault> {
        Ok(0)
    }

    /// Sends these calls in one round trip, to run in order, and gives `on_answer` the outcome of each
    /// that runs. It may leave out all from any point on, and the core then makes those one by one.
    async fn send_together(&mut self, _calls: &[Call], _on_answer: OnAnswer<'_>) {}

    /// For each key, whether another session holds it. In doubt, as of a malformed key, say yes.
    /// With this come [`take_seat`](Self::take_seat) and [`leave_seat`](Self::leave_seat).
    async fn keys_in_use(&mut self, _keys: &[Key]) -> Result<Vec<bool>, Fault> {
        Err(not_implemented())
    }

    /// For each tag, whether [`tagged_sessions`](Self::tagged_sessions) may find any.
    async fn tags_in_use(&mut self, tags: &[String]) -> Result<Vec<bool>, Fault> {
        Ok(vec![true; tags.len()])
    }

    /// As [`lock`](Self::lock), for a *seat*: an exclusive key that marks a waiter's place in line.
    /// It stands apart from the session's locks, and may be left while later ones are kept.
    async fn take_seat(&mut self, _seat: &Key, _wait: Duration) -> Result<bool, Fault> {
        Err(not_implemented())
    }

    /// Frees a seat.
    async fn leave_seat(&mut self, _seat: &Key) -> Result<(), Fault> {
        Err(not_implemented())
    }

    /// The optional rights that this account lacks, each with the statement that gives it.
    async fn missing_grants(&mut self) -> Result<Vec<String>, Fault> {
        Ok(Vec::new())
    }

    /// Where there is no idle limit: the server's settings that end a frozen or unplugged session, each
    /// in a sentence with its value, as far as this account may read them.
    async fn limits_on_silence(&mut self) -> Result<Vec<String>, Fault> {
        Ok(Vec::new())
    }

    /// What would keep this account from creating and using `table`, and its schema if that is
    /// missing, with the remedy. It must leave nothing behind.
    async fn creation_obstacle(&mut self, _table: &Table) -> Result<Option<String>, Fault> {
        Ok(None)
    }

    /// Says goodbye, so that the server logs no aborted connection.
    async fn close(self: Box<Self>) {}

    /// Takes the place of a drop when [`execute`](Self::execute) was abandoned. A server that is
    /// still busy with the statement does not see its client leave, so this asks it to stop.
    async fn cancel(self: Box<Self>, _statement: &Statement) {}
}

fn not_implemented() -> Fault {
    Fault::new(FaultKind::Unsupported, "this adapter keeps no line of waiters")
}
