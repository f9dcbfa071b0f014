//! What a database has to provide. An adapter is thin: waiting, deadlines, heartbeats and the row
//! rule are the core's. `docs/adapters.md` is the guide.

mod dialect;
mod driver;
mod fault;
mod login;
mod url;
mod worker;

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;

pub use self::dialect::{Dialect, Scope, Statement, Table};
pub use self::driver::Driver;
pub use self::fault::{Fault, FaultKind};
pub use self::login::Login;
pub use self::url::{Host, Parameters, Url, bad_url};
pub use self::worker::Worker;
pub use crate::model::name::digest;

/// One database, at one address. Every call runs on dblock's own thread and must not block it.
#[async_trait]
pub trait Adapter: Send + Sync + 'static {
    /// The server's SQL and key forms.
    fn dialect(&self) -> &'static dyn Dialect;

    /// How long [`connect`](Self::connect) may take when the settings name no limit.
    fn connect_timeout(&self) -> Duration {
        DEFAULT_CONNECT_TIMEOUT
    }

    /// Fails if [`connect`](Self::connect) would create the database. Calls that only look ask first.
    fn require_database(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// Opens a session in autocommit mode, with `limits` in force on the server.
    async fn connect(&self, limits: Limits) -> Result<Box<dyn Session>, Fault>;
}

/// How long connecting may take when neither the settings nor the URL say.
pub const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The rows of a query. Numbers are in decimal, and booleans are `1` or `0`.
pub type Rows = Vec<Vec<Option<String>>>;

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

    /// Asks for a lock that this session does not hold, waiting in the server for about `wait`.
    /// `true` is for an explicit grant and `false` for an explicit refusal; all else is a fault.
    async fn lock(&mut self, lock: &NativeLock, wait: Duration) -> Result<bool, Fault>;

    /// Frees these locks, which are always the ones most recently taken.
    async fn unlock(&mut self, locks: &[NativeLock]) -> Result<(), Fault>;

    /// Proves that the session which took the locks is alive, and resets its idle limit.
    async fn ping(&mut self) -> Result<(), Fault>;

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

    /// The optional rights that this account lacks, each with the statement that gives it.
    async fn missing_grants(&mut self) -> Result<Vec<String>, Fault> {
        Ok(Vec::new())
    }

    /// What would keep this account from creating `table`, with the remedy, where that can be told
    /// without trying.
    async fn creation_obstacle(&mut self, _table: &Table) -> Result<Option<String>, Fault> {
        Ok(None)
    }

    /// Says goodbye, so that the server logs no aborted connection.
    async fn close(self: Box<Self>) {}
}

/// What a session asks the server to enforce on it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// End the session when it has been silent this long. Round up, never down.
    pub idle: Duration,
    /// Fail a statement, other than a wait for a lock, that is held up this long.
    pub statement: Duration,
}

impl Limits {
    /// These two limits.
    pub fn new(idle: Duration, statement: Duration) -> Self {
        Self { idle, statement }
    }
}

/// `duration` in whole seconds, rounded up.
pub fn whole_seconds(duration: Duration) -> u64 {
    duration.as_secs() + u64::from(duration.subsec_nanos() > 0)
}

/// For a server that shows no label on another account's session: each session of a run holds one
/// of these native locks in its place.
pub fn tag_markers(tag: &str) -> impl Iterator<Item = String> {
    (0..8).map(move |number| format!("{tag}.{number}"))
}

/// Facts about the server behind a session.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Server {
    /// Product and version, for people.
    pub product: String,
    /// The database that the session is in.
    pub database: Option<String>,
    /// The session's default schema.
    pub schema: Option<String>,
    /// The account, as a `GRANT` statement names it.
    pub grantee: String,
    /// Whether the connection is encrypted, where the adapter can tell.
    pub tls: Option<bool>,
    /// Whether a connection pooler stands between.
    pub pooled: bool,
    /// Why a session lock here would exclude nobody.
    pub unsafe_because: Option<String>,
    /// Why a committed row might not survive a crash.
    pub volatile_because: Option<String>,
    /// How long a killed, frozen or unplugged holder keeps a lock, where the server has no idle limit.
    pub without_idle_limit: &'static str,
    /// What the server can do.
    pub capabilities: Capabilities,
}

/// What a server can do, as data.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Capabilities {
    /// It has shared locks.
    pub shared: bool,
    /// It enforces [`Limits::idle`].
    pub idle_limit: bool,
    /// One session can end another.
    pub end_sessions: bool,
    /// [`Session::ended`] resolves without a ping.
    pub reports_end: bool,
    /// It waits only for whole seconds. The core then polls through shorter waits.
    pub whole_second_waits: bool,
    /// The longest harmless wait in the server, where that is under a second.
    pub longest_wait: Option<Duration>,
    /// How soon the server may drop a silent session of its own accord, however long
    /// [`Limits::idle`] is. The holder then counts with the shorter of the two.
    pub longest_silence: Option<Duration>,
}

/// A native key, in a text form of the adapter's choosing. It is written to rows and read back,
/// so an adapter must treat it as input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key(String);

impl Key {
    /// The key with this text.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The key's text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The fault for a key that is not of this server's form.
    pub fn malformed(&self) -> Fault {
        Fault::new(FaultKind::Unsupported, format!("{:?} is not a lock key on this server", self.0))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A key, and the mode to hold it in.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NativeLock {
    /// What to lock.
    pub key: Key,
    /// Whether other shared holders are let in.
    pub shared: bool,
}

impl NativeLock {
    /// `key`, for one holder.
    pub fn exclusive(key: Key) -> Self {
        Self { key, shared: false }
    }

    /// `key`, for any number of shared holders.
    pub fn shared(key: Key) -> Self {
        Self { key, shared: true }
    }
}

/// Who holds a key, and how many wait for it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Holders {
    /// The holding sessions.
    pub sessions: Vec<Peer>,
    /// The number of waiting sessions, where the server shows it.
    pub waiters: Option<u32>,
}

impl Holders {
    /// These holders and this many waiters.
    pub fn new(sessions: Vec<Peer>, waiters: Option<u32>) -> Self {
        Self { sessions, waiters }
    }
}

/// Another session on the server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peer {
    /// Its id. `None` where the account may see that a key is held, but not by whom.
    pub id: Option<String>,
    /// Tells it from a later session with the same id, such as by its login time.
    pub incarnation: Option<String>,
    /// Whether it holds the key in shared mode.
    pub shared: bool,
}

impl Peer {
    /// The session with this id.
    pub fn new(id: Option<String>, incarnation: Option<String>, shared: bool) -> Self {
        Self { id, incarnation, shared }
    }
}
