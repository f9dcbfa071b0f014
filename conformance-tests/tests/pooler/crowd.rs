//! Waiters must leave the pool to the holder's work and to the application.

use anyhow::{Context, Result};
use dblock_conformance::servers::{Options, Server};
use futures_util::future::try_join_all;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::{Observer, PATIENCE, POOLERS};

const POOL_SIZE: usize = 8;
const WAITERS: usize = 20;

#[tokio::test]
async fn more_may_wait_than_the_pool_has_connections() -> Result<()> {
    for name in POOLERS {
        let options = Options::default().set("default_pool_size", POOL_SIZE);
        let server = Server::start_with(name, options).await?;
        let database = server.empty_database().await?;
        let guard = dblock::connect(database.url()).await?.changelog().acquire().await?;
        let (mut waiters, mut news) = (JoinSet::new(), Vec::new());
        for _ in 0..WAITERS {
            let (is_waiting, heard) = watch::channel(false);
            let locker = dblock::locker(&dblock::Config::new(database.url()))?;
            let lock = locker.changelog().on_wait(move |_| _ = is_waiting.send(true));
            waiters.spawn(async move { lock.run(async {}).await });
            news.push(heard);
        }
        for mut heard in news {
            timeout(PATIENCE, heard.wait_for(|&waits| waits)).await.context("a waiter hangs")??;
        }

        // Each keeps its server connection, so all of these are free at once.
        let work = try_join_all((0..POOL_SIZE - 4).map(async |_| {
            let mut session = Observer::at(database.url()).await?;
            session.0.execute(&dblock::adapter::Statement::inquiry("SELECT 1", &[])).await?;
            anyhow::Ok(session)
        }));
        let work = timeout(PATIENCE, work).await.context("the work hangs")??;
        let mut observer = Observer::of(&database).await?;
        observer
            .until("count(*) = 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")
            .await?;
        drop(work);

        guard.release().await?;
        for turn in timeout(3 * PATIENCE, waiters.join_all()).await.context("a waiter starves")? {
            turn?;
        }
        observer.until("NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory')").await?;
    }
    Ok(())
}

/// A seat is a lock of the server's session, which the pooler would hand to the next client.
#[tokio::test]
async fn a_wait_that_is_cancelled_leaves_no_seat_in_the_pool() -> Result<()> {
    let server = Server::start(POOLERS[0]).await?;
    let database = server.empty_database().await?;
    let mut observer = Observer::of(&database).await?;
    let locker = dblock::connect(database.url()).await?;
    let guard = locker.named("job").acquire().await?;
    let lock = locker.named("job");
    let waiter = tokio::spawn(async move { lock.run(async {}).await });
    for _ in 0..5 {
        let cancel =
            "coalesce(bool_or(pg_cancel_backend(pid)), false) FROM pg_locks WHERE NOT granted";
        observer.until(cancel).await?;
    }
    guard.release().await?;
    waiter.await??;
    observer.until("NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory')").await
}
