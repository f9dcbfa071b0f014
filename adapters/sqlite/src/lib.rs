//! dblock's adapter for SQLite: a lock on a file beside the database, which needs no server.
//!
//! Applications use the `dblock` crate, which chooses this adapter for `sqlite:` URLs.
//! The lock is one of Linux's open file description locks, so on other systems the crate is empty.

#![cfg(target_os = "linux")]

mod apart;
mod dialect;
mod fault;
mod files;
mod lock_file;
mod path;
mod session;

use std::path::PathBuf;

use async_trait::async_trait;
use dblock_connection::Login;
use dblock_core::adapter::{Adapter, Dialect, Fault, FaultKind, Limits, Session};
use dblock_core::{Config, Result};

use crate::session::SqliteSession;

/// One SQLite database file.
pub struct SqliteAdapter {
    path: PathBuf,
    keeps_apart: bool,
}

impl SqliteAdapter {
    /// Reads a `sqlite:`, `jdbc:sqlite:` or `file:` URL. It does not open the database.
    pub fn new(config: &Config) -> Result<Self> {
        path::of(&Login::new(config)?).map(|path| Self { path, keeps_apart: false })
    }

    /// For a process that has another copy of SQLite, as Python has. Then every adapter of the process
    /// must be made so, and nothing else may use dblock's copy.
    #[doc(hidden)]
    #[must_use]
    pub fn beside_another_copy(self) -> Self {
        Self { keeps_apart: true, ..self }
    }
}

#[async_trait]
impl Adapter for SqliteAdapter {
    fn dialect(&self) -> &'static Dialect {
        &dialect::DIALECT
    }

    /// The work of a lock's holder may have yet to create it.
    fn require_database(&self) -> Result<(), Fault> {
        if files::canonical(&self.path)
            .is_ok_and(|path| files::beside(&path, files::LOCKS).exists())
        {
            return Ok(());
        }
        let missing = |error| format!("cannot find the database {:?}: {error}", self.path);
        self.path
            .metadata()
            .map(drop)
            .map_err(|error| Fault::new(FaultKind::Settings, missing(error)))
    }

    async fn connect(&self, limits: Limits) -> Result<Box<dyn Session>, Fault> {
        Ok(Box::new(SqliteSession::open(&self.path, self.keeps_apart, limits).await?))
    }
}
