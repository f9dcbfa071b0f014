//! A release says what is true at the moment of the call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use dblock::ErrorKind;
use dblock::adapter::NativeLock;

use super::keys::by_hand;
use super::loss::{end_holder, remove_lock_file};
use crate::harness::{Call, Context, Hook, Point, QUICK, Tally, Way};
use crate::harness::{UNKNOWN_FAMILY, failure, soon, unsupported, until};
use crate::servers::Family;

cases![
    a_session_that_was_ended_just_before_is_lost,
    a_row_that_was_taken_just_before_is_lost,
    silence_is_unconfirmed,
    a_ping_notices_a_lock_that_its_session_no_longer_has,
    a_short_lease_outlasts_one_silent_connection,
];

async fn take_the_lock_away(cx: &Context, name: &str) -> Result<()> {
    if cx.family() == Family::Sqlite {
        remove_lock_file(cx).await
    } else {
        end_holder(cx, name).await
    }
}

async fn a_session_that_was_ended_just_before_is_lost(cx: &Context) -> Result<()> {
    for no_report in [false, true] {
        let job = cx.named("job").set("no-report", no_report);
        let guard = job.acquire().await?;
        take_the_lock_away(cx, "job").await?;
        job.finds_it_free().await?;
        failure(ErrorKind::Lost, guard.release().await)?;
    }
    Ok(())
}

async fn a_row_that_was_taken_just_before_is_lost(cx: &Context) -> Result<()> {
    let (relay, url) = cx.relay()?;
    for way in [Way::Table, Way::Heartbeat, Way::Lease] {
        let job = cx.named("job").by(way);
        let guard = job.url(&url).acquire().await?;
        // So the release has to try twice.
        relay.cut();
        cx.sql().await?.execute("DELETE FROM {locks}", &[]).await?;
        let successor = job.acquire().await?;
        failure(ErrorKind::Lost, guard.release().await)?;
        successor.release().await?;
    }
    Ok(())
}

async fn silence_is_unconfirmed(cx: &Context) -> Result<()> {
    let releases = Way::ALL.map(async |way| {
        let ((relay, url), tally) = (cx.relay()?, Tally::default());
        let job = cx.named(&format!("{way:?}")).by(way).set("heartbeat-rate", "1s");
        let guard = job.url(url).hooked(tally.hook()).acquire().await?;
        relay.silence();
        let is_in_flight = async || Ok(tally.unanswered() > 0);
        until("a renewal to be in flight", is_in_flight).await?;
        let error = failure(ErrorKind::Unavailable, soon("the verdict", guard.release()).await?)?;
        ensure!(error.remedy().is_some() == (way == Way::Table), "only a plain row can stick");
        // The release goes on.
        relay.restore();
        job.finds_it_free().await
    });
    futures_util::future::try_join_all(releases).await.map(drop)
}

/// As after a proxy's reset of the session.
async fn a_ping_notices_a_lock_that_its_session_no_longer_has(cx: &Context) -> Result<()> {
    let mut sql = cx.direct().await?;
    let lock = NativeLock::exclusive(sql.key("job"));
    ensure!(sql.session.lock(std::slice::from_ref(&lock), Duration::ZERO).await? == 1);
    sql.session.ping(Some(&lock)).await?;
    let free_it = match cx.family() {
        Family::Postgres => "SELECT pg_advisory_unlock_all()".to_owned(),
        Family::MySql | Family::MariaDb => "SELECT RELEASE_ALL_LOCKS()".to_owned(),
        Family::SqlServer | Family::Oracle => by_hand(cx, &format!("'{}'", lock.key))?.free,
        Family::Sqlite => return unsupported("no statement frees a file lock"),
        Family::Other => return unsupported(UNKNOWN_FAMILY),
    };
    sql.query(&free_it).await?;
    ensure!(sql.session.ping(Some(&lock)).await.is_err(), "the ping passed without the lock");
    Ok(())
}

async fn a_short_lease_outlasts_one_silent_connection(cx: &Context) -> Result<()> {
    let (hangs_next, tally) = (Arc::new(AtomicBool::new(false)), Tally::default());
    let (flag, counter) = (hangs_next.clone(), tally.clone());
    let hook = Hook::new(move |point| {
        counter.note(point);
        let hangs = point == Point::Before(Call::Execute) && flag.swap(false, Ordering::SeqCst);
        async move { if hangs { std::future::pending().await } else { Ok(()) } }
    });
    // The heartbeat timeout is many times the lease.
    let job = cx.named("job").by(Way::Lease).set("heartbeat", true).time("ttl", 3 * QUICK);
    let guard = job.hooked(hook).acquire().await?;
    let writes = tally.count(Call::Execute);
    hangs_next.store(true, Ordering::SeqCst);
    until("a second beat", async || Ok(tally.count(Call::Execute) > writes + 1)).await?;
    ensure!(tally.count(Call::Connect) == 2);
    Ok(guard.release().await?)
}
