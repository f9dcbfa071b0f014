//! A server that stops takes its session locks along, and keeps its rows.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dblock::ErrorKind;

use crate::harness::{Context, QUICK, SOON, Way, failure, require, soon};
use crate::servers::{Family, Stop};

cases![; alone: the_lock_moves_on_after_a_restart, the_lock_moves_on_after_a_crash];

pub(super) const NO_RESTART: &str = "there is no way to restart this server";
/// Longer than any restart takes.
const RESTART: Duration = Duration::from_secs(900);

async fn the_lock_moves_on_after_a_restart(cx: &Context) -> Result<()> {
    the_lock_moves_on(cx, Stop::Clean).await
}

async fn the_lock_moves_on_after_a_crash(cx: &Context) -> Result<()> {
    the_lock_moves_on(cx, Stop::Crash).await
}

async fn the_lock_moves_on(cx: &Context, stop: Stop) -> Result<()> {
    require(cx.server.can_restart(), NO_RESTART)?;
    let guard = cx.changelog().timeout(2 * QUICK).acquire().await?;
    let waiter = cx.changelog().timeout(2 * QUICK).time("wait", RESTART).queue().await?;
    let idle = cx.named("idle").lock()?;
    idle.acquire().await?.release().await?;
    let leased = cx.named("leased").by(Way::Lease).time("ttl", RESTART);
    let lease = leased.acquire().await?;

    let restarted = Instant::now();
    cx.server.restart(stop).await?;

    soon("the holder to be told", guard.lost()).await?;
    // A pooler waits for a while before it tries the server again.
    let granted = waiter.outcome(2 * SOON).await??;
    failure(ErrorKind::Lost, guard.release().await)?;
    // A server that is shutting down may have granted the lock just before it ended that session too.
    let has_waited = restarted.elapsed() >= 2 * QUICK;
    let shows_restarts = !matches!(cx.family(), Family::Oracle | Family::Other);
    let is_too_soon = shows_restarts && !has_waited && granted.check().is_ok();
    ensure!(!is_too_soon, "the old holder might not have heard yet");
    drop(granted);
    let successor = cx.changelog().lock()?.wait(RESTART).acquire().await?;
    ensure!(cx.changelog().sole_holder().await?.tag == successor.tag());
    idle.acquire().await?.release().await?;
    leased.finds_it_busy().await?;
    Ok(lease.release().await?)
}
