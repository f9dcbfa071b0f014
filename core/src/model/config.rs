use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use secrecy::SecretString;
use serde::{Deserialize, Deserializer};
use strum::VariantArray;

use super::callback::PasswordCallback;
use super::duration;
use super::error::Error;
use super::strategy::Strategy;

/// Where and how to lock. Keys are named as the command's flags, and durations are written as
/// `500ms`, `30s` or `5m`. `Debug` hides the URL and the password.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Config {
    /// The database. Only [`Strategy::None`] works without one.
    pub url: Option<SecretString>,
    /// The account, where the URL names none.
    pub user: Option<String>,
    /// The password, where the URL has none.
    pub password: Option<SecretString>,
    /// A file whose first line is the password. A regular file is read again for each login.
    pub password_file: Option<PathBuf>,
    /// Gives the password for each login, such as a cloud's short-lived token. It has no key.
    #[serde(skip)]
    pub password_callback: Option<PasswordCallback>,
    /// Values for the variables that adapters read, such as `PGHOST`, where the process has none.
    /// An error is for the adapter that needs the value.
    #[serde(skip)]
    pub variables: BTreeMap<String, std::result::Result<SecretString, String>>,
    /// How long connecting may take. Default: the URL's limit, or 10 seconds.
    #[serde(deserialize_with = "duration::deserialize")]
    pub connect_timeout: Option<Duration>,
    /// How long to keep trying a server that is not up, before the wait for the lock starts.
    /// Default: one try.
    pub wait_for_server: Option<Wait>,
    /// How many locks this locker may hold or wait for at once, since each has a connection. Further
    /// acquires wait for room, within their limit. Default: no limit.
    pub max_connections: Option<NonZeroU32>,
    /// What holds the lock.
    pub strategy: Strategy,
    /// How long an acquire waits. Default: 5 minutes.
    pub wait: Wait,
    /// Keeps a `table` or `lease` row fresh.
    pub heartbeat: bool,
    /// How often a row is refreshed. Default: 10 seconds; at most a third of the timeout.
    #[serde(deserialize_with = "duration::deserialize")]
    pub heartbeat_rate: Option<Duration>,
    /// How long a silent holder keeps the lock. Default: 30 seconds; at least 1.
    #[serde(deserialize_with = "duration::deserialize")]
    pub heartbeat_timeout: Option<Duration>,
    /// How long a lease lasts. Default: 10 minutes.
    #[serde(deserialize_with = "duration::deserialize")]
    pub ttl: Option<Duration>,
    /// The default schema, which is part of the changelog lock's key. Default: the session's.
    pub schema: Option<String>,
    /// Where the tables live. Default: the default schema, or on PostgreSQL the schema `dblock`.
    pub table_schema: Option<String>,
    /// Liquibase's lock table. If this is set, a missing one is created. Default: `DATABASECHANGELOGLOCK`.
    pub table: Option<String>,
    /// Takes the schemas' letter case as written, as Liquibase's `preserveSchemaCase` does.
    pub preserve_schema_case: bool,
    /// What the row says of this holder, in at most 100 bytes. Default: `user@host`.
    pub owner: Option<String>,
    /// Touches no table. Implies `ignore_table_lock`.
    pub no_report: bool,
    /// Leaves a foreign row alone, and does not wait for it.
    pub ignore_table_lock: bool,
    /// Takes session locks even where they would exclude nobody, and draws tokens even where a
    /// crash could repeat them.
    pub allow_unsafe_server: bool,
}

impl Config {
    /// The defaults, on the database at `url`.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: Some(url.into().into()), ..Self::default() }
    }

    /// How long the password callback may take, if there is one. A login has that much longer.
    pub fn password_timeout(&self) -> Duration {
        match self.password_callback {
            Some(_) => self.connect_timeout.unwrap_or(Duration::from_secs(10)),
            None => Duration::ZERO,
        }
    }
}

impl FromStr for Strategy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        (Self::VARIANTS.iter().copied())
            .find(|strategy| strategy.to_string().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| {
                Error::bad_setting(
                    "strategy",
                    format!("{text:?} is not session, table, lease or none"),
                )
            })
    }
}

/// How long to wait for a busy lock. A [`Duration`] converts into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// At most this long. Zero makes one attempt.
    For(Duration),
    /// Until the lock is granted.
    Forever,
}

impl Default for Wait {
    fn default() -> Self {
        Self::For(Duration::from_secs(5 * 60))
    }
}

impl From<Duration> for Wait {
    fn from(limit: Duration) -> Self {
        Self::For(limit)
    }
}

impl FromStr for Wait {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.trim().eq_ignore_ascii_case("forever") {
            return Ok(Self::Forever);
        }
        let limit = duration::parse_duration("wait", text);
        limit
            .map(Self::For)
            .map_err(|error| error.with_remedy("to wait without limit, write forever"))
    }
}

impl<'de> Deserialize<'de> for Strategy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Wait {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
