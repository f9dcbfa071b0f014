//! Promise 3: the holder is told, and only when it is true.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use dblock::ErrorKind;
use dblock::adapter::NativeLock;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::harness::{Call, Context, QUICK, SOON, Tally, failure, require, soon, within};
use crate::servers::Family;

cases![
    a_holder_that_is_cut_off_gives_up_before_its_successor_starts,
    a_short_silence_costs_nothing,
    a_broken_connection_is_final,
    a_holder_whose_session_is_ended_is_told,
    an_ended_session_is_reported_without_a_ping,
    a_holder_whose_lock_file_is_replaced_is_told,
    work_is_dropped_when_the_lock_is_lost,
    a_blocked_runtime_keeps_its_lock,
];

pub(super) const NO_END_SESSIONS: &str = "one session cannot end another";

async fn a_holder_that_is_cut_off_gives_up_before_its_successor_starts(cx: &Context) -> Result<()> {
    let ((relay, url), job) = (cx.relay()?, cx.named("job"));
    let guard = job.quick().url(url).acquire().await?;
    let waiter = job.queue().await?;
    relay.silence();
    within(QUICK + SOON, "the holder to give up", guard.lost()).await?;
    let safe_until = Instant::now() + guard.safe_for().context("the lock has no time limit")?;
    if !cx.capabilities().await?.idle_limit {
        relay.cut();
        return waiter.granted().await.map(drop);
    }
    let successor = waiter.outcome(QUICK + SOON).await??;
    ensure!(Instant::now() >= safe_until, "the server handed the lock on in the holder's time");
    relay.restore();
    failure(ErrorKind::Lost, guard.release().await)?;
    ensure!(job.sole_holder().await?.tag == successor.tag());
    Ok(())
}

async fn a_short_silence_costs_nothing(cx: &Context) -> Result<()> {
    let ((relay, url), job) = (cx.relay()?, cx.named("job"));
    let guard = job.url(url).acquire().await?;
    relay.silence();
    sleep(Duration::from_millis(2500)).await;
    relay.restore();
    job.finds_it_busy().await?;
    Ok(guard.release().await?)
}

async fn a_broken_connection_is_final(cx: &Context) -> Result<()> {
    let ((relay, url), job, tally) = (cx.relay()?, cx.named("job"), Tally::default());
    let guard = job.url(url).hooked(tally.hook()).acquire().await?;
    relay.cut();
    soon("the holder to be told", guard.lost()).await?;
    ensure!(guard.safe_for() == Some(Duration::ZERO));
    job.finds_it_free().await?;
    failure(ErrorKind::Lost, guard.release().await)?;
    ensure!(tally.count(Call::Connect) == 1, "a holder never reconnects");
    Ok(())
}

pub(super) async fn end_holder(cx: &Context, name: &str) -> Result<()> {
    let mut sql = cx.sql().await?;
    let holders = sql.session.holders(&sql.key(name)).await?.sessions;
    ensure!(holders.len() == 1, "expected one holder: {holders:?}");
    Ok(sql.session.end_session(&holders[0]).await?)
}

pub(super) async fn a_holder_whose_session_is_ended_is_told(cx: &Context) -> Result<()> {
    require(cx.capabilities().await?.end_sessions, NO_END_SESSIONS)?;
    let guard = cx.named("job").acquire().await?;
    end_holder(cx, "job").await?;
    let loss = soon("the holder to be told", guard.lost()).await?;
    ensure!(loss.kind() == ErrorKind::Lost && loss.to_string().contains("\"job\""), "{loss}");
    failure(ErrorKind::Lost, guard.check())?;
    cx.named("job").finds_it_free().await
}

async fn an_ended_session_is_reported_without_a_ping(cx: &Context) -> Result<()> {
    require(cx.capabilities().await?.reports_end, "only a ping shows that a session has ended")?;
    let mut holder = cx.sql().await?;
    let lock = NativeLock::exclusive(holder.key("job"));
    ensure!(holder.session.lock(std::slice::from_ref(&lock), Duration::ZERO).await? == 1);
    end_holder(cx, "job").await?;
    soon("the session to report its end", holder.session.ended()).await?;
    ensure!(holder.session.ping(Some(&lock)).await.is_err(), "a session never reconnects");
    Ok(())
}

pub(super) async fn remove_lock_file(cx: &Context) -> Result<()> {
    let file = cx.sql().await?.values("SELECT file FROM pragma_database_list").await?.concat();
    let lock_file = PathBuf::from(format!("{file}.dblock"));
    std::fs::remove_file(&lock_file).with_context(|| lock_file.display().to_string())
}

pub(super) async fn a_holder_whose_lock_file_is_replaced_is_told(cx: &Context) -> Result<()> {
    require(cx.family() == Family::Sqlite, "the server has no lock file")?;
    let guard = cx.named("job").acquire().await?;
    remove_lock_file(cx).await?;
    let _successor = cx.named("job").acquire().await?;
    soon("the holder to be told", guard.lost()).await.map(drop)
}

async fn work_is_dropped_when_the_lock_is_lost(cx: &Context) -> Result<()> {
    let (relay, url) = cx.relay()?;
    let (_never, endless) = oneshot::channel::<()>();
    let lock = cx.named("job").url(url).lock()?;
    let work = async {
        relay.cut();
        endless.await
    };
    failure(ErrorKind::Lost, soon("the work to be stopped", lock.run(work)).await?).map(drop)
}

async fn a_blocked_runtime_keeps_its_lock(cx: &Context) -> Result<()> {
    let job = cx.named("job").quick();
    let lock = job.lock()?;
    let holder = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let blocks = async { std::thread::sleep(QUICK + QUICK / 4) };
        runtime.block_on(async {
            let guard = lock.acquire().await?;
            blocks.await;
            guard.check()?;
            anyhow::Ok(guard)
        })
    });
    // The guard outlives the runtime that it was taken on, too.
    let guard = holder.await??;
    job.finds_it_busy().await?;
    Ok(guard.release().await?)
}
