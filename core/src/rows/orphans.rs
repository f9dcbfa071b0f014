//! A dead client's statement keeps running in the server, and can commit under the next holder.
//! So the sessions that are certainly a run's are ended, and seen gone, before its row goes.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::stamp::{Stamp, Writer};
use crate::adapter::{Fault, FaultKind, Peer, log};
use crate::model::notes::Notes;
use crate::session::bounded::BoundedSession;
use crate::session::census::{Census, Listed};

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
        if stamp.is_report() && session.dialect.schemas_are_databases {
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
        *database == scope.database || (session.dialect.schemas_are_databases && is_our_schema)
    }
}

/// The jar or a script may tag its own sessions, under a run whose stamp promises no tag.
pub(crate) fn may_exist(session: &BoundedSession, stamp: &Stamp) -> bool {
    stamp.tagged || stamp.notes.is_some() || session.server().capabilities.end_sessions
}

pub(crate) async fn tagged(
    session: &mut BoundedSession,
    stamp: &Stamp,
    reach: Reach,
) -> Result<Vec<Peer>, Fault> {
    let mut peers = session.tagged_sessions(&[stamp.run.tag()]).await?.concat();
    peers.retain(|peer| reach.covers(session, peer));
    Ok(peers)
}

/// Those with the run's tag: the ones that are certainly its own, and the others.
pub(crate) async fn sort_tagged(
    session: &mut BoundedSession,
    stamp: &Stamp,
    reach: Reach,
) -> Result<(Vec<Peer>, Vec<Peer>), Fault> {
    let peers = match tagged(session, stamp, reach).await {
        // A server that will not show its sessions is no reason to keep a row that promised none.
        Err(_) if !stamp.tagged && !session.in_doubt() => Vec::new(),
        peers => peers?,
    };
    let is_in_doubt = matches!(stamp.writer, Writer::Pooled { .. })
        || tag_may_pass(session, stamp.notes.as_ref());
    Ok(if is_in_doubt { (Vec::new(), peers) } else { (peers, Vec::new()) })
}

/// Whether the run's tag may be on sessions that other clients use by now.
pub(crate) fn tag_may_pass(session: &BoundedSession, notes: Option<&Notes>) -> bool {
    notes.map_or(session.server().pooled, |notes| notes.route.tag_may_pass)
}

/// Those that the notes name, and whose ids have not passed to later logins. The notes must be of
/// this life of the server.
pub(crate) fn noted<'a>(notes: &Notes, census: &'a Census) -> Vec<&'a Listed> {
    let Some(seen) = notes.seen() else { return Vec::new() };
    let is_same = |listed: &&Listed| {
        (listed.address == notes.address || listed.account == notes.account)
            && listed.login.is_none_or(|login| login <= seen.at)
    };
    seen.sessions.iter().filter_map(|id| census.find(id)).filter(is_same).collect()
}

/// The sessions that are certainly the run's, and the noted ones that the list of sessions may hide.
async fn certain(
    session: &mut BoundedSession,
    stamp: &Stamp,
    reach: Reach,
) -> Result<(Vec<Peer>, Vec<Peer>), Fault> {
    let (mut peers, _) = sort_tagged(session, stamp, reach).await?;
    let Some((notes, seen)) = stamp.notes.as_ref().and_then(|it| Some((it, it.seen()?))) else {
        return Ok((peers, Vec::new()));
    };
    if !session.origin().await?.is_some_and(|origin| origin.is_life_of(notes)) {
        return Ok((peers, Vec::new()));
    }
    let census = session.census().await?;
    let noted = noted(notes, &census);
    peers.retain(|peer| noted.iter().all(|listed| peer.id.as_ref() != Some(&listed.id)));
    peers.extend(noted.into_iter().map(Listed::peer));
    // MySQL hides another account's session, and one in another's routine. But it gives no id twice.
    let ids_last = census.find(&session.id().id).is_some_and(|own| own.incarnation.is_none());
    let may_end_unseen = ids_last
        && session.server().proxy_limits.is_empty()
        && !matches!(reach, Reach::ThisDatabase);
    let unseen = seen.sessions.iter().filter(|id| may_end_unseen && census.find(id).is_none());
    Ok((peers, unseen.map(|id| Peer::new(Some(id.clone()), None, false)).collect()))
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
        let (peers, unseen) = certain(session, stamp, reach).await?;
        if peers.is_empty() {
            // One that is still there, and is not this account's to end, makes this fail.
            for peer in unseen.iter().filter(|peer| !is_among(peer, &asked)) {
                session.end_session(peer).await?;
            }
            return Ok(ids_of(asked));
        }
        if started.elapsed() > TIME_TO_END {
            let message = format!("still there: {}", ids_of(peers).join(", "));
            return Err(Fault::new(FaultKind::Contended, message));
        }
        let mut refusal = Ok(());
        for peer in peers {
            if !is_among(&peer, &asked) {
                // One that may not be ended is no reason to leave the others running.
                if let Err(fault) = session.end_session(&peer).await {
                    refusal = Err(fault);
                    continue;
                }
                let id = peer.id.as_deref().unwrap_or_default();
                log::info(format!("ended session {id}, which a failed run left behind"));
                asked.push(peer);
            }
        }
        refusal?;
        sleep(POLL).await;
    }
}

/// A session that is ending may no longer show its database.
fn is_among(peer: &Peer, peers: &[Peer]) -> bool {
    peers.iter().any(|it| it.id == peer.id && it.incarnation == peer.incarnation)
}

pub(crate) fn ids_of(peers: Vec<Peer>) -> Vec<String> {
    peers.into_iter().filter_map(|peer| peer.id).collect()
}

/// Whether one of the run's tagged sessions is seen to be in a statement.
pub(crate) async fn are_busy(session: &mut BoundedSession, stamp: &Stamp) -> Result<bool, Fault> {
    let peers = tagged(session, stamp, Reach::WholeServer).await?;
    let ids = Vec::from_iter(peers.iter().filter_map(|peer| peer.id.as_deref()));
    let Some(queries) = session.dialect.sessions.as_ref().filter(|_| !ids.is_empty()) else {
        return Ok(false);
    };
    Ok(session
        .query(&(queries.activity)(&ids))
        .await?
        .iter()
        .any(|row| matches!(row.get(2), Some(Some(_)))))
}
