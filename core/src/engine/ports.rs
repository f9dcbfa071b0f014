//! Finds the work's sessions by their client ports: those of the sockets that its processes have open.

use std::future::pending;
use std::net::IpAddr;
use std::time::Duration;

use tokio::net::lookup_host;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use crate::adapter::Fault;
use crate::model::notes::{Notes, Route, Seen, Stage};
use crate::model::sockets::{Sampler, Socket, Sockets};
use crate::rows::orphans::{self, Reach};
use crate::rows::stamp::Stamp;
use crate::session::bounded::BoundedSession;
use crate::session::census::{Census, Listed};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// A socket is open before the server lists its session, so one with none is looked for this often.
const TRIES: u32 = 4;

pub(super) struct Ports {
    /// `None` where ports say nothing.
    sampler: Option<Sampler>,
    next_sample: Instant,
    /// Looks in a row at which the server saw another port for dblock's own session.
    mismatches: u32,
    /// The work's sockets to the server, each with the tries that are left for it.
    sockets: Vec<(Socket, u32)>,
}

impl Ports {
    pub fn new(sampler: Option<&Sampler>, notes: Option<&Notes>) -> Self {
        let is_direct = notes.is_some_and(|notes| notes.route == Route::Command);
        Self {
            sampler: sampler.filter(|_| is_direct).cloned(),
            next_sample: Instant::now() + FIRST_PAUSE,
            mismatches: 0,
            sockets: Vec::new(),
        }
    }

    /// Resolves when the work has a socket to the server whose session is not known. Cancel safe.
    pub async fn until_news(&mut self) {
        while self.sampler.is_some() && self.mismatches < TRIES {
            sleep_until(self.next_sample).await;
            self.sample().await;
            if self.has_news() {
                return;
            }
        }
        pending().await
    }

    fn has_news(&self) -> bool {
        self.sockets.iter().any(|(_, tries)| *tries > 0)
    }

    /// Counts a look that could not be made, so that the server is not asked without end.
    pub fn count_try(&mut self) {
        self.sockets.iter_mut().for_each(|(_, tries)| *tries = tries.saturating_sub(1));
    }

    /// Gives the holder's own sockets.
    async fn sample(&mut self) -> Vec<Socket> {
        let Some(Sampler(sample)) = self.sampler.clone() else { return Vec::new() };
        let Sockets { of_work, own, pause } =
            spawn_blocking(move || sample()).await.unwrap_or_default();
        // What both have was inherited, from a process that may still be using it.
        let is_to_server = |socket: &Socket| {
            !own.contains(socket) && own.iter().any(|ours| go_the_same_way(ours, socket))
        };
        let with_tries = |socket| {
            let known = self.sockets.iter().find(|(known, _)| *known == socket);
            known.copied().unwrap_or((socket, TRIES))
        };
        self.sockets = of_work.into_iter().filter(is_to_server).map(with_tries).collect();
        self.next_sample = Instant::now() + pause.max(FIRST_PAUSE);
        own
    }

    /// Puts the sessions of any new sockets in the notes of `stamp`.
    pub async fn note(
        &mut self,
        session: &mut BoundedSession,
        stamp: &mut Stamp,
    ) -> Result<(), Fault> {
        let Some(mut notes) = stamp.notes.clone().filter(|_| self.has_news()) else {
            return Ok(());
        };
        if !session.origin().await?.is_some_and(|origin| origin.is_life_of(&notes)) {
            return Ok(());
        }
        // A tag does as well, and spares a write to a row that Liquibase may be using.
        let (tagged, _) = orphans::sort_tagged(session, stamp, Reach::WholeServer).await?;
        let tagged = orphans::ids_of(tagged);
        let before = self.sockets.clone();
        let census = session.census().await?;
        // A socket that was open before and after has had its port all along.
        let own = self.sample().await;
        let mut sessions = Vec::new();
        match census.find(&session.id().id) {
            Some(ours) if let Some(way) = unchanged_socket(ours, &own).await => {
                self.mismatches = 0;
                for (socket, tries) in &mut self.sockets {
                    let is_new = *tries > 0 && before.iter().any(|(known, _)| known == socket);
                    if is_new
                        && go_the_same_way(&way, socket)
                        && let Some(listed) = session_of(socket, ours, &census)
                    {
                        *tries = 0;
                        sessions.extend(Some(listed.id.clone()).filter(|id| !tagged.contains(id)));
                    }
                }
            }
            // The work has closed its sockets meanwhile.
            _ if self.sockets.is_empty() => {}
            _ => self.mismatches += 1,
        }
        let known = orphans::noted(&notes, &census).into_iter().map(|listed| listed.id.clone());
        sessions.extend(known.collect::<Vec<_>>());
        notes.stage = Stage::Running(Some(Seen { at: census.now, sessions }));
        stamp.notes = Some(notes);
        Ok(())
    }
}

/// The socket of dblock's session, if the server sees its address and port as they are. Otherwise
/// something between translates them, and a port may be any other client's.
async fn unchanged_socket(ours: &Listed, own: &[Socket]) -> Option<Socket> {
    // MySQL may give a name for the address.
    let mut seen = lookup_host(ours.client.clone()?).await.ok()?;
    seen.find_map(|seen| {
        let is_it = |socket: &&Socket| {
            socket.local.port() == seen.port() && is_same_host(socket.local.ip(), seen.ip())
        };
        own.iter().find(is_it).copied()
    })
}

fn session_of<'a>(socket: &Socket, ours: &Listed, census: &'a Census) -> Option<&'a Listed> {
    let has_port = |listed: &&Listed| {
        listed.address == ours.address
            && listed.client.as_ref().is_some_and(|(_, port)| *port == socket.local.port())
    };
    match Vec::from_iter(census.sessions.iter().filter(has_port))[..] {
        [only] => Some(only),
        _ => None,
    }
}

fn go_the_same_way(one: &Socket, other: &Socket) -> bool {
    one.remote.port() == other.remote.port()
        && is_same_host(one.remote.ip(), other.remote.ip())
        && is_same_host(one.local.ip(), other.local.ip())
}

/// Clients differ in which of its two addresses they take for `localhost`.
fn is_same_host(one: IpAddr, other: IpAddr) -> bool {
    let (one, other) = (one.to_canonical(), other.to_canonical());
    one == other || (one.is_loopback() && other.is_loopback() && one.is_ipv4() != other.is_ipv4())
}
