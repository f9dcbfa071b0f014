//! A dead client's statement keeps running in the server, and can commit under the next holder.
//! So a run's sessions are ended, and seen gone, before its row goes.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::adapter::{Fault, FaultKind};
use crate::rows::stamp::Stamp;
use crate::session::bounded::BoundedSession;

const TIME_TO_END: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(5);

/// The inner error says why sessions may be left. The outer one is a fault of this session.
pub(crate) async fn end(
    session: &mut BoundedSession,
    stamp: &Stamp,
) -> Result<Result<(), Fault>, Fault> {
    if !stamp.tagged {
        return Ok(Ok(()));
    }
    match end_tagged(session, &stamp.run.tag()).await {
        Err(fault) if session.in_doubt() => Err(fault),
        outcome => Ok(outcome
            .map_err(|fault| fault.context("cannot end the database sessions of the failed run"))),
    }
}

async fn end_tagged(session: &mut BoundedSession, tag: &str) -> Result<(), Fault> {
    let (started, mut asked) = (Instant::now(), Vec::new());
    loop {
        let peers = session.tagged_sessions(tag).await?;
        if peers.is_empty() {
            return Ok(());
        }
        if started.elapsed() > TIME_TO_END {
            return Err(Fault::new(
                FaultKind::Contended,
                format!("{} of them have not ended yet", peers.len()),
            ));
        }
        for peer in peers {
            if !asked.contains(&peer) {
                session.end_session(&peer).await?;
                tracing::info!(session = peer.id, "ended a session that a failed run left behind");
                asked.push(peer);
            }
        }
        sleep(POLL).await;
    }
}
