//! Native locks, and the sessions that hold them.

use std::fmt;

use super::fault::{Fault, FaultKind};
use crate::model::holder::Holder;
use crate::model::session_id::SessionId;

/// A native key, in a text form of the adapter's choosing. It is written to rows and read back,
/// so an adapter must treat it as input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key(String);

impl Key {
    /// The key with this text.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The key's text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The fault for a key that is not of this server's form.
    pub fn malformed(&self) -> Fault {
        Fault::new(FaultKind::Unsupported, format!("{:?} is not a lock key on this server", self.0))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A key, and the mode to hold it in.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NativeLock {
    /// What to lock.
    pub key: Key,
    /// Whether other shared holders are let in.
    pub shared: bool,
    /// It only marks a waiter's place in line. It stands apart from the session's locks, and may be
    /// freed while later ones are kept. Nothing rests on it, so a grant need not be real.
    pub is_seat: bool,
}

impl NativeLock {
    /// `key`, for one holder.
    pub fn exclusive(key: Key) -> Self {
        Self { key, shared: false, is_seat: false }
    }

    /// `key`, for any number of shared holders.
    pub fn shared(key: Key) -> Self {
        Self { key, shared: true, is_seat: false }
    }

    /// `key`, as a place in line.
    pub fn seat(key: Key) -> Self {
        Self { key, shared: false, is_seat: true }
    }
}

/// Who holds a key, and how many wait for it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Holders {
    /// The holding sessions.
    pub sessions: Vec<Peer>,
    /// The number of waiting sessions, where the server shows it.
    pub waiters: Option<u32>,
    /// Whether every holder is listed, with its id.
    pub is_complete: bool,
}

impl Holders {
    /// These holders and this many waiters.
    pub fn new(sessions: Vec<Peer>, waiters: Option<u32>) -> Self {
        Self { sessions, waiters, is_complete: false }
    }

    /// Declares that every holder is listed, so that a row whose session is not among them is dead.
    #[must_use]
    pub fn complete(self) -> Self {
        Self { is_complete: true, ..self }
    }
}

/// Another session on the server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peer {
    /// Its id. `None` where the account may see that a key is held, but not by whom.
    pub id: Option<String>,
    /// Tells it from a later session with the same id, such as by its login time.
    pub incarnation: Option<String>,
    /// Whether it holds the key in shared mode.
    pub shared: bool,
    /// For a tagged session: the database that it is in, where the server says.
    pub database: Option<String>,
}

impl Peer {
    /// The session with this id.
    pub fn new(id: Option<String>, incarnation: Option<String>, shared: bool) -> Self {
        Self { id, incarnation, shared, database: None }
    }

    pub(crate) fn session_id(&self) -> Option<SessionId> {
        Some(SessionId { id: self.id.clone()?, incarnation: self.incarnation.clone() })
    }

    /// Whether it may be that holder. One that the server does not name may be any.
    pub(crate) fn may_be(&self, holder: &Holder) -> bool {
        self.session_id().is_none_or(|id| holder.may_be(&id))
    }

    /// For [`tagged_sessions`](super::Session::tagged_sessions): those whose label has each tag in it.
    pub fn by_tag(tags: &[String], labelled: &[(String, Self)]) -> Vec<Vec<Self>> {
        let with = |tag: &String| {
            let found = labelled.iter().filter(|(label, _)| label.contains(tag));
            found.map(|(_, peer)| peer.clone()).collect()
        };
        tags.iter().map(with).collect()
    }

    /// Says which database it is in.
    #[must_use]
    pub fn in_database(self, database: Option<String>) -> Self {
        Self { database, ..self }
    }
}

/// For a server that shows no label on another account's session: each session of a run holds one
/// of these native locks in its place.
pub fn tag_markers(tag: &str) -> impl Iterator<Item = String> {
    (0..8).map(move |number| format!("{tag}.{number}"))
}
