use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use dblock::Config;
use dblock::adapter::{Adapter, Fault, Kind, Limits, Rows, Session, Statement, Table};

use super::Family;
use crate::AdapterFor;

const LIMIT: Duration = Duration::from_secs(120);

/// Runs SQL through an adapter, so that the servers need no client of their own.
#[derive(Clone, Copy)]
pub(super) struct Client(pub AdapterFor);

impl Client {
    pub const BUILT_IN: Self = Self(dblock::adapter_for);

    pub fn adapter(self, url: &str) -> Result<Box<dyn Adapter>> {
        Ok(self.0(&Config::new(url))?)
    }

    pub async fn connect(self, url: &str) -> Result<Box<dyn Session>> {
        let adapter = self.adapter(url)?;
        let connecting = adapter.connect(Limits::new(LIMIT, LIMIT));
        let mut session =
            tokio::time::timeout(LIMIT, connecting).await.context("connecting timed out")??;
        wait_in_ddl(&mut *session, url).await?;
        Ok(session)
    }

    /// Tries until a server that is starting lets it in, or its process has ended.
    pub async fn wait_for_login(
        self,
        url: &str,
        mut ended: impl FnMut() -> Option<ExitStatus>,
    ) -> Result<()> {
        let start = Instant::now();
        loop {
            let error = match self.connect(url).await {
                Ok(session) => {
                    session.close(None).await;
                    return Ok(());
                }
                Err(error) => error,
            };
            // Only a fault comes from the server, and so may pass.
            if !error.is::<Fault>() || start.elapsed() > LIMIT {
                return Err(error);
            }
            if let Some(status) = ended() {
                bail!("it ended with {status}");
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    }

    /// Runs `statements` on one new session, and gives the rows of the last.
    pub async fn run(self, url: &str, statements: &[impl AsRef<str> + Sync]) -> Result<Rows> {
        let mut session = self.connect(url).await?;
        let mut rows = Ok(Rows::new());
        for sql in statements {
            let sql = sql.as_ref();
            // SQLite has to be told which file it is about.
            let beside = sql.contains("\"dblock-rows\".").then(|| Table::new("dblock-rows", ""));
            let kind = beside.map_or(Kind::Other, Kind::Alter);
            rows = session
                .query(&Statement::new(kind, sql, &[]))
                .await
                .with_context(|| sql.to_owned());
            if rows.is_err() {
                break;
            }
        }
        session.close(None).await;
        rows
    }
}

/// On Oracle, a `DROP TABLE` would otherwise fail at once if a holder were just writing its row.
pub(crate) async fn wait_in_ddl(session: &mut dyn Session, url: &str) -> Result<()> {
    if Family::of(url) == Family::Oracle {
        session
            .execute(&Statement::new(Kind::Other, "ALTER SESSION SET DDL_LOCK_TIMEOUT = 60", &[]))
            .await?;
    }
    Ok(())
}
