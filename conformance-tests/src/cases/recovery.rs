//! Promise 2: never stuck.

use anyhow::{Result, bail, ensure};
use dblock::ErrorKind;
use tokio::time::sleep;

use crate::harness::{Context, Process, QUICK, SOON, require, until};

cases![
    a_killed_holder_frees_the_lock,
    a_killed_waiter_is_not_in_the_way,
    a_frozen_holder_frees_the_lock_at_the_timeout,
    a_frozen_waiter_frees_the_lock_that_it_is_granted,
    without_an_idle_limit_a_frozen_holder_keeps_the_lock,
    a_holder_that_was_frozen_knows_on_waking,
];

const NO_IDLE_LIMIT: &str = "the server has no idle limit";

async fn a_killed_holder_frees_the_lock(cx: &Context) -> Result<()> {
    for contender in cx.both_kinds() {
        let mut holder = Process::holding(&contender).await?;
        let waiter = contender.queue().await?;
        holder.kill().await?;
        let successor = waiter.granted().await?;
        ensure!(contender.sole_holder().await?.tag == successor.tag());
    }
    Ok(())
}

async fn a_killed_waiter_is_not_in_the_way(cx: &Context) -> Result<()> {
    let job = cx.named("job");
    let guard = job.acquire().await?;
    Process::waiting(&job).await?.kill().await?;
    guard.release().await?;
    job.finds_it_free().await
}

async fn a_frozen_holder_frees_the_lock_at_the_timeout(cx: &Context) -> Result<()> {
    require(cx.capabilities().await?.idle_limit, NO_IDLE_LIMIT)?;
    let mut holder = Process::holding(&cx.changelog().quick()).await?;
    let waiter = cx.changelog().queue().await?;
    holder.freeze().await?;
    let successor = waiter.outcome(QUICK + SOON).await??;
    ensure!(!holder.thaw_and_check().await?, "two holders: the thawed one believes in its lock");
    holder.kill().await?;
    ensure!(cx.changelog().sole_holder().await?.tag == successor.tag());
    Ok(())
}

async fn a_frozen_waiter_frees_the_lock_that_it_is_granted(cx: &Context) -> Result<()> {
    require(cx.capabilities().await?.idle_limit, NO_IDLE_LIMIT)?;
    let job = cx.named("job");
    let (mut sql, key) = (cx.sql().await?, cx.sql().await?.key("job"));
    // A freeze can fall between two waits in the server, and then the lock is granted to nobody.
    for _ in 0..20 {
        let guard = job.acquire().await?;
        let waiter = Process::waiting(&job.quick()).await?;
        let is_queued = async || Ok(sql.session.holders(&key).await?.waiters != Some(0));
        until("the waiter to wait in the server", is_queued).await?;
        waiter.freeze().await?;
        guard.release().await?;
        match job.lock()?.wait(QUICK / 4).acquire().await {
            Ok(guard) => guard.release().await?,
            Err(error) => {
                ensure!(error.kind() == ErrorKind::TimedOut, "{error}");
                return Ok(job.lock()?.wait(QUICK + SOON).acquire().await?.release().await?);
            }
        }
    }
    bail!("the frozen waiter was never granted the lock")
}

async fn without_an_idle_limit_a_frozen_holder_keeps_the_lock(cx: &Context) -> Result<()> {
    require(!cx.capabilities().await?.idle_limit, "the server has an idle limit")?;
    let mut holder = Process::holding(&cx.named("job").quick()).await?;
    holder.freeze().await?;
    cx.named("job").waits_in_vain(QUICK + QUICK / 4).await?;
    holder.kill().await?;
    cx.named("job").finds_it_free().await
}

async fn a_holder_that_was_frozen_knows_on_waking(cx: &Context) -> Result<()> {
    let mut patient = Process::holding(&cx.named("other")).await?;
    let mut holder = Process::holding(&cx.named("job").quick()).await?;
    patient.freeze().await?;
    holder.freeze().await?;
    sleep(QUICK * 2 / 3).await;
    ensure!(
        patient.thaw_and_check().await?,
        "a freeze well within the timeout should cost nothing"
    );
    ensure!(!holder.thaw_and_check().await?, "the holder should have given up");
    Ok(())
}
