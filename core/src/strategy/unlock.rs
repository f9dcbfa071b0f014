//! The end of a `session` lock.

use super::contract::{Acquisition, OnProof, Proof, Work};
use super::{aftermath, attempt};
use crate::adapter::{Answer, Call, Fault, FaultKind};
use crate::rows::orphans::{self, Orphans, Reach};
use crate::rows::own::OwnRows;
use crate::rows::sql::or_if;
use crate::rows::stamp::Stamp;
use crate::session::bounded::BoundedSession;

/// Whatever the server or the connection says but yes, the lock can no longer be relied on.
pub(super) fn proof_from(fault: Fault) -> Proof {
    if fault.kind == FaultKind::NoAnswer {
        Proof::Unknown(fault)
    } else {
        Proof::Gone(fault.message)
    }
}

/// The native locks go in any case. A row that is left is stale, and the next claimant removes it.
pub(super) async fn finish(
    acquisition: &mut Acquisition,
    stamp: &Stamp,
    work: Work,
    on_proof: OnProof<'_>,
) -> Result<(), Fault> {
    let session = acquisition.loan.current()?;
    let cleared = if work.may_have_left_statements() && orphans::may_exist(session, stamp) {
        if work != Work::Lost {
            on_proof(session.ping().await.map_or_else(proof_from, |()| Proof::Held));
        }
        clear_after_orphans(acquisition, stamp, work).await
    } else {
        give_back_at_once(&mut acquisition.claim.rows, session, on_proof).await
    };
    // If this fails the session is closed, which unlocks as well.
    let session = acquisition.loan.current()?;
    let _ = session.unlock_to(0).await;
    // As for an attempt that is abandoned: the row would block stock Liquibase.
    if session.in_doubt() && work == Work::None && cleared.is_err() {
        return attempt::vacate_on_any_session(acquisition).await;
    }
    // The next holder may come too late to keep a statement from committing.
    if session.in_doubt() && work.may_have_left_statements() && stamp.has_seen_work() {
        orphans::end(acquisition.loan.connected().await?, stamp, Reach::WholeServer).await?;
    }
    cleared
}

async fn clear_after_orphans(
    acquisition: &mut Acquisition,
    stamp: &Stamp,
    work: Work,
) -> Result<(), Fault> {
    let ended = orphans::end(acquisition.loan.current()?, stamp, Reach::WholeServer).await?;
    if let Orphans::Left(reason) = ended {
        return Err(reason);
    }
    aftermath::see_to_suspects(acquisition, stamp, work).await?;
    acquisition.claim.rows.vacate(acquisition.loan.current()?).await
}

/// The ping is answered first, so the verdict does not wait for a table that is blocked. With no row
/// to clear, the unlock is its own proof.
async fn give_back_at_once(
    rows: &mut OwnRows,
    session: &mut BoundedSession,
    on_proof: OnProof<'_>,
) -> Result<(), Fault> {
    let writes = rows.vacate_statements(session);
    let mut calls =
        Vec::from_iter((!writes.is_empty()).then(|| Call::Ping(session.held().first().cloned())));
    calls.extend(writes.into_iter().map(Call::Execute));
    calls.push(Call::Unlock(session.held().to_vec()));
    let mut is_proved = false;
    let mut listen = |call: &Call, outcome: &Result<Answer, Fault>| {
        let is_interrupted = matches!(call, Call::Ping(_))
            && outcome.as_ref().is_err_and(|fault| fault.kind == FaultKind::Contended);
        if !is_proved && !is_interrupted && !matches!(call, Call::Execute(_)) {
            is_proved = true;
            on_proof(outcome.clone().map_or_else(proof_from, |_| Proof::Held));
        }
    };
    let outcomes = session.pipeline_with(&calls, &mut listen).await;
    for (call, outcome) in calls.iter().zip(outcomes) {
        if let Call::Execute(_) = call {
            or_if(FaultKind::MissingTable, outcome.map(drop), ())?;
        }
    }
    rows.0.clear();
    Ok(())
}
