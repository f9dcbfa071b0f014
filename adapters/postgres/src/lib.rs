//! dblock's adapter for PostgreSQL: advisory locks, through tokio-postgres.
//!
//! Applications use the `dblock` crate, which chooses this adapter for `postgres://` URLs.

mod backends;
mod caller;
mod dialect;
mod direct;
mod endpoint;
mod fault;
mod in_use;
mod key;
mod libpq;
mod limits;
mod noted_tls;
mod pooled;
mod pooler;
mod probe;
mod schemas;
mod search_path;
mod session;
mod sql;
mod synonyms;
mod target;
mod tls;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dblock_core::adapter::{Adapter, Dialect, Fault, Limits, Session};
use dblock_core::{Config, Result};

/// The driver, in the version that [`CallerLock`] takes.
pub use tokio_postgres;

pub use crate::caller::{CallerLock, TokioPostgres};
use crate::session::PostgresSession;
use crate::target::Target;

/// One PostgreSQL database, reached directly or through a pooler.
pub struct PostgresAdapter(Arc<Target>);

impl PostgresAdapter {
    /// Reads the URL, libpq's variables and service file, and any certificates. It opens no connection.
    pub fn new(config: &Config) -> Result<Self> {
        Target::new(config).map(Arc::new).map(Self)
    }
}

#[async_trait]
impl Adapter for PostgresAdapter {
    fn dialect(&self) -> &'static Dialect {
        &dialect::DIALECT
    }

    fn connect_timeout(&self) -> Duration {
        self.0.connect_timeout
    }

    async fn connect(&self, limits: Limits) -> Result<Box<dyn Session>, Fault> {
        Ok(Box::new(PostgresSession::open(&self.0, limits).await?))
    }
}
