//! The locks that are compared, behind one interface.

use anyhow::{Context, Result};
use async_trait::async_trait;
use dblock::{Config, Guard, Lock, Strategy};

use crate::peers;

#[async_trait(?Send)]
pub trait Contestant {
    /// Waits for the lock.
    async fn lock(&mut self) -> Result<()>;

    async fn unlock(&mut self) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bare,
    Sqlx,
    DistributedLock,
    Unreported,
    Changelog,
    Table,
}

pub fn is_postgres(url: &str) -> bool {
    url.starts_with("postgres")
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::Bare,
        Self::Sqlx,
        Self::DistributedLock,
        Self::Unreported,
        Self::Changelog,
        Self::Table,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bare => "bare driver",
            Self::Sqlx => "sqlx PgAdvisoryLock",
            Self::DistributedLock => "distributed-lock",
            Self::Unreported => "dblock, no report",
            Self::Changelog => "dblock, changelog lock",
            Self::Table => "dblock, table strategy",
        }
    }

    pub fn runs_on(self, url: &str) -> bool {
        self != Self::Sqlx || is_postgres(url)
    }

    pub async fn connect(self, url: &str) -> Result<Box<dyn Contestant>> {
        let mut config = Config::new(url);
        match self {
            Self::Bare => return peers::bare(url).await,
            Self::Sqlx => return peers::sqlx(url).await,
            Self::DistributedLock => return peers::distributed_lock(url).await,
            Self::Unreported => config.no_report = true,
            Self::Changelog => {}
            Self::Table => config.strategy = Strategy::Table,
        }
        let locker = dblock::connect_with(&config).await?;
        let lock = if config.no_report { locker.named("bench") } else { locker.changelog() };
        Ok(Box::new(Dblock { lock, guard: None }))
    }
}

struct Dblock {
    lock: Lock,
    guard: Option<Guard>,
}

#[async_trait(?Send)]
impl Contestant for Dblock {
    async fn lock(&mut self) -> Result<()> {
        self.guard = Some(self.lock.acquire().await?);
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        Ok(self.guard.take().context("not held")?.release().await?)
    }
}
