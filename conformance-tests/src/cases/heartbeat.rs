//! Strategy `table` with a heartbeat.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use dblock::adapter::{Fault, FaultKind};
use futures_util::future::try_join_all;
use tokio::time::timeout;

use crate::harness::{Call, Contender, Context, Hook, Point, Process, QUICK, SOON, Turns, Way};
use crate::harness::{alone, soon, until, within};

cases![
    processes_race_to_add_the_column,
    a_holder_keeps_writing_fresh_beats,
    of_many_waiters_one_takes_over,
    the_longer_of_the_two_timeouts_counts,
    a_beat_left_by_an_earlier_run_does_not_count,
    a_holder_that_is_cut_off_gives_up_before_its_successor_starts,
    a_beat_is_retried_on_a_new_connection,
    a_holder_that_cannot_beat_gives_up,
    a_beat_that_matches_no_row_is_loss,
    a_thawed_holder_leaves_its_successor_alone,
];

fn beating(cx: &Context) -> Contender {
    cx.changelog().by(Way::Heartbeat).quick()
}

async fn processes_race_to_add_the_column(cx: &Context) -> Result<()> {
    cx.changelog().by(Way::Table).finds_it_free().await?;
    Turns::of(vec![cx.changelog().by(Way::Heartbeat); 6]).keep_to(alone).await?;
    let mut sql = cx.sql().await?;
    ensure!(sql.has_heartbeat_column().await?);
    ensure!(sql.liquibase_locks("stock").await?);
    Ok(())
}

async fn a_holder_keeps_writing_fresh_beats(cx: &Context) -> Result<()> {
    let (guard, mut sql, mut beats) = (beating(cx).acquire().await?, cx.sql().await?, Vec::new());
    let has_seen_three = async || {
        beats.extend(sql.values("SELECT heartbeat FROM {changelog}").await?);
        beats.sort();
        beats.dedup();
        Ok(beats.len() >= 3)
    };
    until("three different beats", has_seen_three).await?;
    Ok(guard.release().await?)
}

async fn of_many_waiters_one_takes_over(cx: &Context) -> Result<()> {
    Process::holding(&beating(cx)).await?.kill().await?;
    Ok(beating(cx).one_of_many_gets_it(2 * QUICK).await?.check()?)
}

async fn the_longer_of_the_two_timeouts_counts(cx: &Context) -> Result<()> {
    let (short, long) = (QUICK / 2, QUICK + QUICK / 4);
    let takes_over = async |(name, holder, waiter)| {
        let job = cx.named(name).by(Way::Heartbeat);
        Process::holding(&job.timeout(holder)).await?.kill().await?;
        let started = Instant::now();
        let _guard = job.timeout(waiter).lock()?.wait(long + SOON).acquire().await?;
        ensure!(started.elapsed() >= long, "{name} was taken over early");
        Ok(())
    };
    try_join_all([("a", short, long), ("b", long, short)].map(takes_over)).await.map(drop)
}

/// Liquibase knows nothing of the column, so the last beat stays beside its own stamp.
async fn a_beat_left_by_an_earlier_run_does_not_count(cx: &Context) -> Result<()> {
    let mut sql = cx.sql().await?;
    beating(cx).finds_it_free().await?;
    ensure!(sql.values("SELECT heartbeat FROM {changelog}").await? != ["NULL"]);
    ensure!(sql.liquibase_locks("stock").await?);
    beating(cx).waits_in_vain(QUICK + QUICK / 4).await.map(drop)
}

async fn a_holder_that_is_cut_off_gives_up_before_its_successor_starts(cx: &Context) -> Result<()> {
    let (relay, url) = cx.relay()?;
    let locker = beating(cx).url(url).locker()?;
    let guard = locker.changelog().acquire().await?;
    let waiter = beating(cx).queue().await?;
    relay.silence();
    within(QUICK + SOON, "the holder to give up", guard.lost()).await?;
    let safe_until = Instant::now() + guard.safe_for().context("the lock has no time limit")?;
    let successor = waiter.outcome(QUICK + SOON).await??;
    ensure!(Instant::now() >= safe_until, "the row was taken in the holder's time");
    relay.restore();
    drop(guard);
    within(QUICK + SOON, "the old holder to clear what it can", locker.close()).await?;
    Ok(successor.release().await?)
}

async fn a_beat_is_retried_on_a_new_connection(cx: &Context) -> Result<()> {
    let (relay, url) = cx.relay()?;
    let guard = beating(cx).url(url).acquire().await?;
    relay.cut();
    beating(cx).waits_in_vain(QUICK + QUICK / 4).await?;
    Ok(guard.release().await?)
}

async fn a_holder_that_cannot_beat_gives_up(cx: &Context) -> Result<()> {
    let is_broken = Arc::new(AtomicBool::new(false));
    let flag = is_broken.clone();
    let hook = Hook::new(move |point| {
        let fails = point == Point::Before(Call::Execute) && flag.load(Ordering::SeqCst);
        async move { if fails { Err(Fault::new(FaultKind::Other, "the disk is full")) } else { Ok(()) } }
    });
    let guard = beating(cx).hooked(hook).acquire().await?;
    let waiter = beating(cx).queue().await?;
    is_broken.store(true, Ordering::SeqCst);
    let _successor = waiter.outcome(QUICK + SOON).await??;
    ensure!(guard.check().is_err(), "two holders");
    Ok(())
}

async fn a_beat_that_matches_no_row_is_loss(cx: &Context) -> Result<()> {
    let guard = cx.changelog().by(Way::Heartbeat).set("heartbeat-rate", "200ms").acquire().await?;
    cx.sql().await?.liquibase_unlocks().await?;
    soon("the holder to be told", guard.lost()).await.map(drop)
}

async fn a_thawed_holder_leaves_its_successor_alone(cx: &Context) -> Result<()> {
    let mut holder = Process::holding(&beating(cx)).await?;
    // SQLite's file stays locked if its writer is frozen in the middle of a beat.
    let is_frozen_between_beats = async || {
        holder.freeze().await?;
        let mut sql = cx.sql().await?;
        let write = sql.execute("UPDATE {changelog} SET LOCKED = LOCKED", &[]);
        match timeout(QUICK / 4, write).await {
            Ok(written) => written.map(|_| true),
            Err(_) => holder.thaw().map(|()| false),
        }
    };
    until("a freeze between two beats", is_frozen_between_beats).await?;
    let successor = beating(cx).lock()?.wait(QUICK + SOON).acquire().await?;
    ensure!(!holder.thaw_and_check().await?, "two holders: the thawed one believes in its lock");
    holder.release().await?;
    Ok(successor.release().await?)
}
