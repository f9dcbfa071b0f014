use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use dblock_core::adapter::{
    Capabilities, Fault, FaultKind, Holders, Key, Kind, Limits, NativeLock, Peer, Rows, Server,
    Session, Statement, Table, Worker,
};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row, params_from_iter};
use tokio::time::{Instant, sleep};

use crate::dialect::DIALECT;
use crate::files::{self, Access, Files};
use crate::lock_file::LockFile;

/// A blocking wait for a file lock cannot be given a limit, so waiters poll.
const POLL: Duration = Duration::from_millis(2);
/// How long the head of the queue may leave the lock idle. It may be frozen.
const RIGHT_OF_WAY: Duration = Duration::from_millis(100);

pub(crate) struct SqliteSession {
    files: Worker<Files>,
    locks: LockFile,
    server: Server,
}

impl SqliteSession {
    pub async fn open(path: &Path, keeps_apart: bool, limits: Limits) -> Result<Self, Fault> {
        let files = Files { given: path.to_owned(), busy_limit: limits.statement, keeps_apart };
        let locks = LockFile::beside(path)?;
        let mut capabilities = Capabilities::default();
        capabilities.shared = true;
        let server = Server {
            session: std::process::id().to_string(),
            incarnation: None,
            product: format!("SQLite {}", rusqlite::version()),
            database: Some(files::canonical(path)?.display().to_string()),
            schema: Some("main".into()),
            lacks_schema: false,
            creates_schema: false,
            search_path: Vec::new(),
            path_of_role: None,
            key_space: Some(locks.identity()?),
            grantee: String::new(),
            tls: None,
            pooled: false,
            proxy_limits: Vec::new(),
            unsafe_because: files.other_paths(),
            volatile_because: None,
            without_idle_limit: "a frozen one keeps it until it resumes or is killed",
            capabilities,
        };
        let files = Worker::start("dblock-sqlite", move || Ok(files)).await?;
        Ok(Self { files, locks, server })
    }

    /// The driver blocks, so it runs on the session's own thread.
    async fn run<T: Send + 'static>(
        &self,
        statement: &Statement,
        access: Access,
        job: fn(&mut Connection, &Statement) -> rusqlite::Result<T>,
    ) -> Result<T, Fault> {
        let it = statement.clone();
        self.files
            .call(move |files| files.run(&it, access, |connection| job(connection, &it)))
            .await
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

    async fn lock(&mut self, locks: &[NativeLock], wait: Duration) -> Result<usize, Fault> {
        let lock = &locks[0];
        if wait.is_zero() {
            return self.try_once(lock).await.map(usize::from);
        }
        let is_granted = self.wait_for(lock, wait).await?;
        self.locks.leave_queue(&lock.key)?;
        Ok(is_granted.into())
    }

    async fn unlock(&mut self, locks: &[NativeLock]) -> Result<(), Fault> {
        // Checked first: until the unlock, nobody else can have had these locks.
        self.locks.check()?;
        locks.iter().try_for_each(|lock| self.locks.unlock(&lock.key))
    }

    async fn ping(&mut self, _: Option<&NativeLock>) -> Result<(), Fault> {
        self.locks.check()
    }

    async fn ended(&mut self) -> Fault {
        std::future::pending().await
    }

    async fn holders(&mut self, key: &Key) -> Result<Holders, Fault> {
        let waiters = self.locks.has_waiter(key)?.into();
        Ok(Holders::new(self.locks.holders(key)?, Some(waiters)).complete())
    }

    async fn keys_in_use(&mut self, keys: &[Key]) -> Result<Vec<bool>, Fault> {
        Ok(keys.iter().map(|key| self.locks.is_held(key).unwrap_or(true)).collect())
    }

    /// There is no server for a statement to outlive its process in.
    async fn tagged_sessions(&mut self, tags: &[String]) -> Result<Vec<Vec<Peer>>, Fault> {
        Ok(vec![Vec::new(); tags.len()])
    }

    async fn end_session(&mut self, _: &Peer) -> Result<(), Fault> {
        Err(Fault::new(FaultKind::Unsupported, "SQLite cannot end another's session"))
    }

    async fn execute(&mut self, statement: &Statement) -> Result<u64, Fault> {
        let write = |connection: &mut Connection, it: &Statement| {
            connection.execute(&it.sql, params_from_iter(&it.parameters))
        };
        Ok(self.run(statement, Access::Write, write).await? as u64)
    }

    async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault> {
        let read = |connection: &mut Connection, it: &Statement| {
            let mut prepared = connection.prepare(&it.sql)?;
            let width = prepared.column_count();
            let to_text =
                |row: &Row| (0..width).map(|index| row.get_ref(index).map(text)).collect();
            prepared.query_map(params_from_iter(&it.parameters), to_text)?.collect()
        };
        self.run(statement, if statement.is_glance { Access::Glance } else { Access::Read }, read)
            .await
    }

    async fn close(self: Box<Self>, _: Option<&Statement>) {}

    /// The transaction is dropped, and so rolled back.
    async fn creation_obstacle(&mut self, table: &Table) -> Result<Option<String>, Fault> {
        let sql = format!("CREATE TABLE {} (n INT)", DIALECT.qualify(table));
        let create = Statement::new(Kind::Create(table.clone()), sql, &[]);
        let rehearse = |connection: &mut Connection, it: &Statement| {
            connection.transaction()?.execute(&it.sql, [])
        };
        match self.run(&create, Access::Read, rehearse).await {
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
