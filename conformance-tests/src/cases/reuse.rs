//! A locker reuses its idle sessions, and never trusts one that may be dead.

use anyhow::{Result, ensure};
use tokio::time::sleep;

use crate::harness::{Call, Context, QUICK, Tally};

cases![
    one_session_serves_many_locks_in_turn,
    a_session_that_died_while_idle_is_replaced,
    a_session_is_not_kept_until_the_idle_limit,
    closing_a_locker_leaves_its_locks_held,
];

async fn one_session_serves_many_locks_in_turn(cx: &Context) -> Result<()> {
    let tally = Tally::default();
    let locker = cx.changelog().hooked(tally.hook()).locker()?;
    let _taken = cx.named("taken").acquire().await?;
    for name in ["changelog", "a", "b", "a"] {
        locker.named(name).acquire().await?.release().await?;
        ensure!(locker.named("taken").try_acquire().await?.is_none());
        ensure!(locker.status().await?.len() == 1);
    }
    ensure!(tally.count(Call::Connect) == 1);
    Ok(())
}

async fn a_session_that_died_while_idle_is_replaced(cx: &Context) -> Result<()> {
    let (relay, url) = cx.relay()?;
    let lock = cx.named("job").url(url).lock()?;
    lock.acquire().await?.release().await?;
    relay.cut();
    ensure!(lock.status().await? == []);
    relay.cut();
    let guard = lock.try_acquire().await?;
    ensure!(guard.is_some(), "a dead session was taken for a busy lock");
    cx.named("job").finds_it_busy().await.map(drop)
}

async fn a_session_is_not_kept_until_the_idle_limit(cx: &Context) -> Result<()> {
    let tally = Tally::default();
    let lock = cx.named("job").quick().set("no-report", true).hooked(tally.hook()).lock()?;
    lock.acquire().await?.release().await?;
    sleep(QUICK * 3 / 4).await;
    lock.acquire().await?.release().await?;
    // Each takes its key and shows its presence.
    ensure!((tally.count(Call::Connect), tally.count(Call::Lock)) == (2, 4));
    Ok(())
}

async fn closing_a_locker_leaves_its_locks_held(cx: &Context) -> Result<()> {
    let locker = cx.changelog().locker()?;
    let guard = locker.changelog().acquire().await?;
    locker.named("job").acquire().await?.release().await?;
    locker.close().await;
    drop(locker);
    cx.changelog().finds_it_busy().await?;
    Ok(guard.release().await?)
}
