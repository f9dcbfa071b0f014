//! Promise 1: one holder.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use dblock::adapter::{Key, NativeLock};
use futures_util::future::try_join_all;
use tokio::time::sleep;

use crate::harness::{Context, Turns, UNKNOWN_FAMILY, alone, unsupported};
use crate::servers::Family;

cases![
    a_held_lock_keeps_others_out,
    the_native_lock_excludes_without_a_row,
    tasks_of_one_locker_take_turns,
    processes_take_turns_on_an_empty_database,
    processes_take_turns_while_some_are_killed,
    different_locks_do_not_block_each_other,
    different_databases_do_not_block_each_other,
    a_malformed_key_is_neither_granted_nor_busy,
    the_server_has_the_capabilities_of_its_family,
];

pub(super) async fn a_held_lock_keeps_others_out(cx: &Context) -> Result<()> {
    for contender in cx.both_kinds() {
        let lock = contender.lock()?;
        let guard = lock.acquire().await?;
        contender.finds_it_busy().await?;
        ensure!(lock.try_acquire().await?.is_none(), "a lock is not re-entrant");
        guard.release().await?;
        let successor = contender.lock()?.try_acquire().await?;
        ensure!(successor.is_some(), "the lock should be free as soon as release returns");
    }
    Ok(())
}

async fn the_native_lock_excludes_without_a_row(cx: &Context) -> Result<()> {
    for contender in cx.both_kinds() {
        let silent = contender.set("no-report", true);
        let guard = silent.acquire().await?;
        silent.finds_it_busy().await?;
        contender.finds_it_busy().await?;
        guard.release().await?;
        silent.finds_it_free().await?;
    }
    let mut sql = cx.sql().await?;
    ensure!(!sql.has_table("DATABASECHANGELOGLOCK").await?);
    ensure!(!sql.has_table("dblock_locks").await?);
    Ok(())
}

async fn tasks_of_one_locker_take_turns(cx: &Context) -> Result<()> {
    let (lock, is_taken) = (cx.named("job").lock()?, AtomicBool::new(false));
    let task = async || {
        for _ in 0..8 {
            let turn = async {
                ensure!(!is_taken.swap(true, Ordering::SeqCst), "two holders");
                sleep(Duration::from_millis(5)).await;
                is_taken.store(false, Ordering::SeqCst);
                Ok(())
            };
            lock.run(turn).await??;
        }
        anyhow::Ok(())
    };
    try_join_all((0..4).map(|_| task())).await.map(drop)
}

async fn processes_take_turns_on_an_empty_database(cx: &Context) -> Result<()> {
    Turns::of(vec![cx.changelog(); 8]).keep_to(alone).await?;
    // These do not exclude each other, so they race to create their table.
    Turns::of((0..6).map(|worker| cx.named(&format!("job {worker}")))).keep_to(|_| true).await?;
    ensure!(cx.sql().await?.rows().await? == [""; 0]);
    Ok(())
}

async fn processes_take_turns_while_some_are_killed(cx: &Context) -> Result<()> {
    for contender in cx.both_kinds() {
        Turns::of(vec![contender.clone(); 5]).with_deaths().keep_to(alone).await?;
        contender.finds_it_free().await?;
    }
    Ok(())
}

async fn different_locks_do_not_block_each_other(cx: &Context) -> Result<()> {
    let mut guards = Vec::new();
    let other_table = cx.changelog_in("other");
    for contender in [cx.changelog(), other_table, cx.named("a"), cx.named("b")] {
        guards.push(contender.acquire().await?);
    }
    Ok(guards.iter().try_for_each(|guard| guard.check())?)
}

async fn different_databases_do_not_block_each_other(cx: &Context) -> Result<()> {
    let other = cx.next_door().await?.database;
    for contender in cx.both_kinds() {
        let guard = contender.acquire().await?;
        ensure!(contender.url(other.url()).status().await? == []);
        contender.url(other.url()).finds_it_free().await?;
        guard.release().await?;
    }
    Ok(())
}

async fn a_malformed_key_is_neither_granted_nor_busy(cx: &Context) -> Result<()> {
    for text in [String::new(), "x".repeat(5000)] {
        let lock = NativeLock::exclusive(Key::new(text));
        let answer =
            cx.sql().await?.session.lock(std::slice::from_ref(&lock), Duration::ZERO).await;
        ensure!(answer.is_err(), "a key of {} bytes gave {answer:?}", lock.key.as_str().len());
    }
    Ok(())
}

/// Cases stand aside where a capability is missing, so one that went missing would hide failures.
async fn the_server_has_the_capabilities_of_its_family(cx: &Context) -> Result<()> {
    let expected = match cx.family() {
        Family::Postgres => (true, true, true),
        Family::MySql | Family::MariaDb => (false, true, true),
        Family::Sqlite => (true, false, false),
        Family::SqlServer | Family::Oracle => (true, false, true),
        Family::Other => return unsupported(UNKNOWN_FAMILY),
    };
    let found = cx.capabilities().await?;
    ensure!((found.shared, found.idle_limit, found.end_sessions) == expected);
    Ok(())
}
