//! The steps of an attempt that every strategy takes alike, and the undoing of one.

use super::contract::{Acquisition, Policy, Step};
use super::keys::HeldKeys;
use super::retries::Retries;
use crate::adapter::{Fault, FaultKind, Table, log};
use crate::model::plan::Plan;
use crate::model::remedy::Remedy;
use crate::rows::obstacle::Blocked;
use crate::rows::tokens;
use crate::session::bounded::BoundedSession;
use crate::session::home::{TOKENS, if_blocked};

/// Nothing is held through a wait for a row, so `status` and `clear` see only its writer.
pub(super) async fn step_back(
    acquisition: &mut Acquisition,
    blocked: Blocked,
) -> Result<Step, Fault> {
    let session = acquisition.loan.current()?;
    acquisition.claim.rows.vacate(session).await?;
    session.unlock_to(0).await?;
    Ok(Step::Blocked(blocked))
}

/// Gives up whatever is held, and keeps the session only if that surely worked.
pub(crate) async fn undo(acquisition: &mut Acquisition) {
    let Acquisition { loan, keys, claim, .. } = acquisition;
    *keys = HeldKeys::default();
    let Ok(session) = loan.current() else { return };
    let _ = claim.rows.vacate(session).await;
    let _ = session.unlock_to(0).await;
    let _ = session.leave_seat().await;
    if session.in_doubt() {
        loan.discard();
    }
}

/// The same when no attempt will follow.
pub(crate) async fn abandon(acquisition: &mut Acquisition) {
    undo(acquisition).await;
    // A `session` row left here blocks no dblock, but it would block stock Liquibase.
    if !acquisition.claim.rows.is_empty()
        && let Err(fault) = vacate_on_any_session(acquisition).await
    {
        log::warn(format!("a row of {} may be left: {fault}", acquisition.plan.label()));
    }
}

/// A write that got no answer may commit after its undoing, and then be a lock that nobody frees.
pub(crate) fn warn_of_strays(acquisition: &Acquisition, policy: Policy) {
    if acquisition.claim.has_gone_unanswered() && !policy.ends_with_session {
        let label = acquisition.plan.label();
        log::warn(format!("a claim of {label} got no answer, and may yet leave a row"));
    }
}

/// Clears the rows that are still ours, through passing faults.
pub(super) async fn vacate_on_any_session(acquisition: &mut Acquisition) -> Result<(), Fault> {
    let Acquisition { loan, claim, .. } = acquisition;
    let mut retries = Retries::new(&loan.pool.settings);
    loop {
        let attempt = async { claim.rows.vacate(loan.connected().await?).await };
        match attempt.await {
            Err(fault) if retries.pause_after(&fault).await => {}
            outcome => return outcome,
        }
    }
}

pub(super) async fn draw_token(
    session: &mut BoundedSession,
    plan: &Plan,
) -> Result<Option<u64>, Fault> {
    if !plan.token {
        return Ok(None);
    }
    let token = tokens::draw(session, &plan.names[0]).await;
    token.map(Some).map_err(|fault| explain(session, &session.own_table(TOKENS), fault))
}

/// Names the table that a statement has failed on, and says what to do.
pub(crate) fn explain(session: &BoundedSession, table: &Table, fault: Fault) -> Fault {
    if fault.remedy.is_some() {
        fault
    } else if fault.is_refusal_to_write() {
        let table = session.dialect.qualify(table);
        fault.with_remedy(format!("let this account create {table}, or read and write it"))
    } else if fault.kind == FaultKind::MissingSchema {
        let remedy = Remedy::new("create the schema first, or take a named lock with ");
        fault.with_remedy(remedy.setting("lock"))
    } else {
        if_blocked(session, table, fault)
    }
}
