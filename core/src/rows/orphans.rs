//! A dead client's statement keeps running in the server, and can commit under the next holder.
//! So a run's sessions are ended, and seen gone, before its row goes.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::stamp::Stamp;
use crate::adapter::{Fault, FaultKind, Peer, log};
use crate::session::bounded::BoundedSession;

const TIME_TO_END: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(5);

pub(crate) enum Orphans {
    /// With the ids of those that had to be ended.
    Gone(Vec<String>),
    /// Why some may be left.
    Left(Fault),
}

/// Where a run's sessions are looked for.
#[derive(Clone, Copy)]
pub(crate) enum Reach {
    /// The run is known to be over.
    WholeServer,
    /// All that is known is that a row here is dead. It may be a restored copy of a live run's row.
    ThisDatabase,
}

impl Reach {
    /// For the writer of a row that the row rule has found dead.
    pub fn of_dead_row(session: &BoundedSession, stamp: &Stamp) -> Self {
        if stamp.is_report() && session.dialect.schemas_are_databases() {
            // The key that proved it dead is the whole server's.
            Self::WholeServer
        } else {
            Self::ThisDatabase
        }
    }

    fn covers(self, session: &BoundedSession, peer: &Peer) -> bool {
        let (Self::ThisDatabase, Some(database)) = (self, &peer.database) else { return true };
        let scope = &session.scope;
        let is_our_schema = *database == scope.schema || *database == scope.table.schema;
        *database == scope.database || (session.dialect.schemas_are_databases() && is_our_schema)
    }
}

/// The jar or a script may tag its own sessions, under a run whose stamp promises no tag.
pub(crate) fn may_exist(session: &BoundedSession, stamp: &Stamp) -> bool {
    stamp.tagged || session.server().capabilities.end_sessions
}

pub(crate) async fn find(
    session: &mut BoundedSession,
    stamp: &Stamp,
    reach: Reach,
) -> Result<Vec<Peer>, Fault> {
    let mut peers = session.tagged_sessions(&stamp.run.tag()).await?;
    peers.retain(|peer| reach.covers(session, peer));
    Ok(peers)
}

/// An error is a fault of `session` itself.
pub(crate) async fn end(
    session: &mut BoundedSession,
    stamp: &Stamp,
    reach: Reach,
) -> Result<Orphans, Fault> {
    if !may_exist(session, stamp) {
        return Ok(Orphans::Gone(Vec::new()));
    }
    // A server that will not show its sessions is no reason to keep a row that promised none.
    if !stamp.tagged {
        match find(session, stamp, reach).await {
            Ok(peers) if !peers.is_empty() => {}
            Err(fault) if session.in_doubt() => return Err(fault),
            _ => return Ok(Orphans::Gone(Vec::new())),
        }
    }
    match end_and_see_gone(session, stamp, reach).await {
        Ok(ended) => Ok(Orphans::Gone(ended)),
        Err(fault) if session.in_doubt() => Err(fault),
        Err(fault) => {
            Ok(Orphans::Left(fault.context("cannot end the database sessions of the failed run")))
        }
    }
}

async fn end_and_see_gone(
    session: &mut BoundedSession,
    stamp: &Stamp,
    reach: Reach,
) -> Result<Vec<String>, Fault> {
    let (started, mut asked) = (Instant::now(), Vec::<Peer>::new());
    loop {
        let peers = find(session, stamp, reach).await?;
        if peers.is_empty() {
            return Ok(asked.into_iter().filter_map(|peer| peer.id).collect());
        }
        if started.elapsed() > TIME_TO_END {
            let message = format!("{} of them have not ended yet", peers.len());
            return Err(Fault::new(FaultKind::Contended, message));
        }
        for peer in peers {
            if !asked.contains(&peer) {
                session.end_session(&peer).await?;
                let id = peer.id.as_deref().unwrap_or_default();
                log::info(format!("ended session {id}, which a failed run left behind"));
                asked.push(peer);
            }
        }
        sleep(POLL).await;
    }
}

/// Whether one of the run's sessions is seen to be in a statement.
pub(crate) async fn are_busy(session: &mut BoundedSession, stamp: &Stamp) -> Result<bool, Fault> {
    let peers = find(session, stamp, Reach::WholeServer).await?;
    let ids = Vec::from_iter(peers.iter().filter_map(|peer| peer.id.as_deref()));
    let Some(query) = session.dialect.activity(&ids).filter(|_| !ids.is_empty()) else {
        return Ok(false);
    };
    Ok(session.query(&query).await?.iter().any(|row| matches!(row.get(2), Some(Some(_)))))
}
