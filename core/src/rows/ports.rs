//! Finds the work's sessions by their client ports: those of the sockets that its processes have open.

use std::collections::BTreeSet;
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
/// A socket is open before the server lists its session, and a cold JVM can take seconds to log in.
const LONGEST_LOGIN: Duration = Duration::from_secs(30);
/// The same where ports say nothing, and most looks find nothing.
const LONGEST_TAGGED_LOGIN: Duration = Duration::from_secs(1);

/// One of the work's sockets to the server.
#[derive(Clone, Copy)]
struct Watched {
    socket: Socket,
    opened: Instant,
    /// When to look for its session. `None` once that is found, or given up.
    next_look: Option<Instant>,
}

pub(crate) struct Ports {
    /// `None` where ports say nothing.
    sampler: Option<Sampler>,
    next_sample: Instant,
    sockets: Vec<Watched>,
    /// How long a socket's session is looked for.
    patience: Duration,
    /// The work has had a connection to another place, which may be a pooler.
    goes_elsewhere: bool,
    has_noted_elsewhere: bool,
}

impl Ports {
    pub fn new(sampler: Option<&Sampler>, notes: Option<&Notes>) -> Self {
        let is_direct = notes.is_some_and(|notes| notes.route != Route::POOLED);
        Self {
            sampler: sampler.filter(|_| is_direct).cloned(),
            next_sample: Instant::now() + FIRST_PAUSE,
            goes_elsewhere: false,
            has_noted_elsewhere: false,
            sockets: Vec::new(),
            patience: LONGEST_LOGIN,
        }
    }

    /// Resolves when the work has a socket to the server whose session is not known. Cancel safe.
    pub async fn until_news(&mut self) {
        while self.sampler.is_some() {
            sleep_until(self.next_sample).await;
            self.sample().await;
            if self.has_news() {
                return;
            }
        }
        pending().await
    }

    fn has_news(&self) -> bool {
        self.goes_elsewhere != self.has_noted_elsewhere
            || self.sockets.iter().any(|it| it.next_look.is_some_and(|at| at <= Instant::now()))
    }

    /// Follows each look, even one that could not be made, so that the server is asked less and less often.
    pub fn count_try(&mut self) {
        self.has_noted_elsewhere = self.goes_elsewhere;
        for Watched { opened, next_look, .. } in &mut self.sockets {
            let age = opened.elapsed();
            *next_look =
                next_look.filter(|_| age < self.patience).map(|_| Instant::now() + age / 2);
        }
    }

    /// Gives the holder's own sockets.
    async fn sample(&mut self) -> Vec<Socket> {
        let Some(Sampler { sample, .. }) = self.sampler.clone() else { return Vec::new() };
        let Sockets { of_work, own, pause } =
            spawn_blocking(move || sample()).await.unwrap_or_default();
        // What both have was inherited, from a process that may still be using it.
        let (to_server, others): (Vec<_>, Vec<_>) = (of_work.into_iter())
            .filter(|socket| !own.contains(socket))
            .partition(|socket| own.iter().any(|ours| go_the_same_way(ours, socket)));
        self.goes_elsewhere |= !others.is_empty();
        let watch = |socket| {
            let known = self.sockets.iter().find(|known| known.socket == socket);
            let opened = Instant::now();
            known.copied().unwrap_or(Watched { socket, opened, next_look: Some(opened) })
        };
        self.sockets = to_server.into_iter().map(watch).collect();
        self.next_sample = Instant::now() + pause.max(FIRST_PAUSE);
        own
    }

    /// Puts what is new of the work's sockets in the notes of `stamp`.
    pub async fn note(
        &mut self,
        session: &mut BoundedSession,
        stamp: &mut Stamp,
    ) -> Result<(), Fault> {
        let noted = self.note_sessions(session, stamp).await;
        if let Some(notes) = &mut stamp.notes {
            notes.route.has_any_address |= self.goes_elsewhere;
        }
        noted
    }

    async fn note_sessions(
        &mut self,
        session: &mut BoundedSession,
        stamp: &mut Stamp,
    ) -> Result<(), Fault> {
        let has_new_socket = self.sockets.iter().any(|it| it.next_look.is_some());
        let Some(mut notes) = stamp.notes.clone().filter(|_| has_new_socket) else { return Ok(()) };
        if !session.origin().await?.is_some_and(|origin| origin.is_life_of(&notes)) {
            return Ok(());
        }
        let (sure, doubtful) = orphans::sort_tagged(session, stamp, Reach::WholeServer).await?;
        let [sure, doubtful] = [sure, doubtful].map(orphans::ids_of);
        let before = self.sockets.clone();
        let census = session.census().await?;
        // A socket that was open before and after has had its port all along.
        let own = self.sample().await;
        let mut lasting = Vec::from_iter(
            self.sockets
                .iter_mut()
                .filter(|it| before.iter().any(|known| known.socket == it.socket)),
        );
        let mut sessions = BTreeSet::new();
        match census.find(&session.id().id) {
            Some(ours) if let Some(way) = unchanged_socket(ours, &own).await => {
                self.patience = LONGEST_LOGIN;
                for watched in lasting.iter_mut().filter(|it| it.next_look.is_some()) {
                    if go_the_same_way(&way, &watched.socket)
                        && let Some(listed) = session_of(&watched.socket, ours, &census)
                    {
                        watched.next_look = None;
                        sessions.insert(listed.id.clone());
                    }
                }
            }
            // Ports say nothing here. But a tagged session for each socket leaves none to a pooler.
            _ => {
                self.patience = LONGEST_TAGGED_LOGIN;
                let is_new =
                    |it: &&Listed| it.address == notes.address && it.login >= Some(notes.since);
                let tagged =
                    Vec::from_iter(doubtful.iter().filter_map(|id| census.find(id)).filter(is_new));
                if sure.len() + tagged.len() == lasting.len() && !self.goes_elsewhere {
                    lasting.iter_mut().for_each(|it| it.next_look = None);
                    sessions.extend(tagged.into_iter().map(|listed| listed.id.clone()));
                }
            }
        }
        // A sure tag does as well, and spares a write to a row that Liquibase may be using.
        sessions.retain(|id| !sure.contains(id));
        let known = orphans::noted(&notes, &census).into_iter().map(|listed| listed.id.clone());
        let known = Vec::from_iter(known.filter(|id| !sessions.contains(id)));
        let sessions = sessions.into_iter().chain(known).collect();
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
