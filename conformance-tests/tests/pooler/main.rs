//! What is particular to PgBouncer. The conformance suite runs through it too.

mod crowd;
mod harmless;
mod journal;
mod refusals;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dblock::adapter::{Limits, Session, Statement};
use dblock::{Config, Locker};
use dblock_conformance::servers::{Authority, Database, Options, Server};

const POOLERS: [&str; 2] = ["pgbouncer-transaction", "pgbouncer-session"];

/// Only a test that is failing waits this long.
const PATIENCE: Duration = Duration::from_secs(20);

/// Watches the server from past the pooler.
struct Observer(Box<dyn Session>);

impl Observer {
    async fn of(database: &Database) -> Result<Self> {
        Self::at(database.direct_url()).await
    }

    async fn at(url: &str) -> Result<Self> {
        let adapter = dblock::adapter_for(&Config::new(url))?;
        Ok(Self(adapter.connect(Limits::new(PATIENCE * 3, PATIENCE)).await?))
    }

    /// Polls a query of one boolean until it is true.
    async fn until(&mut self, condition: &str) -> Result<()> {
        let (query, start) =
            (Statement::inquiry(format!("SELECT {condition}"), &[]), Instant::now());
        while self.0.query(&query).await?[0][0].as_deref() != Some("1") {
            ensure!(start.elapsed() < PATIENCE, "never true: {condition}");
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    }
}

async fn detail(locker: &Locker, subject: &str) -> Result<String> {
    let checks = locker.changelog().diagnose().await?;
    Ok(checks.into_iter().find(|check| check.subject == subject).context("no check")?.detail)
}

#[tokio::test]
async fn a_pooler_is_found_with_and_without_tls() -> Result<()> {
    let authority = Authority::new()?;
    let verified = format!("sslmode=verify-full&sslrootcert={}", authority.path());
    for (name, is_pooled) in [(POOLERS[0], true), (POOLERS[1], true), ("postgres18", false)] {
        let options = Options::default().tls(authority.server("127.0.0.1")?);
        let server = Server::start_with(name, options).await?;
        let database = server.empty_database().await?;
        for (parameters, tls) in
            [("sslmode=disable", "off"), ("sslmode=prefer", "on"), (verified.as_str(), "on")]
        {
            let locker = dblock::connect(format!("{}?{parameters}", database.url())).await?;
            let found = (detail(&locker, "tls").await?, detail(&locker, "pooler").await?);
            ensure!(found.0 == tls, "{name}?{parameters}: {found:?}");
            ensure!(found.1.starts_with("found") == is_pooled, "{name}?{parameters}: {found:?}");
            let guard = locker.changelog().acquire().await?;
            ensure!(locker.changelog().try_acquire().await?.is_none(), "two holders");
            guard.release().await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn pooled_and_direct_clients_exclude_each_other() -> Result<()> {
    for name in POOLERS {
        let server = Server::start(name).await?;
        let database = server.empty_database().await?;
        let mut observer = Observer::of(&database).await?;
        // Without rows, nothing but the native lock can do the excluding.
        let locker = |url| {
            let mut config = Config::new(url);
            config.no_report = true;
            dblock::locker(&config)
        };
        let (pooled, direct) = (locker(database.url())?, locker(database.direct_url())?);
        for (first, second) in [(&pooled, &direct), (&direct, &pooled), (&pooled, &pooled)] {
            for lock in ["changelog", "job"] {
                let guard = first.named(lock).acquire().await?;
                ensure!(second.named(lock).try_acquire().await?.is_none(), "two hold {lock}");
                let successor = second.named(lock).wait(PATIENCE);
                let hand_over = async {
                    observer.until("EXISTS (SELECT FROM pg_locks WHERE NOT granted)").await?;
                    anyhow::Ok(guard.release().await?)
                };
                let (successor, released) = tokio::join!(successor.acquire(), hand_over);
                released?;
                let successor = successor?;
                ensure!(first.named(lock).try_acquire().await?.is_none(), "two hold {lock}");
                successor.release().await?;
            }
            let reader = first.named("job").shared().acquire().await?;
            let other = second.named("job").shared().try_acquire().await?;
            other.context("a reader kept a reader out")?.release().await?;
            ensure!(second.named("job").try_acquire().await?.is_none(), "a writer got in");
            reader.release().await?;
        }
    }
    Ok(())
}
