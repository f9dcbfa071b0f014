//! dblock's adapter for SQL Server and Azure SQL: `sp_getapplock`, through tiberius.
//!
//! Applications use the `dblock` crate, which chooses this adapter for `mssql://`, `sqlserver://`
//! and `jdbc:sqlserver://` URLs.

mod app_lock;
mod caller;
mod connect;
mod dialect;
mod fault;
mod grants;
mod holders;
mod peers;
mod prelogin;
mod probe;
mod requests;
mod session;
mod sql;
mod target;
mod tls;
mod url;
mod wire;

#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use dblock_core::adapter::{Adapter, Dialect, Fault, Limits, Session};
use dblock_core::{Config, Result};

/// The driver, in the version that [`CallerLock`] takes.
pub use tiberius;

pub use crate::caller::{CallerLock, Tiberius};
use crate::session::MsSqlSession;
use crate::target::Target;

/// One SQL Server database.
pub struct MsSqlAdapter {
    target: Target,
    allows_unsafe: bool,
    has_connected: AtomicBool,
}

impl MsSqlAdapter {
    /// Reads a SQL Server or JDBC URL and any certificate that it names. It opens no connection.
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            target: Target::new(config)?,
            allows_unsafe: config.allow_unsafe_server,
            has_connected: AtomicBool::new(false),
        })
    }
}

#[async_trait]
impl Adapter for MsSqlAdapter {
    fn dialect(&self) -> &'static Dialect {
        &dialect::DIALECT
    }

    fn connect_timeout(&self) -> Duration {
        self.target.connect_timeout
    }

    async fn connect(&self, limits: Limits) -> Result<Box<dyn Session>, Fault> {
        let has_connected = self.has_connected.load(Ordering::Relaxed);
        let (wire, tls) = connect::connect(&self.target, has_connected).await?;
        self.has_connected.store(true, Ordering::Relaxed);
        Ok(Box::new(MsSqlSession::open(wire, tls, self.allows_unsafe, limits).await?))
    }
}
