//! dblock's adapter for Oracle Database: `DBMS_LOCK`, through the `oracle` crate.
//!
//! Applications use the `dblock` crate, which chooses this adapter for `oracle://` and
//! `jdbc:oracle:` URLs. It builds without Oracle Client, and needs it to connect.

mod account;
mod address;
mod caller;
mod calls;
mod dialect;
mod fault;
mod jdbc;
mod oci;
mod parts;
mod peers;
mod probe;
mod session;
mod sql;
mod target;
#[cfg(test)]
mod tests;
mod user_lock;
mod wire;
mod write;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dblock_core::adapter::{Adapter, Dialect, Fault, Limits, Session};
use dblock_core::{Config, Error, Result};

/// The driver, in the version that [`CallerLock`] takes.
pub use oracle;

pub use crate::caller::{Blocking, CallerLock};
use crate::session::OracleSession;
use crate::target::Target;
use crate::wire::Dial;

/// One Oracle database.
pub struct OracleAdapter {
    driver: Arc<dyn Dial>,
    target: Arc<Target>,
    renew_after: Duration,
}

impl OracleAdapter {
    /// Reads an `oracle://` or JDBC URL. It opens no connection, and does not load Oracle Client.
    pub fn new(config: &Config) -> Result<Self> {
        for (setting, name) in [
            ("schema", &config.schema),
            ("table-schema", &config.table_schema),
            ("table", &config.table),
        ] {
            if name.as_ref().is_some_and(|name| name.contains('"')) {
                return Err(Error::bad_setting(
                    setting,
                    "a name in Oracle cannot have a double quote",
                ));
            }
        }
        let target = Arc::new(Target::new(config)?);
        Ok(Self { driver: Arc::new(oci::Oci), target, renew_after: user_lock::RENEW_AFTER })
    }
}

#[async_trait]
impl Adapter for OracleAdapter {
    fn dialect(&self) -> &'static Dialect {
        &dialect::DIALECT
    }

    fn connect_timeout(&self) -> Duration {
        self.target.connect_timeout
    }

    async fn connect(&self, limits: Limits) -> Result<Box<dyn Session>, Fault> {
        let source = &self.target.renewed_password;
        let target =
            Arc::new(Target { password: source.read().await?, ..Target::clone(&self.target) });
        let session = OracleSession::open(self.driver.clone(), target, limits, self.renew_after);
        Ok(Box::new(session.await.map_err(|fault| source.explain(fault))?))
    }
}
