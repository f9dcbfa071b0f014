//! One attempt at a lock: the native keys, the rows, the token, and a last confirmation.

use std::time::Duration;

use super::keys::HeldKeys;
use crate::adapter::{Fault, FaultKind, Server};
use crate::model::clock::Moment;
use crate::model::config::Strategy;
use crate::model::holder::Mode;
use crate::model::plan::Plan;
use crate::model::settings::Settings;
use crate::rows::claim::Claim;
use crate::rows::stamp::Stamp;
use crate::rows::take::Obstacle;
use crate::rows::tokens;
use crate::session::bounded::BoundedSession;

pub(crate) struct Grant {
    /// When the last message that proved the lock was sent.
    pub confirmed: Moment,
    pub stamp: Stamp,
    pub token: Option<u64>,
}

pub(crate) enum Step {
    Granted(Grant),
    Blocked(Blocked),
}

pub(crate) struct Blocked {
    /// Which of the plan's names.
    pub index: usize,
    /// `None` when it is the native key that is busy.
    pub row: Option<Obstacle>,
}

pub(crate) async fn attempt(
    claim: &mut Claim,
    session: &mut BoundedSession,
    native: &mut HeldKeys,
    wait: Duration,
) -> Result<Step, Fault> {
    let is_session = claim.strategy() == Strategy::Session;
    if is_session {
        check_server(session.server(), &claim.pool.settings, &claim.plan)?;
        if !native.advance(session, &claim.plan, wait).await? {
            return Ok(Step::Blocked(Blocked { index: native.slots.len(), row: None }));
        }
    }
    let slots = std::mem::take(native).slots;
    let slot_of = |index: usize| slots.get(index).copied().unwrap_or(1);
    let (mut confirmed, reports) = (Moment::now(), claim.pool.settings.reports());
    if reports {
        claim.start_afresh(session).await?;
        for index in 0..claim.plan.names.len() {
            if let Some(obstacle) = claim.take_row(session, index, slot_of(index)).await? {
                // Nothing is held through a wait for a row, so `status` and `clear` see only its writer.
                claim.vacate(session).await?;
                session.unlock_to(0).await?;
                claim.watch_rest(session, index).await?;
                return Ok(Step::Blocked(Blocked { index, row: Some(obstacle) }));
            }
        }
    }
    let token = if claim.plan.token {
        Some(tokens::draw(session, &claim.plan.names[0]).await?)
    } else {
        None
    };
    if is_session {
        if reports {
            session.ping().await?
        } else {
            session.ping_if_due().await?
        }
        confirmed = session.confirmed();
    } else if token.is_some() || confirmed.elapsed() >= claim.pool.settings.timing.ping_interval() {
        confirmed = Moment::now();
        let fresh = claim.next_freshness();
        if !claim.refresh(session, &fresh).await? {
            return Err(Fault::new(
                FaultKind::Contended,
                "the row was taken over as soon as it was claimed",
            ));
        }
    }
    Ok(Step::Granted(Grant {
        confirmed,
        stamp: claim.stamp(session, &claim.plan.names[0], slot_of(0)),
        token,
    }))
}

pub(crate) fn check_server(server: &Server, settings: &Settings, plan: &Plan) -> Result<(), Fault> {
    if let Some(reason) =
        server.unsafe_because.as_ref().filter(|_| !settings.config.allow_unsafe_server)
    {
        return Err(unsafe_server(reason));
    }
    if plan.mode == Mode::Shared && !server.capabilities.shared {
        return Err(Fault::new(
            FaultKind::Unsupported,
            format!("{} has no shared locks", server.product),
        )
        .with_help("take the lock exclusively, or let several holders in with --slots"));
    }
    Ok(())
}

pub(crate) fn unsafe_server(reason: &str) -> Fault {
    Fault::new(FaultKind::Unsafe, format!("a session lock is not safe on this server: {reason}")).with_help(
        "connect to the primary, use --strategy table --heartbeat, or accept the risk with --allow-unsafe-server",
    )
}
