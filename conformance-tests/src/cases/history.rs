//! What the journal records, and keeps.

use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, ensure};
use dblock::{ErrorKind, Outcome, Verdict};

use super::once::runs;
use crate::harness::{Context, Log, Process, Role, Way, failure, until};

cases![
    only_a_recorded_run_creates_the_table,
    each_run_is_listed_newest_first_and_told_to_the_next,
    a_killed_run_has_died_at_once,
    a_run_that_cannot_be_recorded_does_not_start,
    an_end_that_cannot_be_recorded_is_no_success,
    old_runs_go_but_no_success_that_may_be_asked_for,
];

async fn only_a_recorded_run_creates_the_table(cx: &Context) -> Result<()> {
    let (locker, mut sql) = (cx.changelog().locker()?, cx.sql().await?);
    let guard = locker.changelog().acquire().await?;
    ensure!(guard.previous().is_none());
    guard.release().await?;
    ensure!(locker.history(9).await?.is_empty() && !sql.has_table("dblock_runs").await?);
    ensure!(runs(locker.changelog().recorded()).await? && sql.has_table("dblock_runs").await?);
    Ok(())
}

async fn each_run_is_listed_newest_first_and_told_to_the_next(cx: &Context) -> Result<()> {
    for way in Way::ALL {
        let name = format!("{way:?}");
        let lock = cx.named(&name).by(way).set("owner", "deploy@web-3").lock()?.program("migrate");
        let (job, mut previous) = (lock.clone().recorded(), None);
        for (outcome, code) in
            [(Outcome::Failed, 3), (Outcome::Succeeded, 0), (Outcome::Failed, -1)]
        {
            let guard = job.acquire().await?.context("skipped")?.with_exit_code(code);
            ensure!((guard.previous(), guard.held().previous()) == (previous, previous));
            let running = lock.history(1).await?.remove(0);
            ensure!(
                (running.outcome, running.ended, Some(running.tag))
                    == (Outcome::Running, None, guard.tag())
            );
            if code == 0 {
                guard.release().await?
            } else {
                guard.abort().await?
            }
            previous = Some(outcome);
        }
        let listed = lock.history(9).await?;
        ensure!(listed.iter().map(|run| run.exit_code).eq([-1, 0, 3].map(Some)), "{listed:?}");
        let run = &listed[1];
        let texts = [&run.owner, &run.program, &run.once].map(Option::as_deref);
        ensure!(run.lock == name && texts == [Some("deploy@web-3"), Some("migrate"), None]);
        let lately = SystemTime::now() - Duration::from_secs(600);
        ensure!(Some(lately) < run.started && run.started <= run.ended, "{run:?}");
    }
    let locker = cx.changelog().locker()?;
    let newest = locker.history(4).await?.into_iter().map(|run| run.lock).collect::<Vec<_>>();
    ensure!(newest == ["Lease", "Lease", "Lease", "Heartbeat"], "{newest:?}");
    ensure!(locker.all(["Session", "Table"]).history(usize::MAX).await?.len() == 6);
    ensure!(locker.history(0).await?.is_empty());
    Ok(())
}

async fn a_killed_run_has_died_at_once(cx: &Context) -> Result<()> {
    for contender in cx.both_kinds() {
        let (lock, log) = (contender.lock()?, Log::new()?);
        let mut holder =
            Process::start(&contender.set("owner", "gone"), Role::HoldRecorded).await?;
        holder.hear().await?;
        let outcome = async || anyhow::Ok(lock.history(1).await?[0].outcome);
        ensure!(outcome().await? == Outcome::Running);
        holder.kill().await?;
        until("the run to have died", async || Ok(outcome().await? == Outcome::Died)).await?;
        let locker = contender.locker()?;
        let next = log.record(contender.lock_from(&locker).recorded().acquire()).await?;
        ensure!(next.and_then(|guard| guard.previous()) == Some(Outcome::Died));
        locker.close().await;
        let said = log.text()?;
        ensure!(said.matches("from a dead run: gone").count() == 1, "{said}");
        ensure!(lock.history(2).await?[1].ended.is_none());
    }
    Ok(())
}

async fn a_run_that_cannot_be_recorded_does_not_start(cx: &Context) -> Result<()> {
    let stranger = cx.named("job").url(cx.stranger_url().await?);
    // First it may not create the table, and then it may not use it.
    for _ in 0..2 {
        let job = stranger.lock()?.once("v1");
        let error = failure(ErrorKind::PermissionDenied, job.acquire().await)?;
        ensure!(error.to_string().to_lowercase().contains("dblock_runs"), "{error}");
        let checks = job.diagnose().await?;
        ensure!(checks.iter().any(|check| check.verdict == Verdict::Failed), "{checks:?}");
        ensure!(runs(cx.named("job").lock()?.recorded()).await?);
    }
    Ok(())
}

async fn an_end_that_cannot_be_recorded_is_no_success(cx: &Context) -> Result<()> {
    let (lock, mut sql) = (cx.named("job").lock()?, cx.sql().await?);
    let guard = lock.clone().once("v1").acquire().await?.context("skipped")?;
    // As a successor would, if the lock went just after it was last confirmed.
    sql.execute("UPDATE {runs} SET outcome = 'died'", &[]).await?;
    let error = failure(ErrorKind::Unavailable, guard.release().await)?;
    ensure!(error.to_string().contains("the journal may lack the run's end"), "{error}");
    ensure!(runs(lock.once("v1")).await?);
    Ok(())
}

async fn old_runs_go_but_no_success_that_may_be_asked_for(cx: &Context) -> Result<()> {
    let (lock, mut sql) = (cx.named("job").lock()?, cx.sql().await?);
    let fail = async |job: dblock::Job| {
        anyhow::Ok(job.acquire().await?.context("skipped")?.abort().await?)
    };
    ensure!(runs(cx.named("other").lock()?.recorded()).await?);
    fail(lock.clone().once("v1")).await?;
    for job in [lock.clone().once("v1"), lock.clone().recorded(), lock.clone().recorded()] {
        ensure!(runs(job).await?);
    }
    for _ in 0..4 {
        fail(lock.clone().recorded()).await?;
    }
    for (from, to) in [(6, 100), (7, 101), (8, 10_099)] {
        sql.execute(
            &format!("UPDATE {{runs}} SET run_number = {to} WHERE run_number = {from}"),
            &[],
        )
        .await?;
    }
    fail(lock.clone().recorded()).await?;
    let kept = sql.values("SELECT run_number FROM {runs} ORDER BY run_number").await?;
    ensure!(kept == ["1", "2", "4", "101", "10099", "10100"], "{kept:?}");
    ensure!(!runs(lock.once("v1")).await?);
    Ok(())
}
