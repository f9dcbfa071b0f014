//! Something other than a holder has locked the lock table, as a backup does.

use std::time::Duration;

use anyhow::{Result, ensure};
use dblock::ErrorKind;

use crate::harness::{Call, Context, QUICK, SOON, Tally, Way, failure, until, within};

cases![
    a_wait_that_ends_there_is_not_busy,
    a_waiter_outlasts_it,
    it_stops_a_heartbeat_and_not_a_session,
];

/// Short enough that a held-up statement soon fails, and long enough for a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(12);

async fn a_wait_that_ends_there_is_not_busy(cx: &Context) -> Result<()> {
    cx.named("job").by(Way::Table).finds_it_free().await?;
    let blocker = cx.block("dblock_locks").await?;
    let waits = Way::ALL.map(async |way| {
        let lock = cx.named(&format!("{way:?}")).by(way).timeout(TIMEOUT).lock()?;
        for limit in [Duration::ZERO, QUICK] {
            let error = failure(ErrorKind::Unavailable, lock.clone().wait(limit).acquire().await)?;
            ensure!(
                error.message().to_lowercase().contains("dblock_locks")
                    && error.message().contains("is blocked"),
                "{error}"
            );
        }
        Ok(())
    });
    futures_util::future::try_join_all(waits).await?;
    blocker.end().await;
    cx.sql().await?.until_no_rows().await
}

async fn a_waiter_outlasts_it(cx: &Context) -> Result<()> {
    let (job, tally) = (cx.named("job").timeout(TIMEOUT), Tally::default());
    job.finds_it_free().await?;
    let blocker = cx.block("dblock_locks").await?;
    let unblock = async {
        until("a second attempt", async || Ok(tally.count(Call::Lock) > 1)).await?;
        blocker.end().await;
        Ok(())
    };
    let waiter = job.hooked(tally.hook());
    tokio::try_join!(waiter.finds_it_free(), unblock).map(drop)
}

async fn it_stops_a_heartbeat_and_not_a_session(cx: &Context) -> Result<()> {
    let session = cx.named("session").timeout(TIMEOUT).acquire().await?;
    let beating = cx.named("beating").by(Way::Heartbeat).quick().acquire().await?;
    let _blocker = cx.block("dblock_locks").await?;
    within(QUICK + SOON, "the holder to give up", beating.lost()).await?;
    // Its row cannot be cleared, which is no reason to doubt the lock.
    session.release().await?;
    cx.named("session").set("no-report", true).finds_it_free().await
}
