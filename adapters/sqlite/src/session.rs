use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use dblock_core::adapter::{
    Dialect, Fault, FaultKind, Holders, Key, Limits, NativeLock, Peer, Rows, Server, Session,
    Statement, Table, Worker,
};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row, params_from_iter};
use tokio::time::{Instant, sleep};

use crate::dialect::Sqlite;
use crate::files::{self, Access, Files};
use crate::lock_file::LockFile;

/// A blocking wait for a file lock cannot be given a limit, so waiters poll.
const POLL: Duration = Duration::from_millis(2);
/// How long the head of the queue may leave the lock idle. It may be frozen.
const RIGHT_OF_WAY: Duration = Duration::from_millis(100);

pub(crate) struct SqliteSession {
    files: Worker<Files>,
    locks: LockFile,
    held: Vec<NativeLock>,
    server: Server,
}

impl SqliteSession {
    pub async fn open(path: &Path, limits: Limits) -> Result<Self, Fault> {
        let files = Files { given: path.to_owned(), busy_limit: limits.statement };
        let locks = LockFile::beside(path)?;
        let mut server = Server::default();
        server.product = format!("SQLite {}", rusqlite::version());
        server.database = Some(files::canonical(path)?.display().to_string());
        server.schema = Some("main".into());
        server.key_space = Some(locks.identity()?);
        server.is_file = true;
        server.unsafe_because = files.other_paths();
        server.without_idle_limit = "a frozen one keeps it until it resumes or is killed";
        server.capabilities.shared = true;
        let files = Worker::start("dblock-sqlite", move || Ok(files)).await?;
        Ok(Self { files, locks, held: Vec::new(), server })
    }

    async fn take(&self, lock: &NativeLock, wait: Duration) -> Result<bool, Fault> {
        if wait.is_zero() {
            return self.try_once(lock).await;
        }
        let granted = self.wait_for(lock, wait).await?;
        self.locks.leave_queue(&lock.key)?;
        Ok(granted)
    }

    async fn wait_for(&self, lock: &NativeLock, wait: Duration) -> Result<bool, Fault> {
        let (started, key) = (Instant::now(), &lock.key);
        let mut idle_since = None;
        loop {
            let has_turn = self.locks.join_queue(key)?;
            let is_idle = !has_turn && self.locks.holders(key)?.is_empty();
            idle_since = is_idle.then(|| idle_since.unwrap_or_else(Instant::now));
            let is_late = started.elapsed() >= wait;
            let may_jump =
                is_late || idle_since.is_some_and(|since| since.elapsed() > RIGHT_OF_WAY);
            if (has_turn || may_jump) && self.locks.try_lock(lock)? {
                return Ok(true);
            }
            if is_late {
                return Ok(false);
            }
            sleep(POLL).await;
        }
    }

    /// A single attempt gives way to a waiter that is about to take the lock.
    async fn try_once(&self, lock: &NativeLock) -> Result<bool, Fault> {
        let started = Instant::now();
        while self.locks.has_queue(&lock.key)?
            && self.locks.holders(&lock.key)?.is_empty()
            && started.elapsed() < RIGHT_OF_WAY
        {
            sleep(POLL).await;
        }
        self.locks.try_lock(lock)
    }
}

#[async_trait]
impl Session for SqliteSession {
    fn server(&self) -> &Server {
        &self.server
    }

    fn id(&self) -> String {
        std::process::id().to_string()
    }

    async fn lock(&mut self, lock: &NativeLock, wait: Duration) -> Result<bool, Fault> {
        let granted = self.take(lock, wait).await?;
        self.held.extend(granted.then(|| lock.clone()));
        Ok(granted)
    }

    async fn unlock(&mut self, locks: &[NativeLock]) -> Result<(), Fault> {
        self.held.truncate(self.held.len().saturating_sub(locks.len()));
        // Checked first: until the unlock, nobody else can have had these locks.
        self.locks.check()?;
        locks.iter().try_for_each(|lock| self.locks.unlock(&lock.key))
    }

    async fn ping(&mut self) -> Result<(), Fault> {
        self.locks.check()
    }

    async fn holders(&mut self, key: &Key) -> Result<Holders, Fault> {
        let mut sessions = self.locks.holders(key)?;
        let own = self.held.iter().find(|lock| lock.key == *key);
        sessions.extend(own.map(|lock| Peer::new(Some(self.id()), None, lock.shared)));
        Ok(Holders::new(sessions, None).complete())
    }

    async fn keys_in_use(&mut self, keys: &[Key]) -> Result<Vec<bool>, Fault> {
        Ok(keys.iter().map(|key| self.locks.is_held(key).unwrap_or(true)).collect())
    }

    async fn tags_in_use(&mut self, tags: &[String]) -> Result<Vec<bool>, Fault> {
        Ok(vec![false; tags.len()])
    }

    async fn take_seat(&mut self, seat: &Key, wait: Duration) -> Result<bool, Fault> {
        self.take(&NativeLock::exclusive(seat.clone()), wait).await
    }

    async fn leave_seat(&mut self, seat: &Key) -> Result<(), Fault> {
        self.locks.unlock(seat)
    }

    /// There is no server for a statement to outlive its process in.
    async fn tagged_sessions(&mut self, _: &str) -> Result<Vec<Peer>, Fault> {
        Ok(Vec::new())
    }

    async fn end_session(&mut self, _: &Peer) -> Result<(), Fault> {
        Err(Fault::new(FaultKind::Unsupported, "SQLite cannot end another's session"))
    }

    async fn execute(&mut self, statement: &Statement) -> Result<u64, Fault> {
        let Statement { sql, parameters, .. } = statement.clone();
        let job = move |connection: &mut Connection, sql: &str| {
            connection.execute(sql, params_from_iter(&parameters))
        };
        Ok(self.files.call(move |files| files.run(&sql, Access::Write, job)).await? as u64)
    }

    async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault> {
        let Statement { sql, parameters, is_glance, .. } = statement.clone();
        let job = move |connection: &mut Connection, sql: &str| {
            let mut prepared = connection.prepare(sql)?;
            let width = prepared.column_count();
            let to_text =
                |row: &Row| (0..width).map(|index| row.get_ref(index).map(text)).collect();
            prepared.query_map(params_from_iter(&parameters), to_text)?.collect()
        };
        let access = if is_glance { Access::Glance } else { Access::Read };
        self.files.call(move |files| files.run(&sql, access, job)).await
    }

    /// The transaction is dropped, and so rolled back.
    async fn creation_obstacle(&mut self, table: &Table) -> Result<Option<String>, Fault> {
        let sql = Sqlite.create_table(table, "n INT");
        let job =
            |connection: &mut Connection, sql: &str| connection.transaction()?.execute(sql, []);
        match self.files.call(move |files| files.run(&sql, Access::Read, job)).await {
            Err(fault) if fault.kind() != FaultKind::Exists => Err(fault),
            _ => Ok(None),
        }
    }
}

fn text(value: ValueRef<'_>) -> Option<String> {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Real(number) => Some(number.to_string()),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
            Some(String::from_utf8_lossy(bytes).into_owned())
        }
    }
}
