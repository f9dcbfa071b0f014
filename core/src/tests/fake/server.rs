//! Sessions, their locks and their idle limits. The tables are an in-memory SQLite database.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rusqlite::Connection;
use tokio::time::Instant;

use super::sql;
use crate::adapter::{Fault, Key, NativeLock, Peer, Rows, Statement};

#[derive(Clone)]
pub struct FakeServer(Arc<Mutex<State>>);

pub struct State {
    tables: Connection,
    started: Instant,
    last_id: u32,
    /// A new session then shows as the lowest id that is free.
    pub reuses_ids: bool,
    pub sessions: BTreeMap<u32, Backend>,
    /// The sessions that wait for a key, oldest first.
    pub waits: Vec<(u32, Key)>,
    pub strays: Vec<Statement>,
    /// How many sessions the idle limit has ended.
    pub expired: usize,
    /// The calls that broke the contract of `Session`.
    pub misuses: Vec<String>,
}

pub struct Backend {
    /// How it shows to others.
    pub peer: Peer,
    pub locks: Vec<NativeLock>,
    pub seats: Vec<Key>,
    pub heard: Instant,
    pub tag: Option<String>,
    idle_limit: Duration,
}

impl FakeServer {
    pub fn new() -> Self {
        crate::tests::log::start();
        Self(Arc::new(Mutex::new(State {
            tables: sql::open(),
            started: Instant::now(),
            last_id: 0,
            reuses_ids: false,
            sessions: BTreeMap::new(),
            waits: Vec::new(),
            strays: Vec::new(),
            expired: 0,
            misuses: Vec::new(),
        })))
    }

    /// The state as of now, with the idle limits applied.
    pub fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.lock().unwrap();
        let before = state.sessions.len();
        state.sessions.retain(|_, backend| backend.heard.elapsed() < backend.idle_limit);
        state.expired += before - state.sessions.len();
        state
    }

    /// Ends every session, as a restart does.
    pub fn restart(&self) {
        self.state().sessions.clear();
    }

    /// Opens a session for a run's work.
    pub fn open_tagged(&self, tag: Option<String>) -> u32 {
        self.state().open(Duration::MAX, tag)
    }

    pub fn is_open(&self, id: u32) -> bool {
        self.state().sessions.contains_key(&id)
    }

    pub fn locks_held(&self) -> usize {
        self.state().sessions.values().map(|backend| backend.locks.len()).sum()
    }

    /// How many sessions hold any lock.
    pub fn holders(&self) -> usize {
        self.state().sessions.values().filter(|backend| !backend.locks.is_empty()).count()
    }

    pub fn deliver_strays(&self) {
        let state = &mut *self.state();
        assert!(!state.strays.is_empty());
        for statement in std::mem::take(&mut state.strays) {
            state.run(&statement).unwrap();
        }
    }

    /// The first column of a statement's rows.
    pub fn sql(&self, sql: &str) -> Vec<String> {
        let (rows, _) = self.state().run(&Statement::inquiry(sql, &[])).unwrap();
        rows.into_iter().map(|row| row[0].clone().unwrap_or_default()).collect()
    }

    /// The text of every row that says "locked".
    pub fn rows(&self) -> Vec<String> {
        let tables = self.sql("SELECT name FROM sqlite_schema");
        [("DATABASECHANGELOGLOCK", "LOCKED"), ("dblock_locks", "1")]
            .into_iter()
            .filter(|(table, _)| tables.iter().any(|name| name == table))
            .flat_map(|(table, held)| {
                self.sql(&format!("SELECT lockedby FROM {table} WHERE {held}"))
            })
            .collect()
    }

    #[track_caller]
    pub fn assert_nothing_held(&self) {
        assert_eq!((self.locks_held(), self.rows()), (0, Vec::new()));
        assert!(self.state().sessions.values().all(|backend| backend.seats.is_empty()));
        let misuses = self.state().misuses.clone();
        assert_eq!(misuses, [""; 0]);
    }
}

impl State {
    pub fn open(&mut self, idle_limit: Duration, tag: Option<String>) -> u32 {
        self.last_id += 1;
        let (locks, seats) = Default::default();
        let mut peer = Peer::new(Some(self.last_id.to_string()), None, false);
        if self.reuses_ids {
            let is_free =
                |id: &String| self.sessions.values().all(|it| it.peer.id.as_ref() != Some(id));
            peer.incarnation = peer.id;
            peer.id = (1..).map(|id: u32| id.to_string()).find(is_free);
        }
        let backend = Backend { peer, locks, seats, heard: Instant::now(), tag, idle_limit };
        self.sessions.insert(self.last_id, backend);
        self.last_id
    }

    pub fn try_lock(&mut self, id: u32, lock: &NativeLock) -> bool {
        if self.sessions[&id].locks.iter().any(|held| held.key == lock.key) {
            self.misuses.push(format!("locked {} twice", lock.key));
        }
        let mut held = self.sessions.values().flat_map(|backend| &backend.locks);
        let is_free = held.all(|held| held.key != lock.key || (held.shared && lock.shared));
        if is_free {
            self.sessions.get_mut(&id).unwrap().locks.push(lock.clone());
        }
        is_free
    }

    pub fn is_next_for(&self, key: &Key, id: u32) -> bool {
        let mut waits = self.waits.iter().filter(|(waiter, _)| self.sessions.contains_key(waiter));
        waits.find(|(_, wanted)| wanted == key).is_none_or(|(waiter, _)| *waiter == id)
    }

    /// By a session other than `id`.
    pub fn is_in_use(&self, key: &Key, id: u32) -> bool {
        self.sessions.iter().filter(|(other, _)| **other != id).any(|(_, backend)| {
            backend.seats.contains(key) || backend.locks.iter().any(|lock| lock.key == *key)
        })
    }

    pub fn try_seat(&mut self, id: u32, seat: &Key) -> bool {
        if self.sessions[&id].seats.contains(seat) {
            self.misuses.push(format!("took the seat {seat} twice"));
        }
        let is_free = !self.is_in_use(seat, id);
        self.sessions.get_mut(&id).unwrap().seats.extend(is_free.then(|| seat.clone()));
        is_free
    }

    pub fn unlock(&mut self, id: u32, locks: &[NativeLock]) {
        let Backend { locks: held, seats, .. } = self.sessions.get_mut(&id).unwrap();
        if locks[0].is_seat {
            return seats.retain(|own| *own != locks[0].key);
        }
        if !held.ends_with(locks) {
            self.misuses.push(format!("unlocked {locks:?} of {held:?}"));
        }
        held.retain(|lock| !locks.contains(lock));
    }

    pub fn run(&self, statement: &Statement) -> Result<(Rows, u64), Fault> {
        sql::run(&self.tables, self.started.elapsed(), statement)
    }
}
