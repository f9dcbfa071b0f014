//! What a holder does about statements that its failed work may have left, and that it cannot end.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::contract::{Acquisition, Work};
use crate::adapter::{Fault, log};
use crate::model::config::Wait;
use crate::rows::orphans::{self, Reach};
use crate::rows::own::OwnRow;
use crate::rows::stamp::Stamp;
use crate::rows::store;
use crate::rows::suspects::{self, Among};

const POLL: Duration = Duration::from_millis(50);

/// For work that has not said how it ended. It may have given up on a statement that runs on.
pub(crate) async fn judge_by_sessions(acquisition: &mut Acquisition, stamp: &Stamp) -> Work {
    let look = async { orphans::are_busy(acquisition.loan.current()?, stamp).await };
    let may_be_busy = stamp.tagged && look.await.unwrap_or_else(|fault| fault.is_retryable());
    if may_be_busy { Work::Failed } else { Work::Succeeded }
}

/// Leaves the run's rows for the next holder, who waits. A run that has no row keeps the lock instead.
pub(super) async fn see_to_suspects(
    acquisition: &mut Acquisition,
    stamp: &Stamp,
    work: Work,
) -> Result<(), Fault> {
    let among = if work == Work::Dropped { Among::Tagged } else { Among::All };
    let session = acquisition.loan.current()?;
    let is_tag_in_doubt = stamp.tagged && orphans::tag_may_pass(session, stamp.notes.as_ref());
    if among == Among::Tagged && !is_tag_in_doubt {
        return Ok(());
    }
    let mut stamp = stamp.clone();
    let Some(reason) =
        suspects::look(session, &mut stamp, Reach::WholeServer, among, Instant::now()).await?
    else {
        return Ok(());
    };
    let label = acquisition.plan.label();
    if leave_rows(acquisition, &stamp).await? {
        log::event("draining", format!("the next holder of {label} will wait: {reason}"));
        return Ok(());
    }
    let session = acquisition.loan.current()?;
    if session.held().is_empty() {
        return Ok(());
    }
    log::event("draining", format!("keeping {label}: {reason}"));
    let (started, settings) = (Instant::now(), acquisition.loan.pool.settings.clone());
    let limit = match settings.config.wait {
        Wait::For(limit) => limit.max(settings.timing.timeout),
        Wait::Forever => Duration::MAX,
    };
    let session = acquisition.loan.current()?;
    while let Some(reason) =
        suspects::look(session, &mut stamp, Reach::WholeServer, among, Instant::now()).await?
    {
        if started.elapsed() >= limit {
            log::warn(format!("{label} is released, though {reason}"));
            break;
        }
        sleep(POLL).await;
    }
    Ok(())
}

/// False if no row can carry the notes of `stamp`. Otherwise the rows are no longer the holder's to clear.
async fn leave_rows(acquisition: &mut Acquisition, stamp: &Stamp) -> Result<bool, Fault> {
    let Acquisition { loan, claim, plan, .. } = acquisition;
    let owner = loan.pool.settings.owner.clone();
    let session = loan.current()?;
    let note_all = async {
        let stores = claim.rows.stores();
        let mut are_noted = !stores.is_empty();
        for (row, found) in claim.rows.0.iter().zip(store::peek_all(session, &stores).await?) {
            let stamp = Stamp { notes: stamp.notes.clone(), ..row.stamp.clone() };
            let row = OwnRow { stamp, ..row.clone() };
            let is_there = found.iter().any(|it| it.is_of(&row.stamp.run));
            are_noted &= if plan.row_left_to_liquibase && !is_there {
                row.note_for_liquibase(session, &found, &owner).await?
            } else {
                row.leave(session, &found).await?
            };
        }
        Ok::<_, Fault>(are_noted)
    };
    // As under a statement of the work's that has locked the table.
    let are_noted = match note_all.await {
        // A row lock has no key to keep in the row's place, so this is worth another try.
        Err(fault) if fault.is_retryable() && session.held().is_empty() => return Err(fault),
        noted => noted.unwrap_or(false),
    };
    session.require_sound()?;
    if are_noted {
        claim.rows.0.clear();
    }
    Ok(are_noted)
}
