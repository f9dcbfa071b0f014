//! A success is recorded whenever the lock has lasted, though only its own connection is left.

use anyhow::{Context, Result, ensure};
use dblock_conformance::Relay;
use dblock_conformance::servers::{Database, Options, Server};

use crate::POOLERS;

const POOL_SIZE: usize = 4;

async fn is_recorded_and_cleared(database: &Database) -> Result<()> {
    let locker = dblock::connect(database.direct_url()).await?;
    let runs = locker.history(9).await?;
    ensure!(runs.len() == 1 && runs[0].outcome == dblock::Outcome::Succeeded, "{runs:?}");
    ensure!(locker.status().await? == []);
    Ok(())
}

#[tokio::test]
async fn though_the_network_has_dropped_what_was_idle() -> Result<()> {
    for name in POOLERS {
        let server = Server::start(name).await?;
        let database = server.empty_database().await?;
        let relay = Relay::start(database.address().context("no address")?)?;
        let locker = dblock::connect(database.url_through(relay.port())).await?;
        let guard = locker.named("job").once("v1").acquire().await?.context("skipped")?;
        relay.forget_all_but_first();
        guard.release().await?;
        is_recorded_and_cleared(&database).await?;
    }
    Ok(())
}

#[tokio::test]
async fn though_the_pool_is_full() -> Result<()> {
    let options = Options::default().set("default_pool_size", POOL_SIZE);
    let server = Server::start_with(POOLERS[0], options).await?;
    let database = server.empty_database().await?;
    let locker = dblock::connect(database.url()).await?;
    let guard = locker.named("job").once("v1").acquire().await?.context("skipped")?;
    let mut application = Vec::new();
    for number in 1..POOL_SIZE {
        let mut config = dblock::Config::new(database.url());
        config.no_report = true;
        application.push(dblock::locker(&config)?.named(format!("{number}")).acquire().await?);
    }
    guard.release().await?;
    for guard in application {
        guard.release().await?;
    }
    is_recorded_and_cleared(&database).await
}
