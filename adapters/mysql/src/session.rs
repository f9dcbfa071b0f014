use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dblock_core::adapter::{
    Dialect, Fault, FaultKind, Holders, Key, Limits, NativeLock, Peer, Rows, Server, Session,
    Statement, Table, tag_markers, whole_seconds,
};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error};

use crate::dialect::{MySql, inline, literal};
use crate::fault::{NO_SUCH_SESSION, fault};
use crate::probe::Probe;
use crate::target::Target;
use crate::user_lock::{UserLocks, get_lock_call, name, rows};

pub(crate) struct MySqlSession {
    conn: Conn,
    probe: Probe,
    target: Arc<Target>,
    locks: UserLocks,
    /// Oldest first.
    held: Vec<NativeLock>,
}

impl MySqlSession {
    pub async fn open(target: &Arc<Target>, limits: Limits) -> Result<Self, Fault> {
        let (mut conn, tls) =
            target.connect().await.map_err(|fault| fault.context(&target.place))?;
        let mut probe = Probe::run(&mut conn).await?;
        probe.server.tls = Some(tls);
        let (idle, statement) = (whole_seconds(limits.idle), whole_seconds(limits.statement));
        // MySQL's limit on running time covers only SELECT, so there the two on waiting do the job.
        let running = match probe.is_mariadb {
            true => format!("max_statement_time = {:.3}", limits.statement.as_secs_f64()),
            false => "max_execution_time = 0".to_owned(),
        };
        // Without strict mode, an owner that the table's character set lacks is no error.
        let settings = format!(
            "SET NAMES utf8mb4, autocommit = 1, sql_mode = 'NO_ENGINE_SUBSTITUTION', wait_timeout = {idle}, \
             lock_wait_timeout = {statement}, innodb_lock_wait_timeout = {statement}, \
             sql_select_limit = DEFAULT, sql_safe_updates = 0, {running}"
        );
        let needs_writable = !target.allows_unsafe && probe.server.unsafe_because.is_none();
        let locks = UserLocks { is_mariadb: probe.is_mariadb, needs_writable };
        match conn.query_drop(settings).await.map_err(fault) {
            Err(fault) if probe.server.unsafe_because.is_none() => Err(fault),
            _ => Ok(Self { conn, probe, target: target.clone(), locks, held: Vec::new() }),
        }
    }

    fn kill_grant(&self) -> String {
        let right = if self.probe.is_mariadb { "CONNECTION ADMIN" } else { "CONNECTION_ADMIN" };
        format!("GRANT {right} ON *.* TO {}", self.probe.server.grantee)
    }
}

fn session_number(id: &str) -> Result<u64, Fault> {
    id.parse().map_err(|_| Fault::unexpected("the list of sessions", id))
}

#[async_trait]
impl Session for MySqlSession {
    fn server(&self) -> &Server {
        &self.probe.server
    }

    fn id(&self) -> String {
        self.probe.id.clone()
    }

    async fn lock(&mut self, lock: &NativeLock, wait: Duration) -> Result<bool, Fault> {
        let is_granted = self.locks.lock(&mut self.conn, lock, wait).await?;
        self.held.extend(is_granted.then(|| lock.clone()));
        Ok(is_granted)
    }

    async fn unlock(&mut self, locks: &[NativeLock]) -> Result<(), Fault> {
        self.held.truncate(self.held.len().saturating_sub(locks.len()));
        self.locks.unlock(&mut self.conn, locks).await
    }

    async fn ping(&mut self) -> Result<(), Fault> {
        // On a server whose lock functions are stubs, no lock shows.
        let oldest = self.held.first().filter(|_| self.probe.server.unsafe_because.is_none());
        self.locks.ping(&mut self.conn, &self.probe.id, oldest).await
    }

    async fn holders(&mut self, key: &Key) -> Result<Holders, Fault> {
        let sql = format!(
            "SELECT IS_USED_LOCK({}), COUNT(*) FROM information_schema.processlist \
             WHERE state = 'User lock' AND LOCATE({}, CONVERT(info USING utf8mb4)) > 0",
            name(key)?,
            literal(&get_lock_call(key)?)
        );
        let mut answers = rows(&mut self.conn, &sql).await?.into_iter().flatten();
        let (holder, waiters) = (answers.next().flatten(), answers.next().flatten());
        let sessions = holder.into_iter().map(|id| Peer::new(Some(id), None, false)).collect();
        Ok(Holders::new(sessions, waiters.and_then(|count| count.parse().ok())))
    }

    async fn tagged_sessions(&mut self, tag: &str) -> Result<Vec<Peer>, Fault> {
        let calls = tag_markers(tag).map(|marker| format!("IS_USED_LOCK({})", literal(&marker)));
        let sql = format!("SELECT {}", calls.collect::<Vec<_>>().join(", "));
        let ids = rows(&mut self.conn, &sql).await?.into_iter().flatten().flatten();
        let mut peers = Vec::new();
        for id in ids {
            // The list leaves out other accounts' sessions, unless this one has PROCESS.
            let sql = format!(
                "SELECT db FROM information_schema.processlist WHERE id = {}",
                session_number(&id)?
            );
            let database = rows(&mut self.conn, &sql).await?.concat().pop().flatten();
            peers.push(Peer::new(Some(id), None, false).in_database(database));
        }
        Ok(peers)
    }

    async fn end_session(&mut self, peer: &Peer) -> Result<(), Fault> {
        let id = session_number(peer.id.as_deref().unwrap_or_default())?;
        match self.conn.query_drop(format!("KILL CONNECTION {id}")).await {
            Err(Error::Server(error)) if error.code == NO_SUCH_SESSION => Ok(()),
            outcome => outcome.map_err(fault).map_err(|fault| match fault.kind() {
                FaultKind::Denied => fault.with_help(self.kill_grant()),
                _ => fault,
            }),
        }
    }

    async fn execute(&mut self, statement: &Statement) -> Result<u64, Fault> {
        self.conn.query_drop(inline(statement)).await.map_err(fault)?;
        Ok(self.conn.affected_rows())
    }

    async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault> {
        rows(&mut self.conn, &inline(statement)).await
    }

    async fn missing_grants(&mut self) -> Result<Vec<String>, Fault> {
        let grants = rows(&mut self.conn, "SHOW GRANTS").await?.concat();
        let has = |rights: &[&str]| {
            let global = grants.iter().flatten().filter_map(|grant| grant.split_once(" ON *.* "));
            global.into_iter().any(|(given, _)| {
                given.contains("ALL PRIVILEGES") || rights.iter().any(|right| given.contains(right))
            })
        };
        let mut missing = Vec::new();
        if !has(&["SUPER", "CONNECTION_ADMIN", "CONNECTION ADMIN"]) {
            missing.push(format!("to end the sessions of other accounts: {}", self.kill_grant()));
        }
        if !has(&["PROCESS"]) {
            let grantee = &self.probe.server.grantee;
            missing.push(format!(
                "to count other accounts' waiters: GRANT PROCESS ON *.* TO {grantee}"
            ));
        }
        Ok(missing)
    }

    /// Preparing a statement checks the rights for it.
    async fn creation_obstacle(&mut self, table: &Table) -> Result<Option<String>, Fault> {
        let (schema, grantee) = (MySql.quote(&table.schema), &self.probe.server.grantee);
        match self.conn.prep(MySql.create_table(table, "n INT")).await.map_err(fault) {
            Ok(_) => Ok(None),
            Err(fault) if fault.kind() == FaultKind::Disconnected => Err(fault),
            Err(fault) if fault.kind() == FaultKind::Denied => Ok(Some(format!(
                "GRANT CREATE, SELECT, INSERT, UPDATE, DELETE ON {schema}.* TO {grantee}"
            ))),
            Err(fault) => Ok(Some(fault.to_string())),
        }
    }

    /// A session that waits for a semi-synchronous replica hears nothing else, and keeps its locks.
    async fn cancel(self: Box<Self>, statement: &Statement) {
        let Self { conn, probe, target, .. } = *self;
        drop(conn);
        let Ok(id) = session_number(&probe.id) else { return };
        let Ok((mut other, _)) = target.connect().await else { return };
        // After a restart the id is another session's, so it must be running this very statement.
        let find = format!(
            "SELECT 1 FROM information_schema.processlist \
             WHERE id = {id} AND LOCATE({}, CONVERT(info USING utf8mb4)) > 0",
            literal(&inline(statement))
        );
        if rows(&mut other, &find).await.is_ok_and(|found| !found.is_empty()) {
            let _ = other.query_drop(format!("KILL CONNECTION {id}")).await;
        }
        let _ = other.disconnect().await;
    }

    async fn close(self: Box<Self>) {
        let _ = self.conn.disconnect().await;
    }
}
