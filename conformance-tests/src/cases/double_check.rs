//! Not locking: strategy `none`, and work that turns out to be done.

use std::cell::Cell;
use std::collections::HashSet;

use anyhow::{Result, anyhow, ensure};
use futures_util::future::try_join_all;
use tokio::sync::{Barrier, mpsc};

use crate::harness::{Call, Context, Log, Tally, soon, until};

cases![
    strategy_none_warns_and_opens_no_connection,
    nobody_queues_for_work_that_is_done,
    of_many_with_the_same_work_one_does_it,
    waiters_check_side_by_side_once_the_holder_has_finished,
    work_that_fails_frees_the_lock,
];

async fn strategy_none_warns_and_opens_no_connection(cx: &Context) -> Result<()> {
    let (tally, log) = (Tally::default(), Log::new()?);
    let none = cx.changelog().set("strategy", "none").hooked(tally.hook());
    let nothing = log.record(none.acquire()).await?;
    let real = cx.changelog().acquire().await?;
    none.finds_it_free().await?;
    nothing.release().await?;
    ensure!(cx.changelog().sole_holder().await?.tag == real.tag());
    ensure!(log.warnings()?.len() == 1, "{}", log.text()?);
    ensure!(tally.count(Call::Connect) == 0);
    Ok(())
}

async fn nobody_queues_for_work_that_is_done(cx: &Context) -> Result<()> {
    let (_guard, lock) = (cx.changelog().acquire().await?, cx.changelog().lock()?);
    let skipped = lock.run_unless(|| async { anyhow::Ok(true) }, async { Ok("worked") });
    ensure!(soon("the check", skipped).await??.is_none());
    Ok(())
}

async fn of_many_with_the_same_work_one_does_it(cx: &Context) -> Result<()> {
    let (checks, runs, instances) = (Cell::new(0), Cell::new(0), 4);
    let guard = cx.changelog().acquire().await?;
    let instance = async |_| {
        let is_done = || async {
            checks.set(checks.get() + 1);
            anyhow::Ok(runs.get() > 0)
        };
        let work = async {
            cx.changelog().finds_it_busy().await?;
            runs.set(runs.get() + 1);
            Ok(())
        };
        cx.changelog().lock()?.run_unless(is_done, work).await
    };
    let let_them_in = async {
        until("every first check", async || Ok(checks.get() == instances)).await?;
        Ok(guard.release().await?)
    };
    let (outcomes, ()) = tokio::try_join!(try_join_all((0..instances).map(instance)), let_them_in)?;
    ensure!((runs.get(), outcomes.iter().flatten().count()) == (1, 1));
    Ok(())
}

async fn waiters_check_side_by_side_once_the_holder_has_finished(cx: &Context) -> Result<()> {
    let (instances, is_finished) = (5, Cell::new(false));
    let (guard, all_checking) = (cx.changelog().acquire().await?, Barrier::new(instances));
    let (seen, mut sightings) = mpsc::unbounded_channel();
    let instance = async |number| {
        let is_done = || async {
            if !is_finished.get() {
                return Ok(false);
            }
            soon("the other checks", all_checking.wait()).await.map(|_| true)
        };
        let seen = seen.clone();
        let lock = cx.changelog().lock()?.on_wait(move |_| _ = seen.send(number));
        lock.run_unless(is_done, async { Ok(()) }).await
    };
    let finish = async {
        let mut waiters = HashSet::new();
        while waiters.len() < instances {
            waiters.extend(soon("every instance to wait", sightings.recv()).await?);
        }
        is_finished.set(true);
        Ok(guard.release().await?)
    };
    let (outcomes, ()) = tokio::try_join!(try_join_all((0..instances).map(instance)), finish)?;
    ensure!(outcomes.iter().all(Option::is_none));
    Ok(())
}

async fn work_that_fails_frees_the_lock(cx: &Context) -> Result<()> {
    let lock = cx.changelog().lock()?;
    let work = async { Err::<(), _>(anyhow!("bad changeset")) };
    let outcome = lock.run_unless(|| async { Ok(false) }, work).await;
    ensure!(outcome.is_err_and(|error| error.to_string() == "bad changeset"));
    cx.changelog().finds_it_free().await
}
