//! Holding by a session: ping it, and never open another.

use tokio::time::sleep;

use crate::adapter::Fault;
use crate::engine::hold::{Order, Owner, not_a_lease};
use crate::engine::waiter::Claim;
use crate::model::error::Error;
use crate::rows::orphans;
use crate::rows::stamp::Stamp;
use crate::session::bounded::BoundedSession;

pub(crate) async fn hold(
    mut claim: Claim,
    mut session: BoundedSession,
    stamp: Stamp,
    mut owner: Owner,
) {
    let (tenure, interval) = (owner.tenure.clone(), claim.pool.settings.timing.ping_interval());
    let loss = loop {
        let next_ping = interval.saturating_sub(session.confirmed().elapsed());
        let order = tokio::select! {
            biased;
            fault = session.ended() => { tenure.end(fault); None }
            order = owner.next_order() => Some(order),
            () = sleep(next_ping) => None,
        };
        match (tenure.check(), order) {
            (Err(loss), Some(Order::Release { reply, .. })) => return drop(reply.send(Err(loss))),
            (Ok(()), Some(Order::Release { succeeded, reply })) => {
                let outcome = release(&mut claim, &mut session, &stamp, succeeded).await;
                claim.pool.put(session);
                let outcome = outcome.map_err(|fault| {
                    Error::from(fault)
                        .context(format!("cannot release {} cleanly", claim.plan.label()))
                });
                if let Err(Err(unheard)) = reply.send(outcome) {
                    tracing::warn!("{unheard}");
                }
                return;
            }
            (_, Some(Order::Extend { reply })) => drop(reply.send(Err(not_a_lease()))),
            (Err(loss), None) => break loss,
            (Ok(()), None) => tokio::select! {
                biased;
                loss = tenure.lapse() => break loss,
                answer = session.ping() => match answer {
                    Ok(()) => drop(tenure.confirm(session.confirmed())),
                    Err(fault) => tenure.end(fault),
                },
            },
        }
    };
    // The session stays open until the work has stopped. If it was only slow, closing it now would
    // hand the lock on early.
    owner.outlive(loss).await;
}

/// The native locks go in any case. A row that is left is stale, and the next claimant removes it.
async fn release(
    claim: &mut Claim,
    session: &mut BoundedSession,
    stamp: &Stamp,
    succeeded: bool,
) -> Result<(), Fault> {
    let mut cleared = if succeeded { Ok(()) } else { orphans::end(session, stamp).await? };
    if cleared.is_ok() {
        cleared = claim.vacate(session).await.map(drop);
    }
    let unlocked = session.unlock_to(0).await;
    tracing::debug!("released");
    cleared.and(unlocked)
}
