//! Clear removes what is stale, and with force what is not.

use anyhow::{Result, ensure};
use dblock::{ErrorKind, Holder, State};

use super::loss::NO_END_SESSIONS;
use crate::harness::{Context, Log, Process, SLOW, Way, failure, require, soon, until, within};

cases![
    force_on_one_holder_spares_its_successor,
    only_stale_rows_are_removed,
    many_stale_rows_go_and_the_live_ones_among_them_stay,
    force_removes_a_foreign_row,
    force_ends_the_holder_and_spares_the_waiter,
    force_ends_a_holder_without_a_row,
    force_is_refused_where_a_holder_cannot_be_ended,
    force_ends_every_holder_that_it_may,
    a_table_that_may_not_be_read_does_not_stop_it,
];

fn locks(holders: &[Holder]) -> Vec<&str> {
    holders.iter().map(|holder| holder.lock.as_str()).collect()
}

async fn only_stale_rows_are_removed(cx: &Context) -> Result<()> {
    cx.create_liquibases_table().await?;
    for contender in [cx.changelog(), cx.named("dead")] {
        Process::holding(&contender).await?.kill().await?;
        let is_stale = async || Ok(contender.sole_holder().await?.state == State::Stale);
        until("the row to be stale", is_stale).await?;
    }
    let mut guards = Vec::new();
    for way in Way::ALL {
        guards.push(cx.named(&format!("{way:?}")).by(way).acquire().await?);
    }
    let cleared = cx.changelog().locker()?.clear().await?;
    ensure!(locks(&cleared.removed) == ["changelog", "dead"]);
    ensure!(locks(&cleared.remaining) == ["Heartbeat", "Lease", "Session", "Table"]);
    for guard in guards {
        guard.release().await?;
    }
    ensure!(cx.sql().await?.liquibase_locks("stock").await?, "row 1 should be free");
    Ok(())
}

async fn many_stale_rows_go_and_the_live_ones_among_them_stay(cx: &Context) -> Result<()> {
    let names = Vec::from_iter((100..400).map(|number| format!("n{number}")));
    Process::holding(&cx.all(&names)).await?.kill().await?;
    let mut guards = Vec::new();
    for way in Way::ALL {
        guards.push(cx.named(&format!("n200 {way:?}")).by(way).acquire().await?);
    }
    let locker = cx.changelog().locker()?;
    let all_are_stale = async || {
        let holders = locker.status().await?;
        anyhow::Ok(
            holders.iter().filter(|holder| holder.state == State::Stale).count() == names.len(),
        )
    };
    // Where each row is looked at by itself, one look can take longer than "soon".
    within(SLOW, "the rows to be stale", async {
        while !all_are_stale().await? {}
        anyhow::Ok(())
    })
    .await??;
    let cleared = locker.clear().await?;
    ensure!(locks(&cleared.removed) == names);
    ensure!(
        locks(&cleared.remaining) == ["n200 Heartbeat", "n200 Lease", "n200 Session", "n200 Table"]
    );
    ensure!(cx.sql().await?.rows().await?.len() == guards.len());
    for guard in guards {
        guard.release().await?;
    }
    Ok(())
}

async fn force_removes_a_foreign_row(cx: &Context) -> Result<()> {
    let (mut sql, lock) = (cx.sql().await?, cx.changelog().lock()?);
    cx.create_liquibases_table().await?;
    for locked_by in ["'web-1 (10.0.0.7)'", "NULL"] {
        let update = format!("UPDATE {{changelog}} SET LOCKED = {{true}}, LOCKEDBY = {locked_by}");
        ensure!(sql.execute(&update, &[]).await? == 1);
        let cleared = lock.clear().await?;
        ensure!((cleared.removed.len(), cleared.remaining.len()) == (0, 1));
        let cleared = lock.force_clear().await?;
        ensure!((cleared.removed.len(), cleared.remaining.len()) == (1, 0));
        cx.changelog().finds_it_free().await?;
    }
    Ok(())
}

async fn force_ends_the_holder_and_spares_the_waiter(cx: &Context) -> Result<()> {
    require(cx.capabilities().await?.end_sessions, NO_END_SESSIONS)?;
    for contender in cx.both_kinds() {
        let guard = contender.acquire().await?;
        let waiter = contender.queue().await?;
        let cleared = contender.lock()?.force_clear().await?;
        soon("the holder to be told", guard.lost()).await?;
        let successor = waiter.granted().await?;
        let removed = cleared.removed.iter().map(|holder| holder.tag.clone());
        ensure!(removed.eq([guard.tag()]), "{cleared:?}");
        ensure!(contender.sole_holder().await?.tag == successor.tag());
        successor.release().await?;
    }
    Ok(())
}

async fn force_ends_a_holder_without_a_row(cx: &Context) -> Result<()> {
    require(cx.capabilities().await?.end_sessions, NO_END_SESSIONS)?;
    let guard = cx.named("job").set("no-report", true).acquire().await?;
    let cleared = cx.named("job").lock()?.force_clear().await?;
    ensure!((cleared.removed.len(), cleared.remaining.len()) == (1, 0));
    soon("the holder to be told", guard.lost()).await?;
    cx.named("job").finds_it_free().await
}

async fn force_is_refused_where_a_holder_cannot_be_ended(cx: &Context) -> Result<()> {
    require(!cx.capabilities().await?.end_sessions, "one session can end another")?;
    let guard = cx.named("job").acquire().await?;
    failure(ErrorKind::Unsupported, cx.named("job").lock()?.force_clear().await)?;
    ensure!(cx.named("job").sole_holder().await?.tag == guard.tag());
    Ok(guard.release().await?)
}

async fn force_ends_every_holder_that_it_may(cx: &Context) -> Result<()> {
    require(!cx.ends_all_or_none(), "an account may end every session or none")?;
    let mut contenders = vec![cx.named("slots").slots(4)];
    if cx.capabilities().await?.shared {
        contenders.push(cx.named("readers").shared());
    }
    for contender in contenders {
        let (mut ours, mut superusers) = (Vec::new(), Vec::new());
        for _ in 0..2 {
            ours.push(contender.acquire().await?);
            superusers.push(contender.url(cx.admin_url()?).acquire().await?);
        }
        let (lock, log) = (contender.lock()?, Log::new()?);
        failure(ErrorKind::PermissionDenied, log.record(lock.force_clear()).await)?;
        let are_named = async || Ok(log.warnings()?.concat().matches("cleared lock").count() == 2);
        until("a warning for each", are_named).await?;
        ensure!(contender.status().await?.len() == 2);
        for guard in ours {
            soon("the holder to be told", guard.lost()).await?;
        }
        for guard in superusers {
            guard.release().await?;
        }
    }
    Ok(())
}

async fn a_table_that_may_not_be_read_does_not_stop_it(cx: &Context) -> Result<()> {
    let url = cx.stranger_url().await?;
    let job = cx.named("job");
    cx.create_liquibases_table().await?;
    Process::holding(&job).await?.kill().await?;
    until("a stale row", async || Ok(job.sole_holder().await?.state == State::Stale)).await?;
    cx.grant("SELECT, DELETE", "{locks}", &url).await?;
    // Some servers do not even show a table to an account that has no right on it.
    cx.grant("INSERT", "{changelog}", &url).await?;
    failure(ErrorKind::PermissionDenied, cx.changelog().url(url).locker()?.clear().await)?;
    ensure!(job.status().await? == []);
    Ok(())
}

async fn force_on_one_holder_spares_its_successor(cx: &Context) -> Result<()> {
    let can_end_sessions = cx.capabilities().await?.end_sessions;
    for contender in cx.every_way() {
        let (lock, first) = (contender.lock()?, contender.acquire().await?);
        let seen = contender.sole_holder().await?;
        if seen.session.is_none() || can_end_sessions {
            ensure!(lock.force_clear_holder(seen.id()).await?.removed.len() == 1, "{contender}");
            failure(ErrorKind::Lost, first.release().await)?;
        } else {
            first.release().await?;
        }
        let successor = contender.acquire().await?;
        let again = lock.force_clear_holder(seen.id()).await?;
        ensure!(again.removed.is_empty() && again.remaining.len() == 1, "{contender}: {again:?}");
        successor.release().await?;
    }
    Ok(())
}
