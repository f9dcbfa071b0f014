//! Holding by a row. The row is the lock, so any session will do for writing it.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::adapter::Fault;
use crate::engine::hold::{Order, Owner, not_a_lease};
use crate::engine::tenure::Tenure;
use crate::engine::waiter::Claim;
use crate::model::clock::Moment;
use crate::model::config::Strategy;
use crate::model::error::{Error, Result};
use crate::rows::orphans;
use crate::rows::stamp::{Stamp, Writer};
use crate::rows::store::Freshness;
use crate::session::bounded::{BoundedSession, no_answer};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
const ROW_GONE: &str = "its row was removed, replaced or has expired";

pub(crate) async fn hold(
    mut claim: Claim,
    session: BoundedSession,
    stamp: Stamp,
    mut owner: Owner,
) {
    let (tenure, settings) = (owner.tenure.clone(), claim.pool.settings.clone());
    let is_lease = claim.strategy() == Strategy::Lease;
    let rate = if is_lease {
        settings.timing.rate.min(settings.timing.ttl / 3)
    } else {
        settings.timing.rate
    };
    let (mut session, mut due) = (Some(session), Instant::now() + rate);
    let loss = loop {
        let order = tokio::select! {
            biased;
            loss = tenure.lapse() => break loss,
            order = owner.next_order() => Some(order),
            () = sleep_until(due) => None,
        };
        let reply = match order {
            Some(Order::Release { succeeded, reply }) => {
                let outcome = release(&mut claim, &mut session, &stamp, &tenure, succeeded).await;
                session.into_iter().for_each(|session| claim.pool.put(session));
                if let Err(Err(unheard)) = reply.send(outcome) {
                    tracing::warn!("{unheard}");
                }
                return;
            }
            Some(Order::Extend { reply }) if !is_lease => {
                let _ = reply.send(Err(not_a_lease()));
                continue;
            }
            Some(Order::Extend { reply }) => Some(reply),
            None => None,
        };
        // Without a heartbeat the row is only read, so that the holder hears of a `clear --force`.
        let fresh = if settings.config.heartbeat || reply.is_some() {
            claim.next_freshness()
        } else {
            Freshness::None
        };
        due = Instant::now() + rate;
        let outcome = tokio::select! {
            biased;
            loss = tenure.lapse() => Err(loss),
            outcome = refresh(&claim, &mut session, &tenure, &fresh) => outcome,
        };
        if outcome.is_err() && settings.config.heartbeat {
            due = due.min(Instant::now() + RETRY_PAUSE.min(rate / 10));
        }
        match (reply, outcome) {
            (Some(reply), outcome) => drop(reply.send(outcome)),
            (None, Err(error)) => tracing::info!("cannot refresh the row: {error}"),
            (None, Ok(())) => {}
        }
    };
    owner.outlive(loss).await;
    // If the row is still ours, clearing it spares the next holder the wait.
    if let Err(error) = release(&mut claim, &mut session, &stamp, &tenure, false).await {
        tracing::debug!("the row of a lost lock was not cleared: {error}");
    }
}

async fn usable<'a>(
    claim: &Claim,
    session: &'a mut Option<BoundedSession>,
) -> Result<&'a mut BoundedSession, Fault> {
    let usable = match session.take().filter(|session| !session.in_doubt()) {
        Some(session) => session,
        None => claim.pool.open().await?,
    };
    Ok(session.insert(usable))
}

async fn refresh(
    claim: &Claim,
    session: &mut Option<BoundedSession>,
    tenure: &Tenure,
    fresh: &Freshness,
) -> Result<()> {
    // A silent connection is given up while there is still time to try another.
    let limit = claim.pool.settings.timing.timeout / 4
        * u32::try_from(claim.plan.names.len().div_ceil(100)).unwrap_or(1);
    let session = usable(claim, session).await?;
    let sent = Moment::now();
    if !timeout(limit, claim.refresh(session, fresh))
        .await
        .unwrap_or_else(|_| Err(no_answer(limit)))?
    {
        tenure.end(ROW_GONE);
    }
    if matches!(fresh, Freshness::None) { tenure.check() } else { tenure.confirm(sent) }
}

async fn release(
    claim: &mut Claim,
    session: &mut Option<BoundedSession>,
    stamp: &Stamp,
    tenure: &Tenure,
    succeeded: bool,
) -> Result<()> {
    let failure = |fault, claim: &Claim| {
        Error::from(fault).context(format!("cannot release {}", claim.plan.label()))
    };
    if !succeeded && let Err(reason) = end_run_sessions(claim, session, stamp).await {
        // A row that lapses is left for the next claimant to see to. One that cannot would stick.
        if stamp.writer != Writer::Table {
            return Err(failure(reason, claim));
        }
        tracing::warn!("{reason}");
    }
    match vacate_on_any_session(claim, session).await {
        Ok(true) => Ok(()),
        Ok(false) => {
            tenure.end(ROW_GONE);
            tenure.check()
        }
        Err(fault) => Err(failure(fault, claim)),
    }
}

async fn end_run_sessions(
    claim: &Claim,
    session: &mut Option<BoundedSession>,
    stamp: &Stamp,
) -> Result<(), Fault> {
    if !stamp.tagged {
        return Ok(());
    }
    match orphans::end(usable(claim, session).await?, stamp).await {
        // The holder's connection had broken, so once more on a new one.
        Err(_) => orphans::end(usable(claim, session).await?, stamp).await?,
        Ok(outcome) => outcome,
    }
}

/// Clears the claim's rows, through passing faults. False if one was surely someone else's.
pub(crate) async fn vacate_on_any_session(
    claim: &mut Claim,
    session: &mut Option<BoundedSession>,
) -> Result<bool, Fault> {
    let (deadline, mut is_retry) = (Instant::now() + claim.pool.settings.timing.timeout / 3, false);
    loop {
        let outcome = async { claim.vacate(usable(claim, session).await?).await };
        match outcome.await {
            // A statement whose answer was lost may have cleared the row already.
            Ok(all_ours) => return Ok(all_ours || is_retry),
            Err(fault) if fault.is_passing() && (!is_retry || Instant::now() < deadline) => {
                sleep(RETRY_PAUSE).await
            }
            Err(fault) => return Err(fault),
        }
        is_retry = true;
    }
}
