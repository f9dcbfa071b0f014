//! The servers that tests run on.
//!
//! A throwaway server runs on loopback, in a temporary folder, from the programs that
//! `cargo xtask fetch` gets. [`selected`] lists the servers that a run covers:
//!
//! | Variable | Meaning |
//! |---|---|
//! | `DBLOCK_TEST_SERVERS` | the throwaway servers to run, with commas between. Unset: all. Empty: none |
//! | `DBLOCK_TEST_URL`, `DBLOCK_TEST_URL_<NAME>` | a server that already runs. **Its `dblock_*` tables, its schema `dblock` and its `DATABASECHANGELOGLOCK` are dropped** |
//! | `DBLOCK_TEST_ADMIN_URL`, `_OTHER_URL`, `_CONTROL`, each also with `_<NAME>` | that server's superuser, a second database, and a command that takes `restart`, `crash` or `log`. The cases that need one are skipped without it |
//! | `DBLOCK_TEST_ALLOW_UNSAFE` | `1`: the suite takes session locks even where dblock would refuse to |
//! | `DBLOCK_TEST_CACHE` | where the fetched programs are. Default: `/var/tmp/dblock-test-servers-<uid>` |

mod accounts;
mod authority;
mod cache;
mod cache_root;
mod choice;
mod daemon;
mod database;
mod family;
mod folder;
#[doc(hidden)]
pub mod java;
mod left_out;
mod local;
mod mysql;
mod options;
mod outside;
mod pgbouncer;
mod pgpool;
mod port;
mod postgres;
mod rehearsal;
mod server;
mod sql;

use std::path::PathBuf;

use anyhow::Result;

pub use self::choice::{Choice, selected};
pub(crate) use self::sql::wait_in_ddl;
// The hidden items are fixtures for dblock's own tests, and may change in any version.
#[doc(hidden)]
pub use self::{
    authority::Authority,
    choice::REQUIRED,
    database::Database,
    family::Family,
    left_out::LeftOut,
    options::{Options, Tls},
    rehearsal::Rehearsal,
    server::Server,
};

/// How a server goes down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub enum Stop {
    /// As its service manager would stop it.
    Clean,
    /// `kill -9`, of all its processes.
    Crash,
}

/// The launcher of the fetched Liquibase.
#[doc(hidden)]
pub fn liquibase() -> Result<PathBuf> {
    LeftOut::check(java::JAR)?;
    cache::file("liquibase/node_modules/liquibase/dist/liquibase/liquibase")
}

/// The jar that Liquibase needs for SQLite, as `JAVA_OPTS=-Xbootclasspath/a:JAR`.
#[doc(hidden)]
pub fn slf4j() -> Result<PathBuf> {
    cache::file("debian/usr/share/java/slf4j-api.jar")
}

/// The folder of MariaDB's login plugins, for its setting `plugin-dir`.
#[doc(hidden)]
pub fn mariadb_plugins() -> Result<PathBuf> {
    cache::file("mariadb-plugins/usr/lib/mysql/plugin")
}

/// A linter, with grammars for T-SQL and PL/SQL.
#[doc(hidden)]
pub fn sqlfluff() -> Result<PathBuf> {
    cache::file("sqlfluff/bin/sqlfluff")
}

/// PostgreSQL's own client.
#[doc(hidden)]
pub fn psql() -> Result<PathBuf> {
    cache::file("postgres18/bin/psql")
}

/// Any other file or folder of the cache.
#[doc(hidden)]
pub fn fetched(relative: &str) -> Result<PathBuf> {
    cache::file(relative)
}
