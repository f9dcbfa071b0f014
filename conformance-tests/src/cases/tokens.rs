//! Fencing tokens: each is greater than the one before.

use anyhow::{Context as _, Result, ensure};
use dblock::{ErrorKind, State};

use super::restart::NO_RESTART;
use crate::harness::{
    Contender, Context, Process, QUICK, SOON, Turns, Way, alone, failure, require, until,
};
use crate::servers::Stop;

cases![
    tokens_rise_across_releases_and_strategies,
    tokens_rise_across_a_clear,
    tokens_rise_while_some_holders_are_killed,
    an_acquire_fails_if_its_token_cannot_be_stored;
    alone:
    tokens_rise_across_a_crash_of_the_server,
];

async fn draw(contender: &Contender) -> Result<u64> {
    let guard = contender.with_token().acquire().await?;
    let token = guard.token().context("there is no token")?;
    guard.release().await?;
    Ok(token)
}

fn rise(tokens: &[u64]) -> Result<()> {
    ensure!(tokens.len() > 1 && tokens.is_sorted_by(|a, b| a < b), "they do not rise: {tokens:?}");
    Ok(())
}

async fn tokens_rise_across_releases_and_strategies(cx: &Context) -> Result<()> {
    let (job, mut tokens) = (cx.named("job"), Vec::new());
    for way in Way::ALL.repeat(2) {
        tokens.push(draw(&job.by(way)).await?);
    }
    ensure!(job.acquire().await?.token().is_none());
    rise(&tokens)
}

async fn tokens_rise_across_a_clear(cx: &Context) -> Result<()> {
    let job = cx.named("job").with_token();
    let mut dead = Process::holding(&job).await?;
    dead.kill().await?;
    until("the row to be stale", async || Ok(job.sole_holder().await?.state == State::Stale))
        .await?;
    ensure!(job.locker()?.clear().await?.removed.len() == 1);
    let ousted = job.by(Way::Table).acquire().await?;
    ensure!(job.lock()?.force_clear().await?.removed.len() == 1);
    let earlier = dead.token.zip(ousted.token()).context("there is no token")?;
    rise(&[earlier.0, earlier.1, draw(&job).await?])
}

async fn tokens_rise_while_some_holders_are_killed(cx: &Context) -> Result<()> {
    rise(&Turns::of(vec![cx.named("job").with_token(); 6]).with_deaths().keep_to(alone).await?)
}

async fn an_acquire_fails_if_its_token_cannot_be_stored(cx: &Context) -> Result<()> {
    let (job, mut sql) = (cx.named("job"), cx.sql().await?);
    draw(&job).await?;
    let last = format!("UPDATE {{tokens}} SET token = {}", i64::MAX);
    ensure!(sql.execute(&last, &[]).await? == 1);
    let lock = job.with_token().lock()?;
    failure(ErrorKind::Database, lock.acquire().await)?;
    ensure!(job.status().await? == []);
    Ok(())
}

async fn tokens_rise_across_a_crash_of_the_server(cx: &Context) -> Result<()> {
    require(cx.server.can_restart(), NO_RESTART)?;
    let job = cx.named("job").with_token();
    let first = draw(&job).await?;
    // Nothing follows this grant, so no later commit can flush the token for it.
    let held = job.timeout(2 * QUICK).acquire().await?;
    cx.server.restart(Stop::Crash).await?;
    let after = job.lock()?.wait(2 * SOON).acquire().await?;
    let (held, after) = held.token().zip(after.token()).context("there is no token")?;
    rise(&[first, held, after])
}
