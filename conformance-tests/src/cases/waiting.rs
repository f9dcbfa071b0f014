//! Waiting: its limits, what the waiter is told, and what it survives.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use dblock::{ErrorKind, State};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::harness::{Call, Context, Hook, Point, QUICK, SOON, Tally, failure, soon, until};

cases![
    a_busy_error_names_the_holder,
    a_wait_lasts_until_its_limit,
    a_release_lets_the_waiter_in,
    a_waiter_is_told_who_holds_the_lock,
    a_waiter_outlasts_the_idle_limit,
    a_waiter_reconnects,
    a_waiter_outlasts_a_silence_that_starts_at_its_grant,
    a_waiter_keeps_to_its_limit_on_a_silent_network,
    a_first_connection_that_fails_is_final,
];

async fn a_busy_error_names_the_holder(cx: &Context) -> Result<()> {
    for contender in cx.both_kinds() {
        let guard = contender.set("owner", "deploy@web-3").acquire().await?;
        for limit in [Duration::ZERO, Duration::from_millis(100)] {
            let error = contender.waits_in_vain(limit).await?;
            ensure!(error.to_string().contains("held by deploy@web-3"), "{error}");
            ensure!(error.holders().len() == 1, "{error}");
            ensure!(error.holders()[0].session.as_deref() == guard.session());
        }
    }
    Ok(())
}

async fn a_wait_lasts_until_its_limit(cx: &Context) -> Result<()> {
    let job = cx.named("job");
    let _guard = job.acquire().await?;
    // MySQL rounds a wait to whole seconds, and to none at all below a half.
    for limit in [400, 1400].map(Duration::from_millis) {
        let started = Instant::now();
        soon("the wait to end", job.waits_in_vain(limit)).await??;
        ensure!(started.elapsed() >= limit);
    }
    Ok(())
}

async fn a_release_lets_the_waiter_in(cx: &Context) -> Result<()> {
    for contender in cx.both_kinds() {
        let guard = contender.acquire().await?;
        let mut waiter = contender.set("wait", "forever").queue().await?;
        sleep(Duration::from_millis(600)).await;
        waiter.still_waits()?;
        guard.release().await?;
        let successor = waiter.granted().await?;
        ensure!(contender.sole_holder().await?.tag == successor.tag());
    }
    Ok(())
}

async fn a_waiter_is_told_who_holds_the_lock(cx: &Context) -> Result<()> {
    let job = cx.named("job");
    let guard = job.acquire().await?;
    let (sender, mut reports) = mpsc::unbounded_channel();
    let lock = job.lock()?.on_wait(move |holders| drop(sender.send(holders.to_vec())));
    let two_reports = async {
        for _ in 0..2 {
            let holders = soon("a report", reports.recv()).await?.context("no report")?;
            let seen = holders.into_iter().map(|holder| (holder.state, holder.tag));
            ensure!(seen.collect::<Vec<_>>() == [(State::Held, guard.tag())]);
        }
        Ok(guard.release().await?)
    };
    tokio::try_join!(async { Ok(lock.acquire().await?) }, two_reports).map(drop)
}

async fn a_waiter_outlasts_the_idle_limit(cx: &Context) -> Result<()> {
    let (job, tally) = (cx.named("job"), Tally::default());
    let guard = job.acquire().await?;
    let mut waiter = job.quick().hooked(tally.hook()).queue().await?;
    sleep(QUICK + QUICK / 4).await;
    waiter.still_waits()?;
    ensure!(tally.count(Call::Connect) == 1, "the waiter lost its session");
    guard.release().await?;
    Ok(waiter.granted().await?.release().await?)
}

async fn a_waiter_reconnects(cx: &Context) -> Result<()> {
    let ((relay, url), job, tally) = (cx.relay()?, cx.named("job"), Tally::default());
    let guard = job.acquire().await?;
    let mut waiter = job.url(url).hooked(tally.hook()).queue().await?;
    relay.cut();
    until("a second connection", async || Ok(tally.count(Call::Connect) > 1)).await?;
    waiter.still_waits()?;
    guard.release().await?;
    let _successor = waiter.granted().await?;
    job.finds_it_busy().await.map(drop)
}

/// Behind a pooler the row is read on a second connection, whose silence can pass for a full pool.
async fn a_waiter_outlasts_a_silence_that_starts_at_its_grant(cx: &Context) -> Result<()> {
    let ((relay, url), tally) = (cx.relay()?, Tally::default());
    let (relay, counter) = (Arc::new(relay), tally.clone());
    // The network comes back only when the waiter has given that session up.
    let hook = Hook::new(move |point| {
        counter.note(point);
        match point {
            Point::After(Call::Lock) if counter.count(Call::Lock) == 1 => relay.silence(),
            Point::Before(Call::Connect) => relay.restore(),
            _ => {}
        }
        async { Ok(()) }
    });
    cx.named("job").quick().url(url).hooked(hook).finds_it_free().await?;
    ensure!(tally.count(Call::Connect) > 1, "the silence was never met");
    Ok(())
}

async fn a_waiter_keeps_to_its_limit_on_a_silent_network(cx: &Context) -> Result<()> {
    let ((relay, url), job) = (cx.relay()?, cx.named("job"));
    let _guard = job.acquire().await?;
    let waiter = job.url(url).time("wait", QUICK).queue().await?;
    relay.silence();
    failure(ErrorKind::Unavailable, waiter.outcome(QUICK + SOON).await?).map(drop)
}

async fn a_first_connection_that_fails_is_final(cx: &Context) -> Result<()> {
    let (relay, url) = cx.relay()?;
    relay.silence();
    let job = cx.named("job").url(url).set("wait", "forever").set("connect-timeout", "500ms");
    failure(ErrorKind::Unavailable, soon("the error", job.lock()?.acquire()).await?).map(drop)
}
