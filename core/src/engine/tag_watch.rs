//! Warns of a wrapped Liquibase whose session has no tag, as when an application hands it a
//! connection. If that run is killed, nobody can end its statement.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::tenure::Tenure;
use crate::adapter::{Fault, log};
use crate::model::plan::Plan;
use crate::rows::orphans::{self, Reach};
use crate::rows::stamp::Stamp;
use crate::rows::store::Store;
use crate::session::loan::Loan;
use crate::session::pool::Pool;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// It looks from a session of its own, so that a blocked table cannot hold up a ping.
pub(super) async fn watch(pool: &Arc<Pool>, plan: &Plan, stamp: &Stamp, tenure: &Tenure) {
    if !plan.row_left_to_liquibase || !plan.tags_sessions {
        return;
    }
    let (mut loan, started) = (Loan::new(pool.clone()), Instant::now());
    let look_until_settled = async {
        loop {
            sleep((started.elapsed() / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
            match look(&mut loan, stamp).await {
                Ok(false) => {}
                Err(fault) if fault.is_passing() => {}
                Ok(true) | Err(_) => return,
            }
        }
    };
    tokio::select! {
        biased;
        _ = tenure.over() => {}
        () = look_until_settled => {}
    }
}

/// True once there is nothing more to find out.
async fn look(loan: &mut Loan, stamp: &Stamp) -> Result<bool, Fault> {
    let session = loan.connected().await?;
    if !session.server().capabilities.end_sessions {
        return Ok(true);
    }
    let store = Store::liquibases(session.scope.table.clone());
    if !store.peek(session).await?.iter().any(|row| row.is_of(&stamp.run)) {
        return Ok(false);
    }
    if !orphans::find(session, stamp, Reach::WholeServer).await?.is_empty() {
        return Ok(true);
    }
    // It may have finished and left between the two looks.
    if !store.read(session).await?.iter().any(|row| row.is_of(&stamp.run)) {
        return Ok(false);
    }
    log::warn(format!(
        "Liquibase has taken the row, but no database session has the tag {}. If this run is \
         killed, its statement cannot be ended, and a changeset may be applied twice",
        stamp.run.tag()
    ));
    Ok(true)
}
