//! The steps of an attempt that every strategy takes alike.

use super::contract::{Blocked, Step};
use crate::adapter::{Fault, FaultKind, Table};
use crate::model::plan::Plan;
use crate::model::remedy::Remedy;
use crate::rows::claim::{Claim, Obstacle};
use crate::rows::tokens;
use crate::session::bounded::BoundedSession;
use crate::session::home::TOKENS;

/// Nothing is held through a wait for a row, so `status` and `clear` see only its writer.
pub(super) async fn step_back(
    claim: &mut Claim,
    session: &mut BoundedSession,
    index: usize,
    obstacle: Obstacle,
) -> Result<Step, Fault> {
    claim.rows.vacate(session).await?;
    session.unlock_to(0).await?;
    claim.watch_rest(session, index, &obstacle).await?;
    Ok(Step::Blocked(Blocked { index, row: Some(obstacle) }))
}

pub(super) async fn draw_token(
    session: &mut BoundedSession,
    plan: &Plan,
) -> Result<Option<u64>, Fault> {
    if !plan.token {
        return Ok(None);
    }
    match tokens::draw(session, &plan.names[0]).await {
        Ok(token) => Ok(Some(token)),
        Err(fault) => Err(explain(session, &session.own_table(TOKENS), fault, |remedy| remedy)),
    }
}

/// Names the table that a claim failed on. `way_out` adds to the remedy for a missing right.
pub(crate) fn explain(
    session: &BoundedSession,
    table: &Table,
    fault: Fault,
    way_out: impl FnOnce(Remedy) -> Remedy,
) -> Fault {
    let table = session.dialect.qualify(table);
    if fault.is_refusal_to_write() {
        let remedy = Remedy::new(format!("let this account create {table}, or read and write it"));
        let remedy = fault.remedy.clone().unwrap_or(remedy);
        return fault.with_remedy(way_out(remedy));
    }
    if fault.remedy.is_some() {
        return fault;
    }
    if fault.kind == FaultKind::MissingSchema {
        let remedy = Remedy::new("create the schema first, or take a named lock with ");
        return fault.with_remedy(way_out(remedy.setting("lock")));
    }
    if fault.kind == FaultKind::Contended {
        return fault
            .context(format!("the table {table} is blocked"))
            .with_remedy("look for a backup or an open transaction that has locked it");
    }
    fault
}
