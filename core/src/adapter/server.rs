//! What is asked of a server, and what is learned of it.

use std::time::Duration;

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

/// Facts about a session and its server. Safety rests on several, so none has a default.
#[derive(Clone, Debug)]
pub struct Server {
    /// The id of the session that has or will have the locks, as [`holders`](super::Session::holders) gives it.
    pub session: String,
    /// On a server that gives a freed id to the next login: that session's
    /// [incarnation](super::Peer::incarnation). It goes into rows, so keep it to 20 bytes.
    pub incarnation: Option<String>,
    /// Product and version, for people.
    pub product: String,
    /// The database that the session is in.
    pub database: Option<String>,
    /// The session's default schema.
    pub schema: Option<String>,
    /// Whether that is only the one that it will have, once it is created.
    pub lacks_schema: bool,
    /// Whether the URL asks for the default schema to be created if it is missing.
    pub creates_schema: bool,
    /// Where the default schema is the first of a list that exists: that list, with those that do not.
    pub search_path: Vec<String>,
    /// The account's name, if that list is the server's setting, which the work can change, and not
    /// the client's choice.
    pub path_of_role: Option<String>,
    /// What tells this session's space of keys from any other, where `database` does not.
    pub key_space: Option<String>,
    /// The account, as a `GRANT` statement names it.
    pub grantee: String,
    /// Whether the connection is encrypted, where the adapter can tell.
    pub tls: Option<bool>,
    /// Whether a connection pooler stands between.
    pub pooled: bool,
    /// What does not work here because of a proxy, each in a sentence for people.
    pub proxy_limits: Vec<String>,
    /// Why a session lock here would exclude nobody.
    pub unsafe_because: Option<String>,
    /// Why a committed row might not survive a crash.
    pub volatile_because: Option<String>,
    /// How long a killed, frozen or unplugged holder keeps a lock, where the server has no idle limit.
    pub without_idle_limit: &'static str,
    /// What the server can do.
    pub capabilities: Capabilities,
}

/// What `doctor` says beside its own findings, each in a sentence for people.
#[derive(Clone, Debug, Default)]
pub struct Advice {
    /// The optional rights that this account lacks, each with the statement that gives it.
    pub missing_grants: Vec<String>,
    /// Where there is no idle limit: the server's settings that end a frozen or unplugged session.
    pub limits_on_silence: Vec<String>,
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
    /// [`Session::ended`](super::Session::ended) resolves without a ping.
    pub reports_end: bool,
    /// It waits only for whole seconds. The core then polls through shorter waits.
    pub whole_second_waits: bool,
    /// The longest harmless wait in the server, where that is under a second.
    pub longest_wait: Option<Duration>,
    /// How soon the server may drop a silent session of its own accord, however long
    /// [`Limits::idle`] is. The holder then counts with the shorter of the two.
    pub longest_silence: Option<Duration>,
}
