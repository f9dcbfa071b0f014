//! A limit on how long the lock is held.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use dblock::{Error, ErrorKind, Outcome};

use crate::harness::{Context, failure, soon};

cases![hung_work_is_dropped_as_a_failed_run, an_overdue_guard_keeps_the_lock_and_is_no_success];

const LIMIT: Duration = Duration::from_millis(100);

async fn hung_work_is_dropped_as_a_failed_run(cx: &Context) -> Result<()> {
    for contender in cx.every_way() {
        let lock = contender.lock()?.max_hold(LIMIT);
        let job = lock.clone().once("v1");
        let hung = job.run(|_| std::future::pending::<Result<(), Error>>());
        failure(ErrorKind::Overdue, soon("the limit", hung).await?)?;
        ensure!(lock.history(1).await?[0].outcome == Outcome::Failed);
        contender.lock()?.try_acquire().await?.context("it is still held")?.release().await?;
    }
    Ok(())
}

async fn an_overdue_guard_keeps_the_lock_and_is_no_success(cx: &Context) -> Result<()> {
    let job = cx.named("job").lock()?.max_hold(LIMIT).once("v1");
    let guard = job.acquire().await?.context("skipped")?;
    ensure!(soon("the limit", guard.lost()).await?.kind() == ErrorKind::Overdue);
    failure(ErrorKind::Overdue, guard.check())?;
    cx.named("job").finds_it_busy().await?;
    failure(ErrorKind::Overdue, guard.release().await)?;
    let next = job.acquire().await?.context("an overdue run counted")?;
    ensure!(next.previous() == Some(Outcome::Failed));
    Ok(())
}
