//! The row rule across every pair of strategies.

use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use futures_util::future::try_join_all;

use crate::harness::{Contender, Context, Process, QUICK, SOON, Turns, Way, alone};

cases![
    a_row_keeps_everyone_out_of_a_table_that_has_lost_its_primary_key,
    a_live_holder_keeps_out_every_strategy,
    a_dead_holder_is_replaced_as_its_row_allows,
    strategies_take_turns_with_each_other,
];

/// Every pair of holder and claimant, each with a lock of its own.
fn pairs(cx: &Context, holders: &[Way]) -> Vec<(Way, Contender, Contender)> {
    let mut pairs = Vec::new();
    for &holder in holders {
        for claimant in Way::ALL {
            let name = format!("{holder:?}_then_{claimant:?}").to_lowercase();
            let mut locks = vec![cx.named(&name)];
            if holder != Way::Lease && claimant != Way::Lease {
                locks.push(cx.changelog_in(&name));
            }
            for lock in locks.iter().map(Contender::quick) {
                pairs.push((
                    holder,
                    lock.by(holder).set("heartbeat", holder != Way::Table),
                    lock.by(claimant),
                ));
            }
        }
    }
    pairs
}

async fn a_live_holder_keeps_out_every_strategy(cx: &Context) -> Result<()> {
    let keeps_out = async |lock: Contender, holder: Way| {
        let is_changelog = lock.to_string().contains("changelog");
        let guard = lock.by(holder).set("heartbeat", holder != Way::Table).acquire().await?;
        let claimants = Way::ALL.into_iter().filter(|&way| !is_changelog || way != Way::Lease);
        let waits = claimants.map(async |way| {
            let outcome = lock.by(way).waits_in_vain(QUICK + QUICK / 4).await;
            outcome.with_context(|| format!("{} against {holder:?}", lock.by(way)))
        });
        try_join_all(waits).await?;
        anyhow::Ok(guard.release().await?)
    };
    let named = |way: Way| keeps_out(cx.named(&format!("{way:?}")).quick(), way);
    try_join_all(Way::ALL.map(named)).await?;
    let changelog = |way: Way| keeps_out(cx.changelog_in(&format!("{way:?}")).quick(), way);
    try_join_all([Way::Session, Way::Table, Way::Heartbeat].map(changelog)).await.map(drop)
}

async fn a_dead_holder_is_replaced_as_its_row_allows(cx: &Context) -> Result<()> {
    let succeeds = async |(way, holder, claimant): (Way, Contender, Contender)| {
        // A `session` holder gets a timeout that cannot be what frees its lock.
        let holder = if way == Way::Session { holder.timeout(10 * SOON) } else { holder };
        let started = Instant::now();
        Process::holding(&holder).await?.kill().await?;
        let outcome = async {
            if way == Way::Table {
                return claimant.waits_in_vain(QUICK + QUICK / 4).await.map(drop);
            }
            let guard = claimant.lock()?.wait(QUICK + SOON).acquire().await?;
            ensure!(way == Way::Session || started.elapsed() >= QUICK, "it was replaced early");
            Ok(guard.release().await?)
        };
        outcome.await.with_context(|| format!("{claimant} after {holder}"))
    };
    for holders in Way::ALL.chunks(2) {
        try_join_all(pairs(cx, holders).into_iter().map(&succeeds)).await?;
    }
    Ok(())
}

async fn strategies_take_turns_with_each_other(cx: &Context) -> Result<()> {
    let ways = [Way::Session, Way::Table, Way::Heartbeat];
    Turns::of(ways.repeat(2).into_iter().map(|way| cx.changelog().by(way))).keep_to(alone).await?;
    let named = Way::ALL.repeat(2).into_iter().map(|way| cx.named("job").by(way));
    Turns::of(named).keep_to(alone).await.map(drop)
}

/// As a copy made with `CREATE TABLE AS` has.
async fn a_row_keeps_everyone_out_of_a_table_that_has_lost_its_primary_key(
    cx: &Context,
) -> Result<()> {
    let (job, mut sql) = (cx.named("job"), cx.sql().await?);
    let columns = "lock_id VARCHAR(64), slot VARCHAR(32), lock_name VARCHAR(200), \
                   lockedby VARCHAR(255), heartbeat VARCHAR(255)";
    let bigint = sql.dialect.bigint_type;
    sql.execute(&format!("CREATE TABLE {{locks}} ({columns}, expires_ms {bigint})"), &[]).await?;
    for holder in Way::ALL {
        let guard = job.by(holder).acquire().await?;
        for claimant in Way::ALL {
            job.by(claimant).finds_it_busy().await?;
        }
        cx.all(["a", "job"]).finds_it_busy().await?;
        ensure!(sql.rows().await?.len() == 1);
        guard.release().await?;
    }
    Ok(())
}
