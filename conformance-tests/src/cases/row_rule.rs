//! The row rule: what wrote a row decides when anyone, on any strategy, may replace it.

use std::time::Duration;

use anyhow::{Result, ensure};
use dblock::ErrorKind;
use dblock::State;

use crate::harness::{Context, Process, QUICK, STOCK_LOCKS, Way, failure, soon};

cases![
    a_foreign_row_is_waited_for,
    a_stamp_of_an_unknown_version_is_foreign,
    a_foreign_row_can_be_ignored,
    a_row_is_judged_by_the_key_that_it_names,
    a_session_holder_outlives_its_row,
    a_row_that_is_held_up_does_not_hold_up_the_caller,
    a_claim_that_was_held_up_does_not_commit_later,
];

const STOCK: &str = "web-1 (10.0.0.7)";

async fn a_foreign_row_is_waited_for(cx: &Context) -> Result<()> {
    let mut sql = cx.sql().await?;
    cx.create_liquibases_table().await?;
    for way in [Way::Session, Way::Table, Way::Heartbeat] {
        let changelog = cx.changelog().by(way);
        ensure!(sql.liquibase_locks(STOCK).await?);
        let error = changelog.finds_it_busy().await?.to_string();
        ensure!(error.contains(STOCK) && error.contains("`Lock::force_clear_holder`"), "{error}");
        ensure!(error.contains("`ignore-table-lock`") == (way == Way::Session), "{error}");
        let waiter = changelog.queue().await?;
        ensure!(sql.rows().await? == [STOCK]);
        sql.liquibase_unlocks().await?;
        waiter.granted().await?.release().await?;
    }
    Ok(())
}

async fn a_stamp_of_an_unknown_version_is_foreign(cx: &Context) -> Result<()> {
    cx.create_liquibases_table().await?;
    let mut sql = cx.sql().await?;
    let guard = cx.changelog().acquire().await?;
    let ours = sql.rows().await?.concat();
    guard.release().await?;
    ensure!(sql.liquibase_locks(&ours.replace("#dblock:1:", "#dblock:2:")).await?);
    cx.changelog().finds_it_busy().await?;
    ensure!(cx.changelog().sole_holder().await?.state == State::Unverified);
    sql.liquibase_unlocks().await?;
    // The same text in the known version is a stale report.
    ensure!(sql.liquibase_locks(&ours).await?);
    cx.changelog().finds_it_free().await
}

async fn a_foreign_row_can_be_ignored(cx: &Context) -> Result<()> {
    let mut sql = cx.sql().await?;
    cx.create_liquibases_table().await?;
    ensure!(sql.liquibase_locks(STOCK).await?);
    let moved_over = cx.changelog().set("ignore-table-lock", true);
    let guard = moved_over.acquire().await?;
    moved_over.finds_it_busy().await?;
    guard.release().await?;
    ensure!(sql.rows().await? == [STOCK]);
    Ok(())
}

/// Two default schemas with one table between them share a row, and not a key.
async fn a_row_is_judged_by_the_key_that_it_names(cx: &Context) -> Result<()> {
    cx.create_liquibases_table().await?;
    let home = cx.sql().await?.scope.schema;
    let elsewhere = cx.changelog().set("schema", format!("{home}_2")).set("table-schema", home);
    let mut holder = Process::holding(&elsewhere).await?;
    cx.changelog().finds_it_busy().await?;
    ensure!(cx.changelog().sole_holder().await?.state == State::Held);
    holder.kill().await?;
    cx.changelog().finds_it_free().await
}

async fn a_session_holder_outlives_its_row(cx: &Context) -> Result<()> {
    cx.create_liquibases_table().await?;
    let mut sql = cx.sql().await?;
    let guard = cx.changelog().acquire().await?;
    sql.liquibase_unlocks().await?;
    cx.changelog().waits_in_vain(Duration::from_millis(1200)).await?;
    ensure!(sql.liquibase_locks(STOCK).await?);
    guard.release().await?;
    ensure!(sql.rows().await? == [STOCK], "a release clears only its own row");

    let guard = cx.named("job").acquire().await?;
    sql.execute("DROP TABLE {locks}", &[]).await?;
    for way in Way::ALL {
        cx.named("job").by(way).finds_it_busy().await?;
    }
    guard.release().await?;
    cx.named("job").finds_it_free().await
}

/// Someone's open transaction has the row, as a Liquibase that is frozen before its commit does.
async fn a_row_that_is_held_up_does_not_hold_up_the_caller(cx: &Context) -> Result<()> {
    cx.create_liquibases_table().await?;
    let stock = cx.uncommitted(STOCK_LOCKS, &[STOCK]).await?;
    let changelog = cx.changelog().quick();
    let outcome = soon("the wait to end", changelog.lock()?.wait(QUICK / 2).acquire()).await?;
    failure(ErrorKind::Unavailable, outcome)?;
    ensure!(changelog.set("no-report", true).status().await? == []);
    stock.end().await;
    changelog.finds_it_free().await
}

/// A plain `table` row that was written after its claimant had left would stick.
async fn a_claim_that_was_held_up_does_not_commit_later(cx: &Context) -> Result<()> {
    let job = cx.named("job").by(Way::Table).quick();
    let guard = job.acquire().await?;
    let id = cx.sql().await?.values("SELECT lock_id FROM {locks}").await?.concat();
    guard.release().await?;
    cx.create_liquibases_table().await?;
    let insert =
        "INSERT INTO {locks} (lock_id, slot, lock_name, lockedby) VALUES ({1}, '1', 'job', 'x')";
    let changelog = cx.changelog().by(Way::Table).quick();
    for (contender, statement, value) in [(job, insert, &*id), (changelog, STOCK_LOCKS, STOCK)] {
        let other = cx.uncommitted(statement, &[value]).await?;
        let lock = contender.lock()?.wait(QUICK / 2);
        failure(ErrorKind::Unavailable, soon("the wait to end", lock.acquire()).await?)?;
        other.end().await;
        contender.finds_it_free().await?;
    }
    Ok(())
}
