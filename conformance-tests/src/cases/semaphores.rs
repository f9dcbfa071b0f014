//! Semaphores: up to N holders.

use anyhow::{Result, ensure};
use dblock::{Mode, State};

use crate::harness::{Context, Process, Turns};

cases![
    a_holder_with_no_row_is_seen_and_ended_in_any_slot,
    as_many_get_in_as_there_are_slots,
    a_waiter_takes_whichever_slot_comes_free,
    the_bound_holds_while_some_are_killed,
    semaphores_of_one_name_share_their_slots,
    a_thousand_slots_work,
];

async fn as_many_get_in_as_there_are_slots(cx: &Context) -> Result<()> {
    let (pool, mut guards) = (cx.named("pool").slots(3), Vec::new());
    for _ in 0..3 {
        guards.push(pool.acquire().await?);
    }
    let holders = pool.finds_it_busy().await?.holders().to_vec();
    ensure!(holders.len() == 3, "{holders:?}");
    ensure!(holders.iter().all(|holder| (holder.state, holder.mode) == (State::Held, Mode::Slot)));
    for guard in guards {
        guard.release().await?;
    }
    ensure!(pool.status().await? == []);
    Ok(())
}

async fn a_waiter_takes_whichever_slot_comes_free(cx: &Context) -> Result<()> {
    let (pool, mut holders, mut successors) = (cx.named("pool").slots(3), Vec::new(), Vec::new());
    for _ in 0..3 {
        holders.push(Process::holding(&pool).await?);
    }
    for holder in &mut holders {
        let waiter = pool.queue().await?;
        holder.kill().await?;
        successors.push(waiter.granted().await?);
    }
    let holders = pool.status().await?;
    ensure!(holders.len() == 3 && holders.iter().all(|holder| holder.state == State::Held));
    Ok(())
}

async fn the_bound_holds_while_some_are_killed(cx: &Context) -> Result<()> {
    let turns = Turns::of(vec![cx.named("pool").slots(2); 7]).with_deaths();
    turns.keep_to(|inside| inside.len() <= 2).await.map(drop)
}

async fn semaphores_of_one_name_share_their_slots(cx: &Context) -> Result<()> {
    let plain = cx.named("pool");
    let first = plain.acquire().await?;
    let _second = plain.slots(2).acquire().await?;
    plain.slots(2).finds_it_busy().await?;
    let _third = plain.slots(3).acquire().await?;
    plain.slots(3).finds_it_busy().await?;
    first.release().await?;
    let _first = plain.slots(3).acquire().await?;
    plain.finds_it_busy().await.map(drop)
}

async fn a_thousand_slots_work(cx: &Context) -> Result<()> {
    let pool = cx.named("pool").slots(1000);
    let (first, second) = (pool.acquire().await?, pool.acquire().await?);
    ensure!(pool.status().await?.len() == 2);
    first.release().await?;
    Ok(second.release().await?)
}

async fn a_holder_with_no_row_is_seen_and_ended_in_any_slot(cx: &Context) -> Result<()> {
    let guard = cx.named("job").slots(3).set("no-report", true).acquire().await?;
    let holder = cx.named("job").sole_holder().await?;
    ensure!((holder.state, holder.mode) == (dblock::State::Held, dblock::Mode::Slot), "{holder}");
    if cx.capabilities().await?.end_sessions {
        ensure!(cx.named("job").lock()?.force_clear().await?.removed.len() == 1);
        crate::harness::soon("the holder to hear of it", guard.lost()).await?;
    }
    Ok(())
}
